"""A cohort of the patients who have a disease, with a window of its own."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from phenokin._utils.constraints import integer, validate_arguments
from phenokin.errors import InputError
from phenokin.records.cohorts.base import COUNT, POSITIVE_COUNT, Cohort, CohortBuilder, Window
from phenokin.records.cohorts.id_lists import load_patient_ids
from phenokin.records.cohorts.observation_periods import ObservationPeriods, find_ages
from phenokin.records.cohorts.outcomes import find_unmatched_codes, resolve_outcome
from phenokin.records.dataset import Records
from phenokin.records.event_queries import find_coded_days
from phenokin.records.io.date_parsing import MISSING_DAY, to_days
from phenokin.records.schema import MAX_OPTION_VALUE
from phenokin.records.terminology.codes import validate_codes

_DAY_OFFSET = integer(-MAX_OPTION_VALUE, MAX_OPTION_VALUE) | None
_CONSTRAINTS = {
    "window_start_days": _DAY_OFFSET,
    "window_end_days": _DAY_OFFSET,
    "min_qualifying": POSITIVE_COUNT,
    "min_observation_days": COUNT,
    "min_age": integer(0, 150) | None,
    "max_age": integer(0, 150) | None,
}
# The values that each parameter may have on undated records.
_UNDATED_VALUES = {
    "window_start_days": (0, None),
    "window_end_days": (None,),
    "min_qualifying": (1,),
    "min_observation_days": (0,),
}


def select_cohort(
    records: Records,
    codes: Sequence[str] | None = None,
    *,
    patient_ids: Path | Sequence[str] | None = None,
    window_start_days: int | None = 0,
    window_end_days: int | None = None,
    min_qualifying: int = 1,
    min_observation_days: int = 0,
    min_age: int | None = None,
    max_age: int | None = None,
    without_codes: Sequence[str] = (),
    exclude_codes: Sequence[str] = (),
) -> Cohort:
    """Select the patients who have a disease, with their records from its first code on.

    The index date is that of the first code. Without `codes` it is the patients table's
    index_date if that column exists, and otherwise the first record. The disease's own codes stay
    in the features. Undated records are used whole.

    Parameters
    ----------
    records : Records
    codes : list of str, optional
        The disease's codes, matched as in `case_control`, in diagnoses or linked to orders.
    patient_ids : list of str or path, optional
        Ids, a text file with one a line, or a table with the column patient_id. Those that the
        records lack give a warning, and are listed in `unknown_ids`. With `codes`, a patient
        needs both. With neither, every patient is selected.
    window_start_days, window_end_days : int or None
        The first and last day of the features, inclusive, in days after the index date; None is
        no limit. A start of 0 includes the earlier days of a hospital stay that is coded that day.
    min_qualifying : int
        Distinct dates with a code. The index date is the date on which the patient reaches this
        number, so that selection does not depend on later records.
    min_observation_days : int
        Days of continuous observation before the index date. Use it to select new cases only.
    min_age, max_age : int, optional
        Inclusive limits on the age at the index date.
    without_codes : list of str
        A patient with one of these codes on or before the index date is left out.
    exclude_codes : list of str
        Codes that must reach no feature, such as those behind an outcome column.

    Returns
    -------
    Cohort
        Its labels are missing.

    Examples
    --------
    >>> import pandas as pd
    >>> visits = pd.DataFrame(
    ...     [("a", "2019-01-01", "I10"), ("a", "2020-02-01", "E11.9"), ("b", "2019-01-01", "I10")],
    ...     columns=["patient_id", "date", "code"],
    ... )
    >>> cohort = select_cohort(Records(visits), ["E11"], window_end_days=365)
    >>> cohort.index_dates.astype(str).to_dict(), cohort.window
    ({'a': '2020-02-01'}, (0, 365))
    """
    arguments = locals()
    validate_arguments(arguments, _CONSTRAINTS, "select_cohort")
    selection = {name: _CONSTRAINTS[name].validate(name, arguments[name]) for name in _CONSTRAINTS}
    _validate_combination(records, selection, codes is not None)
    given_codes = [] if codes is None else validate_codes(codes, "select_cohort: codes")
    if codes is not None and not given_codes:
        raise InputError("`select_cohort: codes` is empty; give codes such as ['250', 'E11'].")
    barring_codes = validate_codes(without_codes, "select_cohort: without_codes")
    hidden_codes = validate_codes(exclude_codes, "select_cohort: exclude_codes")

    builder, unknown_ids = _select_listed_patients(records, patient_ids)
    builder.unmatched_codes = find_unmatched_codes(
        records, given_codes + barring_codes + hidden_codes
    )
    days = _find_index_days(builder, given_codes, min_qualifying)
    if min_observation_days:
        observation = ObservationPeriods.from_records(records)
        builder.filter_observed_patients(observation, days, min_observation_days)
    _filter_by_age(builder, days, min_age, max_age)
    if barring_codes:
        barred_days = find_coded_days(records, resolve_outcome(records, barring_codes).defining)
        builder.filter_patients(
            "Has an excluding code by the index date",
            (barred_days == MISSING_DAY) | ((barred_days > days) & records.has_dates),
        )
    if not builder.is_included.any():
        raise builder.make_empty_error("No patient meets every criterion of `select_cohort`.")

    window = selection["window_start_days"], selection["window_end_days"]
    criteria = ["with the chosen codes"] * bool(given_codes)
    criteria += ["in the list of ids"] * (patient_ids is not None)
    subject = f"Patients {' and '.join(criteria)}" if criteria else "All patients"
    period = _describe_window(window) if records.has_dates else "whole records"
    labels = np.full(records.n_patients, np.nan)
    cohort = builder.build_cohort(labels, days, hidden_codes, 0, f"{subject}, with {period}.")
    cohort.window, cohort.unknown_ids = window, unknown_ids
    cohort.selection = selection | {
        "codes": given_codes or None,
        "without_codes": barring_codes,
        "exclude_codes": hidden_codes,
    }
    return cohort


def _validate_combination(records: Records, values: dict, has_codes: bool) -> None:
    for lower, upper in ("window_start_days", "window_end_days"), ("min_age", "max_age"):
        if None not in (values[lower], values[upper]) and values[lower] > values[upper]:
            raise InputError(
                f"`select_cohort: {lower}` is {values[lower]}, above `{upper}`, {values[upper]}."
            )
    if values["min_qualifying"] > 1 and not has_codes:
        raise InputError("`select_cohort: min_qualifying` needs `codes`.")
    for name, allowed_values in _UNDATED_VALUES.items():
        if not records.has_dates and values[name] not in allowed_values:
            raise InputError(
                f"`select_cohort: {name}` is {values[name]}, but the records have no dates."
            )


def _select_listed_patients(
    records: Records, patient_ids: object
) -> tuple[CohortBuilder, tuple[str, ...]]:
    """Return a builder with the listed patients, and the ids that the records lack."""
    if patient_ids is None:
        return CohortBuilder(records), ()
    ids = load_patient_ids(patient_ids, "select_cohort: patient_ids", records.patient_ids)
    unknown_ids = tuple(ids[~ids.isin(records.patient_ids)])
    builder = CohortBuilder(records, len(unknown_ids))
    builder.filter_patients("Not in the list of ids", records.patient_ids.isin(ids))
    if not builder.is_included.any():
        raise builder.make_empty_error(
            "No id of `select_cohort: patient_ids` is in the records. Ids are text, so leading "
            "zeros count.",
            f"The first is {ids[0]!r}, and the records' first is {records.patient_ids[0]!r}.",
        )
    if unknown_ids:
        # A chapter may publish its warnings, so this one has no id and no count.
        warnings.warn(
            "Some ids of `select_cohort: patient_ids` are not in the records. The cohort's "
            "`unknown_ids` lists them, and its `attrition` counts them.",
            stacklevel=3,
        )
    return builder, unknown_ids


def _find_index_days(builder: CohortBuilder, codes: list[str], min_qualifying: int) -> np.ndarray:
    """Return every patient's index day. Patients with none leave the builder."""
    records = builder.records
    if codes:
        is_defining = resolve_outcome(records, codes).defining
        days = find_coded_days(records, is_defining)
        builder.filter_patients("No code of the disease", days != MISSING_DAY)
        if not builder.is_included.any():
            raise builder.make_empty_error(
                "No patient has the codes of `select_cohort: codes`. Say what local codes are "
                "with `read: code_system`.",
                f"The codes are {codes[:10]}.",
            )
        if min_qualifying > 1:
            days = find_coded_days(records, is_defining, min_qualifying)
            builder.filter_patients(f"Coded on under {min_qualifying} dates", days != MISSING_DAY)
    elif records.has_dates and "index_date" in records.patients:
        days = to_days(records.patients["index_date"])
        builder.filter_patients("No index date", days != MISSING_DAY)
    elif records.has_dates:
        days = find_coded_days(records, None)
        builder.filter_patients("No diagnosis or order", days != MISSING_DAY)
    return days if records.has_dates else np.full(records.n_patients, MISSING_DAY, np.int32)


def _filter_by_age(
    builder: CohortBuilder, days: np.ndarray, min_age: int | None, max_age: int | None
) -> None:
    if min_age is None and max_age is None:
        return
    ages = find_ages(builder.records, np.arange(len(days)), days)
    if np.isnan(ages).all():
        raise InputError(
            "`select_cohort: min_age` and `max_age` need dates and the column birth_year in "
            "patients, or its column age."
        )
    builder.filter_patients("Age unknown", ~np.isnan(ages))
    if min_age is not None:
        builder.filter_patients(f"Younger than {min_age}", ages >= min_age)
    if max_age is not None:
        builder.filter_patients(f"Older than {max_age}", ages <= max_age)


def _describe_window(window: Window) -> str:
    def describe_day(offset: int) -> str:
        distance = f"{abs(offset)} day{'s' * (abs(offset) != 1)}"
        return f"{distance} {'after' if offset > 0 else 'before'} " * bool(offset)

    first, last = window
    if first is None and last is None:
        return "whole records"
    start = "" if first is None else f" from {describe_day(first)}the index date"
    end = " on" if last is None else f" to {describe_day(last)}the index date"
    return f"records{start}{end}"
