"""When each row of a cohort is at risk: from the landmark to the end of observation."""

from dataclasses import replace

import numpy as np
import pandas as pd

from phenokin.errors import InputError
from phenokin.phenotyping.description.covariates import CALLER
from phenokin.records import Cohort, Records
from phenokin.records.cohorts.observation_periods import LOSS_TO_FOLLOW_UP_DAYS, ObservationPeriods
from phenokin.records.event_queries import find_coded_days, is_hospital_extract
from phenokin.records.features.observation_window import locate_members
from phenokin.records.io.date_parsing import MISSING_DAY, to_dates, to_days

# Enrollment often ends with the month before a death.
DEATH_GRACE_DAYS = 30
_LANDMARK_CANDIDATES = (365, 180, 90, 30, 7, 1)
_MAX_MEDIAN_STAY_DAYS = 60


def fill_index_dates(records: Records, cohort: Cohort | None) -> Cohort:
    """Return the cohort, or everyone. Whole dated records get their first day as index date."""
    if cohort is None:
        ids = records.patient_ids
        cohort = Cohort(pd.Series(np.nan, ids, name="label"), pd.Series(pd.NaT, ids))
    if not len(cohort):
        raise InputError(f"`{CALLER}: cohort` has no patients.")
    if not records.has_dates or cohort.index_dates.notna().any():
        return cohort
    first_days = find_coded_days(records, None)
    first_days[first_days == MISSING_DAY] = first_days.max()
    dates = to_dates(first_days[locate_members(records, cohort, CALLER)[0]])
    return replace(cohort, index_dates=pd.Series(dates, cohort.labels.index), window=(None, None))


def has_stay_periods(records: Records) -> bool:
    """Return whether the observation periods are hospital stays, which end in a discharge."""
    periods = records.period_rows
    if periods is None or not is_hospital_extract(records):
        return False
    lengths = (periods["end"].astype(float) - periods["start"]).where(periods["end"] != MISSING_DAY)
    return bool(lengths.fillna(np.inf).median() <= _MAX_MEDIAN_STAY_DAYS)


def get_death_days(records: Records) -> np.ndarray:
    if "death_date" not in records.patients:
        return np.full(records.n_patients, MISSING_DAY, np.int32)
    return to_days(records.patients["death_date"])


class FollowUp:
    """The last observed day of each row of a cohort, counted from its index date."""

    def __init__(self, records: Records, cohort: Cohort) -> None:
        self.records, self.cohort = records, cohort
        self.patients, days = locate_members(records, cohort, CALLER)
        self.index_days = days.astype(np.int64)
        self.is_in_hospital = has_stay_periods(records)
        self.death_offsets = self.to_offsets(get_death_days(records))
        self._observation = ObservationPeriods.from_records(records)
        self._coded_end_offsets = self._find_observation_end(self._observation)

    def to_offsets(self, days: np.ndarray) -> np.ndarray:
        """Convert a day for each patient to days after each row's index date; inf if missing."""
        days = days[self.patients]
        return np.where(days == MISSING_DAY, np.inf, days - self.index_days)

    def find_end_offsets(self, dated_event_days: np.ndarray | None = None) -> np.ndarray:
        """Return the last day on which an outcome would be recorded.

        Codes are recorded until observation ends. An outcome with `dated_event_days`, such as
        death, needs no visit. Censoring the others at their last visit would overstate its risk.
        """
        if dated_event_days is None:
            ends = self._coded_end_offsets
        elif self.records.period_rows is not None:
            observation = ObservationPeriods.from_records(self.records, dated_event_days.max())
            ends = self._find_observation_end(observation)
        else:
            last_days = self._observation.find_last_visit_days(np.arange(self.records.n_patients))
            extract_end = max(last_days.max(), dated_event_days.max())
            ends = np.minimum(
                self._coded_end_offsets + LOSS_TO_FOLLOW_UP_DAYS, extract_end - self.index_days
            )
        return np.minimum(ends, self.death_offsets)

    def choose_landmark(self, end_offsets: np.ndarray) -> int:
        """Return the window's last day, or for an open window a day early in typical follow-up."""
        if self.cohort.window is None:
            return -1
        first, last = self.cohort.window
        if last is not None:
            return max(last, -1)
        start = max(first or 0, 0)
        lengths = end_offsets[end_offsets > start] - start
        limit = np.median(lengths) / 3 if len(lengths) else 0
        return start + next((days for days in _LANDMARK_CANDIDATES if days <= limit), 0)

    def _find_observation_end(self, observation: ObservationPeriods) -> np.ndarray:
        if self.records.period_rows is None:
            return observation.find_last_visit_days(self.patients) - self.index_days
        return observation.count_remaining_days(self.patients, self.index_days)


def end_window_at(cohort: Cohort, landmark_days: int | None) -> Cohort:
    """Return a cohort whose features end by the landmark: `cohort` itself if its own do."""
    if cohort.window is None or landmark_days is None:
        return cohort
    first, last = cohort.window
    if first is not None and landmark_days < first:
        raise InputError(
            f"`{CALLER}: landmark_days` is {landmark_days}, and the window starts on day {first}."
        )
    if last is not None and last <= landmark_days:
        return cohort
    return replace(cohort, window=(first, landmark_days))
