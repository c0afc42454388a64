import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import phenokin as pk
from phenokin.errors import InputError
from phenokin.records import EmptyCohortError

START = pd.Timestamp("2020-01-01")
ROWS = [
    ("007", 0, "I10"),
    ("007", 400, "E11.9"),
    ("007", 430, "J45"),
    ("007", 500, "E11.9"),
    ("7", 10, "250.00"),
    ("7", 20, "E10.9"),
    ("b", 5, "E10.9"),
    ("b", 50, "E11.9"),
    ("c", 30, "I10"),
]


def make_table(rows):
    table = pd.DataFrame(rows, columns=["patient_id", "day", "code"])
    return table.assign(date=START + pd.to_timedelta(table["day"], unit="D")).drop(columns="day")


@pytest.fixture(scope="module")
def records():
    table = make_table(ROWS)
    orders = table.rename(columns={"code": "diagnosis"}).assign(drug="metformin")
    patients = pd.DataFrame({"patient_id": ["007", "7", "b"], "birth_year": [1950, 2010, None]})
    return pk.Records(table, orders, patients)


def get_index_days(cohort):
    return (cohort.index_dates - START).dt.days.to_dict()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, {"007": 400, "7": 10, "b": 50}),
        ({"min_qualifying": 2}, {"007": 500}),
        ({"min_observation_days": 45}, {"007": 400, "b": 50}),
        ({"min_age": 18}, {"007": 400}),
        ({"max_age": 10}, {"7": 10}),
        ({"without_codes": ["E10", "250"]}, {"007": 400}),
        ({"without_codes": ["J45"]}, {"007": 400, "7": 10, "b": 50}),
        ({"patient_ids": ["007", "c"]}, {"007": 400}),
    ],
)
def test_selection_applies_each_criterion_at_the_index_date(records, arguments, expected):
    cohort = pk.select_cohort(records, ["E11", "250"], **arguments)
    assert get_index_days(cohort) == expected
    assert cohort.attrition["left_out"].sum() + len(cohort) == records.n_patients
    if "patient_ids" not in arguments:
        assert get_index_days(pk.select_cohort(records, **cohort.selection)) == expected


@settings(max_examples=10)
@given(
    first=st.none() | st.sampled_from([-401, -400, -399, 0]),
    last=st.none() | st.sampled_from([0, 29, 30, 100]),
)
def test_window_limits_are_inclusive_for_every_kind_of_feature(records, first, last):
    cohort = pk.select_cohort(
        records, "E11", patient_ids="007", window_start_days=first, window_end_days=last
    )
    expected = sum(
        (first is None or day >= first) and (last is None or day <= last)
        for day in (-400, 0, 30, 100)
    )
    assert pk.count_tensor(records, cohort).to_frame()["count"].sum() == expected
    assert pk.describe_cohort(records, cohort).loc["visits", "mean"].iloc[0] == expected
    assert pk.visit_sequences(records, cohort).n_visits.tolist() == [expected]


def test_window_includes_the_orders_of_a_stay_that_is_coded_at_discharge():
    diagnoses = make_table([("a", 9, "A41.9")]).assign(visit_id="1", setting="inpatient")
    orders = make_table([("a", -50, None), ("a", 2, None)]).drop(columns="code")
    orders = orders.assign(drug="vancomycin", diagnosis="J18.9", visit_id=["0", "1"])
    records = pk.Records(diagnoses, orders)
    cohort = pk.select_cohort(records, ["A41"])
    assert get_index_days(cohort) == {"a": 9}
    assert pk.count_tensor(records, cohort).to_frame()["count"].tolist() == [1]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ids.txt", b"007\r\nnobody\r\n\r\n007\r\nc\r\n"),
        ("ids.csv", b'\xef\xbb\xbfpatient_id\n"007"\nnobody\nc\n'),
        ("ids.txt", "007\nnobody\nc".encode("utf-16")),
        ("ids.txt", b"Registry\n\nPatient ID\n007\nnobody\nc\n"),
        ("ids.csv", b"# 2020\nDiabetes registry, 2020\nnobody\n007\nc\n"),
        ("ids.csv", b"site,patient_id\n1,007\n1,nobody\n2,c\n"),
    ],
)
def test_id_file_is_read_as_text_and_unknown_ids_are_reported(records, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.warns(UserWarning, match="not in the records") as caught:
        cohort = pk.select_cohort(records, patient_ids=str(tmp_path / name))
    assert get_index_days(cohort) == {"007": 0, "c": 30}
    assert cohort.unknown_ids == ("nobody",)
    assert cohort.attrition["remaining"].tolist() == [5, 4, 2, 2]
    assert "nobody" not in str(caught[0].message) + cohort.description + str(cohort.selection)


@pytest.mark.parametrize(
    ("ids", "title"),
    [(["1", "2"], "MRN\n"), (["#1", "#2"], ""), (["site 1", "site 2"], ""), (["1", "id"], "")],
)
def test_id_file_loses_no_id_that_resembles_a_title(tmp_path, ids, title):
    records = pk.Records(make_table([(patient_id, 0, "E11") for patient_id in ids]))
    (tmp_path / "ids.txt").write_text(title + "\n".join(ids))
    cohort = pk.select_cohort(records, patient_ids=tmp_path / "ids.txt")
    assert (cohort.labels.index.tolist(), cohort.unknown_ids) == (ids, ())


def test_selection_on_undated_records_uses_whole_records():
    records = pk.Records(make_table(ROWS).drop(columns="date"))
    cohort = pk.select_cohort(records, ["E11"], without_codes=["E10"])
    assert cohort.labels.index.tolist() == ["007"]
    assert cohort.index_dates.isna().all()
    with pytest.raises(InputError, match=r"window_end_days.*no dates"):
        pk.select_cohort(records, ["E11"], window_end_days=30)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"codes": []}, InputError, "codes` is empty"),
        ({"codes": [250.0]}, InputError, "as text"),
        ({"codes": ["C50"]}, EmptyCohortError, "C50"),
        ({"patient_ids": []}, InputError, "holds no id"),
        ({"patient_ids": [7.0]}, InputError, "holds 7.0"),
        ({"patient_ids": ["07"]}, EmptyCohortError, "leading zeros"),
        ({"patient_ids": ["missing.csv"]}, InputError, "no file missing.csv"),
        ({"window_start_days": 5, "window_end_days": 4}, InputError, "above `window_end_days`"),
        ({"min_qualifying": 2}, InputError, "needs `codes`"),
        ({"min_age": 120}, EmptyCohortError, "Younger than 120: 0 remain"),
    ],
)
def test_selection_refuses_invalid_arguments(records, arguments, error, message):
    with pytest.raises(error, match=message):
        pk.select_cohort(records, **arguments)


@pytest.mark.parametrize(
    ("window", "expected"), [((0, 29), (-30, -1)), ((0, None), (None, -1)), ((-9, -5), (-9, -5))]
)
def test_cohort_at_a_date_keeps_the_window_length_and_uses_no_later_row(records, window, expected):
    like = pk.select_cohort(records, "E11", window_start_days=window[0], window_end_days=window[1])
    assert pk.cohort_at(records, "2021-01-01", like=like).window == expected
