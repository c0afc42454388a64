from contextlib import suppress

import pandas as pd
import pytest

from phenokin.errors import InputError
from phenokin.records import read
from phenokin.records.terminology.drugs import resolve_drug

STAY_HEADER = (
    "patientunitstayid,patienthealthsystemstayid,uniquepid,gender,age,hospitalid,"
    "hospitaldischargeyear,hospitaladmittime24,hospitaladmitoffset,hospitaldischargeoffset,"
    "hospitaldischargestatus"
)
ORDER_HEADER = (
    "patientunitstayid,drugorderoffset,drugordercancelled,drugname,drughiclseqno,routeadmin"
)
TABLES = {
    "patient": f"""{STAY_HEADER}
        1,10,a,Female,> 89,7,2015,23:00:00,-30,14400,Expired
        2,10,a,Female,> 89,7,2015,23:00:00,-4350,10080,Expired""",
    "diagnosis": """patientunitstayid,diagnosisoffset,icd9code
        1,3000,"401.9, I10"
        1,10,"401.9, I10"
        1,40,"414.00, 428.0"
        2,0,"401.9, I10"
        2,5,31.1
        2,6,
        9,0,401.9""",
    "medication": f"""{ORDER_HEADER}
        1,0,No,LASIX 40 MG,3660,IV
        1,1,No,,3660,PO
        1,2,Yes,ASPIRIN,1820,PO
        1,3,No,Timolol 0.5%,,BOTH EYES
        1,4,No,,,PO""",
    "lab": """patientunitstayid,labresultoffset,labname,labresult,labmeasurenamesystem
        2,1440,sodium,131,mmol/L""",
}


def write_admissions(write_tables, admissions):
    """Write one two-day stay, with a diagnosis, for each (year, age, status) of patient a."""
    stays = [
        f"{index},{index},a,Male,{age},7,{year},08:00:00,0,2880,{status}"
        for index, (year, age, status) in enumerate(admissions)
    ]
    entries = [f"{index},0,401.9" for index in range(len(admissions))]
    return write_tables(
        patient="\n".join([STAY_HEADER, *stays]),
        diagnosis="\n".join(["patientunitstayid,diagnosisoffset,icd9code", *entries]),
    )


def test_eicu_stays_of_one_admission_keep_their_spacing(write_tables, format_rows):
    records = read(write_tables(**TABLES))
    assert records.layout == "eICU"
    # Stay 1 starts at 23:30 on 1 January, and stay 2 three days later.
    assert format_rows(records.diagnoses) == [
        "a,2015-01-01,4019,icd9,1,inpatient",
        "a,2015-01-02,41400,icd9,1,inpatient",
        "a,2015-01-02,4280,icd9,1,inpatient",
        "a,2015-01-04,4019,icd9,2,inpatient",
    ]
    assert format_rows(records.patients) == ["a,F,1925,7,2015-01-11"]
    assert format_rows(records.labs[["date", "code", "unit"]]) == ["2015-01-05,sodium,mmol/L"]
    assert sorted(format_rows(records.left_out)) == [
        "diagnoses,entered again in the same stay,1",
        "diagnoses,no code,1",
        "diagnoses,procedure code,1",
        "diagnoses,stay not in the patient table,1",
        "medications,cancelled order,1",
        "medications,no drug,1",
    ]


def test_eicu_orders_get_the_ingredient_of_their_number_and_their_local_route(write_tables):
    drugs = read(write_tables(**TABLES)).medications["drug"].tolist()
    assert drugs == ["LASIX 40 MG", "Furosemide", "Timolol 0.5% (eye)"]
    assert resolve_drug(drugs[2]).drug_class != resolve_drug("Timolol 0.5%").drug_class


@pytest.mark.parametrize(("patient_count", "expected"), [(10, "HICL 77"), (11, "Study drug Z")])
def test_eicu_borrows_unknown_name_only_if_11_patients_have_it(
    write_tables, patient_count, expected
):
    stays = [f"{index},{index},p{index},Male,50,7,2014,08:00:00,0,60,Alive" for index in range(12)]
    orders = [f"{index + 1},0,No,Study drug Z,77,PO" for index in range(patient_count)]
    directory = write_tables(
        patient="\n".join([STAY_HEADER, *stays]),
        medication="\n".join([ORDER_HEADER, "0,0,No,,77,PO", *orders]),
    )
    assert read(directory).medications.set_index("patient_id")["drug"]["p0"] == expected


@pytest.mark.parametrize(
    ("admissions", "expected_ranks"),
    [
        ([(2015, 60, "Alive"), (2014, 60, "Alive")], [2, 1]),
        ([(2014, 61, "Alive"), (2014, 60, "Alive")], [2, 1]),
        ([(2014, 60, "Expired"), (2014, 60, "Alive")], [2, 1]),
        ([(2014, 60, "Alive"), (2014, 60, "Alive"), (2014, 61, "Alive")], [1, 1, 2]),
        ([(2014, "", "Alive"), (2014, 60, "Alive")], [1, 1]),
    ],
)
def test_eicu_orders_admissions_only_by_evidence(write_tables, admissions, expected_ranks):
    records = read(write_admissions(write_tables, admissions))
    dates = records.diagnoses.sort_values("visit_id")["date"]
    assert dates.rank(method="dense").tolist() == expected_ranks
    assert dates.dt.year.tolist() == [year for year, *_ in admissions]
    assert (records.period_rows["end"] - records.period_rows["start"] == 2).all()


def test_eicu_joins_stay_ids_saved_as_floats(write_tables):
    directory = write_tables(**TABLES | {"patient": TABLES["patient"].replace(",10,a", ".0,10,a")})
    assert read(directory).n_diagnoses == 4


def test_eicu_does_not_claim_other_tables_with_its_names(write_tables):
    directory = write_tables(patient="id\na", diagnosis="id,code\na,I10")
    with pytest.raises(InputError, match="no known layout"):
        read(directory)


def test_eicu_rejects_offset_that_is_not_a_number(write_tables):
    directory = write_tables(**TABLES | {"diagnosis": TABLES["diagnosis"].replace("3000", "late")})
    with pytest.raises(InputError, match=r"diagnosis\.csv.*'late'"):
        read(directory)


@pytest.mark.parametrize("seed", range(8))
def test_eicu_gives_records_or_input_error_for_damaged_cells(write_tables, damage_tables, seed):
    with suppress(InputError):
        records = read(write_tables(**damage_tables(TABLES, seed)))
        assert records.n_diagnoses + records.n_medications + len(records.labs)


def test_eicu_demo_is_read_whole(get_public_data, get_row_counts):
    records = read(get_public_data("eicu-demo"))
    assert records.n_patients == 1_841
    assert get_row_counts(records)["medications"] == (75_604, 71_322)
    assert records.codes["name"].notna().mean() > 0.95
    drugs = records.drugs
    resolved = pd.Series([resolve_drug(text) for text in drugs["drug"]])
    # A tenth of the orders have only a number that no row of the demo names.
    assert drugs["rows"][resolved.notna()].sum() >= 0.88 * records.n_medications
