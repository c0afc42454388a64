"""One Adam step on one batch, in a graph that is traced once for each head."""

from typing import Any, NamedTuple

import numpy as np

from phenokin.similarity.cnn.backend import tf
from phenokin.similarity.cnn.encoder import (
    BATCH_SPEC,
    Batch,
    Weights,
    convolve_and_pool,
    embed_visits,
)
from phenokin.similarity.cnn.losses import HEADS

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-7


class StepHyperparameters(NamedTuple):
    """The hyperparameters of a step. They are graph inputs, so a change needs no retracing."""

    learning_rate: Any
    l2: Any
    dropout: Any
    margin: Any


class AdamOptimizer:
    """Weights under training, with Adam's two moments of each.

    A Keras optimizer is bound to its variables, and would be retraced for every network. These
    variables have unspecified dimensions, so one graph serves every vocabulary and parameter set.
    """

    def __init__(self, head: str, weights: Weights, hyperparameters: StepHyperparameters) -> None:
        self._state = create_adam_state(weights)
        self._head_name, self._n_steps = head, 0
        self._hyperparameters = StepHyperparameters(
            *(tf.constant(value, tf.float32) for value in hyperparameters)
        )
        self._graph = _apply_adam_step.get_concrete_function(
            head, self._state, self._hyperparameters, [BATCH_SPEC] * 2, *_STEP_SPECS
        )

    def train_step(
        self, halves: list[Batch], labels: np.ndarray, dropout_seed: np.ndarray
    ) -> float:
        """Update the weights, and return the batch's loss without the L2 penalty."""
        if not halves:
            return np.nan  # fewer than two patients have visits
        self._n_steps += 1
        step_inputs = (halves, labels.astype(np.int32), dropout_seed, np.float32(self._n_steps))
        return float(self._graph(self._head_name, self._state, self._hyperparameters, *step_inputs))

    def get_weights(self) -> Weights:
        """Return a copy of the weights as NumPy arrays."""
        return {name: weight.numpy() for name, (weight, _, _) in self._state.items()}


_STEP_SPECS = (tf.TensorSpec([None], tf.int32), tf.TensorSpec([2], tf.int32), tf.TensorSpec([]))


@tf.function(autograph=False)
def _apply_adam_step(
    head: str,
    state: dict[str, list[tf.Variable]],
    hyperparameters: StepHyperparameters,
    halves: list[Batch],
    labels: tf.Tensor,
    seed: tf.Tensor,
    n_steps: tf.Tensor,
) -> tf.Tensor:
    weights = {name: weight.read_value() for name, (weight, _, _) in state.items()}
    different = labels[:, None] != labels
    same = ~different & ~tf.eye(tf.size(labels), dtype=tf.bool)
    with tf.GradientTape() as tape:
        tape.watch(weights)
        vectors = tf.concat(
            [convolve_and_pool(weights, embed_visits(weights, h), h)[0] for h in halves], 0
        )
        vectors *= tf.nn.experimental.stateless_dropout(
            tf.ones_like(vectors), hyperparameters.dropout, seed
        )
        center, scale = HEADS[head].compute_center_and_scale(vectors)
        vectors = (vectors - center) / scale
        scores = HEADS[head].compute_scores(weights, vectors, vectors)
        loss = HEADS[head].compute_loss(scores, same, different, hyperparameters.margin)
    gradients = tape.gradient(loss, weights)
    learning_rate, l2 = hyperparameters.learning_rate, hyperparameters.l2
    apply_adam_updates(state, weights, gradients, learning_rate, l2, n_steps)
    return loss


def create_adam_state(weights: Weights) -> dict[str, list[tf.Variable]]:
    """Return each weight and its two moments, as variables with unspecified dimensions."""
    return {
        name: [
            tf.Variable(initial_value, shape=[None] * value.ndim)
            for initial_value in (value, np.zeros_like(value), np.zeros_like(value))
        ]
        for name, value in weights.items()
    }


def apply_adam_updates(
    state: dict[str, list[tf.Variable]],
    weights: Weights,
    gradients: Weights,
    learning_rate: tf.Tensor,
    l2: tf.Tensor,
    n_steps: tf.Tensor,
) -> None:
    """Update `state` in place. Every weight but the biases has the penalty ``l2 * weight**2``."""
    for name, gradient in gradients.items():
        if not name.endswith("bias"):
            gradient += 2 * l2 * weights[name]
        weight, first_moment, second_moment = state[name]
        tf.raw_ops.ResourceApplyAdam(
            var=weight.handle,
            m=first_moment.handle,
            v=second_moment.handle,
            beta1_power=_BETA_1**n_steps,
            beta2_power=_BETA_2**n_steps,
            lr=learning_rate,
            beta1=_BETA_1,
            beta2=_BETA_2,
            epsilon=_EPSILON,
            grad=gradient,
        )
