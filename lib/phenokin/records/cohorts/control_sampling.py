"""Drawing controls for cases: in balanced matched sets, or as Limestone's paper does."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from phenokin.records.cohorts.matching import (
    MIN_CANDIDATES,
    Candidates,
    MatchedSets,
    compute_covariates,
    match_sets,
    standardize_covariates,
)
from phenokin.records.cohorts.observation_periods import (
    ObservationPeriods,
    compute_ages,
    get_birth_years,
)
from phenokin.records.dataset import Records

_CANDIDATES_PER_CONTROL = 10
_BATCH_SIZE = 4096  # Cases, which bounds the temporary arrays.


@dataclass(frozen=True)
class ControlSampler:
    """Finds the patients who may be a case's control.

    They are `eligible`, share the case's sex, clinic and age band, and have `min_observation_days`
    of observation before its index day. An unknown value matches only another unknown.
    """

    records: Records
    observation: ObservationPeriods
    eligible: np.ndarray
    index_days: np.ndarray
    age_band: int
    min_observation_days: int
    rng: np.random.Generator

    def draw_matched_sets(self, cases: np.ndarray, n_controls: int) -> MatchedSets:
        """Choose the nearest controls, without replacement, among a sample of candidates."""
        sample_size = max(MIN_CANDIDATES, _CANDIDATES_PER_CONTROL * n_controls)
        samples = list(self._sample_candidates(cases, sample_size))
        patients = np.full((len(cases), max(1, *map(len, samples))), -1, np.int32)
        for row, sample in zip(patients, samples, strict=True):
            row[: len(sample)] = sample
        days = self.index_days[cases]
        own = compute_covariates(self.records, self.observation, cases, days)
        centers = standardize_covariates(own, own)
        differences = np.empty((*patients.shape, centers.shape[1]), np.float32)
        for start in range(0, len(cases), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            others = compute_covariates(
                self.records, self.observation, patients[batch].clip(0), days[batch, None]
            )
            differences[batch] = standardize_covariates(others, own) - centers[batch, None]
        candidates = Candidates(patients, differences)
        return match_sets(cases, [candidates], n_controls, self.records.n_patients)

    def draw_as_in_paper(self, cases: np.ndarray, n_controls: int) -> MatchedSets:
        """Draw controls at random for each case, and keep one drawn twice with its first case."""
        anchor_of = np.full(self.records.n_patients, -1)
        anchor_of[cases] = cases
        cases = self.rng.permutation(cases)
        for case, drawn in zip(cases, self._sample_candidates(cases, n_controls), strict=True):
            anchor_of[drawn[anchor_of[drawn] < 0]] = case
        return MatchedSets(anchor_of, is_balanced=True)

    def _sample_candidates(self, cases: np.ndarray, size: int) -> Iterator[np.ndarray]:
        """Yield up to `size` random candidates for each case."""
        pool, starts, stops = self._locate_strata(cases)
        for day, start, stop in zip(self.index_days[cases], starts, stops, strict=True):
            # A sample usually holds enough; reading every stratum whole would be quadratic.
            for draw_count in (min(10 * size, size + 800, stop - start), stop - start):
                drawn = pool[start + self.rng.choice(stop - start, draw_count, replace=False)]
                history_days = self.observation.count_history_days(drawn, day)
                drawn = drawn[history_days >= self.min_observation_days][:size]
                if len(drawn) >= min(size, 10) or draw_count == stop - start:
                    break
            yield drawn

    def _locate_strata(self, cases: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Sort eligible patients by stratum and birth year, and return each case's slice."""
        patients = self.records.patients
        traits = [name for name in ("sex", "clinic") if name in patients]
        strata = patients.groupby(traits, dropna=False).ngroup().to_numpy() if traits else 0
        births = get_birth_years(self.records)
        keys = strata * 10_000 + np.nan_to_num(births)
        pool = np.flatnonzero(self.eligible)
        pool = pool[np.argsort(keys[pool], kind="stable")]
        ages = compute_ages(self.records, cases, self.index_days[cases])
        latest = births[cases] + ages % self.age_band
        band = np.nan_to_num([np.maximum(latest - self.age_band + 1, 1), np.minimum(latest, 9_999)])
        band += keys[cases] - np.nan_to_num(births[cases])
        starts = np.searchsorted(keys[pool], band[0], "left")
        return pool, starts, np.searchsorted(keys[pool], band[1], "right")
