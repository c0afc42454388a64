import json
import lzma

import pytest

from benchmarks import drug_coverage
from phenokin.records.terminology.build_drug_directory import build_table
from phenokin.records.terminology.drug_directory import DIRECTORY_PATH
from phenokin.records.terminology.drugs import get_resolver, resolve_drug, select_main_categories


@pytest.fixture(scope="module")
def sources(public_data):
    return drug_coverage.read_sources(public_data)


@pytest.fixture(scope="module")
def nhanes_table(public_data):
    return drug_coverage.read_nhanes_file(public_data, "RXQ_DRUG")


@pytest.mark.parametrize(
    ("name", "min_ingredient_share", "min_class_share"),
    [
        ("MIMIC-III", 0.95, 0.9),
        ("MIMIC-IV", 0.95, 0.9),
        ("MEPS 2018", 0.95, 0.9),
        ("NHANES", 0.95, 0.9),
        ("eICU, named orders", 0.9, 0.85),
        # 10.3% of these orders have only a proprietary code that no row of the demo names.
        ("eICU", 0.88, 0.85),
        ("OMOP demo", 0.9, 0.85),
    ],
)
def test_coverage_of_public_orders(sources, name, min_ingredient_share, min_class_share):
    shares = drug_coverage.measure_coverage(sources[name], get_resolver())
    assert shares["ingredient"] >= min_ingredient_share
    assert shares["class"] >= min_class_share


@pytest.mark.parametrize("name", ["MIMIC-III", "MIMIC-IV"])
def test_name_and_ndc_of_an_order_agree(sources, name):
    pairs = drug_coverage.compare_with_ndc(sources[name], get_resolver())
    assert len(pairs) > 5000
    assert pairs["is_wrong"].mean() <= 0.01


def test_ingredients_and_classes_agree_with_nhanes(sources, nhanes_table):
    orders = drug_coverage.compare_with_nhanes(sources["NHANES"], nhanes_table, get_resolver())
    assert orders["is_wrong_ingredient"].mean() <= 0.01
    assert orders["is_wrong_class"].mean() <= 0.01
    assert not drug_coverage.matches_categories("Statins", "cardiovascular agents loop diuretics")


def test_200_commonest_nhanes_drugs_have_a_class(sources):
    names = sources["NHANES"].orders["RXDDRUG"]
    names = names[~names.str.endswith("UNSPECIFIED")].value_counts().index[:200]
    assert [name for name in names if not resolve_drug(name).drug_class] == []


def test_nhanes_drugs_get_the_category_of_their_main_use(nhanes_table):
    table = nhanes_table.set_index("RXDDRUG", drop=False)
    selected = select_main_categories(table["RXDDRUG"], table.filter(regex="^RXDDCN.B$"))
    assert selected[["BUPROPION", "DOXYCYCLINE", "DILTIAZEM", "SOTALOL"]].tolist() == [
        "ANTIDEPRESSANTS",
        "TETRACYCLINES",
        "CALCIUM CHANNEL BLOCKING AGENTS",
        "ANTIARRHYTHMIC AGENTS",
    ]


@pytest.mark.slow
def test_committed_table_is_what_the_script_derives(public_data):
    table = build_table(public_data / "vocabularies" / "ndctext.zip")
    is_equal = json.loads(json.dumps(table)) == json.loads(
        lzma.decompress(DIRECTORY_PATH.read_bytes())
    )
    assert is_equal
