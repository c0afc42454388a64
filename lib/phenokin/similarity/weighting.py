"""The weightings of a patients x features count matrix, dense or sparse."""

from collections.abc import Callable

import numpy as np
from sklearn.preprocessing import normalize

from phenokin.similarity.neighbors import Vectors


def normalize_rows(vectors: Vectors, norm: str = "l2") -> Vectors:
    """Scale each nonzero row to norm one. Unlike `normalize`, accept a matrix without rows."""
    return normalize(vectors, norm) if vectors.shape[0] else vectors


WEIGHTINGS: dict[str, Callable[[Vectors], Vectors]] = {
    "raw": lambda counts: counts,
    "binary": lambda counts: (counts > 0).astype(counts.dtype),
    "log": np.log1p,
    "unit": lambda counts: normalize_rows(np.log1p(counts)),
    "membership": lambda counts: normalize_rows(counts, "l1"),
}
