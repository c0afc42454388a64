"""The network's input: what a record holds on one side of a cut."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from phenokin.similarity.index.timelines import DAYS_PER_YEAR, Timelines, pack_keys
from phenokin.similarity.sequences import compute_offsets

RECENCY_DAYS = 90  # An event's weight in the recency feature falls by e in this many days.
_COUNT_WEIGHT = 0.25  # Having a code says far more than the number of its repeats.
# The columns of `Features.context`, by the name under which explanations sum them.
CONTEXT_NAMES = (
    *["Amount of care"] * 2,
    *["Time between visits"] * 3,
    *["Age"] * 2,
    *["Sex"] * 2,
)


class Features(NamedTuple):
    """One row for each patient.

    Attributes
    ----------
    codes : CSR array of shape (n_patients, 2 * n_codes)
        Column 2c is ``1 + log(count) / 4`` of code c, and column 2c + 1 is the logarithm of one
        plus its recency-weighted count. A row is divided by the root of its number of codes.
    context : array of shape (n_patients, len(CONTEXT_NAMES))
        The numbers of visit days and of codes; the days since the last visit, since the first and
        between visits; age and whether it is known; female and male.
    """

    codes: sparse.csr_array
    context: np.ndarray


def compute_features(timelines: Timelines) -> Features:
    """Return the features of whole timelines, as of their `end_days`."""
    return cut_timelines(timelines, timelines.end_days, np.zeros(len(timelines), bool))[0]


def cut_timelines(
    timelines: Timelines,
    cut_days: np.ndarray,
    is_reversed: np.ndarray,
    is_masked: np.ndarray | None = None,
) -> tuple[Features, np.ndarray]:
    """Return the features of the events before each cut, and which pairs are in them.

    Parameters
    ----------
    timelines : Timelines
    cut_days : array of shape (n_patients,)
    is_reversed : array of shape (n_patients,)
        Where true, time runs backwards: the input is the events on and after the cut.
    is_masked : array of shape (n_pairs,), optional
        The (patient, code) pairs of `timelines.pair_starts` that are left out of the input.
    """
    event_counts, starts = np.diff(timelines.event_starts), timelines.pair_starts
    lags = np.repeat(cut_days, event_counts) - timelines.days
    lags = np.where(np.repeat(is_reversed, event_counts), 1 - lags, lags).astype(np.float32)
    counts = np.add.reduceat(lags > 0, starts, dtype=np.float32)
    recent_counts = np.add.reduceat(compute_recency_weights(lags), starts)
    is_input = counts > 0 if is_masked is None else (counts > 0) & ~is_masked

    pairs = np.flatnonzero(is_input)
    rows, columns = timelines.patient_of_event[starts[pairs]], timelines.codes[starts[pairs]]
    code_counts = np.bincount(rows, minlength=len(timelines))
    values = np.column_stack(
        [1 + _COUNT_WEIGHT * np.log(counts[pairs]), np.log1p(recent_counts[pairs])]
    )
    values /= np.sqrt(code_counts, dtype=np.float32)[rows, None]
    columns = np.column_stack([2 * columns, 2 * columns + 1])
    codes = sparse.csr_array(
        (values.ravel(), columns.ravel(), 2 * compute_offsets(code_counts)),
        shape=(len(timelines), 2 * len(timelines.vocabulary)),
    )
    context = _compute_context(timelines, cut_days, is_reversed, code_counts)
    return Features(codes, context), is_input


def compute_recency_weights(lags: np.ndarray) -> np.ndarray:
    """Return the weight of events that lie `lags` days before the cut; zero for the others."""
    # The cap keeps products of the weights clear of subnormal numbers, which are slow.
    return (lags > 0) * np.exp(-np.minimum(abs(lags) / RECENCY_DAYS, 20))


def _compute_context(
    timelines: Timelines, cut_days: np.ndarray, is_reversed: np.ndarray, code_counts: np.ndarray
) -> np.ndarray:
    keys, offsets = timelines.visit_days
    cut_keys = pack_keys(np.arange(len(timelines)), cut_days)
    cut_offsets = np.searchsorted(keys, cut_keys)
    day_counts = np.where(is_reversed, offsets[1:] - cut_offsets, cut_offsets - offsets[:-1])
    has_visits = day_counts > 0

    def compute_lags(forward_indices: np.ndarray, reversed_indices: np.ndarray) -> np.ndarray:
        lags = np.zeros(len(timelines), np.float32)
        indices = np.where(is_reversed, reversed_indices, forward_indices)[has_visits]
        lags[has_visits] = abs(cut_keys[has_visits] - keys[indices]) + is_reversed[has_visits]
        return lags

    gaps = compute_lags(cut_offsets - 1, cut_offsets)
    lengths = compute_lags(offsets[:-1], offsets[1:] - 1)
    mean_intervals = (lengths - gaps) / np.maximum(day_counts - 1, 1)
    ages = 1970 + cut_days / DAYS_PER_YEAR - timelines.birth_years
    # The constants center and scale each column roughly, for any data.
    columns = [
        np.log1p(day_counts, dtype=np.float32) - 1.5,
        np.log1p(code_counts, dtype=np.float32) - 1,
        (np.log1p(gaps) - 3.5) / 2,
        (np.log1p(lengths) - 5) / 2,
        (np.log1p(mean_intervals, dtype=np.float32) - 3) / 2,
        np.nan_to_num((ages.clip(0, 100) - 50) / 15),
        ~np.isnan(ages),
        timelines.sexes == 1,
        timelines.sexes == 0,
    ]
    return np.stack(columns, axis=1, dtype=np.float32)
