from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import stats
from scipy.optimize import minimize

import phenokin as pk
from phenokin.phenotyping.backends.numba_cpu.backend import NumbaBackend
from phenokin.phenotyping.lineage import lineage
from phenokin.phenotyping.solvers import cross_validation, multistart
from phenokin.phenotyping.solvers.problem import Problem
from support.planted import make_planted_tensor


def select_rank(counts):
    """Return the selected rank, which does not depend on the solver, after the cheapest fit."""
    model = pk.Limestone("auto", solver="cp-apr", max_iter=1, random_state=0)
    return model.fit(counts).n_phenotypes_


@pytest.fixture(scope="module")
def counts():
    return make_planted_tensor((1_000, 60, 90), 8, seed=11)[0]


@pytest.fixture(scope="module")
def model(counts):
    return pk.Limestone("auto", random_state=0).fit(counts)


def test_auto_rank_finds_planted_rank_at_interior_maximum(model):
    assert model.n_phenotypes_ in (8, 9)  # The background orders may have one of their own.
    curve = model.rank_path_["log_likelihood"]
    assert curve.index.is_monotonic_increasing
    assert max(curve[1], curve.iloc[-1]) < curve.max() - 1
    is_near_best = curve + model.rank_path_["standard_error"] >= curve.max()
    assert model.n_phenotypes_ == is_near_best.idxmax()


def test_auto_rank_exceeds_first_initial_rank():
    counts = make_planted_tensor((1_200, 150, 300), 36, seed=12)[0]
    assert abs(select_rank(counts) - 36) <= 5


def test_auto_rank_fit_equals_fit_at_selected_rank(counts, model):
    explicit = pk.Limestone(model.n_phenotypes_, random_state=0).fit(counts)
    assert explicit.phenotypes_.equals(model.phenotypes_)
    assert (explicit.rank_path_, model.n_phenotypes) == (None, "auto")


def test_auto_rank_is_independent_of_thread_count(counts, model, monkeypatch):
    monkeypatch.setattr("numba.get_num_threads", lambda: 3)
    assert pk.Limestone("auto", random_state=0).fit(counts).rank_path_.equals(model.rank_path_)


def test_auto_rank_is_not_inflated_by_refills(counts):
    refilled = counts.copy()
    refilled.data = counts.data * np.random.default_rng(0).integers(1, 7, counts.nnz)
    assert 7 <= select_rank(refilled) <= 10


def test_auto_rank_splits_patients_larger_than_sample():
    dense = np.random.default_rng(0).poisson(3, (3, 130, 140))
    assert select_rank(dense) == 1


def test_auto_rank_of_noise_is_one():
    noise = np.random.default_rng(0).poisson(0.05, (400, 10, 12))
    assert select_rank(noise) == 1


@given(arrays(int, array_shapes(min_dims=3, max_dims=3, max_side=5), elements=st.integers(0, 3)))
def test_auto_rank_is_bounded_by_nonempty_rows_and_columns(dense):
    dense[0, 0, 0] += 1
    with patch.multiple(multistart, INITIAL_START_COUNT=2, MAX_START_COUNT=2):
        model = pk.Limestone("auto", random_state=0).fit(dense)
    n_patients = dense.any(axis=(1, 2)).sum()
    assert 1 <= model.n_phenotypes_ <= min(n_patients, dense.any(axis=0).sum())
    listed_count = model.shares_["listed"] * dense.sum()
    assert model.weights_.sum() == pytest.approx(listed_count, rel=1e-3)
    assert n_patients == 1 or np.isfinite(model.rank_path_).all(axis=None)


def test_held_out_likelihood_equals_dense_version(monkeypatch):
    monkeypatch.setattr(cross_validation, "N_PROJECTION_STEPS", 3_000)
    rng = np.random.default_rng(0)
    dense = rng.poisson(rng.gamma(0.5, 4, (30, 1, 1)), (30, 3, 4))
    train = Problem(pk.CountTensor(dense[:20]), NumbaBackend, np.float64)
    b, c, a = (rng.dirichlet(np.ones(n), 2).T for n in (3, 4, 20))
    a *= 300
    # Even patients are split by diagnosis, and odd ones in a checkerboard.
    code_signs = np.array([[1, 1, -1, 1, 1, 1, 1], [1, -1, 1, 1, -1, 1, -1]])
    first_halves = np.array([[[1] * 4, [1] * 4, [0] * 4], np.indices((3, 4)).sum(0) % 2 == 0], bool)
    split = cross_validation.CellSplit(code_signs, pattern_indices=np.arange(10) % 2)
    scorer = cross_validation.HeldOutScorer(train, pk.CountTensor(dense[20:]), split)
    actual = scorer.compute_log_likelihoods(train.create_factors(a, np.vstack([b, c])))

    background = [dense[:20].sum(axis=axes) + 1 for axes in ((0, 2), (0, 1))]
    background = np.outer(*(orders / orders.sum() for orders in background))
    basis = np.dstack([np.einsum("jr,kr->jkr", b, c), background])
    means = np.append(
        a.mean(axis=0), cross_validation.BACKGROUND_RATE_FRACTION * a.mean(axis=0).sum()
    )
    strength = 1 / (a.var(axis=0).sum() / a.mean(axis=0).sum() - 1)
    expected = np.zeros(10)
    for patient, x in enumerate(dense[20:]):
        for seen in first_halves[patient % 2], ~first_halves[patient % 2]:
            # The posterior mode in log space, from a general optimizer instead of EM.
            def compute_loss(log_row, counts=x[seen], basis=basis[seen]):
                row = np.exp(log_row)
                log_prior = strength * (means @ log_row - row.sum())
                return (basis @ row).sum() - counts @ np.log(basis @ row) - log_prior

            row = np.exp(minimize(compute_loss, np.log(means), jac="3-point", tol=1e-10).x)
            expected[patient] += stats.poisson.logpmf(x[~seen], basis[~seen] @ row).sum()
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_auto_rank_is_saved(model, tmp_path):
    pk.save(model, tmp_path / "m.pkin")
    loaded = pk.load(tmp_path / "m.pkin")
    pd.testing.assert_frame_equal(loaded.rank_path_, model.rank_path_)
    assert (loaded.n_phenotypes, loaded.n_phenotypes_) == ("auto", model.n_phenotypes_)


@pytest.mark.parametrize(
    "settings", [{"n_phenotypes": "Auto"}, {"n_phenotypes": "auto", "init": []}]
)
def test_auto_rank_validation_names_parameter(counts, settings):
    with pytest.raises(pk.InputError, match="n_phenotypes"):
        pk.Limestone(**settings).fit(counts)


def test_lineage_assigns_subtypes_to_their_disease():
    dense = np.zeros((90, 2, 3), int)
    dense[:30, 0, 0], dense[30:60, 0, 1], dense[60:, 1, 2] = 4, 3, 9
    tensor = pk.CountTensor(dense)
    table = lineage([pk.Limestone(rank, random_state=0).fit(tensor) for rank in (2, 3)], tensor)
    assert table["parent"].tolist() == [0, 1, 1]
    assert table["share"].min() > 0.999


def test_auto_rank_on_nhanes_is_inside_candidate_range(get_public_data):
    tensor = pk.count_tensor(pk.read(get_public_data("nhanes")))
    model = pk.Limestone("auto", solver="cp-apr", max_iter=1, random_state=0).fit(tensor)
    assert 20 <= model.n_phenotypes_ < min(model.rank_path_.index.max(), 120)
