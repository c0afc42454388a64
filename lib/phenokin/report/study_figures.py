"""The study report's forest plot and calibration plot. They draw rounded values only."""

import textwrap

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter
from scipy import stats

from phenokin.report.masking import Mask

FALSE_DISCOVERY_RATE = 0.05
_MAX_RISK_GROUPS = 10
# The mask rounds 11 and 12 up to 15, which would bias the plotted shares.
_MIN_RISK_GROUP_COUNT = 13


def wrap_label(label: str, width: int = 42) -> str:
    """Return a phenotype's label in at most two lines of ``width`` characters."""
    return textwrap.fill(label, width, max_lines=2, placeholder="…")


def plot_associations(rows: pd.DataFrame, axes: Axes) -> Axes:
    """Plot the estimates of ``select_reportable_associations``, none of which may be missing."""
    measure = rows["measure"].iloc[0]
    is_ratio = measure.endswith("ratio")
    values = rows[["estimate", "lower", "upper"]].astype(float).round(2)
    values = values.clip(lower=0.01) if is_ratio else values
    values = values.assign(is_discovery=rows["q_value"] < FALSE_DISCOVERY_RATE)
    values = values.sort_values("estimate", ascending=False, kind="stable")
    color, indices = sns.color_palette()[0], np.arange(len(values))
    axes.axvline(int(is_ratio), color="0.35", linewidth=1)
    axes.hlines(indices, values["lower"], values["upper"], color=color)
    fills = [color if is_discovery else "white" for is_discovery in values["is_discovery"]]
    axes.scatter(values["estimate"], indices, facecolors=fills, edgecolors=[color], zorder=3)
    axes.set_yticks(indices, [wrap_label(label) for label in values.index], fontsize=8)
    axes.set(xlabel=f"Adjusted {measure}", ylim=(len(values) - 0.4, -0.6))
    if is_ratio:
        is_wide = values["upper"].max() / values["lower"].min() > 200
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1,) if is_wide else (1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid(False, axis="y")
    return axes


def group_by_risk(predictions: pd.DataFrame, mask: Mask) -> pd.DataFrame:
    """Return masked patients, events and mean predicted risk for up to ten groups by rising risk.

    Adjacent groups are merged until each has 13 patients with the outcome, and 13 without.
    """
    rows = predictions.sort_values("probability", kind="stable")
    deciles = np.arange(len(rows)) * _MAX_RISK_GROUPS // len(rows)
    counts = pd.crosstab(deciles, rows["label"].to_numpy()).to_numpy()
    groups, group, pending = np.zeros(len(counts), int), 0, np.zeros(2)
    for decile, row in enumerate(counts):
        groups[decile], pending = group, pending + row
        if min(*pending, *counts[decile + 1 :].sum(axis=0)) >= _MIN_RISK_GROUP_COUNT:
            group, pending = group + 1, np.zeros(2)
    grouped = rows.groupby(groups[deciles])
    return pd.DataFrame(
        {
            "patients": mask.values(grouped.size()),
            "events": mask.values(grouped["label"].sum()),
            "predicted": grouped["probability"].mean().round(3).array,
        }
    )


def plot_calibration(groups: pd.DataFrame, axes: Axes) -> Axes:
    """Plot the result of ``group_by_risk``, with Wilson intervals."""
    intervals = np.array(
        [
            stats.binomtest(int(events), int(patients)).proportion_ci(method="wilson")
            for patients, events in groups[["patients", "events"]].to_numpy()
        ]
    )
    limit = min(1, 1.1 * max(intervals.max(), groups["predicted"].max()))
    axes.plot([0, limit], [0, limit], color="0.35", linestyle="--", linewidth=1)
    axes.vlines(groups["predicted"], *intervals.T)
    axes.plot(groups["predicted"], groups["events"] / groups["patients"], "o")
    axes.set(xlabel="Predicted risk", ylabel="Share with the outcome")
    axes.set(xlim=(0, limit), ylim=(0, limit))
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    return axes
