"""Read records from a directory or zip in any known layout, or from a built-in source."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from phenokin._utils.constraints import one_of, validate_arguments
from phenokin.errors import InputError
from phenokin.records.dataset import Records
from phenokin.records.io.table_directory import TableDirectory
from phenokin.records.io.table_reader import TableReader
from phenokin.records.layouts import plain
from phenokin.records.layouts.registry import LAYOUTS, detect_layout
from phenokin.records.schema import (
    CodeSystem,
    ColumnMapping,
    IdZeros,
    NumericCodes,
    ReadOptions,
    SourceTables,
    TableQuery,
)

_CONSTRAINTS = {"layout": one_of(*sorted(LAYOUTS)) | None}
_DOWNLOADERS = {
    name: layout.download for name, layout in LAYOUTS.items() if hasattr(layout, "download")
}


def read(
    source: str | PathLike,
    *,
    layout: str | None = None,
    tables: dict[str, Path] | None = None,
    columns: ColumnMapping | None = None,
    date_format: str | None = None,
    code_system: CodeSystem | None = None,
    numeric_codes: NumericCodes = "refuse",
    id_zeros: IdZeros = "refuse",
) -> Records:
    """Read records in the plain layout or a known one.

    The known layouts are OMOP, FHIR R4, MEDS, MIMIC-III and IV, eICU, Synthea's CSV, DE-SynPUF
    claims, MEPS and NHANES.

    Parameters
    ----------
    source : str or path
        A directory or a zip of one; a workbook with a sheet for each table; one file of diagnoses
        or medications; "synthetic" for the simulated health system; or "nhanes" or "meps", which
        are downloaded once.
    layout : str, optional
        By default it is detected from the files.
    tables : dict, optional
        Files of plain tables with other names, relative to the source: {"diagnoses": "dx.csv"}.
    columns : dict, optional
        Your names for plain columns, in all tables ({"patient_id": "MRN"}) or in one
        ({"diagnoses": {"code": "ICD"}}).
    date_format : str, optional
        "day-first", "month-first", "excel" or a strptime pattern, where dates are ambiguous.
    code_system : {"icd", "icd9", "icd10", "snomed", "local"}, optional
        The system of codes that state none; "icd" infers each code's version.
    numeric_codes : {"refuse", "restore", "keep"}
        What to do with ICD-9 codes that were turned into numbers and lost their zeros.
    id_zeros : {"refuse", "ignore", "keep"}
        What to do where one table has patient 007 and another has 7.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = Path(directory, "diagnoses.csv")
    ...     _ = path.write_text("MRN;Date;Code\\n007;03.04.2020;I50.9\\n")
    ...     records = read(directory, columns={"patient_id": "MRN"}, date_format="day-first")
    >>> records.diagnoses
      patient_id       date  code system
    0        007 2020-04-03  I509  icd10
    """
    options = ReadOptions(date_format, code_system, numeric_codes, id_zeros)
    validate_arguments({"layout": layout}, _CONSTRAINTS, "read")
    with TableReader() as reader:
        if source == "synthetic":
            with _open_simulation(reader) as (source_tables, _):
                records = Records.from_source_tables(
                    reader, source_tables, options, _open_simulation
                )
            records.unused = reader.usage.list_unused()
            return records
        path = _resolve_path(source)
        with open_source(reader, path, layout, tables, columns) as (source_tables, directory):
            reopen = partial(
                open_source, path=path.absolute(), layout=layout, tables=tables, columns=columns
            )
            records = Records.from_source_tables(reader, source_tables, options, reopen)
            if not source_tables.deferred_tables:
                records.unused = directory.list_unused(reader.usage)
            return records


@contextmanager
def open_source(
    reader: TableReader,
    path: Path,
    layout: str | None,
    tables: dict[str, Path] | None,
    columns: ColumnMapping | None,
) -> Iterator[tuple[SourceTables, TableDirectory]]:
    """Open the tables at `path`. An InputError in the block names a zip, not its extracted copy."""
    layout = layout or ("plain" if tables or columns else None)
    if layout != "plain" and (tables or columns):
        raise InputError(
            f"`read: tables` and `read: columns` are for the plain layout, not {layout!r}."
        )
    directory = TableDirectory(path, reader.make_temporary_path)
    try:
        while not _has_tables(directory, layout, tables) and directory.enter_only_child():
            pass
        layout = layout or detect_layout(directory)
        if layout == "plain":
            yield plain.extract(reader, directory, tables, columns), directory
        else:
            yield LAYOUTS[layout].extract(reader, directory), directory
    except InputError as error:
        error.args = (directory.restore_paths(str(error)),)
        raise


def _has_tables(
    directory: TableDirectory, layout: str | None, tables: dict[str, Path] | None
) -> bool:
    """Return whether the tables are in `directory` itself, and not in a nested one."""
    if tables:
        paths = [Path(file) for file in tables.values() if not Path(file).is_absolute()]
        if any((directory.root / path).exists() for path in paths):
            return True
    return any(LAYOUTS[name].recognises(directory) for name in ([layout] if layout else LAYOUTS))


@contextmanager
def _open_simulation(reader: TableReader) -> Iterator[tuple[SourceTables, Any]]:
    """Open the simulation, which has no directory. Its deferred tables are drawn on first use."""
    from data_synth import simulate

    def open_deferred_table(name: str) -> TableQuery:
        tables = simulate(procedures_and_labs=True).tables
        return plain.open_sources(reader, tables).deferred_tables[name]()

    source_tables = plain.open_sources(reader, simulate().tables)
    source_tables.layout = "synthetic"
    for name in "procedures", "labs":
        source_tables.deferred_tables[name] = partial(open_deferred_table, name)
    yield source_tables, None


def _resolve_path(source: str | PathLike) -> Path:
    """Return the path of `source`, downloading it first if it names a public data set."""
    if isinstance(source, str) and source in _DOWNLOADERS:
        return _DOWNLOADERS[source]()
    path = Path(source).expanduser()
    if not path.exists():
        names = ", ".join(map(repr, ["synthetic", *_DOWNLOADERS]))
        raise InputError(f"{path} does not exist. Give a directory, a file or one of {names}.")
    return path
