"""The baseline table: how the groups of a cohort compare before any model sees them."""

import numpy as np
import pandas as pd

from phenokin.records.cohorts.base import Cohort
from phenokin.records.cohorts.observation_periods import ObservationPeriods, find_ages
from phenokin.records.dataset import Records
from phenokin.records.event_queries import VISIT_KEY_SQL
from phenokin.records.features.observation_window import (
    build_observation_window,
    locate_members,
)
from phenokin.records.io import date_parsing

DIFFERENCE = "standardized_difference"


def describe_cohort(
    records: Records, cohort: Cohort, *, window_days: int | None = 730
) -> pd.DataFrame:
    """Compare the groups of a cohort at their index dates.

    Parameters
    ----------
    records : Records
    cohort : Cohort
    window_days : int or None
        Days before the index date in which visits are counted, as in `count_tensor`.

    Returns
    -------
    DataFrame
        Rows are (characteristic, statistic): the count of patients; the mean and sd of age,
        index_year, history_days (continuous observation before the index date) and visits (in the
        window); and the share who are female, and who have an empty_window. A characteristic that
        the records lack is absent. There is a column for each label, and standardized_difference:
        the difference in means over the root mean variance. With two labels it is the second minus
        the first; with more, the largest of any pair. Under 0.1 is commonly taken as balanced.

    Examples
    --------
    >>> import phenokin as pk
    >>> rows = pd.DataFrame({"patient_id": list("abcd"), "date": "2019-06-01", "code": "I10"})
    >>> patients = rows[["patient_id"]].assign(
    ...     label=[0, 0, 1, 1], birth_year=[1960, 1970, 1950, 1960], index_date="2020-01-01"
    ... )
    >>> records = pk.Records(rows, patients=patients)
    >>> describe_cohort(records, pk.case_control(records)).loc["age", "mean"].round(2).tolist()
    [55.0, 65.0, 1.41]
    """
    groups = _measure_patients(records, cohort, window_days).groupby(
        cohort.labels.astype(object).fillna("unlabelled").to_numpy()
    )
    means, variances = groups.mean(), groups.var()
    rows = {("patients", "count"): [*groups.size(), np.nan]}
    for name in means:
        mean = means[name].to_numpy()
        if name in ("female", "empty_window"):
            rows[name, "share"] = [*mean, standardize_difference(mean, mean * (1 - mean))]
        else:
            variance = variances[name].to_numpy()
            rows[name, "mean"] = [*mean, standardize_difference(mean, variance)]
            rows[name, "sd"] = [*np.sqrt(variance), np.nan]
    index = pd.MultiIndex.from_tuples(rows, names=["characteristic", "statistic"])
    return pd.DataFrame(list(rows.values()), index, [*means.index, DIFFERENCE])


def _measure_patients(records: Records, cohort: Cohort, window_days: int | None) -> pd.DataFrame:
    """Return one row for each member, and a column for each characteristic that is known."""
    no_groups = np.zeros(len(records.codes), np.int32)
    window = build_observation_window(records, cohort, window_days, no_groups, "describe_cohort")
    care = pd.concat(
        connection.execute(
            f"""SELECT patient_index, visits,
                visits = 0 AND patient_index NOT IN (SELECT patient_index FROM past_orders) AS empty
            FROM (
                SELECT patient_index,
                    count(DISTINCT {VISIT_KEY_SQL}) FILTER (day IS NOT NULL) AS visits
                FROM members LEFT JOIN past_diagnoses USING (patient_index) GROUP BY patient_index
            )"""
        ).df()
        for connection in window.iterate_connections()
    ).sort_values("patient_index", ignore_index=True)
    patients, days = locate_members(records, cohort, "describe_cohort")
    sexes = records.patients.get("sex", pd.Series(np.nan, records.patients.index))
    table = pd.DataFrame(
        {
            "age": find_ages(records, patients, days),
            "female": sexes.map({"F": 1, "M": 0}).to_numpy(float)[patients],
        }
    )
    if records.has_dates:
        history_days = ObservationPeriods.from_records(records).count_history_days(patients, days)
        table["index_year"] = np.where(
            days == date_parsing.MISSING_DAY, np.nan, 1970 + days / 365.2425
        )
        table["history_days"] = np.where(history_days < 0, np.nan, history_days)
        table["visits"] = care["visits"]
    return table.assign(empty_window=care["empty"]).astype(float).dropna(axis=1, how="all")


def standardize_difference(means: np.ndarray, variances: np.ndarray) -> float:
    """Return the signed difference of two groups, or the largest of more; NaN for one group."""
    if len(means) < 2:
        return np.nan
    gaps = means[:, None] - means
    with np.errstate(divide="ignore", invalid="ignore"):
        scaled = np.where(gaps == 0, 0, gaps / np.sqrt((variances[:, None] + variances) / 2))
    return scaled[1, 0] if len(means) == 2 else np.fmax.reduce(scaled[gaps >= 0])
