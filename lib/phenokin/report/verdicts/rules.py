"""A claim as a rule on a measure, and the verdict that the data and a null give it."""

from dataclasses import dataclass
from math import inf, isnan
from typing import NamedTuple

import pandas as pd

from phenokin.report.intervals import compute_split_intervals, format_intervals
from phenokin.report.masking import Mask

HOLDS, FAILS, UNCLEAR, UNINFORMATIVE = "holds", "fails", "unclear", "uninformative"
LEAD = (0, inf)  # The bounds of a claim that one method is ahead of another.
METADATA_KEY = "phenokin_verdicts"  # Of the notebook output that holds a table's verdicts.

# One value for each repeat, or a number if the measure involves no random choice.
type Values = pd.Series | float


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


class Judgment(NamedTuple):
    """A verdict, with the formatted intervals of the data and of the null."""

    verdict: str
    figure: str
    null_figure: str


@dataclass(frozen=True)
class Claim:
    """The claim that a measure lies within ``bounds``.

    Parameters
    ----------
    key : str
        The name under which chapters report the measure. Unique over both papers.
    reference : str or None
        The paper's figure or table. None for a test that this book adds.
    text : str
        The measure.
    paper_value : str
        What the paper reports for it, if anything.
    bounds : tuple of float
    null : str
        The negative control, such as "permuted labels".
    test_share : float
        The test fraction if the repeats are random splits, and 0 if they are independent.
    decimals : int or None
        None prints two significant digits and is never rounded by a mask, so it is only for a
        measure that is not a ratio of patients.
    headline : str
        The claim in a few words, if it is a row of the page's overview.
    """

    key: str
    reference: str | None
    text: str
    paper_value: str
    bounds: tuple[float, float]
    null: str
    test_share: float = 0
    decimals: int | None = 2
    headline: str = ""

    @property
    def title(self) -> str:
        return f"{self.reference or 'Added test'}: {self.text}"

    @property
    def rule(self) -> str:
        low, high = self.bounds
        if self.bounds == LEAD:
            return "above 0"
        if high == inf:
            return f"at least {low:g}"
        return f"at most {high:g}" if low == -inf else f"{low:g} to {high:g}"

    def judge_values(self, values: Values, null_values: Values, mask: Mask) -> Judgment:
        """Judge the unrounded ``values``; only the figures are rounded by ``mask``.

        A claim that holds is uninformative if the null's mean meets the rule too. A null's mean
        is ahead half of the time by chance, so for a lead its whole interval must be.
        """
        interval, null_interval = map(self._compute_interval, (values, null_values))
        verdict = self._classify_range(interval.low, interval.high)
        null_range = null_interval[1:] if self.bounds == LEAD else (null_interval.mean,) * 2
        if verdict == HOLDS and any(map(isnan, null_range)):
            verdict = UNCLEAR
        elif verdict == HOLDS and self._classify_range(*null_range) == HOLDS:
            verdict = UNINFORMATIVE
        figures = (self._format_interval(ends, mask) for ends in (interval, null_interval))
        return Judgment(verdict, *figures)

    def _compute_interval(self, values: Values) -> Interval:
        if not isinstance(values, pd.Series):
            return Interval(*[float(values)] * 3)
        return Interval(*compute_split_intervals(values.to_frame(), self.test_share).iloc[0])

    def _classify_range(self, low: float, high: float) -> str:
        lower_bound, upper_bound = self.bounds
        if self.bounds == LEAD and high <= 0:  # An exact tie is no lead.
            return FAILS
        if lower_bound <= low and high <= upper_bound:
            return HOLDS
        return FAILS if high < lower_bound or low > upper_bound else UNCLEAR

    def _format_interval(self, interval: Interval, mask: Mask) -> str:
        if isnan(interval.mean):
            return "no value"
        if self.decimals is None:
            return format_intervals(pd.DataFrame([interval]), ".2g").iloc[0]
        sign = "+" if self.bounds == LEAD or -inf < self.bounds[0] < 0 else ""
        format_spec = f"{sign}z.{mask.limit_decimals(self.decimals)}f"
        return format_intervals(pd.DataFrame([mask.round_scores(interval)]), format_spec).iloc[0]


class Verdict(NamedTuple):
    """One row of a chapter's table of verdicts, as the chapter's outputs carry it."""

    claim_key: str
    dataset: str
    is_default: bool  # Of the library's defaults, and not of the paper's method.
    anchor: str
    verdict: str
    figure: str
    null_figure: str
