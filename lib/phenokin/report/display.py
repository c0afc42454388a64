"""Notebook display of tables, figures and glued values, with users' text escaped."""

import base64
import html
import io
import re
from collections.abc import Collection, Hashable
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from IPython.display import display
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.text import Text
from matplotlib.ticker import LogFormatter, LogFormatterMathtext
from myst_nb import glue

from phenokin.errors import InputError
from phenokin.report.downloads import format_figure_link, format_table_link

_DPI = 130
_ANCHOR_PATTERN = re.compile(r"[A-Za-z][A-Za-z0-9_-]*")
_RANGE_PATTERN = re.compile(r"[\d.]+-[\d.]+%")
_UNCERTAINTY_PATTERN = re.compile(r"± \d|\([-+.\d]+ to [-+.\d]+\)")
# MathJax would otherwise typeset any text between dollar signs in a code's name.
MATHJAX_IGNORE_CLASSES = "tex2jax_ignore mathjax_ignore"


def apply_book_style() -> None:
    """Set a color-blind palette, and disable math parsing so that labels render literally."""
    sns.set_theme(
        context="paper",
        style="whitegrid",
        palette="colorblind",
        font_scale=1.1,
        rc={
            "figure.figsize": (7.0, 3.4),
            "figure.constrained_layout.use": True,
            "grid.color": "0.92",
            "text.parse_math": False,
        },
    )


def show_table(
    table: pd.DataFrame,
    caption: str = "",
    decimals: int = 3,
    folded: bool = False,
    *,
    anchor: str | None = None,
    download: bool = False,
    numeric_columns: Collection[Hashable] = (),
) -> None:
    """Display every row of ``table``; an unnamed integer index and blank columns are omitted.

    ``anchor`` is the table's id. With ``download``, a link offers the displayed values as
    ``anchor``.xlsx, where ``numeric_columns`` names the text columns that hold numbers.
    """
    id_attribute = format_id_attribute(anchor, download)
    numeric_columns = {_format_header(name, table.columns) for name in numeric_columns}
    table = _flatten_table(table)
    cells = table.astype(object).map(partial(_format_cell, decimals=decimals))
    with pd.option_context("display.max_colwidth", None):
        body, text = cells.to_html(border=0, index=False), cells.to_string(index=False)
    # Non-breaking spaces keep a standard deviation or an interval on one line.
    body = _UNCERTAINTY_PATTERN.sub(lambda match: match[0].replace(" ", "&nbsp;"), body)
    # A browser would break a masked share such as 49-51% at its hyphen.
    body = _RANGE_PATTERN.sub(r'<span style="white-space: nowrap">\g<0></span>', body)
    if anchor and download:
        numeric_indices = [
            index
            for index, (name, column) in enumerate(table.items())
            if name in numeric_columns or any(map(pd.api.types.is_number, column.dropna()))
        ]
        headers = [
            " ".join(map(str, name if isinstance(name, tuple) else [name])).strip()
            for name in cells.columns
        ]
        body += format_table_link(cells.set_axis(headers, axis=1), numeric_indices, caption, anchor)
    if folded:
        body = f"<details><summary>{html.escape(caption)}</summary>{body}</details>"
    else:
        body = _format_caption(caption) + body
    markup = f'<div class="result-table {MATHJAX_IGNORE_CLASSES}"{id_attribute}>{body}</div>'
    display({"text/html": markup, "text/plain": text}, raw=True)


def format_id_attribute(anchor: str | None, download: bool = False) -> str:
    """Validate ``anchor``, and return it as an HTML attribute with a leading space."""
    if anchor is None and not download:
        return ""
    if not (isinstance(anchor, str) and _ANCHOR_PATTERN.fullmatch(anchor)):
        raise InputError(
            f"anchor={anchor!r} must start with a letter and hold only ASCII letters, digits, "
            "hyphens and underscores. download=True needs an anchor, which names the file."
        )
    return f' id="{anchor}"'


def format_number(value: float, decimals: int) -> str:
    """Format a table's float, with no decimals from 1,000 upwards."""
    return f"{value:,.{decimals if abs(value) < 1000 else 0}f}"


def show_figure(
    figure: Figure, caption: str, *, anchor: str | None = None, download: bool = False
) -> None:
    """Display ``figure`` above its caption, and close it.

    ``anchor`` is the figure's id. With ``download``, a link offers it as ``anchor``.svg.
    """
    id_attribute = format_id_attribute(anchor, download)
    png = encode_png(figure)
    link = format_figure_link(figure, anchor) if anchor and download else ""
    # The figure's text is also emitted as text/plain, so that privacy tests can search it.
    labels = dict.fromkeys(text.get_text() for text in figure.findobj(Text))
    image = {"image/png": png, "text/plain": " | ".join(filter(None, labels))}
    alt_text = _describe_figure(figure, caption)
    plt.close(figure)
    if anchor:
        display({"text/html": f"<span{id_attribute}></span>", "text/plain": ""}, raw=True)
    display(image, raw=True, metadata={"image/png": {"alt": alt_text}})
    display({"text/html": _format_caption(caption, link), "text/plain": caption}, raw=True)


def encode_png(figure: Figure) -> str:
    """Return ``figure`` as a base64-encoded PNG."""
    for axis in figure.findobj(Axis):
        # A log axis formats its ticks as mathtext, which `apply_book_style` disables.
        if isinstance(axis.get_major_formatter(), LogFormatterMathtext):
            axis.set_major_formatter("{x:,.10g}")
        if isinstance(axis.get_minor_formatter(), LogFormatterMathtext):
            axis.set_minor_formatter(LogFormatter())
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=_DPI, bbox_inches="tight", metadata={"Software": None})
    return base64.b64encode(png.getvalue()).decode()


def show_note(text: str) -> None:
    """Display a sentence that was computed, such as why a section is empty."""
    display({"text/html": _format_caption(text), "text/plain": text}, raw=True)


def glue_values(**values: float | str) -> None:
    """Make each value available to the prose as ``{glue:text}`name```."""
    for name, value in values.items():
        # MyST-NB parses the value's repr, which round-trips only for built-in types.
        glue(name, np.asarray(value).item(), display=False)


def _flatten_table(table: pd.DataFrame) -> pd.DataFrame:
    """Return ``table`` with one header row, its index as columns, and no blank column."""
    table = table.rename(columns=partial(_format_header, columns=table.columns))
    if any(table.index.names) or not pd.api.types.is_integer_dtype(table.index):
        names = [name or " " * (level + 1) for level, name in enumerate(table.index.names)]
        table = table.rename_axis(names).reset_index(allow_duplicates=True)
    is_nonblank = (table.astype(object) != "").any() | table.empty
    return table.loc[:, is_nonblank].rename_axis(columns=[None] * table.columns.nlevels)


def _format_header(name: Hashable, columns: pd.Index) -> Hashable:
    """Prefix a numeric column label with the name of ``columns``."""
    is_numbered = columns.name and pd.api.types.is_numeric_dtype(columns)
    return f"{columns.name} {name:g}" if is_numbered else name


def _format_cell(value: object, decimals: int) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, float | np.floating):
        return format_number(float(value), decimals)
    return str(value)


def _describe_figure(figure: Figure, caption: str) -> str:
    """Return alternative text: the caption, then what the panels plot."""
    panels = [axes for axes in figure.axes if axes.axison and axes.get_label() != "<colorbar>"]
    texts = {
        "Panels": [axes.get_title() for axes in panels],
        "Horizontal axis": [figure.get_supxlabel(), *(axes.get_xlabel() for axes in panels)],
        "Vertical axis": [figure.get_supylabel(), *(axes.get_ylabel() for axes in panels)],
        "Legend": [text.get_text() for legend in figure.findobj(Legend) for text in legend.texts],
    }
    lists = {part: "; ".join(filter(None, dict.fromkeys(items))) for part, items in texts.items()}
    return " ".join([caption, *(f"{part}: {items}." for part, items in lists.items() if items)])


def _format_caption(text: str, link: str = "") -> str:
    content = f"{html.escape(text)} {link}".strip()
    return f'<p class="result-caption {MATHJAX_IGNORE_CLASSES}">{content}</p>' if content else ""
