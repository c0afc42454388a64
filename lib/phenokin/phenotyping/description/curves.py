"""Unadjusted survival curves of each phenotype's members, and of the other patients."""

import numpy as np
import pandas as pd

from phenokin.phenotyping.description.outcomes import Outcome
from phenokin.phenotyping.description.regression import NORMAL_QUANTILE

CURVE_COLUMNS = ["phenotype", "group", "day", "events", "remaining", "risk", "lower", "upper"]


def estimate_curves(members: pd.DataFrame, outcome: Outcome) -> pd.DataFrame:
    """Return the rows of `PhenotypeAnalysis.curves` for one outcome of the kind "time"."""
    assert outcome.days is not None and outcome.has_died is not None
    is_known = outcome.values.notna().to_numpy()
    statuses = (outcome.values.to_numpy() + 2 * outcome.has_died.to_numpy())[is_known].astype(int)
    days = outcome.days.to_numpy()[is_known].astype(int)
    curves = [
        _estimate_curve(days[rows], statuses[rows]).assign(phenotype=phenotype, group=group)
        for phenotype, is_member in zip(members, members.to_numpy()[is_known].T, strict=True)
        for group, rows in (("members", is_member), ("others", ~is_member))
        if rows.any()
    ]
    return (pd.concat(curves) if curves else pd.DataFrame()).reindex(columns=CURVE_COLUMNS)


def _estimate_curve(days: np.ndarray, statuses: np.ndarray) -> pd.DataFrame:
    """Return the Aalen-Johansen estimate; a status is 0 (censored), 1 (event) or 2 (death)."""
    from statsmodels.duration.survfunc import CumIncidenceRight

    exit_counts = np.bincount(days)
    curve_days = np.append(0, np.flatnonzero(exit_counts))
    risks, errors = np.zeros((2, len(curve_days)))
    # The variance is undefined once nobody is at risk, and the interval while the risk is 0.
    with np.errstate(divide="ignore", invalid="ignore"):
        if (statuses == 1).any():
            incidence = CumIncidenceRight(days, statuses)
            risks[1:], errors[1:] = incidence.cinc[0].clip(0, 1), incidence.cinc_se[0]
        powers = np.exp(NORMAL_QUANTILE * errors / (risks * -np.log(risks)))
        powers[~np.isfinite(powers) | (risks == 1)] = np.nan
    return pd.DataFrame(
        {
            "day": curve_days,
            "events": np.bincount(days, statuses == 1).cumsum()[curve_days].astype(int),
            "remaining": len(days) - exit_counts.cumsum()[curve_days],
            "risk": risks,
            "lower": risks**powers,
            "upper": risks ** (1 / powers),
        }
    )
