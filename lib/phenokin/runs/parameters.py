"""The type, range and description of every parameter that a chapter may take."""

import difflib
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import yaml

from phenokin._utils.constraints import TEXT, Constraint, integer, list_of, number, one_of
from phenokin.errors import InputError


class ParameterSpec(NamedTuple):
    """A parameter as one chapter takes it; the two texts are the manual's table columns."""

    constraint: Constraint
    allowed_values: str
    description: str


_FRACTION = number(ge=0, le=1)
_DIMENSION = integer(1, 4_096)

# Where a chapter's default is a list, the constraint applies to each item.
# A test keeps the ranges equal to the estimators', whose import would slow every command.
PARAMETERS: dict[str, tuple[Constraint, str]] = {
    "data": (TEXT, "The records: a directory, a zip, `synthetic`, `nhanes` or `meps`."),
    "study": (TEXT | None, "A study file; without one, the papers' definitions apply."),
    "profile": (one_of("quick", "paper"), "Small and fast, or the papers' sizes and repeats."),
    "seed": (integer(0, 2**31 - 1), "Seeds fits and splits. The data stays the same."),
    "n_patients": (
        integer(2_000, 5_000_000) | None,
        "Size of the simulation; None is the profile's size.",
    ),
    "out": (TEXT, "The directory for the results table and the cache."),
    "n_phenotypes": (integer(1, 500), "Rank of the factorisation."),
    "threshold": (_FRACTION, "Entries below it are omitted from a phenotype's definition."),
    "max_iter": (integer(1, 1_000_000), "Outer iterations of CP-APR."),
    "n_starts": (integer(2, 100), "Random starts of each solver."),
    "n_repeats": (integer(1, 100), "Repeats of the experiment, each with its own seed."),
    "n_splits": (integer(1, 100), "Random splits into training and test patients."),
    "noise_share": (_FRACTION, "Fraction of the non-zero cells that get noise."),
    "embedding_size": (_DIMENSION, "Length of a visit's vector."),
    "filter_widths": (_DIMENSION, "Number of visits that each kind of filter spans."),
    "n_filters": (_DIMENSION, "Number of filters of each width."),
    "batch_size": (integer(4, 4_096), "Number of patients in a training step."),
    "max_epochs": (integer(1), "Maximum number of passes over the training patients."),
    "patience": (integer(1) | None, "Epochs without improvement before training stops."),
    "learning_rate": (number(gt=0), "Adam's step size."),
    "margin": (number(ge=0), "The triplet loss's margin."),
    "order_signal": (_FRACTION, "Strength of the simulation's signal in visit order."),
    "n_neighbors": (integer(1), "Number of neighbours that vote."),
    "n_clusters": (integer(2, 100) | None, "Number of clusters; None is one for each class."),
}


def get_parameter_spec(name: str, default: object) -> ParameterSpec:
    """Return the specification of ``name`` in a chapter whose default for it is ``default``."""
    constraint = _get_constraint(name, isinstance(default, list))
    return ParameterSpec(constraint, constraint.description, PARAMETERS[name][1])


def validate_parameters(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Return ``values`` in their declared types; ``defaults`` is the chapter's parameters cell.

    Examples
    --------
    >>> defaults = {"margin": 1, "n_phenotypes": [5]}
    >>> validate_parameters({"margin": "1e-1", "n_phenotypes": 20}, defaults)
    {'margin': 0.1, 'n_phenotypes': [20]}
    """
    for name in values:
        validate_name("parameter", name, defaults)
    return {name: _validate_value(name, value, defaults[name]) for name, value in values.items()}


def validate_name(kind: str, name: object, choices: Collection[str]) -> None:
    """Raise InputError, suggesting the closest choice, unless ``name`` is in ``choices``."""
    if name not in choices:
        closest = difflib.get_close_matches(str(name), choices, n=1, cutoff=0)
        hint = f" Did you mean {closest[0]!r}?" if closest else ""
        raise InputError(
            f"There is no {kind} {name!r}.{hint} The choices are: {', '.join(choices)}."
        )


@cache
def _get_constraint(name: str, is_list: bool) -> Constraint:
    validate_name("parameter", name, PARAMETERS)
    constraint, _ = PARAMETERS[name]
    return list_of(constraint) if is_list else constraint


def _validate_value(name: str, value: Any, default: object) -> Any:
    # papermill's -p passes None and lists as text.
    if isinstance(value, str) and isinstance(default, list):
        with suppress(yaml.YAMLError):  # The constraint then rejects the text.
            value = yaml.safe_load(value)
    elif isinstance(value, str) and value == "None":
        value = None
    if isinstance(default, list) and not isinstance(value, list | tuple):
        value = [value]
    return _get_constraint(name, isinstance(default, list)).validate(name, value, strict=False)
