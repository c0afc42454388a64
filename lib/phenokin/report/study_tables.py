"""The study report's tables, as masked text.

Rounded totals can determine a count that is known to be from 1 to 10. So no cell here says `<11`:
a small count is merged with another, or hidden together with the counts that bound it.
"""

import numpy as np
import pandas as pd

from phenokin._utils.small_counts import MIN_REPORTABLE_COUNT
from phenokin.report.intervals import format_intervals
from phenokin.report.masking import Mask

_SMALLEST_PRINTED_Q = 0.001


def format_attrition(attrition: pd.DataFrame, mask: Mask) -> pd.DataFrame:
    """Return the steps that left anyone out. A step of 1 to 10 patients joins its neighbor.

    If at most 10 are left out in all, the one row returned holds the final count.

    Examples
    --------
    >>> rows = [("In the records", 0, 500), ("No age", 3, 497), ("No code", 200, 297)]
    >>> format_attrition(pd.DataFrame(rows), Mask(active=True)).to_numpy().tolist()
    [['In the records', '', '≈500'], ['No age, or no code', '≈205', '≈295']]
    """
    (start, _, start_count), *steps = attrition.itertuples(index=False)
    merged: list[tuple[list[str], int, int]] = []
    for step, left_out, remaining in filter(lambda row: row[1], steps):
        names = [step]
        if merged and mask.is_small([merged[-1][1], left_out]).any():
            earlier_names, earlier_count, _ = merged.pop()
            names, left_out = (
                [*earlier_names, step[:1].lower() + step[1:]],
                left_out + earlier_count,
            )
        merged.append((names, left_out, remaining))
    final_count = attrition.iloc[-1, 2]
    if mask.enough(start_count - final_count):
        rows = [(start, "", mask.count(start_count))]
        rows += [
            (", or ".join(names), mask.count(left_out), mask.count(remaining))
            for names, left_out, remaining in merged
        ]
    else:
        title = f"Included; at most {MIN_REPORTABLE_COUNT - 1} were left out"
        rows = [(title, "", mask.count(final_count))]
    return pd.DataFrame(rows, columns=["step", "left out", "remaining"])


def select_reportable_associations(
    associations: pd.DataFrame, labels: pd.Series, mask: Mask
) -> pd.DataFrame:
    """Return one outcome's rows for the phenotypes in ``labels``, indexed by label.

    Where a cell of membership by outcome has 1 to 10 patients, the events and the estimate are
    NaN. The unadjusted estimate is dropped, because it would determine the exact cells.
    """
    rows = associations.set_index("phenotype").loc[labels.index].drop(columns="unadjusted")
    sizes = rows[["members", "others"]].to_numpy(float)
    events = np.nan_to_num(rows[["member_events", "other_events"]].to_numpy(float))
    is_hidden = mask.is_small(np.hstack([events, sizes - events])).any(axis=1)
    rows = rows.astype({"members": float, "member_events": float, "note": object})
    rows.loc[is_hidden, ["member_events", "estimate", "lower", "upper", "p_value", "q_value"]] = (
        None
    )
    rows.loc[is_hidden, "note"] = "withheld"
    rows.loc[mask.is_small(sizes).any(axis=1), "members"] = None
    return rows.set_axis(pd.Index(labels, name="phenotype"))


def format_associations(rows: pd.DataFrame, mask: Mask) -> pd.DataFrame:
    """Format the result of ``select_reportable_associations``."""
    intervals = rows[["estimate", "lower", "upper"]].astype(float)
    events = [
        "" if np.isnan(count) else mask.format_count_and_share(count, size)
        for count, size in zip(rows["member_events"], rows["members"], strict=True)
    ]
    q_values = rows["q_value"].astype(object)
    table = {
        "members analysed": rows["members"].map(mask.count),
        "with the outcome": events,
        f"adjusted {rows['measure'].iloc[0]}": _format_estimates(intervals, "z.2f"),
        "q": q_values.mask(q_values < _SMALLEST_PRINTED_Q, f"<{_SMALLEST_PRINTED_Q}").fillna(""),
        "note": rows["note"].fillna(""),
    }
    return pd.DataFrame(table, rows.index)


def format_scores(intervals: pd.DataFrame, mask: Mask, sign: str = "") -> pd.Series:
    """Format rows of estimate, low and high, rounded by ``mask``. ``sign`` may be "+".

    The ends are rounded outward, so that a coarse step never narrows an interval.
    """
    margin = 0.499 * (mask.score_step or 0)
    rounded = pd.DataFrame(mask.round_scores(intervals.add([0, -margin, margin])), intervals.index)
    return _format_estimates(rounded, f"{sign}z.{mask.limit_decimals(3)}f")


def _format_estimates(intervals: pd.DataFrame, format_spec: str) -> pd.Series:
    return format_intervals(intervals, format_spec).where(intervals.iloc[:, 0].notna(), "")
