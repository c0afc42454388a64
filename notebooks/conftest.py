"""Run the chapters under nbval: slowest first, in one single-threaded kernel for each worker."""

import os
from itertools import groupby
from unittest import mock

import nbval.plugin
import pytest
from nbval.kernel import RunningKernel

from phenokin.runs import public_data
from phenokin.runs.chapter_registry import get_start_priority, load_chapters
from phenokin.runs.execution.run import THREAD_VARIABLES

KERNEL_ENVIRONMENT = dict.fromkeys(THREAD_VARIABLES, "1") | {
    # A deprecated call fails its cell.
    "PYTHONWARNINGS": "error::FutureWarning,error::DeprecationWarning"
}
CONTRACT_CODE = """
import pathlib
assert run.name == {name!r}, f"the chapter calls itself {{run.name}}"
assert run.checked_figures, "the chapter never called run.check"
assert pathlib.Path(out, "results", "{name}.csv").exists(), "the chapter never called run.save"
"""


class SharedKernel(RunningKernel):
    """A kernel that outlives its notebook, so that imports and traced graphs are paid for once."""

    instance = None

    @classmethod
    def get_or_start(cls, *arguments, **options):
        if cls.instance is None or not cls.instance.is_alive():
            with mock.patch.dict(os.environ, KERNEL_ENVIRONMENT):
                cls.instance = cls(*arguments, **options)
        return cls.instance

    def execute_code(self, code):
        reply = self.kc.execute_interactive(code, output_hook=lambda _: None)["content"]
        assert reply["status"] == "ok", reply.get("evalue")

    def stop(self):
        """Delete every variable, so that no chapter can depend on another."""
        self.execute_code("%reset -f")


class ContractItem(pytest.Item):
    """Assert that the chapter, as just executed, checked its figures and saved its results."""

    def runtest(self):
        self.parent.kernel.execute_code(CONTRACT_CODE.format(name=get_chapter_name(self.path)))

    def reportinfo(self):
        return self.path, 0, self.name


def get_chapter_name(path):
    return path.stem.split("_", 1)[1]


def pytest_configure():
    nbval.plugin.RunningKernel = SharedKernel.get_or_start


def pytest_unconfigure():
    if SharedKernel.instance is not None and SharedKernel.instance.is_alive():
        RunningKernel.stop(SharedKernel.instance)


def pytest_collection_modifyitems(items):
    """Order the files by cost: chapters, then files with slow tests, then the rest."""
    cells = [item for item in items if item.path.suffix == ".ipynb"]
    tests = [item for item in items if item.path.suffix != ".ipynb"]
    cells.sort(key=lambda cell: get_start_priority(get_chapter_name(cell.path)))
    slow_paths = {test.path for test in tests if test.get_closest_marker("slow")}
    tests.sort(key=lambda test: test.path not in slow_paths)
    chapters = load_chapters()
    items.clear()
    for notebook, notebook_cells in groupby(cells, key=lambda cell: cell.parent):
        items += [*notebook_cells, ContractItem.from_parent(notebook, name="contract")]
        requirement = chapters[get_chapter_name(notebook.path)].needs
        if requirement == public_data.REQUIREMENT and not public_data.find_public_directories():
            notebook.add_marker(pytest.mark.skip(reason=public_data.MISSING_MESSAGE))
    items += tests
