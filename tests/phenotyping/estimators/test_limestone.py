import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from scipy.optimize import minimize
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from phenokin import CountTensor, InputError, Limestone
from phenokin.phenotyping.estimators import limestone
from support.planted import make_planted_tensor

SOLVERS = pytest.mark.parametrize("solver", ["search", "cp-apr"])


def make_labeled_tensor(dense, diagnoses, drugs):
    axes = {"diagnosis": list(diagnoses), "medication": list(drugs)}
    return CountTensor(
        dense, None, {m: pd.Series([f"{c}!" for c in v], v) for m, v in axes.items()}
    )


@pytest.fixture(scope="module")
def tensor():
    dense = make_planted_tensor((200, 6, 9), 4, noise=0.1)[0].toarray()
    return make_labeled_tensor(dense, "abcdef", "pqrstuvwx")


@pytest.fixture(scope="module")
def model(tensor):
    return Limestone(4, random_state=0).fit(tensor)


def test_phenotypes_list_entries_at_threshold_by_decreasing_weight(model):
    table = model.phenotypes_
    assert list(table) == ["phenotype", "mode", "code", "name", "probability"]
    assert table["phenotype"].is_monotonic_increasing
    assert (np.diff(model.cp_.weights) <= 0).all()
    expected = {
        (r, mode, code, f"{code}!", factor[i, r])
        for (mode, names), factor in zip(model.axes_.items(), model.cp_.factors[1:], strict=True)
        for i, code in enumerate(names.index)
        for r in range(4)
        if factor[i, r] >= 0.05
    }
    assert set(table.itertuples(index=False, name=None)) == expected
    for factor in model.cp_.factors:
        np.testing.assert_allclose(factor.sum(axis=0), 1)


def test_threshold_changes_no_projection_and_empties_no_list(tensor, model):
    strict = Limestone(4, threshold=1, random_state=0).fit(tensor)
    assert np.array_equal(strict.transform(tensor), model.transform(tensor))
    assert strict.phenotypes_.groupby(["phenotype", "mode"]).ngroups == 8


def test_summary_counts_patients_and_absent_pairings():
    dense = np.zeros((40, 3, 3), int)
    dense[:20, 0, 0], dense[:20, 1, 1], dense[20, 2, 2] = 3, 1, 50
    model = Limestone(2, extra_components=False, random_state=0)
    summary = model.fit(make_labeled_tensor(dense, "abc", "xyz")).summary_
    assert summary["label"].tolist() == ["a! + x!", "c! + z!"]
    assert summary["weight"].tolist() == pytest.approx([80, 50], rel=1e-4)
    assert summary["patients"].tolist() == [20, 1]
    assert summary["prevalence"].tolist() == [0.5, 0.025]
    assert summary["one_patient"].tolist() == [False, True]
    assert summary[["pairings", "absent_pairings"]].to_numpy().tolist() == [[4, 2], [1, 0]]
    assert summary["absent_share"].tolist() == pytest.approx([2 * 0.75 * 0.25, 0], abs=1e-4)


def test_transform_reaches_likelihood_of_general_optimizer(tensor):
    model = Limestone(4, extra_components=False, random_state=0).fit(tensor)
    basis = np.einsum("jr,kr->jkr", *model.code_factors_.values()).reshape(-1, 4) + 1e-12
    dense = tensor.counts.toarray().reshape(len(tensor), -1)[:15]
    projected = model.transform(tensor[:15])
    for counts, actual in zip(dense, projected, strict=True):

        def compute_loss(row, counts=counts):
            return row.sum() - counts @ np.log(basis @ row + 1e-30)

        assert (
            compute_loss(actual)
            < minimize(compute_loss, np.ones(4), bounds=[(1e-9, None)] * 4).fun + 0.01
        )
    likelihood = stats.poisson.logpmf(dense, projected @ basis.T).sum(axis=1).mean()
    assert model.score(tensor[:15]) == pytest.approx(likelihood, rel=1e-4)


def test_transform_is_pure_and_independent_of_other_patients(tensor, model):
    before = pickle.dumps(model)
    assert np.array_equal(model.transform(tensor[[7, 3]]), model.transform(tensor)[[7, 3]])
    assert pickle.dumps(model) == before


def test_membership_sums_to_one_except_without_listed_orders(tensor, model):
    order_counts, parts = tensor.matrix.sum(axis=1), model.count_orders_by_part(tensor)
    np.testing.assert_allclose(parts.sum(axis=1), order_counts, rtol=1e-4)
    has_listed_orders = parts["listed"] > limestone.MIN_LISTED_SHARE * order_counts
    assert not order_counts.all()
    assert has_listed_orders[order_counts > 0].mean() > 0.9
    np.testing.assert_allclose(model.membership(tensor).sum(axis=1), has_listed_orders)
    assert not model.transform(np.zeros((2, 6, 9))).any()
    assert model.transform(tensor[[]]).shape == (0, 4)


@SOLVERS
def test_transform_ignores_orders_only_if_thresholded(solver):
    seen, new = np.zeros((2, 3, 3)), np.zeros((1, 3, 3))
    seen[0, 0, 0], seen[1, 1, 1] = 9, 5
    new[0, 0, 0], new[0, 0, 1], new[0, 2, 2] = 1, 2, 4
    model = Limestone(2, solver=solver, random_state=0).fit(seen)
    assert model.transform(new).sum() == pytest.approx(7)
    np.testing.assert_allclose(model.transform(new, thresholded=True), [[1, 0]], atol=1e-6)


def test_transform_aligns_by_code_and_counts_unseen_codes(tensor, model):
    dense = tensor.counts.toarray()
    other_site = np.concatenate([dense[:, ::-1], np.zeros((200, 6, 1), int)], axis=2)
    assert model.unseen(make_labeled_tensor(other_site, "fedcba", "PQRSTUVWXz")).empty
    other_site[:3, 0, -1] = 2
    new = make_labeled_tensor(other_site, "fedcba", "PQRSTUVWXz")
    with pytest.warns(UserWarning, match=r"medication 'z' \(6 orders\)"):
        np.testing.assert_allclose(model.transform(new), model.transform(tensor), atol=1e-6)
    assert model.unseen(new).to_numpy().tolist() == [["medication", "z", "z!", 6]]
    swapped = CountTensor(dense.swapaxes(1, 2), None, dict(reversed(tensor.axes.items())))
    assert np.array_equal(model.transform(swapped), model.transform(tensor))
    with pytest.raises(InputError, match="CountTensor"):
        model.transform(other_site)


def test_without_patients_keeps_results_and_explains_missing_cp(tensor, model):
    initialized = Limestone(4, init=model.cp_).fit(tensor)
    shared = initialized.without_patients()
    assert len(pickle.dumps(shared)) < len(pickle.dumps(initialized)) - 2 * 200 * 4 * 8
    assert np.array_equal(shared.membership(tensor), initialized.membership(tensor))
    assert shared.phenotypes_.equals(initialized.phenotypes_)
    assert shared.summary_.equals(initialized.summary_)
    with pytest.raises(InputError, match="patient factor"):
        _ = shared.cp_
    assert initialized.cp_.shape == tensor.shape


def test_recurrence_is_one_for_planted_phenotypes_and_zero_for_noise(tensor, model):
    assert model.recurrence(tensor, 2, resample=False)["recurrence"].tolist() == [1] * 4
    assert model.recurrence(tensor, 2)["recurrence"].tolist()[:2] == [1, 1]
    noise = np.random.default_rng(0).poisson(0.05, (100, 20, 20))
    noise_model = Limestone(6, solver="cp-apr", max_iter=10, random_state=0).fit(noise)
    assert noise_model.recurrence(noise, n_seeds=2)["recurrence"].max() == 0


@SOLVERS
@pytest.mark.parametrize(
    "cells",
    [{(1, 2, 0): 3}, {(0, 0, 0): 1, (3, 1, 1): 10**4}, {(0, 0, 0): 1e-3, (0, 1, 1): 2e-3}],
    ids=["one non-zero", "far apart", "fractions"],
)
def test_fit_with_excess_rank_is_finite(solver, cells):
    dense = np.zeros((4, 3, 2))
    for cell, count in cells.items():
        dense[cell] = count
    model = Limestone(5, solver=solver, random_state=0).fit(dense)
    assert np.isfinite(model.summary_.drop(columns="label").to_numpy(float)).all()
    assert np.isfinite(model.history_).all(axis=None)
    np.testing.assert_allclose([f.sum(axis=0) for f in model.cp_.factors], 1)
    np.testing.assert_allclose(model.cp_.to_tensor(), dense, atol=1e-3 * dense.sum())
    np.testing.assert_allclose(
        model.transform(dense).sum(axis=1), dense.sum(axis=(1, 2)), rtol=1e-4
    )


@SOLVERS
def test_zero_weight_component_is_not_listed_and_has_no_orders(solver, tensor, model):
    start = (model.weights_ * [1, 1, 1, 0], model.cp_.factors)
    refit = Limestone(4, solver=solver, init=start, max_iter=2, tol=0).fit(tensor)
    nonzero_components = np.flatnonzero(refit.weights_ > 0)
    assert np.isfinite(refit.cp_.to_tensor()).all()
    assert refit.summary_.index.tolist() == refit.phenotypes_["phenotype"].unique().tolist()
    assert (
        np.flatnonzero(refit.transform(tensor).sum(axis=0)).tolist() == nonzero_components.tolist()
    )
    assert solver == "search" or len(nonzero_components) == 3


@SOLVERS
def test_fit_memory_is_small_when_shape_product_overflows(solver):
    corners = np.array([[0, 1, 55_999]] * 4)
    counts = sparse.coo_array(([3, 2, 5], tuple(corners)), shape=(56_000,) * 4)
    counts = CountTensor(counts)
    model = Limestone(3, solver=solver, dtype="float64", random_state=0).fit(counts)
    tracemalloc.start()
    model.fit(counts)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.weights_.sum() == pytest.approx(10)
    assert peak < 100e6


@SOLVERS
def test_fit_does_not_modify_inputs(solver, tensor, model):
    counts, start = tensor.counts.astype(np.float32), model.cp_.factors
    before = pickle.dumps((counts, start))
    Limestone(4, solver=solver, init=start, max_iter=2).fit(counts).transform(counts)
    assert pickle.dumps((counts, start)) == before


@pytest.mark.parametrize(
    "settings",
    [
        {"n_phenotypes": 0},
        {"n_phenotypes": 501},
        {"n_phenotypes": 2.5},
        {"solver": "als"},
        {"threshold": 5},
        {"max_iter": 0},
        {"tol": float("nan")},
        {"dtype": "int8"},
        {"dtype": np.int8},
        {"random_state": -1},
        {"init": "svd"},
        {"init": [np.ones((200, 3)), np.ones((6, 3)), np.ones((9, 3))]},
        {"init": [-np.ones((size, 50)) for size in (200, 6, 9)]},
    ],
)
def test_parameter_validation_names_parameter(tensor, settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        Limestone(**settings).fit(tensor)


def test_fit_refuses_oversized_or_empty_tensor():
    with pytest.raises(InputError, match="limit is 16 GB"):
        Limestone(500).fit(sparse.coo_array(([1], ([0], [0], [0])), shape=(5_000_000, 2, 2)))
    with pytest.raises(InputError, match="no counts"):
        Limestone().fit(np.zeros((3, 2, 2)))
    with pytest.raises(NotFittedError):
        Limestone().transform(np.ones((3, 2, 2)))


def test_progress_is_shown_only_after_delay(tensor, capsys, monkeypatch):
    progress_class = limestone.tqdm
    monkeypatch.setattr(
        limestone, "tqdm", lambda **options: progress_class(disable=False, **options)
    )
    for delay_seconds, is_shown in ((600, False), (0, True)):
        monkeypatch.setattr(limestone, "PROGRESS_DELAY_SECONDS", delay_seconds)
        Limestone(2, solver="cp-apr", max_iter=2).fit(tensor)
        printed = capsys.readouterr()
        assert (printed.out, "Limestone" in printed.err) == ("", is_shown)


def test_limestone_works_in_grid_search_over_pipeline(tensor, model):
    labels = make_planted_tensor((200, 6, 9), 4, noise=0.1)[1][0][:, 1] > 2
    pipeline = make_pipeline(Limestone(random_state=0), LogisticRegression())
    grid = GridSearchCV(pipeline, {"limestone__n_phenotypes": [1, 4]}, cv=2, scoring="roc_auc")
    assert grid.fit(tensor, labels).best_params_ == {"limestone__n_phenotypes": 4}
    assert grid.best_score_ > 0.85


@pytest.mark.parametrize("dtype", [np.float32, np.dtype("float32")])
def test_dtype_may_be_numpy_type(tensor, model, dtype):
    assert Limestone(4, dtype=dtype, random_state=0).fit(tensor).history_.equals(model.history_)


def test_unseen_code_warning_points_at_caller(model):
    with pytest.warns(UserWarning, match="has not seen") as record:
        model.transform(make_labeled_tensor(np.ones((1, 1, 10)), "a", "pqrstuvwxz"))
    assert record[0].filename == __file__
