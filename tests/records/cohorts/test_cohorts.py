import pickle

import numpy as np
import pandas as pd
import pytest

from phenokin.errors import InputError
from phenokin.records import EmptyCohortError, Records, case_control, cohort_at, disease_cohorts
from phenokin.records.cohorts.base import PAPER_DESIGN
from phenokin.records.io.database import open_connection

START = pd.Timestamp("2015-01-01")
DISEASES = {"diabetes": ["250"], "copd": ["496"]}


def make_table(rows, columns="patient_id date code"):
    frame = pd.DataFrame(rows, columns=columns.split())
    return frame.assign(date=START + pd.to_timedelta(frame["date"], "D"))


def get_index_days(cohort):
    return (cohort.index_dates - START).dt.days.to_dict()


@pytest.fixture(scope="module")
def clinic():
    rng = np.random.default_rng(0)
    n, rows = 600, 5000
    ids = np.arange(n).astype(str)
    codes = rng.choice(
        ["401.9", "272.4", "428.0", "250.00", "496"], rows, p=[0.6, 0.23, 0.05, 0.07, 0.05]
    )
    visits = zip(rng.choice(ids, rows), rng.integers(0, 1500, rows), codes, strict=True)
    patients = {
        "patient_id": ids,
        "sex": rng.choice(["F", "M", None], n),
        "birth_year": rng.integers(1940, 1955, n),
        "clinic": rng.choice(["north", "south"], n),
    }
    return {"diagnoses": make_table(list(visits)), "patients": pd.DataFrame(patients)}


def test_case_control_applies_case_definition():
    diagnoses = [
        ("two dates", 10, "428.0", "inpatient"),
        ("two dates", 20, "I50.9", "outpatient"),
        ("two dates", 30, "428.22", "Office visit"),
        ("one date", 10, "428.0", "outpatient"),
        ("one date", 10, "428.1", "outpatient"),
        ("in hospital", 10, "428.0", "inpatient"),
        ("in hospital", 20, "428.0", "inpatient"),
        ("treated", 10, "428.0", "outpatient"),
        ("control", 0, "401.9", "outpatient"),
        ("control", 99, "401.9", "outpatient"),
        ("gone", 0, "401.9", "outpatient"),
    ]
    orders = [("treated", day, "furosemide", "428.0") for day in (5, 40)]
    orders += [("one date", 10, "furosemide", "428.0")] * 2
    records = Records(
        make_table(diagnoses, "patient_id date code setting"),
        make_table(orders, "patient_id date drug diagnosis"),
    )
    cohort = case_control(records, **PAPER_DESIGN)
    assert cohort.labels.to_dict() == {"two dates": 1, "treated": 1, "control": 0}
    assert get_index_days(cohort) | {"control": None} == {
        "two dates": 10,
        "treated": 5,
        "control": None,
    }
    assert cohort.attrition[["left_out", "remaining"]].to_numpy().tolist() == [
        [0, 6],
        [2, 4],
        [0, 4],
        [1, 3],
    ]
    assert case_control(records, outpatient_only=False, **PAPER_DESIGN).labels["in hospital"] == 1


def test_paper_sampling_equals_naive_search(clinic):
    visits, patients = clinic["diagnoses"], clinic["patients"].fillna("?").set_index("patient_id")
    failure = visits[visits["code"] == "428.0"].groupby("patient_id")["date"]
    onsets = failure.min()[failure.nunique() >= 2]
    patients = patients.join(visits.groupby("patient_id")["date"].agg(["min", "max"]))
    others = patients.drop(failure.min().index)
    allowed = set()
    for case, date in onsets.items():
        row = patients.loc[case]
        is_match = (others["sex"] == row["sex"]) & (others["clinic"] == row["clinic"])
        is_match &= (date.year - others["birth_year"]) // 5 == (date.year - row["birth_year"]) // 5
        is_match &= (others["min"] <= date) & (date <= others["max"])
        allowed |= {(control, date) for control in others.index[is_match]}

    records = Records(**clinic)
    sizes = {}
    for n_controls in (1, 1000):
        cohort = case_control(records, ["428"], n_controls=n_controls, **PAPER_DESIGN)
        assert cohort.index_dates[cohort.labels == 1].to_dict() == onsets.to_dict()
        controls = cohort.index_dates[cohort.labels == 0]
        assert controls.index.is_unique
        assert set(controls.items()) <= allowed
        sizes[n_controls] = len(controls)
    assert len(onsets) / 2 < sizes[1] <= len(onsets)
    assert sizes[1000] == len({control for control, _ in allowed})


def test_case_control_finds_controls_when_few_are_observed():
    rows = [("case", 0, "401.9"), ("case", 50, "428.0"), ("case", 60, "428.0")]
    rows += [(f"p{n}", day, "401.9") for n in range(900) for day in (0, 99 if n < 12 else 1)]
    assert case_control(Records(make_table(rows))).labels.value_counts().to_dict() == {0: 10, 1: 1}


def test_case_control_depends_only_on_seed(clinic):
    def draw_index_dates(tables, seed):
        return case_control(
            Records(**tables), n_controls=2, random_state=seed, **PAPER_DESIGN
        ).index_dates

    first = draw_index_dates(clinic, 1)
    shuffled = {name: frame.sample(frac=1, random_state=0) for name, frame in clinic.items()}
    with open_connection() as connection:
        connection.execute("SET threads = 1")
        try:
            pd.testing.assert_series_equal(draw_index_dates(shuffled, 1), first)
        finally:
            connection.execute("RESET threads")
    assert not draw_index_dates(clinic, 2).equals(first)
    matched = (case_control(Records(**tables)).matched_sets for tables in (clinic, shuffled))
    pd.testing.assert_series_equal(*matched)


@pytest.mark.parametrize(
    ("min_qualifying", "within", "history", "washout"), [(1, 0, 0, 0), (2, 365, 2, 90)]
)
def test_disease_cohorts_equal_naive_search(clinic, min_qualifying, within, history, washout):
    expected = {}
    for patient, row in clinic["diagnoses"].groupby("patient_id"):
        dates = {
            name: sorted(set(row["date"][row["code"].str[:3] == code]))
            for name, [code] in DISEASES.items()
        }
        found = [(name, code_dates) for name, code_dates in dates.items() if code_dates]
        if len(found) == 1:
            [(name, code_dates)] = found
            close = any(
                (b - a).days <= within
                for a, b in zip(code_dates, code_dates[min_qualifying - 1 :], strict=False)
            )
            earlier = row["date"][row["date"] < code_dates[0] - pd.Timedelta(days=washout)]
            if close and earlier.nunique() >= history:
                expected[patient] = (name, code_dates[0])
    cohort = disease_cohorts(
        Records(**clinic),
        DISEASES,
        min_qualifying=min_qualifying,
        within_days=within,
        min_history=history,
        washout_days=washout,
        **PAPER_DESIGN,
    )
    assert {id_: (name, cohort.index_dates[id_]) for id_, name in cohort.labels.items()} == expected
    assert cohort.attrition["left_out"].sum() + len(cohort) == 600


def test_disease_cohorts_count_qualifying_visits_at_boundaries():
    rows = [
        (patient, day, "250.00", None)
        for patient, last in [("in", 365), ("out", 366)]
        for day in (0, 9, last)
    ]
    rows += [("same day", 0, "250.00", visit) for visit in "abc"]
    rows += [
        (patient, day, "250.00", str(day))
        for patient in ("by order", "order at visit")
        for day in (0, 9)
    ]
    orders = [("by order", 20, "metformin", "250.00"), ("order at visit", 9, "metformin", "250.00")]
    records = Records(
        make_table(rows, "patient_id date code visit_id"),
        make_table(orders, "patient_id date drug diagnosis"),
    )
    cohort = disease_cohorts(records, {"diabetes": "250"}, min_history=0, **PAPER_DESIGN)
    assert set(cohort.labels.index) == {"in", "same day", "by order"}


def test_default_diseases_cover_both_icd_versions():
    codes = {"a": "E11.9", "b": "278.01", "c": "J44.9", "d": "250.00", "fall": "E888.9"}
    records = Records(make_table([(patient, 0, code) for patient, code in codes.items()]))
    cohort = disease_cohorts(records, min_qualifying=1, min_history=0)
    assert cohort.labels.to_dict() == {
        "a": "diabetes",
        "b": "obesity",
        "c": "copd",
        "d": "diabetes",
    }
    assert cohort.unmatched == ()


def test_case_control_reports_unmatched_code(clinic):
    with pytest.warns(UserWarning, match="matches I50"):
        assert case_control(Records(**clinic), ["428", "I50"]).unmatched == ("I50",)


def test_empty_cohort_error_separates_reason_from_counts(clinic):
    records = Records(**clinic)
    for rule, message in [
        (lambda: case_control(records, ["C50"]), "case_control: codes"),
        (
            lambda: disease_cohorts(records, DISEASES | {"gout": ["274"]}, min_qualifying=1),
            "'gout'",
        ),
    ]:
        with pytest.raises(EmptyCohortError, match=message) as caught:
            rule()
        error = pickle.loads(pickle.dumps(caught.value))
        assert error.attrition["remaining"][0] == 600
        assert "600" in str(error)
        assert "600" not in error.reason


def make_labeled_records(labels, **columns):
    patients = pd.DataFrame({"patient_id": list("abcd"), "label": labels} | columns)
    return Records(make_table([(patient, 0, "401.9") for patient in "abcd"]), patients=patients)


@pytest.mark.parametrize(
    "labels", [[1, 1, 0, None], ["Yes", "Yes", "No", None], ["ill", "ill", "control", None]]
)
def test_case_control_uses_provided_labels(labels):
    cohort = case_control(make_labeled_records(labels, index_date="2016-01-01"))
    assert cohort.labels.to_dict() == {"a": 1, "b": 1, "c": 0}
    assert set(get_index_days(cohort).values()) == {365}


def test_provided_labels_support_case_label_and_several_classes():
    records = make_labeled_records(["x", "x", "x", "y"], index_date="2016-01-01")
    assert case_control(records, case_label="X").labels.tolist() == [1, 1, 1, 0]
    cohort = disease_cohorts(
        make_labeled_records(["COPD", "b", "c", "c"], index_date=["2016-01-01"] * 3 + [None])
    )
    assert cohort.labels.tolist() == ["COPD", "b", "c"]
    assert "icd9:496" in cohort.codes


def test_cohort_at_copies_codes_and_washout(clinic):
    records = Records(**clinic)
    training = case_control(records, washout_days=30)
    cohort = cohort_at(records, "2015-01-11", like=training)
    assert (cohort.codes, cohort.washout_days) == (training.codes, 30)
    assert len(cohort) == 600
    assert cohort.labels.isna().all()
    assert set(get_index_days(cohort).values()) == {10}


@pytest.mark.parametrize(
    ("rule", "name", "value"),
    [
        (case_control, "codes", [428.0]),
        (case_control, "codes", [""]),
        (case_control, "n_controls", 0),
        (case_control, "washout_days", -1),
        (disease_cohorts, "cohorts", ["250"]),
        (disease_cohorts, "min_qualifying", 1.5),
        (cohort_at, "date", "03/04/2020"),
    ],
)
def test_cohort_functions_name_invalid_argument(clinic, rule, name, value):
    with pytest.raises(InputError, match=f"`{rule.__name__}: {name}`"):
        rule(Records(clinic["diagnoses"].head(1)), **{name: value})
