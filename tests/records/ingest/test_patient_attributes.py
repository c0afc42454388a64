import pandas as pd

from phenokin.records import Records

DIAGNOSES = pd.DataFrame({"patient_id": ["a", "c"], "date": "2020-01-01", "code": "I10"})


def test_extra_patient_columns_are_kept_with_numbers_as_numbers():
    columns = {
        "patient_id": ["b", "a"],
        "Race": ["Asian", "White"],
        'BMI "kg/m2"': ["31,5", "22"],
        "children": ["2", None],
        "zip": ["02139", "10001"],
        "empty": None,
    }
    patients = Records(DIAGNOSES, patients=pd.DataFrame(columns)).patients
    assert patients.dtypes.astype(str).tolist() == ["str", "str", "float64", "Int64", "str"]
    assert patients.to_csv(index=False, header=False).splitlines() == [
        "a,White,22.0,,10001",
        "b,Asian,31.5,2,02139",
        "c,,,,",
    ]


def test_extra_patient_column_is_missing_where_rows_disagree():
    rows = pd.DataFrame({"patient_id": [*"aacc"], "sex": "F", "payer": [*"xyzz"]})
    assert Records(DIAGNOSES, patients=rows).patients["payer"].fillna("").tolist() == ["", "z"]
