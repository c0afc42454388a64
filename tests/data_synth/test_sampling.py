import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from data_synth.sampling import draw_categorical_by_row, find_unique_rows


def test_draw_categorical_by_row_follows_row_weights():
    weights = np.array([[0, 1, 3, 0], [2, 0, 0, 2], [0, 0, 5, 0]])
    rows = np.tile(np.arange(3), 20_000)
    drawn = draw_categorical_by_row(np.random.default_rng(0), weights, rows)
    frequencies = pd.crosstab(rows, drawn, normalize="index").to_numpy()
    np.testing.assert_allclose(frequencies, weights / weights.sum(axis=1, keepdims=True), rtol=0.04)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 2))))
def test_find_unique_rows_equals_sorted_set(rows):
    columns = tuple(np.array(rows, dtype=int).reshape(-1, 2).T)
    assert list(zip(*find_unique_rows(columns, (5, 3)), strict=True)) == sorted(set(rows))
