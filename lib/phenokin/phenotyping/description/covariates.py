"""What an association is adjusted for: age, sex and amount of care, as a design matrix."""

import numpy as np
import pandas as pd

from phenokin.records import Cohort, Records
from phenokin.records.cohorts.observation_periods import find_ages, get_birth_years
from phenokin.records.event_queries import VISIT_KEY_SQL
from phenokin.records.features.observation_window import (
    build_observation_window,
    locate_members,
)

CALLER = "describe_phenotypes"
CARE_COLUMNS = ("visits", "diagnoses", "orders")
MIN_EVENTS_FOR_SPLINES = 100
_MIN_LEVEL_COUNT = 10
_MAX_LEVELS = 30


def measure_covariates(
    records: Records, cohort: Cohort, window_days: int | None = 730
) -> pd.DataFrame:
    """Return age, female, and the visits, diagnoses and orders in each cohort row's window.

    A column that the records lack is absent. Undated records have birth_year instead of age.
    """
    no_groups = np.zeros(len(records.codes), np.int32)
    window = build_observation_window(records, cohort, window_days, no_groups, CALLER)
    ids = window.patient_ids
    # An order has one row for each diagnosis that it is linked to.
    care = pd.concat(
        connection.execute(
            f"""SELECT patient_index, count(DISTINCT {VISIT_KEY_SQL}) AS visits,
                count(*) FILTER (drug < 0) AS diagnoses,
                count(*) FILTER (drug >= 0) AS orders
            FROM (
                SELECT patient_index, day, visit, -1 AS drug FROM past_diagnoses
                UNION ALL SELECT DISTINCT patient_index, day, visit, drug FROM past_orders
            ) GROUP BY patient_index"""
        ).df()
        for connection in window.iterate_connections()
    )
    table = care.set_index("patient_index").reindex(range(len(ids)), fill_value=0)
    patients, days = locate_members(records, cohort, CALLER)
    sexes = records.patients.get("sex", pd.Series(np.nan, records.patients.index))
    table.insert(0, "female", sexes.map({"F": 1, "M": 0}).to_numpy(float)[patients])
    ages = find_ages(records, patients, days)
    if np.isnan(ages).all():
        table.insert(0, "birth_year", get_birth_years(records)[patients])
    else:
        table.insert(0, "age", ages)
    return table.set_axis(ids).dropna(axis=1, how="all")


def build_design(covariates: pd.DataFrame, event_count: int) -> pd.DataFrame:
    """Return standardized, linearly independent terms, each named after its covariate.

    Counts of care enter as log(1 + count), and text as indicators. A missing number becomes the
    mean, with an indicator. From `MIN_EVENTS_FOR_SPLINES` events on, numbers have a spline term.
    """
    terms = [
        (name, term)
        for name, values in covariates.items()
        for term in _encode_covariate(values, event_count >= MIN_EVENTS_FOR_SPLINES)
        if np.ptp(term) > 0
    ]
    if not terms:
        return pd.DataFrame(index=covariates.index)
    matrix = np.column_stack([(term - term.mean()) / term.std() for _, term in terms])
    correlations, kept = matrix.T @ matrix / len(matrix), list[int]()
    for index in range(len(terms)):
        if np.linalg.eigvalsh(correlations[np.ix_([*kept, index], [*kept, index])])[0] > 1e-8:
            kept.append(index)
    return pd.DataFrame(matrix[:, kept], covariates.index, [terms[index][0] for index in kept])


def _encode_covariate(values: pd.Series, has_splines: bool) -> list[np.ndarray]:
    if not pd.api.types.is_numeric_dtype(values):
        # Rare levels are pooled, and the first level is the reference.
        levels = pd.Series(pd.factorize(values, use_na_sentinel=False)[0])
        counts = levels.value_counts().head(_MAX_LEVELS)
        levels = levels.where(levels.isin(counts.index[counts >= _MIN_LEVEL_COUNT]), -1)
        return list(pd.get_dummies(levels, drop_first=True).to_numpy(float).T)
    numbers = values.to_numpy(float, na_value=np.nan)
    is_missing = ~np.isfinite(numbers)
    if is_missing.all():
        return []
    if values.name in CARE_COLUMNS:
        numbers = np.log1p(numbers)
    knots = np.quantile(numbers[~is_missing], [0.1, 0.5, 0.9])
    numbers = np.where(is_missing, numbers[~is_missing].mean(), numbers)
    terms = [numbers, is_missing.astype(float)]
    if has_splines and (np.diff(knots) > 0).all():
        # A restricted cubic spline: linear outside the outer knots.
        low, middle, high = (numbers - knots[:, None]).clip(0) ** 3
        share = (knots[1] - knots[0]) / (knots[2] - knots[1])
        terms.append(low - (1 + share) * middle + share * high)
    return terms
