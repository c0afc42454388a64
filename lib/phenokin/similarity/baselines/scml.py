"""Sparse compositional metric learning, global form (Shi, Bellet and Sha, AAAI 2014)."""

import warnings
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from sklearn.cluster import kmeans_plusplus

from phenokin._utils.constraints import integer, number
from phenokin.similarity.baselines.linear import LinearMetricModel, minimize_lbfgs
from phenokin.similarity.baselines.pairs import (
    compute_pair_gradient,
    compute_squared_distances,
    find_nearest_impostors,
    find_target_neighbors,
    is_padding,
    subsample_by_class,
)

REGION_SIZES = (10, 20, 50)  # patients of each class around a centre
N_TARGETS, N_IMPOSTORS = 3, 10


def compute_local_bases(
    points: np.ndarray, labels: np.ndarray, n_bases: int, random_state: int | None
) -> np.ndarray:
    """Return up to n_bases unit rows: Fisher's discriminants within regions of the data."""
    classes = [points[labels == label] for label in np.unique(labels)]
    n_directions = min(len(classes) - 1, points.shape[1])
    n_regions = min(-(-n_bases // (n_directions * len(REGION_SIZES))), len(points))
    centers, _ = kmeans_plusplus(points, n_regions, random_state=random_state)
    # A region has fewer patients than there are dimensions, so its scatter needs a ridge.
    ridge = points.var(axis=0).mean() * np.eye(points.shape[1])
    bases = []
    for center in centers:
        nearest = [
            group[np.argsort(((group - center) ** 2).sum(axis=1))[: max(REGION_SIZES)]]
            for group in classes
        ]
        for size in REGION_SIZES:
            means = np.array([group[:size].mean(axis=0) for group in nearest])
            centered = np.vstack([g[:size] - mean for g, mean in zip(nearest, means, strict=True)])
            means -= means.mean(axis=0)
            discriminants = np.linalg.solve(centered.T @ centered / len(centered) + ridge, means.T)
            bases.append(
                (discriminants @ np.linalg.eigh(means @ discriminants)[1][:, -n_directions:]).T
            )
    stacked = np.vstack(bases)[:n_bases]
    norms = np.linalg.norm(stacked, axis=1, keepdims=True)
    return stacked / np.where(norms > 0, norms, 1)


def fit_basis_weights(
    points: np.ndarray,
    bases: np.ndarray,
    targets: np.ndarray,
    impostors: np.ndarray,
    beta: float,
    max_iter: int,
) -> np.ndarray:
    """Return the weight of each basis that minimises the loss of `SCML`."""
    partners, is_target = np.hstack([targets, impostors]), ~is_padding(targets)
    points, bases = points.astype(np.float32), bases.astype(np.float32)
    n_triplets = max(is_target.sum() * impostors.shape[1], 1)

    def compute_objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        # Going through the d x d metric avoids a table of triplets x bases.
        distances = compute_squared_distances(
            points @ _compose_transformation(bases, weights.astype(np.float32)).T, partners
        )
        target_distances, impostor_distances = np.hsplit(distances, [targets.shape[1]])
        hinges = (
            np.maximum(1 + target_distances[:, :, None] - impostor_distances[:, None, :], 0)
            * is_target[:, :, None]
        )
        active = np.sign(hinges) / n_triplets
        pair_weights = np.hstack([active.sum(axis=2), -active.sum(axis=1)])
        metric_gradient = points.T @ compute_pair_gradient(points, partners, pair_weights)
        gradient = ((bases @ metric_gradient) * bases).sum(axis=1) + beta
        return hinges.sum(dtype=float) / n_triplets + beta * weights.sum(), gradient

    return minimize_lbfgs(compute_objective, np.zeros(len(bases)), max_iter, non_negative=True)


def _compose_transformation(bases: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return an L of at most d rows with L'L = the sum of weight * basis basis'."""
    is_used = weights > 0
    return np.asarray(np.linalg.qr(np.sqrt(weights[is_used, None]) * bases[is_used], mode="r"))


def solve_scml(
    points: np.ndarray,
    labels: np.ndarray,
    n_bases: int,
    beta: float,
    max_iter: int,
    random_state: int | None,
) -> np.ndarray:
    """Return the L of at most d rows that `SCML` learns from centred points of shape (n, d)."""
    scale = points.std()  # so that beta means the same for any weighting of the counts
    points = points / scale
    bases = compute_local_bases(points, labels, n_bases, random_state)
    targets = find_target_neighbors(points, labels, N_TARGETS)
    impostors = find_nearest_impostors(points, labels, N_IMPOSTORS)
    weights = fit_basis_weights(points, bases, targets, impostors, beta, max_iter)
    return _compose_transformation(bases, weights) / scale


@dataclass(kw_only=True, eq=False, repr=False)
class SCML(LinearMetricModel):
    """Sparse compositional metric learning: a sparse weighted sum of local discriminants.

    With d(i, j) = sum over bases b of w_b (b'(x_i - x_j))^2 and w >= 0, it minimises
    beta * sum(w) + the mean of [1 + d(i, j) - d(i, l)]+, where j is one of patient i's 3 nearest
    in its class and l one of the 10 nearest in other classes. If every weight is zero, it
    warns, keeps the Euclidean metric and sets `stayed_euclidean_`.

    Parameters
    ----------
    n_bases : int
        Number of candidate directions, up to 100,000.
    beta : float
        The L1 penalty; a larger one keeps fewer bases.
    max_iter : int
        Maximum number of L-BFGS iterations.
    max_patients : int or None
        Approximate sample size for learning the metric. All patients remain neighbour candidates.
    n_components, weighting, n_neighbors, min_patients, max_share, random_state
        See `PCA`. The metric is learned on its principal components.

    Examples
    --------
    >>> patients = [[["250", "401"]], [["250"]], [["496", "401"]], [["496"]]]
    >>> SCML(n_neighbors=1, random_state=0).fit(patients, [0, 0, 1, 1]).predict([[["496"]]])
    array([1])
    """

    n_bases: int = 1000
    beta: float = 0.03
    max_iter: int = 100
    max_patients: int | None = 10_000
    n_components: int | None = 100
    weighting: str = "binary"

    _constraints: ClassVar = LinearMetricModel._constraints | {
        "n_bases": integer(1, 100_000),
        "beta": number(gt=0),
        "max_iter": integer(1),
        "max_patients": integer(1) | None,
    }

    def _learn_transformation(self, points: np.ndarray, labels: np.ndarray) -> np.ndarray:
        points, labels = subsample_by_class(self.max_patients, points, labels)
        L = solve_scml(points, labels, self.n_bases, self.beta, self.max_iter, self.random_state)
        self.stayed_euclidean_ = not len(L)
        if self.stayed_euclidean_:
            warnings.warn(f"SCML kept no basis at beta={self.beta}; it equals PCA.", stacklevel=2)
            return np.eye(points.shape[1])
        return L
