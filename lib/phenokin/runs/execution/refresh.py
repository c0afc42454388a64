"""``python -m phenokin.runs.execution.refresh [CHAPTER ...]`` rewrites the committed notebooks."""

import sys
import time
from pathlib import Path

import nbformat

from phenokin._utils.atomic_write import replace_path_atomically
from phenokin.errors import ChapterError
from phenokin.runs.chapter_registry import find_chapter, load_chapters
from phenokin.runs.execution.kernel import execute_chapter, merge_outputs

# Not _build itself, where a build may have left results from other data.
_SCRATCH_DIRECTORY = Path("_build") / "refresh"


def refresh_notebooks(names: list[str]) -> None:
    """Execute each script at its default parameters, and store the outputs beside it."""
    for chapter in [find_chapter(name) for name in names] or load_chapters().values():
        start_time = time.perf_counter()
        scratch_path = _SCRATCH_DIRECTORY / chapter.notebook_path.name
        try:
            executed = execute_chapter(chapter, {"out": str(_SCRATCH_DIRECTORY)}, scratch_path)
        except ChapterError as error:
            sys.exit(f"{chapter.name}: {error}\nThe traceback is in {scratch_path}")
        with replace_path_atomically(chapter.notebook_path) as temporary:
            nbformat.write(merge_outputs(chapter, executed), temporary)
        print(f"{chapter.name}: {time.perf_counter() - start_time:.0f} s")


if __name__ == "__main__":
    refresh_notebooks(sys.argv[1:])
