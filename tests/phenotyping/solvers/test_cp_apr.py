from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.io import loadmat

from phenokin import Limestone


def run_naive_cp_apr(dense, factors, max_iter, tol):
    """Run Chi and Kolda's Algorithm 3, on dense unfoldings."""
    weights = np.prod([f.sum(axis=0) for f in factors], axis=0)
    factors = [f / f.sum(axis=0) for f in factors]
    phis, history = [np.zeros_like(f) for f in factors], []
    for _ in range(max_iter):
        converged, violations = True, []
        for n in range(dense.ndim):
            unfolded = np.moveaxis(dense, n, 0).reshape(dense.shape[n], -1)
            others = factors[:n] + factors[n + 1 :]
            pi = reduce(lambda a, b: (a[:, None] * b).reshape(-1, len(weights)), others)
            b = (factors[n] + 0.01 * ((factors[n] < 1e-10) & (phis[n] > 1))) * weights
            for _ in range(10):
                phis[n] = unfolded / np.maximum(b @ pi.T, 1e-10) @ pi
                violation = np.abs(np.minimum(b, 1 - phis[n])).max()
                if violation < tol:
                    break
                converged, b = False, b * phis[n]
            violations.append(violation)
            weights = b.sum(axis=0)
            factors[n] = b / weights
        rates = b @ pi.T
        history.append(
            (rates.sum() - unfolded[unfolded > 0] @ np.log(rates[unfolded > 0]), max(violations))
        )
        if converged:
            break
    order = np.argsort(-weights)
    return weights[order], [f[:, order] for f in factors], np.array(history)


def make_counts_and_init(shape, rank, seed):
    rng = np.random.default_rng(seed)
    return rng.poisson(rng.gamma(0.5, 3, shape)), [rng.random((size, rank)) for size in shape]


@pytest.mark.parametrize(
    ("shape", "max_iter", "tol"),
    [((9, 5, 6), 60, 1e-4), ((9, 5, 6), 200, 1e-2), ((12, 7), 25, 1e-4), ((6, 4, 3, 5), 25, 1e-4)],
)
@pytest.mark.parametrize("case", ["counts", "binary", "inadmissible zeros"])
def test_cp_apr_equals_naive_dense_version(shape, max_iter, tol, case):
    dense, init = make_counts_and_init(shape, 3, seed=1)
    if case == "binary":
        dense = dense.clip(max=1)
    elif case == "inadmissible zeros":
        for factor in init:
            factor[[0, 1], [0, 1]] = 0
    weights, factors, history = run_naive_cp_apr(dense, init, max_iter, tol)
    settings = {"init": init, "max_iter": max_iter, "tol": tol, "dtype": "float64"}
    model = Limestone(3, solver="cp-apr", **settings).fit(dense)
    np.testing.assert_allclose(model.weights_, weights, rtol=1e-9)
    for actual, expected in zip(model.cp_.factors, factors, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-9)
    np.testing.assert_allclose(model.history_, history, rtol=1e-9, atol=1e-9)


def test_cp_apr_float32_with_several_blocks_and_rank_40_is_close_to_naive():
    dense, init = make_counts_and_init((900, 10, 10), 40, seed=2)
    dense[5], dense[:, 3] = 0, 0
    weights, _, history = run_naive_cp_apr(dense, init, 2, 1e-4)
    model = Limestone(40, solver="cp-apr", init=init, max_iter=2).fit(dense)
    np.testing.assert_allclose(model.weights_, weights, rtol=1e-3)
    np.testing.assert_allclose(model.history_["objective"], history[:, 0], rtol=1e-5)


def test_cp_apr_shifts_inadmissible_zero():
    dense = np.array([[[4, 0], [0, 0]], [[1, 0], [0, 1]], [[0, 0], [0, 4]]])
    smoothed = np.array([[0.9, 0.1], [0.1, 0.9]])
    init = [np.array([[1.0, 0], [1, 0], [0, 1]]), smoothed, smoothed]
    model = Limestone(2, solver="cp-apr", init=init).fit(dense)
    np.testing.assert_allclose(model.cp_.to_tensor(), dense, atol=0.01)


@given(st.integers(0, 1000), st.integers(1, 6))
def test_cp_apr_objective_equals_dense_and_total_is_preserved(seed, rank):
    dense, _ = make_counts_and_init((6, 4, 5), rank, seed)
    model = Limestone(rank, solver="cp-apr", max_iter=3, random_state=seed).fit(dense)
    rates = model.cp_.to_tensor()
    objective = rates.sum() - dense[dense > 0] @ np.log(rates[dense > 0])
    assert model.objective_ == pytest.approx(objective, abs=1e-2)
    assert rates.sum() == pytest.approx(dense.sum(), rel=1e-4)


@pytest.mark.parametrize(("kind", "n_iter"), [("count", 250), ("binary", 26)])
def test_cp_apr_matches_published_factors(get_public_data, kind, n_iter):
    def read_arrays(name):
        content = loadmat(get_public_data("cp-apr-oracle") / f"{name}.mat", simplify_cells=True)
        return [value for key, value in sorted(content.items()) if not key.startswith("__")]

    (values,), (cells,) = read_arrays(f"vals_{kind}"), read_arrays("subs")
    *init, init_weights = read_arrays("minit")
    counts = sparse.coo_array((values, tuple(cells.T.astype(int) - 1)), shape=(10, 30, 40))
    weights, *factors = read_arrays(f"m_expected_{kind}")
    settings = {"init": (init_weights, init), "max_iter": 1000, "dtype": "float64"}
    model = Limestone(len(weights), solver="cp-apr", **settings).fit(counts)
    assert model.n_iter_ == n_iter
    np.testing.assert_allclose(model.weights_, weights, rtol=1e-9)
    for actual, expected in zip(model.cp_.factors, factors, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-9)
