import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phenokin.records.terminology.drugs import (
    ROUTINE_INGREDIENTS,
    DrugResolver,
    is_container,
    resolve_drug,
    resolve_drugs,
    select_main_categories,
)


@pytest.mark.parametrize(
    ("text", "expected_name", "expected_class"),
    [
        # Brands, international names and tall-man letters.
        ("LASIX", "Furosemide", "Loop diuretics"),
        ("frusemide", "Furosemide", "Loop diuretics"),
        ("Coumadin®", "Warfarin", "Anticoagulants"),
        ("Eliquis 5mg", "Apixaban", "Anticoagulants"),
        ("Solu-MEDROL (PF)", "Methylprednisolone", "Corticosteroids"),
        ("HYDROmorphone (Dilaudid)", "Hydromorphone", "Opioids"),
        ("montelukast", "Montelukast", "Leukotriene receptor antagonists"),
        ("ezetimibe", "Ezetimibe", "Cholesterol absorption inhibitors"),
        # Salts, packages, RxNorm names and truncation.
        ("Losartan Potassium", "Losartan", "Angiotensin receptor blockers"),
        ("dexamethasone sodium phosphate", "Dexamethasone", "Corticosteroids"),
        ("penicillin v potassium", "Penicillin V", "Penicillins"),
        ("sodium valproate", "Valproate", "Anticonvulsants"),
        ("10 ML VIAL : INSULIN GLARGINE 100 UNIT/ML SC SOLN", "Insulin glargine", "Insulins"),
        ("lisinopril 10 MG Oral Tablet [Zestril]", "Lisinopril", "ACE inhibitors"),
        ("Lisinopril 20 MG Oral Tablet", "Lisinopril", "ACE inhibitors"),
        ("HYDROCHLOROTHIAZ", "Hydrochlorothiazide", "Thiazide diuretics"),
        ("Potassium Chl 20 mEq / 1000 mL NS", "Potassium chloride", "Potassium supplements"),
        ("Vit. B-12", "Cyanocobalamin", "Vitamin B12"),
        # Carriers and combinations.
        ("Vancomycin in Dextrose 5%", "Vancomycin", "Glycopeptide antibiotics"),
        ("Acetaminophen w/Codeine", "Acetaminophen / codeine", "Opioids"),
        ("Tylenol #3", "Acetaminophen / codeine", "Opioids"),
        ("Zosyn", "Piperacillin / tazobactam", "Penicillins"),
        ("Zestoretic", "Hydrochlorothiazide / lisinopril", "ACE inhibitors + Thiazide diuretics"),
        ("insulin lispro; insulin lispro protamine", "Insulin lispro", "Insulins"),
        # Stems that belong to another class, and drugs with several uses.
        ("Domperidone", "Domperidone", "Prokinetics"),
        ("stanozolol", "Stanozolol", "Androgens"),
        ("aripiprazole", "Aripiprazole", "Antipsychotics"),
        ("nystatin", "Nystatin", "Antifungals"),
        ("loperamide", "Loperamide", "Antidiarrheals"),
        ("bupropion", "Bupropion", "Other antidepressants"),
        ("doxycycline", "Doxycycline", "Tetracyclines"),
        ("diltiazem", "Diltiazem", "Calcium channel blockers"),
        ("Influenza Virus Vaccine", "Influenza vaccine", "Vaccines"),
    ],
)
def test_name_resolves_to_ingredients_and_class(text, expected_name, expected_class):
    drug = resolve_drug(text)
    assert (drug.name, drug.drug_class) == (expected_name, expected_class)


@pytest.mark.parametrize(
    ("text", "route", "expected_class"),
    [
        ("timolol", None, "Beta blockers"),
        ("timolol eye drops", None, "Glaucoma drugs"),
        ("Timolol Maleate 0.5%", "BOTH EYES", "Glaucoma drugs"),
        ("Timoptic", None, "Glaucoma drugs"),
        ("latanoprost", None, "Glaucoma drugs"),
        ("erythromycin ointment", "LEFT EYE", "Ophthalmic antibiotics"),
        ("hydrocortisone cream", None, "Topical corticosteroids"),
        ("hydrocortisone", "IV", "Corticosteroids"),
        ("fluticasone nasal", None, "Nasal corticosteroids"),
        ("nitroglycerin ointment", "TP", "Nitrates"),
        ("clonidine patch", "TP", "Central alpha-2 agonists"),
        ("phenylephrine", "IV DRIP", "Vasopressors and inotropes"),
        ("phenylephrine 10 mg tablet", None, "Decongestants"),
        ("acetaminophen/dextromethorphan/phenylephrine", None, "Cough and cold combinations"),
        ("Tylenol Cold and Flu Severe", None, "Cough and cold combinations"),
        ("lidocaine-epinephrine", None, "Local anesthetics"),
    ],
)
def test_class_depends_on_route_and_other_ingredients(text, route, expected_class):
    assert resolve_drug(text, route).drug_class == expected_class


@pytest.mark.parametrize(
    "text",
    [
        "",
        "study drug",
        "Examplomab in Dextrose 5%",
        "Examplomab-valsartan",
        "valsartan 80 MG / examplomab 5 MG",
        "prednis",
        "CALCIUM CHANNEL BLOCKING AGENTS",
        "insulin needles",
        "donepezil 5 mg or placebo",
        "0",
        "5640",
        "99999-9999-99",
    ],
)
def test_unknown_or_ambiguous_text_resolves_to_nothing(text):
    assert resolve_drug(text) is None


@pytest.mark.parametrize(
    ("codes", "expected_name"),
    [
        ("0002-7510-01 0002751001 00002751001 00002-7510-01 0002-7510", "Insulin lispro"),
        ("63323-262-01 6332326201 63323026201 63323-0262-01 NDC:63323026201", "Heparin"),
        ("60505-2578-9 6050525789 60505257809 60505-2578-09 60505257809.0", "Atorvastatin"),
    ],
    ids=["4-4-2", "5-3-2", "5-4-1"],
)
def test_ndc_resolves_in_every_layout(codes, expected_name):
    assert {resolve_drug(code).name for code in codes.split()} == {expected_name}


@pytest.mark.parametrize(
    ("text", "is_carrier", "is_routine"),
    [
        ("D5 1/2NS", True, False),
        ("Lactated Ringers", True, False),
        ("00338011704", True, False),
        ("Heparin Flush (10 units/ml)", True, True),
        ("Vancomycin in Dextrose 5%", False, False),
        ("ZOFRAN", False, True),
        ("paracetamol", False, True),
        ("Sennosides-Docusate Sodium", False, True),
        ("Pneumococcal Vac Polyvalent", False, True),
        ("Acetaminophen w/Codeine", False, False),
    ],
)
def test_carrier_and_routine_orders_are_identified_by_ingredient(text, is_carrier, is_routine):
    drug = resolve_drug(text)
    assert (drug.is_carrier, drug.is_routine) == (is_carrier, is_routine)


def test_routine_ingredients_are_names_that_the_resolver_returns():
    assert {
        resolve_drug(name).ingredients[0] for name in ROUTINE_INGREDIENTS
    } == ROUTINE_INGREDIENTS


def test_container_is_a_name_without_a_drug():
    texts = ["Bag", "Soln.", "Syringe (IV)", "Examplomab vial", "Calcium Acetate Soln", ""]
    assert [is_container(text) for text in texts] == [True, True, True, False, False, False]


def test_resolver_without_supplement_knows_fda_names_only():
    resolver = DrugResolver(use_supplement=False)
    assert resolver.resolve("Lasix").drug_class == "Loop diuretics"
    assert resolver.resolve("frusemide") is None
    assert resolver.resolve("acetaminophen").drug_class is None


def test_unresolved_order_takes_the_drug_of_its_code_only_if_the_others_agree():
    orders = pd.DataFrame(
        [
            ("Lasix", None, "1", "Furosemide"),
            (None, None, "1", "Furosemide"),
            ("aspirin", None, "2", "Aspirin"),
            ("unreadable", "00002751001", "2", "Insulin lispro"),
            (None, None, "2", None),
            ("warfarin", None, None, "Warfarin"),
            (None, None, None, None),
        ],
        columns=["name", "ndc", "code", "expected"],
        index=list("abcdefg"),
        dtype=object,
    )
    drugs = resolve_drugs(orders, ["name", "ndc"], code_column="code")
    actual = {label: drug and drug.name for label, drug in drugs.items()}
    assert actual == orders["expected"].to_dict()


def test_main_category_is_the_one_that_lists_the_drugs_of_the_same_class():
    table = pd.DataFrame(
        [
            ("DILTIAZEM", "antiarrhythmics", "channel blockers"),
            ("AMLODIPINE", "channel blockers", ""),
            ("EXAMPLOMAB", "first", "second"),
            ("ASPIRIN", "", ""),
        ]
    )
    selected = select_main_categories(table[0], table[[1, 2]])
    assert selected.tolist() == ["channel blockers", "channel blockers", "first", ""]


FRAGMENTS = "sodium potassium chl insulin lasix tylenol vit vaccine free for in w/ - ; ( : 0002 eye"
texts = st.text() | st.lists(st.sampled_from(FRAGMENTS.split()) | st.text(max_size=3)).map(" ".join)


@settings(max_examples=300)
@given(texts, st.none() | texts)
def test_any_text_resolves_to_nothing_or_to_sorted_ingredients(text, route):
    drug = resolve_drug(text, route)
    assert drug is None or (drug.name and list(drug.ingredients) == sorted(set(drug.ingredients)))
