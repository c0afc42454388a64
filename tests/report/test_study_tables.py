"""The study report's tables, and an outsider's attempt to solve them for a small count."""

import re
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

from phenokin.report.masking import Mask
from phenokin.report.study_figures import group_by_risk
from phenokin.report.study_findings import summarize_phenotypes
from phenokin.report.study_tables import (
    format_associations,
    format_attrition,
    select_reportable_associations,
)
from phenokin.report.study_traits import format_group_traits, format_member_traits

MASK = Mask(active=True)


def build_attrition(start_count, left_out):
    remaining = start_count - np.cumsum([0, *left_out])
    names = ["Start", *(f"Step {index}" for index in range(len(left_out)))]
    return pd.DataFrame({"step": names, "left_out": [0, *left_out], "remaining": remaining})


def format_each_count(attrition, mask):
    return attrition[["left_out", "remaining"]].map(mask.count)


def find_solved_steps(start_count, left_out, format_table):
    """Return the small steps that keep their value in every nearby table with the same text."""
    published = format_table(build_attrition(start_count, left_out), MASK)
    unsolved = set()
    for start_change, *changes in product([0, -1, 1], repeat=len(left_out) + 1):
        candidate = build_attrition(start_count + start_change, np.add(left_out, changes))
        if candidate["left_out"].min() >= 0 and format_table(candidate, MASK).equals(published):
            unsolved |= set(np.flatnonzero(changes))
    return [i for i, count in enumerate(left_out) if 0 < count < 11 and i not in unsolved]


@pytest.mark.parametrize(
    ("start_count", "left_out"), [(498, [102, 1]), (502, [1, 103]), (498, [10, 0]), (500, [1, 10])]
)
def test_attrition_determines_no_small_step(start_count, left_out):
    assert find_solved_steps(start_count, left_out, format_attrition) == []


def test_attrition_with_each_count_masked_alone_determines_a_small_step():
    assert find_solved_steps(502, [98, 1], format_each_count) == [1]


def test_attrition_is_exact_without_mask_and_same_for_zero_and_ten():
    table = format_attrition(build_attrition(500, [3, 0, 200]), Mask(active=False))
    assert table["left out"].tolist() == ["", "3", "200"]
    none, few = (format_attrition(build_attrition(500 + n, [n]), MASK) for n in (0, 10))
    assert none.equals(few)


def build_patients(cells):
    """Return a categorical trait and two groups with these counts by level and group."""
    rows = [(f"level {i}", j) for (i, j), count in np.ndenumerate(cells) for _ in range(count)]
    table = pd.DataFrame(rows, columns=["trait", "group"])
    return table[["trait"]], pd.get_dummies(table["group"])


def find_solved_cells(cells, published_sums):
    """Solve for each small cell, given each sum's masked value and that the cell is small."""
    cells = cells.ravel()
    limits = np.array([MASK.get_bounds(weights @ cells) for weights in published_sums])
    sums = optimize.LinearConstraint(np.array(published_sums), *limits.T)
    bounds = optimize.Bounds(*np.where(MASK.is_small(cells), [[1], [10]], [[0], [np.inf]]))
    solved = []
    for index in np.flatnonzero(MASK.is_small(cells)):
        unit = np.eye(cells.size)[index]
        ends = [
            optimize.milp(sign * unit, constraints=sums, bounds=bounds, integrality=1).x[index]
            for sign in (1, -1)
        ]
        solved += [index] * bool(np.ptp(ends) < 0.5)
    return solved


def list_published_sums(cells, table):
    """Return the weights on ``cells`` of each count in ``table``; None means every count."""
    levels, groups = (np.eye(size) for size in cells.shape)
    rows = {"patients": levels.sum(axis=0)}
    rows |= {f"trait: level {index}": row for index, row in enumerate(levels)}
    if table is not None:
        is_pooled = np.array([name not in table.index for name in rows][1:])
        rows |= {name: is_pooled for name in table.index if name.endswith("rarer values")}
    columns = dict(zip(["all patients", 0, 1], [groups.sum(axis=0), *groups], strict=True))
    return [
        np.outer(rows[row], columns[column]).ravel()
        for row, column in product(rows, columns)
        if table is None or (row in table.index and table.loc[row, column] != "hidden")
    ]


PINNED_CELLS = np.array([[1, 40], [48, 50], [33, 60]])


def test_baseline_with_each_count_masked_alone_determines_a_small_cell():
    assert find_solved_cells(PINNED_CELLS, list_published_sums(PINNED_CELLS, None)) == [0]


def test_baseline_determines_no_small_cell():
    rng = np.random.default_rng(0)
    tables = [rng.choice([0, 1, 2, 9, 10, 13, 18, 22, 48], (4, 2)) for _ in range(15)]
    for cells in [PINNED_CELLS, *(np.vstack([table, [33, 62]]) for table in tables)]:
        table = format_group_traits(*build_patients(cells), MASK)
        assert "<11" not in table.to_string()
        assert find_solved_cells(cells, list_published_sums(cells, table)) == []


def test_baseline_matches_pandas_without_mask():
    rng = np.random.default_rng(0)
    values = pd.DataFrame({"age": rng.normal(60, 9, 200), "female": rng.integers(2, size=200)})
    is_case = pd.Series(np.arange(200) < 80)
    groups = pd.DataFrame({"cases": is_case, "controls": ~is_case})
    table = format_group_traits(values.assign(visits=1), groups, Mask(active=False))
    cases, controls = values[is_case], values[~is_case]
    difference = (cases.mean() - controls.mean()) / np.sqrt((cases.var() + controls.var()) / 2)
    assert list(table.index) == ["patients", "age, years", "female"]
    assert table.loc["age, years", "cases"] == f"{cases.age.mean():.1f} ± {cases.age.std():.1f}"
    assert (
        table.loc["female", "controls"] == f"{controls.female.sum()} ({controls.female.mean():.1%})"
    )
    assert table.loc["age, years", "standardized difference"] == f"{difference['age']:.2f}"


@pytest.mark.parametrize(
    ("rare_counts", "expected"),
    [([4], ["level 0", "level 1 or rarer values"]),
     ([4, 9], ["level 0", "level 1", "rarer values"])],
)  # fmt: skip
def test_pooled_level_names_the_common_level_that_it_includes(rare_counts, expected):
    values, groups = build_patients(np.array([[305, 285, *rare_counts]]).T)
    titles = format_group_traits(values, groups, MASK).index[1:]
    assert titles.str.removeprefix("trait: ").tolist() == expected


@pytest.mark.parametrize(
    ("stable_count", "control_count", "expected"),
    [(2, 3, "uninformative"), (4, 2, "uninformative"), (4, 1, "also find 1 of 4"),
     (2, 0, "2 are stable.*“b”.$"), (0, 3, "none is stable over resampled patients.$")],
)  # fmt: skip
def test_summary_calls_no_phenotype_stable_if_control_fails(stable_count, control_count, expected):
    ranks = pd.Series(range(4))
    text = summarize_phenotypes(pd.Series([*"abcd"]), ranks < stable_count, ranks < control_count)
    assert re.search(expected, text)
    assert (" stable" in text) == (expected != "uninformative")


def test_member_traits_hide_rare_names_small_complements_and_means_of_few():
    values = pd.DataFrame({"language": ["rare"] * 3 + ["a"] * 37 + ["b"] * 60})
    values["weight"] = [*range(60, 65), *[np.nan] * 95]
    members = pd.DataFrame({"most": np.arange(100) > 4, "half": np.arange(100) % 2 == 0})
    table = format_member_traits(values, members, MASK)
    assert "language: rare" not in table
    assert table["language: a or rarer values"]["all patients"] == "37-43%"
    assert table["patients"].tolist() == ["≈100", "hidden", "≈50 (47-53%)"]
    assert set(table["weight"]) == {"hidden"}


@pytest.mark.parametrize(
    ("cells", "is_shown"),
    [((50, 20, 90, 30), True), ((50, 3, 90, 30), False), ((50, 45, 90, 30), False),
     ((50, 20, 90, 10), False), ((50, 20, 90, 89), False)],
)  # fmt: skip
def test_association_is_withheld_if_any_of_its_four_cells_is_small(cells, is_shown):
    row = dict(zip(["members", "member_events", "others", "other_events"], cells, strict=True))
    row |= {"unadjusted": 1.3, "estimate": 1.25, "lower": 0.9, "upper": 1.75, "note": ""}
    row |= {"phenotype": 4, "measure": "odds ratio", "p_value": 0.2, "q_value": 0.3}
    rows = select_reportable_associations(pd.DataFrame([row]), pd.Series({4: "gout"}), MASK)
    expected = ["≈20 (35-46%)", "1.25 (0.90 to 1.75)"] if is_shown else ["", ""]
    assert format_associations(rows, MASK).loc["gout"].tolist()[:3] == ["≈50", *expected]
    assert "unadjusted" not in rows


@pytest.mark.parametrize("seed", range(5))
def test_risk_groups_have_enough_of_both_labels(seed):
    rng = np.random.default_rng(seed)
    probabilities = rng.beta(1, 5, 400)
    predictions = pd.DataFrame(
        {"probability": probabilities, "label": rng.binomial(1, probabilities)}
    )
    groups = group_by_risk(predictions, Mask(active=False))
    assert len(groups) > 1
    assert min(groups["events"].min(), (groups["patients"] - groups["events"]).min()) >= 11
    assert groups[["patients", "events"]].sum().tolist() == [400, predictions["label"].sum()]
