"""Time `PatientIndex.fit` against plain Keras, and everyone's neighbors at ten times the patients.

    PHENOKIN_DATA=public python -m benchmarks.patient_index_speed

The peer is the same network, loss, examples and optimizer, on dense arrays through `Model.fit`.
Its time leaves out what `PatientIndex.fit` also does: reading the records, and indexing them.
Six of its epochs are run, and each later one counts as the median of the last five.
"""

import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

import phenokin as pk
from benchmarks.harness import store_results
from benchmarks.patient_index import load_records
from phenokin.similarity.cnn.backend import keras
from phenokin.similarity.index.embedding import embed_timelines
from phenokin.similarity.index.estimator import create_neighbor_search
from phenokin.similarity.index.examples import (
    N_CONDITIONS,
    NEW,
    PRESENT,
    iterate_epochs,
    select_training_patients,
)
from phenokin.similarity.index.features import CONTEXT_NAMES

FIT_PATIENTS, N_NEIGHBORS, RECALL_QUERIES = 100_000, 20, 1_000
TIMED_PEER_EPOCHS = 6
SEARCH_SIZES = (10_000, 100_000, 1_000_000)


def measure_call(function: Callable[[], Any]) -> tuple[Any, dict[str, float]]:
    """Return the result, and the elapsed and processor seconds."""
    start, cpu_start = time.perf_counter(), time.process_time()
    result = function()
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    return result, {"seconds": seconds, "cpu_seconds": cpu_seconds}


def create_dense_trainer(index: pk.PatientIndex) -> Callable[[], None]:
    """Return a function that trains the peer for one more epoch."""
    timelines, n_codes = select_training_patients(index.timelines), len(index.vocabulary_)
    penalty = {"kernel_regularizer": keras.regularizers.L2(index.l2 / len(timelines))}
    inputs = keras.Input([2 * n_codes + len(CONTEXT_NAMES)]), keras.Input([N_CONDITIONS])
    hidden = keras.layers.Dense(index.hidden_size, "relu", **penalty)(inputs[0])
    hidden = keras.layers.Dropout(index.dropout)(hidden)
    summary = keras.layers.Dense(index.n_components, use_bias=False, **penalty)(hidden)
    logits = keras.layers.Dense(n_codes, **penalty)(keras.layers.concatenate([summary, inputs[1]]))

    def compute_loss(targets: Any, logits: Any) -> Any:
        is_new = keras.ops.cast(targets == NEW, "float32")
        losses = keras.ops.binary_crossentropy(is_new, logits, from_logits=True)
        return keras.ops.sum(keras.ops.where(targets == PRESENT, 0.0, losses), axis=1)

    model = keras.Model(inputs, logits)
    model.compile(keras.optimizers.Adam(index.learning_rate), compute_loss)
    epochs = iterate_epochs(timelines, n_codes, np.random.default_rng(0))

    def run_epoch() -> None:
        examples = next(epochs)
        dense = np.hstack([examples.features.codes.toarray(), examples.features.context])
        targets = examples.targets.astype(np.float32).toarray()
        model.fit((dense, examples.conditions), targets, index.batch_size, shuffle=False, verbose=0)

    return run_epoch


def measure_searches(index: pk.PatientIndex) -> Iterator[dict[str, Any]]:
    """Yield the time and recall by size. Past the survey's size, patients recur at other dates."""
    rng, timelines = np.random.default_rng(0), index.timelines
    first_days, last_days = timelines.day_range
    for size in SEARCH_SIZES:
        vectors = index.vectors_[rng.permutation(len(timelines))[:size]]
        while len(vectors) < size:
            snapshots = timelines.truncate(rng.integers(first_days + 1, last_days + 366))
            vectors = np.vstack([vectors, embed_timelines(index.weights_, snapshots)])[:size]
        ids = pd.RangeIndex(size).astype(str)
        (distances, _), times = measure_call(
            lambda v=vectors, i=ids: create_neighbor_search(v, i).find_nearest(None, N_NEIGHBORS)
        )
        # So few queries are searched exactly. A tie with the last exact neighbor counts as found.
        rows = rng.choice(size, RECALL_QUERIES, replace=False)
        search = create_neighbor_search(vectors, ids)
        (exact, _), exact_times = measure_call(
            lambda s=search, v=vectors, r=rows: s.find_nearest(v[r], N_NEIGHBORS, r)
        )
        yield {"task": "neighbours", "patients": size, **times} | {
            "recall": (distances[rows] <= exact[:, -1:] + 1e-9).mean(),
            "estimated_exact_seconds": exact_times["seconds"] * size / RECALL_QUERIES,
        }


def main() -> None:
    warnings.filterwarnings("ignore", "Codes outside vocabulary_")
    records = load_records()
    excluded_ids = np.random.default_rng(0).permutation(records.patient_ids)[FIT_PATIENTS:]
    index = pk.PatientIndex(random_state=0)
    _, index_times = measure_call(lambda: index.fit(records, exclude=excluded_ids))
    run_epoch = create_dense_trainer(index)
    epochs = pd.DataFrame([measure_call(run_epoch)[1] for _ in range(TIMED_PEER_EPOCHS)])
    keras_times = dict(epochs.iloc[0] + (index.max_epochs - 1) * epochs.iloc[1:].median())
    rows = [
        {"task": "fit", "method": method, "patients": FIT_PATIENTS, **times}
        for method, times in [("PatientIndex", index_times), ("Plain Keras", keras_times)]
    ]
    store_results("patient_index_speed", rows + list(measure_searches(index)))


if __name__ == "__main__":
    main()
