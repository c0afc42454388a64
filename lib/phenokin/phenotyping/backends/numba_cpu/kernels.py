"""The compiled passes over the nonzero cells. ``Backend`` defines what each one computes.

A kernel with a ``block_range`` of (first, stop) processes those blocks of patients, and writes only
to their rows and their ``block_sums``, so threads need no locks.
"""

from typing import NamedTuple

import numpy as np

from phenokin.phenotyping.backends.numba_cpu.compilation import compile_inline, compile_kernel
from phenokin.phenotyping.backends.numba_cpu.simd import (
    full_like_row,
    load_row,
    max_row,
    maximum,
    minimum,
    store_row,
    sum_row,
    zero_below,
)

Array = np.ndarray
StaticLength = tuple[int, ...]  # A tuple's length is part of its type, so a compile-time constant.
unsigned = np.uintp  # For an unsigned index, numba omits its check for negative values.


class Cells(NamedTuple):
    """``SparseCells`` in blocks: block b has the patients ``block_bounds[b:b + 2]``."""

    block_bounds: Array
    indptr: Array
    code_indices: Array
    counts: Array
    modes: StaticLength


class PaddedFactors(NamedTuple):
    """``Factors`` with their padding; ``width`` has one element per SIMD vector in a row."""

    patients: Array
    codes: Array
    width: StaticLength


class PatientUpdate(NamedTuple):
    """The outputs of ``update_patients``. A ``phi`` with no rows is not written."""

    patients: Array
    phi: Array
    violations: Array  # (n_blocks, n_steps)


@compile_kernel
def update_patients(
    block_range: tuple[int, int],
    cells: Cells,
    factors: PaddedFactors,
    tol: float,
    min_rate: float,
    underflow_threshold: float,
    products: Array,
    out: PatientUpdate,
) -> None:
    """Apply all multiplicative updates to each patient's row while its cells are in the CPU cache.

    ``products`` is this thread's scratch array, of shape (max_row_nnz, padded rank).
    """
    block_bounds, indptr, code_indices, counts, modes = cells
    patients, codes, width = factors
    patients_out, phi_out, violations = out
    zero = full_like_row(load_row(codes, 0, width), 0)
    one = full_like_row(zero, 1)
    for block in range(block_range[0], block_range[1]):
        for patient in range(block_bounds[block], block_bounds[block + 1]):
            start, stop = indptr[unsigned(patient)], indptr[unsigned(patient + 1)]
            for cell in range(start, stop):
                product = one
                for mode in range(len(modes)):
                    product = product * load_row(codes, code_indices[unsigned(cell), mode], width)
                store_row(products, cell - start, product)
            row, phi = load_row(patients, patient, width), zero
            for step in range(violations.shape[1]):
                phi = zero
                for cell in range(start, stop):
                    product = load_row(products, cell - start, width)
                    rate = sum_row(row * product)
                    ratio = counts[unsigned(cell)] / (rate if rate > min_rate else min_rate)
                    phi = phi + product * full_like_row(zero, ratio)
                residual = minimum(row, one - phi)
                violation = max_row(maximum(residual, zero - residual))
                row = zero_below(row * phi, full_like_row(zero, underflow_threshold))
                if violation > violations[block, step]:
                    violations[block, step] = violation
                if violation < tol:
                    break
            store_row(patients_out, patient, row)
            if len(phi_out):
                store_row(phi_out, patient, phi)


@compile_kernel
def accumulate_code_phi(
    block_range: tuple[int, int],
    cells: Cells,
    factors: PaddedFactors,
    mode_order: StaticLength,
    first_code: int,
    min_rate: float,
    block_sums: Array,
    rates: Array,
) -> None:
    """Add Phi of the mode ``mode_order[0]`` to ``block_sums``, and write each cell's rate.

    That mode's codes begin at row ``first_code``, and ``mode_order[1:]`` are the other modes.
    """
    block_bounds, indptr, code_indices, counts, _ = cells
    patients, codes, width = factors
    for block in range(block_range[0], block_range[1]):
        offset = block * block_sums.shape[1] - first_code
        for patient in range(block_bounds[block], block_bounds[block + 1]):
            row = load_row(patients, patient, width)
            for cell in range(indptr[unsigned(patient)], indptr[unsigned(patient + 1)]):
                product = row
                for n in range(1, len(mode_order)):
                    other_code = code_indices[unsigned(cell), unsigned(mode_order[n])]
                    product = product * load_row(codes, other_code, width)
                code = code_indices[unsigned(cell), unsigned(mode_order[0])]
                rate = sum_row(product * load_row(codes, code, width))
                rate = rates[unsigned(cell)] = rate if rate > min_rate else min_rate
                phi = load_row(block_sums, offset + code, width)
                ratio = full_like_row(row, counts[unsigned(cell)] / rate)
                store_row(block_sums, offset + code, phi + product * ratio)


@compile_kernel
def run_em_step(
    block_range: tuple[int, int],
    cells: Cells,
    factors: PaddedFactors,
    pseudocounts: Array,
    previous: Array,
    momentum: float,
    min_rate: float,
    block_sums: Array,
) -> None:
    """Replace the patient factor by its expected counts, and add the codes' to ``block_sums``.

    ``pseudocounts`` has one row. A ``previous`` with no rows disables momentum.
    """
    block_bounds, indptr, code_indices, counts, modes = cells
    patients, codes, width = factors
    pseudocount_row = load_row(pseudocounts, 0, width)
    zero = full_like_row(pseudocount_row, 0)
    high, low = full_like_row(zero, 1 + momentum), full_like_row(zero, 1 - momentum)
    for block in range(block_range[0], block_range[1]):
        offset = block * block_sums.shape[1]
        for patient in range(block_bounds[block], block_bounds[block + 1]):
            row, new = load_row(patients, patient, width), pseudocount_row
            for cell in range(indptr[unsigned(patient)], indptr[unsigned(patient + 1)]):
                shares = row
                for mode in range(len(modes)):
                    shares = shares * load_row(codes, code_indices[unsigned(cell), mode], width)
                rate = sum_row(shares)
                rate = rate if rate > min_rate else min_rate
                ratio = full_like_row(zero, counts[unsigned(cell)] / rate)
                new = new + shares * ratio
                for mode in range(len(modes)):
                    index = offset + code_indices[unsigned(cell), mode]
                    total = load_row(block_sums, index, width)
                    store_row(block_sums, index, total + shares * ratio)
            if len(previous):
                old = load_row(previous, patient, width)
                store_row(previous, patient, new)
                # A bounded rational approximation of (new / old) ** momentum, cheaper than pow.
                numerator = new * (high * new + low * old)
                moved = numerator / (low * new + high * old + full_like_row(zero, min_rate))
                new = moved * full_like_row(zero, sum_row(new) / (sum_row(moved) + min_rate))
            store_row(patients, patient, new)


@compile_inline
def _gather_above_threshold(row: Array, threshold: float, indices: Array, values: Array) -> int:
    """Write the indices and values of the entries above ``threshold``, and return their count."""
    count = 0
    for index in range(len(row)):
        indices[unsigned(count)], values[unsigned(count)] = index, row[index]
        count += row[index] > threshold
    return count


@compile_inline
def _add_overlaps(count: int, indices: Array, values: Array, sign: int, overlaps: Array) -> None:
    """Add ``sign`` times the overlap of each pair among the first ``count`` values."""
    for i in range(1, count):
        for j in range(i):
            a, b = values[i], values[j]
            overlap = a * np.log((a + b) / a) + b * np.log((a + b) / b)
            overlaps[indices[j], indices[i]] += sign * overlap


@compile_kernel
def accumulate_overlaps(
    cells: Cells,
    patients: Array,
    codes: Array,
    code_counts: Array,
    min_count: float,
    scratch: tuple[Array, Array],
    overlaps: Array,
    shared_patients: Array,
) -> None:
    """Fill the upper triangles of ``overlaps`` and ``shared_patients``, both (rank, rank).

    The diagonal of ``shared_patients`` counts each component's own patients. ``scratch`` is an
    index array and a value array, each of shape (2, padded rank).
    """
    _, indptr, code_indices, counts, _ = cells
    # The components above min_count in the current row, and in the current cell.
    active, loadings = scratch[0][0], scratch[1][0]
    cell_active, shares = scratch[0][1], scratch[1][1]
    for code in range(len(code_counts)):
        n_active = _gather_above_threshold(code_counts[code], min_count, active, loadings)
        _add_overlaps(n_active, active, loadings, 1, overlaps)
    for patient in range(len(patients)):
        n_active = _gather_above_threshold(patients[patient], min_count, active, loadings)
        _add_overlaps(n_active, active, loadings, 1, overlaps)
        for i in range(n_active):
            membership = min(loadings[i], 1.0)
            shared_patients[active[i], active[i]] += membership
            for j in range(i):
                shared_patients[active[j], active[i]] += membership * min(loadings[j], 1.0)
        for cell in range(unsigned(indptr[patient]), unsigned(indptr[patient + 1])):
            rate = 0.0
            for k in range(n_active):
                share = loadings[k]
                for mode in range(code_indices.shape[1]):
                    share *= codes[unsigned(code_indices[cell, mode]), active[k]]
                shares[k] = share
                rate += share
            n_cell_active, ratio = 0, counts[cell] / rate
            for k in range(n_active):
                share = shares[k] * ratio
                cell_active[unsigned(n_cell_active)] = active[k]
                shares[unsigned(n_cell_active)] = share
                n_cell_active += share > min_count
            _add_overlaps(n_cell_active, cell_active, shares, -1, overlaps)
