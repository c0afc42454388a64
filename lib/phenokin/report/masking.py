"""The rules for publishing counts, shares and scores of patients."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from phenokin._utils.small_counts import MIN_REPORTABLE_COUNT, ROUNDING_STEP, round_counts

SUPPRESSED_TEXT = f"<{MIN_REPORTABLE_COUNT}"
HIDDEN_TEXT = "hidden"
_SCORE_STEPS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
# The most by which `Mask.estimate_cells` moves a cell whose estimate is 16 or more.
MAX_CELL_ERROR = 5


@dataclass(frozen=True)
class Mask:
    """Hides counts of 1 to 10 patients and rounds the others to the nearest five.

    Parameters
    ----------
    active : bool
        False for the built-in simulation, whose counts are shown exactly.
    sample_size : int, optional
        The number of patients behind a score, which sets ``score_step``. Without it, scores are
        not rounded.

    Examples
    --------
    >>> mask = Mask(active=True)
    >>> mask.count(0), mask.count(7), mask.count(2031)
    ('0', '<11', '≈2,030')
    >>> mask.share(7, of=500), mask.share(495, of=500), mask.share(250, of=500)
    ('hidden', 'hidden', '49-51%')
    >>> Mask(active=True, sample_size=129).round_scores([0.817439]).tolist()
    [0.8]
    """

    active: bool
    sample_size: float | None = None

    def enough(self, patients: ArrayLike) -> NDArray[np.bool_]:
        """Return whether each count is large enough for its code or group to be reported."""
        return (np.asarray(patients) >= MIN_REPORTABLE_COUNT) | (not self.active)

    def is_small(self, patients: ArrayLike) -> NDArray[np.bool_]:
        """Return whether each count must be hidden. Zero need not be."""
        return np.isnan(self.values(patients))

    def select_pooled_rows(self, counts: ArrayLike) -> NDArray[np.bool_]:
        """Return the rows of a table of patients that may be published only as their sum.

        They are the rows with a cell of 1 to 10, and the smallest others until their sum has none.
        Hiding the small cells alone is not enough: the rounded totals can determine one.

        Examples
        --------
        >>> Mask(active=True).select_pooled_rows([[40, 50], [3, 20], [15, 30]]).tolist()
        [False, True, True]
        """
        cells = np.asarray(counts, dtype=float).reshape(len(np.asarray(counts)), -1)
        is_pooled = self.is_small(cells).any(axis=1)
        for row in np.argsort(cells.sum(axis=1), kind="stable"):
            is_pooled[row] |= cells[row].any() and self.is_small(cells[is_pooled].sum(axis=0)).any()
        return is_pooled

    def values(self, patients: ArrayLike) -> NDArray[np.float64]:
        """Return counts for plotting: rounded, and NaN where they are suppressed."""
        return round_counts(patients) if self.active else np.asarray(patients, dtype=float)

    def count(self, patients: float) -> str:
        """Format a masked count."""
        if pd.isna(patients):
            return ""
        masked_value = float(self.values(patients))
        if np.isnan(masked_value):
            return SUPPRESSED_TEXT
        return f"{'≈' if self.active and masked_value else ''}{masked_value:,.0f}"

    def fractions(self, patients: ArrayLike, of: ArrayLike) -> NDArray[np.float64]:
        """Return shares for plotting: NaN where the count or its complement is suppressed."""
        part, whole = np.asarray(patients, dtype=float), np.asarray(of, dtype=float)
        with np.errstate(invalid="ignore", divide="ignore"):
            shares = self.values(part) / self.values(whole)
        return np.where(np.isnan(self.values(whole - part)), np.nan, shares)

    def share(self, patients: float, of: float) -> str:
        """Format a masked share, as a range if the rounded counts allow several values."""
        masked_value = float(self.fractions(patients, of))
        if not np.isfinite(masked_value):
            return HIDDEN_TEXT if of else ""
        if not self.active or patients == of:
            return f"{masked_value:.1%}"
        return format_share_range(self.get_bounds(patients), self.get_bounds(of))

    def format_count_and_share(self, patients: float, of: float) -> str:
        """Format a masked count, with its masked share in parentheses."""
        return f"{self.count(patients)} ({self.share(patients, of)})" if patients else "0"

    def get_bounds(self, patients: float) -> tuple[float, float]:
        """Return the lowest and highest count with the same masked value as ``patients``."""
        masked_value = float(self.values(patients))
        if np.isnan(masked_value):
            return 1, MIN_REPORTABLE_COUNT - 1
        if not self.active or not masked_value:
            return masked_value, masked_value
        is_first_bin = masked_value - ROUNDING_STEP < MIN_REPORTABLE_COUNT
        return (
            MIN_REPORTABLE_COUNT if is_first_bin else masked_value - ROUNDING_STEP // 2,
            masked_value + ROUNDING_STEP // 2,
        )

    @property
    def score_step(self) -> float | None:
        """The rounding interval of scores: five patients of ``sample_size`` or more."""
        if not self.active or self.sample_size is None:
            return None
        steps = (step for step in _SCORE_STEPS if step * self.sample_size >= ROUNDING_STEP)
        return next(steps, 1.0)

    def round_scores(self, scores: ArrayLike) -> NDArray[np.float64]:
        """Round to a multiple of ``score_step``. Integers and NaN are unchanged."""
        values, step = np.asarray(scores, dtype=float), self.score_step
        # Adding zero clears the sign of -0.0.
        return values if step is None else (np.round(values / step) * step).round(3) + 0.0

    def limit_decimals(self, decimals: int) -> int:
        """Return ``decimals``, or the decimals of ``score_step`` if it has fewer."""
        step = self.score_step
        return decimals if step is None else min(decimals, int(np.ceil(-np.log10(step))))

    def estimate_cells(self, counts: ArrayLike) -> NDArray[np.float64]:
        """Replace the cells of 1 to 10 in a 2-D table of patients, and keep each row's total.

        A row's small cells share their masked sum equally, and its largest cell takes the
        remainder. A score of the result does not depend on the hidden values. Rounding alone is
        not enough, because the intervals of several scores of one table intersect.

        Examples
        --------
        >>> Mask(active=True).estimate_cells([[99, 1], [93, 7], [40, 60]]).tolist()
        [[94.5, 5.5], [94.5, 5.5], [40.0, 60.0]]
        """
        estimates = np.array(counts, dtype=float)
        for row in estimates:
            self._estimate_row(row)
        return estimates

    def _estimate_row(self, row: NDArray[np.float64]) -> None:
        is_small, largest, total = np.isnan(self.values(row)), row.argmax(), row.sum()
        is_small[largest] = False
        if not (small_count := is_small.sum()):
            return
        small_sum = row[is_small].sum()
        masked_sum = float(self.values(small_sum))
        if np.isnan(masked_sum):
            upper_bound = min(MIN_REPORTABLE_COUNT - 1, total * small_count / (small_count + 1))
            masked_sum = (small_count + upper_bound) / 2
        # Knowing which cell is largest bounds the small ones, so near ties are averaged.
        is_top = ~is_small & (row > row[largest] + small_sum - small_count - 3)
        is_top[largest] = True
        is_pooled = is_small | is_top
        row[is_small] = masked_sum / small_count
        row[is_top] = (total - row[~is_top].sum()) / is_top.sum()
        is_near_tie = row[largest] - masked_sum / small_count <= MAX_CELL_ERROR + 1
        if is_near_tie and (small_sum >= MIN_REPORTABLE_COUNT or is_top.sum() > 1):
            row[is_pooled] = row[is_pooled].mean()


def format_share_range(part: tuple[float, float], whole: tuple[float, float]) -> str:
    """Format a share whose ``part`` and ``whole`` are each known as (lowest, highest).

    Examples
    --------
    >>> format_share_range((23, 27), (38, 42)), format_share_range((58, 62), (1998, 2002))
    ('55-71%', '3%')
    """
    low, high = 100 * part[0] / whole[1], min(100 * part[1] / whole[0], 100)
    if f"{low:.1f}" == f"{high:.1f}":
        return f"{low:.1f}%"
    # Whole percentages would print a rare share as 0%, and its complement as 100%.
    decimals = 1 if low < 1 or low > 99 else 0
    ends = dict.fromkeys(f"{end:.{decimals}f}" for end in (low, high))
    return f"{'-'.join(ends)}%"
