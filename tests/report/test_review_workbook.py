from itertools import product

import numpy as np
import openpyxl
import pandas as pd
import pytest

import phenokin as pk
from phenokin.phenotyping.review import verdict
from phenokin.report import review_workbook

MARK_INDEX, LABEL_INDEX = 7, 8
DIAGNOSES = {"250.00": "=1+1", "007": "Müller\x07", "428": "@heart", "V58": "-"}
DRUGS = {"=A1": "+a", " b\x0b": "b", "c": "c", "d": "d", "e": "e", "1e5": "f"}


def make_tensor(seed):
    rng = np.random.default_rng(seed)
    dense = np.zeros((80, 4, 6), int)
    for phenotype, drugs in enumerate([[0, 1], [2, 3], [4], [5]]):
        dense[20 * phenotype : 20 * phenotype + 20, phenotype, drugs] = rng.poisson(
            [40, 1][: len(drugs)], (20, len(drugs))
        )
        dense[20 * phenotype : 20 * phenotype + 20, phenotype, drugs[0]] += 40 - 10 * phenotype
    axes = {"diagnosis": pd.Series(DIAGNOSES), "medication": pd.Series(DRUGS)}
    return pk.CountTensor(dense, None, axes)


@pytest.fixture(scope="module")
def model():
    return pk.Limestone(4, random_state=0).fit(make_tensor(0))


@pytest.fixture
def path(model, tmp_path):
    pk.write_review(model, tmp_path / "review.xlsx")
    return tmp_path / "review.xlsx"


def rewrite_workbook(path, change):
    """Fill in the workbook, rearrange its rows with ``change``, and save it as a new one."""
    header, *rows = map(list, openpyxl.load_workbook(path).active.values)
    marks = ["Yes", " YES\xa0", "possible ", "yes", "yes", "No", "possible", "yes", "yes", None]
    for row, mark in zip(rows, marks, strict=True):
        row[MARK_INDEX] = mark
    rows[1][LABEL_INDEX], rows[2][LABEL_INDEX] = " Diabetes", "diabetes"
    output_workbook = openpyxl.Workbook()
    for row in change(header, rows):
        output_workbook.active.append(row)
    for line in output_workbook.active:
        for cell in line:
            cell.data_type = "s" if cell.data_type == "f" else cell.data_type
    output_workbook.save(path)


@pytest.mark.parametrize(
    ("diagnoses", "drugs", "expected"),
    [
        ("yy", "yy", "yes"),
        ("yy", "yp", "yes"),
        ("y", "p", "yes"),
        ("yy", "pp", "possible"),
        ("yp", "yy", "possible"),
        ("yp", "yp", "possible"),
        ("p", "p", "possible"),
        ("yn", "yy", "no"),
        ("yy", "pn", "no"),
        ("y_", "n_", "no"),
        ("yy", "y_", "unfinished"),
        ("p_", "pp", "unfinished"),
    ],
)
def test_verdict_follows_section_4_5(diagnoses, drugs, expected):
    marks_by_letter = {"y": "yes", "p": "possible", "n": "no", "_": ""}
    modes = ["diagnosis"] * len(diagnoses) + ["medication"] * len(drugs)
    assert verdict(modes, [marks_by_letter[letter] for letter in diagnoses + drugs]) == expected


def test_verdict_counts_match_combinatorics():
    modes = ["diagnosis"] * 2 + ["medication"] * 3
    verdicts = [verdict(modes, marks) for marks in product(["yes", "possible", "no"], repeat=5)]
    assert pd.Series(verdicts).value_counts().to_dict() == {
        "no": 243 - 32,
        "possible": 28,
        "yes": 4,
    }
    with pytest.raises(pk.InputError, match="maybe"):
        verdict(["diagnosis"], ["maybe"])


def test_write_review_writes_text_cells_and_mark_choices_at_default_threshold(model, path):
    sheet = openpyxl.load_workbook(path)["review"]
    assert "f" not in {cell.data_type for row in sheet for cell in row}
    assert [cell.value for cell in sheet[2]][:6] == [
        0,
        "25.0%",
        "1 of 3",
        "diagnosis",
        "250.00",
        "=1+1",
    ]
    assert (
        sheet.max_row - 1
        == sum((factor >= 0.01).sum() for factor in model.code_factors_.values())
        == 10
    )
    assert len(model.phenotypes_) == 8
    [validation] = sheet.data_validations.dataValidation
    assert (validation.formula1, str(validation.sqref)) == ('"yes,possible,no"', "H2:H11")
    assert set(pk.read_review(model, path).verdicts["verdict"]) == {"unfinished"}


@pytest.mark.parametrize(
    "change",
    [
        lambda header, rows: [header, *rows],
        lambda header, rows: [header, *sorted(rows, key=lambda row: row[6])],
        lambda header, rows: [
            [],
            ["Dr A's review"],
            [],
            header,
            *rows[:4],
            [],
            *rows[4:],
            ["Done"],
        ],
        lambda header, rows: [[None, "own", *row[::-1]] for row in (header, *rows)],
        lambda header, rows: [[f" {name.title()} " for name in header], *rows],
        lambda header, rows: [header, *rows[:-2]],
        lambda header, rows: [
            header,
            *([428 if value == "428" else value for value in row] for row in rows),
        ],
    ],
    ids=["plain", "sorted", "title", "columns", "headings", "one left out", "code as number"],
)
def test_read_review_accepts_rearranged_workbook(model, path, change):
    rewrite_workbook(path, change)
    review = pk.read_review(model.without_patients(), str(path))
    assert review.verdicts["verdict"].tolist() == ["yes", "no", "possible", "unfinished"]
    assert review.verdicts["label"].tolist() == ["Diabetes", "", "", ""]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda header, rows: [[], header, rows[0], [*rows[1][:MARK_INDEX], "maybe"]],
            "cell H4: 'maybe' is not",
        ),
        (lambda header, rows: [header, [*rows[0][:MARK_INDEX], True]], "cell H2: 'True' is not"),
        (
            lambda header, rows: [header, *rows[1:]],
            "cell C2: phenotype 0 should have 3 rows, and has 2",
        ),
        (lambda header, rows: [header, *rows, rows[0]], "cell E12: .* has a row already, .*C2"),
        (lambda header, rows: [header, [9, *rows[0][1:]]], "cell E2: this model has no diagnosis"),
        (lambda header, rows: [[*header, "Mark"], *rows], "two columns"),
        (lambda header, rows: rows, "no rows under the headings"),
    ],
)
def test_read_review_error_names_the_cell(model, path, change, message):
    rewrite_workbook(path, change)
    with pytest.raises(pk.InputError, match=message):
        pk.read_review(model, path)


def test_read_review_rejects_workbook_of_another_model(path):
    with pytest.raises(pk.InputError, match=r"cell G3: .* another model"):
        pk.read_review(pk.Limestone(4, random_state=0).fit(make_tensor(1)), path)


def test_read_review_rejects_invalid_missing_or_oversized_file(model, path, monkeypatch):
    path.with_name("text.xlsx").write_text("yes")
    for name in ("text.xlsx", "missing.xlsx"):
        with pytest.raises(pk.InputError, match=name):
            pk.read_review(model, path.with_name(name))
    monkeypatch.setattr(review_workbook, "MAX_WORKBOOK_BYTES", 10)
    with pytest.raises(pk.InputError, match="limit"):
        pk.read_review(model, path)


def test_write_review_never_overwrites(model, path):
    rewrite_workbook(path, lambda header, rows: [header, *rows])
    before = path.read_bytes()
    for target in path, path.with_suffix(".csv"):
        with pytest.raises(pk.InputError, match=target.name):
            pk.write_review(model, target)
    assert path.read_bytes() == before


def test_review_gives_verdict_counts_and_refit_constraints(model, path, tmp_path):
    blank = pk.read_review(model, path)
    rewrite_workbook(path, lambda header, rows: [header, *rows])
    review = pk.read_review(model, path)
    table = pk.count_verdicts({"cases": review, "controls": blank})
    assert list(table) == ["no", "possible", "yes", "unfinished"]
    assert table.to_numpy().tolist() == [[1, 1, 1, 1], [0, 0, 0, 4]]

    refit = pk.Limestone(5, held=review.held, random_state=0).fit(make_tensor(0))
    assert refit.summary_["held"].tolist() == ["fixed", "restricted", "free", "free", "free"]
    assert refit.summary_["label"][0] == "Diabetes"
    drugs = refit.code_factors_["medication"]
    assert np.array_equal(drugs[:, 0], model.code_factors_["medication"][:, 0])
    assert drugs[3, 1] == 0 < 0.01 < model.code_factors_["medication"][3, 1]
    pk.save(refit, tmp_path / "refit.pkin")
    assert pk.load(tmp_path / "refit.pkin").held.equals(review.held)
    assert pk.Limestone(4, held=blank.held).fit(make_tensor(0)).n_phenotypes_ == 4
