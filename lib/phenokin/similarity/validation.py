"""Label encoding, and selection of the training vocabulary."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from phenokin._utils.label_alignment import align_labels
from phenokin.errors import InputError
from phenokin.similarity.sequences import VisitSequences

PAPER_MIN_PATIENTS, PAPER_MAX_SHARE = 5, 0.9


def encode_labels(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes, and each patient's index into them."""
    if y is None or np.ndim(values := np.asarray(y, dtype=object)) != 1:
        raise InputError("y must have one label for each patient, such as cohort.labels.")
    if (missing := pd.isna(values)).any():
        raise InputError(f"y has missing labels, the first at index {missing.argmax()}.")
    inferred_type = pd.api.types.infer_dtype(values)
    if inferred_type in ("floating", "mixed-integer-float"):
        if (fractional := np.array([not float(value).is_integer() for value in values])).any():
            raise InputError(f"y must contain class labels; got {values[fractional][0]}.")
    elif inferred_type not in ("string", "integer", "boolean", "empty"):
        raise InputError(f"y must be all strings or all integers; got {inferred_type} values.")
    return np.unique(np.array(values.tolist()), return_inverse=True)


def encode_row_labels(X: Any, row_count: int, y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return `encode_labels` of `y`, aligned to the `row_count` patients of `X`."""
    classes, labels = encode_labels(align_labels(X, y))
    if len(labels) != row_count:
        raise InputError(f"There are {row_count} patients but {len(labels)} labels.")
    return classes, labels


def select_vocabulary(
    sequences: VisitSequences, min_patients: int | None, max_share: float | None
) -> pd.Series:
    """Return the names, by sorted code, of the codes that are neither rare nor near-universal.

    A bound of None means the paper's value. It is disabled if it would remove at least half of all
    code occurrences, as it can in a small cohort.
    """
    if not len(sequences.codes):
        raise InputError("X has no codes.")
    occurrence_counts = pd.Series(
        np.bincount(sequences.codes, minlength=len(sequences.vocabulary)),
        index=sequences.vocabulary.index,
    )

    def retains_most_occurrences(min_patients: int, max_share: float) -> bool:
        retained_codes = sequences.frequent_codes(min_patients, max_share).index
        return 2 * occurrence_counts[retained_codes].sum() > occurrence_counts.sum()

    if min_patients is None:
        min_patients = (
            PAPER_MIN_PATIENTS if retains_most_occurrences(PAPER_MIN_PATIENTS, 1.0) else 1
        )
    if max_share is None:
        max_share = PAPER_MAX_SHARE if retains_most_occurrences(1, PAPER_MAX_SHARE) else 1.0
    vocabulary = sequences.frequent_codes(min_patients, max_share).sort_index()
    if vocabulary.empty:
        raise InputError(
            f"No code is in at least min_patients={min_patients} training patients and in at "
            f"most max_share={max_share} of them."
        )
    return vocabulary


def to_patient_ids(patients: Any) -> pd.Index:
    """Return one id, or a collection of ids, as an index of strings."""
    is_collection = isinstance(patients, Iterable) and not isinstance(patients, str)
    return pd.Index([str(name) for name in (patients if is_collection else [patients])], dtype=str)


def find_patient_rows(requested_ids: pd.Index, ids: pd.Index, subject: str) -> np.ndarray:
    """Return the row of each requested id in `ids`, which errors call `subject`."""
    ids = ids.astype(str)
    rows = np.flatnonzero(requested_ids.unique().get_indexer(ids) >= 0)
    matched_ids = ids[rows]
    if matched_ids.has_duplicates:
        repeated_id = matched_ids[matched_ids.duplicated()][0]
        raise InputError(f"{subject} has the patient {repeated_id!r} twice")
    indices = matched_ids.get_indexer(requested_ids)
    if (indices < 0).any():
        raise InputError(f"{subject} has no patient with the id {requested_ids[indices < 0][0]!r}")
    return rows[indices]


def warn_of_ignored_codes(counts: np.ndarray, kept_counts: np.ndarray) -> None:
    """Warn if a vocabulary keeps under half of all occurrences, or none of a patient's.

    The arguments are each patient's number of occurrences, before and after recoding.
    """
    emptied_count = np.count_nonzero((counts > 0) & (kept_counts == 0))
    dropped_count = counts.sum() - kept_counts.sum()
    if emptied_count or dropped_count > kept_counts.sum():
        warnings.warn(
            f"Codes outside vocabulary_ were ignored: {dropped_count:,} of {counts.sum():,} "
            f"occurrences. {emptied_count:,} of {len(counts):,} patients have no other code, and "
            "are treated as empty records.",
            skip_file_prefixes=(str(Path(__file__).parents[1]),),
        )
