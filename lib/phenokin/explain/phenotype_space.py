"""Similarity by phenotype."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from phenokin._utils.constraints import RANDOM_STATE, integer, one_of
from phenokin.errors import InputError
from phenokin.phenotyping.estimators.limestone import Limestone
from phenokin.phenotyping.tensors.alignment import align_tensor
from phenokin.phenotyping.tensors.count_tensor import CountTensor
from phenokin.similarity.base import NeighborClassifier
from phenokin.similarity.canonical_order import compute_canonical_order
from phenokin.similarity.recoding import convert_visits
from phenokin.similarity.sequences import to_visit_sequences
from phenokin.similarity.validation import encode_row_labels
from phenokin.similarity.weighting import WEIGHTINGS


def convert_to_tensor(X: Any, model: Limestone | None = None) -> CountTensor:
    """Convert an array (on `model`'s axes) or visits (as patients x diagnoses) to a CountTensor."""
    if isinstance(X, CountTensor):
        return X
    if getattr(getattr(X, "dtype", None), "kind", "O") != "O":
        return CountTensor(X) if model is None else align_tensor(X, model.axes_)[0]
    visits = to_visit_sequences(X)
    if model is not None and "diagnosis" in model.axes_:
        visits = convert_visits(visits, model.axes_["diagnosis"])
    return CountTensor(visits.counts(), visits.patient_ids, {"diagnosis": visits.vocabulary})


@dataclass(kw_only=True, eq=False, repr=False)
class PhenotypeSpace(NeighborClassifier):
    """Euclidean distance between patients' phenotypes: a similarity that needs no labels.

    It fits `Limestone` to a CountTensor or, given visits, to their patients x diagnoses counts.
    Labels serve only the vote in `predict`; `transform` and `kneighbors` work without them.

    Parameters
    ----------
    n_phenotypes : int
    weighting : {"raw", "log", "unit", "membership"}
        A patient's expected counts; log(1 + count); that logarithm scaled to length one; or the
        counts scaled to sum to one, as in Limestone's paper.
    n_neighbors : int
    random_state : int, RandomState or None

    Examples
    --------
    >>> diabetes, asthma = np.outer([1, 0], [3, 1, 0]), np.outer([0, 1], [0, 0, 2])
    >>> orders = np.array([diabetes, asthma, 2 * diabetes, 3 * asthma])
    >>> space = PhenotypeSpace(n_phenotypes=2, n_neighbors=1, random_state=0).fit(orders)
    >>> space.kneighbors(return_distance=False).ravel().tolist()
    [2, 3, 0, 1]
    """

    n_phenotypes: int = 50
    weighting: str = "raw"
    n_neighbors: int = 5
    random_state: int | np.random.RandomState | None = None

    _constraints: ClassVar = NeighborClassifier._constraints | {
        "n_phenotypes": integer(1) | one_of("auto"),
        "weighting": one_of("raw", "log", "unit", "membership"),
        "random_state": RANDOM_STATE,
    }

    def fit(self, X: Any, y: Any = None, validation: tuple[Any, Any] | None = None) -> Self:
        """Fit the phenotypes, and embed the training patients. `validation` is not used."""
        with self._guard_fit():
            tensor = convert_to_tensor(X)
            self.feature_settings_ = getattr(X, "settings", None)
            self.classes_, labels = np.array([]), np.zeros(len(tensor), int)
            if y is not None:
                self.classes_, labels = encode_row_labels(X, len(tensor), y)
            # Sorting by id makes the phenotypes independent of the row order.
            model = Limestone(self.n_phenotypes, random_state=self.random_state)
            model.fit(tensor[tensor.patient_ids.argsort()])
            self.limestone_state_ = vars(model.without_patients())
            self.vectors_ = self._embed_patients(tensor)
            hashes = pd.util.hash_pandas_object(pd.DataFrame(self.vectors_), index=False).to_numpy()
            order, self.class_ranks_ = compute_canonical_order(hashes, labels, tensor.patient_ids)
            self.tie_ranks_, self.labels_ = np.argsort(order), self.class_ranks_[labels]
        return self

    @cached_property
    def limestone(self) -> Limestone:
        """The fitted phenotypes, without the patient factor."""
        model = Limestone()
        model.__dict__.update(self.limestone_state_)
        return model

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each class's share of the vote, with shape (n_patients, n_classes)."""
        check_is_fitted(self)
        if not len(self.classes_):
            raise InputError(
                "Prediction needs labels, but this PhenotypeSpace was fitted without y."
            )
        return super().predict_proba(X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns of `transform`."""
        check_is_fitted(self)
        return self.limestone.get_feature_names_out()

    def _prepare_input(self, X: Any) -> CountTensor:
        return convert_to_tensor(X, self.limestone)

    def _embed_patients(self, tensor: CountTensor) -> np.ndarray:
        return WEIGHTINGS[self.weighting](np.asarray(self.limestone.transform(tensor)))
