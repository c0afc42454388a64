"""Simulate one block of patients, with text columns encoded as integers."""

import numpy as np
from numpy.typing import NDArray

from data_synth import early_signs, events, observation
from data_synth.dataframes import Columns
from data_synth.planted_parameters import PlantedParameters
from data_synth.population import Population, draw_population
from data_synth.procedures_and_labs import draw_procedures_and_labs
from data_synth.sampling import find_unique_rows
from data_synth.visits import FIRST_YEAR, NO_ONSET, Visits, convert_days_to_dates, draw_visits


def simulate_block(
    rng: np.random.Generator,
    parameters: PlantedParameters,
    n_patients: int,
    order_signal: float,
    phenotype_mask: NDArray,
    incomplete_observation: bool,
    procedures_and_labs: bool,
) -> tuple[dict[str, Columns], int]:
    """Return the block's tables by name, and its visit count. Patient and visit ids start at 0.

    `phenotype_mask`, of shape (n_phenotypes,), is false for the phenotypes to omit. The other
    options are those of `simulate`.
    """
    population = draw_population(rng, parameters, n_patients, phenotype_mask)
    visits = draw_visits(rng, parameters, population)
    if incomplete_observation:
        periods = observation.draw_observation_periods(rng, population, visits)
        visits = observation.move_onsets_to_enrolment(population, visits, periods)

    episodes = early_signs.draw_episodes(rng, parameters, population, visits)
    phenotype_events = events.draw_phenotype_events(rng, parameters, population, visits)
    event_sources = [
        phenotype_events,
        events.draw_background_events(rng, parameters, population, visits, phenotype_events),
        events.draw_onset_events(rng, parameters, population, visits),
        *events.draw_heart_failure_events(rng, parameters, population, visits),
        early_signs.draw_sign_events(rng, parameters, population, visits),
        episodes.to_events(),
    ]
    destination, in_order = early_signs.draw_history_permutation(
        rng, visits, episodes, order_signal
    )

    tables = {
        "diagnoses": _build_diagnoses(parameters, visits, event_sources, destination),
        "medications": _build_medications(rng, parameters, visits, event_sources, destination),
        "episodes": _build_episodes(visits, episodes, destination, in_order),
        **_build_patient_tables(population, visits),
    }
    if procedures_and_labs:
        # A separate random stream, which leaves the other tables unchanged.
        (source_rng,) = rng.spawn(1)
        visit, code = np.concatenate(
            [(source.visit, source.code) for source in event_sources], axis=1
        )
        is_heart_failure = parameters.codes.index.isin(list(parameters.heart_failure["codes"]))
        drawn = draw_procedures_and_labs(
            source_rng, visits, phenotype_events, visit[is_heart_failure[code]]
        )
        for name, (visit, columns) in drawn.items():
            order = np.argsort(destination[visit], kind="stable")
            tables[name] = _build_event_columns(visits, destination[visit][order]) | {
                column: values[order] for column, values in columns.items()
            }
    if incomplete_observation:
        tables = observation.censor_tables(tables, parameters, visits, periods)
    return tables, len(visits)


def _build_event_columns(visits: Visits, visit: NDArray, **columns: NDArray) -> Columns:
    """Return `columns` together with the patient, date and id of each visit index in `visit`."""
    return {
        "patient_id": visits.patient[visit].astype(np.int32),
        "date": convert_days_to_dates(visits.day)[visit],
        **{name: values.astype(np.int16) for name, values in columns.items()},
        "visit_id": visit.astype(np.int32),
    }


def _build_diagnoses(
    parameters: PlantedParameters,
    visits: Visits,
    sources: list[events.Events],
    destination: NDArray,
) -> Columns:
    """Return one row per visit and code, after moving each visit's events to its `destination`."""
    visit, code = np.concatenate([(source.visit, source.code) for source in sources], axis=1)
    visit, code = find_unique_rows((destination[visit], code), (len(visits), len(parameters.codes)))
    setting = np.empty(len(visits), dtype=np.int8)
    setting[destination] = visits.is_inpatient
    return _build_event_columns(visits, visit, code=code) | {"setting": setting[visit]}


def _build_medications(
    rng: np.random.Generator,
    parameters: PlantedParameters,
    visits: Visits,
    sources: list[events.Events],
    destination: NDArray,
) -> Columns:
    """Return one row per visit, diagnosis and drug class, with a drug drawn from that class."""
    orders = [
        (
            source.visit[source.diagnosis_index],
            source.code[source.diagnosis_index],
            source.drug_class,
        )
        for source in sources
    ]
    visit, code, drug_class = np.concatenate(orders, axis=1)
    shape = (len(visits), len(parameters.codes), len(parameters.drug_classes))
    visit, code, drug_class = find_unique_rows((destination[visit], code, drug_class), shape)
    # Hashing the patient and class gives a patient the same drug at every order of that class.
    patient_key = rng.integers(2**15, size=len(visits.visit_count))
    drug_hash = patient_key[visits.patient[visit]] // (1 + drug_class % 7)
    first_drug, n_drugs = parameters.drug_classes[["first_drug", "n_drugs"]].to_numpy().T
    drug = first_drug[drug_class] + drug_hash % n_drugs[drug_class]
    return _build_event_columns(visits, visit, drug=drug, diagnosis=code)


def _build_episodes(
    visits: Visits, episodes: early_signs.Episodes, destination: NDArray, in_order: NDArray
) -> Columns:
    """Return one row per step of an episode."""
    episode, step = np.indices(episodes.visit.shape).reshape(2, -1)
    columns = _build_event_columns(
        visits,
        destination[episodes.visit.ravel()],
        pattern=episodes.pattern[episode],
        step=step + 1,
        code=episodes.code.ravel(),
    )
    return columns | {"in_order": in_order[episode]}


def _build_patient_tables(population: Population, visits: Visits) -> dict[str, Columns]:
    def get_onset_dates(onset_rank: NDArray) -> NDArray:
        has_onset = onset_rank != NO_ONSET
        dates = convert_days_to_dates(visits.day[visits.start_index + onset_rank * has_onset])
        return np.where(has_onset, dates, np.datetime64("NaT", "s"))

    patient_ids = np.arange(len(population))
    patient, phenotype = np.nonzero(population.intensity)
    return {
        "patients": {
            "patient_id": patient_ids,
            "sex": population.is_male.astype(np.int8),
            "birth_year": FIRST_YEAR - population.age,
            "clinic": population.clinic,
        },
        "memberships": {
            "patient_id": patient,
            "phenotype": phenotype,
            "intensity": population.intensity[patient, phenotype].round(4),
        },
        "outcomes": {
            "patient_id": patient_ids,
            "heart_failure_risk": population.heart_failure_risk.round(4),
            "heart_failure": population.heart_failure_course,
            "heart_failure_onset": get_onset_dates(visits.heart_failure_onset_rank),
            "disease": population.disease,
            "course": population.disease_course,
            "onset": get_onset_dates(visits.disease_onset_ranks.min(axis=1)),
            "second_disease": population.second_disease,
        },
    }
