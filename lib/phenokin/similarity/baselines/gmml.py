"""Geometric mean metric learning (Zadeh, Hosseini and Sra, ICML 2016)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import linalg

from phenokin._utils.constraints import number
from phenokin.similarity.baselines.linear import LinearMetricModel


def compute_scatter_matrices(
    points: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of (x - y)(x - y)' over all pairs of one class, and over all other pairs."""

    def sum_pair_scatter(group: np.ndarray) -> tuple[np.ndarray, int]:
        # The sum over a group's pairs is its size times its scatter, so no pair is ever formed.
        centered = group - group.mean(axis=0)
        return len(group) * (centered.T @ centered), len(group) * (len(group) - 1) // 2

    total, n_pairs = sum_pair_scatter(points)
    similar, n_similar = np.zeros_like(total), 0
    for label in np.unique(labels):
        scatter, count = sum_pair_scatter(points[labels == label])
        similar, n_similar = similar + scatter, n_similar + count
    return similar / max(n_similar, 1), (total - similar) / (n_pairs - n_similar)


def solve_gmml(S: np.ndarray, D: np.ndarray, t: float) -> np.ndarray:
    """Return L, where L'L is the point at t on the geodesic from the inverse of S to D."""
    R = linalg.cholesky(S)
    eigenvalues, eigenvectors = linalg.eigh(R @ D @ R.T, driver="evd")
    return (linalg.solve_triangular(R, eigenvectors) * np.maximum(eigenvalues, 0) ** (t / 2)).T


@dataclass(kw_only=True, eq=False, repr=False)
class GMML(LinearMetricModel):
    """Geometric mean metric learning: a metric in closed form.

    S and D are the mean outer products of the differences of all same-class pairs and of all
    other pairs, each plus a ridge. At t = 0.5, A = L'L minimises tr(A S) + tr(inverse(A) D), and
    so solves A S A = D.

    Parameters
    ----------
    t : float in (0, 1]
        Towards 0 only same-class pairs matter; at 1 only the others do.
    ridge : float
        Regularization towards the Euclidean metric, as a multiple of D's mean eigenvalue.
    n_components, weighting, n_neighbors, min_patients, max_share, random_state
        See `PCA`. The metric is learned on its principal components.

    Examples
    --------
    >>> patients = [[["250", "401"]], [["250"]], [["496", "401"]], [["496"]]]
    >>> GMML(n_neighbors=1, random_state=0).fit(patients, [0, 0, 1, 1]).predict([[["496"]]])
    array([1])
    """

    t: float = 0.1
    ridge: float = 0.01
    n_components: int | None = 25
    weighting: str = "binary"

    _constraints: ClassVar = LinearMetricModel._constraints | {
        "t": number(gt=0, le=1),
        "ridge": number(gt=0),
    }

    def _learn_transformation(self, points: np.ndarray, labels: np.ndarray) -> np.ndarray:
        S, D = compute_scatter_matrices(points, labels)
        ridge = self.ridge * D.diagonal().mean() * np.eye(len(D))
        return solve_gmml(S + ridge, D + ridge, self.t)
