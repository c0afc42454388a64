"""The network that predicts the rest of a record, and its training loop.

Shapes: b is the batch size, h the hidden size, m the number of components, t that of targets.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from phenokin.similarity.cnn.backend import tf
from phenokin.similarity.cnn.encoder import Weights, sample_normal_weights
from phenokin.similarity.cnn.optimizer import apply_adam_updates, create_adam_state
from phenokin.similarity.index.examples import N_CONDITIONS, NEW, Examples
from phenokin.similarity.index.features import CONTEXT_NAMES

_WARMUP_STEPS = 20
_MASK_ROWS = 8_192


class Epoch(NamedTuple):
    """The examples of one epoch as dense arrays. Rows of cells are counted within a batch."""

    input_cells: Any  # (entries, 2)
    input_values: Any  # (entries,)
    input_offsets: Any  # (steps + 1,)
    target_cells: Any  # (entries, 2)
    is_new: Any  # (entries,)
    target_offsets: Any  # (steps + 1,)
    context: Any  # (patients, len(CONTEXT_NAMES))
    conditions: Any  # (patients, N_CONDITIONS)
    row_offsets: Any  # (steps + 1,)


_OFFSETS_SPEC, _CELLS_SPEC = tf.TensorSpec([None], tf.int64), tf.TensorSpec([None, 2], tf.int64)
_MATRIX_SPEC = tf.TensorSpec([None, None])
_SPARSE_SPECS = [_CELLS_SPEC, tf.TensorSpec([None]), _OFFSETS_SPEC]
_EPOCH_SPEC = Epoch._make([*_SPARSE_SPECS * 2, _MATRIX_SPEC, _MATRIX_SPEC, _OFFSETS_SPEC])


def initialize_weights(
    n_codes: int,
    hidden_size: int,
    n_components: int,
    target_shares: np.ndarray,
    rng: np.random.Generator,
) -> Weights:
    """Return the initial weights. `target_shares` is the fraction of patients with each target."""
    n_outputs = len(target_shares)
    return {
        "embedding": sample_normal_weights((2 * n_codes, hidden_size), 0.05, rng),
        "context": sample_normal_weights((len(CONTEXT_NAMES), hidden_size), 0.05, rng),
        "embedding_bias": np.zeros(hidden_size, np.float32),
        "bottleneck": sample_normal_weights((hidden_size, n_components), hidden_size**-0.5, rng),
        "output": sample_normal_weights((n_components + N_CONDITIONS, n_outputs), 0.02, rng),
        "output_bias": np.log(0.4 * target_shares, dtype=np.float32),
    }


def train_network(
    weights: Weights,
    epochs: Iterator[Examples],
    *,
    n_epochs: int,
    batch_size: int,
    learning_rate: float,
    l2: float,
    dropout: float,
    rng: np.random.Generator,
) -> Weights:
    """Minimize the cross-entropy of the new codes, summed over a batch, plus the L2 penalty.

    A thread draws the next of `epochs` during each one, so they must not share `rng`.
    """
    state = create_adam_state(weights)
    vector_spec, scalar_spec = tf.TensorSpec([None]), tf.TensorSpec([])
    graph = _run_epoch.get_concrete_function(
        state, _EPOCH_SPEC, vector_spec, vector_spec, scalar_spec, _MATRIX_SPEC, _OFFSETS_SPEC
    )
    # Random numbers for every step would take a tenth of its time, so steps share their masks.
    shape = _MASK_ROWS + batch_size, len(weights["embedding_bias"])
    masks = tf.constant((rng.random(shape) >= dropout) / (1 - dropout), tf.float32)

    def pack_next_epoch() -> Epoch:
        return pack_epoch(next(epochs), batch_size)

    with ThreadPoolExecutor(1) as executor:
        next_epoch = executor.submit(pack_next_epoch)
        for epoch_index in range(n_epochs):
            epoch, next_epoch = next_epoch.result(), executor.submit(pack_next_epoch)
            n_steps = len(epoch.row_offsets) - 1
            steps = epoch_index * n_steps + np.arange(1, n_steps + 1, dtype=np.float32)
            rates = learning_rate * compute_rate_factors(steps, n_epochs * n_steps)
            mask_offsets = rng.integers(_MASK_ROWS, size=n_steps)
            graph(state, epoch, steps, rates, np.float32(l2), masks, mask_offsets)
    return {name: weight.numpy() for name, (weight, _, _) in state.items()}


def compute_rate_factors(steps: np.ndarray, n_steps: int) -> np.ndarray:
    """Return the learning rate's schedule: a warm-up, a third at 1, and a linear decay."""
    return np.minimum(steps / _WARMUP_STEPS, 1.5 * (1 - steps / n_steps) + 0.01).clip(max=1)


def pack_epoch(examples: Examples, batch_size: int) -> Epoch:
    """Split `examples` into batches of nearly equal size, at most `batch_size`."""
    n_rows = len(examples.conditions)
    row_offsets = np.linspace(0, n_rows, ceil(n_rows / batch_size) + 1).astype(np.int64)
    batch_rows = np.arange(n_rows) - np.repeat(row_offsets[:-1], np.diff(row_offsets))

    def pack_matrix(matrix: Any, values: np.ndarray) -> tuple[np.ndarray, ...]:
        cells = np.column_stack([np.repeat(batch_rows, np.diff(matrix.indptr)), matrix.indices])
        return cells, values.astype(np.float32), matrix.indptr[row_offsets].astype(np.int64)

    codes, context = examples.features
    inputs = pack_matrix(codes, codes.data)
    targets = pack_matrix(examples.targets, examples.targets.data == NEW)
    return Epoch._make([*inputs, *targets, context, examples.conditions, row_offsets])


def compute_gradients(weights: Weights, epoch: Epoch, step: Any, masks: Any) -> Weights:
    """Return the loss's gradients on batch `step`. Dropout uses the first rows of `masks`."""
    inputs, targets, rows = (
        slice(offsets[step], offsets[step + 1])
        for offsets in (epoch.input_offsets, epoch.target_offsets, epoch.row_offsets)
    )
    shape = [rows.stop - rows.start, tf.shape(weights["embedding"], tf.int64)[0]]
    codes = tf.SparseTensor(epoch.input_cells[inputs], epoch.input_values[inputs], tf.stack(shape))
    with tf.GradientTape() as tape:
        tape.watch(weights)
        hidden = tf.sparse.sparse_dense_matmul(codes, weights["embedding"])  # (b, h)
        hidden += _apply_dense_layer(
            epoch.context[rows], weights["context"], weights["embedding_bias"]
        )
        hidden = tf.nn.relu(hidden) * masks[: shape[0]]
        summary = tf.concat([hidden @ weights["bottleneck"], epoch.conditions[rows]], 1)
        logits = _apply_dense_layer(summary, weights["output"], weights["output_bias"])  # (b, t)
    # The loss's derivative is the probability, less 1 for a new code, and 0 for one in the input.
    # No dense target is built, and no logarithm is taken.
    probabilities, cells = tf.sigmoid(logits), epoch.target_cells[targets]
    residuals = (tf.gather_nd(probabilities, cells) - 1) * epoch.is_new[targets]
    return tape.gradient(
        logits, weights, tf.tensor_scatter_nd_update(probabilities, cells, residuals)
    )


def _apply_dense_layer(inputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    # A column of ones puts the bias and its gradient in the matrix products.
    return tf.pad(inputs, [[0, 0], [0, 1]], constant_values=1) @ tf.concat([kernel, bias[None]], 0)


# With unspecified dimensions, one trace serves every index in the process.
@tf.function(autograph=False)
def _run_epoch(
    state: dict[str, list[tf.Variable]],
    epoch: Epoch,
    steps: tf.Tensor,
    rates: tf.Tensor,
    l2: tf.Tensor,
    masks: tf.Tensor,
    mask_offsets: tf.Tensor,
) -> tf.Tensor:
    def run_step(step: tf.Tensor) -> list[tf.Tensor]:
        weights = {name: weight.read_value() for name, (weight, _, _) in state.items()}
        gradients = compute_gradients(weights, epoch, step, masks[mask_offsets[step] :])
        apply_adam_updates(state, weights, gradients, rates[step], l2, steps[step])
        return [step + 1]

    return tf.while_loop(lambda step: step < tf.size(steps), run_step, [0], parallel_iterations=1)
