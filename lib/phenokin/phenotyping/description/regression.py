"""The association of each phenotype with one outcome: a regression for each phenotype."""

from collections.abc import Callable
from copy import copy
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import optimize, special

from phenokin._utils.small_counts import MIN_REPORTABLE_COUNT
from phenokin.phenotyping.description.covariates import build_design
from phenokin.phenotyping.description.cox import CoxLikelihood
from phenokin.phenotyping.description.outcomes import Outcome

MIN_EVENT_COUNT = 10
MAX_ADJUSTING_PHENOTYPES = 10
_EVENTS_PER_PHENOTYPE = 20
# With fewer events than this in a group, or fewer non-events, the estimate is penalized.
SPARSE_CELL_COUNT = 5
# A log ratio with a larger standard error has diverged: the covariates complete a separation.
_MAX_STANDARD_ERROR = 3
# Keeps a covariate's coefficient finite when it separates the outcome by itself.
_RIDGE = 1e-4
NORMAL_QUANTILE = special.ndtri(0.975)


def estimate_associations(
    members: pd.DataFrame, outcome: Outcome, covariates: pd.DataFrame
) -> pd.DataFrame:
    """Compare each phenotype's members with the other patients.

    Parameters
    ----------
    members : DataFrame of bool, of shape (n_rows, n_phenotypes)
    outcome : Outcome
    covariates : DataFrame with n_rows rows

    Returns
    -------
    DataFrame
        The columns of `PhenotypeAnalysis.associations`, but outcome and q_value.
    """
    is_known = outcome.values.notna().to_numpy()
    values, is_continuous = outcome.values.to_numpy()[is_known], outcome.kind == "continuous"
    event_count = len(values) if is_continuous else int(values.sum())
    if outcome.kind == "binary":
        event_count = min(event_count, len(values) - event_count)
    design = build_design(covariates[is_known], event_count)
    base = _Regression(outcome, is_known, design.to_numpy(float))
    membership = members.to_numpy()[is_known]
    max_term_count = min(MAX_ADJUSTING_PHENOTYPES, event_count // _EVENTS_PER_PHENOTYPE)
    strongest = _select_strongest_phenotypes(base, membership, max_term_count)
    shared = base.add_terms(membership[:, strongest])
    rows = []
    for index, (phenotype, is_member) in enumerate(zip(members, membership.T, strict=True)):
        others = [other for other in strongest if other != index]
        regression = base.add_terms(membership[:, others]) if index in strongest else shared
        if others and regression.is_collinear(is_member):
            regression, others = base, []
        sizes = np.array([is_member.sum(), (~is_member).sum()])
        events = np.array([values[is_member].sum(), values[~is_member].sum()])
        row = {
            "phenotype": phenotype,
            "measure": regression.measure,
            "members": sizes[0],
            "member_events": np.nan if is_continuous else events[0],
            "others": sizes[1],
            "other_events": np.nan if is_continuous else events[1],
        }
        row |= dict.fromkeys(["unadjusted", "estimate", "lower", "upper", "p_value"], np.nan)
        if sizes.min() < MIN_REPORTABLE_COUNT:
            row["note"] = "too few members" if sizes[0] <= sizes[1] else "too few other patients"
        elif event_count < MIN_EVENT_COUNT or (is_continuous and not np.ptp(values)):
            row["note"] = "too little variation in the outcome"
        elif regression.is_collinear(is_member):
            row["note"] = "membership is determined by the covariates or matched sets"
        else:
            cells = [*events, *(sizes - events)] if outcome.kind == "binary" else events
            row |= regression.compare_groups(is_member, min(cells) < SPARSE_CELL_COUNT)
        names = [*design.columns.unique(), *(f"phenotype {r}" for r in members.columns[others])]
        rows.append(row | {"adjusted_for": ", ".join(names)})
    return pd.DataFrame(rows)


def _select_strongest_phenotypes(
    base: _Regression, membership: np.ndarray, max_count: int
) -> list[int]:
    """Add phenotypes one at a time, while a score test passes Bonferroni's threshold.

    At a fixed amount of care, members of one phenotype have less of the others. Unless a harmful
    phenotype is adjusted for, every other one therefore appears protective.
    """
    sizes = membership.sum(axis=0)
    candidates = np.flatnonzero(np.minimum(sizes, len(membership) - sizes) >= MIN_REPORTABLE_COUNT)
    threshold = special.ndtri(0.025 / membership.shape[1]) ** 2
    selected = list[int]()
    while len(selected) < min(max_count, len(candidates)):
        regression = base.add_terms(membership[:, selected])
        statistics = regression.compute_score_statistics(membership[:, candidates])
        if statistics.max() < threshold:
            break
        selected.append(int(candidates[statistics.argmax()]))
    return sorted(selected)


class _Regression:
    """Linear, logistic, conditional logistic or Cox regression, as the outcome requires."""

    def __init__(self, outcome: Outcome, is_known: np.ndarray, design: np.ndarray) -> None:
        self.values, self.design = outcome.values.to_numpy()[is_known], design
        self.is_linear = outcome.kind == "continuous"
        self.clusters, self.sign = _find_clusters(outcome, is_known), 1
        self.strata: np.ndarray | None = None
        self._null_params: np.ndarray | None = None
        self.build_likelihood: Callable[[np.ndarray], Any] = self._build_logistic_likelihood
        self.measure = "mean difference" if self.is_linear else "odds ratio"
        if outcome.days is not None:
            days = outcome.days.to_numpy()[is_known]
            self.build_likelihood = lambda exog: CoxLikelihood(self.values, exog, days)
            self.measure = f"{'subdistribution ' * outcome.is_in_hospital}hazard ratio"
        elif outcome.column == "label" and outcome.cohort.matched_sets is not None:
            self._condition_on_matched_sets()

    def _condition_on_matched_sets(self) -> None:
        """Use the conditional likelihood, if no set has several cases or none several controls."""
        sets = self.clusters
        assert sets is not None
        for sign, events in (1, self.values), (-1, 1 - self.values):
            if np.bincount(sets, events).max(initial=0) == 1:
                self.build_likelihood = lambda exog, events=events: CoxLikelihood(  # type: ignore[misc]
                    events, exog, sets, is_matched=True
                )
                self.sign, self.strata, self.clusters = sign, sets, None
                self.measure = "conditional odds ratio"
                return

    def _build_logistic_likelihood(self, exog: np.ndarray) -> Any:
        from statsmodels.discrete.discrete_model import Logit

        exog = np.column_stack([exog, np.ones(len(exog))])
        return Logit(self.values, exog, hasconst=False, check_rank=False)

    def add_terms(self, terms: np.ndarray) -> Self:
        regression = copy(self)
        regression.design = (
            np.column_stack([self.design, terms - terms.mean(axis=0)])
            if terms.size
            else self.design
        )
        regression._null_params = None
        return regression

    def compute_score_statistics(self, candidates: np.ndarray) -> np.ndarray:
        """Return the chi-squared statistic for adding each column; 0 if it is collinear."""
        count = candidates.shape[1]
        exog = np.column_stack([candidates - candidates.mean(axis=0), self.design])
        if self.is_linear:
            residuals = self.values - self.values.mean()
            residuals -= self.design @ np.linalg.lstsq(self.design, residuals)[0]
            variance = residuals.var() or np.inf
            scores, information = residuals @ exog / variance, exog.T @ exog / variance
        else:
            model = self.build_likelihood(exog)
            params = np.append(np.zeros(count - 1), self._fit_null_model())
            scores, information = model.score(params), -model.hessian(params)
        totals, cross = information.diagonal()[:count], information[count:, :count]
        explained = cross * np.linalg.lstsq(information[count:, count:], cross)[0]
        variances = totals - explained.sum(axis=0)
        return scores[:count] ** 2 / np.where(variances > 1e-6 * totals.clip(1), variances, np.inf)

    def _fit_null_model(self) -> np.ndarray:
        """Return the coefficients without a phenotype, after a 0 for it: a start for each fit."""
        if self._null_params is None:
            exog = np.column_stack([np.zeros(len(self.design)), self.design])
            self._null_params = _maximize_likelihood(self.build_likelihood(exog), None, True)[0]
        return self._null_params

    def is_collinear(self, is_member: np.ndarray) -> bool:
        exposure = is_member - is_member.mean()
        if self.strata is not None:
            shares = np.bincount(self.strata, is_member) / np.bincount(self.strata)
            if np.isin(shares, (0, 1)).all():
                return True
        products = exposure @ self.design
        explained = products @ np.linalg.solve(self.design.T @ self.design, products)
        return bool(explained > (1 - 1e-8) * (exposure @ exposure))

    def compare_groups(self, is_member: np.ndarray, is_sparse: bool) -> dict[str, Any]:
        exog = np.column_stack([is_member.astype(float), self.design])
        is_penalized = is_sparse and not self.is_linear
        if self.is_linear:
            unadjusted = self.values[is_member].mean() - self.values[~is_member].mean()
            estimate, error = self._fit_linear(exog)
        else:
            estimate, error = self._fit_ratio(exog, is_penalized)
            if not is_penalized and not error < _MAX_STANDARD_ERROR:
                is_penalized = True
                estimate, error = self._fit_ratio(exog, is_penalized)
            crude_model = self.build_likelihood(exog[:, :1])
            unadjusted = self.sign * _maximize_likelihood(crude_model, None, is_penalized)[0][0]
        margin = NORMAL_QUANTILE * error
        numbers = np.array([unadjusted, estimate, estimate - margin, estimate + margin])
        names = "unadjusted", "estimate", "lower", "upper"
        return dict(zip(names, numbers if self.is_linear else np.exp(numbers), strict=True)) | {
            "p_value": 2 * special.ndtr(-abs(estimate) / error),
            "note": "penalized: sparse data" if is_penalized else "",
        }

    def _fit_linear(self, exog: np.ndarray) -> tuple[float, float]:
        from statsmodels.regression.linear_model import OLS

        model = OLS(self.values, np.column_stack([exog, np.ones(len(exog))]))
        if self.clusters is None:
            result = model.fit(cov_type="HC1")
        else:
            result = model.fit(cov_type="cluster", cov_kwds={"groups": self.clusters})
        return result.params[0], result.bse[0]

    def _fit_ratio(self, exog: np.ndarray, is_penalized: bool) -> tuple[float, float]:
        """Return the log ratio of the first term, and its standard error."""
        model = self.build_likelihood(exog)
        params, covariance = _maximize_likelihood(model, self._fit_null_model(), is_penalized)
        variance = covariance[0, 0]
        if self.clusters is not None:
            influences = np.bincount(self.clusters, model.score_obs(params) @ covariance[0])
            # The sandwich estimate alone is too small where events are few.
            variance = max(variance, influences @ influences)
        return self.sign * params[0], np.sqrt(variance)


def _find_clusters(outcome: Outcome, is_known: np.ndarray) -> np.ndarray | None:
    """Number the matched sets, or else the patients if one has several rows."""
    sets, ids = outcome.cohort.matched_sets, outcome.values.index
    if sets is None:
        return None if ids.is_unique else pd.factorize(ids[is_known])[0]
    if not sets.index.equals(ids):
        sets = sets.reindex(ids)
    return pd.factorize(sets[is_known], use_na_sentinel=False)[0]


def _maximize_likelihood(
    model: Any, start: np.ndarray | None, is_penalized: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients and their covariance.

    With `is_penalized`, the first coefficient b adds b / 2 - log(1 + exp(b)) to the log-likelihood.
    That is a log-F(1, 1) prior: half an event and half a non-event, which keeps b finite.
    """
    size = model.exog.shape[1]
    ridge, weight = np.full(size, _RIDGE), float(is_penalized)
    ridge[0] = _RIDGE**2
    first = np.eye(size)[0]

    def compute_loss(params: np.ndarray) -> float:
        prior = params[0] / 2 - np.logaddexp(0, params[0])
        return ridge @ params**2 / 2 - weight * prior - model.loglike(params)

    def compute_gradient(params: np.ndarray) -> np.ndarray:
        prior = (0.5 - special.expit(params[0])) * first
        return ridge * params - weight * prior - model.score(params)

    def compute_hessian(params: np.ndarray) -> np.ndarray:
        prior = special.expit(params[0]) * special.expit(-params[0]) * first
        return np.diag(ridge + weight * prior) - model.hessian(params)

    # Under separation a trial step can overflow; the trust region then rejects it.
    with np.errstate(over="ignore", divide="ignore"):
        result = optimize.minimize(
            compute_loss,
            np.zeros(size) if start is None else start,
            method="trust-exact",
            jac=compute_gradient,
            hess=compute_hessian,
            options={"gtol": 1e-4, "initial_trust_radius": 3.0, "max_trust_radius": 10.0},
        )
    return result.x, np.linalg.inv(result.hess)
