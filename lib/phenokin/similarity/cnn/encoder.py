"""The encoder from visits to patient vectors: Eqs. 1 and 2 and max-pooling, without padding.

A filter of width w is w taps, and tap k reads the k-th visit of a window. One window starts at
every visit; taps that reach past the patient's last visit read nothing. All windows meet all
filters in a single matrix product, in which a narrow filter has zeros for the taps that it lacks.

Shapes: d is the embedding size, q the filters of each width, m = q x the number of widths.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from phenokin.similarity.cnn.backend import keras, tf
from phenokin.similarity.sequences import VisitSequences, concatenate_ranges

Weights = dict[str, Any]

# Small enough that a chunk's windows fit in the CPU cache.
_VISITS_PER_CHUNK = 4096


class Batch(NamedTuple):
    """The index arrays of a batch of patients whose visits are concatenated."""

    codes: Any  # (events,)
    visit_of_code: Any  # (events,)
    patient_of_visit: Any  # (visits,)
    patient_ends: Any  # (patients,) one past each patient's last visit
    width_of_tap: Any  # (taps,) indices into filter_widths
    step_of_tap: Any  # (taps,) which visit of its window a tap reads
    windows: Any  # (visits x widest,) the visits of each window; one past the last means none


BATCH_SPEC = Batch(*[tf.TensorSpec([None], tf.int32)] * len(Batch._fields))
_WEIGHTS_SPEC = {
    "embedding": tf.TensorSpec([None, None]),  # (codes, d)
    "embedding_bias": tf.TensorSpec([None]),  # (d,)
    "filters": tf.TensorSpec([None, None, None]),  # (taps, q, d)
    "filter_bias": tf.TensorSpec([None]),  # (m,)
}


def pack_batch(visits: VisitSequences, widths: Sequence[int]) -> Batch:
    """Build the index arrays of `visits` for filters of the given `widths`."""
    step_of_tap, _ = concatenate_ranges(np.zeros(len(widths), dtype=int), np.asarray(widths))
    width_of_tap = np.repeat(np.arange(len(widths)), widths)
    patient_of_visit = np.repeat(np.arange(len(visits)), visits.n_visits)
    patient_ends = visits.patient_starts[1:]
    starts = np.arange(len(patient_of_visit))[:, None]
    visit_indices = starts + np.arange(max(widths))
    is_in_patient = visit_indices < patient_ends[patient_of_visit, None]
    arrays = (
        visits.codes,
        np.repeat(starts, np.diff(visits.visit_starts)),
        patient_of_visit,
        patient_ends,
        width_of_tap,
        step_of_tap,
        np.where(is_in_patient, visit_indices, len(starts)).ravel(),
    )
    return Batch(*(array.astype(np.int32) for array in arrays))


def pack_half_batches(visits: VisitSequences, widths: Sequence[int]) -> list[Batch]:
    """Split `visits` into two batches of similar size, or none if under two patients have visits.

    Most of the encoder's operations use one thread, so two concurrent halves are faster.
    """
    starts = visits.patient_starts
    split_indices = np.flatnonzero((starts > 0) & (starts < starts[-1]))
    if not len(split_indices):
        return []
    split_index = split_indices[np.abs(starts[split_indices] - starts[-1] / 2).argmin()]
    return [pack_batch(visits[:split_index], widths), pack_batch(visits[split_index:], widths)]


def initialize_weights(
    n_codes: int,
    embedding_size: int,
    widths: Sequence[int],
    n_filters: int,
    rng: np.random.Generator,
) -> Weights:
    """Return W_v and b_v of Eq. 1, and W_c and b_c of Eq. 2 with all widths' taps stacked."""
    return {
        "embedding": sample_normal_weights((n_codes, embedding_size), 0.02, rng),
        "embedding_bias": np.zeros(embedding_size, np.float32),
        "filters": np.concatenate(
            [
                sample_normal_weights(
                    (width, n_filters, embedding_size), (width * embedding_size) ** -0.5, rng
                )
                for width in widths
            ]
        ),
        "filter_bias": np.zeros(len(widths) * n_filters, np.float32),
    }


def sample_normal_weights(
    shape: tuple[int, ...], scale: float, rng: np.random.Generator
) -> np.ndarray:
    """Sample initial weights. The explicit seed keeps Keras from using global random state."""
    initializer = keras.initializers.RandomNormal(stddev=scale, seed=int(rng.integers(2**31 - 1)))
    return np.array(initializer(shape, dtype="float32"))


def embed_visits(weights: Weights, batch: Batch) -> tf.Tensor:
    """Apply Eq. 1: sum the embeddings of each visit's codes. Return shape (visits, d)."""
    n_visits = tf.size(batch.patient_of_visit)
    sums = tf.sparse.segment_sum(
        weights["embedding"], batch.codes, batch.visit_of_code, num_segments=n_visits
    )
    return tf.nn.relu(sums + weights["embedding_bias"])


def convolve_and_pool(
    weights: Weights, embedded: tf.Tensor, batch: Batch
) -> tuple[tf.Tensor, tf.Tensor]:
    """Apply Eq. 2 and max-pooling. Return vectors and winning windows' starts, (patients, m)."""

    @tf.custom_gradient
    def pool_max_windows(embedded: tf.Tensor, filters: tf.Tensor) -> Any:
        maxima, winners = _find_max_windows(embedded, filters, batch)
        return (maxima, winners), lambda upstream, _: _compute_pooling_gradients(
            upstream, winners, embedded, filters, batch
        )

    maxima, winners = pool_max_windows(embedded, tf.convert_to_tensor(weights["filters"]))
    # The bias and ReLU are monotonic, so they are applied after pooling. The maximum over no
    # windows is the lowest float, which gives a patient without visits the zero vector.
    return tf.nn.relu(maxima + weights["filter_bias"]), winners


def encode_patients(
    weights: Weights, visits: VisitSequences, widths: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the vectors and the start of each winning window in its patient, (patients, m).

    The window is -1 where the vector's entry is zero. Working memory is bounded.
    """
    tensors = {name: tf.convert_to_tensor(weights[name]) for name in _WEIGHTS_SPEC}
    vectors = np.empty((len(visits), tensors["filter_bias"].shape[0]), np.float32)
    windows = np.empty(vectors.shape, np.int32)
    _, split_indices = np.unique(visits.patient_starts[:-1] // _VISITS_PER_CHUNK, return_index=True)
    for start, end in pairwise([*split_indices, len(visits)]):
        chunk = visits[start:end]
        vectors[start:end], winners = _encode_batch(tensors, pack_batch(chunk, widths))
        relative_starts = winners.numpy() - chunk.patient_starts[:-1, None]
        windows[start:end] = np.where(vectors[start:end] > 0, relative_starts, -1)
    return vectors, windows


# With unspecified dimensions, one trace serves every network in the process.
@tf.function(input_signature=[_WEIGHTS_SPEC, BATCH_SPEC], autograph=False)
def _encode_batch(weights: Weights, batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
    return convolve_and_pool(weights, embed_visits(weights, batch), batch)


def _find_max_windows(
    embedded: tf.Tensor, filters: tf.Tensor, batch: Batch
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return each filter's maximum response and the visit at which it starts, (patients, m)."""
    n_visits, n_patients = tf.size(batch.patient_of_visit), tf.size(batch.patient_ends)
    _, n_filters, embedding_size = tf.unstack(tf.shape(filters), 3)
    n_widths, max_width = batch.width_of_tap[-1] + 1, tf.reduce_max(batch.step_of_tap) + 1
    tap_indices = tf.stack([batch.width_of_tap, batch.step_of_tap], axis=1)
    taps = tf.scatter_nd(tap_indices, filters, [n_widths, max_width, n_filters, embedding_size])
    taps = tf.reshape(tf.transpose(taps, [1, 3, 0, 2]), [max_width * embedding_size, -1])
    windows = tf.gather(tf.pad(embedded, [[0, 1], [0, 0]]), batch.windows)
    responses = tf.matmul(tf.reshape(windows, [n_visits, max_width * embedding_size]), taps)

    def max_per_patient(values: tf.Tensor) -> tf.Tensor:
        # The sorted form is twice as fast, but stops at the last patient who has a visit.
        segment_maxima = tf.math.segment_max(values, batch.patient_of_visit)
        return tf.pad(segment_maxima, [[0, n_patients - tf.shape(segment_maxima)[0]], [0, 0]])

    maxima = max_per_patient(responses)
    is_maximum = tf.cast(responses == tf.gather(maxima, batch.patient_of_visit), tf.float32)
    # Ties go to the latest window. Indices are floats, exact up to 16 million, because oneDNN logs
    # an error on a transpose of integers.
    visit_indices = tf.cast(tf.range(n_visits), tf.float32)[:, None]
    has_visits = batch.patient_ends > tf.pad(batch.patient_ends[:-1], [[1, 0]])
    return tf.where(has_visits[:, None], maxima, tf.float32.min), max_per_patient(
        is_maximum * visit_indices
    )


def _compute_pooling_gradients(
    upstream: tf.Tensor, winners: tf.Tensor, embedded: tf.Tensor, filters: tf.Tensor, batch: Batch
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the gradients by `embedded` and `filters`. Only winning windows contribute."""
    n_taps, n_filters, embedding_size = tf.unstack(tf.shape(filters), 3)
    n_patients = tf.size(batch.patient_ends)

    def expand_to_taps(pooled: tf.Tensor) -> tf.Tensor:
        by_width = tf.reshape(tf.transpose(pooled), [-1, n_filters, n_patients])
        return tf.reshape(tf.gather(by_width, batch.width_of_tap), [-1, n_patients])

    upstream = expand_to_taps(upstream)
    visit_indices = (
        tf.cast(expand_to_taps(winners), tf.int32)
        + tf.repeat(batch.step_of_tap, n_filters)[:, None]
    )
    nonzero_indices = tf.where(
        tf.reshape((upstream != 0) & (visit_indices < batch.patient_ends), [-1])
    )[:, 0]
    rows = nonzero_indices // tf.cast(n_patients, tf.int64)
    columns = tf.cast(tf.gather(tf.reshape(visit_indices, [-1]), nonzero_indices), tf.int64)
    taps_by_visits = tf.raw_ops.SparseTensorToCSRSparseMatrix(
        indices=tf.stack([rows, columns], axis=1),
        values=tf.gather(tf.reshape(upstream, [-1]), nonzero_indices),
        dense_shape=tf.cast([n_taps * n_filters, tf.size(batch.patient_of_visit)], tf.int64),
    )
    # SparseMatrixMatMul's own transpose_a sums its threads' results in nondeterministic order.
    visits_by_taps = tf.raw_ops.SparseMatrixTranspose(input=taps_by_visits, type=tf.float32)
    return (
        tf.raw_ops.SparseMatrixMatMul(
            a=visits_by_taps, b=tf.reshape(filters, [-1, embedding_size])
        ),
        tf.reshape(tf.raw_ops.SparseMatrixMatMul(a=taps_by_visits, b=embedded), tf.shape(filters)),
    )
