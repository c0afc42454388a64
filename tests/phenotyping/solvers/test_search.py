"""The default search: its background and tail, against planted truth and on real data."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import phenokin as pk
from phenokin.phenotyping import compare
from phenokin.phenotyping.backends.numpy_reference import NumpyBackend
from phenokin.phenotyping.estimators.sharing import mask_model
from phenokin.phenotyping.solvers.initialization import initialize_random
from phenokin.phenotyping.solvers.problem import Problem
from phenokin.phenotyping.solvers.pruning import count_absent_pairings, prune_component
from phenokin.phenotyping.solvers.redistribution import redistribute_components
from phenokin.phenotyping.solvers.regimes import select_regime
from phenokin.phenotyping.solvers.seeding import select_anchors
from support.planted import make_planted_tensor


def make_condition_counts(n_refills=1):
    """Return 12 conditions of decreasing prevalence, each with one of its own two drugs."""
    rng = np.random.default_rng(0)
    patients, conditions = np.nonzero(rng.random((2_000, 12)) < 0.4 / np.arange(1, 13))
    drugs = 2 * conditions + (rng.random(len(conditions)) < 0.4)
    counts = np.zeros((2_000, 12, 24))
    counts[patients, conditions, drugs] = n_refills
    return counts


@pytest.fixture(scope="module")
def counts():
    return make_condition_counts()


@pytest.fixture(scope="module")
def model(counts):
    return pk.Limestone(4, random_state=0).fit(counts)


@pytest.mark.parametrize("n_refills", [1, 6, 0.001])
def test_search_lists_heaviest_conditions_and_leaves_others_in_tail(n_refills):
    counts = make_condition_counts(n_refills)
    model = pk.Limestone(4, random_state=0).fit(counts)
    assert model.phenotypes_.query("mode == 'diagnosis'")["code"].tolist() == list("0123")
    assert model.summary_["pairings"].tolist() == [2] * 4
    assert model.extras_.summary_["part"].tolist() == ["tail"] * 8
    assert model.shares_["tail"] == pytest.approx(counts[:, 4:].sum() / counts.sum(), rel=1e-3)


def test_search_without_extra_components_packs_unrelated_conditions(counts):
    model = pk.Limestone(4, extra_components=False, random_state=0).fit(counts)
    assert model.summary_["absent_pairings"].sum() > 10
    assert model.extras_ is None
    assert model.shares_.to_dict() == {"listed": 1, "tail": 0, "background": 0}


def test_transform_and_membership_exclude_tail_orders(counts, model):
    np.testing.assert_allclose(model.transform(counts), counts[:, :4].sum(axis=2), atol=1e-3)
    np.testing.assert_allclose(model.membership(counts).sum(axis=1), counts[:, :4].any(axis=(1, 2)))
    parts = model.count_orders_by_part(counts)
    np.testing.assert_allclose(parts["tail"], counts[:, 4:].sum(axis=(1, 2)), atol=1e-3)
    np.testing.assert_allclose(
        model.cp_.to_tensor().sum(axis=0)[:4], counts.sum(axis=0)[:4], atol=1
    )


def test_saved_and_masked_models_keep_the_tail(counts, tmp_path):
    counts = counts.copy()
    counts[np.flatnonzero(counts[:, 11].any(axis=1))[5:], 11] = 0
    model = pk.Limestone(4, random_state=0).fit(counts)
    pk.save(model, tmp_path / "model.pkin")
    assert np.array_equal(
        pk.load(tmp_path / "model.pkin").transform(counts), model.transform(counts)
    )
    masked = mask_model(model)
    assert (len(model.extras_.summary_), len(masked.extras_.summary_)) == (8, 7)
    assert not (masked.extras_.weights_ % 5).any()
    assert "11" not in set(masked.extras_.phenotypes_.query("mode == 'diagnosis'")["code"])
    is_common = ~counts[:, 11].any(axis=1)
    np.testing.assert_allclose(
        masked.transform(counts[is_common]), model.transform(counts[is_common]), atol=0.05
    )


@pytest.mark.parametrize(("noise", "low", "high"), [(0.3, 0.1, 0.25), (0, 0, 0.01)])
def test_background_takes_planted_noise(noise, low, high):
    counts, planted = make_planted_tensor((1_500, 80, 200), 8, noise=noise, seed=3)
    model = pk.Limestone(8, random_state=0).fit(counts)
    assert compare.n_found(dict(zip(model.axes_, planted[1:], strict=True)), model) == 8
    assert low <= model.shares_["background"] < high


def test_code_of_every_patient_leads_one_phenotype_at_most():
    counts = make_planted_tensor((1_000, 60), 6, overlap=0, seed=1)[0].toarray()
    model = pk.Limestone(6, random_state=0).fit(np.column_stack([np.full(1_000, 3), counts]))
    assert (model.code_factors_["diagnosis"].argmax(axis=0) == 0).sum() <= 1


@settings(max_examples=15)
@given(st.integers(0, 1000), st.integers(1, 6), st.sampled_from([(30, 8), (30, 12, 14)]))
def test_parts_sum_to_each_patients_orders(seed, rank, shape):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(rng.random(shape[1:]) ** 6, shape) * rng.choice([1, 0.3], shape)
    counts.flat[0] = 1
    model = pk.Limestone(rank, tol=0, max_iter=2, random_state=0).fit(counts)
    orders = counts.reshape(30, -1).sum(axis=1)
    np.testing.assert_allclose(model.count_orders_by_part(counts).sum(axis=1), orders, rtol=1e-4)
    assert model.weights_.sum() == pytest.approx(model.shares_["listed"] * orders.sum(), rel=1e-3)


@pytest.mark.parametrize("shape", [(1_500, 30, 40), (1_500, 40)])
def test_recurrence_of_rank_one_tensor_is_high_for_one_phenotype_at_most(shape):
    rng = np.random.default_rng(0)
    rates = rng.gamma(2, 1, shape[0])
    for size in shape[1:]:
        rates = np.multiply.outer(rates, 0.5 / np.arange(1, size + 1))
    counts = rng.poisson(rates)
    model = pk.Limestone(10, random_state=0).fit(counts)
    assert (model.recurrence(counts, 2, resample=False)["recurrence"] == 1).sum() > 5
    assert (model.recurrence(counts, 3)["recurrence"] > 0.5).sum() <= 1


def test_recurrence_of_conditions_with_single_orders_is_one(counts, model):
    assert model.recurrence(counts, 2)["recurrence"].tolist() == [1] * 4


def test_anchors_cover_each_component_unlike_the_most_frequent_columns():
    rng = np.random.default_rng(0)
    loadings = (rng.random((3_000, 4)) < [0.5, 0.3, 0.1, 0.03]) * rng.gamma(2, 4, (3_000, 4))
    matrix = sparse.csr_array(rng.poisson(np.repeat(loadings, 5, axis=1) / 5))
    assert set(select_anchors(matrix, 8) // 5) == {0, 1, 2, 3}
    assert set(np.argsort(-matrix.sum(axis=0))[:8] // 5) == {0, 1}


def test_regime_does_not_take_refills_for_distinct_drugs():
    def keeps_diagnoses(counts):
        return select_regime(Problem(pk.CountTensor(counts), NumpyBackend)).keeps_diagnoses

    assert keeps_diagnoses(make_condition_counts(n_refills=6))
    assert not keeps_diagnoses(make_planted_tensor((300, 20, 30), 6)[0])


def test_patient_overlaps_equal_their_definition():
    rng = np.random.default_rng(0)
    problem = Problem(pk.CountTensor(rng.poisson(1, (7, 3, 4))), NumpyBackend, np.float64)
    factors = initialize_random(problem, 2, rng)
    a, b = factors.patients.T
    expected = (a * np.log1p(b / a) + b * np.log1p(a / b)).sum()
    assert problem.compute_patient_overlaps(factors, 0)[0, 1] == pytest.approx(expected)


@settings(max_examples=25)
@given(st.integers(0, 1000))
def test_pruning_leaves_only_pairings_that_occur(seed):
    rng = np.random.default_rng(seed)
    occurs, counts = rng.random((5, 6)) < 0.6, rng.gamma(1, 10, 11)
    occurs[counts[:5].argmax(), counts[5:].argmax()] = True
    counts[5:] *= counts[:5].sum() / counts[5:].sum()
    problem = Problem(pk.CountTensor(occurs[None] * 1), NumpyBackend)
    occurring = np.argwhere(occurs) + np.array([0, 5])

    def find_absent_pairings(counts):
        return np.outer(*(part > 0.04 * part.sum() for part in np.split(counts, [5]))) & ~occurs

    absent = find_absent_pairings(counts)
    expected = [*absent.sum(axis=1), *absent.sum(axis=0)]
    assert count_absent_pairings(problem, counts, occurring).tolist() == expected
    pruned = prune_component(problem, counts, occurring)
    assert not find_absent_pairings(pruned).any()
    assert np.array_equal(pruned, counts) == (not absent.any())
    assert pruned[:5].sum() == pytest.approx(pruned[5:].sum())


@pytest.mark.parametrize(("is_shared", "expected_rank"), [(True, 4), (False, 5)])
def test_redistribution_removes_only_a_component_that_others_predict(is_shared, expected_rank):
    rng = np.random.default_rng(0)
    loadings = (rng.random((1_000, 4)) < 0.1) * rng.gamma(2, 4, (1_000, 4))
    if is_shared:
        loadings[:, 3] = loadings[:, :3].sum(axis=1) / 2
    counts = rng.poisson(loadings)
    problem = Problem(pk.CountTensor(counts), NumpyBackend, np.float64)
    factors = problem.create_factors(
        np.column_stack([np.full(1_000, 1e-6), counts]), np.column_stack([[0.25] * 4, np.eye(4)])
    )
    reduced = redistribute_components(problem, factors, max_count=1)
    assert reduced.rank == expected_rank
    np.testing.assert_allclose(reduced.codes[3, 1:4], is_shared / 3, atol=0.05)


def test_search_on_small_cohort_lists_its_defining_diagnosis_and_no_absent_pairings(
    get_public_data,
):
    records = pk.read(get_public_data("meps-2018"))
    tensor = pk.count_tensor(records, pk.select_cohort(records, ["E11"]))
    for rank in (15, 50):
        model = pk.Limestone(rank, random_state=0).fit(tensor)
        assert model.summary_["absent_pairings"].sum() < 0.02 * model.summary_["pairings"].sum()
        assert "Metformin" in set(model.phenotypes_.query("phenotype == 0")["name"])
        assert model.shares_["background"] < 0.1


@pytest.mark.parametrize(("name", "min_recurring"), [("nhanes", 26), ("meps-2018", 20)])
def test_search_on_survey_data_is_coherent_and_repeatable(get_public_data, name, min_recurring):
    tensor = pk.count_tensor(pk.read(get_public_data(name)))
    heaviest = pk.Limestone(random_state=0).fit(tensor).summary_.head(30)
    assert heaviest["absent_pairings"].sum() < 0.02 * heaviest["pairings"].sum()
    assert heaviest["label"].head(3).str.contains("diabetes", case=False).any()
    first, second = (pk.Limestone(random_state=0).fit(tensor[start::2]) for start in (0, 1))
    assert compare.recurrence(first, [second])["recurrence"].head(30).sum() >= min_recurring
