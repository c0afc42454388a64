"""The deterministic start of the search: one component per frequent code, and some on anchors.

An anchor is a combination of codes whose patients no earlier anchor predicts. Anchors separate
subtypes of one diagnosis, which patients with one order per diagnosis cannot identify.
"""

import numpy as np
from scipy import sparse

from phenokin.phenotyping.backends.base import Factors
from phenokin.phenotyping.solvers.initialization import SMOOTHING_FRACTION
from phenokin.phenotyping.solvers.problem import Problem
from phenokin.phenotyping.solvers.regimes import Regime

MAX_ANCHOR_CANDIDATES = 4_096
ANCHOR_RIDGE = 0.1  # The fraction of a pivot's Poisson variance that stays on the diagonal.


def initialize_from_seeds(problem: Problem, n_seeds: int, regime: Regime) -> Factors:
    """Return the constrained components, the background, then at most ``n_seeds`` others."""
    combinations, first_mode = problem.combinations, problem.code_slices[0]
    totals = problem.tensor.matrix.sum(axis=0).astype(float)
    # incidence[j, c] is 1 if combination c has code j.
    columns = np.repeat(np.arange(len(combinations)), combinations.shape[1])
    incidence = sparse.csr_array(
        (np.ones(len(columns)), (combinations.ravel(), columns)),
        shape=(problem.n_codes, len(combinations)),
    )
    code_totals = incidence @ totals

    seeds = first_mode.start + _sort_nonzero(code_totals[first_mode])
    seeds = seeds[: int(n_seeds * (1 - regime.anchor_share))]
    anchors = select_anchors(problem.tensor.matrix, n_seeds - len(seeds))
    conditionals = (incidence @ (incidence[seeds] * totals).T).toarray() / code_totals[seeds]
    seeded = np.hstack([conditionals, incidence[:, anchors].toarray()])

    marginal = code_totals[:, None] / problem.total_count
    smoothing = np.full_like(marginal, SMOOTHING_FRACTION)
    smoothing[first_mode] = regime.first_mode_smoothing
    leading = np.tile(marginal, problem.n_constrained + 1)
    codes = np.hstack([leading, (1 - smoothing) * seeded + smoothing * marginal])
    problem.initialize_constrained_codes(codes)
    problem.normalize_code_factors(codes)
    return problem.create_factors(1, codes)


def select_anchors(matrix: sparse.csr_array, n_anchors: int) -> np.ndarray:
    """Return up to ``n_anchors`` columns of a patients x combinations count matrix.

    They are the pivots of a Cholesky factorization of the Gram matrix less its Poisson variance,
    which has one positive pivot per component. The most frequent other columns follow.
    """
    totals = matrix.sum(axis=0).astype(float)
    candidates = _sort_nonzero(totals)[:MAX_ANCHOR_CANDIDATES]
    n_anchors = min(n_anchors, len(candidates))
    counts, variances = matrix[:, candidates].astype(float), totals[candidates]
    transposed = counts.T.tocsr()
    residuals = counts.power(2).sum(axis=0) - variances
    cholesky, pivots = np.zeros((n_anchors, len(candidates))), []
    for step in range(n_anchors):
        pivot = int(residuals.argmax())
        if residuals[pivot] <= 0:
            break
        gram_row = (transposed[[pivot]] @ counts).toarray()[0]
        row = gram_row - cholesky[:step, pivot] @ cholesky[:step]
        cholesky[step] = row / np.sqrt(residuals[pivot] + ANCHOR_RIDGE * variances[pivot])
        residuals -= cholesky[step] ** 2
        residuals[pivot] = -np.inf
        pivots.append(pivot)
    return candidates[list(dict.fromkeys([*pivots, *range(n_anchors)]))[:n_anchors]]


def _sort_nonzero(totals: np.ndarray) -> np.ndarray:
    """Return the indices of the nonzero ``totals``, in decreasing order of total."""
    return np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]
