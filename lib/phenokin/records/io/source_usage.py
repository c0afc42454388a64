"""Record which files, sheets and columns were read, in order to list those that were not."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from phenokin.records.io.workbook_reader import Sheet


class SourceUsage:
    """The columns that each file or sheet has, and those that were read."""

    def __init__(self) -> None:
        self._is_used: dict[Path | Sheet, dict[str, bool]] = defaultdict(dict)
        self._sheets: dict[Path, list[Sheet]] = {}

    def add(
        self, source: Path | Sheet, columns: Iterable[str] = (), used_columns: Iterable[str] = ()
    ) -> None:
        """Record that `source` was read. Calls for one source accumulate."""
        known = self._is_used[source]
        self._is_used[source] = (
            dict.fromkeys(columns, False) | known | dict.fromkeys(used_columns, True)
        )

    def add_workbook(self, path: Path, sheets: list[Sheet]) -> None:
        """Record all the sheets of a workbook, of which `add` records those that were read."""
        self._sheets[path] = sheets

    def list_unused(self, files: dict[Path, str] | None = None) -> pd.DataFrame:
        """Return the table that `Records.unused` describes.

        `files` has each file's display name. By default, the files are those that were read.
        """
        if files is None:
            files = {path: path.name for path in self.list_read_files()}
        rows: list[tuple[str, str | None, str | None]] = []
        for path, file_name in files.items():
            for source in self._sheets.get(path, [path]):
                sheet_name = source.name if isinstance(source, Sheet) else None
                if source not in self._is_used:
                    rows.append((file_name, sheet_name, None))
                    continue
                columns = self._is_used[source]
                rows += [(file_name, sheet_name, name) for name in columns if not columns[name]]
        return pd.DataFrame(rows, columns=["file", "sheet", "column"], dtype="str")

    def list_read_files(self) -> list[Path]:
        return [source.path if isinstance(source, Sheet) else source for source in self._is_used]
