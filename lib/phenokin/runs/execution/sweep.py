"""Run one chapter over a grid of parameters, on this machine or a Dask cluster."""

import shutil
import sys
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import pandas as pd

from phenokin._utils.atomic_write import replace_path_atomically
from phenokin.errors import InputError
from phenokin.report.spreadsheet import write_csv
from phenokin.report.sweep_page import write_sweep_page
from phenokin.runs.cache import create_private_directory, lock_output_directory
from phenokin.runs.execution.grid import GridPoint, plan_grid
from phenokin.runs.execution.run import delete_unfinished_runs
from phenokin.runs.execution.scheduler import execute_runs
from phenokin.runs.study import parse_yaml, read_yaml


def read_grid(settings: list[str], file: Path | None = None) -> dict[str, list[Any]]:
    """Return each parameter's values from ``file``, overridden by ``NAME=V1,V2`` settings.

    Examples
    --------
    >>> read_grid(["seed=0,1", "filter_widths=[2,3],[4]"])
    {'seed': ['0', '1'], 'filter_widths': [['2', '3'], ['4']]}
    """
    overrides: dict[str, list[Any]] = {}
    for setting in settings:
        name, separator, text = setting.partition("=")
        if not separator:
            raise InputError(f"-p {setting}: write it as NAME=V1,V2.")
        overrides.setdefault(name.strip(), []).extend(parse_yaml(f"[{text}]", f"-p {setting}"))
    grid = {
        name: values if isinstance(values, list) else [values]
        for name, values in (read_yaml(file) if file else {}).items()
    }
    return grid | overrides


def run_sweep(
    name: str,
    grid: Mapping[str, list[Any]],
    fixed: Mapping[str, Any],
    output_directory: Path,
    dask_address: str | None = None,
) -> int:
    """Execute the missing runs, collect all results, and return the number of failed runs.

    Parameters
    ----------
    name : str
        The chapter.
    grid : mapping
        The values of each swept parameter or study setting. Every combination is one run.
    fixed : mapping
        The parameters that all runs share.
    output_directory : Path
    dask_address : str, optional
        The Dask scheduler to submit to.
    """
    points = {point.run.key: point for point in plan_grid(name, grid, fixed, output_directory)}
    runs = [point.run for point in points.values()]
    with lock_output_directory(output_directory):
        delete_unfinished_runs(create_private_directory(output_directory / "runs"))
        reused_count = sum(run.is_complete() for run in runs)
        failure_count = 0
        try:
            for run, message in execute_runs(runs, dask_address=dask_address):
                failure_count += 1
                values = ", ".join(f"{key}={points[run.key].values[key]}" for key in grid)
                print(f"Failed: {values}: {message}", file=sys.stderr)
        finally:
            _collect_results(name, list(points.values()), list(grid), output_directory)
    executed_count = len(runs) - reused_count - failure_count
    print(f"{executed_count} run, {reused_count} reused, {failure_count} failed.")
    if failure_count < len(runs):
        print(
            f"Results: {output_directory / 'results.csv'} and {output_directory / 'results.html'}"
        )
    return failure_count


def _collect_results(
    name: str, points: list[GridPoint], swept: list[str], output_directory: Path
) -> None:
    finished = [point for point in points if point.run.is_complete()]
    table, page = output_directory / "results.csv", output_directory / "results.html"
    if not finished:
        if table.exists():
            print(f"No run finished, so {table} is still an earlier sweep's.", file=sys.stderr)
        return
    exact = [_read_results(point, point.run.exact_results_path) for point in finished]
    with replace_path_atomically(table) as temporary:
        write_csv(pd.concat(exact, ignore_index=True), temporary)
        _archive_results(table, page, temporary)
    rounded = pd.concat(
        [_read_results(point, point.run.results_path) for point in finished], ignore_index=True
    )
    if "source" in rounded and rounded["source"].nunique() > 1:
        rounded["measure"] += " (" + rounded["source"] + ")"
    constant = {*points[0].values, "run"} - {*swept}
    write_sweep_page(name, rounded.drop(columns=list(constant), errors="ignore"), swept, page)


def _archive_results(table: Path, page: Path, new_table: Path) -> None:
    """Copy ``table`` and ``page`` to ``earlier/`` unless ``new_table`` has all the same rows."""
    if not table.exists():
        return
    if set(table.read_bytes().splitlines()) <= set(new_table.read_bytes().splitlines()):
        return
    timestamp = datetime.fromtimestamp(table.stat().st_mtime).strftime("%Y%m%d-%H%M%S-%f")
    for file in filter(Path.exists, (table, page)):
        with replace_path_atomically(table.parent / "earlier" / timestamp / file.name) as temporary:
            shutil.copy2(file, temporary)
    print(f"Kept the earlier results in {table.parent / 'earlier' / timestamp}", file=sys.stderr)


def _read_results(point: GridPoint, path: Path) -> pd.DataFrame:
    """Read a run's results from ``path``, and prepend one column for each of its values."""
    results = pd.read_csv(path, keep_default_na=False, na_values=[""])
    columns: dict[str, Any] = {"run": point.run.output_directory.name}
    for name, value in point.values.items():
        if isinstance(value, list):
            if len(value) > 1 and name in results:
                # The chapter looped over this list, so each row already holds its value.
                columns[name] = results.pop(name)
                continue
            value = value[0] if len(value) == 1 else str(value)
        elif isinstance(value, dict):
            value = str(value)
        if name in results:
            row_values = results.pop(name)
            if (row_values.dropna() != value).any():
                results.insert(0, f"{name}_of_row", row_values.where(row_values != value))
        # The last path component identifies a source without disclosing the full path.
        is_path = isinstance(value, Path) or (name in ("data", "study") and value)
        columns[name] = Path(value).name if is_path else value
    del columns["out"]
    table = pd.DataFrame(columns, index=results.index).join(results)
    if "source" in table:
        # A chapter may score the simulation or a public data set whatever `data` is.
        sources = table["source"].replace("simulation", "synthetic")
        table["data"] = table["data"].where(sources == "records", sources)
    return table
