import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phenokin.records.terminology import icd
from phenokin.records.terminology.code_cells import split_code_cell


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("414.00, 428.0", "414.00 428.0"),
        ("401,428", "401 428"),
        ("I10,E11", "I10 E11"),
        ("I10|E11.9;I10", "I10 E11.9"),
        ("428,0; 401,9", "428,0 401,9"),
        ("E11.2† N08.3*", "E11.2† N08.3*"),
        ("401.9, I10", "401.9"),
        ("I10, 401.9", "I10"),
        ("414.00, 428.0, I25.10, I50.9", "414.00 428.0"),
        ("250.00, I10", "250.00 I10"),
        ("I50.22, I50.9", "I50.22 I50.9"),
    ],
)
def test_cell_is_split_into_distinct_diagnoses(text, expected):
    assert split_code_cell(text) == expected.split()


@pytest.mark.parametrize(
    "text", ["", "428,0", "250,00", "S72,001", "M10,071", "I50 9", "88,805,009", "I10, high", "a/b"]
)
def test_cell_with_one_code_or_other_text_is_not_split(text):
    assert split_code_cell(text) == [text]


@pytest.mark.parametrize("system", ["SNOMED-CT", "local"])
def test_cell_of_another_system_is_not_split(system):
    assert split_code_cell("431,854,005", system) == ["431,854,005"]
    assert split_code_cell("431,854,005", "ICD-9-CM") == ["431", "854", "005"]


@pytest.mark.parametrize("version", icd.VERSIONS)
@given(data=st.data(), separator=st.sampled_from([", ", "; ", "|", " "]), dot=st.sampled_from(".,"))
def test_splitting_inverts_joining(version, data, separator, dot):
    codes = [code for code in icd.load_code_names(version) if code[0] not in "EV"]
    indices = data.draw(st.lists(st.integers(0, len(codes) - 1), min_size=1, unique=True))
    texts = [f"{codes[index][:3]}{dot}{codes[index][3:]}".rstrip(dot) for index in indices]
    assert split_code_cell(separator.join(texts)) == texts


def test_eicu_cells_nearly_all_reduce_to_one_version(public_data):
    [path] = (public_data / "eicu-demo").glob("diagnosis*")
    counts = pd.read_csv(path, usecols=["icd9code"], dtype=str)["icd9code"].value_counts()
    counts = counts[counts.index.str.contains(",")]
    has_one_version = [
        len({tuple(icd.find_candidate_versions(code)) for code in codes}) == 1 and codes != [text]
        for text in counts.index
        for codes in [split_code_cell(text)]
    ]
    assert counts[has_one_version].sum() > 0.96 * counts.sum() > 0
