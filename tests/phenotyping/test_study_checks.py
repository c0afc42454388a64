from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.metrics import roc_auc_score

import phenokin as pk
from phenokin.phenotyping import study_checks as checks
from phenokin.phenotyping.tensors.count_tensor import CountTensor

SIZE = 600
FOLD = np.arange(300), np.arange(300, SIZE)


def build_predictions(labels, probabilities, **columns):
    table = pd.DataFrame({"label": labels, "probability": probabilities})
    return table.assign(**{"method": "a", "repeat": 0, "fold": 0, "cluster": table.index} | columns)


def compute_delong_parts(labels, scores):
    differences = scores[labels == 1, None] - scores[labels == 0]
    wins = (differences > 0) + (differences == 0) / 2
    return wins.mean(axis=1), wins.mean(axis=0)


@pytest.mark.parametrize("seed", range(3))
def test_auc_intervals_equal_naive_delong(seed):
    rng = np.random.default_rng(seed)
    labels = (rng.random(500) < 0.3).astype(int)
    first, second = (rng.normal(labels * effect).round(1) for effect in (1, 0.4))
    predictions = pd.concat(
        [build_predictions(labels, first), build_predictions(labels, second, method="b")],
        ignore_index=True,
    )
    parts = [compute_delong_parts(labels, scores) for scores in (first, second)]
    for reference, (cases, controls) in [
        (None, parts[0]),
        ("b", map(np.subtract, *parts, strict=True)),
    ]:
        estimate, _, high = checks.compute_auc_intervals(predictions, reference).loc["a"]
        variance = cases.var(ddof=1) / len(cases) + controls.var(ddof=1) / len(controls)
        assert estimate == pytest.approx(cases.mean())
        assert high - estimate == pytest.approx(1.96 * np.sqrt(variance), rel=0.01)


def test_auc_ignores_differences_between_folds():
    folds = np.arange(400) // 200
    labels = (np.arange(400) % 10 < np.where(folds, 7, 2)).astype(int)
    predictions = build_predictions(labels, 0.2 + folds / 2, fold=folds)
    assert roc_auc_score(labels, folds) > 0.7
    assert checks.compute_auc_intervals(predictions).loc["a", "estimate"] == 0.5
    assert np.isnan(checks.compute_calibration(predictions).loc["a", "slope"])


def test_auc_interval_does_not_narrow_for_copies_within_a_cluster():
    labels = np.arange(200) % 2
    predictions = build_predictions(labels, np.random.default_rng(0).normal(labels))
    repeated = pd.concat([predictions] * 4, ignore_index=True)
    pd.testing.assert_frame_equal(*map(checks.compute_auc_intervals, (predictions, repeated)))


@pytest.mark.parametrize(
    ("scale", "shift", "name", "expected"),
    [(1, 0, "slope", 1), (2, 0, "slope", 0.5), (1, -1, "intercept", 1)],
)
def test_calibration_recovers_planted_distortion(scale, shift, name, expected):
    rng = np.random.default_rng(0)
    log_odds = rng.normal(-1, 1, 20_000)
    labels = rng.binomial(1, special.expit(log_odds))
    predictions = build_predictions(labels, special.expit(scale * log_odds + shift))
    row = checks.compute_calibration(predictions).loc["a"]
    assert expected - 0.1 < row[f"{name}_low"] < expected < row[f"{name}_high"] < expected + 0.1


def build_study():
    """Return counts in which one of three phenotypes raises the risk, and totals say nothing."""
    rng = np.random.default_rng(0)
    phenotypes, counts = rng.integers(3, size=SIZE), np.zeros((SIZE, 3, 3))
    counts[np.arange(SIZE), phenotypes, phenotypes] = rng.poisson(3, SIZE) + 1
    labels = rng.binomial(1, np.where(phenotypes == 0, 0.7, 0.15)).astype(float)
    labels[::10] = np.nan
    return counts, pd.DataFrame({"age": rng.normal(60, 9, SIZE), "sex": np.nan}), labels


def predict(counts, covariates, labels):
    model = pk.Limestone(3, random_state=0)
    return checks.predict_held_out(model, CountTensor(counts), covariates, labels, [FOLD])


@pytest.fixture(scope="module")
def predictions():
    return predict(*build_study())


def test_checks_find_planted_effect_and_not_in_controls(predictions):
    auc = checks.compute_auc_intervals(predictions)
    assert (auc.loc[[checks.PHENOTYPES, checks.CODES, checks.TREES], "low"] > 0.7).all()
    controls = auc.loc[[checks.FLOOR, checks.PERMUTED_TENSOR, checks.PERMUTED_LABELS]]
    assert controls["estimate"].between(0.43, 0.57).all()
    assert set(predictions["row"]) == {row for row in FOLD[1] if row % 10}


def test_prediction_does_not_depend_on_other_test_patients(predictions):
    counts, covariates, labels = build_study()
    counts[400:], labels[400:] = counts[400:, ::-1] * 9, 1 - labels[400:]
    covariates.loc[400:, "age"] += 30
    changed = predict(counts, covariates, labels)
    is_compared = (predictions["row"] < 400) & ~predictions["method"].str.startswith("control")
    assert changed["probability"][is_compared].to_numpy() == pytest.approx(
        predictions["probability"][is_compared], abs=1e-3
    )


def test_permuted_labels_score_chance_where_matched_sets_differ_in_size():
    sets = np.repeat(np.arange(120), np.resize([2, 8], 120))
    labels = (np.diff(sets, prepend=-1) > 0) * 1.0
    covariates = pd.DataFrame({"age": np.bincount(sets)[sets]})
    model, tensor = pk.Limestone(1), CountTensor(np.ones((SIZE, 1, 1)))
    rows = checks.predict_held_out(model, tensor, covariates, labels, [FOLD], sets)
    auc = checks.compute_auc_intervals(rows)["estimate"]
    assert auc[checks.FLOOR] > 0.65
    assert auc[checks.PERMUTED_LABELS] == pytest.approx(0.5, abs=0.04)


def test_labels_of_dated_outcome_use_a_horizon_that_most_patients_reach():
    rows = [(1, 100, False), (1, 400, False), (0, 50, False), (0, 50, True), *[(0, 500, False)] * 4]
    values, days, has_died = (pd.Series(column) for column in zip(*rows, strict=True))
    outcome = SimpleNamespace(
        kind="time", values=values * 1.0, days=days, has_died=has_died, is_in_hospital=False
    )
    outcome.cohort = SimpleNamespace(index_dates=pd.Series(pd.Timestamp("2020-01-01"), days.index))
    labels, horizon_days = checks.build_labels(outcome)
    assert horizon_days == 365
    np.testing.assert_array_equal(labels, [1, 0, np.nan, 0, 0, 0, 0, 0])


def test_labels_of_dated_outcome_have_the_true_risk_among_late_index_dates():
    rng = np.random.default_rng(0)
    index_days, event_days = rng.integers(1826, size=20_000), rng.geometric(0.105 / 365, 20_000)
    dates = pd.Series(pd.to_datetime(index_days, unit="D"))
    outcome = SimpleNamespace(
        kind="time",
        values=pd.Series(event_days <= 1826 - index_days, dtype=float),
        days=pd.Series(np.minimum(event_days, 1826 - index_days), dtype=float),
        has_died=pd.Series(False, dates.index),
        is_in_hospital=False,
        cohort=SimpleNamespace(index_dates=dates),
    )
    labels, _ = checks.build_labels(outcome, 365)
    assert np.nanmean(labels[index_days > 1217]) == pytest.approx(0.1, abs=0.015)
