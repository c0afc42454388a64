"""The training loop: epochs of class-balanced batches, with early stopping on validation data."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from math import ceil

import numpy as np
import pandas as pd

from phenokin.similarity.base import LabeledSequences
from phenokin.similarity.cnn.backend import tf
from phenokin.similarity.cnn.encoder import Batch, Weights, pack_half_batches
from phenokin.similarity.cnn.optimizer import AdamOptimizer, StepHyperparameters
from phenokin.similarity.cnn.sampling import BalancedSampler
from phenokin.similarity.cnn.validation_scorer import ValidationScorer

# An epoch makes several passes over a small cohort, so that Adam takes enough steps.
MIN_STEPS_PER_EPOCH = 20
# An embedding has collapsed when its spread is below this fraction of the untrained network's. The
# softmax head's spread is that of L h, which shrinks anyway if labels are uninformative.
COLLAPSE_THRESHOLDS = {"triplet": 2e-2, "softmax": 1e-3}
# A smaller gain in validation score can select an epoch, but does not reset `patience`.
MIN_IMPROVEMENT = 2e-3


def run_epoch(
    optimizer: AdamOptimizer,
    train: LabeledSequences,
    widths: Sequence[int],
    sampler: BalancedSampler,
    batch_size: int,
    rng: np.random.Generator,
) -> float:
    """Run one epoch and return its mean loss. A thread packs the next batch during each step."""
    visits, labels = train
    n_steps = max(MIN_STEPS_PER_EPOCH, ceil(len(labels) / batch_size))
    batches = [
        (sampler.sample_batch(batch_size), rng.integers(2**31 - 1, size=2, dtype=np.int32))
        for _ in range(n_steps)
    ]

    def pack_step(step: int) -> list[Batch]:
        halves = pack_half_batches(visits[batches[step][0]], widths)
        return [Batch(*map(tf.constant, half)) for half in halves]

    losses = []
    with ThreadPoolExecutor(1) as executor:
        next_batch = executor.submit(pack_step, 0)
        for step, (rows, seed) in enumerate(batches):
            halves = next_batch.result()
            if step + 1 < n_steps:
                next_batch = executor.submit(pack_step, step + 1)
            losses.append(optimizer.train_step(halves, labels[rows], seed))
    return pd.Series(losses).mean()


def train_network(
    head: str,
    weights: Weights,
    widths: Sequence[int],
    hyperparameters: StepHyperparameters,
    train: LabeledSequences,
    validation: LabeledSequences,
    *,
    batch_size: int,
    max_epochs: int,
    patience: int | None,
    rng: np.random.Generator,
    compute_validation_f1: Callable[[Weights], float] | None,
) -> tuple[Weights, int, pd.DataFrame]:
    """Return the best epoch's weights, that epoch, and a row of metrics for every epoch.

    The best epoch has not collapsed, and has the largest validation AUC, plus F1 where given.
    If every epoch collapsed, it is epoch 0, the initial weights.
    """
    scorer = ValidationScorer(head, widths, hyperparameters, train, validation, rng)
    best_weights, initial_metrics = scorer.evaluate_weights(weights)
    history = [{"training_loss": np.nan, **initial_metrics}]
    optimizer, sampler = (
        AdamOptimizer(head, weights, hyperparameters),
        BalancedSampler(train[1], rng),
    )
    best_epoch, best_key = 0, (-np.inf, -np.inf)
    last_improved_epoch, improvement_threshold = 0, -np.inf
    for epoch in range(1, max_epochs + 1):
        loss = run_epoch(optimizer, train, widths, sampler, batch_size, rng)
        weights, metrics = scorer.evaluate_weights(optimizer.get_weights())
        if np.inf > metrics["spread"] > COLLAPSE_THRESHOLDS[head] * initial_metrics["spread"]:
            if compute_validation_f1:
                metrics["validation_f1"] = compute_validation_f1(weights)
            score = metrics["validation_auc"] + metrics.get("validation_f1", 0)
            # The loss only breaks ties: with uninformative labels it is lowest on collapse.
            if (selection_key := (score, -metrics["validation_loss"])) >= best_key:
                best_weights, best_epoch, best_key = weights, epoch, selection_key
            if score > improvement_threshold:
                last_improved_epoch, improvement_threshold = epoch, score + MIN_IMPROVEMENT
        history.append({"training_loss": loss, **metrics})
        if patience is not None and epoch - last_improved_epoch >= patience:
            break
    return best_weights, best_epoch, pd.DataFrame(history).rename_axis("epoch")
