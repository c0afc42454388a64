"""The procedures and abnormal lab results of an observation window."""

import warnings

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenokin.records.dataset import Records
from phenokin.records.event_rows import EventRows
from phenokin.records.grouping import Grouping
from phenokin.records.ingest.labs import find_abnormal_flags
from phenokin.records.terminology.codes import make_code_key

_DIRECTIONS = ("low", "high", "abnormal")


class SourceRows:
    """The rows of the table "procedures" or "labs", and their features.

    Attributes
    ----------
    grouping : Grouping
        One entry for each procedure code, or for each lab name and direction.
    """

    def __init__(self, records: Records, table: str) -> None:
        self._rows = records.deferred_tables.load_table(table).events[table]
        self._is_labs, self._has_dates = table == "labs", records.has_dates
        entries = _list_lab_entries(records) if self._is_labs else _list_procedure_entries(records)
        self.grouping = Grouping.from_entries([None] * len(entries), entries)
        if self._is_labs and self._rows.num_rows:
            _warn_if_unclassified(self._rows)

    def create_views(self, connection: duckdb.DuckDBPyConnection) -> None:
        """Create the views `window_rows` and `past_source_rows` for the members of `connection`.

        `connection` comes from an `ObservationWindow`. The first view has every row of the window,
        and the second those that may become features. Both have the columns patient_index, day,
        visit and group_index, which refers to the axis of `grouping`.
        """
        patients = connection.execute("SELECT patient FROM members").fetchnumpy()["patient"]
        rows = self._rows.read_patients(patients)
        entry_indices = _find_lab_entries(rows) if self._is_labs else rows["code"].to_numpy()
        group_indices = np.append(self.grouping.group_indices, -1)[entry_indices]
        events = rows.select(["patient", "day", "visit"])
        connection.register("source_rows", events.append_column("group_index", [group_indices]))
        _create_window_views(connection, self._has_dates)


def _create_window_views(connection: duckdb.DuckDBPyConnection, has_dates: bool) -> None:
    # A test or procedure on the day or at the visit of a hidden code may have led to that code.
    # Undated rows all have one day, and dropping those of the cases alone would reveal the label.
    connection.execute(
        f"""CREATE OR REPLACE TEMP TABLE hidden_events AS
        SELECT DISTINCT patient, day, visit
        FROM coded_events SEMI JOIN hidden_codes USING (code) SEMI JOIN members USING (patient);

        CREATE OR REPLACE TEMP TABLE hidden_days AS
        FROM (
            SELECT patient, day FROM hidden_events
            UNION SELECT patient, day FROM source_rows
            SEMI JOIN hidden_events USING (patient, visit)
        ) WHERE {has_dates};

        CREATE OR REPLACE TEMP VIEW window_rows AS
        FROM source_rows JOIN members USING (patient) WHERE day >= start AND day < stop;

        CREATE OR REPLACE TEMP VIEW past_source_rows AS
        FROM (FROM window_rows WHERE group_index >= 0)
        ANTI JOIN hidden_days USING (patient, day) ANTI JOIN hidden_events USING (patient, visit)"""
    )


def _list_procedure_entries(records: Records) -> list[tuple[str, str]]:
    codes = records.procedure_codes
    keys = map(make_code_key, codes["system"], codes["code"], strict=True)
    return list(zip(keys, codes["name"].fillna(codes["code"]), strict=True))


def _list_lab_entries(records: Records) -> list[tuple[str, str]]:
    codes = records.lab_codes
    # A hospital has several codes for one test, such as one for each analyzer.
    names = codes["name"].fillna(codes["code"])
    names = names.groupby(names.str.casefold()).transform("min")
    return [(f"{name}, {direction}",) * 2 for name in names for direction in _DIRECTIONS]


def _find_lab_entries(rows: pa.Table) -> np.ndarray:
    """Return each row's index in `_list_lab_entries`, or -1 if it is not abnormal."""
    directions = pc.index_in(rows["result"], pa.array(_DIRECTIONS)).fill_null(-1).to_numpy()
    # Without a reference range, a flag may say only that the result is abnormal.
    flags = rows["flag"].cast(pa.large_string())
    texts = flags.unique().drop_null()
    abnormal_texts = texts.filter(find_abnormal_flags(texts.to_pandas()))
    is_unknown = pc.equal(rows["result"], "unknown").to_numpy()
    is_flagged = is_unknown & pc.is_in(flags, abnormal_texts).to_numpy()
    directions = np.where(is_flagged, _DIRECTIONS.index("abnormal"), directions)
    return np.where(directions >= 0, rows["code"].to_numpy() * len(_DIRECTIONS) + directions, -1)


def _warn_if_unclassified(labs: EventRows) -> None:
    for rows in labs.iterate_batches():
        is_known = pc.not_equal(rows["result"], "unknown")
        if pc.any(is_known).as_py() or (_find_lab_entries(rows) >= 0).any():
            return
    warnings.warn(
        "No lab result has a reference range or a flag, so none counts as abnormal. Add the "
        "columns low and high, or flag, to the labs.",
        stacklevel=2,
    )
