"""Choosing the number of phenotypes by cross-validation along the search's merges.

One overcomplete start passes through every lower rank as it merges, so a whole likelihood curve
costs little more than that start. A coarse grid on one fold locates the maximum, and a fine grid on
all folds measures it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from tqdm import tqdm

from phenokin.phenotyping.backends.base import round_up_rank
from phenokin.phenotyping.solvers import memory_limits
from phenokin.phenotyping.solvers.cross_validation import HeldOutScorer, draw_cell_split
from phenokin.phenotyping.solvers.em import run_em_steps
from phenokin.phenotyping.solvers.merging import MERGE_PSEUDOCOUNT
from phenokin.phenotyping.solvers.multistart import (
    CELLS_PER_PHENOTYPE,
    fit_overcomplete_model,
    merge_to_rank,
)
from phenokin.phenotyping.solvers.problem import Problem
from phenokin.phenotyping.tensors.count_tensor import CountTensor

N_FOLDS = 4
MIN_SAMPLE_CELLS = 40_000  # Of the sample of patients that is divided into folds.
MIN_SAMPLE_PATIENTS = 20
COARSE_GRID_RATIO, FINE_GRID_RATIO = 1.4, 1.06  # The ratio of consecutive candidate ranks.
EM_STEPS_PER_RANK = 4
MAX_PASSES = 3


class RankSelection(NamedTuple):
    """The selected rank, and the log-likelihood and standard error of each candidate."""

    rank: int
    path: pd.DataFrame


def select_rank(problem: Problem, rng: np.random.Generator, progress: tqdm) -> RankSelection:
    """Select the lowest rank whose held-out likelihood is within a standard error of the best."""
    n_constrained = problem.n_constrained
    min_rank = max(n_constrained, 1)
    max_free = min(len(problem.combinations), problem.n_patients)
    max_rank = min(n_constrained + max_free, memory_limits.MAX_PHENOTYPES)
    if problem.n_patients < 2:  # No patient can be held out.
        return _apply_one_standard_error_rule([min_rank], np.full((1, 1), np.nan))

    def build_rank_grid(low: float, high: float, ratio: float) -> set[int]:
        """Return ranks with ``low`` to ``high`` free components, in geometric progression."""
        low = max(low, 1)
        n_ranks = int(np.ceil(np.log(max(high / low, 1)) / np.log(ratio))) + 1
        free_counts = np.geomspace(low, max(high, low), n_ranks)
        return {min(n_constrained + round(n_free), max_rank) for n_free in free_counts}

    def cross_validate(
        candidates: set[int], initial_rank: int, n_cells: int, n_folds: int
    ) -> RankSelection:
        ranks = sorted(candidates | {min_rank})
        n_cells = max(n_cells, MIN_SAMPLE_PATIENTS * problem.cells.max_row_nnz)
        tensor = problem.sample_patients(n_cells, rng)
        memory_limits.validate_fit_memory(tensor, initial_rank, problem.dtype)
        folds = rng.permutation(len(tensor)) % N_FOLDS

        def score_fold(fold: int, rng: np.random.Generator) -> np.ndarray:
            train = problem.create_subproblem(tensor[folds != fold])
            scores = _score_ranks(train, tensor[folds == fold], ranks, initial_rank, rng)
            progress.update()
            return scores

        with problem.backend.open_task_map() as map_tasks:
            scores = map_tasks(score_fold, range(n_folds), rng.spawn(min(n_folds, len(tensor))))
            return _apply_one_standard_error_rule(ranks, np.hstack(list(scores)))

    # Coarse grid: double the initial rank until the selected rank is below the highest candidate.
    initial_rank = round_up_rank(2 * min_rank + 8)
    while True:
        top_rank = min(initial_rank * 3 // 4, max_rank)
        candidates = build_rank_grid(1, top_rank - n_constrained, COARSE_GRID_RATIO)
        n_cells = CELLS_PER_PHENOTYPE * initial_rank // 4
        selection = cross_validate(candidates, initial_rank, n_cells, n_folds=1)
        if selection.rank < top_rank or top_rank == max_rank:
            break
        initial_rank = round_up_rank(2 * initial_rank)

    # Fine grid around the selected rank, repeated while the selection falls outside it.
    for _ in range(MAX_PASSES):
        # A start finds every phenotype only if it has about twice as many components.
        initial_rank = round_up_rank(2 * selection.rank + 8)
        n_free = selection.rank - n_constrained
        top_free = min(initial_rank * 7 // 8, max_rank) - n_constrained
        low, high = n_free / COARSE_GRID_RATIO, min(n_free * COARSE_GRID_RATIO + 2, top_free)
        candidates = (
            build_rank_grid(1, low, COARSE_GRID_RATIO**2)
            | build_rank_grid(low, high, FINE_GRID_RATIO)
            | build_rank_grid(high, top_free, COARSE_GRID_RATIO)
        )
        n_cells = max(CELLS_PER_PHENOTYPE * selection.rank, MIN_SAMPLE_CELLS)
        selection = cross_validate(candidates, initial_rank, n_cells, N_FOLDS)
        is_in_fine_grid = low - 1 < selection.rank - n_constrained < high - 0.5
        if is_in_fine_grid or selection.rank in (min_rank, max_rank):
            break
    return selection


def _score_ranks(
    train: Problem,
    test: CountTensor,
    ranks: Sequence[int],
    initial_rank: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return one start's log-likelihoods at ascending ``ranks``, of shape (n_ranks, len(test))."""
    scorer = HeldOutScorer(train, test, draw_cell_split(len(test), train.n_codes, rng))
    factors, scores = fit_overcomplete_model(train, initial_rank, rng), []
    for rank in reversed(ranks):
        factors = merge_to_rank(train, factors, rank)
        run_em_steps(train, factors, EM_STEPS_PER_RANK, MERGE_PSEUDOCOUNT)
        scores.append(scorer.compute_log_likelihoods(factors))
    return np.array(scores[::-1])


def _apply_one_standard_error_rule(ranks: Sequence[int], scores: np.ndarray) -> RankSelection:
    means = scores.mean(axis=1)
    # Patients vary far more than ranks do, so use the standard error of paired differences.
    errors = (scores - scores[means.argmax()]).std(axis=1) / np.sqrt(scores.shape[1])
    path = pd.DataFrame(
        {"log_likelihood": means, "standard_error": errors}, pd.Index(ranks, name="n_phenotypes")
    )
    return RankSelection(ranks[(means + errors >= means.max()).argmax()], path)
