"""Turn a grid of chapter parameters and study settings into runs."""

import itertools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import joblib

from phenokin._utils.atomic_write import replace_path_atomically
from phenokin.errors import InputError
from phenokin.runs import public_data
from phenokin.runs.cache import Cache, ensure_private_directory
from phenokin.runs.chapter_registry import ChapterFile, find_chapter
from phenokin.runs.execution.run import Run
from phenokin.runs.study import Study, find_setting, format_study, read_study, validate_section

MAX_RUNS = 10_000


class GridPoint(NamedTuple):
    """A run, with its parameters and its swept study settings by the names that the user gave."""

    run: Run
    values: dict[str, Any]


def plan_grid(
    name: str, grid: Mapping[str, list[Any]], fixed: Mapping[str, Any], output_directory: Path
) -> list[GridPoint]:
    """Validate ``grid``, and return a point for each combination of its values.

    A point with study settings runs on a copy of its study file, written under ``private``.
    """
    chapter = find_chapter(name)
    if "out" in grid:
        raise InputError("A sweep gives each run a directory. Use --out instead of -p out.")
    if (size := math.prod(map(len, grid.values()))) > MAX_RUNS:
        raise InputError(f"The grid has {size:,} runs; the limit is {MAX_RUNS:,}.")
    study_paths = grid.get("study") or [fixed.get("study")]
    study_paths = [chapter.resolve_parameters({"study": path})["study"] for path in study_paths]
    studies = {path: read_study(path) for path in study_paths}
    settings = _find_settings(chapter, list(grid), list(studies.values()))
    validated = {key: _validate_values(chapter, key, grid[key], settings.get(key)) for key in grid}
    cache = Cache.from_output_directory(output_directory)
    points = []
    for combination in itertools.product(*validated.values()):
        values = dict(zip(grid, combination, strict=True))
        overrides = {**fixed, **{key: values[key] for key in values if key not in settings}}
        study_path = chapter.resolve_parameters(overrides)["study"]
        if settings:
            study = {section: dict(items) for section, items in studies[study_path].items()}
            for key, (section, setting) in settings.items():
                study[section][setting] = values[key]
            overrides["study"] = _write_study(study, output_directory)
        run = Run.from_parameters(chapter, overrides, output_directory / "runs", cache)
        points.append(GridPoint(run, run.parameters | values | {"study": study_path}))
    return points


def _find_settings(
    chapter: ChapterFile, keys: list[str], studies: list[Study]
) -> dict[str, tuple[str, str]]:
    """Return the section and the setting of each of ``keys`` that is a study setting."""
    is_selected = any(study.get("select_cohort") for study in studies)
    cohort_section = "select_cohort" if is_selected else "case_control"
    sections = {
        "study": [cohort_section, "count_tensor", "describe_phenotypes", "report"],
        "tensor": [cohort_section, "count_tensor"],
        "labelled tensor": ["case_control", "count_tensor"],
        "visits": ["disease_cohorts", "visit_sequences"],
    }.get(chapter.needs, [])
    settings: dict[str, tuple[str, str]] = {}
    for key in keys:
        if key in chapter.defaults or not (setting := find_setting(key, ["read", *sections])):
            continue
        if chapter.needs == public_data.REQUIREMENT:
            raise InputError(f"The {chapter.name} chapter reads no study, so {key} has no effect.")
        if setting == ("count_tensor", "window_days") and "select_cohort" in sections:
            raise InputError(
                f"The study's select_cohort has its own window, so {key} has no effect. Sweep "
                "window_start_days or window_end_days."
            )
        if setting in settings.values():
            raise InputError(f"The grid sets {'.'.join(setting)} under two names.")
        settings[key] = setting
    return settings


def _validate_values(
    chapter: ChapterFile, key: str, values: list[Any], setting: tuple[str, str] | None
) -> list[Any]:
    """Return ``values`` in their declared types. Paths are relative to the working directory."""
    if not values:
        raise InputError(f"{key} has no values.")
    if setting is None:
        return [chapter.resolve_parameters({key: value})[key] for value in values]
    section, name = setting
    values = [None if value == "None" else value for value in values]
    return [validate_section(section, {name: value}, Path.cwd())[name] for value in values]


def _write_study(study: Study, output_directory: Path) -> str:
    """Write ``study`` under a name that is a hash of its content, and return its path."""
    content = format_study(study)
    path = ensure_private_directory(output_directory) / "studies" / f"{joblib.hash(content)}.yml"
    with replace_path_atomically(path) as temporary:
        temporary.write_text(content, encoding="utf-8")
    return str(path)
