"""The workbook in which a clinician marks phenotypes, written and read back."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from phenokin.errors import InputError
from phenokin.phenotyping.estimators.limestone import Limestone
from phenokin.phenotyping.review import MARKS, REVIEW_THRESHOLD, Review, list_review_entries
from phenokin.records.io.header_detection import ColumnSpec
from phenokin.records.io.workbook_reader import format_cell, read_sheets
from phenokin.report.spreadsheet import write_workbook

MAX_WORKBOOK_BYTES = 50_000_000
MAX_ENTRIES = 200_000
DECIMALS = 4
INPUT_COLUMNS = {"mark": MARKS, "label": (), "comment": ()}
REQUIRED_COLUMNS = ("phenotype", "entry", "mode", "code", "probability", "mark")
_COLUMN_SPEC = ColumnSpec(list(REQUIRED_COLUMNS), ["label", "comment"], {})
_MISMATCH_HINT = "The workbook is from another model, or the cell was changed."
INSTRUCTIONS = [
    "Each phenotype is a group of rows: codes that were ordered together, heaviest group first.",
    "patients: the share of patients who have the phenotype.",
    "probability: the chance that one of the phenotype's orders has this code.",
    "mark: is this entry clinically meaningful in its phenotype? Answer yes, possible or no.",
    "label: a short name for the phenotype, on any one of its rows.",
    "You may sort and filter rows, add columns, and leave marks blank for later.",
    "To reject an entry, mark it no. Do not delete its row or change its other cells.",
]


def build_review_sheet(model: Limestone, threshold: float = REVIEW_THRESHOLD) -> pd.DataFrame:
    """Return the workbook's rows, with empty input columns."""
    sheet = list_review_entries(model, threshold)
    if len(sheet) > MAX_ENTRIES:
        raise InputError(
            f"threshold={threshold} lists {len(sheet):,} entries; the limit is {MAX_ENTRIES:,}."
        )
    groups = sheet.groupby("phenotype")["code"]
    positions = zip(groups.cumcount() + 1, groups.transform("size"), strict=True)
    shares = model.summary_["prevalence"][sheet["phenotype"]]
    sheet.insert(1, "patients", [f"{share:.1%}" for share in shares])
    sheet.insert(2, "entry", [f"{position} of {size}" for position, size in positions])
    return sheet.round({"probability": DECIMALS}).assign(**dict.fromkeys(INPUT_COLUMNS))


def write_review(model: Limestone, path: str | Path, threshold: float = REVIEW_THRESHOLD) -> None:
    """Write a new workbook with a row to mark for each entry at the threshold or over.

    It never replaces a file, which may hold someone's work. Nothing in it is masked.

    Examples
    --------
    >>> import tempfile, openpyxl, phenokin as pk
    >>> model = pk.Limestone(1).fit([[[3, 1]]])
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     pk.write_review(model, path := f"{directory}/review.xlsx")
    ...     workbook = openpyxl.load_workbook(path)
    ...     sheet = workbook.active
    ...     sheet["H2"], sheet["H3"], sheet["H4"] = "Yes", "yes", "possible"
    ...     workbook.save(path)
    ...     pk.read_review(model, path)
    Review(yes: 1)
    """
    path = Path(path)
    if path.suffix.lower() != ".xlsx":
        raise InputError(f"{path}: a workbook's name must end in .xlsx.")
    if path.exists():
        raise InputError(f"{path} exists, and may hold a review. Move it, or choose another name.")
    sheets = {
        "review": build_review_sheet(model, threshold),
        "instructions": pd.DataFrame({"How to review": INSTRUCTIONS}),
    }
    write_workbook(sheets, path, input_columns=INPUT_COLUMNS)


def read_review(model: Limestone, path: str | Path) -> Review:
    """Read the marks and verdicts from a workbook that ``write_review`` wrote for ``model``.

    Rows may be in any order, under a title, and on several sheets. Marks may be in any letter
    case, or blank. A phenotype may be left out whole, but not in part.
    """
    model_entries = list_review_entries(model, 0)
    keys = zip(
        *(model_entries[column].map(_normalize_cell) for column in ("phenotype", "mode", "code")),
        strict=True,
    )
    index_by_key = {key: index for index, key in enumerate(keys)}
    probabilities = model_entries["probability"].to_numpy()
    rows_by_index: dict[int, dict[str, Any]] = {}
    for row, references in _read_review_rows(Path(path)):
        index = index_by_key.get((row["phenotype"], row["mode"], row["code"]))
        description = f"{row['mode']} {row['code']!r} in phenotype {row['phenotype']!r}"
        if index is None:
            raise InputError(
                f"{references['code']}: this model has no {description}. {_MISMATCH_HINT}"
            )
        if not abs(_parse_number(row["probability"]) - probabilities[index]) <= 10**-DECIMALS:
            raise InputError(
                f"{references['probability']}: this model gives {description} the probability "
                f"{probabilities[index]:.{DECIMALS}f}, not {row['probability']!r}. {_MISMATCH_HINT}"
            )
        if index in rows_by_index:
            earlier = rows_by_index[index]["cell"]
            raise InputError(f"{references['code']}: {description} has a row already, {earlier}.")
        if (mark := row["mark"].casefold()) not in (*MARKS, ""):
            raise InputError(
                f"{references['mark']}: {row['mark']!r} is not yes, possible, no or blank."
            )
        inputs = {column: row.get(column, "") for column in INPUT_COLUMNS} | {"mark": mark}
        rows_by_index[index] = inputs | {
            "size": row["entry"].rpartition(" ")[2],
            "cell": references["entry"],
        }
    if not rows_by_index:
        raise InputError(f"{path} has no rows under the headings {', '.join(REQUIRED_COLUMNS)}.")

    marks = model_entries.join(pd.DataFrame.from_dict(rows_by_index, orient="index"), how="inner")
    for phenotype, rows in marks.groupby("phenotype"):
        # A deleted row would otherwise count as approved.
        if len(mismatched := rows[rows["size"] != str(len(rows))]):
            reference, expected_count = mismatched[["cell", "size"]].iloc[0]
            raise InputError(
                f"{reference}: phenotype {phenotype} should have {expected_count} rows, and has "
                f"{len(rows)}. To reject an entry, keep its row and mark it no."
            )
    return Review.of(model, marks.drop(columns=["size", "cell"]).reset_index(drop=True))


def _read_review_rows(path: Path) -> Iterator[tuple[dict[str, str], dict[str, str]]]:
    """Yield each data row's values and cell references, both keyed by column name."""
    from openpyxl.utils import get_column_letter

    for sheet_name, cells in _read_sheets(path).items():
        origin = f"{path}, sheet {sheet_name!r}"
        column_indices: dict[str, int] = {}
        for row_number, *values in cells.itertuples(name=None):
            # Every row is tested, because a sheet may hold several tables, each with a header.
            matches = _COLUMN_SPEC.find_column_indices(values)
            if matches.keys() >= set(REQUIRED_COLUMNS):
                if len(matches["mark"]) > 1:
                    raise InputError(f"{origin}, row {row_number}: two columns are headed 'mark'.")
                column_indices = {name: indices[0] for name, indices in matches.items()}
                continue
            row = {name: _normalize_cell(values[index]) for name, index in column_indices.items()}
            # A note between or below the rows has neither a code nor a mark.
            if row and (row["code"] or row["mark"]):
                references = {
                    name: f"{origin}, cell {get_column_letter(cells.columns[index])}{row_number}"
                    for name, index in column_indices.items()
                }
                yield row, references


def _read_sheets(path: Path) -> dict[str, pd.DataFrame]:
    if path.is_file() and path.stat().st_size > MAX_WORKBOOK_BYTES:
        raise InputError(
            f"{path} is over the limit of {MAX_WORKBOOK_BYTES / 1e6:.0f} MB for a review."
        )
    return read_sheets(path)


def _normalize_cell(value: Any) -> str:
    """Return a cell as trimmed text. xlsx stores every number as a float, so 3.0 becomes "3"."""
    return re.sub(r"[\s\x00-\x1f]+", " ", format_cell(value)).strip()


def _parse_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return float("nan")
