"""A set of fitted components on a tensor's axes: the phenotypes, or the background and the tail."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from phenokin.phenotyping.backends.base import sum_columns, sum_patient_columns
from phenokin.phenotyping.labels import build_labels
from phenokin.phenotyping.solvers.problem import normalize_columns
from phenokin.phenotyping.summary import build_definitions, summarize_phenotypes
from phenokin.phenotyping.tensors.count_tensor import CountTensor
from phenokin.phenotyping.tensors.stacking import select_listable_factors


@dataclass(eq=False, repr=False)
class Components:
    """Components under the attribute names that ``Limestone`` gives its phenotypes."""

    weights_: np.ndarray
    code_factors_: dict[str, np.ndarray]
    coupled_weights_: dict[str, np.ndarray]
    coupled_scales_: dict[str, float]
    summary_: pd.DataFrame
    phenotypes_: pd.DataFrame


def expand_factors(
    solution: Sequence[np.ndarray],
    columns: np.ndarray,
    n_columns: int,
    tensor: CountTensor,
    indices: Sequence[np.ndarray],
) -> list[np.ndarray]:
    """Return ``columns`` of the solver's factors, normalized, with all of the tensor's rows.

    ``solution`` has the rows ``indices`` of each mode. Uniform columns pad to ``n_columns``.
    """
    factors, sizes = [], [len(tensor), *map(len, tensor.all_axes.values())]
    for mode, (values, rows, size) in enumerate(zip(solution, indices, sizes, strict=True)):
        factor = np.zeros((size, n_columns))
        factor[rows, : len(columns)] = values.take(columns, axis=1)
        factor[rows, len(columns) :] = 1
        normalize_columns(factor, sum_patient_columns if mode == 0 else sum_columns)
        factors.append(factor)
    return factors


def describe_components(
    solution: Sequence[np.ndarray],
    columns: np.ndarray,
    factors: Sequence[np.ndarray],
    tensor: CountTensor,
    scales: dict[str, float],
    threshold: float,
) -> Components:
    """Weigh and summarize ``factors``, which ``expand_factors`` made from ``columns``."""
    padding = (0, factors[0].shape[1] - len(columns))
    weights, axes = sum_patient_columns(solution[0]), tensor.all_axes
    padded_weights = np.pad(weights[columns], padding)
    components = Components(
        weights_=padded_weights,
        code_factors_=dict(zip(axes, factors[1:], strict=True)),
        coupled_weights_={
            mode: np.pad((weights * sum_columns(factor))[columns] / scale, padding)
            for (mode, scale), factor in zip(scales.items(), solution[tensor.ndim :], strict=True)
        },
        coupled_scales_=scales,
        summary_=summarize_phenotypes(factors[: tensor.ndim], padded_weights, tensor, threshold),
        phenotypes_=pd.DataFrame(),
    )
    listable = list(select_listable_factors(components).values())
    components.phenotypes_ = build_definitions(listable, padded_weights, axes, threshold)
    if tensor.coupled:
        components.summary_["label"] = build_labels(components.phenotypes_)
    return components
