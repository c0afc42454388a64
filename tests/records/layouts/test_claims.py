import zipfile
from contextlib import suppress

import pandas as pd
import pytest

import phenokin as pk
from phenokin.errors import InputError
from phenokin.records import read

SUMMARY_HEADER = (
    "DESYNPUF_ID,BENE_BIRTH_DT,BENE_DEATH_DT,BENE_SEX_IDENT_CD,BENE_RACE_CD,"
    "BENE_HI_CVRAGE_TOT_MONS,BENE_SMI_CVRAGE_TOT_MONS"
)
CLAIM_HEADER = "DESYNPUF_ID,CLM_ID,CLM_THRU_DT,ICD9_DGNS_CD_1,ICD9_DGNS_CD_2"
INPATIENT = "DE1_0_2008_to_2010_Inpatient_Claims_Sample_1"
SUMMARY_2010 = "DE1_0_2010_Beneficiary_Summary_File_Sample_1"
TABLES = {
    "DE1_0_2008_Beneficiary_Summary_File_Sample_1": f"""{SUMMARY_HEADER}
        A,19400301,,1,1,12,12
        B,19351101,,2,5,7,7""",
    "DE1_0_2009_Beneficiary_Summary_File_Sample_1": f"""{SUMMARY_HEADER}
        A,19400301,20090401,1,1,4,4
        B,19351101,,2,5,12,12""",
    SUMMARY_2010: f"{SUMMARY_HEADER}\nB,19351101,,2,5,12,0",
    INPATIENT: f"""{CLAIM_HEADER},ICD9_PRCDR_CD_1,ICD9_PRCDR_CD_2
        A,1,20080110,0389,4280,0066,4019
        A,2,,,,,""",
    "DE1_0_2008_to_2010_Outpatient_Claims_Sample_1": f"""{CLAIM_HEADER},HCPCS_CD_1
        B,3,20090201,V5861,,85610""",
    "DE1_0_2008_to_2010_Carrier_Claims_Sample_1A": f"""{CLAIM_HEADER},LINE_ICD9_DGNS_CD_1
        B,4,20090301,25000,,25000""",
    "DE1_0_2008_to_2010_Carrier_Claims_Sample_1B": f"""{CLAIM_HEADER},LINE_ICD9_DGNS_CD_1
        B,5,20090401,,,2724""",
    "DE1_0_2008_to_2010_Prescription_Drug_Events_Sample_1": """DESYNPUF_ID,SRVC_DT,PROD_SRVC_ID
        A,20080115,00093104801
        B,20090302,93104801""",
}
EXPECTED_DIAGNOSES = [
    "A,2008-01-10,0389,icd9,1,inpatient",
    "A,2008-01-10,4280,icd9,1,inpatient",
    "B,2009-02-01,V5861,icd9,3,outpatient",
    "B,2009-03-01,25000,icd9,4,",
    "B,2009-04-01,2724,icd9,5,",
]


def test_claims_reads_every_kind_of_file(write_tables, format_rows):
    records = read(write_tables(**TABLES))
    assert records.layout == "DE-SynPUF"
    assert format_rows(records.diagnoses) == EXPECTED_DIAGNOSES
    assert records.medications["drug"].tolist() == ["00093104801"] * 2
    assert format_rows(records.patients) == ["A,M,1940,2009-04-01,White", "B,F,1935,,Hispanic"]
    assert records.procedures["code"].tolist() == ["0066", "85610"]
    assert "ICD9_PRCDR_CD_2" in records.unused["column"].tolist()


def test_claims_periods_are_years_of_full_coverage(write_tables, format_rows):
    records = read(write_tables(**TABLES))
    years = pd.to_datetime(records.period_rows["start"], unit="D").dt.year
    periods = zip(records.patient_ids[records.period_rows["patient"]], years, strict=True)
    assert sorted(periods) == [("A", 2008), ("A", 2009), ("B", 2009)]
    assert "observation_periods,not covered for the whole year,2" in format_rows(records.left_out)


def test_claims_has_no_periods_if_a_summary_is_absent(write_tables):
    tables = {name: text for name, text in TABLES.items() if name != SUMMARY_2010}
    assert read(write_tables(**tables)).period_rows is None


def test_claims_reads_several_samples_from_zips(write_tables, format_rows):
    second_sample = {
        INPATIENT.replace("Sample_1", "Sample_2"): f"{CLAIM_HEADER}\nC,6,20100101,486,"
    }
    directory = write_tables(**TABLES, **second_sample)
    for path in list(directory.iterdir()):
        with zipfile.ZipFile(path.with_suffix(".zip"), "w") as archive:
            archive.write(path, path.name)
        path.unlink()
    records = read(directory)
    expected = [*EXPECTED_DIAGNOSES, "C,2010-01-01,486,icd9,6,inpatient"]
    assert format_rows(records.diagnoses) == expected
    assert records.period_rows is None


def test_claims_reads_summaries_saved_as_floats(write_tables, format_rows):
    summary = f"{SUMMARY_HEADER}\nA,19400301.0,20100401.0,1.0,2.0,4.0,4.0"
    records = read(write_tables(**{INPATIENT: TABLES[INPATIENT], SUMMARY_2010: summary}))
    assert format_rows(records.patients) == ["A,M,1940,2010-04-01,Black"]


def test_claims_rejects_summaries_alone(write_tables):
    with pytest.raises(InputError, match="no DE-SynPUF file of claims"):
        read(write_tables(**{SUMMARY_2010: TABLES[SUMMARY_2010]}))


@pytest.mark.parametrize("seed", range(8))
def test_claims_gives_records_or_input_error_for_damaged_cells(write_tables, damage_tables, seed):
    with suppress(InputError):
        records = read(write_tables(**damage_tables(TABLES, seed)))
        assert records.n_diagnoses + records.n_medications + len(records.procedures)


def test_claims_sample_matches_pandas_and_gives_a_matched_cohort(get_public_data):
    directory = get_public_data("de-synpuf")
    records = read(directory)
    claims = pd.read_csv(directory / f"{INPATIENT}.csv.gz", dtype=str).dropna(subset="CLM_THRU_DT")
    codes = claims.set_index("CLM_ID").filter(regex="^ICD9_DGNS").stack().dropna().droplevel(1)
    actual = records.diagnoses[["visit_id", "code"]].itertuples(index=False, name=None)
    assert sorted(actual) == sorted(set(codes.items()))
    assert records.n_patients == 10_000

    labels = pk.case_control(records).labels
    sexes = records.patients.set_index("patient_id")["sex"][labels.index]
    female_shares = (sexes == "F").groupby(labels).mean()
    assert female_shares[0] == pytest.approx(female_shares[1])
