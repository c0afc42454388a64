"""An in-memory DuckDB database that downloads nothing and spills to a private directory."""

import glob
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa

from phenokin._utils.memory import get_memory_limit
from phenokin.errors import InputError

# Past this many bytes, a join or a grouping spills to the system's temporary directory.
MEMORY_LIMIT = 1_500_000_000
_MIN_WORKING_MEMORY = 500_000_000


@cache
def _get_process_database(
    process_id: int,
    disabled_optimizers: str,
) -> tuple[duckdb.DuckDBPyConnection, tempfile.TemporaryDirectory]:
    """Return this process's database. Opening one costs more than a small query does."""
    spill_directory = tempfile.TemporaryDirectory(prefix="phenokin-", ignore_cleanup_errors=True)
    memory_limit = min(MEMORY_LIMIT, max(_MIN_WORKING_MEMORY, get_memory_limit()[0] // 4))
    database = duckdb.connect(
        config={
            "allocator_bulk_deallocation_flush_threshold": "64MB",  # release freed memory
            "autoinstall_known_extensions": False,
            "disabled_optimizers": disabled_optimizers,
            "memory_limit": f"{memory_limit}B",
            "preserve_insertion_order": False,
            "temp_directory": spill_directory.name,
        }
    )
    return database, spill_directory


def open_connection(**tables: pa.Table | pd.DataFrame) -> duckdb.DuckDBPyConnection:
    """Open a connection in which `tables` are views. Closing it drops its temporary tables."""
    connection = _open_cursor("")
    for name, table in tables.items():
        connection.register(name, table)
    return connection


def open_file_connection() -> duckdb.DuckDBPyConnection:
    """Open a connection for reading files, in which each join hashes its right-hand table.

    DuckDB cannot estimate a text file's rows, and would hash an event table of millions instead of
    the lookup table that it is joined to.
    """
    return _open_cursor("join_order,build_side_probe_side")


def _open_cursor(disabled_optimizers: str) -> duckdb.DuckDBPyConnection:
    cursor = _get_process_database(os.getpid(), disabled_optimizers)[0].cursor()
    cursor.execute("SET enable_progress_bar = false")
    return cursor


@contextmanager
def translate_memory_errors(subject: str) -> Iterator[None]:
    """Raise InputError for a failed allocation, which a guard's lower bound cannot rule out."""
    try:
        yield
    except MemoryError, duckdb.OutOfMemoryException:
        raise InputError(
            f"{subject} ran out of memory. Use fewer patients or more memory."
        ) from None


def quote_literal(text: str) -> str:
    """Quote text as a SQL string, for clauses that accept no bound parameter."""
    return "'" + text.replace("'", "''") + "'"


def quote_path(path: Path) -> str:
    """Quote a path as a SQL string, escaping the characters that DuckDB reads as a glob."""
    return quote_literal(glob.escape(str(path.absolute())))


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
