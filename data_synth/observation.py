"""Incomplete observation: staggered enrolment, prevalent disease, loss to follow-up and death.

A block is simulated over all seven years and then censored to each patient's observation period.
Enrolment and exit depend on age and on visit dates, never directly on a disease.
"""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from data_synth.dataframes import Columns
from data_synth.planted_parameters import PlantedParameters
from data_synth.population import DiseaseCourse, HeartFailureCourse, Population
from data_synth.visits import (
    N_DAYS,
    N_WORKUP_VISITS,
    Visits,
    convert_days_to_dates,
    set_heart_failure_settings,
)

EVENT_TABLES = ("diagnoses", "medications", "procedures", "labs")
DAYS_PER_YEAR = 365.25
LATE_ENROLMENT_PROBABILITY = 0.5
ANNUAL_LOSS_HAZARD = 0.08
MAX_DAYS_AFTER_LAST_VISIT = 180  # a patient who stops visiting is then lost to follow-up
# Gompertz mortality: the annual hazard is DEATH_HAZARD_AT_60 * exp(GOMPERTZ_SLOPE * (age - 60)).
DEATH_HAZARD_AT_60 = 0.01
GOMPERTZ_SLOPE = 0.085


class ExitReason(IntEnum):
    """Why an observation period ends. On a tie, the lowest value applies."""

    DEATH = 0
    END_OF_SIMULATION = 1
    LOST_TO_FOLLOW_UP = 2


@dataclass(frozen=True)
class ObservationPeriods:
    """One period per patient. Every array has shape (n_patients,), and both ends are inclusive."""

    start_date: NDArray
    end_date: NDArray
    exit_reason: NDArray
    first_rank: NDArray  # of the first visit inside the period
    last_rank: NDArray
    disease_prevalent: NDArray  # the first disease began before enrolment
    heart_failure_prevalent: NDArray


def draw_observation_periods(
    rng: np.random.Generator, population: Population, visits: Visits
) -> ObservationPeriods:
    """Draw each patient's enrolment and exit. Every period contains at least one visit."""
    n_patients = len(population)

    def get_visit_days(ranks: NDArray | int) -> NDArray:
        return visits.day[visits.start_index + ranks]

    def count_visits_before(days: NDArray) -> NDArray:
        return np.bincount(visits.patient[visits.day < days[visits.patient]], minlength=n_patients)

    # The upper bound leaves enough visits for the workup of a prevalent disease.
    late_day = rng.integers(
        get_visit_days(0), get_visit_days(visits.visit_count - N_WORKUP_VISITS) + 1
    )
    enrols_late = rng.random(n_patients) < LATE_ENROLMENT_PROBABILITY
    start_day = np.where(enrols_late, late_day, get_visit_days(0))
    first_rank = count_visits_before(start_day)

    first_visit_day = get_visit_days(first_rank)
    years_to_death = _draw_years_to_death(rng, population.age + first_visit_day / DAYS_PER_YEAR)
    years_to_loss = rng.exponential(1 / ANNUAL_LOSS_HAZARD, n_patients)
    exit_days = np.empty((len(ExitReason), n_patients), dtype=int)
    exit_days[ExitReason.DEATH] = first_visit_day + years_to_death * DAYS_PER_YEAR
    exit_days[ExitReason.END_OF_SIMULATION] = N_DAYS - 1
    exit_days[ExitReason.LOST_TO_FOLLOW_UP] = np.minimum(
        first_visit_day + years_to_loss * DAYS_PER_YEAR,
        get_visit_days(visits.visit_count - 1) + MAX_DAYS_AFTER_LAST_VISIT,
    )
    end_day = exit_days.min(axis=0)
    return ObservationPeriods(
        start_date=convert_days_to_dates(start_day),
        end_date=convert_days_to_dates(end_day),
        exit_reason=exit_days.argmin(axis=0),
        first_rank=first_rank,
        last_rank=count_visits_before(end_day + 1) - 1,
        disease_prevalent=(visits.disease_onset_ranks.min(axis=1) < first_rank)
        & (population.disease_course != DiseaseCourse.SUSPECTED),
        heart_failure_prevalent=visits.heart_failure_onset_rank < first_rank,
    )


def move_onsets_to_enrolment(
    population: Population, visits: Visits, periods: ObservationPeriods
) -> Visits:
    """Move each onset before enrolment to the first observed visit, where its coding starts."""
    moved = replace(
        visits,
        disease_onset_ranks=np.maximum(visits.disease_onset_ranks, periods.first_rank[:, None]),
        heart_failure_onset_rank=np.maximum(visits.heart_failure_onset_rank, periods.first_rank),
    )
    return set_heart_failure_settings(population, moved)


def censor_tables(
    tables: dict[str, Columns],
    parameters: PlantedParameters,
    visits: Visits,
    periods: ObservationPeriods,
) -> dict[str, Columns]:
    """Return a block's `tables` restricted to `periods`, with the periods and deaths added."""
    # Shape (n_patients, n_diseases + 1). Disease -1, meaning none, indexes the appended column.
    began_before_exit = np.column_stack(
        [
            visits.disease_onset_ranks <= periods.last_rank[:, None],
            np.ones(len(visits.visit_count), dtype=bool),
        ]
    )
    outcomes = _censor_outcomes(tables["outcomes"], began_before_exit, periods)

    def is_observed(table: Columns) -> NDArray:
        patient, date = table["patient_id"], table["date"]
        return (periods.start_date[patient] <= date) & (date <= periods.end_date[patient])

    memberships, episodes = tables["memberships"], tables["episodes"]
    required_disease = parameters.get_required_diseases()
    row_masks = {
        **{name: is_observed(tables[name]) for name in EVENT_TABLES if name in tables},
        "episodes": is_observed(episodes) & (outcomes["disease"][episodes["patient_id"]] >= 0),
        "memberships": began_before_exit[
            memberships["patient_id"], required_disease[memberships["phenotype"]]
        ],
    }
    death_date = _mask_dates(periods.end_date, periods.exit_reason == ExitReason.DEATH)
    return {
        name: {column: values[mask] for column, values in tables[name].items()}
        for name, mask in row_masks.items()
    } | {
        "outcomes": outcomes,
        "patients": tables["patients"] | {"death_date": death_date},
        "observation_periods": {
            "patient_id": outcomes["patient_id"],
            "start_date": periods.start_date,
            "end_date": periods.end_date,
        },
    }


def _draw_years_to_death(rng: np.random.Generator, age: NDArray) -> NDArray:
    """Draw Gompertz survival times from `age` by inverting the cumulative hazard."""
    hazard = DEATH_HAZARD_AT_60 * np.exp(GOMPERTZ_SLOPE * (age - 60))
    return np.log1p(GOMPERTZ_SLOPE * rng.exponential(size=len(age)) / hazard) / GOMPERTZ_SLOPE


def _censor_outcomes(
    outcomes: Columns, began_before_exit: NDArray, periods: ObservationPeriods
) -> Columns:
    """Remove the outcomes that begin after exit, and label the prevalent ones.

    `began_before_exit` is indexed by patient and disease, and is true for disease -1.
    """
    patient = outcomes["patient_id"]
    disease, second_disease = (
        np.where(began_before_exit[patient, outcomes[column]], outcomes[column], -1)
        for column in ["disease", "second_disease"]
    )
    course = outcomes["course"].copy()
    course[(course == DiseaseCourse.OVERLAPPING) & (second_disease < 0)] = DiseaseCourse.INCIDENT
    course[periods.disease_prevalent] = DiseaseCourse.PREVALENT
    course[disease < 0] = DiseaseCourse.NONE
    has_heart_failure = outcomes["heart_failure_onset"] <= periods.end_date
    return outcomes | {
        "heart_failure": np.where(
            has_heart_failure, outcomes["heart_failure"], HeartFailureCourse.NONE
        ),
        "heart_failure_onset": _mask_dates(outcomes["heart_failure_onset"], has_heart_failure),
        "disease": disease,
        "course": course,
        "onset": _mask_dates(outcomes["onset"], disease >= 0),
        "second_disease": second_disease,
        "heart_failure_prevalent": periods.heart_failure_prevalent,
        "exit_reason": periods.exit_reason,
    }


def _mask_dates(dates: NDArray, keep: NDArray) -> NDArray:
    """Return `dates` with NaT where `keep` is false."""
    return np.where(keep, dates, np.datetime64("NaT", "s"))
