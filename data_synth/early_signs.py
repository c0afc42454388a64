"""Early signs of diabetes, obesity and COPD: in code counts, and in the order of visits.

Events are assigned to the visits of a history first, and the visits are permuted afterwards.
`order_signal` affects only the permutation, so it cannot change a count. At 0, every permutation
is equally likely.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from data_synth.events import Events
from data_synth.planted_parameters import PlantedParameters
from data_synth.population import Population
from data_synth.sampling import draw_categorical_by_row, expand_counts
from data_synth.visits import Visits

SIGN_PROBABILITY = 0.07  # per history visit; calibrated, do not change
PATTERN_LENGTH = 3
EPISODE_PROBABILITY = 0.18  # per PATTERN_LENGTH history visits


class Episodes(NamedTuple):
    """Occurrences of the patterns. Each step of an episode is one code at one visit."""

    pattern: NDArray  # (n_episodes,)
    visit: NDArray  # (n_episodes, PATTERN_LENGTH)
    code: NDArray  # (n_episodes, PATTERN_LENGTH)

    def to_events(self) -> Events:
        """Return the steps as diagnoses without orders."""
        return Events(self.visit.ravel(), self.code.ravel())


def draw_sign_events(
    rng: np.random.Generator, parameters: PlantedParameters, population: Population, visits: Visits
) -> Events:
    """Draw a count sign of the patient's disease at each history visit, with SIGN_PROBABILITY."""
    history_visits = _find_history_visits(visits)
    visit = history_visits[rng.random(len(history_visits)) < SIGN_PROBABILITY]
    probabilities = parameters.build_code_probabilities(parameters.diseases["signs"])
    disease = population.disease[visits.patient[visit]]
    return Events(visit, draw_categorical_by_row(rng, probabilities, disease))


def draw_episodes(
    rng: np.random.Generator, parameters: PlantedParameters, population: Population, visits: Visits
) -> Episodes:
    """Draw episodes on disjoint runs of history visits, at the same rate for every disease."""
    episode_count = rng.binomial(visits.history_length // PATTERN_LENGTH, EPISODE_PROBABILITY)
    patient, offset = expand_counts(episode_count)
    pattern = rng.integers(len(parameters.patterns), size=len(patient))
    # Shape (n_patterns, n_diseases, PATTERN_LENGTH).
    pattern_codes = np.array(
        [
            [parameters.codes.index.get_indexer(codes[name]) for name in parameters.diseases.index]
            for codes in parameters.patterns.values()
        ]
    )
    first_visit = visits.start_index[patient] + PATTERN_LENGTH * offset
    visit = first_visit[:, None] + np.arange(PATTERN_LENGTH)
    return Episodes(pattern, visit, pattern_codes[pattern, population.disease[patient]])


def draw_history_permutation(
    rng: np.random.Generator, visits: Visits, episodes: Episodes, order_signal: float
) -> tuple[NDArray, NDArray]:
    """Permute each history, keeping an episode consecutive with probability `order_signal`.

    Returns
    -------
    destination : ndarray of shape (n_visits,)
        The index of the visit to which each visit's events move.
    in_order : ndarray of shape (n_episodes,)
        Whether each episode was kept consecutive and in order.
    """
    history_visits = _find_history_visits(visits)
    sort_key = np.zeros(len(visits))
    sort_key[history_visits] = rng.random(len(history_visits))
    in_order = rng.random(len(episodes.visit)) < order_signal
    # The sort is stable, so visits with equal keys stay adjacent and in their original order.
    sort_key[episodes.visit[in_order]] = sort_key[episodes.visit[in_order, :1]]
    permutation = np.lexsort((sort_key[history_visits], visits.patient[history_visits]))
    destination = np.arange(len(visits))
    destination[history_visits[permutation]] = history_visits
    return destination, in_order


def _find_history_visits(visits: Visits) -> NDArray:
    return np.flatnonzero(visits.rank < visits.history_length[visits.patient])
