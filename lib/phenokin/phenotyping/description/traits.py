"""Summaries of baseline traits in groups of patients."""

import numpy as np
import pandas as pd

from phenokin.phenotyping.description.columns import parse_binary
from phenokin.phenotyping.description.covariates import CARE_COLUMNS

_COLUMNS = ["phenotype", "trait", "level", "known", "count", "mean", "sd"]


def summarize_traits(members: pd.DataFrame, traits: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `PhenotypeAnalysis.traits`, for each boolean column of `members`."""
    tables = []
    membership = np.ascontiguousarray(members.to_numpy().T)
    for name, values in traits.items():
        numbers = None if name in CARE_COLUMNS else parse_binary(values)
        is_binary = numbers is not None
        if numbers is None and pd.api.types.is_numeric_dtype(values):
            numbers = values.to_numpy(float, na_value=np.nan)
        if numbers is None:
            table = _summarize_levels(membership, values)
        else:
            table = _summarize_numbers(membership, numbers, is_binary)
        tables.append(table.assign(phenotype=members.columns[table.index], trait=name))
    table = pd.concat(tables).reindex(columns=_COLUMNS)
    return table.sort_index(kind="stable").reset_index(drop=True)


def _summarize_numbers(
    membership: np.ndarray, numbers: np.ndarray, is_binary: bool
) -> pd.DataFrame:
    is_known = np.isfinite(numbers)
    groups = (pd.Series(numbers[is_member & is_known]) for is_member in membership)
    table = pd.DataFrame(
        [(len(group), group.sum(), group.mean(), group.std()) for group in groups],
        columns=["known", "count", "mean", "sd"],
    )
    return table.assign(level="").drop(columns="sd" if is_binary else "count")


def _summarize_levels(membership: np.ndarray, values: pd.Series) -> pd.DataFrame:
    indices, levels = pd.factorize(values, sort=True)
    counts = np.array(
        [np.bincount(indices[row & (indices >= 0)], minlength=len(levels)) for row in membership]
    )
    table = pd.DataFrame(
        {
            "level": np.tile(levels.astype(str), len(counts)),
            "known": counts.sum(axis=1).repeat(len(levels)),
            "count": counts.ravel().astype(float),
        },
        np.arange(len(counts)).repeat(len(levels)),
    )
    return table.assign(mean=table["count"] / table["known"])
