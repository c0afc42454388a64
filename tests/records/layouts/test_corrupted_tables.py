"""Whatever is in the cells of a named layout, the outcome is records or an InputError."""

from contextlib import suppress
from random import Random

import pytest

from phenokin.errors import InputError
from phenokin.records import read

LAYOUT_TABLES = {
    "mimic": {
        "admissions": "subject_id,hadm_id,admittime,dischtime|1,2,2150-01-01,2150-01-02",
        "diagnoses_icd": "subject_id,hadm_id,icd_code,icd_version|1,2,I10,10",
        "patients": "subject_id,gender,anchor_age,anchor_year|1,F,50,2150",
        "procedures_icd": "subject_id,hadm_id,chartdate,icd_code,icd_version|1,2,,3893,9",
        "labevents": "subject_id,hadm_id,itemid,charttime,valuenum,flag|1,2,3,2150-01-01,4,",
    },
    "omop": {
        "concept": "concept_id,concept_name,vocabulary_id,concept_code|5,a,SNOMED,84114007"
        "|6,b,ICD10CM,I50.9",
        "concept_ancestor": "ancestor_concept_id,descendant_concept_id|5,7",
        "concept_relationship": "concept_id_1,concept_id_2,relationship_id|6,5,Maps to",
        "condition_occurrence": "person_id,condition_concept_id,condition_start_date|1,5,20200101",
        "drug_exposure": "person_id,drug_concept_id,drug_exposure_start_date|1,7,2020-01-01",
        "measurement": "person_id,measurement_concept_id,measurement_date|1,5,2020-01-01",
        "person": "person_id,gender_concept_id,year_of_birth,race_source_value|1,5,1950,a",
    },
    "synthea": {
        "conditions": "start,patient,encounter,code,description|2020-01-01,p,e,386661006,a",
        "patients": "id,birthdate,gender,income|p,1950-01-01,F,1",
        "procedures": "start,patient,encounter,code,description|2020-01-01,p,e,80146002,b",
        "observations": "date,patient,encounter,code,description,value|2020-01-01,p,e,1-8,c,1",
    },
}


@pytest.mark.parametrize("layout", LAYOUT_TABLES)
def test_layout_with_corrupted_cells_gives_records_or_input_error(write_tables, layout):
    random, read_count = Random(0), 0
    replacements = ["", "0", "NULL", "'", "-1", "1e99", "é", "<5", "5"]

    def corrupt_cell(cell):
        return random.choice(replacements) if random.random() < 0.1 else cell

    def corrupt_table(text):
        header, *rows = text.split("|")
        return "\n".join([header, *(",".join(map(corrupt_cell, row.split(","))) for row in rows)])

    for _ in range(5):
        tables = {name: corrupt_table(text) for name, text in LAYOUT_TABLES[layout].items()}
        with suppress(InputError):
            records = read(write_tables(**tables))
            assert (records.coverage()["rows"] > 0).all()
            assert len(records.labs) <= 1
            read_count += 1
    assert read_count
