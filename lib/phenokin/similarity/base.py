"""The base classes of the networks, the baselines and `PhenotypeSpace`.

`BaseClassifier` holds what all share. `SequenceClassifier` adds fitting on visit sequences, and
`NeighborClassifier` adds search and voting on patient vectors. `SimilarityModel` has both.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from phenokin._utils.constraints import Constraint, integer, number, validate_arguments
from phenokin._utils.label_alignment import align_labels, validate_label_order
from phenokin._utils.patient_rows import PatientRowsMixin
from phenokin.errors import InputError
from phenokin.similarity.canonical_order import compute_canonical_order, hash_sequences
from phenokin.similarity.distances import Distance, EuclideanDistance, NeighborSearch
from phenokin.similarity.neighbors import Vectors
from phenokin.similarity.recoding import convert_visits, recode_visits
from phenokin.similarity.sequences import VisitSequences, to_visit_sequences
from phenokin.similarity.validation import encode_row_labels, select_vocabulary

LabeledSequences = tuple[VisitSequences, np.ndarray]
_TIE_BREAK_EPSILON = 1e-9
_N_NEIGHBORS = integer(1)


class BaseModel(BaseEstimator):
    """An estimator with validated parameters, whose cached properties are never stored."""

    _constraints: ClassVar[dict[str, Constraint]] = {}

    @contextmanager
    def _guard_fit(self) -> Iterator[None]:
        """Discard the previous fit and validate the parameters. On an error, leave no fit."""
        self._reset_fitted_state()
        validate_arguments(vars(self), self._constraints)
        try:
            yield
        except BaseException:
            self._reset_fitted_state()
            raise

    def _reset_fitted_state(self) -> None:
        for name in list(vars(self)):
            if name.endswith("_") or self._is_cached_property(name):
                delattr(self, name)

    def _is_cached_property(self, name: str) -> bool:
        return isinstance(getattr(type(self), name, None), cached_property)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {name: value for name, value in state.items() if not self._is_cached_property(name)}


class BaseClassifier(ClassifierMixin, BaseModel):
    """A classifier of patients.

    A subclass implements `fit`, `_prepare_input` and `_compute_class_probabilities`.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The sorted labels, which name the columns of `predict_proba`.
    class_ranks_ : array of shape (n_classes,)
        Each class's internal label: 0, 1, ..., from the largest class.
    """

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each class's probability, with shape (n_patients, n_classes)."""
        check_is_fitted(self)
        probabilities, winners = self._compute_class_probabilities(self._prepare_input(X))
        # In a tie, add _TIE_BREAK_EPSILON to the winning class, so that argmax selects it.
        is_maximum = probabilities == probabilities.max(axis=1, keepdims=True)
        tied_rows = np.flatnonzero(is_maximum.sum(axis=1) > 1)
        probabilities[tied_rows] *= 1 - _TIE_BREAK_EPSILON
        probabilities[tied_rows, winners[tied_rows]] += _TIE_BREAK_EPSILON
        return probabilities[:, self.class_ranks_]

    def predict(self, X: Any) -> np.ndarray:
        """Return each patient's most probable class."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy. A Series is matched to X by patient id."""
        weights = align_labels(X, sample_weight, "sample_weight")
        return super().score(X, align_labels(X, y), weights)

    def _prepare_input(self, X: Any) -> Any:
        """Convert `X` to the type and encoding of the training data."""
        raise NotImplementedError

    def _compute_class_probabilities(self, patients: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the probabilities and the winning class of prepared patients, by class rank."""
        raise NotImplementedError


class SequenceClassifier(BaseClassifier):
    """A classifier of visit sequences, whose fit does not depend on row order or class names.

    A subclass implements `_fit` and `_compute_class_probabilities`.

    Attributes
    ----------
    vocabulary_ : Series
        Names, by code, of the codes that passed the frequency filter among training patients.
        New patients' codes are converted to its encoding, and other codes are ignored.
    feature_settings_ : dict or None
        How `visit_sequences` made the training visits, which `score_patients` repeats.
    """

    min_patients: int | None = None
    max_share: float | None = None

    _constraints: ClassVar = {
        "min_patients": integer(1) | None,
        "max_share": number(gt=0, le=1) | None,
    }

    def fit(self, X: Any, y: Any, validation: tuple[Any, Any] | None = None) -> Self:
        """Fit the model to labelled patients.

        Parameters
        ----------
        X : VisitSequences or list[list[list[str]]]
            A nested list is indexed by patient, visit and code.
        y : array-like of shape (n_patients,)
            A Series is matched to X by patient id.
        validation : (X, y), optional
            Held-out patients, on which a network selects its best epoch. They do not enter the
            vocabulary and are never neighbours. Baselines do not use them.
        """
        with self._guard_fit():
            train = self._truncate_sequences(to_visit_sequences(X))
            self.feature_settings_ = train.settings
            self.classes_, labels = encode_row_labels(X, len(train), y)
            if len(self.classes_) < 2:
                raise InputError(f"y must have at least two classes; got {self.classes_.tolist()}.")
            self.vocabulary_ = select_vocabulary(train, self.min_patients, self.max_share)
            train = convert_visits(train, self.vocabulary_).recode(self.vocabulary_)
            order, self.class_ranks_ = compute_canonical_order(
                hash_sequences(train), labels, train.patient_ids
            )
            train, labels = train[order], self.class_ranks_[labels[order]]
            held_out = None if validation is None else self._prepare_validation_data(validation)
            self._fit(train, labels, held_out)
            self._store_reference_vectors(train, labels, order)
        return self

    def _fit(
        self, train: VisitSequences, labels: np.ndarray, validation: LabeledSequences | None
    ) -> None:
        """Fit to patients that are encoded in `vocabulary_` and labelled by class rank."""
        raise NotImplementedError

    def _truncate_sequences(self, sequences: VisitSequences) -> VisitSequences:
        """Return the visits that the model reads."""
        return sequences

    def _store_reference_vectors(
        self, train: VisitSequences, labels: np.ndarray, order: np.ndarray
    ) -> None:
        """Store the training data that prediction needs. Row i is row ``order[i]`` of X."""

    def _prepare_input(self, X: Any) -> VisitSequences:
        return recode_visits(self._truncate_sequences(to_visit_sequences(X)), self.vocabulary_)

    def _prepare_validation_data(self, validation: tuple[Any, Any]) -> LabeledSequences:
        if not isinstance(validation, tuple | list) or len(validation) != 2:
            raise InputError("validation must be a pair (X, y).")
        X, y = validation
        sequences = self._prepare_input(X)
        classes, labels = encode_row_labels(X, len(sequences), y)
        if not len(labels):
            raise InputError("validation has no patients.")
        if unknown := [name for name in classes.tolist() if name not in self.classes_.tolist()]:
            raise InputError(f"validation has the label {unknown[0]!r}, which is not in y.")
        labels = self.class_ranks_[np.searchsorted(self.classes_, classes)][labels]
        order, _ = compute_canonical_order(hash_sequences(sequences), labels, sequences.patient_ids)
        return sequences[order], labels[order]


class NeighborClassifier(PatientRowsMixin, TransformerMixin, BaseClassifier):
    """A distance between patient vectors, which predicts by the vote of the nearest neighbours.

    A subclass implements `_embed_patients`, and its `fit` sets the attributes below.

    Training patients tied at the k-th distance share the remaining votes. A tied vote goes to the
    class whose neighbours are nearer, and then to the larger class.

    Attributes
    ----------
    vectors_ : array or CSR array of shape (n_training_patients, n_dimensions)
        The training patients' vectors, in the order given to `fit`. This is patient data.
    labels_, tie_ranks_ : arrays of shape (n_training_patients,)
        Their class ranks, and their order among neighbours at equal distance.
    """

    n_neighbors: int = 5

    _constraints: ClassVar = {"n_neighbors": _N_NEIGHBORS}

    def transform(self, X: Any) -> Vectors:
        """Return each patient's vector, with shape (n_patients, n_dimensions)."""
        return self.compute_vectors(X)

    def compute_vectors(self, X: Any) -> Vectors:
        """Return `transform` as an array, whatever `set_output` has chosen."""
        check_is_fitted(self)
        return self._embed_patients(self._prepare_input(X))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns of `transform`."""
        check_is_fitted(self)
        return np.array([f"dimension_{n}" for n in range(self.vectors_.shape[1])], object)

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> Vectors:
        """Fit and transform. A Series `y`, for a Pipeline's next step, must follow X's rows."""
        validate_label_order(X, y)
        return self.fit(X, y, **fit_params).transform(X)

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find the nearest training patients of each patient in `X`.

        Parameters
        ----------
        X : VisitSequences or list, optional
            By default, the training patients, each excluded from its own neighbours.
        n_neighbors : int, optional
            By default, the model's `n_neighbors`.
        return_distance : bool

        Returns
        -------
        distances, indices : arrays of shape (n_patients, n_neighbors)
            Nearest first. Indices are rows of the X that was given to `fit`.
        """
        check_is_fitted(self)
        n_candidates = len(self.labels_) - (X is None)
        k = min(self.n_neighbors, n_candidates) if n_neighbors is None else n_neighbors
        if _N_NEIGHBORS.validate("n_neighbors", k) > n_candidates:
            raise InputError(f"n_neighbors is {k}, but there are only {n_candidates} candidates.")
        queries = None if X is None else self.compute_vectors(X)
        distances, indices = self._neighbor_search.find_nearest(queries, k)
        return (distances, indices) if return_distance else indices

    def pair_distances(self, X: Any, Y: Any) -> np.ndarray:
        """Return the distance from each patient of X to the one in the same row of Y."""
        first, second = self.compute_vectors(X), self.compute_vectors(Y)
        if first.shape != second.shape:
            raise InputError(f"X has {first.shape[0]} patients, but Y has {second.shape[0]}.")
        return self.get_distance().compute_paired(first, second)

    def get_distance(self) -> Distance:
        """Return the distance that applies to the vectors of `transform`."""
        return EuclideanDistance()

    def _embed_patients(self, patients: Any) -> Vectors:
        """Return the vectors of patients that `_prepare_input` has converted."""
        raise NotImplementedError

    def _compute_class_probabilities(self, patients: Any) -> tuple[np.ndarray, np.ndarray]:
        k = _N_NEIGHBORS.validate("n_neighbors", self.n_neighbors)
        return self._neighbor_search.compute_votes(self._embed_patients(patients), k, self.labels_)

    @cached_property
    def _neighbor_search(self) -> NeighborSearch:
        return NeighborSearch(self.get_distance(), self.vectors_, self.tie_ranks_)


class SimilarityModel(NeighborClassifier, SequenceClassifier):
    """A `NeighborClassifier` of visit sequences. Subclasses implement `_fit` and `_embed_patients`.

    Parameters
    ----------
    n_neighbors : int
        Number of training patients that vote.
    min_patients : int or None
    max_share : float or None
        A code is used if at least `min_patients` training patients have it, and at most the
        fraction `max_share`. None means the paper's 5 or 0.9, unless that would remove at least
        half of all code occurrences, in which case the bound is disabled.
    """

    _constraints: ClassVar = NeighborClassifier._constraints | SequenceClassifier._constraints

    def _store_reference_vectors(
        self, train: VisitSequences, labels: np.ndarray, order: np.ndarray
    ) -> None:
        self.tie_ranks_ = np.argsort(order)
        self.labels_ = labels[self.tie_ranks_]
        # Identical records are embedded once, so that their vectors are bitwise equal.
        _, unique_rows, inverse = np.unique(
            hash_sequences(train), return_index=True, return_inverse=True
        )
        self.vectors_ = self._embed_patients(train[unique_rows])[inverse[self.tie_ranks_]]
