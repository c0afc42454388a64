"""Size limits that a fit checks before it allocates its factors."""

import numpy as np
from numpy.typing import DTypeLike

from phenokin._utils.memory import validate_memory
from phenokin.errors import InputError
from phenokin.phenotyping.backends.base import round_up_rank
from phenokin.phenotyping.tensors.count_tensor import CountTensor

MAX_PHENOTYPES = 500
MAX_FIT_BYTES = 16e9


def validate_fit_memory(tensor: CountTensor, rank: int, dtype: DTypeLike) -> None:
    """Raise InputError if the factors would exceed ``MAX_FIT_BYTES`` or the memory limit."""
    # CP-APR holds three copies of the patient factor and the result a fourth. The search holds
    # more copies of the codes' factors, for its starts, but only of the codes that occur.
    n_used_codes = sum(min(size, len(tensor.combinations)) for size in tensor.shape[1:])
    n_used_codes += sum(matrix.shape[1] for matrix in tensor.coupled.values())
    n_entries = (4 * min(len(tensor), tensor.nnz) + 40 * n_used_codes) * round_up_rank(rank)
    n_bytes = n_entries * np.dtype(dtype).itemsize + 8 * sum(tensor.shape) * rank
    subject = f"{rank} phenotypes on a tensor of shape {tensor.shape}"
    advice = (
        "Use fewer phenotypes, group the codes, or fit a sample of patients and transform in "
        "batches."
    )
    if n_bytes > MAX_FIT_BYTES:
        raise InputError(
            f"{subject} need about {n_bytes / 1e9:,.0f} GB, and the limit is "
            f"{MAX_FIT_BYTES / 1e9:.0f} GB. {advice}"
        )
    validate_memory(n_bytes, subject, advice)
