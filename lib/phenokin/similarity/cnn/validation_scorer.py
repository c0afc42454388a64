"""The validation metrics of an epoch: loss, ranking AUC, and the spread that detects collapse."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import rankdata

from phenokin.errors import InputError
from phenokin.similarity.base import LabeledSequences
from phenokin.similarity.canonical_order import hash_sequences
from phenokin.similarity.cnn.encoder import Weights, encode_patients
from phenokin.similarity.cnn.losses import HEADS, Head
from phenokin.similarity.cnn.optimizer import StepHyperparameters
from phenokin.similarity.cnn.sampling import BalancedSampler
from phenokin.similarity.sequences import VisitSequences

# Fixed samples of these sizes make the cost of validation independent of the cohort's size.
MAX_ANCHORS, MAX_REFERENCES = 2048, 256


class ValidationScorer:
    """Score weights by how well validation anchors rank training references."""

    def __init__(
        self,
        head: str,
        widths: Sequence[int],
        hyperparameters: StepHyperparameters,
        train: LabeledSequences,
        validation: LabeledSequences,
        rng: np.random.Generator,
    ) -> None:
        self._head: Head = HEADS[head]
        self._widths = widths
        self._margin, self._dropout = float(hyperparameters.margin), float(hyperparameters.dropout)
        anchors = BalancedSampler(validation[1], rng).sample_batch(MAX_ANCHORS)
        references = BalancedSampler(train[1], rng).sample_batch(MAX_REFERENCES)
        self._anchors, self._labels = validation[0][anchors], validation[1][anchors]
        self._references, classes = train[0][references], train[1][references]
        self._is_same_class = self._labels[:, None] == classes
        self._is_dissimilar = _select_dissimilar_pairs(self._references, classes)

    def evaluate_weights(self, weights: Weights) -> tuple[Weights, dict[str, float]]:
        """Return `weights` with their center and scale added, and their validation metrics."""
        anchors, _ = encode_patients(weights, self._anchors, self._widths)
        references, _ = encode_patients(weights, self._references, self._widths)
        with np.errstate(all="ignore"):  # diverged weights give NaN, which is never selected
            center, scale = map(
                np.array, self._head.compute_center_and_scale(references, self._dropout)
            )
            anchors, references = (anchors - center) / scale, (references - center) / scale
            scores = np.asarray(self._head.compute_scores(weights, anchors, references))
            reference_scores = np.asarray(
                self._head.compute_scores(weights, references, references)
            )
            # This is |h_i - h_j|^2 for the triplet head, and |L h_i - L h_j|^2 / 2 for the other.
            squared_distances = (
                reference_scores.diagonal()[:, None] + reference_scores.diagonal()
            ) / 2 - reference_scores
            loss = self._head.compute_loss(
                scores, self._is_same_class, ~self._is_same_class, self._margin
            )
            return weights | {"centre": center, "scale": scale.reshape(1)}, {
                "validation_loss": float(loss),
                "validation_auc": compute_ranking_auc(scores, self._is_same_class, self._labels),
                "spread": float(np.median(squared_distances[self._is_dissimilar])),
            }


def compute_ranking_auc(scores: np.ndarray, same: np.ndarray, labels: np.ndarray) -> float:
    """Return the class-averaged fraction of triplets whose positive outscores their negative."""
    positives, negatives = same.sum(axis=1), (~same).sum(axis=1)
    u_statistics = (rankdata(scores, axis=1) * same).sum(axis=1) - positives * (positives + 1) / 2
    aucs = np.divide(
        u_statistics,
        positives * negatives,
        out=np.full(len(u_statistics), 0.5),
        where=positives > 0,
    )
    return float(np.average(aucs, weights=1 / np.bincount(labels)[labels]))


def _select_dissimilar_pairs(visits: VisitSequences, labels: np.ndarray) -> np.ndarray:
    """Return a mask of the pairs that differ in both class and record."""
    hashes, has_visits = hash_sequences(visits), visits.n_visits > 0
    is_dissimilar = (labels[:, None] != labels) & (hashes[:, None] != hashes)
    if not is_dissimilar.any():
        raise InputError(
            "The training patients all have the same visits; classes must differ in X."
        )
    # A patient without visits is the zero vector, which is distant even from a collapsed embedding.
    is_nonempty_pair = is_dissimilar & has_visits[:, None] & has_visits
    return is_nonempty_pair if is_nonempty_pair.any() else is_dissimilar
