"""Each file variant reads like the clean file, or raises an error that names the cause."""

import datetime
import gzip
import os
import pickle
import random
import subprocess
import sys

import openpyxl
import pandas as pd
import pytest

from phenokin.errors import InputError
from phenokin.records import Records, read
from phenokin.records.io import csv_reader, size_limits

ROWS = [
    ["001", "2020-01-15", "428.0", "Müller 1"],
    ["001", "2020-03-04", "250.00", "a, b"],
    ["02", "2019-11-30", "038.9", "c"],
]
HEADER = ["patient_id", "date", "code", "visit_id"]
CLEAN = pd.DataFrame(ROWS, columns=HEADER).to_csv(index=False, lineterminator="\n")
EXPECTED = [
    ("02", "2019-11-30", "0389", "icd9", "c"),
    ("001", "2020-01-15", "4280", "icd9", "Müller 1"),
    ("001", "2020-03-04", "25000", "icd9", "a, b"),
]


def list_diagnosis_rows(records):
    frame = records.diagnoses
    return list(frame.assign(date=frame["date"].dt.strftime("%Y-%m-%d")).itertuples(False, None))


def write_file(directory, content, name="diagnoses.csv"):
    (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return directory


def format_csv(delimiter):
    return pd.DataFrame(ROWS, columns=HEADER).to_csv(index=False, sep=delimiter)


LINES = CLEAN.splitlines(keepends=True)
TEXT_VARIANTS = {
    "semicolons": format_csv(";"),
    "tabs in UTF-16": format_csv("\t").encode("utf-16"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "mixed line terminators": CLEAN.replace("\n", "\r\n", 2),
    "header in another case": CLEAN.replace("patient_id,date", "Patient ID, DATE"),
    "padded title": "Diagnoses by date,,,\n\n" + CLEAN,
    "empty rows and a footer": "".join([*LINES[:2], "\n,,,\n", *LINES[2:], "(3 rows)\n"]),
    "two exports joined, in another order": "".join([LINES[0], LINES[3], *LINES[:3]]),
    "a line break in a quoted cell, and short rows": (
        CLEAN.replace("visit_id", "visit_id,note").replace(",c\n", ',c,"two\nlines"\n')
    ),
    "spaces": CLEAN.replace("428.0", " 4280 ").replace("02,", " 02 ,"),
}


@pytest.mark.parametrize("content", TEXT_VARIANTS.values(), ids=TEXT_VARIANTS)
def test_csv_variant_reads_as_clean_file(tmp_path, content):
    assert list_diagnosis_rows(read(write_file(tmp_path, content))) == EXPECTED


def test_gzip_and_parquet_read_from_path_with_special_characters(tmp_path):
    directory = tmp_path / "o'brien [2020] *"
    directory.mkdir()
    write_file(directory, gzip.compress(format_csv("\t").encode()), "DIAGNOSES.tsv.gz")
    assert list_diagnosis_rows(read(directory)) == EXPECTED
    pd.DataFrame(ROWS, columns=HEADER).to_parquet(directory / "dx.parquet")
    assert list_diagnosis_rows(read(directory / "dx.parquet")) == EXPECTED
    assert sorted(path.name for path in directory.iterdir()) == ["DIAGNOSES.tsv.gz", "dx.parquet"]


def test_cp1252_is_detected_after_first_block(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_reader, "BLOCK_BYTES", 16)
    assert list_diagnosis_rows(read(write_file(tmp_path, TEXT_VARIANTS["Windows"]))) == EXPECTED
    assert list_diagnosis_rows(read(write_file(tmp_path, CLEAN))) == EXPECTED


def test_workbook_reads_one_table_per_sheet(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.title = "Diagnoses"
    for row in [["Extract"], [], HEADER]:
        workbook.active.append(row)
    for patient, date, *rest in ROWS:
        workbook.active.append([patient, datetime.datetime.fromisoformat(date), *rest])
    patient_sheet = workbook.create_sheet("patients")
    for row in [["patient_id", "birth_year", "sex"], ["001", 1950, "female"]]:
        patient_sheet.append(row)
    workbook.save(tmp_path / "extract.xlsx")
    records = read(tmp_path / "extract.xlsx")
    assert list_diagnosis_rows(records) == EXPECTED
    assert records.patients.iloc[1].tolist() == ["001", "F", 1950]

    workbook.active["C5"] = 250
    workbook.save(tmp_path / "diagnoses.xlsx")
    with pytest.raises(InputError, match=r"diagnoses\.xlsx.*'250'.*numeric_codes"):
        read(tmp_path)


def test_read_maps_custom_table_and_column_names(tmp_path):
    write_file(tmp_path, CLEAN.replace("patient_id,date,code", "MRN,Seen,ICD"), "dx.csv")
    columns = {"patient_id": "MRN", "diagnoses": {"date": "seen", "code": "ICD"}}
    assert (
        list_diagnosis_rows(read(tmp_path, tables={"diagnoses": "dx.csv"}, columns=columns))
        == EXPECTED
    )
    with pytest.raises(InputError, match="'Gender', which no table has"):
        read(tmp_path / "dx.csv", columns=columns | {"sex": "Gender"})
    with pytest.raises(InputError, match="each value your name for that column"):
        read(tmp_path / "dx.csv", columns={"MRN": "patient_id"})


def test_single_file_is_detected_as_medications(tmp_path):
    write_file(tmp_path, "patient_id,date,drug\n1,2020-01-01,aspirin\n", "orders.csv")
    assert read(tmp_path / "orders.csv").medications["drug"].tolist() == ["aspirin"]


MALFORMED_FILES = {
    "missing column": (CLEAN.replace("code", "icd"), r"no column 'code'.*icd.*read: columns"),
    "column twice": (CLEAN.replace("visit_id", "Code"), "2 columns named 'code'"),
    "extra field": (CLEAN + "3,2020-01-01,I10,d,oops\n", r"Line: 5.*oops"),
    "open quote": (CLEAN.replace("038.9", '"038.9'), "quote"),
    "open quote after an inch mark": (CLEAN + '3,2020-01-01,I10,5"\n4,"2020\n5,6\n', "quote"),
    "bad date": (CLEAN.replace("03-04", "02-30"), r"column date: '2020-02-30'"),
    "rounded id": (CLEAN.replace("02,", "1.23457E+11,"), r"rounded '1\.23457E\+11'"),
    "no dates": ("patient_id,date,code\n1,,I10\n", "every row.*no date"),
    "header alone": (LINES[0], "no row"),
    "empty": ("", "is empty"),
    "not text": (bytes(range(256)) * 4, "not text"),
}


@pytest.mark.parametrize(("content", "message"), MALFORMED_FILES.values(), ids=MALFORMED_FILES)
def test_malformed_file_error_names_file_and_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"diagnoses\.csv.*{message}"):
        read(write_file(tmp_path, content))


@pytest.mark.parametrize("name", ["diagnoses.csv.gz", "diagnoses.parquet", "diagnoses.xlsx"])
def test_truncated_file_error_names_file(tmp_path, name):
    with pytest.raises(InputError, match=f"{name} cannot be read"):
        read(write_file(tmp_path, gzip.compress(CLEAN.encode())[:-20], name))


def test_read_rejects_missing_and_duplicate_tables(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read(tmp_path / "nowhere")
    with pytest.raises(InputError, match=r"it has dx\.csv.*read: tables"):
        read(write_file(tmp_path, CLEAN, "dx.csv"))
    with pytest.raises(InputError, match=r"diagnoses\.csv and diagnoses\.tsv"):
        read(write_file(write_file(tmp_path, CLEAN), CLEAN, "diagnoses.tsv"))


def test_left_out_accounts_for_every_dropped_row(tmp_path):
    write_file(tmp_path, CLEAN + ",2020-01-01,I10\n3,NA,I10\n3,2020-01-01\n,,,\n")
    records = read(write_file(tmp_path, "patient_id,sex\n9,M\n9,M\n", "patients.csv"))
    assert records.summary().to_numpy().tolist() == [["diagnoses", 7, 3], ["patients", 2, 1]]
    reasons = ["empty row", "no patient id", "no date", "no code", "repeats another row"]
    assert records.left_out[["reason", "rows"]].to_numpy().tolist() == [[r, 1] for r in reasons]
    assert records.patients["patient_id"].tolist() == ["9", "02", "001"]
    assert list_diagnosis_rows(pickle.loads(pickle.dumps(records))) == EXPECTED


def test_patients_table_rejects_conflicts_and_invalid_years(tmp_path):
    write_file(tmp_path, CLEAN)
    with pytest.raises(InputError, match="disagree for patient '9'"):
        read(write_file(tmp_path, "patient_id,sex\n9,M\n9,F\n", "patients.csv"))
    with pytest.raises(InputError, match="birth_year: '54'"):
        read(write_file(tmp_path, "patient_id,birth_year\n9,54\n", "patients.csv"))


def test_id_zeros_resolves_inconsistent_padding(tmp_path):
    write_file(write_file(tmp_path, CLEAN), "patient_id,sex\n1,F\n2,M\n", "patients.csv")
    with pytest.raises(InputError, match=r"'001'.*'1'.*id_zeros"):
        read(tmp_path)
    assert read(tmp_path, id_zeros="ignore").patients["sex"].tolist() == ["F", "M"]
    assert read(tmp_path, id_zeros="keep").n_patients == 4


def test_typed_dataframe_is_read_without_modification(tmp_path):
    timestamps = pd.to_datetime(["2020-01-15 23:30"] * 3)
    for zone in ["America/New_York", datetime.timezone(datetime.timedelta(hours=-5))]:
        frame = pd.DataFrame(
            {"patient_id": [7.0, 8.0, None], "date": timestamps.tz_localize(zone), "code": "I10"}
        ).astype({"code": "category"})
        original = frame.copy()
        frame.to_parquet(tmp_path / "diagnoses.parquet")
        for records in (Records(frame), read(tmp_path)):
            assert list_diagnosis_rows(records) == [
                (id_, "2020-01-15", "I10", "icd10") for id_ in "78"
            ]
        pd.testing.assert_frame_equal(frame, original)


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("MAX_FILE_BYTES", 50, "larger than the limit"),
        ("MAX_VOCABULARY", 2, "column code has 3 distinct values"),
        ("BYTES_PER_VALUE", 10**15, "would take at least"),
    ],
)
def test_size_limit_rejects_large_input(tmp_path, monkeypatch, limit, value, message):
    monkeypatch.setattr(size_limits, limit, value)
    with pytest.raises(InputError, match=message):
        read(write_file(tmp_path, CLEAN))


def test_read_leaves_no_temporary_file_and_imports_no_model_library(tmp_path):
    data, temporary_directory = tmp_path / "data", tmp_path / "temporary_directory"
    data.mkdir()
    temporary_directory.mkdir()
    write_file(data, TEXT_VARIANTS["Windows"])
    script = "import sys, phenokin as pk; pk.read('.'); print(*sys.modules)"
    environment = os.environ | {"TMPDIR": str(temporary_directory)}
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=data, env=environment)
    assert not {"tensorflow", "sklearn", "numba"} & set(modules.decode().split())
    assert [*data.iterdir(), *temporary_directory.iterdir()] == [data / "diagnoses.csv"]


def test_parquet_directory_ignores_hidden_shards(tmp_path):
    frame = pd.DataFrame({"patient_id": ["a"], "date": "2020-01-15", "code": "I10"})
    for name, id_ in ("0.parquet", "a"), (".0.parquet", "b"), (".staging/1.parquet", "c"):
        (shard := tmp_path / "diagnoses" / name).parent.mkdir(exist_ok=True)
        frame.assign(patient_id=id_).to_parquet(shard)
    assert read(tmp_path).diagnoses["patient_id"].tolist() == ["a"]


def make_noted_rows(notes, delimiter, note_index):
    """Return a file's text in which the unused column `note` holds `notes`, unescaped."""
    rows = [["patient_id", "date", "code"]]
    rows += [[f"p{number}", "2020-01-15", "I10"] for number in range(len(notes))]
    for row, note in zip(rows, ["note", *notes], strict=True):
        row.insert(note_index, note)
    return "".join(delimiter.join(row) + "\n" for row in rows)


@pytest.mark.parametrize("delimiter", ["\t", ","])
@pytest.mark.parametrize("note_index", [0, 2, 3])
def test_stray_quotes_in_unused_column_lose_no_row(tmp_path, delimiter, note_index):
    generator = random.Random(note_index)
    choices = ['"feels dizzy', 'cut of 2"', '"no" he said', "", "well", '"two\nlines"', '"a ""b"""']
    cases = [["", '"feels dizzy', "a", "b", "c", 'cut of 2"']]
    cases += [[*generator.choices(choices, k=6), "", ""] for _ in range(4)]
    for notes in cases:
        records = read(write_file(tmp_path, make_noted_rows(notes, delimiter, note_index)))
        assert records.patient_ids.tolist() == [f"p{n}" for n in range(len(notes))], notes


def test_stray_quotes_among_short_rows_lose_no_row(tmp_path):
    for first_note in ('"feels dizzy', ""):
        text = make_noted_rows([first_note, "", 'cut of 2"'], "\t", 3).replace("\t\n", "\n")
        assert read(write_file(tmp_path, text.replace("p1", "other"))).n_diagnoses == 3


def test_stray_quote_in_required_column_is_refused(tmp_path):
    text = make_noted_rows(['"a', "b", 'c"'], "\t", 3).replace("note", "drug")
    with pytest.raises(InputError, match=r"medications\.tsv, line 2, column drug: a quote"):
        read(write_file(tmp_path, text, "medications.tsv"))


def test_stray_quote_in_optional_column_is_text(tmp_path):
    text = make_noted_rows(['"a', "b", 'c"'], "\t", 3).replace("note", "visit_id")
    assert read(write_file(tmp_path, text)).diagnoses["visit_id"].tolist() == ['"a', "b", 'c"']


def test_quoted_line_break_before_commas_stays_one_cell(tmp_path):
    text = make_noted_rows(['"Has\nfever, cough, rash, pain"', ""], ",", 3)
    assert read(write_file(tmp_path, text)).summary().iloc[0].tolist() == ["diagnoses", 2, 2]


@pytest.mark.parametrize(
    ("name", "header", "row", "columns"),
    [
        ("diagnoses", "MRN,Seen,code", "1,2020-01-15,I10", {"patient_id": "MRN", "date": "Seen"}),
        (
            "condition_occurrence",
            "person_id,condition_concept_id,condition_start_date",
            "1,5,2020-01-15",
            None,
        ),
        ("conditions", "START,PATIENT,ENCOUNTER,CODE,DESCRIPTION", "2020-01-15,1,e,5,Flu", None),
    ],
)
def test_repeated_header_reads_as_clean_file(tmp_path, name, header, row, columns):
    clean = read(write_file(tmp_path, f"{header}\n{row}\n{row}\n", f"{name}.csv"), columns=columns)
    write_file(tmp_path, f"\ufeff{header}\n{row}\n" * 2, f"{name}.csv")
    joined = read(tmp_path, columns=columns)
    pd.testing.assert_frame_equal(joined.diagnoses, clean.diagnoses)
    pd.testing.assert_frame_equal(joined.summary(), clean.summary())


def test_repeated_header_in_another_case_is_no_patient(tmp_path):
    write_file(tmp_path, "MRN,sex\na,F\n\ufeffmrn,SEX\nb,M\n", "patients.csv")
    write_file(tmp_path, "MRN,code\na,I10\n")
    assert read(tmp_path, columns={"patient_id": "MRN"}).patient_ids.tolist() == ["a", "b"]


def test_mutated_csv_gives_records_or_input_error(tmp_path):
    generator, outcomes = random.Random(0), set()
    for _ in range(60):
        characters = list(CLEAN)
        for _ in range(generator.randint(1, 3)):
            index = generator.randrange(len(characters))
            characters[index] = generator.choice(['"', ",", "\t", "\n", "\r", "\0", "", "é", "9"])
        try:
            outcomes.add(type(read(write_file(tmp_path, "".join(characters)))))
        except InputError:
            outcomes.add(InputError)
    assert outcomes == {Records, InputError}


def test_valid_utf_8_is_not_decoded_as_windows_1252(tmp_path):
    path = tmp_path / "medications.csv"
    path.write_text("patient_id,drug\n1,\u22123.5\n", encoding="utf-8")
    assert read(path).medications["drug"].tolist() == ["\u22123.5"]
