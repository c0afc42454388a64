"""The interface of a layout, and the column mappings in which layouts are written."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol, runtime_checkable

from phenokin.records.io.database import quote_identifier, quote_literal
from phenokin.records.io.table_directory import TableDirectory
from phenokin.records.io.table_reader import TableReader
from phenokin.records.schema import SourceTables, TableQuery


@runtime_checkable
class Layout(Protocol):
    """The functions of a layout module.

    A module that also defines `download() -> Path` can be read by name, as in `read("nhanes")`.
    """

    def recognises(self, directory: TableDirectory) -> bool:
        """Return whether `directory` has this layout's tables."""

    def extract(self, reader: TableReader, directory: TableDirectory) -> SourceTables:
        """Return the plain tables as queries on the tables of `directory`."""


@dataclass(frozen=True)
class TableMapping:
    """How one source table maps to a plain table. Each key is a column of the plain table.

    Attributes
    ----------
    source_table : str
        The table's name in the directory, in any case and without its suffix.
    columns : mapping of str to str
        Source columns that must exist.
    optional_columns : mapping of str to str
        Source columns that are NULL if absent.
    constants : mapping of str to str
        Values that every row has.
    expressions : mapping of str to str
        SQL that gives text, on the source table (alias `source`) and on any joined tables.
    required_inputs, optional_inputs : str
        Further source columns that expressions or joins use, separated by spaces.
    is_required : bool
        Whether the layout cannot be read without this table.
    """

    source_table: str
    columns: Mapping[str, str]
    optional_columns: Mapping[str, str] = field(default_factory=dict)
    constants: Mapping[str, str] = field(default_factory=dict)
    expressions: Mapping[str, str] = field(default_factory=dict)
    required_inputs: str = ""
    optional_inputs: str = ""
    is_required: bool = False

    def open_source(self, reader: TableReader, directory: TableDirectory) -> TableQuery:
        """Open the source table, with its own column names."""
        required = dict.fromkeys([*self.columns.values(), *self.required_inputs.split()])
        optional = dict.fromkeys([*self.optional_columns.values(), *self.optional_inputs.split()])
        return reader.open_table(
            directory[self.source_table], " ".join(required), " ".join(optional)
        )

    def build_query(self, source: TableQuery, join_clause: str = "") -> TableQuery:
        """Return the plain table from the result of `open_source`."""
        renames = {**self.columns, **self.optional_columns}
        outputs = {name: f"source.{quote_identifier(column)}" for name, column in renames.items()}
        outputs |= {name: quote_literal(value) for name, value in self.constants.items()}
        outputs |= self.expressions
        select_list = ", ".join(f'{sql} AS "{name}"' for name, sql in outputs.items())
        return TableQuery(
            f"SELECT {select_list} FROM {source} AS source {join_clause}",
            source.origin,
            frozenset(name for name in renames if renames[name] in source.numeric_columns),
        )


def map_tables(
    reader: TableReader,
    directory: TableDirectory,
    mappings: Mapping[str, TableMapping],
    join_clauses: Mapping[str, str] | None = None,
) -> dict[str, TableQuery]:
    """Return a query for each mapping whose source table exists. Keys are plain table names."""
    return {
        name: mapping.build_query(
            mapping.open_source(reader, directory), (join_clauses or {}).get(name, "")
        )
        for name, mapping in mappings.items()
        if mapping.is_required or mapping.source_table in directory
    }


def defer_tables(
    reader: TableReader,
    directory: TableDirectory,
    mappings: Mapping[str, TableMapping],
    build_join_clause: Callable[[str], str] = lambda name: "",
) -> dict[str, Callable[[], TableQuery]]:
    """Return `SourceTables.deferred_tables` for the mappings whose source table exists."""

    def open_table(name: str) -> TableQuery:
        source = mappings[name].open_source(reader, directory)
        return mappings[name].build_query(source, build_join_clause(name))

    return {
        name: partial(open_table, name)
        for name, mapping in mappings.items()
        if mapping.source_table in directory
    }


def select_lab_value(number_column: str, text_column: str) -> str:
    """Return SQL for the number, or for the text where that adds a comparator or stands alone."""
    # MIMIC replaces text that may identify a patient with underscores.
    return f"""CASE WHEN regexp_matches({text_column}, '^([<>]|(?i:less|greater) )')
        THEN {text_column} ELSE coalesce({number_column}, nullif({text_column}, '___')) END"""


def open_optional_table(
    reader: TableReader,
    directory: TableDirectory,
    name: str,
    required: str,
    optional: str = "",
    *,
    unquoted_tsv: bool = False,
) -> TableQuery:
    """Open a table as `TableReader.open_table` does. One that `directory` lacks has no rows."""
    if name not in directory:
        return TableQuery.make_empty(f"{required} {optional}".split(), name)
    return reader.open_table(directory[name], required, optional, unquoted_tsv=unquoted_tsv)
