import pytest

from phenokin.errors import InputError
from phenokin.phenotyping.estimators.limestone import Limestone
from phenokin.phenotyping.tensors.builder import count_tensor
from phenokin.records import read


def test_mimic_iii_reads_upper_case_headers_and_top_coded_ages(tmp_path, write_tables, format_rows):
    records = read(
        write_tables(
            ADMISSIONS="""SUBJECT_ID,HADM_ID,ADMITTIME,DISCHTIME
                1,10,2150-01-01 08:00:00,2150-01-09 12:00:00""",
            DIAGNOSES_ICD="SUBJECT_ID,HADM_ID,ICD9_CODE\n1,10.0,0389\n1,11,4280",
            PATIENTS="SUBJECT_ID,GENDER,DOB\n1,F,1850-01-01 00:00:00",
            PRESCRIPTIONS="""SUBJECT_ID,HADM_ID,STARTDATE,DRUG_TYPE,DRUG
                1,10,2150-01-02,MAIN,Vancomycin
                1,10,2150-01-02,BASE,D5W""",
        )
    )
    assert records.layout == "MIMIC-III"
    assert format_rows(records.diagnoses) == ["1,2150-01-09,0389,icd9,10,inpatient"]
    assert format_rows(records.patients) == ["1,F,2060"]
    assert records.left_out["reason"].tolist() == [
        "admission not in the admissions table",
        "diluent",
    ]
    assert format_rows(count_tensor(records).to_frame()) == ["1,CCS 2,Glycopeptide antibiotics,1"]
    (tmp_path / "ADMISSIONS.csv").unlink()
    with pytest.raises(InputError, match="no table 'admissions'"):
        read(tmp_path)


def test_mimic_iv_row_counts_and_shared_icd_groups(mimic_iv, get_row_counts):
    assert get_row_counts(mimic_iv)["diagnoses"] == (4506, 4506)
    assert get_row_counts(mimic_iv)["medications"] == (
        18087,
        18087 - mimic_iv.left_out["rows"].sum(),
    )
    coverage = mimic_iv.coverage().set_index("system").loc[["icd9", "icd10"]]
    assert (coverage["grouped"] > 0.99 * coverage["codes"]).all()
    medications = count_tensor(mimic_iv).axes["medication"]
    assert "Loop diuretics" in medications
    assert not medications.str.contains("Flush|Sodium Chloride|Senna").any()


def test_mimic_iv_phenotypes_pair_diseases_with_treatments(mimic_iv):
    model = Limestone(n_phenotypes=30, random_state=0).fit(count_tensor(mimic_iv))
    entries = model.phenotypes_.groupby("phenotype")["name"].agg(set)
    coronary = {"Coronary atherosclerosis and other heart disease", "Antiplatelets", "Statins"}
    for expected in (coronary, {"Alcohol-related disorders", "Thiamine and folate"}):
        assert any(expected <= names for names in entries)


def test_mimic_iii_demo_row_counts(get_public_data, get_row_counts):
    records = read(get_public_data("mimic-iii-demo"))
    assert (get_row_counts(records)["diagnoses"], get_row_counts(records)["medications"][0]) == (
        (1761, 1761),
        10398,
    )


def test_mimic_iii_dates_procedures_at_discharge_and_keeps_comparators(write_tables, format_rows):
    records = read(
        write_tables(
            ADMISSIONS="SUBJECT_ID,HADM_ID,ADMITTIME,DISCHTIME\n1,10,2150-01-01,2150-01-09",
            DIAGNOSES_ICD="SUBJECT_ID,HADM_ID,ICD9_CODE\n1,10,3891",
            D_ICD_DIAGNOSES="ICD9_CODE,LONG_TITLE\n3891,Hearing loss",
            PROCEDURES_ICD="SUBJECT_ID,HADM_ID,ICD9_CODE\n1,10,3891",
            D_ICD_PROCEDURES="ICD9_CODE,LONG_TITLE\n3891,Arterial catheterization",
            LABEVENTS="""SUBJECT_ID,HADM_ID,ITEMID,CHARTTIME,VALUE,VALUENUM,FLAG
                1,10,7,2150-01-02,<5,5,abnormal
                1,10,7,2150-01-03,___,6,""",
            D_LABITEMS="ITEMID,LABEL,FLUID\n7,Glucose,Urine",
        )
    )
    assert format_rows(records.procedures) == ["1,2150-01-09,3891,icd9proc,10"]
    assert records.procedure_codes["name"].tolist() == ["Arterial catheterization"]
    assert records.codes["name"].tolist() == ["Hearing loss"]
    assert format_rows(records.labs[["value", "value_text", "result"]]) == [
        ",<5,unknown",
        "6.0,,unknown",
    ]
    assert records.lab_codes["name"].tolist() == ["Glucose (urine)"]


def test_mimic_iv_lab_results_agree_with_the_laboratory_flags(mimic_iv, get_row_counts):
    assert get_row_counts(mimic_iv)["procedures"] == (722, 722)
    assert get_row_counts(mimic_iv)["labs"] == (107_727, 107_727)
    labs = mimic_iv.labs[mimic_iv.labs["result"] != "unknown"]
    assert len(labs) > 87_000
    assert (labs["flag"].isna() == (labs["result"] == "normal")).mean() > 0.995


def test_mimic_order_is_resolved_by_ndc_and_route(tmp_path):
    tables = {
        "admissions": "subject_id,hadm_id,admittime,dischtime\n1,1,2150-01-01,2150-01-09",
        "diagnoses_icd": "subject_id,hadm_id,icd_code,icd_version\n1,1,I10,10",
        "prescriptions": "subject_id,hadm_id,starttime,drug_type,drug,ndc,route\n"
        "1,1,2150-01-02,MAIN,Timolol Maleate 0.5%,0,BOTH EYES\n"
        "1,1,2150-01-02,MAIN,Site brand 9,00002751001,SC\n"
        "1,1,2150-01-02,MAIN,Study drug,0,PO",
    }
    for name, text in tables.items():
        (tmp_path / f"{name}.csv").write_text(text)
    axis = count_tensor(read(tmp_path)).axes["medication"]
    assert axis.tolist() == ["Glaucoma drugs", "Insulins", "Study drug"]
