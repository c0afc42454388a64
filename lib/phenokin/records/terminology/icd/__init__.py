"""ICD-9-CM and ICD-10-CM diagnosis codes: syntax, names, groups, ranges and equivalences.

A `version` is "icd9" or "icd10", and a `code` is in upper case with no dot. Each table is read on
first use.
"""

from phenokin.records.terminology.icd.catalog import (
    get_code_name,
    has_prefix,
    is_mostly_under,
    load_code_names,
)
from phenokin.records.terminology.icd.detection import find_candidate_versions
from phenokin.records.terminology.icd.equivalences import are_counterparts, compare_translation
from phenokin.records.terminology.icd.groups import (
    get_ccs_group,
    get_ccs_name,
    get_ccsr_group,
    get_ccsr_name,
)
from phenokin.records.terminology.icd.ranges import expand_range
from phenokin.records.terminology.icd.syntax import CODE_PATTERNS, VERSIONS, get_category

__all__ = [
    "CODE_PATTERNS",
    "VERSIONS",
    "are_counterparts",
    "compare_translation",
    "expand_range",
    "find_candidate_versions",
    "get_category",
    "get_ccs_group",
    "get_ccs_name",
    "get_ccsr_group",
    "get_ccsr_name",
    "get_code_name",
    "has_prefix",
    "is_mostly_under",
    "load_code_names",
]
