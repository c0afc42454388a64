"""The observation window: the one module that decides which rows may become features."""

from collections.abc import Iterator
from dataclasses import dataclass

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from phenokin._utils.constraints import integer
from phenokin.errors import InputError
from phenokin.records.cohorts.base import Cohort
from phenokin.records.cohorts.outcomes import resolve_outcome
from phenokin.records.dataset import Records
from phenokin.records.event_queries import (
    build_code_table,
    connect_to_records,
    find_admission_days,
    iterate_connections,
    rewind_to_stay_start,
)
from phenokin.records.io import date_parsing
from phenokin.records.schema import MAX_OPTION_VALUE

_WINDOW_DAYS = integer(1, MAX_OPTION_VALUE) | None


@dataclass(frozen=True)
class ObservationWindow:
    """The rows of a cohort that may become features, as the views `past_diagnoses`, `past_orders`.

    They hold each member's rows from `window_days` before the index date to the day before the
    washout, without the hidden codes and any order that is also linked to one of those. A
    cohort's own `window` replaces those limits.

    Attributes
    ----------
    records : Records
    patient_ids : Index
        The members, which the views' column patient_index refers to.
    tables : dict of str to pyarrow.Table
        The views members, hidden_codes and visible_codes.
    """

    records: Records
    patient_ids: pd.Index
    tables: dict[str, pa.Table]

    def iterate_connections(self, **tables: pa.Table) -> Iterator[duckdb.DuckDBPyConnection]:
        """Yield a connection with the views and `tables` for each batch of members in turn."""
        return map(self._create_views, iterate_connections(self.records, **self.tables, **tables))

    def connect(self) -> duckdb.DuckDBPyConnection:
        """Open a connection with the views of all members, whose rows must fit in memory."""
        patients = self.tables["members"]["patient"].to_numpy()
        return self._create_views(connect_to_records(self.records, patients, **self.tables))

    def _create_views(self, connection: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyConnection:
        in_window = """JOIN members USING (patient) JOIN visible_codes USING (code)
            WHERE day >= start AND day < stop"""
        without_hidden_reason = """ANTI JOIN (FROM orders SEMI JOIN hidden_codes USING (code))
            USING (patient, day, drug)"""
        return connection.execute(
            f"""CREATE TEMP VIEW past_diagnoses AS FROM diagnoses {in_window};
            CREATE TEMP VIEW past_orders AS FROM (FROM orders {in_window})
            {without_hidden_reason if self.tables["hidden_codes"].num_rows else ""}"""
        )


def build_observation_window(
    records: Records,
    cohort: Cohort | None,
    window_days: int | None,
    group_indices: np.ndarray,
    caller: str,
) -> ObservationWindow:
    """Find each member's days, and the codes that are hidden.

    Parameters
    ----------
    records : Records
    cohort : Cohort or None
        None means all patients at all dates.
    window_days : int or None
    group_indices : array of shape (n_codes,)
        The group of each of `records.codes`, which the views have as the column group_index.
    caller : str
        The public function that error messages name.
    """
    _WINDOW_DAYS.validate(f"`{caller}: window_days`", window_days)
    patient_ids = records.patient_ids if cohort is None else cohort.labels.index
    is_hidden = resolve_outcome(records, cohort.codes if cohort is not None else ()).revealing
    # Code -1 is that of an order with no linked diagnosis.
    visible_codes = {
        "code": np.append(np.flatnonzero(~is_hidden), -1).astype(np.int32),
        "group_index": np.append(group_indices[~is_hidden], -1).astype(np.int32),
    }
    tables = {
        "members": _build_windows(records, cohort, window_days, is_hidden, caller),
        "hidden_codes": build_code_table(is_hidden),
        "visible_codes": pa.table(visible_codes),
    }
    return ObservationWindow(records, patient_ids, tables)


def locate_members(records: Records, cohort: Cohort, caller: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the patient index and the index day (or `MISSING_DAY`) of each row of the cohort."""
    ids = cohort.labels.index
    patients = records.patient_ids.get_indexer(ids.astype(str)).astype(np.int32)
    if (patients < 0).any():
        raise InputError(
            f"`{caller}`: patient {ids[patients < 0][0]!r} of the cohort is not in the records."
        )
    if not records.has_dates:
        return patients, np.full(len(ids), date_parsing.MISSING_DAY, np.int32)
    index_dates = cohort.index_dates
    # With the same index as the labels, each row of a repeated patient has its own date.
    if not index_dates.index.equals(ids):
        if len(missing_ids := ids.difference(index_dates.index)):
            raise InputError(
                f"`{caller}`: patient {missing_ids[0]!r} is not in the cohort's index_dates."
            )
        date_counts = index_dates.groupby(level=0).nunique(dropna=False)
        if len(repeated := date_counts.index[date_counts > 1].intersection(ids)):
            raise InputError(
                f"`{caller}`: patient {repeated[0]!r} has several index_dates. Give labels and "
                "index_dates the same index, so that each row has its own date."
            )
        index_dates = index_dates[~index_dates.index.duplicated()].reindex(ids)
    return patients, date_parsing.to_days(pd.to_datetime(index_dates).dt.tz_localize(None))


def _build_windows(
    records: Records,
    cohort: Cohort | None,
    window_days: int | None,
    is_hidden: np.ndarray,
    caller: str,
) -> pa.Table:
    """Return each member's index in the records and in the cohort, and its days [start, stop)."""
    size = records.n_patients if cohort is None else len(cohort)
    patients = row_numbers = np.arange(size, dtype=np.int32)
    start, stop = np.full(size, date_parsing.MISSING_DAY, np.int64), np.full(size, 2**31, np.int64)
    if cohort is not None:
        if cohort.window is not None:
            window_days = None
        if records.has_dates and window_days is not None and cohort.washout_days >= window_days:
            raise InputError(
                f"`{caller}: window_days` is {window_days}, and the cohort's `washout_days` of "
                f"{cohort.washout_days} leaves none of it."
            )
        patients, days = locate_members(records, cohort, caller)
        has_date = days != date_parsing.MISSING_DAY
        if has_date.any() and not has_date.all():
            raise InputError(
                f"`{caller}`: patient {cohort.labels.index[~has_date][0]!r} has no index date and "
                "others have one, so events after that patient's outcome would become features."
            )
        if has_date.any() and cohort.window is not None:
            first, last = cohort.window
            if first is not None:
                # A stay that is coded at discharge would otherwise lose its orders.
                start[:] = days + first if first else find_admission_days(records, patients, days)
            if last is not None:
                stop[:] = days + last + 1
        elif has_date.any():
            stay_starts = rewind_to_stay_start(records, patients, days, is_hidden)
            stop[:] = np.minimum(days - cohort.washout_days, stay_starts)
            if window_days is not None:
                start[:] = days - window_days
        if cohort.stop_date is not None:
            stop = np.minimum(stop, np.datetime64(cohort.stop_date, "D").astype(np.int64))
    return pa.table(
        {"patient": patients, "patient_index": row_numbers, "start": start, "stop": stop}
    )
