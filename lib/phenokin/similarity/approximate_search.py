"""Candidate neighbors from faiss's inverted file: only the clusters nearest a query are scanned."""

from math import ceil, sqrt
from typing import Any

import faiss
import numpy as np
import pandas as pd
from scipy import sparse

from phenokin.similarity.sequences import compute_offsets, concatenate_ranges

_VECTORS_PER_CLUSTER, _N_REGIONS = 128, 512
# Sparse or longer vectors are projected at random, and more candidates are taken for the error.
_MAX_DIMENSIONS, _PROJECTED_DIMENSIONS, _PROJECTED_CANDIDATE_FACTOR = 256, 128, 4
_MAX_TIED_CANDIDATES = 64  # Of identical references, this many are candidates, or k if more.


class ClusterIndex:
    """Propose a superset of nearly all of each query's nearest references.

    The clusters depend on neither row order nor a global seed.

    Parameters
    ----------
    references : array or CSR array of shape (n_references, n_dimensions)
    is_inner_product : bool
        Whether the nearest reference has the largest inner product, or the least distance.
    tie_ranks : array of shape (n_references,)
    """

    def __init__(self, references: Any, is_inner_product: bool, tie_ranks: np.ndarray) -> None:
        self._projection, self._is_inner_product = None, is_inner_product
        if sparse.issparse(references) or references.shape[1] > _MAX_DIMENSIONS:
            shape = references.shape[1], _PROJECTED_DIMENSIONS
            self._projection = np.random.default_rng(0).standard_normal(shape, np.float32)
            self._projection /= np.float32(sqrt(_PROJECTED_DIMENSIONS))
        vectors = self._convert_vectors(references)
        if is_inner_product:
            # With every reference at one norm, the largest product is at the least distance.
            squared_norms = np.asarray((references * references).sum(axis=1))
            vectors[:, -1] = np.sqrt(squared_norms.max() - squared_norms)

        # Identical records are common, and would form clusters too large to scan.
        rows = np.argsort(tie_ranks)
        hashes = pd.util.hash_pandas_object(pd.DataFrame(vectors), index=False).to_numpy()
        groups, _ = pd.factorize(hashes[rows])
        self._members = rows[np.argsort(groups, kind="stable")]
        self._group_starts = compute_offsets(np.bincount(groups))
        vectors = vectors[self._members[self._group_starts[:-1]]]

        self.n_clusters = ceil(min(len(vectors) / _VECTORS_PER_CLUSTER, 8 * sqrt(len(vectors))))
        n_dimensions = vectors.shape[1]
        self._index = faiss.IndexIVFFlat(
            faiss.IndexFlatL2(n_dimensions), n_dimensions, self.n_clusters
        )
        clustering = self._index.cp
        clustering.niter = 5
        clustering.min_points_per_centroid, clustering.max_points_per_centroid = 1, 24
        self._index.train(vectors)
        self._index.add(vectors)

    def sort_queries(self, queries: Any) -> np.ndarray:
        """Return an order in which consecutive queries scan clusters that are still in cache."""
        centroids = self._index.quantizer.reconstruct_n(0, min(self.n_clusters, _N_REGIONS))
        return np.argsort(faiss.knn(self._convert_vectors(queries), centroids, 1)[1].ravel())

    def find_candidates(self, queries: Any, k: int, n_probes: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows and columns of at least k pairs for each query, sorted by row."""
        vectors = self._convert_vectors(queries)
        factor = 1 if self._projection is None else _PROJECTED_CANDIDATE_FACTOR
        n_groups = min(factor * k, self._index.ntotal)
        groups = self._search_clusters(vectors, n_groups, n_probes)
        if (is_short := groups[:, -1] < 0).any():
            groups[is_short] = self._search_clusters(vectors[is_short], n_groups, self.n_clusters)
        starts = self._group_starts[groups]
        sizes = np.minimum(self._group_starts[groups + 1] - starts, max(k, _MAX_TIED_CANDIDATES))
        sizes[sizes.cumsum(axis=1) - sizes >= factor * k] = 0
        members, _ = concatenate_ranges(starts.ravel(), (starts + sizes).ravel())
        return np.repeat(np.arange(len(vectors)), sizes.sum(axis=1)), self._members[members]

    def _search_clusters(self, vectors: np.ndarray, k: int, n_probes: int) -> np.ndarray:
        parameters = faiss.SearchParametersIVF()
        parameters.nprobe = n_probes
        return self._index.search(vectors, k, params=parameters)[1]

    def _convert_vectors(self, vectors: Any) -> np.ndarray:
        if self._projection is not None:
            vectors = vectors @ self._projection
        return np.pad(vectors.astype(np.float32), [(0, 0), (0, int(self._is_inner_product))])
