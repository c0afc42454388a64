from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats
from sklearn.metrics import roc_auc_score

from phenokin import CountTensor, InputError, Limestone
from phenokin.phenotyping import evaluation
from phenokin.phenotyping.compare import agreement, factors_of_table, match, match_fits
from phenokin.phenotyping.perturbation import (
    permute_tensor,
    perturb_tensor,
    sample_rank_one_tensor,
)
from support.planted import make_planted_tensor

COUNTS, PLANTED = make_planted_tensor((600, 12, 20), 4)
TENSOR = CountTensor(COUNTS)
TRAIN, TEST = np.arange(300), np.arange(300, 600)


@given(st.integers(0, 1000))
def test_match_is_optimal_and_greedy_match_takes_best_pair(seed):
    rng = np.random.default_rng(seed)
    first, second = ({mode: rng.random((5, 4)) ** 4 for mode in "ab"} for _ in range(2))

    def compute_congruence(r, s):
        pairs = [(first[mode][:, r], second[mode][:, s]) for mode in "ab"]
        return np.prod([a @ b / np.sqrt((a @ a) * (b @ b)) for a, b in pairs])

    best = max(
        sum(map(compute_congruence, range(4), order, strict=True))
        for order in permutations(range(4))
    )
    assert match(first, second)["product"].sum() == pytest.approx(best)
    greedy = match(first, second, greedy=True)
    assert sorted(greedy["partner"]) == [0, 1, 2, 3]
    assert greedy["product"].max() == pytest.approx(
        max(compute_congruence(*p) for p in np.ndindex(4, 4))
    )


def test_match_breaks_ties_by_weight():
    duplicates = {"a": np.ones((3, 2))}
    pairs = match(duplicates, duplicates, greedy=True, weights=(np.array([9, 1]), np.array([1, 9])))
    assert pairs["partner"].tolist() == [1, 0]


def test_match_fits_and_factors_of_table_round_trip_and_refuse_other_axes():
    model = Limestone(4, threshold=0, solver="cp-apr", max_iter=5, random_state=0).fit(TENSOR)
    np.testing.assert_allclose(match_fits(model, model, greedy=True).drop(columns="partner"), 1)
    for mode, factor in factors_of_table(model.phenotypes_, model.axes_).items():
        np.testing.assert_allclose(factor, model.code_factors_[mode])
    other = Limestone(4, solver="cp-apr", max_iter=1).fit(COUNTS.toarray()[:, 1:])
    with pytest.raises(InputError, match="different codes"):
        agreement([model, other])


def test_perturb_tensor_adds_poisson_noise_to_share_of_nonzeros():
    before = COUNTS.toarray()
    added = perturb_tensor(TENSOR, 0.5).counts.toarray() - before
    assert added.min() == 0 and not added[before == 0].any()
    assert added.sum() / TENSOR.nnz == pytest.approx(0.5 * 2, rel=0.06)
    assert np.count_nonzero(added) / TENSOR.nnz == pytest.approx(0.5 * (1 - np.exp(-2)), rel=0.04)
    assert np.array_equal(TENSOR.counts.toarray(), before)


def test_perturb_tensor_subtractive_replaces_negative_cell_with_zero_cell():
    before = (COUNTS.toarray() > 0).astype(int)
    after = perturb_tensor(CountTensor(before), 1, subtractive=True).counts.toarray()
    below_zero = 0.5 * (1 - 3 * np.exp(-2))  # P(noise is subtracted and is at least 2)
    assert after[before == 0].sum() / before.sum() == pytest.approx(below_zero * 2, rel=0.1)
    assert perturb_tensor(CountTensor(np.ones((3, 3, 3))), 1, subtractive=True).counts.min() == 0


@pytest.mark.parametrize(
    "features",
    [
        lambda tensor: evaluation.compute_pca_features(tensor, TRAIN, 4, 0).features,
        lambda tensor: evaluation.compute_nmf_features(tensor, TRAIN, 4, 0).components,
        lambda tensor: evaluation.compute_code_nmf_features(tensor, TRAIN, 4, 0),
        lambda tensor: evaluation.compute_least_squares_cp_features(
            evaluation.select_frequent_codes(tensor, TRAIN, 8), TRAIN, 4, 0
        ),
    ],
    ids=["PCA", "NMF", "NMF of codes", "least-squares CP"],
)
def test_features_do_not_depend_on_test_patients(features):
    changed = COUNTS.toarray()
    changed[TEST] *= np.arange(1, 21)
    np.testing.assert_allclose(
        features(CountTensor(changed))[:300], features(TENSOR)[:300], atol=0.02
    )


def test_held_out_auc_detects_planted_label_and_not_permuted_label():
    labels = (PLANTED[0][:, 1] > 0).astype(int)
    permuted_labels = np.random.default_rng(0).permutation(labels)
    feature_sets = pd.Series(
        {
            "raw": evaluation.compute_raw_features(TENSOR),
            "PCA": evaluation.compute_pca_features(TENSOR, TRAIN, 4, 0).features,
            "NMF": evaluation.compute_nmf_features(TENSOR, TRAIN, 4, 0).features,
            "NMF of codes": evaluation.compute_code_nmf_features(TENSOR, TRAIN, 4, 0),
            "CP": evaluation.compute_least_squares_cp_features(TENSOR, TRAIN, 4, 0),
        }
    )
    baseline_auc = evaluation.compute_held_out_auc(
        evaluation.compute_order_totals(TENSOR), labels, TRAIN, TEST
    )
    for features in feature_sets:
        assert evaluation.compute_held_out_auc(features, labels, TRAIN, TEST) > max(
            baseline_auc, 0.9
        )
        assert evaluation.compute_held_out_auc(features, permuted_labels, TRAIN, TEST) < 0.62


@settings(max_examples=20)
@given(st.integers(0, 1000), st.sampled_from([(30, 8), (30, 5, 6)]))
def test_permute_tensor_keeps_patient_totals_of_fractional_and_coupled_counts(seed, shape):
    rng = np.random.default_rng(seed)
    counts, labs = (rng.random(size) * (rng.random(size) < 0.3) for size in (shape, (30, 9)))
    tensor = CountTensor(counts, coupled={"lab": labs})
    permuted = permute_tensor(tensor, seed)
    for mode in tensor.all_axes:
        before, after = (x.marginal(mode).toarray() for x in (tensor, permuted))
        np.testing.assert_allclose(after.sum(axis=1), before.sum(axis=1))
        assert not np.allclose(after, before)


@pytest.mark.parametrize("make_null", [permute_tensor, sample_rank_one_tensor])
def test_null_tensor_keeps_code_frequencies_and_removes_their_association(make_null):
    tensor = CountTensor((COUNTS.toarray() > 0) * 1)
    before, after = (x.counts.toarray().sum(axis=0) for x in (tensor, make_null(tensor)))
    for axis in 0, 1:
        assert np.corrcoef(before.sum(axis), after.sum(axis))[0, 1] > 0.98
    assert stats.chi2_contingency(before).pvalue < 1e-9
    assert stats.chi2_contingency(after).pvalue > 0.01


def test_boosted_trees_learn_interaction_that_regression_cannot(monkeypatch):
    monkeypatch.setattr(evaluation, "MAX_TREE_ROWS", 250)  # Samples rows, and predicts in batches.
    rng = np.random.default_rng(0)
    features = rng.integers(2, size=(600, 4))
    labels = features[:, 0] ^ features[:, 1]

    def compute_auc(predict, labels):
        probabilities = predict(sparse.csr_array(features * 1.0), labels, TRAIN, TEST)
        return roc_auc_score(labels[TEST], probabilities)

    assert compute_auc(evaluation.predict_with_boosted_trees, labels) > 0.99
    assert compute_auc(evaluation.predict_with_regression, labels) < 0.6
    assert compute_auc(evaluation.predict_with_boosted_trees, rng.permutation(labels)) < 0.6


@pytest.mark.parametrize("seed", range(8))
def test_regression_finds_signal_with_few_cases(seed):
    rng = np.random.default_rng(seed)
    labels = (np.arange(6000) % 100 == 0).astype(int)
    features = rng.normal(size=(6000, 10))
    features[:, 0] += 1.5 * labels
    assert evaluation.compute_held_out_auc(features, labels, *np.split(np.arange(6000), 2)) > 0.7
