"""`make breakages` is too slow for CI, so this keeps its patterns in sync with the source."""

import pytest

from breakages import BREAKAGES
from phenokin.runs.paths import NOTEBOOK_DIRECTORY, PACKAGE_DIRECTORY


@pytest.mark.parametrize("name", BREAKAGES)
def test_breakage_pattern_matches_source_once(name):
    file, original, _, chapter = BREAKAGES[name]
    assert (PACKAGE_DIRECTORY / file).read_text().count(original) == 1
    assert (NOTEBOOK_DIRECTORY / f"{chapter}.ipynb").exists()
