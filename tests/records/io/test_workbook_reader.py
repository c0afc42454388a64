import zipfile
from datetime import date, datetime

import openpyxl
import pytest

from phenokin.errors import InputError
from phenokin.records.io import workbook_reader


def list_cells(sheet):
    return {position: value for position, value in sheet.stack().items() if value != ""}


@pytest.mark.parametrize("stray_cell", [None, (1_048_576, 78), (1_048_576, 16_384)])
def test_read_sheets_gives_same_cells_with_any_stray_cell(tmp_path, stray_cell):
    values = ["007", 250.5, 12, True, date(2020, 3, 4), datetime(2020, 3, 4, 5, 6)]
    expected = {(3 + index, 2 + index % 2): value for index, value in enumerate(values)}
    expected |= {stray_cell: "stray"} if stray_cell else {}
    workbook = openpyxl.Workbook()
    for (row, column), value in (expected | {(4, 5): "#DIV/0!"}).items():
        workbook.active.cell(row, column, value)
    workbook.create_sheet("empty")
    workbook.save(path := tmp_path / "book.xlsx")
    assert workbook_reader._has_sparse_sheet(path) == bool(stray_cell)
    sheets = workbook_reader.read_sheets(path)
    assert list_cells(sheets["Sheet"]) == expected
    assert sheets["empty"].empty


def test_sparse_sheet_is_detected_despite_wrong_declared_dimension(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = workbook.active["BZ1048576"] = "text"
    workbook.save(tmp_path / "original.xlsx")
    with (
        zipfile.ZipFile(tmp_path / "original.xlsx") as original,
        zipfile.ZipFile(path := tmp_path / "book.xlsx", "w") as copy,
    ):
        assert b"A1:BZ1048576" in original.read("xl/worksheets/sheet1.xml")
        for name in original.namelist():
            copy.writestr(name, original.read(name).replace(b"A1:BZ1048576", b"A1"))
    assert workbook_reader.read_sheets(path)["Sheet"].shape == (2, 2)


def test_read_sheets_names_unreadable_file(tmp_path):
    (tmp_path / "text.xlsx").write_text("text")
    with pytest.raises(InputError, match=r"text\.xlsx cannot be read"):
        workbook_reader.read_sheets(tmp_path / "text.xlsx")
