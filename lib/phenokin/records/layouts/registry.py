"""The known layouts, and the detection of a directory's layout."""

from importlib import import_module
from typing import cast

from phenokin.errors import InputError
from phenokin.records.io.table_directory import TableDirectory
from phenokin.records.layouts.base import Layout

# Modules of this package, in detection order: Synthea, like plain, has a table called medications.
_LAYOUT_NAMES = (
    "nhanes",
    "meps",
    "claims",
    "eicu",
    "omop",
    "mimic",
    "synthea",
    "plain",
    "meds",
    "fhir",
)
LAYOUTS = {
    name: cast(Layout, import_module(f"phenokin.records.layouts.{name}")) for name in _LAYOUT_NAMES
}


def is_downloadable(source: object) -> bool:
    """Return whether `source` names a public data set that `read` downloads, such as "meps"."""
    return isinstance(source, str) and hasattr(LAYOUTS.get(source), "download")


def detect_layout(directory: TableDirectory) -> str:
    """Return the name of the first layout that recognizes `directory`."""
    for name, layout in LAYOUTS.items():
        if layout.recognises(directory):
            return name
    if directory.path.is_file():
        return "plain"
    raise InputError(
        f"{directory.path} is in no known layout; it has {directory.format_table_names()}. "
        "The plain layout needs diagnoses.csv (patient_id, date, code) or medications.csv "
        "(patient_id, date, drug). Name other files with `read: tables`, for example "
        "{diagnoses: dx.csv}."
    )
