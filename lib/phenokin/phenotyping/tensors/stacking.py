"""A tensor and its coupled matrices as one sparse tensor, which the kernels take as it is.

The coupled modes' codes follow those of the tensor's last mode. A component's entries in that
stacked mode sum to one, so each source has a share of its weight. A tensor with two code modes
also gets a unit row before its first mode's codes. A coupled cell has that row, whose entries are
fixed at 1, so its rate is the patient's loading times one code's entry.
"""

from collections.abc import Mapping
from copy import copy
from typing import Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from phenokin.phenotyping.collectives import sum_over_shards
from phenokin.phenotyping.tensors.count_tensor import CountTensor

# A coupled code is listed only if a phenotype's patients have it this often on average.
MIN_COUNT_PER_PATIENT = 0.05


class CoupledFit(Protocol):
    """The attributes that divide a fit's weights among its sources, as ``Limestone`` has them."""

    code_factors_: dict[str, np.ndarray]
    weights_: np.ndarray
    coupled_weights_: dict[str, np.ndarray]
    coupled_scales_: dict[str, float]
    summary_: pd.DataFrame


class StackedTensor(CountTensor):
    """The cells of ``tensor`` and of its coupled matrices, each multiplied by its mode's scale.

    Attributes
    ----------
    n_unit_rows : int
        1, or 0 for a tensor with one code mode.
    mode_sizes : list of int
        The number of codes in each mode of ``tensor.all_axes``.
    """

    def __init__(self, tensor: CountTensor, scales: Mapping[str, float]) -> None:
        self.n_unit_rows = tensor.ndim - 2
        self.mode_sizes = [len(names) for names in tensor.all_axes.values()]
        cells, offset = tensor.counts, tensor.shape[-1]
        patients, *leading, codes = cells.coords
        parts = [(cells.data, patients, *(indices + 1 for indices in leading), codes)]
        for mode, matrix in tensor.coupled.items():
            cells = matrix.counts
            patients, codes = cells.coords
            units = [np.zeros_like(codes)] * self.n_unit_rows
            parts.append((cells.data * scales[mode], patients, *units, codes + offset))
            offset += matrix.shape[1]
        values, *coords = map(np.concatenate, zip(*parts, strict=True))
        shape = (len(tensor), *(size + 1 for size in tensor.shape[1:-1]), offset)
        super().__init__(sparse.coo_array((values, tuple(coords)), shape=shape), tensor.patient_ids)

    def scale_coupled_cells(self, scale: float) -> StackedTensor:
        """Return a copy in which the coupled matrices' cells are multiplied by ``scale``."""
        is_coupled = self.combinations[:, -1] >= self.mode_sizes[self.n_unit_rows]
        scaled = copy(self)
        scaled._values = self._values * np.where(is_coupled, scale, 1)[self._column_indices]
        return scaled


def compute_coupled_scales(tensor: CountTensor) -> dict[str, float]:
    """Return the weight of each coupled matrix's likelihood, at most 1.

    A source's influence on the loadings is its total count, and one blood sample gives dozens of
    correlated results. So a matrix whose total exceeds the tensor's is scaled down to that total.
    """
    parts = [tensor, *tensor.coupled.values()]
    total, *coupled_totals = sum_over_shards(np.array([p.matrix.sum() for p in parts], float))
    # Two digits, so that a shared model reveals no exact count.
    return {
        mode: float(f"{total / max(coupled_total, total):.2g}")
        for mode, coupled_total in zip(tensor.coupled, coupled_totals, strict=True)
    }


def compute_mode_shares(model: CoupledFit) -> dict[str, np.ndarray]:
    """Return, by mode, its source's share of each phenotype's weight. Without coupling it is 1."""
    weights = np.where(model.weights_ > 0, model.weights_, 1)
    shares = {
        mode: model.coupled_scales_[mode] * counts / weights
        for mode, counts in model.coupled_weights_.items()
    }
    tensor_share = np.clip(np.ones_like(weights) - sum(shares.values()), 0, 1)
    return {mode: shares.get(mode, tensor_share) for mode in model.code_factors_}


def compute_mode_weights(model: CoupledFit) -> dict[str, np.ndarray]:
    """Return, by mode, each phenotype's expected count in the tensor or in that mode's matrix."""
    return {
        mode: model.coupled_weights_.get(mode, model.weights_ * share)
        for mode, share in compute_mode_shares(model).items()
    }


def select_listable_factors(model: CoupledFit) -> dict[str, np.ndarray]:
    """Return ``code_factors_`` with zeros for the entries that are too rare to be listed.

    Each mode's column sums to one even if the phenotype has almost no counts from that source, and
    its entries are then noise. The source with the largest share is always kept.
    """
    if not model.coupled_weights_:
        return model.code_factors_
    patient_counts = model.summary_["patients"].reindex(range(len(model.weights_)), fill_value=0)
    min_counts = MIN_COUNT_PER_PATIENT * patient_counts.to_numpy().clip(1)
    shares, weights = compute_mode_shares(model), compute_mode_weights(model)
    largest_share = np.max(list(shares.values()), axis=0)
    factors = {}
    for mode, factor in model.code_factors_.items():
        counts = weights[mode] * factor if mode in model.coupled_weights_ else weights[mode]
        factors[mode] = factor * ((counts >= min_counts) | (shares[mode] == largest_share))
    return factors


def join_source_factors(model: CoupledFit) -> dict[str, np.ndarray]:
    """Return each tensor mode's factor above the coupled factors, all scaled by their shares.

    Cosines of these ignore a source in which a phenotype has no counts.
    """
    if not model.coupled_weights_:
        return model.code_factors_
    shares = compute_mode_shares(model)
    scaled = {mode: factor * shares[mode] for mode, factor in model.code_factors_.items()}
    coupled = [scaled.pop(mode) for mode in model.coupled_weights_]
    return {mode: np.vstack([factor, *coupled]) for mode, factor in scaled.items()}
