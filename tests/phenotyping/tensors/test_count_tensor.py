import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import sparse
from sklearn.model_selection import train_test_split

from phenokin import CountTensor, InputError

dense_counts = arrays(
    int, array_shapes(min_dims=2, max_dims=4, max_side=4), elements=st.integers(0, 2)
)


@given(dense_counts, st.data())
def test_getitem_equals_numpy(dense, data):
    rows = data.draw(st.lists(st.integers(0, len(dense) - 1)))
    selected = CountTensor(dense)[rows]
    assert selected.shape == dense[rows].shape
    assert np.array_equal(selected.counts.toarray(), dense[rows])
    assert selected.patient_ids.tolist() == rows


@given(dense_counts)
def test_marginal_and_occupied_equal_numpy(dense):
    tensor = CountTensor(dense)
    others = tuple(range(2, dense.ndim))
    assert np.array_equal(tensor.marginal("diagnosis").toarray(), dense.sum(axis=others))
    occupied, used = tensor.occupied()
    assert [list(u) for u in used] == [list(np.unique(c)) for c in np.nonzero(dense)]
    assert np.array_equal(occupied.counts.toarray(), dense[np.ix_(*used)])


def test_duplicate_cells_are_summed_without_overflow_or_input_change():
    counts = sparse.coo_array((np.array([200, 200], np.uint8), ([0, 0], [1, 1], [0, 0])), (1, 2, 1))
    assert CountTensor(counts).to_frame().to_numpy().tolist() == [[0, "1", "0", 400]]
    assert counts.data.tolist() == [200, 200]


def test_train_test_split_keeps_patient_ids():
    tensor = CountTensor(np.arange(1, 7).reshape(6, 1, 1), pd.Index(list("123456")))
    for part in train_test_split(tensor, random_state=0):
        frame = part.to_frame()
        assert frame["patient_id"].astype(int).tolist() == frame["count"].tolist()


def test_hash_is_unchanged_by_use():
    tensor = CountTensor(np.ones((3, 2, 2)))
    before = joblib.hash(tensor)
    tensor[[1]], tensor.marginal("medication"), tensor.counts.sum_duplicates(), tensor.occupied()
    assert joblib.hash(tensor) == before


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        (np.array([[[1, -2]]]), r"\(0, 0, 1\) is negative: -2"),
        (np.array([[[1, np.nan]]]), "missing"),
        (np.array([[[1, np.inf]]]), "infinite"),
        (np.array([[[1, None]]]), "missing"),
        (np.ma.masked_equal([[[1, 9]]], 9), "masked"),
        (np.array([[["a"]]]), "numbers"),
        (np.array([[[1e12]]]), "limit"),
        (np.ones(3), "mode of codes"),
        (sparse.coo_array((2, 2**40, 2)), "up to"),
    ],
)
def test_count_validation(counts, message):
    with pytest.raises(InputError, match=message):
        CountTensor(counts)


def test_label_validation():
    with pytest.raises(InputError, match="shape"):
        CountTensor(np.ones((2, 2)), pd.Index(["a"]))
    with pytest.raises(InputError, match="'x' is on its axis twice"):
        CountTensor(np.ones((2, 2)), axes={"drug": pd.Series(["a", "b"], ["x", "x"])})
