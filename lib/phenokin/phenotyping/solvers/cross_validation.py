"""The likelihood of held-out patients under fitted code factors.

A projection's own likelihood always favors more phenotypes. Here a patient's loadings are fitted to
half of their cells and scored on the other half, zeros included. A cell's count is never divided
between the halves, since a refill would then reveal the first order.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import gammaln

from phenokin.phenotyping.backends.base import Factors, sum_columns
from phenokin.phenotyping.solvers.problem import Problem
from phenokin.phenotyping.tensors.count_tensor import CountTensor

N_SPLIT_PATTERNS = 64
N_PROJECTION_STEPS = 8
# The fraction of orders given to a background component, so that no cell has rate zero.
BACKGROUND_RATE_FRACTION = 0.01
MAX_PRIOR_STRENGTH = 10  # In patients.


class CellSplit(NamedTuple):
    """Two halves of each patient's cells, by the product of the signs of a cell's codes.

    Attributes
    ----------
    code_signs : array of shape (n_patterns, n_codes)
        1 or -1. A cell with a positive product is in the first half.
    pattern_indices : array of shape (n_patients,)
        Each patient's row of ``code_signs``.
    """

    code_signs: np.ndarray
    pattern_indices: np.ndarray


def draw_cell_split(n_patients: int, n_codes: int, rng: np.random.Generator) -> CellSplit:
    """Draw ``N_SPLIT_PATTERNS`` sign patterns, and assign one to each patient."""
    code_signs = rng.choice([-1.0, 1.0], (N_SPLIT_PATTERNS, n_codes))
    return CellSplit(code_signs, rng.integers(N_SPLIT_PATTERNS, size=n_patients))


class HeldOutScorer:
    """Scores models that were fitted to ``train`` on the patients of ``test``."""

    def __init__(self, train: Problem, test: CountTensor, split: CellSplit) -> None:
        self._split, self._count_scale = split, train.count_scale
        cells, n_patients = test.counts, len(test)
        patients, *codes = cells.coords
        signs = [
            split.code_signs[split.pattern_indices[patients], mode.start + indices]
            for indices, mode in zip(codes, train.mode_slices, strict=True)
        ]
        # Row i has the first half of patient i's cells, and row n_patients + i the second.
        rows = patients + n_patients * (np.prod(signs, axis=0) < 0)
        shape = (2 * n_patients, *test.shape[1:])
        halves = CountTensor(sparse.coo_array((cells.data, (rows, *codes)), shape=shape))
        self._problem = Problem(halves, train.backend.spawn, train.dtype)
        self._patient_indices = self._problem.cells.patient_indices % n_patients
        self._log_factorials = np.bincount(patients, gammaln(cells.data + 1.0), n_patients)

        orders = np.repeat(train.cells.counts, len(train.mode_slices))
        code_totals = np.bincount(train.cells.code_indices.ravel(), orders, train.n_codes)
        self._background = code_totals + train.count_scale
        self._problem.normalize_code_factors(self._background)

    def compute_log_likelihoods(self, fitted: Factors) -> np.ndarray:
        """Return each test patient's Poisson log-likelihood, each half predicted from the other."""
        problem, n_patients = self._problem, len(self._log_factorials)
        # The loadings have a gamma prior with the training mean and excess variance. All components
        # share its rate, so splitting a component in two does not change the prior.
        means = sum_columns(fitted.patients) / len(fitted.patients)
        overdispersion = fitted.patients.var(axis=0).sum() / means.sum() / self._count_scale - 1
        prior_rate = 1 / max(float(overdispersion), 1 / MAX_PRIOR_STRENGTH)
        means = np.append(means, BACKGROUND_RATE_FRACTION * means.sum())
        codes = np.column_stack([fitted.codes, self._background])
        factors = problem.create_factors(means, codes)
        loadings = factors.patients

        code_signs, pattern_indices = self._split
        mean_signs = np.prod([code_signs[:, m] @ codes[m] for m in problem.mode_slices], axis=0)
        mean_signs = mean_signs.astype(problem.dtype)[pattern_indices]
        exposure = (1 + np.vstack([mean_signs, -mean_signs])) / 2  # A component's mass in a half.
        posterior_scale = 1 / (exposure + prior_rate)
        for _ in range(N_PROJECTION_STEPS):
            problem.backend.run_em_step(factors, pseudocount=prior_rate * means)
            loadings *= posterior_scale

        loadings[:] = np.roll(loadings, n_patients, axis=0)  # Swap the halves.
        log_terms = problem.cells.counts * np.log(problem.backend.compute_rates(factors))
        total_rates = (loadings * exposure).sum(axis=1, dtype=float).reshape(2, -1).sum(axis=0)
        log_term_sums = np.bincount(self._patient_indices, log_terms, n_patients)
        return log_term_sums - total_rates - self._log_factorials
