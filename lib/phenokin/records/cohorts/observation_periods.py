"""When each patient was under observation, and how much care preceded a given day."""

from dataclasses import dataclass
from typing import Self

import duckdb
import numpy as np
import pandas as pd

from phenokin.records.dataset import Records
from phenokin.records.event_queries import iterate_connections
from phenokin.records.io import date_parsing

# Candidates for the default `min_observation_days`. The first is OHDSI's convention.
_DEFAULT_OBSERVATION_DAYS = (365, 180, 90, 30, 1)
# Without observation periods, a death is taken as recorded for this long after the last record.
LOSS_TO_FOLLOW_UP_DAYS = 365
_SENTINEL = -(2**62)


def _pack_keys(patients: np.ndarray, days: np.ndarray | int) -> np.ndarray:
    """Return one int64 for each (patient, day), which sorts as the pair does."""
    return (np.asarray(patients, np.int64) << 32) + days


@dataclass(frozen=True)
class ObservationPeriods:
    """Every patient's observation periods and visits, as sorted keys for vectorized lookup.

    Attributes
    ----------
    period_starts, period_ends : arrays of shape (n_periods + 1,)
        Keys of the first and last day of each disjoint period, after one sentinel.
    visit_days : array of shape (n_visits + 1,)
        One key for each distinct day and visit id of the diagnoses and orders, after one sentinel.
    """

    period_starts: np.ndarray
    period_ends: np.ndarray
    visit_days: np.ndarray

    @classmethod
    def from_records(cls, records: Records, latest_day: int = date_parsing.MISSING_DAY) -> Self:
        """Use `observation_periods` or else the span of each record, and end both at death.

        The extract ends with its last diagnosis or order, or on `latest_day` if that is later.
        """
        keys = np.concatenate([[_SENTINEL], *map(_list_visit_keys, iterate_connections(records))])
        bounds = np.searchsorted(keys, _pack_keys(np.arange(records.n_patients + 1), -(2**31)))
        patients = np.flatnonzero(np.diff(bounds))
        starts = keys[bounds[patients]] - _pack_keys(patients, 0)
        ends = keys[bounds[patients + 1] - 1] - _pack_keys(patients, 0)
        if records.period_rows is not None:
            last_day = ends.max(initial=latest_day)
            patients, starts, ends = records.period_rows[["patient", "start", "end"]].to_numpy().T
            # An open period, or one that ends in the year 9999, ends where the extract does.
            ends = np.where(ends == date_parsing.MISSING_DAY, last_day, np.minimum(ends, last_day))
        if "death_date" in records.patients:
            deaths = date_parsing.to_days(records.patients["death_date"])[patients]
            ends = np.where(deaths == date_parsing.MISSING_DAY, ends, np.minimum(ends, deaths))
        valid = starts <= ends
        periods = _merge_periods(*(_pack_keys(patients, day)[valid] for day in (starts, ends)))
        return cls(np.append(_SENTINEL, periods[0]), np.append(_SENTINEL, periods[1]), keys)

    def count_history_days(self, patients: np.ndarray, days: np.ndarray) -> np.ndarray:
        """Return the days of continuous observation before each day, or -1 if it is unobserved."""
        keys = _pack_keys(patients, days)
        period = np.searchsorted(self.period_starts, keys, "right") - 1
        return np.where(keys <= self.period_ends[period], keys - self.period_starts[period], -1)

    def count_remaining_days(self, patients: np.ndarray, days: np.ndarray) -> np.ndarray:
        """Return the days of continuous observation after each day, or -1 if it is unobserved."""
        keys = _pack_keys(patients, days)
        period = np.searchsorted(self.period_starts, keys, "right") - 1
        return np.maximum(self.period_ends[period] - keys, -1)

    def find_last_visit_days(self, patients: np.ndarray) -> np.ndarray:
        """Return the day of each patient's last diagnosis or order, or `MISSING_DAY`."""
        last = np.searchsorted(self.visit_days, _pack_keys(patients, 2**31 - 1)) - 1
        return np.maximum(self.visit_days[last] - _pack_keys(patients, 0), date_parsing.MISSING_DAY)

    def summarize_care(self, patients: np.ndarray, days: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the number of earlier visits, and the days since the last (-1 if none)."""
        keys = _pack_keys(patients, days)
        first = np.searchsorted(self.visit_days, _pack_keys(patients, date_parsing.MISSING_DAY))
        stop = np.searchsorted(self.visit_days, keys)
        return stop - first, np.where(stop > first, keys - self.visit_days[stop - 1], -1)

    def choose_min_days(self) -> int:
        """Return the longest default that a tenth of the periods exceed by half."""
        lengths = (self.period_ends - self.period_starts)[1:]
        long_period = np.quantile(lengths, 0.9) if len(lengths) else 0
        return next((days for days in _DEFAULT_OBSERVATION_DAYS if 1.5 * days <= long_period), 0)


def _list_visit_keys(connection: duckdb.DuckDBPyConnection) -> np.ndarray:
    """Return the sorted key of each distinct patient, day and visit id."""
    keys = connection.execute(
        """SELECT key FROM (
            SELECT DISTINCT patient * 4294967296 + day AS key, hash(visit) FROM coded_events
        )"""
    ).fetchnumpy()["key"]
    return np.sort(keys)


def _merge_periods(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Merge periods that overlap or touch, such as one row for each month of enrollment."""
    order = np.argsort(starts)
    starts, ends = starts[order], np.maximum.accumulate(ends[order])
    is_first = np.append(True, starts[1:] > ends[:-1] + 1)[: len(starts)]
    return starts[is_first], ends[np.roll(is_first, -1)]


def get_birth_years(records: Records) -> np.ndarray:
    """Return every patient's birth year as a float; NaN where it is unknown."""
    births = records.patients.get("birth_year", pd.Series(np.nan, records.patients.index))
    return births.to_numpy(float, na_value=np.nan)


def compute_ages(records: Records, patients: np.ndarray, days: np.ndarray) -> np.ndarray:
    """Return the calendar year of each day minus the birth year; NaN where either is unknown."""
    years = days.astype("datetime64[D]").astype("datetime64[Y]").astype(np.int64) + 1970
    ages = years - get_birth_years(records)[patients]
    return np.where(days == date_parsing.MISSING_DAY, np.nan, ages)


def find_ages(records: Records, patients: np.ndarray, days: np.ndarray) -> np.ndarray:
    """Return `compute_ages`, or where that is unknown, a numeric column age of `patients`."""
    ages, stated_ages = compute_ages(records, patients, days), records.patients.get("age")
    if stated_ages is None or not pd.api.types.is_numeric_dtype(stated_ages):
        return ages
    return np.where(np.isnan(ages), stated_ages.to_numpy(float, na_value=np.nan)[patients], ages)
