"""SQL views and queries on the event rows, which cohorts and features share."""

from collections.abc import Iterator, Sequence

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from phenokin.records.dataset import Records
from phenokin.records.event_rows import group_indices_by_batch
from phenokin.records.ingest.cleaning import INPATIENT
from phenokin.records.io import date_parsing
from phenokin.records.io.database import open_connection

# Rows with a visit id belong to that visit. A patient's other rows form one visit for each day.
VISIT_KEY_SQL = "CASE WHEN visit IS NULL THEN hash(day) ELSE hash(visit) END"
# Rows with one visit id that lie further apart are refills or a reused id, and not one stay.
MAX_STAY_DAYS = 180
_HOSPITAL_SHARE = 0.9


def connect_to_records(
    records: Records, patients: np.ndarray | None = None, **tables: pa.Table
) -> duckdb.DuckDBPyConnection:
    """Open a connection with the views `diagnoses`, `orders`, `coded_events` and `tables`.

    The views have the rows of the indices `patients` (by default all), which are held in memory.
    If the records have only orders, `diagnoses` holds the diagnoses that those are linked to.
    `coded_events` has the patient, day, visit and code of both views.
    """
    connection = open_connection(
        diagnosis_rows=records.diagnosis_rows.read_patients(patients),
        orders=records.order_rows.read_patients(patients),
        **tables,
    )
    linked = "SELECT * EXCLUDE (drug), 0 AS setting FROM orders WHERE code >= 0"
    diagnoses_sql = "FROM diagnosis_rows" if records.n_diagnoses else linked
    connection.execute(
        f"""CREATE TEMP VIEW diagnoses AS {diagnoses_sql};
        CREATE TEMP VIEW coded_events AS SELECT patient, day, visit, code FROM diagnoses
            UNION ALL SELECT patient, day, visit, code FROM orders"""
    )
    return connection


def split_by_batch(records: Records, patients: np.ndarray) -> list[np.ndarray]:
    """Return indices into `patients`: one ascending array for each batch that has any."""
    groups = group_indices_by_batch(records.tables.patient_batches[patients])
    return list(groups.values()) or [np.arange(0)]


def iterate_connections(
    records: Records, members: pa.Table | None = None, **tables: pa.Table
) -> Iterator[duckdb.DuckDBPyConnection]:
    """Yield `connect_to_records` for each batch of patients in turn, and close it.

    With `members`, only the patients in its column `patient` are read, and the view `members` has
    its rows of the batch.
    """
    patients = np.arange(records.n_patients) if members is None else members["patient"].to_numpy()
    for indices in split_by_batch(records, patients):
        if members is not None:
            tables["members"] = members.take(indices)
        with connect_to_records(records, patients[indices], **tables) as connection:
            yield connection


def query_by_patient(
    records: Records, sql: str, parameters: Sequence[object] = (), **tables: pa.Table
) -> pd.DataFrame:
    """Run `sql` on each of `iterate_connections`, and concatenate the results."""
    connections = iterate_connections(records, **tables)
    frames = [connection.execute(sql, parameters).df() for connection in connections]
    return pd.concat(frames, ignore_index=True)


def build_code_table(is_selected: np.ndarray) -> pa.Table:
    """Return a table whose column `code` lists the selected indices into `records.codes`."""
    return pa.table({"code": np.flatnonzero(is_selected).astype(np.int32)})


def rewind_to_stay_start(
    records: Records, patients: np.ndarray, days: np.ndarray, is_hidden: np.ndarray
) -> np.ndarray:
    """Move each day back to the start of any stay that has a hidden code on or after it.

    Treatment early in a stay reveals a diagnosis that is coded later in it.
    """
    has_visit_ids = records.diagnosis_rows.visit_id_count or records.order_rows.visit_id_count
    if not is_hidden.any() or not has_visit_ids:
        return days
    members = pa.table({"patient": patients, "member": np.arange(len(days)), "index_day": days})
    hidden_codes = build_code_table(is_hidden)
    starts = query_by_patient(
        records,
        f"""WITH stays AS (
            SELECT DISTINCT member, patient, visit, index_day
            FROM coded_events SEMI JOIN hidden_codes USING (code) JOIN members USING (patient)
            WHERE day >= index_day
        )
        SELECT member, min(day) AS day FROM coded_events JOIN stays USING (patient, visit)
        WHERE day < index_day AND day + {MAX_STAY_DAYS} >= index_day GROUP BY member""",
        members=members,
        hidden_codes=hidden_codes,
    )
    days = days.copy()
    days[starts["member"]] = starts["day"]
    return days


def find_admission_days(records: Records, patients: np.ndarray, days: np.ndarray) -> np.ndarray:
    """Move each day back to the first row of any stay with an inpatient diagnosis on that day."""
    members = pa.table({"patient": patients, "member": np.arange(len(days)), "index_day": days})
    starts = query_by_patient(
        records,
        f"""WITH stays AS (
            SELECT DISTINCT member, patient, visit, index_day
            FROM diagnoses JOIN members USING (patient)
            WHERE day = index_day AND setting = {INPATIENT}
        )
        SELECT member, min(day) AS day FROM coded_events JOIN stays USING (patient, visit)
        WHERE day + {MAX_STAY_DAYS} >= index_day GROUP BY member""",
        members=members,
    )
    days = days.copy()
    days[starts["member"]] = starts["day"]
    return days


def find_coded_days(
    records: Records, is_selected: np.ndarray | None, date_number: int = 1
) -> np.ndarray:
    """Return each patient's `date_number`-th distinct day with a selected code, or `MISSING_DAY`.

    Diagnoses and linked orders both count. If `is_selected` is None, every row does.
    """
    is_any = is_selected is None
    codes = build_code_table(np.zeros(0, bool) if is_selected is None else is_selected)
    rows = query_by_patient(
        records,
        f"""SELECT patient, day FROM (
            SELECT DISTINCT patient, day
            FROM coded_events {"" if is_any else "SEMI JOIN selected_codes USING (code)"}
        ) QUALIFY row_number() OVER (PARTITION BY patient ORDER BY day) = {date_number:d}""",
        selected_codes=codes,
    )
    days = np.full(records.n_patients, date_parsing.MISSING_DAY, np.int32)
    # Undated rows have no day to return, so 0 marks that the patient has one.
    days[rows["patient"]] = rows["day"].to_numpy() if records.has_dates else 0
    return days


def is_hospital_extract(records: Records) -> bool:
    """Return whether over 90% of the diagnoses are inpatient."""
    inpatient_count = records.diagnosis_rows.setting_counts[INPATIENT]
    return bool(inpatient_count > _HOSPITAL_SHARE * records.n_diagnoses)
