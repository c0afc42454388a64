"""Render executed chapters and the manual as a site that can be shared."""

import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import joblib
import nbformat
import yaml
from nbformat import NotebookNode

from phenokin._utils.atomic_write import replace_path_atomically
from phenokin.errors import ChapterError, InputError
from phenokin.runs import public_data
from phenokin.runs.cache import compute_code_fingerprint, ensure_private_directory
from phenokin.runs.chapter_registry import REPORT_CHAPTER, load_chapters
from phenokin.runs.execution.kernel import get_code_cells, merge_outputs
from phenokin.runs.paths import SOURCE_DIRECTORY
from phenokin.runs.site.alt_text import insert_alt_text
from phenokin.runs.site.claims_page import ClaimsPage
from phenokin.runs.site.directives import expand_directives
from phenokin.runs.site.search_index import write_search_index
from phenokin.runs.site.standalone import write_standalone_notebooks

_JUPYTER_BOOK_COMMAND = [sys.executable, "-c", "from jupyter_book.cli.main import main; main()"]
_STORED_OUTPUTS_NOTICE = """
:::{admonition} Stored outputs
This build did not run this chapter. Its outputs were stored from a run on the public data.
:::
"""
_HIDDEN_CELL_LABELS = ("parameters", "imports", "checks, and what is saved")
_GLUE_DECIMALS = re.compile(r"(\{glue:text\}`\w+:[^`.]*\.)[3-9]f`")
_TOGGLE_VERBS = ("Show", "Hide")
_SITE_MARKER_FILE = Path("_static") / "phenokin.css"


@dataclass(frozen=True)
class BuildMetadata:
    """The facts about one build that its front page shows."""

    data_description: str
    simulated: bool
    profile: str
    skipped_chapters: dict[str, str]
    stored_chapters: list[str]
    report_only: bool = False
    is_stored: bool = field(default=False, kw_only=True)  # No chapter was executed.

    def format_notice(self) -> str:
        lines = [f"Built from {self.data_description}, with the `{self.profile}` profile."]
        if not self.simulated:
            lines += ["Counts of 1 to 10 patients are hidden; larger ones and scores are rounded."]
        titles: dict[str, list[str]] = {}
        for name, reason in self.skipped_chapters.items():
            titles.setdefault(reason, []).append(load_chapters()[name].title)
        if titles:
            lines += ["\nSome chapters cannot run on this data.\n"]
            for reason, names in titles.items():
                lines += [f"- {reason} Skipped:", *(f"  - *{name}*" for name in names)]
        return "\n".join([":::{admonition} This copy", *lines, ":::"])


def validate_output_directory(output_directory: Path) -> None:
    """Raise InputError if a build would overwrite anything but an earlier site."""
    html = output_directory / "html"
    if output_directory.is_file():
        raise InputError(f"{output_directory} is a file. --out must be a directory.")
    if html.is_file() or (
        html.is_dir() and any(html.iterdir()) and not (html / _SITE_MARKER_FILE).exists()
    ):
        raise InputError(
            f"Cannot overwrite {html}: it is not an empty directory or a phenokin site. "
            "Move it or change --out."
        )


def render_site(
    executed: Mapping[str, NotebookNode], metadata: BuildMetadata, output_directory: Path
) -> Path:
    """Build ``output_directory/html``, with warnings as errors, and return its front page."""
    files = _collect_site_files(executed, metadata)
    # Sphinx keeps old images and pages, so its directory is reused only after edits to prose.
    outputs = [
        [cell.outputs for cell in get_code_cells(notebook)] for notebook in executed.values()
    ]
    state_hash = joblib.hash((repr(outputs), sorted(files), compute_code_fingerprint()))
    staging_directory = ensure_private_directory(output_directory).resolve() / "site" / state_hash
    for stale in set(staging_directory.parent.glob("*")) - {staging_directory}:
        shutil.rmtree(stale)
    for name, content in files.items():
        path = staging_directory / name
        if not path.exists() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    print("Rendering the pages.", file=sys.stderr)
    command = [*_JUPYTER_BOOK_COMMAND, "build", ".", "--warningiserror", "--keep-going", "--quiet"]
    process = subprocess.run(command, cwd=staging_directory, capture_output=True, text=True)
    if process.returncode:
        # Sphinx would skip the unchanged page next time, and so not repeat its warning.
        shutil.rmtree(staging_directory)
        raise ChapterError(f"The pages did not render.\n{process.stderr.partition('Traceback')[0]}")
    with replace_path_atomically(output_directory / "html") as temporary:
        shutil.copytree(staging_directory / "_build" / "html", temporary)
        insert_alt_text(executed, temporary)
        write_search_index(temporary)
        write_standalone_notebooks(staging_directory, temporary)
    return output_directory / "html" / "index.html"


def _collect_site_files(
    executed: Mapping[str, NotebookNode], metadata: BuildMetadata
) -> dict[str, bytes]:
    """Return every file that Jupyter Book reads, by its path in the project."""
    chapters = load_chapters()
    skipped_stems = [chapters[name].script_path.stem for name in metadata.skipped_chapters]
    opens_on_report = REPORT_CHAPTER in executed and (
        metadata.report_only or not metadata.simulated
    )
    root_stem = chapters[REPORT_CHAPTER].script_path.stem if opens_on_report else None
    files = {
        "_config.yml": (SOURCE_DIRECTORY / "_config.yml").read_bytes(),
        "_toc.yml": _build_table_of_contents(skipped_stems, root_stem, metadata.report_only),
    }
    stored_chapters = executed if metadata.is_stored else metadata.stored_chapters
    claims = ClaimsPage(executed, stored_chapters, metadata.data_description, metadata.profile)
    for path in (SOURCE_DIRECTORY / "book").rglob("*"):
        if path.suffix == ".md":
            if metadata.report_only:
                continue
            text = expand_directives(
                path.read_text(encoding="utf-8"),
                metadata.format_notice(),
                verdicts=claims.render_directive,
            )
            files[str(path.relative_to(SOURCE_DIRECTORY))] = _remove_chapter_links(
                text, skipped_stems
            ).encode()
        elif path.is_file():
            files[str(path.relative_to(SOURCE_DIRECTORY))] = path.read_bytes()
    for name, executed_notebook in executed.items():
        notebook = merge_outputs(chapters[name], executed_notebook)
        if name in metadata.stored_chapters:
            notebook.cells[0].source = notebook.cells[0].source.replace(
                "\n", f"\n{_STORED_OUTPUTS_NOTICE}", 1
            )
        cells = get_code_cells(notebook)
        for cell, label in zip([*cells[:2], cells[-1]], _HIDDEN_CELL_LABELS, strict=False):
            prompts = {
                f"code_prompt_{verb.lower()}": f"{verb} the {label}" for verb in _TOGGLE_VERBS
            }
            cell.metadata["mystnb"] = prompts
        for cell in notebook.cells:
            if cell.cell_type == "markdown":
                cell.source = _remove_chapter_links(cell.source, skipped_stems)
                if not metadata.simulated and chapters[name].needs != public_data.REQUIREMENT:
                    # A rounded score must not be padded to three decimals.
                    cell.source = _GLUE_DECIMALS.sub(r"\g<1>2f`", cell.source)
            else:
                # Warnings name files on this machine, and may quote the data.
                cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
        files[f"notebooks/{chapters[name].notebook_path.name}"] = nbformat.writes(notebook).encode()
    return files


def _build_table_of_contents(
    skipped_stems: list[str], root_stem: str | None, is_root_only: bool
) -> bytes:
    """Return ``_toc.yml`` without ``skipped_stems``. The chapter ``root_stem`` becomes its root."""
    contents = yaml.safe_load((SOURCE_DIRECTORY / "_toc.yml").read_text(encoding="utf-8"))
    if root_stem:
        contents["parts"][0]["chapters"].insert(0, {"file": contents["root"]})
        contents["root"], skipped_stems = f"notebooks/{root_stem}", [*skipped_stems, root_stem]
    if is_root_only:
        return yaml.safe_dump({key: contents[key] for key in ("format", "root")}).encode()
    for part in contents["parts"]:
        part["chapters"] = [
            entry for entry in part["chapters"] if Path(entry["file"]).stem not in skipped_stems
        ]
    contents["parts"] = [part for part in contents["parts"] if part["chapters"]]
    return yaml.safe_dump(contents).encode()


def _remove_chapter_links(markdown: str, skipped_stems: list[str]) -> str:
    """Replace each link to a skipped chapter with its text."""
    for stem in skipped_stems:
        markdown = re.sub(rf"\[([^\[\]]*)\]\([^()]*{stem}\.ipynb[^()]*\)", r"\1", markdown)
    return markdown
