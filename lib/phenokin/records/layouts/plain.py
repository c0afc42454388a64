"""The plain layout, from a directory, a workbook, single files or DataFrames."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from os import PathLike
from pathlib import Path

import pandas as pd

from phenokin.errors import InputError
from phenokin.records.io.date_columns import find_date_column
from phenokin.records.io.header_detection import ColumnSpec, normalize_name
from phenokin.records.io.shards import Shards
from phenokin.records.io.table_directory import TableDirectory
from phenokin.records.io.table_reader import TableReader, TableSource
from phenokin.records.io.wide_columns import find_code_columns, unpivot_columns
from phenokin.records.io.workbook_reader import Sheet
from phenokin.records.schema import TABLE_SPECS, ColumnMapping, SourceTables, TableQuery, TableSpec

_PRIMARY_TABLES = {"diagnoses", "medications"}  # Records need at least one.


def recognises(directory: TableDirectory) -> bool:
    return any(name in directory for name in _PRIMARY_TABLES)


def extract(
    reader: TableReader,
    directory: TableDirectory,
    tables: Mapping[str, str | Path] | None = None,
    columns: ColumnMapping | None = None,
) -> SourceTables:
    """Open the plain tables of `directory`. `tables` and `columns` are as in `read`."""
    named_files = {name: directory.root / file for name, file in (tables or {}).items()}
    sources: dict[str, object] = {
        name: directory[name]
        for name in TABLE_SPECS
        if name in directory and name not in named_files
    }
    if not sources and not named_files and directory.path.is_file():
        # One file under any name: its columns determine which table it is.
        sources = {"diagnoses": directory.path}
        with suppress(InputError):
            _validate_column_mapping(columns or {})
            _read_header(reader, directory.path, TABLE_SPECS["medications"], columns or {})
            sources = {"medications": directory.path}
    return open_sources(reader, sources | named_files, columns)


def open_sources(
    reader: TableReader, sources: Mapping[str, object], columns: ColumnMapping | None = None
) -> SourceTables:
    """Open a path, sheet or DataFrame for each plain table in `sources`."""
    if unknown := sources.keys() - TABLE_SPECS.keys():
        raise InputError(
            f"`read: tables` names {min(unknown)!r}; choose from {', '.join(TABLE_SPECS)}."
        )
    if not sources.keys() & _PRIMARY_TABLES:
        raise InputError(
            "Records need a table of diagnoses (patient_id, date, code) or of medications "
            "(patient_id, date, drug)."
        )
    columns = columns or {}
    _validate_column_mapping(columns)
    openers = {
        name: partial(
            _open_table, reader, _convert_source(source, name), TABLE_SPECS[name], columns
        )
        for name, source in sources.items()
    }
    tables = {
        name: opener() for name, opener in openers.items() if not TABLE_SPECS[name].is_deferred
    }
    deferred = {name: opener for name, opener in openers.items() if name not in tables}

    unmatched = {name for name, value in columns.items() if isinstance(value, str)}
    unmatched.difference_update(*(table.present_columns for table in tables.values()))
    if unmatched:
        unmatched.difference_update(*(opener().present_columns for opener in deferred.values()))
    if unmatched:
        raise InputError(f"`read: columns` names {columns[min(unmatched)]!r}, which no table has.")

    primary = next(tables[name] for name in tables if name in _PRIMARY_TABLES)
    for name, table in tables.items():
        _validate_dating(name, table, primary)

    def open_deferred_table(name: str) -> TableQuery:
        table = deferred[name]()
        _validate_dating(name, table, primary)
        return table

    return SourceTables(
        "plain",
        tables,
        has_dates="date" in primary.present_columns,
        deferred_tables={name: partial(open_deferred_table, name) for name in deferred},
    )


def _convert_source(source: object, table_name: str) -> TableSource:
    if isinstance(source, str | PathLike):
        return Path(source).expanduser()
    if not isinstance(source, pd.DataFrame | Sheet | Shards):
        type_name = type(source).__name__
        raise InputError(f"{table_name} must be a DataFrame or a path, not {type_name}.")
    return source


def _build_column_spec(spec: TableSpec, columns: ColumnMapping) -> ColumnSpec:
    """Return the columns of one table under the user's names. `date` is optional unless named."""
    table_names = columns.get(spec.name, {})
    assert isinstance(table_names, dict)
    source_names = {
        column: source_name
        for column, source_name in (columns | table_names).items()
        if column in spec.columns and isinstance(source_name, str)
    }
    required = [name for name in spec.required if name != "date" or name in source_names]
    required = list(dict.fromkeys([*required, *table_names, *spec.nullable]))
    optional = [name for name in spec.columns if name not in required]
    return ColumnSpec(required, optional, source_names)


def _read_header(
    reader: TableReader, source: TableSource, spec: TableSpec, columns: ColumnMapping
) -> tuple[list[str], dict[str, list[str]]]:
    """Return the header, and the numbered columns (dx1, dx2) that stand for each code column."""
    column_spec = _build_column_spec(spec, columns)
    read_header = partial(
        reader.read_header, source, source_names=column_spec.source_names, table_name=spec.name
    )
    # A code column that the user names is the only one that is meant.
    kinds = {
        column.name: column.vocabulary
        for column in spec.code_columns
        if column.name not in column_spec.source_names
    }

    def find_wide_columns(header: list[str]) -> dict[str, list[str]]:
        mapped_names = set(map(normalize_name, column_spec.source_names.values()))
        header = [name for name in header if normalize_name(name) not in mapped_names]
        found = {name: find_code_columns(header, kind, name) for name, kind in kinds.items()}
        return {name: names for name, names in found.items() if names}

    with suppress(InputError):
        header = read_header([name for name in column_spec.required if name not in kinds])
        wide_columns = find_wide_columns(header)
        if {*wide_columns, *column_spec.find_column_indices(header)} >= {*column_spec.required}:
            return header, wide_columns
    try:
        header = read_header(column_spec.required)
    except InputError:  # This raises again, with a message that suggests a header with dates.
        header = read_header(list(dict.fromkeys([*spec.required, *column_spec.required])))
    return header, find_wide_columns(header)


def _open_table(
    reader: TableReader, source: TableSource, spec: TableSpec, columns: ColumnMapping
) -> TableQuery:
    header, wide_columns = _read_header(reader, source, spec, columns)
    column_spec = _build_column_spec(spec, columns)
    required, optional = (
        [name for name in names if name not in wide_columns]
        for names in (column_spec.required, column_spec.optional)
    )
    # Aliases, since a wide column may have the name of the column that it is unpivoted to.
    aliases = {
        name: {f"wide_{name}_{index}": heading for index, heading in enumerate(headings)}
        for name, headings in wide_columns.items()
    }
    source_names = dict(column_spec.source_names)
    for name_aliases in aliases.values():
        source_names |= name_aliases
        optional += name_aliases
    indices = ColumnSpec(required, optional, source_names).find_column_indices(header)
    used_headings = {header[index] for matches in indices.values() for index in matches}
    other_headings = [heading for heading in header if heading not in used_headings]
    if spec.name == "patients":
        optional += _select_extra_columns(other_headings, [*spec.columns, "skip"])

    open_table = partial(reader.open_table, source, required, table_name=spec.name)
    table = open_table(optional, source_names=source_names)
    for name, name_aliases in aliases.items():
        table = unpivot_columns(table, list(name_aliases), name)
    if "date" in spec.columns and "date" not in table.present_columns:
        candidates = _select_extra_columns(other_headings, [])
        query = open_table(candidates, source_names=column_spec.source_names, is_probe=True)
        if heading := find_date_column(reader, query, candidates):
            raise InputError(
                f"{table.origin} has no column 'date', but {heading!r} seems to hold dates. Name "
                f"it with `read: columns`, as {{date: {heading}}}; or remove it, to read the "
                "table as undated."
            )
    return table


def _select_extra_columns(headings: list[str], reserved_names: list[str]) -> list[str]:
    """Return the headings that are neither blank, reserved nor spellings of another one."""
    keys = [normalize_name(name) for name in (*headings, *reserved_names, "")]
    return [heading for heading in headings if keys.count(normalize_name(heading)) == 1]


def _validate_dating(table_name: str, table: TableQuery, primary: TableQuery) -> None:
    """Reject a table with dates if the first event table has none, and the reverse."""
    has_dates = "date" in primary.present_columns
    date_columns = table.present_columns & {"date", "start_date", "index_date"}
    is_event_table = "date" in TABLE_SPECS[table_name].columns
    if has_dates != bool(date_columns) and (is_event_table or date_columns):
        undated, dated = (table, primary) if has_dates else (primary, table)
        raise InputError(
            f"{undated.origin} has no column 'date', but {dated.origin} has dates. Give every "
            "event a date, or no table any. `read: columns` names a date column of another name."
        )


def _validate_column_mapping(columns: ColumnMapping) -> None:
    all_columns = tuple(
        dict.fromkeys(column for spec in TABLE_SPECS.values() for column in spec.columns)
    )
    for key, value in columns.items():
        is_per_table = key in TABLE_SPECS and isinstance(value, Mapping)
        entries = value if isinstance(value, Mapping) and is_per_table else {key: value}
        valid_columns = TABLE_SPECS[key].columns if is_per_table else all_columns
        for column, source_name in entries.items():
            if column not in valid_columns or not isinstance(source_name, str):
                raise InputError(
                    f"`read: columns` has {column!r}: {source_name!r}. Each key must be one of "
                    f"{', '.join(valid_columns)}, and each value your name for that column, such "
                    "as {patient_id: MRN}."
                )
