"""Markdown formatting for the manual's generated parts."""

import re
from collections.abc import Iterable

_SPECIAL_CHARACTER_PATTERN = re.compile(r"[\\`*_\[\]<>&#|~]")


def escape_text(text: str) -> str:
    """Return Markdown that JupyterLab renders as ``text``, on one line."""
    escaped = _SPECIAL_CHARACTER_PATTERN.sub(r"\\\g<0>", " ".join(text.split()))
    # Markdown consumes one backslash, and MathJax the other.
    return escaped.replace("$", r"\\$")


def format_table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """Return a pipe table. Cells are Markdown; a pipe or a line break does not end a cell."""
    # DataFrame.to_markdown needs tabulate, and does not escape pipes.
    header = list(header)
    return "\n".join(
        f"| {' | '.join(' '.join(cell.split()).replace('|', r'\|') for cell in row)} |"
        for row in [header, ["---"] * len(header), *rows]
    )
