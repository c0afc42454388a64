"""The LLVM intrinsics give NumPy's results."""

import numpy as np
import pytest
from numba import njit

from phenokin.phenotyping.backends.numba_cpu import simd
from phenokin.phenotyping.backends.numba_cpu.padding import allocate_padded, get_padded_view


@njit(error_model="numpy")
def apply_intrinsics(rows, width, out):
    a, b = simd.load_row(rows, 1, width), simd.load_row(rows, 2, width)
    simd.store_row(out, 0, a)
    simd.store_row(out, 1, a + b)
    simd.store_row(out, 2, a - b)
    simd.store_row(out, 3, a * b)
    simd.store_row(out, 4, a / b)
    simd.store_row(out, 5, simd.maximum(a, b))
    simd.store_row(out, 6, simd.minimum(a, b))
    simd.store_row(out, 7, simd.zero_below(a, b))
    simd.store_row(out, 8, simd.full_like_row(a, 2.5))
    return simd.sum_row(a), simd.max_row(a)


LAYOUTS = pytest.mark.parametrize(("dtype", "n_columns"), [(np.float32, 48), (np.float64, 16)])


@LAYOUTS
def test_elementwise_intrinsics_equal_numpy_and_write_one_row(dtype, n_columns):
    rows = np.random.default_rng(0).normal(size=(3, n_columns)).astype(dtype)
    _, a, b = rows
    b[3] = a[3]  # zero_below keeps an entry that equals the threshold.
    out = np.full((10, n_columns), 7, dtype)
    apply_intrinsics(rows, simd.get_static_width(rows), out)
    expected = [a, a + b, a - b, a * b, a / b, np.maximum(a, b), np.minimum(a, b)]
    expected += [np.where(a < b, 0, a), np.full_like(a, 2.5), np.full_like(a, 7)]
    np.testing.assert_array_equal(out, np.array(expected), strict=True)


@LAYOUTS
def test_reductions_read_every_lane(dtype, n_columns):
    out = np.zeros((9, n_columns), dtype)
    for column in range(n_columns):
        rows = np.tile(-np.arange(2, n_columns + 2, dtype=dtype), (3, 1))
        rows[1, column] = -1
        actual = apply_intrinsics(rows, simd.get_static_width(rows), out)
        assert actual == (rows[1].sum(), -1)


@pytest.mark.parametrize(("rank", "width"), [(1, 32), (32, 32), (33, 64), (65, 128), (257, 384)])
def test_padded_array_is_aligned_and_recovered_from_its_view(rank, width):
    padded = allocate_padded((3, rank), np.float32)
    assert padded.shape == (3, width) and width % simd.SIMD_WIDTH == 0
    assert padded.ctypes.data % 64 == 0 and not padded.any()
    get_padded_view(padded[:, :rank])[:] = 1
    assert padded.all()
