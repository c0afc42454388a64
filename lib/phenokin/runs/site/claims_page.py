"""Assemble the claims page from the verdicts in the outputs of one build's chapters."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

from nbformat import NotebookNode

from phenokin.report.verdicts import page
from phenokin.report.verdicts.rules import METADATA_KEY, Verdict
from phenokin.runs import public_data
from phenokin.runs.chapter_registry import load_chapters


@dataclass(frozen=True)
class ClaimsPage:
    """The parts of ``book/claims.md`` that depend on the build.

    ``notebooks`` has every chapter of the site by name, and ``stored_chapters`` names those
    whose outputs are the committed ones, which may be all.
    """

    notebooks: Mapping[str, NotebookNode]
    stored_chapters: Collection[str]
    data_description: str
    profile: str

    def render_directive(self, part: str, method: str = "paper") -> str:
        """Return the part "run" or "overview", or the details of the paper named ``part``."""
        if part == "run":
            return self._describe_run()
        if part == "overview":
            return page.format_overview(self._linked_verdicts)
        return page.format_details(self._linked_verdicts, part, is_default=method == "default")

    @cached_property
    def _linked_verdicts(self) -> page.LinkedVerdicts:
        return {
            verdict: f"../notebooks/{chapter.script_path.stem}.html#{verdict.anchor}"
            for name, chapter in load_chapters().items()
            if name in self.notebooks
            for verdict in read_verdicts(self.notebooks[name])
        }

    def _describe_run(self) -> str:
        run = f"{self.data_description}, with the `{self.profile}` profile"
        if self.notebooks.keys() <= set(self.stored_chapters):
            return f"This page reports the book's stored outputs: the public surveys and {run}."
        has_stored_surveys = any(
            chapter.needs == public_data.REQUIREMENT and name in self.stored_chapters
            for name, chapter in load_chapters().items()
        )
        surveys = (
            "The surveys' columns are from stored outputs, with the `quick` profile."
            if has_stored_surveys
            else "It ran the public surveys too."
        )
        return f"This page reports the run that built this copy of the book: {run}. {surveys}"


def read_verdicts(notebook: NotebookNode) -> list[Verdict]:
    """Return the verdicts that ``show_verdicts`` left in an executed notebook."""
    return [
        Verdict(**fields)
        for cell in notebook.cells
        for output in cell.get("outputs", [])
        for fields in output.get("metadata", {}).get(METADATA_KEY, [])
    ]
