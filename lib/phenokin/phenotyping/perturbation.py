"""Randomized copies of a tensor: the noise of Limestone's section 4.2.2, and two nulls."""

from collections.abc import Iterable

import numpy as np
from scipy import sparse

from phenokin.phenotyping.tensors.count_tensor import CountTensor, factorize_combinations

NOISE_MEAN = 2
_MAX_DRAWS = 100  # Only a nearly dense tensor needs more than two.


def perturb_tensor(
    tensor: CountTensor, share: float, *, subtractive: bool = False, random_state: int = 0
) -> CountTensor:
    """Add Poisson(2) noise to a random ``share`` of the cells that are not zero.

    With ``subtractive``, the noise is subtracted from half of those cells. A negative result
    becomes zero, and noise is added to a random zero cell instead.

    Examples
    --------
    >>> tensor = CountTensor(np.ones((10, 10, 10)))
    >>> round(perturb_tensor(tensor, 0.5).counts.sum() / 1000)
    2
    """
    rng = np.random.default_rng(random_state)
    cells = tensor.counts
    selected = rng.choice(tensor.nnz, round(share * tensor.nnz), replace=False)
    signs = rng.choice([-1, 1], len(selected)) if subtractive else 1
    cells.data[selected] += signs * rng.poisson(NOISE_MEAN, len(selected))
    coords = _append_random_zero_cells(
        np.array(cells.coords), tensor.shape, (cells.data < 0).sum(), rng
    )
    values = np.append(cells.data.clip(0), rng.poisson(NOISE_MEAN, coords.shape[1] - tensor.nnz))
    return _replace_cells(tensor, values, coords).with_coupled(tensor.coupled)


def permute_tensor(tensor: CountTensor, random_state: int = 0) -> CountTensor:
    """Shuffle each mode's codes among the non-zero cells, independently of the other modes.

    Each patient keeps their total and their repeated orders, and each code its number of cells,
    except where two cells coincide. No code is associated with another, or with a patient.
    Coupled matrices are permuted likewise.

    Examples
    --------
    >>> tensor = CountTensor(np.tile(np.eye(2), (50, 1, 1)))
    >>> len(tensor.combinations), len(permute_tensor(tensor).combinations)
    (2, 4)
    """
    rng = np.random.default_rng(random_state)
    cells = tensor.counts
    patients, *codes = cells.coords
    permuted = _replace_cells(tensor, cells.data, [patients, *map(rng.permutation, codes)])
    coupled = {
        mode: permute_tensor(matrix, int(rng.integers(2**31)))
        for mode, matrix in tensor.coupled.items()
    }
    return permuted.with_coupled(coupled)


def sample_rank_one_tensor(tensor: CountTensor, random_state: int = 0) -> CountTensor:
    """Sample from the rank-one model of ``tensor``: every order draws its codes independently.

    The patients' totals and the codes' frequencies are kept, up to sampling error. Coupled matrices
    are dropped.
    """
    rng = np.random.default_rng(random_state)
    totals = tensor.matrix.sum(axis=1)
    # Stochastic rounding keeps the expectation of a fractional total.
    patients = np.repeat(np.arange(len(tensor)), (totals + rng.random(len(tensor))).astype(int))
    frequencies = [tensor.marginal(mode).sum(axis=0) for mode in tensor.axes]
    codes = [rng.choice(len(f), len(patients), p=f / f.sum()) for f in frequencies]
    return _replace_cells(tensor, np.ones(len(patients), int), [patients, *codes])


def _replace_cells(
    tensor: CountTensor, values: np.ndarray, coords: Iterable[np.ndarray]
) -> CountTensor:
    counts = sparse.coo_array((values, tuple(coords)), shape=tensor.shape)
    return CountTensor(counts, tensor.patient_ids, tensor.axes, pairing=tensor.pairing)


def _append_random_zero_cells(
    coords: np.ndarray, shape: tuple[int, ...], n_new: int, rng: np.random.Generator
) -> np.ndarray:
    """Append the coordinates of ``n_new`` random other cells, or of as many as exist."""
    target_count = coords.shape[1] + n_new
    for _ in range(_MAX_DRAWS):
        if coords.shape[1] >= target_count:
            break
        drawn = np.hstack([coords, [rng.integers(size, size=2 * n_new) for size in shape]])
        _, first = np.unique(factorize_combinations(list(drawn), shape)[1], return_index=True)
        coords = drawn[:, np.sort(first)]
    return coords[:, :target_count]
