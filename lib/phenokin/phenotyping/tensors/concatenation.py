"""Joining tensors of different patients, and what their shards must compute together."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from phenokin.phenotyping.collectives import (
    combine_over_shards,
    locate_shard,
    run_on_client,
    sum_over_shards,
)
from phenokin.phenotyping.tensors.count_tensor import CountTensor, factorize_combinations


def unify_axis(axes: Sequence[pd.Series]) -> pd.Series:
    """Return the axis that all share, or else their codes, sorted, each with its first name."""
    if all(names.index.equals(axes[0].index) for names in axes):
        return axes[0]
    names = pd.concat(axes)
    return names[~names.index.duplicated()].sort_index()


def create_empty_tensor(
    axes: Mapping[str, pd.Series], coupled_axes: Mapping[str, pd.Series]
) -> CountTensor:
    """Return a tensor with no patients."""
    coupled = {mode: create_empty_tensor({mode: names}, {}) for mode, names in coupled_axes.items()}
    return CountTensor(np.zeros((0, *map(len, axes.values()))), axes=axes, coupled=coupled)


def extract_cells(tensor: CountTensor) -> list[sparse.coo_array]:
    """Return the counts of ``tensor``, then of each coupled matrix, without patient ids."""
    return [part.counts for part in (tensor, *tensor.coupled.values())]


def concatenate_cells(
    template: CountTensor, shards: Sequence[list[sparse.coo_array]]
) -> CountTensor:
    """Stack results of ``extract_cells`` into a tensor with the axes and type of ``template``."""
    counts, *matrices = map(_concatenate_counts, zip(*shards, strict=True))
    coupled = {
        mode: CountTensor(matrix, axes=part.axes)
        for (mode, part), matrix in zip(template.coupled.items(), matrices, strict=True)
    }
    joined = CountTensor(counts, axes=template.axes, coupled=coupled, settings=template.settings)
    tensor = copy(template)  # A StackedTensor has further attributes.
    vars(tensor).update(vars(joined))
    return tensor


def gather_sample(tensor: CountTensor, n_cells: int, rng: np.random.Generator) -> CountTensor:
    """Send the client the rows that ``Problem.sample_patients`` takes from all shards together.

    No row of ``tensor`` may be empty. The result is None on a shard.
    """
    first_row, row_count = locate_shard(len(tensor))

    def draw_candidates() -> np.ndarray:
        rows = np.arange(row_count, dtype=np.min_scalar_type(-row_count))
        rng.shuffle(rows)
        return rows[:n_cells].copy()

    rows = run_on_client(draw_candidates).astype(np.int64) - first_row
    is_local = (rows >= 0) & (rows < len(tensor))
    cell_counts = np.zeros(len(rows), np.int32)
    cell_counts[is_local] = np.diff(tensor.matrix.indptr)[rows[is_local]]
    sample_size = np.searchsorted(np.cumsum(sum_over_shards(cell_counts)), n_cells) + 1
    cells = extract_cells(tensor[np.sort(rows[:sample_size][is_local[:sample_size]])])
    return combine_over_shards("sample", cells, partial(concatenate_cells, tensor), share=False)


def count_combination_cells(tensor: CountTensor) -> tuple[np.ndarray, np.ndarray]:
    """Return the combinations of codes that occur in any shard, and each one's number of cells."""

    def merge_counts(parts: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
        if len(parts) == 1:
            return parts[0]
        codes, counts = map(np.concatenate, zip(*parts, strict=True))
        combinations, inverse = factorize_combinations(list(codes.T), tensor.shape[1:])
        return combinations, np.bincount(inverse, counts).astype(np.int64)

    cell_counts = np.bincount(tensor.matrix.indices)
    columns = np.flatnonzero(cell_counts)
    local = tensor.combinations[columns], cell_counts[columns]
    return combine_over_shards("combinations", local, merge_counts)


def _concatenate_counts(arrays: Sequence[sparse.coo_array]) -> sparse.coo_array:
    offsets = np.cumsum([0, *(array.shape[0] for array in arrays)])
    parts = [
        (array.data, array.coords[0] + offset, *array.coords[1:])
        for array, offset in zip(arrays, offsets, strict=False)
    ]
    values, *coords = map(np.concatenate, zip(*parts, strict=True))
    return sparse.coo_array((values, tuple(coords)), shape=(offsets[-1], *arrays[0].shape[1:]))
