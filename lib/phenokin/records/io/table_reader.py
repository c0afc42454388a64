"""Open files, sheets and DataFrames as SQL queries whose columns are trimmed text."""

import csv
import re
import tempfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa

from phenokin.errors import InputError
from phenokin.records.io import text_queries
from phenokin.records.io.database import open_file_connection
from phenokin.records.io.header_detection import ColumnSpec
from phenokin.records.io.scans import Scan, Scanner
from phenokin.records.io.shard_copies import validate_distinct_shards
from phenokin.records.io.shards import Shards
from phenokin.records.io.source_usage import SourceUsage
from phenokin.records.io.workbook_reader import Sheet
from phenokin.records.schema import TableQuery

READ_ERRORS = (OSError, EOFError, UnicodeError, zlib.error, csv.Error, pa.ArrowInvalid)

type TableSource = Path | Sheet | Shards | pd.DataFrame


class TableReader:
    """A SQL connection for opening tables, with a temporary directory for transcoded files.

    Attributes
    ----------
    connection : DuckDBPyConnection
    usage : SourceUsage
        What `open_table` has read. A layout adds the files that it reads by other means.
    """

    def __init__(self) -> None:
        self.connection = open_file_connection()
        self.usage = SourceUsage()
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="phenokin-")
        self._view_names = (f"source_{number}" for number in count())
        self._scanner = Scanner(self._register_view, self.make_temporary_path, self.usage)

    def __enter__(self) -> TableReader:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()
        self._temporary_directory.cleanup()

    def make_temporary_path(self) -> Path:
        """Return an unused path, which is removed when the reader closes."""
        return Path(self._temporary_directory.name, next(self._view_names))

    def read_header(
        self,
        source: TableSource,
        required: str | Sequence[str] = "",
        *,
        source_names: Mapping[str, str] | None = None,
        table_name: str = "table",
    ) -> list[str]:
        """Return the column names of `source` as written. The parameters are as in `open_table`."""
        column_spec = ColumnSpec(_split_names(required), [], source_names or {})
        names: dict[str, None] = {}
        for part, partition in self._list_parts(source):
            with _translate_read_errors(part):
                header = self._scanner.find_header(part, column_spec, partition, table_name)
            names |= dict.fromkeys([*header.cells, *partition])
        return [name for name in names if name.strip()]

    def open_table(
        self,
        source: TableSource,
        required: str | Sequence[str],
        optional: str | Sequence[str] = "",
        *,
        source_names: Mapping[str, str] | None = None,
        table_name: str = "table",
        unquoted_tsv: bool = False,
        is_probe: bool = False,
    ) -> TableQuery:
        """Return a query for some columns of `source`, as text with missing values as NULL.

        Parameters
        ----------
        source : Path, Sheet, Shards or DataFrame
        required, optional : str or sequence of str
            Column names, in a str separated by spaces. An absent optional column is NULL.
        source_names : mapping of str to str, optional
            The source's name for each column that it names differently.
        table_name : str
            What an error message calls a DataFrame.
        unquoted_tsv : bool
            Whether a quote in a tab-separated file is an ordinary character.
        is_probe : bool
            Whether the query only inspects the columns, which then still count as unused.
        """
        spec = ColumnSpec(_split_names(required), _split_names(optional), source_names or {})
        scans = []
        for part, partition in self._list_parts(source):
            with _translate_read_errors(part):
                scan = self._scanner.open_scan(part, spec, partition, table_name, unquoted_tsv)
            if not is_probe and scan.source is not None:
                self.usage.add(scan.source, scan.columns, scan.used_columns)
            scans.append(scan)
        origin = f"The {table_name} DataFrame" if isinstance(source, pd.DataFrame) else str(source)
        if len(scans) > 1 and not is_probe:
            validate_distinct_shards(scans, spec.names, partial(self.fetch_rows, origin=origin))
        return TableQuery(
            text_queries.build_trimmed_query(spec.names, Scan.build_union(scans, spec.names)),
            origin,
            frozenset(name for scan in scans for name in scan.numeric_columns),
            frozenset(name for scan in scans for name in scan.expressions),
        )

    def materialize_table(self, table: TableQuery, unique_key: str | None = None) -> TableQuery:
        """Run a query once into a temporary table, for a table that several queries use.

        With `unique_key`, duplicate rows and rows with no key are dropped, and two different rows
        with one key are an error, so that a join on that column adds no rows.
        """
        name, sql = next(self._view_names), table.sql
        if unique_key:
            sql = f"SELECT DISTINCT * FROM {table} WHERE {unique_key} IS NOT NULL"
        self.fetch_rows(f"CREATE TEMP TABLE {name} AS {sql}", table.origin)
        if unique_key:
            sql = (
                f"SELECT {unique_key} FROM {name} GROUP BY 1 HAVING count(*) > 1 ORDER BY 1 LIMIT 1"
            )
            for (duplicate,) in self.fetch_rows(sql, table.origin):
                raise InputError(
                    f"{table.origin} has rows that disagree for {unique_key} {duplicate!r}."
                )
        return replace(table, sql=f"FROM {name}")

    def get_column_names(self, table: TableQuery) -> list[str]:
        return [name for name, *_ in self.fetch_rows(f"DESCRIBE {table.sql}", table.origin)]

    def fetch_rows(self, query: str, origin: str) -> list[tuple]:
        try:
            return self.connection.execute(query).fetchall()
        except duckdb.Error as error:
            raise make_read_error(origin, error) from None

    def _register_view(self, table: pa.Table) -> str:
        name = next(self._view_names)
        self.connection.register(name, table)
        return name

    def _list_parts(
        self, source: TableSource
    ) -> Sequence[tuple[Path | Sheet | pd.DataFrame, dict[str, str]]]:
        """Return each part of `source` with its partition values, without empty shards."""
        if isinstance(source, Path) and source.is_dir():
            source = Shards.from_directory(source)
        if not isinstance(source, Shards):
            return [(source, {})]
        parts = []
        for part in source.parts:
            with _translate_read_errors(part):
                if not self._scanner.is_empty(part):
                    parts.append(part)
                else:
                    self.usage.add(part)
        return [(part, source.get_partition_values(part)) for part in parts or source.parts[:1]]


def make_read_error(origin: object, error: Exception) -> InputError:
    """Wrap a library's error, without DuckDB's advice on options that users cannot set."""
    message = re.split(r"\n\s*(Possible|file ?=|LINE \d)", str(error))[0]
    message = " ".join(re.sub(r"^(.*?(Input|IO|Conversion) Error: )+", "", message).split())
    return InputError(f"{origin} cannot be read: {message[:500]}")


@contextmanager
def _translate_read_errors(source: object) -> Iterator[None]:
    try:
        yield
    except READ_ERRORS as error:
        origin = "A DataFrame" if isinstance(source, pd.DataFrame) else source
        raise make_read_error(origin, error) from None


def _split_names(names: str | Sequence[str]) -> list[str]:
    return names.split() if isinstance(names, str) else list(names)
