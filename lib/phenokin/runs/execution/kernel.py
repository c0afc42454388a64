"""Execute one chapter with papermill, and merge its outputs into the chapter's script."""

import copy
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import matplotlib
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode

from phenokin.errors import ChapterError
from phenokin.runs.chapter_registry import ChapterFile

# A Unix socket's path has at most 103 bytes on macOS, of which this module appends 21.
_MAX_SOCKET_PARENT_BYTES = 80


def execute_chapter(
    chapter: ChapterFile,
    parameters: Mapping[str, Any],
    target: Path,
    environment: Mapping[str, str] | None = None,
) -> NotebookNode:
    """Run ``chapter`` in a new kernel. Write the notebook to ``target``, even after an error."""
    target.parent.mkdir(parents=True, exist_ok=True)
    # papermill reads braces in a path as a template.
    escaped_target = str(target).replace("{", "{{").replace("}", "}}")
    # Without a writable home this exports MPLCONFIGDIR, so that no kernel prints the warning.
    matplotlib.get_cachedir()
    variables = os.environ | {"TQDM_DISABLE": "1"} | dict(environment or {})
    try:
        with tempfile.TemporaryDirectory(dir=_choose_socket_parent()) as socket_directory:
            # The kernel needs no writable home, and runs no startup file of the user's profile.
            variables["IPYTHONDIR"] = socket_directory
            return papermill.execute_notebook(
                chapter.notebook,
                escaped_target,
                dict(parameters),
                progress_bar=False,
                request_save_on_cell_execute=False,
                # Shutting down interrupts first, which an idle kernel would log as an error.
                extra_arguments=["--log-level=CRITICAL"],
                kernel_manager_class=_create_kernel_manager_class(
                    variables, Path(socket_directory)
                ),
            )
    except papermill.PapermillExecutionError as error:
        raise ChapterError(f"{error.ename}: {error.evalue}") from None
    except DeadKernelError:
        raise ChapterError("The kernel died, most often for lack of memory.") from None


def merge_outputs(chapter: ChapterFile, executed: NotebookNode) -> NotebookNode:
    """Return the chapter's current script as a notebook, with the outputs of ``executed``.

    Nothing else is copied, because the injected parameters and the metadata contain paths.
    """
    notebook = copy.deepcopy(chapter.notebook)
    cells, executed_cells = get_code_cells(notebook), get_code_cells(executed)
    if len(cells) != len(executed_cells):
        raise ChapterError(
            f"{chapter.script_path.name} has {len(cells)} code cells, but its executed notebook "
            f"has {len(executed_cells)}. Run `make notebooks CHAPTERS={chapter.name}`."
        )
    for count, (cell, executed_cell) in enumerate(zip(cells, executed_cells, strict=True), start=1):
        cell.outputs, cell.execution_count = copy.deepcopy(executed_cell.outputs), count
        for output in cell.outputs:
            if "execution_count" in output:
                output.execution_count = count
    for index, cell in enumerate(notebook.cells):
        cell.id = f"cell-{index}"
    notebook.metadata["language_info"] = {"name": "python", "pygments_lexer": "ipython3"}
    return notebook


def get_code_cells(notebook: NotebookNode) -> list[NotebookNode]:
    """Return the code cells, without the one that papermill injects."""
    return [
        cell
        for cell in notebook.cells
        if cell.cell_type == "code" and "injected-parameters" not in cell.metadata.get("tags", [])
    ]


def _choose_socket_parent() -> str:
    """Return the temporary directory, or /tmp if its path is too long for a Unix socket."""
    directory = tempfile.gettempdir()
    is_too_long = os.name == "posix" and len(os.fsencode(directory)) > _MAX_SOCKET_PARENT_BYTES
    return "/tmp" if is_too_long else directory


def _create_kernel_manager_class(
    variables: dict[str, str], socket_directory: Path
) -> type[AsyncKernelManager]:
    class IsolatedKernelManager(AsyncKernelManager):
        async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
            # Use this interpreter, whatever kernel the user has registered as "python3".
            self.kernel_spec_manager = KernelSpecManager(kernel_dirs=[])
            if os.name == "posix":
                # Parallel runs cannot race for a port, and other users cannot connect.
                self.transport, self.ip = "ipc", str(socket_directory / "kernel")
            await super().start_kernel(**options, env=variables)

    return IsolatedKernelManager
