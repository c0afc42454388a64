"""Execute a chapter into a directory keyed by a hash of its code, data and parameters."""

import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib

from phenokin._utils.atomic_write import replace_path_atomically
from phenokin.errors import ChapterError
from phenokin.runs import public_data
from phenokin.runs.cache import (
    CACHE_VARIABLE,
    Cache,
    compute_code_fingerprint,
    compute_files_fingerprint,
)
from phenokin.runs.chapter_registry import ChapterFile
from phenokin.runs.checksums import verify_checksums, write_checksums
from phenokin.runs.datasets import create_inputs, resolve_source
from phenokin.runs.execution.kernel import execute_chapter, get_code_cells
from phenokin.runs.paths import RESULTS_DIRECTORY, SOURCE_DIRECTORY

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
)


@dataclass(frozen=True)
class Run:
    """One chapter with one set of parameters, kept under ``runs_directory``."""

    chapter: ChapterFile
    parameters: dict[str, Any]
    runs_directory: Path
    cache: Cache
    key: str

    @classmethod
    def from_parameters(
        cls, chapter: ChapterFile, overrides: Mapping[str, Any], runs_directory: Path, cache: Cache
    ) -> Run:
        """Validate ``overrides`` and compute the run's key, without reading the records."""
        parameters = chapter.resolve_parameters(overrides)
        parameters["data"] = resolve_source(parameters["data"])
        parameters["study"] = parameters["study"] and str(Path(parameters["study"]).resolve())
        key = _compute_run_key(chapter, parameters, cache)
        return cls(chapter, parameters, runs_directory.resolve(), cache, key)

    @property
    def output_directory(self) -> Path:
        """The run's directory, which exists only after the run has finished."""
        return self.runs_directory / f"{self.chapter.name}-{self.key}"

    @property
    def notebook_path(self) -> Path:
        return self.output_directory / self.chapter.notebook_path.name

    @property
    def results_path(self) -> Path:
        return self.output_directory / "results" / f"{self.chapter.name}.csv"

    @property
    def exact_results_path(self) -> Path:
        """The path of the results before rounding."""
        path = self.output_directory / "private" / "results" / self.results_path.name
        return path if path.exists() else self.results_path

    @property
    def _manifest_path(self) -> Path:
        return self.runs_directory / ".checksums" / f"{self.output_directory.name}.json"

    def is_complete(self) -> bool:
        """Return whether the run has finished and every file that it wrote is intact."""
        return verify_checksums(self._manifest_path, self.output_directory)

    def execute_if_missing(self, thread_count: int) -> None:
        """Execute the chapter unless the run is complete. Keep the notebook of a failure."""
        if self.is_complete():
            return
        environment = {CACHE_VARIABLE: str(self.cache.root)}
        environment |= dict.fromkeys(THREAD_VARIABLES, str(thread_count))
        failed_path = self.runs_directory / f"failed-{self.output_directory.name}.ipynb"
        with replace_path_atomically(self.output_directory) as temporary:
            notebook = temporary / self.notebook_path.name
            parameters = self.parameters | {"out": str(temporary)}
            try:
                execute_chapter(self.chapter, parameters, notebook, environment)
            except ChapterError as error:
                if not notebook.exists():
                    raise
                notebook.replace(failed_path)
                raise ChapterError(f"{error}\nThe traceback is in {failed_path}") from None
            if _compute_run_key(self.chapter, self.parameters, self.cache) != self.key:
                raise ChapterError("The data or the code changed after the run was planned.")
            if self.output_directory.exists():
                # The difference may be the user's edit, so the directory is renamed, not deleted.
                self.output_directory.rename(
                    self.runs_directory / f"damaged-{self.output_directory.name}-{time.time_ns()}"
                )
            files = filter(Path.is_file, temporary.rglob("*"))
            write_checksums(self._manifest_path, temporary, files)
        failed_path.unlink(missing_ok=True)


def delete_unfinished_runs(runs_directory: Path) -> None:
    """Delete the partial runs that a killed process left. The caller holds the output lock."""
    for temporary in runs_directory.glob(".unfinished-*"):
        shutil.rmtree(temporary, ignore_errors=True)


def _compute_run_key(chapter: ChapterFile, parameters: dict[str, Any], cache: Cache) -> str:
    # Prose is left out, so that editing it reruns nothing.
    code = [cell.source for cell in get_code_cells(chapter.notebook)]
    stored = [(RESULTS_DIRECTORY / f"{name}.json").read_bytes() for name in chapter.stored_results]
    data = [create_inputs(parameters, cache).fingerprint]
    if chapter.needs == public_data.REQUIREMENT:
        data += map(
            compute_files_fingerprint,
            [*public_data.find_public_directories().values(), SOURCE_DIRECTORY / "book/studies"],
        )
    settings = {name: value for name, value in parameters.items() if name != "out"}
    key_parts = (code, stored, data, repr(sorted(settings.items())), compute_code_fingerprint())
    return joblib.hash(key_parts)[:12]
