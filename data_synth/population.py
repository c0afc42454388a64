"""Draw the patients: demographics, latent traits, phenotypes, diseases and heart failure.

Throughout the package, "disease" means diabetes, obesity or COPD. Heart failure is separate.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit

from data_synth.planted_parameters import PlantedParameters
from data_synth.sampling import draw_categorical, draw_optional_category

CLINIC_WEIGHTS = (24, 19, 16, 13, 11, 8, 5, 4)
MALE_FRACTION = 0.47
# The latent traits, each with its correlation with age.
TRAIT_AGE_CORRELATIONS = {
    "metabolic": 0.3,
    "vascular": 0.5,
    "ageing": 0.7,
    "smoking": 0.0,
    "pain": 0.0,
    "mental": -0.2,
    "allergic": -0.2,
}
TRAIT_EFFECT = 0.7  # on a phenotype's log prevalence, per standard deviation of its trait

HEART_FAILURE_INTERCEPT = -3.33
HEART_FAILURE_SCALE = 1.1  # multiplies every phenotype's log odds; calibrated, do not change
HEART_FAILURE_AGE_EFFECT = 0.4  # log odds per standard deviation of age


class DiseaseCourse(IntEnum):
    """How a disease appears in the records. Only INCIDENT qualifies for a cohort."""

    NONE = 0
    INCIDENT = 1
    PREVALENT = 2  # coded from the first visit, so it has no history
    OVERLAPPING = 3  # followed by a second disease
    SUSPECTED = 4  # coded only once or twice


class HeartFailureCourse(IntEnum):
    """How heart failure appears in the records. The last two fail the case definition."""

    NONE = 0
    REPEATED_CODES = 1
    ONE_CODE_TWO_ORDERS = 2
    ONE_CODE_ONLY = 3
    INPATIENT_ONLY = 4


# Indexed by course, and conditional on having the condition.
DISEASE_COURSE_PROBABILITIES = (0, 0.72, 0.12, 0.08, 0.08)
HEART_FAILURE_COURSE_PROBABILITIES = (0, 0.78, 0.07, 0.1, 0.05)


@dataclass(frozen=True)
class Population:
    """Patient attributes, as arrays of shape (n_patients,) unless noted."""

    is_male: NDArray
    age: NDArray  # in the first simulated year
    clinic: NDArray
    disease: NDArray  # an index into PlantedParameters.diseases, or -1 for none
    second_disease: NDArray  # likewise
    disease_course: NDArray
    intensity: NDArray  # (n_patients, n_phenotypes): probability of being coded at a visit
    heart_failure_risk: NDArray
    heart_failure_course: NDArray

    def __len__(self) -> int:
        return len(self.age)


def draw_population(
    rng: np.random.Generator,
    parameters: PlantedParameters,
    n_patients: int,
    phenotype_mask: NDArray,
) -> Population:
    """Draw `n_patients` patients, with only the phenotypes where `phenotype_mask` is true."""
    is_male = rng.random(n_patients) < MALE_FRACTION
    age = 30 + (58 * rng.beta(2.6, 2.2, n_patients)).astype(int)
    traits = {"age": (age - 61) / 12}  # approximately standardized
    for name, correlation in TRAIT_AGE_CORRELATIONS.items():
        residual = np.sqrt(1 - correlation**2) * rng.standard_normal(n_patients)
        traits[name] = correlation * traits["age"] + residual

    disease, second_disease, course = _draw_diseases(rng, parameters.diseases, traits)
    confirmed_diseases = np.where(course == DiseaseCourse.SUSPECTED, -1, disease), second_disease
    is_member = _draw_memberships(rng, parameters, traits, is_male, confirmed_diseases)
    is_member &= phenotype_mask
    intensity = is_member * rng.beta(3, 7, is_member.shape)

    effects = HEART_FAILURE_SCALE * parameters.phenotypes["heart_failure_log_odds"].to_numpy()
    risk = expit(
        HEART_FAILURE_INTERCEPT
        + (is_member * effects).sum(axis=1)
        + HEART_FAILURE_AGE_EFFECT * traits["age"]
    )
    has_heart_failure = rng.random(n_patients) < risk
    heart_failure_course = draw_categorical(rng, HEART_FAILURE_COURSE_PROBABILITIES, n_patients)
    return Population(
        is_male=is_male,
        age=age,
        clinic=draw_categorical(rng, CLINIC_WEIGHTS, n_patients),
        disease=disease,
        second_disease=second_disease,
        disease_course=course,
        intensity=intensity,
        heart_failure_risk=risk,
        heart_failure_course=has_heart_failure * heart_failure_course,
    )


def _adjust_prevalence(
    prevalence: float, effects: dict[str, float], traits: dict[str, NDArray]
) -> NDArray:
    """Return each patient's probability: `prevalence` times a log-linear factor of mean about 1."""
    log_factor = np.zeros_like(traits["age"])
    for name, effect in effects.items():
        log_factor += effect * traits[name] - effect**2 / 2
    return prevalence * np.exp(log_factor)


def _draw_diseases(
    rng: np.random.Generator, diseases: pd.DataFrame, traits: dict[str, NDArray]
) -> tuple[NDArray, NDArray, NDArray]:
    """Return each patient's disease, second disease and DiseaseCourse."""
    probabilities = [
        _adjust_prevalence(prevalence, effects, traits)
        for prevalence, effects in diseases[["prevalence", "trait_effects"]].to_numpy()
    ]
    disease = draw_optional_category(rng, np.column_stack(probabilities))
    course = (disease >= 0) * draw_categorical(rng, DISEASE_COURSE_PROBABILITIES, len(disease))
    other_disease = (disease + rng.integers(1, len(diseases), len(disease))) % len(diseases)
    return disease, np.where(course == DiseaseCourse.OVERLAPPING, other_disease, -1), course


def _draw_memberships(
    rng: np.random.Generator,
    parameters: PlantedParameters,
    traits: dict[str, NDArray],
    is_male: NDArray,
    diseases: tuple[NDArray, NDArray],
) -> NDArray:
    """Return a boolean array (n_patients, n_phenotypes), given the first and second `diseases`."""
    phenotypes, required_diseases = parameters.phenotypes, parameters.get_required_diseases()
    probabilities = np.empty((len(is_male), len(phenotypes)))
    for column, phenotype in enumerate(phenotypes.to_dict("records")):
        effects = {phenotype["trait"]: TRAIT_EFFECT} if pd.notna(phenotype["trait"]) else {}
        probabilities[:, column] = _adjust_prevalence(phenotype["prevalence"], effects, traits)
        if pd.notna(phenotype["sex"]):
            probabilities[:, column] *= is_male == (phenotype["sex"] == "M")
        if (required := required_diseases[column]) >= 0:
            probabilities[:, column] *= (diseases[0] == required) | (diseases[1] == required)

    # The phenotypes of one family, or of one disease, are mutually exclusive.
    families = phenotypes["family"].fillna(phenotypes["disease"])
    family_indices, _ = pd.factorize(families.fillna(phenotypes.index.to_series()))
    is_member = np.zeros(probabilities.shape, dtype=bool)
    for family_index in np.unique(family_indices):
        columns = np.flatnonzero(family_indices == family_index)
        selected = draw_optional_category(rng, probabilities[:, columns])
        is_member[:, columns] = selected[:, None] == np.arange(len(columns))
    return is_member
