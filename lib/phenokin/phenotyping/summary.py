"""Tables that describe a fit: the phenotypes' definitions and their diagnostics."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from phenokin._utils.small_counts import MIN_REPORTABLE_COUNT
from phenokin.phenotyping.collectives import max_over_shards, sum_over_shards
from phenokin.phenotyping.labels import build_labels
from phenokin.phenotyping.tensors.concatenation import count_combination_cells
from phenokin.phenotyping.tensors.count_tensor import CountTensor

FALLBACK_ENTRY_COUNT = 3
MIN_MEMBERSHIP_COUNT = 0.5  # An expected count that rounds to one order or more.


def select_definition_entries(factor: np.ndarray, threshold: float) -> np.ndarray:
    """Mask the entries at or above ``threshold``; in a column with none, the largest three."""
    is_listed = factor >= threshold
    empty = np.flatnonzero(~is_listed.any(axis=0))
    largest = np.argsort(-factor[:, empty], axis=0, kind="stable")[:FALLBACK_ENTRY_COUNT]
    is_listed[largest, empty] = True
    return is_listed & (factor > 0)


def build_definitions(
    codes: Sequence[np.ndarray],
    weights: np.ndarray,
    axes: Mapping[str, pd.Series],
    threshold: float,
) -> pd.DataFrame:
    """Return one row per listed code, sorted by phenotype, mode and decreasing probability."""
    tables = []
    for factor, (mode, names) in zip(codes, axes.items(), strict=True):
        rows, phenotypes = np.nonzero(select_definition_entries(factor, threshold) & (weights > 0))
        table = {
            "phenotype": phenotypes,
            "mode": mode,
            "code": names.index[rows],
            "name": names.array[rows],
            "probability": factor[rows, phenotypes],
        }
        tables.append(
            pd.DataFrame(table).sort_values("probability", ascending=False, kind="stable")
        )
    return pd.concat(tables).sort_values("phenotype", kind="stable", ignore_index=True)


def summarize_phenotypes(
    factors: Sequence[np.ndarray], weights: np.ndarray, tensor: CountTensor, threshold: float
) -> pd.DataFrame:
    """Return one row per phenotype of positive weight, with its size and diagnostics.

    ``Limestone`` describes the columns, under ``summary_``.
    """
    patients, *codes = factors
    nonzero_components = np.flatnonzero(weights > 0)
    is_listed = [select_definition_entries(factor, threshold) for factor in codes]
    listed = [factor * mask for factor, mask in zip(codes, is_listed, strict=True)]
    pairings = np.prod([mask.sum(axis=0) for mask in is_listed], axis=0)
    coverage = np.prod([factor.sum(axis=0, dtype=float) for factor in listed], axis=0)

    occurring = count_combination_cells(tensor)[0]
    observed_pairings, observed_mass = np.zeros(len(weights), int), np.zeros(len(weights))
    for r in nonzero_components:
        candidates = occurring
        for mode, mask in enumerate(is_listed):
            candidates = candidates[mask[candidates[:, mode], r]]
        observed_pairings[r] = len(candidates)
        probabilities = [factor[candidates[:, mode], r] for mode, factor in enumerate(codes)]
        observed_mass[r] = np.prod(probabilities, axis=0).sum()

    labels = build_labels(build_definitions(codes, weights, tensor.axes, threshold))
    n_patients = sum_over_shards((patients * weights >= MIN_MEMBERSHIP_COUNT).sum(axis=0))
    absent_pairings = pairings - observed_pairings
    absent_share = np.clip(1 - observed_mass / coverage.clip(1e-300), 0, 1)
    summary = {
        "label": labels.reindex(range(len(weights))).array,
        "weight": weights,
        "patients": n_patients,
        "prevalence": n_patients / sum_over_shards(len(patients)),
        "one_patient": max_over_shards(patients.max(axis=0, initial=0) > 0.5 + 1e-6),
        "coverage": coverage,
        "pairings": pairings,
        "absent_pairings": absent_pairings,
        "absent_share": np.where(absent_pairings > 0, absent_share, 0.0),
    }
    return pd.DataFrame(summary).iloc[nonzero_components].rename_axis("phenotype")


def find_common_codes(tensor: CountTensor) -> dict[str, np.ndarray]:
    """Return, by mode, whether at least ``MIN_REPORTABLE_COUNT`` patients have each code."""
    return {
        mode: sum_over_shards((tensor.marginal(mode) > 0).sum(axis=0)) >= MIN_REPORTABLE_COUNT
        for mode in tensor.all_axes
    }
