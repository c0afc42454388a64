"""AHRQ's CCS and CCSR groups. Both ICD versions share each grouping's keys and names.

The tables list prefixes, and a code takes the group of its longest listed prefix. `build_tables`
has already assigned the truncated, later and WHO-only codes.
"""

from functools import cache

from phenokin.records.terminology.icd.syntax import CODE_PATTERNS, get_category, list_prefixes
from phenokin.records.terminology.icd.tables import read_table


@cache
def _load_prefix_groups(grouping: str, version: str) -> dict[str, str]:
    return {
        prefix: f"{grouping.upper()} {identifier}"
        for identifier, prefixes in read_table(f"{grouping}_{version}.tsv").items()
        for prefix in prefixes.split()
    }


@cache
def _load_group_names(grouping: str) -> dict[str, str]:
    names = read_table(f"{grouping}_names.tsv")
    return {f"{grouping.upper()} {identifier}": name for identifier, name in names.items()}


def _find_group(grouping: str, version: str, code: str) -> str | None:
    if not CODE_PATTERNS[version].fullmatch(code):
        return None
    groups = _load_prefix_groups(grouping, version)
    return next(filter(None, map(groups.get, list_prefixes(version, code))), None)


@cache
def load_categories(version: str) -> frozenset[str]:
    """Return every category that has a group, retired and WHO-only ones included."""
    return frozenset(get_category(version, code) for code in _load_prefix_groups("ccs", version))


def get_ccs_group(version: str, code: str) -> str | None:
    """Return the key of a code's CCS group, or None if its category does not exist.

    >>> get_ccs_group("icd9", "4280"), get_ccs_group("icd10", "E11")
    ('CCS 108', 'CCS 49')
    """
    return _find_group("ccs", version, code)


def get_ccs_name(group: str) -> str:
    """Return the name of a key that `get_ccs_group` returned."""
    return _load_group_names("ccs")[group]


def get_ccsr_group(version: str, code: str) -> str | None:
    """Return the key of a code's first-listed CCSR category, or None if it has none.

    >>> get_ccsr_group("icd9", "4280"), get_ccsr_group("icd10", "I50")
    ('CCSR CIR019', 'CCSR CIR019')
    """
    return _find_group("ccsr", version, code)


def get_ccsr_name(group: str) -> str:
    """Return the name of a key that `get_ccsr_group` returned."""
    return _load_group_names("ccsr")[group]
