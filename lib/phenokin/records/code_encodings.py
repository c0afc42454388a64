"""Check that new patients' codes are in a model's encoding, and convert them where exact.

An encoding is a code system at one level of grouping. It is inferred from the codes themselves,
so the check also covers plain lists and models of any file format.
"""

import re
from collections import Counter
from functools import lru_cache

import numpy as np
import pandas as pd

from phenokin.errors import InputError
from phenokin.records.terminology import icd
from phenokin.records.terminology.codes import make_code_key
from phenokin.records.terminology.drugs import resolve_drug

type Codes = tuple[str, ...]

# A grouping leaves some codes ungrouped, so an encoding needs this fraction of a vocabulary.
MIN_VOCABULARY_FRACTION = 0.1
# Up to this fraction of occurrences in another encoding may be stray or mistyped codes.
MAX_MISMATCH_FRACTION = 0.1
_CCS, _CCSR = "CCS groups", "CCSR categories"
_GET_GROUP = {_CCS: icd.get_ccs_group, _CCSR: icd.get_ccsr_group}
_OTHER = "custom groups or non-ICD codes"
# Frequent class names of models in format 1 that no class has now.
_FORMAT_1_CLASSES = frozenset(
    {"ACE inhibitors and ARBs", "Acid suppressants", "Antibiotics", "Other diuretics"}
    | {"Nitrates and vasodilators", "Other diabetes drugs"}
)
_VERSION_NAMES = {"icd9": "ICD-9", "icd10": "ICD-10"}


def convert_codes(codes: pd.Index, vocabulary: pd.Index) -> pd.Index:
    """Replace each code that ``vocabulary`` lacks by its exact counterpart in that encoding.

    A counterpart is the same ICD code with or without its dot, its CCS or CCSR group, or its
    category.

    >>> convert_codes(pd.Index(["I509", "428.0", "J45909"]), pd.Index(["CCS 108"])).tolist()
    ['CCS 108', 'CCS 108', 'CCS 128']
    """
    return _convert_codes(tuple(codes.tolist()), tuple(vocabulary.tolist()))


# Cached, because successive predictions compare the same two vocabularies.
@lru_cache(maxsize=8)
def _convert_codes(codes: Codes, vocabulary: Codes) -> pd.Index:
    unknown_codes = set(codes).difference(vocabulary)
    if not unknown_codes:
        return pd.Index(codes)
    known_icd_codes = {parsed: code for code in vocabulary if (parsed := _parse_icd(code))}
    to_category = _is_by_category(vocabulary)
    # One category can span several CCS groups.
    groupings = set() if _is_by_category(codes) else _find_encodings(vocabulary) & set(_GET_GROUP)
    counterparts = {}
    for code in unknown_codes:
        if not (parsed := _parse_icd(code)):
            continue
        if groupings and (group := _GET_GROUP[min(groupings)](*parsed)):
            counterparts[code] = group
        else:
            key = (parsed[0], icd.get_category(*parsed)) if to_category else parsed
            counterparts[code] = known_icd_codes.get(key, make_code_key(*key))
    return pd.Index([counterparts.get(code, code) for code in codes])


def validate_diagnosis_encoding(
    codes: pd.Index, counts: np.ndarray, is_unknown: np.ndarray, vocabulary: pd.Index
) -> None:
    """Reject diagnoses in an encoding that the model's ``vocabulary`` lacks.

    ``counts`` and ``is_unknown`` give each code's occurrences, and whether the model lacks it.
    """
    if not counts[is_unknown].any():
        return
    expected, actual, by_category, is_mismatch, is_other_version = _compare_encodings(
        tuple(codes.tolist()), tuple(vocabulary.tolist())
    )
    mismatch_count = counts[is_unknown & is_mismatch].sum()
    if (
        2 * mismatch_count > counts.sum()
        or (mismatch_count and not expected & actual)
        or counts[is_other_version].sum() > MAX_MISMATCH_FRACTION * counts.sum()
    ):
        raise InputError(
            f"The model was trained on {' and '.join(sorted(expected))}, and these patients have "
            f"{' and '.join(sorted(actual))}. {_suggest_grouping(expected, by_category)}"
        )


@lru_cache(maxsize=8)
def _compare_encodings(
    codes: Codes, vocabulary: Codes
) -> tuple[set[str], set[str], bool, np.ndarray, np.ndarray]:
    """Return both sets of encodings, whether the model's is by category, and two masks of `codes`.

    The masks mark the codes of another encoding, and those of another ICD version.
    """
    expected, by_category = _find_encodings(vocabulary), _is_by_category(vocabulary)
    is_mismatch = np.array([_classify_code(code, by_category) not in expected for code in codes])
    is_other_version = _find_other_version(codes, vocabulary) & (
        not expected & {_CCS, _CCSR, _OTHER}
    )
    return expected, _find_encodings(codes), by_category, is_mismatch, is_other_version


def validate_drug_encoding(
    names: pd.Series, counts: np.ndarray, is_unknown: np.ndarray, vocabulary: pd.Series
) -> None:
    """Reject medications at another level (as recorded, ingredient or class) than the model's."""
    if not counts[is_unknown].any():
        return
    known, unknown = set(map(str, vocabulary)), list(map(str, names[is_unknown]))
    if len(_FORMAT_1_CLASSES.intersection(known).difference(names)) > 1:
        raise InputError(
            "This model was fitted on the drug classes of phenokin 0.1, which FDA's have replaced. "
            "Refit it, or pass its classes to count_tensor as a group_drugs mapping."
        )
    known_drugs = {name: drug for name in known if (drug := resolve_drug(name))}
    coarser = {value for drug in known_drugs.values() for value in (drug.name, drug.drug_class)}
    is_by_ingredient = all(name == drug.name for name, drug in known_drugs.items())
    unknown_drugs = list(map(resolve_drug, unknown))
    # For each value of group_drugs, the unknown entries that it would turn into known ones.
    mismatches = {
        "'class'": [bool(drug and drug.drug_class in known) for drug in unknown_drugs],
        "'ingredient'": [
            is_by_ingredient and (name in coarser or bool(drug and drug.name in known))
            for name, drug in zip(unknown, unknown_drugs, strict=True)
        ],
        "None": [name in coarser for name in unknown],
    }
    for value, is_mismatch in mismatches.items():
        if counts[is_unknown][is_mismatch].sum() > MAX_MISMATCH_FRACTION * counts.sum():
            raise InputError(
                "These medications are grouped differently from the model's. "
                f"Pass group_drugs={value} to count_tensor, as in training."
            )


def _suggest_grouping(expected: set[str], by_category: bool) -> str:
    if expected & set(_GET_GROUP):
        value = "'ccs'" if _CCS in expected else "'ccsr'"
        return f"Pass group_diagnoses={value} to visit_sequences or count_tensor."
    if _OTHER in expected:
        return "Use the code system and the group_diagnoses table that training used."
    value = "'category'" if by_category else "None"
    return (
        f"For records in the same code system, pass group_diagnoses={value} to visit_sequences or "
        "count_tensor. ICD versions have no exact conversion: to use both, train and predict "
        "with group_diagnoses='ccs'."
    )


@lru_cache(maxsize=2**17)
def _parse_icd(key: object) -> tuple[str, str] | None:
    """Return the version and undotted code of an axis key; the inverse of ``make_code_key``."""
    system, _, code = str(key).rpartition(":")
    for version, prefixed_letter in ("icd9", "E"), ("icd10", "V"):
        is_version = system == version or (not system and not code.startswith(prefixed_letter))
        if is_version and icd.CODE_PATTERNS[version].fullmatch(code):
            return version, code.replace(".", "")
    return None


def _find_other_version(codes: Codes, vocabulary: Codes) -> np.ndarray:
    """Return whether each code is of an ICD version that has no code in ``vocabulary``."""
    versions = {parsed[0] for parsed in map(_parse_icd, vocabulary) if parsed}
    return np.array(
        [parsed and parsed[0] not in versions for parsed in map(_parse_icd, codes)], bool
    )


def _is_by_category(codes: Codes) -> bool:
    """Return whether every ICD code is a category, and at least one is not a complete code."""
    parsed = list(filter(None, map(_parse_icd, codes)))
    return all(code == icd.get_category(version, code) for version, code in parsed) and any(
        code not in icd.load_code_names(version) for version, code in parsed
    )


def _classify_code(key: object, by_category: bool) -> str:
    """Return a code's encoding. ``by_category`` decides for a complete category, such as I10."""
    if not (parsed := _parse_icd(key)):
        if re.fullmatch(r"CCSR [A-Z]{3}\d{3}", str(key)):
            return _CCSR
        return _CCS if re.fullmatch(r"CCS \d+", str(key)) else _OTHER
    version, code = parsed
    is_category = code == icd.get_category(*parsed) and (
        by_category or code not in icd.load_code_names(version)
    )
    return f"{_VERSION_NAMES[version]} {'categories' if is_category else 'codes'}"


def _find_encodings(codes: Codes) -> set[str]:
    by_category = _is_by_category(codes)
    sizes = Counter(_classify_code(code, by_category) for code in codes)
    return {name for name, size in sizes.items() if size >= MIN_VOCABULARY_FRACTION * len(codes)}
