"""The settings that made a set of features, so that a model can repeat them on other records."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import pandas as pd

from phenokin.errors import InputError
from phenokin.records.cohorts.base import Cohort
from phenokin.records.dataset import Records
from phenokin.records.grouping import resolve_auto_grouping
from phenokin.records.ingest.group_tables import load_groups

# The keys are function, arguments, drug_groups and cohort. No value is about one patient.
type FeatureSettings = dict[str, Any]

_GROUPING_KINDS = {"group_diagnoses": "diagnosis", "group_drugs": "drug"}
# The fields of a Cohort that say nothing of its patients.
_DESIGN_FIELDS = ("codes", "washout_days", "window", "selection")


def capture_settings(
    function: str, records: Records, cohort: Cohort | None, **arguments: Any
) -> FeatureSettings:
    """Return the settings of a call, with groupings that depend on no file or layout.

    Parameters
    ----------
    function : {"count_tensor", "visit_sequences"}
    records : Records
    cohort : Cohort or None
    **arguments
        The call's keyword arguments.
    """
    drug_groups = None
    for name in _GROUPING_KINDS.keys() & arguments.keys():
        kind, value = _GROUPING_KINDS[name], arguments[name]
        if isinstance(value, Mapping | pd.Series):
            arguments[name] = dict(value)
            continue
        groups = load_groups(value, kind, f"{function}: {name}")
        resolved = resolve_auto_grouping(records.tables, groups, kind)
        if kind == "drug" and isinstance(groups, str) and groups == "auto":
            # Only under "auto" is a drug with no group listed by its ingredients.
            drug_groups = resolved
        else:
            arguments[name] = resolved
    return {
        "function": function,
        "arguments": arguments,
        "drug_groups": drug_groups,
        "cohort": None if cohort is None else _get_cohort_design(cohort),
    }


def repeat_features[Features](
    build: Callable[..., Features],
    settings: FeatureSettings | None,
    records: Records,
    cohort: Cohort | None,
) -> Features:
    """Call `build` on `records` as `settings` record, with the training cohort's hidden codes."""
    validate_settings(settings)
    assert settings is not None
    if (drug_groups := settings["drug_groups"]) is not None:
        is_table = isinstance(drug_groups, pd.DataFrame)
        records = copy(records)
        records.tables = replace(
            records.tables,
            groups=drug_groups if is_table else records.tables.groups.iloc[:0],
            default_groupings={"drug": "ingredient" if is_table else drug_groups},
        )
    design = settings["cohort"]
    if cohort is None and design is not None and design["codes"]:
        ids = records.patient_ids  # Whole records, in which the codes are hidden too.
        cohort = Cohort(pd.Series(float("nan"), ids), pd.Series(pd.NaT, ids))
    if cohort is not None and design is not None:
        cohort = replace(
            cohort,
            codes=tuple(dict.fromkeys([*design["codes"], *cohort.codes])),
            washout_days=max(design["washout_days"], cohort.washout_days),
        )
    return build(records, cohort, **settings["arguments"])


def validate_settings(settings: FeatureSettings | None) -> None:
    """Raise InputError if a model does not know how its features were made."""
    if settings is None:
        raise InputError(
            "This model does not record how its features were made: it was fitted on an array or "
            "a list, or saved in format 1 or 2. Refit it on the result of count_tensor or "
            "visit_sequences, or build the features as in training and call its transform."
        )


def _get_cohort_design(cohort: Cohort) -> dict[str, Any]:
    design = {name: getattr(cohort, name) for name in _DESIGN_FIELDS}
    return design | {"has_index_dates": bool(cohort.index_dates.notna().any())}
