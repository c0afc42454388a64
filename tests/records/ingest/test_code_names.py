import pandas as pd
import pytest

from phenokin.errors import InputError
from phenokin.records import Records


def read_names(diagnosis, names, **options):
    """Return the names of a diagnosis, and of a drug, a procedure and a lab with code 5640."""
    event = {"patient_id": ["a"], "date": "2020-01-01"}
    records = Records(
        pd.DataFrame(event | {"code": diagnosis}),
        pd.DataFrame(event | {"drug": "5640"}),
        code_names=pd.DataFrame(names),
        procedures=pd.DataFrame(event | {"code": "5640"}),
        labs=pd.DataFrame(event | {"code": "5640"}),
        **options,
    )
    vocabularies = records.codes, records.drugs, records.procedure_codes, records.lab_codes
    return [frame["name"].fillna("").item() for frame in vocabularies]


def test_code_names_apply_to_their_kind():
    kinds = ["diagnosis", "Medication", "procedures", "lab"]
    assert read_names("564.0", {"code": "5640", "name": [*"abcd"], "kind": kinds}) == [*"abcd"]


def test_code_names_of_drugs_do_not_rename_icd_codes():
    names = {"code": ["5640", "4280"], "name": ["ibuprofen", "a drug that no patient has"]}
    assert read_names("564.0", names) == ["Constipation", "ibuprofen", "", ""]
    assert "heart failure" in read_names("428.0", names)[0]
    assert read_names("428.0", {"code": ["4280"], "name": ["CHF"]})[0] == "CHF"


def test_code_names_of_procedures_do_not_rename_icd_codes():
    assert "deaf" in read_names("389.7", {"code": ["38.97"], "name": ["Catheter"]})[0].lower()


def test_code_names_without_kind_are_refused_for_a_code_of_two_kinds():
    with pytest.raises(InputError, match="'5640', which is both a diagnosis and a drug"):
        read_names("5640", {"code": ["5640"], "name": ["ibuprofen"]}, code_system="local")
