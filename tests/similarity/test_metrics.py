from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy
from sklearn.metrics import multilabel_confusion_matrix, precision_recall_fscore_support

from phenokin.errors import InputError
from phenokin.similarity.metrics import (
    clustering_scores,
    confusion_matrix,
    prediction_scores,
    retrieval_scores,
)
from phenokin.similarity.published import TABLE_2, TABLE_3, TABLE_4
from phenokin.similarity.splits import paper_split

label_pairs = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=4).filter(
    lambda pairs: len({truth for truth, _ in pairs}) > 1
)


@pytest.mark.parametrize("method", TABLE_2.index)
def test_table_3_reproduces_table_2(method):
    scores = prediction_scores(TABLE_3[method])
    np.testing.assert_allclose(scores[TABLE_2.columns], TABLE_2.loc[method], atol=1e-4, rtol=0)


def test_printed_formulas_differ_from_table_2():
    scores = prediction_scores(TABLE_3["Euclidean"])
    assert scores[["printed accuracy", "printed F1"]].round(4).tolist() == [0.7107, 0.5823]


def test_table_3_transcription_has_equal_row_sums():
    """Check the transcription of the paper's constants. This tests no library logic."""
    assert [m.sum(axis=1).tolist() for m in TABLE_3.values()] == [[483, 517, 431]] * 9


@given(label_pairs)
def test_prediction_scores_agree_with_scikit_learn(pairs):
    truth, predicted = np.array(pairs).T
    scores = prediction_scores(confusion_matrix(truth, predicted))
    precision, recall, f1, _ = precision_recall_fscore_support(
        truth, predicted, average="macro", zero_division=0
    )
    one_against_rest = multilabel_confusion_matrix(truth, predicted).trace(axis1=1, axis2=2)
    expected = [np.mean(truth == predicted), recall, precision, f1]
    np.testing.assert_allclose(scores.iloc[:5], [*expected, one_against_rest.mean() / len(pairs)])


@given(label_pairs)
def test_clustering_scores_follow_the_papers_formulas(pairs):
    truth, clusters = np.array(pairs).T
    joint = np.histogram2d(truth, clusters, bins=np.arange(5))[0]
    entropies = entropy(joint.sum(axis=0)) + entropy(joint.sum(axis=1))
    expected = {
        "Rand": np.mean([(a[0] == b[0]) == (a[1] == b[1]) for a, b in combinations(pairs, 2)]),
        "purity": sum(np.bincount(truth[clusters == c]).max() for c in set(clusters)) / len(pairs),
        "NMI": (entropies - entropy(joint.ravel())) / (entropies / 2),
    }
    assert clustering_scores(truth, clusters)[list(expected)].to_dict() == pytest.approx(expected)


def test_random_clusters_beat_three_rows_of_table_4_until_adjusted():
    truth = np.repeat([0, 1, 2], [483, 517, 431])
    scores = clustering_scores(truth, np.random.default_rng(0).integers(3, size=len(truth)))
    assert (TABLE_4["Rand"] < scores["Rand"]).sum() == 3
    assert abs(scores["adjusted Rand"]) < 0.01


def test_retrieval_scores_count_distinct_neighbors():
    truth, train = ["a", "a", "b"], ["a", "a", "a", "a", "b", "b"]
    assert retrieval_scores(truth, train, [[0, 1], [2, 3], [4, 5]]).tolist() == [1, 6]
    assert retrieval_scores(truth, train, [[0, 1], [0, 1], [0, 1]]).tolist() == [2 / 3, 2]


@pytest.mark.parametrize(
    "call",
    [
        lambda: confusion_matrix([0, 1], [0]),
        lambda: clustering_scores([], []),
        lambda: retrieval_scores([0, 1], [0, 1], [0, 1]),
        lambda: prediction_scores([[1, 2, 3]]),
        lambda: prediction_scores([[0, 0], [0, 0]]),
    ],
)
def test_metrics_reject_wrong_shapes(call):
    with pytest.raises(InputError, match="shape"):
        call()


@given(st.lists(st.integers(3, 200), min_size=1, max_size=10), st.integers(0, 99))
def test_paper_split_is_stratified_partition(sizes, seed):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    subsets = paper_split(labels, seed)
    np.testing.assert_array_equal(np.sort(np.concatenate(subsets)), np.arange(len(labels)))
    for subset, fraction in zip(subsets, (0.75, 0.10, 0.15), strict=True):
        class_counts = np.bincount(labels[subset], minlength=len(sizes))
        assert class_counts.min() >= 1
        assert abs(class_counts - fraction * np.array(sizes)).max() < 1.3


def test_paper_split_depends_on_seed_not_class_names():
    labels = np.arange(200) % 2
    test = paper_split(labels, 0)[2].tolist()
    assert test == paper_split(np.where(labels, "a", "b"), 0)[2].tolist()
    assert test != paper_split(labels, 1)[2].tolist()


def test_paper_split_names_class_that_is_too_small():
    with pytest.raises(InputError, match="'gout'"):
        paper_split(["asthma"] * 9 + ["gout"] * 2)
