"""Two reference classifiers that are not in the paper. They have no distance or neighbors."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import sparse
from scipy.special import softmax
from sklearn import linear_model

from phenokin._utils.constraints import number, one_of
from phenokin.similarity.base import LabeledSequences, SequenceClassifier
from phenokin.similarity.baselines.counts import WEIGHTING, compute_weighted_counts
from phenokin.similarity.sequences import VisitSequences


class MajorityClass(SequenceClassifier):
    """Predict the largest training class for every patient. Probabilities are class frequencies.

    Examples
    --------
    >>> MajorityClass().fit([[["250"]], [["250"]], [["496"]]], [0, 0, 1]).predict([[["496"]]])
    array([0])
    """

    _constraints: ClassVar = {}

    def _fit(
        self, train: VisitSequences, labels: np.ndarray, validation: LabeledSequences | None
    ) -> None:
        self.shares_ = np.bincount(labels) / len(labels)

    def _compute_class_probabilities(
        self, sequences: VisitSequences
    ) -> tuple[np.ndarray, np.ndarray]:
        return np.tile(self.shares_, (len(sequences), 1)), np.zeros(len(sequences), dtype=int)


@dataclass(kw_only=True, eq=False, repr=False)
class LogisticRegression(SequenceClassifier):
    """Multinomial logistic regression on sparse code counts, with an L2 penalty.

    Parameters
    ----------
    C : float
        The inverse of the penalty's strength, as in scikit-learn.
    class_weight : "balanced" or None
        "balanced" gives each class the same total weight, as macro-averaged scores do. Choose
        None for probabilities that follow the classes' frequencies.
    weighting : {"raw", "binary", "log", "unit"}
        See `compute_weighted_counts`.
    min_patients, max_share
        See `SimilarityModel`.

    Attributes
    ----------
    coef_ : array of shape (n_classes, n_codes)
    intercept_ : array of shape (n_classes,)
        Rows follow `classes_`, and columns `vocabulary_`.

    Examples
    --------
    >>> LogisticRegression().fit([[["250"]], [["496"]]], [0, 1]).predict([[["496"]]])
    array([1])
    """

    C: float = 1.0
    class_weight: str | None = "balanced"
    weighting: str = "unit"
    min_patients: int | None = None
    max_share: float | None = None

    _constraints: ClassVar = SequenceClassifier._constraints | {
        "C": number(gt=0),
        "class_weight": one_of("balanced") | None,
        "weighting": WEIGHTING,
    }

    def _fit(
        self, train: VisitSequences, labels: np.ndarray, validation: LabeledSequences | None
    ) -> None:
        estimator = linear_model.LogisticRegression(
            alpha=1 / self.C, class_weight=self.class_weight, solver="newton-cg"
        ).fit(self._compute_features(train), labels)
        coefficients = np.column_stack([estimator.coef_, estimator.intercept_])
        if len(coefficients) == 1:  # for two classes scikit-learn gives one row, of log odds
            coefficients = np.vstack([-coefficients, coefficients]) / 2
        self.coef_, self.intercept_ = (
            coefficients[self.class_ranks_, :-1],
            coefficients[self.class_ranks_, -1],
        )

    def _compute_class_probabilities(
        self, sequences: VisitSequences
    ) -> tuple[np.ndarray, np.ndarray]:
        logits = self._compute_features(sequences) @ self.coef_.T + self.intercept_
        probabilities = softmax(logits[:, np.argsort(self.class_ranks_)], axis=1)
        return probabilities, probabilities.argmax(axis=1)

    def _compute_features(self, sequences: VisitSequences) -> sparse.csr_array:
        return compute_weighted_counts(sequences, self.weighting)
