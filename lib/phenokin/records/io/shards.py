"""Tables that are split over several files or sheets, and the file names that tables have."""

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from phenokin.errors import InputError
from phenokin.records.io.workbook_reader import Sheet

TABLE_SUFFIX_PATTERN = re.compile(
    r"\.((csv|tsv|txt|xpt|ssp|dta|sas7bdat)(\.gz)?|((snappy|zstd|gz)\.)?parquet|xlsx)$",
    re.IGNORECASE,
)
# What follows a table's name in `x_2`, `x (2)`, `x_part1`, `x_2020-01` and `x-00000-of-00003`.
_SHARD_SUFFIX_PATTERN = re.compile(
    r" ?\(\d+\)$|[ _.-]+((part|shard|chunk|batch)[ _-]?)?\d+([ _.-]+(of[ _-])?\d+)*$", re.IGNORECASE
)
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Shards:
    """The files or sheets whose rows together are one table.

    Attributes
    ----------
    name : str
    parts : tuple of Path or Sheet
    path : Path
        The directory or workbook that contains the parts.
    """

    name: str
    parts: tuple[Path | Sheet, ...]
    path: Path

    @classmethod
    def from_directory(cls, directory: Path) -> Shards:
        if not (parts := list_table_files(directory)):
            raise InputError(f"{directory} contains no CSV or Parquet file.")
        return cls(directory.name, tuple(parts), directory)

    def get_partition_values(self, part: Path | Sheet) -> dict[str, str]:
        """Return the columns that the Hive directories of `part`, such as `year=2020`, state."""
        if isinstance(part, Sheet) or not part.is_relative_to(self.path):
            return {}
        pairs = (
            name.split("=", 1) for name in part.relative_to(self.path).parts[:-1] if "=" in name
        )
        return {key: "" if text == _NULL_PARTITION else unquote(text) for key, text in pairs}

    def __str__(self) -> str:
        first, *others = self.parts
        first_name = f"sheet {first.name!r}" if isinstance(first, Sheet) else first.name
        return f"{self.path} ({first_name}{f' and {len(others)} more' if others else ''})"


def is_hidden(name: str) -> bool:
    """Return whether a file name is a dotfile, Office's lock file or macOS's zip metadata."""
    return name.startswith((".", "~$")) or name == "__MACOSX"


def list_visible_files(directory: Path) -> list[Path]:
    """Return the files under `directory`, recursively and sorted, without hidden ones."""
    files = []
    for parent, directory_names, file_names in directory.walk():
        directory_names[:] = [name for name in directory_names if not is_hidden(name)]
        files += [parent / name for name in file_names if not is_hidden(name)]
    return sorted(files)


def list_table_files(directory: Path) -> list[Path]:
    """Return the shards under `directory`, without Spark's `_temporary` files or a README."""
    files = [
        path
        for path in list_visible_files(directory)
        if TABLE_SUFFIX_PATTERN.search(path.name)
        and not any(name.startswith("_") for name in path.relative_to(directory).parts)
    ]
    return [path for path in files if path.suffix.lower() != ".txt"] or files


def strip_shard_suffix(stem: str) -> str:
    return _SHARD_SUFFIX_PATTERN.sub("", stem)
