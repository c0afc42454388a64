"""Merging only the components that the data does not distinguish, so that a tail remains."""

import numpy as np
from scipy.special import entr

from phenokin.phenotyping.backends.base import Factors, sum_columns
from phenokin.phenotyping.compare import cosines
from phenokin.phenotyping.solvers.merging import (
    MergeTerms,
    compute_merge_terms,
    count_round_merges,
    select_merge_pairs,
)
from phenokin.phenotyping.solvers.problem import Problem, normalize_columns
from phenokin.phenotyping.solvers.pruning import LISTED_PROBABILITY, count_absent_pairings
from phenokin.phenotyping.solvers.regimes import Regime

# A merge may cost this fraction of the entropy of the two weights, beyond what overfitting gains.
VARIANT_TOLERANCE = 0.35  # For the same diagnoses, or a constrained component.
BASE_TOLERANCE = 0.05  # For other pairs that share no patient.
PATIENT_OVERLAP_TOLERANCE = 0.2  # Added for pairs that share all patients.
MIN_VARIANT_COSINE = 0.8
# Splitting one component at random gains about this much per patient, and per code of the smaller.
NULL_NATS_PER_PATIENT = 0.6
NULL_NATS_PER_CODE = 0.25
# With one code mode only the patients tell components apart. If overfitting could excuse all of
# that cost, components that share no patient would merge, and no tail would remain.
MAX_MATRIX_GAIN_FRACTION = 0.8
# Per count of the heaviest tail component, which a merge of two phenotypes would list.
MAX_NATS_PER_PROMOTED_COUNT = 1.0
MIN_CONSTRAINED_PROBABILITY = 1e-6
MIN_LOADING = 0.3
MAX_UNSPECIFIC_COVERAGE = 0.15  # The share of a component's weight on its listed codes.
MIN_UNSPECIFIC_PERPLEXITY = 30  # The effective number of drugs of a diffuse component.


def select_coherent_merges(
    problem: Problem, factors: Factors, rank: int, regime: Regime
) -> list[tuple[int, int]]:
    """Return one round's pairs, which leave at least ``rank`` components and the background.

    The background is component ``problem.n_constrained``, and takes only unspecific components.
    The regime may merge variants of a diagnosis before other pairs: a table of diagnoses by drugs
    can be grouped by row or by column, and a fixed preference makes two samples agree.
    """
    if (excess := factors.rank - rank - 1) <= 0:
        return []
    background = problem.n_constrained
    counts = Factors(problem.backend.compute_statistics(factors).patient_counts, factors.codes)
    first_mode = factors.codes[problem.code_slices[0]]
    is_variant = cosines(first_mode, first_mode) > MIN_VARIANT_COSINE
    unspecific = _find_unspecific_components(problem, counts, regime, is_variant)[:excess]
    background_pairs = [(background, int(component)) for component in unspecific]
    if len(unspecific) == excess:
        return background_pairs
    terms = compute_merge_terms(problem, counts)
    costs, weights = terms.compute_costs(), sum_columns(counts.patients)
    promoted_weight = np.sort(np.delete(weights, background))[-rank - 1]
    max_cost = np.inf if regime.keeps_diagnoses else MAX_NATS_PER_PROMOTED_COUNT * promoted_weight
    is_allowed = _find_allowed_merges(problem, counts, terms, is_variant, max_cost)
    is_allowed[:background] &= _find_constrained_matches(problem, factors)
    is_allowed[:background, : background + 1] = False
    is_allowed[background] = is_allowed[unspecific] = is_allowed[:, unspecific] = False

    occurring = problem.find_occurring_combinations()

    def adds_no_absent_pairing(pair: tuple[int, int]) -> bool:
        if pair[0] < background:
            return True
        columns = factors.codes[:, pair] * weights[list(pair)]
        merged_count = count_absent_pairings(problem, columns.sum(axis=1), occurring).sum()
        heavier = columns[:, weights[list(pair)].argmax()]
        return (
            not merged_count
            or merged_count <= count_absent_pairings(problem, heavier, occurring).sum()
        )

    n_pairs = count_round_merges(excess - len(unspecific), rank)
    for mask in [is_allowed & is_variant] * regime.keeps_diagnoses + [is_allowed]:
        allowed_costs = np.where(mask, costs, np.inf)
        if pairs := select_merge_pairs(allowed_costs, n_pairs, adds_no_absent_pairing):
            break
    return background_pairs + pairs


def _find_unspecific_components(
    problem: Problem, factors: Factors, regime: Regime, is_variant: np.ndarray
) -> np.ndarray:
    """Return the free components that no patient has, are diffuse, or have all orders' drugs."""
    first_free, last_mode = problem.n_constrained + 1, factors.codes[problem.mode_slices[-1]]
    weights = problem.backend.compute_weights(factors.patients)
    free = last_mode[:, first_free:]
    # A cohort's defining diagnosis has many of all orders, so it is compared with the others only.
    is_compared = ~(is_variant[:, first_free:] & regime.keeps_diagnoses)
    frequencies = last_mode @ (weights[:, None] * is_compared)
    normalize_columns(frequencies)
    affinities = np.sqrt(frequencies * free).sum(axis=0)  # Bhattacharyya coefficients.
    listed = (factors.codes * (factors.codes > LISTED_PROBABILITY))[:, first_free:]
    coverage = np.prod([listed[mode].sum(axis=0) for mode in problem.mode_slices], axis=0)
    is_unspecific = entr(free).sum(axis=0) > np.log(MIN_UNSPECIFIC_PERPLEXITY)
    is_unspecific &= (affinities > regime.max_affinity) | (coverage < MAX_UNSPECIFIC_COVERAGE)
    is_unspecific |= factors.patients.max(axis=0)[first_free:] < MIN_LOADING * problem.count_scale
    order = np.argsort(-affinities, kind="stable")
    return first_free + order[is_unspecific[order]]


def _find_constrained_matches(problem: Problem, factors: Factors) -> np.ndarray:
    """Return whether each constrained component may have the codes of most of each component."""
    codes = np.ones((problem.n_codes, problem.n_constrained))
    problem.normalize_code_factors(codes)
    has_code = codes > MIN_CONSTRAINED_PROBABILITY
    shares = [has_code[mode].T @ factors.codes[mode] for mode in problem.mode_slices]
    return np.min(shares, axis=0) > 0.5


def _find_allowed_merges(
    problem: Problem, counts: Factors, terms: MergeTerms, is_variant: np.ndarray, max_cost: float
) -> np.ndarray:
    """Return whether each pair's cost is within its tolerance, of shape (rank, rank).

    Tolerances grow with the weights. ``max_cost`` bounds what two free components may lose beyond
    the gain of overfitting without refills, so that heavy phenotypes do not merge to list noise.
    """
    patient_overlaps = problem.compute_patient_overlaps(counts, terms.min_count)
    # Refills repeat a cell without adding evidence, so they raise what overfitting gains.
    patient_gain = np.minimum(
        NULL_NATS_PER_PATIENT * max(problem.mean_count, 1) * terms.patient_counts,
        (terms.patient_entropy - patient_overlaps)
        * (MAX_MATRIX_GAIN_FRACTION if len(problem.mode_slices) == 1 else 1),
    )
    code_counts = counts.codes * problem.compute_code_weights(counts) / problem.count_scale
    n_codes = code_counts.clip(max=1).sum(axis=0)
    code_gain = NULL_NATS_PER_CODE * problem.count_scale * np.minimum.outer(n_codes, n_codes)

    is_variant = is_variant.copy()
    is_variant[: problem.n_constrained] = True
    tolerance = np.where(
        is_variant,
        VARIANT_TOLERANCE * terms.patient_entropy,
        BASE_TOLERANCE * terms.patient_entropy + PATIENT_OVERLAP_TOLERANCE * patient_overlaps,
    )
    costs = terms.bound_increase - code_gain
    is_bounded = costs - NULL_NATS_PER_PATIENT * terms.patient_counts <= max_cost
    is_bounded[: problem.n_constrained] = True
    return is_bounded & (costs - patient_gain <= tolerance)
