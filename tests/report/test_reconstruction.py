"""An outsider's attempt to solve for the hidden cells of a confusion matrix.

The outsider is given each class's exact size, which a release only approximates, and keeps every
matrix for which a chapter would publish the same scores and the same figure.
"""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from phenokin.report.masking import Mask
from phenokin.report.similarity import plot_confusion_matrix, score_confusion

MATRICES = [
    np.array([[36, 3, 4], [2, 41, 5], [6, 3, 29]]),
    np.array([[48, 43, 1], [0, 30, 0], [14, 0, 25]]),  # Each cell is at the end of its interval.
    np.array([[48, 48, 1], [0, 30, 0], [14, 0, 25]]),  # The largest cell is tied.
    np.array([[52, 10], [1, 48]]),
    np.array([[7, 1], [2, 10]]),  # The smallest test set that a chapter accepts.
    np.array([[990, 1], [12, 400]]),
]


def compute_scores(matrices):
    """Return accuracy, macro recall, precision and F1 of each matrix, without the library."""
    correct = np.diagonal(matrices, axis1=1, axis2=2)
    actual, predicted = matrices.sum(axis=2), matrices.sum(axis=1)
    macro = [correct / actual, correct / predicted.clip(1e-9), 2 * correct / (actual + predicted)]
    return np.column_stack([correct.sum(axis=1) / actual.sum(axis=1), *np.mean(macro, axis=2)])


def enumerate_rows(row):
    """Return the rows with the same total and zeros whose cells lie in the published intervals."""
    mask, largest = Mask(active=True), np.argmax(row)
    bounds = [mask.get_bounds(count) for count in np.delete(row, largest)]
    others = product(*(range(int(low), int(high) + 1) for low, high in bounds))
    rows = [np.insert(cells, largest, sum(row) - sum(cells)) for cells in others]
    return [candidate for candidate in rows if candidate[largest] > 0]


def get_release(matrix, mask):
    """Return everything that the prediction chapter publishes of one matrix."""
    axes = plot_confusion_matrix(pd.DataFrame(matrix), mask, Figure().subplots())
    colors = axes.images[0].get_array().filled(-1).tolist()
    scores = score_confusion(matrix, mask)["masked_value"].tolist()
    return scores, [text.get_text() for text in axes.texts], colors


def find_solved_cells(matrix, publish_scores):
    """Return the hidden cells on which all matrices with the same published scores agree."""
    candidates = np.array(list(product(*map(enumerate_rows, matrix))))
    published = publish_scores(matrix[None])
    consistent = candidates[np.isclose(publish_scores(candidates), published, 0, 1e-12).all(axis=1)]
    is_solved = (consistent == matrix).all(axis=0)
    return np.argwhere(is_solved & (matrix > 0) & (matrix < 11)).tolist()


@pytest.mark.parametrize("matrix", MATRICES)
def test_reconstruction_finds_two_values_for_every_hidden_cell(matrix):
    mask = Mask(active=True, sample_size=matrix.sum())
    release = get_release(matrix, mask)
    for row, column in np.argwhere((matrix > 0) & (matrix < 11)):
        candidates = [
            np.vstack([matrix[:row], candidate, matrix[row + 1 :]])
            for candidate in enumerate_rows(matrix[row])
            if candidate[column] != matrix[row, column]
        ]
        # The nearest first, since each comparison draws a figure.
        candidates.sort(key=lambda candidate: np.abs(candidate - matrix).sum())
        assert any(get_release(candidate, mask) == release for candidate in candidates)


@pytest.mark.parametrize("matrix", MATRICES[1:])
def test_reconstruction_solves_every_hidden_cell_from_unrounded_scores(matrix):
    hidden = np.argwhere((matrix > 0) & (matrix < 11)).tolist()
    assert find_solved_cells(matrix, compute_scores) == hidden


def test_reconstruction_solves_cells_from_scores_that_are_only_rounded():
    matrices = np.random.default_rng(0).multinomial([60, 50], [[0.9, 0.1], [0.1, 0.9]], (10, 2))
    assert any(
        find_solved_cells(matrix, lambda stack: compute_scores(stack).round(2))
        for matrix in matrices
    )


def test_estimates_leave_two_values_for_a_hidden_cell_in_every_row_of_three():
    rows = np.array([row for row in product(range(25), repeat=3) if 8 <= sum(row) <= 32])
    # A row with one non-zero cell is its class's size, which the outsider is given.
    rows = rows[np.count_nonzero(rows, axis=1) > 1]
    estimates = Mask(active=True).estimate_cells(rows).round(6)
    groups = pd.DataFrame(rows).groupby(list(estimates.T))
    is_solved = groups.transform("nunique") == 1
    assert rows[(is_solved & (rows > 0) & (rows < 11)).any(axis=1)].tolist() == []


def test_masked_scores_are_near_the_exact_ones():
    rng = np.random.default_rng(0)
    for size, accuracy in product([20, 45, 500], [0.4, 0.8, 0.97]):
        shares = np.where(np.eye(3), accuracy, (1 - accuracy) / 2)
        matrix = rng.multinomial(size, shares)
        mask = Mask(active=True, sample_size=3 * size)
        scores = score_confusion(matrix, mask).iloc[:4]
        np.testing.assert_allclose(scores["value"], compute_scores(matrix[None])[0])
        error = (scores["masked_value"] - scores["value"]).abs()
        assert error.max() <= 5 / size + mask.score_step / 2
