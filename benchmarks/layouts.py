"""The time to read each layout, against the plain layout at the same number of event rows.

python -m benchmarks.layouts [ROW_COUNT [LAYOUT ...]]
"""

import pkgutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks import layout_files
from benchmarks.harness import run_in_subprocess, time_call, update_results

ROW_COUNT = 10_000_000


def measure_read(directory: str) -> dict[str, float]:
    import phenokin as pk

    records, seconds = time_call(pk.read, directory)
    return {"rows": records.n_diagnoses + records.n_medications, "seconds": seconds}


def benchmark_layout(name: str, row_count: int) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as directory:
        import_module(f"benchmarks.layout_files.{name}").write_files(Path(directory), row_count)
        size = sum(path.stat().st_size for path in Path(directory).rglob("*") if path.is_file())
        result = run_in_subprocess("benchmarks.layouts:measure_read", directory=directory)
    return {
        "layout": name,
        "rows_kept": result["rows"],
        "files_mb": round(size / 1e6),
        "seconds": result["seconds"],
        "peak_mb": result["peak_mb"],
    }


def main(arguments: list[str]) -> None:
    row_count = int(arguments[0]) if arguments else ROW_COUNT
    names = arguments[1:] or [
        module.name
        for module in pkgutil.iter_modules(layout_files.__path__)
        if module.name[0] != "_"
    ]
    rows = []
    for name in dict.fromkeys(["plain", *names]):
        rows.append(benchmark_layout(name, row_count))
        print(rows[-1], flush=True)
    for row in rows:
        row["times_plain"] = row["seconds"] / rows[0]["seconds"]
    update_results("layouts", "layout", rows)


if __name__ == "__main__":
    main(sys.argv[1:])
