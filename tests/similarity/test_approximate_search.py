import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from phenokin.similarity import neighbors
from phenokin.similarity.neighbors import NeighborIndex

SIZE, K = 8_000, 5


@pytest.fixture(autouse=True)
def lower_thresholds(monkeypatch):
    monkeypatch.setattr(neighbors, "MIN_APPROXIMATE_REFERENCES", SIZE)
    monkeypatch.setattr(neighbors, "MIN_APPROXIMATE_QUERIES", 600)


@pytest.fixture(scope="module")
def vectors():
    """Return points near a 4-dimensional subspace, of which a tenth are one point."""
    rng = np.random.default_rng(0)
    points = rng.normal(size=(SIZE, 4)) @ rng.normal(size=(4, 12))
    points[::10] = points[0]
    return points / np.linalg.norm(points, axis=1, keepdims=True)


@pytest.mark.parametrize(
    "metric, convert",
    [("euclidean", np.asarray), ("inner", np.asarray), ("euclidean", sparse.csr_array)],
)
def test_approximate_search_has_high_recall_and_exact_costs(vectors, metric, convert):
    index, queries = NeighborIndex(convert(vectors), metric, np.arange(SIZE)), vectors[:600]
    assert index._choose_probe_count(convert(queries), K) is not None
    costs, indices = index.find_nearest(convert(queries), K)
    expected = cdist(queries, vectors, "sqeuclidean") if metric != "inner" else -queries @ vectors.T
    assert np.allclose(costs, np.take_along_axis(expected, indices, 1))
    assert (costs <= np.partition(expected, K - 1)[:, [K - 1]] + 1e-9).mean() >= 0.95
    assert (np.diff(np.sort(indices)) > 0).all()


def test_approximate_search_does_not_depend_on_row_order(vectors):
    order, labels = np.random.default_rng(1).permutation(SIZE), (vectors[:, 0] > 0).astype(int)
    first = NeighborIndex(vectors, "euclidean", np.arange(SIZE))
    second = NeighborIndex(vectors[order], "euclidean", order)
    queries = vectors[:600]
    assert np.array_equal(
        first.find_nearest(queries, K)[1], order[second.find_nearest(queries, K)[1]]
    )
    shares, winners = first.compute_votes(queries, K, labels)
    assert np.array_equal(shares, second.compute_votes(queries, K, labels[order])[0])
    assert (winners == labels[:600]).mean() > 0.95


def test_search_stays_exact_without_clusters_or_with_few_queries(vectors):
    noise = np.random.default_rng(0).normal(size=(SIZE, 64))
    for references, query_count in (noise, 600), (vectors, 599), (np.ones((SIZE, 2)), 600):
        index = NeighborIndex(references, "euclidean", np.arange(SIZE))
        assert index._choose_probe_count(references[:query_count], K) is None
