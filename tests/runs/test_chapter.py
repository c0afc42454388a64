import jupytext
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier

from phenokin.errors import InputError
from phenokin.report import display
from phenokin.runs import chapter_registry
from phenokin.runs.chapter import Chapter


@pytest.fixture
def start_chapter(toy, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def start(*cells):
        namespace = dict(chapter_registry.find_chapter("toy").defaults, In=list(cells))
        for cell in cells:
            exec(cell, namespace)
        return Chapter("toy", namespace), namespace

    return start


def test_parameter_precedence_is_override_then_profile_then_default(start_chapter):
    assert start_chapter()[1]["n_splits"] == 2
    assert start_chapter("profile = 'paper'")[1]["n_splits"] == 10
    assert start_chapter("# Parameters\nprofile = 'paper'\nn_splits = 2")[1]["n_splits"] == 2


def test_chapter_rejects_misspelled_parameter_but_not_other_variables(start_chapter):
    with pytest.raises(InputError, match="Did you mean 'n_splits'"):
        start_chapter("data = 'synthetic'\nprofile = 'quick'\nn_split = 3")
    with pytest.raises(InputError, match="Did you mean 'seed'"):
        start_chapter("sead = 3")
    with pytest.raises(InputError, match="no parameter 'rank'"):
        start_chapter("# Parameters\nrank = 3")
    assert start_chapter("scratch = 3")[1]["scratch"] == 3


def test_chapter_accepts_its_own_variable_that_resembles_a_parameter(start_chapter, toy):
    toy.script.write_text(toy.script.read_text() + "seeds = [seed]\n")
    assert start_chapter("seeds = [0]")[1]["seeds"] == [0]


def test_read_stored_results_requires_declaration(start_chapter, toy):
    with pytest.raises(InputError, match="stored_results"):
        start_chapter()[0].read_stored_results("benchmarks/tuning")
    header = "needs: records, stored_results: [benchmarks/tuning]"
    toy.script.write_text(toy.script.read_text().replace("needs: records", header))
    assert "method" in start_chapter()[0].read_stored_results("benchmarks/tuning")


def test_check_applies_only_at_default_parameters(start_chapter):
    for value in 0.5, float("nan"):
        with pytest.raises(AssertionError, match="the AUC is"):
            start_chapter("out = 'elsewhere'")[0].check("the AUC", value, expected=0.7, within=0.1)
    start_chapter()[0].check("the AUC", 0.75, expected=0.7, within=0.1)
    start_chapter("seed = 1")[0].check("the AUC", 0.5, expected=0.7, within=0.1)


def test_fit_is_shared_only_for_same_settings_and_data(start_chapter, monkeypatch):
    fits, fit = [], DummyClassifier.fit
    monkeypatch.setattr(
        DummyClassifier, "fit", lambda *arguments: fits.append(1) or fit(*arguments)
    )
    for labels in [0, 1, 1], [0, 1, 1], [0, 0, 1]:
        model = start_chapter()[0].fit(DummyClassifier(), [[0]] * 3, labels)
        assert model.predict([[0]]) == sorted(labels)[1]
    assert len(fits) == 2
    start_chapter()[0].fit(DummyClassifier(strategy="uniform"), [[0]] * 3, labels)
    assert len(fits) == 3


@pytest.fixture
def private_run(start_chapter, tmp_path):
    """A chapter on 129 patients' records."""
    (tmp_path / "extract").mkdir()
    orders = {
        "patient_id": range(129),
        "date": "2020-01-01",
        "drug": "ramipril",
        "diagnosis": "I10",
    }
    pd.DataFrame(orders).to_csv(tmp_path / "extract" / "medications.csv", index=False)
    return start_chapter("data = 'extract'")[0]


def read_saved_rows(directory):
    return pd.read_csv(directory / "results" / "toy.csv").to_numpy().tolist()


def test_save_names_each_source_and_keeps_exact_values_private(private_run, tmp_path):
    rows = {"measure": "F1", "value": 0.817439, "source": [None, "simulation"]}
    private_run.save(pd.DataFrame(rows))
    simulated = ["simulation", "F1", 0.817439]
    assert read_saved_rows(tmp_path / "_build") == [["records", "F1", 0.8], simulated]
    assert read_saved_rows(tmp_path / "_build/private") == [["records", "F1", 0.817439], simulated]

    private_run.save(pd.DataFrame({"measure": ["F1"], "value": 0.81, "masked_value": 0.75}))
    assert read_saved_rows(tmp_path / "_build") == [["records", "F1", 0.75]]
    assert read_saved_rows(tmp_path / "_build/private") == [["records", "F1", 0.81]]


def test_save_leaves_the_simulation_exact(start_chapter, tmp_path):
    start_chapter()[0].save(pd.DataFrame({"measure": ["F1"], "value": 0.817439}))
    for directory in "_build", "_build/private":
        assert read_saved_rows(tmp_path / directory) == [["simulation", "F1", 0.817439]]


def test_glue_and_table_round_floats_unless_marked_unmasked(private_run, monkeypatch):
    glued, shown = {}, []
    monkeypatch.setattr(display, "glue", lambda name, value, **_: glued.update({name: value}))
    monkeypatch.setattr(display, "display", lambda bundle, **_: shown.append(bundle))
    private_run.glue(f1=0.817439, rank=7)
    private_run.glue_unmasked(threshold=0.01)
    assert glued == {"f1": 0.8, "rank": 7, "threshold": 0.01}

    table = pd.DataFrame({"F1": [0.817439, None], "paper": 0.53, "rank": 7})
    private_run.table(table, unmasked=["paper"])
    assert shown[0]["text/plain"].split()[3:] == ["0.80", "0.530", "7", "0.530", "7"]
    assert "nearest 0.05" in shown[0]["text/html"]


@pytest.mark.slow
def test_papermill_runs_chapter_and_rejects_misspelled_name(toy):
    toy.use_library()
    jupytext.write(jupytext.read(toy.script), toy.script.with_suffix(".ipynb"))
    notebook = ["papermill", "notebooks/01_toy.ipynb", "done.ipynb"]
    misspelled = toy.run_module(*notebook, "-p", "n_split", 3)
    assert misspelled.returncode != 0
    assert "Did you mean 'n_splits'" in misspelled.stderr
    assert toy.pop_started_runs() == []
    assert toy.run_module(*notebook, "-p", "n_splits", 3).returncode == 0
    assert pd.read_csv(toy.directory / "_build" / "results" / "toy.csv")["value"].tolist() == [3]
