"""Parent-child relations between the phenotypes of models of increasing rank."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from phenokin.phenotyping.estimators.limestone import Limestone
from phenokin.phenotyping.solvers import projection
from phenokin.phenotyping.tensors.count_tensor import CountTensor
from phenokin.phenotyping.tensors.stacking import compute_mode_weights


def lineage(models: Sequence[Limestone], tensor: CountTensor) -> pd.DataFrame:
    """Find each phenotype's parent in the previous model, given fits of increasing rank.

    Both models divide the orders of each combination of codes among their phenotypes. A phenotype's
    ``parent`` is the one that had most of its orders, and ``share`` is that fraction. The share
    is low if the previous model had those orders in its tail.

    Examples
    --------
    >>> from phenokin import Limestone
    >>> tensor = CountTensor(np.array([np.diag([9, 0]), np.diag([0, 4])]))
    >>> models = [Limestone(rank, extra_components=False).fit(tensor) for rank in (1, 2)]
    >>> lineage(models, tensor)
       n_phenotypes  phenotype  parent  share
    0             2          0       0    1.0
    1             2          1       0    1.0
    """
    orders, tables = tensor.matrix.sum(axis=0), []
    for coarse, fine in pairwise(models):
        fine_orders = _compute_responsibilities(fine, tensor).T * orders
        fine_orders = fine_orders[fine.summary_.index]
        shared_orders = fine_orders @ _compute_responsibilities(coarse, tensor)
        table = {
            "n_phenotypes": len(fine.weights_),
            "phenotype": fine.summary_.index,
            "parent": shared_orders.argmax(axis=1),
            "share": shared_orders.max(axis=1) / fine_orders.sum(axis=1),
        }
        tables.append(pd.DataFrame(table))
    return pd.concat(tables, ignore_index=True)


def _compute_responsibilities(model: Limestone, tensor: CountTensor) -> np.ndarray:
    """Return each phenotype's fraction of each combination, of shape (n_combinations, rank)."""
    rates = []
    for part in (model, model.extras_) if model.extras_ else (model,):
        weights = compute_mode_weights(part)[next(iter(tensor.axes))]
        rates.append(np.tile(weights, (len(tensor.combinations), 1)))
        for mode, codes in zip(tensor.axes, tensor.combinations.T, strict=True):
            rates[-1] *= projection.clip_probabilities(part.code_factors_[mode])[codes]
    return rates[0] / np.hstack(rates).sum(axis=1, keepdims=True)
