import numpy as np
import pandas as pd
import pytest

import phenokin as pk
from phenokin.errors import InputError
from phenokin.phenotyping.description.outcomes import measure_outcomes

START = pd.Timestamp("2020-01-01")
# By patient: the days of each code, the last day of enrollment, and the day of death.
HISTORIES = {
    "event": ({0: "E11", 100: "I50", 300: "I10"}, 400, None),
    "prevalent": ({-10: "I50", 0: "E11", 300: "I10"}, 400, None),
    "in window": ({0: "E11", 30: "428.0", 300: "I10"}, 400, None),
    "revealed": ({0: "E11", 5: "I11.0", 200: "I50"}, 400, None),
    "censored": ({0: "E11", 200: "I10"}, 250, None),
    "lost": ({0: "E11", 20: "I10"}, 30, None),
    "dies early": ({0: "E11"}, 400, 30),
    "dies": ({0: "E11", 50: "I10"}, 60, 70),
    "dies unobserved": ({0: "E11", 50: "I10"}, 60, 900),
}


def to_date(day):
    return pd.NaT if day is None else START + pd.Timedelta(days=day)


def build_records(has_periods=True, **columns):
    rows = [
        (name, to_date(day), code)
        for name, (codes, _, _) in HISTORIES.items()
        for day, code in codes.items()
    ]
    ids = pd.DataFrame({"patient_id": list(HISTORIES)})
    ends, deaths = ([to_date(history[i]) for history in HISTORIES.values()] for i in (1, 2))
    periods = ids.assign(start_date=to_date(-100), end_date=ends)
    return pk.Records(
        pd.DataFrame(rows, columns=["patient_id", "date", "code"]),
        patients=ids.assign(death_date=deaths, **columns),
        observation_periods=periods if has_periods else None,
    )


def measure(records, outcome, **arguments):
    cohort = pk.select_cohort(records, ["E11"], window_end_days=30)
    return measure_outcomes(records, cohort, {"outcome": outcome}, **arguments)["outcome"]


def get_follow_up(outcome):
    days = outcome.days.dropna()
    return {name: (outcome.values[name], days[name]) for name in days.index}


def test_coded_outcome_excludes_prevalent_cases_and_censors_at_observation_end_or_death():
    outcome = measure(build_records(), ["I50"])
    assert get_follow_up(outcome) == {
        "event": (1, 70),
        "censored": (0, 220),
        "dies": (0, 40),
        "dies unobserved": (0, 30),
    }
    assert outcome.attrition["left_out"].tolist() == [0, 1, 3, 1]
    assert outcome.has_died[outcome.has_died].index.tolist() == ["dies"]


def test_coded_outcome_without_periods_censors_at_the_last_record():
    follow_up = get_follow_up(measure(build_records(has_periods=False), ["I50"]))
    assert (follow_up["censored"], follow_up["dies unobserved"]) == ((0, 170), (0, 20))


def test_death_counts_only_while_the_living_would_be_followed_too():
    follow_up = get_follow_up(measure(build_records(), "death"))
    assert [follow_up[name] for name in ("dies", "dies unobserved", "event")] == [
        (1, 40),
        (0, 60),
        (0, 400),
    ]
    follow_up = get_follow_up(measure(build_records(has_periods=False), "death"))
    assert [follow_up[name] for name in ("dies", "dies unobserved", "lost")] == [
        (1, 40),
        (0, 385),
        (0, 355),
    ]
    assert "dies early" not in follow_up


def test_follow_up_days_censors_later_events():
    records = build_records()
    assert get_follow_up(measure(records, ["I50"], follow_up_days=69))["event"] == (0, 69)
    assert get_follow_up(measure(records, ["I50"], follow_up_days=70))["event"] == (1, 70)


def test_column_of_dates_is_a_time_to_event():
    records = build_records(stroke=["2020-03-01", "2019-01-01", *[None] * 7])
    follow_up = get_follow_up(measure(records, "stroke"))
    assert (follow_up["event"], follow_up["censored"]) == ((1, 30), (0, 220))
    assert "prevalent" not in follow_up


def test_column_counts_its_missing_values():
    outcome = measure(build_records(status=["Dead", "alive", None] * 3), "status")
    assert outcome.values[["event", "prevalent"]].tolist() == [1, 0]
    assert outcome.attrition.iloc[-1].tolist() == ["Outcome unknown", 3, 6]


@pytest.mark.parametrize(
    ("outcome", "arguments", "message"),
    [
        ("stauts", {}, r"no column of patients.*'status'"),
        ("status", {}, r"must hold 1 and 0.*\[2, 1\]"),
        ("death", {"landmark_days": 5000}, "no patient can be analyzed"),
        ("death", {"follow_up_days": 0}, "follow_up_days"),
    ],
)
def test_outcome_that_cannot_be_measured_is_refused(outcome, arguments, message):
    with pytest.raises(InputError, match=message):
        measure(build_records(status=[1, 2, 1] * 3), outcome, **arguments)


@pytest.mark.parametrize("codes", [[1, 2, 9], [0, 1, -9], [1, 0, 99], [1, 2, 3, 4, 5, 7, 9, -1]])
def test_outcome_of_survey_codes_is_refused(codes):
    with pytest.raises(InputError, match=r"'status' holds only .* survey codes"):
        measure(build_records(status=(codes * 3)[:9]), "status")


@pytest.mark.parametrize("numbers", [[0, 1, 2, 3, 9], [1, 2, 3], [*range(1, 10)], [-1, 0.5, 9]])
def test_outcome_of_counts_or_scores_is_a_quantity(numbers):
    assert measure(build_records(status=(numbers * 3)[:9]), "status").kind == "continuous"


def test_eicu_death_is_that_of_the_sepsis_admission(get_public_data):
    directory = get_public_data("eicu-demo")
    records = pk.read(directory)
    cohort = pk.select_cohort(records, ["038", "995.91", "995.92", "785.52"])
    outcome = measure_outcomes(records, cohort, ["death"])["death"]
    stays = pd.read_csv(directory / "patient.csv.gz").set_index("patientunitstayid")
    coded = records.diagnoses[records.diagnoses["code"].str.match("038|9959[12]|78552")]
    first_stays = coded.groupby("patient_id", observed=True)["visit_id"].first().astype(int)
    stays = stays.loc[first_stays].set_index("uniquepid")
    values = outcome.values.dropna()
    expected = stays["hospitaldischargestatus"].eq("Expired")[values.index]
    assert values.sum() > 20
    np.testing.assert_array_equal(values, expected)
    assert outcome.cohort.window == (0, 1)
    assert outcome.days[outcome.values == 0].nunique() == 1  # Discharge does not censor.
