"""The committed notebooks: in sync with their scripts, executed, and free of warnings."""

import ast
import copy
import re

import nbformat
import pytest
import yaml
from papermill import inspect_notebook

from phenokin.runs.chapter_registry import load_chapters
from phenokin.runs.datasets import DATA_REQUIREMENTS
from phenokin.runs.execution.kernel import get_code_cells
from phenokin.runs.network_fitting import get_network_parameters
from phenokin.runs.parameters import PARAMETERS
from phenokin.runs.paths import NOTEBOOK_DIRECTORY, SOURCE_DIRECTORY

CHAPTERS = load_chapters()
every_chapter = pytest.mark.parametrize("chapter", CHAPTERS.values(), ids=CHAPTERS)


def find_problems(chapter, notebook):
    def get_content(source):
        cells = [(c.cell_type, c.source, c.metadata.get("tags", [])) for c in source.cells]
        return cells, source.metadata["phenokin"]

    outputs = [output for cell in get_code_cells(notebook) for output in cell.outputs]
    text = "\n".join(o.get("text", "") + o.get("data", {}).get("text/plain", "") for o in outputs)
    problems = {
        "out of sync": get_content(notebook) != get_content(chapter.notebook),
        "not executed": not outputs or any(not c.execution_count for c in get_code_cells(notebook)),
        "warning": any(o.get("name") == "stderr" or o.output_type == "error" for o in outputs)
        or re.search(r"Warning\b", text),
        "path": re.search(r"(?<![\w<.])(/[\w.-]+){2,}", text),
    }
    return [problem for problem, present in problems.items() if present]


@every_chapter
def test_notebook_matches_script_and_has_clean_outputs(chapter):
    assert find_problems(chapter, nbformat.read(chapter.notebook_path, 4)) == [], (
        "run `make notebooks`"
    )


def test_notebook_check_detects_each_problem():
    chapter = CHAPTERS["data"]
    clean = nbformat.read(chapter.notebook_path, 4)
    edited, cleared, warned = (copy.deepcopy(clean) for _ in range(3))
    edited.cells[0].source += " "
    for cell in get_code_cells(cleared):
        cell.outputs = []
    warning = nbformat.v4.new_output("stream", name="stderr", text="/home/a/b.py: slow")
    get_code_cells(warned)[0].outputs.append(warning)
    assert find_problems(chapter, edited) == ["out of sync"]
    assert find_problems(chapter, cleared) == ["not executed"]
    assert find_problems(chapter, warned) == ["warning", "path"]


@every_chapter
def test_chapter_declares_shared_parameters_and_requirement(chapter):
    shared = {"data": "synthetic", "study": None, "profile": "quick", "seed": 0}
    assert list(chapter.defaults.items())[:4] == list(shared.items())
    assert set(inspect_notebook(str(chapter.notebook_path))) == set(chapter.defaults)
    assert chapter.needs in DATA_REQUIREMENTS
    assert (
        chapter.resolve_parameters({"profile": "paper"}).items() >= chapter.paper_parameters.items()
    )


@every_chapter
def test_chapter_reads_each_of_its_parameters(chapter):
    # notebooks/conftest.py asserts the rest of the contract on the executed chapter.
    code = "\n".join(cell.source for cell in get_code_cells(chapter.notebook)[1:])
    names = {
        node.id
        for node in ast.walk(ast.parse(code))
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
    }
    if "get_network_parameters" in names:
        names |= get_network_parameters(dict.fromkeys(PARAMETERS, ())).keys()
    assert set(list(chapter.defaults)[6:]) <= names


def test_notebooks_match_scripts_and_table_of_contents():
    stems = [chapter.script_path.stem for chapter in CHAPTERS.values()]
    assert sorted(path.stem for path in NOTEBOOK_DIRECTORY.glob("*.ipynb")) == stems
    parts = yaml.safe_load((SOURCE_DIRECTORY / "_toc.yml").read_text())["parts"]
    files = [entry["file"] for part in parts for entry in part["chapters"]]
    assert sorted(f.split("/")[1] for f in files if f.startswith("notebooks/")) == stems


def test_parameters_are_all_used_by_chapters():
    assert set(PARAMETERS) == {name for c in CHAPTERS.values() for name in c.defaults}
