import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import phenokin as pk
from phenokin.phenotyping.backends.numba_cpu.backend import NumbaBackend
from phenokin.phenotyping.compare import match
from phenokin.phenotyping.solvers.constraints import ConstrainedProblem, align_constraints
from phenokin.phenotyping.solvers.em import run_em_steps, run_m_step
from support.planted import make_planted_tensor

MODES = ["diagnosis", "medication"]


def make_site_tensor(planted, phenotypes, seed, convert_case=str):
    """Draw patients with the given phenotypes, on shuffled axes of the codes that occur."""
    rng = np.random.default_rng(seed)
    dense = rng.poisson(np.einsum("ir,jr,kr->ijk", *(f[:, phenotypes] for f in planted)))
    kept = [rng.permutation(np.flatnonzero(dense.any(axis=axes))) for axes in ((0, 2), (0, 1))]
    codes = [[convert_case(f"c{n}") for n in rows] for rows in kept]
    axes = {mode: pd.Series(names, names) for mode, names in zip(MODES, codes, strict=True)}
    return pk.CountTensor(dense[:, kept[0]][:, :, kept[1]], None, axes)


def align_to_planted_axes(model):
    """Return the factors on the planted axes."""
    return {
        mode: pd.DataFrame(factor, model.axes_[mode].index.str[1:].astype(int))
        .reindex(range(size), fill_value=0)
        .to_numpy()
        for (mode, factor), size in zip(model.code_factors_.items(), (30, 50), strict=True)
    }


@pytest.fixture(scope="module")
def planted():
    return make_planted_tensor((600, 30, 50), 8, overlap=0.3, seed=5)[1]


@pytest.fixture(scope="module")
def tensor(planted):
    return make_site_tensor(planted, range(5), seed=0)


@pytest.fixture(scope="module")
def first_model(tensor):
    return pk.Limestone(5, random_state=0).fit(tensor)


@pytest.mark.parametrize("n_phenotypes", [8, "auto"])
def test_held_fit_at_second_site_finds_only_new_phenotypes(
    planted, first_model, tmp_path, n_phenotypes
):
    pk.save(first_model, tmp_path / "first.pkin")
    held = pk.hold(pk.load(tmp_path / "first.pkin"))
    before, new_tensor = (
        held.copy(),
        make_site_tensor(planted, range(2, 8), seed=1, convert_case=str.upper),
    )
    second = clone(pk.Limestone(n_phenotypes, held=held, random_state=0)).fit(new_tensor)

    summary, factors = second.summary_, align_to_planted_axes(second)
    fixed, free = (summary[summary["held"] == kind] for kind in ("fixed", "free"))
    assert (len(fixed), len(free)) == (5, 3)
    for mode, factor in align_to_planted_axes(first_model).items():
        assert np.array_equal(factors[mode][:, fixed.index], factor[:, fixed["source"].tolist()])
    new = {mode: f[:, 5:] for mode, f in zip(MODES, planted[1:], strict=True)}
    assert match(new, {m: f[:, free.index] for m, f in factors.items()})["product"].min() > 0.98
    # The first site's heaviest two are absent here, with some of their codes.
    assert second.cp_.shape[2] > new_tensor.shape[2]
    assert summary.iloc[-2:].set_index("source")["patients"].to_dict() == {0: 0, 1: 0}
    np.testing.assert_allclose(second.transform(new_tensor).sum(axis=0), second.weights_, atol=1)
    assert held.equals(before)

    pk.save(second, tmp_path / "second.pkin")
    loaded = pk.load(tmp_path / "second.pkin")
    pd.testing.assert_frame_equal(loaded.summary_, summary)
    assert clone(loaded).fit(new_tensor).phenotypes_.equals(second.phenotypes_)


def test_held_fit_with_all_fixed_equals_projection(planted, first_model):
    new_tensor = make_site_tensor(planted, range(5), seed=2)
    refit = pk.Limestone(5, held=pk.hold(first_model), random_state=0).fit(new_tensor)
    projected = first_model.transform(new_tensor)[:, refit.summary_["source"].tolist()]
    np.testing.assert_allclose(refit.patient_factor_ * refit.weights_, projected, atol=0.1)


def test_held_fit_with_empty_table_equals_unconstrained_fit(tensor, first_model):
    refit = pk.Limestone(5, held=pk.hold(first_model, []), random_state=0).fit(tensor)
    assert refit.phenotypes_.equals(first_model.phenotypes_)
    assert set(refit.summary_["held"]) == {"free"}


def test_held_duplicates_are_not_merged(tensor, first_model):
    held = pd.concat(pk.hold(first_model, [r % 2]).assign(phenotype=r) for r in range(26))
    summary = pk.Limestone(29, held=held, random_state=0).fit(tensor).summary_
    assert sorted(summary["source"].dropna()) == list(range(26))
    free = summary[summary["held"] == "free"]
    assert set(free["label"]) == set(first_model.summary_["label"][2:])


@pytest.fixture
def reviewed_table(first_model):
    """Hold phenotype 0 fixed, and phenotype 1 with its most probable drug at zero."""
    held = pk.hold(first_model, [0, 1])
    held.loc[held["phenotype"] == 1, "rule"] = "start"
    held.loc[
        held.query("phenotype == 1 and mode == 'medication'")["probability"].idxmax(), "rule"
    ] = "zero"
    return held


def test_zero_rule_keeps_entry_at_zero_and_refits_others(tensor, first_model, reviewed_table):
    refit = pk.Limestone(6, held=reviewed_table, random_state=0).fit(tensor)
    [r] = refit.summary_.index[refit.summary_["held"] == "restricted"]
    old, new = (
        first_model.code_factors_["medication"][:, 1],
        refit.code_factors_["medication"][:, r],
    )
    assert new[old.argmax()] == 0
    np.testing.assert_allclose(new, np.where(old < old.max(), old, 0) / (1 - old.max()), atol=0.03)
    assert refit.history_["kkt_violation"].iloc[-1] < 0.1
    total = refit.weights_.sum() / refit.shares_["listed"]
    assert total == pytest.approx(tensor.matrix.sum(), rel=1e-4)


def test_constrained_em_never_raises_objective(tensor, reviewed_table):
    held, _ = align_constraints(reviewed_table, tensor)
    problem = ConstrainedProblem(
        tensor,
        NumbaBackend,
        np.float64,
        held.select_codes([np.arange(n) for n in tensor.shape[1:]]),
    )
    factors = problem.create_factors(1, np.random.default_rng(0).random((problem.n_codes, 4)))
    problem.normalize_code_factors(factors.codes)
    objectives = []
    for _ in range(20):
        run_em_steps(problem, factors, 1, momentum=0)
        objectives.append(problem.backend.compute_objective(factors))
    assert (np.diff(objectives) < 0).all()


def test_held_phenotype_with_all_zero_mode_is_dropped():
    dense = np.random.default_rng(0).poisson(2, (20, 1, 3))
    held = pk.hold(pk.Limestone(1).fit(dense)).assign(rule="zero")
    assert pk.Limestone(2, held=held).fit(dense).summary_["held"].tolist() == ["free"]
    with pytest.raises(pk.InputError, match="n_phenotypes"):
        pk.Limestone(1, held=held).fit(dense)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda t: t.drop(columns="rule"), "columns"),
        (lambda t: t.assign(rule="keep"), "rule"),
        (lambda t: t.assign(probability=-1), "probability"),
        (lambda t: t.assign(code=None), "missing value"),
        (lambda t: t.replace("medication", "lab"), "mode"),
        (lambda t: pd.concat([t, t[:1]]), "repeats"),
        (lambda t: t.assign(rule=["start", *t["rule"][1:]]), "'start' in a fixed"),
        (lambda t: t[t["mode"] == "diagnosis"], "has no medication"),
        (lambda t: t.assign(code="x" + t["code"]), "shares no diagnosis"),
    ],
)
def test_held_table_validation(tensor, first_model, corrupt, message):
    with pytest.raises(pk.InputError, match=message):
        pk.Limestone(6, held=corrupt(pk.hold(first_model))).fit(tensor)


def test_held_conflicts_with_other_parameters(tensor, first_model):
    for settings in {"n_phenotypes": 4}, {"solver": "cp-apr"}, {"init": first_model.cp_}:
        with pytest.raises(pk.InputError, match="held"):
            pk.Limestone(**settings, held=pk.hold(first_model)).fit(tensor)
    with pytest.raises(pk.InputError, match="no phenotype 7"):
        pk.hold(first_model, [7])


def test_m_step_equals_fused_step_under_constraints(tensor, reviewed_table):
    held, _ = align_constraints(reviewed_table, tensor)
    problem = ConstrainedProblem(tensor, NumbaBackend, np.float64, held)
    factors = problem.create_factors(1, np.random.default_rng(0).random((problem.n_codes, 4)))
    updated = run_m_step(problem, problem.backend.compute_statistics(factors), 0.01)
    run_em_steps(problem, factors, 1, 0.01)
    for actual, expected in zip(updated, factors, strict=True):
        np.testing.assert_allclose(actual, expected)
