import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import train_test_split

from phenokin.errors import InputError
from phenokin.similarity.sequences import to_visit_sequences

CODES = ["0117", "250.00", "278.0", "401.9", "V70.0"]
visit = st.lists(st.sampled_from(CODES), unique=True, max_size=3).map(sorted)
cohorts = st.lists(st.lists(visit, max_size=5), max_size=6)


@given(cohorts, st.data())
def test_getitem_equals_list_indexing(patients, data):
    indices = st.integers(-len(patients), len(patients) - 1) if patients else st.nothing()
    rows = data.draw(st.lists(indices, max_size=8 if patients else 0))
    sequences = to_visit_sequences(patients)
    assert sequences[rows].to_lists() == [patients[row] for row in rows]
    assert sequences[rows].patient_ids.tolist() == [str(row % len(patients)) for row in rows]
    assert sequences[1::2].to_lists() == patients[1::2]


@given(cohorts, st.integers(1, 4))
def test_last_keeps_the_most_recent_visits(patients, n):
    assert to_visit_sequences(patients).last(n).to_lists() == [visits[-n:] for visits in patients]


@given(cohorts)
def test_counts_equal_number_of_visits_per_code(patients):
    sequences = to_visit_sequences(patients)
    codes = sequences.vocabulary.index
    expected = [[sum(code in visit for visit in visits) for code in codes] for visits in patients]
    assert sequences.counts().toarray().tolist() == expected
    assert sequences.to_lists() == patients  # counting sorts a copy


@given(cohorts, st.lists(st.sampled_from([*CODES, "unused"]), unique=True))
def test_recoding_drops_other_codes_and_the_visits_left_empty(patients, retained_codes):
    recoded = to_visit_sequences(patients).recode(
        pd.Series(retained_codes, index=retained_codes, dtype=str)
    )
    trimmed = [
        [[code for code in retained_codes if code in visit] for visit in p] for p in patients
    ]
    assert recoded.to_lists() == [[visit for visit in visits if visit] for visits in trimmed]


def test_shuffled_permutes_visits_within_each_patient():
    patients = [[[f"{p}-{v}", "shared"] for v in range(9)] for p in range(5)]
    shuffled = to_visit_sequences(patients).shuffled(0).to_lists()
    assert [sorted(visits) for visits in shuffled] == patients
    assert all(after != before for after, before in zip(shuffled, patients, strict=True))
    assert to_visit_sequences(patients).shuffled(0).to_lists() == shuffled


def test_frequent_codes_counts_patients_with_inclusive_bounds():
    patient_counts = {"four": 4, "five": 5, "ninety": 90, "ninety-one": 91}
    patients = [[[code for code, n in patient_counts.items() if p < n]] * 3 for p in range(100)]
    assert to_visit_sequences(patients).frequent_codes().index.tolist() == ["five", "ninety"]


def test_conversion_deduplicates_codes_within_visit():
    assert to_visit_sequences([[("b", "a", "b"), {"c"}]]).to_lists() == [[["a", "b"], ["c"]]]


def test_scikit_learn_splits_sequences_with_their_ids():
    patients = pd.Series([[[str(n)]] for n in range(8)], index=[f"id{n}" for n in range(8)])
    _, subset, _, rows = train_test_split(
        to_visit_sequences(patients), np.arange(8), random_state=0
    )
    assert subset.to_lists() == [[[str(n)]] for n in rows]
    assert subset.patient_ids.tolist() == [f"id{n}" for n in rows]


@pytest.mark.parametrize(
    ("patients", "message"),
    [
        ([[["401.9"]], ["250.00"]], "Patient 1 has '250.00' where a visit"),
        ([[[250.0]]], "Patient 0 has the code 250.0"),
        ([[[None]]], "Patient 0 has the code None"),
        (["401.9"], "Patient 0 must be a list of visits"),
        ([{("a",), ("b",)}], "Patient 0 must be a list of visits, not set"),
        ({"id": [["a"]]}, "X must be a list of patients, not dict"),
        (np.ones((2, 3)), "where a visit"),
        (None, "X must be a list of patients"),
    ],
)
def test_conversion_rejects_malformed_lists(patients, message):
    with pytest.raises(InputError, match=message):
        to_visit_sequences(patients)
