import random

import pandas as pd
import pytest

import data_synth
from phenokin import count_tensor
from phenokin.errors import InputError
from phenokin.records import Records, disease_cohorts, read


def test_plain_simulation_is_equal_from_files_frames_and_name(tmp_path, monkeypatch):
    system = data_synth.simulate(150)
    system.write(tmp_path / "system")
    monkeypatch.setattr(data_synth, "simulate", lambda: system)
    from_frames = Records(**system.tables)
    assert from_frames.n_diagnoses == len(system.tables["diagnoses"])
    for records in (read(tmp_path / "system"), read("synthetic")):
        for table in ("diagnoses", "medications", "patients"):
            pd.testing.assert_frame_equal(getattr(records, table), getattr(from_frames, table))


def test_plain_meps_has_reference_cohort_sizes(get_public_data):
    records = read(get_public_data("meps-visits"))
    assert (records.n_diagnoses, records.n_patients, len(records.codes)) == (
        1_381_246,
        112_608,
        628,
    )
    diseases = [["250"], ["278"], ["491", "492", "496"]]
    options = {"min_history": 0, "min_observation_days": 0}
    sizes = [len(disease_cohorts(records, {"ill": codes}, **options)) for codes in diseases]
    assert sizes == [6382, 234, 1190]


def test_plain_tables_without_dates_are_undated(write_tables, format_rows):
    records = read(
        write_tables(
            diagnoses="patient_id,code,DOB,Updated by\na,I10,1950-01-01,x\nb,E11.9,1960-01-01,y",
            medications="patient_id,drug\na,lisinopril\nb,metformin",
        )
    )
    assert not records.has_dates
    cells = count_tensor(records, group_diagnoses=None, group_drugs=None).to_frame()
    assert format_rows(cells) == ["a,I10,lisinopril,1", "b,E119,metformin,1"]


@pytest.mark.parametrize(
    ("heading", "value"),
    [
        ("Seen", "2020-01-15 10:00"),
        ("Seen", "15/01/20"),
        ("Seen", "15JAN2020"),
        ("Seen", "20200115"),
        ("Seen", "43845"),
        ("CLM_FROM_DT", "12"),
        ("serviceDate", ""),
    ],
)
def test_plain_misnamed_date_column_is_refused(write_tables, heading, value):
    with pytest.raises(InputError, match=f"no column 'date', but '{heading}'.*read: columns"):
        read(write_tables(diagnoses=f"patient_id,{heading},code\na,{value},I10"))


@pytest.mark.parametrize(
    "table",
    [
        {"medications": "patient_id,date,drug\na,2020-01-01,aspirin"},
        {"patients": "patient_id,index_date\na,2020-01-01"},
        {"observation_periods": "patient_id,start_date,end_date\na,2020-01-01,"},
    ],
)
def test_plain_dated_and_undated_tables_together_are_refused(write_tables, table):
    with pytest.raises(InputError, match=r"diagnoses\.csv has no column 'date', but .* has dates"):
        read(write_tables(diagnoses="patient_id,code\na,I10", **table))


@pytest.mark.parametrize(
    "template", ["dx{}", "DX{:02}", "diag_{}", "icd_code_{}", "ICD9_DGNS_CD_{}", "Diagnosis {}"]
)
def test_plain_wide_columns_equal_melted_table(tmp_path, template):
    generator, codes = random.Random(0), ["4280", "4019", "0389", "V5861", None, None]
    names = [template.format(number) for number in range(1, 26)]
    wide = pd.DataFrame(
        {"patient_id": f"p{row}", "date": "2020-01-15", "visit_id": f"v{row}"}
        | dict(zip(names, generator.choices(codes, k=row) + [None] * 25, strict=False))
        for row in range(26)
    )
    wide.assign(dx1_poa="Y").to_csv(tmp_path / "claims.csv", index=False)
    long = wide.melt(list(wide.columns[:3]), value_name="code").drop(columns="variable")
    records = read(tmp_path / "claims.csv")
    expected = Records(long.dropna().drop_duplicates()).diagnoses
    pd.testing.assert_frame_equal(records.diagnoses, expected)
    empty_row_count = wide[names].isna().all(axis=1).sum()
    assert records.left_out.to_numpy().tolist() == [["diagnoses", "no code", empty_row_count]]
    assert records.unused["column"].tolist() == ["dx1_poa"]


def test_plain_wide_columns_include_principal_code_unless_one_is_named(write_tables):
    directory = write_tables(diagnoses="patient_id,date,code,dx2,dx3\na,2020-01-15,I10,E119,")
    assert read(directory).diagnoses["code"].tolist() == ["E119", "I10"]
    assert read(directory, columns={"code": "dx2"}).diagnoses["code"].tolist() == ["E119"]


def test_plain_wide_columns_link_an_order_to_each_reason(write_tables, format_rows):
    text = "patient_id,date,drug,dx1,dx2\na,2020-01-15,x,I10,I509\nb,2020-01-15,y,,"
    orders = read(write_tables(medications=text)).medications
    assert format_rows(orders[["drug", "diagnosis"]]) == ["x,I10", "x,I509", "y,"]


def test_plain_wide_columns_of_numbers_are_refused():
    claims = pd.DataFrame({"patient_id": ["a"], "date": "2020-01-15", "dx1": 428.0, "dx2": 38.9})
    with pytest.raises(InputError, match="turned into numbers"):
        Records(claims)


def test_plain_extra_patient_columns_keep_pandas_types_readable():
    diagnoses = pd.DataFrame({"patient_id": ["a"], "code": "I10"})
    patients = diagnoses[["patient_id"]].assign(
        band=pd.cut([50], [40, 60]), month=pd.Period("2020-01", "M")
    )
    records = Records(diagnoses, patients=patients)
    assert records.patients.iloc[0].tolist() == ["a", "(40, 60]", "2020-01"]
