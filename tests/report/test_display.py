import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from IPython.lib.pretty import pretty
from myst_nb.core.variables import format_plain_text

from phenokin.report import display

MARKUP_TEXT = r"<script>x</script> *a* $\frac$ & co"


@pytest.fixture
def outputs(monkeypatch):
    bundles = []
    monkeypatch.setattr(display, "display", lambda bundle, **_: bundles.append(bundle))
    with plt.rc_context():
        display.apply_book_style()
        yield bundles


@pytest.mark.parametrize("folded", [False, True])
def test_show_table_escapes_text_and_shows_every_row(outputs, folded):
    display.show_table(
        pd.DataFrame({MARKUP_TEXT: [MARKUP_TEXT * 9, *range(200)]}), MARKUP_TEXT, folded=folded
    )
    [table] = outputs
    assert ("<details>" in table["text/html"]) == folded
    assert "<script>" not in table["text/html"]
    assert table["text/html"].count("&lt;script&gt;") == 11
    assert MARKUP_TEXT * 9 in table["text/plain"]
    assert len(table["text/plain"].splitlines()) == 202


def test_show_figure_renders_dollars_literally_and_log_ticks_as_numbers(outputs):
    figure, axes = plt.subplots()
    axes.loglog([0.001, 1], [1, 10_000])
    axes.set_title(MARKUP_TEXT)
    display.show_figure(figure, "A caption")
    labels = outputs[0]["text/plain"].split(" | ")
    assert {MARKUP_TEXT, "0.001", "10,000"} <= set(labels)
    assert not any("mathdefault" in label for label in labels)


@pytest.mark.parametrize(
    "value", ["1,197", "007", "it's", MARKUP_TEXT, np.float32(0.5), np.int64(3)]
)
def test_glued_value_round_trips(value, monkeypatch):
    glued = []
    monkeypatch.setattr(display, "glue", lambda _, plain, **__: glued.append(pretty(plain)))
    display.glue_values(name=value)
    assert format_plain_text(glued[0], "") == str(value)


def test_show_table_has_one_header_row_and_no_blank_column(outputs):
    table = pd.DataFrame([[0.5, 2500.25, ""]], pd.Index(["NMF"], name="method"), [10, 20, 30])
    display.show_table(table.rename_axis(columns="rank"))
    lines = [" ".join(line.split()) for line in outputs[0]["text/plain"].splitlines()]
    assert lines == ["method rank 10 rank 20", "NMF 0.500 2,500"]
