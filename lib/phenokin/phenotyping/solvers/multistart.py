"""The search without extra components: the consensus of overcomplete starts, merged to the rank.

A start at the target rank stalls in a local optimum, with one component on two phenotypes and two
on another. An overcomplete start covers every phenotype, and merging removes the duplicates.
Averaging the starts reduces the remaining dependence on the seed.
"""

from collections import deque
from collections.abc import Sequence
from math import ceil

import numpy as np
from scipy.optimize import linear_sum_assignment
from tqdm import tqdm

from phenokin.phenotyping.backends.base import Factors, round_up_rank
from phenokin.phenotyping.compare import cosines
from phenokin.phenotyping.solvers.em import STEPS_PER_ITERATION, run_annealed_em, run_em_steps
from phenokin.phenotyping.solvers.initialization import initialize_from_combinations
from phenokin.phenotyping.solvers.merging import MERGE_PSEUDOCOUNT, iterate_merge_rounds
from phenokin.phenotyping.solvers.problem import Problem

INITIAL_START_COUNT = 8
MAX_START_COUNT = 24
# The target error of the consensus, which is about (1 - mean congruence) / number of starts.
CONSENSUS_TOLERANCE = 0.003
CELLS_PER_PHENOTYPE = 2_000  # Sets the size of each start's sample of patients.
MIN_SAMPLE_CELLS = 60_000
INITIAL_EM_STEPS = 15
START_PSEUDOCOUNTS = (0.2, 0.03, 1e-4)
FINAL_PSEUDOCOUNTS = (0.3, 0.1, 0.03, 0.01, 1e-3)


def run_multistart_search(
    problem: Problem, rank: int, rng: np.random.Generator, progress: tqdm
) -> Factors:
    """Return a model near a good optimum, using more starts when the first ones disagree."""
    # One free component per combination of codes already fits exactly.
    rank = min(rank, problem.n_constrained + len(problem.combinations))
    n_cells = max(CELLS_PER_PHENOTYPE * rank, MIN_SAMPLE_CELLS)
    starts: list[np.ndarray] = []

    def fit_sample(rng: np.random.Generator) -> np.ndarray:
        subproblem = problem.create_subproblem(problem.sample_patients(n_cells, rng))
        return run_single_start(subproblem, rank, rng)

    def add_starts(target_count: int) -> None:
        progress.total = target_count
        for codes in map_tasks(fit_sample, rng.spawn(target_count - len(starts))):
            starts.append(codes)
            progress.update()

    with problem.backend.open_task_map() as map_tasks:
        add_starts(INITIAL_START_COUNT)
        codes, congruence = compute_consensus(starts, problem.mode_slices)
        target_count = min(2 * ceil((1 - congruence) / CONSENSUS_TOLERANCE / 2), MAX_START_COUNT)
        if target_count > len(starts):
            add_starts(target_count)
            codes, _ = compute_consensus(starts, problem.mode_slices)
    progress.total = None
    factors = problem.create_factors(1, codes)
    run_annealed_em(problem, factors, FINAL_PSEUDOCOUNTS, STEPS_PER_ITERATION)
    return factors


def run_single_start(problem: Problem, rank: int, rng: np.random.Generator) -> np.ndarray:
    """Fit an overcomplete model, merge it, and return its codes, of shape (n_codes, rank)."""
    factors = fit_overcomplete_model(problem, round_up_rank(2 * rank + 16), rng)
    factors = merge_to_rank(problem, factors, rank)
    run_annealed_em(problem, factors, START_PSEUDOCOUNTS, n_steps=6)
    return factors.codes


def fit_overcomplete_model(problem: Problem, rank: int, rng: np.random.Generator) -> Factors:
    """Run a few EM steps at a ``rank`` above the target."""
    factors = initialize_from_combinations(problem, rank, rng)
    problem.initialize_constrained_codes(factors.codes)
    run_em_steps(problem, factors, INITIAL_EM_STEPS, MERGE_PSEUDOCOUNT)
    return factors


def merge_to_rank(problem: Problem, factors: Factors, rank: int) -> Factors:
    """Merge components until ``rank`` are left. The constrained ones stay first."""
    while factors.rank > rank:
        stage_rank = rank
        if problem.n_constrained:
            # Removing at most half of the free components never pairs two constrained ones.
            halfway_rank = (factors.rank + problem.n_constrained + 1) // 2
            stage_rank = max(rank, min(halfway_rank, factors.rank - 1))
        (factors,) = deque(iterate_merge_rounds(problem, factors, stage_rank), maxlen=1)
    return factors


def compute_consensus(
    starts: Sequence[np.ndarray], mode_slices: Sequence[slice]
) -> tuple[np.ndarray, float]:
    """Return the mean of the starts' matched components, and their mean congruence with it.

    This is k-means in which a cluster takes one component of each start, initialized from each of
    the first four starts. Congruence is the product of the modes' cosines, at most 1.
    """

    def run_kmeans(centroids: np.ndarray) -> tuple[np.ndarray, float]:
        for _ in range(4):
            matched, scores = [], []
            for start in starts:
                congruence = np.prod([cosines(centroids[m], start[m]) for m in mode_slices], axis=0)
                rows, columns = linear_sum_assignment(congruence, maximize=True)
                matched.append(start[:, columns])
                scores.append(congruence[rows, columns].mean())
            centroids = np.mean(matched, axis=0)
        return centroids, float(np.mean(scores))

    return max(map(run_kmeans, starts[:4]), key=lambda result: result[1])
