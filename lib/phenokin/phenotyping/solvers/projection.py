"""Projection of patients onto fixed phenotypes (section 3.3 of Limestone's paper)."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sklearn
from numpy.typing import DTypeLike
from scipy.special import gammaln

from phenokin.phenotyping.backends.base import BackendFactory, Factors
from phenokin.phenotyping.solvers.problem import Problem, normalize_columns
from phenokin.phenotyping.summary import select_definition_entries
from phenokin.phenotyping.tensors.alignment import align_tensor, validate_encoding
from phenokin.phenotyping.tensors.count_tensor import CountTensor

MAX_STEPS = 200
TOLERANCE = 1e-3  # On each patient's own KKT violation.
MIN_PROBABILITY = 1e-8
# scikit-learn wraps ``transform``.
_LIBRARY_DIRECTORIES = (str(Path(__file__).parents[2]), *sklearn.__path__)


class Projection(NamedTuple):
    """Expected counts of shape (n_patients, rank), and the solved problem on nonempty patients."""

    expected_counts: np.ndarray
    problem: Problem
    factors: Factors

    def compute_mean_log_likelihood(self) -> float:
        """Return the Poisson log-likelihood per patient, empty patients included."""
        problem = self.problem
        objective = problem.backend.compute_objective(self.factors) if problem.n_patients else 0.0
        log_factorials = gammaln(problem.cells.counts.astype(float) + 1).sum()
        return float(-(objective + log_factorials) / max(len(self.expected_counts), 1))


def prepare_tensor(counts: Any, axes: Mapping[str, pd.Series]) -> CountTensor:
    """Align ``counts`` to a model's ``axes``, and warn about the orders that this leaves out."""
    tensor, unseen = align_tensor(counts, axes)
    if len(unseen):
        validate_encoding(counts, axes)
        first = unseen.iloc[0]
        warnings.warn(
            f"Left out the orders of {len(unseen):,} codes that the model has not seen, such "
            f"as the {first['mode']} {first['code']!r} ({first['orders']:,} orders). "
            "model.unseen(tensor) counts them all.",
            skip_file_prefixes=_LIBRARY_DIRECTORIES,
        )
    return tensor


def project_patients(
    tensor: CountTensor,
    code_factors: Sequence[np.ndarray],
    create_backend: BackendFactory,
    dtype: DTypeLike,
) -> Projection:
    """Fit the patient factor of highest likelihood, given one factor per code mode.

    Each row converges separately, so it does not depend on the other patients. A cell whose rate
    is zero under every phenotype is ignored.
    """
    occupied, (patient_indices, *code_indices) = tensor.occupied()
    problem = Problem(occupied, create_backend, dtype)
    codes = [factor[rows] for factor, rows in zip(code_factors, code_indices, strict=True)]
    factors = problem.create_factors(1, np.vstack(codes))  # The first step rescales each row.
    if tensor.nnz:
        problem.backend.update_patients(factors, MAX_STEPS, out=factors.patients, tol=TOLERANCE)
    expected_counts = np.zeros((len(tensor), factors.rank))
    expected_counts[patient_indices] = factors.patients
    return Projection(expected_counts, problem, factors)


def clip_probabilities(factor: np.ndarray) -> np.ndarray:
    """Raise entries to ``MIN_PROBABILITY``, so that an unseen combination has a positive rate."""
    return np.maximum(factor, MIN_PROBABILITY)


def threshold_factor(factor: np.ndarray, threshold: float) -> np.ndarray:
    """Keep only the entries that a definition lists and renormalize, as the paper does."""
    listed = factor * select_definition_entries(factor, threshold)
    normalize_columns(listed)
    return listed
