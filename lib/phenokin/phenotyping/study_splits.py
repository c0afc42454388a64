"""Divide a study's patients into training and test sets: by clinic, by period or at random."""

from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from phenokin.errors import InputError

type Fold = tuple[np.ndarray, np.ndarray]
type SplitKind = Literal["clinic", "period", "random"]

FOLD_COUNT = 3
# Each counts the patients in the smaller class.
MIN_TEST_COUNT, MIN_TRAINING_COUNT = 30, 15
# Collins et al. (2016) advise 100 to 200 events for a validation; more folds would only add fits.
SUFFICIENT_TEST_COUNT = 200
# MIMIC moves each patient's dates past this by a different amount, so their order is arbitrary.
_SHIFTED_DATES_START = pd.Timestamp("2100-01-01")


class StudySplit(NamedTuple):
    """The (train, test) rows of each fold, and why each preferred kind of split was not used."""

    kind: SplitKind
    folds: list[Fold]
    rejections: dict[str, str]


class UnsupportedSplitError(InputError):
    """The patients cannot be split in this way. The message holds no data."""


def split_patients(
    labels: np.ndarray,
    *,
    clinics: pd.Series | None = None,
    index_dates: pd.Series | None = None,
    matched_sets: np.ndarray | None = None,
    test_set: SplitKind | Literal["auto"] = "auto",
    seed: int = 0,
) -> StudySplit:
    """Return folds whose test rows are disjoint, and that keep each matched set on one side.

    Parameters
    ----------
    labels : array of shape (n_patients,)
        1, 0, or NaN where the outcome is unknown. Such rows are assigned to folds too.
    clinics, index_dates : Series of length n_patients, optional
    matched_sets : array of shape (n_patients,), optional
    test_set : {"auto", "clinic", "period", "random"}
        "clinic" holds out a third of the clinics at a time, "period" the latest third of the index
        dates, and "random" a third of the patients at a time. "auto" tries them in that order.
    seed : int

    Raises
    ------
    UnsupportedSplitError
        If too few patients have the outcome or lack it, or ``test_set`` does not fit the data.

    Examples
    --------
    >>> split = split_patients(np.arange(90) % 2, clinics=pd.Series(np.arange(90) // 30))
    >>> split.kind, [len(test) for _, test in split.folds]
    ('clinic', [30, 30, 30])
    """
    if _count_smaller_class(labels) < MIN_TEST_COUNT:
        raise UnsupportedSplitError(
            f"fewer than {MIN_TEST_COUNT} patients have the outcome, or lack it"
        )
    sets = np.arange(len(labels)) if matched_sets is None else matched_sets
    splitters = {
        "clinic": lambda: _split_by_clinic(labels, clinics, sets, seed),
        "period": lambda: _split_by_period(index_dates, sets),
        "random": lambda: _split_at_random(labels, matched_sets, seed),
    }
    kinds: list[SplitKind] = ["clinic", "period", "random"] if test_set == "auto" else [test_set]
    rejections: dict[str, str] = {}
    for kind in kinds:
        try:
            return StudySplit(kind, _select_folds(splitters[kind](), labels), rejections)
        except UnsupportedSplitError as error:
            rejections[kind] = str(error)
    raise UnsupportedSplitError(rejections[kinds[-1]])


def _split_by_clinic(
    labels: np.ndarray, clinics: pd.Series | None, sets: np.ndarray, seed: int
) -> list[Fold]:
    if clinics is None:
        raise UnsupportedSplitError("the records name no clinic")
    groups = pd.factorize(clinics.groupby(sets).transform("first"))[0]
    # A patient of an unknown clinic may be from any, and so is on neither side.
    rows = np.flatnonzero(groups >= 0)
    if groups.max() < 1 or _count_smaller_class(labels[rows]) < MIN_TEST_COUNT:
        raise UnsupportedSplitError("too few patients are from known, different clinics")
    splitter = StratifiedGroupKFold(
        min(FOLD_COUNT, groups.max() + 1), shuffle=True, random_state=seed
    )
    folds = splitter.split(rows, _get_strata(labels[rows]), groups[rows])
    return [(rows[train], rows[test]) for train, test in folds]


def _split_by_period(index_dates: pd.Series | None, sets: np.ndarray) -> list[Fold]:
    if index_dates is None or index_dates.nunique() < 2:
        raise UnsupportedSplitError("the patients have no distinct index dates")
    if index_dates.min() >= _SHIFTED_DATES_START:
        raise UnsupportedSplitError("the dates were shifted to protect the patients")
    dates = index_dates.groupby(sets).transform("min")
    is_later = (dates > dates.quantile(1 - 1 / FOLD_COUNT, interpolation="lower")).to_numpy()
    return [(np.flatnonzero(~is_later), np.flatnonzero(is_later))]


def _split_at_random(labels: np.ndarray, matched_sets: np.ndarray | None, seed: int) -> list[Fold]:
    if matched_sets is None:
        splitter = StratifiedKFold(FOLD_COUNT, shuffle=True, random_state=seed)
        return list(splitter.split(labels, _get_strata(labels)))
    # Each set has a case, so assigning whole sets stratifies by label.
    numbers = np.unique(matched_sets, return_inverse=True)[1]
    folds = np.random.default_rng(seed).permutation(numbers.max() + 1)[numbers] % FOLD_COUNT
    return [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(FOLD_COUNT)]


def _select_folds(folds: list[Fold], labels: np.ndarray) -> list[Fold]:
    """Return usable folds until their test rows hold ``SUFFICIENT_TEST_COUNT`` of each class."""
    selected, tested = [], np.zeros(len(labels), bool)
    for train, test in folds:
        is_trainable = _count_smaller_class(labels[train]) >= MIN_TRAINING_COUNT
        is_needed = _count_smaller_class(labels[tested]) < SUFFICIENT_TEST_COUNT
        if is_needed and is_trainable and _count_smaller_class(labels[test]) > 1:
            selected.append((train, test))
            tested[test] = True
    if _count_smaller_class(labels[tested]) < MIN_TEST_COUNT:
        raise UnsupportedSplitError("one side of the split would have too few outcomes")
    return selected


def _get_strata(labels: np.ndarray) -> np.ndarray:
    return (labels == 1).astype(int)


def _count_smaller_class(labels: np.ndarray) -> int:
    return int(min((labels == 0).sum(), (labels == 1).sum()))
