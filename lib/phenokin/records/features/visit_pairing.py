"""Pairing orders that have no linked diagnosis with the diagnoses of their visit."""

import duckdb
import numpy as np
import pyarrow as pa

from phenokin.records.dataset import Records
from phenokin.records.event_queries import VISIT_KEY_SQL, build_code_table
from phenokin.records.ingest.cleaning import INPATIENT
from phenokin.records.io import size_limits
from phenokin.records.terminology.code_sets import NON_DISEASE_CODE_PREFIXES

# An order joins a visit on the visit id, or on the day if either has no id.
_MATCHED_ORDERS_SQL = """
    SELECT order_index, patient_index, visit_key, drug_group, is_routine, is_inpatient
    FROM (FROM indexed_orders WHERE has_id)
    JOIN (
        SELECT DISTINCT patient_index, visit_key, is_inpatient FROM visit_diagnoses
        SEMI JOIN unlinked_orders USING (patient_index, visit_key)
    ) USING (patient_index, visit_key)
    UNION ALL
    SELECT order_index, patient_index, visits.visit_key, drug_group, is_routine, is_inpatient
    FROM (FROM indexed_orders WHERE has_id)
    JOIN (
        SELECT DISTINCT patient_index, day, visit_key, is_inpatient FROM visit_diagnoses
        WHERE NOT has_id
    ) AS visits USING (patient_index, day)
    UNION ALL
    SELECT order_index, patient_index, visits.visit_key, drug_group, is_routine, is_inpatient
    FROM (FROM indexed_orders WHERE NOT has_id)
    JOIN (
        SELECT DISTINCT patient_index, day, visit_key, is_inpatient FROM visit_diagnoses
        SEMI JOIN (FROM unlinked_orders WHERE NOT has_id) USING (patient_index, day)
    ) AS visits USING (patient_index, day)"""


def pair_orders_by_visit(connection: duckdb.DuckDBPyConnection, orders_sql: str) -> tuple[str, int]:
    """Pair every drug group with every diagnosis group of its visit, once for each visit.

    Parameters
    ----------
    connection : DuckDBPyConnection
        From an `ObservationWindow`, with the view `non_disease_codes` of `build_ignored_codes`.
    orders_sql : str
        A query on `past_orders` that adds drug_group, is_diluent and is_routine.

    Returns
    -------
    pairs_sql : str
        A query for patient_index, group_index and drug_group; empty if no order is unlinked.
    order_count : int
        The number of orders that are in a pair.
    """
    # An order on the day or at the visit of a hidden code may treat it, so it is not paired.
    connection.execute(
        f"""CREATE TEMP TABLE label_leaking_visits AS
        SELECT DISTINCT patient_index, day, {VISIT_KEY_SQL} AS visit_key
        FROM coded_events SEMI JOIN hidden_codes USING (code) JOIN members USING (patient);

        CREATE TEMP TABLE unlinked_orders AS
        SELECT patient_index, day, visit IS NOT NULL AS has_id, {VISIT_KEY_SQL} AS visit_key,
            drug_group, is_routine
        FROM ({orders_sql}) ANTI JOIN label_leaking_visits USING (patient_index, day)
        WHERE NOT is_diluent"""
    )
    if not connection.execute("FROM unlinked_orders LIMIT 1").fetchall():
        return "", 0
    connection.execute(
        f"""CREATE TEMP VIEW visit_diagnoses AS
        SELECT patient_index, day, visit IS NOT NULL AS has_id, code, group_index,
            {VISIT_KEY_SQL} AS visit_key, setting = {INPATIENT} AS is_inpatient
        FROM past_diagnoses;

        CREATE TEMP VIEW indexed_orders AS SELECT rowid AS order_index, * FROM unlinked_orders;

        CREATE TEMP VIEW matched_orders AS
        SELECT order_index, patient_index, visit_key, drug_group
        FROM ({_MATCHED_ORDERS_SQL}) ANTI JOIN label_leaking_visits USING (patient_index, visit_key)
        WHERE NOT (is_routine AND is_inpatient);

        CREATE TEMP TABLE visit_drugs AS
        SELECT DISTINCT patient_index, visit_key, drug_group FROM matched_orders;

        CREATE TEMP TABLE visit_groups AS
        SELECT DISTINCT patient_index, visit_key, group_index
        FROM visit_diagnoses SEMI JOIN visit_drugs USING (patient_index, visit_key)
        WHERE NOT (is_inpatient AND code IN (FROM non_disease_codes))"""
    )
    [(pair_count,)] = connection.execute(
        """SELECT coalesce(sum(group_count), 0) FROM visit_drugs JOIN (
            SELECT patient_index, visit_key, count(*) AS group_count FROM visit_groups GROUP BY ALL
        ) USING (patient_index, visit_key)"""
    ).fetchall()
    size_limits.validate_pair_count(pair_count)
    [(order_count,)] = connection.execute(
        """SELECT count(DISTINCT order_index)
        FROM matched_orders SEMI JOIN visit_groups USING (patient_index, visit_key)"""
    ).fetchall()
    connection.execute("DROP TABLE unlinked_orders")
    pairs_sql = """SELECT patient_index, group_index, drug_group
        FROM visit_drugs JOIN visit_groups USING (patient_index, visit_key)"""
    return pairs_sql, order_count


def build_ignored_codes(records: Records, keep_routine: bool) -> pa.Table:
    """Return the codes for status, history or an external cause; none if `keep_routine`."""
    pairs = zip(records.codes["system"], records.codes["code"], strict=True)
    is_ignored = [
        code.startswith(NON_DISEASE_CODE_PREFIXES.get(system, ())) for system, code in pairs
    ]
    return build_code_table(np.array(is_ignored, bool) & (not keep_routine))
