"""Give figures the alternative text that their outputs carry, which MyST-NB ignores."""

import base64
import hashlib
import html
from collections.abc import Mapping
from pathlib import Path

from nbformat import NotebookNode

from phenokin.runs.chapter_registry import load_chapters
from phenokin.runs.execution.kernel import get_code_cells


def insert_alt_text(executed: Mapping[str, NotebookNode], site_directory: Path) -> None:
    """Rewrite the page of each chapter in ``executed`` that the site has."""
    chapters = load_chapters()
    notebooks = {chapters[name].script_path.stem: notebook for name, notebook in executed.items()}
    for path in site_directory.glob("notebooks/*.html"):
        markup = path.read_text(encoding="utf-8")
        for cell in get_code_cells(notebooks[path.stem]):
            for output in cell.outputs:
                if text := output.get("metadata", {}).get("image/png", {}).get("alt"):
                    # MyST-NB names an image by its hash, and Sphinx uses that name as the default.
                    digest = hashlib.sha256(base64.b64decode(output.data["image/png"])).hexdigest()
                    default = f'alt="../_images/{digest}.png"'
                    markup = markup.replace(default, f'alt="{html.escape(text)}"')
        path.write_text(markup, encoding="utf-8")
