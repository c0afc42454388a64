"""Shared benchmark code: the peer environment, subprocesses and stored results.

A peer is another library that does the same work. Peer processes import this module too, so its
top level imports only the standard library.
"""

import json
import pkgutil
import resource
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
RESULTS_DIRECTORY = ROOT / "book" / "results" / "benchmarks"
PAPER_BUILD_DIRECTORY = ROOT / "_build" / "paper"
PATIENT_COUNTS = {"small": 5_400, "paper": 54_000, "tenfold": 540_000}
SIMULATION_SEED = 2027  # No hyperparameter was tuned on this seed.


def time_call(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """Call ``function``, and return its result and the elapsed seconds."""
    start_time = time.perf_counter()
    return function(*arguments), time.perf_counter() - start_time


def add_growth_ratios(row: dict[str, float]) -> dict[str, float]:
    """Return the seconds and peak memory by size, with the ratios of "tenfold" to "paper"."""
    by_size = {key: value for key, value in row.items() if not key.startswith(("peak", "process"))}
    return by_size | {
        "time_ratio": row["tenfold"] / row["paper"],
        "memory_ratio": row["tenfold_mb"] / row["paper_mb"],
    }


def get_peer_interpreter() -> Path:
    """Return the peer environment's interpreter; rebuild it if its requirements have changed."""
    environment = ROOT / "benchmarks" / ".venv"
    requirements = ROOT / "benchmarks" / "requirements.txt"
    python, installed = environment / "bin" / "python", environment / "requirements.txt"
    if not installed.exists() or installed.read_text() != requirements.read_text():
        venv.create(environment, with_pip=True, clear=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "-r", requirements], check=True)
        installed.write_text(requirements.read_text())
    return python


def run_in_subprocess(target: str, *, peer: bool = False, **arguments: Any) -> dict[str, Any]:
    """Call ``"module:function"`` with JSON arguments in a new process.

    The function returns a dict, to which ``process_seconds`` (start-up included) and
    ``peak_mb`` are added. ``peer`` selects the peer environment. Pass large inputs as file paths.
    """
    python = get_peer_interpreter() if peer else sys.executable
    with tempfile.TemporaryDirectory() as directory:
        result_path = Path(directory) / "result.json"
        command = [python, "-m", "benchmarks.harness", target, json.dumps(arguments), result_path]
        start_time = time.perf_counter()
        subprocess.run(command, check=True, cwd=ROOT)
        seconds = time.perf_counter() - start_time
        return json.loads(result_path.read_text()) | {"process_seconds": seconds}


def store_results(name: str, rows: list[dict[str, Any]]) -> None:
    """Print ``rows``, and write them to ``<name>.json`` with the hardware and versions."""
    import pandas as pd

    from phenokin.runs.stored_results import write_stored_results

    table = pd.DataFrame(rows)
    print(table.to_string(index=False))
    write_stored_results(RESULTS_DIRECTORY / f"{name}.json", table)


def update_results(name: str, key: str, rows: list[dict[str, Any]]) -> None:
    """Store ``rows``, replacing the stored rows that have the same value in column ``key``."""
    from phenokin.runs.stored_results import read_stored_results

    if (RESULTS_DIRECTORY / f"{name}.json").exists():
        stored = read_stored_results(f"benchmarks/{name}")
        rows = stored[~stored[key].isin({row[key] for row in rows})].to_dict("records") + rows
        key_order = list(dict.fromkeys([*stored[key], *(row[key] for row in rows)]))
        rows.sort(key=lambda row: key_order.index(row[key]))
    store_results(name, rows)


def get_peak_memory_mb() -> float:
    """Return this process's peak resident memory, in MB."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    # On Linux getrusage also counts the parent's memory at the moment of the fork.
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def main(target: str, arguments: str, result_path: str) -> None:
    """Run the child process of `run_in_subprocess`."""
    result = pkgutil.resolve_name(target)(**json.loads(arguments))
    result["peak_mb"] = get_peak_memory_mb()
    Path(result_path).write_text(json.dumps(result, default=float))


if __name__ == "__main__":
    main(*sys.argv[1:])
