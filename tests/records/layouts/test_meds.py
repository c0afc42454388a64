from random import Random

import pandas as pd
import pytest

from phenokin.phenotyping.tensors.builder import count_tensor
from phenokin.records import read


def test_meds_reads_omop_grammar_without_visit_ids(tmp_path, format_rows):
    codes = ["MEDS_BIRTH", "Gender/F", "ICD10CM/I50.9", "site/hf", "RxNorm/313988", "LOINC/2160-0"]
    times = pd.to_datetime(["1950-05-05", None, *["2020-01-01"] * 4])
    (tmp_path / "data" / "train").mkdir(parents=True)
    (tmp_path / "metadata").mkdir()
    pd.DataFrame({"subject_id": 1, "time": times, "code": codes}).to_parquet(
        tmp_path / "data/train/0.parquet"
    )
    described = {
        "code": codes[3:5],
        "description": [None, "Furosemide"],
        "parent_codes": [["ICD9CM/428.0"], None],
    }
    pd.DataFrame(described).to_parquet(tmp_path / "metadata/codes.parquet")
    records = read(tmp_path)
    assert records.codes["key"].tolist() == ["I509", "4280"]
    assert format_rows(records.patients) == ["1,F,1950"]
    assert format_rows(count_tensor(records).to_frame()) == ["1,CCS 108,Loop diuretics,1"]


def test_meds_demo_has_same_diagnoses_as_mimic_iv(get_public_data, mimic_iv, get_row_counts):
    meds = read(get_public_data("mimic-iv-demo-meds"))
    raw = mimic_iv.diagnoses[mimic_iv.diagnoses["patient_id"].isin(meds.patient_ids)]
    assert len(raw) == 541
    pd.testing.assert_frame_equal(meds.diagnoses, raw.reset_index(drop=True))
    assert (
        sum(
            rows_read
            for table, (rows_read, _) in get_row_counts(meds).items()
            if table != "patients"
        )
        == 112_174
    )
    stays = meds.medications.dropna(subset="visit_id")
    assert len(stays) > 0.95 * meds.n_medications
    assert set(stays["visit_id"]) <= set(raw["visit_id"])


def test_meds_demo_has_same_procedures_and_lab_values_as_mimic_iv(get_public_data, mimic_iv):
    meds = read(get_public_data("mimic-iv-demo-meds"))

    def select_rows(frame, columns):
        frame = frame.loc[frame["patient_id"].isin(meds.patient_ids), columns]
        return frame.sort_values(columns, ignore_index=True)

    columns = ["patient_id", "date", "code", "system", "visit_id"]
    billed = select_rows(meds.procedures[meds.procedures["system"] != "local"], columns)
    assert len(billed) == 119
    pd.testing.assert_frame_equal(billed, select_rows(mimic_iv.procedures, columns))

    # The conversion adds the intensive care unit's charts, and drops exact duplicates.
    columns = ["patient_id", "date", "code", "value"]
    labs = meds.labs[meds.labs["code"].isin(mimic_iv.lab_codes["code"])]
    actual, expected = (
        select_rows(frame, columns).dropna().drop_duplicates(ignore_index=True)
        for frame in (labs, mimic_iv.labs)
    )
    assert len(actual) > 8000
    pd.testing.assert_frame_equal(actual, expected)


def write_events(directory, metadata=None, **columns):
    (directory / "data").mkdir()
    events = pd.DataFrame({"subject_id": 1, "time": pd.Timestamp("2020-01-01"), **columns})
    events.to_parquet(directory / "data/0.parquet")
    if metadata:
        (directory / "metadata").mkdir()
        pd.DataFrame(metadata).to_parquet(directory / "metadata/codes.parquet")
    return directory


def test_meds_counts_an_event_with_start_and_end_once(tmp_path, format_rows):
    stems = ["ICD10CM//I50.9", "RxNorm//313988", "CPT4//93306"]
    codes = [f"{stem}//{boundary}" for stem in stems for boundary in ("start", "end")]
    records = read(write_events(tmp_path, code=codes))
    assert records.diagnoses["code"].tolist() == ["I509"]
    assert records.medications["drug"].tolist() == ["RxNorm//313988"]
    assert format_rows(records.procedures) == ["1,2020-01-01,93306,hcpcs"]
    assert records.left_out["rows"].tolist() == [1, 1, 1]


@pytest.mark.parametrize("column", ["table", "table_name"])
def test_meds_table_column_routes_each_event(tmp_path, format_rows, column):
    tables = {
        "SNOMED/84114007": "condition",
        "SNOMED/80146002": "procedure",
        "SNOMED/271649006": "measurement",
        "SNOMED/77176002": "observation",
        "ICD10CM/Z79.4": "observation",
        "ICD10CM/I50.9": "condition_era",
        "UNK//UNK//start": "condition_occurrence",
        "SITE/17": "drug_exposure",
        "SITE/18": None,
    }
    metadata = {
        "code": ["SITE/17", "SITE/18", "RxNorm/4603"],
        "description": ["LASIX 40", None, "furosemide"],
        "parent_codes": [None, ["RxNorm/4603"], None],
    }
    columns = {"code": list(tables), column: list(tables.values()), "numeric_value": 120.0}
    records = read(write_events(tmp_path, metadata, **columns))
    assert records.codes["code"].tolist() == ["Z794", "84114007"]
    assert format_rows(records.procedures) == ["1,2020-01-01,80146002,snomed"]
    assert format_rows(records.labs) == ["1,2020-01-01,271649006,snomed,120.0,unknown"]
    assert records.drugs["name"].tolist() == ["LASIX 40", "furosemide"]
    assert records.left_out.set_index("table")["rows"].to_dict() == {
        "diagnoses": 1,
        "other events": 2,
    }


def test_meds_random_codes_are_all_accounted_for(tmp_path):
    random = Random(0)
    words = "LAB PROCEDURE MEDICATION DIAGNOSIS ICD 9 10 SNOMED LOINC START END end UNK NA 428 '"
    codes = ["//".join(random.choices(words.split(), k=random.randint(1, 4))) for _ in range(600)]
    tables = random.choices(["condition", "procedure", "measurement", "NA", None], k=len(codes))
    summary = read(write_events(tmp_path, code=codes, table=tables)).summary()
    assert summary["rows_read"].sum() == len(codes)
