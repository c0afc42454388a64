"""The baseline table as text, masked where it is published."""

import numpy as np
import pandas as pd

from phenokin.records.features.baseline_table import DIFFERENCE, standardize_difference
from phenokin.report.masking import Mask

# Title and decimals of each characteristic of `describe_cohort`.
_ROW_FORMATS = {
    "age": ("age, years", 1),
    "female": ("female", 0),
    "index_year": ("index date, year", 1),
    "history_days": ("earlier observation, days", 0),
    "visits": ("visits in the window", 1),
    "empty_window": ("empty window", 0),
}


def format_baseline(table: pd.DataFrame, mask: Mask) -> pd.DataFrame:
    """Return the result of `describe_cohort` as text, with one row for each characteristic.

    With an active mask, a group of under 11 patients has no column. A share's standardized
    difference then comes from the rounded counts, because the exact one would reveal the shares.
    """
    sizes = table.loc["patients", "count"].drop(DIFFERENCE)
    groups = sizes.index[mask.enough(sizes)]
    rows = [["patients", *map(mask.count, sizes[groups]), ""]]
    for name, (title, decimals) in _ROW_FORMATS.items():
        if name not in table.index:
            continue
        values = table.loc[name]
        difference = values[DIFFERENCE].iloc[0]
        if "share" in values.index:
            counts = (values.loc["share", groups] * sizes[groups]).round()
            cells = [mask.share(counts[group], sizes[group]) for group in groups]
            shares = mask.fractions(counts, sizes[groups])
            is_shown = np.isfinite(shares).all()
            difference = (
                standardize_difference(shares, shares * (1 - shares)) if is_shown else np.nan
            )
        else:
            cells = [
                "" if np.isnan(mean) else f"{mean:.{decimals}f} ± {np.nan_to_num(sd):.{decimals}f}"
                for mean, sd in values.loc[["mean", "sd"], groups].to_numpy().T
            ]
        is_withheld = len(groups) < len(sizes) or np.isnan(difference)
        rows.append([title, *cells, "" if is_withheld else f"{difference:z.2f}"])
    return pd.DataFrame(rows, columns=["", *map(str, groups), "standardized difference"])
