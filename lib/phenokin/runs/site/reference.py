"""The API and command-line references, generated from the objects that they describe.

A page names those objects as ``module`` or ``module:attribute``, so this module imports none.
"""

import argparse
import inspect
import pkgutil
from collections.abc import Iterator, Mapping
from functools import cached_property
from types import FunctionType, ModuleType

from phenokin.runs.site.markdown import format_table

_SECTION_BY_SUBPACKAGE = {
    "records": "Records and cohorts",
    "phenotyping": "Phenotypes",
    "report": "Phenotypes",
    "similarity": "Similarity",
    "explain": "Explanations",
}
_DEFAULT_SECTION = "Scoring, saving and errors"
_DIRECTIVE_ORDER = ("autofunction", "autoclass", "autoexception", "py:data")


def render_exports(package_name: str) -> str:
    """Document a package's ``__all__``, in sections by the subpackage that defines each name."""
    sections: dict[str, dict[str, object]] = {
        title: {} for title in [*_SECTION_BY_SUBPACKAGE.values(), _DEFAULT_SECTION]
    }
    for name, value in _get_public_objects(package_name).items():
        subpackage = value.__module__.split(".")[1]
        sections[_SECTION_BY_SUBPACKAGE.get(subpackage, _DEFAULT_SECTION)][name] = value
    return "\n\n".join(
        f"## {title}\n\n{_format_autodoc_block(objects, include_inherited=True)}"
        for title, objects in sections.items()
    )


def render_api(*targets: str) -> str:
    """Document each ``module`` or ``module:attribute``, without inherited methods."""
    objects = {
        name: value for target in targets for name, value in _get_public_objects(target).items()
    }
    return _format_autodoc_block(objects, include_inherited=False)


def render_commands(parser_factory: str) -> str:
    """Document each subcommand of the parser that ``module:function`` returns."""
    parser = pkgutil.resolve_name(parser_factory)()
    # argparse has no public way to list a parser's arguments.
    [commands] = [a for a in parser._actions if isinstance(a, argparse._SubParsersAction)]
    return "\n\n".join(_format_command(subparser) for subparser in commands.choices.values())


def _get_public_objects(target: str) -> dict[str, object]:
    """Return a target's objects by dotted name: for a module, ``__all__`` or its definitions."""
    resolved = pkgutil.resolve_name(target)
    if not isinstance(resolved, ModuleType):
        return {target.replace(":", "."): resolved}
    names = getattr(resolved, "__all__", None) or [
        name
        for name, value in vars(resolved).items()
        if not name.startswith("_") and callable(value) and value.__module__ == target
    ]
    return {f"{target}.{name}": getattr(resolved, name) for name in names}


def _format_autodoc_block(objects: Mapping[str, object], *, include_inherited: bool) -> str:
    """Return a summary table of the functions and classes, then one entry for each object."""
    lines = []
    # Functions are the usual entry points, so they precede classes and exceptions.
    objects = dict(
        sorted(objects.items(), key=lambda item: _DIRECTIVE_ORDER.index(_get_directive(item[1])))
    )
    summarized = [f"   ~{name}" for name, value in objects.items() if callable(value)]
    if len(summarized) > 1:
        lines += [".. autosummary::", "   :nosignatures:", "", *summarized, ""]
    for name, value in objects.items():
        lines.append(f".. {_get_directive(value)}:: {name}")
        if isinstance(value, int):
            lines.append(f"   :value: {value}")
        elif isinstance(value, type) and (
            names := set(_iterate_member_names(value, include_inherited))
        ):
            lines.append(f"   :members: {', '.join(sorted(names))}")
    return "\n".join(["```{eval-rst}", *lines, "```"])


def _get_directive(value: object) -> str:
    """Return the name of the Sphinx directive that documents ``value``."""
    if isinstance(value, type):
        return "autoexception" if issubclass(value, Exception) else "autoclass"
    return "autofunction" if callable(value) else "py:data"


def _iterate_member_names(cls: type, include_inherited: bool) -> Iterator[str]:
    """Yield public methods and properties, except those that other libraries define."""
    package = cls.__module__.partition(".")[0]
    for base in cls.__mro__ if include_inherited else [cls]:
        for name, member in vars(base).items():
            if (
                base.__module__.partition(".")[0] == package
                and not name.startswith("_")
                and isinstance(member, FunctionType | property | cached_property | classmethod)
                and inspect.getdoc(member)
            ):
                yield name


def _format_command(parser: argparse.ArgumentParser) -> str:
    parser.color = False
    usage = " ".join(parser.format_usage().split()[1:]).replace(" [-h]", "")
    rows = [
        (f"`{_format_argument(action)}`", _format_help(action))
        for action in parser._actions
        if action.dest != "help"
    ]
    parts = [f"## {parser.prog}", _format_sentence(parser.description or ""), f"`{usage}`"]
    return "\n\n".join([*parts, format_table(["Argument", "Meaning"], rows)])


def _format_argument(action: argparse.Action) -> str:
    """Return an argument as it is typed, such as ``--out DIR``."""
    choices = action.choices and "|".join(action.choices)
    value = "" if action.nargs == 0 else action.metavar or choices or action.dest
    return f"{', '.join(action.option_strings)} {value}".strip()


def _format_help(action: argparse.Action) -> str:
    sentences = [_format_sentence(action.help)] if action.help else []
    if action.nargs != 0 and action.default not in (None, []):
        sentences.append(f"Default: `{action.default}`.")
    return " ".join(sentences)


def _format_sentence(phrase: str) -> str:
    return f"{phrase[:1].upper()}{phrase[1:].removesuffix('.')}."
