"""The format of ICD codes, and the hierarchy that their characters encode."""

import re
from bisect import bisect_left

VERSIONS = ("icd9", "icd10")
CODE_PATTERNS = {
    "icd9": re.compile(r"(\d{3}|V\d\d)(\.?\d\d?)?|E\d{3}(\.?\d)?"),
    "icd10": re.compile(r"([A-Z]\d[0-9A-Z]|QA\d)(\.?[0-9A-Z]{1,4})?"),
}


def get_category(version: str, code: str) -> str:
    """Return the part before the dot: three characters, or four in ICD-9's external causes."""
    return code[:4] if version == "icd9" and code.startswith("E") else code[:3]


def list_prefixes(version: str, code: str) -> list[str]:
    """Return `code` and its ancestors, from the longest to the category.

    >>> list_prefixes("icd10", "I5022")
    ['I5022', 'I502', 'I50']
    """
    category_length = len(get_category(version, code))
    return [code[:length] for length in range(len(code), category_length - 1, -1)]


def select_by_prefix(sorted_codes: list[str], prefix: str) -> list[str]:
    """Return those of `sorted_codes` that start with `prefix`."""
    return sorted_codes[bisect_left(sorted_codes, prefix) : bisect_left(sorted_codes, prefix + "~")]
