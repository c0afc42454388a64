"""The patients who can be neighbors, each as of a date, and the outcome that followed."""

import datetime
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from phenokin.errors import InputError
from phenokin.records.cohorts.observation_periods import LOSS_TO_FOLLOW_UP_DAYS
from phenokin.records.io.date_parsing import MISSING_DAY, to_days
from phenokin.records.terminology.codes import validate_codes
from phenokin.similarity.index.follow_up import NEVER, FollowUp
from phenokin.similarity.index.timelines import Timelines

type Outcome = str | Sequence[str] | pd.Series
type NeighborDates = str | datetime.date | pd.Series

DEATH = "death"


class Candidates(NamedTuple):
    """The patients among whom neighbors are sought.

    Attributes
    ----------
    rows : array of shape (n_candidates,)
        Rows of the index.
    stop_days : array of shape (n_candidates,), or None
        Each is compared by the events before this day. None means as indexed.
    outcomes : boolean array of shape (n_candidates,), or None
    left_out : dict of str to int
        The number of indexed patients that each rule removed.
    """

    rows: np.ndarray
    stop_days: np.ndarray | None
    outcomes: np.ndarray | None
    left_out: dict[str, int]


def select_candidates(
    timelines: Timelines,
    follow_up: FollowUp,
    outcome: Outcome | None,
    horizon_days: int,
    neighbor_dates: NeighborDates | None,
) -> Candidates:
    """Apply the rules of `PatientIndex.find_neighbors` to the indexed patients."""
    rows = np.arange(len(timelines))
    is_kept, left_out = np.ones(len(rows), bool), {}

    def filter_patients(reason: str, is_eligible: np.ndarray) -> None:
        left_out[reason] = int(np.count_nonzero(is_kept & ~is_eligible))
        is_kept[~is_eligible] = False

    days, outcomes = None, None
    is_timed = outcome is not None and not _is_indicator(outcome)
    if is_timed or neighbor_dates is not None:
        if not timelines.has_dates:
            raise InputError(
                "The indexed records have no dates, so nothing is known to follow them. Pass "
                "outcome as a Series of 0 and 1 by patient id, and no neighbor_dates."
            )
        days = _choose_days(timelines, follow_up, horizon_days, neighbor_dates)
        filter_patients("No date", days != MISSING_DAY)
        has_events = np.diff(timelines.event_starts) > 0
        filter_patients("No event before the date", has_events & (timelines.day_range[0] < days))
    if outcome is not None and is_timed:
        assert days is not None
        onset_days, prevalent_days = find_onset_days(timelines.patient_ids, follow_up, outcome)
        _validate_outcome_occurs(follow_up, onset_days, outcome)
        filter_patients("Had the outcome before the date", prevalent_days >= days)
        outcomes = onset_days < days.astype(np.int64) + horizon_days
        needs_visit = not isinstance(outcome, pd.Series) and not _is_death(outcome)
        is_observed, is_settled = _check_follow_up(
            timelines, follow_up, days, horizon_days, None if needs_visit else outcomes
        )
        _validate_follow_up(is_observed[is_kept], is_settled[is_kept])
        filter_patients("Not followed for horizon_days", is_observed | is_settled)
    elif outcome is not None:
        values = _align_by_id(outcome, timelines.patient_ids, "outcome").astype("Float64")
        filter_patients("Outcome unknown", values.notna().to_numpy())
        outcomes = values.fillna(0).to_numpy(bool)
    if is_kept.sum() < 2:
        reasons = "".join(f" {reason}: {count:,}." for reason, count in left_out.items() if count)
        raise InputError(
            f"Fewer than 2 of the {len(rows):,} indexed patients can be neighbours.{reasons}"
        )
    days, outcomes = (None if array is None else array[is_kept] for array in (days, outcomes))
    return Candidates(rows[is_kept], days, outcomes, left_out)


def find_onset_days(
    patient_ids: pd.Index, follow_up: FollowUp, outcome: Outcome
) -> tuple[np.ndarray, np.ndarray]:
    """Return the day of each patient's outcome, and the first day with any sign of it."""
    if _is_indicator(outcome):
        days = np.full(len(patient_ids), NEVER)
    elif isinstance(outcome, pd.Series):
        days = _convert_to_days(_align_by_id(outcome, patient_ids, "outcome"), "outcome")
        days = np.where(days == MISSING_DAY, NEVER, days)
    elif _is_death(outcome):
        days = follow_up.patients["death_day"].to_numpy()
    else:
        return follow_up.find_onset_days(validate_codes(outcome, "outcome"))
    return days, days


def summarize_outcomes(
    outcomes: np.ndarray, event_counts: np.ndarray, n_neighbors: int, own_rows: np.ndarray
) -> pd.DataFrame:
    """Return each query's rate, Wilson's 95% interval, and the rate among all other candidates."""
    from statsmodels.stats.proportion import proportion_confint

    low, high = proportion_confint(event_counts, n_neighbors, method="wilson")
    is_candidate = own_rows >= 0
    other_events = outcomes.sum() - (is_candidate & outcomes[own_rows])
    return pd.DataFrame(
        {
            "n_neighbors": n_neighbors,
            "n_outcomes": event_counts,
            "outcome_rate": event_counts / n_neighbors,
            "rate_low": low,
            "rate_high": high,
            "overall_rate": other_events / (len(outcomes) - is_candidate),
        }
    )


def _check_follow_up(
    timelines: Timelines,
    follow_up: FollowUp,
    days: np.ndarray,
    horizon_days: int,
    dated_outcomes: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return who was observed through the horizon, and whose outcome was settled by an event.

    `dated_outcomes` marks those with an outcome that is recorded without a visit, such as death.
    """
    observed_days = follow_up.count_observed_days(np.arange(len(days)), days)
    patients, stop_days = follow_up.patients, days.astype(np.int64) + horizon_days
    death_days = patients["death_day"].to_numpy()
    is_observed, is_settled = observed_days >= horizon_days, death_days < stop_days
    # An event counts only where a patient without it could have been followed too.
    is_possible = (days <= death_days) & (stop_days <= patients["extract_end"].to_numpy() + 1)
    if dated_outcomes is not None:
        # Requiring a later visit would drop survivors and none of the dead. A visit in the year
        # before the date is asked of both.
        is_span = ~patients["has_periods"].to_numpy()
        last_days = timelines.truncate(days).day_range[1]
        is_possible &= ~is_span | (last_days + LOSS_TO_FOLLOW_UP_DAYS >= days)
        is_observed |= is_span & (observed_days >= horizon_days - LOSS_TO_FOLLOW_UP_DAYS)
        is_settled |= is_span & dated_outcomes
    return is_observed & is_possible, is_settled & is_possible


def _validate_follow_up(is_observed: np.ndarray, is_settled: np.ndarray) -> None:
    """Reject a horizon at which most patients are lost, and most of the rest died."""
    lost_count = np.count_nonzero(~is_observed & ~is_settled)
    if is_observed.sum() < min(np.count_nonzero(is_settled & ~is_observed), lost_count):
        raise InputError(
            f"Only {is_observed.sum():,} of {len(is_observed):,} patients were observed for "
            "horizon_days, so a rate would mostly describe those who died. Lower horizon_days, or "
            "pass outcome as a Series of 0 and 1 by patient id."
        )


def _is_death(outcome: Outcome) -> bool:
    return isinstance(outcome, str) and outcome == DEATH


def _choose_days(
    timelines: Timelines,
    follow_up: FollowUp,
    horizon_days: int,
    neighbor_dates: NeighborDates | None,
) -> np.ndarray:
    """Return the day on which each patient is compared, or `MISSING_DAY`."""
    stop_days, is_whole = timelines.stop_days, timelines.stop_days == MISSING_DAY
    if neighbor_dates is not None:
        ids = timelines.patient_ids
        if isinstance(neighbor_dates, pd.Series):
            dates = _align_by_id(neighbor_dates, ids, "neighbor_dates")
            days = _convert_to_days(dates, "neighbor_dates")
        else:
            days = _convert_to_days(pd.Series([neighbor_dates]), "neighbor_dates").repeat(len(ids))
        return np.where(is_whole, days, np.minimum(days, stop_days))
    # One length of history for everyone. A date counted back from the end of each record would
    # depend on what followed it, such as death.
    first_days = timelines.day_range[0]
    spare_days = follow_up.count_observed_days(np.arange(len(timelines)), first_days) - horizon_days
    spare_days = spare_days[is_whole & (spare_days > 0)]
    history_days = int(np.median(spare_days)) if len(spare_days) else 1
    return np.where(is_whole, first_days + history_days, stop_days)


def _is_indicator(outcome: Outcome) -> bool:
    if not isinstance(outcome, pd.Series):
        return False
    values = outcome.dropna().infer_objects()
    if not pd.api.types.is_numeric_dtype(values):
        return False
    if len(invalid := values[~values.astype(float).isin([0, 1])]):
        raise InputError(f"outcome must hold 0 and 1, or dates, not {invalid.iloc[0]}.")
    return True


def _align_by_id(values: Any, patient_ids: pd.Index, parameter_name: str) -> pd.Series:
    # Row numbers would match ids such as "1" and "2", each to the wrong patient.
    if isinstance(values.index, pd.RangeIndex) and values.index.name is None:
        raise InputError(
            f"{parameter_name} must be indexed by patient id, not by row number. "
            "Use set_index('patient_id')."
        )
    values = values.set_axis(values.index.astype(str))
    if values.index.has_duplicates:
        repeated_id = values.index[values.index.duplicated()][0]
        raise InputError(f"{parameter_name} has the patient {repeated_id!r} twice.")
    return values.reindex(patient_ids)


def _convert_to_days(dates: pd.Series, parameter_name: str) -> np.ndarray:
    parsed = pd.to_datetime(dates, format="ISO8601", errors="coerce")
    is_invalid = dates.notna() & (parsed.isna() | pd.api.types.is_numeric_dtype(dates))
    if is_invalid.any():
        value = dates[is_invalid].iloc[0]
        if parameter_name == "outcome":
            raise InputError(
                f"outcome holds {value!r}. It must hold 0 and 1, booleans, or dates like "
                "2024-01-31. Convert labels first, as in column.map({'yes': 1, 'no': 0})."
            )
        raise InputError(f"{parameter_name} holds {value!r}; write a date like 2024-01-31.")
    return to_days(parsed.dt.tz_localize(None))


def _validate_outcome_occurs(follow_up: FollowUp, onset_days: np.ndarray, outcome: Outcome) -> None:
    if (onset_days == NEVER).all():
        subject = "a date in outcome" if isinstance(outcome, pd.Series) else f"outcome {outcome!r}"
        raise InputError(f"No indexed patient has {subject}.")
    if isinstance(outcome, str | pd.Series):
        return
    if unmatched := follow_up.find_unmatched_codes(list(outcome)):
        warnings.warn(f"No code in the index matches {', '.join(unmatched)}.", stacklevel=5)
