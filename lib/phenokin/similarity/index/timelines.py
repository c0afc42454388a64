"""Patients as dated events of any kind, from which a record can be read as of any day."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from phenokin.records.io.date_parsing import MISSING_DAY
from phenokin.similarity.sequences import compute_offsets, concatenate_ranges

# The day of every undated event, 2020-01-01. It only converts birth years to ages.
NOMINAL_DAY = 18_262
DAYS_PER_YEAR = 365.2425
_PATIENT_FIELDS = ("patient_ids", "stop_days", "birth_years", "sexes")


@dataclass(eq=False, repr=False)
class Timelines:
    """Each patient's events, sorted by code and then by day. An event is a code at a visit.

    Attributes
    ----------
    codes, days : arrays of shape (n_events,)
        Rows of `vocabulary`, and days since 1970.
    event_starts : array of shape (n_patients + 1,)
        Patient ``p`` owns the events from ``event_starts[p]`` up to ``event_starts[p + 1]``.
    vocabulary : DataFrame
        The columns kind (diagnosis, medication, procedure or lab), code and name.
    patient_ids : Index of shape (n_patients,)
    stop_days : array of shape (n_patients,)
        The first day after the observation window, or `MISSING_DAY` for a whole record.
    birth_years, sexes : arrays of shape (n_patients,)
        NaN where unknown. Female is 1, and male is 0.
    has_dates : bool
    """

    codes: np.ndarray
    days: np.ndarray
    event_starts: np.ndarray
    vocabulary: pd.DataFrame
    patient_ids: pd.Index
    stop_days: np.ndarray
    birth_years: np.ndarray
    sexes: np.ndarray
    has_dates: bool

    def __len__(self) -> int:
        return len(self.patient_ids)

    def __getitem__(self, rows: Any) -> Timelines:
        """Select patients by an index array, a slice or a mask."""
        events, event_starts = concatenate_ranges(
            self.event_starts[:-1][rows], self.event_starts[1:][rows]
        )
        return replace(
            self,
            codes=self.codes[events],
            days=self.days[events],
            event_starts=event_starts,
            **{name: getattr(self, name)[rows] for name in _PATIENT_FIELDS},
        )

    def to_state(self) -> dict[str, Any]:
        """Return the constructor's arguments, which `save` can write."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def patient_of_event(self) -> np.ndarray:
        return np.repeat(np.arange(len(self), dtype=np.int32), np.diff(self.event_starts))

    @cached_property
    def pair_starts(self) -> np.ndarray:
        """The first event of each distinct (patient, code) pair."""
        is_new_patient = np.diff(self.patient_of_event, prepend=-1) != 0
        return np.flatnonzero(is_new_patient | (np.diff(self.codes, prepend=-1) != 0))

    @cached_property
    def visit_days(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted keys of the distinct (patient, day) pairs, and each patient's offset."""
        keys = np.sort(pack_keys(self.patient_of_event, self.days))
        keys = keys[np.diff(keys, prepend=-1) != 0]
        return keys, np.searchsorted(keys, pack_keys(np.arange(len(self) + 1), MISSING_DAY))

    @cached_property
    def day_range(self) -> tuple[np.ndarray, np.ndarray]:
        """Each patient's first and last day, or `NOMINAL_DAY` for one without events."""
        first, last = np.full((2, len(self)), NOMINAL_DAY, np.int32)
        has_events = np.diff(self.event_starts) > 0
        starts = self.event_starts[:-1][has_events]
        first[has_events] = np.minimum.reduceat(self.days, starts)
        last[has_events] = np.maximum.reduceat(self.days, starts)
        return first, last

    @property
    def end_days(self) -> np.ndarray:
        """The day on which each record is read: its stop day, or the day after its last event."""
        return np.where(self.stop_days == MISSING_DAY, self.day_range[1] + 1, self.stop_days)

    def count_patients_per_code(self) -> np.ndarray:
        return np.bincount(self.codes[self.pair_starts], minlength=len(self.vocabulary))

    def recode(self, vocabulary: pd.DataFrame, code_indices: np.ndarray) -> Timelines:
        """Map each code to a row of `vocabulary`. Events whose index is -1 are dropped."""
        codes = code_indices.astype(np.int32)[self.codes]
        keys = pack_keys(self.patient_of_event, codes)
        events = np.flatnonzero(codes >= 0)
        # Only codes that were merged or reordered need the sort.
        if (np.diff(code_indices[code_indices >= 0]) <= 0).any():
            events = events[np.lexsort((self.days[events], keys[events]))]
        return replace(
            self,
            codes=codes[events],
            days=self.days[events],
            event_starts=compute_offsets(codes >= 0)[self.event_starts],
            vocabulary=vocabulary,
        )

    def truncate(self, stop_days: np.ndarray) -> Timelines:
        """Keep each patient's events before a day, or before an earlier stop day."""
        stop_days = np.where(
            self.stop_days == MISSING_DAY, stop_days, np.minimum(stop_days, self.stop_days)
        ).astype(np.int32)
        is_kept = self.days < stop_days[self.patient_of_event]
        return replace(
            self,
            codes=self.codes[is_kept],
            days=self.days[is_kept],
            event_starts=compute_offsets(is_kept)[self.event_starts],
            stop_days=stop_days,
        )

    def remove_dates(self) -> Timelines:
        """Move every event to `NOMINAL_DAY`."""
        return replace(
            self,
            days=np.full_like(self.days, NOMINAL_DAY),
            stop_days=np.full_like(self.stop_days, MISSING_DAY),
            has_dates=False,
        )

    def concatenate(self, other: Timelines) -> Timelines:
        """Append the patients of `other`, which has the same vocabulary."""
        arrays: dict[str, Any] = {
            name: np.append(getattr(self, name), getattr(other, name))
            for name in ("codes", "days", *_PATIENT_FIELDS[1:])
        }
        return replace(
            self,
            event_starts=np.append(self.event_starts, other.event_starts[1:] + len(self.codes)),
            patient_ids=self.patient_ids.append(other.patient_ids),
            **arrays,
        )


def pack_keys(patients: np.ndarray, values: np.ndarray | int) -> np.ndarray:
    """Return a non-negative int64 for each (patient, int32 value), which sorts as the pair does."""
    return (patients.astype(np.int64) << 32) + (np.asarray(values, np.int64) - MISSING_DAY)
