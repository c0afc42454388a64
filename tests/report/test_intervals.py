from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

from phenokin.errors import InputError
from phenokin.report.intervals import (
    compute_pair_pseudo_values,
    compute_split_intervals,
    format_intervals,
    make_error_bar,
    plot_intervals,
)


def test_split_interval_equals_t_interval_without_overlap():
    scores = pd.DataFrame(np.random.default_rng(0).normal(size=(7, 3)))
    expected = stats.ttest_1samp(scores, 0).confidence_interval()
    intervals = compute_split_intervals(scores, test_share=0)
    np.testing.assert_allclose(intervals[["low", "high"]].T, expected)


@pytest.mark.parametrize("n_test", [30, 100])
def test_split_interval_has_nominal_coverage_unlike_t_interval(n_test):
    rng = np.random.default_rng(0)
    cohorts = rng.normal(size=(1000, 200))  # each patient's score, with a true mean of zero
    scores = pd.DataFrame([cohorts[:, rng.permutation(200)[:n_test]].mean(1) for _ in range(30)])

    def compute_coverage(test_share):
        intervals = compute_split_intervals(scores, test_share)
        return ((intervals["low"] < 0) & (intervals["high"] > 0)).mean()

    assert 0.92 < compute_coverage(n_test / 200) < 0.98
    assert compute_coverage(0) < 0.7


def test_format_intervals_gives_only_mean_for_one_split_or_zero_variance():
    scores = pd.DataFrame({"once": [0.5, np.nan, np.nan], "constant": [0.7] * 3})
    assert format_intervals(compute_split_intervals(scores, 0.5)).tolist() == ["0.500", "0.700"]


@pytest.mark.parametrize("share", [-0.1, 1, 15, np.nan])
def test_split_interval_rejects_test_share_outside_unit_interval(share):
    with pytest.raises(InputError, match="test_share"):
        compute_split_intervals(pd.DataFrame([0.1, 0.2]), share)


def test_pair_pseudo_values_have_nominal_coverage_unlike_pairs():
    rng, pairs = np.random.default_rng(0), list(combinations(range(8), 2))
    qualities = rng.normal(size=(8, 200))  # each start's effect on its pairs, with a mean of zero
    scores = pd.DataFrame([qualities[i] + qualities[j] for i, j in pairs])
    scores.index = pd.MultiIndex.from_tuples(pairs)
    scores += 0.3 * rng.normal(size=scores.shape)
    pseudo_values = scores.apply(compute_pair_pseudo_values)
    np.testing.assert_allclose(pseudo_values.mean(), scores.mean())

    def compute_coverage(table):
        intervals = compute_split_intervals(table, test_share=0)
        return ((intervals["low"] < 0) & (intervals["high"] > 0)).mean()

    assert compute_coverage(pseudo_values) > 0.9 > 0.7 > compute_coverage(scores)


def test_plotted_intervals_are_on_their_labels_rows():
    intervals = pd.DataFrame({"mean": [2, 5], "low": [1, 3], "high": [3, 7]}, ["PCA", "NMF"])
    axes = plot_intervals(intervals, Figure().subplots())
    labels = dict(zip(axes.get_yticks(), axes.get_yticklabels(), strict=True))
    segments = axes.collections[0].get_segments()
    bars = {labels[segment[0, 1]].get_text(): segment[:, 0].tolist() for segment in segments}
    assert bars == {"PCA": [1, 3], "NMF": [3, 7]}


def test_error_bar_is_the_split_interval():
    half_width = stats.t.ppf(0.975, 2) * np.sqrt(1 / 3 + 1)
    ends = make_error_bar(0.5)(pd.Series([-1.0, 0, 1]))
    assert ends == pytest.approx((-half_width, half_width))
