"""The default solver: phenotypes, a background, and a tail of components that are not listed.

One deterministic overcomplete start is merged for as long as the data allows. The heaviest
components are the phenotypes, and the others the tail.
"""

from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from phenokin.phenotyping.backends.base import (
    Factors,
    round_up_rank,
    sum_columns,
    sum_patient_columns,
)
from phenokin.phenotyping.collectives import mean_over_patients, run_on_client
from phenokin.phenotyping.compare import MATCH_THRESHOLD, cosines
from phenokin.phenotyping.solvers.coherent_merging import select_coherent_merges
from phenokin.phenotyping.solvers.em import (
    MIN_SUPPORT_COUNT,
    FixedSupportPrior,
    Prior,
    run_prior_em_steps,
)
from phenokin.phenotyping.solvers.memory_limits import validate_fit_memory
from phenokin.phenotyping.solvers.merging import (
    EM_STEPS_PER_ROUND,
    count_round_merges,
    merge_components,
)
from phenokin.phenotyping.solvers.problem import Problem
from phenokin.phenotyping.solvers.pruning import prune_component
from phenokin.phenotyping.solvers.redistribution import redistribute_components
from phenokin.phenotyping.solvers.regimes import Regime, select_regime
from phenokin.phenotyping.solvers.seeding import initialize_from_seeds
from phenokin.phenotyping.tensors.concatenation import count_combination_cells

CELLS_PER_PHENOTYPE = 3_000  # Sets the size of the sample of patients that is merged.
MIN_SAMPLE_CELLS = 100_000
FULL_EM_STEPS = 10  # On all patients, after a sample.
CONSTRAINED_EM_STEPS = 40  # Until free components have lost the codes of constrained ones.
MAX_MERGE_ROUNDS = 40
PRUNING_ROUNDS = 2
PRUNING_EM_STEPS = 15
PRIOR_ORDERS_PER_PATIENT = 2.0
# The next two are in units of Problem.count_scale.
BACKGROUND_PSEUDOCOUNT = 1.0
MIN_CODE_COUNT = 0.5  # A smaller expected count of a code in a component moves to the background.
# The model has a background if it takes this share of the counts, or if this many combinations
# occur in one cell each, which predicts that new patients have new combinations.
MIN_BACKGROUND_SHARE = 0.02
MIN_SINGLETON_COUNT = 10
# With fewer combinations, a background cannot be told from a phenotype that every patient has.
MIN_COMBINATION_COUNT = 10


class SearchResult(NamedTuple):
    """The start of the final EM rounds.

    Attributes
    ----------
    factors : Factors
        The listed components, constrained ones first, then any background, then the tail.
    n_listed : int
    has_background : bool
    n_free : int or None
        The argument of ``run_em_to_convergence``.
    """

    factors: Factors
    n_listed: int
    has_background: bool = False
    n_free: int | None = None


class SearchPrior(Prior):
    """Shrinks each patient toward the mean patient, and gives all the same background loading.

    With a few orders per patient, free loadings let components specialize on arbitrary drugs.
    """

    def __init__(self, problem: Problem, factors: Factors, regime: Regime) -> None:
        super().__init__(regime.code_pseudocount * problem.count_scale)
        self._problem = problem
        # Refills count as one order where the regime has no other evidence.
        order_size = problem.mean_count if regime.keeps_diagnoses else problem.count_scale
        self._total = PRIOR_ORDERS_PER_PATIENT * order_size
        self._set_patient_pseudocount(problem.backend.compute_weights(factors.patients))

    def apply(self, factors: Factors, code_counts: np.ndarray) -> None:
        problem, background = self._problem, self._problem.n_constrained
        factors.codes[:, background] += BACKGROUND_PSEUDOCOUNT * problem.count_scale
        factors.patients[:, background] = mean_over_patients(factors.patients[:, background])
        self._set_patient_pseudocount(code_counts[problem.mode_slices[-1]].sum(axis=0))

    def _set_patient_pseudocount(self, weights: np.ndarray) -> None:
        self.patient_pseudocount = self._total * (weights / weights.sum() + 1e-8)


def run_search(
    problem: Problem, rank: int, rng: np.random.Generator, progress: tqdm
) -> SearchResult:
    """Fit ``rank`` phenotypes, the background and the tail."""
    if problem.n_cells > (n_cells := count_sample_cells(rank)):
        sample = problem.sample_patients(n_cells, rng)

        def search_sample() -> tuple[np.ndarray, np.ndarray, Regime]:
            subproblem = problem.create_subproblem(sample, threaded=True)
            factors, regime = _merge_start(subproblem, rank, progress)
            return sum_columns(factors.patients), factors.codes, regime

        weights, codes, regime = run_on_client(search_sample)
        validate_fit_memory(problem.tensor, len(weights), problem.dtype)
        factors = problem.create_factors(weights, codes)
        _run_search_steps(problem, factors, FULL_EM_STEPS, regime)
    else:
        factors, regime = _merge_start(problem, rank, progress)
    if problem.n_constrained:
        _run_search_steps(problem, factors, CONSTRAINED_EM_STEPS, regime)

    result = _separate_components(problem, factors, rank)
    has_tail = result.factors.rank > result.n_listed + result.has_background
    # Without the prior, phenotypes would trade codes with the tail to fit single patients.
    result = result._replace(n_free=0 if has_tail and regime.keeps_diagnoses else result.n_listed)
    if result.has_background:
        _prune_phenotypes(problem, result)
    return result


def count_sample_cells(rank: int) -> int:
    """Return the number of cells at which the sample of patients is complete."""
    return max(CELLS_PER_PHENOTYPE * rank, MIN_SAMPLE_CELLS)


def _merge_start(sample: Problem, rank: int, progress: tqdm) -> tuple[Factors, Regime]:
    """Seed an overcomplete model on ``sample``, and merge it."""
    initial_rank = round_up_rank(min(3 * rank + 32, 2 * rank + 128))
    regime = select_regime(sample)
    start = sample.create_start_problem()
    factors = initialize_from_seeds(start, initial_rank - sample.n_constrained - 1, regime)
    for stage in dict.fromkeys([start, sample]):
        _run_search_steps(stage, factors, regime.n_initial_steps, regime)
    for _ in range(MAX_MERGE_ROUNDS):
        previous_rank = factors.rank
        factors = _run_reduction_round(sample, factors, rank, regime)
        if factors.rank == previous_rank:
            break
        progress.update()
    return factors, regime


def _run_reduction_round(problem: Problem, factors: Factors, rank: int, regime: Regime) -> Factors:
    """Redistribute, then merge, some of the components beyond ``rank`` and the background."""
    if not regime.keeps_diagnoses and (excess := factors.rank - rank - 1) > 0:
        reduced = redistribute_components(problem, factors, count_round_merges(excess, rank))
        if reduced is not factors:
            factors = reduced
            _run_search_steps(problem, factors, EM_STEPS_PER_ROUND, regime)
    if pairs := select_coherent_merges(problem, factors, rank, regime):
        factors = merge_components(problem, factors, pairs)
        _run_search_steps(problem, factors, EM_STEPS_PER_ROUND, regime)
    return factors


def _prune_phenotypes(problem: Problem, result: SearchResult) -> None:
    """Move the codes of absent pairings from the free phenotypes to the background, in place."""
    factors, background = result.factors, result.n_listed
    occurring = problem.find_occurring_combinations()
    for round_index in range(PRUNING_ROUNDS + 1):
        counts = factors.codes * problem.compute_code_weights(factors)
        removed = np.zeros(problem.n_codes)
        for component in range(problem.n_constrained, background):
            pruned = prune_component(problem, counts[:, component], occurring)
            removed += counts[:, component] - pruned
            factors.codes[(pruned == 0) & (counts[:, component] > 0), component] = 0
        if not removed.any():
            return
        pseudocount = BACKGROUND_PSEUDOCOUNT * problem.count_scale * (round_index == 0)
        factors.codes[:, background] = counts[:, background] + removed + pseudocount
        problem.normalize_code_factors(factors.codes)
        if not result.n_free or round_index == PRUNING_ROUNDS:
            return
        # Other phenotypes take the removed counts, which can make them list new pairings.
        prior = FixedSupportPrior(problem, factors, result.n_free, 1e-8 * problem.count_scale)
        run_prior_em_steps(problem, factors, PRUNING_EM_STEPS, prior)


def _run_search_steps(problem: Problem, factors: Factors, n_steps: int, regime: Regime) -> None:
    run_prior_em_steps(problem, factors, n_steps, SearchPrior(problem, factors, regime))


def _separate_components(problem: Problem, factors: Factors, rank: int) -> SearchResult:
    """Order the components, and move the codes' negligible counts to the background."""
    patients, codes = problem.backend.compute_statistics(factors)
    weights, background = sum_patient_columns(patients), problem.n_constrained
    free = background + 1 + np.argsort(-weights[background + 1 :], kind="stable")
    listed, tail = np.split(np.concatenate([np.arange(background), free]), [rank])
    by_mode = [cosines(codes[m, [background]], codes[m, listed])[0] for m in problem.mode_slices]
    congruence = np.prod(by_mode, axis=0)
    if congruence.max() > MATCH_THRESHOLD:  # What all patients have is a phenotype here.
        for counts in (patients, codes, weights):
            counts[..., listed[congruence.argmax()]] += counts[..., background]
            counts[..., background] = 0

    cell_counts = count_combination_cells(problem.tensor)[1]
    n_singletons = np.count_nonzero(cell_counts == 1)
    has_background = int(np.count_nonzero(cell_counts)) >= MIN_COMBINATION_COUNT and bool(
        weights[background] > MIN_BACKGROUND_SHARE * weights.sum()
        or n_singletons >= MIN_SINGLETON_COUNT
    )
    if has_background:
        negligible = codes * (codes < MIN_CODE_COUNT * problem.count_scale)
        codes -= negligible
        codes[:, background] += negligible.sum(axis=1)
        codes[:, background] += BACKGROUND_PSEUDOCOUNT * problem.count_scale
    else:
        codes += MIN_SUPPORT_COUNT * problem.count_scale
    patients += 1e-3 * problem.count_scale  # Every component can take the counts that moved.
    order = [*listed, *[background] * has_background, *tail]
    factors = problem.create_factors(patients[:, order], codes[:, order])
    problem.normalize_code_factors(factors.codes)
    return SearchResult(factors, len(listed), has_background)
