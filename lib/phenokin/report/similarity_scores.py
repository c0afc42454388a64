"""One split's scores of a similarity method, on the test labels and on a permutation of them.

A table of scores has a row for each measure, and three columns. `value` is exact. `estimate` does
not depend on any count that the mask hides, and may be published once it is rounded. `null` is the
estimate on the permuted labels.
"""

from collections.abc import Callable, Mapping
from copy import copy
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from phenokin.report.masking import Mask
from phenokin.report.similarity import mask_disclosive_scores
from phenokin.similarity.metrics import clustering_scores, confusion_matrix, prediction_scores

_NEIGHBOR_COUNTS = (5, 50, 200)


def compute_macro_auc(labels: Any, probabilities: pd.DataFrame) -> float:
    """Return the mean AUC of each class in `labels` against the rest. Columns are classes."""
    labels = np.asarray(labels)
    aucs = [roc_auc_score(labels == name, probabilities[name]) for name in np.unique(labels)]
    return float(np.mean(aucs))


def predict_probabilities(model: Any, X: Any, validation: tuple[Any, Any]) -> pd.DataFrame:
    """Return class probabilities for an AUC, from the neighbor count that is best on `validation`.

    Five votes give only six ranks, which would understate the AUC of a method that votes.
    """

    def predict(candidate: Any, patients: Any) -> pd.DataFrame:
        return pd.DataFrame(candidate.predict_proba(patients), columns=model.classes_)

    if hasattr(model, "kneighbors"):
        model = max(
            (copy(model).set_params(n_neighbors=count) for count in _NEIGHBOR_COUNTS),
            key=lambda voter: compute_macro_auc(validation[1], predict(voter, validation[0])),
        )
    return predict(model, X)


def score_predictions(
    labels: pd.Series, predicted: np.ndarray, probabilities: pd.DataFrame, mask: Mask, seed: int
) -> pd.DataFrame:
    """Return `prediction_scores` and the macro AUC. Methods with one `seed` share the null."""

    def compute_scores(truth: np.ndarray, mask: Mask) -> pd.Series:
        scores = prediction_scores(mask.estimate_cells(confusion_matrix(truth, predicted)))
        scores["AUC"] = compute_macro_auc(truth, probabilities)
        return scores

    return _build_score_table(compute_scores, labels, mask, seed)


def score_clusters(labels: pd.Series, clusters: np.ndarray, mask: Mask, seed: int) -> pd.DataFrame:
    """Return `clustering_scores`. Estimates are NaN where purity reveals 1 to 10 patients."""

    def compute_scores(truth: np.ndarray, mask: Mask) -> pd.Series:
        scores = clustering_scores(truth, clusters)
        return mask_disclosive_scores(scores, "purity", len(truth), mask)

    return _build_score_table(compute_scores, labels, mask, seed)


def concatenate_scores(tables: Mapping[tuple[str, int], pd.DataFrame]) -> pd.DataFrame:
    """Join tables of scores by (method, repeat), with those and the measure as columns."""
    return pd.concat(tables, names=["method", "repeat", "measure"]).reset_index()


def convert_to_results(scores: pd.DataFrame, mask: Mask) -> pd.DataFrame:
    """Return concatenated scores in the form that `Chapter.save` takes."""
    masked_values = mask.round_scores(scores["estimate"])
    return scores.drop(columns=["estimate", "null"]).assign(masked_value=masked_values)


def _build_score_table(
    compute_scores: Callable[[np.ndarray, Mask], pd.Series],
    labels: pd.Series,
    mask: Mask,
    seed: int,
) -> pd.DataFrame:
    truth = labels.to_numpy()
    return pd.DataFrame(
        {
            "value": compute_scores(truth, Mask(active=False)),
            "estimate": compute_scores(truth, mask),
            "null": compute_scores(np.random.default_rng(seed).permutation(truth), mask),
        }
    )
