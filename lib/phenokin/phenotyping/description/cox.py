"""Cox's partial likelihood, vectorized, with the interface of a statsmodels model.

statsmodels' `PHReg` gives the same values, but loops over patients and event times in Python.
"""

import numpy as np
from scipy import sparse


class CoxLikelihood:
    """The partial likelihood with Efron's correction for ties.

    Parameters
    ----------
    events : array of shape (n_patients,)
        1 for an event and 0 for none.
    exog : array of shape (n_patients, n_terms)
    groups : array of shape (n_patients,)
        The day of each event or censoring. With `is_matched`, each patient's matched set.
    is_matched : bool
        Whether a risk set is one group, and not that group with all later ones. With one event in
        each set, this is the likelihood of conditional logistic regression.
    """

    def __init__(
        self, events: np.ndarray, exog: np.ndarray, groups: np.ndarray, is_matched: bool = False
    ) -> None:
        self.events, self.exog, self.is_matched = events, exog, is_matched
        self._groups = np.unique(groups, return_inverse=True)[1]
        rows = np.arange(len(events))
        self._patient_sums = sparse.csr_array((np.ones(len(rows)), (self._groups, rows)))
        self._event_sums = self._patient_sums.multiply(events).tocsr()
        self._event_sums.eliminate_zeros()
        self._tie_counts = np.diff(self._event_sums.indptr)
        # One term for each event. The l-th of d tied events removes l / d of their risk.
        self._term_groups = np.repeat(np.arange(len(self._tie_counts)), self._tie_counts)
        tie_ranks = np.arange(len(self._term_groups)) - self._event_sums.indptr[self._term_groups]
        self._fractions = tie_ranks / self._tie_counts[self._term_groups]
        self._params = np.empty(0)

    def loglike(self, params: np.ndarray) -> float:
        self._evaluate(params)
        return self.events @ self._predictors - np.log(self._denominators).sum()

    def score(self, params: np.ndarray) -> np.ndarray:
        self._evaluate(params)
        return (self.events - self._expected_events) @ self.exog

    def hessian(self, params: np.ndarray) -> np.ndarray:
        self._evaluate(params)
        return self._means.T @ self._means - (self.exog.T * self._expected_events) @ self.exog

    def score_obs(self, params: np.ndarray) -> np.ndarray:
        """Return the score residuals, of shape (n_patients, n_terms)."""
        self._evaluate(params)
        event_means = self._sum_terms(self._means) / self._tie_counts.clip(1)[:, None]
        return (
            (self.events - self._expected_events)[:, None] * self.exog
            - self.events[:, None] * event_means[self._groups]
            + self._accumulate_hazards(self._means)
        )

    def _evaluate(self, params: np.ndarray) -> None:
        if np.array_equal(params, self._params):
            return
        self._params = params.copy()
        predictors = self.exog @ params
        self._predictors = (predictors - predictors.max()).clip(-300)
        self._risks = np.exp(self._predictors)
        weighted = np.column_stack([self._risks, self._risks[:, None] * self.exog])
        at_risk = self._patient_sums @ weighted
        if not self.is_matched:
            at_risk = at_risk[::-1].cumsum(axis=0)[::-1]
        tied = (self._event_sums @ weighted)[self._term_groups]
        sums = at_risk[self._term_groups] - self._fractions[:, None] * tied
        self._denominators, self._means = sums[:, 0], sums[:, 1:] / sums[:, :1]
        self._expected_events = self._accumulate_hazards(np.ones((len(sums), 1)))[:, 0]

    def _sum_terms(self, values: np.ndarray) -> np.ndarray:
        """Sum (n_events, k) values to (n_groups, k)."""
        size = len(self._tie_counts)
        return np.column_stack([np.bincount(self._term_groups, v, size) for v in values.T])

    def _accumulate_hazards(self, values: np.ndarray) -> np.ndarray:
        """Sum each term's `values` times the patient's share of that term's risk set."""
        increments = values / self._denominators[:, None]
        totals = self._sum_terms(increments)
        if not self.is_matched:
            totals = totals.cumsum(axis=0)
        removed = self._sum_terms(increments * self._fractions[:, None])[self._groups]
        return self._risks[:, None] * (totals[self._groups] - self.events[:, None] * removed)
