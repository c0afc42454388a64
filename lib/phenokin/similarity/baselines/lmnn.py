"""Large-margin nearest neighbours (Weinberger and Saul, JMLR 10, 2009)."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import ClassVar

import numpy as np

from phenokin._utils.constraints import integer, number
from phenokin.similarity.baselines.linear import LinearMetricModel, minimize_lbfgs
from phenokin.similarity.baselines.pairs import (
    compute_pair_gradient,
    compute_squared_distances,
    find_target_neighbors,
    is_padding,
    subsample_by_class,
)

_TILE_SIZE = 512  # a tile of 512 x 512 distances stays in the processor's cache


def compute_lmnn_objective(
    L: np.ndarray, points: np.ndarray, labels: np.ndarray, targets: np.ndarray, push: float
) -> tuple[float, np.ndarray]:
    """Return the loss of `LMNN` and its gradient by L. The points are sorted by label."""
    mapped = points @ L.T
    thresholds = np.where(
        is_padding(targets), -np.inf, 1 + compute_squared_distances(mapped, targets)
    )
    violations, impostor_gradients = _accumulate_margin_violations(mapped, labels, thresholds)
    point_gradients = (
        compute_pair_gradient(mapped, targets, 1 - push + push * violations)
        - push * impostor_gradients
    )
    # Apart from the margins, the loss is quadratic in `mapped`, so the gradient gives its value.
    return push * violations.sum() + np.vdot(
        point_gradients, mapped
    ), 2 * point_gradients.T @ points


def _accumulate_margin_violations(
    mapped: np.ndarray, labels: np.ndarray, thresholds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Count the impostors within each target's threshold, and sum their gradients per point.

    Where classes overlap, a large fraction of all triplets violate the margin, and a list of them
    would exceed memory. Distances are instead computed in dense tiles of one class against the
    later classes. Each tile is used for the anchors of both its rows and its columns.
    """
    squared_norms, ones = (mapped**2).sum(axis=1), np.ones(len(mapped))
    left = np.column_stack([-2 * mapped, squared_norms, ones]).astype(np.float32)
    right = np.column_stack([mapped, ones, squared_norms]).astype(np.float32)
    thresholds = np.ascontiguousarray(thresholds.T, dtype=np.float32)
    violations, sums = np.zeros(thresholds.shape), np.zeros(right.shape)
    for start, end in pairwise([0, *np.cumsum(np.bincount(labels)).tolist()]):
        for rows in _split_into_tiles(start, end):
            for columns in _split_into_tiles(end, len(mapped)):
                distances = left[rows] @ right[columns].T
                row_violations = (distances < thresholds[:, rows, None]).view(np.uint8)
                column_violations = (distances < thresholds[:, None, columns]).view(np.uint8)
                violations[:, rows] += row_violations.sum(axis=2, dtype=np.uint16)
                violations[:, columns] += column_violations.sum(axis=1, dtype=np.uint16)
                weights = (
                    (row_violations + column_violations)
                    .sum(axis=0, dtype=np.uint16)
                    .astype(np.float32)
                )
                sums[rows] += weights @ right[columns]
                sums[columns] += weights.T @ right[rows]
    # The column of ones has summed each point's weights.
    return violations.T, sums[:, [-2]] * mapped - sums[:, :-2]


def _split_into_tiles(start: int, end: int) -> list[slice]:
    return [slice(first, min(first + _TILE_SIZE, end)) for first in range(start, end, _TILE_SIZE)]


def solve_lmnn(
    points: np.ndarray,
    labels: np.ndarray,
    n_targets: int,
    push: float,
    max_iter: int,
    n_passes: int = 1,
) -> np.ndarray:
    """Return the L of shape (d, d) that `LMNN` learns from centred points of shape (n, d)."""
    label_order = np.argsort(labels, kind="stable")
    # In these units distances are near the margin of one, and the identity is a good initial value.
    scale = np.sqrt((points**2).sum(axis=1).mean())
    points, labels, L = points[label_order] / scale, labels[label_order], np.eye(points.shape[1])
    for _ in range(n_passes):
        targets = find_target_neighbors(points @ L.T, labels, n_targets)
        loss = partial(
            compute_lmnn_objective, points=points, labels=labels, targets=targets, push=push
        )
        L = minimize_lbfgs(loss, L, max_iter)
    return L / scale


@dataclass(kw_only=True, eq=False, repr=False)
class LMNN(LinearMetricModel):
    """Large-margin nearest neighbours: pull target neighbours in, push other classes out.

    With ``d(i, j) = |L(x_i - x_j)|^2``, it minimises the sum, over patients i and targets j, of
    (1 - push) d(i, j) + push * sum over patients l of other classes of [1 + d(i, j) - d(i, l)]+.
    Every such triplet counts at every step, so time grows with the square of the sample.

    Parameters
    ----------
    n_targets : int
        Number of nearest same-class patients that are a patient's targets, up to 1,000.
    push : float in (0, 1]
        The paper's mu.
    max_iter : int
        L-BFGS iterations per pass. The loss has no penalty, so stopping early limits overfitting.
    n_passes : int
        Each further pass reselects the targets under the current metric.
    max_patients : int or None
        Approximate sample size for learning the metric. All patients remain neighbour candidates.
    n_components, weighting, n_neighbors, min_patients, max_share, random_state
        See `PCA`. The metric is learned on its principal components.

    Examples
    --------
    >>> patients = [[["250", "401"]], [["250"]], [["496", "401"]], [["496"]]]
    >>> LMNN(n_neighbors=1, random_state=0).fit(patients, [0, 0, 1, 1]).predict([[["496"]]])
    array([1])
    """

    n_targets: int = 10
    push: float = 0.5
    max_iter: int = 10
    n_passes: int = 5
    max_patients: int | None = 10_000
    n_components: int | None = 300
    weighting: str = "binary"

    _constraints: ClassVar = LinearMetricModel._constraints | {
        "n_targets": integer(1, 1000),
        "push": number(gt=0, le=1),
        "max_iter": integer(1),
        "n_passes": integer(1),
        "max_patients": integer(1) | None,
    }

    def _learn_transformation(self, points: np.ndarray, labels: np.ndarray) -> np.ndarray:
        points, labels = subsample_by_class(self.max_patients, points, labels)
        n_targets = min(self.n_targets, len(points))
        return solve_lmnn(points, labels, n_targets, self.push, self.max_iter, self.n_passes)
