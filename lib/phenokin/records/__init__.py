"""Read files into records, and select cohorts from records."""

from phenokin.records.cohorts.base import Cohort, EmptyCohortError, cohort_at
from phenokin.records.cohorts.case_control import case_control
from phenokin.records.cohorts.disease import disease_cohorts
from phenokin.records.cohorts.selection import select_cohort
from phenokin.records.dataset import Records
from phenokin.records.features.baseline_table import describe_cohort
from phenokin.records.loader import read

__all__ = [
    "Cohort",
    "EmptyCohortError",
    "Records",
    "case_control",
    "cohort_at",
    "describe_cohort",
    "disease_cohorts",
    "read",
    "select_cohort",
]
