"""The pairs on which LMNN, ITML and SCML learn, and their distances and gradients.

Row i of a `partners` array lists the points paired with point i.
"""

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import gen_batches

from phenokin.similarity.neighbors import NeighborIndex

_MIN_SAMPLES_PER_CLASS = 100
# A batch of differences this large stays in the processor's cache.
_VALUES_PER_BATCH = 200_000


def subsample_by_class(
    max_patients: int | None, points: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a stratified sample of about `max_patients` points, and their labels.

    Each class keeps at least `_MIN_SAMPLES_PER_CLASS` points, or all if it has fewer. Rows are in
    canonical (pseudo-random) order, so the first rows of a class are a random sample.
    """
    if max_patients is None:
        return points, labels
    quotas = np.maximum(np.bincount(labels) * max_patients / len(labels), _MIN_SAMPLES_PER_CLASS)
    is_sampled = pd.Series(labels).groupby(labels).cumcount().to_numpy() < quotas[labels]
    return points[is_sampled], labels[is_sampled]


def find_target_neighbors(points: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """Return each point's k nearest of its class, padded with itself if the class is too small."""
    targets = np.repeat(np.arange(len(points))[:, None], k, axis=1)
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        n_targets = min(k, len(members) - 1)
        index = NeighborIndex(points[members], "euclidean", members)
        targets[members, :n_targets] = members[
            index.find_nearest_excluding_self(points[members], n_targets)[1]
        ]
    return targets


def is_padding(targets: np.ndarray) -> np.ndarray:
    """Mark the entries of `find_target_neighbors` that are padding."""
    return targets == np.arange(len(targets))[:, None]


def find_nearest_impostors(points: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """Return each point's k nearest of other classes, or as many as every class has."""
    other_class_count = len(points) - int(np.bincount(labels).max())
    impostors = np.empty((len(points), min(k, other_class_count)), int)
    for label in np.unique(labels):
        other_indices = np.flatnonzero(labels != label)
        index = NeighborIndex(points[other_indices], "euclidean", other_indices)
        _, nearest = index.find_nearest(points[labels == label], impostors.shape[1])
        impostors[labels == label] = other_indices[nearest]
    return impostors


def compute_squared_distances(points: np.ndarray, partners: np.ndarray) -> np.ndarray:
    """Return the squared distance of every pair, in the shape of `partners`."""
    squared_distances = np.empty(partners.shape, points.dtype)
    values_per_row = max(partners.shape[1] * points.shape[1], 1)
    for rows in gen_batches(len(points), 1 + _VALUES_PER_BATCH // values_per_row):
        differences = points[partners[rows]]
        differences -= points[rows, None]
        squared_distances[rows] = np.einsum("nkd,nkd->nk", differences, differences)
    return squared_distances


def compute_pair_gradient(
    points: np.ndarray, partners: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return half the gradient, by each point, of the weighted sum of squared pair distances."""
    n, k = partners.shape
    weights = weights.astype(points.dtype)
    graph = sparse.csr_array((weights.ravel(), partners.ravel(), np.arange(n + 1) * k), (n, n))
    degrees = graph.sum(axis=0) + graph.sum(axis=1)
    return degrees[:, None] * points - graph @ points - graph.T @ points
