import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from phenokin.similarity.cnn.backend import keras, tf
from phenokin.similarity.cnn.encoder import (
    convolve_and_pool,
    embed_visits,
    encode_patients,
    initialize_weights,
    pack_batch,
)
from phenokin.similarity.sequences import to_visit_sequences

EMBEDDING_SIZE, N_FILTERS = 6, 4
visit = st.lists(st.sampled_from("abcdefg"), min_size=1, max_size=3)
cohorts = st.lists(st.lists(visit, max_size=7), min_size=1, max_size=5)
width_lists = st.lists(st.integers(1, 5), min_size=1, max_size=3)


def make_random_weights(visits, widths):
    """Return weights with large biases, with which a padded window could win the pooling."""
    rng = np.random.default_rng(0)
    initial_weights = initialize_weights(visits.shape[1], EMBEDDING_SIZE, widths, N_FILTERS, rng)
    return {
        name: rng.normal(size=value.shape).astype(np.float32)
        for name, value in initial_weights.items()
    }


def split_kernels(weights, widths):
    taps = tf.split(weights["filters"], widths)
    return zip(taps, tf.split(weights["filter_bias"], len(widths)), strict=True)


def compute_feature_maps(weights, patient, widths):
    """Apply Eqs. 1 and 2 to one patient with dense Keras operations. Return shape (visits, m)."""
    multi_hot = np.zeros((patient.n_visits[0], patient.shape[1]), np.float32)
    multi_hot[
        np.repeat(np.arange(len(multi_hot)), np.diff(patient.visit_starts)), patient.codes
    ] = 1
    embedded = keras.ops.relu(
        multi_hot @ tf.identity(weights["embedding"]) + weights["embedding_bias"]
    )
    maps = []
    for taps, bias in split_kernels(weights, widths):
        padded = keras.ops.pad(embedded, [(0, len(taps) - 1), (0, 0)])[None]
        maps.append(keras.ops.conv(padded, tf.transpose(taps, [0, 2, 1]))[0] + bias)
    return keras.ops.relu(keras.ops.concatenate(maps, axis=1))


def compute_dense_vectors(weights, visits, widths):
    zero_vector = tf.zeros(len(widths) * N_FILTERS)
    return tf.stack(
        [
            tf.reduce_max(compute_feature_maps(weights, visits[row], widths), axis=0)
            if n
            else zero_vector
            for row, n in enumerate(visits.n_visits)
        ]
    )


@given(cohorts, width_lists)
@example([[], []], [3])
@example([[], [["a"]], [], [["b"], ["a"]], []], [1, 5])
def test_encoder_vectors_and_windows_equal_dense_convolution(patients, widths):
    visits = to_visit_sequences(patients)
    weights = make_random_weights(visits, widths)
    vectors, windows = encode_patients(weights, visits, widths)
    np.testing.assert_allclose(vectors, compute_dense_vectors(weights, visits, widths), atol=1e-4)
    assert ((windows == -1) == (vectors == 0)).all()
    for row in np.flatnonzero(visits.n_visits):
        maps = compute_feature_maps(weights, visits[row], widths).numpy()
        np.testing.assert_allclose(
            maps[windows[row], np.arange(maps.shape[1])], vectors[row], atol=1e-4
        )


@pytest.mark.parametrize("widths", [[1], [3, 4, 5], [2, 2]])
def test_encoder_gradient_equals_dense_convolution(widths):
    rng = np.random.default_rng(1)
    lengths = [0, 1, 9, 2, 0, 4, 12]
    patients = [[rng.choice(40, 3).astype(str) for _ in range(n)] for n in lengths]
    visits = to_visit_sequences([*patients, [["7"]] * 8])  # the last one's windows tie
    weights = {
        name: tf.constant(value) for name, value in make_random_weights(visits, widths).items()
    }
    upstream = rng.normal(size=(len(visits), len(widths) * N_FILTERS)).astype(np.float32)
    batch = pack_batch(visits, widths)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(weights)
        packed, _ = convolve_and_pool(weights, embed_visits(weights, batch), batch)
        dense = compute_dense_vectors(weights, visits, widths)
    actual, expected = (tape.gradient(h, weights, tf.constant(upstream)) for h in (packed, dense))
    for name in weights:
        assert np.abs(expected[name]).max() > 0.1
        np.testing.assert_allclose(tf.convert_to_tensor(actual[name]), expected[name], atol=1e-4)


def test_encoder_vector_is_independent_of_batch():
    rng = np.random.default_rng(2)
    lengths = rng.choice([0, 1, 2, 150], 200)  # enough visits for several chunks
    visits = to_visit_sequences([rng.integers(30, size=(n, 2)).astype(str) for n in lengths])
    weights = make_random_weights(visits, [3, 5])
    batched, windows = encode_patients(weights, visits, [3, 5])
    unbatched = np.concatenate(
        [encode_patients(weights, visits[row], [3, 5])[0] for row in range(200)]
    )
    np.testing.assert_allclose(unbatched, batched, atol=1e-4)
    assert (windows < np.maximum(lengths, 0)[:, None]).all()


def test_pack_batch_does_not_pad_short_records():
    visits = to_visit_sequences([[["a"]]] * 100 + [[["a"]] * 150])
    batch = pack_batch(visits, [3])
    assert len(batch.patient_of_visit) == 100 + 150
    assert len(batch.windows) == 3 * (100 + 150)
