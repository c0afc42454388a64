import json
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, optimize, sparse
from scipy.spatial.distance import cdist
from sklearn import decomposition, linear_model

from benchmarks.tuning import make_seeded_model
from phenokin.errors import InputError
from phenokin.runs.stored_results import read_stored_results
from phenokin.similarity import baselines
from phenokin.similarity.baselines import GMML, ITML, LMNN, PCA, SCML, linear, lmnn
from phenokin.similarity.baselines.gmml import compute_scatter_matrices, solve_gmml
from phenokin.similarity.baselines.itml import sample_pair_constraints, solve_itml
from phenokin.similarity.baselines.pairs import (
    find_nearest_impostors,
    find_target_neighbors,
    subsample_by_class,
)
from phenokin.similarity.baselines.scml import compute_local_bases, fit_basis_weights

LEARNERS = [LMNN, ITML, GMML, SCML]


def make_patients(counts):
    return [
        [[f"c{code:02}" for code in np.flatnonzero(row > visit)] for visit in range(row.max())]
        for row in counts
    ]


def make_cohort(sizes, seed=0):
    """Return patients with one class-specific code, and eight noise codes of higher counts."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    class_codes = np.eye(len(sizes), dtype=int)[labels]
    counts = np.hstack([class_codes, rng.integers(0, 6, (len(labels), 8))])
    return make_patients(counts), labels, counts


def make_blobs(sizes, seed):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    return np.random.default_rng(seed).normal(size=(len(labels), 3)) + np.eye(3)[labels], labels


@pytest.mark.parametrize("learner", LEARNERS)
def test_metric_learner_is_not_a_pca(learner):
    assert issubclass(learner, linear.LinearMetricModel)
    assert not issubclass(learner, PCA)


@pytest.mark.parametrize("name", ["Euclidean", "Cosine"])
def test_fixed_distances_equal_scipy_and_stay_sparse(name):
    patients, labels, counts = make_cohort([20, 20])
    model = getattr(baselines, name)(max_share=1).fit(patients, labels)
    expected = np.sort(cdist(counts, counts, name.lower()))[:, :5]
    np.testing.assert_allclose(model.kneighbors(patients)[0], expected, atol=1e-12)
    assert sparse.issparse(model.vectors_)


def test_defaults_equal_best_tuning_trial():
    for method, trials in read_stored_results("benchmarks/tuning").groupby("method"):
        if method not in ("Euclidean", "Cosine"):
            best = trials.loc[trials["validation_f1"].idxmax()]
            model = make_seeded_model(method)
            defaults = json.loads(json.dumps(model.get_params()))
            assert len(trials) == 10
            assert best["kept"]
            assert defaults | json.loads(best["settings"]) == defaults, method


def test_weightings_follow_their_formulas():
    logs = np.log([4, 2])
    expected = {"raw": [3, 1], "binary": [1, 1], "log": logs, "unit": logs / np.hypot(*logs)}
    patients = make_patients(np.array([[3, 1], [0, 0]]))
    for weighting, row in expected.items():
        vectors = baselines.Euclidean(weighting=weighting).fit_transform(patients, [0, 1])
        np.testing.assert_allclose(vectors.toarray(), [row, [0, 0]])


def test_pca_equals_scikit_learn_on_dense_counts():
    patients, labels, counts = make_cohort([30, 30])
    vectors = PCA(n_components=3, weighting="raw", max_share=1).fit_transform(patients, labels)
    np.testing.assert_allclose(vectors, decomposition.PCA(3).fit_transform(counts), atol=1e-9)


@pytest.mark.parametrize("sizes", [[10, 30], [10, 30, 20]])
def test_logistic_regression_equals_scikit_learn(sizes):
    patients, labels, counts = make_cohort(sizes)
    parameters = {"class_weight": "balanced"}
    model = baselines.LogisticRegression(C=0.3, weighting="raw", max_share=1, **parameters)
    peer = linear_model.LogisticRegression(alpha=1 / 0.3, tol=1e-8, max_iter=999, **parameters)
    peer.fit(counts, labels)
    probabilities = model.fit(patients, labels).predict_proba(patients)
    np.testing.assert_allclose(probabilities, peer.predict_proba(counts), atol=5e-3)
    assert model.coef_[:, : len(sizes)].argmax(axis=1).tolist() == list(range(len(sizes)))


@pytest.mark.parametrize("sizes", [[60, 60], [100, 20, 20], [15] * 10])
@pytest.mark.parametrize("learner", LEARNERS)
def test_learners_find_the_planted_codes_that_euclidean_distance_misses(learner, sizes):
    train, test = make_cohort(sizes)[:2], make_cohort(sizes, seed=1)[:2]
    # The default regularization of GMML and ITML is too strong for noise-free labels.
    weak_regularization = {GMML: {"ridge": 1e-5, "t": 0.5}, ITML: {"gamma": 1.0, "n_partners": 20}}
    model = learner(weighting="raw", random_state=0, **weak_regularization.get(learner, {})).fit(
        *train
    )
    assert model.score(*test) > 0.95
    assert baselines.Euclidean().fit(*train).score(*test) < 0.8


def test_targets_and_impostors_equal_full_sort():
    points, labels = make_blobs([12, 9, 2], seed=0)
    distances, same = cdist(points, points), labels[:, None] == labels
    np.fill_diagonal(distances, np.inf)
    expected = np.where(same, distances, np.inf).argsort()[:, :3]
    expected[-2:, 1:] = [[21], [22]]
    np.testing.assert_array_equal(find_target_neighbors(points, labels, 3), expected)
    expected = np.where(same, np.inf, distances).argsort()[:, :11]
    np.testing.assert_array_equal(find_nearest_impostors(points, labels, 20), expected)


def compute_naive_lmnn_loss(L, points, labels, targets, push):
    d = cdist(points @ L.T, points @ L.T, "sqeuclidean")
    return sum(
        (1 - push) * d[i, j] + push * np.maximum(1 + d[i, j] - d[i, labels != labels[i]], 0).sum()
        for i in range(len(points))
        for j in targets[i]
        if j != i
    )


@given(st.lists(st.integers(1, 12), min_size=2, max_size=3), st.integers(0, 999))
def test_lmnn_loss_and_gradient_equal_a_sum_over_all_triplets(sizes, seed):
    points, labels = make_blobs(sizes, seed)
    problem = points, labels, find_target_neighbors(points, labels, 3), 0.3
    L = np.random.default_rng(seed).normal(size=(3, 3))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lmnn, "_TILE_SIZE", 5)
        value, gradient = lmnn.compute_lmnn_objective(L, *problem)
    finite_differences = optimize.approx_fprime(
        L.ravel(), lambda x: compute_naive_lmnn_loss(x.reshape(3, 3), *problem)
    )
    assert value == pytest.approx(compute_naive_lmnn_loss(L, *problem), rel=1e-4, abs=1e-4)
    np.testing.assert_allclose(gradient.ravel(), finite_differences, rtol=1e-3, atol=1e-2)


def test_lmnn_loss_is_not_lowered_by_nelder_mead():
    points, labels = make_blobs([8, 8, 8], seed=0)
    problem = points, labels, find_target_neighbors(points, labels, 2), 0.5
    L = lmnn.solve_lmnn(points, labels, n_targets=2, push=0.5, max_iter=200)
    nelder_mead = optimize.minimize(
        lambda x: compute_naive_lmnn_loss(x.reshape(3, 3), *problem),
        L.ravel(),
        method="Nelder-Mead",
        options={"maxfev": 400},
    )
    assert compute_naive_lmnn_loss(L, *problem) < 1.001 * nelder_mead.fun


def run_bregman_projections(differences, similar, bounds, gamma):
    """Run the ITML paper's algorithm, with its step solved for any gamma."""
    A, duals, slacks = np.eye(3), np.zeros(len(similar)), bounds.copy()
    for _ in range(150):
        for c, (v, delta) in enumerate(zip(differences, np.where(similar, 1, -1), strict=True)):
            p = v @ A @ v
            alpha = min(duals[c], delta * gamma / (gamma + 1) * (1 / p - 1 / slacks[c]))
            slacks[c] = gamma * slacks[c] / (gamma + delta * alpha * slacks[c])
            duals[c] -= alpha
            A += delta * alpha / (1 - delta * alpha * p) * np.outer(A @ v, A @ v)
    return A


@pytest.mark.parametrize("gamma", [0.1, 1, 5])
def test_itml_reaches_the_metric_of_the_papers_projections(gamma):
    points, labels = make_blobs([4, 4, 4], seed=0)
    partners, similar, bounds = sample_pair_constraints(points, labels, 2, random_state=0)
    L = solve_itml(points, partners, similar, bounds, gamma, max_iter=200)
    differences = (points[:, None] - points[partners]).reshape(-1, 3)
    expected = run_bregman_projections(differences, similar.ravel(), bounds.ravel(), gamma)
    np.testing.assert_allclose(L.T @ L, expected, atol=2e-3)
    np.testing.assert_array_equal(similar, labels[partners] == labels[:, None])
    assert bounds[similar].max() < np.median((differences**2).sum(axis=1)) < bounds[~similar].min()


def test_gmml_scatters_are_means_over_all_pairs():
    points, labels = make_blobs([7, 4, 1], seed=0)
    outer = {True: [], False: []}
    for i, j in combinations(range(len(points)), 2):
        outer[labels[i] == labels[j]].append(np.outer(points[i] - points[j], points[i] - points[j]))
    expected = np.mean(outer[True], axis=0), np.mean(outer[False], axis=0)
    np.testing.assert_allclose(compute_scatter_matrices(points, labels), expected)


@given(st.integers(0, 999), st.floats(0.01, 1))
def test_gmml_lies_on_the_geodesic(seed, t):
    S, D = compute_scatter_matrices(*make_blobs([9, 9, 9], seed))
    root, L = linalg.sqrtm(S), solve_gmml(S, D, t)
    expected = linalg.fractional_matrix_power(root @ D @ root, t)
    np.testing.assert_allclose(root @ L.T @ L @ root, expected, atol=1e-9)


def test_gmml_solves_riccati_equation():
    patients, labels, counts = make_cohort([20, 20, 20])
    model = GMML(t=0.5, ridge=0.1, n_components=None, weighting="raw", max_share=1)
    A = model.fit(patients, labels).components_.T @ model.components_
    S, D = compute_scatter_matrices(counts, labels)
    ridge = 0.1 * np.trace(D) / len(D) * np.eye(len(D))
    np.testing.assert_allclose(A @ (S + ridge) @ A, D + ridge, atol=1e-9)


def test_scml_reaches_optimum_of_linear_program():
    points, labels = make_blobs([15, 15, 15], seed=0)
    bases, beta = compute_local_bases(points, labels, 12, random_state=0), 0.01
    targets, impostors = (
        find_target_neighbors(points, labels, 2),
        find_nearest_impostors(points, labels, 3),
    )
    projections = (points[:, None] - points) @ bases.T
    gaps = np.array(
        [
            projections[i, k] ** 2 - projections[i, j] ** 2
            for i in range(45)
            for j in targets[i]
            for k in impostors[i]
        ]
    )
    costs = np.r_[np.full(12, beta), np.full(len(gaps), 1 / len(gaps))]
    best = optimize.linprog(costs, -np.hstack([gaps, np.eye(len(gaps))]), -np.ones(len(gaps)))

    weights = fit_basis_weights(points, bases, targets, impostors, beta, max_iter=300)
    loss = beta * weights.sum() + np.maximum(1 - gaps @ weights, 0).mean()
    assert loss == pytest.approx(best.fun, rel=2e-3)
    assert 0 < np.count_nonzero(weights) < 12


def test_scml_warns_if_no_basis_is_selected():
    with pytest.warns(UserWarning, match="no basis"):
        model = SCML(beta=1e6, random_state=0).fit(*make_cohort([20, 20])[:2])
    assert model.stayed_euclidean_
    assert model.vectors_.std(axis=0).max() > 0


@pytest.mark.filterwarnings("ignore:SCML kept no basis", "error::RuntimeWarning")
@pytest.mark.parametrize("n_components", [1, 100])
@pytest.mark.parametrize("learner", [PCA, *LEARNERS])
@pytest.mark.parametrize(
    "patients",
    [
        [[["a"]], [["b"]]],
        [[["a"]], [], [["b", "c"]]],
        [[["a"], ["b"]], [["b"], ["a"]]] * 6,
        [[["a"]], [["a"]], [["b"]], [["b"]]] * 3,
    ],
    ids=["two patients", "a class of one", "equal counts", "equal classes"],
)
def test_linear_models_give_finite_distances_on_degenerate_cohorts(patients, learner, n_components):
    model = learner(n_components=n_components, random_state=0)
    distances, _ = model.fit(patients, np.arange(len(patients)) % 2).kneighbors(patients)
    assert np.isfinite(distances).all()


@pytest.mark.parametrize(
    ("learner", "name", "value"),
    [
        (PCA, "n_components", 0),
        (PCA, "random_state", -1),
        (LMNN, "max_patients", 0),
        (LMNN, "push", 2),
        (LMNN, "n_targets", 1.5),
        (ITML, "gamma", np.inf),
        (ITML, "n_partners", 10**12),
        (GMML, "ridge", 0),
        (GMML, "t", "half"),
        (SCML, "beta", -1),
        (SCML, "n_bases", 10**9),
        (baselines.LogisticRegression, "C", 0),
        (baselines.LogisticRegression, "class_weight", "even"),
    ],
)
def test_fit_names_invalid_parameter(learner, name, value):
    with pytest.raises(InputError, match=name):
        learner(**{name: value}).fit(*make_cohort([5, 5])[:2])


def test_fit_rejects_too_many_dimensions(monkeypatch):
    monkeypatch.setattr(linear, "MAX_DIMENSIONS", 4)
    with pytest.raises(InputError, match="the limit is 4"):
        GMML(n_components=None).fit(*make_cohort([20, 20])[:2])


def test_subsample_keeps_class_fractions_and_all_of_rare_class():
    labels = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [6000, 3980, 20]))
    points = np.arange(len(labels))[:, None]
    sampled, classes = subsample_by_class(1000, points, labels)
    assert np.bincount(classes).tolist() == [600, 398, 20]
    assert (labels[sampled[:, 0]] == classes).all()
    assert len(subsample_by_class(len(labels), points, labels)[0]) == len(labels)


@pytest.mark.parametrize("learner", [baselines.LMNN, baselines.SCML])
def test_subsampled_fit_finds_class_code_and_keeps_all_references(learner):
    rng = np.random.default_rng(0)
    labels = np.arange(450) % 2
    patients = [[[f"sign {label}", *map(str, rng.choice(30, 12))]] for label in labels]
    model = learner(max_patients=200, random_state=0).fit(patients[:350], labels[:350])
    unsampled_model = learner(max_patients=None, random_state=0).fit(patients[:350], labels[:350])
    assert not np.array_equal(model.components_, unsampled_model.components_)
    assert len(model.vectors_) == 350
    assert model.score(patients[350:], labels[350:]) == 1
