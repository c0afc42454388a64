from itertools import product

import numpy as np
import pandas as pd
import pytest

from phenokin.records import Records

DIAGNOSES = pd.DataFrame({"patient_id": ["a"], "date": "2020-01-01", "code": "I10"})


def read_labs(rows):
    """Return the labs for rows of value, low, high and flag, in the same order."""
    labs = pd.DataFrame(rows, columns=["value", "low", "high", "flag"], dtype="str")
    labs = labs.assign(patient_id="a", code="x", date=pd.date_range("2020", periods=len(labs)))
    return Records(DIAGNOSES, labs=labs).labs


def test_lab_result_follows_flag_then_range():
    cases = [
        (("7,2", "3,5", "5,1", None), "high"),
        (("5,1", "3,5", "5,1", None), "normal"),
        (("4", "3", "5", "LL"), "low"),
        (("9", "3", "5", "N"), "normal"),
        ((None, None, None, "Critical high"), "high"),
        (("2", "3", "5", "abnormal"), "low"),
        (("9", "3", "5", "A"), "high"),
        (("4", "3", "5", "abnormal"), "unknown"),
        (("4", None, None, "abnormal"), "unknown"),
        (("4", "3", "5", "delta"), "normal"),
        (("4", None, None, None), "unknown"),
        (("4", "5", "3", None), "unknown"),
        (("1", "(3)", "5", None), "unknown"),
        (("\N{EN DASH}1 250", "\N{MINUS SIGN}2", "2", None), "low"),
        (("-3", "-2", "2", None), "low"),
        (("4", None, "<5", None), "normal"),
        (("negative", "3", "5", None), "unknown"),
        (("High", None, None, None), "high"),
        (("GREATER THAN 50", "3", "5", None), "high"),
    ]
    rows, expected = zip(*cases, strict=True)
    assert read_labs(list(rows))["result"].tolist() == list(expected)


def test_lab_result_with_comparator_equals_that_of_every_allowed_number():
    grid = np.arange(0, 8, 0.5)
    comparators = {"": np.equal, "<": np.less, "<=": np.less_equal, ">": np.greater}
    comparators["≥"] = np.greater_equal
    rows, expected = [], []
    for comparator, value, low, high in product(comparators, range(1, 7), (None, 0, 2), (None, 5)):
        results = {
            "low" if number < (low or 0) else "high" if number > (high or np.inf) else "normal"
            for number in grid[comparators[comparator](grid, value)]
        }
        has_range = (low, high) != (None, None)
        expected.append(results.pop() if len(results) == 1 and has_range else "unknown")
        bounds = (None if bound is None else str(bound) for bound in (low, high))
        rows.append((f"{comparator}{value}", *bounds, None))
    assert read_labs(rows)["result"].tolist() == expected


@pytest.mark.parametrize(
    ("other_value", "expected"), [("7,2", 1.234), ("7.2", 1234), ("7", np.nan)]
)
def test_lab_value_takes_the_decimal_mark_of_the_table(other_value, expected):
    labs = read_labs([("1,234", None, None, None), (other_value, None, None, None)])
    np.testing.assert_equal(labs["value"][0], expected)
    assert ("value_text" in labs) == np.isnan(expected)
