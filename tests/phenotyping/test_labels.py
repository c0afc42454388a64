import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from phenokin.phenotyping.labels import build_labels


def make_definitions(*phenotypes):
    """Each phenotype maps codes to probabilities. An upper-case code is a diagnosis."""
    rows = [
        (number, "diagnosis" if code.isupper() else "medication", code, code, probability)
        for number, entries in enumerate(phenotypes)
        for code, probability in entries.items()
    ]
    return pd.DataFrame(rows, columns=["phenotype", "mode", "code", "name", "probability"])


def test_labels_omit_what_most_phenotypes_list():
    definitions = make_definitions(
        {"SEPSIS": 0.7, "AKI": 0.3, "opioid": 0.6, "diuretic": 0.4},
        {"SEPSIS": 0.8, "COPD": 0.2, "opioid": 0.9, "steroid": 0.1},
        {"SEPSIS": 1.0, "opioid": 0.5, "vancomycin": 0.5},
        {"SEPSIS": 0.5, "AF": 0.5, "opioid": 1.0},
    )
    assert build_labels(definitions).tolist() == [
        "AKI + diuretic",
        "COPD + steroid",
        "vancomycin",
        "AF",
    ]


def test_equal_labels_gain_the_next_code():
    definitions = make_definitions(
        {"DM": 1.0, "insulin": 1.0}, {"DM": 1.0, "insulin": 0.99, "b": 0.01}
    )
    assert build_labels(definitions).tolist() == ["DM + insulin", "DM + insulin + b"]


@given(
    st.lists(
        st.dictionaries(st.sampled_from("ABab"), st.sampled_from([0.1, 0.5, 1.0]), min_size=1),
        min_size=1,
        max_size=6,
    )
)
def test_labels_are_distinct_and_name_listed_codes(phenotypes):
    labels = build_labels(make_definitions(*phenotypes))
    assert labels.is_unique
    for label, entries in zip(labels, phenotypes, strict=True):
        assert set(label.split(" (")[0].split(" + ")) <= set(entries)
