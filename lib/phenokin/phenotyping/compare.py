"""Matching two sets of phenotypes, and the cosine similarity of the matched pairs."""

from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import Any, Protocol

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from phenokin.errors import InputError
from phenokin.phenotyping.tensors.stacking import CoupledFit, join_source_factors

# Two phenotypes count as the same when the product of their modes' cosines is above this.
MATCH_THRESHOLD = 0.9
FactorsByMode = Mapping[str, np.ndarray]


class FittedModel(CoupledFit, Protocol):
    """The attributes that a comparison reads, as ``Limestone`` defines them."""

    axes_: dict[str, pd.Series]

    @property
    def cp_(self) -> Any: ...


def cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the cosine of each column of ``first`` with each of ``second``; 0 for zero columns."""
    first, second = (f / np.linalg.norm(f, axis=0).clip(1e-30) for f in (first, second))
    return first.T @ second


def match(
    first: FactorsByMode,
    second: FactorsByMode,
    *,
    greedy: bool = False,
    weights: tuple[np.ndarray, np.ndarray] | None = None,
) -> pd.DataFrame:
    """Pair the phenotypes of two models, each at most once.

    Parameters
    ----------
    first, second : dict of str to numpy.ndarray of shape (n_codes, n_phenotypes)
        Factors by mode, on the same axes. The two ranks may differ.
    greedy : bool
        Take the best remaining pair each time, as Limestone's paper does, instead of the
        matching with the highest total.
    weights : pair of numpy.ndarray, optional
        Also pair by weight, as Chi and Kolda's factor match score does.

    Returns
    -------
    pandas.DataFrame
        By phenotype of ``first``: its ``partner``, a cosine for each mode, and their ``product``.

    Examples
    --------
    >>> drugs = np.array([[1.0, 0.0], [0.0, 1.0]])
    >>> match({"drug": drugs}, {"drug": drugs[:, ::-1]})["partner"].tolist()
    [1, 0]
    """
    by_mode = {mode: cosines(factor, second[mode]) for mode, factor in first.items()}
    product = score = np.prod(list(by_mode.values()), axis=0)
    if weights is not None:
        score = product * np.minimum.outer(*weights) / np.maximum.outer(*weights).clip(1e-30)
    rows, columns = (
        _match_greedily(score) if greedy else linear_sum_assignment(score, maximize=True)
    )
    table = {
        name: values[rows, columns] for name, values in (by_mode | {"product": product}).items()
    }
    return pd.DataFrame({"partner": columns} | table, pd.Index(rows, name="phenotype")).sort_index()


def match_fits(first: FittedModel, second: FittedModel, *, greedy: bool = False) -> pd.DataFrame:
    """Match two fits to the same patients on all modes, and by weight too if ``greedy``."""
    _validate_same_axes(first, second)
    factors = [
        {"patient": model.cp_.factors[0]} | join_source_factors(model) for model in (first, second)
    ]
    weights = (first.weights_, second.weights_) if greedy else None
    return match(factors[0], factors[1], greedy=greedy, weights=weights)


def agreement(models: Iterable[FittedModel]) -> pd.DataFrame:
    """Return, for each pair of fits, the mean matched cosine in each code mode."""
    rows = []
    for first, second in combinations(models, 2):
        _validate_same_axes(first, second)
        rows.append(match(first.code_factors_, second.code_factors_)[list(first.axes_)].mean())
    return pd.DataFrame(rows)


def recurrence(model: FittedModel, refits: Iterable[FittedModel]) -> pd.DataFrame:
    """Return each phenotype's fraction of refits with a match, and its mean cosine product."""
    return summarize_matches([match_refit(model, refit)["product"] for refit in refits])


def match_refit(model: FittedModel, refit: FittedModel) -> pd.DataFrame:
    """Return ``match`` on the code modes for each row of ``summary_``; 0 if it has no partner."""
    _validate_same_axes(model, refit)
    pairs = match(join_source_factors(model), join_source_factors(refit))
    return pairs.reindex(model.summary_.index, fill_value=0)


def summarize_matches(products: Iterable[pd.Series]) -> pd.DataFrame:
    """Return ``recurrence`` from each refit's cosine products."""
    table = pd.concat(products, axis=1)
    return pd.DataFrame(
        {"recurrence": (table > MATCH_THRESHOLD).mean(axis=1), "likeness": table.mean(axis=1)}
    )


def factors_of_table(table: pd.DataFrame, axes: Mapping[str, pd.Series]) -> dict[str, np.ndarray]:
    """Build factors on ``axes`` from rows of phenotype, mode, code and probability.

    Columns follow the table's order of phenotypes. Codes that the axes lack are left out.
    """
    columns, phenotypes = pd.factorize(table["phenotype"])
    probabilities = table["probability"].to_numpy(float)
    factors = {mode: np.zeros((len(names), len(phenotypes))) for mode, names in axes.items()}
    for mode, names in axes.items():
        rows = names.index.get_indexer(table["code"])
        is_kept = (table["mode"] == mode).to_numpy() & (rows >= 0)
        np.add.at(factors[mode], (rows[is_kept], columns[is_kept]), probabilities[is_kept])
    return factors


def n_found(planted: FactorsByMode, model: FittedModel) -> int:
    """Count the planted phenotypes that ``model`` recovers under the optimal matching."""
    return int((match(planted, model.code_factors_)["product"] > MATCH_THRESHOLD).sum())


def _match_greedily(score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    remaining, pairs = score.astype(float), []
    for _ in range(min(score.shape)):
        row, column = np.unravel_index(remaining.argmax(), remaining.shape)
        pairs.append((row, column))
        remaining[row, :] = remaining[:, column] = -np.inf
    rows, columns = np.array(pairs).T
    return rows, columns


def _validate_same_axes(first: FittedModel, second: FittedModel) -> None:
    if list(first.axes_) != list(second.axes_) or not all(
        names.index.equals(second.axes_[mode].index) for mode, names in first.axes_.items()
    ):
        raise InputError("These fits have different codes. Compare fits to the same tensor.")
