"""Measure outcomes for each row of a cohort: a column of `patients`, later codes, or death."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from phenokin._utils.constraints import validate_arguments
from phenokin.errors import InputError
from phenokin.phenotyping.description import columns
from phenokin.phenotyping.description.covariates import CALLER, measure_covariates
from phenokin.phenotyping.description.follow_up import (
    DEATH_GRACE_DAYS,
    LOSS_TO_FOLLOW_UP_DAYS,
    FollowUp,
    end_window_at,
    fill_index_dates,
    get_death_days,
)
from phenokin.records import Cohort, Records
from phenokin.records.cohorts.base import COUNT, POSITIVE_COUNT, get_provided_labels
from phenokin.records.cohorts.outcomes import find_unmatched_codes, resolve_outcome
from phenokin.records.event_queries import find_coded_days, rewind_to_stay_start
from phenokin.records.features.observation_window import locate_members
from phenokin.records.io.date_parsing import MISSING_DAY, to_days
from phenokin.records.terminology.code_sets import get_label_codes
from phenokin.records.terminology.codes import validate_codes

type OutcomeNames = Sequence[str] | Mapping[str, Sequence[str]] | None
_CONSTRAINTS = {"landmark_days": COUNT | None, "follow_up_days": POSITIVE_COUNT | None}


@dataclass(frozen=True, eq=False)
class Outcome:
    """One outcome, with the features' window and the covariates that belong to it.

    Attributes
    ----------
    kind : {"binary", "continuous", "time"}
    values : Series
        By cohort row: 1 or 0 for an event, or the number. NaN for a row that is left out.
    days : Series or None
        For the kind "time", the days from the landmark to the event or to censoring.
    has_died : Series or None
        For the kind "time", whether follow-up ended in a death that competes with the event.
    cohort : Cohort
        The same rows, with a window that ends before follow-up. Build predictors from this one.
    covariates : DataFrame
        Age, sex and amount of care in that window.
    attrition : DataFrame
        The columns step, left_out and remaining.
    description : str
        How the outcome was measured, in sentences that hold no patient data.
    column : str or None
        Its column in `patients`, or "label" for the cohort's labels.
    landmark_days : int or None
        The last day, counted from the index date, before follow-up starts.
    is_in_hospital : bool
        Whether follow-up is a hospital stay. A patient who leaves without the event then counts as
        free of it until the end of the longest follow-up.
    """

    kind: Literal["binary", "continuous", "time"]
    values: pd.Series
    days: pd.Series | None
    has_died: pd.Series | None
    cohort: Cohort
    covariates: pd.DataFrame
    attrition: pd.DataFrame
    description: str
    column: str | None
    landmark_days: int | None
    is_in_hospital: bool = False


class _Source(NamedTuple):
    """Where an outcome is recorded: a column, or else codes."""

    column: str | None = None
    codes: tuple[str, ...] = ()


def measure_outcomes(
    records: Records,
    cohort: Cohort | None = None,
    outcomes: OutcomeNames = None,
    *,
    landmark_days: int | None = None,
    follow_up_days: int | None = None,
    window_days: int | None = 730,
) -> dict[str, Outcome]:
    """Return each outcome by name. The arguments are those of `describe_phenotypes`."""
    validate_arguments(locals(), _CONSTRAINTS, CALLER)
    if landmark_days is not None and not records.has_dates:
        raise InputError(f"`{CALLER}: landmark_days` is set, but the records have no dates.")
    cohort = fill_index_dates(records, cohort)
    reader = _OutcomeReader(records, cohort, landmark_days, follow_up_days, window_days)
    names = _list_default_outcomes(records, cohort) if outcomes is None else outcomes
    measured = {}
    for name, source in _resolve_sources(records, cohort, names).items():
        measured[name] = outcome = reader.measure_outcome(name, source)
        if outcomes is not None and outcome.values.isna().all():
            steps = (f"\n  {step}: {left:,} remain" for step, _, left in outcome.attrition.values)
            raise InputError(
                f"`{CALLER}: outcomes`: no patient can be analyzed for {name!r}. A dated outcome "
                "needs observation after the window; see `select_cohort: window_end_days` and "
                f"`{CALLER}: landmark_days`.{''.join(steps)}"
            )
    return measured


def _list_default_outcomes(records: Records, cohort: Cohort) -> list[str]:
    names = ["label"] * (
        cohort.labels.nunique() == 2 and columns.parse_binary(cohort.labels) is not None
    )
    if records.has_dates and (get_death_days(records) != MISSING_DAY).any():
        names.append("death_date" if "death" in records.patients else "death")
    return names + [
        name
        for name in columns.list_follow_up_columns(records)
        if columns.parse_binary(records.patients[name]) is not None
    ]


def _resolve_sources(records: Records, cohort: Cohort, names: object) -> dict[str, _Source]:
    parameter = f"{CALLER}: outcomes"
    if not isinstance(names, Mapping):
        if not isinstance(names, str | list | tuple):
            raise InputError(f"`{parameter}` must be text, a list or a mapping, not {names!r}.")
        names = {name: name for name in validate_codes(names, parameter)}
    sources = {}
    for name, value in names.items():
        texts = validate_codes(value, parameter)
        column = texts[0] if len(texts) == 1 else None
        if column == "death" and column not in records.patients:
            column = "death_date"
            if column not in records.patients:
                raise InputError(f"`{parameter}` holds 'death', but patients has no death_date.")
        if column in records.patients or (column == "label" and cohort.labels.notna().any()):
            sources[str(name)] = _Source(column)
        elif len(find_unmatched_codes(records, texts)) < len(texts):
            sources[str(name)] = _Source(codes=tuple(texts))
        else:
            raise InputError(
                f"`{parameter}` holds {value!r}, which is no column of patients and matches no "
                f"code in the records. {columns.suggest_columns(records, column)}"
            )
    return sources


@dataclass
class _OutcomeReader:
    """Measures the outcomes of one cohort, and reuses covariates between equal windows."""

    records: Records
    cohort: Cohort
    landmark_days: int | None
    follow_up_days: int | None
    window_days: int | None

    def __post_init__(self) -> None:
        self._covariates: dict[tuple, pd.DataFrame] = {}

    @cached_property
    def _follow_up(self) -> FollowUp:
        return FollowUp(self.records, self.cohort)

    def measure_outcome(self, name: str, source: _Source) -> Outcome:
        if source.column == "label" and self.cohort.labels.notna().any():
            return self._read_column(self.cohort.labels, "label", self.cohort)
        dates = None
        if source.column is not None:
            values, cohort = self.records.patients[source.column], self.cohort
            if source.column == "label":
                label_codes = get_label_codes(get_provided_labels(self.records))
                codes = (*cohort.codes, *self.records.label_codes, *label_codes)
                cohort = replace(cohort, codes=tuple(dict.fromkeys(codes)))
            dates = columns.parse_dates(values)
            if dates is not None and not self.records.has_dates:
                values, dates = dates.notna().astype(int), None
            if dates is None:
                patients = locate_members(self.records, cohort, CALLER)[0]
                return self._read_column(values, source.column, cohort, patients)
        if not self.records.has_dates:
            raise InputError(
                f"`{CALLER}: outcomes` defines {name!r} by later codes, but the records have no "
                "dates. Name a column of patients."
            )
        return self._follow_patients(source, None if dates is None else to_days(dates))

    def _read_column(
        self, values: pd.Series, column: str, cohort: Cohort, rows: np.ndarray | slice = slice(None)
    ) -> Outcome:
        numbers = columns.parse_binary(values)
        is_binary = numbers is not None
        if numbers is None:
            if not pd.api.types.is_numeric_dtype(values) or values.nunique() <= 2:
                raise InputError(
                    f"`{CALLER}: outcomes`: the column {column!r} must hold 1 and 0, yes and no, "
                    "a quantity, or dates like 2024-01-31, with empty cells for unknown values. "
                    f"It holds {values.dropna().unique()[:5].tolist()}."
                )
            if missing_codes := columns.find_missing_value_codes(values):
                raise InputError(
                    f"`{CALLER}: outcomes`: the column {column!r} holds only "
                    f"{sorted(map(int, values.dropna().unique()))}, which look like survey codes "
                    f"with {missing_codes} for unknown. Leave the unknown cells empty, and write "
                    "a yes-or-no answer as 1 and 0."
                )
            numbers = values.to_numpy(float, na_value=np.nan)
        numbers = numbers[rows]
        steps = {"Outcome unknown": ~np.isfinite(numbers)}
        if self.landmark_days is not None:
            steps["Died by the landmark"] = self._follow_up.death_offsets <= self.landmark_days
        is_kept, attrition = _apply_exclusions(steps)
        cohort = end_window_at(cohort, self.landmark_days)
        description = "The cohort's labels."
        if values is not self.cohort.labels:
            description = (
                f"The column {column} of the patients table. It has no date, so the analysis "
                "assumes that it follows the features' window."
            )
        return Outcome(
            "binary" if is_binary else "continuous",
            pd.Series(numbers, cohort.labels.index).where(is_kept),
            None,
            None,
            cohort,
            self._get_covariates(cohort),
            attrition,
            description,
            column,
            self.landmark_days,
        )

    def _follow_patients(self, source: _Source, event_days: np.ndarray | None) -> Outcome:
        follow_up, is_death = self._follow_up, source.column == "death_date"
        ends, deaths = follow_up.find_end_offsets(event_days), follow_up.death_offsets
        landmark = self.landmark_days
        if landmark is None:
            landmark = follow_up.choose_landmark(ends)
        if event_days is None:
            events, onsets = self._find_coded_events(source.codes)
        else:
            events = onsets = follow_up.to_offsets(event_days)
        grace_days = 0 if follow_up.is_in_hospital else DEATH_GRACE_DAYS
        is_fatal = deaths <= ends + grace_days
        if is_death and self.records.period_rows is None:
            is_fatal = deaths <= ends
        is_kept, attrition = _apply_exclusions(
            {
                "Died before follow-up": deaths <= landmark,
                **({} if is_death else {"Had the outcome before follow-up": onsets <= landmark}),
                "Not in hospital after the window"
                if follow_up.is_in_hospital
                else "Not observed after the window": ends <= landmark,
            }
        )
        if is_death and self.records.period_rows is not None:
            # Survivors get the same grace days, or only patients who die would be at risk in them.
            assert event_days is not None
            last_day = max(event_days.max(), (follow_up.index_days + ends).max())
            ends = np.minimum(ends + grace_days, last_day - follow_up.index_days)
        ends = np.where(is_fatal, deaths, ends)
        horizon = landmark + (self.follow_up_days or np.inf)
        has_event = events <= np.minimum(ends, horizon)
        has_died = is_fatal & ~has_event & (deaths <= horizon)
        if follow_up.is_in_hospital:
            # Censoring at discharge would treat those who recover as if they were still ill.
            ends, has_died = ends[is_kept].max(initial=landmark), np.zeros_like(has_died)
        days = np.where(has_event, events, np.minimum(ends, horizon)) - landmark
        cohort, ids = end_window_at(self.cohort, landmark), self.cohort.labels.index
        return Outcome(
            "time",
            pd.Series(has_event, ids, float).where(is_kept),
            pd.Series(days, ids, float).where(is_kept),
            pd.Series(has_died & is_kept, ids),
            cohort,
            self._get_covariates(cohort),
            attrition,
            self._describe_follow_up(source, landmark),
            source.column,
            landmark,
            follow_up.is_in_hospital,
        )

    def _find_coded_events(self, codes: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the offsets of each row's first defining code, and of its first evidence."""
        outcome = resolve_outcome(self.records, codes)
        onset_days = find_coded_days(self.records, outcome.revealing)
        if not self._follow_up.is_in_hospital:
            coded = np.flatnonzero(onset_days != MISSING_DAY)
            onset_days[coded] = rewind_to_stay_start(
                self.records, coded, onset_days[coded], outcome.revealing
            )
        event_days = find_coded_days(self.records, outcome.defining)
        return self._follow_up.to_offsets(event_days), self._follow_up.to_offsets(onset_days)

    def _describe_follow_up(self, source: _Source, landmark: int) -> str:
        subjects = {
            None: f"the first code that begins with {' or '.join(source.codes)}",
            "death_date": "death",
        }
        subject = subjects.get(source.column, f"the date in the column {source.column}")
        start = f"day {landmark + 1} after the index date" if landmark >= 0 else "the index date"
        if self._follow_up.is_in_hospital:
            end = "discharge, after which a patient counts as free of the outcome"
        elif self.records.period_rows is not None:
            end = "the end of continuous observation"
        elif source.codes:
            end = "the last record"
        else:
            end = f"{LOSS_TO_FOLLOW_UP_DAYS} days after the last record, or the end of the extract"
        limit = f", for at most {self.follow_up_days} days" if self.follow_up_days else ""
        return (
            f"Time to {subject}. Follow-up starts on {start}, and only earlier records decide "
            f"phenotypes and covariates. It lasts until {end}{limit}."
        )

    def _get_covariates(self, cohort: Cohort) -> pd.DataFrame:
        key = cohort.window, cohort.codes
        if key not in self._covariates:
            self._covariates[key] = measure_covariates(self.records, cohort, self.window_days)
        return self._covariates[key]


def _apply_exclusions(steps: dict[str, np.ndarray]) -> tuple[np.ndarray, pd.DataFrame]:
    """Return the rows that no step excludes, and the attrition table."""
    is_kept = np.ones(len(next(iter(steps.values()))), bool)
    rows = [("In the cohort", 0, len(is_kept))]
    for step, is_excluded in steps.items():
        is_kept &= ~is_excluded
        rows.append((step, rows[-1][2] - int(is_kept.sum()), int(is_kept.sum())))
    return is_kept, pd.DataFrame(rows, columns=["step", "left_out", "remaining"])
