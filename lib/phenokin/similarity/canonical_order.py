"""An order of patients and classes that depends only on their records.

A model trains on its patients in this order and breaks ties by it, so that permuting the rows or
renaming the classes does not change the fit.
"""

import numpy as np
import pandas as pd

from phenokin.similarity.sequences import VisitSequences


def hash_sequences(sequences: VisitSequences) -> np.ndarray:
    """Hash each patient's codes, and the visit that each is in, to one 64-bit number."""
    n_visits = sequences.n_visits
    visit_indices = np.arange(n_visits.sum()) - np.repeat(sequences.patient_starts[:-1], n_visits)
    entries = np.repeat(visit_indices << 32, np.diff(sequences.visit_starts)) + sequences.codes + 1
    # Sums are modulo 2**64, so differences of the cumulative sum are exact per-patient sums.
    cumulative_sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(_mix_bits(entries))])
    return _mix_bits(
        np.diff(cumulative_sums[sequences.visit_starts[sequences.patient_starts]])
        + _mix_bits(n_visits)
    )


def compute_canonical_order(
    hashes: np.ndarray, labels: np.ndarray, patient_ids: pd.Index
) -> tuple[np.ndarray, np.ndarray]:
    """Return a pseudo-random permutation of the patients, and a rank for each class.

    `hashes` are those of the patients' records, and `labels` their classes, 0, 1, ... Classes are
    ranked by decreasing size, and then by the sum of their patients' hashes.
    """
    sizes = np.bincount(labels)
    class_hashes = np.zeros(len(sizes), np.uint64)
    np.add.at(class_hashes, labels, hashes)
    class_ranks = np.argsort(np.lexsort((class_hashes, -sizes)))

    # Numbering the duplicates of a (record, class) key interleaves classes that share a record,
    # such as the empty one, so that no single class fills a list of tied neighbors.
    keys = _mix_bits(hashes + _mix_bits(class_ranks[labels]))
    id_order = patient_ids.argsort()
    duplicate_indices = (
        pd.Series(keys[id_order]).groupby(keys[id_order]).cumcount().to_numpy(np.uint64)
    )
    return id_order[
        np.argsort(_mix_bits(keys[id_order] + duplicate_indices), kind="stable")
    ], class_ranks


def _mix_bits(values: np.ndarray) -> np.ndarray:
    return pd.util.hash_array(values.astype(np.uint64))
