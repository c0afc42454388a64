"""The ``Backend`` operations on the numba kernels, with padding and threads kept inside."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from itertools import pairwise
from math import isqrt
from typing import Any

import numba
import numpy as np
from threadpoolctl import ThreadpoolController

from phenokin.phenotyping.backends.base import (
    MIN_RATE,
    Backend,
    Factors,
    MapFunction,
    SparseCells,
    SufficientStatistics,
    sum_columns,
)
from phenokin.phenotyping.backends.numba_cpu import kernels
from phenokin.phenotyping.backends.numba_cpu.padding import allocate_padded, get_padded_view
from phenokin.phenotyping.backends.numba_cpu.simd import get_static_width

MIN_CELLS_PER_BLOCK = 20_000  # Below this, scheduling a thread costs more than it saves.
MAX_BLOCKS = 64


class NumbaBackend(Backend):
    """Compiled passes over blocks of patients.

    The blocks depend on the data alone, and their sums are added in order, so the number of
    threads cannot change a result. With ``threaded=False`` there is one block.
    """

    def __init__(self, cells: SparseCells, threaded: bool = True) -> None:
        self._cells, self._dtype = cells, cells.counts.dtype
        self.n_blocks = _choose_block_count(cells) if threaded else 1
        first_cells = np.arange(self.n_blocks) * len(cells.counts) // self.n_blocks
        self._block_bounds = np.append(
            np.searchsorted(cells.indptr, first_cells), len(cells.indptr) - 1
        )
        self._kernel_cells = kernels.Cells(
            self._block_bounds,
            cells.indptr,
            cells.code_indices,
            cells.counts,
            modes=tuple(range(len(cells.mode_slices))),
        )
        # numba's setting follows NUMBA_NUM_THREADS, numba.set_num_threads and joblib.
        self._n_threads = min(numba.get_num_threads(), self.n_blocks)
        self._executor = ThreadPoolExecutor(self._n_threads)
        self._max_row_nnz = cells.max_row_nnz
        self._rates = np.empty_like(cells.counts)  # Written by every compute_code_phi.

    def allocate(self, n_rows: int, rank: int) -> np.ndarray:
        return allocate_padded((n_rows, rank), self._dtype)[:, :rank]

    def compute_statistics(self, factors: Factors) -> SufficientStatistics:
        patient_counts = self.allocate(*factors.patients.shape)
        patient_counts[:] = factors.patients
        code_counts = self.run_em_step(Factors(patient_counts, factors.codes), pseudocount=0.0)
        return SufficientStatistics(patient_counts, code_counts)

    def run_em_step(
        self,
        factors: Factors,
        pseudocount: float | np.ndarray,
        previous: np.ndarray | None = None,
        momentum: float = 0.0,
    ) -> np.ndarray:
        padded = _pad_factors(factors)
        pseudocounts = allocate_padded((1, factors.rank), self._dtype)
        pseudocounts[:, : factors.rank] = pseudocount
        block_sums = allocate_padded((self.n_blocks, *factors.codes.shape), self._dtype)
        self._run_in_threads(
            partial(
                kernels.run_em_step,
                cells=self._kernel_cells,
                factors=padded,
                pseudocounts=pseudocounts,
                previous=padded.patients[:0] if previous is None else get_padded_view(previous),
                momentum=self._dtype.type(momentum),
                min_rate=self._dtype.type(MIN_RATE),
                block_sums=block_sums,
            )
        )
        return block_sums.sum(axis=0)[:, : factors.rank]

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
        padded = _pad_factors(factors)
        outputs = kernels.PatientUpdate(
            patients=get_padded_view(out),
            phi=padded.patients[:0] if phi_out is None else get_padded_view(phi_out),
            violations=np.zeros((self.n_blocks, n_steps), self._dtype),
        )

        def update_blocks(block_range: tuple[int, int]) -> None:
            kernels.update_patients(
                block_range,
                cells=self._kernel_cells,
                factors=padded,
                tol=self._dtype.type(tol),
                min_rate=self._dtype.type(min_rate),
                underflow_threshold=self._dtype.type(self._cells.underflow_threshold),
                products=allocate_padded((self._max_row_nnz, factors.rank), self._dtype),
                out=outputs,
            )

        self._run_in_threads(update_blocks)
        return outputs.violations.max(axis=0)

    def compute_code_phi(
        self, factors: Factors, mode_index: int, min_rate: float = MIN_RATE
    ) -> np.ndarray:
        mode = self._cells.mode_slices[mode_index]
        other_modes = (index for index in self._kernel_cells.modes if index != mode_index)
        shape = (self.n_blocks, mode.stop - mode.start, factors.rank)
        block_sums = allocate_padded(shape, self._dtype)
        self._run_in_threads(
            partial(
                kernels.accumulate_code_phi,
                cells=self._kernel_cells,
                factors=_pad_factors(factors),
                mode_order=(mode_index, *other_modes),
                first_code=mode.start,
                min_rate=self._dtype.type(min_rate),
                block_sums=block_sums,
                rates=self._rates,
            )
        )
        return block_sums.sum(axis=0)[:, : factors.rank]

    def compute_rates(self, factors: Factors) -> np.ndarray:
        self.compute_code_phi(factors, 0)  # A separate kernel would have to be compiled too.
        return self._rates.copy()

    def compute_weights(self, patients: np.ndarray) -> np.ndarray:
        return self._sum_padded_columns(patients)[: patients.shape[1]]

    def compute_objective(self, factors: Factors) -> float:
        rates = self.compute_rates(factors)

        def sum_log_terms(rows: slice) -> np.ndarray:
            cells = slice(self._cells.indptr[rows.start], self._cells.indptr[rows.stop])
            return sum_columns(self._cells.counts[cells] * np.log(rates[cells]))

        total_rate = self._sum_padded_columns(factors.patients).sum()
        return float(total_rate - sum(self.map_patient_blocks(sum_log_terms)))

    def compute_overlaps(
        self, factors: Factors, weights: np.ndarray, min_count: float
    ) -> tuple[np.ndarray, np.ndarray]:
        padded = _pad_factors(factors)
        overlaps, shared = np.zeros((2, factors.rank, factors.rank))
        scratch_shape = (2, padded.codes.shape[1])
        kernels.accumulate_overlaps(
            self._kernel_cells,
            patients=padded.patients,
            codes=padded.codes,
            code_counts=(factors.codes * weights).astype(self._dtype),
            min_count=min_count,
            scratch=(np.zeros(scratch_shape, np.uintp), np.zeros(scratch_shape, self._dtype)),
            overlaps=overlaps,
            shared_patients=shared,
        )
        totals = shared.diagonal()
        return overlaps + overlaps.T, totals[:, None] + totals - shared - shared.T

    def map_patient_blocks[T](self, function: Callable[[slice], T]) -> list[T]:
        blocks = [slice(*bounds) for bounds in pairwise(self._block_bounds)]
        by_thread = self._run_in_threads(lambda span: list(map(function, blocks[slice(*span)])))
        return [result for results in by_thread for result in results]

    @contextmanager
    def open_task_map(self) -> Iterator[MapFunction]:
        pool = ThreadPoolExecutor(numba.get_num_threads())
        try:
            # The tasks' matrix products are small, and idle BLAS threads would busy-wait.
            with _get_blas_controller().limit(limits=1):
                yield pool.map
        finally:
            pool.shutdown(cancel_futures=True)  # An interrupt must not wait for queued tasks.

    def spawn(self, cells: SparseCells, threaded: bool = False) -> Backend:
        return NumbaBackend(cells, threaded)

    def _run_in_threads(self, function: Callable[[tuple[int, int]], Any]) -> list[Any]:
        """Call ``function((first_block, stop_block))`` once per thread, and list the results."""
        bounds = [n * self.n_blocks // self._n_threads for n in range(self._n_threads + 1)]
        first_range, *other_ranges = pairwise(bounds)
        futures = [self._executor.submit(function, block_range) for block_range in other_ranges]
        return [function(first_range), *(future.result() for future in futures)]

    def _sum_padded_columns(self, patients: np.ndarray) -> np.ndarray:
        padded = get_padded_view(patients)
        return np.sum(self.map_patient_blocks(lambda rows: sum_columns(padded[rows])), axis=0)


def _choose_block_count(cells: SparseCells) -> int:
    """Return a power of two. Each block sums into its own copy of the code factor."""
    n_codes = cells.mode_slices[-1].stop
    max_count = len(cells.counts) // max(MIN_CELLS_PER_BLOCK, 20 * n_codes)
    max_count = min(max_count, 2 * isqrt(max_count))
    return min(2 ** max(max_count.bit_length() - 1, 0), MAX_BLOCKS)


def _pad_factors(factors: Factors) -> kernels.PaddedFactors:
    patients, codes = map(get_padded_view, factors)
    return kernels.PaddedFactors(patients, codes, get_static_width(codes))


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
