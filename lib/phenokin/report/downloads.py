"""Download links that embed their file, so that they work from disk and in a notebook."""

import base64
import html
import io
import re
import tempfile
import zipfile
from collections.abc import Collection
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from openpyxl import Workbook, load_workbook

from phenokin.report.masking import SUPPRESSED_TEXT
from phenokin.report.spreadsheet import write_workbook

_MEDIA_TYPES = {
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "svg": "image/svg+xml",
}
_NUMBER = r"≈?[-+]?(?:0|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d*)(?:\.\d+)?%?"
_NUMBER_PATTERN = re.compile(_NUMBER)
# A code such as 250.00 matches _NUMBER too, but has no such symbol, and is not a fraction.
_MARKED_NUMBER_PATTERN = re.compile(rf"(?=.*[≈%,]|[-+]?0\.\d|\+){_NUMBER}|[<>] ?{_NUMBER}")
_SHARE_RANGE = r"(?P<low>[\d.]+)-(?P<high>[\d.]+)%"
# Each group of a compound cell gets a column of its own; the group `value` keeps the header.
_COMPOUND_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        rf"(?P<value>{_NUMBER}) \((?P<low>{_NUMBER}) to (?P<high>{_NUMBER})\)",
        rf"(?P<value>{_NUMBER}) ± (?P<spread>{_NUMBER})",
        rf"(?P<value>{_NUMBER}) \((?P<share>{_NUMBER})(?<=%)\)",
        rf"(?P<value>{_NUMBER}) \({_SHARE_RANGE}\)",
        _SHARE_RANGE,
    )
]
_CONTROL_CHARACTER_PATTERN = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")  # XML forbids these.
_TIMESTAMP_PATTERN = re.compile(rb"\d{4}-\d\d-\d\dT[\d:]{8}Z")


def format_table_link(
    cells: pd.DataFrame, numeric_columns: Collection[int], caption: str, name: str
) -> str:
    """Return a link to ``name``.xlsx, made from a table's displayed text alone.

    ``numeric_columns`` holds the indices of the columns whose plain digits are not codes.
    """
    texts, is_number = split_numbers(cells, numeric_columns)
    notes = [caption] if caption else []
    if any(cell.startswith(("≈", SUPPRESSED_TEXT)) for cell in cells.to_numpy().flat):
        notes += ["Counts of patients are rounded to five, and those of 1 to 10 are hidden."]
    sheets = {"table": texts} | ({"notes": pd.DataFrame({"notes": notes})} if notes else {})
    with tempfile.TemporaryDirectory() as directory:
        write_workbook(sheets, Path(directory) / "table.xlsx")
        workbook = load_workbook(Path(directory) / "table.xlsx")
    for row, column in np.argwhere(is_number).tolist():
        cell = workbook["table"].cell(row + 2, column + 1)
        cell.value, cell.number_format = parse_number(texts.iat[row, column])
    return _format_link(_serialize_workbook(workbook), name, "xlsx")


def format_figure_link(figure: Figure, name: str) -> str:
    """Return a link to ``name``.svg, whose labels are editable text."""
    svg = io.BytesIO()
    # A fixed salt and no date make the file reproducible.
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": name}):
        metadata = {"Date": None, "Creator": None}
        figure.savefig(svg, format="svg", bbox_inches="tight", metadata=metadata)
    return _format_link(_CONTROL_CHARACTER_PATTERN.sub(b" ", svg.getvalue()), name, "svg")


def split_numbers(
    cells: pd.DataFrame, numeric_columns: Collection[int] = ()
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return ``cells`` with a column for each part of an interval, and which cells are numbers.

    Examples
    --------
    >>> cells = pd.DataFrame({"code": ["250.00"], "ratio": ["1.2 (0.9 to 1.5)"]})
    >>> texts, is_number = split_numbers(cells)
    >>> texts.iloc[0].to_dict()
    {'code': '250.00', 'ratio': '1.2', 'ratio, low': '0.9', 'ratio, high': '1.5'}
    >>> is_number.tolist()
    [[False, True, True, True]]
    """
    headers, columns, is_number = [], [], []
    for index, (header, texts) in enumerate(cells.items()):
        splits = [_split_cell(text) for text in texts]
        is_numeric = index in numeric_columns or _is_numeric_column(texts.tolist())
        for part in dict.fromkeys(["value", *(part for split in splits for part in split)]):
            headers.append(header if part == "value" else f"{header}, {part}")
            columns.append([split.get(part, "") for split in splits])
            is_number.append(
                [
                    bool(_NUMBER_PATTERN.fullmatch(text))
                    and (is_numeric or len(split) > 1 or text.startswith("≈"))
                    for text, split in zip(columns[-1], splits, strict=True)
                ]
            )
    table = pd.DataFrame(zip(*columns, strict=True), columns=headers, dtype=object)
    return table, np.array(is_number, dtype=bool).T


def parse_number(text: str) -> tuple[int | float, str]:
    """Return the number that ``text`` shows, and the Excel format that shows it alike.

    Examples
    --------
    >>> parse_number("≈2,030"), parse_number("28.7%")
    ((2030, '"≈"#,##0'), (0.287, '0.0%'))
    """
    digits = text.strip("≈%").replace(",", "")
    decimals = len(digits.partition(".")[2])
    number_format = '"≈"' * text.startswith("≈") + ("#,##0" if "," in text else "0")
    number_format += "." * bool(decimals) + "0" * decimals
    if text.endswith("%"):
        return float(f"{digits}e-2"), f"{number_format}%"
    return float(digits) if decimals else int(digits), number_format


def _is_numeric_column(texts: list[str]) -> bool:
    """Whether a column of text holds formatted numbers, rather than codes that resemble them."""
    values = [text for text in texts if text not in ("", "hidden")]
    unmarked = [
        text
        for text in values
        if not _MARKED_NUMBER_PATTERN.fullmatch(text) and len(_split_cell(text)) == 1
    ]
    return len(unmarked) < len(values) and all(map(_NUMBER_PATTERN.fullmatch, unmarked))


def _split_cell(text: str) -> dict[str, str]:
    for pattern in _COMPOUND_PATTERNS:
        if match := pattern.fullmatch(text):
            parts = {"value": text} | match.groupdict()
            if _SHARE_RANGE in pattern.pattern:
                parts |= {end: f"{parts[end]}%" for end in ("low", "high")}
            return parts
    return {"value": text}


def _serialize_workbook(workbook: Workbook) -> bytes:
    """Return ``workbook`` with fixed timestamps, so that reruns give the same bytes."""
    saved, content = io.BytesIO(), io.BytesIO()
    workbook.save(saved)
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(content, "w") as target:
        for name in source.namelist():
            member = source.read(name)
            if name == "docProps/core.xml":
                member = _TIMESTAMP_PATTERN.sub(b"1980-01-01T00:00:00Z", member)
            target.writestr(zipfile.ZipInfo(name), member, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def _format_link(content: bytes, name: str, extension: str) -> str:
    url = f"data:{_MEDIA_TYPES[extension]};base64,{base64.b64encode(content).decode()}"
    file_name = html.escape(f"{name}.{extension}")
    return f'<a class="result-download" download="{file_name}" href="{url}">{file_name}</a>'
