"""The similarity paper's cohorts: patients who go on to have exactly one of several diseases."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from phenokin._utils.constraints import validate_arguments
from phenokin.errors import InputError
from phenokin.records.cohorts.base import (
    COUNT,
    DESIGN_CONSTRAINTS,
    POSITIVE_COUNT,
    Cohort,
    CohortBuilder,
    Sampling,
    get_provided_labels,
)
from phenokin.records.cohorts.matching import match_groups
from phenokin.records.cohorts.observation_periods import (
    ObservationPeriods,
)
from phenokin.records.cohorts.outcomes import find_unmatched_codes, resolve_outcome
from phenokin.records.dataset import Records
from phenokin.records.event_queries import (
    VISIT_KEY_SQL,
    build_code_table,
    query_by_patient,
    rewind_to_stay_start,
)
from phenokin.records.io import date_parsing
from phenokin.records.terminology.code_sets import DISEASE_CODES, get_label_codes
from phenokin.records.terminology.codes import validate_codes

_CONSTRAINTS = DESIGN_CONSTRAINTS | {
    "min_qualifying": POSITIVE_COUNT,
    "within_days": COUNT,
    "min_history": COUNT,
}


def disease_cohorts(
    records: Records,
    cohorts: Mapping[str, Sequence[str]] | None = None,
    *,
    min_qualifying: int = 3,
    within_days: int = 365,
    min_history: int = 1,
    min_observation_days: int | None = None,
    sampling: Sampling = "matched",
    washout_days: int = 0,
    exclude_codes: Sequence[str] = (),
    whole_records: bool = False,
) -> Cohort:
    """Find patients with exactly one of several diseases, labelled by its name.

    A patient qualifies by a disease's codes, in diagnoses or linked to orders, at enough visits
    close together. The index date is that of the first code that reveals the disease, or the start
    of that stay. Anyone who ever has a code of another of the diseases is left out.

    Parameters
    ----------
    records : Records
    cohorts : dict of lists of str, optional
        Each disease's codes, matched by prefix. By default, the ready cohort if the patients table
        has labels, and otherwise diabetes, obesity and COPD.
    min_qualifying : int
        Visits with the disease's codes that are needed.
    within_days : int
        The most days from the first of those visits to the last.
    min_history : int
        Visits that are needed before the index date and the washout.
    min_observation_days : int, optional
        Days of observation that are needed before the index date, as in `case_control`.
    sampling : {"matched", "paper"}
        "matched" balances the cohorts in age, sex, calendar time and earlier care, by leaving
        patients out. "paper" keeps everyone, so that those differences can predict the label.
    washout_days : int
        Days before the index date that reach no feature either.
    exclude_codes : list of str
        Further codes that must reach no feature, such as those behind a ready label.
    whole_records : bool
        As in `case_control`.

    Examples
    --------
    >>> visits = pd.DataFrame(
    ...     [("a", "2019-01-01", "790.29"), ("a", "2020-02-01", "250.00"),
    ...      ("b", "2019-01-01", "786.2"), ("b", "2021-01-01", "496")],
    ...     columns=["patient_id", "date", "code"],
    ... )
    >>> diseases = {"diabetes": ["250"], "copd": ["496"]}
    >>> disease_cohorts(Records(visits), diseases, min_qualifying=1).labels.to_dict()
    {'a': 'diabetes', 'b': 'copd'}
    """
    validate_arguments(locals(), _CONSTRAINTS, "disease_cohorts")
    excluded_codes = validate_codes(exclude_codes, "disease_cohorts: exclude_codes")
    definitions = _validate_cohort_definitions(cohorts)
    builder = CohortBuilder(records)
    if not records.has_dates:
        raise builder.make_empty_error(
            "The records have no dates, so they have no visits to put in order."
        )
    given_codes = [code for codes in definitions.values() for code in codes]
    builder.unmatched_codes = find_unmatched_codes(records, given_codes + excluded_codes)

    names = list(definitions) or get_provided_labels(records) or list(DISEASE_CODES)
    uses_labels = not definitions and "label" in records.patients
    if uses_labels:
        if len(names) < 2:
            raise builder.make_empty_error(
                "The patients table's label column holds one label. To ignore it, name the "
                "diseases with `disease_cohorts: cohorts`.",
                f"The label is {names[0]!r}.",
            )
        days = builder.select_labeled_patients(
            washout_days, min_observation_days, whole_records, "disease_cohorts"
        )
        labels = records.patients["label"].to_numpy(object)
        hidden_codes, description = (
            get_label_codes(names) + excluded_codes,
            "The records' own labels.",
        )
    else:
        diseases: Mapping[str, Sequence[str]] = definitions or DISEASE_CODES
        labels, days = _select_qualifying_patients(builder, diseases, min_qualifying, within_days)
        observation = ObservationPeriods.from_records(records)
        if min_observation_days is None:
            min_observation_days = observation.choose_min_days()
        builder.filter_observed_patients(observation, days, min_observation_days)
        hidden_codes = [code for codes in diseases.values() for code in codes] + excluded_codes
        description = f"Patients with exactly one of: {', '.join(names)}."

    stop = np.where(days == date_parsing.MISSING_DAY, 2**31, days.astype(np.int64) - washout_days)
    visit_counts = _count_visits(records, builder.is_included, stop, tuple(hidden_codes))
    builder.filter_patients(
        f"Under {_format_visit_count(min_history, 'earlier')}", visit_counts >= min_history
    )
    groups = [np.flatnonzero(builder.is_included & (labels == name)) for name in names]
    for name, members in zip(names, groups, strict=True):
        if not len(members):
            subject = "One label of the patients table" if uses_labels else f"The cohort {name!r}"
            raise builder.make_empty_error(
                f"{subject} has no patient left. Check its codes in `disease_cohorts: cohorts`, or "
                "lower `min_qualifying`, `min_observation_days` or `min_history`."
            )
    sets = None
    if sampling == "matched" and not uses_labels:
        sets = match_groups(records, observation, groups, days)
    if sets is not None:
        builder.filter_patients("No comparable patient in each other cohort", sets.anchor_of >= 0)
        description += " The cohorts are matched on age, sex, calendar time and earlier care."
        if not builder.is_included.any():
            raise builder.make_empty_error(
                "No matched set was found. See `disease_cohorts: sampling`."
            )
    return builder.build_cohort(labels, days, hidden_codes, washout_days, description, sets)


def _format_visit_count(count: int, kind: str) -> str:
    return f"{count} {kind} visit{'s' * (count != 1)}"


def _validate_cohort_definitions(cohorts: object) -> dict[str, list[str]]:
    if cohorts is None:
        return {}
    if isinstance(cohorts, Mapping) and cohorts:
        definitions = {
            name: validate_codes(codes, "disease_cohorts: cohorts")
            for name, codes in cohorts.items()
        }
        if all(isinstance(name, str) and codes for name, codes in definitions.items()):
            return definitions
    raise InputError(
        "`disease_cohorts: cohorts` must give each name its codes, such as "
        "{'diabetes': ['250', 'E11'], 'copd': ['496', 'J44']}."
    )


def _select_qualifying_patients(
    builder: CohortBuilder,
    diseases: Mapping[str, Sequence[str]],
    min_qualifying: int,
    within_days: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Apply the qualifying rules, and return each patient's disease and index day."""
    records = builder.records
    defining, revealing = map(
        np.array, zip(*(resolve_outcome(records, c) for c in diseases.values()), strict=True)
    )
    # A code that defines one of the diseases does not merely reveal another: I13 beside I50.
    revealing &= defining | ~defining.any(axis=0)
    disease, code = np.nonzero(revealing)
    codes = pa.table({"code": code, "disease": disease, "is_defining": defining[disease, code]})
    evidence = query_by_patient(
        records,
        f"""WITH coded AS (
            SELECT patient, disease, day, visit, is_defining
            FROM diagnoses JOIN disease_codes USING (code)
            UNION SELECT patient, disease, day, visit, is_defining
            FROM orders JOIN disease_codes USING (code)
        ), visits AS (
            -- A row with no visit id is no further visit on a day that has one with an id.
            SELECT patient, disease, min(day) AS day FROM (
                FROM coded WHERE is_defining QUALIFY visit IS NOT NULL
                    OR count(visit) OVER (PARTITION BY patient, disease, day) = 0
            ) GROUP BY patient, disease, {VISIT_KEY_SQL}
        ), qualifying AS (
            SELECT patient FROM visits
            QUALIFY lead(day, $1) OVER (PARTITION BY patient, disease ORDER BY day) - day <= $2
        )
        SELECT patient, min(disease) AS disease, count(DISTINCT disease) AS diseases,
            min(day) AS onset, patient IN (FROM qualifying) AS qualifies
        FROM coded GROUP BY patient""",
        [int(min_qualifying) - 1, int(within_days)],
        disease_codes=codes,
    )
    evidence = (
        evidence.set_index("patient")
        .astype(np.int64)
        .reindex(range(records.n_patients), fill_value=0)
    )
    builder.filter_patients("No code of any of the diseases", evidence["diseases"].to_numpy() > 0)
    builder.filter_patients(
        f"Under {_format_visit_count(min_qualifying, 'qualifying')} in {within_days} days",
        evidence["qualifies"].to_numpy(bool),
    )
    builder.filter_patients(
        "Has a code of another of the diseases", evidence["diseases"].to_numpy() == 1
    )
    days = evidence["onset"].to_numpy(np.int32, copy=True)
    members = np.flatnonzero(builder.is_included)
    days[members] = rewind_to_stay_start(records, members, days[members], revealing.any(axis=0))
    return np.array(list(diseases), object)[evidence["disease"]], days


def _count_visits(
    records: Records, is_member: np.ndarray, stop: np.ndarray, codes: tuple[str, ...]
) -> np.ndarray:
    """Return the number of visits in each member's sequence, and 0 for other patients."""
    members = pa.table({"patient": np.flatnonzero(is_member), "stop": stop[is_member]})
    hidden_codes = build_code_table(resolve_outcome(records, codes).revealing)
    counts = query_by_patient(
        records,
        f"""SELECT patient, count(DISTINCT {VISIT_KEY_SQL}) AS visits
        FROM diagnoses JOIN members USING (patient) ANTI JOIN hidden_codes USING (code)
        WHERE day < stop GROUP BY patient""",
        members=members,
        hidden_codes=hidden_codes,
    )
    return (
        pd.Series(counts["visits"].array, counts["patient"])
        .reindex(range(len(is_member)), fill_value=0)
        .to_numpy()
    )
