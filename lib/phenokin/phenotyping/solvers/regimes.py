"""The search's settings for two kinds of data: with and without evidence within a diagnosis.

Only a patient with several drugs for one diagnosis shows which of its drugs go together. Where that
is rare, any regrouping of a diagnosis's drugs fits chance, so components keep their diagnoses.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from phenokin.phenotyping.solvers.problem import Problem


class Regime(NamedTuple):
    """Settings of the search.

    Attributes
    ----------
    anchor_share : float
        The share of the start's components that are seeded on combinations of codes.
    first_mode_smoothing : float
        The fraction of a seed's first mode that is spread over all codes.
    code_pseudocount : float
        In units of ``Problem.count_scale``.
    n_initial_steps : int
    max_affinity : float
        A diffuse component that is closer than this to the drugs of all orders is background.
    keeps_diagnoses : bool
        Whether variants of one diagnosis merge first, and the final EM rounds keep the codes of a
        model that has a tail.
    """

    anchor_share: float
    first_mode_smoothing: float
    code_pseudocount: float
    n_initial_steps: int
    max_affinity: float
    keeps_diagnoses: bool


SPARSE = Regime(0.1, 1e-4, 1e-5, 10, max_affinity=0.65, keeps_diagnoses=True)
DENSE = Regime(0.6, 0.3, 0.03, 20, max_affinity=0.45, keeps_diagnoses=False)
MIN_DENSE_ORDERS = 2.0  # Per patient and diagnosis.
# A higher mean count per cell suggests refills, so the distinct drugs per diagnosis decide.
MAX_COUNT_WITHOUT_REFILLS = 3.5
MIN_DENSE_DRUGS = 2.3
ANCHOR_SHARE_PER_EXTRA_ORDER = 1 / 3


def select_regime(problem: Problem) -> Regime:
    """Return ``DENSE`` unless there are two code modes or more and few drugs per diagnosis."""
    is_coupled = len(problem.code_slices) > len(problem.mode_slices)
    if is_coupled or len(problem.mode_slices) == 1:
        return DENSE
    # In units of one order, so that counts that were scaled down have the same regime.
    counts = problem.cells.counts.astype(float) / min(problem.cells.counts.max(), 1)
    orders, drugs = (_sum_by_diagnosis(problem, values) for values in (counts, counts.clip(max=1)))
    orders = orders[orders >= 0.5]  # Inferred indications leave many negligible fractions.
    if not len(orders):
        return SPARSE
    if counts.mean() > MAX_COUNT_WITHOUT_REFILLS:
        return DENSE if np.average(drugs, weights=drugs) >= MIN_DENSE_DRUGS else SPARSE
    if orders.mean() >= MIN_DENSE_ORDERS:
        return DENSE
    share = ANCHOR_SHARE_PER_EXTRA_ORDER * (orders.mean() - 1)
    return SPARSE._replace(anchor_share=np.clip(share, SPARSE.anchor_share, DENSE.anchor_share))


def _sum_by_diagnosis(problem: Problem, values: np.ndarray) -> np.ndarray:
    """Sum the cells' ``values`` for each patient and code of the first mode that has a cell."""
    coords = problem.cells.patient_indices, problem.cells.code_indices[:, 0]
    totals = sparse.csr_array((values, coords), shape=(problem.n_patients, problem.n_codes))
    return totals[:, problem.code_slices[0]].data
