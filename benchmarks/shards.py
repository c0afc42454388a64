"""The bytes that a sharded fit exchanges, and the serial share of the default search.

python -m benchmarks.shards [bytes | serial]
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable
from math import ceil
from typing import Any
from unittest.mock import patch

import numba
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from threadpoolctl import threadpool_limits

import phenokin as pk
from benchmarks.harness import get_peak_memory_mb, store_results
from phenokin.phenotyping.backends.numba_cpu.backend import NumbaBackend
from phenokin.phenotyping.cluster.fitting import fit_shards
from phenokin.phenotyping.tensors.count_tensor import CountTensor
from tests.support.planted import make_planted_tensor

RANK, SHARD_COUNT, CORE_COUNT = 50, 2, 16
PATIENT_COUNTS = (31_815, 318_150)  # The trial tensor, and ten times its size.
CP_APR = {"solver": "cp-apr", "max_iter": 2, "tol": 0}
STEP_OPERATIONS = {"search": "code_counts", "cp-apr": "code_phi"}


def create_tensor(patient_count: int) -> CountTensor:
    return CountTensor(make_planted_tensor((patient_count, 169, 471), RANK)[0])


def read_cpu_seconds(client: Client) -> np.ndarray:
    """Return the CPU time of this process, which has the scheduler too, and of all workers."""
    return np.array([time.process_time(), sum(client.run(time.process_time).values())])


def measure_transfers(client: Client, tensor: CountTensor, **parameters: Any) -> dict[str, Any]:
    """Fit on shards and in one process. Sizes are payloads of one shard, in both directions."""
    rows = np.array_split(np.arange(len(tensor)), SHARD_COUNT)
    shards = client.scatter([tensor[part] for part in rows], hash=False)
    model, expected = (pk.Limestone(RANK, random_state=0, **parameters) for _ in range(2))
    start_times = read_cpu_seconds(client)
    transfers = pd.DataFrame(fit_shards(model, shards)).set_index("name")
    client_seconds, worker_seconds = read_cpu_seconds(client) - start_times
    expected.fit(tensor)
    sizes = transfers.sum(axis=1) / SHARD_COUNT
    steps = sizes[STEP_OPERATIONS[model.solver]]
    factor_pairs = zip(model.code_factors_.values(), expected.code_factors_.values(), strict=True)
    return {
        "solver": model.solver,
        "patients": len(tensor),
        "nonzeros": tensor.nnz,
        "components": RANK + (len(model.extras_.weights_) if model.extras_ else 0),
        "exchanges": len(sizes),
        "steps": len(steps),
        "step_kb": steps.mean() / 1e3,
        "shard_total_mb": sizes.drop("sample", errors="ignore").sum() / 1e6,
        "sample_mb": transfers["received_bytes"].get("sample", 0) / 1e6,
        "log_mb": transfers["sent_bytes"].sum() / SHARD_COUNT / 1e6,
        "difference_ppm": 1e6 * max(np.abs(a - b).max() for a, b in factor_pairs),
        "client_seconds": client_seconds,
        "worker_seconds": worker_seconds,
        "worker_peak_mb": max(client.run(get_peak_memory_mb).values()),
    }


def benchmark_bytes() -> None:
    options = {"n_workers": SHARD_COUNT, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        for parameters in ({}, CP_APR):  # Import the library and load the kernels.
            measure_transfers(client, create_tensor(10_000), **parameters)
        rows = [
            measure_transfers(client, tensor, **parameters)
            for tensor in map(create_tensor, PATIENT_COUNTS)
            for parameters in ({}, CP_APR)
        ]
    store_results("shard_transfers", rows)


def measure_serial_share(tensor: CountTensor) -> dict[str, Any]:
    """Fit on one thread, and divide its CPU time by how many blocks could have run at once."""
    seconds_by_block_count: dict[int, float] = Counter()
    run_in_threads = NumbaBackend._run_in_threads

    def time_kernel(backend: NumbaBackend, function: Callable[..., Any]) -> list[Any]:
        start_time = time.process_time()
        results = run_in_threads(backend, function)
        seconds_by_block_count[backend.n_blocks] += time.process_time() - start_time
        return results

    with patch.object(NumbaBackend, "_run_in_threads", time_kernel):
        start_time = time.process_time()
        pk.Limestone(RANK, random_state=0).fit(tensor)
        total_seconds = time.process_time() - start_time
    parallel = {count: seconds for count, seconds in seconds_by_block_count.items() if count > 1}
    serial_seconds = total_seconds - sum(parallel.values())
    # A kernel takes as long as the thread that has the most blocks.
    parallel_seconds = sum(s * ceil(count / CORE_COUNT) / count for count, s in parallel.items())
    return {
        "patients": len(tensor),
        "nonzeros": tensor.nnz,
        "cpu_seconds": total_seconds,
        "serial_seconds": serial_seconds,
        "serial_share": serial_seconds / total_seconds,
        "blocks": max(seconds_by_block_count),
        "speedup_limit": total_seconds / (serial_seconds + parallel_seconds),
    }


def benchmark_serial_share() -> None:
    numba.set_num_threads(1)
    tensors = list(map(create_tensor, PATIENT_COUNTS))
    with threadpool_limits(1):
        pk.Limestone(RANK, random_state=0).fit(tensors[0])  # Load or compile the kernels.
        store_results("search_serial_share", list(map(measure_serial_share, tensors)))


if __name__ == "__main__":
    benchmarks = {"bytes": benchmark_bytes, "serial": benchmark_serial_share}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=list(benchmarks))
    for name in parser.parse_args().names or benchmarks:
        benchmarks[name]()
