"""The allowed values of a parameter, declared once for functions, estimators and chapters."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from phenokin.errors import InputError


@dataclass(frozen=True)
class Constraint:
    """A pydantic type, and the words for it that complete "<name> must be ..."."""

    annotation: Any
    description: str

    def validate(self, name: str, value: Any, *, strict: bool = True) -> Any:
        """Return `value` in its declared type. Unless `strict`, text like "1e-3" is converted."""
        try:
            return self._adapter.validate_python(value, strict=strict)
        except ValidationError:
            raise InputError(f"{name} must be {self.description}, not {value!r}.") from None

    def __or__(self, other: Constraint | None) -> Constraint:
        if other is None:
            return Constraint(self.annotation | None, f"{self.description}, or None")
        description = f"{self.description}, or {other.description}"
        return Constraint(self.annotation | other.annotation, description)

    @cached_property
    def _adapter(self) -> TypeAdapter:
        return TypeAdapter(self.annotation, config={"arbitrary_types_allowed": True})


def validate_arguments(
    values: Mapping[str, Any], constraints: Mapping[str, Constraint], caller: str | None = None
) -> None:
    """Check each value that has a constraint; `caller` prefixes its name as in a study file.

    >>> validate_arguments({"n_controls": 0}, {"n_controls": integer(1, 99)}, "case_control")
    Traceback (most recent call last):
    phenokin.errors.InputError: `case_control: n_controls` must be an integer from 1 to 99, not 0.
    """
    for name, constraint in constraints.items():
        constraint.validate(f"`{caller}: {name}`" if caller else name, values[name])


def integer(minimum: int, maximum: int | None = None) -> Constraint:
    bounds = f"of at least {minimum:,}" if maximum is None else f"from {minimum:,} to {maximum:,}"
    annotation = Annotated[int, Field(ge=minimum, le=maximum), BeforeValidator(_unwrap_number)]
    return Constraint(annotation, f"an integer {bounds}")


def number(**bounds: float) -> Constraint:
    """Return the constraint for a finite number; `bounds` are any of gt, ge, lt and le."""
    words = {"gt": "above", "ge": "of at least", "lt": "below", "le": "at most"}
    description = " and ".join(f"{words[name]} {limit:g}" for name, limit in bounds.items())
    field = Field(allow_inf_nan=False, **bounds)  # type: ignore[call-overload]
    return Constraint(
        Annotated[float, field, BeforeValidator(_unwrap_number)], f"a number {description}"
    )


def one_of(*choices: Any) -> Constraint:
    names = ", ".join(map(repr, choices))
    return Constraint(Literal[choices], f"one of {names}" if len(choices) > 1 else names)


def list_of(item: Constraint) -> Constraint:
    """Return the constraint for a non-empty list, tuple, range or array of `item`."""
    annotation = Annotated[
        list[item.annotation],  # type: ignore[name-defined]
        Field(min_length=1),
        BeforeValidator(lambda v: list(v) if isinstance(v, tuple | range | np.ndarray) else v),
    ]
    return Constraint(annotation, f"a non-empty list, each {item.description}")


def _unwrap_number(value: object) -> object:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, bool):
        raise ValueError("a boolean is not a number")
    return value


TEXT = Constraint(Annotated[str, Field(min_length=1)], "non-empty text")
RANDOM_STATE = integer(0, 2**32 - 1) | Constraint(np.random.RandomState, "a RandomState") | None
