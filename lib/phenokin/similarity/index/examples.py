"""Training examples without labels: part of a record is the input, and the rest is the target."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from phenokin.errors import InputError
from phenokin.similarity.index.features import Features, compute_features, cut_timelines
from phenokin.similarity.index.timelines import Timelines
from phenokin.similarity.sequences import compute_offsets

# An epoch draws at most this many patients, so that training time is bounded.
MAX_EPOCH_PATIENTS = 200_000
_MAX_SNAPSHOTS, _SNAPSHOTS_PER_PATIENT = 30_000, 2
N_CONDITIONS = 4
NEW, PRESENT = 1, -1  # the values of `Examples.targets`
_REVERSED_SHARE, _MASKED_SHARE, _MASKED_CODE_SHARE = 0.4, 0.3, 0.35


class Examples(NamedTuple):
    """One example for each patient.

    Attributes
    ----------
    features : Features
    conditions : array of shape (n_patients, N_CONDITIONS)
        How each example was made: the log of the days past the cut, and whether it is reversed,
        masked, or of a single day. Only the output layer reads them, so that the length of
        follow-up does not enter the vectors.
    targets : CSR array of shape (n_patients, n_targets)
        `NEW` for a code that is only in the rest of the record. `PRESENT` for one in the input,
        which the loss ignores.
    """

    features: Features
    conditions: np.ndarray
    targets: sparse.csr_array

    def select_rows(self, rows: np.ndarray) -> Examples:
        features = Features(self.features.codes[rows], self.features.context[rows])
        return Examples(features, self.conditions[rows], self.targets[rows])


def select_training_patients(timelines: Timelines) -> Timelines:
    """Return the patients whose records can be split, sorted by id to be free of row order."""
    code_counts = np.diff(np.searchsorted(timelines.pair_starts, timelines.event_starts))
    if np.count_nonzero(code_counts > 1) < 2:
        raise InputError("There is nothing to learn from: fewer than 2 patients have 2 codes.")
    first_days, last_days = timelines.day_range
    order = timelines.patient_ids.argsort()
    return timelines[order[((code_counts > 1) | (first_days < last_days))[order]]]


def sample_examples(timelines: Timelines, n_targets: int, rng: np.random.Generator) -> Examples:
    """Cut each record at a random day. The first `n_targets` codes of the vocabulary are targets.

    Some records are read backwards, and some lose random codes from the input. A record of one day
    has no cut, so it always loses codes.
    """
    first_days, last_days = timelines.day_range
    is_single_day = first_days == last_days
    cut_draws, reverse_draws, mask_draws = rng.random((3, len(timelines)))
    cut_days = first_days + 1 + (cut_draws * (last_days - first_days)).astype(np.int32)
    is_reversed = (reverse_draws < _REVERSED_SHARE) & ~is_single_day
    has_mask = (mask_draws < _MASKED_SHARE) | is_single_day
    rows = timelines.patient_of_event[timelines.pair_starts]
    is_masked = has_mask[rows] & (rng.random(len(rows), np.float32) < _MASKED_CODE_SHARE)
    features, is_input = cut_timelines(timelines, cut_days, is_reversed, is_masked)

    remaining_days = np.where(is_reversed, cut_days - first_days, last_days - cut_days)
    conditions = [np.log(remaining_days + 30) - 5.5, is_reversed, has_mask, is_single_day]
    codes = timelines.codes[timelines.pair_starts]
    is_target = codes < n_targets
    targets = sparse.csr_array(
        (
            np.where(is_input[is_target], np.int8(PRESENT), np.int8(NEW)),
            codes[is_target],
            compute_offsets(np.bincount(rows[is_target], minlength=len(timelines))),
        ),
        shape=(len(timelines), n_targets),
    )
    return Examples(features, np.stack(conditions, axis=1, dtype=np.float32), targets)


def sample_snapshots(timelines: Timelines, rng: np.random.Generator) -> Features:
    """Return the features of records as of random days, each day of each record equally likely."""
    first_days, last_days = timelines.day_range
    lengths = (last_days - first_days + 1).astype(np.int64)
    size = min(_MAX_SNAPSHOTS, _SNAPSHOTS_PER_PATIENT * len(timelines))
    rows = rng.choice(len(timelines), size, p=lengths / lengths.sum())
    stop_days = first_days[rows] + 1 + rng.integers(lengths[rows])
    return compute_features(timelines[rows].truncate(stop_days))


def iterate_epochs(
    timelines: Timelines, n_targets: int, rng: np.random.Generator
) -> Iterator[Examples]:
    """Yield shuffled examples without end, cut anew each time."""
    while True:
        rows = rng.permutation(len(timelines))
        if len(rows) > MAX_EPOCH_PATIENTS:
            yield sample_examples(timelines[rows[:MAX_EPOCH_PATIENTS]], n_targets, rng)
        else:
            yield sample_examples(timelines, n_targets, rng).select_rows(rows)
