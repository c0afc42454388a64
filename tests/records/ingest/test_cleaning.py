"""Placeholders, damaged ids and lists of codes give the right rows, or an InputError."""

import pandas as pd
import pytest

from phenokin import count_tensor
from phenokin.errors import InputError
from phenokin.records import Records, read

YEARS = ["2018-01-15", "2019-01-15", "2020-01-15"]


def make_table(**columns):
    columns = {"patient_id": "a", "date": "2020-01-15"} | columns
    row_count = max(len(values) if isinstance(values, list) else 1 for values in columns.values())
    return pd.DataFrame(columns, index=range(row_count))


@pytest.mark.parametrize("visit_id", ["0", "000", "-1", "99999", "NULL ", " NA", "Unknown", "-"])
def test_placeholder_visit_id_does_not_join_visits(visit_id):
    diagnoses = make_table(date=YEARS, code=["I10", "E119", "J45"], visit_id=visit_id)
    orders = make_table(date=YEARS, drug=["x", "y", "z"], visit_id=visit_id)
    cells = count_tensor(Records(diagnoses, orders), group_diagnoses=None, group_drugs=None)
    pairs = set(cells.to_frame()[["diagnosis", "medication"]].itertuples(False, None))
    assert pairs == {("I10", "x"), ("E119", "y"), ("J45", "z")}


@pytest.mark.parametrize(("other_id", "expected"), [("1", ["0", "0", "1"]), ("20001", ["20001"])])
def test_visit_id_zero_is_real_only_where_ids_count_from_it(other_id, expected):
    dates = ["2020-01-15", "2020-01-18", "2020-06-01"]
    records = Records(make_table(date=dates, code="I10", visit_id=["0", "0", other_id]))
    assert records.diagnoses["visit_id"].dropna().tolist() == expected


def test_rounded_visit_id_is_refused():
    with pytest.raises(
        InputError, match=r"column visit_id: a spreadsheet has rounded '1\.23E\+11'"
    ):
        Records(make_table(date=YEARS, code="I10", visit_id="1.23E+11"))


@pytest.mark.parametrize(
    "placeholder",
    ["1900-01-01", "9999-12-31 23:59:59", "12/31/9999", "1/1/1900", "30DEC1899", "0000-00-00"],
)
def test_placeholder_event_date_is_dropped_and_counted(placeholder):
    dates = ["1925-01-01", "2100-01-01", "2210-12-31"]
    records = Records(make_table(date=[*dates, placeholder], code="I10"))
    assert records.diagnoses["date"].astype(str).tolist() == dates
    assert records.left_out.to_numpy().tolist() == [["diagnoses", "placeholder for the date", 1]]


def test_placeholder_patient_dates_are_missing_and_counted():
    patients = pd.DataFrame(
        {
            "patient_id": ["a", "b"],
            "birth_year": ["1900-01-01", "1900"],
            "index_date": ["1900-01-01", "2020-01-15"],
            "death_date": ["9999-12-31", "2021-01-15"],
        }
    )
    records = Records(make_table(code="I10"), patients=patients)
    assert records.patients.notna().sum(axis=1).tolist() == [1, 4]
    counts = dict(records.left_out[["table", "rows"]].to_numpy())
    assert counts == {f"patients.{name}": 1 for name in patients.columns[1:]}
    assert records.summary().iloc[1].tolist() == ["patients", 2, 2]


def test_placeholder_period_end_is_open():
    def read_periods(end_date):
        periods = pd.DataFrame({"patient_id": ["a"], "start_date": YEARS[0], "end_date": end_date})
        return Records(make_table(code="I10"), observation_periods=periods).period_rows

    pd.testing.assert_frame_equal(read_periods("9999-12-31"), read_periods(None))


def test_patient_ids_padded_in_part_are_refused():
    diagnoses = make_table(patient_id=["007", "008"], code="I10")
    orders = make_table(patient_id=["007", "8"], drug="x")
    with pytest.raises(InputError, match=r"'008' and .* '8'.*id_zeros"):
        Records(diagnoses, orders)
    assert Records(diagnoses, orders, id_zeros="ignore").n_patients == 2
    assert Records(make_table(patient_id=["007", "008", "8"], code="I10"), orders).n_patients == 3


def test_patient_id_loses_decimal_zero_only_if_number():
    records = Records(make_table(patient_id=["A12", "A12.0", "12", "12.0", " 12.0 "], code="I10"))
    assert records.patient_ids.tolist() == ["12", "A12", "A12.0"]


@pytest.mark.parametrize("sign", [1, -1])
def test_long_numeric_patient_ids_are_exact_or_refused(tmp_path, sign):
    ids = [sign * 1234567890123456789, sign * 1234567890123456790]
    table = make_table(patient_id=ids, code="I10")
    assert Records(table).n_patients == 2
    table.to_excel(tmp_path / "diagnoses.xlsx", index=False)
    for source in (tmp_path / "diagnoses.xlsx", table.astype({"patient_id": float})):
        with pytest.raises(InputError, match="column patient_id: a spreadsheet has rounded"):
            Records(source)


@pytest.mark.parametrize(
    ("cell", "system", "expected"),
    [
        ("414.00, 428.0", None, ["icd9 41400", "icd9 4280"]),
        ("401.9, I10", None, ["icd9 4019"]),
        ("428.0;I10", "icd9", ["icd10 I10", "icd9 4280"]),
        ("428,0", None, ["icd9 4280"]),
        ("A, B", "site", ["site A, B"]),
    ],
)
def test_code_list_gives_row_for_each_diagnosis(cell, system, expected):
    rows = {
        "patient_id": ["a", "b", "c"],
        "visit_id": ["1", "2", "3"],
        "system": [None, system, None],
    }
    cells = ["250.00", cell, "496"]
    records = Records(make_table(code=cells, **rows), make_table(drug="x", diagnosis=cells, **rows))
    for table, column in (records.diagnoses, "code"), (records.medications, "diagnosis"):
        assert (table["system"] + " " + table[column]).tolist() == [
            "icd9 25000",
            *expected,
            "icd9 496",
        ]
        assert table["visit_id"].tolist() == ["1", *["2"] * len(expected), "3"]


def test_code_list_is_split_in_other_layouts_only_if_icd(tmp_path):
    (tmp_path / "condition_occurrence.csv").write_text(
        "person_id,condition_concept_id,condition_start_date,condition_source_value\n"
        '1,0,2020-01-15,"414.00, 428.0"\n'
    )
    assert read(tmp_path, code_system="icd").diagnoses["code"].tolist() == ["41400", "4280"]
    assert read(tmp_path).diagnoses["code"].tolist() == ["414.00, 428.0"]
