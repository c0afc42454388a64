"""The ``phenokin`` command, with all chapters executed in turn by one single-threaded kernel.

A new kernel for each chapter would spend more time on imports than on a minimal chapter.
"""

import os
import sys
from unittest import mock

import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

from phenokin.cli import main

manager = KernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))


def execute_chapter(chapter, parameters, target, environment):
    if not manager.has_kernel:
        manager.start_kernel(env=os.environ | environment | {"TQDM_DISABLE": "1"})
    client = manager.client()
    client.start_channels()
    client.wait_for_ready()
    client.execute_interactive("%reset -f")
    client.stop_channels()
    target.parent.mkdir(parents=True, exist_ok=True)
    options = {"progress_bar": False, "request_save_on_cell_execute": False}
    papermill.execute_notebook(chapter.notebook, target, parameters, km=manager, **options)


if __name__ == "__main__":
    try:
        with (
            mock.patch("phenokin.runs.execution.run.execute_chapter", execute_chapter),
            mock.patch("joblib.cpu_count", return_value=1),
        ):
            sys.exit(main())
    finally:
        if manager.has_kernel:
            manager.shutdown_kernel(now=True)
