"""Information-theoretic metric learning (Davis, Kulis, Jain, Sra and Dhillon, ICML 2007)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import linalg
from sklearn.utils import check_random_state

from phenokin._utils.constraints import integer, number
from phenokin.similarity.baselines.linear import LinearMetricModel, minimize_lbfgs
from phenokin.similarity.baselines.pairs import compute_pair_gradient, compute_squared_distances


def sample_pair_constraints(
    points: np.ndarray, labels: np.ndarray, n_partners: int, random_state: int | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return random partners for each point, whether they share its class, and the pairs' bounds.

    Identical points get an infinite upper bound, because no metric can separate them.
    """
    n_points = len(points)
    offsets = check_random_state(random_state).randint(
        1, n_points, size=(n_points, min(n_partners, n_points - 1))
    )
    partners = (np.arange(n_points)[:, None] + offsets) % n_points
    squared_distances = compute_squared_distances(points, partners)
    is_distinct = squared_distances > 1e-12 * squared_distances.max()
    similar = (labels[partners] == labels[:, None]) | ~is_distinct
    upper, lower = (
        np.percentile(squared_distances[is_distinct], [5, 95])
        if is_distinct.any()
        else (np.inf, np.inf)
    )
    return partners, similar, np.where(is_distinct, np.where(similar, upper, lower), np.inf)


def solve_itml(
    points: np.ndarray,
    partners: np.ndarray,
    similar: np.ndarray,
    bounds: np.ndarray,
    gamma: float,
    max_iter: int,
) -> np.ndarray:
    """Return the L of shape (d, d) that `ITML` learns from points of shape (n, d).

    The other arrays have shape (n, n_partners). A pair's squared distance should be under its
    bound where `similar` is true, and over it elsewhere.

    The paper projects on one constraint at a time. But given the metric, a pair's best slack is
    its bound, or its distance if that violates the bound. The rest is smooth and has the
    same minimum, and L-BFGS takes all pairs at once.
    """
    # Working in coordinates that whiten the loss's quadratic part saves most of the steps.
    quadratic = np.eye(points.shape[1]) + points.T @ compute_pair_gradient(
        points, partners, gamma / bounds
    )
    whitening = linalg.inv(linalg.cholesky(quadratic))
    points, prior = (points @ whitening).astype(np.float32), whitening.T @ whitening

    def compute_objective(P: np.ndarray) -> tuple[float, np.ndarray]:
        mapped = points @ P.T.astype(np.float32)
        ratios = compute_squared_distances(mapped, partners) / bounds
        slack = np.where(similar, np.maximum(ratios, 1), np.minimum(ratios, 1))
        point_gradients = compute_pair_gradient(mapped, partners, gamma * (1 - 1 / slack) / bounds)
        prior_gradient = P @ prior
        value = np.vdot(prior_gradient, P) - 2 * np.linalg.slogdet(P)[1]
        value += gamma * (slack - np.log(slack) - 1).sum()
        return value, 2 * (prior_gradient - np.linalg.inv(P).T + point_gradients.T @ points)

    return minimize_lbfgs(compute_objective, linalg.inv(whitening).T, max_iter) @ whitening.T


@dataclass(kw_only=True, eq=False, repr=False)
class ITML(LinearMetricModel):
    """Information-theoretic metric learning: a near-Euclidean metric under pair constraints.

    Random pairs of one class should have a squared distance under u, and other pairs over l: the
    5th and 95th percentiles before learning. With A = L'L it minimises
    tr(A) - log det(A) + gamma * sum of (r - log r - 1) over the pairs that violate their bound,
    where r is a pair's squared distance divided by its bound.

    Parameters
    ----------
    gamma : float
        Weight of each pair's constraint, relative to the Euclidean prior.
    n_partners : int
        Number of random partners per patient, up to 1,000.
    max_iter : int
        Maximum number of L-BFGS iterations.
    n_components, weighting, n_neighbors, min_patients, max_share, random_state
        See `PCA`. The metric is learned on its principal components.

    Examples
    --------
    >>> patients = [[["250", "401"]], [["250"]], [["496", "401"]], [["496"]]]
    >>> ITML(n_neighbors=1, random_state=0).fit(patients, [0, 0, 1, 1]).predict([[["496"]]])
    array([1])
    """

    gamma: float = 1.0
    n_partners: int = 50
    max_iter: int = 30
    n_components: int | None = 300
    weighting: str = "log"

    _constraints: ClassVar = LinearMetricModel._constraints | {
        "gamma": number(gt=0),
        "n_partners": integer(1, 1000),
        "max_iter": integer(1),
    }

    def _learn_transformation(self, points: np.ndarray, labels: np.ndarray) -> np.ndarray:
        pairs = sample_pair_constraints(points, labels, self.n_partners, self.random_state)
        return solve_itml(points, *pairs, self.gamma, self.max_iter)
