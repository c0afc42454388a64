import pytest

from phenokin import TripletCNN
from phenokin.errors import InputError
from phenokin.phenotyping.estimators import limestone
from phenokin.runs.parameters import PARAMETERS, get_parameter_spec, validate_parameters

DEFAULTS = {
    "data": "synthetic",
    "profile": "quick",
    "seed": 0,
    "patience": 5,
    "learning_rate": 0.01,
    "n_phenotypes": [10, 20],
    "filter_widths": [3, 4],
}


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("learning_rate", "1e-3", 0.001),
        ("seed", "3", 3),
        ("patience", "None", None),
        ("n_phenotypes", 40, [40]),
        ("n_phenotypes", "[5, 8]", [5, 8]),
        ("filter_widths", ["2", "3"], [2, 3]),
    ],
)
def test_validate_parameters_converts_values(name, value, expected):
    assert repr(validate_parameters({name: value}, DEFAULTS)) == repr({name: expected})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("seed", -1),
        ("seed", 1.5),
        ("seed", True),
        ("seed", None),
        ("learning_rate", "fast"),
        ("learning_rate", float("nan")),
        ("n_phenotypes", [10, 0]),
        ("n_phenotypes", []),
        ("filter_widths", "[2,"),
        ("profile", "Paper"),
        # papermill turns the directory 007 into the number 7.
        ("data", 7),
    ],
)
def test_validate_parameters_rejects_invalid_value(name, value):
    with pytest.raises(InputError, match=f"{name} must be"):
        validate_parameters({name: value}, DEFAULTS)


def test_parameter_ranges_equal_those_of_estimators():
    expected = TripletCNN._constraints | limestone._PARAMETER_CONSTRAINTS
    names = PARAMETERS.keys() & expected.keys()
    assert {"batch_size", "max_iter", "n_neighbors"} <= names
    differences = {}
    for name in names:
        spec = get_parameter_spec(name, [] if name == "filter_widths" else None)
        if spec.allowed_values != expected[name].description:
            differences[name] = (spec.allowed_values, expected[name].description)
    # A chapter plots training curves, and its tables need a numeric rank.
    assert differences == {
        "max_epochs": ("an integer of at least 1", "an integer of at least 0"),
        "n_phenotypes": ("an integer from 1 to 500", "an integer from 1 to 500, or 'auto'"),
    }


def test_validate_parameters_suggests_closest_name():
    with pytest.raises(InputError, match=r"'n_phenotype'\. Did you mean 'n_phenotypes'"):
        validate_parameters({"n_phenotype": 3}, DEFAULTS)
