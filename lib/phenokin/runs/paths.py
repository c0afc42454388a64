"""The location of the book's sources, in a checkout or in an installed wheel."""

import os
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).resolve().parent.parent
# A wheel carries the sources inside the package; an editable install leaves them in the checkout.
_DEFAULT_SOURCE_DIRECTORY = (
    PACKAGE_DIRECTORY / "_sources"
    if (PACKAGE_DIRECTORY / "_sources").is_dir()
    else PACKAGE_DIRECTORY.parent.parent
)
# PHENOKIN_SOURCES names a copy of the book's sources, for users who add chapters.
SOURCE_DIRECTORY = Path(os.environ.get("PHENOKIN_SOURCES") or _DEFAULT_SOURCE_DIRECTORY).resolve()
NOTEBOOK_DIRECTORY = SOURCE_DIRECTORY / "notebooks"
RESULTS_DIRECTORY = SOURCE_DIRECTORY / "book" / "results"
