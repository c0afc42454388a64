"""A zipped or sharded extract reads like the whole one, and what is not read is listed."""

import gzip
import random
import shutil
import tempfile
import zipfile

import pandas as pd
import pytest

from phenokin.errors import InputError
from phenokin.records import Records, read
from phenokin.records.io import size_limits

DIAGNOSES = pd.DataFrame(
    {
        "patient_id": list("aabbcc"),
        "date": [f"2020-01-1{day}" for day in range(6)],
        "code": ["I10", "E119"] * 3,
        "system": "icd10",
    }
)
WHOLE, FIRST, SECOND = (
    rows.to_csv(index=False) for rows in (DIAGNOSES, DIAGNOSES[:4], DIAGNOSES[4:])
)
HEADER = DIAGNOSES[:0].to_csv(index=False)


def write_files(directory, files):
    for name, content in files.items():
        (path := directory / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, pd.DataFrame):
            content.to_parquet(path, index=False)
        elif isinstance(content, dict):
            write_zip(path, content)
        else:
            path.write_bytes((gzip.compress if name.endswith(".gz") else bytes)(content.encode()))
    return directory


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def write_workbook(path, sheets):
    with pd.ExcelWriter(path) as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, index=False)
    return path


def assert_is_whole(records):
    pd.testing.assert_frame_equal(records.diagnoses, Records(DIAGNOSES).diagnoses)


def list_unused(records):
    return records.unused.to_csv(index=False, header=False).splitlines()


@pytest.fixture
def temporary_directory(tmp_path_factory, monkeypatch):
    Records(DIAGNOSES)  # The database's spill directory lasts as long as the process.
    path = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(path))
    return path


SHARDED_FILES = {
    "directory": {"diagnoses/000000000000.csv.gz": FIRST, "diagnoses/000000000001.csv.gz": SECOND},
    "numbered": {"diagnoses_000000000000.csv": FIRST, "diagnoses_000000000001.csv": SECOND},
    "second file": {"diagnoses.csv": FIRST, "diagnoses_2.csv": SECOND},
    "no separator": {"diagnoses.csv": FIRST, "Diagnoses2.csv": SECOND},
    "years": {"diagnoses-2019.csv": FIRST, "diagnoses-2020.parquet": DIAGNOSES[4:]},
    "other column order and delimiter": {
        "diagnoses_part1.csv": FIRST,
        "diagnoses_part2.csv": DIAGNOSES[4:].iloc[:, ::-1].to_csv(index=False, sep=";"),
    },
    "empty shards": {
        "diagnoses/0.csv": WHOLE,
        "diagnoses/1.csv": HEADER,
        "diagnoses/2.csv": HEADER,
        "diagnoses/3.csv": "",
        "diagnoses/_temporary/0.csv": WHOLE,
        "diagnoses/README.txt": "Exported on Monday",
    },
    "partitions": {
        f"diagnoses/system=icd10/code={code}/part-0.parquet": rows[["patient_id", "date"]]
        for code, rows in DIAGNOSES.groupby("code")
    },
    "zipped shard": {"diagnoses_1.csv": FIRST, "second.zip": {"diagnoses_2.csv": SECOND}},
    "zip beside its contents": {"diagnoses.csv": WHOLE, "diagnoses.zip": {"diagnoses.csv": WHOLE}},
}


@pytest.mark.parametrize("files", SHARDED_FILES.values(), ids=SHARDED_FILES)
def test_sharded_table_reads_as_whole(tmp_path, files):
    assert_is_whole(read(write_files(tmp_path, files)))


COPIES = {
    "second download": {"diagnoses.csv": WHOLE, "diagnoses (1).csv": WHOLE},
    "later export": {"diagnoses_20200114.csv": FIRST, "diagnoses_20200116.csv": WHOLE},
    "other format": {"diagnoses.csv": WHOLE, "diagnoses_2.parquet": DIAGNOSES},
    "exported twice": {"diagnoses/0000.csv": WHOLE, "diagnoses/0001.csv": WHOLE},
    "directory and file": {"diagnoses/0.csv": FIRST, "diagnoses.csv": SECOND},
}


@pytest.mark.parametrize("files", COPIES.values(), ids=COPIES)
def test_copy_of_table_is_refused(tmp_path, files):
    with pytest.raises(InputError, match=r"diagnoses.*diagnoses.*Keep one of them"):
        read(write_files(tmp_path, files))


def test_numbered_sheets_are_shards_unless_copies(tmp_path):
    sheets = {"diagnoses": DIAGNOSES[:4], "diagnoses (2)": DIAGNOSES[4:]}
    assert_is_whole(read(write_workbook(tmp_path / "extract.xlsx", sheets)))
    with pytest.raises(InputError, match=r"'diagnoses \(2\)' repeats the rows of .*'diagnoses'"):
        read(write_workbook(tmp_path / "extract.xlsx", dict.fromkeys(sheets, DIAGNOSES)))


def test_omop_shards_read_as_whole(tmp_path):
    header = "person_id,drug_concept_id,drug_exposure_start_date\n"
    files = {f"drug_exposure/00000000000{n}.csv.gz": f"{header}{n},19,2020-01-01" for n in (0, 1)}
    records = read(write_files(tmp_path, files))
    assert (records.layout, records.medications["patient_id"].tolist()) == ("OMOP", ["0", "1"])


ZIP_MEMBERS = {
    "flat": {"diagnoses.csv": WHOLE},
    "nested": {"a/README.txt": "", "a/b/diagnoses.csv": WHOLE, "__MACOSX/a/._b": "\0"},
    "backslashes": {"extract\\diagnoses\\0.csv": FIRST, "extract\\diagnoses\\1.csv": SECOND},
    "top directory named after a table": {
        "diagnoses_2020/diagnoses.csv": WHOLE,
        "diagnoses_2020/patients.csv": "patient_id\na",
    },
    "one file of any name": {"dx.csv": WHOLE},
}


@pytest.mark.parametrize("members", ZIP_MEMBERS.values(), ids=ZIP_MEMBERS)
def test_zip_reads_as_directory_and_leaves_no_file(tmp_path, temporary_directory, members):
    path = write_zip(tmp_path / "extract.ZIP", members)
    assert_is_whole(read(path))
    assert [*tmp_path.iterdir(), *temporary_directory.iterdir()] == [path]


def test_zip_resolves_named_tables_in_its_top_directory(tmp_path):
    path = write_zip(tmp_path / "extract.zip", {"top/dx.csv": WHOLE, "top/notes.csv": ""})
    for name in ("dx.csv", "top/dx.csv"):
        records = read(path, tables={"diagnoses": name})
        assert_is_whole(records)
        assert list_unused(records) == ["extract.zip/top/notes.csv,,"]


def test_zip_error_names_member_and_leaves_no_file(tmp_path, temporary_directory):
    path = write_zip(tmp_path / "extract.zip", {"top/diagnoses.csv": WHOLE + "d,soon,I10"})
    with pytest.raises(InputError, match=r"extract\.zip/top/diagnoses\.csv, column date: 'soon'"):
        read(path)
    assert not list(temporary_directory.iterdir())


@pytest.mark.parametrize("name", ["../x.csv", "a/../../x.csv", "..\\x.csv", "{}/x.csv", "C:/x.csv"])
def test_zip_member_outside_archive_is_refused(tmp_path, temporary_directory, name):
    path = write_zip(tmp_path / "extract.zip", {"diagnoses.csv": WHOLE, name.format(tmp_path): ""})
    with pytest.raises(InputError, match=r"extract\.zip has the member .*x\.csv.* outside"):
        read(path)
    assert [*tmp_path.iterdir(), *temporary_directory.iterdir()] == [path]


def test_zip_above_size_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(size_limits, "_SMALL_ARCHIVE_BYTES", 1000)
    assert_is_whole(read(write_zip(tmp_path / "a.zip", {"diagnoses.csv": WHOLE})))
    with pytest.raises(InputError, match=r"a\.zip extracts to 1,000,000 bytes .* above the limit"):
        read(write_zip(tmp_path / "a.zip", {"diagnoses.csv": "\n" * 10**6}))


def test_corrupted_zip_gives_whole_records_or_input_error(tmp_path):
    path = write_zip(tmp_path / "extract.zip", {"top/diagnoses.csv": WHOLE})
    original, generator, errors = path.read_bytes(), random.Random(0), []
    for _ in range(40):
        content = bytearray(original)
        content[generator.randrange(len(content))] = generator.randrange(256)
        path.write_bytes(content)
        try:
            assert_is_whole(read(path))
        except InputError as error:
            errors.append(str(error))
    assert errors
    assert all("extract.zip" in error for error in errors)


def test_unused_lists_files_sheets_and_columns(tmp_path):
    files = {
        "diagnoses.csv": DIAGNOSES.assign(Provider="x").to_csv(index=False),
        "diagnoses - Copy.csv": WHOLE,
        "scans/1.pdf": "",
        ".DS_Store": "",
    }
    directory = write_files(tmp_path / "extract", files)
    names = pd.DataFrame({"code": ["I10"], "name": "Hypertension", "source": "x"})
    write_workbook(directory / "code_names.xlsx", {"About": pd.DataFrame(), "Names": names})
    expected = [
        "code_names.xlsx,About,",
        "code_names.xlsx,Names,source",
        "diagnoses - Copy.csv,,",
        "diagnoses.csv,,Provider",
        "scans/1.pdf,,",
    ]
    records = read(directory)
    assert list_unused(records) == expected
    assert not records.notes
    assert records.left_out.empty
    path = shutil.make_archive(directory, "zip", directory)
    assert list_unused(read(path)) == [f"extract.zip/{row}" for row in expected]
    assert list_unused(Records(directory / "diagnoses.csv")) == ["diagnoses.csv,,Provider"]
