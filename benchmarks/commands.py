"""Time commands and notebooks, start-up included.

    python -m benchmarks.commands [start | sizes | sweep | quick | paper | test]

Memory is the peak of the command and all its processes together.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import joblib
import nbformat
import numpy as np
import psutil

from benchmarks.harness import (
    PAPER_BUILD_DIRECTORY,
    PATIENT_COUNTS,
    ROOT,
    SIMULATION_SEED,
    add_growth_ratios,
    store_results,
    update_results,
)
from phenokin.runs.chapter_registry import load_chapters

PHENOKIN_COMMAND = [sys.executable, "-m", "phenokin"]
# The chapters that produce a user's exported results.
MAIN_CHAPTERS = ("data", "phenotypes", "softmax_loss")
N_SWEEP_RUNS = 8


def measure_command(*command: Any) -> dict[str, float]:
    """Run a command, and return its seconds and peak memory. Raise if it fails."""
    start_time, peak_bytes = time.perf_counter(), 0
    with psutil.Popen(list(map(str, command)), cwd=ROOT, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                process_tree = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(each.memory_info().rss for each in process_tree))
            # Polling at 1% of the elapsed time keeps short commands' timings accurate.
            time.sleep(min(0.25, (time.perf_counter() - start_time) / 100))
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return {"seconds": time.perf_counter() - start_time, "peak_mb": peak_bytes / 1e6}


def record_command(label: str, measurements: dict[str, float]) -> None:
    update_results("commands", "command", [{"command": label} | measurements])


def benchmark_start(_: Path) -> None:
    """Time start-up, as the slowest of five runs."""
    for label, command in {
        "`import phenokin`": [sys.executable, "-c", "import phenokin"],
        "`phenokin --help`": [*PHENOKIN_COMMAND, "--help"],
    }.items():
        runs = [measure_command(*command) for _ in range(5)]
        record_command(label, max(runs, key=lambda run: run["seconds"]))


def benchmark_sizes(work_directory: Path) -> None:
    """Time commands and notebooks at each size. Notebooks share a cache, as in a book build."""
    rows: dict[str, dict[str, float]] = {}
    for size, n_patients in PATIENT_COUNTS.items():
        extract = work_directory / size
        synth_options = ["--patients", n_patients, "--seed", SIMULATION_SEED]
        commands = {
            "`phenokin synth`": [*PHENOKIN_COMMAND, "synth", extract, *synth_options],
            "`phenokin check`": [*PHENOKIN_COMMAND, "check", extract],
        }
        for name in MAIN_CHAPTERS:
            commands[f"The `{name}` notebook"] = [
                *(sys.executable, "-m", "papermill", "--no-progress-bar"),
                *(load_chapters()[name].notebook_path, work_directory / "executed.ipynb"),
                *("-p", "data", extract, "-p", "out", work_directory / f"out-{size}"),
            ]
        for label, command in commands.items():
            measurements = measure_command(*command)
            rows.setdefault(label, {}).update(
                {size: measurements["seconds"], f"{size}_mb": measurements["peak_mb"]}
            )
            print(label, size, measurements, flush=True)
    store_results(
        "interfaces", [{"command": label} | add_growth_ratios(row) for label, row in rows.items()]
    )


def benchmark_sweep(work_directory: Path) -> None:
    """Measure a run's overhead: its core-seconds, minus those of the cells after its imports."""
    seeds = ",".join(map(str, range(N_SWEEP_RUNS)))
    grid = ["-p", f"seed={seeds}", "-p", "n_repeats=1", "-p", "noise_share=0.5"]
    measurements = measure_command(
        *PHENOKIN_COMMAND, "sweep", "perturbation", *grid, "--out", work_directory
    )
    compute_seconds = []
    for path in work_directory.glob("runs/*/*.ipynb"):
        cells = nbformat.read(path, as_version=4).cells
        setup_index = next(index for index, cell in enumerate(cells) if "Chapter(" in cell.source)
        durations = [cell.metadata.papermill.duration for cell in cells[setup_index + 1 :]]
        compute_seconds.append(sum(durations))
    core_seconds = measurements["seconds"] * min(joblib.cpu_count(), N_SWEEP_RUNS) / N_SWEEP_RUNS
    label = "`phenokin sweep`, each run beyond its computation"
    record_command(label, measurements | {"seconds": core_seconds - np.mean(compute_seconds)})


def benchmark_quick(work_directory: Path) -> None:
    """Time a book build with an empty cache, then with a full one."""
    command = [*PHENOKIN_COMMAND, "book", "--out", work_directory]
    cold, warm = measure_command(*command), measure_command(*command)
    record_command("`phenokin book`, empty cache", cold)
    record_command("`phenokin book`, nothing changed", warm)
    _record_chapters("quick", work_directory)


def benchmark_paper(_: Path) -> None:
    """Time a build at the papers' sizes, and keep it in PAPER_BUILD_DIRECTORY."""
    shutil.rmtree(PAPER_BUILD_DIRECTORY, ignore_errors=True)
    measurements = measure_command(
        *PHENOKIN_COMMAND, "book", "--profile", "paper", "--out", PAPER_BUILD_DIRECTORY
    )
    record_command("`phenokin book --profile paper`, empty cache", measurements)
    _record_chapters("paper", PAPER_BUILD_DIRECTORY)


def benchmark_test(_: Path) -> None:
    measure_command("make", "setup")
    record_command("`make test`", measure_command("make", "test"))
    record_command("`make unit`", measure_command("make", "unit"))


def _record_chapters(profile: str, output_directory: Path) -> None:
    rows = [
        {"chapter": name, "seconds": nbformat.read(path, as_version=4).metadata.papermill.duration}
        for name, chapter in load_chapters().items()
        for path in output_directory.glob(f"private/runs/*/{chapter.notebook_path.name}")
    ]
    store_results(f"chapters_{profile}", rows)


PARTS: dict[str, Callable[[Path], None]] = {
    "start": benchmark_start,
    "sizes": benchmark_sizes,
    "sweep": benchmark_sweep,
    "quick": benchmark_quick,
    "paper": benchmark_paper,
    "test": benchmark_test,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as directory:
            PARTS[part](Path(directory))
