"""Test whether phenotypes predict a study's outcome: against a floor, rivals and two controls."""

import warnings
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special, stats
from sklearn.base import clone

from phenokin.errors import InputError
from phenokin.phenotyping import evaluation
from phenokin.phenotyping.description.covariates import CARE_COLUMNS
from phenokin.phenotyping.description.outcomes import Outcome
from phenokin.phenotyping.estimators.limestone import Limestone
from phenokin.phenotyping.perturbation import permute_tensor
from phenokin.phenotyping.study_splits import (
    Fold,
    SplitKind,
    StudySplit,
    UnsupportedSplitError,
    split_patients,
)
from phenokin.phenotyping.tensors.count_tensor import CountTensor
from phenokin.records import Records
from phenokin.records.io.date_parsing import MISSING_DAY, to_days

FLOOR = "floor"
PHENOTYPES = "floor + phenotypes"
CODES = "floor + all codes"
TREES = "floor + all codes, boosted trees"
PERMUTED_TENSOR = "control: permuted tensor"
PERMUTED_LABELS = "control: permuted labels"
PERMUTATION_COUNT = 5
HORIZONS_DAYS = (1825, 1095, 730, 365, 180, 90, 30, 7)
_Z = stats.norm.ppf(0.975)


class PredictionCheck(NamedTuple):
    """The result of ``check_prediction``. Nothing in it is masked.

    Attributes
    ----------
    split : StudySplit
    horizon_days : int or None
        The days of follow-up within which a dated outcome is predicted.
    predictions, auc, gains, calibration : DataFrame
        From ``predict_held_out``, ``compute_auc_intervals`` without and with the floor as its
        reference, and ``compute_calibration``.
    """

    split: StudySplit
    horizon_days: int | None
    predictions: pd.DataFrame
    auc: pd.DataFrame
    gains: pd.DataFrame
    calibration: pd.DataFrame

    @property
    def tested(self) -> pd.DataFrame:
        """The phenotypes' predictions: one row for each test patient."""
        return self.predictions[self.predictions["method"] == PHENOTYPES]


def check_prediction(
    model: Limestone,
    records: Records,
    outcome: Outcome,
    tensor: CountTensor,
    *,
    test_set: SplitKind | Literal["auto"] = "auto",
    horizon_days: int | None = None,
    seed: int = 0,
) -> PredictionCheck:
    """Split the patients of ``outcome``, predict it, and score the predictions.

    ``tensor`` is that of ``outcome.cohort``. ``build_labels``, ``split_patients`` and
    ``predict_held_out`` describe the other parameters and the errors.
    """
    cohort = outcome.cohort
    if not tensor.patient_ids.equals(cohort.labels.index):
        raise InputError("tensor must have the patients of outcome.cohort, in its order.")
    labels, horizon_days = build_labels(outcome, horizon_days)
    patients = records.patients.iloc[records.patient_ids.get_indexer(tensor.patient_ids)]
    sets = None if cohort.matched_sets is None else cohort.matched_sets.to_numpy()
    split = split_patients(
        labels,
        clinics=patients.get("clinic"),
        index_dates=cohort.index_dates,
        matched_sets=sets,
        test_set=test_set,
        seed=seed,
    )
    rows = predict_held_out(model, tensor, outcome.covariates, labels, split.folds, sets, seed)
    intervals = compute_auc_intervals(rows), compute_auc_intervals(rows, FLOOR)
    calibration = compute_calibration(
        rows[~rows["method"].isin([PERMUTED_TENSOR, PERMUTED_LABELS])]
    )
    return PredictionCheck(split, horizon_days, rows, *intervals, calibration)


def build_labels(
    outcome: Outcome, horizon_days: int | None = None
) -> tuple[np.ndarray, int | None]:
    """Return 1, 0 or NaN for each row, and the days of follow-up that a dated outcome is within.

    "Ever" would favor the patients who were followed longest. By default the horizon is the
    longest of ``HORIZONS_DAYS`` before which at most a quarter are censored; those have no label.
    """
    if outcome.kind == "continuous":
        raise UnsupportedSplitError("the outcome is a quantity, and these checks need an event")
    values = outcome.values.to_numpy()
    if outcome.days is None or outcome.has_died is None or outcome.is_in_hospital:
        return values, None
    days = outcome.days.to_numpy()
    censored_days = days[(values == 0) & ~outcome.has_died.to_numpy()]
    max_censored_count = np.isfinite(values).sum() / 4
    horizons = (d for d in HORIZONS_DAYS if (censored_days < d).sum() <= max_censored_count)
    horizon_days = horizon_days or next(horizons, HORIZONS_DAYS[-1])
    is_censored = (values == 0) & ~outcome.has_died.to_numpy() & (days < horizon_days)
    # Of patients whose horizon passes the end of the extract, only those with an event or a death
    # would have a label. They are the latest patients, and so would fill a later period's test set.
    index_days = to_days(outcome.cohort.index_dates)
    last_day = np.nanmax((index_days + days)[~outcome.has_died.to_numpy()], initial=MISSING_DAY)
    is_censored |= index_days + horizon_days > last_day
    return np.where(is_censored, np.nan, values * (days <= horizon_days)), horizon_days


def predict_held_out(
    model: Limestone,
    tensor: CountTensor,
    covariates: pd.DataFrame,
    labels: np.ndarray,
    folds: Sequence[Fold],
    matched_sets: np.ndarray | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Predict each fold's test patients by six methods, fitted on its training patients alone.

    Parameters
    ----------
    model : Limestone
        Its parameters are used, and any fit is ignored.
    tensor : CountTensor of length n_patients
    covariates : DataFrame of shape (n_patients, n_covariates)
        The floor's features, which every method receives. Counts of care enter as log(1 + count),
        and a missing value as the training patients' mean.
    labels : array of shape (n_patients,)
        1, 0 or NaN. A training patient with no label contributes to the phenotypes only.
    folds : list of (train, test)
    matched_sets : array of shape (n_patients,), optional
    seed : int

    Returns
    -------
    DataFrame
        One row for each method, repeat and test patient: method, repeat, fold, row, cluster (the
        matched set, or the row), label and probability. Only permuted labels have several repeats.
    """
    rng = np.random.default_rng(seed)
    clusters = np.arange(len(labels)) if matched_sets is None else matched_sets
    is_known, tables = ~np.isnan(labels), []
    for fold, (all_train, all_test) in enumerate(folds):
        train, test = all_train[is_known[all_train]], all_test[is_known[all_test]]
        fold_tensor = tensor.refit_indications(all_train)
        floor = _standardize_covariates(covariates, train)
        additions = (
            _compute_phenotype_features(model, fold_tensor, all_train),
            _compute_phenotype_features(model, permute_tensor(fold_tensor, seed), all_train),
            evaluation.compute_raw_features(fold_tensor),
        )
        # The regression leaves sparse columns on their common scale, so it treats all three alike.
        phenotypes, permuted, codes = (
            sparse.hstack([floor, sparse.csr_array(added)], format="csr") for added in additions
        )
        known = np.nan_to_num(labels).astype(int)
        regression = evaluation.predict_with_regression
        tasks = [
            (FLOOR, 0, regression, floor, known),
            (PHENOTYPES, 0, regression, phenotypes, known),
            (CODES, 0, regression, codes, known),
            (TREES, 0, evaluation.predict_with_boosted_trees, codes, known),
            (PERMUTED_TENSOR, 0, regression, permuted, known),
        ]
        for repeat in range(PERMUTATION_COUNT):
            # Not within matched sets: a set's size can still predict the label, so the AUC of that
            # permutation is above 0.5.
            shuffled = known.copy()
            shuffled[train], shuffled[test] = map(rng.permutation, (known[train], known[test]))
            tasks.append((PERMUTED_LABELS, repeat, regression, phenotypes, shuffled))
        for method, repeat, predict, features, targets in tasks:
            columns = {"method": method, "repeat": repeat, "fold": fold, "row": test}
            columns |= {"cluster": clusters[test], "label": targets[test]}
            probabilities = predict(features, targets, train, test, matched_sets)
            tables.append(pd.DataFrame(columns | {"probability": probabilities}))
    return pd.concat(tables, ignore_index=True)


def compute_auc_intervals(predictions: pd.DataFrame, reference: str | None = None) -> pd.DataFrame:
    """Return each method's AUC, or its AUC less that of ``reference``, with a 95% interval.

    Only patients of one fold are compared with each other, because folds have different models.
    The variance is DeLong's, summed within clusters as in Obuchowski (1997). It covers the choice
    of test patients, and takes the fitted models as given.

    Returns
    -------
    DataFrame of shape (n_methods, 3)
        Columns estimate, low and high.

    Examples
    --------
    >>> predictions = pd.DataFrame({"label": [0, 0, 1, 1], "probability": [0.1, 0.6, 0.5, 0.9]})
    >>> predictions = predictions.assign(method="a", repeat=0, fold=0, cluster=range(4))
    >>> float(compute_auc_intervals(predictions).loc["a", "estimate"])
    0.75
    """
    by_method = predictions.groupby("method", sort=False)
    scores = {method: _compute_auc_influence(rows) for method, rows in by_method}
    rows = {}
    for method, (auc, influence) in scores.items():
        if reference is not None:
            if method == PERMUTED_LABELS:  # Its labels are not the reference's.
                continue
            auc, influence = auc - scores[reference][0], influence - scores[reference][1]
        half_width = _Z * influence.std() * np.sqrt(len(influence))
        rows[method] = auc, auc - half_width, auc + half_width
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["estimate", "low", "high"])
    return table.clip(0 if reference is None else -1, 1)


def compute_calibration(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return each method's calibration slope and intercept, with 95% intervals, and Brier score.

    The slope is that of a logistic regression of the label on the predicted log-odds: 1 is ideal,
    and less means overconfident. The intercept is fitted with the slope fixed at 1: 0 is ideal,
    and more means that risk is underestimated. Constant predictions have no slope.
    """
    rows = {}
    for method, table in predictions.groupby("method", sort=False):
        log_odds = special.logit(table["probability"].clip(1e-6, 1 - 1e-6))
        ones, slope = np.ones((len(table), 1)), np.full(3, np.nan)
        if log_odds.groupby(table["fold"]).std().max() > 1e-6:
            slope = _estimate_coefficient(table["label"], np.column_stack([log_odds, ones]))
        intercept = _estimate_coefficient(table["label"], ones, log_odds)
        rows[method] = *slope, *intercept, ((table["probability"] - table["label"]) ** 2).mean()
    names = [name + end for name in ("slope", "intercept") for end in ("", "_low", "_high")]
    return pd.DataFrame.from_dict(rows, orient="index", columns=[*names, "brier_score"])


def _standardize_covariates(covariates: pd.DataFrame, train: np.ndarray) -> np.ndarray:
    covariates = covariates.apply(lambda x: np.log1p(x) if x.name in CARE_COLUMNS else x)
    training = covariates.iloc[train]
    scaled = (covariates - training.mean()) / training.std().where(lambda std: std > 0)
    return scaled.fillna(0).to_numpy(float)


def _compute_phenotype_features(
    model: Limestone, tensor: CountTensor, train: np.ndarray
) -> np.ndarray:
    with warnings.catch_warnings():
        # Test patients have codes that no training patient has, as new patients would.
        warnings.filterwarnings("ignore", "Left out the orders of")
        return np.log1p(clone(model).fit(tensor[train]).transform(tensor))


def _compute_auc_influence(predictions: pd.DataFrame) -> tuple[float, pd.Series]:
    """Return the AUC over the pairs within each fold, and each cluster's part of its error."""
    folds = predictions.groupby(["repeat", "fold"]).ngroup()
    labels, scores = predictions["label"], predictions["probability"]
    rank_in_fold = scores.groupby(folds).rank()
    within_class = scores.groupby([folds, labels])
    opposite_count = folds.groupby(folds).transform("size") - within_class.transform("size")
    lower_count = rank_in_fold - within_class.rank()  # Of the other class; a tie counts as half.
    concordant_count = lower_count.where(labels == 1, opposite_count - lower_count)
    pair_count = opposite_count.sum() / 2
    residuals = concordant_count - concordant_count.groupby([folds, labels]).transform("mean")
    influence = residuals.groupby([predictions["repeat"], predictions["cluster"]]).sum()
    return concordant_count.sum() / 2 / pair_count, influence / pair_count


def _estimate_coefficient(
    labels: pd.Series, design: np.ndarray, offset: pd.Series | None = None
) -> np.ndarray:
    """Return a logistic regression's first coefficient and its interval; NaN if it diverges."""
    from statsmodels.discrete.discrete_model import Logit
    from statsmodels.tools.sm_exceptions import ModelWarning

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", ModelWarning)
        fit = Logit(labels.to_numpy(), design, offset=offset).fit(disp=False)
    if not fit.mle_retvals["converged"]:
        return np.full(3, np.nan)
    return np.array([fit.params[0], *fit.conf_int()[0]])
