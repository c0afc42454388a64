"""Attribution of a network's similarity score to the recorded codes.

Both heads score a pair: by the negative squared distance, or by the log-odds. A pair's *affinity*
is its score, minus each patient's mean score with the training patients, plus the mean score among
those. This double centering cancels every term that depends on one patient alone, and leaves
``(h_i - mean)' M (h_j - mean)``, where M is twice the identity or the matching matrix.

Affinity is thus linear in each vector. Each entry of a vector is linear in the codes of its winning
window, so a code's contribution is exact, and needs no sampling or refitting.
"""

from typing import Any

import numpy as np

from phenokin.similarity.base import NeighborClassifier
from phenokin.similarity.cnn.estimator import BaseCNN
from phenokin.similarity.distances import NeighborSearch
from phenokin.similarity.sequences import VisitSequences


def find_nearest_rows(model: NeighborClassifier, data: Any, patient: Any, k: int) -> np.ndarray:
    """Return the k other rows of `data` nearest to `patient`. Ties go to the lowest id."""
    ids = data.patient_ids
    others = np.flatnonzero(ids != patient.patient_ids[0])
    if not len(others):
        return others
    vectors = model.compute_vectors(data)[others]
    search = NeighborSearch(model.get_distance(), vectors, ids[others].argsort().argsort())
    return others[search.find_nearest(model.compute_vectors(patient), min(k, len(others)))[1][0]]


def decompose_embedding_by_event(
    network: BaseCNN, patient: VisitSequences, windows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the events that the network reads of one patient, and their terms in its vector.

    Parameters
    ----------
    network : fitted BaseCNN
    patient : VisitSequences of one patient
    windows : array of shape (n_dimensions,)
        The patient's row of ``winning_windows``.

    Returns
    -------
    visit_indices, code_indices : arrays of shape (n_events,)
        Numbered as in `patient`.
    terms : array of shape (n_events, n_dimensions)
        They sum to the vector, minus the terms of the biases.
    """
    visit_indices = np.repeat(np.arange(patient.n_visits[0]), np.diff(patient.visit_starts))
    vocabulary_indices = network.vocabulary_.index.get_indexer(
        patient.vocabulary.index[patient.codes]
    )
    is_read = (vocabulary_indices >= 0) & (
        visit_indices >= patient.n_visits[0] - network.max_visits
    )
    # The network drops visits without a known code, and renumbers the rest consecutively.
    read_visits, read_visit_indices = np.unique(visit_indices[is_read], return_inverse=True)

    weights = network.weights_
    embedded = weights["embedding"][vocabulary_indices[is_read]].astype(np.float64)
    sums = np.tile(weights["embedding_bias"].astype(np.float64), (len(read_visits), 1))
    np.add.at(sums, read_visit_indices, embedded)
    embedded *= sums[read_visit_indices] > 0

    starts = windows.reshape(len(network.widths_), -1)
    terms = np.zeros((len(read_visit_indices), *starts.shape))
    taps = [
        (width_index, offset)
        for width_index, width in enumerate(network.widths_)
        for offset in range(width)
    ]
    for (width_index, offset), filters in zip(taps, weights["filters"], strict=True):
        is_in_window = (starts[width_index] >= 0) & (
            starts[width_index] + offset == read_visit_indices[:, None]
        )
        terms[:, width_index] += is_in_window * (embedded @ filters.T)
    return (
        visit_indices[is_read],
        patient.codes[is_read],
        terms.reshape(len(read_visit_indices), len(windows)),
    )
