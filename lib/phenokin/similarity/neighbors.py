"""Nearest-neighbor search in bounded memory, with ties independent of row order."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal

import numpy as np
from scipy import sparse

Vectors = Any  # patients x dimensions: a NumPy array or a SciPy CSR array
Metric = Literal["euclidean", "inner"]

BLOCK_CELLS = 2**23  # maximum number of query-reference scores in memory
_SEGMENTS_PER_NEIGHBOR = 8  # segments of the references per requested neighbor
_TIE_TOLERANCE = 1e-13  # costs this close, relative to their terms, differ by rounding alone
# With fewer references or queries, or more neighbors, clustering saves no time.
MIN_APPROXIMATE_REFERENCES, MIN_APPROXIMATE_QUERIES = 20_000, 2_000
_MIN_REFERENCES_PER_NEIGHBOR = 50
# The sample's standard error is about 0.004, so all queries' recall is above 0.95.
_SAMPLE_RECALL, _SAMPLE_SIZE = 0.97, 400
_MAX_PROBED_FRACTION = 0.25  # Scanning more of the clusters is slower than the exact search.
_APPROXIMATE_BLOCK_PAIRS = 2**16


class NeighborIndex:
    """Rank references by a cost: the squared distance, or the negative inner product.

    One single-precision matrix product screens every reference. Its rounding depends on the
    shape of the batch, so each reference within the error bound of the k-th is scored again on
    its own, in double precision. A query's result is thus independent of its batch.

    With many references and many queries, faiss screens only each query's nearest clusters. Their
    number is raised until a sample of the queries finds 97% of its exact neighbors, and if that
    takes too many, the search stays exact. Reported costs are always exact.

    Parameters
    ----------
    references : array or CSR array of shape (n_references, n_dimensions)
    metric : {"euclidean", "inner"}
    tie_ranks : array of shape (n_references,)
        Among references of equal cost, the lowest rank comes first.

    Examples
    --------
    >>> index = NeighborIndex(np.array([[0.0], [2.0], [5.0]]), "euclidean", np.array([1, 0, 2]))
    >>> index.find_nearest(np.array([[1.0]]), 3)
    (array([[ 1.,  1., 16.]]), array([[1, 0, 2]]))
    """

    def __init__(self, references: Vectors, metric: Metric, tie_ranks: np.ndarray) -> None:
        self._references, self._metric, self._tie_ranks = references, metric, tie_ranks
        self._references_float32 = references.astype(np.float32, copy=False)
        squared_norms = sum_rows(references * references)
        self._max_norm = float(np.sqrt(squared_norms.max()))
        # |q - x|^2 / 2 = |x|^2 / 2 - q.x + a constant of the query, so one product ranks both.
        self._offsets = (squared_norms / 2 * (metric == "euclidean")).astype(np.float32)
        self._max_offset = self._offsets.max()
        max_nonzeros = np.diff(references.indptr).max() if sparse.issparse(references) else None
        self._n_terms = int(references.shape[1] if max_nonzeros is None else max_nonzeros)

    def find_nearest(self, queries: Vectors, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the costs and indices of each query's k lowest-cost references, in order."""
        return self._collect_nearest(queries, k, self._choose_probe_count(queries, k))

    def _collect_nearest(
        self, queries: Vectors, k: int, n_probes: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        costs = np.empty((queries.shape[0], k))
        indices = np.empty((queries.shape[0], k), dtype=np.intp)
        blocks = self._iterate_candidates(queries, k, n_probes)
        for block, _, columns, candidate_costs, starts in blocks:
            first_k = starts[:, None] + np.arange(k)
            costs[block], indices[block] = candidate_costs[first_k], columns[first_k]
        return costs, indices

    def find_nearest_excluding_self(
        self, queries: Vectors, k: int, own_rows: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `find_nearest` without each query's own reference: `own_rows[i]`, or else i."""
        costs, indices = self.find_nearest(queries, min(k + 1, self._references.shape[0]))
        is_self = indices == (np.arange(len(indices)) if own_rows is None else own_rows)[:, None]
        others = np.argsort(is_self, axis=1, kind="stable")[:, :k]
        return np.take_along_axis(costs, others, 1), np.take_along_axis(indices, others, 1)

    def compute_votes(
        self, queries: Vectors, k: int, labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each class's share of k votes, and the winning class, for labels 0, 1, ...

        References tied at the k-th cost share the remaining votes equally. A tied vote goes to the
        class whose references have the lowest total cost, and then to the lowest label.
        """
        n_classes = labels.max() + 1
        shares = np.empty((queries.shape[0], n_classes))
        winners = np.empty(queries.shape[0], dtype=np.intp)
        blocks = self._iterate_candidates(queries, k, self._choose_probe_count(queries, k))
        for block, rows, columns, costs, starts in blocks:
            cost_gaps = costs[starts + k - 1][rows] - costs
            cells, size = rows * n_classes + labels[columns], len(starts) * n_classes
            closer_counts, tied_counts, total_gaps = (
                np.bincount(cells, weights, size).reshape(-1, n_classes)
                for weights in (cost_gaps > 0, cost_gaps == 0, cost_gaps)
            )
            n_tied = tied_counts.sum(axis=1, keepdims=True)
            # Scaled by n_tied, the votes are integers, so ties are detected exactly.
            votes = closer_counts * n_tied + tied_counts * (
                k - closer_counts.sum(axis=1, keepdims=True)
            )
            shares[block] = votes / (k * n_tied)
            is_maximum = votes == votes.max(axis=1, keepdims=True)
            winners[block] = np.where(is_maximum, total_gaps, -1).argmax(axis=1)
        return shares, winners

    def _choose_probe_count(self, queries: Vectors, k: int) -> int | None:
        """Return the number of clusters that each query scans, or None for the exact search."""
        n_queries, n_references = queries.shape[0], self._references.shape[0]
        min_references = max(MIN_APPROXIMATE_REFERENCES, _MIN_REFERENCES_PER_NEIGHBOR * k)
        if n_queries < MIN_APPROXIMATE_QUERIES or n_references < min_references:
            return None
        sample = queries[np.linspace(0, n_queries - 1, _SAMPLE_SIZE).astype(int)]

        def find_costs(n_probes: int | None) -> np.ndarray:
            return self._collect_nearest(sample, k, n_probes)[0]

        # The nearest may be the query itself, which is always found and is then discarded.
        limits, n_probes, counted = find_costs(None)[:, -1:], 4, slice(min(1, k - 1), k)
        limits += _TIE_TOLERANCE * abs(limits)
        while n_probes <= _MAX_PROBED_FRACTION * self._clusters.n_clusters:
            if (find_costs(n_probes)[:, counted] <= limits).mean() >= _SAMPLE_RECALL:
                return n_probes
            n_probes += n_probes // 3
        return None

    @cached_property
    def _clusters(self) -> Any:
        from phenokin.similarity.approximate_search import ClusterIndex

        return ClusterIndex(self._references, self._metric == "inner", self._tie_ranks)

    def _iterate_candidates(
        self, queries: Vectors, k: int, n_probes: int | None
    ) -> Iterator[tuple[np.ndarray, ...]]:
        """For each block of queries, yield every pair up to the k-th cost, ties included.

        Each item is the block's query indices; the pairs' rows, columns and costs, sorted by row,
        cost and tie rank; and the index of each row's first pair.
        """
        batch_size = BLOCK_CELLS // max(self._references.shape)
        batch_size = max(1, batch_size if n_probes is None else _APPROXIMATE_BLOCK_PAIRS // k)
        query_order = np.arange(queries.shape[0])
        if n_probes is not None:
            query_order = self._clusters.sort_queries(queries)
        for start in range(0, len(query_order), batch_size):
            block = query_order[start : start + batch_size]
            batch = queries[block].astype(np.float64)
            magnitude = np.sqrt(sum_rows(batch * batch)) * self._max_norm + self._max_offset
            if n_probes is None:
                rows, columns = self._screen_candidates(batch, k, magnitude)
            else:
                rows, columns = self._clusters.find_candidates(batch, k, n_probes)
            costs = self._compute_exact_costs(batch, rows, columns)

            row_range = np.arange(batch.shape[0])
            kth_costs = costs[np.lexsort((costs, rows))[np.searchsorted(rows, row_range) + k - 1]][
                rows
            ]
            costs = np.where(
                abs(costs - kth_costs) <= _TIE_TOLERANCE * magnitude[rows], kth_costs, costs
            )
            order = np.lexsort((self._tie_ranks[columns], costs, rows))
            order = order[(costs <= kth_costs)[order]]
            rows = rows[order]
            yield block, rows, columns[order], costs[order], np.searchsorted(rows, row_range)

    def _screen_candidates(
        self, batch: Vectors, k: int, magnitude: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Return the rows and columns of a superset of each query's k best pairs, using float32."""
        batch_float32 = batch.astype(np.float32)
        if sparse.issparse(batch_float32):
            products = (self._references_float32 @ batch_float32.T.toarray(order="C")).T
        else:
            products = batch_float32 @ self._references_float32.T
        scores = np.ascontiguousarray(products)
        np.subtract(self._offsets, scores, out=scores)
        # Twice the worst rounding error of a sum of n products (Higham 2002, section 3.1).
        error_bounds = (self._n_terms + 8) * np.finfo(np.float32).eps * magnitude
        # The k-th smallest segment minimum bounds the k-th score from above, and is cheaper.
        segment_starts = np.arange(
            0, scores.shape[1], max(1, scores.shape[1] // (_SEGMENTS_PER_NEIGHBOR * k))
        )
        minima = np.minimum.reduceat(scores, segment_starts, axis=1)
        limits = (np.partition(minima, k - 1, axis=1)[:, k - 1] + error_bounds).astype(np.float32)
        return np.divmod(np.flatnonzero(scores <= limits[:, None]), scores.shape[1])

    def _compute_exact_costs(
        self, batch: Vectors, rows: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        costs = np.empty(len(rows))
        batch_size = max(1, BLOCK_CELLS // 32 // max(1, self._n_terms))
        for start in range(0, len(rows), batch_size):
            pairs = slice(start, start + batch_size)
            references = self._references[columns[pairs]]
            costs[pairs] = compute_paired_costs(batch[rows[pairs]], references, self._metric)
        return costs


def compute_paired_costs(queries: Vectors, references: Vectors, metric: Metric) -> np.ndarray:
    """Return the cost of each query to the reference in the same row, in double precision."""
    queries = queries.astype(np.float64, copy=False)
    if metric == "inner":
        return -sum_rows(queries * references)
    difference = queries - references
    return sum_rows(difference * difference)


def sum_rows(vectors: Vectors) -> np.ndarray:
    """Sum each row of a dense or sparse array in double precision."""
    return np.asarray(vectors.sum(axis=1, dtype=np.float64))
