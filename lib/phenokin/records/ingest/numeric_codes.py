"""Detect and restore codes that lost zeros when a spreadsheet or CSV reader made them numbers."""

import re

from phenokin.errors import InputError
from phenokin.records.schema import NumericCodes
from phenokin.records.terminology import icd
from phenokin.records.terminology.codes import is_mostly_icd

_NUMBER_PATTERN = re.compile(r"\d{1,5}([.,]\d\d?)?")
_SCIENTIFIC_NOTATION_PATTERN = re.compile(r"-?\d([.,]\d+)?E\+\d+", re.IGNORECASE)
# Text that never ends in a decimal zero is suspect once it has this many codes that lack one.
_MIN_TRUNCATED_CODES = 5


def validate_not_rounded(texts: list[str], location: str) -> None:
    for text in filter(_SCIENTIFIC_NOTATION_PATTERN.fullmatch, texts):
        raise InputError(
            f"{location}: a spreadsheet has rounded {text!r}, and its digits are lost. "
            "Export the table again with this column as text."
        )


def _list_candidate_codes(text: str, is_dotted: bool) -> list[str]:
    """Return the complete ICD-9 codes that would become this number, least changed first."""
    integer_part, _, fraction = text.replace(",", ".").partition(".")
    if is_dotted:
        candidates = [integer_part.zfill(3) + fraction + "0" * zeros for zeros in range(3)]
    else:
        candidates = ["0" * zeros + integer_part for zeros in range(3)]
    return [code for code in candidates if code in icd.load_code_names("icd9")]


def restore_numeric_codes(
    texts: list[str], is_numeric: bool, is_known_icd: bool, action: NumericCodes, location: str
) -> list[str]:
    """Refuse, restore or keep the distinct codes of one column, which may be ICD-9."""
    numbers = sorted(filter(_NUMBER_PATTERN.fullmatch, texts))
    if action == "keep" or not numbers:
        return texts
    integer_parts = {text: re.split("[.,]", text)[0] for text in numbers}
    decimals = [text for text in numbers if integer_parts[text] != text]
    candidates = {text: _list_candidate_codes(text, bool(decimals)) for text in numbers}
    changed = [
        text
        for text in numbers
        if any(code != re.sub("[.,]", "", text) for code in candidates[text])
    ]
    suspects = [text for text in numbers if len(integer_parts[text]) < 3]
    if is_numeric:
        suspects += changed
    elif decimals and not any(text.endswith("0") for text in decimals):
        suspects += changed if len(changed) >= _MIN_TRUNCATED_CODES else []

    # Bare are_categories such as 428 are valid, so only their leading zeros are restored.
    are_categories = not decimals and max(map(len, numbers)) <= 3
    restored = {
        text: candidates[text][0]
        if candidates[text] and not are_categories
        else text.zfill(len(text) - len(integer_parts[text]) + 3)
        for text in numbers
    }
    if not suspects:
        return texts
    if not is_known_icd:  # Local codes such as 1, 2, 3 are not truncated ICD-9.
        restored_texts = [restored.get(text, text) for text in texts]
        if max(map(len, texts)) < 3 or not is_mostly_icd(restored_texts):
            return texts
    if action == "restore":
        return [restored.get(text, text) for text in texts]
    raise InputError(
        f"{location}: codes such as {suspects[0]!r} seem to have been turned into numbers, which "
        "drops their zeros (038.9 becomes 38.9, and 250.00 becomes 250). Export the column as "
        "text, or set `read: numeric_codes` to 'restore' (the nearest ICD-9 code) or 'keep'."
    )
