"""The public data sets of the real-data chapters, which the project does not ship."""

import os
from pathlib import Path

from phenokin.records.layouts import meps, nhanes

REQUIREMENT = "public data"
DOWNLOAD = "download"  # The value of PHENOKIN_DATA that fetches the publishers' own files.
# Each data set's directory name, and the layout whose download replaces it.
_DOWNLOAD_LAYOUTS = {"nhanes": nhanes, "meps-2018": meps, "meps-visits": meps}
MISSING_MESSAGE = (
    f"PHENOKIN_DATA is neither {DOWNLOAD!r} nor a directory that holds "
    f"{', '.join(_DOWNLOAD_LAYOUTS)}."
)


def find_public_directories() -> dict[str, Path]:
    """Return each data set's directory by name, or an empty dict if any is missing.

    With ``PHENOKIN_DATA=download``, it first fetches the files that the user's cache lacks.
    """
    root = os.environ.get("PHENOKIN_DATA")
    if root == DOWNLOAD:
        return {name: layout.download() for name, layout in _DOWNLOAD_LAYOUTS.items()}
    directories = {name: Path(root, name) for name in _DOWNLOAD_LAYOUTS} if root else {}
    return directories if all(directory.is_dir() for directory in directories.values()) else {}
