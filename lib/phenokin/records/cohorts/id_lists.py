"""Read a list of patient ids from a sequence or a file. Ids are text, so 007 is not 7."""

import re
from collections.abc import Iterable
from itertools import takewhile
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from phenokin.errors import InputError
from phenokin.records.io.header_detection import MAX_HEADER_ROWS, normalize_name
from phenokin.records.io.table_reader import TableReader

_FILE_NAME_PATTERN = r".+\.(txt|csv|tsv|gz|parquet|xlsx)"
_HEADER_PATTERN = "((patient|person|subject)?ids?)|patients?"
# A comment, a line with no digit, and a line with a word beside a space.
_TITLE_PATTERNS = (r"^#", r"^\D*$", r"[A-Za-z]{3}\S*\s|\s[A-Za-z]{3}")


def load_patient_ids(source: object, parameter_name: str, known_ids: pd.Index) -> pd.Index:
    """Return the distinct ids in `source`: one id, an iterable of ids, or the path of a file.

    `known_ids`, those of the records, distinguish a file's title from its first id.
    """
    # A study file turns the name of a file that does not exist into a list of one.
    if isinstance(source, list) and len(source) == 1:
        source = source[0]
    is_file_name = isinstance(source, str) and re.fullmatch(_FILE_NAME_PATTERN, source, re.I)
    if isinstance(source, PathLike) or is_file_name:
        values = _read_id_file(Path(source), parameter_name, known_ids)  # type: ignore[arg-type]
    elif isinstance(source, pd.DataFrame):
        if "patient_id" not in source:
            raise InputError(f"`{parameter_name}` is a DataFrame with no column patient_id.")
        values = source["patient_id"].tolist()
    else:
        is_iterable = isinstance(source, Iterable) and not isinstance(source, str)
        values = list(source) if is_iterable else [source]  # type: ignore[call-overload]
    for value in values:
        if isinstance(value, bool) or not isinstance(value, str | int | np.integer):
            raise InputError(
                f"`{parameter_name}` holds {value!r}. Write each id as text, such as '007'."
            )
    ids = pd.Index([str(value).strip() for value in values], dtype=str).unique()
    if (ids == "").all():
        raise InputError(f"`{parameter_name}` holds no id.")
    return ids[ids != ""]


def _read_id_file(path: Path, parameter_name: str, known_ids: pd.Index) -> list:
    """Read a text file with one id a line, or the column patient_id of a table."""
    if not path.is_file():
        raise InputError(f"`{parameter_name}`: there is no file {path}.")
    if path.suffix.lower() in (".txt", ".csv", ".tsv"):
        content = path.read_bytes()
        encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
        text = content.decode(encoding, errors="replace")
        lines = [line.strip().strip('"') for line in text.splitlines() if line.strip()]
        lines = lines[_count_preamble_lines(lines, known_ids) :]
        if not re.search(r"[,;\t|\ufffd]", "".join(lines)):
            return lines
    with TableReader() as reader:
        table = reader.open_table(path, "patient_id")
        sql = f"SELECT patient_id FROM {table} WHERE patient_id IS NOT NULL"
        return [patient_id for (patient_id,) in reader.fetch_rows(sql, table.origin)]


def _count_preamble_lines(lines: list[str], known_ids: pd.Index) -> int:
    """Count the lines through a header, or else the leading titles that resemble no known id."""
    head = list(takewhile(lambda line: line not in known_ids, lines[:MAX_HEADER_ROWS]))
    for line_count, line in enumerate(head, start=1):
        if re.fullmatch(_HEADER_PATTERN, normalize_name(line)):
            return line_count
    patterns = [pattern for pattern in _TITLE_PATTERNS if not known_ids.str.contains(pattern).any()]
    titles = list(takewhile(lambda line: any(re.search(p, line) for p in patterns), head))
    return len(titles) if len(titles) < len(lines) else 0
