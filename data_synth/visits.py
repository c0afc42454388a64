"""Draw visit dates and settings, and the visit at which each condition begins."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from data_synth.planted_parameters import PlantedParameters
from data_synth.population import DiseaseCourse, HeartFailureCourse, Population
from data_synth.sampling import expand_counts

FIRST_YEAR = 2008
FIRST_DAY = np.datetime64(f"{FIRST_YEAR}-01-01")
N_DAYS = 2557  # seven years, all before ICD-10 replaced ICD-9 in the United States
MEAN_VISITS = 32  # for a patient with no incident disease
MAX_HISTORY_LENGTH = 150
N_WORKUP_VISITS = 3  # closely spaced visits that confirm a disease
WORKUP_GAP_FACTOR = 0.2
INPATIENT_FRACTION = 0.04
NO_ONSET = 10_000  # greater than any visit rank


@dataclass(frozen=True)
class Visits:
    """All visits of a block, sorted by patient and then by date.

    A visit's index is its position in the block. Its rank is its position among the patient's
    visits. A patient's history is the visits before the first disease.
    """

    # Shape (n_visits,).
    patient: NDArray
    rank: NDArray
    day: NDArray  # days since FIRST_DAY
    is_inpatient: NDArray
    # Shape (n_patients,) unless noted.
    start_index: NDArray  # of the patient's first visit
    visit_count: NDArray
    history_length: NDArray  # 0 for a patient with no disease
    disease_onset_ranks: NDArray  # (n_patients, n_diseases); NO_ONSET where absent
    heart_failure_onset_rank: NDArray  # NO_ONSET where absent

    def __len__(self) -> int:
        return len(self.day)


def draw_visits(
    rng: np.random.Generator, parameters: PlantedParameters, population: Population
) -> Visits:
    """Draw the visits. A patient's expected visit count increases with the phenotype count."""
    n_patients = len(population)
    phenotype_count = (population.intensity > 0).sum(axis=1)
    utilization = (0.58 + 0.12 * phenotype_count) * rng.gamma(4, 1 / 4, n_patients)  # mean about 1
    has_history = ~np.isin(population.disease_course, [DiseaseCourse.NONE, DiseaseCourse.PREVALENT])
    mean_length = parameters.diseases["mean_history_length"].to_numpy()[population.disease]
    history_length = has_history * rng.poisson(mean_length * utilization).clip(
        1, MAX_HISTORY_LENGTH
    )
    # After the history, every patient has enough visits for the workups of two diseases.
    min_remaining = 2 * N_WORKUP_VISITS
    mean_remaining = np.where(has_history, MEAN_VISITS * 0.6, MEAN_VISITS)
    extra_count = rng.poisson((mean_remaining - min_remaining) * utilization)
    visit_count = history_length + min_remaining + extra_count

    onset_ranks = np.full((n_patients, len(parameters.diseases)), NO_ONSET)
    second_onset_rank = rng.integers(history_length + 1, visit_count - N_WORKUP_VISITS + 1)
    for disease, onset_rank in [
        (population.disease, history_length),
        (population.second_disease, second_onset_rank),
    ]:
        onset_ranks[disease >= 0, disease[disease >= 0]] = onset_rank[disease >= 0]
    # Heart failure begins after the first disease. An onset inside the history would make the
    # order of those visits informative even at order_signal=0.
    heart_failure_onset_rank = np.where(
        population.heart_failure_course == HeartFailureCourse.NONE,
        NO_ONSET,
        rng.integers(np.maximum(history_length + 1, visit_count // 2), visit_count - 1),
    )

    patient, rank = expand_counts(visit_count)
    start_index = np.cumsum(visit_count) - visit_count
    gaps = rng.gamma(0.7, size=len(rank)) + 1e-6  # a shape below 1 clusters the visits in time
    visits_since_onset = rank - onset_ranks.min(axis=1)[patient]
    gaps[(visits_since_onset > 0) & (visits_since_onset < N_WORKUP_VISITS)] *= WORKUP_GAP_FACTOR
    day = _draw_visit_days(rng, gaps, start_index, visit_count)
    visits = Visits(
        patient=patient,
        rank=rank,
        day=day,
        is_inpatient=rng.random(len(rank)) < INPATIENT_FRACTION,
        start_index=start_index,
        visit_count=visit_count,
        history_length=history_length,
        disease_onset_ranks=onset_ranks,
        heart_failure_onset_rank=heart_failure_onset_rank,
    )
    return set_heart_failure_settings(population, visits)


def set_heart_failure_settings(population: Population, visits: Visits) -> Visits:
    """Make the first two heart-failure visits inpatient for INPATIENT_ONLY, else outpatient."""
    visits_since_onset = visits.rank - visits.heart_failure_onset_rank[visits.patient]
    is_initial = (visits_since_onset == 0) | (visits_since_onset == 1)
    course = population.heart_failure_course[visits.patient]
    is_inpatient_only = course == HeartFailureCourse.INPATIENT_ONLY
    return replace(
        visits, is_inpatient=np.where(is_initial, is_inpatient_only, visits.is_inpatient)
    )


def convert_days_to_dates(days: NDArray) -> NDArray:
    """Convert days since FIRST_DAY to datetime64[s], the coarsest unit that pandas supports."""
    return (FIRST_DAY + days).astype("datetime64[s]")


def _draw_visit_days(
    rng: np.random.Generator, gaps: NDArray, start_index: NDArray, visit_count: NDArray
) -> NDArray:
    """Draw each patient's first and last day, and scale the relative `gaps` to fit between them.

    Returns shape (n_visits,), with at most one visit per patient and day.
    """
    patient, rank = expand_counts(visit_count)
    margins = N_DAYS * 0.35 * rng.beta(0.6, 2, (2, len(visit_count)))
    days_before, days_after = margins.astype(int)
    days_without_visit = np.maximum(N_DAYS - days_before - days_after - visit_count, 0)
    elapsed = np.cumsum(gaps)
    elapsed -= elapsed[start_index][patient]
    elapsed /= elapsed[start_index + visit_count - 1][patient]
    return days_before[patient] + rank + (elapsed * days_without_visit[patient]).astype(int)
