"""The estimator base class of the two networks: shared parameters and the fitting procedure."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from phenokin._utils.constraints import RANDOM_STATE, Constraint, integer, list_of, number
from phenokin._utils.memory import validate_memory
from phenokin.errors import InputError
from phenokin.similarity.base import LabeledSequences, SimilarityModel
from phenokin.similarity.cnn.pretraining import copy_code_vectors
from phenokin.similarity.cnn.sampling import compute_penalty_factor, sample_validation_mask
from phenokin.similarity.sequences import VisitSequences

MAX_DIMENSION = 4096
_DIMENSION = integer(1, MAX_DIMENSION)
_BYTES_PER_VALUE = 4
_COPIES_PER_WEIGHT = 4  # the value, its gradient and Adam's two moments


class CollapseError(InputError):
    """The embedding collapsed or diverged in every epoch. `history` has each epoch's metrics."""

    history: pd.DataFrame


# A dataclass writes the __init__ that scikit-learn asks for, and lets both heads inherit it.
@dataclass(kw_only=True, eq=False, repr=False)
class BaseCNN(SimilarityModel):
    """The encoder's parameters, which `TripletCNN` documents. A subclass adds its head."""

    embedding_size: int = 64
    filter_widths: Sequence[int] = (3, 4, 5)
    n_filters: int = 64
    dropout: float = 0.5
    l2: float = 1e-4
    learning_rate: float = 2e-3
    batch_size: int = 128
    max_epochs: int = 30
    patience: int | None = 5
    max_visits: int = 150
    min_patients: int | None = None
    max_share: float | None = 1.0
    n_neighbors: int = 5
    initial_embedding: pd.DataFrame | None = None
    random_state: int | np.random.RandomState | None = None

    _head_name: ClassVar[str]
    _constraints: ClassVar = SimilarityModel._constraints | {
        "embedding_size": _DIMENSION,
        "filter_widths": list_of(_DIMENSION),
        "n_filters": _DIMENSION,
        "dropout": number(ge=0, lt=1),
        "l2": number(ge=0),
        "learning_rate": number(gt=0),
        "batch_size": integer(4, MAX_DIMENSION),  # two pairs
        "max_epochs": integer(0),
        "patience": integer(1) | None,
        "max_visits": _DIMENSION,
        "initial_embedding": Constraint(pd.DataFrame, "a DataFrame of vectors by code") | None,
        "random_state": RANDOM_STATE,
    }

    def winning_windows(self, X: Any) -> np.ndarray:
        """Find the visits that determine each entry of the patients' vectors.

        Returns
        -------
        array of shape (n_patients, n_dimensions)
            Where each filter's strongest window starts, or -1 where the entry is zero. Indices
            refer to the visits that the network reads: ``X.last(max_visits).recode(vocabulary_)``.
            Entry ``j`` spans ``filter_widths[j // n_filters]`` visits.
        """
        check_is_fitted(self)
        return self._run_encoder(self._prepare_input(X))[1]

    def _truncate_sequences(self, sequences: VisitSequences) -> VisitSequences:
        return sequences.last(_DIMENSION.validate("max_visits", self.max_visits))

    def _embed_patients(self, sequences: VisitSequences) -> np.ndarray:
        return self._run_encoder(sequences)[0]

    def _run_encoder(self, sequences: VisitSequences) -> tuple[np.ndarray, np.ndarray]:
        from phenokin.similarity.cnn.encoder import encode_patients

        return encode_patients(self.weights_, sequences, self.widths_)

    def _fit(
        self, train: VisitSequences, labels: np.ndarray, validation: LabeledSequences | None
    ) -> None:
        self.widths_ = [int(width) for width in self.filter_widths]
        self._validate_memory(train)
        if np.bincount(labels).max() < 2:
            raise InputError("y must have a class of at least 2 patients; every class has 1.")

        from phenokin.similarity.cnn.encoder import initialize_weights
        from phenokin.similarity.cnn.optimizer import StepHyperparameters
        from phenokin.similarity.cnn.training import train_network

        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        if validation is None:
            held_out = sample_validation_mask(labels, rng)
            validation = (train[held_out], labels[held_out]) if held_out.any() else (train, labels)
            train, labels = train[~held_out], labels[~held_out]
        self.l2_ = self.l2 * compute_penalty_factor(labels)
        weights = initialize_weights(
            train.shape[1], self.embedding_size, self.widths_, self.n_filters, rng
        )
        if self.initial_embedding is not None:
            copy_code_vectors(self.initial_embedding, self.vocabulary_.index, weights["embedding"])
        weights |= self._initialize_head_weights(
            len(weights["filter_bias"]), len(self.classes_), rng
        )
        self.weights_, self.best_epoch_, self.history_ = train_network(
            self._head_name,
            weights,
            self.widths_,
            StepHyperparameters(
                self.learning_rate, self.l2_, self.dropout, getattr(self, "margin", 0)
            ),
            (train, labels),
            validation,
            batch_size=self.batch_size,
            max_epochs=self.max_epochs,
            patience=self.patience,
            rng=rng,
            compute_validation_f1=self._make_f1_scorer((train, labels), validation),
        )
        if self.max_epochs and not self.best_epoch_:
            error = CollapseError(
                "The embedding collapsed or diverged in every epoch. "
                f"Lower learning_rate ({self.learning_rate:g}) or l2 ({self.l2:g})."
            )
            error.history = self.history_
            raise error

    def _initialize_head_weights(
        self, n_dimensions: int, n_classes: int, rng: np.random.Generator
    ) -> dict[str, Any]:
        """Return the head's initial weights, for vectors of length `n_dimensions`."""
        return {}

    def _make_f1_scorer(
        self, train: LabeledSequences, validation: LabeledSequences
    ) -> Callable[[Any], float] | None:
        """Return a function from weights to their F1, or None if epoch selection ignores F1."""
        return None

    def _validate_memory(self, train: VisitSequences) -> None:
        embedding_size, max_width = int(self.embedding_size), max(self.widths_)
        n_responses = len(self.widths_) * int(self.n_filters)
        n_weights = (train.shape[1] + max_width * n_responses) * embedding_size
        max_batch_visits = int(np.sort(train.n_visits)[-self.batch_size :].sum())
        n_activations = max_batch_visits * max(n_responses, max_width * embedding_size)
        validate_memory(
            _BYTES_PER_VALUE * (_COPIES_PER_WEIGHT * n_weights + n_activations),
            "Training this network",
            "Lower batch_size, max_visits, embedding_size, n_filters or filter_widths.",
        )
