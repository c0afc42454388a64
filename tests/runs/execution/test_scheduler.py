import threading

import psutil
import pytest

from phenokin.errors import ChapterError
from phenokin.runs.cache import Cache
from phenokin.runs.chapter_registry import find_chapter
from phenokin.runs.execution import scheduler
from phenokin.runs.execution.run import Run


@pytest.fixture
def create_runs(tmp_path, monkeypatch):
    """Return a factory of runs on one row of records, with 4 cores and 10 GB available."""
    memory = psutil.virtual_memory()._replace(available=10e9)
    monkeypatch.setattr(scheduler.joblib, "cpu_count", lambda: 4)
    monkeypatch.setattr(scheduler.psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(scheduler, "read_cgroup_limits", list)
    data, cache = tmp_path / "diagnoses.csv", Cache(tmp_path / "cache")
    data.write_text("patient_id,date,code\n1,2020-01-01,I10\n")

    def create(names, execute):
        monkeypatch.setattr(Run, "execute_if_missing", execute)
        overrides = {"data": str(data)}
        return [Run.from_parameters(find_chapter(n), overrides, tmp_path, cache) for n in names]

    return create


def test_scheduler_runs_chapters_concurrently_and_divides_cores(create_runs):
    barrier, thread_counts = threading.Barrier(2, timeout=20), []

    def execute(run, thread_count):
        barrier.wait()
        thread_counts.append(thread_count)

    scheduler.execute_all_runs(create_runs(["stability", "convergence"], execute))
    assert thread_counts == [2, 2]


def test_scheduler_runs_one_at_a_time_slowest_first_when_records_fill_memory(
    create_runs, monkeypatch
):
    calls = []
    runs = create_runs(
        ["data", "auc", "confusion_matrices", "stability"],
        lambda run, threads: calls.append((run.chapter.name, threads, threading.get_ident())),
    )
    assert scheduler.count_parallel_runs(runs) == 3
    monkeypatch.setattr(scheduler, "_BYTES_PER_ROW", 6e9)
    scheduler.execute_all_runs(runs)
    expected_order = ["confusion_matrices", "auc", "data", "stability"]
    assert calls == [(name, 4, threading.get_ident()) for name in expected_order]


def test_scheduler_stops_after_failure_only_for_book(create_runs, monkeypatch):
    monkeypatch.setattr(scheduler.joblib, "cpu_count", lambda: 1)
    executed = []

    def execute(run, thread_count):
        if run.chapter.name == "auc":
            raise ChapterError("planted")
        executed.append(run.chapter.name)

    runs = create_runs(["auc", "data"], execute)
    with pytest.raises(ChapterError, match=r"The auc chapter failed\. planted"):
        scheduler.execute_all_runs(runs)
    assert executed == []
    assert list(scheduler.execute_runs(runs)) == [(runs[0], "planted")]
    assert executed == ["data"]
