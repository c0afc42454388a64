"""Classify JSON files by their first bytes, and give DuckDB a form of each that it can read."""

import gzip
import io
import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from phenokin.errors import InputError
from phenokin.records.io import size_limits
from phenokin.records.io.table_reader import READ_ERRORS, TableReader, make_read_error

SUFFIXES = (".ndjson", ".jsonl", ".json")
_HEAD_BYTES = 1 << 16


class ResourceFile(NamedTuple):
    """A file of resources. `scan_path` is `path`, or its copy as uncompressed UTF-8."""

    path: Path
    scan_path: Path
    is_ndjson: bool


def has_resources(path: Path) -> bool:
    """Return whether `path` looks like FHIR. An unreadable NDJSON file does, to be reported."""
    try:
        return '"resourceType"' in _read_head(path)[0]
    except READ_ERRORS:
        return ".ndjson" in path.name.lower()


def open_resource_file(reader: TableReader, path: Path) -> ResourceFile | None:
    """Classify `path`. Return None if it is empty, or is other JSON such as a manifest or log."""
    try:
        size_limits.validate_file_size(path)
        head, encoding = _read_head(path)
        if not head:
            return None
        # A bundle on one line is cut off by the head, and is costly to parse in vain.
        has_whole_line = "\n" in head or len(head) < _HEAD_BYTES // 4
        first_line = _parse_json(head.partition("\n")[0]) if has_whole_line else None
        if isinstance(first_line, dict) and "resourceType" not in first_line:
            return None
        if '"resourceType"' not in head and _parse_json(head) is not None:
            return None
        is_ndjson = isinstance(first_line, dict) and first_line["resourceType"] != "Bundle"
        # DuckDB reads UTF-8 only, recognizes only `.gz` in lower case, and needs a document's size.
        is_direct = path.suffix.lower() != ".gz" or (is_ndjson and path.suffix == ".gz")
        if is_direct and encoding == "utf-8":
            return ResourceFile(path, path, is_ndjson)
        scan_path = reader.make_temporary_path()
        with (
            io.TextIOWrapper(_open_binary(path), encoding) as text,
            scan_path.open("w", encoding="utf-8") as copy,
        ):
            shutil.copyfileobj(text, copy)
        return ResourceFile(path, scan_path, is_ndjson)
    except READ_ERRORS as error:
        raise make_read_error(path, error) from None


def make_line_error(file: ResourceFile) -> InputError:
    """Return an error that names the first line of an NDJSON file that is not a resource."""
    location = str(file.path)
    with suppress(*READ_ERRORS), _open_binary(file.scan_path) as lines:
        for line_number, line in enumerate(lines, 1):
            value = _parse_json(line)
            if line.strip() and not (isinstance(value, dict) and value.get("resourceType")):
                location += f", line {line_number}"
                break
    return InputError(
        f"{location}: malformed JSON. Each line must be one complete object in UTF-8 with a "
        "resourceType. Was the download interrupted?"
    )


def _open_binary(path: Path) -> IO[bytes]:
    open_file: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return open_file(path, "rb")


def _read_head(path: Path) -> tuple[str, str]:
    """Return the start of the file's text, without leading whitespace, and its encoding."""
    with _open_binary(path) as file:
        head = file.read(_HEAD_BYTES)
    encoding = json.detect_encoding(head)
    return head.decode(encoding, "replace").lstrip(), encoding


def _parse_json(text: str | bytes) -> Any:
    """Return the value of `text`, or None if it is malformed."""
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        return None
