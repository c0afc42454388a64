"""Programs that follow the released manual must keep working.

``public_api.json`` maps each documented name to its parameters, or to null if it is not callable.
Add a name when the manual documents it. Changing an entry needs an upgrade step in the changelog.
"""

import inspect
import json
import pkgutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import pytest

import phenokin as pk

PUBLIC_API = json.loads(Path(__file__).with_name("public_api.json").read_text())


def describe_parameters(function):
    """Return the parameters as in source code, with `*` before each keyword-only one."""
    return [
        "*" * (parameter.kind is parameter.KEYWORD_ONLY)
        + str(parameter.replace(annotation=parameter.empty))
        for parameter in inspect.signature(function).parameters.values()
    ]


@pytest.mark.parametrize("name", PUBLIC_API)
def test_documented_name_keeps_its_signature(name):
    value, expected = pkgutil.resolve_name(name), PUBLIC_API[name]
    if expected is not None:
        actual = describe_parameters(value)
        positional = [parameter for parameter in expected if parameter[0] != "*"]
        assert actual[: len(positional)] == positional
        assert set(expected) <= set(actual)
        assert all("=" in added for added in set(actual) - set(expected))


def test_every_exported_name_is_pinned():
    assert {f"phenokin:{name}" for name in pk.__all__} <= set(PUBLIC_API)


def test_data_objects_keep_documented_attributes():
    rows = pd.DataFrame({"patient_id": ["a"], "date": "2020-01-01", "code": "I10", "drug": "x"})
    records = pk.Records(rows, rows.rename(columns={"code": "diagnosis"}))
    for value, names in [
        (records, "diagnoses medications patients codes drugs left_out layout has_dates notes"),
        (
            pk.cohort_at(records, "2021-01-01"),
            "labels index_dates attrition unmatched codes washout_days description",
        ),
        (pk.count_tensor(records), "patient_ids axes counts pairing orders_left_out"),
        (pk.visit_sequences(records), "patient_ids vocabulary codes visit_starts patient_starts"),
    ]:
        assert [name for name in names.split() if not hasattr(value, name)] == []


def test_version_matches_package_metadata():
    assert pk.__version__ == version("phenokin")


@pytest.mark.slow
def test_mypy_sees_types_of_public_names():
    program = "import phenokin as pk\nreveal_type(pk.read('x'))\npk.Limestone(solvr='search')"
    command = [sys.executable, "-m", "mypy", "--config-file", "", "--follow-imports", "silent"]
    result = subprocess.run([*command, "-c", program], capture_output=True, text=True)
    assert '.Records"' in result.stdout
    assert 'Unexpected keyword argument "solvr"' in result.stdout
