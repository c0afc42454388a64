"""Results too slow to recompute in a build, stored with their provenance."""

import json
import os
import platform
import re
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from phenokin._utils.atomic_write import replace_path_atomically
from phenokin.runs.dependencies import get_dependency_versions
from phenokin.runs.paths import RESULTS_DIRECTORY, SOURCE_DIRECTORY


def write_stored_results(path: Path, table: pd.DataFrame) -> None:
    """Write ``table`` as JSON, with the commit, versions and hardware."""
    rows = json.loads(table.to_json(orient="records", double_precision=6))
    rows = [{name: value for name, value in row.items() if value is not None} for row in rows]
    lines = ",\n".join(map(json.dumps, rows))
    provenance = json.dumps(_collect_provenance())
    with replace_path_atomically(path) as temporary:
        temporary.write_text(f'{{"made_with": {provenance},\n"rows": [\n{lines}\n]}}\n')


def read_stored_results(name: str) -> pd.DataFrame:
    """Read ``book/results/<name>.json`` as a table whose ``attrs`` hold its provenance."""
    stored = json.loads((RESULTS_DIRECTORY / f"{name}.json").read_text())
    table = pd.DataFrame(stored["rows"])
    table.attrs = stored["made_with"]
    return table


def _collect_provenance() -> dict[str, object]:
    return {
        "commit": _get_commit_hash(),
        "hardware": f"{_get_processor_name()}, {os.cpu_count()} cores",
        "versions": {"phenokin": version("phenokin")} | get_dependency_versions(),
    }


def _get_commit_hash() -> str:
    if not (SOURCE_DIRECTORY / ".git").exists() or not shutil.which("git"):
        return "unknown"
    command = ["git", "rev-parse", "--short", "HEAD"]
    return subprocess.check_output(command, cwd=SOURCE_DIRECTORY, text=True).strip()


def _get_processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return model[1] if model else platform.machine()
