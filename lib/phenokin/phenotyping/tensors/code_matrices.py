"""Count matrices of patients by the diagnoses, procedures or abnormal lab results of a window."""

from collections.abc import Sequence
from typing import Literal, get_args

import duckdb
import numpy as np

from phenokin._utils.constraints import one_of
from phenokin.errors import InputError
from phenokin.phenotyping.tensors.assembly import TensorAssembler
from phenokin.phenotyping.tensors.count_tensor import COUPLED_MODES, CountTensor
from phenokin.records import EmptyCohortError, Records
from phenokin.records.event_queries import VISIT_KEY_SQL
from phenokin.records.features.observation_window import ObservationWindow
from phenokin.records.features.source_rows import SourceRows
from phenokin.records.features.visit_pairing import build_ignored_codes
from phenokin.records.grouping import Grouping
from phenokin.records.ingest.cleaning import INPATIENT

CoupledTable = Literal["diagnoses", "procedures", "labs"]
_COUPLED_TABLE = one_of(*get_args(CoupledTable))


def validate_coupled_tables(records: Records, coupled: Sequence[str]) -> list[str]:
    """Return the distinct table names in ``coupled``, which ``records`` must have."""
    is_list = isinstance(coupled, list | tuple | set | np.ndarray)
    names = [
        _COUPLED_TABLE.validate("`count_tensor: coupled`", name)
        for name in (coupled if is_list else [coupled])
    ]
    available = [*records.deferred_tables.names, *(["diagnoses"] if records.n_diagnoses else [])]
    if missing := [name for name in names if name not in available]:
        raise InputError(
            f"`count_tensor: coupled` lists {missing[0]!r}, and the records have no such table."
        )
    if "diagnoses" in names and not records.n_medications:
        names = [name for name in names if name != "diagnoses"]  # They are the tensor itself.
    return [name for name in COUPLED_MODES if name in names]


def count_coupled_matrices(
    window: ObservationWindow, tables: Sequence[str], diagnoses: Grouping, keep_routine: bool
) -> dict[str, CountTensor]:
    """Return the count matrix of each of ``tables``, by mode."""
    return {
        COUPLED_MODES[table]: count_diagnoses(window, diagnoses, keep_routine)
        if table == "diagnoses"
        else _count_deferred_table(window, table)
        for table in tables
    }


def count_diagnoses(
    window: ObservationWindow, diagnoses: Grouping, keep_routine: bool
) -> CountTensor:
    """Count the visits of each patient that have each diagnosis group.

    As in pairing, the inpatient codes for status, history and external causes are left out unless
    ``keep_routine``. ``orders_left_out`` counts their rows.
    """
    ignored_codes = build_ignored_codes(window.records, keep_routine)
    is_routine_sql = f"coalesce(setting = {INPATIENT} AND code IN (FROM ignored_codes), false)"
    assembler, routine_count = TensorAssembler(window.patient_ids, {"diagnosis": diagnoses.axis}), 0
    for connection in window.iterate_connections(ignored_codes=ignored_codes):
        [(row_count,)] = connection.execute(
            f"SELECT count(*) FROM past_diagnoses WHERE {is_routine_sql}"
        ).fetchall()
        routine_count += row_count
        connection.execute(
            f"""SELECT patient_index, group_index, count(DISTINCT {VISIT_KEY_SQL})
            FROM past_diagnoses WHERE NOT {is_routine_sql} GROUP BY ALL"""
        )
        _add_fetched_cells(assembler, connection)
    matrix = assembler.build_tensor(
        CountTensor,
        pairing="no medications; each diagnosis once a visit",
        orders_left_out=routine_count,
    )
    if not matrix.nnz:
        raise EmptyCohortError(
            "No diagnosis is in the window, so there is nothing to count. "
            "See `count_tensor: window_days`."
        )
    return matrix


def _count_deferred_table(window: ObservationWindow, table: str) -> CountTensor:
    """Count each procedure, or each abnormal lab result, once a visit.

    Rows without a visit id count once for each run of consecutive days, which stands for a stay.
    """
    rows, left_out_count = SourceRows(window.records, table), 0
    assembler = TensorAssembler(window.patient_ids, {COUPLED_MODES[table]: rows.grouping.axis})
    for connection in window.iterate_connections():
        rows.create_views(connection)
        connection.execute(
            """CREATE TEMP TABLE counted_rows AS
            SELECT patient_index, group_index, visit, if(visit IS NULL, day::BIGINT, NULL) AS day,
                count(*) AS row_count
            FROM past_source_rows GROUP BY ALL"""
        )
        [(row_count,)] = connection.execute(
            """SELECT (SELECT count(*) FROM window_rows) - coalesce(sum(row_count), 0)
            FROM counted_rows"""
        ).fetchall()
        left_out_count += int(row_count)
        connection.execute(
            """SELECT patient_index, group_index, count(*)
            FROM counted_rows ANTI JOIN (
                SELECT patient_index, group_index, day + 1 AS day FROM counted_rows
            ) USING (patient_index, group_index, day) GROUP BY ALL"""
        )
        _add_fetched_cells(assembler, connection)
    return assembler.build_tensor(CountTensor, orders_left_out=left_out_count)


def _add_fetched_cells(assembler: TensorAssembler, connection: duckdb.DuckDBPyConnection) -> None:
    """Add the result of the last query, whose columns are the patient, the code and the count."""
    patients, codes, counts = connection.fetchnumpy().values()
    assembler.add_cells(patients, [codes], counts)
