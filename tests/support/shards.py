"""Splitting a tensor into shards, and comparing a fit on them with an ordinary fit."""

from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import sparse

from phenokin.phenotyping.estimators.limestone import Limestone
from phenokin.phenotyping.tensors.alignment import align_tensor
from phenokin.phenotyping.tensors.count_tensor import CountTensor


def label_counts(counts: sparse.coo_array) -> CountTensor:
    """Return ``counts`` with patient ids and sorted codes, less the codes that do not occur."""
    modes = ["diagnosis", "medication"][: counts.ndim - 1]
    axes = {}
    for mode, size in zip(modes, counts.shape[1:], strict=True):
        codes = [f"{mode[0]}{index:04}" for index in range(size)]
        axes[mode] = pd.Series([f"Name of {code}" for code in codes], codes)
    patient_ids = pd.Index([f"patient-{row}" for row in range(counts.shape[0])])
    return drop_unused_codes(CountTensor(counts, patient_ids, axes))


def drop_unused_codes(tensor: CountTensor) -> CountTensor:
    """Return the tensor on the codes that occur, as ``count_tensor`` would."""
    return align_tensor(tensor, tensor.occupied()[0].all_axes)[0]


def split_tensor(tensor: CountTensor, bounds: list[int]) -> list[CountTensor]:
    """Split the patients at ``bounds``. Each shard has only its own codes."""
    return [drop_unused_codes(tensor[a:b]) for a, b in pairwise([0, *bounds, len(tensor)])]


def assert_fits_match(actual: Limestone, expected: Limestone, rtol: float) -> None:
    """Compare every fitted attribute but the patient factor."""
    assert vars(actual).keys() == vars(expected).keys()
    assert actual.patient_factor_ is None
    for name, value in vars(expected).items():
        if name.endswith("_") and name != "patient_factor_":
            _assert_values_match(getattr(actual, name), value, rtol, name)


def _assert_values_match(actual: object, expected: object, rtol: float, name: str) -> None:
    if isinstance(expected, dict):
        assert isinstance(actual, dict)
        assert list(actual) == list(expected), name
        for key, value in expected.items():
            _assert_values_match(actual[key], value, rtol, f"{name}[{key}]")
    elif isinstance(expected, pd.DataFrame | pd.Series):
        frames = pd.DataFrame(actual), pd.DataFrame(expected)
        pd.testing.assert_frame_equal(*frames, rtol=rtol, atol=rtol, obj=name)
    elif isinstance(expected, np.ndarray | float):
        np.testing.assert_allclose(np.asarray(actual), expected, rtol, rtol, err_msg=name)
    else:
        assert actual == expected, name
