from collections import Counter
from functools import partial

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phenokin.errors import InputError
from phenokin.phenotyping.tensors.builder import count_tensor
from phenokin.records import Cohort, EmptyCohortError, Records, case_control, cohort_at
from phenokin.records.io import size_limits

INDEX = pd.Timestamp("2020-01-01")
ORDERS, DIAGNOSES = "date drug diagnosis", "date code visit_id setting"


def make_table(rows, columns):
    """Rows whose date is in days from the index date; patient p's unless they say whose."""
    frame = pd.DataFrame(rows, columns=columns.split())
    dates = INDEX + pd.to_timedelta(frame["date"].astype(int), "D")
    return frame.assign(date=dates, patient_id=frame.get("patient_id", "p"))


def make_cohort(ids=("p",), **rules):
    return Cohort(pd.Series(1, list(ids)), pd.Series(INDEX, list(ids)), **rules)


def count_cells(*arguments, **options):
    frame = count_tensor(*arguments, **{"group_diagnoses": None} | options).to_frame()
    return {(diagnosis, drug): count for _, diagnosis, drug, count in frame.to_numpy()}


def test_count_tensor_reproduces_paper_figure_4():
    orders = [
        (-800, "glipizide", "250.00"),
        (-600, "furosemide", "414.00"),
        (-600, "metoprolol", "414.00"),
        (-600, "glipizide", "250.00"),
        (-300, "torsemide", "414.01"),
        (-300, "nitroglycerin", "414.01"),
        (-100, "glyburide", "250.02"),
        (-100, "lisinopril", "401.9"),
        (30, "furosemide", "428.0"),
    ]
    classes = dict.fromkeys(["glipizide", "glyburide"], "sulfonylureas")
    classes |= dict.fromkeys(["Furosemide", "TORSEMIDE"], "loop diuretics")
    classes |= {
        "metoprolol": "beta blockers",
        "nitroglycerin": "nitrates",
        "lisinopril": "ACE inhibitors",
    }
    groups = {"414": "atherosclerosis", "250": "diabetes", "401": "hypertension", "428": "failure"}
    records = Records(medications=make_table(orders, ORDERS))
    assert count_cells(records, make_cohort(), group_diagnoses=groups, group_drugs=classes) == {
        ("atherosclerosis", "loop diuretics"): 2,
        ("atherosclerosis", "beta blockers"): 1,
        ("atherosclerosis", "nitrates"): 1,
        ("diabetes", "sulfonylureas"): 2,
        ("hypertension", "ACE inhibitors"): 1,
    }


def test_count_tensor_window_boundaries():
    days = [-731, -730, -31, -30, -1, 0, 1]
    records = Records(medications=make_table([(day, f"d{day}", "401.9") for day in days], ORDERS))

    def get_counted_days(*arguments, **options):
        return sorted(int(drug[1:]) for _, drug in count_cells(records, *arguments, **options))

    assert get_counted_days() == days
    assert (
        get_counted_days(make_cohort())
        == get_counted_days(cohort_at(records, INDEX))
        == [-730, -31, -30, -1]
    )
    assert get_counted_days(make_cohort(washout_days=30)) == [-730, -31]
    assert get_counted_days(make_cohort(), window_days=None) == days[:5]
    with pytest.raises(InputError, match="leaves none of it"):
        get_counted_days(make_cohort(washout_days=730))


PATIENT, DAY, VISIT = st.sampled_from("pq"), st.integers(-2, 0), st.sampled_from([None, "a", "b"])
CODE = st.sampled_from(["4019", "2724", "7862"])


@settings(max_examples=12)
@given(
    st.lists(st.tuples(PATIENT, DAY, CODE, VISIT), min_size=6, max_size=14),
    st.lists(
        st.tuples(PATIENT, DAY, st.sampled_from("xy"), st.none() | CODE, VISIT),
        min_size=6,
        max_size=14,
    ),
)
def test_count_tensor_equals_naive_count(diagnoses, orders):
    diagnoses = [*diagnoses, ("p", -1, "4019", None)]
    orders = [*orders, ("p", -1, "x", "4019", None), ("q", 0, "x", None, None)]
    past = [(patient, day, code, id_ or day) for patient, day, code, id_ in diagnoses if day < 0]
    linked_cells, visit_pairs = Counter(), set()
    for patient, day, drug, linked, id_ in orders:
        if day < 0 and linked:
            linked_cells[patient, linked, drug] += 1
        if day < 0:
            for owner, seen, _, visit in past:
                both_have_ids = id_ and isinstance(visit, str)
                if owner == patient and (visit == id_ if both_have_ids else seen == day):
                    visit_pairs |= {
                        (patient, code, drug, v)
                        for w, _, code, v in past
                        if (w, v) == (patient, visit)
                    }
    visit_cells = Counter(pair[:3] for pair in visit_pairs)

    records = Records(
        make_table(diagnoses, "patient_id date code visit_id"),
        make_table(orders, f"patient_id {ORDERS} visit_id"),
    )
    for pairing, expected in [("linked", linked_cells), ("same-visit", visit_cells)]:
        tensor = count_tensor(records, make_cohort("qp"), group_diagnoses=None, pairing=pairing)
        assert tensor.patient_ids.tolist() == ["q", "p"]
        assert {tuple(row[:3]): row[3] for row in tensor.to_frame().to_numpy()} == expected


def test_same_visit_pairing_counts_group_pair_once_per_visit():
    diagnoses = [(day, code, str(day), None) for day in (-9, -5) for code in ("401.9", "I10")]
    orders = [
        (-9, "Lisinopril", None),
        (-9, "LISINOPRIL", None),
        (-5, "Lisinopril", None),
        (-5, "x", "272.4"),
    ]
    records = Records(make_table(diagnoses, DIAGNOSES), make_table(orders, ORDERS))
    same_visit, linked = {("CCS 98", "Lisinopril"): 2}, {("CCS 53", "x"): 1}
    for pairing, expected, words in [
        ("linked", linked, (True, False)),
        ("same-visit", same_visit | {("CCS 98", "x"): 1}, (False, True)),
    ]:
        assert count_cells(records, group_diagnoses="auto", pairing=pairing) == expected
        said = count_tensor(records, pairing=pairing).pairing
        assert ("linked" in said, "same visit" in said) == words


def test_count_tensor_hides_outcome_codes_and_their_orders():
    diagnoses = [(-9, "428.0", "a", None), (-9, "401.9", "a", None), (-5, "401.9", "b", None)]
    diagnoses += [(-8, "401.9", "c", None), (-10, "401.9", "a", None)]
    orders = [
        (-10, "at its visit", None),
        (-8, "linked", "428.22"),
        (-8, "on its day", None),
        (-7, "linked to both", "428.0"),
        (-7, "linked to both", "401.9"),
        (-6, "other version", "I50.9"),
        (-6, "truncated", "278"),
        (-5, "innocent", None),
    ]
    records = Records(make_table(diagnoses, DIAGNOSES), make_table(orders, ORDERS))
    one_group = dict.fromkeys(["4", "2", "I"], "all")
    cohort = make_cohort(codes=("428", "278.0"))
    assert count_cells(records, cohort, group_diagnoses=one_group) == {("all", "innocent"): 1}


def test_count_tensor_excludes_index_admission_and_combination_codes():
    diagnoses = [("p", day, code, str(day)) for day in (0, 50) for code in ("I50.9", "I10")]
    diagnoses += [("q", -99, "I10", "c"), ("q", 9, "I10", "d")]
    orders = [
        ("p", -3, "furosemide", None, "0"),
        ("p", -90, "digoxin", "I11.0", None),
        ("q", -99, "x", None, "c"),
    ]
    records = Records(
        make_table(diagnoses, "patient_id date code visit_id"),
        make_table(orders, f"patient_id {ORDERS} visit_id"),
    )
    tensor = count_tensor(records, case_control(records, ["I50"], min_observation_days=0))
    assert tensor.shape == (2, 1, 1)
    assert tensor.to_frame()["patient_id"].tolist() == ["q"]


def test_routine_drugs_are_paired_only_outside_inpatient_stays():
    diagnoses = [
        (day, code, None, setting)
        for day, setting in [(-9, "inpatient"), (-5, "outpatient")]
        for code in ("I10", "Z66")
    ]
    drugs = ["Sodium Chloride 0.9%  Flush", "Acetaminophen", "Lisinopril"]
    records = Records(
        make_table(diagnoses, DIAGNOSES),
        make_table([(day, drug, None) for day in (-9, -5) for drug in drugs], ORDERS),
    )
    outpatient = {(code, drug): 1 for code in ("I10", "Z66") for drug in drugs[1:]}
    assert count_cells(records, pairing="same-visit") == outpatient | {("I10", "Lisinopril"): 2}
    assert list(count_cells(records, pairing="same-visit", keep_routine=True).values()) == [2] * 6
    for pairing in ("auto", "same-visit"):
        count = partial(count_tensor, records, pairing=pairing)
        # Both flushes and the ward's acetaminophen.
        assert count().orders_left_out == 3
        assert count(keep_routine=True).orders_left_out == 0
        assert count(exclude_drugs=["lisinopril"]).orders_left_out == 5


def test_exclude_drugs_matches_name_class_or_pattern():
    drugs = ["Aspirin", "Aspirin EC", "Insulin (human)", "atorvastatin"]
    records = Records(medications=make_table([(-1, drug, "I10") for drug in drugs], ORDERS))
    cells = count_cells(records, exclude_drugs=["aspirin", "insulin (*"])
    assert [drug for _, drug in cells] == ["Atorvastatin"]
    assert (
        len(count_cells(records, group_drugs="class", exclude_drugs=["statins", "aspirin*"])) == 1
    )
    with pytest.warns(UserWarning, match="'asprin'"):
        assert len(count_cells(records, exclude_drugs=["asprin"], group_drugs=None)) == 4


def test_count_tensor_rejects_empty_or_oversized_input(monkeypatch):
    diagnoses = make_table([(-1, code, None, None) for code in ("I10", "E11.9")], DIAGNOSES)
    records = Records(diagnoses, make_table([(-1, "x", None)], ORDERS))
    with pytest.raises(EmptyCohortError, match="tensor is empty"):
        count_tensor(records, pairing="linked")
    with pytest.raises(InputError, match="patient 'z' of the cohort"):
        count_tensor(records, make_cohort("z"))
    monkeypatch.setattr(size_limits, "MAX_PAIRS", 1)
    with pytest.raises(InputError, match=r"\(2 pairs\) exceeds the limit"):
        count_tensor(records)
