"""The numba backend gives the NumPy reference's results, operation by operation and for a fit."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import phenokin as pk
from phenokin.phenotyping.backends.base import Factors, SufficientStatistics
from phenokin.phenotyping.backends.numba_cpu.backend import NumbaBackend
from phenokin.phenotyping.backends.numpy_reference import NumpyBackend
from phenokin.phenotyping.solvers.em import run_em_steps, run_m_step
from phenokin.phenotyping.solvers.problem import Problem
from support.planted import make_planted_tensor

BACKENDS = pytest.mark.parametrize("backend", [NumbaBackend, NumpyBackend])
N_PATIENTS = 90


def make_model(backend, shape=(N_PATIENTS, 4, 5), rank=3, seed=0):
    """Return a float64 problem, whose patient 1 is empty, and random factors."""
    rng = np.random.default_rng(seed)
    dense = rng.poisson(rng.gamma(1, 2, shape))
    dense[1] = 0
    problem = Problem(pk.CountTensor(dense), backend, np.float64)
    factors = problem.create_factors(
        rng.gamma(0.5, 4, (shape[0], rank)), rng.random((problem.n_codes, rank))
    )
    problem.normalize_code_factors(factors.codes)
    return problem, factors


def run_em_step_with_momentum(backend, factors):
    previous = backend.allocate(*factors.patients.shape)
    pseudocounts = np.linspace(0.1, 0.3, factors.rank)
    counts = [backend.run_em_step(factors, pseudocounts, previous, m) for m in (0, 0.7)]
    return *counts, previous


def update_patients_to_tolerance(backend, factors):
    out, phi = (backend.allocate(*factors.patients.shape) for _ in range(2))
    return backend.update_patients(factors, 9, out=out, phi_out=phi, tol=0.1), out, phi


def compute_pairwise_overlaps(backend, factors):
    matrices = backend.compute_overlaps(factors, factors.patients.sum(axis=0), min_count=0.2)
    return [matrix[~np.eye(factors.rank, dtype=bool)] for matrix in matrices]


OPERATIONS = {
    "compute_statistics": lambda b, f: b.compute_statistics(f),
    "run_em_step": lambda b, f: [b.run_em_step(f, 0.1)],
    "run_em_step with momentum": run_em_step_with_momentum,
    "update_patients in place": lambda b, f: [b.update_patients(f, 3, out=f.patients, min_rate=1)],
    "update_patients to tol": update_patients_to_tolerance,
    "compute_code_phi": lambda b, f: [b.compute_code_phi(f, 0), b.compute_code_phi(f, 0, 1.0)],
    "compute_rates": lambda b, f: [b.compute_rates(f)],
    "compute_weights": lambda b, f: [b.compute_weights(f.patients)],
    "compute_objective": lambda b, f: [b.compute_objective(f)],
    "compute_overlaps": compute_pairwise_overlaps,
    "map_patient_blocks": lambda b, f: [np.vstack(b.map_patient_blocks(f.patients.__getitem__))],
}


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize(
    ("shape", "rank"), [((N_PATIENTS, 4, 5), 3), ((N_PATIENTS, 4, 5), 32), ((20, 3, 4, 2), 5)]
)
def test_operation_equals_reference(operation, shape, rank, monkeypatch):
    monkeypatch.setattr("phenokin.phenotyping.backends.numba_cpu.backend.MIN_CELLS_PER_BLOCK", 1)
    results = []
    for backend in NumbaBackend, NumpyBackend:
        problem, factors = make_model(backend, shape, rank)
        results.append([*OPERATIONS[operation](problem.backend, factors), *factors])
    assert shape[0] < N_PATIENTS or NumbaBackend(problem.cells).n_blocks == 4
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9, strict=True)


@pytest.mark.parametrize("settings", ["search", "cp-apr", "auto", "held"])
def test_fit_equals_reference(settings, monkeypatch):
    counts = make_planted_tensor((60, 8, 12), 3, overlap=0)[0]
    options = {"n_phenotypes": 3, "dtype": "float64", "max_iter": 5, "tol": 0, "random_state": 0}
    model = pk.Limestone(**options)
    if settings == "held":
        model.set_params(held=pk.hold(pk.Limestone(**options).fit(counts), [1]))
    elif settings == "auto":
        model.set_params(n_phenotypes="auto")
    else:
        model.set_params(solver=settings)
    results = []
    for backend in NumbaBackend, NumpyBackend:
        monkeypatch.setattr("phenokin.phenotyping.estimators.limestone.NumbaBackend", backend)
        model.fit(counts)
        results.append([*model.cp_.factors, model.history_, model.transform(counts)])
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-6)


@BACKENDS
def test_compute_statistics_preserves_factors_and_counts(backend):
    problem, factors = make_model(backend)
    before = [factor.copy() for factor in factors]
    patient_counts, code_counts = problem.backend.compute_statistics(factors)
    np.testing.assert_equal(list(factors), before)
    dense = problem.tensor.counts.toarray()
    np.testing.assert_allclose(patient_counts.sum(axis=1), dense.sum(axis=(1, 2)))
    code_totals = np.concatenate([dense.sum(axis=(0, 2)), dense.sum(axis=(0, 1))])
    np.testing.assert_allclose(code_counts.sum(axis=1), code_totals)


@BACKENDS
@given(seed=st.integers(0, 1000), boundary=st.integers(1, N_PATIENTS - 1))
def test_statistics_summed_over_shards_give_fused_update(backend, seed, boundary):
    problem, factors = make_model(backend, seed=seed)
    shards, statistics = [], []
    for rows in slice(boundary), slice(boundary, None):
        shards.append(shard := Problem(problem.tensor[rows], backend, np.float64))
        shard_factors = shard.create_factors(factors.patients[rows], factors.codes)
        statistics.append(shard.backend.compute_statistics(shard_factors))
    code_counts = statistics[0].code_counts + statistics[1].code_counts
    updates = [
        run_m_step(shard, SufficientStatistics(local.patient_counts, code_counts), 0.05)
        for shard, local in zip(shards, statistics, strict=True)
    ]

    run_em_steps(problem, factors, 1, pseudocount=0.05)
    np.testing.assert_allclose(np.vstack([u.patients for u in updates]), factors.patients)
    for update in updates:
        np.testing.assert_allclose(update.codes, factors.codes)
    # Negative control: one shard's statistics alone give other codes.
    assert not np.allclose(run_m_step(shards[0], statistics[0], 0.05).codes, factors.codes)


def test_numba_backend_refuses_unpadded_factors():
    problem, factors = make_model(NumbaBackend)
    with pytest.raises(ValueError, match=r"Backend\.allocate"):
        problem.backend.compute_rates(Factors(factors.patients.copy(), factors.codes))
