"""`Cohort`, its attrition table, and the steps that every cohort function shares."""

import datetime
import warnings
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from phenokin._utils.constraints import integer, one_of
from phenokin.errors import InputError
from phenokin.records.cohorts.matching import MatchedSets
from phenokin.records.cohorts.observation_periods import ObservationPeriods
from phenokin.records.dataset import Records
from phenokin.records.ingest.labels import validate_labels
from phenokin.records.io import date_parsing
from phenokin.records.schema import MAX_OPTION_VALUE

Sampling = Literal["matched", "paper"]
type Window = tuple[int | None, int | None]
COUNT, POSITIVE_COUNT = integer(0, MAX_OPTION_VALUE), integer(1, MAX_OPTION_VALUE)
# The constraints that `case_control` and `disease_cohorts` share.
DESIGN_CONSTRAINTS = {
    "min_observation_days": COUNT | None,
    "sampling": one_of(*get_args(Sampling)),
    "washout_days": COUNT,
    "whole_records": one_of(True, False),
}
# The cohort arguments under which the papers are reproduced. Neither has an observation rule.
PAPER_DESIGN: dict[str, Any] = {"sampling": "paper", "min_observation_days": 0}
_IMBALANCE_MESSAGE = (
    "The groups overlap too little in age, calendar time or earlier care to be balanced."
)


def _build_attrition_table(rows: list[tuple[str, int, int]] | None = None) -> pd.DataFrame:
    return pd.DataFrame(rows or [], columns=["step", "left_out", "remaining"])


@dataclass(eq=False)
class Cohort:
    """Patients with their labels and index dates. Tensors and sequences follow `labels.index`.

    Attributes
    ----------
    labels : Series
        By patient id: 1 or 0 from `case_control`, a cohort's name from `disease_cohorts`,
        missing from `cohort_at` and `select_cohort`.
    index_dates : Series
        By patient id. Without a `window`, nothing on or after it reaches a feature. If all are
        missing, whole records are used.
    attrition : DataFrame
        The columns step, left_out and remaining, which count patients.
    codes : tuple of str
        Codes that never reach a feature.
    washout_days : int
        Days before the index date that are left out too.
    unmatched : tuple of str
        The given codes that match nothing in the records.
    description : str
        How the cohort was made, in a sentence that holds no data.
    matched_sets : Series or None
        By patient id, the number of the patient's matched set; None if nobody was matched. Keep
        a set on one side of a split, for example with ``groups=cohort.matched_sets``.
    window : tuple of (int or None, int or None), or None
        The first and last day of the features, inclusive, in days after the index date. None in
        the tuple is no limit. It replaces `window_days` of `count_tensor` and `visit_sequences`.
    selection : dict or None
        The arguments of `select_cohort` but `patient_ids`, which repeat it on other records.
    unknown_ids : tuple of str
        The given patient ids that are not in the records.
    stop_date : str or None
        An ISO date. Nothing on or after it reaches a feature, whatever the window.
    """

    labels: pd.Series
    index_dates: pd.Series
    attrition: pd.DataFrame = field(default_factory=_build_attrition_table)
    codes: tuple[str, ...] = ()
    washout_days: int = 0
    unmatched: tuple[str, ...] = ()
    description: str = ""
    matched_sets: pd.Series | None = None
    window: Window | None = None
    selection: dict[str, Any] | None = None
    unknown_ids: tuple[str, ...] = ()
    stop_date: str | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        sizes = self.labels.value_counts().sort_index()
        groups = "".join(f"; {label}: {size:,}" for label, size in sizes.items())
        return f"<Cohort of {len(self):,} patients{groups}>"


class EmptyCohortError(InputError):
    """The records give no such cohort.

    `reason` holds no count, id, path or value from the data, so it may be published. `attrition`
    has the counts, and `detail` any values.
    """

    def __init__(
        self, reason: str, attrition: pd.DataFrame | None = None, detail: str = ""
    ) -> None:
        super().__init__(reason, attrition, detail)
        self.reason, self.detail = reason, detail
        self.attrition = _build_attrition_table() if attrition is None else attrition

    def __str__(self) -> str:
        steps = (f"\n  {step}: {left:,} remain" for step, _, left in self.attrition.to_numpy())
        return f"{self.reason} {self.detail}".rstrip() + "".join(steps)


class CohortBuilder:
    """Filters patients step by step, and records the attrition."""

    def __init__(self, records: Records, unknown_id_count: int = 0) -> None:
        self.records = records
        self.is_included = np.ones(records.n_patients, bool)
        self.unmatched_codes: list[str] = []
        self._attrition_steps = [("In the records", 0, records.n_patients)]
        if unknown_id_count:
            self._attrition_steps = [
                ("In the records or the list of ids", 0, records.n_patients + unknown_id_count),
                ("Listed, but not in the records", unknown_id_count, records.n_patients),
            ]

    def filter_patients(self, step: str, is_kept: np.ndarray) -> None:
        """Keep the patients in the mask `is_kept`; `step` describes the others."""
        left_out = int(np.count_nonzero(self.is_included & ~is_kept))
        self.is_included &= is_kept
        self._attrition_steps.append((step, left_out, int(self.is_included.sum())))

    def filter_observed_patients(
        self, observation: ObservationPeriods, days: np.ndarray, min_days: int
    ) -> None:
        """Keep the patients with `min_days` of observation before their day, or with no day."""
        history_days = observation.count_history_days(np.arange(len(days)), days)
        step = f"Under {min_days} day{'s' * (min_days != 1)} of observation before the index date"
        self.filter_patients(
            step if min_days else "Not under observation on the index date",
            (history_days >= min_days) | (days == date_parsing.MISSING_DAY),
        )

    def make_empty_error(self, reason: str, detail: str = "") -> EmptyCohortError:
        return EmptyCohortError(reason, _build_attrition_table(self._attrition_steps), detail)

    def build_cohort(
        self,
        labels: np.ndarray,
        index_days: np.ndarray,
        codes: list[str],
        washout_days: int,
        description: str,
        sets: MatchedSets | None = None,
    ) -> Cohort:
        if self.unmatched_codes:
            warnings.warn(
                f"No code in the records matches {', '.join(self.unmatched_codes)}.", stacklevel=3
            )
        ids = self.records.patient_ids[self.is_included]
        matched_sets = None
        if sets is not None:
            numbers = np.unique(sets.anchor_of[self.is_included], return_inverse=True)[1]
            matched_sets = pd.Series(numbers, ids, name="matched_set")
            if not sets.is_balanced:
                description += f" {_IMBALANCE_MESSAGE}"
                warnings.warn(f"{_IMBALANCE_MESSAGE} See `describe_cohort`.", stacklevel=3)
        return Cohort(
            pd.Series(labels[self.is_included], ids, name="label"),
            pd.Series(date_parsing.to_dates(index_days[self.is_included]), ids, name="index_date"),
            _build_attrition_table(self._attrition_steps),
            tuple(dict.fromkeys(codes)),
            washout_days,
            tuple(self.unmatched_codes),
            description,
            matched_sets,
        )

    def select_labeled_patients(
        self, washout_days: int, min_observation_days: int | None, whole_records: bool, caller: str
    ) -> np.ndarray:
        """Keep the patients with a label, and return all index days; `MISSING_DAY` if none."""
        records, patients = self.records, self.records.patients
        self.filter_patients("No label", patients["label"].notna().to_numpy())
        if "index_date" not in patients:
            if washout_days or min_observation_days:
                parameter = "washout_days" if washout_days else "min_observation_days"
                raise InputError(f"`{caller}: {parameter}` needs an index_date for each patient.")
            if records.has_dates and not whole_records:
                raise InputError(
                    "The patients table has the column label and no index_date, so events after "
                    "the outcome would become features. Name your column with `read: columns`, "
                    f"such as {{index_date: index_dt}}, or set `{caller}: whole_records` to true."
                )
            return np.full(len(patients), date_parsing.MISSING_DAY, np.int32)
        self.filter_patients("No index date", patients["index_date"].notna().to_numpy())
        days = date_parsing.to_days(patients["index_date"])
        if min_observation_days:
            self.filter_observed_patients(
                ObservationPeriods.from_records(records), days, min_observation_days
            )
        return days


def get_provided_labels(records: Records) -> list[str]:
    """Return the distinct labels of the patients table, after validating them."""
    labels = sorted(records.patients.get("label", pd.Series()).dropna().unique())
    validate_labels(labels)
    return labels


def cohort_at(
    records: Records, date: str | datetime.date | None = None, *, like: Cohort | None = None
) -> Cohort:
    """Build an unlabelled cohort of all patients at a date, to score with a fitted model.

    Parameters
    ----------
    records : Records
    date : str or date, optional
        The index date, such as "2024-01-01". By default, each patient's own index_date.
    like : Cohort, optional
        The cohort that the model was fitted on. Its codes and washout apply here too, so that
        features mean what they meant in training. So does its `window`, which is moved to end on
        the day before `date` if that is given.

    Examples
    --------
    >>> visits = pd.DataFrame({"patient_id": ["a", "b"], "date": "2023-05-01", "code": "I10"})
    >>> cohort_at(Records(visits), "2024-01-01").index_dates.dt.year.to_dict()
    {'a': 2024, 'b': 2024}
    """
    builder = CohortBuilder(records)
    if not records.has_dates:
        raise builder.make_empty_error("The records have no dates, so no date can be chosen.")
    if date is None:
        if "index_date" not in records.patients:
            raise InputError("`cohort_at` needs a date, or an index_date column in patients.")
        days = date_parsing.to_days(records.patients["index_date"])
        builder.filter_patients("No index date", days != date_parsing.MISSING_DAY)
    else:
        try:
            day = datetime.datetime.fromisoformat(str(date)).date()
        except ValueError:
            raise InputError(f"`cohort_at: date` is {date!r}; write it like 2024-01-31.") from None
        days = np.full(records.n_patients, np.datetime64(day).astype(int), np.int32)
    codes, washout_days = (list(like.codes), like.washout_days) if like is not None else ([], 0)
    labels = np.full(records.n_patients, np.nan)
    cohort = builder.build_cohort(
        labels, days, codes, washout_days, "Everyone, as of a chosen date."
    )
    if like is not None and like.window is not None:
        cohort.window = like.window if date is None else move_before_index_date(like.window)
    return cohort


def move_before_index_date(window: Window) -> Window:
    """Return a window of the same length that ends before the index date."""
    first, last = window
    if last is not None and last < 0:
        return window
    return None if first is None or last is None else first - last - 1, -1
