"""The kernels' memory layout: rows that are aligned and padded with zeros to whole SIMD vectors."""

from math import prod

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike

from phenokin.phenotyping.backends.base import round_up_rank

CACHE_LINE_BYTES = 64


def allocate_padded(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Return zeros with the last axis padded, aligned so that no load spans two cache lines."""
    shape = (*shape[:-1], round_up_rank(shape[-1]))
    n_bytes = prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(n_bytes + CACHE_LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % CACHE_LINE_BYTES
    return buffer[start : start + n_bytes].view(dtype).reshape(shape)


def get_padded_view(factor: np.ndarray) -> np.ndarray:
    """Return ``padded``, given the view ``padded[:, :rank]`` of an ``allocate_padded`` array."""
    width = round_up_rank(factor.shape[1])
    strides = (width * factor.itemsize, factor.itemsize)
    if factor.size and factor.strides != strides:  # The kernels do not check bounds.
        raise ValueError(
            f"factor must come from Backend.allocate, with strides {strides}, not {factor.strides}."
        )
    return as_strided(factor, (len(factor), width), strides)
