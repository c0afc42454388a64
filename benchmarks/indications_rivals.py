"""Other ways to pair drugs with diagnoses, for data with one visit a person.

Each takes `diagnoses`, a binary CSR array of people by diagnoses, and `orders`, a CSR array of
counts of people by drugs. It returns a function that scores arrays of person, diagnosis and drug.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

type Scorer = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def split_orders(
    diagnoses: sparse.csr_array, orders: sparse.csr_array, score: Scorer, min_ratio: float = 0
) -> sparse.coo_array:
    """Return the tensor that splits each order among the person's diagnoses by `score`.

    `min_ratio` prunes as in `IndicationModel`.
    """
    cells = orders.tocoo()
    candidates = diagnoses[cells.row].tocoo()
    order, j = candidates.coords
    i, k = cells.row[order], cells.col[order]
    scores = score(i, j, k) + 1e-30
    largest = np.maximum.reduceat(scores, np.flatnonzero(np.diff(order, prepend=-1)))
    scores *= scores >= min_ratio * largest[np.unique(order, return_inverse=True)[1]]
    shares = cells.data[order] * scores / np.bincount(order, scores)[order]
    return sparse.coo_array((shares, (i, j, k)), shape=(*diagnoses.shape, orders.shape[1]))


def fit_untuned_em(
    diagnoses: sparse.csr_array, orders: sparse.csr_array, pseudocount: float = 5
) -> Scorer:
    """Fit a background and a rate for each pair by plain EM, with no prior, pooling or pruning."""
    design = sparse.hstack([diagnoses, np.ones((orders.shape[0], 1))], format="csr")
    rates = np.ones((design.shape[1], orders.shape[1]))
    cells, exposure = orders.tocoo(), design.sum(axis=0)[:, None] + pseudocount
    candidates = design[cells.row].tocoo()
    order, j = candidates.coords
    for _ in range(100):
        means = np.bincount(order, rates[j, cells.col[order]])
        ratios = sparse.csr_array((cells.data / means, cells.coords), shape=orders.shape)
        rates *= (design.T @ ratios).toarray() / exposure
    return lambda i, j, k: rates[j, k]


def fit_hitf(
    diagnoses: sparse.csr_array, orders: sparse.csr_array, rank: int, tol: float = 1e-5
) -> tuple[Scorer, int]:
    """Maximize the likelihood of HITF (Yin et al. 2018) by EM; also return the iterations.

    The hidden tensor has CP factors A, B and C. With the columns of B and C summing to one, its
    marginals are A C' for the Poisson drug counts and A B' for the diagnoses, of which only
    presence is observed. It stops when the log-likelihood gains under `tol` of its magnitude.
    """
    rng = np.random.default_rng(0)
    a = rng.random((orders.shape[0], rank)) + 0.1
    b, c = (rng.dirichlet(np.ones(matrix.shape[1]), rank).T for matrix in (diagnoses, orders))
    present, ordered = diagnoses.tocoo(), orders.tocoo()
    previous = -np.inf
    for iteration in range(5000):
        diagnosis_means = np.einsum("nr,nr->n", a[present.row], b[present.col])
        drug_means = np.einsum("nr,nr->n", a[ordered.row], c[ordered.col])
        presence = -np.expm1(-diagnosis_means)
        likelihood = (np.log(presence) + diagnosis_means).sum() - 2 * a.sum()
        likelihood += ordered.data @ np.log(drug_means)
        if likelihood - previous < tol * abs(likelihood):
            return _build_cp_scorer(a, b, c), iteration
        previous = likelihood
        # A diagnosis that is present has the expected count mean / presence.
        u = sparse.csr_array((1 / presence, present.coords), shape=diagnoses.shape)
        v = sparse.csr_array((ordered.data / drug_means, ordered.coords), shape=orders.shape)
        a, b, c = a * (u @ b + v @ c) / 2, b * (u.T @ a), c * (v.T @ a)
        a, b, c = (factor.clip(1e-30) for factor in (a, b, c))  # Avoids slow subnormal numbers.
        b, c = b / b.sum(axis=0), c / c.sum(axis=0)
    raise RuntimeError(f"HITF at rank {rank} did not converge.")


def _build_cp_scorer(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> Scorer:
    return lambda i, j, k: np.einsum("nr,nr,nr->n", a[i], b[j], c[k])
