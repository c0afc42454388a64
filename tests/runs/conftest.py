"""A book of one toy chapter, for the tests of execution, sweeps and builds."""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import nbformat
import pytest

from phenokin.runs.execution.kernel import get_code_cells
from phenokin.runs.paths import SOURCE_DIRECTORY

TOY = """\
# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   phenokin: {needs: records, paper: {n_splits: 10}}
# ---

# %% [markdown]
# # Toy

# %% tags=["parameters"]
data = "synthetic"
study = None
profile = "quick"
seed = 0
n_patients = 2000
out = "_build"
n_splits = 2

# %%
import os, pathlib, time

root = pathlib.Path(os.environ["PHENOKIN_SOURCES"])
with (root / "started").open("a") as log:
    print(seed, os.environ.get("NUMBA_NUM_THREADS"), os.getppid(), file=log)
while (root / f"hold-{seed}").exists():
    time.sleep(0.1)
assert not (root / f"fail-{seed}").exists(), "planted failure"
total = seed + n_splits

# %%
"""
# Importing the library takes seconds, so only the tests of Chapter in a kernel pay for it.
PLAIN_ENDING = """\
pathlib.Path(out, "results").mkdir(parents=True)
pathlib.Path(out, "results", "toy.csv").write_text(f"method,measure,value\\nsum,total,{total}\\n")
"""
LIBRARY_START = """\
from phenokin.runs.chapter import Chapter

run = Chapter("toy", globals())
import os,"""
LIBRARY_ENDING = """\
import pandas as pd

run.save(pd.DataFrame({"method": ["sum"], "measure": ["total"], "value": [total]}))
"""


@dataclass
class ToyBook:
    directory: Path

    @property
    def script(self):
        return self.directory / "notebooks" / "01_toy.py"

    def use_library(self):
        self.script.write_text(TOY.replace("import os,", LIBRARY_START) + LIBRARY_ENDING)

    def run_module(self, module, *arguments):
        command = [sys.executable, "-m", module, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=300)

    def pop_started_runs(self):
        """Return the seed, thread limit and parent process of each run since the last call."""
        log = self.directory / "started"
        lines = log.read_text().splitlines() if log.exists() else []
        log.unlink(missing_ok=True)
        return sorted(tuple(line.split()) for line in lines)


@pytest.fixture
def toy(tmp_path, monkeypatch):
    # Braces and a space, which are special to papermill and to shells.
    book = ToyBook(tmp_path / "my {book}")
    book.script.parent.mkdir(parents=True)
    book.script.write_text(TOY + PLAIN_ENDING)
    shutil.copy(SOURCE_DIRECTORY / "_config.yml", book.directory)
    shutil.copytree(SOURCE_DIRECTORY / "book" / "_static", book.directory / "book" / "_static")
    (book.directory / "book" / "references.bib").touch()
    (book.directory / "book" / "index.md").write_text("# Front\n\n<!-- generated: notice -->\n")
    contents = (
        "format: jb-book\nroot: book/index\nparts:\n- chapters:\n  - file: notebooks/01_toy\n"
    )
    (book.directory / "_toc.yml").write_text(contents)
    monkeypatch.setenv("PHENOKIN_SOURCES", str(book.directory))
    monkeypatch.setattr("phenokin.runs.chapter_registry.NOTEBOOK_DIRECTORY", book.script.parent)
    monkeypatch.setattr("phenokin.runs.site.render.SOURCE_DIRECTORY", book.directory)
    monkeypatch.chdir(book.directory)
    return book


@pytest.fixture
def in_process_toy(toy, monkeypatch):
    """The toy book, with its cells executed in this process instead of a kernel."""

    def execute_chapter(chapter, parameters, target, environment):
        target.parent.mkdir(parents=True)
        namespace = dict(parameters)
        for cell in get_code_cells(chapter.notebook)[1:]:
            exec(cell.source, namespace)
        nbformat.write(chapter.notebook, target)

    monkeypatch.setattr("phenokin.runs.execution.run.execute_chapter", execute_chapter)
    return toy
