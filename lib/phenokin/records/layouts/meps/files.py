"""The names and columns of AHRQ's files, and how they are downloaded and opened."""

import struct
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import IO, NamedTuple

import pandas as pd

from phenokin.errors import InputError
from phenokin.records.io.download import download_files
from phenokin.records.io.table_directory import TableDirectory
from phenokin.records.io.table_reader import READ_ERRORS, TableReader
from phenokin.records.schema import TableQuery

URL_TEMPLATE = "https://meps.ahrq.gov/mepsweb/data_files/pufs/{release}/{name}dta.zip"
DOWNLOAD_YEAR = 2018


class FileNames(NamedTuple):
    """The names of one year's files. An event file's name is `events` and a suffix."""

    persons: str
    conditions: str
    events: str


# Since 2018, a person's id contains the panel, and so is unique across years.
FILE_NAMES = {
    2018: FileNames("h209", "h207", "h206"),
    2019: FileNames("h216", "h214", "h213"),
    2020: FileNames("h224", "h222", "h220"),
    2021: FileNames("h233", "h231", "h229"),
    2022: FileNames("h243", "h241", "h239"),
    2023: FileNames("h251", "h249", "h248"),
}
FILL_SUFFIX, LINK_SUFFIX = "a", "if1"
# The setting, month column and year column of each file of visits, by suffix.
VISIT_FILES = {
    "d": ("inpatient", "IPBEGMM", "IPBEGYR"),
    "e": ("emergency", "ERDATEMM", "ERDATEYR"),
    "f": ("outpatient", "OPDATEMM", "OPDATEYR"),
    "g": ("outpatient", "OBDATEMM", "OBDATEYR"),
}
_ID_COLUMNS = {"DUPERSID", "CONDIDX", "EVNTIDX", "LINKIDX"}
# pandas raises any of these for a damaged file, whose header may also state an enormous size.
_FORMAT_ERRORS = (
    *READ_ERRORS,
    ValueError,
    LookupError,
    OverflowError,
    MemoryError,
    struct.error,
    zipfile.BadZipFile,
)


def _list_required_columns(year: int) -> dict[str, list[str]]:
    """Return the required columns of each of the year's files, by file name."""
    names = FILE_NAMES[year]
    return {
        names.conditions: ["DUPERSID", "CONDIDX", "CONDRN", "ICD10CDX"],
        names.persons: ["DUPERSID", "PANEL", "SEX", "DOBYY"],
        names.events + FILL_SUFFIX: ["DUPERSID", "LINKIDX", "PURCHRD", "RXDRGNAM"],
        names.events + LINK_SUFFIX: ["DUPERSID", "CONDIDX", "EVNTIDX"],
    } | {
        names.events + suffix: ["DUPERSID", "EVNTIDX", *date_columns]
        for suffix, (_, *date_columns) in VISIT_FILES.items()
    }


def download() -> Path:
    """Fetch the files of 2018 that the user's cache lacks, and return their directory."""
    urls = {
        f"{name}dta.zip": URL_TEMPLATE.format(release=name.removesuffix("f1"), name=name)
        for name in _list_required_columns(DOWNLOAD_YEAR)
    }
    return download_files("meps", urls, "AHRQ", validate_file=_validate_archive)


def _validate_archive(file_name: str, path: Path) -> None:
    """Raise ValueError unless `path` is a zip of the Stata file, with rows and its columns."""
    name = file_name.removesuffix("dta.zip")
    required = _list_required_columns(DOWNLOAD_YEAR)[name]
    try:
        with zipfile.ZipFile(path) as archive:
            members = {Path(member).name.lower(): member for member in archive.namelist()}
            with archive.open(members[f"{name}.dta"]) as file:
                frame, _ = _read_stata(file, required)
    except _FORMAT_ERRORS as error:
        raise ValueError(f"{file_name} cannot be read: {error}") from None
    if frame.empty or len(frame.columns) < len(required):
        raise ValueError(f"{file_name} has no rows with the columns {', '.join(required)}.")


def _read_stata(file: Path | IO[bytes], columns: list[str]) -> tuple[pd.DataFrame, list[str]]:
    """Return those of `columns` that a Stata file has, and the names of all its columns."""
    with pd.read_stata(file, iterator=True, convert_categoricals=False) as stata:
        header = list(stata.variable_labels())
        return stata.read(columns=[name for name in header if name.upper() in columns]), header


def list_years(directory: TableDirectory) -> list[int]:
    return [
        year
        for year in FILE_NAMES
        if any(name in directory for name in _list_required_columns(year))
    ]


def open_file(
    reader: TableReader, directory: TableDirectory, year: int, name: str, optional: list[str]
) -> TableQuery:
    """Open one file. MEPS's negative codes, such as -15 for "cannot be computed", become NULL."""
    required = _list_required_columns(year)[name]
    if name not in directory:
        raise InputError(f"{directory.path} has MEPS files of {year}, but not {name}.dta.")
    columns, source = required + optional, directory[name]
    suffixes = {suffix.lower() for suffix in source.suffixes} if isinstance(source, Path) else set()
    if isinstance(source, Path) and suffixes & {".dta", ".sas7bdat", ".ssp"}:
        frame, header = _read_binary_file(source, suffixes, columns)
        reader.usage.add(source, header, [name for name in header if name.upper() in columns])
        if missing := [name for name in required if name not in map(str.upper, header)]:
            raise InputError(f"{source} has no column {missing[0]!r}.")
        table = replace(reader.open_table(frame, required, optional), origin=str(source))
    else:
        table = reader.open_table(source, required, optional)
    select_list = ", ".join(
        # An id that was saved as 12.0 must still join with 12.
        f"if(suffix({column}, '.0'), left({column}, -2), {column}) AS {column}"
        if column in _ID_COLUMNS
        else f"if({column} LIKE '-%', NULL, {column}) AS {column}"
        for column in columns
    )
    return TableQuery(f"SELECT {select_list} FROM {table}", table.origin)


def _read_binary_file(
    path: Path, suffixes: set[str], columns: list[str]
) -> tuple[pd.DataFrame, list[str]]:
    if ".ssp" in suffixes:
        raise InputError(
            f"{path} is in SAS's CPORT format, which only SAS reads. Download the Stata file."
        )
    try:
        if ".dta" in suffixes:
            return _read_stata(path, columns)
        frame = pd.read_sas(path, format="sas7bdat", encoding="latin-1")
    except _FORMAT_ERRORS as error:
        raise InputError(f"{path} cannot be read as a Stata or SAS file: {error!r}") from None
    return frame, list(frame)
