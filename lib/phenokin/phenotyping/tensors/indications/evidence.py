"""The rows of the observation window that indications are inferred from, as arrays.

A context is a set of rows with the same candidate diagnoses: those of a patient that share a visit
id, or else a day.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import duckdb
import numpy as np
import pandas as pd

from phenokin.phenotyping.tensors.drug_table import DrugTable
from phenokin.records import Records
from phenokin.records.event_queries import VISIT_KEY_SQL
from phenokin.records.grouping import Grouping
from phenokin.records.ingest.cleaning import INPATIENT
from phenokin.records.io import size_limits

type Columns = dict[str, np.ndarray]

_KEYS_SQL = f"patient_index, day, {VISIT_KEY_SQL} AS visit_key, visit IS NOT NULL AS has_id"
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Evidence:
    """The diagnoses and orders of some patients of a window, sorted by patient and day.

    Attributes
    ----------
    patient_ids : Index
    diagnoses : Grouping
        The diagnosis axis. The index after its last entry stands for every hidden code.
    parents : Series
        The parent of each entry of that axis, by code.
    drugs : DrugTable
    contexts : dict of arrays
        patient, day (its first), has_id, and is_revealing: whether it has a hidden code.
    diagnosis_rows : dict of arrays
        context, day, has_id and diagnosis. The links of orders are among them.
    orders : dict of arrays
        context, drug, link (a diagnosis, or -1), and follows_hidden: whether the patient has a
        hidden code in or before its context.
    hidden_codes : tuple of str
    has_index_dates, has_labels : bool
        Whether the cohort has any.
    source_digest : str
        A hash of the records' patient ids.
    """

    patient_ids: pd.Index
    diagnoses: Grouping
    parents: pd.Series
    drugs: DrugTable
    hidden_codes: tuple[str, ...]
    has_index_dates: bool
    has_labels: bool
    source_digest: str
    contexts: Columns = field(default_factory=dict)
    diagnosis_rows: Columns = field(default_factory=dict)
    orders: Columns = field(default_factory=dict)

    @property
    def hidden_index(self) -> int:
        return len(self.parents)

    def select_rows(self, is_diagnosis_kept: np.ndarray, is_order_kept: np.ndarray) -> Evidence:
        """Return the evidence with the rows of two masks. Indices keep their meaning."""
        return replace(
            self,
            diagnosis_rows=filter_columns(self.diagnosis_rows, is_diagnosis_kept),
            orders=filter_columns(self.orders, is_order_kept),
        )

    def with_tables(self, tables: dict[str, Any]) -> Evidence:
        """Return the evidence with other contexts, diagnosis_rows and orders."""
        return replace(self, **tables)


def filter_columns(columns: Columns, is_kept: np.ndarray) -> Columns:
    return columns if is_kept.all() else {name: values[is_kept] for name, values in columns.items()}


def read_batch(
    connection: duckdb.DuckDBPyConnection, records: Records, header: Evidence, use_links: bool
) -> dict[str, Columns]:
    """Return the contexts, diagnosis_rows and orders of one connection of `read_evidence`."""
    hidden_index, drugs = header.hidden_index, header.drugs
    connection.execute(
        """CREATE TEMP TABLE hidden_rows AS
        FROM coded_events SEMI JOIN hidden_codes USING (code) JOIN members USING (patient)"""
    )
    rows = _fetch_rows(connection, hidden_index, use_links)
    # A stay can have its hidden code after the window's end.
    later_hidden = connection.execute(
        f"SELECT {_KEYS_SQL} FROM hidden_rows WHERE day >= stop"
    ).fetchnumpy()

    rows["context"] = pd.factorize(_get_context_keys(rows))[0].astype(np.int32)
    # Contexts are numbered by first appearance.
    is_first = np.diff(np.maximum.accumulate(rows["context"]), prepend=-1) > 0
    contexts = {"patient": rows["patient_index"][is_first]}
    contexts |= {name: rows[name][is_first] for name in ("day", "has_id")}
    is_hidden = rows["diagnosis"] == hidden_index
    contexts["is_revealing"] = _find_revealing_contexts(rows, is_hidden, later_hidden)

    first_hidden_days = np.full(len(header.patient_ids), 2**31 - 1, np.int32)
    hidden_contexts = rows["context"][is_hidden]
    np.minimum.at(
        first_hidden_days, contexts["patient"][hidden_contexts], contexts["day"][hidden_contexts]
    )
    is_hospital = bool(0 < records.n_diagnoses == records.diagnosis_rows.setting_counts[INPATIENT])
    is_order = _select_orders(rows, contexts, drugs, is_hospital)
    orders = {"context": rows["context"][is_order], "drug": rows["drug"][is_order]}
    orders["link"] = rows["diagnosis"][is_order]
    orders["follows_hidden"] = (rows["day"] >= first_hidden_days[rows["patient_index"]])[is_order]
    is_diagnosis = rows["diagnosis"] >= 0
    diagnosis_rows = {
        name: rows[name][is_diagnosis] for name in ("context", "day", "has_id", "diagnosis")
    }
    group_counts = np.bincount(diagnosis_rows["context"], minlength=len(contexts["day"]))
    # Memory goes to about two cells an order, and to the distinct pairs of drug and diagnosis.
    pair_bound = 2 * len(orders["drug"]) + hidden_index * len(drugs.ingredients)
    size_limits.validate_pair_count(min(int(group_counts[orders["context"]].sum()), pair_bound))
    return {"contexts": contexts, "diagnosis_rows": diagnosis_rows, "orders": orders}


def _fetch_rows(
    connection: duckdb.DuckDBPyConnection, hidden_index: int, use_links: bool
) -> Columns:
    """Return the diagnoses, orders and earlier hidden codes as one table. -1 is a missing value."""
    link = "group_index" if use_links else "-1"
    return connection.execute(
        f"""SELECT {_KEYS_SQL}, -1 AS drug, setting = {INPATIENT} AS is_inpatient,
            if(is_inpatient AND code IN (FROM non_disease_codes), -1, group_index) AS diagnosis
        FROM past_diagnoses
        UNION ALL SELECT {_KEYS_SQL}, drug, false, {link}
        FROM past_orders JOIN drug_table USING (drug) WHERE {link} >= 0 OR NOT is_diluent
        UNION ALL SELECT {_KEYS_SQL}, -1, false, {hidden_index}
        FROM hidden_rows WHERE day < stop
        ORDER BY patient_index, day, visit_key, drug, diagnosis"""
    ).fetchnumpy()


def _get_context_keys(rows: Columns) -> np.ndarray:
    return rows["visit_key"] + rows["patient_index"].astype(np.uint64) * _ODD_MULTIPLIER


def _get_day_keys(patients: np.ndarray, days: np.ndarray) -> np.ndarray:
    return (patients.astype(np.int64) << 32) + days


def _find_contexts(rows: Columns, is_marked: np.ndarray) -> np.ndarray:
    """Return the mask of the contexts that have a marked row."""
    return np.bincount(rows["context"], is_marked) > 0


def _find_revealing_contexts(rows: Columns, is_hidden: np.ndarray, later: Columns) -> np.ndarray:
    """Return the mask of the contexts that have a hidden code, or share a day with one that has."""
    patients, days = rows["patient_index"], rows["day"]
    if is_hidden.any():
        # Withholding a patient's only day would reveal the code through an empty row.
        starts_day = (np.diff(days, prepend=0) != 0) | (np.diff(patients, prepend=-1) != 0)
        is_hidden = is_hidden & (np.bincount(patients, starts_day) > 1)[patients]
    is_marked = is_hidden | pd.Index(_get_context_keys(rows)).isin(_get_context_keys(later))
    is_revealing = _find_contexts(rows, is_marked)
    if not is_revealing.any():
        return is_revealing
    day_keys = pd.Index(_get_day_keys(patients, days))
    return _find_contexts(rows, day_keys.isin(day_keys[is_revealing[rows["context"]]]))


def _select_orders(
    rows: Columns, contexts: Columns, drugs: DrugTable, is_hospital: bool
) -> np.ndarray:
    """Return the mask of the orders, without a stay's unlinked routine orders and repeats."""
    is_order, is_inpatient = rows["drug"] >= 0, rows["is_inpatient"]
    if not is_hospital and not is_inpatient.any():
        return is_order
    # A context with no diagnosis has the setting of its day, unless the records have only stays.
    day_keys = pd.Index(_get_day_keys(contexts["patient"], contexts["day"]))
    is_stay = day_keys.isin(
        _get_day_keys(rows["patient_index"][is_inpatient], rows["day"][is_inpatient])
    )
    is_stay |= contexts["has_id"] & is_hospital
    is_stay = np.where(_find_contexts(rows, ~is_order), _find_contexts(rows, is_inpatient), is_stay)

    indices = np.flatnonzero(is_order & (rows["diagnosis"] < 0) & is_stay[rows["context"]])
    drug_indices = rows["drug"][indices]
    is_repeat = pd.DataFrame(
        {
            "context": rows["context"][indices],
            "ingredient": drugs.ingredient_indices[drug_indices],
            "group": drugs.grouping.group_indices[drug_indices],
        }
    ).duplicated()
    is_order[indices[is_repeat.to_numpy() | drugs.is_routine[drug_indices]]] = False
    return is_order
