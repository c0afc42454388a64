import pickle
import shutil
from random import Random

import pandas as pd
import pytest

from phenokin.errors import InputError
from phenokin.records import Records, read

TABLES = {
    "diagnoses": "patient_id,date,code\na,2020-01-01,428.0\n",
    "procedures": "patient_id,date,code,system\na,2021-01-01,38.93,ICD9\nb,2021-01-01,38.91,9\n",
    "labs": "patient_id,date,code,value,high,note\na,2021-01-01,K,6,5,\na,2021-01-02,K,6,,\n",
}


@pytest.fixture
def directory(tmp_path):
    (directory := tmp_path / "extract").mkdir()
    for name, text in TABLES.items():
        (directory / f"{name}.csv").write_text(text)
    return directory


def test_deferred_tables_add_no_patient_or_diagnosis(directory):
    records = read(directory)
    assert repr(records).endswith("0 medications, procedures, labs>")
    assert records.procedures[["code", "system"]].to_numpy().tolist() == [["3893", "icd9proc"]]
    assert records.patient_ids.tolist() == ["a"]
    assert records.codes["code"].tolist() == ["4280"]
    assert records.left_out.to_numpy().tolist() == [
        ["procedures", "patient is in no other table", 1]
    ]
    assert records.summary()["rows_kept"].tolist() == [1, 1, 2]
    assert records.coverage().set_index("system")["rows"].to_dict() == {
        "icd9": 1,
        "procedure": 1,
        "lab": 1,
        "lab, unknown result": 1,
    }
    assert records.unused[["file", "column"]].to_numpy().tolist() == [["labs.csv", "note"]]


def test_deferred_table_that_is_malformed_fails_only_on_access(directory):
    (directory / "labs.csv").write_text("test,outcome\nK,6\n")
    records = read(directory)
    assert records.summary()["table"].tolist() == ["diagnoses", "procedures"]
    assert "records.labs" in records.notes[-1]
    assert records.unused["file"].tolist() == ["labs.csv"]
    with pytest.raises(InputError, match=r"labs\.csv"):
        _ = records.labs
    with pytest.raises(InputError, match=r"labs\.csv"):
        Records(directory / "diagnoses.csv", labs=directory / "labs.csv")


def test_deferred_tables_survive_pickling_before_and_after_use(directory, monkeypatch):
    monkeypatch.chdir(directory.parent)
    shutil.make_archive("extract", "zip", directory)
    records = read("extract.zip")
    monkeypatch.chdir(directory)
    unloaded = pickle.dumps(records)
    pd.testing.assert_frame_equal(pickle.loads(unloaded).labs, records.labs)
    (directory.parent / "extract.zip").unlink()
    assert pickle.loads(pickle.dumps(records)).labs["result"].tolist() == ["high", "unknown"]
    with pytest.raises(InputError):
        _ = pickle.loads(unloaded).labs


def test_deferred_tables_are_empty_where_the_source_has_none(directory):
    records = Records(directory / "diagnoses.csv")
    assert records.procedures.empty
    assert records.labs.columns[-1] == "result"


def test_numeric_icd9_procedure_codes_are_refused(directory):
    procedures = pd.read_csv(directory / "procedures.csv")
    with pytest.raises(InputError, match="stored as numbers"):
        Records(directory / "diagnoses.csv", procedures=procedures)


def test_deferred_tables_with_random_cells_give_rows_or_input_error(directory):
    random = Random(0)
    cells = ["", "NA", "<", "<5", "7,2", "1e99", "-", "H", "*", "9", "'", "٣", "1.2.3", "a"]
    read_count = 0
    for _ in range(6):
        names = ["code", "system", "value", "unit", "low", "high", "flag"]
        table = pd.DataFrame({name: random.choices(cells, k=40) for name in names})
        table = table.assign(patient_id=random.choices("ab", k=40), date="2020-01-01")
        try:
            records = Records(directory / "diagnoses.csv", procedures=table, labs=table)
        except InputError:
            continue
        read_count += 1
        assert len(records.labs) + len(records.procedures) + records.left_out["rows"].sum() == 80
    assert read_count
