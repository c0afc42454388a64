import copy
from dataclasses import replace

import pandas as pd
import pytest
from openpyxl import load_workbook
from playwright.sync_api import expect

import phenokin as pk
from phenokin.errors import InputError
from phenokin.report.browser import build_cards, render_browser
from phenokin.report.masking import Mask
from support.chromium import PHONE_VIEWPORT, launch_chromium, open_phone_tab

MASK = Mask(active=True)
MARKUP = "</script><img src=x onerror=alert(1)> \"'{{ 7 * 7 }} $x$ =1+1"
# Patients, a diagnosis, and each patient's orders for it.
GROUPS = [
    (61, "E11.9", ["metformin"] * 6 + ["glipizide"] * 2),
    (3, "E11.9", ["glyburide"]),
    (102, "I10", ["lisinopril", "amlodipine"]),
    (7, "B20", ["zidovudine"] * 20),
]


@pytest.fixture(scope="module")
def records():
    rows = [
        (f"{group}-{patient}", f"2020-01-{day:02}", code, drug)
        for group, (patient_count, code, drugs) in enumerate(GROUPS)
        for patient in range(patient_count)
        for day, drug in enumerate(drugs, start=1)
    ]
    columns = ["patient_id", "date", "diagnosis", "drug"]
    return pk.Records(medications=pd.DataFrame(rows, columns=columns))


def fit_model(records, group_drugs):
    tensor = pk.count_tensor(records, group_diagnoses="category", group_drugs=group_drugs)
    return pk.Limestone(3, random_state=0).fit(tensor), tensor


@pytest.fixture(scope="module")
def fitted(records):
    return fit_model(records, "class")


def test_cards_withhold_small_groups_and_rare_ingredients(fitted, records):
    for mask, is_shown in (MASK, False), (Mask(active=False), True):
        markup = render_browser(build_cards(*fitted, mask, records=records), "", "browser")
        assert "glipizide" in markup
        for rare_text in "glyburide", "zidovudine", "B20":
            assert (rare_text in markup) == is_shown


@pytest.mark.parametrize(
    ("group_drugs", "classes"),
    [
        ("class", ["Biguanides", "Sulfonylureas"]),
        ("ingredient", ["Biguanides", "Sulfonylureas"]),
        (None, ["Biguanides", "Sulfonylureas"]),
        (dict.fromkeys(["metformin", "glipizide"], "Oral agents"), ["Oral agents"]),
    ],
)
def test_cards_have_ingredients_and_classes_under_any_grouping(records, group_drugs, classes):
    [card, _] = build_cards(*fit_model(records, group_drugs), MASK, records=records)
    assert card.terms["ingredient"] == ["glipizide", "metformin"]
    assert card.terms["drug class"] == classes


def test_markup_is_identical_for_values_that_the_mask_equates(fitted):
    model, tensor = fitted

    def render_variant(patient_count, probability_shift):
        variant = copy.deepcopy(model)
        variant.summary_.loc[1, ["patients", "prevalence"]] = patient_count, patient_count / 173
        table = variant.phenotypes_
        rows = table.index[(table["phenotype"] == 1) & (table["mode"] == "medication")]
        table.loc[rows, "probability"] = 0.5 + probability_shift, 0.5 - probability_shift
        table.loc[rows] = table.loc[rows].sort_values("probability", ascending=False).to_numpy()
        return render_browser(build_cards(variant, tensor, MASK), "", "browser")

    assert render_variant(102, 0.004) == render_variant(98, -0.004)
    assert render_variant(102, 0.004) != render_variant(103, 0.004)


def test_cards_cover_diagnoses_alone_and_no_reportable_phenotype():
    for patient_count, expected in (12, [["diagnosis"]]), (5, []):
        tensor = pk.CountTensor([[3, 1]] * patient_count)
        cards = build_cards(pk.Limestone(1).fit(tensor), tensor, MASK)
        assert [list(card.entries) for card in cards] == expected
        assert ("No phenotype has" in render_browser(cards, "", "browser")) == (not expected)


def test_cards_warn_of_low_stability_and_reject_invalid_shares(fitted):
    cards = build_cards(*fitted, MASK, pd.Series([1.0, 0.2, 1.0]))
    assert [card.cautions for card in cards] == [[], ["most refits do not find it"]]
    with pytest.raises(InputError, match="stability"):
        build_cards(*fitted, MASK, pd.Series([80, 20, 100]))


@pytest.fixture(scope="module")
def page_url(fitted, records, tmp_path_factory):
    cards = build_cards(*fitted, MASK, pd.Series([0.6, 0.2, 1.0]), records)
    entries = {"procedure": [("=1", MARKUP, 0.25)], "lab": [("2160-0", "x" * 200, 1.0)]}
    cards += [
        replace(cards[0], number=n, label=MARKUP, entries=entries, terms={"procedure": [MARKUP]})
        for n in range(2, 8)
    ]
    cards[-1] = replace(cards[-1], stability=1.0, prevalence=None, prevalence_text="hidden")
    path = tmp_path_factory.mktemp("browser") / "page.html"
    markup = render_browser(cards, MARKUP, "browser")
    path.write_text(f'<!doctype html><meta charset="utf-8">{markup}', encoding="utf-8")
    return path.as_uri()


@pytest.fixture(scope="module")
def chromium():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def shared_tab(chromium):
    return open_phone_tab(chromium)


@pytest.fixture
def tab(shared_tab, page_url):
    shared_tab.goto(page_url)
    yield shared_tab
    assert shared_tab.page_errors() == []


def get_visible_numbers(tab):
    return list(map(int, tab.locator(".pb-number:visible").all_inner_texts()))


@pytest.mark.slow
def test_browser_filters_and_sorts(tab):
    for title, value, expected in [
        ("Diagnosis", "Type 2 diabetes mellitus", [0]),
        ("Ingredient", "lisinopril", [1]),
        ("Drug class", "Biguanides", [0]),
        ("Procedure", MARKUP, [2, 3, 4, 5, 6, 7]),
    ]:
        tab.get_by_label(title, exact=True).select_option(value)
        assert get_visible_numbers(tab) == expected
        tab.get_by_role("button", name="Clear").click()
    for query, expected in ("METFORMIN e11", [0]), ("metformin i10", []), ("", [0, 1, 2, 3, 4, 5]):
        tab.get_by_role("searchbox").fill(query)
        assert get_visible_numbers(tab) == expected
    for order, expected in ("Most stable first", [7, 0]), ("Most prevalent first", [1, 0]):
        tab.get_by_label("Sort").select_option(order)
        assert get_visible_numbers(tab)[:2] == expected


@pytest.mark.slow
def test_browser_works_by_keyboard(tab):
    tab.keyboard.press("Tab")
    tab.keyboard.type("lisinopril")
    expect(tab.get_by_role("status")).to_have_text("1 of 8 phenotypes")
    for control, key in ("Clear", "Enter"), ("Show all 8", "Space"):
        for _ in range(10):
            tab.keyboard.press("Tab")
            if tab.evaluate("document.activeElement.textContent") == control:
                break
        tab.keyboard.press(key)
    assert get_visible_numbers(tab) == list(range(8))
    expect(tab.locator("#browser-6")).to_be_focused()


@pytest.mark.slow
def test_browser_shows_markup_as_text_within_phone_width(tab):
    assert tab.locator("img").count() == 0
    assert tab.locator("#browser-2 .pb-label").text_content() == MARKUP
    assert tab.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"]
    bar = tab.locator("#browser-2 li").first
    assert " 25%" in bar.evaluate("element => getComputedStyle(element).backgroundImage")


@pytest.mark.slow
def test_browser_reveals_linked_card_and_downloads_from_disk(tab, page_url, tmp_path):
    tab.goto(f"{page_url}#browser-7")
    expect(tab.locator("#browser-7")).to_be_in_viewport()
    with tab.expect_download() as download:
        tab.get_by_text("browser.xlsx").click()
    download.value.save_as(tmp_path / download.value.suggested_filename)
    header, *rows = load_workbook(tmp_path / "browser.xlsx")["table"].values
    table = pd.DataFrame(rows, columns=header).set_index("name")
    assert table.loc["Biguanides", ["probability", "stability"]].tolist() == [0.74, 0.6]
    assert set(table.loc[MARKUP, "code"]) == {"=1"}


@pytest.mark.slow
def test_browser_shows_every_card_without_javascript(chromium, page_url):
    tab = open_phone_tab(chromium, java_script_enabled=False)
    tab.goto(page_url)
    assert get_visible_numbers(tab) == list(range(8))
    assert tab.locator("input, select, button").count() == 0
