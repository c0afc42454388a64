"""A network's code vectors, training curves and neighbor hubness."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from phenokin.report.masking import Mask
from phenokin.similarity.cnn.estimator import BaseCNN
from phenokin.similarity.sequences import VisitSequences


def compute_code_vectors(network: BaseCNN, train: VisitSequences, mask: Mask) -> pd.DataFrame:
    """Return what each code alone adds to an empty visit's vector, longest first.

    The index is (code, name). `mask` omits codes that too few patients in `train` have.
    """
    patient_counts = train.last(network.max_visits).recode(network.vocabulary_).patients_per_code()
    bias = network.weights_["embedding_bias"]
    increments = np.maximum(network.weights_["embedding"] + bias, 0) - np.maximum(bias, 0)
    names = [network.vocabulary_.index, network.vocabulary_]
    vectors = pd.DataFrame(increments, pd.MultiIndex.from_arrays(names, names=["code", "name"]))
    vectors = vectors[mask.enough(patient_counts)]
    return vectors.iloc[np.argsort(-np.linalg.norm(vectors, axis=1), kind="stable")]


def plot_training_history(
    history: pd.DataFrame, columns: dict[str, str], ylabel: str, axes: Axes
) -> Axes:
    """Plot a network's `history_` by epoch; `columns` maps a column to its legend label."""
    for column, label in columns.items():
        axes.plot(history[column], marker=".", label=label)
    axes.set(xlabel="Epoch", ylabel=ylabel)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if len(columns) > 1:
        axes.legend()
    return axes


def plot_hubness(neighbor_indices: np.ndarray, label: str, mask: Mask, axes: Axes) -> Axes:
    """Plot the cumulative share of neighbor-list entries, from the most frequent neighbor down.

    `neighbor_indices` has shape (n_queries, n_neighbors) and indexes the training patients.
    """
    occurrence_counts = np.sort(np.unique_counts(neighbor_indices).counts)[::-1]
    ranks = mask.values(np.arange(1, len(occurrence_counts) + 1))
    # Rounding gives several ranks one count, and each such count is drawn once.
    cumulative_share = (
        pd.Series(occurrence_counts.cumsum() / neighbor_indices.size).groupby(ranks).max()
    )
    axes.plot(
        cumulative_share, label=label, marker="o", markevery=[-1] if len(cumulative_share) else None
    )
    axes.set(xscale="log", xlabel="Training patients, most listed first", ylabel="Places filled")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return axes
