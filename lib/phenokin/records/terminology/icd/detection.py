"""Inference of a code's ICD version from its text."""

from phenokin.records.terminology.icd.catalog import has_prefix
from phenokin.records.terminology.icd.groups import load_categories
from phenokin.records.terminology.icd.syntax import CODE_PATTERNS, VERSIONS, get_category


def find_candidate_versions(text: str) -> list[str]:
    """Return the versions that an upper-case code, dotted or not, could belong to.

    >>> [find_candidate_versions(text) for text in ("428.0", "E11", "E850.0", "V49")]
    [['icd9'], ['icd10'], ['icd9'], ['icd9', 'icd10']]
    """
    code = text.replace(".", "")
    versions = [
        version
        for version in VERSIONS
        if CODE_PATTERNS[version].fullmatch(text)
        and get_category(version, code) in load_categories(version)
    ]
    if len(versions) < 2:  # Only an ambiguous code needs the large catalogs.
        return versions
    return [version for version in versions if has_prefix(version, code)] or versions
