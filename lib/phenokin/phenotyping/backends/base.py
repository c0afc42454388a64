"""The interface between the solvers and the code that passes over a tensor's nonzero cells.

The model gives cell (i, j, k) the Poisson rate ``sum_r patients[i, r] * codes[j, r] *
codes[k, r]``, where j and k are rows of one factor that stacks all code modes. Phi is the ratio of
a multiplicative update: for a factor's row, the sum over its cells of count / rate times the
product of the other modes' rows.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from phenokin.phenotyping.collectives import sum_over_shards

MIN_RATE = 1e-25  # The lowest rate that a count is divided by.

type BackendFactory = Callable[[SparseCells], Backend]
type MapFunction = Callable[..., Iterator[Any]]


@dataclass(frozen=True)
class SparseCells:
    """The nonzero cells of a tensor, sorted by patient.

    Attributes
    ----------
    indptr : int64 array of shape (n_patients + 1,)
        Patient i has the cells ``indptr[i]:indptr[i + 1]``.
    code_indices : int32 array of shape (n_cells, n_code_modes)
        Each cell's rows in the stacked code factor.
    counts : float32 or float64 array of shape (n_cells,)
        Its dtype is the precision of all computation.
    mode_slices : list of slice
        Each mode's rows in the stacked code factor.
    """

    indptr: np.ndarray
    code_indices: np.ndarray
    counts: np.ndarray
    mode_slices: list[slice]

    @property
    def patient_indices(self) -> np.ndarray:
        """The patient of each cell, of shape (n_cells,)."""
        return np.repeat(np.arange(len(self.indptr) - 1), np.diff(self.indptr))

    @property
    def max_row_nnz(self) -> int:
        """The highest number of cells of one patient, and at least 1."""
        return int(np.diff(self.indptr).max(initial=1))

    @property
    def underflow_threshold(self) -> float:
        """The smallest factor entry to keep: a product of three is not subnormal, which is slow."""
        return 1e-12 if self.counts.dtype == np.float32 else 1e-100


class Factors(NamedTuple):
    """A CP model, in arrays from ``Backend.allocate``.

    Attributes
    ----------
    patients : array of shape (n_patients, rank)
        Expected counts.
    codes : array of shape (n_codes, rank)
        The factors of the code modes, stacked. Each mode's columns sum to one.
    """

    patients: np.ndarray
    codes: np.ndarray

    @property
    def rank(self) -> int:
        """The number of components."""
        return self.codes.shape[1]


class SufficientStatistics(NamedTuple):
    """The result of an E step: the counts that each component is expected to have produced.

    ``code_counts`` adds over shards of patients, and ``patient_counts`` over tensors that share
    their patients.

    Attributes
    ----------
    patient_counts : array of shape (n_patients, rank)
    code_counts : array of shape (n_codes, rank)
    """

    patient_counts: np.ndarray
    code_counts: np.ndarray


class Backend(Protocol):
    """The operations on one ``SparseCells``. Factors and output arrays come from ``allocate``."""

    def allocate(self, n_rows: int, rank: int) -> np.ndarray:
        """Return zeros of shape (n_rows, rank), in the backend's memory layout."""

    def compute_statistics(self, factors: Factors) -> SufficientStatistics:
        """Split each count among the components in proportion to their rates, and sum the parts."""

    def run_em_step(
        self,
        factors: Factors,
        pseudocount: float | np.ndarray,
        previous: np.ndarray | None = None,
        momentum: float = 0.0,
    ) -> np.ndarray:
        """Fuse ``compute_statistics`` with the patients' M step, and return ``code_counts``.

        ``factors.patients`` becomes ``patient_counts + pseudocount``, where ``pseudocount`` is a
        scalar or has shape (rank,). If ``previous`` holds that value from the last step, it is
        overwritten, and each row is extrapolated by about ``(new / previous) ** momentum`` and
        rescaled to its sum.
        """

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
        """Write the patient factor after ``n_steps`` multiplicative updates to ``out``.

        ``out`` may be ``factors.patients``. A row stops after the first step that began with a KKT
        violation under ``tol``, and ``phi_out`` receives the Phi of its last step. Return the
        highest violation at the beginning of each step, of shape (n_steps,).
        """

    def compute_code_phi(
        self, factors: Factors, mode_index: int, min_rate: float = MIN_RATE
    ) -> np.ndarray:
        """Return Phi for one code mode, of shape (size of the mode, rank)."""

    def compute_rates(self, factors: Factors) -> np.ndarray:
        """Return each cell's rate, at least ``MIN_RATE``, of shape (n_cells,)."""

    def compute_weights(self, patients: np.ndarray) -> np.ndarray:
        """Return the patient factor's column sums in float64, of shape (rank,)."""

    def compute_objective(self, factors: Factors) -> float:
        """Return the sum of ``rate - count * log(rate)`` over all cells, zeros included."""

    def compute_overlaps(
        self, factors: Factors, weights: np.ndarray, min_count: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each pair of components' overlap and number of patients who have either.

        Expected counts a and b overlap by ``(a + b) log(a + b) - a log a - b log b``. The overlap
        of two components is its sum over patients and codes, minus its sum over cells. A patient
        has a component with probability ``min(expected count, 1)``. Expected counts up to
        ``min_count`` are ignored. Both arrays have shape (rank, rank), with undefined diagonals.
        """

    def map_patient_blocks[T](self, function: Callable[[slice], T]) -> list[T]:
        """Call ``function`` on slices that partition the patients, and list the results."""

    def open_task_map(self) -> AbstractContextManager[MapFunction]:
        """Provide a ``map`` for independent fits, which may run concurrently."""

    def spawn(self, cells: SparseCells, threaded: bool = False) -> Backend:
        """Return a backend of this kind on other cells: not ``threaded`` inside such a fit."""


def round_up_rank(rank: int) -> int:
    """Round up to the grid 32, 64, 128, 192, 256, 384, ...

    Overcomplete models take their rank from this grid on every backend, so a backend that
    specializes its code by rank needs few versions.
    """
    step = 32 if rank <= 64 else 64 if rank <= 256 else 128
    return -(-rank // step) * step


def sum_columns(factor: np.ndarray) -> np.ndarray:
    """Sum in float64, since a column may have millions of entries."""
    return factor.sum(axis=0, dtype=np.float64)


def sum_patient_columns(patients: np.ndarray) -> np.ndarray:
    """Return ``sum_columns`` of a patient factor, over all shards in a sharded fit."""
    return sum_over_shards(sum_columns(patients))
