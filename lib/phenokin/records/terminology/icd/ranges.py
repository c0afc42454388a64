"""Expansion of a range of ICD codes into prefixes."""

from collections.abc import Iterator
from string import ascii_uppercase, digits

from phenokin.records.terminology.icd.groups import load_categories


def expand_range(version: str, first: str, last: str) -> tuple[str, ...]:
    """Return the prefixes of the codes from `first` to `last`, with the descendants of `last`.

    Codes are in lexicographic order. The result is empty if `last` precedes `first`, or if the ends
    are in different parts of ICD-9 (numeric, E or V).

    >>> expand_range("icd10", "E10", "E14"), expand_range("icd9", "4258", "426")
    (('E10', 'E11', 'E12', 'E13', 'E14'), ('4258', '4259', '426'))
    """
    if version == "icd9" and first.strip(digits) != last.strip(digits):
        return ()
    alphabet = digits if version == "icd9" else digits + ascii_uppercase

    def cover_prefix(prefix: str) -> Iterator[str]:
        if any(end.startswith(prefix) and end != prefix for end in (first, last)):
            for character in alphabet:
                yield from cover_prefix(prefix + character)
        elif first <= prefix and prefix[: len(last)] <= last:
            yield prefix

    categories = sorted(load_categories(version))
    return tuple(prefix for category in categories for prefix in cover_prefix(category))
