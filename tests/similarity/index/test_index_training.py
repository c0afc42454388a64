import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phenokin.similarity.cnn.backend import tf
from phenokin.similarity.index import examples as examples_module
from phenokin.similarity.index.examples import NEW, PRESENT, iterate_epochs, sample_examples
from phenokin.similarity.index.features import cut_timelines
from phenokin.similarity.index.timelines import MISSING_DAY, Timelines
from phenokin.similarity.index.training import compute_gradients, initialize_weights, pack_epoch

EVENTS = st.lists(st.tuples(st.integers(0, 3), st.integers(-50, 50)), max_size=8)


def make_timelines(patients):
    events = np.array([e for patient in patients for e in sorted(patient)], np.int32).reshape(-1, 2)
    size = len(patients)
    return Timelines(
        *events.T,
        np.cumsum([0, *map(len, patients)]),
        pd.DataFrame({"code": list("abcd")}),
        pd.RangeIndex(size),
        np.full(size, MISSING_DAY),
        np.full(size, 1950.0),
        np.ones(size),
        has_dates=True,
    )


@given(st.lists(st.tuples(EVENTS, st.integers(-60, 60), st.booleans()), min_size=1, max_size=4))
def test_features_equal_naive_loops_over_one_side_of_the_cut(cases):
    patients, cuts, is_reversed = zip(*cases, strict=True)
    features, _ = cut_timelines(make_timelines(patients), np.array(cuts), np.array(is_reversed))
    for row, (events, cut, backwards) in enumerate(cases):
        lags = [(code, day - cut + 1 if backwards else cut - day) for code, day in events]
        lags = [(code, lag) for code, lag in lags if lag > 0]
        codes, days, expected = {c for c, _ in lags}, {lag for _, lag in lags}, np.zeros((4, 2))
        for code in codes:
            own = np.array([lag for c, lag in lags if c == code])
            expected[code] = 1 + np.log(len(own)) / 4, np.log1p(np.exp(-own / 90).sum())
        expected /= np.sqrt(len(codes) or 1)
        assert np.allclose(features.codes[[row]].toarray(), expected.ravel(), atol=1e-5)
        gap, length = min(days, default=0), max(days, default=0)
        raw = [len(days), len(codes), gap, length, (length - gap) / max(len(days) - 1, 1)]
        scaled = (np.log1p(raw) - [1.5, 1, 3.5, 5, 3]) / [1, 1, 2, 2, 2]
        assert np.allclose(features.context[row, :5], scaled, atol=1e-5)


def test_examples_target_exactly_the_codes_outside_the_input(index):
    timelines, n_codes = index.timelines, len(index.vocabulary_)
    examples = sample_examples(timelines, n_codes, np.random.default_rng(0))
    has_code = np.zeros((len(timelines), n_codes), bool)
    has_code[timelines.patient_of_event, timelines.codes] = True
    is_input, targets = examples.features.codes.toarray()[:, ::2] > 0, examples.targets.toarray()
    assert np.array_equal(targets == PRESENT, is_input)
    assert np.array_equal(targets == NEW, has_code & ~is_input)
    assert 0.2 < is_input.sum() / has_code.sum() < 0.8


def test_epoch_of_large_records_is_a_bounded_sample(index, monkeypatch):
    monkeypatch.setattr(examples_module, "MAX_EPOCH_PATIENTS", 50)
    examples = next(iterate_epochs(index.timelines, 5, np.random.default_rng(0)))
    assert examples.targets.shape == (50, 5)


@pytest.mark.parametrize("step", [0, 2])
def test_gradients_equal_autodiff_of_the_dense_loss(index, step):
    rng, n_codes = np.random.default_rng(0), len(index.vocabulary_)
    examples = sample_examples(index.timelines, 10, rng)
    initial = initialize_weights(n_codes, 7, 3, np.full(10, 0.3), rng)
    weights = {name: tf.constant(value) for name, value in initial.items()}
    masks = np.float32(2 * rng.integers(2, size=(100, 7)))
    actual = compute_gradients(weights, pack_epoch(examples, 100), step, masks)

    (codes, context), conditions, targets = examples.select_rows(100 * step + np.arange(100))
    with tf.GradientTape() as tape:
        tape.watch(weights)
        hidden = tf.matmul(codes.toarray(), weights["embedding"])
        hidden += tf.matmul(context, weights["context"]) + weights["embedding_bias"]
        summary = tf.concat([(tf.nn.relu(hidden) * masks) @ weights["bottleneck"], conditions], 1)
        losses = tf.nn.sigmoid_cross_entropy_with_logits(
            np.float32(targets.toarray() == NEW),
            summary @ weights["output"] + weights["output_bias"],
        )
        loss = tf.reduce_sum(losses * np.float32(targets.toarray() != PRESENT))
    for name, expected in tape.gradient(loss, weights).items():
        assert np.allclose(actual[name], expected, atol=1e-4), name
