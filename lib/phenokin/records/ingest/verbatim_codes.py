"""Normalize procedure and lab codes, which have no terminology here and are never diagnoses."""

import re

import pandas as pd

from phenokin.errors import InputError
from phenokin.records.io.header_detection import normalize_name
from phenokin.records.terminology import codes

ICD9_PROCEDURES, ICD10_PROCEDURES = "icd9proc", "icd10pcs"
_SYSTEM_PATTERNS = {
    ICD9_PROCEDURES: r"0?9|.*icd9.*",
    ICD10_PROCEDURES: r"10|.*icd10(?!cm).*",
    "hcpcs": r".*(cpt4?|hcpcs.*)",  # CPT is level I of HCPCS.
    "loinc": r"ln|.*loinc(org)?",
}


def normalize_entries(entries: pd.DataFrame) -> pd.DataFrame:
    """Return `entries` with each `system` canonical, and each ICD `code` without its dot."""
    systems = entries["system"].fillna("").map(_normalize_system_name).astype(str)
    is_icd = systems.isin([ICD9_PROCEDURES, ICD10_PROCEDURES])
    undotted = entries["code"].str.upper().str.replace(r"[.,\s]", "", regex=True)
    return entries.assign(system=systems, code=entries["code"].mask(is_icd, undotted))


def validate_not_numeric(entries: pd.DataFrame, location: str) -> None:
    """Reject the ICD-9 procedure codes among the normalized `entries` of a numeric column."""
    if len(texts := entries["code"][entries["system"] == ICD9_PROCEDURES]):
        raise InputError(
            f"{location}: ICD-9 procedure codes such as {texts.min()!r} are stored as numbers, "
            "which drops their zeros (00.40 becomes 0.4). Export the column as text, or set "
            "`read: numeric_codes` to 'keep'."
        )


def _normalize_system_name(text: str) -> str:
    normalized = normalize_name(text.removesuffix(".0"))
    for system, pattern in _SYSTEM_PATTERNS.items():
        if re.fullmatch(pattern, normalized):
            return system
    return codes.normalize_system_name(text) or codes.LOCAL
