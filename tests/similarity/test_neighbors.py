import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.neighbors import KNeighborsClassifier

from phenokin.similarity import neighbors
from phenokin.similarity.neighbors import NeighborIndex


def compute_naive_costs(queries, references, metric):
    if metric == "inner":
        return -queries @ references.T
    return ((queries[:, None] - references[None]) ** 2).sum(axis=2)


@pytest.mark.parametrize("metric", ["euclidean", "inner"])
@pytest.mark.parametrize("array_type", [np.asarray, sparse.csr_array])
@given(seed=st.integers(0, 999), k=st.integers(1, 30), dimensions=st.integers(1, 6))
def test_search_equals_a_full_sort_on_counts_that_tie(metric, array_type, seed, k, dimensions):
    rng = np.random.default_rng(seed)
    references, queries = (rng.poisson(0.6, (n, dimensions)).astype(float) for n in (30, 9))
    ranks = rng.permutation(30)
    costs, indices = NeighborIndex(array_type(references), metric, ranks).find_nearest(
        array_type(queries), k
    )

    expected = compute_naive_costs(queries, references, metric)
    order = np.array([np.lexsort((ranks, row))[:k] for row in expected])
    np.testing.assert_array_equal(indices, order)
    np.testing.assert_array_equal(costs, np.take_along_axis(expected, order, 1))


def test_search_ranks_differences_below_float32_precision():
    rng = np.random.default_rng(0)
    references, queries = 1000 + rng.normal(size=(300, 20)) / 10, 1000 + rng.normal(size=(20, 20))
    _, indices = NeighborIndex(references, "euclidean", np.arange(300)).find_nearest(queries, 5)
    expected = compute_naive_costs(queries, references, "euclidean").argsort()[:, :5]
    np.testing.assert_array_equal(indices, expected)


def test_search_is_bitwise_independent_of_batch(monkeypatch):
    rng = np.random.default_rng(0)
    references, queries = rng.normal(size=(200, 33)), rng.normal(size=(40, 33))
    index = NeighborIndex(references, "inner", np.arange(200))
    batched = index.find_nearest(queries, 7)
    for block_cells in (1, 1500):
        monkeypatch.setattr(neighbors, "BLOCK_CELLS", block_cells)
        np.testing.assert_array_equal(index.find_nearest(queries, 7), batched)


def test_vote_equals_scikit_learn_without_ties():
    rng = np.random.default_rng(0)
    references, queries, labels = (
        rng.normal(size=(90, 4)),
        rng.normal(size=(50, 4)),
        np.arange(90) % 3,
    )
    shares, _ = NeighborIndex(references, "euclidean", np.arange(90)).compute_votes(
        queries, 5, labels
    )
    expected = KNeighborsClassifier(5).fit(references, labels).predict_proba(queries)
    np.testing.assert_allclose(shares, expected)


def compute_vote(coordinates, labels, k):
    index = NeighborIndex(np.array(coordinates)[:, None], "euclidean", np.arange(len(coordinates)))
    shares, winners = index.compute_votes(np.zeros((1, 1)), k, np.array(labels))
    return shares[0].tolist(), winners[0]


def test_references_tied_at_kth_cost_share_votes():
    shares, winner = compute_vote([1.0, 2, 2, -2, -2, 9], [0, 1, 1, 1, 0, 0], k=3)
    assert shares == pytest.approx([(1 + 2 / 4) / 3, (2 * 3 / 4) / 3])
    assert winner == 0


def test_vote_treats_rounding_difference_as_tie():
    assert compute_vote([0.1 + 0.2, 0.3], [0, 1], k=1)[0] == [0.5, 0.5]


@pytest.mark.parametrize("nearer", [0, 1])
def test_tied_vote_goes_to_nearer_class(nearer):
    assert compute_vote([1.0, 2, 3, 4], [nearer, nearer, 1 - nearer, 1 - nearer], k=4)[1] == nearer


def test_search_excludes_self_among_duplicates():
    references = np.zeros((6, 2))
    _, indices = NeighborIndex(references, "euclidean", np.arange(6)).find_nearest_excluding_self(
        references, 2
    )
    assert indices.tolist() == [[1, 2], [0, 2], [0, 1], [0, 1], [0, 1], [0, 1]]


def test_search_memory_is_bounded():
    rng = np.random.default_rng(0)
    index = NeighborIndex(rng.normal(size=(20_000, 4)), "euclidean", np.arange(20_000))
    tracemalloc.start()
    index.find_nearest(rng.normal(size=(3000, 4)), 10)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20_000 * 3000 * 4 / 5
