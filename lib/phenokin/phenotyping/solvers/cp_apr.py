"""Chi and Kolda's CP-APR (arXiv:1112.2414, Algorithm 3), the solver that Limestone's paper used."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from phenokin.phenotyping.backends.base import Factors
from phenokin.phenotyping.solvers.problem import Problem, SolverStep

MAX_INNER_STEPS = 10
KAPPA = 0.01  # Added to an inadmissible zero: an entry under KAPPA_TOL whose Phi is above 1.
KAPPA_TOL = 1e-10
EPSILON = 1e-10  # The lowest rate that a count is divided by.


def solve_cp_apr(
    problem: Problem, factors: Factors, max_iter: int, tol: float
) -> Iterator[SolverStep]:
    """Update ``factors`` in place, one mode at a time, and yield after each outer iteration."""
    backend, dtype = problem.backend, problem.dtype
    # The code modes are updated against a copy of the patient factor whose columns sum to one.
    normalized = Factors(backend.allocate(*factors.patients.shape), factors.codes)
    patient_phi = backend.allocate(*factors.patients.shape)
    code_phi = np.zeros_like(factors.codes)

    def update_patients(n_steps: int, phi_out: np.ndarray | None) -> np.ndarray:
        return backend.update_patients(
            factors, n_steps, out=normalized.patients, phi_out=phi_out, min_rate=EPSILON
        )

    def shift_patient_zeros(rows: slice) -> None:
        _shift_inadmissible_zeros(
            normalized.patients[rows], patient_phi[rows], KAPPA * weights, factors.patients[rows]
        )

    def divide_by_weights(rows: slice) -> None:
        normalized.patients[rows] /= np.where(weights > 0, weights, 1)

    def multiply_by_weights(rows: slice) -> None:
        np.multiply(normalized.patients[rows], weights, out=factors.patients[rows])

    for iteration in range(max_iter):
        if iteration:
            backend.map_patient_blocks(shift_patient_zeros)
        # The backend runs all steps row by row, but the algorithm stops all rows at the same step.
        # In the few iterations where it stops early, repeat the update up to that step.
        violations = update_patients(MAX_INNER_STEPS, patient_phi)
        n_steps = int(np.append(violations < tol, True).argmax())
        if n_steps < MAX_INNER_STEPS:
            update_patients(n_steps + 1, patient_phi)
            update_patients(n_steps, None)
        converged, max_violation = n_steps == 0, violations[min(n_steps, MAX_INNER_STEPS - 1)]
        weights = backend.compute_weights(normalized.patients).astype(dtype)
        backend.map_patient_blocks(divide_by_weights)

        for mode_index, mode in enumerate(problem.mode_slices):
            # A contiguous copy, on which NumPy is faster than on the backend's layout.
            factor, phi = factors.codes[mode].copy(), code_phi[mode]
            _shift_inadmissible_zeros(factor, phi, KAPPA, out=factor)
            factor *= weights
            factors.codes[mode] = factor
            for _ in range(MAX_INNER_STEPS):
                phi[:] = problem.compute_code_phi(normalized, mode_index, EPSILON)
                violation = np.abs(np.minimum(factor, 1 - phi)).max()
                if violation < tol:
                    break
                converged = False
                factor *= phi
                factor[factor < problem.cells.underflow_threshold] = 0
                factors.codes[mode] = factor
            max_violation = max(max_violation, violation)
            weights = problem.normalize_mode(factors.codes, mode).astype(dtype)

        backend.map_patient_blocks(multiply_by_weights)
        yield SolverStep(
            factors, backend.compute_objective(factors), float(max_violation), converged
        )
        if converged:
            return


def _shift_inadmissible_zeros(
    factor: np.ndarray, phi: np.ndarray, shift: ArrayLike, out: np.ndarray
) -> None:
    """Add ``shift`` to ``out`` at zeros that should grow, which multiplication cannot change."""
    np.add(out, shift, out=out, where=(factor < KAPPA_TOL) & (phi > 1))
