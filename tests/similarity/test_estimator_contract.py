"""The contract that all networks and baselines satisfy."""

import copy
import pickle
from functools import cache

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC

from phenokin.similarity import baselines
from phenokin.similarity.base import SimilarityModel
from phenokin.similarity.networks import SoftmaxCNN, TripletCNN
from phenokin.similarity.sequences import to_visit_sequences

LINEAR_PARAMETERS = {"n_components": 6, "random_state": 0}
NETWORK_PARAMETERS = {
    "embedding_size": 16,
    "n_filters": 8,
    "filter_widths": [1, 2],
    "batch_size": 24,
}
NETWORK_PARAMETERS |= {"max_epochs": 1, "learning_rate": 0.02, "random_state": 0}
LEARNERS = [
    baselines.MajorityClass(),
    baselines.LogisticRegression(),
    baselines.Euclidean(),
    baselines.Cosine(),
    baselines.PCA(**LINEAR_PARAMETERS),
    baselines.LMNN(max_iter=10, **LINEAR_PARAMETERS),
    baselines.ITML(n_partners=4, **LINEAR_PARAMETERS),
    baselines.GMML(**LINEAR_PARAMETERS),
    baselines.SCML(n_bases=12, max_iter=20, **LINEAR_PARAMETERS),
    TripletCNN(**NETWORK_PARAMETERS),
    SoftmaxCNN(**NETWORK_PARAMETERS),
]
every_learner = pytest.mark.parametrize("learner", LEARNERS, ids=lambda x: type(x).__name__)
every_similarity = pytest.mark.parametrize(
    "learner",
    [x for x in LEARNERS if isinstance(x, SimilarityModel)],
    ids=lambda x: type(x).__name__,
)


def make_cohort(n, seed):
    """Return short records over few codes, so that distances tie. The first six are empty."""
    rng = np.random.default_rng(seed)
    labels = np.array(["copd", "diabetes", "obesity"])[np.arange(n) % 3]
    patients = [
        [[f"{label}{rng.integers(2)}", f"any{rng.integers(4)}"] for _ in range(rng.integers(1, 4))]
        for label in labels
    ]
    return [[] for _ in range(6)] + patients[6:], labels


X, Y = make_cohort(90, seed=0)
NEW, NEW_Y = make_cohort(36, seed=1)


@cache
def get_fitted(learner):
    return clone(learner).fit(X, Y)


def get_minimum_accuracy(learner):
    """Return the accuracy to exceed. That of `MajorityClass` is at most one third."""
    return 0.3 if isinstance(learner, baselines.MajorityClass) else 0.7


def to_dense(vectors):
    return vectors.toarray() if sparse.issparse(vectors) else vectors


def test_learner_list_includes_every_baseline():
    assert {type(learner).__name__ for learner in LEARNERS} >= set(baselines.__all__)


@every_learner
def test_fit_on_lists_gives_accurate_and_consistent_probabilities(learner):
    model = get_fitted(learner)
    probabilities = model.predict_proba(NEW)
    assert is_classifier(model)
    assert model.score(NEW, NEW_Y) > get_minimum_accuracy(learner)
    assert probabilities.min() >= 0
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-12)
    np.testing.assert_array_equal(model.classes_[probabilities.argmax(axis=1)], model.predict(NEW))


@every_learner
def test_clone_has_parameters_and_is_unfitted(learner):
    cloned = clone(get_fitted(learner))
    assert cloned.get_params() == learner.get_params()
    with pytest.raises(NotFittedError):
        cloned.predict(NEW)


@every_learner
def test_cross_validation_of_a_pipeline_on_sequences(learner):
    pipeline = make_pipeline(FunctionTransformer(lambda visits: visits.last(2)), learner)
    scores = cross_val_score(pipeline, to_visit_sequences(X), Y, cv=2, error_score="raise")
    assert scores.mean() > get_minimum_accuracy(learner)


@every_learner
def test_grid_search_on_plain_lists(learner):
    grid = {"min_patients": [2]} if learner.get_params() else {}
    halves = [(np.arange(45), np.arange(45, 90))]
    search = GridSearchCV(learner, grid, cv=halves, scoring="roc_auc_ovr", refit=False)
    assert search.fit(X, Y).best_score_ > get_minimum_accuracy(learner)


@every_similarity
def test_transform_feeds_next_pipeline_step(learner):
    assert make_pipeline(clone(learner), LinearSVC(C=10)).fit(X, Y).score(NEW, NEW_Y) > 0.7


@every_learner
def test_pickle_preserves_results_and_predict_preserves_state(learner):
    model = pickle.loads(pickle.dumps(get_fitted(learner)))
    before = joblib.hash(model)
    np.testing.assert_array_equal(model.predict_proba(NEW), get_fitted(learner).predict_proba(NEW))
    assert joblib.hash(model) == before


@every_learner
def test_refit_replaces_state_and_does_not_mutate_inputs(learner):
    model = copy.deepcopy(get_fitted(learner))
    model.predict(NEW)
    inputs = to_visit_sequences(NEW), pd.Series(NEW_Y == "copd"), (copy.deepcopy(X), Y == "copd")
    before = joblib.hash(copy.deepcopy(inputs))
    probabilities = model.fit(*inputs).predict_proba(inputs[0])
    assert joblib.hash(copy.deepcopy(inputs)) == before
    assert probabilities.shape == (len(NEW), 2)
    assert model.predict(NEW).dtype == bool


@every_learner
def test_results_are_invariant_to_row_order_and_class_names(learner):
    order = np.random.default_rng(0).permutation(len(X))
    renamed = pd.Series({"copd": "z", "diabetes": "y", "obesity": "x"})
    model = get_fitted(learner)
    other = clone(learner).fit(to_visit_sequences(X)[order], renamed[Y[order]].to_numpy())
    np.testing.assert_array_equal(other.predict_proba(NEW)[:, ::-1], model.predict_proba(NEW))
    assert other.predict(NEW).tolist() == renamed[model.predict(NEW)].tolist()
    if isinstance(model, SimilarityModel):
        np.testing.assert_array_equal(order[other.kneighbors(NEW)[1]], model.kneighbors(NEW)[1])


@every_learner
def test_predict_proba_is_independent_of_batch(learner):
    unbatched = [get_fitted(learner).predict_proba([patient])[0] for patient in NEW[4:14]]
    np.testing.assert_allclose(unbatched, get_fitted(learner).predict_proba(NEW)[4:14], rtol=1e-12)


@every_learner
def test_patients_without_known_codes_count_as_empty(learner):
    with pytest.warns(UserWarning, match="1 of 3 patients have no other code"):
        probabilities = get_fitted(learner).predict_proba([[], [[]], [["unseen"], ["unseen too"]]])
    assert np.isfinite(probabilities).all()
    np.testing.assert_array_equal(probabilities, probabilities[[0, 0, 0]])
    assert get_fitted(learner).predict_proba([]).shape == (0, 3)


@every_similarity
@pytest.mark.filterwarnings("ignore:Codes outside vocabulary_")
def test_kneighbors_agrees_with_symmetric_pair_distances(learner):
    model, queries = get_fitted(learner), [*NEW[5:9], [["unseen"]]]
    firsts, seconds = [q for q in queries for _ in X], X * len(queries)
    table = model.pair_distances(firsts, seconds).reshape(len(queries), len(X))
    distances, indices = model.kneighbors(queries, n_neighbors=7)
    assert np.isfinite(to_dense(model.transform(queries))).all()
    np.testing.assert_allclose(model.pair_distances(seconds, firsts), table.ravel(), atol=1e-6)
    np.testing.assert_allclose(distances, np.sort(table)[:, :7], atol=1e-5)
    np.testing.assert_allclose(distances, np.take_along_axis(table, indices, 1), atol=1e-5)


@every_similarity
def test_kneighbors_without_x_excludes_self(learner):
    indices = get_fitted(learner).kneighbors(return_distance=False)
    assert indices.shape == (len(X), 5)
    assert (indices != np.arange(len(X))[:, None]).all()
