"""Limestone's cohort: cases of one outcome, and controls matched to them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from phenokin._utils.constraints import integer, one_of, validate_arguments
from phenokin.errors import InputError
from phenokin.records.cohorts.base import (
    DESIGN_CONSTRAINTS,
    POSITIVE_COUNT,
    Cohort,
    CohortBuilder,
    Sampling,
    get_provided_labels,
)
from phenokin.records.cohorts.control_sampling import ControlSampler
from phenokin.records.cohorts.observation_periods import (
    ObservationPeriods,
)
from phenokin.records.cohorts.outcomes import OutcomeCodes, find_unmatched_codes, resolve_outcome
from phenokin.records.dataset import Records
from phenokin.records.event_queries import (
    build_code_table,
    is_hospital_extract,
    query_by_patient,
    rewind_to_stay_start,
)
from phenokin.records.ingest.cleaning import INPATIENT, OTHER_SETTING
from phenokin.records.ingest.labels import find_case_label
from phenokin.records.io import date_parsing
from phenokin.records.terminology.code_sets import HEART_FAILURE_CODES, get_label_codes
from phenokin.records.terminology.codes import find_matching_codes, validate_codes

_CONSTRAINTS = DESIGN_CONSTRAINTS | {
    "n_controls": POSITIVE_COUNT,
    "age_band": POSITIVE_COUNT,
    "outpatient_only": one_of(True, False) | None,
    "random_state": integer(0, 2**63) | None,
}


def case_control(
    records: Records,
    codes: Sequence[str] | None = None,
    *,
    n_controls: int = 10,
    age_band: int = 5,
    min_observation_days: int | None = None,
    sampling: Sampling = "matched",
    outpatient_only: bool | None = None,
    washout_days: int = 0,
    exclude_codes: Sequence[str] = (),
    case_label: str | None = None,
    whole_records: bool = False,
    random_state: int | None = 0,
) -> Cohort:
    """Find the cases of an outcome (label 1) and draw matched controls (label 0).

    A case has the outcome's codes on two dates, or on one date with two orders linked to them.
    Its index date is that of its first code that reveals the outcome, or the start of that stay. A
    control never has such a code, shares the case's sex, clinic and age band as far as those are
    known, and takes its index date. Both are under observation on that date, and have been for
    `min_observation_days`.

    Parameters
    ----------
    records : Records
    codes : list of str, optional
        The outcome's codes, matched by prefix; "icd9:V45" names a system. By default, the ready
        cohort if the patients table has labels, and otherwise heart failure.
    n_controls : int
        The most controls for each case.
    age_band : int
        Width of the age bands, in years.
    min_observation_days : int, optional
        By default 365, or less if the records are too short; `attrition` says how many. A ready
        cohort has no default.
    sampling : {"matched", "paper"}
        "matched" gives every case the same number of controls, the nearest in age and earlier
        care, and leaves out cases that cannot be matched. "paper" draws controls at random and
        drops repeats, as Limestone's paper does, which can leave the groups unbalanced.
    outpatient_only : bool, optional
        Whether codes from another stated setting are ignored in making a case. By default inpatient
        codes are, unless over 90% of all diagnoses are inpatient.
    washout_days : int
        Days before the index date that reach no feature either.
    exclude_codes : list of str
        Further codes that must reach no feature, such as those behind a ready label.
    case_label : str, optional
        The ready cohort's label for cases, where the words do not say, as 1 and 0 do.
    whole_records : bool
        Whether a ready cohort with no index_date may use dated records whole, including events
        after the outcome.
    random_state : int or None
        Seed for drawing controls.

    Examples
    --------
    >>> visits = pd.DataFrame(
    ...     [("a", "2019-01-01", "401.9"), ("a", "2020-02-01", "428.0"),
    ...      ("a", "2020-06-01", "428.22"),
    ...      ("b", "2019-01-01", "401.9"), ("b", "2021-01-01", "401.9")],
    ...     columns=["patient_id", "date", "code"],
    ... )
    >>> cohort = case_control(Records(visits), ["428"])
    >>> cohort.labels.to_dict(), str(cohort.index_dates["b"].date())
    ({'a': 1, 'b': 0}, '2020-02-01')
    """
    validate_arguments(locals(), _CONSTRAINTS, "case_control")
    excluded_codes = validate_codes(exclude_codes, "case_control: exclude_codes")
    given_codes = [] if codes is None else validate_codes(codes, "case_control: codes")
    if codes is not None and not given_codes:
        raise InputError("`case_control: codes` is empty; give codes such as ['428', 'I50'].")
    builder = CohortBuilder(records)
    builder.unmatched_codes = find_unmatched_codes(records, given_codes + excluded_codes)

    if not records.has_dates and given_codes:
        is_given = find_matching_codes(records.codes, given_codes)[0]
        is_label = find_matching_codes(records.codes, records.label_codes)[0]
        if not is_given.any() or (is_given != is_label).any():
            raise builder.make_empty_error(
                "The records have no dates, so they support only their own label. "
                "Leave out `case_control: codes`."
            )
    if not records.has_dates or (not given_codes and get_provided_labels(records)):
        case_label = _choose_case_label(builder, case_label)
        days = builder.select_labeled_patients(
            washout_days, min_observation_days, whole_records, "case_control"
        )
        labels = (records.patients["label"] == case_label).to_numpy(int)
        if len(set(labels[builder.is_included])) < 2:
            raise builder.make_empty_error(
                "The labelled patients who remain all have the same label."
            )
        hidden_codes = [
            *records.label_codes,
            *get_label_codes(get_provided_labels(records)),
            *excluded_codes,
        ]
        return builder.build_cohort(
            labels, days, hidden_codes, washout_days, "The records' own labels."
        )
    if case_label is not None:
        raise InputError("`case_control: case_label` needs two labels in patients, and no `codes`.")

    outcome = resolve_outcome(records, given_codes or HEART_FAILURE_CODES)
    is_case, days = _find_cases(builder, outcome, outpatient_only)
    observation = ObservationPeriods.from_records(records)
    if min_observation_days is None:
        min_observation_days = observation.choose_min_days()
    builder.filter_observed_patients(observation, days, min_observation_days)
    cases = np.flatnonzero(is_case & builder.is_included)
    if not len(cases):
        raise builder.make_empty_error(
            "No case has enough observation before its first code, so all may be prevalent. "
            "See `case_control: min_observation_days`."
        )

    rng, eligible = np.random.default_rng(random_state), days == date_parsing.MISSING_DAY
    sampler = ControlSampler(
        records, observation, eligible, days, age_band, min_observation_days, rng
    )
    draw = sampler.draw_matched_sets if sampling == "matched" else sampler.draw_as_in_paper
    sets = draw(cases, n_controls)
    in_set = sets.anchor_of >= 0
    if sampling == "matched":
        builder.filter_patients("A case with too few comparable controls", in_set | ~is_case)
    builder.filter_patients("Not drawn as a control", in_set)
    if not (in_set & ~is_case).any():
        raise builder.make_empty_error(
            "No control of a case's sex, age band and clinic has enough observation before its "
            "index date. Widen `case_control: age_band`, or give labels in the patients table."
        )
    ratio = (in_set & ~is_case).sum() // (in_set & is_case).sum()
    controls = f"{ratio} matched control{'s' * bool(ratio != 1)} for each"
    description = (
        f"Cases of {'the chosen outcome' if given_codes else 'heart failure'}, and "
        f"{controls if sampling == 'matched' else "controls drawn as in Limestone's paper"}."
    )
    hidden_codes = [*(given_codes or HEART_FAILURE_CODES), *excluded_codes]
    return builder.build_cohort(
        is_case.astype(int), days[sets.anchor_of], hidden_codes, washout_days, description, sets
    )


def _choose_case_label(builder: CohortBuilder, case_label: str | None) -> str:
    labels = get_provided_labels(builder.records)
    detail = f"The labels are {labels[:10]}."
    if len(labels) != 2:
        raise builder.make_empty_error(
            "The patients table's label column must hold two labels, for cases and controls. "
            "To ignore it, name an outcome with `case_control: codes`.",
            detail,
        )
    if case_label is None:
        if inferred := find_case_label(*labels):
            return inferred
        raise builder.make_empty_error(
            "The patients table's labels do not say which one means a case. "
            "Set `case_control: case_label`.",
            detail,
        )
    for label in labels:
        if label.casefold() == str(case_label).casefold():
            return label
    raise InputError(f"`case_control: case_label` is {case_label!r}. {detail}")


def _find_cases(
    builder: CohortBuilder, outcome: OutcomeCodes, outpatient_only: bool | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return who is a case, and each patient's index day: `MISSING_DAY` if no code reveals the
    outcome.

    Patients who can be neither a case nor a control leave the builder.
    """
    records = builder.records
    evidence = _collect_evidence(
        records, outcome, _choose_ignored_settings(records, outpatient_only)
    )
    is_coded = evidence["onset"].notna().to_numpy()
    date_count, order_count = evidence["date_count"], evidence["order_count"]
    is_case = ((date_count >= 2) | ((date_count >= 1) & (order_count >= 2))).to_numpy()
    builder.filter_patients(
        "Has a code that reveals the outcome, but is no case", is_case | ~is_coded
    )
    if not outcome.defining.any():
        raise builder.make_empty_error(
            "No patient has the outcome's codes. Name them with `case_control: codes`, such as "
            "['428', 'I50'], and say what local codes are with `read: code_system`."
        )
    if not is_case.any():
        raise builder.make_empty_error(
            "No patient has the outcome's codes on two dates, or once with two linked orders. "
            "If they are coded in hospital, set `case_control: outpatient_only` to false."
        )
    days = evidence["onset"].fillna(date_parsing.MISSING_DAY).to_numpy(np.int32, copy=True)
    cases = np.flatnonzero(is_case)
    days[cases] = rewind_to_stay_start(records, cases, days[cases], outcome.revealing)
    return is_case, days


def _choose_ignored_settings(records: Records, outpatient_only: bool | None) -> list[int]:
    """Return the settings whose codes make no case. A blank setting is never among them."""
    if outpatient_only is not None:
        return [INPATIENT, OTHER_SETTING] if outpatient_only else []
    return [] if is_hospital_extract(records) else [INPATIENT]


def _collect_evidence(
    records: Records, outcome: OutcomeCodes, ignored_settings: list[int]
) -> pd.DataFrame:
    """Return each patient's onset, and the dates and orders that count towards a case."""
    codes = build_code_table(outcome.revealing)
    codes = codes.append_column("is_defining", [outcome.defining[outcome.revealing]])
    evidence = query_by_patient(
        records,
        """SELECT patient, min(day) AS onset,
            count(DISTINCT day) FILTER (is_defining AND is_counted) AS date_count,
            count(DISTINCT (day, drug)) FILTER (is_defining AND drug >= 0) AS order_count
        FROM (
            SELECT patient, day, code, -1 AS drug,
                NOT list_contains($1::INTEGER[], setting) AS is_counted FROM diagnoses
            UNION ALL SELECT patient, day, code, drug, false FROM orders
        ) JOIN outcome USING (code) GROUP BY patient""",
        [ignored_settings],
        outcome=codes,
    )
    return evidence.set_index("patient").astype(float).reindex(range(records.n_patients))
