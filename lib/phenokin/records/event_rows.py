"""The encoded rows of one event table, partitioned into batches of consecutive patients."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenokin._utils import memory
from phenokin._utils.spill import SpillList


def assign_patient_batches(row_counts: np.ndarray) -> np.ndarray:
    """Return each patient's batch, given each one's rows. A batch is a range of patients."""
    multiples = (np.cumsum(row_counts) - row_counts) // memory.get_batch_row_count()
    batches = np.cumsum(np.diff(multiples, prepend=0) > 0)
    return batches.astype(np.min_scalar_type(batches.max(initial=0)))


def group_indices_by_batch(batches: np.ndarray) -> dict[int, np.ndarray]:
    """Return the ascending indices of each value in `batches`, by ascending value."""
    groups = np.split(np.argsort(batches, kind="stable"), np.cumsum(np.bincount(batches))[:-1])
    return {batch: indices for batch, indices in enumerate(groups) if len(indices)}


class EventRows:
    """The rows of one event table, in memory or in a temporary file. A batch has no row order.

    Parameters
    ----------
    tables : iterable of pyarrow.Table
        At least one, with the columns that `EncodedTables.events` describes.
    patient_batches : ndarray of shape (n_patients,)
        From `assign_patient_batches`.

    Attributes
    ----------
    schema : pyarrow.Schema
    num_rows : int
    coded_count, visit_id_count : int
        The rows that have a code (for an order, a linked diagnosis), and a visit id.
    setting_counts : ndarray of shape (n_settings,)
        The rows of each care setting.
    last_day : int or None
    """

    def __init__(self, tables: Iterable[pa.Table], patient_batches: np.ndarray) -> None:
        self.patient_batches = patient_batches
        self.num_rows = self.coded_count = self.visit_id_count = 0
        self.setting_counts = np.zeros(4, np.int64)
        self.last_day: int | None = None
        self._chunks = SpillList[pa.Table]()
        self._chunk_indices: list[list[int]] = [[] for _ in range(int(patient_batches[-1]) + 1)]
        for table in tables:
            self.schema = table.schema
            if table.num_rows:
                self._update_counts(table)
                self._append_table(table)

    def _update_counts(self, table: pa.Table) -> None:
        self.num_rows += table.num_rows
        self.coded_count += int(np.count_nonzero(table["code"].to_numpy() >= 0))
        self.visit_id_count += table.num_rows - table["visit"].null_count
        if "setting" in table.column_names:
            self.setting_counts += np.bincount(table["setting"].to_numpy(), minlength=4)
        last_day = pc.max(table["day"]).as_py()
        self.last_day = last_day if self.last_day is None else max(self.last_day, last_day)

    def _append_table(self, table: pa.Table) -> None:
        groups = group_indices_by_batch(self.patient_batches[table["patient"].to_numpy()])
        for batch, indices in groups.items():
            self._chunk_indices[batch].append(len(self._chunks))
            self._chunks.append(table if len(groups) == 1 else table.take(indices))

    def iterate_batches(self) -> Iterator[pa.Table]:
        """Yield the rows of each batch, empty ones included."""
        for indices in self._chunk_indices:
            yield self._concatenate_tables(self._chunks[index] for index in indices)

    def read_patients(self, patients: np.ndarray | None = None) -> pa.Table:
        """Return the rows of the given patient indices, or by default all rows, in memory."""
        is_selected = np.full(len(self.patient_batches), patients is None)
        if patients is not None:
            is_selected[patients] = True
        tables, byte_count = [], 0
        batches = np.flatnonzero(np.bincount(self.patient_batches[is_selected]))
        for batch in batches:
            for index in self._chunk_indices[batch]:
                table = self._chunks[index]
                is_kept = is_selected[table["patient"].to_numpy()]
                tables.append(table if is_kept.all() else table.filter(is_kept))
                byte_count += tables[-1].nbytes
            if len(batches) > 1:
                subject = f"The rows of {np.count_nonzero(is_selected):,} patients"
                memory.validate_memory(2 * byte_count, subject, "Use a cohort, or more memory.")
        return self._concatenate_tables(tables)

    def _concatenate_tables(self, tables: Iterable[pa.Table]) -> pa.Table:
        return pa.concat_tables(list(tables) or [self.schema.empty_table()])
