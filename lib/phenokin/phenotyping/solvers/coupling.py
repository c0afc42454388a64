"""Fitting and projecting a tensor together with count matrices that share its patient factor.

The solvers run on a ``StackedTensor``. The classes here keep its unit row at 1, which makes each EM
step the exact one of the coupled model.
"""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from phenokin.phenotyping.backends.base import MIN_RATE, BackendFactory, Factors, sum_columns
from phenokin.phenotyping.solvers.constraints import ConstrainedProblem, FactorConstraints
from phenokin.phenotyping.solvers.problem import Problem, build_mode_slices, normalize_columns
from phenokin.phenotyping.solvers.projection import Projection, project_patients
from phenokin.phenotyping.tensors.count_tensor import CountTensor
from phenokin.phenotyping.tensors.stacking import StackedTensor

# A phenotype with less of its weight in the available sources cannot be estimated from them.
MIN_AVAILABLE_SHARE = 0.05
# The coupled counts' relative weight at the start of the search. At full weight, a frequent code
# that several phenotypes share takes a component of its own, which later steps do not undo.
START_SCALE = 0.05


class CoupledProblem(Problem):
    """The Poisson CP problem on a ``StackedTensor``.

    ``code_slices`` has the rows of each original mode. In the last stacked mode, the column sums
    over each of them are the sources' shares.
    """

    def __init__(self, tensor: StackedTensor, *args: Any) -> None:
        super().__init__(tensor, *args)
        self._n_unit_rows = tensor.n_unit_rows
        self.code_slices = build_mode_slices([tensor.n_unit_rows, *tensor.mode_sizes])[1:]
        self._source_slices = self.code_slices[tensor.n_unit_rows :]

    def normalize_code_factors(self, codes: np.ndarray) -> None:
        shares = self._compute_shares(codes)
        # Constraints apply within each source, so the shares are always free.
        super().normalize_code_factors(codes)
        for rows, share in zip(self._source_slices, shares, strict=True):
            codes[rows] *= share
        codes[: self._n_unit_rows] = 1

    def create_start_problem(self) -> Problem:
        assert isinstance(self.tensor, StackedTensor)
        return self.create_subproblem(self.tensor.scale_coupled_cells(START_SCALE), threaded=True)

    def normalize_mode(self, codes: np.ndarray, mode: slice) -> np.ndarray:
        stacked_mode = self.mode_slices[-1]
        if mode != stacked_mode:  # The scales move to the rows that they multiply.
            tensor_rows = self._source_slices[0]
            codes[tensor_rows] *= normalize_columns(codes[self.code_slices[0]])
            codes[tensor_rows.stop :] *= codes[0]
            codes[0] = 1
        return normalize_columns(codes[stacked_mode])

    def compute_code_phi(
        self, factors: Factors, mode_index: int, min_rate: float = MIN_RATE
    ) -> np.ndarray:
        phi = super().compute_code_phi(factors, mode_index, min_rate)
        if mode_index < self._n_unit_rows:  # These rows multiply only a part of the stacked mode.
            tensor_share, *coupled_shares = self._compute_shares(factors.codes)
            phi[0] /= np.maximum(sum(coupled_shares), MIN_RATE)
            phi[1:] /= np.maximum(tensor_share, MIN_RATE)
        return phi

    def compute_code_weights(self, factors: Factors) -> np.ndarray:
        weights = super().compute_code_weights(factors).copy()
        if self._n_unit_rows:
            weights[0] = 0
            weights[self.code_slices[0]] *= self._compute_shares(factors.codes)[0]
        return weights

    def _compute_shares(self, codes: np.ndarray) -> np.ndarray:
        """Return each source's share of each component, of shape (n_sources, rank)."""
        shares = np.array([sum_columns(codes[rows]) for rows in self._source_slices])
        normalize_columns(shares)
        return shares


class ConstrainedCoupledProblem(CoupledProblem, ConstrainedProblem):
    """A coupled problem whose first components are constrained."""

    def __init__(
        self,
        tensor: StackedTensor,
        create_backend: BackendFactory,
        dtype: DTypeLike,
        constraints: FactorConstraints,
    ) -> None:
        # A subproblem's constraints already have the unit row.
        row_count = sum(tensor.shape[1:]) - len(constraints.codes)
        padded: dict[str, Any] = {
            name: np.pad(getattr(constraints, name), [(row_count, 0), (0, 0)], constant_values=1)
            for name in ("codes", "is_allowed", "is_fixed_entry")
        }
        super().__init__(tensor, create_backend, dtype, replace(constraints, **padded))


def create_problem(
    tensor: CountTensor,
    scales: Mapping[str, float],
    create_backend: BackendFactory,
    dtype: DTypeLike,
    constraints: FactorConstraints | None,
) -> Problem:
    """Return the problem that suits the tensor's coupled matrices and the constraints."""
    if not tensor.coupled:
        if not constraints:
            return Problem(tensor, create_backend, dtype)
        return ConstrainedProblem(tensor, create_backend, dtype, constraints)
    stacked = StackedTensor(tensor, scales)
    if not constraints:
        return CoupledProblem(stacked, create_backend, dtype)
    return ConstrainedCoupledProblem(stacked, create_backend, dtype, constraints)


def project_coupled_patients(
    tensor: CountTensor,
    code_factors: Mapping[str, np.ndarray],
    shares: Mapping[str, np.ndarray],
    scales: Mapping[str, float],
    create_backend: BackendFactory,
    dtype: DTypeLike,
) -> Projection:
    """Fit the patient factor to the sources that ``tensor`` has, on the scale of all sources.

    Parameters
    ----------
    tensor : CountTensor
        Aligned to the model's axes.
    code_factors : dict of str to array of shape (n_codes, rank)
        By mode, with columns that sum to one.
    shares : dict of str to array of shape (rank,)
        By mode, its source's share of each component's weight.
    scales : dict of str to float
        By coupled mode, the weight of its likelihood.
    """
    if missing := [mode for mode in scales if mode not in tensor.coupled]:
        warnings.warn(
            f"The model was fitted with {' and '.join(missing)} counts, which the data lacks. The "
            "loadings are estimated from the other sources. See `count_tensor: coupled`.",
            stacklevel=4,
        )
    *leading_modes, last_mode = tensor.axes
    sources = [last_mode, *tensor.coupled]
    available_share = np.sum([shares[mode] for mode in sources], axis=0)
    multipliers = (available_share >= MIN_AVAILABLE_SHARE) / available_share.clip(MIN_RATE)
    stacked_factors = [
        *(np.pad(code_factors[m], [(1, 0), (0, 0)], constant_values=1) for m in leading_modes),
        np.vstack([code_factors[mode] * shares[mode] * multipliers for mode in sources]),
    ]
    stacked = StackedTensor(tensor, scales)
    projection = project_patients(stacked, stacked_factors, create_backend, dtype)
    projection.expected_counts[:] *= multipliers
    return projection
