"""``phenokin check``: report the rows read and excluded, and the chapters that can run."""

import tempfile
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from phenokin.records import case_control, disease_cohorts, select_cohort
from phenokin.report.baseline import format_baseline
from phenokin.report.masking import Mask
from phenokin.runs import public_data
from phenokin.runs.cache import Cache
from phenokin.runs.chapter_registry import find_chapter, load_chapters
from phenokin.runs.datasets import Inputs, create_inputs


def print_data_report(overrides: Mapping[str, Any]) -> None:
    """Print the report, with exact counts. The cache is temporary."""
    with tempfile.TemporaryDirectory() as directory:
        parameters = find_chapter("data").resolve_parameters(overrides)
        inputs = create_inputs(parameters, Cache(Path(directory)))
        _print_records(inputs)
        _print_study(inputs)
        _print_cohorts(inputs)
        _print_chapters(inputs)
        inputs.validate_supports_any_method()


def _print_records(inputs: Inputs) -> None:
    records = inputs.records
    settings = inputs.study["count_tensor"]
    groupings = {name: settings[name] for name in settings if name.startswith("group_")}
    print(f"{records.n_patients:,} patients, from {inputs.description}.")
    _print_section("Tables", records.summary())
    _print_section("Rows left out", records.left_out if len(records.left_out) else "None.")
    _print_section("Not used", *_describe_unused(records.unused) or ["Nothing."])
    _print_section("Codes", records.coverage(**groupings), *records.notes)


def _describe_unused(unused: pd.DataFrame) -> list[str]:
    """Return one line for each file or sheet that was not used, or has unused columns."""
    lines = []
    for (file, sheet), rows in unused.fillna("").groupby(["file", "sheet"], sort=False):
        columns = ", ".join(filter(None, rows["column"]))
        source = f"{file}, sheet {sheet}" if sheet else file
        lines.append(f"{source}: columns {columns}" if columns else f"{source}: all of it")
    return lines


def _print_study(inputs: Inputs) -> None:
    if inputs.get_unmet_requirement("study"):
        return
    cohort, is_selected = inputs.study_cohort, inputs.study_cohort_builder is select_cohort
    parts = [cohort.description, cohort.attrition] if is_selected else ["The cases and controls."]
    for name, outcome in inputs.measure_study_outcomes().items():
        events = "" if outcome.kind == "continuous" else f", {outcome.values.sum():,.0f} with it"
        parts.append(f"Outcome {name}: known for {outcome.values.count():,} patients{events}.")
    _print_section("Study report", *parts)


def _print_cohorts(inputs: Inputs) -> None:
    for title, builder, cohort in (
        ("Cases (1) and controls (0)", case_control, inputs.case_control),
        ("Disease cohorts", disease_cohorts, inputs.disease_cohort),
    ):
        if cohort is None:
            _print_section(title, f"None. {inputs.get_cohort_error(builder)}")
            continue
        baseline = format_baseline(inputs.describe_cohort(builder), Mask(active=False))
        unmatched = [f"No code matches {code}." for code in cohort.unmatched]
        _print_section(title, cohort.description, cohort.attrition, baseline, *unmatched)
    if not inputs.get_unmet_requirement("tensor"):
        tensor = inputs.cohort_tensor if inputs.phenotype_group == "cases" else inputs.tensor
        notes = []
        if "medication" in tensor.axes:
            notes += [
                f"Pairing: {tensor.pairing}.",
                f"{tensor.orders_left_out:,} orders are excluded, routine, or without a diagnosis.",
            ]
        if tensor.orders_unexplained is not None:
            notes.append(f"No diagnosis explains {tensor.orders_unexplained:,} of them.")
        _print_section(
            "Count tensor",
            f"{' x '.join(f'{size:,}' for size in tensor.shape)}, with {tensor.nnz:,} non-zeros.",
            *notes,
            f"The lessons fit phenotypes on {inputs.phenotype_group}.",
        )


def _print_chapters(inputs: Inputs) -> None:
    names_by_reason: dict[str | None, list[str]] = {}
    for name, chapter in load_chapters().items():
        if chapter.needs != public_data.REQUIREMENT:
            names_by_reason.setdefault(inputs.get_unmet_requirement(chapter.needs), []).append(name)
    _print_section("Chapters that can run", ", ".join(names_by_reason.pop(None)))
    if lines := [f"{', '.join(names)}: {reason}" for reason, names in names_by_reason.items()]:
        _print_section("Chapters left out", *lines)


def _print_section(title: str, *parts: pd.DataFrame | str) -> None:
    print(f"\n{title}")
    for part in parts:
        text = textwrap.fill(part, 96) if isinstance(part, str) else _format_table(part)
        print(textwrap.indent(text, "  "))


def _format_table(table: pd.DataFrame) -> str:
    """Left-align text columns, and right-align numbers with thousands separators."""
    columns = []
    for name, values in table.items():
        is_number = pd.api.types.is_numeric_dtype(values)
        cells = [str(name).replace("_", " ")]
        cells += [f"{value:,}" if is_number else str(value) for value in values]
        width = max(map(len, cells))
        columns.append([cell.rjust(width) if is_number else cell.ljust(width) for cell in cells])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))
