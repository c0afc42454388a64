import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

from phenokin.errors import InputError
from phenokin.similarity.baselines import Cosine, Euclidean, MajorityClass
from phenokin.similarity.sequences import to_visit_sequences

FOUR_PATIENTS = [[["a"]], [["a", "b"]], [["c"]], [["c", "b"]]]


def make_cohort():
    patients = [[[f"x{n % 4}", f"y{n % 5}"], [f"z{n % 2}"]] for n in range(40)]
    for code, patient_count in {"in 4": 4, "in 5": 5, "in 36": 36, "in 37": 37}.items():
        for patient in patients[:patient_count]:
            patient[0].append(code)
    return patients, np.arange(40) % 2


def test_vocabulary_keeps_codes_in_five_patients_up_to_ninety_percent():
    vocabulary = Euclidean().fit(*make_cohort()).vocabulary_
    assert [code for code in vocabulary.index if code.startswith("in")] == ["in 36", "in 5"]


@pytest.mark.filterwarnings("ignore:Codes outside vocabulary_")
def test_validation_patients_are_not_in_vocabulary_or_neighbors():
    validation = [[["in 4", "new"]]] * 10, [0, 1] * 5
    model = Euclidean().fit(*make_cohort(), validation=validation)
    assert not {"in 4", "new"} & set(model.vocabulary_.index)
    assert model.kneighbors(validation[0], 40)[1].max() == 39


def test_default_bound_is_disabled_if_it_removes_half_of_occurrences():
    assert Euclidean().fit(FOUR_PATIENTS, [0, 0, 1, 1]).vocabulary_.index.tolist() == [
        "a",
        "b",
        "c",
    ]
    toy = [[["a"], ["b"]], [["b"], ["a", "c"]]] * 10
    assert Euclidean().fit(toy, [0, 1] * 10).vocabulary_.index.tolist() == ["a", "b", "c"]
    assert Euclidean(max_share=0.9).fit(toy, [0, 1] * 10).vocabulary_.index.tolist() == ["c"]


def test_transform_aligns_by_code_not_index():
    model = Euclidean().fit(FOUR_PATIENTS, [0, 0, 1, 1])
    reordered = to_visit_sequences([[["c"], ["c", "0"], ["a"]]]).recode(
        pd.Series("", ["c", "0", "a"])
    )
    assert model.transform(reordered).toarray().tolist() == [[1, 0, 2]]


def test_kneighbors_is_invariant_to_list_order():
    rng = np.random.default_rng(0)
    patients = [[[f"c{code}"] for code in rng.integers(3, size=2)] for _ in range(60)]
    labels = rng.integers(3, size=60)

    def find_neighbor_records(order):
        model = Euclidean().fit([patients[n] for n in order], labels[order])
        return [(patients[n], labels[n]) for n in order[model.kneighbors(patients)[1].ravel()]]

    assert find_neighbor_records(np.arange(60)) == find_neighbor_records(rng.permutation(60))


def test_kneighbors_interleaves_classes_with_identical_records():
    labels = np.repeat([0, 1], 100)
    indices = Euclidean().fit([[["a"]]] * 200, labels).kneighbors([[["a"]]], 40)[1]
    assert 0.25 < labels[indices].mean() < 0.75


def test_predict_proba_gives_class_frequencies_if_all_references_tie():
    model = Cosine().fit(FOUR_PATIENTS * 5, ["b", "b", "b", "a"] * 5)
    np.testing.assert_allclose(model.predict_proba([[]]), [[0.25, 0.75]])


@pytest.mark.parametrize("names", [["a", "b"], ["b", "a"]])
def test_tied_vote_goes_to_nearer_class_for_any_class_names(names):
    model = Euclidean(n_neighbors=2).fit([[["a"]], [["b"]]], names)
    assert model.predict([[["a"]], [["b"]]]).tolist() == names
    np.testing.assert_allclose(model.predict_proba([[["a"]]]), 0.5)


def test_vote_uses_all_references_if_fewer_than_n_neighbors():
    model = Euclidean().fit(FOUR_PATIENTS, [0, 0, 0, 1])
    assert model.kneighbors(FOUR_PATIENTS)[1].shape == (4, 4)
    assert model.predict_proba(FOUR_PATIENTS[:1]).tolist() == [[0.75, 0.25]]
    with pytest.raises(InputError, match="n_neighbors is 5"):
        model.kneighbors(FOUR_PATIENTS, 5)


@pytest.mark.parametrize(
    "labels",
    [[1, 1, 1, 7], [True, True, True, False], [2.0, 2.0, 2.0, 1.0], pd.Categorical(list("bbba"))],
)
def test_predict_preserves_label_type(labels):
    assert MajorityClass().fit(FOUR_PATIENTS, labels).predict(FOUR_PATIENTS[:1]).tolist() == [
        labels[0]
    ]


def test_fit_matches_labels_to_lists_by_index():
    labels = pd.Series(list("aabb"), index=list("3210"))
    assert Euclidean(n_neighbors=1).fit(FOUR_PATIENTS, labels).predict(
        FOUR_PATIENTS
    ).tolist() == list("aabb")


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({}, (FOUR_PATIENTS, None), "one label for each patient"),
        ({}, (FOUR_PATIENTS, [[0], [0], [1], [1]]), "one label for each patient"),
        ({}, (FOUR_PATIENTS, [0, 1, 1]), "4 patients but 3 labels"),
        ({}, (FOUR_PATIENTS, [0, 1, None, 1]), "index 2"),
        ({}, (FOUR_PATIENTS, [0, 1, 0.5, 1]), "0.5"),
        ({}, (FOUR_PATIENTS, [0, 1, "0", 1]), "all strings or all integers"),
        ({}, (FOUR_PATIENTS, ["gout"] * 4), "two classes"),
        ({}, ([], []), "two classes"),
        ({}, ([[], [[]]], [0, 1]), "no codes"),
        ({}, (pd.Series(FOUR_PATIENTS, list("wxyz")), pd.Series(range(4), list("wxyq"))), "'z'"),
        ({}, (FOUR_PATIENTS, [0, 0, 1, 1], FOUR_PATIENTS), "pair"),
        ({}, (FOUR_PATIENTS, [0, 0, 1, 1], (FOUR_PATIENTS, [0, 0, 1, 2])), "label 2"),
        ({}, (FOUR_PATIENTS, [0, 0, 1, 1], ([], [])), "no patients"),
        ({"min_patients": 3}, (FOUR_PATIENTS, [0, 0, 1, 1]), "min_patients=3"),
        ({"max_share": 90}, (FOUR_PATIENTS, [0, 0, 1, 1]), "max_share"),
        ({"n_neighbors": 0}, (FOUR_PATIENTS, [0, 0, 1, 1]), "n_neighbors"),
        ({"weighting": "idf"}, (FOUR_PATIENTS, [0, 0, 1, 1]), "'idf'"),
    ],
)
def test_fit_names_invalid_input_and_leaves_model_unfitted(parameters, arguments, message):
    model = Euclidean().fit(FOUR_PATIENTS, [0, 0, 1, 1]).set_params(**parameters)
    with pytest.raises(InputError, match=message):
        model.fit(*arguments)
    with pytest.raises(NotFittedError):
        model.predict(FOUR_PATIENTS)
