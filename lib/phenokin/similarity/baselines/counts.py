"""Sparse vectors of code counts, and the two fixed distances on them."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import sparse

from phenokin._utils.constraints import one_of
from phenokin.similarity.base import LabeledSequences, SimilarityModel
from phenokin.similarity.distances import CosineDistance, Distance
from phenokin.similarity.sequences import VisitSequences
from phenokin.similarity.weighting import WEIGHTINGS, normalize_rows

WEIGHTING = one_of("raw", "binary", "log", "unit")


def compute_weighted_counts(sequences: VisitSequences, weighting: str) -> sparse.csr_array:
    """Return patients x codes: the number of visits with each code, weighted.

    Parameters
    ----------
    sequences : VisitSequences
    weighting : {"raw", "binary", "log", "unit"}
        The count itself; 1 for any count; log(1 + count); or that logarithm with each patient
        scaled to unit norm, which removes the effect of healthcare utilization.

    Examples
    --------
    >>> from phenokin.similarity.sequences import to_visit_sequences
    >>> sequences = to_visit_sequences([[["401"], ["401", "496"]]])
    >>> compute_weighted_counts(sequences, "log").toarray().round(2)
    array([[1.1 , 0.69]])
    """
    WEIGHTING.validate("weighting", weighting)
    counts = sequences.counts()
    # scikit-learn's k-means and linear models reject 64-bit indices.
    counts.indices, counts.indptr = sparse.safely_cast_index_arrays(counts, np.int32)
    return WEIGHTINGS[weighting](counts)


@dataclass(kw_only=True, eq=False, repr=False)
class Euclidean(SimilarityModel):
    """Euclidean distance between code counts. `transform` returns them as a CSR array.

    Parameters
    ----------
    weighting : {"raw", "binary", "log", "unit"}
        See `compute_weighted_counts`. The paper uses raw counts.
    n_neighbors, min_patients, max_share
        See `SimilarityModel`.

    Examples
    --------
    >>> model = Euclidean(n_neighbors=1).fit([[["250"]], [["496"], ["496"]]], ["diabetes", "copd"])
    >>> model.kneighbors([[["496"]]])
    (array([[1.]]), array([[1]]))
    """

    weighting: str = "raw"
    n_neighbors: int = 5
    min_patients: int | None = None
    max_share: float | None = None

    _constraints: ClassVar = SimilarityModel._constraints | {"weighting": WEIGHTING}

    def _fit(
        self, train: VisitSequences, labels: np.ndarray, validation: LabeledSequences | None
    ) -> None:
        """Do nothing: the model has no weights."""

    def _embed_patients(self, sequences: VisitSequences) -> sparse.csr_array:
        return compute_weighted_counts(sequences, self.weighting)


class Cosine(Euclidean):
    """One minus the cosine between code counts. Its parameters are those of `Euclidean`.

    `transform` returns the counts scaled to length one. A patient without known codes is at
    distance 1 from every patient.

    Examples
    --------
    >>> model = Cosine(n_neighbors=1).fit([[["250"]], [["496"], ["496"]]], ["diabetes", "copd"])
    >>> model.kneighbors([[["496"]]])
    (array([[0.]]), array([[1]]))
    """

    def get_distance(self) -> Distance:
        """Return the cosine distance."""
        return CosineDistance()

    def _embed_patients(self, sequences: VisitSequences) -> sparse.csr_array:
        return normalize_rows(super()._embed_patients(sequences))
