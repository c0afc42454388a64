"""The smallest group of patients that shareable output may describe, and count rounding."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

MIN_REPORTABLE_COUNT = 11
# Exact large counts would disclose a small one by subtraction.
ROUNDING_STEP = 5


def round_counts(counts: ArrayLike) -> NDArray[np.float64]:
    """Round to a multiple of five. Nonzero counts below `MIN_REPORTABLE_COUNT` become NaN.

    >>> round_counts([0, 7, 11, 2031]).tolist()
    [0.0, nan, 15.0, 2030.0]
    """
    counts = np.asarray(counts, dtype=float)
    rounded = np.round(counts / ROUNDING_STEP) * ROUNDING_STEP
    rounded = np.where(rounded < MIN_REPORTABLE_COUNT, rounded + ROUNDING_STEP, rounded)
    return np.where(counts == 0, 0.0, np.where(counts >= MIN_REPORTABLE_COUNT, rounded, np.nan))
