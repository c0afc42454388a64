"""The study report on each kind of data, executed in this process on planted records."""

import re

import numpy as np
import pandas as pd
import pytest

import phenokin as pk
from phenokin.cli import main
from phenokin.report import browser, display
from phenokin.runs.chapter_registry import find_chapter
from phenokin.runs.execution.kernel import get_code_cells

pytestmark = pytest.mark.slow
PATIENT_COUNT = 450
CONDITIONS = [("J45", "albuterol"), ("M10", "allopurinol"), ("F32", "sertraline")]


def build_tables():
    """Return diabetic patients with one of three conditions. Gout raises the risk of admission."""
    rng = np.random.default_rng(0)
    kinds = rng.integers(3, size=PATIENT_COUNT)
    starts = pd.Timestamp("2015-01-01") + pd.to_timedelta(rng.integers(900, size=len(kinds)), "D")
    patients = pd.DataFrame({"patient_id": [f"p{n}" for n in range(len(kinds))]})
    patients["sex"] = rng.choice(["F", "M"], len(kinds))
    patients["birth_year"] = rng.integers(1940, 1980, len(kinds))
    patients["admitted"] = rng.binomial(1, np.where(kinds == 1, 0.7, 0.2))
    rows = []
    for patient, kind, start in zip(patients.itertuples(), kinds, starts, strict=True):
        events = [(0, "E11", "metformin"), (700, "Z00", "vitamin d")]
        events += [(day, *CONDITIONS[kind]) for day in range(5, 10 + rng.integers(20), 5)]
        events += [(100 + rng.integers(200), "I21", "aspirin")] * patient.admitted
        rows += [(patient.patient_id, start + pd.Timedelta(days=d), *rest) for d, *rest in events]
    orders = pd.DataFrame(rows, columns=["patient_id", "date", "diagnosis", "drug"])
    diagnoses = orders.drop(columns="drug").rename(columns={"diagnosis": "code"})
    return {"patients": patients, "diagnoses": diagnoses, "medications": orders}


@pytest.fixture
def build_report(tmp_path, monkeypatch):
    def build(tables, study=None):
        """Return the text of every output, caption and glued value."""
        texts = []
        for module in display, browser:
            monkeypatch.setattr(
                module, "display", lambda data, **_: texts.append(data["text/plain"])
            )
        monkeypatch.setattr(display, "glue", lambda _, value, **__: texts.append(str(value)))
        monkeypatch.setattr(display, "_format_caption", lambda text, *_: texts.append(text) or "")
        (tmp_path / "data").mkdir()
        for name, table in tables.items():
            table.to_csv(tmp_path / "data" / f"{name}.csv", index=False)
        (tmp_path / "study.yml").write_text(f"{study or ''}\nreport: {{n_phenotypes: 4}}")
        chapter = find_chapter("study")
        paths = {"data": "data", "study": "study.yml", "out": "out"}
        namespace = chapter.defaults | {name: str(tmp_path / path) for name, path in paths.items()}
        namespace["n_repeats"] = 1
        for cell in get_code_cells(chapter.notebook)[1:]:
            exec(cell.source, namespace)
        text = " ".join(" ".join(texts).split())
        assert not re.findall(r"(?i)\bnan\b|simulat|\bp\d+\b|<11", text)
        assert str(tmp_path) not in text
        return text

    return build


def test_report_finds_planted_association_with_later_code(build_report, tmp_path):
    tables = build_tables()
    (tmp_path / "ids.txt").write_text("\n".join(tables["patients"]["patient_id"][3:]))
    text = build_report(
        tables,
        "select_cohort: {codes: [E11], patient_ids: ids.txt, window_end_days: 30}\n"
        "describe_phenotypes: {outcomes: {infarction: [I21]}}",
    )
    assert re.search(r"association with infarction[^“]*“\d: Gout[^”]*” \(hazard ratio [3-9]", text)
    assert "latest third of the patients by index date, the phenotypes improve" in text
    assert "prediction of infarction within 365 days" in text
    assert "a code that begins with E11" in text
    assert "Days of follow-up" in text
    assert "The outcome was the time to the first code that begins with I21." in text
    assert "The index date was the day of the first such code." in text
    assert "Care is counted" not in text

    private_directory = tmp_path / "out" / "private"
    scores = pd.read_csv(private_directory / "study_scores.csv", index_col="patient_id")
    records = pk.read(tmp_path / "data")
    cohort = pk.select_cohort(records, ["E11"], window_end_days=30)
    expected = pk.score_patients(pk.load(private_directory / "study.pkin"), records, cohort)
    assert len(scores) == PATIENT_COUNT - 3
    assert scores.filter(like="phenotype").to_numpy() == pytest.approx(
        expected.loc[scores.index].filter(like="phenotype").to_numpy(), abs=0.01
    )


@pytest.mark.parametrize("has_index_column", [False, True])
def test_report_on_id_list_defines_index_date_floor_and_windows(
    build_report, tmp_path, has_index_column
):
    tables = build_tables()
    patients = tables["patients"][["patient_id"]]
    if has_index_column:
        patients["index_date"] = (
            tables["diagnoses"].groupby("patient_id")["date"].min()[patients["patient_id"]].array
        )
    (tmp_path / "ids.txt").write_text("\n".join(patients["patient_id"]))
    text = build_report(
        {"diagnoses": tables["diagnoses"], "patients": patients},
        "select_cohort: {patient_ids: ids.txt}\n"
        "describe_phenotypes: {outcomes: {infarction: [I21]}, landmark_days: 30}",
    )
    expected = "the column index_date" if has_index_column else "the day of each patient's first"
    assert f"The index date was {expected}" in text
    assert "prediction of infarction from the numbers of visits and diagnoses." in text
    assert not re.search(r"\b(age|sex)\b", text)
    assert "Care is counted only up to day 30 after the index date" in text
    assert "Care is counted over the cohort's whole window" in text


def test_report_uses_ready_labels_of_undated_diagnoses(build_report):
    tables = build_tables()
    diagnoses = tables["diagnoses"].query("code != 'I21'").drop(columns="date")
    patients = tables["patients"].rename(columns={"admitted": "label"})
    text = build_report({"diagnoses": diagnoses, "patients": patients})
    assert "cases controls" in text
    assert "We counted each patient's diagnoses" in text
    assert "randomly held-out patients (3 folds), the phenotypes improve" in text
    assert "A random split does not show" in text


def test_report_without_outcome_says_why_sections_are_empty(build_report):
    text = build_report({"medications": build_tables()["medications"]})
    assert "We studied all patients" in text
    assert "Prediction was not tested, because the study has no outcome." in text
    assert "AUC" not in text


def test_report_on_quantity_estimates_mean_differences(build_report):
    tables = build_tables()
    tables["patients"]["cost"] = tables["patients"]["admitted"] * 50 + np.arange(PATIENT_COUNT) % 9
    text = build_report(tables, "describe_phenotypes: {outcomes: [cost]}")
    assert "adjusted mean difference" in text
    assert "was not tested, because the outcome is a quantity" in text


def test_report_only_refuses_cohort_that_is_too_small(tmp_path, capsys):
    build_tables()["diagnoses"].head(100).to_csv(tmp_path / "diagnoses.csv", index=False)
    command = ["book", "--report-only", "--data", str(tmp_path), "--out", str(tmp_path / "out")]
    assert main(command) == 1
    assert "gives no study report. Fewer than 50 patients" in capsys.readouterr().err
