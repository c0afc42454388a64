import io
import zipfile
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

from phenokin.errors import InputError
from phenokin.records import read
from phenokin.records.layouts import meps
from phenokin.records.layouts.registry import is_downloadable

# Person 22 is in the second year of panel 22 (rounds 3 to 5), and person 23 in rounds 1 to 3.
TABLES = {
    "h209": """DUPERSID,PANEL,SEX,DOBYY,RACETHX,BEGRFM31,BEGRFY31,ENDRFM31,ENDRFY31,ENDRFM42,ENDRFY42,ENDRFM53,ENDRFY53
        22,22,2,1950,3,9,2017,3,2018,8,2018,-1,-1
        23,23,1,-8,1,1,2018,4,2018,9,2018,2,2019""",  # noqa: E501
    "h207": """DUPERSID,CONDIDX,CONDRN,ICD10CDX
        22,221,1,I10
        23,231,1,E11
        23,232,2,E78
        23,233,2,E78
        23,234,1,-15""",
    "h206if1": """DUPERSID,CONDIDX,EVNTIDX
        22,221,2201
        22,221,2202
        23,231,2301
        23,232,2301
        23,233,2301
        23,234,2301
        23,234,2302
        23,231,2303
        23,231,2304
        23,231,2305""",
    "h206a": """DUPERSID,LINKIDX,PURCHRD,RXDRGNAM,RXNAME,RXNDC
        22,2201,4,LISINOPRIL,LISINOPRIL 10MG,68180051401
        23,2301,3,METFORMIN,-15,-15
        23,2301,3,METFORMIN,-15,-15
        23,2302,1,-15,LASIX,-15
        23,2309,1,-15,-15,-15""",
    "h206d": "DUPERSID,EVNTIDX,IPBEGMM,IPBEGYR\n23,2304,6,2018",
    "h206e": "DUPERSID,EVNTIDX,ERDATEMM,ERDATEYR\n23,2305,-8,2018",
    "h206f": "DUPERSID,EVNTIDX,OPDATEMM,OPDATEYR\n23,2308,7,2018",
    "h206g": "DUPERSID,EVNTIDX,OBDATEMM,OBDATEYR\n22,2202,5,2018\n23,2303,2,2018",
}
EXPECTED_DIAGNOSES = [
    "22,2018-01-01,I10,icd10,,",
    "22,2018-05-31,I10,icd10,2202,outpatient",
    "23,2018-02-28,E11,icd10,2303,outpatient",
    "23,2018-06-30,E11,icd10,2304,inpatient",
    "23,2018-09-30,E78,icd10,,",
    "23,2018-09-30,E78,icd10,,",
]
EXPECTED_MEDICATIONS = [
    "22,2018-08-31,LISINOPRIL,I10,icd10",
    "23,2018-04-30,LASIX,,",
    *["23,2018-12-31,METFORMIN,E11,icd10"] * 2,
    *["23,2018-12-31,METFORMIN,E78,icd10"] * 2,
]


def make_stata_file(text):
    """Return a Stata file with AHRQ's types: text for ids and codes, and labeled numbers."""
    text_columns = ["DUPERSID", "CONDIDX", "EVNTIDX", "LINKIDX", "ICD10CDX", "RXNDC"]
    frame = pd.read_csv(
        io.StringIO(text), skipinitialspace=True, dtype=dict.fromkeys(text_columns, str)
    )
    labels = {"SEX": {1: "1 MALE", 2: "2 FEMALE"}} if "SEX" in frame else None
    buffer = io.BytesIO()
    frame.to_stata(buffer, write_index=False, value_labels=labels, version=118)
    return buffer.getvalue()


def make_archive(name, text):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(f"{name}.dta", make_stata_file(text))
    return buffer.getvalue()


@pytest.fixture
def ahrq_responses(serve_downloads):
    responses = serve_downloads(meps.files)
    for name, text in TABLES.items():
        release = "h206i" if name == "h206if1" else name
        responses[f"/mepsweb/data_files/pufs/{release}/{name}dta.zip"] = make_archive(name, text)
    return responses


def test_meps_links_each_fill_to_each_condition(write_tables, format_rows):
    records = read(write_tables(**TABLES))
    assert records.layout == "MEPS"
    assert format_rows(records.diagnoses) == EXPECTED_DIAGNOSES
    assert format_rows(records.medications) == EXPECTED_MEDICATIONS
    assert format_rows(records.patients) == ["22,F,1950,Black", "23,M,,Hispanic"]
    periods = records.period_rows.sort_values("patient")[["start", "end"]].to_numpy()
    assert periods.astype("datetime64[D]").astype(str).tolist() == [
        ["2018-01-01", "2018-08-31"],
        ["2018-01-01", "2018-12-31"],
    ]
    assert sorted(format_rows(records.left_out)) == [
        "diagnoses,condition already coded at a visit,1",
        "diagnoses,no code,2",
        "diagnoses,no date,1",
        "medications,no drug,1",
    ]


def test_meps_joins_a_person_across_years(write_tables, format_rows):
    records = read(
        write_tables(
            **TABLES,
            h216="DUPERSID,PANEL,SEX,DOBYY,ENDRFM42,ENDRFY42\n23,23,1,1961,7,2019",
            h214="DUPERSID,CONDIDX,CONDRN,ICD10CDX\n23,235,4,I50",
        )
    )
    assert format_rows(records.diagnoses)[-1] == "23,2019-07-31,I50,icd10,,"
    assert records.patients["birth_year"].tolist() == [1950, 1961]


def test_meps_joins_ids_saved_as_floats(write_tables, format_rows):
    directory = write_tables(**TABLES | {"h209": TABLES["h209"].replace("22,22,", "22.0,22,")})
    assert format_rows(read(directory).medications) == EXPECTED_MEDICATIONS


def test_meps_names_the_absent_link_file(write_tables):
    tables = {name: text for name, text in TABLES.items() if name != "h206if1"}
    with pytest.raises(InputError, match=r"MEPS files of 2018, but not h206if1\.dta"):
        read(write_tables(**tables))


def test_meps_rejects_cport_file(write_tables):
    directory = write_tables(h207=TABLES["h207"])
    (directory / "h209.ssp").write_bytes(b"**COMPRESSED** " * 6)
    with pytest.raises(InputError, match=r"CPORT.*Stata"):
        read(directory)


def test_meps_downloads_once(ahrq_responses, format_rows):
    assert is_downloadable("meps")
    assert not is_downloadable("omop")
    meps.download()
    ahrq_responses.clear()
    records = read("meps")
    assert format_rows(records.diagnoses) == EXPECTED_DIAGNOSES
    assert format_rows(records.medications) == EXPECTED_MEDICATIONS


@pytest.mark.parametrize(
    "make_response",
    [
        lambda: b"<html>This page has moved</html>",
        lambda: make_archive("h207", TABLES["h207"])[:-40],
        lambda: make_archive("h208", TABLES["h207"]),
        lambda: make_archive("h207", TABLES["h209"]),
        lambda: make_archive("h207", TABLES["h207"].splitlines()[0]),
    ],
    ids=["web page", "truncated", "other member", "other columns", "no rows"],
)
def test_meps_download_rejects_and_discards_invalid_file(ahrq_responses, tmp_path, make_response):
    ahrq_responses["/mepsweb/data_files/pufs/h207/h207dta.zip"] = make_response()
    with pytest.raises(InputError, match=r"h207dta\.zip is not the expected file"):
        read("meps")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize("seed", range(8))
def test_meps_gives_records_or_input_error_for_damaged_cells(write_tables, damage_tables, seed):
    with suppress(InputError):
        records = read(write_tables(**damage_tables(TABLES, seed)))
        assert records.n_diagnoses + records.n_medications


@pytest.mark.parametrize("seed", range(8))
def test_meps_gives_records_or_input_error_for_damaged_stata_file(write_tables, seed):
    rng = np.random.default_rng(seed)
    content = np.frombuffer(make_stata_file(TABLES["h207"]), np.uint8).copy()
    content[rng.integers(len(content), size=20)] = rng.integers(256, size=20)
    directory = write_tables(h209=TABLES["h209"])
    (directory / "h207.dta").write_bytes(content.tobytes())
    with suppress(InputError):
        assert read(directory).n_diagnoses
