import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure

from phenokin.report.masking import Mask
from phenokin.report.similarity import (
    mask_disclosive_scores,
    plot_confusion_matrix,
    plot_densities,
    plot_scores,
    summarize_scores,
)

MASKED, UNMASKED = Mask(active=True), Mask(active=False)


def test_confusion_plot_hides_small_counts_and_their_complements():
    confusion = pd.DataFrame([[93, 7], [42, 61]], index=["a", "b"], columns=["a", "b"])
    masked, exact = (
        plot_confusion_matrix(confusion, mask, Figure().subplots()) for mask in (MASKED, UNMASKED)
    )
    assert [text.get_text() for text in exact.texts] == ["93%\n93", "7%\n7", "41%\n42", "59%\n61"]
    expected = ["86-100%", "hidden", "36-41%\n≈40", "54-60%\n≈60"]
    assert [text.get_text() for text in masked.texts] == expected
    assert masked.images[0].get_array().mask[0].tolist() == [False, True]


def contains_point(axes, point):
    return any(
        path.contains_point(point)
        for collection in axes.collections
        for path in collection.get_paths()
    )


@pytest.mark.parametrize(("outlier_count", "is_drawn"), [(10, False), (11, True)])
def test_density_plot_omits_points_and_small_regions(outlier_count, is_drawn):
    cluster = np.random.default_rng(0).normal(size=(50, 2))
    points = np.vstack([cluster, np.full((outlier_count, 2), 20.0)])
    labels = ["a"] * len(points)
    masked, exact = (
        plot_densities(points, labels, mask, Figure().subplots()) for mask in (MASKED, UNMASKED)
    )
    assert contains_point(exact, (20, 20))
    assert contains_point(masked, (20, 20)) == is_drawn
    assert contains_point(masked, (0, 0))
    assert not any(isinstance(artist, PathCollection) for artist in masked.collections)
    assert not any(len(line.get_xdata()) for line in masked.lines)


@pytest.mark.filterwarnings("error")
def test_density_plot_accepts_collapsed_embedding_and_singleton_class():
    axes = plot_densities(np.zeros((30, 2)), ["a"] * 29 + ["b"], MASKED, Figure().subplots())
    assert axes.get_legend_handles_labels()[1] == ["a", "b"]
    assert contains_point(axes, (0, 0))


def test_score_summary_keeps_order_and_hides_disclosive_scores():
    visible, hidden = (
        mask_disclosive_scores(pd.Series({"accuracy": share}), "accuracy", 100, MASKED).item()
        for share in (0.891, 0.9)
    )
    results = pd.DataFrame(
        {"method": ["z", "a"], "repeat": 0, "measure": "accuracy", "estimate": [visible, hidden]}
    )
    assert list(summarize_scores(results, Mask(True, 100))["accuracy"].items()) == [
        ("z", "0.90"),
        ("a", "hidden"),
    ]
    axes = plot_scores(
        results, "accuracy", pd.Series({"a": 0.5}), Mask(True, 100), Figure().subplots()
    )
    np.testing.assert_array_equal(axes.lines[0].get_xdata(), [0.9, np.nan])
    np.testing.assert_array_equal(axes.lines[-1].get_xdata(), [np.nan, 0.5])
