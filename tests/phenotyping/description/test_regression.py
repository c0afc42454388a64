import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.discrete.conditional_models import ConditionalLogit
from statsmodels.discrete.discrete_model import Logit
from statsmodels.duration.hazard_regression import PHReg

import phenokin as pk
from phenokin.phenotyping.description.cox import CoxLikelihood
from phenokin.phenotyping.description.outcomes import Outcome
from phenokin.phenotyping.description.regression import estimate_associations


def estimate(is_member, values, covariates=None, days=None, sets=None, ids=None, kind="binary"):
    ids = pd.Index(np.arange(len(values)) if ids is None else ids)
    values = pd.Series(values, ids, float)
    cohort = pk.Cohort(values, values, matched_sets=None if sets is None else pd.Series(sets, ids))
    covariates = pd.DataFrame(covariates, ids)
    outcome = Outcome(
        kind=kind if days is None else "time",
        values=values,
        days=None if days is None else pd.Series(days, ids),
        has_died=None,
        cohort=cohort,
        covariates=covariates,
        attrition=pd.DataFrame(),
        description="",
        column="label",
        landmark_days=None,
    )
    return estimate_associations(pd.DataFrame({0: is_member}, ids), outcome, covariates).iloc[0]


@pytest.fixture
def sample():
    rng = np.random.default_rng(0)
    ages = rng.normal(size=300)
    is_member = rng.logistic(size=300) < ages
    return is_member, ages, rng.logistic(size=300) < is_member + ages - 1.8, rng


def assert_interval_equals(row, result):
    expected = np.exp([result.params[0], *result.conf_int()[0]])
    assert row[["estimate", "lower", "upper"]].tolist() == pytest.approx(expected, rel=2e-3)


@given(seed=st.integers(0, 1000), day_count=st.sampled_from([1, 3, 1000]))
def test_cox_likelihood_equals_statsmodels_with_ties(seed, day_count):
    rng = np.random.default_rng(seed)
    exog, params = rng.normal(size=(40, 3)), rng.normal(size=3)
    days, events = 1 + rng.integers(day_count, size=40), (rng.random(40) < 0.6).astype(float)
    model, peer = CoxLikelihood(events, exog, days), PHReg(days, exog, events, ties="efron")
    for name in "loglike", "score", "hessian":
        assert getattr(model, name)(params) == pytest.approx(getattr(peer, name)(params))
    assert model.score_obs(params).sum(axis=0) == pytest.approx(peer.score(params))


def test_odds_ratio_equals_plain_logistic_regression(sample):
    is_member, ages, events, _ = sample
    covariates = {"age": ages, "visits": 1, "copy": 2 * ages, "unknown": np.nan}
    row = estimate(is_member, events, covariates)
    assert_interval_equals(row, Logit(events, np.c_[is_member, ages, ages**0]).fit(disp=0))
    assert row["adjusted_for"] == "age"
    crude = pd.crosstab(is_member, events).to_numpy()
    expected = crude[0, 0] * crude[1, 1] / (crude[0, 1] * crude[1, 0])
    assert row["unadjusted"] == pytest.approx(expected, rel=1e-3)


def test_hazard_ratio_equals_plain_cox_regression(sample):
    is_member, ages, events, rng = sample
    days = rng.integers(1, 20, 300)
    row = estimate(is_member, events, {"age": ages}, days)
    assert_interval_equals(row, PHReg(days, np.c_[is_member, ages], events, ties="efron").fit())


@pytest.mark.parametrize("is_anchor_a_case", [True, False])
def test_matched_sets_give_conditional_logistic_regression(sample, is_anchor_a_case):
    is_member, ages, _, _ = sample
    sets = np.arange(300) // 5
    labels = (np.arange(300) % 5 == 0) == is_anchor_a_case
    row = estimate(is_member, labels, {"age": ages, "female": sets % 2}, sets=sets)
    peer = ConditionalLogit(labels.astype(int), np.c_[is_member, ages], groups=sets)
    assert row["measure"] == "conditional odds ratio"
    assert_interval_equals(row, peer.fit())


@pytest.mark.parametrize("kind", ["binary", "time", "continuous"])
def test_repeated_patients_do_not_narrow_the_interval(sample, kind):
    is_member, _, events, rng = sample
    days = rng.permutation(300) + 1 if kind == "time" else None
    once = estimate(is_member, events, days=days, kind=kind)
    rows = np.arange(300).repeat(4)
    days = None if days is None else days[rows]
    repeated = estimate(is_member[rows], events[rows], days=days, ids=rows, kind=kind)
    assert repeated["upper"] == pytest.approx(once["upper"], rel=0.05)


@pytest.mark.parametrize("days", [None, np.arange(200) % 7 + 1])
def test_separation_gives_a_finite_penalized_estimate(days):
    index = np.arange(200)
    row = estimate(index < 40, index >= 140, {"female": index % 2}, days)
    assert row["note"] == "penalized: sparse data"
    assert 0 < row["lower"] < row["estimate"] < row["upper"] < 1


def test_separation_by_a_covariate_leaves_the_estimate_of_the_other_stratum(sample):
    is_member, _, events, _ = sample
    is_female = np.arange(300) % 4 == 0
    row = estimate(is_member, events & ~is_female, {"female": is_female})
    expected = estimate(is_member[~is_female], events[~is_female])
    assert row["estimate"] == pytest.approx(expected["estimate"], rel=1e-2)


@pytest.mark.parametrize(
    ("member_count", "event_step", "covariate_count", "note"),
    [
        (10, 2, 0, "too few members"),
        (95, 2, 0, "too few other patients"),
        (50, 20, 0, "too little variation"),
        (50, 1, 0, "too little variation"),
        (50, 2, 50, "determined by the covariates"),
    ],
)
def test_estimate_is_withheld_with_a_reason(member_count, event_step, covariate_count, note):
    index = np.arange(100)
    covariates = {"female": index < covariate_count}
    row = estimate(index < member_count, index % event_step == 0, covariates)
    assert note in row["note"]
    assert row[["estimate", "p_value"]].isna().all()
    assert row["members"] == member_count
