"""Time a training epoch at the paper's size: packed visits against two padded Keras networks.

    python -m benchmarks.networks

All have the same layer sizes, dropout, L2 penalty, triplet loss, optimizer and batches, and
each runs in a new process. Graph tracing is not timed. The comparison favors the peers: building
batches is timed only for phenokin. The peers do no validation, so the ratio excludes it;
``seconds_with_validation`` is a whole epoch of the public ``fit``.
"""

import pickle
import tempfile
import time
from math import ceil
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

import phenokin as pk
from benchmarks.harness import run_in_subprocess, store_results
from benchmarks.tuning import simulate_paper_sized_cohort
from phenokin.similarity.cnn.sampling import BalancedSampler

DEFAULTS = pk.TripletCNN()
N_ROUNDS = 3  # Rounds interleave the methods, so that changes in machine load affect all.


def time_packed_epoch(cohort_path: str, embedding_size: int, network: str) -> dict[str, Any]:
    """Time an epoch's training steps inside the public ``fit``, excluding the first epoch."""
    from phenokin.similarity.cnn import training

    train, validation = pickle.loads(Path(cohort_path).read_bytes())
    run_epoch = training.run_epoch
    start_times: list[float] = []
    end_times: list[float] = []

    def run_timed_epoch(*arguments: Any) -> float:
        start_times.append(time.perf_counter())
        loss = run_epoch(*arguments)
        end_times.append(time.perf_counter())
        return loss

    with mock.patch.object(training, "run_epoch", run_timed_epoch):
        model = getattr(pk, network)(embedding_size=embedding_size, max_epochs=5, patience=None)
        model.fit(*train, validation=validation)
    return {
        "seconds": np.subtract(end_times, start_times)[1:].mean(),
        "seconds_with_validation": np.diff(end_times).mean(),
    }


def time_padded_epoch(cohort_path: str, embedding_size: int, lookup: bool) -> dict[str, Any]:
    """Time one epoch of Keras layers on visits padded to 150, as the paper describes."""
    from phenokin.similarity.cnn.backend import keras, tf
    from phenokin.similarity.cnn.losses import (
        compute_negative_squared_distances,
        compute_triplet_loss,
    )

    (visits, labels), _ = pickle.loads(Path(cohort_path).read_bytes())
    visits = visits.last(DEFAULTS.max_visits)
    visits, labels = visits.recode(visits.frequent_codes()), np.unique_inverse(labels)[1]
    n_codes, length = visits.shape[1], DEFAULTS.max_visits
    padded_shape = (DEFAULTS.batch_size, length)
    penalty = keras.regularizers.L2(DEFAULTS.l2)
    if lookup:
        embedding_layer = keras.layers.Embedding(
            n_codes, embedding_size, embeddings_regularizer=penalty
        )
    else:
        embedding_layer = keras.layers.Dense(
            embedding_size, use_bias=False, kernel_regularizer=penalty
        )
    embedding_layer.build((None, length, n_codes))
    bias = keras.Variable(np.zeros(embedding_size), dtype="float32")
    visit_sums = keras.Input((length, embedding_size))
    embedded = keras.layers.ReLU()(visit_sums)
    convolutions = [
        keras.layers.Conv1D(
            DEFAULTS.n_filters, width, activation="relu", kernel_regularizer=penalty
        )
        for width in DEFAULTS.filter_widths
    ]
    pooled = [keras.layers.GlobalMaxPooling1D()(layer(embedded)) for layer in convolutions]
    dropped = keras.layers.Dropout(DEFAULTS.dropout)(keras.layers.Concatenate()(pooled))
    encoder = keras.Model(visit_sums, dropped)
    weights = [*embedding_layer.trainable_weights, bias, *encoder.trainable_weights]
    optimizer = keras.optimizers.Adam(DEFAULTS.learning_rate)
    optimizer.build(weights)

    def build_inputs(batch: pk.VisitSequences) -> list[Any]:
        visit_indices = np.flatnonzero(np.arange(length) < batch.n_visits[:, None])
        visit_index_by_code = np.repeat(visit_indices, np.diff(batch.visit_starts))
        if lookup:  # Only recorded codes are looked up; a visit's code list is not padded.
            return [tf.constant(batch.codes), tf.constant(visit_index_by_code)]
        multi_hot = np.zeros((np.prod(padded_shape), n_codes), np.float32)
        multi_hot[visit_index_by_code, batch.codes] = 1
        return [tf.constant(multi_hot.reshape(*padded_shape, n_codes))]

    def train_step(inputs: list[Any], classes: Any) -> Any:
        is_negative = classes[:, None] != classes
        is_positive = ~is_negative & ~tf.eye(padded_shape[0], dtype=tf.bool)
        with tf.GradientTape() as tape:
            sums = embedding_layer(inputs[0])
            if lookup:
                sums = tf.math.unsorted_segment_sum(sums, inputs[1], np.prod(padded_shape))
            vectors = encoder(
                tf.reshape(sums, (*padded_shape, embedding_size)) + bias, training=True
            )
            scores = compute_negative_squared_distances({}, vectors, vectors)
            loss = compute_triplet_loss(scores, is_positive, is_negative, DEFAULTS.margin)
            loss += tf.add_n([*embedding_layer.losses, *encoder.losses])
        optimizer.apply(tape.gradient(loss, weights), weights)
        return loss

    lookup_spec = [tf.TensorSpec([None], tf.int32), tf.TensorSpec([None], tf.int64)]
    inputs_spec = lookup_spec if lookup else [tf.TensorSpec([*padded_shape, n_codes])]
    compiled_step = tf.function(
        train_step, input_signature=[inputs_spec, tf.TensorSpec(padded_shape[:1], tf.int64)]
    )
    sampler = BalancedSampler(labels, np.random.default_rng(0))

    def time_step() -> float:
        rows = sampler.sample_batch(DEFAULTS.batch_size)
        inputs, classes = build_inputs(visits[rows]), tf.constant(labels[rows])
        start_time = time.perf_counter()
        compiled_step(inputs, classes).numpy()
        return time.perf_counter() - start_time

    n_warmup_steps, n_steps = 3, ceil(len(labels) / DEFAULTS.batch_size)
    return {"seconds": sum([time_step() for _ in range(n_warmup_steps + n_steps)][n_warmup_steps:])}


METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "TripletCNN": ("time_packed_epoch", {"network": "TripletCNN"}),
    "SoftmaxCNN": ("time_packed_epoch", {"network": "SoftmaxCNN"}),
    "Keras, padded multi-hot": ("time_padded_epoch", {"lookup": False}),
    "Keras, padded lookup": ("time_padded_epoch", {"lookup": True}),
}


def main() -> None:
    train, validation, _ = simulate_paper_sized_cohort(seed=0)
    visits = train[0].last(DEFAULTS.max_visits)
    shape = {"patients": len(visits), "visits": int(visits.n_visits.sum())}
    shape["codes"] = len(visits.frequent_codes())
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        cohort_path = Path(directory) / "cohort.pickle"
        cohort_path.write_bytes(pickle.dumps((train, validation)))
        for size in (DEFAULTS.embedding_size, 2 * DEFAULTS.embedding_size):
            rounds = [
                {"method": method}
                | run_in_subprocess(
                    f"benchmarks.networks:{function}",
                    cohort_path=str(cohort_path),
                    embedding_size=size,
                    **arguments,
                )
                for _ in range(N_ROUNDS)
                for method, (function, arguments) in METHODS.items()
            ]
            results = pd.DataFrame(rounds).groupby("method", sort=False).median().to_dict("index")
            rows += [
                {"method": method, "embedding_size": size, **shape}
                | {"seconds": result["seconds"], "peak_mb": result["peak_mb"]}
                | {"seconds_with_validation": result.get("seconds_with_validation")}
                | {"times_triplet_cnn": result["seconds"] / results["TripletCNN"]["seconds"]}
                for method, result in results.items()
            ]
    store_results("networks", rows)


if __name__ == "__main__":
    main()
