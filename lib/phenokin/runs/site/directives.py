"""Directives that insert generated Markdown into the manual's pages.

A directive is a comment on its own line: ``<!-- generated: NAME [ARGUMENT ...] -->``.
"""

import html
import re
from collections.abc import Callable

import pandas as pd

from phenokin.runs.chapter_registry import load_chapters
from phenokin.runs.parameters import PARAMETERS, get_parameter_spec
from phenokin.runs.site.markdown import format_table
from phenokin.runs.site.reference import render_api, render_commands, render_exports
from phenokin.runs.stored_results import read_stored_results
from phenokin.runs.study import SECTIONS, get_section_parameters

_DIRECTIVE_PATTERN = re.compile(r"^<!-- generated: (.+) -->$", flags=re.MULTILINE)
_ACRONYM_PATTERN = re.compile(r"\b(mb|gb|csv|cnn)\b")


def expand_directives(page: str, notice: str, **build_renderers: Callable[..., str]) -> str:
    """Replace each directive in ``page``; the ``notice`` directive inserts ``notice``.

    ``build_renderers`` adds the directives whose text depends on one build's outputs.
    """
    renderers: dict[str, Callable[..., str]] = {
        "notice": lambda: notice,
        "parameters": _render_parameters,
        "study": _render_study_settings,
        "stored": _render_stored_table,
        "exports": render_exports,
        "api": render_api,
        "commands": render_commands,
        **build_renderers,
    }

    def render_directive(match: re.Match[str]) -> str:
        name, *arguments = match[1].split()
        return renderers[name](*arguments)

    return _DIRECTIVE_PATTERN.sub(render_directive, page)


def _render_parameters() -> str:
    """Tabulate the parameters that all chapters share, then each chapter's other parameters."""
    chapters = list(load_chapters().values())
    shared_names = [
        name for name in PARAMETERS if all(name in chapter.defaults for chapter in chapters)
    ]
    rows: list[tuple[str, ...]] = [
        (f"`{name}`", f"`{chapters[0].defaults[name]}`", *get_parameter_spec(name, None)[1:])
        for name in shared_names
    ]
    parts = ["## Every chapter", format_table(["Name", "Default", "Allowed", "Meaning"], rows)]
    for chapter in chapters:
        paper_values = chapter.defaults | chapter.paper_parameters
        rows = [
            (
                f"`{name}`",
                f"`{default}`",
                f"`{paper_values[name]}`",
                *get_parameter_spec(name, default)[1:],
            )
            for name, default in chapter.defaults.items()
            if name not in shared_names
        ]
        if rows:
            header = ["Name", "Quick", "Paper", "Allowed", "Meaning"]
            parts += [f"## {chapter.name}", format_table(header, rows)]
    return "\n\n".join(parts)


def _render_study_settings() -> str:
    rows = [
        (
            f"{{py:func}}`~phenokin.{section}`",
            ", ".join(f"`{name}`" for name in get_section_parameters(section)),
        )
        for section in SECTIONS
    ]
    return format_table(["Section", "Settings"], rows)


def _render_stored_table(name: str, *columns: str) -> str:
    """Tabulate ``columns`` (by default, all) of a stored result, with its hardware and commit."""
    table = read_stored_results(name)
    caption = f"Measured on {table.attrs['hardware']}, at commit {table.attrs['commit']}."
    table = table[list(columns or table.columns)]
    header = [
        _ACRONYM_PATTERN.sub(lambda match: match[0].upper(), column.replace("_", " "))
        for column in table.columns
    ]
    rows = [map(_format_cell, row) for row in table.itertuples(index=False)]
    return f'{format_table(header, rows)}\n\n<p class="result-caption">{html.escape(caption)}</p>\n'


def _format_cell(value: object) -> str:
    """Format a value for a table; a float under 100 keeps three significant digits."""
    if pd.isna(value):
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return f"{value:,.0f}" if abs(value) >= 99.95 or isinstance(value, int) else f"{value:#.3g}"
    return str(value)
