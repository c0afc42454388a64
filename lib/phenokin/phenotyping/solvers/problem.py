"""A tensor bound to a backend, with the hooks through which constraints enter the solvers."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from phenokin.phenotyping.backends.base import (
    MIN_RATE,
    BackendFactory,
    Factors,
    SparseCells,
    sum_columns,
    sum_patient_columns,
)
from phenokin.phenotyping.collectives import is_sharded, sum_over_shards
from phenokin.phenotyping.tensors.concatenation import count_combination_cells, gather_sample
from phenokin.phenotyping.tensors.count_tensor import CountTensor


class SolverStep(NamedTuple):
    """A solver's state after one iteration."""

    factors: Factors
    objective: float
    kkt_violation: float
    converged: bool


class Problem:
    """The unconstrained Poisson CP problem on one tensor.

    Attributes
    ----------
    backend : Backend
        Runs every pass over ``cells``.
    combinations : array of shape (n_combinations, n_code_modes)
        ``tensor.combinations`` as rows of the stacked code factor.
    code_slices : list of slice
        The rows of each code factor. They differ from ``mode_slices`` only with coupled matrices.
    n_cells, total_count : int, float
        Over all shards in a sharded fit, where ``n_patients`` and ``cells`` are one shard's.
    mean_count : float
        The mean nonzero count.
    count_scale : float
        ``mean_count``, at most 1. Pseudocounts are multiplied by it, to suit counts that
        were scaled down.
    n_constrained : int
        The number of leading components that have constraints.
    """

    n_constrained = 0

    def __init__(
        self, tensor: CountTensor, create_backend: BackendFactory, dtype: DTypeLike = np.float32
    ) -> None:
        self.tensor, self.dtype = tensor, np.dtype(dtype)
        self.code_slices = self.mode_slices = build_mode_slices(tensor.shape[1:])
        self.n_patients, self.n_codes = len(tensor), self.mode_slices[-1].stop
        offsets = [mode.start for mode in self.mode_slices]
        self.combinations = (tensor.combinations + offsets).astype(np.int32)
        matrix = tensor.matrix
        self.cells = SparseCells(
            indptr=matrix.indptr.astype(np.int64),
            code_indices=self.combinations.take(matrix.indices, axis=0),
            counts=matrix.data.astype(self.dtype),
            mode_slices=self.mode_slices,
        )
        self.n_cells = sum_over_shards(tensor.nnz)
        self.total_count = sum_over_shards(float(matrix.data.sum(dtype=np.float64)))
        self.mean_count = self.total_count / max(self.n_cells, 1)
        self.count_scale = min(self.mean_count, 1.0)
        self.backend = create_backend(self.cells)

    def create_factors(self, patients: ArrayLike, codes: np.ndarray) -> Factors:
        """Copy ``patients``, which may be a scalar, and ``codes`` into the backend's arrays."""
        rank = codes.shape[1]
        factors = Factors(
            self.backend.allocate(self.n_patients, rank), self.backend.allocate(self.n_codes, rank)
        )
        factors.patients[:], factors.codes[:] = patients, codes
        return factors

    def split_factors_by_mode(self, factors: Factors) -> list[np.ndarray]:
        """Return a view of each mode's factor, patients first."""
        return [factors.patients, *(factors.codes[mode] for mode in self.code_slices)]

    def sample_patients(self, n_cells: int, rng: np.random.Generator) -> CountTensor:
        """Sample patients without replacement until they have ``n_cells`` cells, or take all."""
        if is_sharded():
            return gather_sample(self.tensor, n_cells, rng)
        rows = rng.permutation(self.n_patients)
        n_rows = np.searchsorted(np.cumsum(np.diff(self.cells.indptr)[rows]), n_cells) + 1
        return self.tensor[np.sort(rows[:n_rows])]

    def find_occurring_combinations(self) -> np.ndarray:
        """Return the combinations that any shard has, as rows of the stacked code factor."""
        offsets = [mode.start for mode in self.mode_slices]
        return (count_combination_cells(self.tensor)[0] + offsets).astype(np.int32)

    def compute_patient_overlaps(self, factors: Factors, min_count: float) -> np.ndarray:
        """Return the patient mode's term of ``Backend.compute_overlaps``."""
        cells = self.cells
        without_cells = SparseCells(
            np.zeros_like(cells.indptr), cells.code_indices[:0], cells.counts[:0], cells.mode_slices
        )
        weights = np.zeros(factors.codes.shape)
        return self.backend.spawn(without_cells).compute_overlaps(factors, weights, min_count)[0]

    # CoupledProblem overrides the methods below, and normalize_code_factors.

    def create_start_problem(self) -> Problem:
        """Return the problem on which the search seeds its components and takes its first steps."""
        return self

    def normalize_mode(self, codes: np.ndarray, mode: slice) -> np.ndarray:
        """Remove the components' weights from one mode of ``codes``, in place, and return them."""
        return normalize_columns(codes[mode])

    def compute_code_phi(
        self, factors: Factors, mode_index: int, min_rate: float = MIN_RATE
    ) -> np.ndarray:
        """Return the ratio of one code mode's multiplicative update."""
        return self.backend.compute_code_phi(factors, mode_index, min_rate)

    def compute_code_weights(self, factors: Factors) -> np.ndarray:
        """Return the multipliers that turn ``factors.codes`` into expected counts, in its shape."""
        return np.broadcast_to(sum_patient_columns(factors.patients), factors.codes.shape)

    # ConstrainedProblem overrides the methods below.

    def create_subproblem(self, tensor: CountTensor, threaded: bool = False) -> Problem:
        """Return this problem on other patients; ``threaded`` is that of ``Backend.spawn``."""
        return type(self)(tensor, partial(self.backend.spawn, threaded=threaded), self.dtype)

    def normalize_code_factors(self, codes: np.ndarray) -> None:
        """Make each mode's columns sum to one and satisfy the constraints, in place."""
        for mode in self.code_slices:
            normalize_columns(codes[mode])

    def initialize_constrained_codes(self, codes: np.ndarray) -> None:
        """Write the constrained components' initial values into ``codes``."""

    def shrink_free_components(self, patients: np.ndarray, pseudocount: float) -> None:
        """Break ties in favor of the constrained components, in place, after an M step."""

    def mask_constrained_violations(self, violations: np.ndarray, mode: slice) -> None:
        """Zero the KKT violations of one mode's entries that may not change, in place."""

    def forbid_constrained_merges(self, costs: np.ndarray) -> None:
        """Make the cost of merging two constrained components infinite, in place."""


def build_mode_slices(sizes: Sequence[int]) -> list[slice]:
    """Return the rows of each mode in a factor that stacks modes of the given sizes."""
    return [slice(*bounds) for bounds in pairwise(np.cumsum([0, *sizes]).tolist())]


def normalize_columns(
    factor: np.ndarray, compute_sums: Callable[[np.ndarray], np.ndarray] = sum_columns
) -> np.ndarray:
    """Make each nonzero column sum to one, in place, and return the previous sums."""
    sums = compute_sums(factor)
    factor /= np.where(sums > 0, sums, 1).astype(factor.dtype)
    return sums
