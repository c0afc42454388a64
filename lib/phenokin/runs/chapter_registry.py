"""Find the chapter scripts, and read their titles, parameters and requirements."""

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse
from pathlib import Path
from typing import Any

import jupytext
from nbformat import NotebookNode

from phenokin.runs.parameters import validate_name, validate_parameters
from phenokin.runs.paths import NOTEBOOK_DIRECTORY

# The report on the user's study, which is the front page of a site built from their records.
REPORT_CHAPTER = "study"
# Slowest first. Parallel execution starts these before the rest, so that no core idles at the end.
_SLOWEST_CHAPTERS = (
    *("confusion_matrices", "real_visits", "real_data", "auc", "representation", "study"),
    *("patient_index", "explanation", "rank", "review", "sources", "perturbation", "triplet_loss"),
)


@dataclass(frozen=True)
class ChapterFile:
    """A chapter's percent script, which is the source of its notebook."""

    script_path: Path

    @property
    def name(self) -> str:
        return self.script_path.stem.split("_", 1)[1]

    @property
    def notebook_path(self) -> Path:
        """The committed notebook, with the outputs of the default parameters."""
        return self.script_path.with_suffix(".ipynb")

    @cached_property
    def notebook(self) -> NotebookNode:
        return jupytext.read(self.script_path)

    @property
    def title(self) -> str:
        return self.notebook.cells[0].source.splitlines()[0].lstrip("# ")

    @property
    def needs(self) -> str:
        """The chapter's requirement on the data: one of ``datasets.DATA_REQUIREMENTS``."""
        return self.notebook.metadata["phenokin"]["needs"]

    @property
    def stored_results(self) -> list[str]:
        """The names of the stored results that the chapter reads."""
        return list(self.notebook.metadata["phenokin"].get("stored_results", []))

    @property
    def paper_parameters(self) -> dict[str, Any]:
        """The values that replace the defaults in the paper profile."""
        return dict(self.notebook.metadata["phenokin"].get("paper", {}))

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """The values of the ``parameters`` cell, which are the quick profile's."""
        [cell] = filter(_is_parameters_cell, self.notebook.cells)
        return {
            name: ast.literal_eval(node) for name, node in parse_assignments(cell.source).items()
        }

    @cached_property
    def variable_names(self) -> set[str]:
        """The identifiers in the code cells other than ``parameters``."""
        cells = filterfalse(_is_parameters_cell, self.notebook.cells)
        code = "\n".join(cell.source for cell in cells if cell.cell_type == "code")
        return set(re.findall(r"\w+", code))

    def resolve_parameters(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Return each parameter's validated value: its override, profile value or default."""
        validated = validate_parameters(overrides, self.defaults)
        profile = self.paper_parameters if validated.get("profile") == "paper" else {}
        return validate_parameters(self.defaults | profile, self.defaults) | validated


def load_chapters() -> dict[str, ChapterFile]:
    """Return all chapters by name, in reading order."""
    files = [ChapterFile(script) for script in sorted(NOTEBOOK_DIRECTORY.glob("[0-9][0-9]_*.py"))]
    return {file.name: file for file in files}


def find_chapter(name: str) -> ChapterFile:
    """Return the chapter called ``name``, or raise InputError."""
    chapters = load_chapters()
    validate_name("chapter", name, chapters)
    return chapters[name]


def get_start_priority(name: str) -> int:
    """Return the sort key that puts the slowest chapters first."""
    return [*_SLOWEST_CHAPTERS, name].index(name)


def _is_parameters_cell(cell: NotebookNode) -> bool:
    return "parameters" in cell.metadata.get("tags", [])


def parse_assignments(source: str) -> dict[str, ast.expr]:
    """Return the expression that a cell's ``source`` assigns to each name."""
    return {
        target.id: statement.value
        for statement in ast.parse(source).body
        if isinstance(statement, ast.Assign)
        for target in statement.targets
        if isinstance(target, ast.Name)
    }
