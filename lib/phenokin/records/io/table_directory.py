"""Find the tables of a directory, zip or workbook by name, in any letter case and file format."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from phenokin.errors import InputError
from phenokin.records.io import archives
from phenokin.records.io.header_detection import normalize_name
from phenokin.records.io.shards import (
    TABLE_SUFFIX_PATTERN,
    Shards,
    is_hidden,
    list_table_files,
    list_visible_files,
    strip_shard_suffix,
)
from phenokin.records.io.source_usage import SourceUsage
from phenokin.records.io.table_reader import READ_ERRORS, make_read_error
from phenokin.records.io.workbook_reader import Sheet, list_sheets

# MIMIC-IV and Synthea keep their tables in these subdirectories of a distribution.
_SUBDIRECTORIES = ("hosp", "csv")
_MAX_ARCHIVE_DEPTH = 3


class _Entry(NamedTuple):
    """A file, directory or sheet that may be a table. For a zipped table, `source` is the zip."""

    stem: str
    source: Path | Sheet


class TableDirectory:
    """The tables at `path`, which is a directory, a zip, a workbook or a single file, by name.

    Parameters
    ----------
    path : Path
    make_temporary_path : callable
        Returns a new path to which a zip is extracted. The caller removes it.

    Attributes
    ----------
    path : Path
        The directory or file with the tables, which is never a zip.
    """

    def __init__(self, path: Path, make_temporary_path: Callable[[], Path]) -> None:
        self._source_path = path
        self._make_temporary_path = make_temporary_path
        self._extracted: dict[Path, Path] = {}  # the output directory of each zip
        self._enter_path(path)

    @property
    def root(self) -> Path:
        """The directory to which the names of other files are relative."""
        return self.path if self.path.is_dir() else self.path.parent

    @property
    def table_names(self) -> list[str]:
        """The name of each file, directory and sheet, as written and without its suffix."""
        return list(dict.fromkeys(entry.stem for entry in self._entries))

    def __contains__(self, name: str) -> bool:
        return bool(self._find_entries(name))

    def __getitem__(self, name: str) -> Path | Sheet | Shards:
        entries = self._find_entries(name)
        if not entries:
            raise InputError(f"{self.path} has no table {name!r}, such as {name}.csv.")
        seen: dict[tuple[str, ...], _Entry] = {}
        for entry in entries:
            if (other := seen.setdefault(_make_shard_key(entry.stem), entry)) is not entry:
                raise InputError(
                    f"{self.path} has {other.source.name} and {entry.source.name}. "
                    "Keep one of them."
                )
        parts = [part for entry in entries for part in self._list_parts(entry.source)]
        if len(entries) == 1 and isinstance(source := entries[0].source, Path) and source.is_dir():
            return Shards(name, tuple(parts), source)
        return parts[0] if len(parts) == 1 else Shards(name, tuple(parts), self.path)

    def get_file(self, name: str) -> Path:
        """Return the file of a table that is not read by `TableReader`."""
        source = self[name]
        if not isinstance(source, Path):
            raise InputError(f"{self.path} must have the table {name!r} as one file.")
        return source

    def list_files(self, *suffixes: str) -> list[Path]:
        """Return the files at any depth that end in one of `suffixes`, gzipped or not."""
        return [
            path
            for path in _list_files(self.path)
            if path.name.lower().removesuffix(".gz").endswith(suffixes)
        ]

    def enter_only_child(self) -> bool:
        """Move into the only subdirectory, zip or workbook, and return whether there was one.

        A file of another kind is entered if it is alone in a zip. A README does not count.
        """
        if not self.path.is_dir():
            return False
        children = _list_children(self.path)
        if len(children) > 1:
            children = [child for child in children if _may_contain_tables(child)]
        if len(children) != 1 or children[0].is_symlink():
            return False
        (child,) = children
        if child.is_dir() or child.suffix.lower() in (".zip", ".xlsx") or self._extracted:
            self._enter_path(child)
            return True
        return False

    def list_unused(self, usage: SourceUsage) -> pd.DataFrame:
        """Return the files, sheets and columns not in `usage`, named relative to the source."""
        files = [
            path
            for top in (self._source_path, *self._extracted.values())
            for path in _list_files(top)
            if path not in self._extracted
        ]
        top = self._source_path if self._source_path.is_dir() else self._source_path.parent
        names = {
            path: Path(os.path.relpath(self.restore_paths(str(path)), top)).as_posix()
            for path in (*files, *usage.list_read_files())
        }
        return usage.list_unused(dict(sorted(names.items(), key=lambda item: item[1])))

    def restore_paths(self, text: str) -> str:
        """Replace each temporary directory in `text` with the zip that was extracted to it."""
        for archive, output_directory in reversed(self._extracted.items()):
            text = text.replace(str(output_directory), str(archive))
        return text

    def format_table_names(self) -> str:
        names = [entry.source.name for entry in self._entries]
        return ", ".join(names[:12]) + ", ..." * (len(names) > 12) or "no table"

    def _enter_path(self, path: Path) -> None:
        if archives.is_archive(path):
            if len(self._extracted) >= _MAX_ARCHIVE_DEPTH:
                raise InputError(f"{self._source_path} has too many nested zips. Unzip it.")
            path = self._extract_archive(path)
        self.path = path
        try:
            self._entries = _discover_entries(path)
        except READ_ERRORS as error:
            raise make_read_error(path, error) from None

    def _extract_archive(self, path: Path) -> Path:
        if path not in self._extracted:
            output_directory = self._make_temporary_path() / "zip"
            archives.extract_archive(path, output_directory)
            self._extracted[path] = output_directory
        return self._extracted[path]

    def _find_entries(self, name: str) -> list[_Entry]:
        key = normalize_name(name)
        # `diagnoses2` is a shard only beside `diagnoses`, since `diagnoses_icd9` is not one.
        has_base = key[-1:].isalpha() and any(normalize_name(e.stem) == key for e in self._entries)
        return [
            entry
            for entry in self._entries
            if key in map(normalize_name, (entry.stem, strip_shard_suffix(entry.stem)))
            or (has_base and normalize_name(entry.stem).rstrip("0123456789") == key)
        ]

    def _list_parts(self, source: Path | Sheet) -> list[Path] | list[Sheet]:
        if isinstance(source, Sheet):
            return [source]
        if archives.is_archive(source):
            source = self._extract_archive(source)
        return list_table_files(source) if source.is_dir() else [source]


def _list_files(path: Path) -> list[Path]:
    return list_visible_files(path) if path.is_dir() else [path]


def _list_children(directory: Path) -> list[Path]:
    return sorted(child for child in directory.iterdir() if not is_hidden(child.name))


def _may_contain_tables(path: Path) -> bool:
    is_table = bool(TABLE_SUFFIX_PATTERN.search(path.name)) and path.suffix.lower() != ".txt"
    return is_table or path.is_dir() or archives.is_archive(path)


def _make_shard_key(stem: str) -> tuple[str, ...]:
    """Return a key that is equal for two formats of one shard, but not for `x_1_12`, `x_11_2`."""
    return normalize_name(stem), *re.findall(r"\d+", stem)


def _make_entry(name: str, source: Path | Sheet) -> _Entry:
    return _Entry(TABLE_SUFFIX_PATTERN.sub("", name), source)


def _discover_entries(path: Path) -> list[_Entry]:
    if not path.is_dir():
        sheets = list_sheets(path) if path.suffix.lower() == ".xlsx" else []
        entries = [_make_entry(sheet.name, sheet) for sheet in sheets]
        sheet_names = {normalize_name(strip_shard_suffix(entry.stem)) for entry in entries}
        if normalize_name(strip_shard_suffix(path.stem)) in sheet_names:
            return entries
        return [*entries, _make_entry(path.name, path)]
    entries, children = [], _list_children(path)
    for child in children:
        if child.is_dir() and child.name.lower() in _SUBDIRECTORIES:
            entries += _discover_entries(child)
        elif _has_shards(child) if child.is_dir() else TABLE_SUFFIX_PATTERN.search(child.name):
            entries.append(_make_entry(child.name, child))
    # A zip beside the table that it contains has been unzipped already.
    unzipped_keys = {_make_shard_key(entry.stem) for entry in entries}
    for child in filter(archives.is_archive, children):
        entry = _find_zipped_table(child)
        if entry and _make_shard_key(entry.stem) not in unzipped_keys:
            entries.append(entry)
    return entries


def _has_shards(directory: Path) -> bool:
    """Return whether `directory` is one table, and not an extract named after one of its tables."""
    name = normalize_name(strip_shard_suffix(directory.name))
    stems = {
        normalize_name(TABLE_SUFFIX_PATTERN.sub("", path.name))
        for path in list_table_files(directory)
    }
    return bool(stems) and (name not in stems or all(stem.startswith(name) for stem in stems))


def _find_zipped_table(path: Path) -> _Entry | None:
    """Return the entry for a zip with exactly one table, as CMS and AHRQ distribute theirs."""
    try:
        names = [member.name for member in archives.list_members(path)]
    except InputError:
        # An unreadable zip matters only if a layout asks for the table that it is named after.
        return _make_entry(path.stem, path)
    names = list(filter(TABLE_SUFFIX_PATTERN.search, names))
    names = [name for name in names if not name.lower().endswith(".txt")] or names
    return _make_entry(names[0], path) if len(names) == 1 else None
