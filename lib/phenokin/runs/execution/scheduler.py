"""Execute the runs of a book or a sweep in parallel, on this machine or a Dask cluster."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import joblib
import psutil
from tqdm import tqdm

from phenokin._utils.memory import read_cgroup_limits
from phenokin.errors import ChapterError, InputError
from phenokin.runs.chapter_registry import get_start_priority
from phenokin.runs.datasets import create_inputs
from phenokin.runs.execution.run import Run

# The peak memory of a kernel process: a fixed part, and a part for each row of the records.
_BYTES_PER_RUN, _BYTES_PER_ROW = 3e9, 120
# A batch queue such as SLURM may take hours to start the first worker.
_WORKER_TIMEOUT_SECONDS = 24 * 3600


def execute_runs(
    runs: Sequence[Run], *, dask_address: str | None = None, stop_on_failure: bool = False
) -> Iterator[tuple[Run, str]]:
    """Execute the incomplete runs, slowest chapter first, and yield each failure as it occurs.

    Runs that need the same fit compute it once, because the cache locks each entry.

    Parameters
    ----------
    runs : sequence of Run
    dask_address : str, optional
        The Dask scheduler to submit to. By default the runs share this machine's cores and memory.
    stop_on_failure : bool
        After a failure, let the active runs finish and start no other. Local execution only.

    Yields
    ------
    run : Run
    message : str
        The run's error.
    """
    pending = [run for run in runs if not run.is_complete()]
    if not pending:
        return
    pending.sort(key=lambda run: get_start_priority(run.chapter.name))
    failed = threading.Event() if stop_on_failure else None
    with (
        _open_dask_pool(dask_address) if dask_address else _open_local_pool(pending) as pool,
        tqdm(total=len(runs), initial=len(runs) - len(pending), unit="run", smoothing=0) as bar,
    ):
        parallel, thread_count = pool
        tasks = (joblib.delayed(_try_execute_run)(run, thread_count, failed) for run in pending)
        for run, message in parallel(tasks):
            bar.set_description(run.chapter.name, refresh=False)
            bar.update()
            if message is not None:
                bar.clear()
                yield run, message


def execute_all_runs(runs: Sequence[Run]) -> None:
    """Execute ``runs`` on this machine. Stop at the first failure, and raise ChapterError."""
    messages = [
        f"The {run.chapter.name} chapter failed. {message}"
        for run, message in execute_runs(runs, stop_on_failure=True)
    ]
    if messages:
        raise ChapterError("\n".join(messages))


def count_parallel_runs(runs: Sequence[Run]) -> int:
    """Return how many of ``runs`` the cores and the available memory allow at one time."""
    core_capacity = min(len(runs), joblib.cpu_count())
    if core_capacity <= 1:
        return 1
    bytes_per_run = _BYTES_PER_RUN + _BYTES_PER_ROW * max(map(_count_input_rows, runs))
    available_bytes = min([psutil.virtual_memory().available, *read_cgroup_limits()])
    return max(1, min(core_capacity, int(available_bytes // bytes_per_run)))


def _count_input_rows(run: Run) -> int:
    # Unreadable data fails in its own run, so that a sweep's other runs continue.
    with suppress(InputError):
        return create_inputs(run.parameters, run.cache).n_rows
    return 0


@contextmanager
def _open_local_pool(runs: Sequence[Run]) -> Iterator[tuple[joblib.Parallel, int]]:
    """Yield a pool, and the number of threads that each run may use."""
    job_count = count_parallel_runs(runs)
    # Each run is a kernel process, so a thread is enough to wait for it.
    yield _create_pool(job_count, backend="threading"), joblib.cpu_count() // job_count


@contextmanager
def _open_dask_pool(address: str) -> Iterator[tuple[joblib.Parallel, int]]:
    """Yield a pool whose worker threads each execute one single-threaded run."""
    from distributed import Client

    try:
        client = Client(address)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address} ({error}).") from None
    with client, joblib.parallel_config("dask", wait_for_workers_timeout=_WORKER_TIMEOUT_SECONDS):
        yield _create_pool(-1, pre_dispatch="all"), 1


def _create_pool(job_count: int, **options: str) -> joblib.Parallel:
    return joblib.Parallel(job_count, return_as="generator_unordered", batch_size=1, **options)


def _try_execute_run(
    run: Run, thread_count: int, failed: threading.Event | None
) -> tuple[Run, str | None]:
    """Execute ``run`` unless ``failed`` is set, and return it with its error message or None."""
    try:
        if not (failed and failed.is_set()):
            run.execute_if_missing(thread_count)
    except (ChapterError, OSError, RuntimeError) as error:
        if failed:
            failed.set()
        return run, str(error)
    return run, None
