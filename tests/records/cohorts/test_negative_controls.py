"""A model must find nothing in a default cohort whose outcome is independent of the records."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict

import data_synth
import phenokin as pk
from phenokin.records.cohorts.base import PAPER_DESIGN

START = np.datetime64("2010-01-01")
BACKGROUND = np.array([f"{code}.0" for code in range(710, 730)])
DISEASES = {"first": ["428"], "second": ["250"]}


def simulate_records(seed, *, age_effect=0.0, signal=False, periods=False, patient_count=16_000):
    """Return records in which nothing before an onset depends on the disease, unless `signal`.

    Patients enroll and leave at different times and visit at different rates. Background codes
    drift with the calendar and with age. A third of each disease is prevalent. The first disease
    is coded at most visits and begins early in the period; the second is coded rarely, and later.
    """
    rng = np.random.default_rng(seed)
    starts = rng.integers(0, 2200, patient_count)
    lengths = rng.integers(200, 2200, patient_count)
    ages = rng.integers(20, 90, patient_count)
    visit_counts = 1 + rng.poisson(rng.gamma(3, 2, patient_count) * lengths / 365)
    patient = np.repeat(np.arange(patient_count), visit_counts)
    day = starts[patient] + rng.integers(0, lengths[patient] + 1)
    drift = day / 400 + ages[patient] / 12 + rng.normal(0, 2, len(day))
    code = BACKGROUND[drift.clip(0, len(BACKGROUND) - 1).astype(int)]

    first_share = 0.5 / (1 + np.exp(-age_effect * (ages - 65)))
    draw = rng.random(patient_count)
    has_first, has_second = draw < first_share, draw > 0.5
    onsets = starts + lengths * rng.beta(2, np.where(has_first, 3, 1.5)) * 0.9
    onsets[rng.random(patient_count) < 1 / 3] = -1
    is_after_onset = day >= onsets[patient]
    if signal:
        code[has_first[patient] & ~is_after_onset & (rng.random(len(day)) < 0.1)] = "786.0"
    rows = [pd.DataFrame({"patient_id": patient, "date": START + day, "code": code})]
    for disease_code, has_disease, rate in ("428.0", has_first, 0.9), ("250.00", has_second, 0.4):
        is_coded = has_disease[patient] & is_after_onset & (rng.random(len(day)) < rate)
        rows.append(rows[0][is_coded].assign(code=disease_code))
    patients = pd.DataFrame({"patient_id": range(patient_count), "birth_year": 2015 - ages})
    enrollment = patients[["patient_id"]].assign(
        start_date=START + starts, end_date=START + starts + lengths
    )
    return pk.Records(
        pd.concat(rows),
        patients=patients.assign(sex=rng.choice(["F", "M"], patient_count)),
        observation_periods=enrollment if periods else None,
    )


def build_cohort(function, records, **options):
    if function is pk.case_control:
        # The second disease is no part of this study.
        return function(records, ["428"], exclude_codes=["250"], **options)
    return function(records, DISEASES, **options)


def compute_auc(records, cohort):
    """Return the better cross-validated AUC of a regression and of boosted trees."""
    windows = [pk.visit_sequences(records, cohort, window_days=days) for days in (None, 730)]
    totals = np.column_stack([visits.n_visits for visits in windows])
    X = sparse.hstack([windows[0].counts(), totals]).tocsr().log1p().toarray()
    y = cohort.labels == cohort.labels.max()
    groups = np.arange(len(y)) if cohort.matched_sets is None else cohort.matched_sets
    models = LogisticRegression(alpha=10), HistGradientBoostingClassifier(max_iter=20, max_depth=3)
    options = {"cv": GroupKFold(3), "groups": groups, "method": "decision_function"}
    aucs = [roc_auc_score(y, cross_val_predict(model, X, y, **options)) for model in models]
    return max(aucs, key=lambda auc: abs(auc - 0.5))


both_functions = pytest.mark.parametrize("function", [pk.case_control, pk.disease_cohorts])


@pytest.fixture(scope="module", params=[False, True], ids=["record spans", "periods"])
def null_records(request):
    return simulate_records(0, periods=request.param)


@both_functions
def test_default_cohort_gives_chance_auc_where_paper_sampling_does_not(function, null_records):
    cohort = build_cohort(function, null_records)
    assert len(cohort) > 1500
    assert compute_auc(null_records, cohort) == pytest.approx(0.5, abs=0.03)
    assert compute_auc(null_records, build_cohort(function, null_records, **PAPER_DESIGN)) > 0.56


@both_functions
def test_default_cohort_keeps_planted_signal(function):
    records = simulate_records(1, signal=True, patient_count=5000)
    assert compute_auc(records, build_cohort(function, records)) > 0.75


@both_functions
def test_default_cohort_balances_age_where_paper_sampling_does_not(function):
    records = simulate_records(2, age_effect=0.15, patient_count=8000)

    def compute_age_difference(**options):
        cohort = build_cohort(function, records, **options)
        ages = cohort.index_dates.dt.year - records.patients.set_index("patient_id")["birth_year"]
        groups = ages.astype(float).groupby(cohort.labels)
        return abs(groups.mean().diff().iloc[1]) / np.sqrt(groups.var().mean())

    assert compute_age_difference() < 0.1
    assert compute_age_difference(**PAPER_DESIGN) > 0.3


def test_simulated_incomplete_observation_gives_chance_auc_for_random_outcome():
    tables = data_synth.simulate(12_000, incomplete_observation=True).tables
    rng = np.random.default_rng(0)
    visits = tables["diagnoses"].drop_duplicates(["patient_id", "date"])
    periods = tables["observation_periods"].set_index("patient_id").sample(frac=0.5, random_state=0)
    # Four in ten onsets precede enrollment.
    onsets = periods["start_date"] + (periods["end_date"] - periods["start_date"]) * rng.uniform(
        -0.6, 0.9, len(periods)
    )
    coded = visits[visits["date"] >= visits["patient_id"].map(onsets)].assign(code="042")
    records = pk.Records(**tables | {"diagnoses": pd.concat([tables["diagnoses"], coded])})

    def compute_tensor_auc(cohort):
        tensor = pk.count_tensor(records, cohort)
        X = sparse.hstack([tensor.marginal("diagnosis"), tensor.matrix.sum(axis=1)[:, None]])
        options = {"cv": GroupKFold(3), "groups": cohort.matched_sets}
        model = LogisticRegression(alpha=10)
        scores = cross_val_predict(
            model, X.tocsr().log1p(), cohort.labels, method="decision_function", **options
        )
        return roc_auc_score(cohort.labels, scores)

    assert compute_tensor_auc(pk.case_control(records, ["042"])) == pytest.approx(0.5, abs=0.03)
    assert compute_tensor_auc(pk.case_control(records, ["042"], **PAPER_DESIGN)) > 0.6
