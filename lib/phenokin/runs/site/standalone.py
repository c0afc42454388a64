"""Convert a chapter's MyST prose to plain Markdown, for readers who download it."""

import copy
import json
import re
import textwrap
from collections.abc import Mapping
from pathlib import Path

import nbformat
from myst_nb.core.variables import format_plain_text
from myst_nb.ext.glue import GLUE_PREFIX
from nbformat import NotebookNode
from pybtex.database import Entry, parse_file

from phenokin.runs.execution.kernel import get_code_cells
from phenokin.runs.site.bibliography import AuthorYearStyle, format_authors
from phenokin.runs.site.markdown import escape_text, format_table

_NOTICE = (
    "> This chapter runs wherever phenokin is installed. Its first code cell holds its parameters."
    " A rerun updates the tables and figures, but not the numbers in the prose."
)
_DIRECTIVE_PATTERN = re.compile(
    r"^(?P<fence>`{3,}|:{3,})\{(?P<name>[\w:-]+)\} *(?P<argument>[^\n]*)\n"
    r"(?::[\w-]+:[^\n]*\n)*(?P<body>.*?)^(?P=fence)$",
    flags=re.MULTILINE | re.DOTALL,
)
_ROLE_PATTERN = re.compile(r"\{(?P<name>[a-z:-]+)\}`(?P<content>[^`]+)`")
_LOCAL_LINK_PATTERN = re.compile(
    r"\[(?P<text>[^\[\]]+)\]\((?!https?:)(?P<path>[\w./-]+\.(?:md|ipynb)|(?=#))(?:#[\w.-]+)?\)"
)
_TITLE_PATTERN = re.compile(r"^# (.+)", flags=re.MULTILINE)


def write_standalone_notebooks(source_directory: Path, site_directory: Path) -> None:
    """Replace the notebooks behind the pages' download buttons."""
    entries = parse_file(source_directory / "book" / "references.bib", encoding="utf-8").entries
    notebooks = {
        path.name: nbformat.read(path, as_version=4)
        for path in source_directory.glob("notebooks/*.ipynb")
    }
    texts = {path.name: path.read_text("utf-8") for path in source_directory.glob("book/*.md")}
    texts |= {name: notebook.cells[0].source for name, notebook in notebooks.items()}
    titles = {name: m[1] for name, text in texts.items() if (m := _TITLE_PATTERN.search(text))}
    for path in site_directory.glob("_sources/notebooks/*.ipynb"):
        content = nbformat.writes(convert_notebook(notebooks[path.name], entries, titles))
        path.write_text(content, encoding="utf-8")
        # phenokin.js loads this copy, because a page on disk cannot fetch the file.
        script = f"saveNotebook({json.dumps(path.name)}, {content})"
        path.with_suffix(".ipynb.js").write_text(script, encoding="utf-8")


def convert_notebook(
    notebook: NotebookNode, entries: Mapping[str, Entry], titles: Mapping[str, str]
) -> NotebookNode:
    """Return a copy with the same code, whose prose needs neither Sphinx nor another file.

    Parameters
    ----------
    notebook : NotebookNode
        An executed chapter.
    entries : mapping of str to pybtex.database.Entry
        The bibliography. Cited entries are listed in a last cell.
    titles : mapping of str to str
        Page titles by file name. A link to a page becomes a mention of its title.
    """
    notebook = copy.deepcopy(notebook)
    glued = {
        output.metadata.scrapbook.name: output.data.get(f"{GLUE_PREFIX}text/plain", "")
        for cell in get_code_cells(notebook)
        for output in cell.outputs
        if "scrapbook" in output.get("metadata", {})
    }
    cited: dict[str, Entry] = {}

    def convert_role(match: re.Match[str]) -> str:
        name, content = match["name"], match["content"]
        if name == "glue:text":
            key, _, format_spec = content.partition(":")
            return escape_text(format_plain_text(glued[key], format_spec))
        if name.startswith("cite"):
            keys = [key.strip() for key in content.split(",")]
            cited.update({key: entries[key] for key in keys})
            return _format_citation([entries[key] for key in keys], is_textual=name == "cite:t")
        if name == "math":
            return f"${content}$"
        text = content.partition(" <")[0]
        return f"`{text.removeprefix('~')}`" if name.startswith("py:") else text

    def convert_link(match: re.Match[str]) -> str:
        text, title = match["text"], titles.get(Path(match["path"]).name)
        if title is None:
            return text
        return f"*{text}*" if title.lower() == text.lower() else f"{text} (see *{title}*)"

    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            source = _LOCAL_LINK_PATTERN.sub(convert_link, _convert_directives(cell.source))
            cell.source = _ROLE_PATTERN.sub(convert_role, source)
    notebook.cells.insert(1, nbformat.v4.new_markdown_cell(_NOTICE, id="notice"))
    if cited:
        references = AuthorYearStyle().format_entries(cited.values())
        lines = [f"- {reference.text.render_as('html')}" for reference in references]
        source = "\n".join(["## References\n", *(" ".join(line.split()) for line in lines)])
        notebook.cells.append(nbformat.v4.new_markdown_cell(source, id="references"))
    return notebook


def _format_citation(entries: list[Entry], is_textual: bool) -> str:
    template = "{} ({})" if is_textual else "{}, {}"
    text = "; ".join(template.format(format_authors(e), e.fields["year"]) for e in entries)
    return text if is_textual else f"({text})"


def _convert_directives(markdown: str) -> str:
    """Convert a list table to a pipe table, and any directive but math to a block quote."""

    def convert_directive(match: re.Match[str]) -> str:
        name, body = match["name"], _convert_directives(match["body"]).strip()
        if name == "math":
            return f"$$\n{body}\n$$"
        if name == "list-table":
            rows = re.split(r"^\* - ", body, flags=re.MULTILINE)[1:]
            header, *cells = (re.split(r"^  -(?: |$)", row, flags=re.MULTILINE) for row in rows)
            return format_table(header, cells)
        title = match["argument"] or name.capitalize()
        return textwrap.indent(f"**{title}**\n\n{body}", "> ", lambda _: True)

    return _DIRECTIVE_PATTERN.sub(convert_directive, markdown)
