"""Matching a tensor's codes to the axes of a fitted model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from phenokin.errors import InputError
from phenokin.phenotyping.tensors.count_tensor import (
    COUPLED_MODES,
    CountTensor,
    factorize_combinations,
)
from phenokin.records.code_encodings import validate_diagnosis_encoding, validate_drug_encoding


def align_tensor(counts: Any, axes: Mapping[str, pd.Series]) -> tuple[CountTensor, pd.DataFrame]:
    """Return the counts on ``axes``, and a table of the orders of each code that they lack.

    A ``CountTensor`` is matched by mode name and code. An array is matched by index. Of the coupled
    matrices, the result has those that are in both ``counts`` and ``axes``.
    """
    if not isinstance(counts, CountTensor):
        counts = _label_array(counts, axes)
    tensor_axes = {
        mode: names
        for mode, names in axes.items()
        if mode in counts.axes or mode not in COUPLED_MODES.values()
    }
    tensor, unseen = _align_cells(counts, tensor_axes)
    if not counts.coupled:
        return tensor, unseen
    coupled, tables = {}, [unseen]
    for mode, matrix in counts.coupled.items():
        aligned, unseen = _align_cells(matrix, {mode: axes.get(mode, matrix.axes[mode].iloc[:0])})
        tables.append(unseen)
        if mode in axes:
            coupled[mode] = aligned
    return tensor.with_coupled(coupled), pd.concat(tables, ignore_index=True)


def _label_array(counts: Any, axes: Mapping[str, pd.Series]) -> CountTensor:
    """Return an array as a tensor on ``axes``. It cannot hold their coupled modes."""
    tensor = CountTensor(counts)
    modes = list(axes)
    while len(modes) >= tensor.ndim and modes[-1] in COUPLED_MODES.values():
        modes.pop()
    sizes = tuple(len(axes[mode]) for mode in modes)
    if tensor.shape[1:] != sizes:
        raise InputError(
            f"The model's code modes have sizes {sizes}, and the array's {tensor.shape[1:]}. "
            "Pass a CountTensor to have its codes matched by name."
        )
    tensor.axes = {mode: axes[mode] for mode in modes}
    return tensor


def _align_cells(
    counts: CountTensor, axes: Mapping[str, pd.Series]
) -> tuple[CountTensor, pd.DataFrame]:
    """Align a tensor's own cells, without regard to its coupled matrices."""
    if set(counts.axes) != set(axes):
        raise InputError(f"The model has the modes {list(axes)}, and the data {list(counts.axes)}.")
    unseen = pd.DataFrame({"mode": [], "code": [], "name": []}, dtype=str).assign(orders=0)
    if list(counts.axes) == list(axes) and all(
        names.index.equals(counts.axes[mode].index) for mode, names in axes.items()
    ):
        return counts, unseen

    matrix, columns = counts.matrix, counts.occurring()
    totals, coords, tables = matrix.sum(axis=0)[columns], [], []
    for mode, names in axes.items():
        source_names = counts.axes[mode]
        indices = counts.combinations[columns, list(counts.axes).index(mode)]
        new_indices = find_axis_indices(source_names.index, names.index)
        coords.append(new_indices[indices])
        orders = np.bincount(indices, totals, len(source_names)).astype(matrix.dtype)
        table = pd.DataFrame(
            {"mode": mode, "code": source_names.index, "name": source_names.to_numpy()}
        )
        tables.append(table.assign(orders=orders)[(new_indices < 0) & (orders > 0)])
    is_known = np.min(coords, axis=0) >= 0
    combinations, new_columns = factorize_combinations(
        [indices[is_known] for indices in coords], [len(names) for names in axes.values()]
    )
    known_columns = columns[is_known].astype(np.int32)
    column_map = sparse.csr_array(
        (
            np.ones(len(new_columns), matrix.dtype),
            (known_columns, new_columns),
        ),
        shape=(matrix.shape[1], len(combinations)),
    )
    matrix = matrix @ column_map
    matrix.sort_indices()
    unseen = pd.concat(tables).sort_values("orders", ascending=False, kind="stable")
    aligned = CountTensor._from_matrix(
        matrix,
        combinations,
        counts.patient_ids,
        axes,
        settings=counts.settings,
        indications=counts.indications,
    )
    return aligned, unseen.reset_index(drop=True)


def validate_encoding(counts: Any, axes: Mapping[str, pd.Series]) -> None:
    """Raise InputError if diagnoses or medications are encoded differently from ``axes``.

    The cells cannot be regrouped exactly, since a pair counts once a visit after grouping.
    """
    if not isinstance(counts, CountTensor):
        return
    for index, (mode, names) in enumerate(counts.axes.items()):
        is_unknown = find_axis_indices(names.index, axes[mode].index) < 0
        if not is_unknown.any():
            continue
        orders = np.bincount(counts.combinations[:, index], counts.matrix.sum(axis=0), len(names))
        if mode == "diagnosis":
            validate_diagnosis_encoding(names.index, orders, is_unknown, axes[mode].index)
        elif mode == "medication":
            validate_drug_encoding(names, orders, is_unknown, axes[mode])


def find_axis_indices(codes: pd.Index, axis: pd.Index) -> np.ndarray:
    """Return each code's index on ``axis``, or -1. Without an exact match, case is ignored."""
    indices = axis.get_indexer(codes)
    casefolded = {str(code).casefold(): index for index, code in enumerate(axis)}
    for missing in np.flatnonzero(indices < 0):
        indices[missing] = casefolded.get(str(codes[missing]).casefold(), -1)
    return indices
