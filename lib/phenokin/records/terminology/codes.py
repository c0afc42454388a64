"""Normalization of diagnosis codes and system names, and matching of user-supplied patterns."""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from phenokin.errors import InputError
from phenokin.records.io.header_detection import normalize_name
from phenokin.records.terminology import icd

LOCAL, SNOMED = "local", "snomed"
PREVENTION = "prevention"  # an ICD-10 code for what a drug is meant to prevent
# Codes with no stated system are treated as ICD when this fraction of them is in the ICD tables.
MIN_ICD_FRACTION = 0.8

# WHO marks a cause with a dagger (typed as +) and its manifestation with *. ICD-10-GM adds !.
_ANNOTATION_MARKS = "†‡+*!"
# The NHS pads a category that has no subdivisions with X.
_PADDED_CATEGORY_PATTERN = re.compile(r"([A-Z0-9]\d\d)\.?X+")
_RANGE_PATTERN = re.compile(r"([\w.]+)\s*(?:-|\N{EN DASH})\s*([\w.].*)")

_SYSTEM_NAME_PATTERNS = {
    "icd9": r"(icd)?0?9(cm)?(dx)?|9\.0|http.*icd9(cm)?",
    "icd10": r"(icd)?10(cm|gm|ca|am|who)?(dx)?|100|http.*icd10(cm)?",
    SNOMED: r"snomed(ct)?|sct|httpsnomedinfosct",
}


@cache
def normalize_system_name(text: str) -> str:
    """Return the canonical name of a code system, or "" if `text` identifies none."""
    normalized = normalize_name(text.removesuffix(".0"))
    for system, pattern in _SYSTEM_NAME_PATTERNS.items():
        if re.fullmatch(pattern, normalized):
            return system
    return "" if normalized in ("", "icd") else text.lower()


def has_icd_format(text: str) -> bool:
    return any(pattern.fullmatch(text) for pattern in icd.CODE_PATTERNS.values())


def _clean_code_text(text: str) -> str:
    # Spreadsheets introduce decimal commas, and a leading apostrophe that marks a cell as text.
    return re.sub(r"\s|^'", "", text).upper().replace(",", ".").rstrip(".")


def clean_icd_text(text: str) -> str:
    """Return an ICD code in upper case with its dot, without annotation marks or padding.

    >>> [clean_icd_text(text) for text in ("e11.2†", "N08.3*", "I10X", "I10.-", "T36.0X")]
    ['E11.2', 'N08.3', 'I10', 'I10', 'T36.0X']
    """
    code = _clean_code_text(text).strip(_ANNOTATION_MARKS).rstrip(".-")
    padded = _PADDED_CATEGORY_PATTERN.fullmatch(code)
    return padded[1] if padded else code


def normalize_code(system: str, text: str) -> str:
    """Return an ICD code in upper case without its dot, and any other code unchanged."""
    icd_text = clean_icd_text(text)
    if system in (*icd.VERSIONS, PREVENTION) or (not system and has_icd_format(icd_text)):
        return icd_text.replace(".", "")
    # In another system, marks and padding may tell two codes apart.
    if has_icd_format(cleaned := _clean_code_text(text)):
        return cleaned.replace(".", "")
    # A spreadsheet may show SNOMED's long numbers as 88,805,009.0.
    return re.sub(r"[.,]0$|[.,\s]", "", text) if system == SNOMED else text


def make_code_key(system: str, code: str) -> str:
    """Return a code's axis key: the code, prefixed with its system if it would be ambiguous.

    >>> make_code_key("icd10", "E860"), make_code_key("icd9", "E860")
    ('E860', 'icd9:E860')
    >>> make_code_key("icd9", "4280"), make_code_key("local", "4280")
    ('4280', 'local:4280')
    """
    if system in icd.VERSIONS:
        ambiguous_letter = "E" if system == "icd9" else "V"
        is_unambiguous = icd.CODE_PATTERNS[system].fullmatch(code) and code[0] != ambiguous_letter
    elif system == SNOMED:
        is_unambiguous = bool(re.fullmatch(r"\d{6,}", code))
    else:
        is_unambiguous = system == LOCAL and not (
            has_icd_format(code) or re.fullmatch(r"\d{6,}|.*:.*", code)
        )
    return code if is_unambiguous else f"{system}:{code}"


def is_mostly_icd(texts: Iterable[str]) -> bool:
    is_icd = [bool(icd.find_candidate_versions(clean_icd_text(text))) for text in texts]
    return bool(is_icd) and sum(is_icd) >= MIN_ICD_FRACTION * len(is_icd)


def infer_icd_versions(texts: list[str], stated_systems: set[str]) -> list[str]:
    """Infer each code's ICD version. An ambiguous code is `LOCAL` if the data uses both."""
    candidates = [icd.find_candidate_versions(clean_icd_text(text)) for text in texts]
    used_systems = stated_systems | {versions[0] for versions in candidates if len(versions) == 1}
    narrowed = (
        [version for version in versions if version in used_systems] for versions in candidates
    )
    return [versions[0] if len(versions) == 1 else LOCAL for versions in narrowed]


def _expand_range(first: str, last: str, system: str) -> dict[str, tuple[str, ...]]:
    """Return the prefixes of a range in each ICD version that it is valid in."""
    versions = [
        version
        for version in icd.VERSIONS
        if system in ("", version)
        and all(icd.CODE_PATTERNS[version].fullmatch(end) for end in (first, last))
    ]
    for end in first, last:
        versions = [v for v in versions if v in icd.find_candidate_versions(end)] or versions
    return {
        version: prefixes
        for version in versions
        if (prefixes := icd.expand_range(version, first.replace(".", ""), last.replace(".", "")))
    }


class CodePattern:
    """A user-supplied set of codes.

    Parameters
    ----------
    text : str
        A prefix (`428`, `I50.*`), a range of ICD codes (`E10-E14`) or one code alone (`E66$`).
        Any of them may start with its system, as in `icd9:V45`.
    systems : iterable of str
        The code systems in the records. A malformed range raises `InputError` if these, or `text`,
        name an ICD version. Otherwise it is a literal code that contains a hyphen.
    """

    def __init__(self, text: str, systems: Iterable[str] = ()) -> None:
        systems = set(systems)
        system_name, separator, code_text = text.partition(":")
        system = normalize_system_name(system_name)
        is_stated = separator and system in {*icd.VERSIONS, SNOMED, LOCAL, *systems}
        self.system = system if is_stated else ""
        self.is_exact = text.endswith("$")
        self.text = re.sub(r"\$$|\.?[*%]$|\.xx?$", "", (code_text if self.system else text).strip())
        self.code = normalize_code(self.system, self.text)
        self._range_prefixes = self._parse_range({self.system} if self.system else systems)

    def _parse_range(self, systems: set[str]) -> dict[str, tuple[str, ...]]:
        if not (ends := _RANGE_PATTERN.fullmatch(self.text)):
            return {}
        first, last = map(clean_icd_text, ends.groups())
        prefixes = {} if self.is_exact else _expand_range(first, last, self.system)
        is_icd = systems & set(icd.VERSIONS) and (self.system or icd.find_candidate_versions(first))
        if is_icd and not prefixes:
            raise InputError(
                f"{self.text!r} is not a valid range. Write two whole codes of one ICD version in "
                f"ascending order, such as 'E10-E14', or 'local:{self.text}' for a local code."
            )
        return prefixes

    @property
    def is_range(self) -> bool:
        return bool(self._range_prefixes)

    def get_prefixes(self, system: str) -> tuple[str, ...]:
        """Return the normalized prefixes that the pattern stands for in `system`.

        >>> CodePattern("250.4-250.6").get_prefixes("icd9")
        ('2504', '2505', '2506')
        """
        return self._range_prefixes.get(system, (self.code,))

    def matches_system(self, system: str) -> bool:
        """Return whether the pattern can match codes of `system`."""
        if self.system or system == PREVENTION:
            return system == self.system
        if system in icd.VERSIONS:
            return system in (self._find_versions() or icd.VERSIONS)
        return True

    def belongs_to(self, system: str) -> bool:
        """Return whether this is a code of `system`. `matches_system` accepts unknown text too."""
        if self.system:
            return system == self.system
        if system == SNOMED:
            return bool(re.fullmatch(r"\d{6,}", self.code))
        versions = self._find_versions()
        return system in versions if versions else icd.has_prefix(system, self.code.upper())

    def _find_versions(self) -> list[str]:
        return list(self._range_prefixes) or icd.find_candidate_versions(clean_icd_text(self.text))

    def match_codes(self, codes: pd.DataFrame) -> np.ndarray:
        """Return a mask over `codes`. SNOMED identifiers have no hierarchy, so must match whole."""
        upper_codes = codes["code"].str.upper()
        mask = np.zeros(len(codes), bool)
        for system in filter(self.matches_system, codes["system"].unique()):
            if self.is_exact or system == SNOMED:
                matches = upper_codes == self.code
            else:
                prefixes = tuple(prefix.upper() for prefix in self.get_prefixes(system))
                matches = upper_codes.str.startswith(prefixes)
            mask |= (matches & (codes["system"] == system)).to_numpy()
        return mask


def validate_codes(codes: Any, parameter_name: str) -> list[str]:
    """Return `codes` as a list of strings. A single code becomes a list of one."""
    code_list = (
        list(codes) if isinstance(codes, Iterable) and not isinstance(codes, str) else [codes]
    )
    for code in code_list:
        if not isinstance(code, str) or not CodePattern(code).code:
            raise InputError(
                f"`{parameter_name}` holds {code!r}. "
                "Write each code as text, in quotes, such as '428.0'."
            )
    return code_list


def find_matching_codes(
    codes: pd.DataFrame, patterns: Iterable[str]
) -> tuple[np.ndarray, list[str]]:
    """Return a mask of the `codes` that match any pattern, and the patterns that match none."""
    matched, unmatched = np.zeros(len(codes), bool), []
    for text in patterns:
        matches = CodePattern(text, codes["system"].unique()).match_codes(codes)
        if text[:1] in "EVev" and set(codes["system"][matches]) >= set(icd.VERSIONS):
            raise InputError(
                f"The code {text!r} means one thing in ICD-9 and another in ICD-10, and the "
                f"records have both. Write 'icd9:{text}' or 'icd10:{text}'."
            )
        matched |= matches
        if not matches.any():
            unmatched.append(text)
    return matched, unmatched
