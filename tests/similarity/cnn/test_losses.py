from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.metrics import log_loss, roc_auc_score

from phenokin.similarity.cnn.backend import keras, tf
from phenokin.similarity.cnn.encoder import (
    convolve_and_pool,
    embed_visits,
    initialize_weights,
    pack_batch,
    pack_half_batches,
)
from phenokin.similarity.cnn.losses import (
    compute_cross_entropy,
    compute_negative_squared_distances,
    compute_pair_logits,
    compute_triplet_loss,
)
from phenokin.similarity.cnn.optimizer import AdamOptimizer, StepHyperparameters
from phenokin.similarity.cnn.validation_scorer import compute_ranking_auc
from phenokin.similarity.sequences import to_visit_sequences


def make_pair_masks(labels):
    different = np.not_equal.outer(labels, labels)
    return ~different & ~np.eye(len(labels), dtype=bool), different


def compute_batch_triplet_loss(h, labels, margin):
    return compute_triplet_loss(
        compute_negative_squared_distances({}, h, h), *make_pair_masks(labels), margin
    )


@given(st.lists(st.integers(0, 2), min_size=1, max_size=8), st.sampled_from([0.0, 0.5, 20.0]))
def test_triplet_loss_and_gradient_equal_eq_7_over_all_triplets(labels, margin):
    h = np.random.default_rng(len(labels)).normal(size=(len(labels), 3))
    costs, gradient = [], np.zeros_like(h)
    for a, p, n in permutations(range(len(h)), 3):
        if labels[a] == labels[p] != labels[n]:
            costs.append(max(0, ((h[a] - h[p]) ** 2).sum() + margin - ((h[a] - h[n]) ** 2).sum()))
            if costs[-1]:
                gradient[[a, p, n]] += 2 * np.array([h[n] - h[p], h[p] - h[a], h[a] - h[n]])
    h = tf.constant(h)
    with tf.GradientTape() as tape:
        tape.watch(h)
        loss = compute_batch_triplet_loss(h, labels, margin)
    n_triplets = max(1, len(costs))
    assert float(loss) == pytest.approx(sum(costs) / n_triplets, abs=1e-9)
    np.testing.assert_allclose(tape.gradient(loss, h), gradient / n_triplets, atol=1e-9)


@pytest.mark.parametrize("labels", [[0, 0, 0], [0, 1, 2]])
def test_triplet_loss_is_zero_without_triplets(labels):
    assert float(compute_batch_triplet_loss(tf.eye(3), labels, 1.0)) == 0


def test_triplet_loss_equals_margin_on_collapse():
    assert float(compute_batch_triplet_loss(tf.ones((4, 2)), [0, 0, 1, 1], 0.75)) == 0.75


def test_cross_entropy_equals_softmax_over_h_and_s():
    rng = np.random.default_rng(0)
    labels, h = [0, 0, 1, 1, 2], rng.random((5, 4))
    L, W_h = rng.normal(size=(2, 4)), rng.normal(size=(4, 4))
    layer, biases = rng.normal(size=(2, 5)), rng.normal(size=2)
    layer[:, -1].sort()  # gives S a positive coefficient
    pairs = list(permutations(range(5), 2))
    pair_features = [[*(W_h @ h[i] + W_h @ h[j]), h[i] @ L.T @ L @ h[j]] for i, j in pairs]
    expected_probabilities = softmax(pair_features @ layer.T + biases, axis=1)[:, 1]

    *w, a = layer[1] - layer[0]
    weights = {"matching": a**0.5 * L, "popularity": W_h.T @ w, "pair_bias": np.diff(biases)}
    logits = compute_pair_logits(weights, h, h)
    np.testing.assert_allclose(
        tf.sigmoid(logits).numpy()[*zip(*pairs, strict=True)], expected_probabilities
    )
    expected = log_loss([labels[i] == labels[j] for i, j in pairs], expected_probabilities)
    assert float(compute_cross_entropy(logits, *make_pair_masks(labels), 0.0)) == pytest.approx(
        expected
    )


def test_ranking_auc_averages_each_anchors_auc_within_its_class():
    labels, references = np.array([0, 0, 0, 1]), np.array([0, 1] * 5)
    scores = np.random.default_rng(0).integers(3, size=(4, 10))  # with ties
    same = labels[:, None] == references
    aucs = [roc_auc_score(*anchor) for anchor in zip(same, scores, strict=True)]
    assert compute_ranking_auc(scores, same, labels) == pytest.approx(
        (np.mean(aucs[:3]) + aucs[3]) / 2
    )


def test_optimizer_steps_equal_keras_adam_with_l2():
    rng = np.random.default_rng(0)
    visits = to_visit_sequences(
        [rng.integers(9, size=(n, 2)).astype(str) for n in (1, 3, 6, 2, 5, 0)]
    )
    labels, batch = np.array([0, 1] * 3), pack_batch(visits, [2, 3])
    initial_weights = initialize_weights(visits.shape[1], 5, [2, 3], 4, rng)
    optimizer = AdamOptimizer(
        "triplet",
        initial_weights,
        StepHyperparameters(learning_rate=0.01, l2=0.02, dropout=0, margin=1),
    )
    weights, adam = (
        {k: tf.Variable(v) for k, v in initial_weights.items()},
        keras.optimizers.Adam(0.01),
    )
    for _ in range(3):
        with tf.GradientTape() as tape:
            h, _ = convolve_and_pool(weights, embed_visits(weights, batch), batch)
            loss = compute_batch_triplet_loss(h, labels, 1.0)
            total = loss + sum(
                map(keras.regularizers.L2(0.02), map(weights.get, ["embedding", "filters"]))
            )
        adam.apply(tape.gradient(total, list(weights.values())), list(weights.values()))
        assert optimizer.train_step(
            pack_half_batches(visits, [2, 3]), labels, np.zeros(2, np.int32)
        ) == pytest.approx(float(loss), rel=1e-4)
    for name in ("embedding", "filters"):
        np.testing.assert_allclose(optimizer.get_weights()[name], weights[name], atol=1e-4)
