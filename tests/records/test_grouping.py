from itertools import permutations

import pandas as pd
import pytest

import phenokin as pk
from phenokin.records.cohorts.outcomes import resolve_outcome
from phenokin.similarity.baselines import Cosine

CODES = ["250.00", "E11.2", "E14", "414.01", "I25.10"]


def make_records(codes):
    return pk.Records(pd.DataFrame({"patient_id": codes, "date": "2020-01-01", "code": codes}))


def get_group_names(records, grouping):
    groups = records.build_diagnosis_grouping(grouping, "group_diagnoses")
    return dict(zip(records.codes["code"], groups.axis.iloc[groups.group_indices], strict=True))


@pytest.mark.parametrize(
    ("outcome", "expected"),
    [("E10-E14", {"25000", "E112", "E14"}), ("410-414", {"41401", "I2510"})],
)
def test_outcome_range_reveals_counterparts(outcome, expected):
    records = make_records(CODES)
    assert set(records.codes["code"][resolve_outcome(records, [outcome]).revealing]) == expected


def test_group_table_range_is_overridden_by_listed_code():
    names = get_group_names(make_records(CODES), {"E10-E14": "diabetes", "E14": "unspecified"})
    assert (names["E112"], names["E14"]) == ("diabetes", "unspecified")


def test_category_takes_official_name():
    names = get_group_names(make_records(CODES), "category")
    assert names["I2510"] == "Chronic ischemic heart disease"


def test_ccsr_model_converts_ungrouped_visits_and_refuses_ccs():
    records = make_records(["I25.10", "J44.1"])
    model = Cosine(n_neighbors=1).fit(pk.visit_sequences(records, group_diagnoses="ccsr"), [0, 1])
    assert model.predict(pk.visit_sequences(records)).tolist() == [0, 1]
    with pytest.raises(pk.InputError, match="group_diagnoses='ccsr'"):
        model.predict(pk.visit_sequences(records, group_diagnoses="ccs"))


def make_order_records(drugs, **tables):
    orders = pd.DataFrame({"patient_id": drugs, "drug": drugs, "date": "2020-01-01"})
    return pk.Records(medications=orders.assign(diagnosis="I10"), **tables)


def get_drug_axis(records, **options):
    return pk.count_tensor(records, **options).axes["medication"].tolist()


DRUGS = ["LASIX", "frusemide 40 mg", "lisinopril 10 MG", "lisinopril 20 MG", "Study drug 7"]


def test_default_drug_axis_is_ingredients_and_keeps_unknown_drug():
    records = make_order_records(DRUGS)
    assert get_drug_axis(records) == ["Furosemide", "Lisinopril", "Study drug 7"]
    assert get_drug_axis(records, group_drugs="class")[:2] == ["ACE inhibitors", "Loop diuretics"]
    assert len(get_drug_axis(records, group_drugs=None)) == 5
    assert get_drug_axis(records, exclude_drugs=["furosemide", "ACE inhibitors"]) == DRUGS[-1:]
    assert records.coverage().set_index("system").loc["drug", "grouped"] == 4


def test_groups_table_matches_ingredient_and_falls_back_to_it():
    groups = pd.DataFrame({"kind": ["drug"], "code": "furosemide", "group": "Diuretics"})
    records = make_order_records(DRUGS, groups=groups)
    assert get_drug_axis(records) == ["Diuretics", "Lisinopril", "Study drug 7"]


def test_inpatient_orders_are_routine_or_carriers_only_by_ingredient():
    drugs = ["Vancomycin in Dextrose 5%", "Acetaminophen w/Codeine", "Tylenol", "Dextrose 5%"]
    stay = {"patient_id": "a", "date": "2020-01-01"}
    records = pk.Records(
        pd.DataFrame(stay | {"code": ["I10"], "setting": "inpatient"}),
        pd.DataFrame(stay | {"drug": drugs}),
    )
    assert get_drug_axis(records) == ["Acetaminophen / codeine", "Vancomycin"]


@pytest.mark.parametrize(("trained", "given"), [*permutations([None, "ingredient", "class"], 2)])
def test_limestone_refuses_drugs_at_another_level(trained, given):
    records = make_order_records(DRUGS[:4])
    model = pk.Limestone(1).fit(pk.count_tensor(records, group_drugs=trained))
    with pytest.raises(pk.InputError, match=f"group_drugs={trained!r}"):
        model.transform(pk.count_tensor(records, group_drugs=given))


def test_limestone_with_format_1_classes_refuses_current_classes():
    records = make_order_records(["vancomycin", "lisinopril", "furosemide"])
    classes = {"vancomycin": "Antibiotics", "lisinopril": "ACE inhibitors and ARBs"}
    tensor = pk.count_tensor(records, group_drugs=classes | {"furosemide": "Loop diuretics"})
    model = pk.Limestone(1).fit(tensor)
    assert model.transform(tensor).sum() == pytest.approx(3)
    with pytest.raises(pk.InputError, match="Refit"):
        model.transform(pk.count_tensor(records, group_drugs="class"))
