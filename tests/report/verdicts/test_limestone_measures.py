import numpy as np
import pandas as pd
import pytest

from phenokin import CountTensor, Limestone
from phenokin.phenotyping import evaluation
from phenokin.phenotyping.perturbation import permute_tensor
from phenokin.report.verdicts import CLAIMS
from phenokin.report.verdicts import limestone_measures as measures
from support.planted import make_planted_tensor

TENSOR = CountTensor(make_planted_tensor((600, 30, 60), 4)[0])


def fit_limestone(tensor, max_iter=40, seed=0):
    return Limestone(4, solver="cp-apr", max_iter=max_iter, tol=0, random_state=seed).fit(tensor)


def test_listed_pairs_of_a_phenotype_in_matrix_form_equal_its_pairings():
    tensor = CountTensor(TENSOR.counts.toarray()[:200, :10, :20] + 1e-3)
    model = fit_limestone(tensor)
    components = np.einsum("jr,kr->rjk", *model.code_factors_.values()).reshape(4, -1)
    pair_counts = measures.count_listed_pairs(7 * components, tensor, model.threshold)
    assert pair_counts.tolist() == model.summary_["pairings"].tolist()
    assert measures.find_nearest_component(model, 1, tensor, components[::-1]) == 2


def test_added_measures_separate_planted_tensor_from_its_permutation():
    values = []
    for tensor in TENSOR, permute_tensor(TENSOR):
        model = fit_limestone(tensor)
        nmf = evaluation.compute_nmf_features(tensor, np.arange(600), 4, 0).components
        definitions = measures.measure_definitions(model, tensor, nmf)
        assert definitions.keys() <= CLAIMS.keys()
        values += [(definitions["coverage"], measures.measure_recurrence(model, tensor, 2).mean())]
    (coverage, recurrence), (null_coverage, null_recurrence) = values
    assert coverage > null_coverage + 0.1
    assert recurrence >= 0.5 > null_recurrence


def test_convergence_is_not_measured_at_or_past_max_iter():
    model = fit_limestone(TENSOR, max_iter=80)
    objective, shares = model.history_["objective"], measures.measure_convergence(model)
    expected = (objective[1] - objective[30]) / (objective[1] - objective[80])
    assert shares["fall_by_30"] == pytest.approx(expected)
    assert np.isnan(shares["fall_by_80"]) and np.isnan(shares["fall_by_120"])


def test_hypertension_phenotypes_are_those_led_by_systemic_hypertension():
    names = ["Essential hypertension", "Gout", "Asthma", "Hypertension", "Pulmonary hypertension"]
    definitions = pd.DataFrame({"phenotype": [0, 0, 1, 1, 2], "name": names})
    assert measures.select_hypertension_phenotypes(definitions).tolist() == [0]
    assert np.isnan(measures.measure_subtypes(fit_limestone(TENSOR, max_iter=1)))


def test_auc_leads_are_differences_within_each_split():
    rivals = ["RAW_CODES", "ORDER_COUNT", "BOOSTED_TREES", "PAIR_PCA", "PAIR_NMF", "CODE_NMF"]
    gains = {getattr(evaluation, name): index / 100 for index, name in enumerate(rivals)}
    aucs = pd.DataFrame({name: np.array([0.6, 0.8]) + gain for name, gain in gains.items()})
    aucs[measures.PAPER_FEATURES] = [0.6, 0.8]
    leads = measures.measure_auc_leads(aucs, measures.PAPER_FEATURES).round(9).drop_duplicates()
    assert (100 * leads).round().to_dict("records") == [
        {"auc_raw_codes": 0, "auc_order_count": -1, "auc_trees": -2, "auc_pca": -3}
        | {"auc_nmf": -4, "auc_code_nmf": -5, "auc_nmf_over_pca": 1}
    ]
