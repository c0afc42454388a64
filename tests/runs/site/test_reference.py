"""The generated references must cover the whole public API and every command-line argument."""

import json
import pkgutil
import re

import pytest
import yaml
from markdown_it import MarkdownIt
from sphinx.ext import napoleon

import phenokin as pk
from phenokin.cli import main
from phenokin.runs.paths import SOURCE_DIRECTORY
from phenokin.runs.site.directives import expand_directives
from phenokin.runs.site.markdown import format_table

PUBLIC_API = json.loads((SOURCE_DIRECTORY / "tests" / "public_api.json").read_text())


def expand_page(name):
    return expand_directives((SOURCE_DIRECTORY / "book" / f"{name}.md").read_text(), notice="")


@pytest.fixture(scope="module")
def documented_names():
    """The dotted name of each object and member on the API page."""
    pattern = r"^\.\. (?:auto\w+|py:data):: (\S+)(?:\n +:members: (.+))?"
    names = set()
    for name, members in re.findall(pattern, expand_page("api"), re.MULTILINE):
        names |= {name, *(f"{name}.{member}" for member in re.findall(r"\w+", members))}
    return names


def test_api_reference_has_every_export(documented_names):
    assert {f"phenokin.{name}" for name in pk.__all__} - documented_names == set()


def test_api_reference_has_every_pinned_name(documented_names):
    documented = [pkgutil.resolve_name(name) for name in documented_names]
    missing = [
        name
        for name in PUBLIC_API
        if name.replace(":", ".") not in documented_names
        # A class may be pinned under a second import path.
        and not (
            isinstance(value := pkgutil.resolve_name(name), type)
            and any(value is other for other in documented)
        )
    ]
    assert missing == []


def test_api_reference_omits_private_imported_and_scikit_learn_names(documented_names):
    assert "phenokin.phenotyping.evaluation.split_cohort" in documented_names
    last_parts = {name.rpartition(".")[2] for name in documented_names}
    assert not last_parts & {"np", "NamedTuple", "set_output", "set_fit_request", "get_params"}
    assert not [name for name in last_parts if name.startswith("_")]


def test_attribute_names_keep_trailing_underscores():
    settings = yaml.safe_load((SOURCE_DIRECTORY / "_config.yml").read_text())["sphinx"]["config"]
    docstring = (
        "Summary.\n\nAttributes\n----------\nweights_ : dict\nhistory_, best_epoch_\n    Text."
    )
    rst = str(napoleon.NumpyDocstring(docstring, napoleon.Config(**settings)))
    # Outside strong emphasis, reStructuredText reads a trailing underscore as a link marker.
    assert re.findall(r"\*\*(.+?)\*\*", rst) == ["weights_", "history_, best_epoch_"]


def test_command_reference_has_every_argument_in_help_output(capsys, monkeypatch):
    def get_help(*command):
        with pytest.raises(SystemExit):
            main([*command, "--help"])
        return capsys.readouterr().out

    monkeypatch.setenv("PYTHON_COLORS", "0")
    sections = dict(
        re.findall(r"^## phenokin (\w+)\n(.*?)(?=^## )", expand_page("command-line"), re.M | re.S)
    )
    assert list(sections) == re.findall(r"^    (\w+)", get_help(), re.MULTILINE)
    assert "| `--stored` |" in sections["book"]
    for command, section in sections.items():
        expected = re.findall(r"^  ([\w-]+)(?= |$)", get_help(command), re.MULTILINE)
        actual = re.findall(r"^\| `([\w-]+).*` \| \w.* \|$", section, re.MULTILINE)
        assert sorted(actual) == sorted(expected)


def test_command_reference_ignores_terminal_settings(monkeypatch):
    expected = expand_page("command-line")
    monkeypatch.setenv("PYTHON_COLORS", "1")
    monkeypatch.setenv("COLUMNS", "40")
    assert expand_page("command-line") == expected


def test_table_cell_keeps_pipes_line_breaks_and_leading_zeros():
    table = format_table(["a", "b"], [["x|y\nz", "007"]])
    html = MarkdownIt().enable("table").render(table)
    assert re.findall(r"<td>(.*?)</td>", html) == ["x|y z", "007"]
