"""A plain NumPy backend, which defines the results that the tests expect of every other backend.

It is slow, and holds arrays of shape (n_cells, rank).
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import numpy as np
from scipy.special import xlogy

from phenokin.phenotyping.backends.base import (
    MIN_RATE,
    Backend,
    Factors,
    MapFunction,
    SparseCells,
    SufficientStatistics,
    sum_columns,
)


class NumpyBackend(Backend):
    """The ``Backend`` operations as whole-array expressions."""

    def __init__(self, cells: SparseCells) -> None:
        self._cells = cells
        self._patient_indices = cells.patient_indices

    def allocate(self, n_rows: int, rank: int) -> np.ndarray:
        return np.zeros((n_rows, rank), self._cells.counts.dtype)

    def compute_statistics(self, factors: Factors) -> SufficientStatistics:
        shares = self._split_counts(factors)
        return SufficientStatistics(
            _sum_by_index(shares, self._patient_indices, like=factors.patients),
            _sum_by_index(shares[:, None], self._cells.code_indices, like=factors.codes),
        )

    def run_em_step(
        self,
        factors: Factors,
        pseudocount: float | np.ndarray,
        previous: np.ndarray | None = None,
        momentum: float = 0.0,
    ) -> np.ndarray:
        patient_counts, code_counts = self.compute_statistics(factors)
        factors.patients[:] = new = patient_counts + pseudocount
        if previous is not None:
            high, low = 1 + momentum, 1 - momentum
            moved = new * (high * new + low * previous) / (low * new + high * previous + MIN_RATE)
            scale = new.sum(axis=1) / (moved.sum(axis=1) + MIN_RATE)
            factors.patients[:], previous[:] = moved * scale[:, None], new
        return code_counts

    def update_patients(
        self,
        factors: Factors,
        n_steps: int,
        *,
        out: np.ndarray,
        phi_out: np.ndarray | None = None,
        tol: float = 0.0,
        min_rate: float = MIN_RATE,
    ) -> np.ndarray:
        out[:] = factors.patients
        products = factors.codes[self._cells.code_indices].prod(axis=1)
        last_phi, violations = np.zeros_like(out), np.zeros(n_steps, out.dtype)
        is_active = np.ones(len(out), bool)
        for step in range(n_steps):
            ratios = self._divide_counts(out[self._patient_indices] * products, min_rate)
            phi = _sum_by_index(products * ratios, self._patient_indices, like=out)[is_active]
            row_violations = np.abs(np.minimum(out[is_active], 1 - phi)).max(axis=1)
            violations[step], last_phi[is_active] = row_violations.max(initial=0), phi
            out[is_active] *= phi
            out[out < self._cells.underflow_threshold] = 0
            is_active[np.flatnonzero(is_active)[row_violations < tol]] = False
        if phi_out is not None:
            phi_out[:] = last_phi
        return violations

    def compute_code_phi(
        self, factors: Factors, mode_index: int, min_rate: float = MIN_RATE
    ) -> np.ndarray:
        code_indices = self._cells.code_indices
        other_rows = factors.codes[np.delete(code_indices, mode_index, axis=1)]
        products = factors.patients[self._patient_indices] * other_rows.prod(axis=1)
        ratios = self._divide_counts(self._compute_component_rates(factors), min_rate)
        phi = _sum_by_index(products * ratios, code_indices[:, mode_index], like=factors.codes)
        return phi[self._cells.mode_slices[mode_index]]

    def compute_rates(self, factors: Factors) -> np.ndarray:
        return self._compute_component_rates(factors).sum(axis=1).clip(MIN_RATE)

    def compute_weights(self, patients: np.ndarray) -> np.ndarray:
        return sum_columns(patients)

    def compute_objective(self, factors: Factors) -> float:
        log_terms = self._cells.counts * np.log(self.compute_rates(factors))
        return float(sum_columns(factors.patients).sum() - sum_columns(log_terms))

    def compute_overlaps(
        self, factors: Factors, weights: np.ndarray, min_count: float
    ) -> tuple[np.ndarray, np.ndarray]:
        def sum_overlaps(expected_counts: np.ndarray) -> np.ndarray:
            kept = np.where(expected_counts > min_count, expected_counts, 0).astype(float)
            separate = xlogy(kept, kept).sum(axis=0)
            pair_sums = (kept + column[:, None] for column in kept.T)
            merged = np.array([xlogy(total, total).sum(axis=0) for total in pair_sums])
            return merged - separate - separate[:, None]

        patients = factors.patients * (factors.patients > min_count)
        overlaps = sum_overlaps(patients) + sum_overlaps(factors.codes * weights)
        overlaps -= sum_overlaps(self._split_counts(Factors(patients, factors.codes)))
        membership = patients.clip(max=1).astype(float)
        totals = membership.sum(axis=0)
        return overlaps, totals + totals[:, None] - membership.T @ membership

    def map_patient_blocks[T](self, function: Callable[[slice], T]) -> list[T]:
        return [function(slice(None))]

    def open_task_map(self) -> AbstractContextManager[MapFunction]:
        return nullcontext(map)

    def spawn(self, cells: SparseCells, threaded: bool = False) -> Backend:
        return NumpyBackend(cells)

    def _compute_component_rates(self, factors: Factors) -> np.ndarray:
        """Return each component's rate in each cell, of shape (n_cells, rank)."""
        products = factors.codes[self._cells.code_indices].prod(axis=1)
        return factors.patients[self._patient_indices] * products

    def _divide_counts(self, component_rates: np.ndarray, min_rate: float) -> np.ndarray:
        """Return count / rate, of shape (n_cells, 1)."""
        return (self._cells.counts / component_rates.sum(axis=1).clip(min_rate))[:, None]

    def _split_counts(self, factors: Factors) -> np.ndarray:
        """Return each component's expected count in each cell, of shape (n_cells, rank)."""
        component_rates = self._compute_component_rates(factors)
        return component_rates * self._divide_counts(component_rates, MIN_RATE)


def _sum_by_index(values: np.ndarray, indices: np.ndarray, like: np.ndarray) -> np.ndarray:
    sums = np.zeros_like(like)
    np.add.at(sums, indices, values)
    return sums
