from math import inf, nan

import numpy as np
import pytest

from phenokin._utils.constraints import RANDOM_STATE, integer, list_of, number, one_of
from phenokin.errors import InputError


@pytest.mark.parametrize("constraint", [integer(1), number(gt=0), number(ge=0)])
@pytest.mark.parametrize("value", [True, np.True_, "1", None, nan, inf, -1, [1], 1j])
def test_numeric_constraint_rejects_other_values_by_name(constraint, value):
    with pytest.raises(InputError, match=r"^margin must be"):
        constraint.validate("margin", value)


@pytest.mark.parametrize(
    ("constraint", "accepted", "rejected"),
    [
        (integer(2, 4), [2, np.int8(4)], [1, 5, 3.0]),
        (number(gt=0, le=1), [1e-9, np.float32(1)], [0, 1.01]),
        (number(ge=0, le=1), [0, 1], [-1e-9, 1.01]),
        (number(ge=0, lt=1), [0, 0.99], [1]),
        (integer(1) | one_of("auto") | None, [1, "auto", None], [0, "Auto"]),
        (list_of(integer(1)), [[1], (1, 2), np.arange(1, 3)], [[], [0], 1, "1"]),
        (RANDOM_STATE, [0, None, np.random.RandomState(0)], [-1, 2**32, "0"]),
    ],
)
def test_constraint_bounds_are_open_or_closed_as_declared(constraint, accepted, rejected):
    for value in accepted:
        constraint.validate("x", value)
    for value in rejected:
        with pytest.raises(InputError) as caught:
            constraint.validate("x", value)
        assert str(caught.value) == f"x must be {constraint.description}, not {value!r}."


def test_lax_validation_converts_text_but_not_booleans():
    assert number(gt=0).validate("x", "1e-3", strict=False) == 0.001
    with pytest.raises(InputError):
        integer(0).validate("x", True, strict=False)
