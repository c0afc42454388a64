from math import inf

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phenokin.report.masking import Mask
from phenokin.report.verdicts import CLAIMS, CLAIMS_BY_PAPER
from phenokin.report.verdicts.rules import LEAD, Claim

LEVEL = Claim("level", "Fig. 1", "Similarity", "0.7", (0.7, inf), "permuted tensor")
GAIN = Claim("gain", None, "Gain", "", LEAD, "permuted labels", 0.5, decimals=3)
NO_MASK = Mask(active=False)


def make_repeats(mean, spread=0.001):
    return pd.Series(mean + spread * np.array([-1, 0, 1]))


@pytest.mark.parametrize(
    ("claim", "values", "null_values", "expected"),
    [
        (LEVEL, make_repeats(0.8), make_repeats(0.5), "holds"),
        (LEVEL, make_repeats(0.8), make_repeats(0.75), "uninformative"),
        (LEVEL, make_repeats(0.8), make_repeats(0.75, 0.1), "uninformative"),
        (LEVEL, make_repeats(0.6), make_repeats(0.75), "fails"),
        (LEVEL, make_repeats(0.8, 0.1), make_repeats(0.5), "unclear"),
        (LEVEL, 0.8, 0.5, "holds"),
        (LEVEL, pd.Series([0.8]), 0.5, "unclear"),
        (LEVEL, 0.8, np.nan, "unclear"),
        (GAIN, make_repeats(0.05), make_repeats(0.01, 0.02), "holds"),
        (GAIN, make_repeats(0.05), make_repeats(0.02), "uninformative"),
        (GAIN, make_repeats(0.05), make_repeats(0, 0), "holds"),
        (GAIN, make_repeats(0.05), pd.Series([0.05]), "unclear"),
        (GAIN, make_repeats(0, 0), make_repeats(0), "fails"),
    ],
)
def test_verdict_depends_on_data_and_null(claim, values, null_values, expected):
    assert claim.judge_values(values, null_values, NO_MASK).verdict == expected


@given(st.lists(st.floats(0, 1), min_size=1, max_size=6))
def test_claim_never_holds_if_null_equals_data(values):
    for claim in LEVEL, GAIN:
        assert claim.judge_values(*[pd.Series(values)] * 2, NO_MASK).verdict != "holds"


def test_mask_rounds_figures_but_not_verdict():
    judgment = GAIN.judge_values(make_repeats(0.0123), 0.0, Mask(active=True, sample_size=100))
    assert judgment == ("holds", "+0.00", "+0.00")
    figure = GAIN.judge_values(make_repeats(0.0123), 0.0, NO_MASK).figure
    assert figure == "+0.012 (+0.007 to +0.017)"  # t = 4.303, times 0.001 * sqrt(1 / 3 + 1)


def test_claim_keys_titles_and_headlines_are_unique():
    claims = [claim for paper_claims in CLAIMS_BY_PAPER.values() for claim in paper_claims]
    headlines = [claim.headline for claim in claims if claim.headline]
    assert len(claims) == len(CLAIMS) == len({claim.title for claim in claims})
    assert len(headlines) == len(set(headlines))
