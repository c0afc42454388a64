"""Assembling a count tensor from the cells of one batch of patients at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from phenokin._utils.memory import validate_memory
from phenokin._utils.spill import SpillList
from phenokin.phenotyping.tensors.count_tensor import CountTensor, factorize_combinations

_BYTES_PER_CELL = 12


class TensorAssembler:
    """Collects cells, and builds their tensor with no second copy of it in memory.

    Parameters
    ----------
    patient_ids : Index
    axes : dict of str to Series
        As in `CountTensor`. The tensor keeps only the codes that occur.
    """

    def __init__(self, patient_ids: pd.Index, axes: Mapping[str, pd.Series]) -> None:
        self._patient_ids, self._axes = patient_ids, axes
        self._sizes = [len(names) for names in axes.values()]
        self._parts = SpillList[tuple[np.ndarray, np.ndarray, sparse.csr_array]]()
        self._cell_counts = np.zeros(len(patient_ids), np.int64)
        self._keys = np.zeros(0, np.int64)  # of the combinations that occur, sorted
        self._is_integral = True

    def add_cells(
        self, patients: np.ndarray, codes: Sequence[np.ndarray], counts: np.ndarray
    ) -> None:
        """Add all the cells of some patients. Repeated cells are summed."""
        if not (is_nonzero := counts > 0).all():
            patients, counts, *codes = (x[is_nonzero] for x in (patients, counts, *codes))
        if not len(patients):
            return
        combinations, columns = factorize_combinations(codes, self._sizes)
        keys = np.ravel_multi_index(tuple(combinations.T), self._sizes)
        first = patients.min()
        matrix = sparse.csr_array((counts, (patients - first, columns)))
        cell_counts = np.diff(matrix.indptr)
        rows = np.flatnonzero(cell_counts)
        self._cell_counts[first + rows] = cell_counts[rows]
        self._keys = np.union1d(self._keys, keys)
        self._is_integral &= counts.dtype.kind != "f" or bool((counts == np.floor(counts)).all())
        cell_count = int(self._cell_counts.sum())
        validate_memory(
            cell_count * _BYTES_PER_CELL,
            f"A tensor of {cell_count:,} or more non-zero cells",
            "Use a cohort, coarser groups or more memory.",
        )
        self._parts.append((first + rows, keys, matrix[rows]))

    def build_tensor[Tensor: CountTensor](
        self, tensor_class: type[Tensor], **arguments: Any
    ) -> Tensor:
        """Return the tensor. `arguments` are keywords of `CountTensor`."""
        indptr = np.append(0, np.cumsum(self._cell_counts))
        values = np.empty(indptr[-1], np.int64 if self._is_integral else np.float64)
        columns = np.empty(indptr[-1], np.int32)
        for patients, keys, matrix in self._parts:
            offsets = np.repeat(indptr[patients] - matrix.indptr[:-1], np.diff(matrix.indptr))
            cells = offsets + np.arange(matrix.nnz)
            values[cells] = matrix.data
            columns[cells] = np.searchsorted(self._keys, keys)[matrix.indices]
        modes = [
            np.unique(codes, return_inverse=True)
            for codes in np.unravel_index(self._keys, [max(size, 1) for size in self._sizes])
        ]
        axes = {
            mode: names.iloc[used]
            for (mode, names), (used, _) in zip(self._axes.items(), modes, strict=True)
        }
        combinations = np.column_stack([codes for _, codes in modes]).astype(np.int32)
        indptr = indptr.astype(sparse.get_index_dtype(maxval=len(values)))
        matrix = sparse.csr_array((values, columns, indptr), (len(indptr) - 1, len(combinations)))
        return tensor_class._from_matrix(matrix, combinations, self._patient_ids, axes, **arguments)
