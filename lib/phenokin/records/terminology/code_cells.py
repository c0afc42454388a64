"""Splitting of table cells that hold several ICD codes."""

import re

from phenokin.records.terminology import icd
from phenokin.records.terminology.codes import (
    clean_icd_text,
    has_icd_format,
    normalize_system_name,
)

# A comma with no space after it may be a decimal comma, so `_split_at_commas` decides on it.
_SEPARATOR_PATTERN = re.compile(r",\s|[;|/\s]")


def split_code_cell(text: str, system: str = "") -> list[str]:
    """Return the distinct diagnoses in one cell, each as it is written there.

    A cell is split only if every part is an ICD code and `system` is ICD or unstated. A code is
    dropped if it restates an earlier one in the other ICD version.

    >>> [split_code_cell(text) for text in ("414.00, 428.0", "401.9, I10", "428,0")]
    [['414.00', '428.0'], ['401.9'], ['428,0']]
    """
    if normalize_system_name(system) not in ("", *icd.VERSIONS):
        return [text]
    parts = [part for field in _SEPARATOR_PATTERN.split(text) for part in _split_at_commas(field)]
    cleaned_parts = [clean_icd_text(part) for part in parts]
    if len(parts) < 2 or not all(map(icd.find_candidate_versions, cleaned_parts)):
        return [text]
    kept: dict[str, str] = {}
    for part, cleaned in zip(parts, cleaned_parts, strict=True):
        if not any(_is_same_diagnosis(cleaned, earlier) for earlier in kept):
            kept[cleaned] = part
    return list(kept.values())


def _split_at_commas(field: str) -> list[str]:
    """Split `401,428` and `I10,E11`, but neither `428,0` nor `S72,001`."""
    parts = [part for part in field.split(",") if part]
    cleaned = clean_icd_text(field)
    is_one_code = len(parts) == 2 and (
        not has_icd_format(clean_icd_text(parts[1]))
        or (has_icd_format(cleaned) and icd.has_prefix("icd10", cleaned.replace(".", "")))
    )
    return [field] if is_one_code else parts


def _is_same_diagnosis(first: str, second: str) -> bool:
    codes = {
        tuple(icd.find_candidate_versions(text)): text.replace(".", "") for text in (first, second)
    }
    if codes.keys() == {("icd9",), ("icd10",)}:
        return icd.are_counterparts(codes["icd9",], codes["icd10",])
    return first.replace(".", "") == second.replace(".", "")
