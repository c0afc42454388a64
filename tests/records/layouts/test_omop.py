from phenokin.records import read
from phenokin.records.terminology.drugs import resolve_drug


def test_omop_takes_systems_and_names_from_concepts(write_tables, format_rows):
    concepts = [
        "concept_id|concept_name|vocabulary_id|concept_code",
        "0|No matching concept|None|No matching concept",
        "1|Heart failure|SNOMED|84114007",
        '2|"Wet" heart failure|ICD10CM|I50.9',
        "3|furosemide 40 MG|RxNorm|313988",
    ]
    records = read(
        write_tables(
            CONCEPT="\n".join(concepts).replace("|", "\t"),
            person="person_id,gender_concept_id,year_of_birth,care_site_id\n-5,8532,1950,7",
            visit_occurrence="visit_occurrence_id,visit_concept_id\n1,9202\n2,9201",
            condition_occurrence="person_id,condition_concept_id,condition_start_date,"
            """visit_occurrence_id,condition_source_value,condition_source_concept_id
                -5,1,2020-01-01,1,I509,2
                -5,1,2020-01-02,2,chf,0
                -5,0,2020-01-03,,4280  ,99""",
            drug_exposure="""person_id,drug_concept_id,drug_exposure_start_date,drug_source_value
                -5,3,2020-01-01,00054429925
                -5,4,2020-01-02,00002751001
                -5,4,2020-01-02,00002751001
                -5,4,2020-01-02,Insulin""",
        )
    )
    assert format_rows(records.diagnoses) == [
        "-5,2020-01-01,I509,icd10,1,outpatient",
        "-5,2020-01-02,84114007,snomed,2,inpatient",
        "-5,2020-01-03,4280,local,,",
    ]
    assert records.codes["name"].dropna().tolist() == ['"Wet" heart failure', "Heart failure"]
    assert records.medications["drug"].tolist() == ["furosemide 40 MG"] + ["Insulin"] * 3
    assert format_rows(records.patients) == ["-5,F,1950,7"]


def test_omop_demo_has_local_codes_unless_code_system_is_set(
    get_public_data, mimic_iv, get_row_counts
):
    records = read(get_public_data("mimic-iv-demo-omop"))
    assert get_row_counts(records) == {
        "diagnoses": (16441,) * 2,
        "medications": (18229,) * 2,
        "patients": (100, 100),
        "observation_periods": (100, 100),
    }
    assert records.coverage()["system"].tolist() == ["local", "drug"]
    assert "read: code_system" in records.notes[0]
    icd_codes = read(get_public_data("mimic-iv-demo-omop"), code_system="icd").codes
    inferred = set(icd_codes["key"][icd_codes["inferred"]])
    assert len(inferred) > 1000
    assert inferred <= set(mimic_iv.codes["key"])


CONCEPT_HEADER = "concept_id,concept_name,vocabulary_id,concept_code,concept_class_id\n"
ANCESTOR_HEADER = "ancestor_concept_id,descendant_concept_id,min_levels_of_separation\n"
CONDITION_HEADER = "person_id,condition_concept_id,condition_start_date,visit_occurrence_id\n"
EXPOSURE_HEADER = "person_id,drug_concept_id,drug_exposure_start_date,drug_source_value\n"


def test_omop_names_drugs_by_ingredient_ancestors(write_tables):
    records = read(
        write_tables(
            concept=CONCEPT_HEADER
            + """1,lisinopril,RxNorm,a,Ingredient
                2,hydrochlorothiazide,RxNorm,b,Ingredient
                3,timolol,RxNorm,c,Ingredient
                4,ACE inhibitors,ATC,d,ATC 3rd
                11,lisinopril 10 MG Oral Tablet,RxNorm,e,Clinical Drug
                12,lisinopril 20 MG Oral Tablet,RxNorm,f,Clinical Drug
                13,Zestoretic Pill,RxNorm,g,Branded Drug
                14,timolol 5 MG/ML Ophthalmic Solution,RxNorm,h,Clinical Drug""",
            concept_ancestor=ANCESTOR_HEADER + "1,11,2\n4,11,3\n1,12,2\n1,13,2\n2,13,2\n3,14,2",
            drug_exposure=EXPOSURE_HEADER + "\n".join(f"1,1{n},2020-01-0{n}," for n in "1234"),
        )
    )
    drugs = records.medications["drug"].tolist()
    assert drugs[:3] == ["lisinopril", "lisinopril", "hydrochlorothiazide / lisinopril"]
    assert resolve_drug(drugs[3]).ingredients == ("timolol",)
    assert resolve_drug(drugs[3]).drug_class != resolve_drug("timolol").drug_class


def test_omop_names_a_drug_by_rare_text_only_if_it_is_a_known_ndc(write_tables):
    values = ["lisinopril - Pat Example MRN 1234", "12345678901", "00054429925"]
    rows = [f"{index},7,2020-01-01,{value}" for index, value in enumerate(values)]
    rows += [f"{index},8,2020-01-02,{value}" for index, value in enumerate(values[:2])]
    records = read(write_tables(drug_exposure=EXPOSURE_HEADER + "\n".join(rows)))
    assert records.drugs["drug"].tolist() == ["00054429925", "8"]


def test_omop_gives_snomed_codes_the_nearest_mapped_icd_code(write_tables, format_rows):
    records = read(
        write_tables(
            concept=CONCEPT_HEADER
            + """1,Heart failure,SNOMED,84114007,
                2,Chronic systolic heart failure,SNOMED,441481004,
                3,Heart disease,SNOMED,56265001,
                4,Unmapped finding,SNOMED,999999001,
                11,,ICD10CM,I50.9,
                12,,ICD10CM,I50.89,
                13,,ICD9CM,428.9,
                14,,ICD10CM,I51.9,
                15,,ICD10CM,I13,
                16,,ICD10CM,E11,""",
            concept_relationship="""concept_id_1,concept_id_2,relationship_id,invalid_reason
                11,1,Maps to,
                12,1,Maps to,
                13,1,Maps to,
                14,3,Maps to,
                15,1,Maps to,
                15,3,Maps to,
                16,2,Maps to,D
                16,4,Is a,""",
            concept_ancestor=ANCESTOR_HEADER + "1,2,2\n3,2,3\n3,1,1",
            condition_occurrence=CONDITION_HEADER + "\n".join(f"1,{n},2020-01-01," for n in "1234"),
        )
    )
    proxies = records.codes[["code"]].join(records.tables.icd_proxies, suffixes=("", "_icd"))
    assert format_rows(proxies) == [
        "441481004,icd10,I509",
        "56265001,icd10,I519",
        "84114007,icd10,I509",
        "999999001,,",
    ]
    grouping = records.build_diagnosis_grouping("auto", "group_diagnoses")
    groups = grouping.axis.index[grouping.group_indices].tolist()
    assert groups == ["CCS 108", "CCS 104", "CCS 108", "999999001"]


def test_omop_takes_settings_and_sexes_from_the_hierarchy(write_tables):
    visits = ["722455", "8782", "21", "22", "9203"]
    records = read(
        write_tables(
            concept=CONCEPT_HEADER + "32,Male,SNOMED,248153007,\n8521,OTHER,Gender,O,\n"
            "8551,UNKNOWN,Gender,U,",
            concept_ancestor=ANCESTOR_HEADER + "9202,21,2\n9201,22,1\n8532,31,1",
            visit_occurrence="visit_occurrence_id,visit_concept_id\n"
            + "\n".join(f"{index},{concept}" for index, concept in enumerate(visits, 1)),
            condition_occurrence=CONDITION_HEADER
            + "\n".join(f"1,5,2020-01-0{n},{n}" for n in "12345"),
            person="""person_id,gender_concept_id,year_of_birth,gender_source_value
                1,31,1950,
                2,32,1950,
                3,8521,1950,
                4,8551,1950,
                5,0,1950,female""",
        )
    )
    assert records.diagnoses["setting"].tolist() == ["outpatient"] * 3 + ["inpatient", "other"]
    assert records.patients["sex"].fillna("").tolist() == ["F", "M", "OTHER", "", "F"]


def test_omop_reads_procedures_and_measurements(write_tables, format_rows):
    records = read(
        write_tables(
            concept=CONCEPT_HEADER
            + """1,Catheterization of vein,SNOMED,392230005,
                2,Venous catheterization,ICD9Proc,38.93,
                3,Glucose,LOINC,2345-7,
                4,milligram per deciliter,UCUM,mg/dL,""",
            condition_occurrence=CONDITION_HEADER + "1,5,2020-01-01,",
            procedure_occurrence="person_id,procedure_concept_id,procedure_date,"
            "procedure_source_concept_id\n1,1,2020-01-01,2\n1,1,2020-01-02,0",
            measurement="person_id,measurement_concept_id,measurement_date,operator_concept_id,"
            """value_as_number,value_as_concept_id,unit_concept_id,range_low,range_high
                1,3,2020-01-01,,120,0,4,70,99
                1,3,2020-01-02,4171756,70,0,4,70,99
                1,3,2020-01-03,,,4328749,,,""",
        )
    )
    assert format_rows(records.procedures) == [
        "1,2020-01-01,3893,icd9proc",
        "1,2020-01-02,392230005,snomed",
    ]
    assert format_rows(records.labs[["code", "system", "value", "unit", "result"]]) == [
        "2345-7,loinc,120.0,mg/dL,high",
        "2345-7,loinc,,mg/dL,low",
        "2345-7,loinc,,,high",
    ]
