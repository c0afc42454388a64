"""The orders of some evidence, by ingredient, with the diagnoses that each can be for."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from phenokin.phenotyping.tensors.indications import kernels
from phenokin.phenotyping.tensors.indications.evidence import Evidence


@dataclass(frozen=True)
class Candidates:
    """The kernels' arguments.

    Attributes
    ----------
    order_indices : ndarray of shape (n_orders,)
        The index in the evidence of each of `orders`.
    orders : tuple of ndarray
        Pointers by ingredient, then each order's context, link and patient.
    by_context : tuple of ndarray
        Pointers by context, then each candidate's diagnosis and slot.
    pairs : tuple of ndarray
        Pointers by ingredient, then each diagnosis that is a candidate for it.
    exposure : ndarray of shape (n_diagnoses + 2, n_slots)
        The number of contexts with each candidate. The last rows are the hidden codes and the
        background.
    """

    order_indices: np.ndarray
    orders: tuple[np.ndarray, ...]
    by_context: tuple[np.ndarray, ...]
    pairs: tuple[np.ndarray, np.ndarray]
    exposure: np.ndarray

    @property
    def pair_ingredients(self) -> np.ndarray:
        return _expand_pointers(self.pairs[0])

    def count_orders_and_patients(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the number of orders, and of patients, of each ingredient."""
        pointers, _, _, patients = self.orders
        ingredients = _expand_pointers(pointers)
        is_first = (np.diff(patients, prepend=-1) != 0) | (np.diff(ingredients, prepend=-1) != 0)
        return np.diff(pointers), np.bincount(ingredients[is_first], minlength=len(pointers) - 1)


def build_candidates(evidence: Evidence, is_context_used: np.ndarray) -> Candidates:
    """List the candidates of the orders in the used contexts. An order with none is omitted."""
    contexts, rows, orders = evidence.contexts, evidence.diagnosis_rows, evidence.orders
    context_count, diagnosis_count = len(is_context_used), evidence.hidden_index + 1
    own = sparse.csr_array(
        (np.ones(len(rows["day"]), bool), (rows["context"], rows["diagnosis"])),
        shape=(context_count, diagnosis_count),
    )
    has_orders = np.bincount(orders["context"], minlength=context_count) > 0
    is_active = is_context_used & (has_orders | (np.diff(own.indptr) > 0))
    pointers, diagnoses, slots, exposure = kernels.list_candidates(
        (contexts["patient"], contexts["day"], contexts["has_id"], is_active, has_orders),
        (own.indptr.astype(np.int64), own.indices.astype(np.int32)),
        (contexts["patient"][rows["context"]], rows["day"], rows["has_id"], rows["diagnosis"]),
        diagnosis_count,
    )
    indices = np.flatnonzero((np.diff(pointers) > 0)[orders["context"]])
    ingredients = evidence.drugs.ingredient_indices[orders["drug"][indices]]
    # A counting sort, which keeps each ingredient's orders in the order of their patients.
    by_ingredient = sparse.csr_array(
        (np.ones(len(indices), bool), (ingredients, indices)),
        shape=(len(evidence.drugs.ingredients), len(orders["drug"])),
    )
    indices = by_ingredient.indices
    order_contexts = orders["context"][indices]
    sorted_orders = (
        by_ingredient.indptr.astype(np.int64),
        order_contexts,
        orders["link"][indices],
        contexts["patient"][order_contexts],
    )
    by_context = pointers, diagnoses, slots
    pairs = kernels.list_pairs(sorted_orders, by_context, len(exposure))
    return Candidates(indices, sorted_orders, by_context, pairs, exposure)


def _expand_pointers(pointers: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(pointers) - 1, dtype=np.int32), np.diff(pointers))
