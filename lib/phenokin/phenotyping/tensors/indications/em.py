"""Expectation maximization for the rates at which diagnoses lead to orders.

In a context, the number of orders of ingredient k is Poisson with mean

    w_background b_k + sum over its candidates j of w_slot(j) t_jk.

book/indications.md says how the constants were chosen.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import isotonic_regression

from phenokin.phenotyping.tensors.indications import kernels
from phenokin.phenotyping.tensors.indications.candidates import Candidates
from phenokin.phenotyping.tensors.indications.kernels import BACKGROUND_SLOT, LAG_COUNT, LAG_LIMITS

# The prior of a rate: its shape, and the weight of each estimate in its mean.
PRIOR_SHAPE = 0.3
BASE_WEIGHT, CLASS_WEIGHT, PARENT_WEIGHT = 0.1, 0.5, 0.1
POOLING_PSEUDOCOUNT = 10
# A pair's count loses up to this many patients' orders, so that no order explains itself.
DISCOUNT = 1.0
# The background's discount doubles at this many patients: one patient's refills are no background.
FEW_PATIENTS = 3
# An L1 penalty, in standard deviations: without it, common diagnoses imitate the background.
SPARSITY = 1.0
# The starts of the background, and of a diagnosis with no excess, as fractions of their raw rates.
INITIAL_BACKGROUND, MIN_INITIAL_RATIO = 0.5, 0.05
# Below 1, it offsets the overconfidence that comes of treating orders as independent.
SHARE_EXPONENT = 0.8
# An order is unexplained if the background is more than this many times as probable as each
# diagnosis. At 1, a drug that is common anyway would be lost even where it is twice as common.
MAX_BACKGROUND_ODDS = 2.0
# On large data, all but the last iterations use a sample of each common ingredient's orders.
ITERATION_COUNT, FULL_ITERATION_COUNT = 30, 2
MAX_UNSAMPLED_ORDERS, MIN_SAMPLE_SIZE = 100_000, 200
# The weights of the slots start from a mild decay, which counts as this many orders.
WEIGHT_PSEUDOCOUNT = 10
_PRIOR_DECAY = (1 + np.array([*LAG_LIMITS, 2 * LAG_LIMITS[-1]]) / 180) ** -0.5
PRIOR_WEIGHTS = np.concatenate([[1], 0.1 * _PRIOR_DECAY, _PRIOR_DECAY, [1, 1]])


@dataclass(frozen=True)
class Statistics:
    """The expected counts that rates are computed from.

    Attributes
    ----------
    counts : csr_array of shape (n_ingredients, n_diagnoses + 1)
        Expected orders. The last column is the background.
    exposure : ndarray of shape (n_diagnoses + 1,)
        The weighted number of contexts in which each is a candidate.
    order_counts, patient_counts, classes : ndarray of shape (n_ingredients,)
    parents : ndarray of shape (n_diagnoses + 1,)
    """

    counts: sparse.csr_array
    exposure: np.ndarray
    order_counts: np.ndarray
    patient_counts: np.ndarray
    classes: np.ndarray
    parents: np.ndarray


def compute_rates(statistics: Statistics, k: np.ndarray, j: np.ndarray) -> np.ndarray:
    """Return the smoothed rate of each pair of ingredient `k` and diagnosis `j`.

    The prior mean comes from the other ingredients of k's class and the other diagnoses of j's
    parent, so a pair that was never seen has a rate too.
    """
    counts, classes, parents = statistics.counts, statistics.classes, statistics.parents
    c, g = classes[k], parents[j]
    by_class, to_parent = _build_indicator(classes).T.tocsr() @ counts, _build_indicator(parents)
    own = get_entries(counts, k, j)
    of_class = (get_entries(by_class, c, j) - own).clip(0)
    of_parent = (get_entries(counts @ to_parent, k, g) - own).clip(0)
    of_both = (get_entries(by_class @ to_parent, c, g) - of_class - of_parent - own).clip(0)

    exposure = statistics.exposure[j]
    parent_exposure = np.bincount(parents, statistics.exposure)[g] - exposure
    order_counts = statistics.order_counts[k].clip(1)
    class_orders = np.bincount(classes, statistics.order_counts)[c] - statistics.order_counts[k]
    class_ratio = CLASS_WEIGHT * order_counts / (class_orders + POOLING_PSEUDOCOUNT)
    base = BASE_WEIGHT * order_counts / max(statistics.exposure[:-1].sum(), 1)
    mean = (
        base
        + class_ratio * of_class / (exposure + POOLING_PSEUDOCOUNT)
        + np.where(exposure > 0, PARENT_WEIGHT, 1)
        * (of_parent + class_ratio * of_both)
        / (parent_exposure + POOLING_PSEUDOCOUNT)
    )
    # A patient's refills are not independent evidence.
    patient_counts = statistics.patient_counts[k].clip(1)
    orders_per_patient = order_counts / patient_counts
    is_background = j == len(parents) - 1
    discount = DISCOUNT * orders_per_patient * (1 + is_background * FEW_PATIENTS / patient_counts)
    discounted, shape = own**2 / (own + discount), PRIOR_SHAPE * orders_per_patient
    # The standard deviation of the likelihood's gradient, if j has no effect on k.
    total_exposure = max(statistics.exposure[-1], 1)
    noise = np.sqrt(exposure * (total_exposure - exposure).clip(0) / order_counts)
    # The prior's exposure falls as the count rises, so its tail is heavy.
    count = discounted + shape
    rates = count / (exposure + SPARSITY * noise + shape**2 / (mean * count))
    rates = np.where(is_background, discounted / exposure.clip(1) + 0.01 * base, rates)
    # An unseen ingredient has only its prior, in which the base rate favors the diagnoses.
    return np.where(statistics.order_counts[k] > 0, rates, mean - 0.99 * base * is_background)


def fit_rates(
    candidates: Candidates, classes: np.ndarray, parents: np.ndarray
) -> tuple[Statistics, np.ndarray, np.ndarray]:
    """Return the statistics, the patients who support each pair, and the weights of the slots."""
    (pointers, j), k = candidates.pairs, candidates.pair_ingredients
    size = len(candidates.exposure)
    order_counts, patient_counts = candidates.count_orders_and_patients()
    order_count = int(order_counts.sum())
    sample_size = order_count
    if order_count > MAX_UNSAMPLED_ORDERS:
        mean_count = order_count // int(np.count_nonzero(order_counts))
        sample_size = max(MIN_SAMPLE_SIZE, mean_count // 10)
    run_e_step = partial(
        kernels.compute_expected_counts, candidates.orders, candidates.by_context, candidates.pairs
    )
    weights = PRIOR_WEIGHTS
    even_counts, _, _ = run_e_step(np.ones(len(j)), weights, size, sample_size)
    rates = _initialize_rates(even_counts, k, j, candidates.exposure @ weights)
    for remaining in reversed(range(ITERATION_COUNT)):
        max_orders = order_count if remaining < FULL_ITERATION_COUNT else sample_size
        pair_counts, pair_patients, slot_counts = run_e_step(rates, weights, size, max_orders)
        totals = np.bincount(j, pair_counts, size)
        weights = _update_weights(weights, slot_counts, totals, candidates.exposure)
        counts = sparse.csr_array((pair_counts, j, pointers), shape=(len(classes), size), copy=True)
        statistics = Statistics(
            counts, candidates.exposure @ weights, order_counts, patient_counts, classes, parents
        )
        rates = compute_rates(statistics, k, j)
    return statistics, pair_patients, weights


def index_parents(parents: pd.Series) -> np.ndarray:
    """Return the index of each parent, then one each for the hidden codes and the background."""
    indices, names = pd.factorize(parents)
    return np.append(indices, [len(names), len(names) + 1])


def _initialize_rates(
    even_counts: np.ndarray, k: np.ndarray, j: np.ndarray, exposure: np.ndarray
) -> np.ndarray:
    """Start each rate at the excess of orders with the diagnosis over orders without it.

    The likelihood cannot tell the background from equal rates for all diagnoses, nor from a
    diagnosis that everyone has. This start gives the first to the background, and not the second.
    """
    is_background = j == len(exposure) - 1
    # The background is a candidate in every context, so its count is the total.
    totals = np.bincount(k, even_counts * is_background)[k]
    rates = even_counts / exposure[j]
    others = (totals - even_counts).clip(0) / ((exposure[-1] - exposure[j]).clip(0) + 1)
    excess = np.maximum(rates - others, MIN_INITIAL_RATIO * rates)
    return np.where(is_background, INITIAL_BACKGROUND * rates, excess) + 1e-12


def _update_weights(
    weights: np.ndarray, slot_counts: np.ndarray, totals: np.ndarray, exposure: np.ndarray
) -> np.ndarray:
    """Run the M step for the slots: their orders over their orders at weight 1, with a prior."""
    expected = totals / (exposure @ weights).clip(1e-9) @ exposure
    denominators = expected + WEIGHT_PSEUDOCOUNT / PRIOR_WEIGHTS
    weights = (slot_counts + WEIGHT_PSEUDOCOUNT) / denominators
    for lags in (slice(1, 1 + LAG_COUNT), slice(1 + LAG_COUNT, BACKGROUND_SLOT)):
        fit = isotonic_regression(weights[lags], weights=denominators[lags], increasing=False)
        weights[lags] = fit.x
    # The rates absorb a common factor.
    for slots in (slice(BACKGROUND_SLOT), slice(BACKGROUND_SLOT, None)):
        weights[slots] /= weights[slots].max()
    return weights


def _build_indicator(groups: np.ndarray) -> sparse.csr_array:
    return sparse.eye_array(groups.max() + 1, format="csr")[groups]


def get_entries(matrix: sparse.csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the entries at the given coordinates, as a dense vector."""
    if np.prod(matrix.shape) <= 20 * len(rows):  # Faster, and still linear in memory.
        return matrix.toarray()[rows, columns]
    matrix.sum_duplicates()  # Sorted indices allow a binary search.
    return matrix[rows, columns] if len(rows) else np.zeros(0)
