from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline

import phenokin as pk
from phenokin.phenotyping.tensors.builder import rebuild_tensor
from phenokin.phenotyping.tensors.indications import em, kernels
from phenokin.phenotyping.tensors.indications.candidates import build_candidates

INDEX = pd.Timestamp("2020-01-01")
TREATMENTS = {"I10": "Lisinopril", "E119": "Metformin", "J45909": "Albuterol", "E039": "x"}
CODE_OF_DRUG = {drug: code for code, drug in TREATMENTS.items()}


def make_records(diagnoses, orders):
    """Rows are (patient, day, code[, visit, setting]) and (patient, day, drug[, visit, link])."""
    tables = []
    for rows, names in (diagnoses, "code visit_id setting"), (orders, "drug visit_id diagnosis"):
        columns = ["patient_id", "date", *names.split()]
        frame = pd.DataFrame([(*row, None, None)[:5] for row in rows], columns=columns)
        dates = INDEX + pd.to_timedelta(frame["date"], "D")
        tables.append(frame.assign(date=dates, patient_id=frame["patient_id"].astype(str)))
    return pk.Records(*tables)


def make_clinic(patient_count=300, seed=0):
    """One visit each, on day -100, with two diagnoses that are treated with probability 0.8."""
    rng = np.random.default_rng(seed)
    diagnoses, orders = [], []
    for patient in range(patient_count):
        for code in rng.choice(list(TREATMENTS), 2, replace=False):
            diagnoses.append((patient, -100, code))
            orders += [(patient, -100, TREATMENTS[code])] * (rng.random() < 0.8)
    return diagnoses, orders


def make_cohort(patient_count=300, **rules):
    ids = pd.RangeIndex(patient_count).astype(str)
    return pk.Cohort(pd.Series(np.arange(patient_count) % 2, ids), pd.Series(INDEX, ids), **rules)


def count(records, cohort=None, **options):
    return pk.count_tensor(records, cohort, **{"group_diagnoses": None} | options)


def get_cells(tensor):
    return tensor.to_frame().set_index(["patient_id", "diagnosis", "medication"])["count"]


def get_drug_shares(tensor, drug):
    counts = get_cells(tensor).xs(drug, level="medication").groupby("diagnosis").sum()
    return counts / counts.sum()


def assert_same_cells(first, second):
    pd.testing.assert_series_equal(get_cells(first), get_cells(second), check_dtype=False)


def test_indications_recover_planted_treatments_and_report_the_background():
    diagnoses, orders = make_clinic()
    vitamins = [(patient, -100, "Biotin") for patient in range(0, 300, 2)]
    tensor = count(make_records(diagnoses, orders + vitamins))
    table = tensor.indications.indications_
    assert dict(zip(table["drug"], table["diagnosis"], strict=True)) == CODE_OF_DRUG
    assert table["order_count"].sum() == pytest.approx(len(orders))
    assert table["diagnosis_name"].str.contains("hypertension").any()
    assert tensor.orders_unexplained == tensor.orders_left_out == len(vitamins)


def test_indications_give_orders_to_a_diagnosis_that_everyone_has():
    diagnoses, orders = make_clinic()
    diagnoses += [(patient, -100, "G20") for patient in range(300)]
    orders += [(patient, -100, "Levodopa") for patient in range(250)]
    tensor = count(make_records(diagnoses, orders))
    assert get_drug_shares(tensor, "Levodopa")["G20"] > 0.95
    assert tensor.orders_unexplained == 0


def test_shares_are_the_posterior_where_two_diagnoses_have_one_drug():
    rows = [("I10", 0.6)] * 1000 + [("N189", 0.2)] * 1000 + [("I10 N189", 0.8)] * 500
    rows += [("J00", 0)] * 1000
    order_counts = np.random.default_rng(0).poisson([rate for _, rate in rows])
    diagnoses = [(i, 0, code) for i, (codes, _) in enumerate(rows) for code in codes.split()]
    orders = [(i, 0, "x") for i in np.repeat(np.arange(len(rows)), order_counts)]
    cells = get_cells(count(make_records(diagnoses, orders))).unstack("diagnosis").dropna()
    expected = 1 / (1 + (0.2 / 0.6) ** em.SHARE_EXPONENT)
    assert cells["I10"].sum() / cells.sum().sum() == pytest.approx(expected, abs=0.04)


def test_links_decide_between_diagnoses_that_always_occur_together():
    diagnoses = [(patient, 0, code) for patient in range(60) for code in ("I10", "N189")]
    orders = [(patient, 0, "x", None, "N189" if patient < 20 else None) for patient in range(60)]
    records = make_records(diagnoses, orders)
    assert get_drug_shares(count(records), "x").to_dict() == {"N189": 1}
    assert get_drug_shares(count(records, pairing="inferred"), "x").tolist() == [0.5, 0.5]
    assert count(records, pairing="linked").indications is None


def test_refills_go_to_earlier_diagnoses_and_prefer_recent_ones():
    rng = np.random.default_rng(0)
    diagnoses, orders = make_clinic()
    orders += [(patient, day + rng.integers(20, 90), drug) for patient, day, drug in orders]
    for patient in range(300, 400):
        recent, old = rng.permutation(["M545", "M179"])
        diagnoses += [(patient, -900, old), (patient, -20, recent), (patient, 0, "J00")]
        orders += [(patient, -10, "Naproxen"), (patient, -1000, "too early")]
    tensor = count(make_records(diagnoses, orders))
    cells = get_cells(tensor)
    assert tensor.orders_unexplained == 100
    assert get_drug_shares(tensor, "Metformin").to_dict() == {"E119": 1}
    is_recent = {str(p): day == -20 for p, day, code in diagnoses if code == "M545"}
    shares = (
        cells[:, "M545", "Naproxen"].groupby(is_recent).sum() / pd.Series(is_recent).value_counts()
    )
    assert shares[True] > shares[False] + 0.1
    assert tensor.indications.decay_["no_visit"].is_monotonic_decreasing


def test_refills_of_a_single_patient_are_counted():
    orders = [("p", day, "Metformin") for day in (0, 30, 60, 400)]
    assert get_cells(count(make_records([("p", 0, "E11.9")], orders))).tolist() == [4]


def test_repeats_count_once_in_a_stay_and_each_time_elsewhere():
    diagnoses = [("ward", 3, "I10", "a", "inpatient"), ("clinic", 0, "I10", "b", "outpatient")]
    orders = [("ward", day, "x", "a") for day in range(3)] + [("clinic", 0, "x", "b")] * 2
    tensor = count(make_records(diagnoses, orders))
    assert get_cells(tensor).droplevel([1, 2]).to_dict() == {"clinic": 2, "ward": 1}
    assert (tensor.orders_left_out, tensor.orders_unexplained) == (2, 0)


def test_unseen_codes_borrow_from_the_class_and_the_group():
    model = pk.IndicationModel().fit(make_records(*make_clinic()), group_diagnoses=None)
    diagnoses = [("p", 0, code) for code in ("I10", "J45.20", "Q90.9")] + [("q", 0, "Q90.9")]
    orders = [("p", 0, "ramipril"), ("p", 0, "albuterol"), ("q", 0, "unknown")]
    tensor = count(make_records(diagnoses, orders), indications=model)
    assert tensor.indications is model
    assert get_cells(tensor).to_dict() == {
        ("p", "I10", "Ramipril"): 1,
        ("p", "J4520", "Albuterol"): 1,
        ("q", "Q909", "unknown"): 1,
    }


PATIENT, VISIT = st.sampled_from("pq"), st.sampled_from([None, "a", "b"])
DAY, CODE = st.sampled_from([-400, -40, -8, -1]), st.sampled_from(list(TREATMENTS))


@settings(max_examples=15)
@given(
    st.lists(st.tuples(PATIENT, DAY, CODE, VISIT), min_size=3, max_size=12),
    st.lists(st.tuples(PATIENT, DAY, st.sampled_from("xy"), VISIT), min_size=3, max_size=12),
)
def test_candidates_equal_a_naive_listing_and_each_order_counts_once(diagnoses, orders):
    diagnoses, orders = [*diagnoses, ("r", 0, "I10", None)], [*orders, ("r", 0, "z", None)]
    expected = Counter()
    for patient, order_day, _, visit in orders:
        rows = [row for row in diagnoses + orders if row[0] == patient]
        day = min(row[1] for row in rows if row[3] == visit) if visit else order_day
        rows = [row[1:] for row in diagnoses if row[0] == patient]
        own = {code for d, code, v in rows if (v == visit if v and visit else d == day)}
        expected.update((code, 0) for code in own)
        for code in {code for d, code, _ in rows if d <= day} - own:
            lag = min(day - d for d, other, _ in rows if other == code and d <= day)
            lag_index = np.searchsorted(kernels.LAG_LIMITS, lag)
            expected[code, 1 + lag_index + kernels.LAG_COUNT * (not own)] += 1

    tensor = count(make_records(diagnoses, orders))
    evidence = tensor.evidence.load_sample()
    candidates = build_candidates(evidence, ~evidence.contexts["is_revealing"])
    pointers, indices, slots = candidates.by_context
    assert expected == Counter(
        (evidence.parents.index[indices[index]], slots[index])
        for context in candidates.orders[1]
        for index in range(pointers[context], pointers[context + 1] - 1)
    )
    totals = get_cells(tensor).groupby(["patient_id", "medication"]).sum()
    assert np.allclose(totals, totals.round())
    assert totals.sum() + tensor.orders_unexplained == pytest.approx(len(orders))


def test_sampled_iterations_agree_with_full_ones(monkeypatch):
    records = make_records(*make_clinic())
    expected = count(records)
    monkeypatch.setattr(em, "MAX_UNSAMPLED_ORDERS", 0)
    monkeypatch.setattr(em, "MIN_SAMPLE_SIZE", 30)
    assert_same_cells(count(records), expected)


def make_ambiguous_clinic():
    """Add a drug for two diagnoses, whose fractional shares change with any change of the rates."""
    diagnoses, orders = make_clinic()
    return diagnoses, orders + [(p, day, "y") for p, day, code in diagnoses if code < "I"]


def test_tensor_does_not_change_with_the_outcome_its_treatment_or_the_future():
    diagnoses, orders = make_ambiguous_clinic()
    cohort = make_cohort(codes=("I50",))
    expected = count(make_records(diagnoses, orders), cohort)
    assert expected.matrix.dtype == float
    for case in range(1, 300, 2):
        diagnoses += [(case, -60, "I50.9"), (case, 0, "I10"), (case, 9, "N18.9")]
        # At the visit, as a refill with no visit, and after the index date.
        orders += [(case, -60, "Carvedilol"), (case, -30, "Furosemide"), (case, 9, "y")]
    records = make_records(diagnoses, orders)
    assert "Furosemide" in count(records, make_cohort()).axes["medication"]
    assert_same_cells(count(records, cohort), expected)
    with pytest.warns(UserWarning, match="could reveal their outcomes"):
        tensor = count(records, cohort, indications=pk.IndicationModel().fit(records))
    assert_same_cells(tensor, expected)

    elsewhere = make_records([*diagnoses, ("new", 0, "I10")], orders)
    model = pk.IndicationModel().fit(elsewhere, group_diagnoses=None)
    tensor = count(records, cohort, indications=model)
    assert tensor.indications is model
    assert all(tensor.axes[mode].equals(names) for mode, names in expected.axes.items())


def test_hidden_outcome_is_at_chance_where_each_patient_has_one_visit():
    diagnoses, orders = make_clinic(1000)
    diagnoses += [(case, -100, "I50.9") for case in range(1, 1000, 2)]
    orders += [(case, -100, "Furosemide") for case in range(1, 1000, 2)]
    records, scores = make_records(diagnoses, orders), []
    for codes in (), ("I50",):
        features, labels = count(records, make_cohort(1000, codes=codes)).matrix, np.arange(500) % 2
        classifier = LogisticRegression().fit(features[:500], labels)
        scores.append(roc_auc_score(labels, classifier.decision_function(features[500:])))
    assert scores == [1, pytest.approx(0.5, abs=0.07)]


def test_refit_equals_a_fit_on_the_training_patients_alone():
    diagnoses, orders = make_ambiguous_clinic()
    records = make_records(diagnoses, [*orders, (250, -100, "only in test")])
    tensor = count(records, make_cohort(), coupled=["diagnoses"])
    refitted, training = tensor.refit_indications(np.arange(150)), count(records, make_cohort(150))
    assert_same_cells(refitted[:150].with_coupled({}), training)
    assert not np.isclose(tensor[:150].matrix.data.var(), training.matrix.data.var())
    assert "only in test" not in refitted.indications.ingredients_.index
    assert_same_cells(rebuild_tensor(refitted.settings, records, make_cohort()), refitted)
    reversed_rows = tensor[::-1].refit_indications(np.arange(150, 300))
    assert_same_cells(reversed_rows[::-1], refitted)


def test_pipeline_fits_indications_within_each_fold():
    cohort = make_cohort()
    tensor = count(make_records(*make_clinic()), cohort)
    pipeline = make_pipeline(
        pk.IndicationModel(), pk.Limestone(4, random_state=0), LogisticRegression()
    )
    folds = cross_validate(pipeline, tensor, cohort.labels, cv=2, return_estimator=True)
    totals = [fitted[0].ingredients_["order_count"].sum() for fitted in folds["estimator"]]
    assert sum(totals) == pytest.approx(tensor.matrix.sum())


def test_mask_withholds_small_groups_and_still_applies():
    diagnoses, orders = make_clinic()
    diagnoses += [(patient, -100, "Q90.9") for patient in range(10)]
    # Many orders, but of ten patients.
    orders += [(p, -100, drug) for p in range(10) for drug in ("secret", "Lisinopril")] * 9
    records = make_records(diagnoses, orders)
    model = count(records).indications
    masked = model.mask()
    for fitted, is_listed in (model, True), (masked, False):
        text = str(
            [v.to_csv() if isinstance(v, pd.DataFrame) else v for v in vars(fitted).values()]
        )
        assert ("secret" in text, "Q909" in text) == (is_listed, is_listed)
    for table in masked.pairs_, masked.ingredients_, masked.diagnoses_, masked.indications_:
        counts = table.select_dtypes("number").drop(columns="probability", errors="ignore")
        assert ((counts % 5 == 0) & ((counts == 0) | (counts > 10))).all(axis=None)
    assert get_drug_shares(count(records, indications=masked), "Metformin").to_dict() == {"E119": 1}


def test_indication_model_rejects_bad_arguments():
    records = make_records([("p", 0, "I10")], [("p", 0, "x", None, "I10")])
    for call, message in [
        (lambda: pk.IndicationModel(min_ratio=2).fit(records), "min_ratio"),
        (lambda: pk.IndicationModel().fit("extract/"), "not str"),
        (lambda: pk.IndicationModel().fit(count(records)), "orders were inferred"),
        (lambda: count(records, indications="auto"), "an IndicationModel"),
        (lambda: count(records, indications=pk.IndicationModel(), pairing="linked"), "no effect"),
        (lambda: count(make_records([("p", 9, "I10")], [("p", 0, "x")])), "tensor is empty"),
    ]:
        with pytest.raises(pk.InputError, match=message):
            call()


def test_hidden_links_of_the_surveys_are_recovered(get_public_data):
    for name, options, target in [
        ("nhanes", {}, 0.9),
        ("meps-2018", {"group_diagnoses": None, "group_drugs": None}, 0.8),
    ]:
        records = pk.read(get_public_data(name))
        cells = get_cells(pk.count_tensor(records, pairing="inferred", **options))
        is_true = cells.index.isin(get_cells(pk.count_tensor(records, **options)).index)
        assert cells[is_true].sum() / cells.sum() >= target
