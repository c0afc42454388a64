"""Survival curves of a phenotype's members and of the other patients."""

from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from phenokin._utils.small_counts import MIN_REPORTABLE_COUNT, ROUNDING_STEP
from phenokin.phenotyping.description import PhenotypeAnalysis
from phenokin.report.masking import Mask

_GROUP_STYLES = {"members": ("Members", "C0"), "others": ("Other patients", "0.5")}
_MAX_GRID_INTERVALS = 24


def get_masked_curves(
    analysis: PhenotypeAnalysis, outcome: str, phenotype: int, mask: Mask
) -> pd.DataFrame:
    """Return the points that `plot_survival` draws: group, day, risk, lower and upper.

    With an active mask, the days are round numbers, each step holds 11 events or more, 11
    patients or more remain at each, and risks are rounded to five patients. The result is empty
    if no curve of the members can be shown.
    """
    curves = analysis.curves
    curves = curves[(curves["outcome"] == outcome) & (curves["phenotype"] == phenotype)]
    if mask.active and len(curves):
        locator = MaxNLocator(_MAX_GRID_INTERVALS, integer=True, steps=[1, 2, 5, 10])
        days = np.asarray(locator.tick_values(0, curves["day"].max()))
        members, others = (curves[curves["group"] == group] for group in _GROUP_STYLES)
        members = _mask_curve(members, days[days >= 0], mask)
        # Curves on different days could appear to cross.
        curves = pd.concat([members, _mask_curve(others, members["day"].to_numpy(), mask)])
    curves = curves[["group", "day", "risk", "lower", "upper"]].reset_index(drop=True)
    return curves if (curves["group"] == "members").any() else curves.iloc[:0]


def _mask_curve(curve: pd.DataFrame, days: np.ndarray, mask: Mask) -> pd.DataFrame:
    if curve.empty:
        return curve
    points = curve.iloc[np.searchsorted(curve["day"], days, "right") - 1].assign(day=days)
    points = points[mask.enough(points["remaining"])].reset_index(drop=True)
    if len(points) < 2:
        return points.iloc[:0]
    size, events = points["remaining"].iloc[0], points["events"].to_numpy()
    for name, round_to_integer in ("risk", np.round), ("lower", np.floor), ("upper", np.ceil):
        counts = round_to_integer(points[name] * size / ROUNDING_STEP) * ROUNDING_STEP
        points[name] = (counts / mask.values(size)).clip(upper=1)
    # A step must be large both in events and as it is drawn.
    heights = np.column_stack([events, (points["risk"] * mask.values(size)).round()])
    kept = [0]
    for index in range(1, len(points)):
        if (heights[index] - heights[kept[-1]] >= MIN_REPORTABLE_COUNT).all():
            kept.append(index)
    if len(kept) == 1 and events[-1]:
        return points.iloc[:0]
    # The last step moves to where the final height is reached, and the curve is flat from there.
    if len(kept) > 1:
        kept[-1] = max(kept[-1], int(np.argmax(heights[:, 1] == heights[-1, 1])))
    return points.iloc[np.unique([*kept, len(points) - 1])]


def plot_survival(
    analysis: PhenotypeAnalysis, outcome: str, phenotype: int, mask: Mask, axes: Axes
) -> Axes:
    """Plot the unadjusted share of patients without a dated outcome, with 95% intervals."""
    curves = get_masked_curves(analysis, outcome, phenotype, mask)
    for group, curve in curves.groupby("group"):
        label, color = _GROUP_STYLES[str(group)]
        # Masked points are far apart, and steps between them would postpone every event.
        marker, drawstyle = (".", "default") if mask.active else ("", "steps-post")
        axes.plot(
            curve["day"], 1 - curve["risk"], marker=marker, ds=drawstyle, color=color, label=label
        )
        lower, upper = (1 - curve[name].fillna(curve["risk"]) for name in ("upper", "lower"))
        step: Literal["post"] | None = None if mask.active else "post"
        axes.fill_between(curve["day"], lower, upper, step=step, color=color, alpha=0.2, lw=0)
    if curves.empty:
        axes.text(0.5, 0.5, "Too few events to show", ha="center", transform=axes.transAxes)
    else:
        axes.legend()
    is_death = analysis.outcomes[outcome].column == "death_date"
    axes.set(xlabel="Days of follow-up", ylabel="Alive" if is_death else "Without the outcome")
    axes.set_xlim(left=0)
    axes.set_ylim(max(axes.get_ylim()[0], 0), 1)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return axes
