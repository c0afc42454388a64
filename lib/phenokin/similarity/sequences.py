"""Patients as sequences of visits, and visits as sets of codes, packed without padding."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from phenokin.errors import InputError


@dataclass(eq=False, repr=False)
class VisitSequences:
    """Each patient's visits, oldest first. scikit-learn splits it as it would an array's rows.

    Attributes
    ----------
    codes : ndarray of shape (n_events,)
        Indices into ``vocabulary``, distinct and sorted within a visit.
    visit_starts : ndarray of shape (n_visits + 1,)
        Visit ``v`` owns ``codes[visit_starts[v]:visit_starts[v + 1]]``.
    patient_starts : ndarray of shape (n_patients + 1,)
        Patient ``p`` owns the visits from ``patient_starts[p]`` up to ``patient_starts[p + 1]``.
    vocabulary : Series
        The codes' names, indexed by code.
    patient_ids : Index of shape (n_patients,)
    settings : dict or None
        How `visit_sequences` made them. A fitted model keeps this as ``feature_settings_``.

    Examples
    --------
    >>> visits = to_visit_sequences([[["401.9"], ["250.00", "401.9"]], [], [["496"]]])
    >>> visits
    VisitSequences(3 patients, 3 visits, 3 codes)
    >>> visits[[2, 0]].last(1).to_lists()
    [[['496']], [['250.00', '401.9']]]
    """

    codes: np.ndarray
    visit_starts: np.ndarray
    patient_starts: np.ndarray
    vocabulary: pd.Series
    patient_ids: pd.Index
    settings: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        self.codes = np.asarray(self.codes, dtype=np.int32)
        self.visit_starts = np.asarray(self.visit_starts, dtype=np.int64)
        self.patient_starts = np.asarray(self.patient_starts, dtype=np.int64)
        self.patient_ids = pd.Index(self.patient_ids)

    @property
    def shape(self) -> tuple[int, int]:
        """The number of patients, and of codes in the vocabulary."""
        return len(self), len(self.vocabulary)

    @property
    def n_visits(self) -> np.ndarray:
        """The number of visits of each patient."""
        return np.diff(self.patient_starts)

    def __len__(self) -> int:
        return len(self.patient_starts) - 1

    def __repr__(self) -> str:
        return (
            f"VisitSequences({len(self):,} patients, {self.patient_starts[-1]:,} visits, "
            f"{len(self.vocabulary):,} codes)"
        )

    def __getitem__(self, rows: Any) -> VisitSequences:
        """Select patients by index, slice or mask. A scalar index selects one patient."""
        rows = np.atleast_1d(np.arange(len(self))[rows])
        visits, patient_starts = concatenate_ranges(
            self.patient_starts[rows], self.patient_starts[rows + 1]
        )
        return self._select_visits(visits, patient_starts, self.patient_ids[rows])

    def counts(self) -> sparse.csr_array:
        """Return the number of visits with each code, with shape (n_patients, n_codes)."""
        counts = sparse.csr_array(
            (np.ones(len(self.codes)), self.codes, self.visit_starts[self.patient_starts]),
            shape=self.shape,
            copy=True,
        )
        counts.sum_duplicates()
        return counts

    def patients_per_code(self) -> pd.Series:
        """Return the number of patients with each code, indexed by code."""
        patient_counts = np.bincount(self.counts().indices, minlength=len(self.vocabulary))
        return pd.Series(patient_counts, index=self.vocabulary.index, name="patients")

    def frequent_codes(self, min_patients: int = 5, max_share: float = 0.9) -> pd.Series:
        """Return the vocabulary's codes in at least `min_patients` and at most `max_share`."""
        patient_counts = self.patients_per_code().to_numpy()
        patient_fractions = patient_counts / max(len(self), 1)
        return self.vocabulary[(patient_counts >= min_patients) & (patient_fractions <= max_share)]

    def recode(self, vocabulary: pd.Series) -> VisitSequences:
        """Express the visits in another vocabulary, dropping other codes and emptied visits."""
        codes = vocabulary.index.get_indexer(self.vocabulary.index)[self.codes]
        is_known = codes >= 0
        visits = sparse.csr_array(
            (
                np.ones(is_known.sum(), dtype=bool),
                codes[is_known],
                compute_offsets(is_known)[self.visit_starts],
            ),
            shape=(len(self.visit_starts) - 1, len(vocabulary)),
        )
        visits.sort_indices()
        sizes = np.diff(visits.indptr)
        return VisitSequences(
            visits.indices,
            compute_offsets(sizes[sizes > 0]),
            compute_offsets(sizes > 0)[self.patient_starts],
            vocabulary,
            self.patient_ids,
            self.settings,
        )

    def last(self, n_visits: int) -> VisitSequences:
        """Keep each patient's most recent visits."""
        ends = self.patient_starts[1:]
        visits, patient_starts = concatenate_ranges(
            ends - np.minimum(self.n_visits, n_visits), ends
        )
        return self._select_visits(visits, patient_starts, self.patient_ids)

    def shuffled(self, random_state: Any = None) -> VisitSequences:
        """Permute each patient's visits at random, which leaves `counts` unchanged."""
        patient_of_visit = np.repeat(np.arange(len(self)), self.n_visits)
        sort_keys = np.random.default_rng(random_state).random(len(patient_of_visit))
        return self._select_visits(
            np.lexsort((sort_keys, patient_of_visit)), self.patient_starts, self.patient_ids
        )

    def to_lists(self) -> list[list[list[str]]]:
        """Return nested lists of code strings, indexed by patient, visit and code."""
        codes = self.vocabulary.index[self.codes].tolist()
        visits = [codes[start:end] for start, end in pairwise(self.visit_starts)]
        return [visits[start:end] for start, end in pairwise(self.patient_starts)]

    def _select_visits(
        self, visits: np.ndarray, patient_starts: np.ndarray, patient_ids: pd.Index
    ) -> VisitSequences:
        events, visit_starts = concatenate_ranges(
            self.visit_starts[visits], self.visit_starts[visits + 1]
        )
        codes = self.codes[events]
        return VisitSequences(
            codes, visit_starts, patient_starts, self.vocabulary, patient_ids, self.settings
        )


def to_visit_sequences(X: Any) -> VisitSequences:
    """Convert nested lists (patients, visits, code strings). Return VisitSequences unchanged."""
    if isinstance(X, VisitSequences):
        return X
    codes: list[str] = []
    visit_sizes, visit_counts = [], []
    for patient_index, patient in enumerate(_to_ordered_list(X, "X", "patients")):
        visits = _to_ordered_list(patient, f"Patient {patient_index}", "visits")
        visit_counts.append(len(visits))
        for visit in visits:
            visit_codes = _parse_visit_codes(visit, patient_index)
            codes += visit_codes
            visit_sizes.append(len(visit_codes))
    code_indices, unique_codes = pd.factorize(pd.Index(codes, dtype=str), sort=True)
    return VisitSequences(
        code_indices,
        compute_offsets(visit_sizes),
        compute_offsets(visit_counts),
        pd.Series(unique_codes, index=unique_codes),
        X.index if isinstance(X, pd.Series) else pd.RangeIndex(len(visit_counts)).astype(str),
    )


def compute_offsets(sizes: Any) -> np.ndarray:
    """Return the start offsets of consecutive segments with these sizes, and the total size."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def concatenate_ranges(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenation of every ``range(start, end)``, and each range's offset in it."""
    sizes = ends - starts
    offsets = compute_offsets(sizes)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], sizes), offsets


def _to_ordered_list(items: Any, name: str, item_description: str) -> list:
    if isinstance(items, str | bytes | Mapping | Set | pd.DataFrame) or not np.iterable(items):
        raise InputError(
            f"{name} must be a list of {item_description}, not {type(items).__name__}."
        )
    return list(items)


def _parse_visit_codes(visit: Any, patient: int) -> list[str]:
    if isinstance(visit, str | bytes) or not np.iterable(visit):
        raise InputError(
            f"Patient {patient} has {visit!r} where a visit (a list of codes) is expected. "
            "X must be a list[list[list[str]]]: patients, visits, codes."
        )
    codes = list(visit)
    for code in codes:
        if not isinstance(code, str):
            raise InputError(
                f"Patient {patient} has the code {code!r}. Codes must be strings: "
                "as numbers, 250.00 and 0117 lose their zeros."
            )
    return sorted(set(codes))
