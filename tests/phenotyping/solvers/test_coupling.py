"""Coupled fits, against a dense EM of the coupled model and against planted factors."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import xlogy
from sklearn.model_selection import cross_val_score

import phenokin as pk
from phenokin.errors import InputError
from phenokin.phenotyping import compare
from phenokin.phenotyping.backends.numpy_reference import NumpyBackend
from phenokin.phenotyping.review import hold, list_review_entries
from phenokin.phenotyping.solvers.coupling import create_problem
from phenokin.phenotyping.solvers.cp_apr import solve_cp_apr
from phenokin.phenotyping.solvers.em import compute_kkt_violation, run_em_steps
from phenokin.phenotyping.solvers.initialization import initialize_random
from phenokin.phenotyping.solvers.merging import compute_merge_costs
from phenokin.phenotyping.tensors.alignment import align_tensor
from phenokin.phenotyping.tensors.count_tensor import CountTensor
from phenokin.phenotyping.tensors.stacking import compute_coupled_scales

SCALES = {"procedure": 1.0, "lab": 0.4}


def draw_small_problem(seed, shape=(9, 4, 5)):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(1.0, shape)
    matrices = {"procedure": rng.poisson(0.7, (9, 3)), "lab": rng.poisson(3.0, (9, 6))}
    tensor = CountTensor(counts, coupled=matrices)
    problem = create_problem(tensor, SCALES, NumpyBackend, np.float64, None)
    return counts, matrices, problem, initialize_random(problem, 3, rng)


def compute_component_rates(patients, *codes):
    """Return each source's dense rates, with the component last."""
    *tensor_codes, procedures, labs = codes
    subscripts = "ir,jr,kr->ijkr" if len(tensor_codes) == 2 else "ir,jr->ijr"
    tensor_rates = np.einsum(subscripts, patients, *tensor_codes)
    return [tensor_rates, patients[:, None] * procedures, patients[:, None] * labs]


def weigh_sources(counts, matrices):
    return [counts, *(matrices[mode] * scale for mode, scale in SCALES.items())]


def compute_dense_objective(sources, factors):
    rates = [rate.sum(axis=-1) for rate in compute_component_rates(*factors)]
    return sum((rate - xlogy(x, rate)).sum() for x, rate in zip(sources, rates, strict=True))


def run_dense_em_step(sources, factors):
    parts = [
        (x / rate.sum(axis=-1).clip(1e-300))[..., None] * rate
        for x, rate in zip(sources, compute_component_rates(*factors), strict=True)
    ]
    patients = sum(part.reshape(len(part), -1, part.shape[-1]).sum(axis=1) for part in parts)
    weights, tensor_part = patients.sum(axis=0), parts[0].sum(axis=0)
    coupled = [part.sum(axis=0) / weights for part in parts[1:]]
    if tensor_part.ndim == 2:
        return [patients, tensor_part / weights, *coupled]
    diagnoses = tensor_part.sum(axis=1) / tensor_part.sum(axis=(0, 1))
    return [patients, diagnoses, tensor_part.sum(axis=0) / weights, *coupled]


@pytest.mark.parametrize("shape", [(9, 4, 5), (9, 4)])
@pytest.mark.parametrize("seed", range(3))
def test_coupled_em_equals_a_dense_em_and_never_raises_the_objective(seed, shape):
    counts, matrices, problem, factors = draw_small_problem(seed, shape)
    sources = weigh_sources(counts, matrices)
    expected = [factor.copy() for factor in problem.split_factors_by_mode(factors)]
    objectives = []
    for _ in range(15):
        run_em_steps(problem, factors, 1, momentum=0)
        expected = run_dense_em_step(sources, expected)
        objectives.append(problem.backend.compute_objective(factors))
    for actual, factor in zip(problem.split_factors_by_mode(factors), expected, strict=True):
        np.testing.assert_allclose(actual, factor, rtol=1e-9)
    assert objectives[-1] == pytest.approx(compute_dense_objective(sources, expected))
    assert (np.diff(objectives) <= 0).all()


@pytest.mark.parametrize("shape", [(9, 4, 5), (9, 4)])
def test_coupled_cp_apr_reaches_a_fixed_point_of_the_dense_em(shape):
    counts, matrices, problem, factors = draw_small_problem(0, shape)
    sources = weigh_sources(counts, matrices)
    *_, last = solve_cp_apr(problem, factors, 500, 1e-4)
    solution = problem.split_factors_by_mode(factors)
    assert last.converged
    assert compute_kkt_violation(problem, factors) < 1e-3
    assert last.objective == pytest.approx(compute_dense_objective(sources, solution))
    for actual, expected in zip(solution, run_dense_em_step(sources, solution), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-5)


def test_coupled_merge_of_identical_components_costs_nothing():
    *_, problem, factors = draw_small_problem(0)
    factors.codes[:, 1], factors.patients[:, 1] = factors.codes[:, 0], factors.patients[:, 0] / 2
    for _ in range(2000):
        run_em_steps(problem, factors, 1, momentum=0)
        if compute_kkt_violation(problem, factors) < 1e-4:
            break
    costs = compute_merge_costs(problem, factors, overfit_correction=0, min_count=0)
    assert abs(costs[0, 1]) < 0.01
    assert costs[0, 2] > 1


@pytest.fixture(scope="module")
def planted():
    """Four phenotypes. The first two differ only in their labs, and the last has no orders."""
    rng = np.random.default_rng(0)
    loadings = (rng.random((600, 4)) < 0.25) * rng.gamma(4, 2, (600, 4))
    diagnoses = np.eye(3)[:, [0, 0, 1, 2]]
    drugs = np.array([[0.6, 0.4, 0, 0], [0.6, 0.4, 0, 0], [0, 0, 0.5, 0.5], [0, 0, 0, 0]]).T
    labs = np.kron(np.eye(4), [[0.5], [0.25]])
    procedures = np.array([[0.2, 0, 0, 0], [0, 0, 0.3, 0]])
    tensor = CountTensor(
        rng.poisson(np.einsum("ir,jr,kr->ijk", loadings, diagnoses, drugs)),
        coupled={
            "lab": rng.poisson(loadings @ labs.T),
            "procedure": rng.poisson(loadings @ procedures.T),
        },
    )
    return tensor, labs, loadings


@pytest.fixture(scope="module")
def model(planted):
    return pk.Limestone(4, random_state=0).fit(planted[0])


def find_partners(planted, model):
    return compare.match({"lab": planted[1]}, model.code_factors_)["partner"].to_numpy()


def test_coupled_fit_separates_phenotypes_that_differ_only_in_labs(planted, model):
    tensor, labs, loadings = planted
    assert compare.n_found({"lab": labs}, model) == 4
    fitted = model.transform(tensor)[:, find_partners(planted, model)]
    assert np.diag(compare.cosines(fitted, loadings)).min() > 0.9


def test_coupled_fit_lists_no_source_in_which_a_phenotype_has_no_counts(planted, model):
    modes = model.phenotypes_.groupby("phenotype")["mode"].agg(set)
    orders = {"diagnosis", "medication"}
    with_procedure = orders | {"procedure", "lab"}
    expected = [with_procedure, orders | {"lab"}, with_procedure, {"lab"}]
    assert modes[find_partners(planted, model)].tolist() == expected
    pd.testing.assert_frame_equal(list_review_entries(model, model.threshold), model.phenotypes_)


def test_coupled_weights_are_expected_counts_of_each_source(planted, model):
    tensor = planted[0]
    assert model.coupled_scales_["procedure"] == 1
    for mode, weights in model.coupled_weights_.items():
        assert weights.sum() == pytest.approx(tensor.marginal(mode).sum(), rel=0.03)
    assert model.cp_.shape == tensor.shape
    assert model.cp_.weights.sum() == pytest.approx(tensor.matrix.sum(), rel=0.03)


def test_coupled_scales_cap_a_source_at_the_tensors_total(planted):
    tensor = planted[0]
    repeated = tensor.with_coupled({"lab": tensor.marginal("lab") * 100})
    total = compute_coupled_scales(repeated)["lab"] * repeated.marginal("lab").sum()
    assert total == pytest.approx(tensor.matrix.sum(), rel=0.05)


def test_transform_without_a_source_warns_and_keeps_the_scale(planted, model):
    tensor = planted[0]
    *_, distinct, orderless = find_partners(planted, model)
    with pytest.warns(UserWarning, match="procedure and lab counts, which the data lacks"):
        partial = model.transform(tensor.with_coupled({}))
    expected = model.transform(tensor)[:, distinct].sum()
    assert partial[:, distinct].sum() == pytest.approx(expected, rel=0.05)
    assert not partial[:, orderless].any()


def test_transform_matches_coupled_codes_by_name_and_reports_unseen_ones(planted, model):
    tensor = planted[0]
    names = pd.Series("x", ["new", *tensor.all_axes["lab"].index[::-1]])
    labs = np.column_stack([np.ones(len(tensor)), tensor.marginal("lab").toarray()[:, ::-1]])
    other = tensor.with_coupled(tensor.coupled | {"lab": CountTensor(labs, axes={"lab": names})})
    with pytest.warns(UserWarning, match="the lab 'new'"):
        np.testing.assert_allclose(model.transform(other), model.transform(tensor))
    assert not align_tensor(other, tensor.axes)[0].coupled


def test_held_phenotypes_keep_their_coupled_factors(planted, model):
    tensor = planted[0][:300]
    number = find_partners(planted, model)[2]
    refit = pk.Limestone(4, held=hold(model, [number]), random_state=1).fit(tensor)
    (column,) = refit.summary_.index[refit.summary_["held"] == "fixed"]
    for mode, factor in model.code_factors_.items():
        np.testing.assert_allclose(refit.code_factors_[mode][:, column], factor[:, number])
    assert compare.n_found({"lab": planted[1]}, refit) == 4


@pytest.mark.parametrize("planted_index", [0, 1, 3])
def test_held_phenotype_defined_by_labs_leaves_other_weights_unchanged(
    planted, model, planted_index
):
    partners = find_partners(planted, model)
    held = hold(model, [partners[planted_index]])
    refit = pk.Limestone(4, held=held, random_state=0).fit(planted[0])
    np.testing.assert_allclose(
        refit.weights_[find_partners(planted, refit)], model.weights_[partners], rtol=0.02
    )


def test_held_phenotypes_of_an_uncoupled_model_gain_their_labs(planted):
    tensor, labs, _ = planted
    uncoupled = pk.Limestone(2, random_state=0).fit(tensor.with_coupled({}))
    refit = pk.Limestone(3, held=hold(uncoupled), random_state=0).fit(tensor)
    partner = compare.match({"lab": labs[:, [2]]}, refit.code_factors_).iloc[0]
    assert partner["product"] > 0.95
    assert refit.summary_.loc[partner["partner"], "held"] == "fixed"


def test_coupled_tensor_works_in_cross_validation_and_rank_selection(planted):
    tensor = planted[0]
    assert np.isfinite(cross_val_score(pk.Limestone(4, random_state=0), tensor, cv=2)).all()
    assert "lab" in pk.Limestone("auto", random_state=0).fit(tensor).code_factors_


def test_coupled_phenotypes_recur_although_some_have_no_procedures(planted, model):
    assert (model.recurrence(planted[0], 2)["recurrence"] == 1).all()


def test_coupled_fit_accepts_a_matrix_without_counts(planted):
    tensor = planted[0].with_coupled({"lab": np.zeros((600, 2))})
    model = pk.Limestone(2, random_state=0).fit(tensor)
    assert set(model.phenotypes_["mode"]) == {"diagnosis", "medication"}
    assert np.isfinite(model.transform(tensor)).all()


def test_coupled_fit_rejects_init(planted, model):
    with pytest.raises(InputError, match="init requires a tensor without coupled"):
        pk.Limestone(4, init=model.cp_).fit(planted[0])
