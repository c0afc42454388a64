"""Removing components whose loadings are a non-negative combination of other components' loadings.

A frequent code that several phenotypes share can take a component of its own. That fits at least as
well as the true model, and no merge of two components undoes it.
"""

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import nnls

from phenokin.phenotyping.backends.base import Factors, sum_columns
from phenokin.phenotyping.solvers.problem import Problem
from phenokin.phenotyping.solvers.pruning import count_absent_pairings

MAX_PREDICTORS = 12
# Both refer to the sum of a component's squared loadings, less its Poisson variance.
MIN_SIGNAL_SHARE = 0.3  # Of the whole sum. One order per patient gives 0.
MIN_EXPLAINED_SHARE = 0.5
MIN_TARGET_SHARE = 0.05  # Of the removed component's weight.


def redistribute_components(problem: Problem, factors: Factors, max_count: int) -> Factors:
    """Split up to ``max_count`` free components among the free ones that predict their loadings.

    Return ``factors`` itself if none qualifies. No target may list a new pairing that never occurs.
    """
    patients, codes = problem.backend.compute_statistics(factors)
    weights, gram = sum_columns(patients), (patients.T @ patients).astype(float)
    is_free = np.arange(factors.rank) > problem.n_constrained
    signals = np.diag(gram) - weights * problem.count_scale
    candidates = np.flatnonzero(is_free & (signals > MIN_SIGNAL_SHARE * np.diag(gram))).tolist()
    regressions = {c: _regress_loadings(gram, c, is_free) for c in candidates}
    explained_shares = {c: regressions[c] @ gram[c] / signals[c] for c in candidates}

    occurring = problem.find_occurring_combinations()
    removed: list[int] = []
    is_changed = np.zeros(factors.rank, bool)
    for component in sorted(candidates, key=lambda c: -explained_shares[c]):
        if explained_shares[component] < MIN_EXPLAINED_SHARE or len(removed) == max_count:
            break
        shares = regressions[component] * weights
        targets = np.flatnonzero(shares >= MIN_TARGET_SHARE * shares.sum())
        if is_changed[component] or np.isin(targets, removed).any():
            continue
        shares = shares[targets] / shares[targets].sum()
        updated = codes[:, targets] + np.outer(codes[:, component], shares)
        if any(
            count_absent_pairings(problem, after, occurring).sum()
            > count_absent_pairings(problem, before, occurring).sum()
            for before, after in zip(codes[:, targets].T, updated.T, strict=True)
        ):
            continue
        codes[:, targets] = updated
        # Not `weights`, since an earlier component may have enlarged a target many times over.
        target_weights = sum_columns(patients[:, targets])
        patients[:, targets] *= 1 + shares * weights[component] / target_weights
        is_changed[targets] = True
        removed.append(component)
    if not removed:
        return factors
    patients, codes = (np.delete(counts, removed, axis=1) for counts in (patients, codes))
    pseudocount = 1e-3 * problem.count_scale  # For the patients who had only a removed component.
    factors = problem.create_factors(patients + pseudocount, codes + pseudocount)
    problem.normalize_code_factors(factors.codes)
    return factors


def _regress_loadings(gram: np.ndarray, component: int, is_predictor: np.ndarray) -> np.ndarray:
    """Return the non-negative least-squares coefficients of the others, of shape (rank,)."""
    norms = np.sqrt(np.diag(gram))
    predictors = np.flatnonzero(is_predictor & (norms > 0) & (np.arange(len(gram)) != component))
    order = np.argsort(-gram[component, predictors] / norms[predictors], kind="stable")
    predictors = predictors[order[:MAX_PREDICTORS]]
    coefficients, norms = np.zeros(len(gram)), norms[predictors]
    if len(predictors):
        cosines = gram[np.ix_(predictors, predictors)] / np.outer(norms, norms)
        upper = cholesky(cosines + 1e-3 * np.eye(len(predictors)))
        target = solve_triangular(upper, gram[component, predictors] / norms, trans="T")
        coefficients[predictors] = nnls(upper, target)[0] / norms
    return coefficients
