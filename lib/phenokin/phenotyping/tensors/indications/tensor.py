"""A count tensor that keeps its evidence, so that its orders can be split again."""

from typing import Any, cast

import numpy as np
from sklearn.base import clone

from phenokin.phenotyping.tensors.count_tensor import CountTensor
from phenokin.phenotyping.tensors.indications.batches import EvidenceBatches


class InferredTensor(CountTensor):
    """The result of `count_tensor` where an `IndicationModel` split some orders.

    Attributes
    ----------
    evidence : EvidenceBatches
        Shared with every selection of patients.
    evidence_rows : ndarray of shape (n_patients,)
        Each patient's index in `evidence`.
    """

    evidence: EvidenceBatches
    evidence_rows: np.ndarray

    def __getitem__(self, key: Any) -> InferredTensor:
        selection = cast(InferredTensor, super().__getitem__(key))
        selection.evidence_rows = np.atleast_1d(self.evidence_rows[key])
        selection.orders_unexplained = None
        return selection

    def occupied(self) -> tuple[CountTensor, list[np.ndarray]]:
        kept, indices = super().occupied()
        cast(InferredTensor, kept).evidence_rows = self.evidence_rows[indices[0]]
        return kept, indices

    def refit_indications(self, rows: Any) -> CountTensor:
        """Return these patients' tensor, with indications fitted on the patients at `rows` alone.

        Its code axes hold what then occurs, so they may differ from this tensor's.
        """
        return clone(self.indications).fit(self[rows]).transform(self)
