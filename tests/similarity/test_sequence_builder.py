import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from phenokin.records import Cohort, Records, disease_cohorts
from phenokin.similarity.sequence_builder import visit_sequences


def make_records(rows):
    return Records(pd.DataFrame(rows, columns=["patient_id", "date", "code", "visit_id"]))


def test_visit_sequences_order_by_time_then_id():
    rows = [
        ("p", "2020-01-02", "0010", "99"),
        ("p", "2020-01-03 08:00:00+00:00", "0011", "50"),
        ("p", "2020-01-03T14:00", "0019", "1"),
        ("p", "2020-01-03", "0020", "9"),
        ("p", "2020-01-03", "0021", "10"),
        ("p", "2020-01-09", "0022", "99"),
    ]
    [visits] = visit_sequences(make_records(rows[::-1])).to_lists()
    assert visits == [["0010", "0022"], ["0011"], ["0019"], ["0020"], ["0021"]]


ROW = st.tuples(
    st.sampled_from("pqr"), st.integers(1, 9), st.sampled_from(["4019", "2724", "4280"])
)


@settings(max_examples=12)
@given(st.lists(ROW, min_size=1, max_size=25), st.integers(0, 2), st.none() | st.integers(3, 6))
def test_visit_sequences_equal_naive_listing(rows, washout, window):
    ids = sorted({patient for patient, _, _ in rows}, reverse=True)
    cohort = Cohort(
        pd.Series(0, ids),
        pd.Series(pd.Timestamp("2020-01-08"), ids),
        codes=("428",),
        washout_days=washout,
    )
    days = range(8 - (window or 7), 8 - washout)
    listed = [
        [
            sorted({c for w, d, c in rows if (w, d) == (patient, day) and c != "4280"})
            for day in days
        ]
        for patient in ids
    ]
    records = make_records(
        [(patient, f"2020-01-0{day}", code, None) for patient, day, code in rows]
    )
    sequences = visit_sequences(records, cohort, window_days=window)
    assert sequences.to_lists() == [[visit for visit in visits if visit] for visits in listed]
    assert sequences.patient_ids.tolist() == ids


def test_visit_sequences_hide_codes_of_every_cohort():
    history = {"d": ["7862", "25000"], "c": ["4019", "496"], "both": ["496", "25000"]}
    records = make_records(
        [
            (patient, f"202{n}-01-01", code, None)
            for patient, codes in history.items()
            for n, code in enumerate(codes)
        ]
    )
    cohort = disease_cohorts(records, {"diabetes": ["250"], "copd": ["496"]}, min_qualifying=1)
    assert visit_sequences(records, cohort).to_lists() == [[["4019"]], [["7862"]]]


def test_visit_sequences_group_only_mixed_icd_versions():
    older, newer = ("p", "2014-01-01", "401.9", None), ("q", "2016-01-01", "I10", None)
    assert visit_sequences(make_records([older])).to_lists() == [[["4019"]]]
    mixed = make_records([older, newer])
    assert visit_sequences(mixed).to_lists() == [[["CCS 98"]]] * 2
    assert visit_sequences(mixed, group_diagnoses=None).to_lists() == [[["4019"]], [["I10"]]]


def test_visit_sequences_use_linked_diagnoses_of_orders():
    orders = pd.DataFrame(
        {"patient_id": "p", "date": "2020-01-01", "drug": ["x", "y"], "diagnosis": ["I10", None]}
    )
    assert visit_sequences(Records(medications=orders)).to_lists() == [[["I10"]]]
