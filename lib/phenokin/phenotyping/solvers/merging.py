"""Rank reduction by merging the pairs of components that lose the least likelihood."""

from collections.abc import Callable, Iterator
from math import ceil
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from phenokin.phenotyping.backends.base import Factors
from phenokin.phenotyping.solvers.em import run_em_steps
from phenokin.phenotyping.solvers.problem import Problem

MERGE_FRACTION = 0.4  # Of the excess rank, in each round.
EM_STEPS_PER_ROUND = 4
MERGE_PSEUDOCOUNT = 0.01
# An extra component gains about 0.5 nats per patient by overfitting, which would keep duplicates
# and split background noise. OVERFIT_NATS_PER_PATIENT per patient is subtracted from a merge's
# cost, up to MAX_CORRECTION_FRACTION * entropy. The full 0.5 lowers agreement between seeds.
OVERFIT_NATS_PER_PATIENT = 0.3
MAX_CORRECTION_FRACTION = 0.5
MIN_OVERLAP_COUNT = 3 * MERGE_PSEUDOCOUNT


class MergeTerms(NamedTuple):
    """The parts of the cost of each merge, in arrays of shape (rank, rank).

    Attributes
    ----------
    bound_increase : array
        The increase in EM's bound on the objective. Merging two disjoint components costs the
        entropy of their weights once per code mode. Their overlap (see
        ``Backend.compute_overlaps``) is subtracted, so that identical components cost zero.
    patient_entropy : array
        The entropy of the two weights, times their sum.
    patient_counts : array
        The number of patients who have either component.
    min_count : float
        The expected count up to which the overlaps ignore an entry.
    """

    bound_increase: np.ndarray
    patient_entropy: np.ndarray
    patient_counts: np.ndarray
    min_count: float

    def compute_costs(self, overfit_correction: float = OVERFIT_NATS_PER_PATIENT) -> np.ndarray:
        """Return ``bound_increase`` less ``overfit_correction`` nats per patient."""
        return self.bound_increase - np.minimum(
            overfit_correction * self.patient_counts, MAX_CORRECTION_FRACTION * self.patient_entropy
        )


def iterate_merge_rounds(problem: Problem, factors: Factors, rank: int) -> Iterator[Factors]:
    """Yield ``factors``, then the model after each round of merges, down to ``rank``."""
    yield factors
    while (excess := factors.rank - rank) > 0:
        n_pairs = count_round_merges(excess, rank)
        pairs = select_merge_pairs(compute_merge_costs(problem, factors), n_pairs)
        factors = merge_components(problem, factors, pairs)
        run_em_steps(problem, factors, EM_STEPS_PER_ROUND, MERGE_PSEUDOCOUNT)
        yield factors


def count_round_merges(excess: int, rank: int) -> int:
    """Return the number of pairs that one round merges, at ``excess`` components above ``rank``."""
    return min(max(ceil(MERGE_FRACTION * excess), rank // 12), excess)


def compute_merge_costs(
    problem: Problem,
    factors: Factors,
    overfit_correction: float = OVERFIT_NATS_PER_PATIENT,
    min_count: float = MIN_OVERLAP_COUNT,
) -> np.ndarray:
    """Return ``MergeTerms.compute_costs``, infinite for two constrained components."""
    costs = compute_merge_terms(problem, factors, min_count).compute_costs(overfit_correction)
    problem.forbid_constrained_merges(costs)
    return costs


def compute_merge_terms(
    problem: Problem, factors: Factors, min_count: float = MIN_OVERLAP_COUNT
) -> MergeTerms:
    """Return the terms for every pair of components; ``min_count`` is in ``count_scale`` units."""
    code_weights, min_count = problem.compute_code_weights(factors), min_count * problem.count_scale
    entropies = [_compute_entropy(code_weights[mode.stop - 1]) for mode in problem.mode_slices]
    overlaps, patient_counts = problem.backend.compute_overlaps(factors, code_weights, min_count)
    return MergeTerms(sum(entropies) - overlaps, entropies[-1], patient_counts, min_count)


def _compute_entropy(weights: np.ndarray) -> np.ndarray:
    merged = weights[:, None] + weights
    return xlogy(merged, merged) - xlogy(weights, weights) - xlogy(weights, weights)[:, None]


def select_merge_pairs(
    costs: np.ndarray, n_pairs: int, accept: Callable[[tuple[int, int]], bool] = lambda _: True
) -> list[tuple[int, int]]:
    """Select up to ``n_pairs`` disjoint pairs of finite cost greedily, by increasing cost."""
    first, second = np.nonzero(np.triu(np.isfinite(costs), 1))
    pairs: list[tuple[int, int]] = []
    paired: set[int] = set()
    for k in np.argsort(costs[first, second], kind="stable"):
        pair = int(first[k]), int(second[k])
        if paired.isdisjoint(pair) and accept(pair):
            pairs.append(pair)
            paired.update(pair)
            if len(pairs) == n_pairs:
                break
    return pairs


def merge_components(problem: Problem, factors: Factors, pairs: list[tuple[int, int]]) -> Factors:
    """Return a model in which each pair's expected counts are summed into its first component."""
    targets, removed = (list(indices) for indices in zip(*pairs, strict=True))
    kept = np.delete(np.arange(factors.rank), removed)

    def merge_columns(counts: np.ndarray) -> np.ndarray:
        merged = counts.take(kept, axis=1)
        for target, column in zip(np.searchsorted(kept, targets), removed, strict=True):
            merged[:, target] += counts[:, column]
        return merged

    codes = merge_columns(factors.codes * problem.compute_code_weights(factors))
    problem.normalize_code_factors(codes)
    return problem.create_factors(merge_columns(factors.patients), codes)
