"""Linear maps of code counts: PCA, and the base class that it shares with the metric learners."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import optimize, sparse
from sklearn import decomposition
from threadpoolctl import threadpool_limits

from phenokin._utils.constraints import RANDOM_STATE, integer
from phenokin.errors import InputError
from phenokin.similarity.base import LabeledSequences, SimilarityModel
from phenokin.similarity.baselines.counts import WEIGHTING, compute_weighted_counts
from phenokin.similarity.sequences import VisitSequences

MAX_DIMENSIONS = 4096  # L-BFGS stores about 30 matrices of this order, which is 4 GB


@dataclass(kw_only=True, eq=False, repr=False)
class LinearMetricModel(SimilarityModel):
    """Euclidean distance after a linear map of the principal components of code counts.

    A subclass implements `_learn_transformation`. `PCA` documents the parameters and attributes.
    """

    n_components: int | None = 25
    weighting: str = "binary"
    n_neighbors: int = 5
    min_patients: int | None = None
    max_share: float | None = None
    random_state: int | None = None

    _constraints: ClassVar = SimilarityModel._constraints | {
        "n_components": integer(1) | None,
        "weighting": WEIGHTING,
        "random_state": RANDOM_STATE,
    }

    def _learn_transformation(self, points: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return a matrix L, such that |L(x - y)| is the distance between points x and y."""
        raise NotImplementedError

    def _fit(
        self, train: VisitSequences, labels: np.ndarray, validation: LabeledSequences | None
    ) -> None:
        counts = compute_weighted_counts(train, self.weighting)
        self.mean_ = counts.mean(axis=0)
        # On these small matrices, contention between NumPy's and SciPy's thread pools costs more
        # than it saves. One thread also makes rounding independent of the core count.
        with threadpool_limits(1):
            axes = self._compute_principal_axes(counts)
            if _has_identical_rows(counts):
                transformation = np.eye(len(axes))
            else:
                transformation = self._learn_transformation(
                    counts @ axes.T - axes @ self.mean_, labels
                )
            self.components_ = np.asfortranarray(transformation @ axes)

    def _compute_principal_axes(self, counts: sparse.csr_array) -> np.ndarray:
        n_patients, n_codes = counts.shape
        n_components = n_codes if self.n_components is None else self.n_components
        if min(n_components, n_codes) > MAX_DIMENSIONS:
            raise InputError(
                f"n_components={self.n_components} gives {min(n_components, n_codes):,} "
                f"dimensions; the limit is {MAX_DIMENSIONS:,}."
            )
        if n_components >= n_codes or _has_identical_rows(counts):
            return np.eye(min(n_components, n_codes), n_codes)
        # Both solvers are exact. ARPACK is faster for a small fraction of the components.
        solver = "arpack" if n_codes > min(8 * n_components, MAX_DIMENSIONS) else "covariance_eigh"
        pca = decomposition.PCA(
            min(n_components, n_patients - 1), svd_solver=solver, random_state=self.random_state
        )
        return pca.fit(counts).components_

    def _embed_patients(self, sequences: VisitSequences) -> np.ndarray:
        # A sparse product treats each row alone, so a vector does not depend on its batch.
        counts = compute_weighted_counts(sequences, self.weighting)
        return counts @ self.components_.T - self.components_ @ self.mean_


@dataclass(kw_only=True, eq=False, repr=False)
class PCA(LinearMetricModel):
    """Euclidean distance between the leading principal components of code counts.

    Parameters
    ----------
    n_components : int or None
        Maximum number of dimensions. With None, or at least the number of codes, each code is a
        dimension. More than 4,096 dimensions raise InputError.
    weighting : {"raw", "binary", "log", "unit"}
        See `compute_weighted_counts`.
    n_neighbors, min_patients, max_share
        See `SimilarityModel`.
    random_state : int or None

    Attributes
    ----------
    components_ : array of shape (n_dimensions, n_codes)
    mean_ : array of shape (n_codes,)
        A patient with weighted counts x has the vector ``components_ @ (x - mean_)``.

    Examples
    --------
    >>> patients = [[["250", "401"]], [["250"]], [["496", "786"]], [["496"]]]
    >>> PCA(n_components=2).fit(patients, [0, 0, 1, 1]).transform(patients).shape
    (4, 2)
    """

    def _learn_transformation(self, points: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.eye(points.shape[1])


def _has_identical_rows(counts: sparse.csr_array) -> bool:
    return not (counts[1:] != counts[:-1]).nnz


def minimize_lbfgs(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]],
    initial_value: np.ndarray,
    max_iter: int,
    non_negative: bool = False,
) -> np.ndarray:
    """Run L-BFGS on a function that returns its value and gradient, over arrays of any shape."""

    def evaluate_flattened(x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective(x.reshape(initial_value.shape))
        return value, gradient.astype(float).ravel()

    result = optimize.minimize(
        evaluate_flattened,
        initial_value.ravel(),
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(0) if non_negative else None,
        options={"maxiter": max_iter, "ftol": 1e-7, "gtol": 0},
    )
    return result.x.reshape(initial_value.shape)
