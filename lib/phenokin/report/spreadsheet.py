"""CSV and xlsx writers that stop spreadsheets from evaluating text as formulas."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from phenokin._utils.atomic_write import replace_path_atomically

# Negative integers, such as OMOP's ids, are not escaped, so that they still join to their source.
_FORMULA_START_PATTERN = r"^(?!-\d+\Z)(?=\s*[=+\-@]|[\t\r])"
_MAX_COLUMN_WIDTH = 60


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write ``table`` atomically, prefixing formula-like text with an apostrophe."""
    escaped = table.rename(columns=lambda name: _escape_formulas(pd.Series([str(name)]))[0])
    for column in escaped.select_dtypes(include=["object", "string", "category"]):
        escaped[column] = _escape_formulas(escaped[column])
    with replace_path_atomically(path) as temporary_path:
        # Excel reads UTF-8 only with a byte-order mark.
        escaped.to_csv(
            temporary_path, index=False, encoding="utf-8-sig", quoting=csv.QUOTE_NONNUMERIC
        )


def write_workbook(
    sheets: Mapping[str, pd.DataFrame],
    path: Path,
    input_columns: Mapping[str, Sequence[str]] | None = None,
) -> None:
    """Write one sheet per table. Strings are text cells, so `250.00` and `=x` are unchanged.

    ``input_columns`` maps each editable column to its drop-down choices, which may be empty.
    """
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
    from openpyxl.styles import Font

    workbook = Workbook()
    workbook.remove(workbook.active)
    for name, table in sheets.items():
        sheet = workbook.create_sheet(name)
        values = table.astype(object).where(table.notna(), None)
        sheet.append(list(table.columns))
        for row in values.replace(ILLEGAL_CHARACTERS_RE, " ", regex=True).itertuples(index=False):
            sheet.append(row)
        for column in sheet.columns:
            for cell in column:
                if isinstance(cell.value, str):
                    cell.data_type, cell.number_format = "s", "@"
            column[0].font = Font(bold=True)
            width = max(len(str(cell.value)) for cell in column) + 2
            sheet.column_dimensions[column[0].column_letter].width = min(width, _MAX_COLUMN_WIDTH)
            if input_columns and column[0].value in input_columns and len(table):
                _format_input_cells(sheet, column[1:], input_columns[column[0].value])
        sheet.freeze_panes = "A2"
    with replace_path_atomically(path) as temporary_path:
        workbook.save(temporary_path)


def _format_input_cells(sheet: Any, cells: Sequence[Any], choices: Sequence[str]) -> None:
    from openpyxl.styles import PatternFill
    from openpyxl.worksheet.datavalidation import DataValidation

    for cell in cells:
        cell.number_format, cell.fill = "@", PatternFill("solid", fgColor="FFF8DC")
    sheet.column_dimensions[cells[0].column_letter].width = 12 if choices else 32
    sheet.auto_filter.ref = sheet.dimensions  # Sorting by filter keeps each row intact.
    if choices:
        validation = DataValidation(
            type="list", formula1=f'"{",".join(choices)}"', allow_blank=True
        )
        validation.add(f"{cells[0].coordinate}:{cells[-1].coordinate}")
        sheet.add_data_validation(validation)


def _escape_formulas(values: pd.Series) -> pd.Series:
    return values.astype(object).replace(_FORMULA_START_PATTERN, "'", regex=True)
