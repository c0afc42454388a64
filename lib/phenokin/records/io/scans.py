"""Find the header of one file, sheet or DataFrame, and build the SQL that scans its rows."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from phenokin.records.io import size_limits, text_queries
from phenokin.records.io.csv_reader import CsvFile
from phenokin.records.io.database import quote_literal, quote_path
from phenokin.records.io.header_detection import MAX_HEADER_ROWS, ColumnSpec, Header, find_header
from phenokin.records.io.source_usage import SourceUsage
from phenokin.records.io.workbook_reader import Sheet, format_cell, list_sheets, read_sheets

type TablePart = Path | Sheet | pd.DataFrame


@dataclass
class Scan:
    """The SQL for the rows of one file, sheet or DataFrame.

    Attributes
    ----------
    function : str
        A view, or the DuckDB function that reads `path`.
    expressions : dict of str to str
        SQL that gives text, for each requested column that is present.
    path : Path or None
    options : str
        The other arguments of `function`.
    where_clause : str
    numeric_columns : set of str
    source : Path, Sheet or None
        What the user supplied; None for a DataFrame.
    columns, used_columns : list of str
        The names in the header, and those that were requested.
    """

    function: str
    expressions: dict[str, str]
    path: Path | None = None
    options: str = ""
    where_clause: str = ""
    numeric_columns: set[str] = field(default_factory=set)
    source: Path | Sheet | None = None
    columns: list[str] = field(default_factory=list)
    used_columns: list[str] = field(default_factory=list)

    @staticmethod
    def build_union(scans: Sequence[Scan], names: Sequence[str]) -> str:
        """Return a query for `names` in all `scans`. Files that are read alike share a call."""
        groups: dict[tuple, list[Scan]] = defaultdict(list)
        for scan in scans:
            key = scan.function, scan.options, scan.where_clause, *scan.expressions.items()
            groups[key].append(scan)
        queries = []
        for group in groups.values():
            first = group[0]
            paths = ", ".join(quote_path(scan.path) for scan in group if scan.path)
            table = f"{first.function}([{paths}], {first.options})" if paths else first.function
            table = f"{table} {first.where_clause}"
            queries.append(text_queries.build_select(names, first.expressions, table))
        return text_queries.build_union(queries)


class Scanner:
    """Builds scans, and caches each file's profile or cells because a layout may open it twice."""

    def __init__(
        self,
        register_view: Callable[[pa.Table], str],
        make_temporary_path: Callable[[], Path],
        usage: SourceUsage,
    ) -> None:
        self._register_view = register_view
        self._make_temporary_path = make_temporary_path
        self._usage = usage
        self._csv_files: dict[Path, CsvFile] = {}
        self._last_workbook: dict[Path | Sheet, dict[Sheet, pd.DataFrame]] = {}

    def is_empty(self, part: Path | Sheet) -> bool:
        """Return whether a shard has not even a header, as the last one of an export may not."""
        if isinstance(part, Sheet) or _has_suffix(part, ".xlsx"):
            return all(cells.empty for cells in self._load_sheets(part).values())
        return not _has_suffix(part, ".parquet") and self._load_csv(part).is_empty

    def find_header(
        self, part: TablePart, spec: ColumnSpec, partition: Mapping[str, str], table_name: str
    ) -> Header:
        """Find the header of `part`, which need not have the columns in `partition`."""
        if partition:
            stated = spec.find_column_indices(list(partition))
            required = [name for name in spec.required if name not in stated]
            spec = replace(spec, required=required, optional=spec.names)
        if isinstance(part, pd.DataFrame):
            return find_header([[list(part.columns)]], spec, f"The {table_name} DataFrame")
        if isinstance(part, Sheet) or _has_suffix(part, ".xlsx"):
            sheets = self._load_sheets(part).values()
            first_rows = [cells.iloc[:MAX_HEADER_ROWS].to_numpy().tolist() for cells in sheets]
            return find_header(first_rows, spec, str(part), require_unique=bool(spec.required))
        if _has_suffix(part, ".parquet"):
            size_limits.validate_file_size(part)
            return find_header([[pq.read_schema(part).names]], spec, str(part))
        return find_header(self._load_csv(part).candidates, spec, str(part))

    def open_scan(
        self,
        part: TablePart,
        spec: ColumnSpec,
        partition: Mapping[str, str],
        table_name: str,
        unquoted_tsv: bool,
    ) -> Scan:
        header = self.find_header(part, spec, partition, table_name)
        if isinstance(part, pd.DataFrame):
            scan = self._scan_cells(part, header)
        elif isinstance(part, Sheet) or _has_suffix(part, ".xlsx"):
            sheet, cells = list(self._load_sheets(part).items())[header.candidate_index]
            scan = replace(
                self._scan_cells(cells.iloc[header.row_index + 1 :], header), source=sheet
            )
        elif _has_suffix(part, ".parquet"):
            scan = _scan_typed_columns("read_parquet", pq.read_schema(part), header.column_indices)
            options = "union_by_name = true, hive_partitioning = false"
            scan = replace(scan, path=part, options=options, source=part)
        else:
            file = self._load_csv(part)
            options = file.prepare_scan(header, spec.required, unquoted_tsv)
            expressions = {name: f"c{index}" for name, index in header.column_indices.items()}
            scan = Scan("read_csv", expressions, file.path, options, source=part)
        indices = sorted((index, name) for name, index in header.column_indices.items())
        if scan.function != "read_parquet":
            headings = [(scan.expressions[name], header.cells[index]) for index, name in indices]
            scan.where_clause = text_queries.build_header_filter(headings)

        keys = list(partition)
        scan.columns = [*(name for name in header.cells if name.strip()), *keys]
        scan.used_columns = [header.cells[index] for index, _ in indices]
        for name, (index, *_) in spec.find_column_indices(keys).items():
            scan.expressions.setdefault(name, quote_literal(partition[keys[index]]))
            scan.used_columns.append(keys[index])
        return scan

    def _load_csv(self, path: Path) -> CsvFile:
        if path not in self._csv_files:
            self._csv_files[path] = CsvFile(path, self._make_temporary_path)
        return self._csv_files[path]

    def _load_sheets(self, part: Path | Sheet) -> dict[Sheet, pd.DataFrame]:
        if part not in self._last_workbook:
            path, names = (part.path, [part.name]) if isinstance(part, Sheet) else (part, None)
            self._last_workbook.clear()  # Cells take too much memory to keep more.
            sheets = {Sheet(path, name): cells for name, cells in read_sheets(path, names).items()}
            self._last_workbook[part] = sheets
            self._usage.add_workbook(path, list_sheets(path))
        return self._last_workbook[part]

    def _scan_cells(self, cells: pd.DataFrame, header: Header) -> Scan:
        arrays, numeric_columns = {}, set()
        for name, index in header.column_indices.items():
            column = cells.iloc[:, index]
            if not _has_sql_type(column):
                column = column.astype(object)
            if isinstance(column.dtype, pd.DatetimeTZDtype):
                column = column.dt.tz_localize(None)
            elif column.dtype == object and pd.api.types.infer_dtype(column) != "string":
                if any(pd.api.types.is_number(cell) for cell in column.dropna()):
                    numeric_columns.add(name)
                column = column.map(format_cell, na_action="ignore").astype("string")
            arrays[name] = pa.array(column, from_pandas=True)
        table = pa.table(arrays)
        indices = {name: index for index, name in enumerate(arrays)}
        scan = _scan_typed_columns(self._register_view(table), table.schema, indices)
        scan.numeric_columns |= numeric_columns
        return scan


def _has_suffix(path: Path, suffix: str) -> bool:
    return path.suffix.lower() == suffix


def _has_sql_type(column: pd.Series) -> bool:
    """Return False for types that DuckDB rejects or prints as their storage, such as intervals."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.dtype.categories.inferred_type in ("string", "integer", "floating")
    return not re.match("interval|period|complex|float16", column.dtype.name)


def _scan_typed_columns(function: str, schema: pa.Schema, indices: Mapping[str, int]) -> Scan:
    fields = {name: schema.field(index) for name, index in indices.items()}
    return Scan(
        function,
        {name: text_queries.build_text_cast(column) for name, column in fields.items()},
        numeric_columns={
            name for name, column in fields.items() if text_queries.is_numeric_type(column.type)
        },
    )
