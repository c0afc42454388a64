"""Starting a network's embedding from code vectors that were learnt elsewhere."""

import numpy as np
import pandas as pd

from phenokin.errors import InputError
from phenokin.records.code_encodings import convert_codes

_INITIAL_NORM = 0.3  # the root-mean-square norm of the copied vectors


def copy_code_vectors(vectors: pd.DataFrame, codes: pd.Index, embedding: np.ndarray) -> None:
    """Add the principal components of `vectors` to the rows of `embedding`, which follow `codes`.

    The random part stays, so that codes with one vector can still be told apart.
    """
    values = vectors.select_dtypes("number").to_numpy(np.float64)
    if values.shape != vectors.shape or not values.any() or not np.isfinite(values).all():
        raise InputError("initial_embedding must hold finite numbers, not all zero.")
    if vectors.index.has_duplicates:
        repeated_code = vectors.index[vectors.index.duplicated()][0]
        raise InputError(f"initial_embedding has the code {repeated_code!r} twice.")
    rows = vectors.index.get_indexer(convert_codes(codes, vectors.index))
    values = values[rows[rows >= 0]]
    if not values.any():
        raise InputError(
            f"initial_embedding has no vector for any code of X, such as {codes[0]!r}. "
            "Use the same group_diagnoses for both."
        )
    components = np.linalg.svd(values, full_matrices=False)[2][: embedding.shape[1]]
    values = values @ components.T
    scale = _INITIAL_NORM / np.sqrt((values**2).sum(axis=1).mean())
    embedding[rows >= 0, : len(components)] += scale * values
