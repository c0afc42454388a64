"""Two classifiers that see visit order through the code pairs of consecutive visits."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_selection import chi2
from sklearn.utils.class_weight import compute_sample_weight

from phenokin._utils.constraints import RANDOM_STATE, integer, number
from phenokin._utils.memory import validate_memory
from phenokin.similarity.base import LabeledSequences, SequenceClassifier
from phenokin.similarity.baselines.classifiers import LogisticRegression
from phenokin.similarity.sequences import VisitSequences, concatenate_ranges
from phenokin.similarity.weighting import WEIGHTINGS

__all__ = ["BoostedTrees", "CodePairRegression"]

_BYTES_PER_PAIR = 40  # The peak of the index arrays in `count_code_pairs`.


def count_code_pairs(sequences: VisitSequences) -> sparse.csr_array:
    """Count how often each code is followed by each code at the patient's next visit.

    Returns
    -------
    CSR array of shape (n_patients, n_codes ** 2)
        The pair of code indices (earlier, later) is in column ``earlier * n_codes + later``.

    Examples
    --------
    >>> from phenokin.similarity.sequences import to_visit_sequences
    >>> count_code_pairs(to_visit_sequences([[["a"], ["a", "b"]], [["b"]]])).toarray()
    array([[1., 1., 0., 0.],
           [0., 0., 0., 0.]])
    """
    n_patients, n_codes = sequences.shape
    visit_sizes = np.diff(sequences.visit_starts)
    next_sizes = np.roll(visit_sizes, -1)
    next_sizes[sequences.patient_starts[1:][sequences.n_visits > 0] - 1] = 0
    validate_memory(
        _BYTES_PER_PAIR * int(visit_sizes @ next_sizes),
        "Counting the code pairs of consecutive visits",
        "Use fewer patients, or group the codes with group_diagnoses.",
    )
    next_starts = np.repeat(sequences.visit_starts[1:], visit_sizes)
    partner_counts = np.repeat(next_sizes, visit_sizes)
    partners, offsets = concatenate_ranges(next_starts, next_starts + partner_counts)
    columns = np.repeat(sequences.codes * np.int64(n_codes), partner_counts)
    columns += sequences.codes[partners]
    row_starts = offsets[sequences.visit_starts[sequences.patient_starts]]
    counts = sparse.csr_array(
        (np.ones(len(columns)), columns, row_starts), shape=(n_patients, n_codes**2)
    )
    counts.sum_duplicates()
    return counts


def _select_frequent_pairs(sequences: VisitSequences, min_patients: int) -> np.ndarray:
    """Return the sorted columns of `count_code_pairs` that `min_patients` or more patients have."""
    pairs, patient_counts = np.unique(count_code_pairs(sequences).indices, return_counts=True)
    return pairs[patient_counts >= min_patients]


def _count_codes_and_pairs(sequences: VisitSequences, pairs: np.ndarray) -> sparse.csr_array:
    """Return the counts of all codes, followed by those of the sorted `pairs`."""
    # SciPy's column indexing would allocate n_codes ** 2 integers.
    counts = count_code_pairs(sequences).tocoo()
    is_selected = np.isin(counts.col, pairs)
    coordinates = counts.row[is_selected], np.searchsorted(pairs, counts.col[is_selected])
    selected = sparse.csr_array(
        (counts.data[is_selected], coordinates), (len(sequences), len(pairs))
    )
    features = sparse.hstack([sequences.counts(), selected], format="csr")
    features.indices, features.indptr = sparse.safely_cast_index_arrays(features, np.int32)
    return features


@dataclass(kw_only=True, eq=False, repr=False)
class CodePairRegression(LogisticRegression):
    """Logistic regression on codes, and on the ordered code pairs of consecutive visits.

    Parameters
    ----------
    min_pair_patients : int
        Pairs in fewer training patients are ignored.
    C, class_weight, weighting, min_patients, max_share
        See `LogisticRegression`. As in the networks, no code is too common by default.

    Attributes
    ----------
    pairs_ : array of shape (n_pairs,)
        Columns of `count_code_pairs`, on `vocabulary_`.
    coef_ : array of shape (n_classes, n_codes + n_pairs)

    Examples
    --------
    >>> cough_first, fever_first = [["cough"], ["fever"]], [["fever"], ["cough"]]
    >>> model = CodePairRegression().fit([cough_first, fever_first] * 20, [0, 1] * 20)
    >>> model.predict([fever_first])
    array([1])
    """

    C: float = 0.3
    max_share: float | None = 1.0
    min_pair_patients: int = 20

    _constraints: ClassVar = LogisticRegression._constraints | {"min_pair_patients": integer(1)}

    def _fit(
        self, train: VisitSequences, labels: np.ndarray, validation: LabeledSequences | None
    ) -> None:
        self.pairs_ = _select_frequent_pairs(train, self.min_pair_patients)
        super()._fit(train, labels, validation)

    def _compute_features(self, sequences: VisitSequences) -> sparse.csr_array:
        return WEIGHTINGS[self.weighting](_count_codes_and_pairs(sequences, self.pairs_))


@dataclass(kw_only=True, eq=False, repr=False)
class BoostedTrees(SequenceClassifier):
    """Gradient-boosted trees on the counts of codes and code pairs, with classes weighted equally.

    Parameters
    ----------
    n_features : int
        The trees need dense input, so they get only this many codes and pairs: those whose presence
        has the largest chi-squared statistic with the training labels.
    max_iter : int
        Boosting rounds. With `validation`, boosting stops once its loss no longer decreases.
    learning_rate, max_leaf_nodes, min_samples_leaf, random_state
        As in scikit-learn's `HistGradientBoostingClassifier`.
    min_patients, max_share
        See `CodePairRegression`.

    Examples
    --------
    >>> cough_first, fever_first = [["cough"], ["fever"]], [["fever"], ["cough"]]
    >>> model = BoostedTrees(max_iter=5).fit([cough_first, fever_first] * 50, [0, 1] * 50)
    >>> model.predict([fever_first])
    array([1])
    """

    n_features: int = 100
    max_iter: int = 200
    learning_rate: float = 0.2
    max_leaf_nodes: int = 16
    min_samples_leaf: int = 20
    min_patients: int | None = None
    max_share: float | None = 1.0
    random_state: int | np.random.RandomState | None = None

    _constraints: ClassVar = SequenceClassifier._constraints | {
        "n_features": integer(1),
        "max_iter": integer(1),
        "learning_rate": number(gt=0),
        "max_leaf_nodes": integer(2),
        "min_samples_leaf": integer(1),
        "random_state": RANDOM_STATE,
    }

    def _fit(
        self, train: VisitSequences, labels: np.ndarray, validation: LabeledSequences | None
    ) -> None:
        # A pair in fewer than min_samples_leaf patients cannot define a split.
        self.pairs_ = _select_frequent_pairs(train, self.min_samples_leaf)
        counts = _count_codes_and_pairs(train, self.pairs_)
        statistics, _ = chi2(counts > 0, labels)
        self.columns_ = np.argsort(-statistics, kind="stable")[: self.n_features]
        validation_arguments = {}
        if validation is not None:
            validation_arguments = {
                "X_val": self._compute_features(validation[0]),
                "y_val": validation[1],
                "sample_weight_val": compute_sample_weight("balanced", validation[1]),
            }
        self.trees_ = HistGradientBoostingClassifier(
            max_iter=self.max_iter,
            learning_rate=self.learning_rate,
            max_leaf_nodes=self.max_leaf_nodes,
            min_samples_leaf=self.min_samples_leaf,
            early_stopping=validation is not None,
            random_state=self.random_state,
        ).fit(
            counts[:, self.columns_].toarray(),
            labels,
            sample_weight=compute_sample_weight("balanced", labels),
            **validation_arguments,
        )

    def _compute_features(self, sequences: VisitSequences) -> np.ndarray:
        return _count_codes_and_pairs(sequences, self.pairs_)[:, self.columns_].toarray()

    def _compute_class_probabilities(
        self, sequences: VisitSequences
    ) -> tuple[np.ndarray, np.ndarray]:
        probabilities = np.empty((0, len(self.classes_)))
        if len(sequences):  # scikit-learn rejects an empty input.
            probabilities = self.trees_.predict_proba(self._compute_features(sequences))
        return probabilities, probabilities.argmax(axis=1)
