import nbformat
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output
from pybtex.database import parse_string

from phenokin.runs.site.markdown import escape_text
from phenokin.runs.site.standalone import convert_notebook

ENTRIES = parse_string(
    r"""@misc{one, author = {van M{\"u}ller, A.}, title = {One}, year = 2001}
    @misc{three, author = {Ho, J. and Li, K. and Wu, L.}, title = {Three}, year = 2003}""",
    "bibtex",
).entries


def convert_prose(source):
    outputs = [
        new_output(
            "display_data",
            {"application/papermill.record/text/plain": repr(value)},
            metadata={"scrapbook": {"name": name}},
        )
        for name, value in {"auc": 0.8174, "group": "*a* [b](c.md) {cite}`one`"}.items()
    ]
    notebook = new_notebook(cells=[new_markdown_cell(source), new_code_cell(outputs=outputs)])
    converted = convert_notebook(notebook, ENTRIES, {"auc.ipynb": "Prediction"})
    nbformat.validate(converted)
    return [cell.source for cell in converted.cells if cell.cell_type == "markdown"]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("AUC {glue:text}`auc:.2f`", "AUC 0.82"),
        ("{glue:text}`group`", r"\*a\* \[b\](c.md) {cite}\`one\`"),
        ("{cite:t}`one`", "van Müller (2001)"),
        ("{cite:p}`one,three`", "(van Müller, 2001; Ho et al., 2003)"),
        ("[this\nchapter](auc.ipynb#table)", "this\nchapter (see *Prediction*)"),
        ("[above](#fit), [CDC](https://cdc.gov/a.md)", "above, [CDC](https://cdc.gov/a.md)"),
        ("{download}`a study <../a.yml>`, {term}`visit`", "a study, visit"),
        (":::{note}\n:class: x\nOne.\n\nTwo.\n:::", "> **Note**\n> \n> One.\n> \n> Two."),
        ("```{math}\na_{ir}\n```", "$$\na_{ir}\n$$"),
        (
            "```{list-table}\n:header-rows: 1\n\n* - a\n  - b\n* - c\n  - d\n    e\n```",
            "| a | b |\n| --- | --- |\n| c | d e |",
        ),
    ],
)
def test_prose_becomes_plain_markdown(source, expected):
    assert convert_prose(source)[0] == expected


def test_references_list_only_cited_entries():
    references = convert_prose("{cite:p}`three`")[-1]
    assert "Three" in references
    assert "One" not in references


@given(st.text(r"ab \`*_[]()<>&#|~!;"))
def test_escaped_text_renders_literally(text):
    [inline] = MarkdownIt().enable("strikethrough").parseInline(escape_text(text))
    assert {token.type for token in inline.children} <= {"text"}
    assert "".join(token.content for token in inline.children) == " ".join(text.split())
