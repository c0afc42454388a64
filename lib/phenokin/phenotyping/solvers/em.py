"""Expectation-maximization of all modes at once, with pseudocounts and momentum."""

from collections.abc import Iterator, Sequence

import numpy as np

from phenokin.phenotyping.backends.base import (
    Factors,
    SufficientStatistics,
    sum_patient_columns,
)
from phenokin.phenotyping.solvers.problem import Problem, SolverStep

MOMENTUM = 0.7
STEPS_PER_ITERATION = 10
MIN_SUPPORT_COUNT = 1e-6  # A smaller expected count becomes zero: subnormal products are slow.


class Prior:
    """The pseudocounts of the M step. A subclass can also adjust its result."""

    def __init__(self, pseudocount: float) -> None:
        self.code_pseudocount = pseudocount
        self.patient_pseudocount: float | np.ndarray = pseudocount

    def apply(self, factors: Factors, code_counts: np.ndarray) -> None:
        """Adjust ``factors`` in place, before their codes are normalized."""


class FixedSupportPrior(Prior):
    """Keeps the zeros of the code factor, and the codes of the components from ``n_free`` on."""

    def __init__(self, problem: Problem, factors: Factors, n_free: int, pseudocount: float) -> None:
        super().__init__(0.0)
        self.patient_pseudocount = pseudocount
        self._n_free, self._fixed_codes = n_free, factors.codes[:, n_free:].copy()
        self._min_count = MIN_SUPPORT_COUNT * problem.count_scale

    def apply(self, factors: Factors, code_counts: np.ndarray) -> None:
        factors.codes[factors.codes < self._min_count] = 0
        factors.codes[:, self._n_free :] = self._fixed_codes


def run_m_step(
    problem: Problem, statistics: SufficientStatistics, pseudocount: float = 0.0
) -> Factors:
    """Return the factors for ``statistics``, from ``Backend.compute_statistics`` or a sum of them.

    ``pseudocount`` is added to every entry as it is, so that all shards can use the same value.
    For one whole tensor, ``run_em_steps`` fuses both steps and is faster.
    """
    factors = problem.create_factors(
        statistics.patient_counts + pseudocount, statistics.code_counts + pseudocount
    )
    problem.shrink_free_components(factors.patients, pseudocount)
    problem.normalize_code_factors(factors.codes)
    return factors


def run_em_steps(
    problem: Problem,
    factors: Factors,
    n_steps: int,
    pseudocount: float = 0.0,
    momentum: float = MOMENTUM,
) -> None:
    """Update ``factors`` in place. With no pseudocount or momentum, the objective never rises.

    ``pseudocount * problem.count_scale`` is added to every entry. Without it, an entry that nears
    zero in the first steps needs many multiplicative steps to recover. ``momentum`` extrapolates
    the logarithms, which keeps entries positive; the first two steps and the last have none.
    """
    prior = Prior(pseudocount * problem.count_scale)
    run_prior_em_steps(problem, factors, n_steps, prior, momentum)


def run_prior_em_steps(
    problem: Problem, factors: Factors, n_steps: int, prior: Prior, momentum: float = MOMENTUM
) -> None:
    """Run ``run_em_steps`` with any ``prior``."""
    backend = problem.backend
    previous_patients = backend.allocate(*factors.patients.shape) if momentum else None
    previous_counts = None
    for step in range(n_steps):
        exponent = momentum if 1 < step < n_steps - 1 else 0.0
        counts = backend.run_em_step(
            factors, prior.patient_pseudocount, previous_patients, exponent
        )
        counts = counts + prior.code_pseudocount
        factors.codes[:] = counts * (counts / previous_counts) ** exponent if exponent else counts
        previous_counts = np.maximum(counts, problem.cells.underflow_threshold)
        prior.apply(factors, counts)
        problem.shrink_free_components(factors.patients, prior.code_pseudocount)
        problem.normalize_code_factors(factors.codes)


def run_annealed_em(
    problem: Problem, factors: Factors, pseudocounts: Sequence[float], n_steps: int
) -> None:
    """Run ``n_steps`` at each of the decreasing ``pseudocounts``, so sparsity appears gradually."""
    for pseudocount in pseudocounts:
        run_em_steps(problem, factors, n_steps, pseudocount)


def run_em_to_convergence(
    problem: Problem, factors: Factors, max_iter: int, tol: float, n_free: int | None = None
) -> Iterator[SolverStep]:
    """Run EM until an iteration lowers the objective by less than ``tol * total_count``.

    With ``n_free``, only the nonzero codes of that many leading components change.
    """

    def create_prior(pseudocount: float) -> Prior:
        if n_free is None:
            return Prior(pseudocount)
        return FixedSupportPrior(problem, factors, n_free, pseudocount)

    prior, last_prior = create_prior(1e-8 * problem.count_scale), create_prior(0.0)
    previous_objective = np.inf
    for _ in range(max_iter):
        run_prior_em_steps(problem, factors, STEPS_PER_ITERATION - 1, prior)
        # A last step without a pseudocount leaves empty patients and unused codes at zero.
        run_prior_em_steps(problem, factors, 1, last_prior, momentum=0)
        objective = problem.backend.compute_objective(factors)
        converged = previous_objective - objective < tol * problem.total_count
        violation = compute_kkt_violation(problem, factors, n_free)
        yield SolverStep(factors, objective, violation, converged)
        if converged:
            return
        previous_objective = objective


def compute_kkt_violation(problem: Problem, factors: Factors, n_free: int | None = None) -> float:
    """Return CP-APR's distance from a stationary point: max |min(B, 1 - Phi)| over all modes.

    ``n_free`` leaves out the entries that ``run_em_to_convergence`` does not change.
    """
    backend = problem.backend
    weights = sum_patient_columns(factors.patients)
    maxima = [backend.update_patients(factors, 1, out=backend.allocate(*factors.patients.shape))[0]]
    for mode_index, mode in enumerate(problem.mode_slices):
        phi = problem.compute_code_phi(factors, mode_index) / np.where(weights > 0, weights, 1)
        violations = np.abs(np.minimum(factors.codes[mode] * weights, 1 - phi))
        problem.mask_constrained_violations(violations, mode)
        if n_free is not None:
            violations = (violations * (factors.codes[mode] > 0))[:, :n_free]
        maxima.append(violations.max(initial=0))
    return float(max(maxima))
