"""The columns of `patients`: which are baseline traits, and how one is read as an outcome."""

import difflib
import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from phenokin.errors import InputError
from phenokin.phenotyping.description.covariates import CALLER
from phenokin.records import Records
from phenokin.records.ingest.labels import find_case_label
from phenokin.records.schema import TABLE_SPECS

MAX_TRAIT_LEVELS = 20
_FOLLOW_UP_PATTERN = (
    r"\b(next|later|future|after|subsequent|follow ?up|outcomes?|deaths?|died|dead|deceased"
    r"|mortality|expired?|surviv\w+|readmi\w+|discharged?)\b"
)
_IDENTIFIER_PATTERN = r"\b(id|mrn|ssn|zip|zipcode|postcode|phone|name|address|email)\b"
# What surveys such as NHANES and MEPS write for refused, unknown or inapplicable.
_MISSING_VALUE_CODES = {-999, -99, -15, -9, -8, -7, -1, 7, 8, 9, 77, 88, 99, 777, 888, 999}
_SURVEY_SCALES = [{0}, {0, 1}, *(set(range(1, last + 1)) for last in range(1, 6))]
_ISO_DATE_PATTERN = r"\d{4}-\d\d-\d\d([ T].*)?"


def _has_word(column: str, pattern: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W\d_]+", " ", column).lower()
    return bool(re.search(pattern, words))


def list_extra_columns(records: Records) -> list[str]:
    return [name for name in records.patients if name not in TABLE_SPECS["patients"].columns]


def list_follow_up_columns(records: Records) -> list[str]:
    """Return the extra columns whose names say that they were recorded after baseline."""
    return [name for name in list_extra_columns(records) if _has_word(name, _FOLLOW_UP_PATTERN)]


def validate_columns(
    records: Records, names: str | Sequence[str], parameter: str, outcome_columns: Collection[str]
) -> list[str]:
    """Return `names` as a list, if each is a column of `patients` and none is an outcome."""
    names = [names] if isinstance(names, str) else list(dict.fromkeys(names))
    for name in names:
        if name not in records.patients or name == "patient_id":
            raise InputError(
                f"`{CALLER}: {parameter}` holds {name!r}, which is no column of patients. "
                + suggest_columns(records, name)
            )
        if name in outcome_columns or name == "death_date":
            raise InputError(f"`{CALLER}: {parameter}` holds {name!r}, which is an outcome.")
    return names


def suggest_columns(records: Records, name: object) -> str:
    columns = list(records.patients.columns.drop("patient_id"))
    return f"Columns: {difflib.get_close_matches(str(name), columns) or columns[:20]}."


def choose_trait_columns(
    records: Records, outcome_columns: Collection[str]
) -> tuple[list[str], dict[str, str]]:
    """Return the default traits, and the reason why each other extra column is not one."""
    traits, reasons, follow_up_columns = [], {}, list_follow_up_columns(records)
    for name in list_extra_columns(records):
        values = records.patients[name]
        if name in outcome_columns:
            reasons[name] = "an outcome"
        elif name in follow_up_columns:
            reasons[name] = "named like an outcome"
        elif _has_word(name, _IDENTIFIER_PATTERN):
            reasons[name] = "named like an identifier"
        elif parse_dates(values) is not None:
            reasons[name] = "dates"
        elif not pd.api.types.is_numeric_dtype(values) and values.nunique() > MAX_TRAIT_LEVELS:
            reasons[name] = f"text with over {MAX_TRAIT_LEVELS} values"
        else:
            traits.append(name)
    return traits, reasons


def parse_binary(values: pd.Series) -> np.ndarray | None:
    """Return 1, 0 or NaN for values such as 1 and 0, or dead and alive; None for other values."""
    if pd.api.types.is_numeric_dtype(values):
        numbers = values.to_numpy(float, na_value=np.nan)
        return numbers if np.isin(numbers[~np.isnan(numbers)], (0, 1)).all() else None
    texts = values.astype("string").str.casefold()
    levels = texts.dropna().unique()
    if len(levels) != 2 or (case_label := find_case_label(*levels)) is None:
        return None
    return (texts == case_label).to_numpy(float, na_value=np.nan)


def find_missing_value_codes(values: pd.Series) -> list[int]:
    """Return the codes for unknown in a numeric column of survey answers; none in a quantity.

    >>> find_missing_value_codes(pd.Series([1, 2, 9])), find_missing_value_codes(pd.Series([3, 9]))
    ([9], [])
    """
    levels = set(values.dropna().unique())
    is_survey_item = levels - _MISSING_VALUE_CODES in _SURVEY_SCALES
    return sorted(map(int, levels & _MISSING_VALUE_CODES)) if is_survey_item else []


def parse_dates(values: pd.Series) -> pd.Series | None:
    """Return the dates of a column that has only dates like 2024-01-31, and otherwise None."""
    if pd.api.types.is_datetime64_any_dtype(values):
        return values
    if pd.api.types.is_numeric_dtype(values):
        return None
    if not values.dropna().str.fullmatch(_ISO_DATE_PATTERN).all():
        return None
    dates = pd.to_datetime(values.str[:10], format="%Y-%m-%d", errors="coerce")
    return dates if dates.count() == values.count() else None
