import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import phenokin as pk
from phenokin.errors import InputError
from phenokin.phenotyping.description import analyze_phenotypes
from phenokin.report.masking import Mask
from phenokin.report.survival import get_masked_curves, plot_survival
from tests.support import planted_outcomes as planted

DRAW_COUNT = 20


@pytest.fixture(scope="module")
def fitted():
    """Phenotype 0 doubles the risk of each outcome; the others follow amount of care alone."""
    study, rng = planted.make_planted_study(1500, seed=1), np.random.default_rng(2)
    risks = study.compute_log_risks(np.log(2))
    columns = {
        f"draw_{index}": planted.draw_event_dates(risks, rng)
        if index % 2
        else (rng.logistic(size=1500) < risks - 2).astype(int)
        for index in range(DRAW_COUNT)
    }
    records = study.build_records(
        study.build_periods(rng.integers(30, planted.LAST_DAY, 1500)),
        **columns,
        admittedNextYear=rng.choice(["yes", "no", None], 1500),
        cost_next_year=5 * study.members[:, 0] + study.visit_counts + rng.normal(size=1500),
        bmi=np.where(np.arange(1500) % 9, 25 + 5 * study.members[:, 1], np.nan),
        region=rng.choice(["north", "south", "east"], 1500),
        mrn=np.arange(1500),
    )
    cohort = pk.select_cohort(records, ["E11"], window_end_days=planted.WINDOW_END_DAY)
    return study, records, cohort, *planted.fit_planted_model(records, cohort)


@pytest.fixture(scope="module")
def analysis(fitted):
    _, records, cohort, model, _ = fitted
    outcomes = [f"draw_{index}" for index in range(DRAW_COUNT)]
    return analyze_phenotypes(model, records, cohort, outcomes=outcomes)


def test_intervals_cover_planted_and_null_effects_that_care_confounds(fitted, analysis):
    rows = analysis.associations
    has_effect = rows["phenotype"] == fitted[-1][0]
    assert rows["lower"].le(2)[has_effect].mul(rows["upper"].ge(2)[has_effect]).mean() >= 0.85
    null_rows = rows[~has_effect]
    assert (null_rows["lower"].le(1) & null_rows["upper"].ge(1)).mean() >= 0.88
    assert null_rows["unadjusted"].median() > 1.4
    assert (rows["upper"] / rows["lower"]).median() < 2.2
    assert rows["q_value"].tolist() == pytest.approx(stats.false_discovery_control(rows["p_value"]))


def test_table_describes_the_planted_members(fitted, analysis):
    study, *_, phenotypes = fitted
    row, members = analysis.table.loc[phenotypes[1]], study.patients[study.members[:, 1]]
    assert row["patients"] == len(members)
    assert row["age_mean"] == pytest.approx(2015 - members["birth_year"].mean())
    assert row["female_share"] == pytest.approx(members["sex"].eq("F").mean())
    assert row["visits_mean"] == pytest.approx(study.visit_counts[members.index].mean())
    assert (row["bmi_mean"], row["bmi_sd"]) == (30, 0)
    assert row.filter(like="region=").sum() == pytest.approx(1)


def test_outcome_columns_are_never_traits_or_covariates(fitted, analysis):
    _, records, cohort, model, _ = fitted
    expected = {"age", "female", "visits", "diagnoses", "orders", "bmi", "region"}
    assert set(analysis.traits["trait"]) == expected
    assert analysis.skipped_columns["cost_next_year"] == "named like an outcome"
    for parameter in "traits", "adjust_for":
        with pytest.raises(InputError, match=f"{parameter}` holds 'draw_0', which is an outcome"):
            pk.describe_phenotypes(
                model, records, cohort, outcomes="draw_0", **{parameter: ["draw_0"]}
            )


def test_default_outcomes_are_the_columns_named_like_one(fitted):
    _, records, _, model, _ = fitted
    assert list(analyze_phenotypes(model, records).outcomes) == ["admittedNextYear"]
    assert pk.describe_phenotypes(model, records, outcomes=[]).filter(like="q_value").empty


def test_default_cohort_repeats_the_selection_of_the_model(fitted):
    records = fitted[1]
    cohort = pk.select_cohort(records, ["E11"], min_age=60, window_end_days=100)
    model = pk.Limestone(3, random_state=0).fit(pk.count_tensor(records, cohort))
    result = analyze_phenotypes(model, records, outcomes=[])
    assert len(result.members) == len(cohort) < records.n_patients
    assert result.table.equals(pk.describe_phenotypes(model, records, cohort, outcomes=[]))


def test_quantity_gives_an_adjusted_mean_difference(fitted):
    _, records, cohort, model, phenotypes = fitted
    outcomes, adjust_for = {"cost": "cost_next_year"}, ["region", "bmi"]
    table = pk.describe_phenotypes(model, records, cohort, outcomes=outcomes, adjust_for=adjust_for)
    assert table.loc[phenotypes[0], "cost_mean_difference"] == pytest.approx(5, abs=0.3)


def test_landmark_removes_immortal_time_bias():
    """Deaths are independent of everything, but only survivors can acquire a phenotype late."""
    study, rng = planted.make_planted_study(1500, seed=3, prevalence=0.6), np.random.default_rng(4)
    death_dates = planted.draw_event_dates(np.zeros(1500), rng, daily_rate=1.5e-3)
    orders = study.medications
    orders["date"] += pd.to_timedelta(rng.integers(0, 900, len(orders)), unit="D")
    is_posthumous = orders["date"].to_numpy() > death_dates[orders["patient_id"].astype(int)]
    study.medications = orders[~is_posthumous.to_numpy()]
    periods = study.build_periods(planted.LAST_DAY)
    records = study.build_records(periods, death_date=death_dates, died=death_dates.notna() * 1)
    cohort = pk.select_cohort(records, ["E11"])
    result = analyze_phenotypes(planted.fit_planted_model(records, cohort)[0], records, cohort)
    estimates = result.associations.set_index("outcome")["unadjusted"]
    assert estimates["death"].between(0.75, 1.33).all()
    assert (estimates["died"] < 0.6).all()  # The undated column shows the bias.
    assert result.outcomes["death"].cohort.window == (0, 180)


def test_curves_equal_the_product_limit_estimate(analysis):
    outcome = analysis.outcomes["draw_1"]
    rows = analysis.members[0] & outcome.values.notna()
    days = stats.CensoredData.right_censored(outcome.days[rows], outcome.values[rows] == 0)
    curve = analysis.curves.query("outcome == 'draw_1' and phenotype == 0 and group == 'members'")
    np.testing.assert_allclose(
        curve["risk"], stats.ecdf(days).cdf.evaluate(curve["day"]), atol=1e-9
    )
    assert not (curve["lower"] > curve["risk"]).any()


def test_masked_curves_have_no_step_or_risk_set_under_eleven(analysis):
    for (outcome, phenotype, group), exact in analysis.curves.groupby(
        ["outcome", "phenotype", "group"]
    ):
        shown = get_masked_curves(analysis, outcome, phenotype, Mask(active=True))
        shown = shown[shown["group"] == group]
        exact = exact.set_index("day").reindex(shown["day"], method="ffill")
        assert len(shown) >= 2
        assert exact["events"].diff()[shown["risk"].diff().to_numpy() > 0].min() >= 11
        assert exact["remaining"].min() >= 11
        counts = shown["risk"].to_numpy() * Mask(active=True).values(exact["remaining"].iloc[0])
        assert np.allclose(counts, 5 * np.round(counts / 5))
        assert not ((np.diff(counts) > 0) & (np.diff(counts) < 11)).any()


@pytest.mark.parametrize(("is_masked", "line_count"), [(True, 0), (False, 2)])
def test_plot_withholds_a_curve_of_few_events(fitted, is_masked, line_count):
    _, records, cohort, model, _ = fitted
    result = analyze_phenotypes(model, records, cohort, outcomes=["draw_1"], follow_up_days=20)
    assert 0 < result.associations["member_events"].iloc[0] < 11
    axes = plot_survival(result, "draw_1", 0, Mask(is_masked), Figure().subplots())
    assert len(axes.lines) == line_count


def test_meps_diabetes_study_counts_the_patients_who_left_the_survey(get_public_data):
    records = pk.read(get_public_data("meps-2018"))
    cohort = pk.select_cohort(records, ["E11"])
    model = pk.Limestone(4, random_state=0).fit(pk.count_tensor(records, cohort))
    result = analyze_phenotypes(model, records, cohort, outcomes=["admitted_next_year"])
    expected = records.patients.set_index("patient_id").loc[cohort.labels.index]
    rows = result.associations
    assert (rows["members"] + rows["others"] == expected["admitted_next_year"].count()).all()
    assert set(rows["adjusted_for"]) == {"age, female, diagnoses, orders"}
    assert "admitted_share" in result.table
    assert result.table.filter(like="emergency").empty
