from phenokin.phenotyping.tensors.builder import count_tensor
from phenokin.records import case_control, read


def test_synthea_takes_settings_from_encounters(write_tables, format_rows):
    records = read(
        write_tables(
            encounters="Id,ENCOUNTERCLASS\ne,wellness",
            conditions="""START,PATIENT,ENCOUNTER,SYSTEM,CODE,DESCRIPTION
                2020-01-01,p,e,http://snomed.info/sct,386661006,Fever (finding)
                2020-01-01,p,e,http://snomed.info/sct,160903007,Full-time employment (finding)""",
            medications="""START,PATIENT,ENCOUNTER,CODE,DESCRIPTION,REASONCODE,REASONDESCRIPTION
                2020-01-02T01:00:00Z,p,e,310965,Ibuprofen 200 MG,,""",
        )
    )
    assert format_rows(records.diagnoses) == ["p,2020-01-01,386661006,snomed,e,outpatient"]
    names = [axis.tolist() for axis in count_tensor(records).axes.values()]
    assert names == [["Fever (finding)"], ["Ibuprofen"]]


def test_synthea_sample_row_counts_and_default_cohort(get_public_data, get_row_counts):
    synthea = read(get_public_data("synthea-500"))
    assert [rows_read for rows_read, _ in get_row_counts(synthea).values()] == [18819, 17225, 543]
    assert not synthea.codes["name"].str.contains("employment|education").any()
    cohort = case_control(synthea)
    assert cohort.labels.sum() > 0
    assert not count_tensor(synthea, cohort).axes["diagnosis"].str.contains("eart failure").any()


def test_synthea_reads_procedures_and_labs_but_no_identifier(write_tables, format_rows):
    records = read(
        write_tables(
            conditions="START,PATIENT,ENCOUNTER,CODE,DESCRIPTION\n2020-01-01,p,e,386661006,Fever",
            patients="""Id,BIRTHDATE,SSN,FIRST,RACE,GENDER,ADDRESS,ZIP,INCOME
                p,1950-01-01,999-00-0000,Pat,white,F,1 Example Street,01234,52000""",
            procedures="""START,PATIENT,ENCOUNTER,CODE,DESCRIPTION
                2020-01-01T10:00:00Z,p,e,80146002,Appendectomy""",
            observations="""DATE,PATIENT,ENCOUNTER,CATEGORY,CODE,DESCRIPTION,VALUE,UNITS,TYPE
                2020-01-01T10:00:00Z,p,e,laboratory,2339-0,Glucose,80.5,mg/dL,numeric
                2020-01-01T10:00:00Z,p,e,survey,56799-0,Address,1 Example Street,,text
                2020-01-01T10:00:00Z,p,,,QALY,QALY,60,a,numeric""",
        )
    )
    assert format_rows(records.patients) == ["p,F,1950,white,52000"]
    assert format_rows(records.procedures) == ["p,2020-01-01,80146002,snomed,e"]
    assert format_rows(records.labs) == ["p,2020-01-01,2339-0,loinc,80.5,mg/dL,e,unknown"]
    assert format_rows(records.left_out) == ["labs,not a lab result or vital sign,2"]
