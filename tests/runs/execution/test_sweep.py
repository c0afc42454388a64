import signal
import subprocess
import sys
import time

import joblib
import nbformat
import pandas as pd
import pytest

from phenokin.cli import main
from phenokin.errors import ChapterError, InputError
from phenokin.report.spreadsheet import write_csv
from phenokin.runs.execution.sweep import read_grid, run_sweep
from phenokin.runs.study import read_study

SWEEP = ["sweep", "toy", "--out", "out"]


def read_results(toy):
    return pd.read_csv(toy.directory / "out" / "results.csv")


def pop_started_seeds(toy):
    return [int(seed) for seed, *_ in toy.pop_started_runs()]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_read_grid_combines_file_and_settings(tmp_path):
    (tmp_path / "grid.yml").write_text("seed: [0, 1]\nmargin: 1e-1\nfilter_widths: [[2, 3]]\n")
    assert read_grid(["seed=5", "seed=6"], tmp_path / "grid.yml") == {
        "seed": ["5", "6"],
        "margin": ["1e-1"],
        "filter_widths": [["2", "3"]],
    }


@pytest.mark.parametrize(
    ("chapter", "settings", "message"),
    [
        ("acu", [], "Did you mean 'auc'"),
        ("auc", ["n_phenotype=3"], "Did you mean 'n_phenotypes'"),
        ("auc", ["seed=0,1,-1"], "seed must be"),
        ("auc", ["seed"], "NAME=V1,V2"),
        ("auc", ["seed="], "no values"),
        ("auc", ["seed=[0"], "cannot be read"),
        ("auc", ["window_days=soon"], "`count_tensor: window_days` must be an integer"),
        ("auc", ["count_tensor.window=30"], "Did you mean 'window_days'"),
        ("auc", ["min_history=1"], "Name its section: disease_cohorts.min_history"),
        ("auc", ["window_days=30", "count_tensor.window_days=60"], "under two names"),
        ("real_data", ["count_tensor.window_days=30"], "reads no study"),
        ("auc", [f"{n}={','.join('1' * 101)}" for n in ("seed", "n_splits")], "limit"),
    ],
)
def test_sweep_rejects_invalid_grid_before_writing(tmp_path, chapter, settings, message):
    with pytest.raises(InputError, match=message):
        run_sweep(chapter, read_grid(settings), {}, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_sweep_continues_after_failure_and_retries_it(toy, capsys):
    (toy.directory / "fail-1").touch()
    assert main([*SWEEP, "-p", "seed=0,1", "--profile", "paper"]) == 1
    assert "seed=1: AssertionError: planted failure" in capsys.readouterr().err
    assert read_results(toy)[["seed", "n_splits", "value"]].values.tolist() == [[0, 10, 10]]
    assert {int(threads) for _, threads, _ in toy.pop_started_runs()} == {
        max(1, joblib.cpu_count() // 2)
    }

    (toy.directory / "fail-1").unlink()
    assert main([*SWEEP, "-p", "seed=0,1", "--profile", "paper"]) == 0
    assert pop_started_seeds(toy) == [1]
    assert read_results(toy)["value"].tolist() == [10, 11]
    notebooks = [nbformat.read(path, 4) for path in (toy.directory / "out").rglob("*.ipynb")]
    assert sorted(notebook.metadata.papermill.parameters.seed for notebook in notebooks) == [0, 1]
    assert "total against seed" in (toy.directory / "out" / "results.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL], ids=["interrupt", "kill"])
def test_stopped_sweep_resumes_with_missing_runs(toy, stop_signal):
    (toy.directory / "hold-1").touch()
    runs, log = toy.directory / "out" / "runs", toy.directory / "started"
    command = [sys.executable, "-m", "phenokin", *SWEEP, "-p", "seed=0,1"]
    # A test run in the background inherits an ignored SIGINT.
    restore_sigint = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, **restore_sigint) as process:
        try:
            wait_until(lambda: any(runs.glob("toy-*")) and log.read_text().count("\n") == 2)
            with pytest.raises(InputError, match="in use"):
                run_sweep("toy", {}, {}, toy.directory / "out")
            assert any(runs.glob(".unfinished-*"))
            process.send_signal(stop_signal)
            assert process.wait(60) != 0
        finally:
            process.kill()
            (toy.directory / "hold-1").unlink()
    toy.pop_started_runs()
    assert main([*SWEEP, "-p", "seed=0,1"]) == 0
    assert pop_started_seeds(toy) == [1]
    assert read_results(toy)["value"].tolist() == [2, 3]
    assert len(list(runs.glob("[!.]*"))) == 2
    assert not any(runs.glob(".unfinished-*"))


def test_sweep_reuses_result_only_after_prose_edit(in_process_toy, monkeypatch):
    toy = in_process_toy
    data, study = toy.directory / "data" / "diagnoses.csv", toy.directory / "study.yml"
    data.parent.mkdir()
    data.write_text("patient_id,date,code\n1,2020-01-01,428.0\n")
    study.touch()

    def edit_causes_rerun(file, old, new):
        file.write_text(file.read_text().replace(old, new))
        assert main([*SWEEP, "--data", "data", "--study", "study.yml"]) == 0
        return bool(toy.pop_started_runs())

    assert edit_causes_rerun(study, "", "")
    assert not edit_causes_rerun(toy.script, "# Toy", "# A toy")
    assert edit_causes_rerun(data, "428.0", "428.1")
    assert edit_causes_rerun(study, "", "case_control: {codes: [428]}")
    assert edit_causes_rerun(toy.script, "seed + n_splits", "seed - n_splits")
    assert read_results(toy)["value"].tolist() == [-2]

    stored = toy.directory / "timings.json"
    stored.write_text("1")
    monkeypatch.setattr("phenokin.runs.execution.run.RESULTS_DIRECTORY", toy.directory)
    assert not edit_causes_rerun(stored, "1", "2")
    assert edit_causes_rerun(
        toy.script, "needs: records", "needs: records, stored_results: [timings]"
    )
    assert edit_causes_rerun(stored, "2", "3")


@pytest.mark.slow
def test_dask_scheduler_spreads_runs_over_two_worker_processes(toy):
    from distributed import LocalCluster

    cluster_options = {"n_workers": 2, "threads_per_worker": 1, "processes": True}
    with LocalCluster(host="127.0.0.1", dashboard_address=None, **cluster_options) as cluster:
        status = main([*SWEEP, "-p", "seed=0,1,2", "--scheduler", cluster.scheduler_address])
        workers = {str(worker.pid) for worker in cluster.workers.values()}
    assert status == 0
    assert read_results(toy)["value"].tolist() == [2, 3, 4]
    started = toy.pop_started_runs()
    assert {parent for *_, parent in started} == workers
    assert {threads for _, threads, _ in started} == {"1"}


class FakeKernel:
    """Write a chapter's files without starting a process."""

    def __init__(self):
        self.executed_seeds, self.failing_seeds, self.studies = [], set(), []

    def execute(self, chapter, parameters, notebook, environment):
        if parameters["seed"] in self.failing_seeds:
            raise ChapterError("planted failure")
        self.executed_seeds.append(parameters["seed"])
        self.studies.append(read_study(parameters["study"]))
        rows = {"source": ["records", "simulation"], "measure": ["F1", "found"]}
        for directory, score in ("private/results", 0.817439051654098), ("results", 0.8):
            table = pd.DataFrame(rows | {"value": [score, 3]})
            write_csv(table, notebook.parent / directory / f"{chapter.name}.csv")
        notebook.write_text("{}")


@pytest.fixture
def kernel(monkeypatch):
    fake = FakeKernel()
    monkeypatch.setattr("phenokin.runs.execution.run.execute_chapter", fake.execute)
    monkeypatch.setattr("phenokin.report.sweep_page.encode_png", lambda figure: "")
    monkeypatch.setattr("phenokin.runs.execution.run.compute_code_fingerprint", lambda: "current")
    monkeypatch.setattr("phenokin.runs.execution.scheduler.count_parallel_runs", lambda _: 1)
    return fake


def test_sweep_files_simulation_rows_as_synthetic_and_rounds_only_page(kernel, tmp_path):
    assert run_sweep("auc", {"seed": [0]}, {"data": str(tmp_path / "mine")}, tmp_path / "out") == 0
    table = pd.read_csv(tmp_path / "out" / "results.csv")
    assert table[["data", "value"]].values.tolist() == [
        ["mine", 0.817439051654098],
        ["synthetic", 3],
    ]
    page = (tmp_path / "out" / "results.html").read_text()
    assert "found (simulation)" in page
    assert "<td>0.8</td>" in page
    assert "0.817" not in page
    assert (tmp_path / "out" / "runs").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("pattern", ["results/auc.csv", "private/results/auc.csv", "*.ipynb"])
@pytest.mark.parametrize("is_deleted", [False, True])
def test_sweep_recomputes_damaged_run(kernel, tmp_path, pattern, is_deleted):
    run_sweep("auc", {}, {}, tmp_path)
    expected = (tmp_path / "results.csv").read_bytes()
    [file] = tmp_path.glob(f"runs/auc-*/{pattern}")
    file.unlink() if is_deleted else file.write_bytes(file.read_bytes()[:-1])
    assert run_sweep("auc", {}, {}, tmp_path) == 0
    assert kernel.executed_seeds == [0, 0]
    assert (tmp_path / "results.csv").read_bytes() == expected
    assert len(list(tmp_path.glob("runs/damaged-*"))) == 1


def test_sweep_never_loses_earlier_results(kernel, tmp_path, monkeypatch):
    run_sweep("auc", {"seed": [0]}, {}, tmp_path)
    run_sweep("auc", {"seed": [0, 1]}, {}, tmp_path)
    assert not (tmp_path / "earlier").exists()
    expected = {name: (tmp_path / name).read_bytes() for name in ("results.csv", "results.html")}

    monkeypatch.setattr("phenokin.runs.execution.run.compute_code_fingerprint", lambda: "upgraded")
    kernel.failing_seeds = {0, 1}
    assert run_sweep("auc", {"seed": [0, 1]}, {}, tmp_path) == 2
    assert {name: (tmp_path / name).read_bytes() for name in expected} == expected

    kernel.failing_seeds = {1}
    assert run_sweep("auc", {"seed": [0, 1]}, {}, tmp_path) == 1
    assert {file.name: file.read_bytes() for file in tmp_path.glob("earlier/*/*")} == expected
    assert len(list(tmp_path.glob("runs/auc-*"))) == 3


def test_sweep_overrides_study_settings_and_keeps_the_others(kernel, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "studies").mkdir()
    for path in tmp_path / "studies" / "drugs.csv", tmp_path / "groups.csv":
        path.touch()
    (tmp_path / "studies" / "mine.yml").write_text(
        "case_control: {codes: [011, 250.00]}\n"
        "count_tensor: {window_days: 90, group_drugs: drugs.csv}\n"
    )
    grid = read_grid(["window_days=365,None", "count_tensor.group_diagnoses=ccs,groups.csv"])
    for _ in range(2):
        assert run_sweep("auc", grid, {"study": "studies/mine.yml"}, tmp_path / "out") == 0
    assert [study["case_control"] for study in kernel.studies] == [{"codes": ["011", "250.00"]}] * 4
    assert [study["count_tensor"] for study in kernel.studies] == [
        {"window_days": days, "group_drugs": tmp_path / "studies/drugs.csv", "group_diagnoses": to}
        for days in (365, None)
        for to in ("ccs", tmp_path / "groups.csv")
    ]
    table = pd.read_csv(tmp_path / "out" / "results.csv").query("measure == 'F1'").fillna(0)
    assert table[["study", "window_days", "count_tensor.group_diagnoses"]].values.tolist() == [
        ["mine.yml", days, to] for days in (365, 0) for to in ("ccs", "groups.csv")
    ]
    page = (tmp_path / "out" / "results.html").read_text()
    assert "F1 (records) against window_days" in page
    assert str(tmp_path) not in page


@pytest.mark.parametrize(
    ("chapter", "section"), [("auc", "case_control"), ("clustering", "disease_cohorts")]
)
def test_sweep_applies_setting_to_the_section_that_the_chapter_reads(
    kernel, tmp_path, chapter, section
):
    run_sweep(chapter, {"washout_days": ["30"]}, {}, tmp_path)
    [study] = kernel.studies
    assert {name: items for name, items in study.items() if items} == {
        section: {"washout_days": 30}
    }


def test_sweep_of_selected_cohort_varies_its_own_window(kernel, tmp_path):
    (tmp_path / "study.yml").write_text("select_cohort: {codes: E11}")
    fixed = {"study": str(tmp_path / "study.yml")}
    with pytest.raises(InputError, match=r"no effect\. Sweep window_start_days"):
        run_sweep("study", {"window_days": ["30"]}, fixed, tmp_path)
    run_sweep("study", {"window_end_days": ["30"], "n_phenotypes": ["7"]}, fixed, tmp_path)
    [study] = kernel.studies
    assert study["select_cohort"] == {"codes": ["E11"], "window_end_days": 30}
    assert study["report"] == {"n_phenotypes": 7}
