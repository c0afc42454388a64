from itertools import pairwise

import joblib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import xlogy

import phenokin as pk
from phenokin.phenotyping.backends.numba_cpu.backend import NumbaBackend
from phenokin.phenotyping.compare import agreement, n_found
from phenokin.phenotyping.solvers import multistart
from phenokin.phenotyping.solvers.em import run_em_steps
from phenokin.phenotyping.solvers.initialization import initialize_random
from phenokin.phenotyping.solvers.merging import (
    compute_merge_costs,
    iterate_merge_rounds,
    merge_components,
    select_merge_pairs,
)
from phenokin.phenotyping.solvers.problem import Problem
from support.planted import make_planted_tensor


def make_random_model(seed, rank=4):
    rng = np.random.default_rng(seed)
    dense = rng.poisson(1.5, (7, 4, 5))
    problem = Problem(pk.CountTensor(dense), NumbaBackend)
    return dense, problem, initialize_random(problem, rank, rng)


def split_counts(dense, problem, factors):
    terms = np.einsum("ir,jr,kr->ijkr", *problem.split_factors_by_mode(factors), dtype=float)
    return dense[..., None] * terms / terms.sum(axis=-1, keepdims=True)


@given(st.integers(0, 1000))
def test_em_step_sums_each_components_share_of_counts(seed):
    dense, problem, factors = make_random_model(seed)
    shares = split_counts(dense, problem, factors)
    run_em_steps(problem, factors, 1, momentum=0)
    patients, diagnoses, drugs = problem.split_factors_by_mode(factors)
    np.testing.assert_allclose(patients, shares.sum(axis=(1, 2)), rtol=1e-4)
    np.testing.assert_allclose(diagnoses * patients.sum(axis=0), shares.sum(axis=(0, 2)), rtol=1e-4)
    np.testing.assert_allclose(drugs * patients.sum(axis=0), shares.sum(axis=(0, 1)), rtol=1e-4)


@given(st.integers(0, 1000))
def test_em_without_momentum_never_raises_objective(seed):
    _, problem, factors = make_random_model(seed)
    objectives = []
    for _ in range(8):
        objectives.append(problem.backend.compute_objective(factors))
        run_em_steps(problem, factors, 1, momentum=0)
    assert all(after < before + 1e-3 for before, after in pairwise(objectives))


def test_em_momentum_lowers_objective_in_equal_steps():
    problem = Problem(pk.CountTensor(make_planted_tensor((300, 20, 30), 6)[0]), NumbaBackend)
    objectives = []
    for momentum in (0, 0.7):
        factors = initialize_random(problem, 6, np.random.default_rng(0))
        run_em_steps(problem, factors, 12, 1e-6, momentum)
        objectives.append(problem.backend.compute_objective(factors))
    assert objectives[1] < objectives[0]


def test_merge_cost_equals_increase_in_em_bound():
    dense, problem, factors = make_random_model(0)
    run_em_steps(problem, factors, 2000, 1e-8, momentum=0)
    shares = split_counts(dense, problem, factors)

    def compute_bound(shares):
        totals = [shares.sum(axis=axes) for axes in ((1, 2), (0, 2), (0, 1))]
        weights = totals[0].sum(axis=0)
        fit = sum(xlogy(t, t).sum() for t in totals) - 2 * xlogy(weights, weights).sum()
        return xlogy(shares, shares).sum() - fit

    costs = compute_merge_costs(problem, factors, overfit_correction=0, min_count=1e-9)
    for r, s in zip(*np.triu_indices(4, 1), strict=True):
        pooled = np.delete(shares, s, axis=-1)
        pooled[..., r] += shares[..., s]
        assert costs[r, s] == pytest.approx(compute_bound(pooled) - compute_bound(shares), abs=0.02)


def test_merge_selects_duplicate_and_preserves_model():
    _, problem, factors = make_random_model(0, rank=3)
    run_em_steps(problem, factors, 300, 1e-8)
    columns = [0, 1, 2, 1]
    split_patients = factors.patients[:, columns] * [1, 0.3, 1, 0.7]
    with_duplicate = problem.create_factors(split_patients, factors.codes[:, columns])
    pairs = select_merge_pairs(compute_merge_costs(problem, with_duplicate), 1)
    assert pairs == [(1, 3)]
    merged = merge_components(problem, with_duplicate, pairs)
    np.testing.assert_allclose(merged.patients, factors.patients, atol=1e-5)
    np.testing.assert_allclose(merged.codes, factors.codes, atol=1e-6)


def test_merge_rounds_decrease_to_target_rank():
    _, problem, factors = make_random_model(0, rank=20)
    ranks = [model.rank for model in iterate_merge_rounds(problem, factors, 1)]
    assert ranks == sorted(set(ranks), reverse=True)
    assert (ranks[0], ranks[-1]) == (20, 1)


def test_consensus_matches_components_and_outvotes_outlier():
    truth = np.eye(4)[:, :3]
    outlier = np.eye(4)[:, [3, 0, 1]]
    codes, congruence = multistart.compute_consensus(
        [outlier, truth, truth[:, ::-1], truth], [slice(0, 4)]
    )
    assert sorted(codes.argmax(axis=0)) == [0, 1, 2]
    assert 0.8 < congruence < 1


def test_search_recovers_planted_phenotypes_from_every_seed_unlike_cp_apr():
    counts, planted = make_planted_tensor((1_200, 60, 120), 20, noise=0, seed=7)
    truth = {"diagnosis": planted[1], "medication": planted[2]}
    search_models, cp_apr_models = (
        [
            pk.Limestone(20, solver=solver, extra_components=False, random_state=seed).fit(counts)
            for seed in range(3)
        ]
        for solver in ("search", "cp-apr")
    )
    assert (
        min(n_found(truth, m) for m in search_models)
        == 20
        > min(n_found(truth, m) for m in cp_apr_models)
    )
    assert agreement(search_models).min(axis=None) > 0.97
    assert max(m.objective_ for m in search_models) < np.median(
        [m.objective_ for m in cp_apr_models]
    )
    start = [planted[0] + 0.01, planted[1] + 1e-4, planted[2] + 1e-4]
    from_truth = pk.Limestone(20, init=start).fit(counts)
    assert max(m.objective_ for m in search_models) < from_truth.objective_ + 1e-3 * counts.sum()


@pytest.mark.parametrize("seed", [2, 5])
def test_search_survives_repeated_redistribution_to_a_light_component(seed):
    counts, planted = make_planted_tensor((2_000, 20, 30, 15), 4, noise=0, overlap=0, seed=seed)
    model = pk.Limestone(4, random_state=0).fit(counts)
    assert n_found(dict(zip(model.axes_, planted[1:], strict=True)), model) == 4


@pytest.mark.parametrize("patient_count", [5, 30, 1_000])
def test_search_gives_no_background_to_identical_patients(patient_count):
    model = pk.Limestone(1).fit(np.tile([[[3, 1]]], (patient_count, 1, 1)))
    np.testing.assert_allclose(model.phenotypes_["probability"], [1, 0.75, 0.25], atol=1e-3)


@pytest.mark.parametrize("shape", [(400, 60), (400, 20, 30, 15)])
def test_search_recovers_two_and_four_modes(shape):
    counts, planted = make_planted_tensor(shape, 4, noise=0, overlap=0)
    model = pk.Limestone(4, dtype="float64", random_state=0).fit(counts)
    assert n_found(dict(zip(model.axes_, planted[1:], strict=True)), model) == 4
    np.testing.assert_allclose(
        model.transform(counts).sum(axis=1), counts.toarray().reshape(400, -1).sum(axis=1)
    )


@pytest.mark.parametrize("solver", ["search", "cp-apr"])
def test_fit_is_independent_of_thread_count(solver, monkeypatch):
    counts, _ = make_planted_tensor((2_000, 12, 15), 6)
    monkeypatch.setattr("phenokin.phenotyping.solvers.search.CELLS_PER_PHENOTYPE", 0)
    monkeypatch.setattr("phenokin.phenotyping.solvers.search.MIN_SAMPLE_CELLS", 3_000)
    monkeypatch.setattr("phenokin.phenotyping.backends.numba_cpu.backend.MIN_CELLS_PER_BLOCK", 500)
    assert Problem(pk.CountTensor(counts), NumbaBackend).backend.n_blocks >= 4

    def hash_fit(n_threads, seed):
        monkeypatch.setattr("numba.get_num_threads", lambda: n_threads)
        model = pk.Limestone(6, solver=solver, max_iter=3, random_state=seed).fit(counts)
        return joblib.hash((model.cp_.factors, model.history_, model.transform(counts)))

    assert hash_fit(1, seed=0) == hash_fit(3, seed=0) != hash_fit(3, seed=1)
