"""Vectorized sampling and indexing helpers."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def draw_categorical(rng: np.random.Generator, weights: ArrayLike, size: int) -> NDArray:
    """Draw `size` indices into the vector `weights`, with probability proportional to weight."""
    weights = np.asarray(weights, dtype=float)
    return rng.choice(len(weights), size, p=weights / weights.sum())


def draw_categorical_by_row(rng: np.random.Generator, weights: NDArray, rows: NDArray) -> NDArray:
    """For each index in `rows`, draw a column of the matrix `weights` in proportion to that row."""
    row, column = np.nonzero(weights)
    # Row r's cumulative probabilities are offset into (r, r + 1], so one search serves all rows.
    cumulative = weights.cumsum(axis=1)
    edges = row + (cumulative / cumulative[:, -1:])[row, column]
    return column[np.searchsorted(edges, rows + 1 - rng.random(len(rows)) * (1 - 1e-9))]


def draw_bernoulli_by_row(
    rng: np.random.Generator, probabilities: NDArray, rows: NDArray
) -> tuple[NDArray, NDArray]:
    """For each index in `rows`, run one trial for each nonzero entry of that row of the matrix.

    Returns each success's index into `rows`, and its column.
    """
    row, column = np.nonzero(probabilities)
    index, offset = expand_counts(np.bincount(row, minlength=len(probabilities))[rows])
    entry = np.searchsorted(row, np.arange(len(probabilities)))[rows][index] + offset
    is_success = rng.random(len(entry)) < probabilities[row, column][entry]
    return index[is_success], column[entry[is_success]]


def draw_optional_category(rng: np.random.Generator, probabilities: NDArray) -> NDArray:
    """Draw one column per row of `probabilities`, or -1 with the remaining probability.

    A row that sums to more than 1 is normalized.
    """
    edges = probabilities.cumsum(axis=1)
    uniform = rng.random((len(edges), 1)) * np.maximum(edges[:, -1:], 1)
    return np.where(uniform[:, 0] < edges[:, -1], (uniform >= edges).sum(axis=1), -1)


def expand_counts(counts: NDArray) -> tuple[NDArray, NDArray]:
    """Return the group index and the offset within the group for each of `counts.sum()` items.

    >>> expand_counts(np.array([2, 0, 1]))
    (array([0, 0, 2]), array([0, 1, 0]))
    """
    group = np.repeat(np.arange(len(counts)), counts)
    return group, np.arange(len(group)) - (np.cumsum(counts) - counts)[group]


def find_unique_rows(columns: tuple[NDArray, ...], shape: tuple[int, ...]) -> tuple[NDArray, ...]:
    """Sort and deduplicate the rows of integer `columns`, where `columns[i] < shape[i]`."""
    keys = np.sort(np.ravel_multi_index(columns, shape))
    return np.unravel_index(keys[np.diff(keys, prepend=-1) != 0], shape)
