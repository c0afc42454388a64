import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import data_synth

DISEASE_PREFIXES = {"diabetes": ("250",), "obesity": ("278",), "copd": ("491", "492", "496")}


@pytest.fixture(scope="module")
def censored():
    """Two blocks, with the same patients as the `system` fixture."""
    return data_synth.simulate(7_000, seed=1, incomplete_observation=True)


@pytest.fixture(scope="module")
def patients(censored):
    """One row per patient: demographics, observation period, outcomes and first visit."""
    merged = censored.tables["patients"].merge(censored.tables["observation_periods"])
    merged = merged.merge(censored.truth["outcomes"]).set_index("patient_id")
    return merged.assign(first_visit=find_first_dates(censored, ""))


def find_first_dates(system, prefixes):
    diagnoses = system.tables["diagnoses"]
    matching = diagnoses[diagnoses["code"].str.startswith(prefixes)]
    return matching.groupby("patient_id")["date"].min()


def assert_rows_inside_periods(system):
    periods = system.tables["observation_periods"]
    assert list(periods) == ["patient_id", "start_date", "end_date"]
    assert periods["patient_id"].equals(system.tables["patients"]["patient_id"])
    assert (periods["start_date"] >= "2008-01-01").all()
    assert (periods["end_date"] <= "2014-12-31").all()
    assert system.tables["diagnoses"]["patient_id"].nunique() == len(periods)
    for table in system.tables["diagnoses"], system.tables["medications"], system.truth["episodes"]:
        rows = table.merge(periods)
        assert rows["date"].between(rows["start_date"], rows["end_date"]).all()


def test_rows_lie_inside_periods_across_blocks(censored):
    assert_rows_inside_periods(censored)
    assert censored.tables["diagnoses"].groupby("visit_id")["patient_id"].nunique().max() == 1


@settings(max_examples=5)
@given(st.integers(1, 40), st.integers(0, 2**70))
def test_rows_lie_inside_periods_at_small_sizes(n_patients, seed):
    assert_rows_inside_periods(data_synth.simulate(n_patients, seed, incomplete_observation=True))


def test_censoring_keeps_exactly_the_visits_inside_periods(system, censored):
    complete, actual = (
        source.tables["diagnoses"].drop_duplicates("visit_id")[["patient_id", "date"]]
        for source in (system, censored)
    )
    expected = complete.merge(censored.tables["observation_periods"])
    expected = expected.query("start_date <= date <= end_date")[["patient_id", "date"]]
    assert actual.reset_index(drop=True).equals(expected.reset_index(drop=True))
    assert len(actual) < 0.75 * len(complete)


def test_enrolment_is_staggered(patients):
    assert (patients["start_date"].dt.year.value_counts() > 100).sum() >= 6


def test_exit_reason_matches_dates(patients):
    reason = patients["exit_reason"]
    assert reason.value_counts().min() > 200
    assert patients["death_date"].equals(patients["end_date"].where(reason == "death"))
    assert (patients["end_date"][reason == "end_of_simulation"] == "2014-12-31").all()
    assert (patients["end_date"][reason == "lost_to_follow_up"] < "2014-12-31").all()


def test_mortality_increases_with_age(patients):
    died = patients["death_date"].notna()
    oldest, middle, youngest = died.groupby(pd.qcut(patients["birth_year"], 3)).mean()
    assert oldest > 1.5 * middle > 2.25 * youngest > 0


@pytest.mark.parametrize("disease", DISEASE_PREFIXES)
def test_disease_truth_matches_observed_codes(censored, patients, disease):
    first_dates = find_first_dates(censored, DISEASE_PREFIXES[disease])
    onset = patients["onset"][patients["disease"] == disease]
    assert first_dates[onset.index].to_dict() == onset.to_dict()
    second = patients.index[patients["second_disease"] == disease]
    assert set(first_dates.index) - set(onset.index) == set(second)


def test_heart_failure_truth_matches_observed_codes(censored, patients):
    onset = patients["heart_failure_onset"]
    assert find_first_dates(censored, "428").to_dict() == onset.dropna().to_dict()
    assert onset.notna().equals(patients["heart_failure"] != "none")


def test_prevalent_conditions_began_before_enrolment(system, patients):
    complete = system.truth["outcomes"].set_index("patient_id")
    expected = (complete["onset"] < patients["start_date"]) & (complete["course"] != "suspected")
    assert (patients["course"] == "prevalent").equals(
        expected | (complete["course"] == "prevalent")
    )
    expected = complete["heart_failure_onset"] < patients["start_date"]
    assert patients["heart_failure_prevalent"].equals(expected)


def test_prevalent_conditions_are_coded_at_first_visit(patients):
    for onset, is_prevalent in [
        ("onset", patients["course"] == "prevalent"),
        ("heart_failure_onset", patients["heart_failure_prevalent"]),
    ]:
        assert is_prevalent.sum() > 50
        assert (patients[onset] == patients["first_visit"])[is_prevalent].all()


def test_course_matches_observed_diseases(patients):
    assert (patients["course"] == "none").equals(patients["disease"].isna())
    assert patients["second_disease"][patients["course"] == "overlapping"].notna().all()
    assert patients["second_disease"][patients["course"] == "incident"].isna().all()


def test_memberships_omit_diseases_that_begin_after_exit(system, censored, patients):
    merged = system.truth["memberships"].merge(
        censored.truth["memberships"], "left", indicator=True
    )
    has_disease = merged["patient_id"].isin(patients.index[patients["disease"].notna()])
    ever_has_disease = system.truth["outcomes"].dropna(subset="disease")["patient_id"]
    removed = merged[merged["_merge"] == "left_only"]
    assert len(removed) > 50
    assert removed["patient_id"].isin(ever_has_disease).all()
    retained = merged[(merged["_merge"] == "both") & ~has_disease]
    assert not set(removed["phenotype"]) & set(retained["phenotype"])


def test_episodes_are_in_observed_histories(censored):
    episodes = censored.truth["episodes"]
    rows = episodes.merge(censored.tables["diagnoses"]).merge(censored.truth["outcomes"])
    assert (rows["date"] < rows["onset"]).sum() == len(episodes) > 0


def test_incomplete_observation_rejects_text():
    with pytest.raises(ValueError, match=r"incomplete_observation.*'false'"):
        data_synth.simulate(10, incomplete_observation="false")
