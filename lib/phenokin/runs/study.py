"""The study file: the arguments of the functions that turn files into cohorts and features."""

import inspect
import json
import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from types import NoneType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    TypeAliasType,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

import pandas as pd
import yaml
from pydantic import BeforeValidator, FilePath

from phenokin._utils.constraints import Constraint, one_of, validate_arguments
from phenokin.errors import InputError
from phenokin.phenotyping.description import describe_phenotypes
from phenokin.phenotyping.tensors.builder import count_tensor
from phenokin.records import case_control, disease_cohorts, read, select_cohort
from phenokin.runs.parameters import PARAMETERS, validate_name
from phenokin.similarity.sequence_builder import visit_sequences

Study = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class ReportSettings:
    """The ``report`` section of a study file.

    Parameters
    ----------
    n_phenotypes : int, optional
        By default a third of the square root of the number of patients, from 3 to 30.
    test_set : {"auto", "clinic", "period", "random"}
        The patients that predictions are tested on. "auto" is the first that the data supports.
    """

    n_phenotypes: int | None = None
    test_set: Literal["auto", "clinic", "period", "random"] = "auto"

    def __post_init__(self) -> None:
        constraints = {"n_phenotypes": PARAMETERS["n_phenotypes"][0] | None}
        validate_arguments(vars(self), constraints, "report")

    def choose_phenotype_count(self, patient_count: int) -> int:
        """Return ``n_phenotypes``, or its default for a cohort of ``patient_count``."""
        return self.n_phenotypes or min(max(round(patient_count**0.5 / 3), 3), 30)


SECTIONS: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (
        *(read, select_cohort, case_control, count_tensor, describe_phenotypes),
        *(disease_cohorts, visit_sequences),
    )
} | {"report": ReportSettings}
_RESERVED_PARAMETERS = {"source", "records", "cohort", "model", "tensor", "indications"}
_TYPE_DESCRIPTIONS = {
    int: "an integer",
    float: "a number",
    bool: "true or false",
    str: "text",
    Path: "a path",
    NoneType: "null",
}


class _TextLoader(yaml.SafeLoader):
    """Load scalars as text: YAML would read the codes 250.00 and 011 as 250.0 and 9."""

    yaml_implicit_resolvers: ClassVar = {  # type: ignore[misc]
        first_character: [(tag, pattern) for tag, pattern in resolvers if tag.endswith(":null")]
        for first_character, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen_keys = set()
        for key, _ in node.value:
            if str(key.value) in seen_keys:
                raise InputError(f"{key.value!r} appears twice (line {key.start_mark.line + 1}).")
            seen_keys.add(str(key.value))
        return super().construct_mapping(node, deep)


def parse_yaml(content: str | bytes, origin: str) -> Any:
    """Parse YAML, keeping every scalar but null as text. Errors name ``origin``."""
    try:
        return yaml.load(content, _TextLoader)
    except yaml.reader.ReaderError as error:
        raise InputError(
            f"{origin} has an invalid character at position {error.position}. Save it as UTF-8."
        ) from None
    except (yaml.YAMLError, InputError) as error:
        raise InputError(f"{origin} cannot be read as YAML: {error}") from None


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML mapping from a UTF-8 or UTF-16 file."""
    if not path.is_file():
        raise InputError(f"{path}: there is no such file.")
    content = parse_yaml(path.read_bytes(), str(path)) or {}
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold lines of the form `name: value`.")
    return content


def read_study(path: str | Path | None) -> Study:
    """Return each section's keyword arguments in their declared types, with absolute paths."""
    study: Study = {section: {} for section in SECTIONS}
    if path is None:
        return study
    for section, settings in read_yaml(Path(path)).items():
        try:
            validate_name("section", section, SECTIONS)
            study[section] = validate_section(section, settings or {}, Path(path).resolve().parent)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    return study


def format_study(study: Study) -> str:
    """Return YAML that ``read_study`` reads back as ``study``, from any directory."""
    sections = json.loads(json.dumps(study, default=os.fspath))
    return yaml.safe_dump(sections, allow_unicode=True, sort_keys=False)


def find_setting(name: str, sections: Iterable[str]) -> tuple[str, str] | None:
    """Return the section and the setting that ``name`` refers to, or None if there is none.

    ``name`` is ``section.setting``, or a setting that exactly one of ``sections`` has.

    Examples
    --------
    >>> find_setting("washout_days", ["case_control", "count_tensor"])
    ('case_control', 'washout_days')
    """
    section, separator, setting = name.rpartition(".")
    if separator:
        validate_name("section", section, SECTIONS)
        validate_name(f"{section} setting", setting, get_section_parameters(section))
        return section, setting
    owners = [section for section in SECTIONS if name in get_section_parameters(section)]
    if len(matches := [section for section in sections if section in owners]) == 1:
        return matches[0], name
    if owners:
        choices = " or ".join(f"{section}.{name}" for section in matches or owners)
        raise InputError(f"{name} is a study setting. Name its section: {choices}.")
    return None


def get_section_parameters(section: str) -> dict[str, inspect.Parameter]:
    """Return the parameters of a section's function that a study file may set."""
    parameters = inspect.signature(SECTIONS[section]).parameters
    return {name: parameters[name] for name in parameters if name not in _RESERVED_PARAMETERS}


def validate_section(section: str, settings: object, directory: Path) -> dict[str, Any]:
    """Convert text to each parameter's type. The section's function checks the ranges."""
    if not isinstance(settings, dict):
        raise InputError(f"{section} must hold indented lines of the form `name: value`.")
    annotations, arguments = get_type_hints(SECTIONS[section]), {}
    for name, value in settings.items():
        validate_name(f"{section} setting", name, get_section_parameters(section))
        constraint = _build_constraint(annotations[name], directory)
        arguments[name] = constraint.validate(f"`{section}: {name}`", value, strict=False)
    if section == "report":
        ReportSettings(**arguments)
    return arguments


def _build_constraint(annotation: Any, directory: Path | None) -> Constraint:
    """Return the constraint for a type's YAML form. A path must be a file under ``directory``."""
    origin, members = get_origin(annotation), get_args(annotation)
    if isinstance(annotation, TypeAliasType):
        return _build_constraint(annotation.__value__, directory)
    if origin is Union:
        alternatives = [member for member in members if member is not pd.DataFrame]
        return reduce(operator.or_, (_build_constraint(a, directory) for a in alternatives))
    if origin is Literal:
        return one_of(*members)
    if origin is Sequence:
        # A single code needs no brackets.
        wrap = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
        return Constraint(Annotated[annotation, wrap], "a list, or one value")
    if origin in (dict, Mapping):
        # The paths in `read: tables` are relative to the data, not to the study file.
        item = _build_constraint(members[1], None)
        mapping = dict[str, item.annotation]  # type: ignore[name-defined]
        return Constraint(mapping, f"a mapping from names to {item.description}")
    if annotation is Path and directory is not None:
        resolve = BeforeValidator(lambda name: directory / name if isinstance(name, str) else name)
        return Constraint(Annotated[FilePath, resolve], "a file's path relative to the study file")
    return Constraint(annotation, _TYPE_DESCRIPTIONS.get(annotation, f"of type {annotation}"))
