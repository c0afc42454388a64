import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phenokin.report.masking import MAX_CELL_ERROR, Mask

MASK = Mask(active=True)


def test_count_suppresses_one_to_ten_and_rounds_larger_values():
    assert {MASK.count(n) for n in range(1, 11)} == {"<11"}
    masked = MASK.values(np.arange(11, 500))
    assert masked.min() >= 11
    assert np.abs(masked - np.arange(11, 500)).max() <= 4
    assert MASK.count(0) == "0"


@given(st.integers(30, 10**6), st.integers(1, 10))
def test_count_difference_does_not_reveal_a_small_count(total, small_count):
    masked = (MASK.count(total), MASK.count(total - small_count))
    candidates = {
        difference
        for whole in range(total - 5, total + 6)
        for difference in range(15)
        if (MASK.count(whole), MASK.count(whole - difference)) == masked
    }
    assert len(candidates) >= 5


@given(st.integers(30, 10**6), st.integers(1, 10))
def test_share_is_hidden_when_count_or_complement_is_small(total, small_count):
    assert MASK.share(small_count, total) == MASK.share(total - small_count, total) == "hidden"


def test_share_is_computed_from_rounded_counts():
    assert MASK.share(21, 101) == MASK.share(19, 99) == "18-22%"


def test_share_precision_matches_masking_uncertainty():
    assert MASK.share(27, 39) == "55-71%"
    assert (MASK.share(60, 2000), MASK.share(25_000, 100_000)) == ("3%", "25.0%")
    assert (MASK.share(0, 39), MASK.share(39, 39)) == ("0.0%", "100.0%")


@given(st.integers(11, 10**5), st.integers(11, 10**5))
def test_share_contains_the_true_value_at_its_precision(part, rest):
    ends = MASK.share(part, part + rest).removesuffix("%").split("-")
    true_share = round(100 * part / (part + rest), len(ends[0].partition(".")[2]))
    assert float(ends[0]) <= true_share <= float(ends[-1])


@given(st.integers(11, 10**6))
def test_rounded_score_is_shared_by_several_counts(sample_size):
    scores = Mask(True, sample_size).round_scores(np.arange(sample_size + 1) / sample_size)
    # The bins at 0 and 1 are half as wide, and float error can move a count across a boundary.
    assert np.unique_counts(scores).counts[1:-1].min() >= 4
    assert (scores[0], scores[-1]) == (0, 1)


@given(st.lists(st.integers(0, 40), min_size=2, max_size=8))
def test_estimated_cells_keep_the_total_and_move_a_visible_cell_by_five_at_most(row):
    [estimates] = MASK.estimate_cells([row])
    assert estimates.sum() == pytest.approx(sum(row))
    assert estimates.min() >= -1e-9
    assert (np.abs(estimates - row)[estimates >= 16] <= MAX_CELL_ERROR).all()


def test_inactive_mask_returns_exact_values():
    mask = Mask(active=False)
    assert (mask.count(3), mask.count(2031), mask.share(1, 8)) == ("3", "2,031", "12.5%")
    assert mask.enough([1, 20]).all()
    assert Mask(False, 20).round_scores(1 / 3) == 1 / 3
    assert mask.estimate_cells([[9, 1]]).tolist() == [[9, 1]]
    assert MASK.enough([10, 11]).tolist() == [False, True]
