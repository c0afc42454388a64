"""``phenokin book``: execute the chapters that the data supports, and render the site."""

import filecmp
import json
import shutil
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import nbformat
from pydantic import TypeAdapter, ValidationError

from phenokin._utils.atomic_write import replace_path_atomically
from phenokin.errors import InputError
from phenokin.runs import public_data
from phenokin.runs.cache import Cache, ensure_private_directory, lock_output_directory
from phenokin.runs.chapter_registry import REPORT_CHAPTER, find_chapter, load_chapters
from phenokin.runs.datasets import create_inputs
from phenokin.runs.execution.run import Run, delete_unfinished_runs
from phenokin.runs.execution.scheduler import execute_all_runs
from phenokin.runs.site.render import BuildMetadata, render_site, validate_output_directory


def build_book(
    overrides: Mapping[str, Any], output_directory: Path, *, report_only: bool = False
) -> Path:
    """Write the site and the results to ``output_directory``, and return the front page's path.

    ``overrides`` holds parameters that every chapter takes, such as ``data``. A chapter runs only
    if its code, the library, the data or a parameter has changed since its last run there. With
    ``report_only``, the site is the study report alone.
    """
    validate_output_directory(output_directory)
    with lock_output_directory(output_directory):
        return _execute_and_render(overrides, output_directory, report_only)


def _execute_and_render(
    overrides: Mapping[str, Any], output_directory: Path, report_only: bool
) -> Path:
    cache = Cache.from_output_directory(output_directory)
    runs_directory = ensure_private_directory(output_directory) / "runs"
    chapters = [find_chapter(REPORT_CHAPTER)] if report_only else load_chapters().values()
    planned = [
        Run.from_parameters(chapter, overrides, runs_directory, cache) for chapter in chapters
    ]
    parameters = planned[0].parameters
    inputs = create_inputs(parameters, cache)
    if not report_only:
        inputs.validate_supports_any_method()
    elif reason := inputs.get_unmet_requirement(planned[0].chapter.needs):
        raise InputError(f"{inputs.source} gives no study report. {reason}")
    reasons = {run.chapter.name: inputs.get_unmet_requirement(run.chapter.needs) for run in planned}
    runs = [run for run in planned if not reasons[run.chapter.name]]
    stored = [name for name, reason in reasons.items() if reason == public_data.MISSING_MESSAGE]
    skipped = {name: reason for name, reason in reasons.items() if reason and name not in stored}
    metadata = BuildMetadata(
        inputs.description, inputs.simulated, parameters["profile"], skipped, stored, report_only
    )
    # The chapters run in processes of their own, and need the memory that the records hold.
    del inputs
    for name, reason in skipped.items():
        print(f"Skipping {name}. {reason}", file=sys.stderr)
    cache.delete_stale_entries()
    delete_unfinished_runs(runs_directory)
    execute_all_runs(runs)
    executed = {run.chapter.name: nbformat.read(run.notebook_path, as_version=4) for run in runs}
    front_page = render_site(
        executed | _read_committed_notebooks(stored), metadata, output_directory
    )
    _copy_run_outputs(runs, output_directory)
    return front_page


def build_stored_book(output_directory: Path) -> Path:
    """Render the committed outputs without executing anything."""
    validate_output_directory(output_directory)
    stored = [
        name
        for name, chapter in load_chapters().items()
        if chapter.needs == public_data.REQUIREMENT
    ]
    metadata = BuildMetadata("the built-in simulation", True, "quick", {}, stored, is_stored=True)
    with lock_output_directory(output_directory):
        return render_site(_read_committed_notebooks(load_chapters()), metadata, output_directory)


def _read_committed_notebooks(names: Iterable[str]) -> dict[str, nbformat.NotebookNode]:
    chapters = load_chapters()
    return {name: nbformat.read(chapters[name].notebook_path, as_version=4) for name in names}


def _copy_run_outputs(runs: list[Run], output_directory: Path) -> None:
    """Copy the chapters' files to ``output_directory``, and delete the previous build's."""
    files = {
        str(file.relative_to(run.output_directory)): file
        for run in runs
        for file in sorted(run.output_directory.rglob("*"))
        if file.is_file() and file != run.notebook_path and file.name != ".gitignore"
    }
    for name, file in files.items():
        with replace_path_atomically(output_directory / name) as temporary:
            shutil.copyfile(file, temporary)
    # Results from other data must not remain beside these. Their run directories keep a copy.
    runs_directory = ensure_private_directory(output_directory) / "runs"
    listing = runs_directory / "handed-over.json"
    for name in _read_copied_names(listing, runs_directory, output_directory) - files.keys():
        (output_directory / name).unlink(missing_ok=True)
    with replace_path_atomically(listing) as temporary:
        temporary.write_text(json.dumps(list(files)))


def _read_copied_names(listing: Path, runs_directory: Path, output_directory: Path) -> set[str]:
    """Return the relative paths that the previous build copied to ``output_directory``."""
    try:
        return set(TypeAdapter(list[str]).validate_json(listing.read_bytes()))
    except OSError, ValidationError:
        # Without a valid listing, a copy is a file that is identical to one in an earlier run.
        return {
            str(name)
            for directory in runs_directory.glob("[!.]*/")
            for file in directory.rglob("[!.]*")
            if (copy := output_directory / (name := file.relative_to(directory))).is_file()
            and filecmp.cmp(file, copy, shallow=False)
        }
