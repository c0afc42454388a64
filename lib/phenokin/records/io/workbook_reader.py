"""Read xlsx sheets in memory proportional to their cells, not to their bounding box."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, time
from pathlib import Path
from typing import IO, Any

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook

from phenokin._utils.memory import validate_memory
from phenokin.errors import InputError
from phenokin.records.io import size_limits

# calamine allocates this for every position of the bounding box, and aborts the process on failure.
_BYTES_PER_POSITION = 32
_EXCEL_DIGITS = 15
_SMALL_AREA = 1_000_000
_ROW_REFERENCE = re.compile(rb"""\sr=["'](\d+)""")
_COLUMN_REFERENCE = re.compile(rb"""\sr=["']([A-Z]{1,3})\d""")
_ADVICE = "Save the table as CSV."


@dataclass(frozen=True)
class Sheet:
    """One named sheet of a workbook."""

    path: Path
    name: str

    def __str__(self) -> str:
        return f"{self.path}, sheet {self.name!r}"


def list_sheets(path: Path) -> list[Sheet]:
    with _open_workbook(path) as workbook:
        return [Sheet(path, name) for name in workbook.sheet_names]


def read_sheets(path: Path, names: Sequence[str] | None = None) -> dict[str, pd.DataFrame]:
    """Return the sheets in ``names``, or all sheets, as cell values; an empty cell is ``""``.

    The index and the columns are the sheet's row and column numbers, from 1. Empty rows and
    columns may be absent.
    """
    with _open_workbook(path) as workbook:
        names = names or workbook.sheet_names
        if _has_sparse_sheet(path):
            return _read_sparse_sheets(path, names)
        return {name: _read_dense_sheet(workbook, name) for name in names}


def format_cell(value: object) -> str:
    """Return a cell as text. A workbook stores every number as a float, so 3.0 becomes "3".

    A float with more digits than Excel keeps gets an exponent, which marks it as rounded.
    """
    if isinstance(value, float) and value.is_integer():
        return str(int(value)) if abs(value) < 10**_EXCEL_DIGITS else f"{value:.{_EXCEL_DIGITS}E}"
    return str(value)


@contextmanager
def _open_workbook(path: Path) -> Iterator[CalamineWorkbook]:
    """Open a workbook, and raise InputError for any failure to read it inside the block."""
    try:
        size_limits.validate_file_size(path)
        with CalamineWorkbook.from_path(path) as workbook:
            yield workbook
    # The errors of xml.etree and lxml derive from SyntaxError.
    except (CalamineError, OSError, zipfile.BadZipFile, zlib.error, SyntaxError) as error:
        raise InputError(f"{path} cannot be read as a workbook: {error}") from None


def _has_sparse_sheet(path: Path) -> bool:
    """Return whether a sheet's bounding box has far more positions than its XML has cells."""
    if not zipfile.is_zipfile(path):  # calamine also reads .xls, which has at most 256 columns.
        return False
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            with archive.open(member) as file:
                area = _measure_area(file)
            # A cell takes about 30 bytes of XML.
            if area > _SMALL_AREA + member.file_size // 8:
                return True
            validate_memory(area * _BYTES_PER_POSITION, f"A sheet of {path}", _ADVICE)
    return False


def _measure_area(file: IO[bytes]) -> int:
    """Return last row times last column, by cell references: the declared size is often wrong."""
    row_count, columns, overlap = 0, set(), b""
    while block := file.read(1 << 20):
        block = overlap + block
        row_count = max([row_count, *map(int, _ROW_REFERENCE.findall(block))])
        columns.update(_COLUMN_REFERENCE.findall(block))
        overlap = block[-16:]
    column_numbers = (
        sum((letter - ord("@")) * 26**power for power, letter in enumerate(reversed(letters)))
        for letters in columns
    )
    return row_count * max(column_numbers, default=1)


def _read_dense_sheet(workbook: CalamineWorkbook, name: str) -> pd.DataFrame:
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
    cells = pd.DataFrame(sheet.to_python(), dtype=object)
    first_row, first_column = sheet.start or (0, 0)
    cells.index += first_row + 1
    cells.columns += first_column + 1
    return cells


def _read_sparse_sheets(path: Path, names: Sequence[str]) -> dict[str, pd.DataFrame]:
    """Stream the cells with openpyxl, which is slower than calamine but allocates no grid."""
    from openpyxl import load_workbook

    sheets = {}
    with path.open("rb") as file:
        workbook = load_workbook(file, read_only=True, data_only=True)
        worksheets = {sheet.title: sheet for sheet in workbook.worksheets}
        for name in names:
            rows: dict[int, dict[int, Any]] = {}
            if sheet := worksheets.get(name):  # A chart sheet has no cells.
                sheet.reset_dimensions()
                for row in sheet.iter_rows():
                    for cell in row:
                        if cell.value is not None and cell.data_type != "e":
                            rows.setdefault(cell.row, {})[cell.column] = _convert_value(cell.value)
            columns = sorted({column for row in rows.values() for column in row})
            byte_count = len(rows) * len(columns) * _BYTES_PER_POSITION
            validate_memory(byte_count, f"Sheet {name!r} of {path}", _ADVICE)
            values = [[row.get(column, "") for column in columns] for row in rows.values()]
            sheets[name] = pd.DataFrame(values, index=list(rows), columns=columns, dtype=object)
    return sheets


def _convert_value(value: object) -> object:
    """Convert a datetime at midnight to a date, as calamine does."""
    return value.date() if isinstance(value, datetime) and value.time() == time() else value
