"""Write tables as CSV files. A failed write leaves no partial output."""

import shutil
import tempfile
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import csv


def write_tables(tables: dict[str, pd.DataFrame], output_directory: Path) -> None:
    """Write each table to `output_directory/<name>.csv`. The directory must be new or empty."""
    directory_exists = output_directory.exists()
    if directory_exists and (not output_directory.is_dir() or any(output_directory.iterdir())):
        raise FileExistsError(
            f"{output_directory} exists and is not an empty directory; choose another path"
        )
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    # An existing directory is filled, not replaced, since it may be a mount point or a working
    # directory. Staging on the destination's file system makes each rename atomic.
    staging_parent = output_directory if directory_exists else output_directory.parent
    staging_directory = Path(tempfile.mkdtemp(prefix=".partial-", dir=staging_parent))
    try:
        staged_tables = staging_directory / "tables"
        for name, table in tables.items():
            path = staged_tables / f"{name}.csv"
            path.parent.mkdir(parents=True, exist_ok=True)
            _write_csv(table, path)
        if directory_exists:
            for path in list(staged_tables.iterdir()):
                path.rename(output_directory / path.name)
        else:
            staged_tables.rename(output_directory)
    finally:
        shutil.rmtree(staging_directory)


def _write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write `frame` to `path`, with timestamps as dates."""
    table = pa.Table.from_pandas(frame, preserve_index=False)
    fields = [
        field.with_type(pa.date32()) if pa.types.is_timestamp(field.type) else field
        for field in table.schema
    ]
    csv.write_csv(table.cast(pa.schema(fields)), path, csv.WriteOptions(batch_size=65_536))
