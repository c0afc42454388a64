"""Scores for prediction, clustering and retrieval."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn import metrics
from sklearn.utils.multiclass import unique_labels

from phenokin._utils.label_alignment import align_labels
from phenokin.errors import InputError


def confusion_matrix(truth: ArrayLike, predicted: ArrayLike) -> pd.DataFrame:
    """Count patients by true class (rows) and predicted class (columns).

    Examples
    --------
    >>> confusion_matrix(["copd", "copd", "obesity"], ["copd", "obesity", "obesity"]).to_numpy()
    array([[1, 1],
           [0, 1]])
    """
    truth, predicted = _validate_paired_arrays(truth, predicted)
    classes = unique_labels(truth, predicted)
    return pd.DataFrame(
        metrics.confusion_matrix(truth, predicted, labels=classes),
        index=pd.Index(classes, name="true"),
        columns=pd.Index(classes, name="predicted"),
    )


def prediction_scores(confusion: ArrayLike) -> pd.Series:
    """Score a confusion matrix both as the paper computed its Table 2, and as it printed.

    Parameters
    ----------
    confusion : array-like of shape (n_classes, n_classes)
        True classes in rows.

    Returns
    -------
    Series
        "accuracy" is the fraction of correct predictions. "recall", "precision" and "F1" are
        means over classes; a class that is never predicted has precision 0. These four give the
        paper's numbers. Its formulas give two others: "printed accuracy" is the mean accuracy of
        each class against the rest, and "printed F1" the harmonic mean of precision and recall.

    Examples
    --------
    >>> from phenokin.similarity.published import TABLE_3
    >>> prediction_scores(TABLE_3["Euclidean"])[["accuracy", "printed accuracy"]].round(3).tolist()
    [0.566, 0.711]
    """
    counts = np.asarray(confusion, dtype=float)
    if counts.ndim != 2 or len(counts) != counts.shape[1] or not counts.sum() > 0:
        raise InputError(f"confusion must be a square, nonzero matrix; got shape {counts.shape}.")
    true_positives, actual, predicted = counts.diagonal(), counts.sum(axis=1), counts.sum(axis=0)
    recall, precision = (
        _divide_safely(true_positives, actual).mean(),
        _divide_safely(true_positives, predicted).mean(),
    )
    return pd.Series(
        {
            "accuracy": true_positives.sum() / counts.sum(),
            "recall": recall,
            "precision": precision,
            "F1": _divide_safely(2 * true_positives, actual + predicted).mean(),
            "printed accuracy": 1 - (actual + predicted - 2 * true_positives).mean() / counts.sum(),
            "printed F1": float(_divide_safely(2 * precision * recall, precision + recall)),
        }
    )


def clustering_scores(truth: ArrayLike, clusters: ArrayLike) -> pd.Series:
    """Return the Rand index, the adjusted Rand index, purity and NMI of a clustering.

    Only the adjusted index is near zero for random clusters whatever the classes' sizes. NMI
    divides by the mean of the two entropies, as the paper does.

    Examples
    --------
    >>> clustering_scores(["a", "a", "b", "b"], [0, 0, 0, 1]).round(2).to_dict()
    {'Rand': 0.5, 'adjusted Rand': 0.0, 'purity': 0.75, 'NMI': 0.34}
    """
    truth, clusters = _validate_paired_arrays(truth, clusters)
    overlaps = metrics.cluster.contingency_matrix(truth, clusters)
    return pd.Series(
        {
            "Rand": metrics.rand_score(truth, clusters),
            "adjusted Rand": metrics.adjusted_rand_score(truth, clusters),
            "purity": overlaps.max(axis=0).sum() / len(truth),
            "NMI": metrics.normalized_mutual_info_score(truth, clusters),
        }
    )


def retrieval_scores(truth: ArrayLike, train_labels: ArrayLike, positions: ArrayLike) -> pd.Series:
    """Score lists of neighbours.

    Parameters
    ----------
    truth : array-like of shape (n_queries,)
    train_labels : array-like of shape (n_training_patients,)
    positions : array of shape (n_queries, k)
        As `kneighbors` returns them.

    Returns
    -------
    Series
        "precision at k" is the share of neighbours in their query's class. "distinct neighbours"
        is how many training patients appear in `positions`.

    Examples
    --------
    >>> retrieval_scores(["a", "b"], ["a", "a", "b"], [[0, 1], [2, 0]]).to_dict()
    {'precision at k': 0.75, 'distinct neighbours': 3.0}
    """
    truth, positions = _validate_paired_arrays(truth, positions, ndim=2)
    is_same_class = np.asarray(train_labels)[positions] == truth[:, None]
    return pd.Series(
        {"precision at k": is_same_class.mean(), "distinct neighbours": len(np.unique(positions))}
    )


def _validate_paired_arrays(
    truth: ArrayLike, other: ArrayLike, ndim: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    truth, other = np.asarray(align_labels(other, truth, "truth")), np.asarray(other)
    if truth.ndim != 1 or other.ndim != ndim or len(truth) != len(other) or not len(truth):
        raise InputError(
            f"truth must have one result per label; got shapes {truth.shape} and {other.shape}."
        )
    return truth, other


def _divide_safely(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, 1)
