"""The tables in book/simulator.md must agree with the stored calibration benchmark."""

import json
from pathlib import Path

import pytest

BOOK = Path(__file__).parents[2] / "book"
COHORTS = ["diabetes", "obesity", "copd"]


@pytest.fixture(scope="module")
def results():
    """The benchmark's rows, by lower-case measure, seed and cohort (None for overall measures)."""
    rows = json.loads((BOOK / "results/benchmarks/calibration.json").read_text("utf-8"))["rows"]
    return {
        (
            row["measure"].lower().replace(" a patient", " per patient"),
            row["seed"],
            row.get("cohort"),
        ): row
        for row in rows
    }


def read_table(header):
    """Return the cells of the Markdown table that starts with `header`, by lower-case row label."""
    page = (BOOK / "simulator.md").read_text("utf-8")
    lines = page[page.index(header) :].split("\n\n")[0].splitlines()[2:]
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]
    return {label.lower(): cells for label, *cells in rows}


def format_number(value, decimals):
    return f"{value:,.{0 if value.is_integer() else decimals}f}"


def test_summary_table_matches_stored_results(results):
    table = read_table("| | Paper or target | Seed 0 | Seed 1 | Seed 2 |")
    assert len(table) == 8
    for measure, cells in table.items():
        rows = [results[measure, seed, None] for seed in range(3)]
        reference = rows[0]
        target = (
            format_number(reference["paper"], 3)
            if "paper" in reference
            else f"{reference['low']} to {reference['high']}"
        )
        assert cells == [target, *(format_number(row["value"], 3) for row in rows)], measure


def test_cohort_table_matches_stored_results(results):
    table = read_table("| | Diabetes | Obesity | COPD |")
    assert set(table) == {measure for measure, _, cohort in results if cohort}
    for measure, cells in table.items():
        rows = [results[measure, 0, cohort] for cohort in COHORTS]
        expected = [
            f"{format_number(row['value'], 2)} ({format_number(row['paper'], 2)})" for row in rows
        ]
        assert cells == expected, measure
