"""The book's one interval: Student's t over repeats, widened if they are overlapping splits."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import stats

from phenokin._utils.constraints import number


def compute_split_intervals(scores: pd.DataFrame, test_share: float) -> pd.DataFrame:
    """Return each column's mean, with a 95% interval corrected for the splits' overlap.

    Splits reuse patients, so the usual t interval tends to zero width with more splits. Nadeau and
    Bengio (2003) take the mean's variance as ``s^2 * (1 / n_splits + n_test / n_others)``.

    Parameters
    ----------
    scores : DataFrame of shape (n_splits, n_methods)
        To compare two methods, pass their difference within each split.
    test_share : float
        The share of the cohort that a split tests on. Independent repeats, such as random starts,
        take 0, which gives the usual t interval.

    Returns
    -------
    DataFrame of shape (n_methods, 3)
        Columns mean, low and high. One split gives no low and high.

    Examples
    --------
    >>> compute_split_intervals(pd.DataFrame({"PCA": [0.79, 0.80, 0.81]}), test_share=0.5).round(2)
         mean   low  high
    PCA   0.8  0.75  0.85
    """
    number(ge=0, lt=1).validate("test_share", test_share)
    mean, n_splits = scores.mean(), scores.count()
    standard_error = scores.std() * np.sqrt(1 / n_splits + test_share / (1 - test_share))
    half_width = stats.t.ppf(0.975, n_splits - 1) * standard_error
    return pd.DataFrame({"mean": mean, "low": mean - half_width, "high": mean + half_width})


def compute_pair_pseudo_values(pair_scores: pd.Series) -> pd.Series:
    """Turn a score for every pair of repeats into one nearly independent value for each repeat.

    Pairs that share a repeat are dependent. Their jackknife pseudo-values have the same mean, and
    a variance that ``compute_split_intervals`` can use with ``test_share=0``.

    Parameters
    ----------
    pair_scores : Series
        Indexed by the two repeats of each pair. With one pair it is returned unchanged.

    Examples
    --------
    >>> compute_pair_pseudo_values(pd.Series({(0, 1): 6.0, (0, 2): 3.0, (1, 2): 3.0})).tolist()
    [6.0, 6.0, 0.0]
    """
    if len(pair_scores) < 2:
        return pair_scores
    pairs = pair_scores.index.to_frame().to_numpy()
    repeats = np.unique(pairs)
    means_without = [pair_scores[(pairs != repeat).all(axis=1)].mean() for repeat in repeats]
    return len(repeats) * pair_scores.mean() - (len(repeats) - 1) * pd.Series(means_without)


def plot_intervals(intervals: pd.DataFrame, axes: Axes) -> Axes:
    """Plot each row of ``compute_split_intervals`` as a point on a bar, the first at the top."""
    rows = np.arange(len(intervals))
    axes.hlines(rows, intervals["low"], intervals["high"], color="C0")
    axes.plot(intervals["mean"], rows, "o", color="C0")
    axes.set_yticks(rows, intervals.index)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    return axes


def make_error_bar(test_share: float = 0) -> Callable[[pd.Series], tuple[float, float]]:
    """Return ``compute_split_intervals`` as a function for seaborn's ``errorbar``."""

    def compute_ends(scores: pd.Series) -> tuple[float, float]:
        _, low, high = compute_split_intervals(pd.DataFrame(scores), test_share).iloc[0]
        return low, high

    return compute_ends


def format_intervals(intervals: pd.DataFrame, format_spec: str = "z.3f") -> pd.Series:
    """Format each row of ``compute_split_intervals`` as "mean (low to high)".

    Examples
    --------
    >>> format_intervals(pd.DataFrame({"mean": [0.02], "low": [-0.01], "high": [0.05]}), "+.2f")[0]
    '+0.02 (-0.01 to +0.05)'
    """
    texts = []
    for values in intervals.to_numpy():
        mean, low, high = (f"{value:{format_spec}}" for value in values)
        # Both ends are NaN for one repeat, and equal if the repeats agree in every digit shown.
        texts.append(mean if low == high else f"{mean} ({low} to {high})")
    return pd.Series(texts, intervals.index)
