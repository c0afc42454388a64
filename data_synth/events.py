"""Draw the diagnoses and drug orders of phenotypes, background noise and outcomes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from data_synth.planted_parameters import PlantedParameters
from data_synth.population import DiseaseCourse, HeartFailureCourse, Population
from data_synth.sampling import (
    draw_bernoulli_by_row,
    draw_categorical,
    draw_categorical_by_row,
    expand_counts,
)
from data_synth.visits import N_WORKUP_VISITS, NO_ONSET, Visits

ORDERS_PER_DIAGNOSIS = 1.6
MAX_ORDER_PROBABILITY = 0.95  # of one drug class, for one diagnosis
# For patients with no disease; diseases.toml defines the values for the others.
DEFAULT_BACKGROUND_CODE_RATE = 0.6
DEFAULT_NEW_CODE_FRACTION = 0.75
INPATIENT_EXTRA_CODES = 2
N_RECURRING_CODES = 3
BACKGROUND_ORDER_PROBABILITY = 0.17
# Per visit after the onset of heart failure with the course REPEATED_CODES.
HEART_FAILURE_CODE_PROBABILITY = 0.5
RELATED_CODE_PROBABILITY = 0.3


class Events(NamedTuple):
    """Diagnoses, and the drug orders that are linked to them (none by default)."""

    # Shape (n_diagnoses,).
    visit: NDArray
    code: NDArray
    # Shape (n_orders,).
    diagnosis_index: NDArray = np.empty(0, dtype=int)  # into `visit` and `code`
    drug_class: NDArray = np.empty(0, dtype=int)
    # Shape (n_diagnoses,), for the events of phenotypes only.
    phenotype: NDArray = np.empty(0, dtype=int)


def draw_phenotype_events(
    rng: np.random.Generator, parameters: PlantedParameters, population: Population, visits: Visits
) -> Events:
    """Draw the visits at which each phenotype is coded, with a diagnosis and orders for each.

    The diagnosis and drugs are independent, so a phenotype's expected order counts have rank one.
    """
    patient, phenotype = np.nonzero(population.intensity)
    disease = parameters.get_required_diseases()[phenotype]
    start_rank = np.where(disease >= 0, visits.disease_onset_ranks[patient, disease], 0)
    membership, offset = expand_counts(visits.visit_count[patient] - start_rank)
    is_coded = rng.random(len(membership)) < population.intensity[patient, phenotype][membership]
    membership, offset = membership[is_coded], offset[is_coded]

    visit = (visits.start_index[patient] + start_rank)[membership] + offset
    code_probabilities = parameters.build_code_probabilities(parameters.phenotypes["diagnoses"])
    drug_probabilities = parameters.build_drug_class_probabilities(parameters.phenotypes["drugs"])
    code = draw_categorical_by_row(rng, code_probabilities, phenotype[membership])
    orders = _draw_orders(rng, drug_probabilities, phenotype[membership])
    return Events(visit, code, *orders, phenotype[membership])


def draw_background_events(
    rng: np.random.Generator,
    parameters: PlantedParameters,
    population: Population,
    visits: Visits,
    phenotype_events: Events,
) -> Events:
    """Draw codes from a long-tailed distribution, some recurring, and orders for unrelated drugs.

    A visit that has no diagnosis in `phenotype_events` gets at least one code.
    """

    def get_patient_values(column: str, default: float) -> NDArray:
        # Disease -1, meaning none, indexes the appended default.
        return np.append(parameters.diseases[column], default)[population.disease]

    code_rate = get_patient_values("background_code_rate", DEFAULT_BACKGROUND_CODE_RATE)
    mean_fraction = get_patient_values("new_code_fraction", DEFAULT_NEW_CODE_FRACTION)
    new_code_fraction = rng.beta(2 * mean_fraction, 2 * (1 - mean_fraction))
    mean_code_count = code_rate[visits.patient] + INPATIENT_EXTRA_CODES * visits.is_inpatient
    is_empty = np.bincount(phenotype_events.visit, minlength=len(visits)) == 0
    visit, _ = expand_counts(np.maximum(rng.poisson(mean_code_count), is_empty))
    patient = visits.patient[visit]

    weights_by_sex, sex = parameters.codes[["F", "M"]].to_numpy().T, population.is_male.astype(int)
    recurring_codes = draw_categorical_by_row(
        rng, weights_by_sex, np.repeat(sex, N_RECURRING_CODES)
    )
    recurring_codes = recurring_codes.reshape(-1, N_RECURRING_CODES)
    code = recurring_codes[patient, rng.integers(N_RECURRING_CODES, size=len(visit))]
    is_new = rng.random(len(visit)) < new_code_fraction[patient]
    code[is_new] = draw_categorical_by_row(rng, weights_by_sex, sex[patient[is_new]])

    diagnosis_index = np.flatnonzero(rng.random(len(visit)) < BACKGROUND_ORDER_PROBABILITY)
    class_weights = parameters.drug_classes["background_weight"]
    drug_class = draw_categorical(rng, class_weights, len(diagnosis_index))
    return Events(visit, code, diagnosis_index, drug_class)


def draw_onset_events(
    rng: np.random.Generator, parameters: PlantedParameters, population: Population, visits: Visits
) -> Events:
    """Code each disease at N_WORKUP_VISITS visits from its onset, or at fewer if SUSPECTED."""
    patient, disease = np.nonzero(visits.disease_onset_ranks != NO_ONSET)
    is_suspected = population.disease_course[patient] == DiseaseCourse.SUSPECTED
    suspected_count = rng.integers(1, N_WORKUP_VISITS, len(patient))
    onset_index, offset = expand_counts(np.where(is_suspected, suspected_count, N_WORKUP_VISITS))
    onset_visit = visits.start_index[patient] + visits.disease_onset_ranks[patient, disease]
    onset_codes = parameters.codes.index.get_indexer(parameters.diseases["onset_code"])
    return Events(onset_visit[onset_index] + offset, onset_codes[disease[onset_index]])


def draw_heart_failure_events(
    rng: np.random.Generator, parameters: PlantedParameters, population: Population, visits: Visits
) -> list[Events]:
    """Draw heart-failure codes and orders from onset on, according to each HeartFailureCourse."""
    weights = parameters.heart_failure
    visits_since_onset = visits.rank - visits.heart_failure_onset_rank[visits.patient]
    # Every mask below has one entry per candidate visit.
    candidates = np.flatnonzero(visits_since_onset >= 0)
    is_onset, is_initial = visits_since_onset[candidates] == 0, visits_since_onset[candidates] <= 1
    course = population.heart_failure_course[visits.patient[candidates]]

    def draw_mask(probability: float) -> NDArray:
        return rng.random(len(candidates)) < probability

    def draw_diagnoses(mask: NDArray, codes_key: str) -> tuple[NDArray, NDArray]:
        (probabilities,) = parameters.build_code_probabilities([weights[codes_key]])
        return candidates[mask], draw_categorical(rng, probabilities, mask.sum())

    def draw_with_random_orders(mask: NDArray, codes_key: str, drugs_key: str) -> Events:
        probabilities = parameters.build_drug_class_probabilities([weights[drugs_key]])
        orders = _draw_orders(rng, probabilities, np.zeros(mask.sum(), dtype=int))
        return Events(*draw_diagnoses(mask, codes_key), *orders)

    def draw_with_fixed_orders(mask: NDArray, n_orders: int) -> Events:
        visit, code = draw_diagnoses(mask, "codes")
        diagnosis_index, offset = expand_counts(np.full(len(visit), n_orders))
        drug_class = parameters.drug_classes.index.get_indexer(list(weights["drugs"]))[offset]
        return Events(visit, code, diagnosis_index, drug_class)

    is_repeated = course == HeartFailureCourse.REPEATED_CODES
    is_coded = is_initial | draw_mask(HEART_FAILURE_CODE_PROBABILITY)
    return [
        draw_with_random_orders(is_repeated & is_coded, "codes", "drugs"),
        draw_with_random_orders(
            is_repeated & draw_mask(RELATED_CODE_PROBABILITY), "related_codes", "related_drugs"
        ),
        draw_with_fixed_orders(is_onset & (course == HeartFailureCourse.ONE_CODE_TWO_ORDERS), 2),
        draw_with_fixed_orders(is_onset & (course == HeartFailureCourse.ONE_CODE_ONLY), 1),
        Events(
            *draw_diagnoses(is_initial & (course == HeartFailureCourse.INPATIENT_ONLY), "codes")
        ),
    ]


def _draw_orders(
    rng: np.random.Generator, class_probabilities: NDArray, rows: NDArray
) -> tuple[NDArray, NDArray]:
    """Order each drug class at most once per diagnosis, in proportion to its probability.

    `class_probabilities` has shape (n_distributions, n_classes), and `rows` holds the distribution
    of each diagnosis. Returns the `diagnosis_index` and `drug_class` of Events.
    """
    max_scale = MAX_ORDER_PROBABILITY / class_probabilities.max(axis=1, keepdims=True)
    order_probabilities = class_probabilities * np.minimum(ORDERS_PER_DIAGNOSIS, max_scale)
    return draw_bernoulli_by_row(rng, order_probabilities, rows)
