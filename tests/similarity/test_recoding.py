"""Patients in another encoding than training are converted exactly, or rejected."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import phenokin as pk
from phenokin.similarity import baselines

# For each label: two codes of one category and CCS group, in one visit.
CODES = {
    "icd9": {"heart": ["428.0", "428.22"], "asthma": ["493.90", "493.92"]},
    "icd10": {"heart": ["I50.9", "I50.22"], "asthma": ["J45.909", "J45.20"]},
}
DRUGS = {"heart": "metoprolol", "asthma": "albuterol"}
Y = pd.Series(["heart", "asthma"] * 10, [f"p{n:02}" for n in range(20)])


@cache
def make_records(version):
    rows = pd.DataFrame(
        {"patient_id": patient_id, "date": "2015-01-01", "code": code, "drug": DRUGS[label]}
        for patient_id, label in Y.items()
        for code in CODES[version][label]
    )
    return pk.Records(rows.drop(columns="drug"), rows.drop(columns="code"))


@cache
def make_visits(version, grouping):
    return pk.visit_sequences(make_records(version), group_diagnoses=grouping)


@cache
def fit_models(version, grouping):
    models = baselines.Euclidean(), pk.PhenotypeSpace(n_phenotypes=2, random_state=0)
    return [model.fit(make_visits(version, grouping), Y) for model in models]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("grouping", "version"), [("ccs", "icd9"), ("ccs", "icd10"), ("category", "icd9")]
)
def test_transform_groups_ungrouped_codes_as_in_training(grouping, version):
    for model in fit_models("icd9", grouping):
        expected = model.transform(make_visits(version, grouping))
        assert abs(model.transform(make_visits(version, None)) - expected).max() == 0
        assert model.score(make_visits(version, None), Y) == 1


@pytest.mark.parametrize(
    ("training", "new", "message"),
    [
        (("icd9", None), ("icd10", None), "trained on ICD-9 codes.*have ICD-10 codes"),
        (("icd10", None), ("icd9", None), "trained on ICD-10 codes.*have ICD-9 codes"),
        (("icd9", "category"), ("icd10", None), "train and predict with group_diagnoses='ccs'"),
        (("icd9", None), ("icd9", "ccs"), "group_diagnoses=None"),
        (("icd9", None), ("icd9", "category"), "group_diagnoses=None"),
        (("icd9", "category"), ("icd9", "ccs"), "group_diagnoses='category'"),
        (("icd9", "ccs"), ("icd9", "category"), "Pass group_diagnoses='ccs'"),
    ],
)
def test_predict_rejects_encoding_without_exact_conversion(training, new, message):
    for model in fit_models(*training):
        with pytest.raises(pk.InputError, match=message):
            model.predict(make_visits(*new))


def test_predict_rejects_ungrouped_codes_for_custom_groups():
    visits = pk.visit_sequences(make_records("icd9"), group_diagnoses={"428": "a", "493": "b"})
    with pytest.raises(pk.InputError, match="group_diagnoses table"):
        baselines.Euclidean().fit(visits, Y).predict(make_visits("icd9", None))


def test_predict_matches_dotted_codes_in_plain_lists():
    model = baselines.Euclidean().fit(make_visits("icd9", None), Y)
    assert model.predict([[["428.0"]], [["493.90"]]]).tolist() == ["heart", "asthma"]


def test_predict_rejects_minority_in_another_version_and_warns_of_unknown_code():
    model = baselines.Euclidean().fit(make_visits("icd9", None), Y)
    with pytest.raises(pk.InputError, match="ICD-10"):
        model.predict([[["4280"]]] * 3 + [[["I509"]]])
    with pytest.warns(UserWarning, match="1 of 22 patients have no other code"):
        model.predict([[["4280"]]] * 20 + [[], [["I509"]]])


def test_predict_treats_code_of_unknown_group_as_that_group():
    model = baselines.Euclidean().fit(make_visits("icd9", "ccs"), Y)
    with pytest.warns(UserWarning, match="2 of 3 occurrences. 0 of 1 patients"):
        assert model.predict([[["I509", "E119", "N186"]]]).tolist() == ["heart"]


def test_why_alike_explains_converted_codes():
    grouped = make_visits("icd10", "ccs")
    parameters = {"embedding_size": 4, "n_filters": 2, "max_epochs": 0, "random_state": 0}
    network = pk.TripletCNN(**parameters).fit(make_visits("icd9", "ccs"), Y)
    events = pk.why_alike(network, make_visits("icd10", None), "p00").events
    assert set(events["code"]) == {"CCS 108"}
    pd.testing.assert_frame_equal(events, pk.why_alike(network, grouped, "p00").events)


@pytest.mark.parametrize(
    ("training", "new", "message"),
    [
        ({}, {"group_diagnoses": None}, "group_diagnoses='ccs'"),
        ({"group_diagnoses": None}, {}, "group_diagnoses=None"),
        ({"group_drugs": "class"}, {}, "group_drugs='class'"),
        ({}, {"group_drugs": "class"}, "group_drugs='ingredient'"),
    ],
)
def test_limestone_rejects_tensor_with_other_grouping(training, new, message):
    records = make_records("icd9")
    model = pk.Limestone(2, random_state=0).fit(pk.count_tensor(records, **training))
    tensor = pk.count_tensor(records, **new)
    for method in model.transform, model.membership, model.score, model.recurrence:
        with pytest.raises(pk.InputError, match=message):
            method(tensor)
    assert len(model.unseen(tensor))


def test_conversion_of_mimic_equals_grouping_of_records(get_public_data):
    records = pk.read(get_public_data("mimic-iv-demo"))
    grouped = pk.visit_sequences(records, group_diagnoses="ccs")
    model = baselines.Euclidean().fit(grouped, np.arange(len(grouped)) % 2)
    converted = model.transform(pk.visit_sequences(records, group_diagnoses=None))
    assert (converted != model.transform(grouped)).nnz == 0
