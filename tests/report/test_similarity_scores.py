import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from phenokin.report.masking import Mask
from phenokin.report.similarity_scores import (
    compute_macro_auc,
    concatenate_scores,
    predict_probabilities,
    score_clusters,
    score_predictions,
)
from phenokin.report.verdicts import CLAIMS
from phenokin.report.verdicts.similarity import COMPARISONS, measure_claims
from phenokin.similarity.baselines import Euclidean

UNMASKED = Mask(active=False)
LABELS = pd.Series(np.repeat([0, 1, 2], [500, 250, 50]))


def judge_claim(key, tables):
    values, null_values = measure_claims(concatenate_scores(tables), {key: COMPARISONS[key]})
    return CLAIMS[key].judge_values(values[key], null_values[key], UNMASKED).verdict


def score_hard_predictions(predicted, mask=UNMASKED, seed=0):
    return score_predictions(LABELS, predicted, pd.DataFrame(np.eye(3)[predicted]), mask, seed)


def test_macro_auc_equals_scikit_learn():
    probabilities = np.random.default_rng(0).dirichlet([1, 1, 1], len(LABELS))
    expected = roc_auc_score(LABELS, probabilities, multi_class="ovr")
    assert compute_macro_auc(LABELS, pd.DataFrame(probabilities)) == pytest.approx(expected)


def test_neighbor_count_is_selected_on_validation_without_changing_the_model():
    rng = np.random.default_rng(0)
    counts = rng.integers(1, 100, 1500)
    patients, labels = [[["a"]] * count for count in counts], rng.random(1500) < counts / 100
    model = Euclidean(max_share=1).fit(patients[:600], labels[:600])
    validation, test = (patients[600:1000], labels[600:1000]), patients[1000:]
    tuned_auc = compute_macro_auc(labels[1000:], predict_probabilities(model, test, validation))
    assert tuned_auc > roc_auc_score(labels[1000:], model.predict_proba(test)[:, 1]) + 0.01
    assert model.n_neighbors == 5


def test_estimates_do_not_depend_on_a_hidden_count():
    first, second = (
        score_hard_predictions(np.where(LABELS.index < error_count, 1, LABELS), Mask(True))
        for error_count in (1, 9)
    )
    assert first.loc["F1", "value"] != second.loc["F1", "value"]
    assert first.loc["F1", "estimate"] == second.loc["F1", "estimate"]


@pytest.mark.parametrize(("has_signal", "expected"), [(True, "holds"), (False, "uninformative")])
def test_null_separates_a_real_lead_from_one_of_class_frequencies(has_signal, expected):
    """Random answers at the class frequencies beat a constant on macro F1."""
    tables = {}
    for repeat in range(10):
        rng = np.random.default_rng(100 + repeat)
        shuffled, constant = rng.permutation(LABELS), np.zeros(len(LABELS), int)
        informed = np.where(rng.random(len(LABELS)) < 0.6, LABELS, shuffled)
        predictions = (informed, shuffled) if has_signal else (shuffled, constant)
        for method, predicted in zip(["SCML", "LMNN"], predictions, strict=True):
            tables[method, repeat] = score_hard_predictions(predicted, seed=repeat)
    assert judge_claim("f1_scml", tables) == expected


def test_leads_are_hidden_if_any_split_is_disclosive():
    mask, random_clusters = Mask(active=True), np.arange(len(LABELS)) % 3
    nearly_pure = np.where(LABELS.index < 4, 1, LABELS)
    tables = {
        (method, repeat): score_clusters(LABELS, clusters, mask, repeat)
        for repeat, lmnn_clusters in enumerate([nearly_pure, random_clusters])
        for method, clusters in [("LMNN", lmnn_clusters), ("Euclidean", random_clusters)]
    }
    comparisons = {"nmi_lmnn": COMPARISONS["nmi_lmnn"]}
    assert measure_claims(concatenate_scores(tables), comparisons)[0].isna().all(axis=None)


def test_lead_is_over_the_reference_with_the_best_mean():
    scores = pd.DataFrame({"CNN triplet": [9, 9], "LMNN": [8, 2], "SCML": [6, 6]})
    leads = COMPARISONS["f1_triplet"].compute_leads(scores.assign(GMML=0, ITML=0))
    assert leads.tolist() == [3, 3]


def test_claims_cite_the_paper_only_for_its_own_comparisons():
    assert (CLAIMS["f1_triplet"].reference, CLAIMS["f1_triplet"].paper_value) == (
        "Tables 2, 3",
        "+0.067",
    )
    assert CLAIMS["f1_pairs"].reference is CLAIMS["adjusted_rand_triplet"].reference is None
