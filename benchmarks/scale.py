"""Time large extracts: against pandas, and from files to scores under a memory cap.

    python -m benchmarks.scale [pandas] [capped]

The peer is a pandas script written for exactly these files, with no validation. It runs only at the
smaller size, and its tensor must have the same total and number of non-zero cells.

The capped part runs in a process whose `ulimit -m` is 4 GB, which phenokin obeys as it does a
container's limit. It fails unless the kernel's peak resident memory of every step is under that,
and the tensor agrees with SQL on the files. It needs Linux, and 20 GB of temporary space.
"""

import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from benchmarks.harness import get_peak_memory_mb, run_in_subprocess, store_results, update_results

PATIENT_COUNTS = [100_000, 1_000_000]
CAPPED_PATIENT_COUNTS = {"parquet": 4_000_000, "csv": 200_000}
MEMORY_CAP = 4 * 10**9
VISITS_PER_PATIENT, DIAGNOSES_PER_VISIT, ORDERS_PER_VISIT = 10, 3, 2
ROWS_PER_PATIENT = VISITS_PER_PATIENT * (DIAGNOSES_PER_VISIT + ORDERS_PER_VISIT)
N_CODES, N_GROUPS, DRUGS_PER_GROUP, N_CLASSES = 8_000, 169, 17, 471
N_DRUGS = N_GROUPS * DRUGS_PER_GROUP
VISITS_PER_CHUNK = 500_000
N_PHENOTYPES, TRAINING_PATIENTS = 20, 5_000


def write_extract(directory: Path, n_patients: int, file_format: str) -> None:
    """Write long-tailed ICD-9 codes of unsorted patients, and orders with no link to them.

    Each order is one of the drugs of the group of a diagnosis of its visit.
    """
    from phenokin.records.terminology import icd

    rng = np.random.default_rng(0)
    other_codes = [code for code in icd.load_code_names("icd9") if not code.startswith("428")]
    codes = pd.Series(other_codes).sample(N_CODES, random_state=0).tolist()
    codes[40] = "4280"  # Heart failure, which defines the timed cohort.
    drugs = [f"drug {index}" for index in range(N_DRUGS)]
    patient_ids = _format_ids("P", np.arange(n_patients))
    writer_class: Any = parquet.ParquetWriter if file_format == "parquet" else csv.CSVWriter
    options = (
        {"write_options": csv.WriteOptions(quoting_style="none")} if file_format == "csv" else {}
    )
    writers = {}

    def write_rows(name: str, **columns: Any) -> None:
        table = pa.table(columns)
        if name not in writers:
            path = str(directory / f"{name}.{file_format}")
            writers[name] = writer_class(path, table.schema, **options)
        writers[name].write_table(table)

    write_rows(
        "patients",
        patient_id=patient_ids,
        sex=pa.array(["F", "M"]).take(rng.integers(2, size=n_patients)),
        birth_year=rng.integers(1930, 1990, n_patients),
        clinic=_format_ids("clinic ", rng.integers(7, size=n_patients)),
    )
    write_rows(
        "groups",
        kind=["diagnosis"] * N_CODES + ["drug"] * N_DRUGS,
        code=codes + drugs,
        group=[f"group {index % N_GROUPS}" for index in range(N_CODES)]
        + [f"class {index % N_CLASSES}" for index in range(N_DRUGS)],
    )
    visit_count = n_patients * VISITS_PER_PATIENT
    for start in range(0, visit_count, VISITS_PER_CHUNK):
        size = min(VISITS_PER_CHUNK, visit_count - start)
        visits = {
            "patient_id": patient_ids.take(rng.integers(n_patients, size=size)),
            "date": pa.array(np.datetime64("2010-01-01") + rng.integers(2557, size=size)),
            "visit_id": _format_ids("V", start + np.arange(size)),
        }
        ranks = (N_CODES * rng.random((size, DIAGNOSES_PER_VISIT)) ** 4).astype(int)
        rows = np.repeat(np.arange(size), DIAGNOSES_PER_VISIT)
        write_rows(
            "diagnoses",
            **{name: values.take(rows) for name, values in visits.items()},
            code=pa.array(codes).take(ranks.ravel()),
            system=pa.repeat("icd9", len(rows)),
            setting=pa.array(["outpatient", "inpatient"]).take((rows % 20 == 0).astype(int)),
        )
        groups = ranks[:, :ORDERS_PER_VISIT].ravel() % N_GROUPS
        choices = (DRUGS_PER_GROUP * rng.random(len(groups)) ** 2).astype(int)
        rows = np.repeat(np.arange(size), ORDERS_PER_VISIT)
        write_rows(
            "medications",
            **{name: values.take(rows) for name, values in visits.items()},
            drug=pa.array(drugs).take(groups * DRUGS_PER_GROUP + choices),
        )
    for writer in writers.values():
        writer.close()


def _format_ids(prefix: str, numbers: np.ndarray) -> pa.Array:
    digits = pc.ascii_lpad(pa.array(numbers).cast(pa.string()), 8, "0")
    return pc.binary_join_element_wise(prefix, digits, "")


def time_phenokin(directory: str) -> dict[str, float]:
    import phenokin as pk

    # Resolve the lazy imports before timing.
    read, count_tensor = pk.read, pk.count_tensor
    start_time = time.perf_counter()
    records = read(directory)
    read_end_time = time.perf_counter()
    tensor = count_tensor(records, pairing="same-visit")
    return {
        "non_zeros": tensor.nnz,
        "total": int(tensor.matrix.sum()),
        "seconds": time.perf_counter() - start_time,
        "read_seconds": read_end_time - start_time,
    }


def time_pandas(directory: str) -> dict[str, float]:
    start_time = time.perf_counter()
    diagnoses, orders, groups = (
        pd.read_csv(Path(directory, f"{name}.csv"), dtype=str)
        for name in ("diagnoses", "medications", "groups")
    )
    read_end_time = time.perf_counter()
    group_by_code = groups.set_index("code")["group"]
    diagnoses["group"] = diagnoses["code"].map(group_by_code)
    orders["class"] = orders["drug"].map(group_by_code)
    visit_key = ["patient_id", "visit_id"]
    is_status_code = (diagnoses["setting"] == "inpatient") & diagnoses["code"].str.match("[EV]")
    visit_groups = diagnoses.loc[~is_status_code, [*visit_key, "group"]].drop_duplicates()
    pairs = orders[[*visit_key, "class"]].drop_duplicates().merge(visit_groups)
    counts = pairs.groupby(["patient_id", "group", "class"]).size()
    return {
        "non_zeros": len(counts),
        "total": int(counts.sum()),
        "seconds": time.perf_counter() - start_time,
        "read_seconds": read_end_time - start_time,
    }


def compare_with_pandas() -> None:
    rows: list[dict[str, Any]] = []
    for n_patients in PATIENT_COUNTS:
        with tempfile.TemporaryDirectory() as directory:
            write_extract(Path(directory), n_patients, "csv")
            size = {
                "patients": n_patients,
                "rows": n_patients * ROWS_PER_PATIENT,
                "csv_mb": sum(file.stat().st_size for file in Path(directory).iterdir()) / 1e6,
            }
            result = run_in_subprocess("benchmarks.scale:time_phenokin", directory=directory)
            rows.append({"tool": "phenokin"} | size | result)
            if n_patients == min(PATIENT_COUNTS):
                peer_result = run_in_subprocess("benchmarks.scale:time_pandas", directory=directory)
                if any(peer_result[name] != result[name] for name in ("non_zeros", "total")):
                    raise RuntimeError(
                        f"non_zeros or total differs: phenokin {result}, pandas {peer_result}"
                    )
                rows[-1]["times_faster"] = peer_result["seconds"] / result["seconds"]
                rows.append({"tool": "pandas"} | size | peer_result)
    store_results("scale", rows)


def run_capped_steps(directory: str, memory_cap: int) -> dict[str, Any]:
    """Go from files to scores with a limit of `memory_cap` bytes on the resident memory."""
    resource.setrlimit(resource.RLIMIT_RSS, (memory_cap, memory_cap))
    import phenokin as pk

    steps = []

    def run_step(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak resident memory.
        start_time, start_cpu_time = time.perf_counter(), time.process_time()
        result = function(*arguments)
        steps.append(
            {
                "step": name,
                "seconds": time.perf_counter() - start_time,
                "cpu_seconds": time.process_time() - start_cpu_time,
                "peak_mb": get_peak_memory_mb(),
            }
        )
        print(steps[-1], flush=True)
        return result

    records = run_step("read", pk.read, directory)
    cohort = run_step("case_control", pk.case_control, records, ["428"])
    tensor = run_step("count_tensor of everyone", pk.count_tensor, records)
    totals = _summarize_tensor(tensor) | {"cohort_patients": len(cohort)}
    tensor = tensor[:TRAINING_PATIENTS]
    model = pk.Limestone(N_PHENOTYPES, random_state=0)
    run_step(f"fit on {TRAINING_PATIENTS:,} patients", model.fit, tensor)
    del tensor
    scores = run_step("score_patients of everyone", pk.score_patients, model, records)
    return {"steps": steps, "scored_patients": int(scores["has_records"].sum())} | totals


def _summarize_tensor(tensor: Any) -> dict[str, float]:
    """Return the tensor's totals, and the share of its counts on the planted pairs."""
    planted = {
        (f"group {drug // DRUGS_PER_GROUP}", f"class {drug % N_CLASSES}") for drug in range(N_DRUGS)
    }
    codes = (
        axis.index[i] for axis, i in zip(tensor.axes.values(), tensor.combinations.T, strict=True)
    )
    is_planted = np.array([pair in planted for pair in zip(*codes, strict=True)])
    totals = tensor.matrix.sum(axis=0)
    return {
        "non_zeros": tensor.nnz,
        "counted_orders": round(totals.sum()),
        "unexplained_orders": tensor.orders_unexplained,
        "counted_patients": int(np.count_nonzero(np.diff(tensor.matrix.indptr))),
        "planted_share": totals[is_planted].sum() / totals.sum(),
    }


def count_orders_in_sql(directory: Path, file_format: str) -> int:
    """Count the orders in the files, with a drug once in an inpatient stay."""
    [(order_count,)] = duckdb.sql(
        f"""SELECT count(*) FILTER (NOT is_stay) + count(DISTINCT (visit_id, drug)) FILTER (is_stay)
        FROM (
            SELECT visit_id, drug, visit_id IN (
                SELECT visit_id FROM read_{file_format}($diagnoses) WHERE setting = 'inpatient'
            ) AS is_stay FROM read_{file_format}($medications)
        )""",
        params={
            name: str(directory / f"{name}.{file_format}") for name in ("diagnoses", "medications")
        },
    ).fetchall()
    return order_count


def measure_capped_steps(
    file_format: str, n_patients: int, memory_cap: int
) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as directory:
        write_extract(Path(directory), n_patients, file_format)
        result = run_in_subprocess(
            "benchmarks.scale:run_capped_steps", directory=directory, memory_cap=memory_cap
        )
        order_count = count_orders_in_sql(Path(directory), file_format)
    steps = result.pop("steps")
    checks = {
        "peak memory": max(step["peak_mb"] for step in steps) * 1e6 < memory_cap,
        "total": result["counted_orders"] + result["unexplained_orders"] == order_count,
        "scored patients": result["scored_patients"] == result["counted_patients"],
    }
    if failed := [name for name, is_met in checks.items() if not is_met]:
        raise RuntimeError(f"The checks {failed} failed: {order_count:,} orders, {result}, {steps}")
    size = {"format": file_format, "patients": n_patients, "rows": n_patients * ROWS_PER_PATIENT}
    del result["peak_mb"], result["process_seconds"]
    return [size | step | result for step in steps]


def measure_under_cap() -> None:
    for file_format, n_patients in CAPPED_PATIENT_COUNTS.items():
        rows = measure_capped_steps(file_format, n_patients, MEMORY_CAP)
        update_results("scale_capped", "format", rows)


if __name__ == "__main__":
    parts = {"pandas": compare_with_pandas, "capped": measure_under_cap}
    for part in sys.argv[1:] or parts:
        parts[part]()
