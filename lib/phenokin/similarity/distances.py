"""The distances between patient vectors, and the neighbor search under any of them."""

from collections.abc import Mapping

import numpy as np
from scipy.special import expit

from phenokin.similarity.neighbors import Metric, NeighborIndex, Vectors, compute_paired_costs


class Distance:
    """A distance, expressed as an increasing function of one of `NeighborIndex`'s costs."""

    metric: Metric

    def map_vectors(self, vectors: Vectors, *, as_query: bool) -> Vectors:
        """Return the vectors that `metric` compares, for queries or for references."""
        return vectors

    def convert_costs(self, costs: np.ndarray) -> np.ndarray:
        """Convert costs (squared distances, or negative inner products) to distances."""
        raise NotImplementedError

    def apply_bilinear_form(self, vectors: np.ndarray) -> np.ndarray:
        """Return ``M h`` for each row h, where ``h_i' M h_j`` is the negative cost's cross term."""
        raise NotImplementedError

    def compute_paired(self, first: Vectors, second: Vectors) -> np.ndarray:
        """Return the distance from each row of `first` to the same row of `second`."""
        queries = self.map_vectors(first, as_query=True)
        references = self.map_vectors(second, as_query=False)
        return self.convert_costs(compute_paired_costs(queries, references, self.metric))


class EuclideanDistance(Distance):
    """``|h_i - h_j|``."""

    metric = "euclidean"

    def convert_costs(self, costs: np.ndarray) -> np.ndarray:
        return np.sqrt(costs)

    def apply_bilinear_form(self, vectors: np.ndarray) -> np.ndarray:
        return 2 * vectors


class CosineDistance(Distance):
    """``1 - h_i' h_j``, for vectors of norm one or zero."""

    metric = "inner"

    def convert_costs(self, costs: np.ndarray) -> np.ndarray:
        return np.maximum(1 + costs, 0)


class SoftmaxDistance(Distance):
    """One minus the probability that a pair shares a class, under `SoftmaxCNN`'s `weights`."""

    metric = "inner"

    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        self._weights = weights

    def map_vectors(self, vectors: np.ndarray, *, as_query: bool) -> np.ndarray:
        # The inner product of (L g_i, unary_i, 1) and (L g_j, 1, unary_j) is the pair's log-odds.
        weights = self._weights
        standardized = (vectors.astype(np.float64) - weights["centre"]) / weights["scale"]
        unary = standardized @ weights["popularity"] + weights["pair_bias"] / 2
        extra_columns = (unary, np.ones_like(unary)) if as_query else (np.ones_like(unary), unary)
        return np.column_stack([standardized @ weights["matching"].T, *extra_columns])

    def convert_costs(self, costs: np.ndarray) -> np.ndarray:
        return expit(costs)

    def apply_bilinear_form(self, vectors: np.ndarray) -> np.ndarray:
        matching = self._weights["matching"].astype(np.float64) / self._weights["scale"]
        return vectors @ matching.T @ matching


class NeighborSearch:
    """Find the nearest reference patients under a `Distance`.

    Parameters
    ----------
    distance : Distance
    references : array or CSR array of shape (n_references, n_dimensions)
    tie_ranks : array of shape (n_references,)
        Among references at equal distance, the lowest rank comes first.

    Examples
    --------
    >>> search = NeighborSearch(EuclideanDistance(), np.array([[0.0], [5.0]]), np.arange(2))
    >>> search.find_nearest(np.array([[3.0]]), 2)
    (array([[2., 3.]]), array([[1, 0]]))
    """

    def __init__(self, distance: Distance, references: Vectors, tie_ranks: np.ndarray) -> None:
        self._distance, self._references = distance, references
        mapped = distance.map_vectors(references, as_query=False)
        self._index = NeighborIndex(mapped, distance.metric, tie_ranks)

    def find_nearest(
        self, queries: Vectors | None, k: int, own_rows: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the distances and indices of the k nearest references, both (n_queries, k).

        If `queries` is None, each reference is a query and is excluded from its own result.
        Otherwise `own_rows` may give the reference that each query excludes, or -1 for none.
        """
        vectors = self._references if queries is None else queries
        mapped = self._distance.map_vectors(vectors, as_query=True)
        if queries is None or own_rows is not None:
            costs, indices = self._index.find_nearest_excluding_self(mapped, k, own_rows)
        else:
            costs, indices = self._index.find_nearest(mapped, k)
        return self._distance.convert_costs(costs), indices

    def compute_votes(
        self, queries: Vectors, k: int, labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `NeighborIndex.compute_votes` for the k nearest references, or all if fewer."""
        mapped = self._distance.map_vectors(queries, as_query=True)
        return self._index.compute_votes(mapped, min(k, len(labels)), labels)
