"""Find a date column under an unknown name, so that its table is not read as undated."""

import re
from collections.abc import Sequence

from phenokin.records.io.database import quote_identifier
from phenokin.records.io.table_reader import TableReader
from phenokin.records.schema import TableQuery

_SAMPLE_ROWS = 10_000
_NAME_PATTERN = re.compile(
    r"(?<!up)(?<!candi)date|datum|fecha|timestamp|\b(dt|dttm|dos|time|day|start|onset)\b"
)
_LIFE_EVENT_PATTERN = re.compile(r"birth|death|\bdo[bd]\b")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_VALUE_PATTERN = re.compile(
    r"^((19|2[0-2])\d\d[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2})(?!\d)"
    r"|^(19|2[0-2])\d\d[-/]?(0[1-9]|1[0-2])([0-3]\d(t|$)|$)"
    rf"|\d[a-z]*[-/. ]*{_MONTH}[-/., ]*\d|\b{_MONTH}[-/. ]+\d"
    r"|^(3[6-9]|4[0-7])\d{3}(\.\d+)?$",  # a spreadsheet's day numbers, 1998 to 2031
    re.IGNORECASE,
)


def find_date_column(reader: TableReader, table: TableQuery, names: Sequence[str]) -> str | None:
    """Return one of `names` whose values or name suggest the dates of events, or None."""
    words = {name: re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).casefold() for name in names}
    names = [name for name in names if not _LIFE_EVENT_PATTERN.search(words[name])]
    if not names:
        return None
    query = f"SELECT {', '.join(map(quote_identifier, names))} FROM {table} LIMIT {_SAMPLE_ROWS}"
    rows = reader.fetch_rows(query, table.origin)
    for index, name in enumerate(names):
        values = {row[index] for row in rows} - {None}
        if sum(bool(_VALUE_PATTERN.search(value)) for value in values) > 0.8 * len(values):
            return name
    return next((name for name in names if _NAME_PATTERN.search(words[name])), None)
