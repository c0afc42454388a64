"""`PatientIndex`: fitting, adding patients, and search by patient id."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from phenokin._utils.constraints import RANDOM_STATE, integer, number
from phenokin._utils.memory import validate_memory
from phenokin.errors import InputError
from phenokin.records import Cohort, Records
from phenokin.records.features.settings import capture_settings, repeat_features
from phenokin.records.grouping import DiagnosisGrouping, DrugGrouping
from phenokin.records.io.date_parsing import MISSING_DAY, to_dates
from phenokin.records.schema import MAX_OPTION_VALUE
from phenokin.records.terminology import icd
from phenokin.similarity.base import BaseModel
from phenokin.similarity.distances import Distance, EuclideanDistance, NeighborSearch
from phenokin.similarity.index.embedding import (
    compute_code_vectors,
    embed_timelines,
    fit_projection,
)
from phenokin.similarity.index.examples import (
    iterate_epochs,
    sample_snapshots,
    select_training_patients,
)
from phenokin.similarity.index.follow_up import NEVER, FollowUp
from phenokin.similarity.index.outcomes import (
    Candidates,
    NeighborDates,
    Outcome,
    find_onset_days,
    select_candidates,
    summarize_outcomes,
)
from phenokin.similarity.index.timeline_builder import align_timelines, build_timelines
from phenokin.similarity.index.timelines import Timelines
from phenokin.similarity.validation import find_patient_rows, to_patient_ids

type Patients = str | Iterable[str] | Records | None

# The most frequent codes are read, and the most frequent of those are predicted.
MAX_CODES, MAX_TARGETS = 16_384, 1_024
DEFAULT_NEIGHBORS, MAX_DEFAULT_OUTCOME_NEIGHBORS = 20, 2_000
_MIN_STEPS_PER_EPOCH, _MIN_BATCH_SIZE = 20, 32
_DEFAULT_MIN_PATIENTS = 5
_MIN_PENALTY_PATIENTS = 1_000  # With fewer, a penalty per patient would zero every weight.
_BYTES_PER_RESULT_ROW = 64
_PAIRS_PER_BLOCK = 2**22
_DIMENSION = integer(2, 4_096)
_RATE_COLUMNS = ["outcome_rate", "rate_low", "rate_high", "overall_rate"]


class _Search(NamedTuple):
    queries: np.ndarray
    query_ids: pd.Index
    own_rows: np.ndarray  # each query's row among the candidates, or -1
    is_prevalent: np.ndarray
    candidates: Candidates
    neighbor_search: NeighborSearch


@dataclass(kw_only=True, eq=False, repr=False)
class PatientIndex(BaseModel):
    """Find similar patients, and what happened to them. It needs no labels.

    Each record is cut at a random day, anew in each epoch, and a small network predicts from one
    part which other codes the rest holds. Patients are alike if it predicts the same for them: a
    vector is the principal components of the logits, scaled to length one.

    The network reads diagnoses, drugs, procedures and abnormal lab results, with their counts and
    recency; the time between visits; and age and sex. An undated record is split by code.

    Parameters
    ----------
    n_components : int
        Length of a patient's vector.
    hidden_size : int
        Units of the hidden layer.
    dropout : float
        Fraction of the hidden units that each training step sets to zero.
    l2 : float
        Coefficient of the sum of the squared weights, against the loss summed over all patients.
    learning_rate : float
        Adam's largest step size.
    batch_size : int
        Patients per step. It is reduced for small records, towards 20 steps an epoch.
    max_epochs : int
        Passes over the patients, of at most 200,000 each. All are run. With 0 the network keeps
        its initial weights, as a control.
    min_patients : int or None
        Codes in fewer training patients are ignored. None is 5, or 1 if 5 would remove at least
        half of the patients' codes.
    group_diagnoses : "auto", "ccs", "ccsr", "category", None, mapping, DataFrame or path
        As in `visit_sequences`.
    group_drugs : "auto", "class", "ingredient", None, mapping, DataFrame or path
        As in `count_tensor`.
    random_state : int, RandomState or None

    Attributes
    ----------
    vocabulary_ : DataFrame
        The codes that are read, the most frequent first: kind, code, name.
    vectors_ : array of shape (n_patients, n_components)
        The indexed patients' vectors, in the order of `patient_ids`.
    weights_ : dict of arrays
    feature_settings_ : dict
        The groupings and hidden codes, which apply to new records too.
    timelines_, follow_up_ : dict
        The indexed patients' dated events and observation periods. This is patient data.

    Examples
    --------
    >>> from phenokin import Records
    >>> codes = [["250.00", "401.9", "272.4"], ["493.90", "477.9", "691.8"]] * 20
    >>> rows = pd.DataFrame({"patient_id": [f"p{n}" for n in range(40)], "code": codes})
    >>> index = PatientIndex(random_state=0).fit(Records(rows.explode("code")))
    >>> index.find_neighbors("p0", n_neighbors=3).drop(columns="neighbor_id")
      patient_id  rank  distance
    0         p0     1       0.0
    1         p0     2       0.0
    2         p0     3       0.0
    """

    n_components: int = 32
    hidden_size: int = 128
    dropout: float = 0.4
    l2: float = 0.5
    learning_rate: float = 5e-3
    batch_size: int = 512
    max_epochs: int = 30
    min_patients: int | None = None
    group_diagnoses: DiagnosisGrouping = "auto"
    group_drugs: DrugGrouping = "auto"
    random_state: int | np.random.RandomState | None = None

    _constraints: ClassVar = {
        "n_components": _DIMENSION,
        "hidden_size": _DIMENSION,
        "dropout": number(ge=0, lt=1),
        "l2": number(ge=0),
        "learning_rate": number(gt=0),
        "batch_size": _DIMENSION,
        "max_epochs": integer(0),
        "min_patients": integer(1) | None,
        "random_state": RANDOM_STATE,
    }

    def fit(
        self, records: Records, cohort: Cohort | None = None, *, exclude: Iterable[str] = ()
    ) -> Self:
        """Train the network on `records`, and index their patients.

        Parameters
        ----------
        records : Records
        cohort : Cohort, optional
            Use only its patients, and only their observation windows. By default, everything.
        exclude : list of str
            Ids of patients who are neither trained on nor indexed, such as test patients.
        """
        with self._guard_fit():
            _validate_input_types(records, cohort)
            groupings = {"group_diagnoses": self.group_diagnoses, "group_drugs": self.group_drugs}
            is_auto = isinstance(self.group_diagnoses, str) and self.group_diagnoses == "auto"
            if is_auto and not set(records.codes["system"]) >= set(icd.VERSIONS):
                groupings["group_diagnoses"] = None
            self.feature_settings_ = capture_settings("PatientIndex", records, cohort, **groupings)
            timelines = repeat_features(build_timelines, self.feature_settings_, records, cohort)
            if len(excluded_ids := to_patient_ids(exclude)):
                find_patient_rows(excluded_ids, records.patient_ids, "records")
                timelines = timelines[excluded_ids.unique().get_indexer(timelines.patient_ids) < 0]
            _validate_distinct_patients(timelines)
            timelines = self._select_vocabulary(timelines)
            self.vocabulary_ = timelines.vocabulary
            self.weights_ = self._train_weights(timelines)
            follow_up = FollowUp.from_records(records, timelines.patient_ids)
            self._store_patients(timelines, follow_up, embed_timelines(self.weights_, timelines))
        return self

    def transform(self, records: Records, cohort: Cohort | None = None) -> pd.DataFrame:
        """Return each patient's vector, by patient id. Euclidean distance applies.

        With `cohort`, its patients as of their index dates. Without, everyone's whole record, as
        of the day after its last event.
        """
        timelines = self.read_timelines(records, cohort)
        vectors = embed_timelines(self.weights_, timelines)
        return pd.DataFrame(vectors, timelines.patient_ids, self.get_feature_names_out())

    def fit_transform(self, records: Records, cohort: Cohort | None = None) -> pd.DataFrame:
        """Fit, and return the vectors of the same patients."""
        self.fit(records, cohort)
        return pd.DataFrame(self.vectors_, self.patient_ids, self.get_feature_names_out())

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns of `transform`."""
        check_is_fitted(self)
        return np.array([f"dimension_{n}" for n in range(len(self.weights_["center"]))], object)

    def add_patients(
        self, records: Records, cohort: Cohort | None = None, *, replace: bool = False
    ) -> Self:
        """Index more patients, without changing the network or any other patient's vector.

        An id that is already indexed is refused, unless `replace`: then `records` must hold that
        patient's whole history, which replaces the indexed one.
        """
        added = self.read_timelines(records, cohort)
        _validate_distinct_patients(added)
        if added.has_dates != self.timelines.has_dates:
            raise InputError("records have no dates, and the indexed patients have.")
        is_kept = added.patient_ids.get_indexer(self.patient_ids) < 0
        if not is_kept.all() and not replace:
            raise InputError(
                f"The patient {self.patient_ids[~is_kept][0]!r} is already in the index. To "
                "update their record, pass replace=True."
            )
        follow_up = FollowUp(**self.follow_up_).select_patients(np.flatnonzero(is_kept))
        self._store_patients(
            self.timelines[is_kept].concatenate(added),
            follow_up.concatenate(FollowUp.from_records(records, added.patient_ids)),
            np.vstack([self.vectors_[is_kept], embed_timelines(self.weights_, added)]),
        )
        return self

    def find_neighbors(
        self,
        patients: Patients = None,
        cohort: Cohort | None = None,
        *,
        n_neighbors: int | None = None,
        outcome: Outcome | None = None,
        horizon_days: int = 365,
        neighbor_dates: NeighborDates | None = None,
    ) -> pd.DataFrame:
        """Find each patient's nearest indexed patients. A patient is never their own neighbour.

        With an `outcome`, each neighbour is compared by the events before a date, was free of the
        outcome until then, and was observed for `horizon_days` from it or died in that time.

        Parameters
        ----------
        patients : str, list of str or Records, optional
            Ids of indexed patients, or new records. By default, every indexed patient.
        cohort : Cohort, optional
            For new records: whom to look up, and as of when.
        n_neighbors : int, optional
            By default 20, or all candidates if there are fewer.
        outcome : str, list of str or Series, optional
            Diagnosis codes, matched as a cohort's are; "death"; or a Series by patient id. That
            holds the outcome's first date, or else 0 and 1 for an outcome that follows the indexed
            records, with missing values where it is unknown.
        horizon_days : int
            The outcome counts from the neighbour's date, for this many days.
        neighbor_dates : date or Series of dates by patient id, optional
            When the neighbours are compared; those absent from a Series are left out. By default,
            for an outcome, the index dates of the cohort that they were indexed with, or else one
            number of days after each first event: the most that keeps half of those who can be
            followed.

        Returns
        -------
        DataFrame
            patient_id, neighbor_id, rank (from 1) and distance. Neighbours compared at a date have
            neighbor_date. An `outcome` adds neighbor_outcome, and repeats the patient's
            outcome_rate, rate_low, rate_high and overall_rate, as in `estimate_outcome`.
            ``attrs["left_out"]`` counts the indexed patients that each rule removed.
        """
        search = self._prepare_search(patients, cohort, outcome, horizon_days, neighbor_dates)
        k = _resolve_neighbor_count(search, n_neighbors, DEFAULT_NEIGHBORS)
        query_count, candidates = len(search.queries), search.candidates
        validate_memory(
            _BYTES_PER_RESULT_ROW * query_count * k,
            "The table of neighbours",
            "Lower n_neighbors, or pass fewer patients.",
        )
        distances, indices = search.neighbor_search.find_nearest(search.queries, k, search.own_rows)
        table = pd.DataFrame(
            {
                "patient_id": search.query_ids.repeat(k),
                "neighbor_id": self.patient_ids[candidates.rows[indices.ravel()]],
                "rank": np.tile(np.arange(1, k + 1), query_count),
                "distance": distances.ravel(),
            }
        )
        if candidates.stop_days is not None:
            table["neighbor_date"] = to_dates(candidates.stop_days[indices.ravel()])
        if candidates.outcomes is not None:
            table["neighbor_outcome"] = candidates.outcomes[indices.ravel()]
            rates = _summarize_search(search, candidates.outcomes[indices].sum(axis=1), k)
            for name in _RATE_COLUMNS:
                table[name] = rates[name].to_numpy().repeat(k)
        table.attrs["left_out"] = candidates.left_out
        return table

    def estimate_outcome(
        self,
        patients: Patients = None,
        cohort: Cohort | None = None,
        *,
        outcome: Outcome,
        n_neighbors: int | None = None,
        horizon_days: int = 365,
        neighbor_dates: NeighborDates | None = None,
    ) -> pd.DataFrame:
        """Return how often `outcome` followed among each patient's neighbours.

        The parameters are those of `find_neighbors`. A rate needs many neighbours, so
        `n_neighbors` defaults to a tenth of the candidates, from 20 to 2,000.

        Returns
        -------
        DataFrame
            By patient id: n_neighbors; n_outcomes; outcome_rate; its 95% Wilson interval, rate_low
            and rate_high; overall_rate, among all other candidates; and is_prevalent. That is true
            for a patient who already has the outcome, whose rate and interval are missing.
        """
        if outcome is None:
            raise InputError("outcome must be codes, 'death' or a Series by patient id, not None.")
        search = self._prepare_search(patients, cohort, outcome, horizon_days, neighbor_dates)
        outcomes = search.candidates.outcomes
        assert outcomes is not None
        default = np.clip(len(outcomes) // 10, DEFAULT_NEIGHBORS, MAX_DEFAULT_OUTCOME_NEIGHBORS)
        k = _resolve_neighbor_count(search, n_neighbors, int(default))
        event_counts, block_size = np.empty(len(search.queries), int), ceil(_PAIRS_PER_BLOCK / k)
        for start in range(0, len(event_counts), block_size):
            block = slice(start, start + block_size)
            queries, own_rows = search.queries[block], search.own_rows[block]
            _, indices = search.neighbor_search.find_nearest(queries, k, own_rows)
            event_counts[block] = outcomes[indices].sum(axis=1)
        table = _summarize_search(search, event_counts, k)
        table.attrs["left_out"] = search.candidates.left_out
        return table

    def get_code_vectors(self) -> pd.DataFrame:
        """Return a vector for each diagnosis code, for the networks' `initial_embedding`."""
        check_is_fitted(self)
        is_diagnosis = (self.vocabulary_["kind"] == "diagnosis").to_numpy()
        vectors = compute_code_vectors(self.weights_)[is_diagnosis]
        codes = pd.Index(self.vocabulary_["code"][is_diagnosis])
        return pd.DataFrame(vectors, codes, self.get_feature_names_out())

    def get_distance(self) -> Distance:
        """Return the distance that applies to the vectors of `transform`."""
        return EuclideanDistance()

    @property
    def patient_ids(self) -> pd.Index:
        """The ids of the indexed patients."""
        return self.timelines.patient_ids

    @cached_property
    def timelines(self) -> Timelines:
        check_is_fitted(self)
        return Timelines(**self.timelines_)

    def read_timelines(self, records: Records, cohort: Cohort | None = None) -> Timelines:
        """Return the events that the network reads of `records`."""
        check_is_fitted(self)
        _validate_input_types(records, cohort)
        timelines = repeat_features(build_timelines, self.feature_settings_, records, cohort)
        if not self.timelines.has_dates:
            timelines = timelines.remove_dates()
        elif not timelines.has_dates:
            warnings.warn(
                "records have no dates, and the index was fitted on dated ones. Each record is "
                "read as a single visit, at an unknown age.",
                stacklevel=3,
            )
            timelines.birth_years = np.full_like(timelines.birth_years, np.nan)
        return align_timelines(timelines, self.vocabulary_)

    def _select_vocabulary(self, timelines: Timelines) -> Timelines:
        patient_counts, min_patients = timelines.count_patients_per_code(), self.min_patients
        if min_patients is None:
            retained_count = patient_counts[patient_counts >= _DEFAULT_MIN_PATIENTS].sum()
            min_patients = _DEFAULT_MIN_PATIENTS if 2 * retained_count > patient_counts.sum() else 1
        n_codes = min(MAX_CODES, int(np.count_nonzero(patient_counts >= min_patients)))
        if n_codes < 2:
            raise InputError(
                f"Fewer than 2 codes are in at least min_patients={min_patients} patients."
            )
        order = np.argsort(-patient_counts, kind="stable")
        ranks = np.argsort(order)
        vocabulary = timelines.vocabulary.iloc[order[:n_codes]].reset_index(drop=True)
        return timelines.recode(vocabulary, np.where(ranks < n_codes, ranks, -1))

    def _train_weights(self, timelines: Timelines) -> dict[str, np.ndarray]:
        n_codes = len(timelines.vocabulary)
        target_shares = timelines.count_patients_per_code()[:MAX_TARGETS] / len(timelines)
        timelines = select_training_patients(timelines)

        from phenokin.similarity.index.training import initialize_weights, train_network

        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        small_batch_size = max(_MIN_BATCH_SIZE, ceil(len(timelines) / _MIN_STEPS_PER_EPOCH))
        batch_size = min(self.batch_size, small_batch_size, len(timelines))
        weights = train_network(
            initialize_weights(n_codes, self.hidden_size, self.n_components, target_shares, rng),
            iterate_epochs(timelines, len(target_shares), rng.spawn(1)[0]),
            n_epochs=self.max_epochs,
            batch_size=batch_size,
            learning_rate=self.learning_rate,
            l2=self.l2 * batch_size / max(len(timelines), _MIN_PENALTY_PATIENTS),
            dropout=self.dropout,
            rng=rng,
        )
        if not all(np.isfinite(weight).all() for weight in weights.values()):
            raise InputError(f"Training diverged. Lower learning_rate ({self.learning_rate:g}).")
        return fit_projection(weights, sample_snapshots(timelines, rng), target_shares)

    def _store_patients(
        self, timelines: Timelines, follow_up: FollowUp, vectors: np.ndarray
    ) -> None:
        self.timelines_, self.follow_up_ = timelines.to_state(), vars(follow_up)
        self.vectors_ = vectors
        for name in "timelines", "_neighbor_search":
            self.__dict__.pop(name, None)

    @cached_property
    def _neighbor_search(self) -> NeighborSearch:
        return create_neighbor_search(self.vectors_, self.patient_ids)

    def _prepare_search(
        self,
        patients: Patients,
        cohort: Cohort | None,
        outcome: Outcome | None,
        horizon_days: int,
        neighbor_dates: NeighborDates | None,
    ) -> _Search:
        check_is_fitted(self)
        integer(1, MAX_OPTION_VALUE).validate("horizon_days", horizon_days)
        indexed, follow_up = self.timelines, FollowUp(**self.follow_up_)
        candidates = select_candidates(indexed, follow_up, outcome, horizon_days, neighbor_dates)
        if isinstance(patients, Records):
            source = self.read_timelines(patients, cohort)
            rows, queries = np.arange(len(source)), embed_timelines(self.weights_, source)
            if outcome is not None:
                follow_up = FollowUp.from_records(patients, source.patient_ids)
        elif cohort is not None:
            raise InputError("cohort applies to new records. Pass its Records as patients.")
        else:
            source, rows = indexed, np.arange(len(indexed))
            if patients is not None:
                rows = find_patient_rows(to_patient_ids(patients), self.patient_ids, "The index")
            queries = self.vectors_[rows]

        is_prevalent = np.zeros(len(rows), bool)
        if outcome is not None:
            _, first_days = find_onset_days(source.patient_ids, follow_up, outcome)
            stop_days = np.where(source.stop_days == MISSING_DAY, NEVER, source.stop_days)
            is_prevalent = (first_days < stop_days)[rows]
        query_ids, candidate_ids = source.patient_ids[rows], self.patient_ids
        if not candidates.left_out:
            neighbor_search = self._neighbor_search
        else:
            candidate_ids, vectors = candidate_ids[candidates.rows], self.vectors_[candidates.rows]
            if candidates.stop_days is not None:
                truncated = indexed[candidates.rows].truncate(candidates.stop_days)
                vectors = embed_timelines(self.weights_, truncated)
            neighbor_search = create_neighbor_search(vectors, candidate_ids)
        own_rows = candidate_ids.get_indexer(query_ids)
        return _Search(queries, query_ids, own_rows, is_prevalent, candidates, neighbor_search)


def create_neighbor_search(vectors: np.ndarray, patient_ids: pd.Index) -> NeighborSearch:
    # Ids often follow the date of enrollment, so ties are ranked by their hashes.
    tie_ranks = pd.util.hash_array(patient_ids.to_numpy(object)).argsort().argsort()
    return NeighborSearch(EuclideanDistance(), vectors, tie_ranks)


def _resolve_neighbor_count(search: _Search, n_neighbors: int | None, default: int) -> int:
    candidate_count = len(search.candidates.rows) - int((search.own_rows >= 0).any())
    if n_neighbors is None:
        return min(default, candidate_count)
    if integer(1).validate("n_neighbors", n_neighbors) > candidate_count:
        raise InputError(
            f"n_neighbors is {n_neighbors:,}, but there are only {candidate_count:,} candidates."
        )
    return int(n_neighbors)


def _summarize_search(search: _Search, event_counts: np.ndarray, k: int) -> pd.DataFrame:
    assert search.candidates.outcomes is not None
    table = summarize_outcomes(search.candidates.outcomes, event_counts, k, search.own_rows)
    table.loc[search.is_prevalent, _RATE_COLUMNS[:3]] = np.nan
    return table.assign(is_prevalent=search.is_prevalent).set_axis(search.query_ids)


def _validate_input_types(records: Any, cohort: Any) -> None:
    if not isinstance(records, Records):
        raise InputError(f"records must be Records, as from `read`, not {type(records).__name__}.")
    if not isinstance(cohort, Cohort | None):
        raise InputError(f"cohort must be a Cohort or None, not {type(cohort).__name__}.")


def _validate_distinct_patients(timelines: Timelines) -> None:
    if (ids := timelines.patient_ids).has_duplicates:
        raise InputError(f"cohort has the patient {ids[ids.duplicated()][0]!r} twice.")
