import base64
import io
import zipfile
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import load_workbook

from phenokin.errors import InputError
from phenokin.report import display
from phenokin.report.downloads import parse_number
from phenokin.report.masking import Mask


@pytest.fixture
def outputs(monkeypatch):
    bundles = []
    monkeypatch.setattr(display, "display", lambda data, raw, **rest: bundles.append(data | rest))
    with plt.rc_context():
        display.apply_book_style()
        yield bundles


def read_download(output):
    link = BeautifulSoup(output["text/html"], "html.parser").select_one("a[download]")
    return link["download"], base64.b64decode(link["href"].partition(",")[2])


def download_table(outputs, table, **options):
    display.show_table(table, anchor="name", download=True, **options)
    file_name, content = read_download(outputs[-1])
    assert file_name == "name.xlsx"
    return load_workbook(io.BytesIO(content))


def test_workbook_has_displayed_values_as_numbers(outputs):
    mask = Mask(active=True)
    table = pd.DataFrame(
        {
            "patients": [mask.count(2031), mask.count(7), mask.count(0)],
            "share": [mask.share(250, 500), mask.share(7, 500), mask.share(500, 500)],
            "score": [0.817439, np.nan, 1234.56],
            "ratio": ["1.32 (1.10 to 1.58)", "", "-0.50 (-0.75 to +0.25)"],
            "age": ["54.1 ± 9.2", "≈250 (12%)", "≈40 (7-8%)"],
            "difference": ["-0.12", "1.50", ""],
        }
    )
    workbook = download_table(outputs, table, caption="Baseline.", decimals=2)
    assert {header: values for header, *values in zip(*workbook["table"].values, strict=True)} == {
        "patients": [2030, "<11", 0],
        "share": ["49-51%", "hidden", 1],
        "share, low": [0.49, None, None],
        "share, high": [0.51, None, None],
        "score": [0.82, None, 1235],
        "ratio": [1.32, None, -0.5],
        "ratio, low": [1.1, None, -0.75],
        "ratio, high": [1.58, None, 0.25],
        "age": [54.1, 250, 40],
        "age, spread": [9.2, None, None],
        "age, share": [None, 0.12, None],
        "age, low": [None, None, 0.07],
        "age, high": [None, None, 0.08],
        "difference": [-0.12, 1.5, None],
    }
    assert workbook["table"]["A2"].number_format == '"≈"#,##0'
    assert [cell.value for cell in workbook["notes"]["A"]][1] == "Baseline."
    assert "rounded" in workbook["notes"]["A3"].value


def test_workbook_keeps_codes_and_formulas_as_text(outputs):
    table = pd.DataFrame(
        {"=code()": ["250.00", "007", "428"], "name": ["=1+1", "5%", "#N/A"]},
        pd.Index(["401.9", "<b>", "@x"], name="group"),
    )
    sheet = download_table(outputs, table, caption="=2+2")["table"]
    expected = table.reset_index()
    assert list(sheet.values) == [tuple(expected), *expected.itertuples(index=False, name=None)]
    assert {cell.data_type for row in sheet for cell in row} == {"s"}
    with zipfile.ZipFile(io.BytesIO(read_download(outputs[0])[1])) as archive:
        assert not any(b"<f>" in archive.read(name) for name in archive.namelist())


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (pd.DataFrame({"count": []}), [("count",)]),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), [("a", "a"), (1, 2)]),
        (pd.DataFrame({("F1", "mean"): [0.5]}), [("F1 mean",), (0.5,)]),
    ],
)
def test_workbook_handles_unusual_headers_and_no_rows(outputs, table, expected):
    assert list(download_table(outputs, table)["table"].values) == expected


@given(st.floats(-1e9, 1e9), st.integers(0, 4))
def test_parse_number_inverts_format_number(value, decimals):
    expected = round(value, decimals if abs(value) < 1000 else 0)
    assert parse_number(display.format_number(value, decimals))[0] == expected


def test_figure_has_anchor_description_and_svg_with_literal_text(outputs):
    label = "<script>alert(1)</script> & $x$"
    for _ in range(2):
        figure, axes = plt.subplots()
        axes.plot([1, 2], label="cases")
        axes.set(xlabel=label, ylabel="Patients").append(axes.legend())
        display.show_figure(figure, "Survival.", anchor="survival", download=True)
    target, image, caption = outputs[:3]
    assert 'id="survival"' in target["text/html"]
    assert image["metadata"]["image/png"]["alt"] == (
        f"Survival. Horizontal axis: {label}. Vertical axis: Patients. Legend: cases."
    )
    file_name, content = read_download(caption)
    elements = list(ElementTree.fromstring(content).iter())
    assert file_name == "survival.svg"
    assert label in [element.text for element in elements]
    assert not any(element.tag.endswith("script") for element in elements)
    assert outputs[:3] == outputs[3:]


def test_workbook_holds_no_creation_time(outputs):
    properties = download_table(outputs, pd.DataFrame({"a": [1]})).properties
    assert properties.created.year == properties.modified.year == 1980


@pytest.mark.parametrize("anchor", [None, "", "two words", '"><b>', "1st"])
def test_download_rejects_invalid_anchor(outputs, anchor):
    with pytest.raises(InputError, match="anchor="):
        display.show_table(pd.DataFrame({"a": [1]}), anchor=anchor, download=True)
