"""The evidence of a whole window: one batch of patients at a time, or a sample to fit on."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from phenokin._utils.spill import SpillList
from phenokin.phenotyping.tensors.drug_table import DrugTable
from phenokin.phenotyping.tensors.indications.evidence import (
    Columns,
    Evidence,
    filter_columns,
    read_batch,
)
from phenokin.records import Cohort, Records
from phenokin.records.features.observation_window import ObservationWindow
from phenokin.records.features.visit_pairing import build_ignored_codes
from phenokin.records.grouping import Grouping

# Diagnoses and orders. It does not depend on the memory, so every machine gives the same fit.
MAX_FIT_ROWS = 10_000_000
_HASHED_IDS_PER_CALL = 100_000
_ROW_TABLES = ("diagnosis_rows", "orders")


@dataclass(frozen=True)
class EvidenceBatches:
    """An iterable of `Evidence`. A patient is in one batch, with their index in the whole window.

    Attributes
    ----------
    header : Evidence
        What the batches share. It has no rows.
    batches : SpillList of dict
        The contexts, diagnosis_rows and orders of each batch.
    row_counts : ndarray of shape (n_patients,)
        Each patient's diagnoses and orders.
    is_selected : ndarray of shape (n_patients,)
    order_count : int
        The orders in the window, with those that are excluded, routine or repeated.
    """

    header: Evidence
    batches: SpillList[dict[str, Columns]]
    row_counts: np.ndarray
    is_selected: np.ndarray
    order_count: int

    def __iter__(self) -> Iterator[Evidence]:
        for tables in self.batches:
            is_kept = self.is_selected[tables["contexts"]["patient"]]
            selected = tables if is_kept.all() else _select_contexts(tables, is_kept)
            yield self.header.with_tables(selected)

    def select_patients(self, patients: np.ndarray) -> EvidenceBatches:
        """Return the evidence of the given patient indices alone."""
        is_selected = np.zeros_like(self.is_selected)
        is_selected[patients] = True
        return replace(self, is_selected=is_selected)

    @property
    def sample_fraction(self) -> float:
        """The probability that a patient is in `load_sample`."""
        return min(1.0, MAX_FIT_ROWS / max(self.row_counts[self.is_selected].sum(), 1))

    def load_sample(self) -> Evidence:
        """Return all patients, or a fixed random sample of them with about `MAX_FIT_ROWS` rows."""
        is_drawn = np.random.default_rng(0).random(len(self.is_selected)) < self.sample_fraction
        parts = list(replace(self, is_selected=self.is_selected & is_drawn))
        return parts[0] if len(parts) == 1 else self.header.with_tables(_merge_batches(parts))


def read_evidence(
    window: ObservationWindow,
    cohort: Cohort | None,
    diagnoses: Grouping,
    drugs: DrugTable,
    use_links: bool = True,
) -> EvidenceBatches:
    """Read the rows of `window`. Unless `use_links`, no order is linked."""
    records, patient_count = window.records, len(window.patient_ids)
    header = Evidence(
        window.patient_ids,
        diagnoses,
        _find_parents(records, diagnoses),
        drugs,
        tuple(sorted(cohort.codes)) if cohort is not None else (),
        cohort is not None and bool(cohort.index_dates.notna().any()),
        cohort is not None and bool(cohort.labels.notna().any()),
        _hash_patient_ids(records.patient_ids),
    )
    batches = SpillList[dict[str, Columns]]()
    row_counts, order_count = np.zeros(patient_count, np.int64), 0
    for connection in window.iterate_connections(
        drug_table=drugs.to_arrow(),
        non_disease_codes=build_ignored_codes(records, drugs.keep_routine),
    ):
        tables = read_batch(connection, records, header, use_links)
        batches.append(tables)
        order_count += connection.execute("SELECT count(*) FROM past_orders").fetchall()[0][0]
        for name in _ROW_TABLES:
            np.add.at(row_counts, tables["contexts"]["patient"][tables[name]["context"]], 1)
    return EvidenceBatches(header, batches, row_counts, np.ones(patient_count, bool), order_count)


def _select_contexts(tables: dict[str, Columns], is_kept: np.ndarray) -> dict[str, Columns]:
    """Return the contexts of a mask, numbered again, and their rows."""
    selected = {"contexts": filter_columns(tables["contexts"], is_kept)}
    new_indices = np.cumsum(is_kept, dtype=np.int32) - 1
    for name in _ROW_TABLES:
        rows = filter_columns(tables[name], is_kept[tables[name]["context"]])
        selected[name] = rows | {"context": new_indices[rows["context"]]}
    return selected


def _merge_batches(parts: list[Evidence]) -> dict[str, Columns]:
    """Return the tables that one batch of all the patients of `parts` would have."""

    def concatenate_columns(tables: list[Columns]) -> Columns:
        return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}

    contexts = concatenate_columns([part.contexts for part in parts])
    order = np.argsort(contexts["patient"], kind="stable")
    new_indices = np.argsort(order, kind="stable").astype(np.int32)
    merged = {"contexts": {name: values[order] for name, values in contexts.items()}}
    starts = np.cumsum([0, *(len(part.contexts["day"]) for part in parts)])
    for table in _ROW_TABLES:
        tables = [getattr(part, table) for part in parts]
        rows = concatenate_columns(tables)
        offsets = np.repeat(starts[:-1], [len(columns["context"]) for columns in tables])
        rows["context"] = new_indices[rows["context"] + offsets]
        order = np.argsort(merged["contexts"]["patient"][rows["context"]], kind="stable")
        merged[table] = {name: values[order] for name, values in rows.items()}
    return merged


def _hash_patient_ids(ids: pd.Index) -> str:
    digest = hashlib.sha256()
    for start in range(0, len(ids), _HASHED_IDS_PER_CALL):
        digest.update(pd.util.hash_array(ids[start : start + _HASHED_IDS_PER_CALL].to_numpy()))
    return digest.hexdigest()


def _find_parents(records: Records, diagnoses: Grouping) -> pd.Series:
    """Return each entry's parent: the CCS group that has all its codes, or else itself."""
    ccs = records.build_diagnosis_grouping("ccs", "group_diagnoses")
    groups = pd.Series(ccs.axis.index[ccs.group_indices]).groupby(diagnoses.group_indices)
    parents = np.where(groups.nunique() == 1, groups.first(), diagnoses.axis.index)
    return pd.Series(parents, diagnoses.axis.index, dtype=str)
