"""Matched sets: groups that do not differ in age, calendar time or amount of earlier care.

Each anchor (a case, or a patient of the smallest disease cohort) takes its nearest candidates,
without replacement. Every set has the same number of patients from each group, so a stratum that
is short of candidates cannot tilt a group's distribution.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from phenokin.records.cohorts.observation_periods import ObservationPeriods, compute_ages
from phenokin.records.dataset import Records

MIN_SETS_TO_BALANCE = 30  # Below this, a standardized difference is mostly sampling noise.
MIN_CANDIDATES = 200  # Considered for each anchor.
_MIN_RETAINED_SHARE = 0.9  # Of the sets, when the number of partners in each is raised.
_CALIPER = 1.0  # In standard deviations of the anchors.
_UNKNOWN_AGE = 50
# These two follow the columns of `compute_covariates`.
_MIN_SCALES = (30, 1, 0.1, 0.1, 0.1, 0.1)
_CARE_COLUMNS = slice(3, 6)


@dataclass(frozen=True)
class Candidates:
    """The possible partners of each anchor from one group.

    Attributes
    ----------
    patients : array of shape (n_anchors, n_candidates)
        Patient indices, padded with -1.
    differences : array of shape (n_anchors, n_candidates, n_covariates)
        The candidate's covariates minus the anchor's, in standard deviations.
    """

    patients: np.ndarray
    differences: np.ndarray

    @cached_property
    def squared_distances(self) -> np.ndarray:
        return np.einsum("acv,acv->ac", self.differences, self.differences)

    def apply_caliper(self) -> Candidates:
        """Drop candidates whose earlier care differs by over `_CALIPER`, if enough sets remain."""
        is_close = np.abs(self.differences[..., _CARE_COLUMNS]).max(axis=2) <= _CALIPER
        patients = np.where(is_close, self.patients, -1)
        is_feasible = (patients >= 0).any(axis=1).sum() >= MIN_SETS_TO_BALANCE
        return Candidates(patients, self.differences) if is_feasible else self


@dataclass(frozen=True)
class MatchedSets:
    """The result of `match_sets`.

    Attributes
    ----------
    anchor_of : array of shape (n_patients,)
        For each patient in a set, the patient index of its anchor; otherwise -1.
    is_balanced : bool
        False if there are enough sets to judge, and no subset of them is balanced.
    """

    anchor_of: np.ndarray
    is_balanced: bool


def compute_covariates(
    records: Records, observation: ObservationPeriods, patients: np.ndarray, days: np.ndarray
) -> np.ndarray:
    """Return what is matched on, with shape (*patients.shape, 6). It uses nothing after `days`.

    The columns are the index day, the age, the sex, and three logarithms: of the days of
    observation, of the number of earlier visits, and of the days since the last of those.
    """
    history_days = np.maximum(observation.count_history_days(patients, days), 0)
    visit_counts, gaps = observation.summarize_care(patients, days)
    counts = [history_days, visit_counts, np.where(gaps < 0, history_days, gaps)]
    ages = np.nan_to_num(compute_ages(records, patients, days), nan=_UNKNOWN_AGE)
    is_female = records.patients.reindex(columns=["sex"])["sex"].eq("F").to_numpy()[patients]
    columns = np.broadcast_arrays(days, ages, is_female, *map(np.log1p, counts))
    return np.stack(columns, axis=-1, dtype=np.float32)


def standardize_covariates(covariates: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Scale by the spread of `reference`, and append the squares of the three logarithms.

    Nearest neighbors lie closer to the center than their anchors do. Balancing the squares too
    equalizes the groups' variances, which a nonlinear model could otherwise exploit.
    """
    scales = np.maximum(reference.std(axis=0, dtype=float), _MIN_SCALES).astype(np.float32)
    scores = (covariates - reference.mean(axis=0, dtype=float).astype(np.float32)) / scales
    return np.concatenate([scores, np.square(scores[..., _CARE_COLUMNS]) / 2], axis=-1)


def match_groups(
    records: Records, observation: ObservationPeriods, groups: list[np.ndarray], days: np.ndarray
) -> MatchedSets | None:
    """Match groups whose patients each have their own index day, around the smallest group.

    Returns None, so that everyone is kept, if the groups are balanced or too small to judge.
    """
    groups = sorted(groups, key=len)
    anchors = groups[0]
    if len(anchors) < MIN_SETS_TO_BALANCE:
        return None
    covariates = [compute_covariates(records, observation, rows, days[rows]) for rows in groups]
    own, *others = (standardize_covariates(group, covariates[0]) for group in covariates)
    means = np.array([group.mean(axis=0) for group in (own, *others)])
    if _measure_imbalance(means - means[0]) <= _compute_tolerance(len(anchors)):
        return None
    candidates, max_ratio = [], len(groups[-1]) // len(anchors)
    for members, points in zip(groups[1:], others, strict=True):
        ranks = np.arange(1, min(len(members), MIN_CANDIDATES + max_ratio) + 1)
        nearest = KDTree(points).query(own, ranks)[1]
        candidates.append(Candidates(members[nearest], points[nearest] - own[:, None]))
    return match_sets(anchors, candidates, max_ratio, records.n_patients)


def match_sets(
    anchors: np.ndarray, groups: Sequence[Candidates], max_ratio: int, n_patients: int
) -> MatchedSets:
    """Give each anchor the same number of partners, at most `max_ratio`, from each group.

    First every anchor takes one partner from each group, and the worst sets are dropped until the
    groups are balanced. Then each group's ratio is raised while balance and 90% of the sets remain.
    """
    groups = [group.apply_caliper() for group in groups]
    is_taken = np.zeros(n_patients, bool)
    rows, no_bias = np.arange(len(anchors)), np.zeros_like(groups[0].differences[0, 0])
    # For each group, one array for each partner: its column in the group's candidates, or -1.
    columns = [[_assign_partners(group, rows, is_taken, no_bias)] for group in groups]
    rows = rows[np.all([first >= 0 for [first] in columns], axis=0)]
    firsts = [(group, first[rows]) for group, [first] in zip(groups, columns, strict=True)]
    # Shape (n_groups, n_sets, n_covariates): the mean over a set's partners from each group.
    differences = np.stack([group.differences[rows, first] for group, first in firsts])
    retained, is_balanced = _trim_to_balance(differences)
    rows, differences = rows[retained], differences[:, retained]
    for group, first in firsts:
        is_taken[group.patients[rows, first[retained]]] = True

    min_set_count = max(1, _MIN_RETAINED_SHARE * len(rows))
    tolerance = np.inf
    if len(rows) >= MIN_SETS_TO_BALANCE:
        imbalance = _measure_imbalance(differences.mean(axis=1))
        tolerance = float(max(_compute_tolerance(len(rows)), imbalance))
    for index, group in enumerate(groups):
        for ratio in range(2, max_ratio + 1 if len(rows) else 0):
            bias = (ratio - 1) * differences[index].mean(axis=0)
            extra = _assign_partners(group, rows, is_taken, bias)
            is_complete = extra[rows] >= 0
            if is_complete.sum() < min_set_count:
                break
            complete, means = rows[is_complete], differences[:, is_complete]
            means[index] += (group.differences[complete, extra[complete]] - means[index]) / ratio
            if _measure_imbalance(means.mean(axis=1)) > tolerance + 1e-4:
                break
            rows, differences = complete, means
            is_taken[group.patients[rows, extra[rows]]] = True
            columns[index].append(extra)

    anchor_of = np.full(n_patients, -1)
    anchor_of[anchors[rows]] = anchors[rows]
    for group, partners in zip(groups, columns, strict=True):
        for column in partners:
            anchor_of[group.patients[rows, column[rows]]] = anchors[rows]
    return MatchedSets(anchor_of, is_balanced)


def _assign_partners(
    group: Candidates, rows: np.ndarray, is_taken: np.ndarray, bias: np.ndarray
) -> np.ndarray:
    """Return the column of each anchor's best free candidate, or -1; only `rows` get one.

    The best is nearest to the anchor minus `bias`, so that it offsets the earlier partners. Where
    anchors compete for a candidate the nearest wins, and the others try again.
    """
    costs = group.squared_distances + group.differences @ (2 * bias)  # Up to a constant.
    columns, is_taken = np.full(len(costs), -1), is_taken.copy()
    while len(rows):
        candidates = group.patients[rows]
        free_costs = np.where((candidates < 0) | is_taken[candidates], np.inf, costs[rows])
        lowest = free_costs.min(axis=1)
        order = np.argsort(lowest, kind="stable")[: np.isfinite(lowest).sum()]
        rows, best = rows[order], free_costs.argmin(axis=1)[order]
        chosen, winners = np.unique(group.patients[rows, best], return_index=True)
        is_taken[chosen], columns[rows[winners]] = True, best[winners]
        rows = np.delete(rows, winners)
    return columns


def _measure_imbalance(means: np.ndarray) -> float:
    """Return the largest gap between two groups, given (n_groups, n_covariates) differences.

    The anchors are a group too, with a difference of zero.
    """
    return (means.max(axis=0, initial=0) - means.min(axis=0, initial=0)).max()


def _compute_tolerance(set_count: int) -> float:
    """Return the largest standardized difference that counts as balanced.

    It shrinks with the sampling error, from 0.09 for up to 123 sets to 0.03 for 1,100 or more.
    """
    return np.clip(set_count**-0.5, 0.03, 0.09)


def _trim_to_balance(differences: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return the indices of the sets to keep, and whether their groups are balanced.

    Each step drops the hundredth of the sets that add most to the gaps between groups. If that
    never reaches balance, the result is the step with the least imbalance plus sampling error.
    """
    kept = np.arange(differences.shape[1])
    if len(kept) < MIN_SETS_TO_BALANCE:
        return kept, True
    with_anchors = np.concatenate([differences, np.zeros_like(differences[:1])])
    first, second = np.triu_indices(len(with_anchors), 1)
    # Shape (n_sets, n_group_pairs * n_covariates).
    gaps = np.hstack(with_anchors[first] - with_anchors[second])
    best = np.inf, kept, False
    while len(kept) >= MIN_SETS_TO_BALANCE:
        means, tolerance = gaps[kept].mean(axis=0), _compute_tolerance(len(kept))
        imbalance, sampling_error = np.abs(means).max(), len(kept) ** -0.5
        if imbalance <= tolerance:
            return np.sort(kept), True
        if imbalance + 2 * sampling_error < best[0]:
            best = imbalance + 2 * sampling_error, np.sort(kept), bool(imbalance <= sampling_error)
        # The gradient of the squared gaps, counted from half the tolerance.
        scores = gaps[kept] @ (means - means.clip(-tolerance / 2, tolerance / 2))
        kept = kept[np.argsort(scores, kind="stable")[: len(kept) * 99 // 100]]
    return best[1:]
