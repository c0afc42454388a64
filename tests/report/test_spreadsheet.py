import openpyxl
import pandas as pd
import pytest

from phenokin.report.spreadsheet import write_csv, write_workbook

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1"]
PLAIN = ["007", "250.00", "-2067961723109232727", 'Müller, "a"', "a=b"]


@pytest.mark.parametrize("dtype", [object, "str", "category"])
def test_write_csv_escapes_only_formulas(tmp_path, dtype):
    table = pd.DataFrame({"=name": pd.Series(FORMULAS + PLAIN, dtype=dtype), "number": -1.5})
    before = table.copy()
    write_csv(table, tmp_path / "t.csv")
    loaded = pd.read_csv(tmp_path / "t.csv", dtype={"'=name": str})
    assert loaded["'=name"].tolist() == [f"'{text}" for text in FORMULAS] + PLAIN
    assert (loaded["number"] == -1.5).all()
    pd.testing.assert_frame_equal(table, before)


def test_write_workbook_stores_strings_as_text_cells(tmp_path):
    write_workbook({"t": pd.DataFrame({"name": FORMULAS + PLAIN, "n": 2})}, tmp_path / "t.xlsx")
    names, numbers = openpyxl.load_workbook(tmp_path / "t.xlsx")["t"].iter_cols(min_row=2)
    assert [cell.value for cell in names] == FORMULAS + PLAIN
    assert {cell.data_type for cell in names} == {"s"}
    assert {cell.value for cell in numbers} == {2}
