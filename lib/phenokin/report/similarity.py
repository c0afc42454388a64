"""Masked evaluation of a similarity measure: scores, confusion matrices and embeddings."""

from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy import ndimage

from phenokin.report.intervals import compute_split_intervals, format_intervals, plot_intervals
from phenokin.report.masking import HIDDEN_TEXT, MAX_CELL_ERROR, Mask, format_share_range
from phenokin.similarity.metrics import prediction_scores
from phenokin.similarity.splits import TEST_FRACTION

_GRID_SIZE = 150
_CONTOUR_MASSES = (0.8, 0.4)  # the shares of a class that its outer and inner contours enclose


def summarize_scores(scores: pd.DataFrame, mask: Mask, decimals: int = 3) -> pd.DataFrame:
    """Return the mean `estimate` over splits with its interval, by method (rows) and measure.

    Each number is rounded by ``mask.round_scores``.

    Examples
    --------
    >>> scores = pd.DataFrame({"method": "PCA", "measure": "F1", "estimate": [0.5, 0.52, 0.54]})
    >>> summarize_scores(scores, Mask(active=False)).loc["PCA", "F1"]
    '0.520 (0.459 to 0.581)'
    """

    def format_scores(values: pd.Series) -> str:
        if values.isna().any():
            return HIDDEN_TEXT
        interval = mask.round_scores(compute_split_intervals(values.to_frame(), TEST_FRACTION))
        return format_intervals(pd.DataFrame(interval), f"z.{mask.limit_decimals(decimals)}f")[0]

    cells = scores.groupby(["method", "measure"])["estimate"].agg(format_scores).unstack()
    return cells.loc[scores["method"].unique(), scores["measure"].unique()].rename_axis(
        columns=None
    )


def score_confusion(confusion: ArrayLike, mask: Mask) -> pd.DataFrame:
    """Return `prediction_scores` by measure: the exact `value`, and the `masked_value` to publish.

    Examples
    --------
    >>> score_confusion([[99, 1], [40, 60]], Mask(True, 200)).loc["accuracy"].tolist()
    [0.795, 0.75]
    """
    masked = mask.round_scores(prediction_scores(mask.estimate_cells(confusion)))
    scores = prediction_scores(confusion).rename_axis("measure").to_frame("value")
    return scores.assign(masked_value=masked)


def mask_disclosive_scores(
    scores: pd.Series, share_name: str, n_patients: int, mask: Mask
) -> pd.Series:
    """Return NaN for all scores if `scores[share_name]` reveals a group of 1 to 10 patients.

    Examples
    --------
    >>> scores = pd.Series({"purity": 0.98})
    >>> mask_disclosive_scores(scores, "purity", 200, Mask(active=True)).tolist()
    [nan]
    """
    is_disclosive = np.isnan(mask.fractions(round(scores[share_name] * n_patients), n_patients))
    return scores * np.nan if is_disclosive else scores


def plot_scores(
    scores: pd.DataFrame, measure: str, published: pd.Series, mask: Mask, axes: Axes
) -> Axes:
    """Plot one measure of `summarize_scores`, beside the paper's value if it has one."""
    by_method = scores[scores["measure"] == measure].pivot(
        index="repeat", columns="method", values="estimate"
    )[scores["method"].unique()]
    intervals = compute_split_intervals(by_method, TEST_FRACTION).apply(mask.round_scores)
    plot_intervals(intervals.mask(by_method.isna().any(), axis=0), axes)
    axes.lines[-1].set_label("This run: mean and interval")
    style: dict[str, Any] = {"color": "C1", "mfc": "none", "label": "The paper, on its data"}
    axes.plot(published.reindex(intervals.index), range(len(intervals)), "D", **style)
    axes.set(xlabel=measure)
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return axes


def plot_confusion_matrix(confusion: pd.DataFrame, mask: Mask, axes: Axes) -> Axes:
    """Plot a confusion matrix, colored by each cell's share of its true class.

    With up to four classes a cell shows its share and its count, and with more its percentage.
    On users' data a share is the range that the masked counts allow.
    """
    counts = confusion.to_numpy()
    estimates, totals = mask.estimate_cells(counts), counts.sum(axis=1)
    has_large_cells = len(counts) <= 4
    font_size = (8 if has_large_cells else 6) - mask.active
    # Only estimates are drawn: an exact cell would give its row's hidden one by subtraction.
    errors = MAX_CELL_ERROR * np.isnan(mask.values(estimates)).any(axis=1, keepdims=True)
    is_hidden = (estimates > 0) & ~mask.enough(estimates - errors)
    with np.errstate(invalid="ignore"):
        shares = np.where(is_hidden, np.nan, mask.values(estimates) / mask.values(totals)[:, None])
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), share in np.ndenumerate(shares):
        estimate, error = float(estimates[row, column]), errors[row, 0]
        text = f"{share:.0%}"
        if mask.active and 0 < estimate < totals[row]:
            low, high = mask.get_bounds(estimate)
            text = format_share_range((low - error, high + error), mask.get_bounds(totals[row]))
        if np.isnan(share):
            text = "hidden" if has_large_cells else "·"
        elif not has_large_cells:
            text = text.removesuffix("%").replace("-", "-\n")
        elif not error:
            text += f"\n{mask.count(estimate)}"
        style = {"color": "white" if share > 0.55 else "black", "size": font_size}
        axes.text(column, row, text, style, ha="center", va="center")
    names = [_truncate_label(name) for name in confusion.index]
    is_horizontal = has_large_cells and max(map(len, names)) * len(names) <= 27
    axes.set_xticks(range(len(names)), names, rotation=0 if is_horizontal else 90, size=8)
    axes.set_yticks(range(len(names)), names, size=8)
    axes.set(xlabel="Predicted", ylabel="True class", facecolor="0.85")
    axes.grid(False)
    return axes


def plot_densities(points: np.ndarray, labels: ArrayLike, mask: Mask, axes: Axes) -> Axes:
    """Plot each class in two dimensions, as contours around 80% and 40% of its density.

    No single point is drawn. An active `mask` also omits connected regions of under 11 patients.
    `points` has shape (n_patients, 2). Each class adds a labeled artist for a legend.
    """
    labels = np.asarray(labels)
    # Axis limits come from quantiles, so that they do not reveal an outlier's coordinates.
    low, high = np.quantile(points, [0.05, 0.95], axis=0)
    margin = np.where(high > low, 0.4 * (high - low), 1)
    edges = np.linspace(low - margin, high + margin, _GRID_SIZE + 1).T
    centers = (edges[:, 1:] + edges[:, :-1]) / 2
    classes = np.unique(labels)
    colors = sns.color_palette("colorblind" if len(classes) <= 10 else "husl", len(classes))
    for name, color in zip(classes, colors, strict=True):
        members = points[labels == name]
        counts = np.histogram2d(members[:, 0], members[:, 1], bins=list(edges))[0]
        # Scott's rule, with the standard deviation estimated from the interquartile range.
        deviations = np.subtract(*np.quantile(members, [0.75, 0.25], axis=0)) / 1.35
        bandwidth = deviations * len(members) ** (-1 / 6) / (edges[:, 1] - edges[:, 0])
        density = ndimage.gaussian_filter(
            counts, np.clip(bandwidth, 3, _GRID_SIZE), mode="constant"
        )
        for mass in _CONTOUR_MASSES:
            level = _find_contour_level(density, mass)
            regions, region_count = ndimage.label(density > level, np.ones((3, 3)))
            is_reportable = mask.enough(
                np.bincount(regions.ravel(), counts.ravel(), region_count + 1)
            )
            heights = np.where(is_reportable[regions] | (regions == 0), density, 0).T
            if heights.max() > level:
                axes.contourf(*centers, heights, [level, np.inf], colors=[color], alpha=0.18)
                axes.contour(*centers, heights, [level], colors=[color], linewidths=1)
        axes.plot([], [], color=color, label=_truncate_label(name).lstrip("_"))
    axes.set(xlim=edges[0, [0, -1]], ylim=edges[1, [0, -1]], xticks=[], yticks=[])
    return axes


def _find_contour_level(density: np.ndarray, mass: float) -> float:
    heights = np.sort(density, axis=None)
    return heights[np.searchsorted(heights.cumsum(), (1 - mass) * heights.sum())]


def _truncate_label(name: object) -> str:
    text = str(name)
    return text if len(text) <= 18 else text[:17] + "…"
