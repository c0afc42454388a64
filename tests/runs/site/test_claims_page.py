"""Verdicts, from a chapter's call to the claims page. test_site.py checks the real page."""

import re
from types import SimpleNamespace

import nbformat
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt

from phenokin.errors import InputError
from phenokin.report import display
from phenokin.report.masking import Mask
from phenokin.report.verdicts import CLAIMS_BY_PAPER
from phenokin.runs import public_data, verdicts
from phenokin.runs.chapter_registry import load_chapters
from phenokin.runs.paths import SOURCE_DIRECTORY
from phenokin.runs.site.claims_page import ClaimsPage, read_verdicts
from phenokin.runs.site.directives import expand_directives
from phenokin.runs.verdicts import Evidence, show_verdicts
from support.claims_page import find_link_mismatches

EVIDENCE = Evidence(
    {"start_similarity": pd.Series([0.812, 0.822, 0.832]), "density": 0.0234},
    {"start_similarity": pd.Series([0.4]), "density": 0.0231},
)


@pytest.fixture
def run(monkeypatch):
    """A chapter on users' data, whose outputs collect in ``run.notebook``."""
    cell = nbformat.v4.new_code_cell()

    def append_output(data, raw, metadata=None):
        cell.outputs.append(nbformat.v4.new_output("display_data", data, metadata=metadata or {}))

    for module in display, verdicts:
        monkeypatch.setattr(module, "display", append_output)
    glued, notebook = {}, nbformat.v4.new_notebook()
    notebook.cells.append(cell)
    return SimpleNamespace(
        inputs=SimpleNamespace(simulated=False),
        mask=Mask(active=True, sample_size=100),
        table=lambda *arguments, unmasked, **options: display.show_table(*arguments, **options),
        glue_unmasked=glued.update,
        glued=glued,
        notebook=notebook,
    )


def write_site(directory, notebook):
    page = ClaimsPage({"stability": notebook}, [], "records in the plain layout", "quick")
    source = (SOURCE_DIRECTORY / "book" / "claims.md").read_text()
    markdown = expand_directives(source, "", verdicts=page.render_directive)
    outputs = "".join(output.data.get("text/html", "") for output in notebook.cells[0].outputs)
    files = {
        "book/claims.html": MarkdownIt().render(markdown),
        "notebooks/04_stability.html": outputs,
    }
    for name, content in files.items():
        (directory / name).parent.mkdir()
        (directory / name).write_text(content)
    return BeautifulSoup(files["book/claims.html"], "html.parser")


def test_page_shows_masked_figures_of_its_chapters_and_marks_the_others(run, tmp_path):
    default_evidence = Evidence({"start_similarity": 0.5}, {"start_similarity": 0.4})
    show_verdicts(run, EVIDENCE, "", anchor="verdicts", default_evidence=default_evidence)
    page = write_site(tmp_path, run.notebook)
    figures = [tag.text for tag in page.select(".verdict-figure")]
    assert figures == ["0.023", "0.80 (0.80 to 0.85)", "0.50"]
    assert [tag.text for tag in page.select("a.verdict")] == [
        *("holds", "uninformative", "holds", "fails")
    ]
    assert "0.82" not in str(run.notebook)
    assert "These records" in page.table.text and "not run" in page.table.text
    assert "No chapter that judges these claims" in page.text
    assert run.glued["density_verdict"] == "is uninformative"
    assert run.glued["default_start_similarity_verdict"] == "fails"
    assert find_link_mismatches(tmp_path) == (4, [])


@pytest.mark.parametrize(
    ("old", "new"), [("0.85", "0.90"), ("0.40", "0.45"), ("holds", "fails"), ('id="', 'id="x')]
)
def test_link_check_detects_other_figure_verdict_or_anchor(run, tmp_path, old, new):
    show_verdicts(run, EVIDENCE, "", anchor="verdicts")
    write_site(tmp_path, run.notebook)
    chapter_page = tmp_path / "notebooks" / "04_stability.html"
    chapter_page.write_text(chapter_page.read_text().replace(old, new))
    assert find_link_mismatches(tmp_path)[1]


@pytest.mark.parametrize(
    ("evidence", "message"),
    [(Evidence({"density": 1}, {}), "no null"), (Evidence({"densty": 1}, {}), "'density'")],
)
def test_show_verdicts_refuses_claim_without_null_or_unknown_claim(run, evidence, message):
    with pytest.raises(InputError, match=message):
        show_verdicts(run, evidence, "", anchor="verdicts")


@pytest.mark.parametrize(
    ("stored_chapters", "expected"),
    [
        (["auc", "real_data"], "the book's stored outputs"),
        (["real_data"], "this copy.*`paper` profile.*from stored outputs"),
        ([], "this copy.*ran the public surveys"),
    ],
)
def test_page_names_the_run_that_it_reports(stored_chapters, expected):
    page = ClaimsPage(dict.fromkeys(["auc", "real_data"]), stored_chapters, "the data", "paper")
    assert re.search(expected, page.render_directive("run"))


def test_stored_outputs_judge_each_limestone_claim_once_on_each_data_set():
    stored = [
        verdict
        for chapter in load_chapters().values()
        for verdict in read_verdicts(nbformat.read(chapter.notebook_path, 4))
    ]
    cells = [(verdict.claim_key, verdict.dataset, verdict.is_default) for verdict in stored]
    assert len(cells) == len(set(cells))
    assert set(cells) >= {
        (claim.key, dataset, False)
        for claim in CLAIMS_BY_PAPER["limestone"]
        for dataset in ("Simulation", "NHANES", "MEPS 2018")
    }


def test_download_setting_gives_each_data_set_the_directory_of_its_layout(monkeypatch, tmp_path):
    monkeypatch.setenv("PHENOKIN_DATA", "download")
    for name in "nhanes", "meps":
        target = f"phenokin.records.layouts.{name}.download"
        monkeypatch.setattr(target, lambda name=name: tmp_path / name)
    names = {name: path.name for name, path in public_data.find_public_directories().items()}
    assert names == {"nhanes": "nhanes", "meps-2018": "meps", "meps-visits": "meps"}
