"""From records to each patient's visits in order, as the networks and baselines read them."""

import duckdb
import numpy as np

from phenokin.records import Cohort, EmptyCohortError, Records
from phenokin.records.event_queries import VISIT_KEY_SQL
from phenokin.records.features.observation_window import build_observation_window
from phenokin.records.features.settings import capture_settings
from phenokin.records.grouping import DiagnosisGrouping
from phenokin.records.terminology import icd
from phenokin.similarity.sequences import VisitSequences


def visit_sequences(
    records: Records,
    cohort: Cohort | None = None,
    *,
    window_days: int | None = None,
    group_diagnoses: DiagnosisGrouping = "auto",
) -> VisitSequences:
    """List each patient's visits before the index date, oldest first, each a set of codes.

    A visit is the rows with one visit id, or a day's rows that have none. Visits of one day are
    ordered by time, those with no time last, and then by id. Rare and common codes, and visits past
    the 150th, are left for a model to cut, so that it decides on its training patients alone.

    Parameters
    ----------
    records : Records
    cohort : Cohort, optional
        Whose visits to list, and up to when. Without one: everyone, at all dates.
    window_days : int, optional
        Days before the index date that count. By default, all.
    group_diagnoses : "auto", "ccs", "ccsr", "category", None, mapping, DataFrame or path
        "auto" keeps codes as they are, unless the records mix ICD-9 and ICD-10. Then it groups
        them as `count_tensor` does, so that patients do not differ merely by ICD version.

    Returns
    -------
    VisitSequences
        Rows follow the cohort, empty patients included. The vocabulary holds what occurs, sorted.

    Examples
    --------
    >>> import pandas as pd
    >>> rows = pd.DataFrame(
    ...     {"patient_id": "a", "date": ["2020-06-01", "2020-01-01", "2020-06-01"],
    ...      "code": ["401.9", "786.2", "272.4"]}
    ... )
    >>> visits = visit_sequences(Records(rows))
    >>> visits.vocabulary.index[visits.codes].tolist(), visits.visit_starts.tolist()
    (['7862', '2724', '4019'], [0, 1, 3])
    """
    if not records.has_dates:
        raise EmptyCohortError("The records have no dates, so they have no visits to put in order.")
    has_both_versions = set(records.codes["system"]) >= set(icd.VERSIONS)
    if isinstance(group_diagnoses, str) and group_diagnoses == "auto" and not has_both_versions:
        group_diagnoses = None
    groups = records.build_diagnosis_grouping(group_diagnoses, "visit_sequences: group_diagnoses")
    window = build_observation_window(
        records, cohort, window_days, groups.group_indices, "visit_sequences"
    )
    patient_ids = window.patient_ids
    batches = zip(*map(_list_visit_codes, window.iterate_connections()), strict=True)
    patients, is_visit_start, group_indices = map(np.concatenate, batches)
    if (patients[1:] < patients[:-1]).any():  # Batches follow the records' order of patients.
        order = np.argsort(patients, kind="stable")
        patients, is_visit_start = patients[order], is_visit_start[order]
        group_indices = group_indices[order]
    visit_starts = np.append(np.flatnonzero(is_visit_start), len(patients))
    patient_starts = np.searchsorted(patients[is_visit_start], np.arange(len(patient_ids) + 1))
    vocabulary, codes = groups.compact_axis(group_indices)
    settings = capture_settings(
        "visit_sequences", records, cohort, window_days=window_days, group_diagnoses=group_diagnoses
    )
    return VisitSequences(codes, visit_starts, patient_starts, vocabulary, patient_ids, settings)


def _list_visit_codes(connection: duckdb.DuckDBPyConnection) -> tuple[np.ndarray, ...]:
    """Return each code's patient, whether it is the first of its visit, and its group."""
    rows = connection.execute(
        f"""WITH events AS NOT MATERIALIZED (
            SELECT *, {VISIT_KEY_SQL} AS visit_key FROM past_diagnoses
        ), visits AS (
            SELECT patient_index, visit_key, min(day * 100000::BIGINT + clock) AS start_time,
                min(visit) AS visit_id
            FROM events GROUP BY patient_index, visit_key
        )
        SELECT patient_index, visit_key, group_index
        FROM (SELECT DISTINCT patient_index, visit_key, group_index FROM events)
        JOIN visits USING (patient_index, visit_key)
        ORDER BY patient_index, start_time, length(visit_id), visit_id, group_index"""
    ).fetchnumpy()
    patients, visit_keys = rows["patient_index"], rows["visit_key"]
    is_visit_start = np.ones(len(patients), bool)
    is_visit_start[1:] = (patients[1:] != patients[:-1]) | (visit_keys[1:] != visit_keys[:-1])
    return patients, is_visit_start, rows["group_index"]
