"""Normalize the patients' `label` column, and find which label means a case."""

import re

import pandas as pd

from phenokin.errors import InputError
from phenokin.records.io.header_detection import normalize_name

# Patterns on normalized text.
_YES, _NO = "1|true|t|yes|y|positive|pos|present|cases?", "0|false|f|no|n|negative|neg|absent|none"
_DEAD, _ALIVE = "dead|died|deceased|death|expired|nonsurvivors?", "alive|living|survived|survivors?"
_CONTROL = "controls?|healthy"
# The absence of a good outcome is no control, so these do not follow the rule of "CKD", "no CKD".
_FAVORABLE = "surviv.*|well|normal|stable|controlled|respon.*|adheren.*|complian.*|recover.*|cured?"
_UNKNOWN_PATTERN = "unknown|unk|missing|uncertain|unsure|unclear|maybe|possible|pending|tbd|none|"
_NEGATION = "(no|non|not|without|never){0}|{0}(free|negative|absent)"


def normalize_labels(labels: pd.Series) -> pd.Series:
    """Give labels that differ only in letter case or spacing their most frequent spelling."""
    counts = labels.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    spellings: dict[str, str] = {}
    replacements = {
        text: spellings.setdefault(" ".join(text.casefold().split()), text) for text in counts.index
    }
    return labels.map(replacements).astype(labels.dtype)


def _is_case_and_control(case: str, control: str) -> bool:
    if (case, control) == ("1", "-1"):
        return True
    if case.startswith("-"):  # Normalizing would remove the sign.
        return False
    is_negated = bool(re.match(r"(no|non|not|without|never)[\W_]", case, re.IGNORECASE))
    case, control = normalize_name(case), normalize_name(control)
    if re.fullmatch(_UNKNOWN_PATTERN, case) or (
        control != "none" and re.fullmatch(_UNKNOWN_PATTERN, control)
    ):
        return False
    if re.fullmatch(f"{_NO}|{_ALIVE}|{_CONTROL}|{_FAVORABLE}", case):
        return False
    if re.fullmatch(_NEGATION.format(re.escape(case)), control):
        return True
    if re.fullmatch(_CONTROL, control):
        return not is_negated or case == f"not{control}"
    if re.fullmatch("cases?", case):
        return not re.fullmatch(f"{_YES}|{_DEAD}", control)
    pairs = (_YES, _NO), (_DEAD, _ALIVE)
    return any(re.fullmatch(one, case) and re.fullmatch(other, control) for one, other in pairs)


def find_case_label(first: str, second: str) -> str | None:
    """Return the label that means a case, or None if the words do not say.

    >>> find_case_label("no CKD", "CKD"), find_case_label("Alive", "Dead")
    ('CKD', 'Dead')
    >>> find_case_label("1", "2") is None
    True
    """
    forward, backward = _is_case_and_control(first, second), _is_case_and_control(second, first)
    return None if forward == backward else first if forward else second


def validate_labels(labels: list[str]) -> None:
    """Reject a placeholder among the labels, and yes or no written in several ways."""
    words = {label: normalize_name(label) for label in labels}
    invalid = [label for label, word in words.items() if word != "none" and _is_unknown(word)]
    for vocabulary in _YES, _NO:
        synonyms = [
            label
            for label, word in words.items()
            if label[0] != "-" and re.fullmatch(vocabulary, word)
        ]
        invalid += synonyms[1:] if len(labels) > 2 else []
    if invalid and len(labels) > 1:
        raise InputError(
            f"The patients table, column label, has {invalid[0]!r} among {labels[:10]}. Write each "
            "label one way, and leave the cell empty where the label is unknown."
        )


def _is_unknown(word: str) -> bool:
    return bool(re.fullmatch(_UNKNOWN_PATTERN, word))
