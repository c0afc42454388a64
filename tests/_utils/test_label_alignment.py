import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline

import phenokin as pk
from phenokin._utils.label_alignment import align_labels
from phenokin.similarity import baselines, metrics
from phenokin.similarity.sequences import to_visit_sequences

IDS = pd.Index([f"{n:03}" for n in range(5, 29)])
Y = pd.Series(["gout", "copd"] * 12, IDS)
X = to_visit_sequences(pd.Series([[[label]] for label in Y], IDS))
TENSOR = pk.CountTensor(X.counts(), IDS, {"diagnosis": X.vocabulary})
FOLDS = KFold(3, shuffle=True, random_state=0)


@given(st.permutations(range(24)), st.booleans())
def test_fit_and_score_align_labels_by_id(order, has_integer_ids):
    y = (Y.set_axis(IDS.astype(int)) if has_integer_ids else Y).iloc[order]
    model = baselines.Euclidean().fit(X, y)
    assert model.predict(X).tolist() == Y.tolist()
    assert model.score(X, y) == 1


def test_score_matches_array_by_position_and_weights_by_id():
    model = baselines.Euclidean().fit(X, Y)
    assert model.score(X, Y.sort_values().to_numpy()) == 0.5
    weights = (Y == "gout").sort_values()
    assert model.score(X, np.full(24, "gout"), sample_weight=weights) == 1


def test_validation_labels_are_aligned_by_id():
    model = baselines.Euclidean().fit(X, Y)
    np.testing.assert_equal(
        model._prepare_validation_data((X, Y[::-1]))[1], model._prepare_validation_data((X, Y))[1]
    )


def test_phenotype_space_aligns_labels_by_id():
    space = pk.PhenotypeSpace(n_phenotypes=2, random_state=0).fit(TENSOR, Y[::-1])
    assert space.predict(TENSOR).tolist() == Y.tolist()


def test_fit_selects_labels_of_subset_with_repeated_patients():
    sample = X[[3, 3, 0, 1, 2, 0]]
    for y in Y, Y[sample.patient_ids].sort_values():
        assert baselines.Euclidean(n_neighbors=1).fit(sample, y).score(X, Y) == 1


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (Y.add_prefix("x"), "no value for 24 of the 24 patients, such as '005'"),
        (Y.set_axis(pd.Index(range(100, 124), name="patient_id")), "no value for 24"),
        (pd.concat([Y, pd.Series({"005": "copd"})]), "two different values for the patient '005'"),
    ],
)
def test_labels_of_other_patients_are_rejected(y, message):
    model = baselines.Euclidean()
    for call in (
        lambda: model.fit(X, y),
        lambda: model.fit(X, Y, validation=(X, y)),
        lambda: model.fit(X, Y).score(X, y),
    ):
        with pytest.raises(pk.InputError, match=message):
            call()


@pytest.mark.parametrize("y", [Y, Y.reset_index(drop=True), Y.to_numpy()])
@pytest.mark.parametrize("patients", [X, X.to_lists()])
def test_model_selection_accepts_labels_in_row_order(patients, y):
    pipeline = make_pipeline(baselines.Euclidean(), LogisticRegression())
    assert cross_val_score(pipeline, patients, y, cv=FOLDS, error_score="raise").mean() == 1
    search = GridSearchCV(baselines.Euclidean(), {"n_neighbors": [1]}, cv=FOLDS)
    assert search.fit(patients, y).best_score_ == 1


@pytest.mark.parametrize(
    ("step", "patients"), [(baselines.Euclidean(), X), (pk.Limestone(2), TENSOR)]
)
def test_pipeline_and_cross_validation_reject_reordered_labels(step, patients):
    pipeline = make_pipeline(step, LogisticRegression())
    with pytest.raises(pk.InputError, match="another order"):
        pipeline.fit(patients, Y[::-1])
    with pytest.raises(pk.InputError, match="no value for"):
        cross_val_score(pipeline, patients, Y[::-1], cv=FOLDS, error_score="raise")


def test_metrics_align_two_series_by_id():
    assert np.trace(metrics.confusion_matrix(Y, Y.sort_values())) == 24
    assert metrics.clustering_scores(Y.sort_values(), Y)["purity"] == 1
    with pytest.raises(pk.InputError, match="truth has no value"):
        metrics.confusion_matrix(Y, Y.add_prefix("x"))


def test_align_labels_matches_one_column_frame_by_id():
    X, y = pd.Series([[], []], ["ann", "bo"]), pd.DataFrame({"label": [1, 0]}, ["bo", "ann"])
    assert align_labels(X, y)["label"].tolist() == [0, 1]
