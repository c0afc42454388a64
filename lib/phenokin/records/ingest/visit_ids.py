"""Clear visit ids that stand for "no visit", which would join a patient's visits into one."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from phenokin.records.ingest.cleaning import EventTable
from phenokin.records.ingest.numeric_codes import validate_not_rounded
from phenokin.records.ingest.text_table import VISIT_COLUMN, map_values_to_rows

_MISSING_PATTERN = r"\W*(null|none|nil|na|n/a|nan|unknown|unk|missing|not ?applicable|#\w+[!?])?\W*"
_SENTINEL_PATTERN = r"0+|-[1789]|-9+|9{3,}"
_ROUNDED_PATTERN = r"-?\d([.,]\d+)?e\+\d+"
_MAX_TYPICAL_STAY_DAYS = 30


def clear_placeholder_visits(tables: list[EventTable]) -> None:
    """Make the placeholder visit ids of `tables` missing, so that those rows go by their date.

    An id such as 0 or 9999 may also be real. It is kept if the id next to it is in use too, and
    its rows are close in time for most patients.
    """
    spans = _merge_spans([_measure_suspect_visits(table) for table in tables])
    placeholders = [
        str(visit)
        for visit, rows in spans.groupby("visit")
        if not _is_real_visit(str(visit), rows, tables)
    ]

    def clear_batch(batch: pa.Table) -> pa.Table:
        visits = batch[VISIT_COLUMN]
        visits = pc.if_else(pc.is_in(visits, pa.array(placeholders)), None, visits)
        return batch.drop_columns(VISIT_COLUMN).append_column(VISIT_COLUMN, visits)

    for table in tables if placeholders else ():
        table.update_batches(clear_batch)


def _measure_suspect_visits(table: EventTable) -> pd.DataFrame:
    """Return the first_day, last_day and row_count of each suspect visit and patient."""
    spans: list[pd.DataFrame] = []
    for batch in table.batches:
        suspects = batch.filter(_find_suspect_rows(batch[VISIT_COLUMN]))
        visits = suspects[VISIT_COLUMN].to_pandas()
        validate_not_rounded(visits.unique().tolist(), table.describe_column("visit_id"))
        days = map_values_to_rows(suspects, "date", table.days)
        rows = {"visit": visits, "patient": suspects["patient_id"].to_numpy().astype(np.int32)}
        rows |= {"first_day": days, "last_day": days, "row_count": 1}
        spans = [_merge_spans([*spans, pd.DataFrame(rows)])]
    return spans[0].assign(patient=table.values["patient_id"].array[spans[0]["patient"].to_numpy()])


def _merge_spans(spans: list[pd.DataFrame]) -> pd.DataFrame:
    rows = pd.concat(spans)
    functions = {"first_day": "min", "last_day": "max", "row_count": "sum"}
    return rows if rows.empty else rows.groupby(["visit", "patient"], as_index=False).agg(functions)


def _find_suspect_rows(visits: pa.ChunkedArray) -> np.ndarray:
    # Most ids are numbers that start with 1 to 8, which a comparison rules out far more quickly.
    is_plain = pc.and_(pc.greater_equal(visits, "1"), pc.less(visits, "9"))
    is_plain = pc.and_(is_plain, pc.ascii_is_decimal(visits))
    is_suspect = ~is_plain.fill_null(True).to_numpy()
    pattern = f"(?i)^({_MISSING_PATTERN}|{_SENTINEL_PATTERN}|{_ROUNDED_PATTERN})$"
    matches = pc.match_substring_regex(visits.filter(is_suspect), pattern).to_numpy()
    is_suspect[np.flatnonzero(is_suspect)] = matches
    return is_suspect


def _is_real_visit(visit: str, rows: pd.DataFrame, tables: list[EventTable]) -> bool:
    if not visit.removeprefix("-").isdecimal():
        return False
    spans = rows["last_day"] - rows["first_day"]
    if 2 * (spans > _MAX_TYPICAL_STAY_DAYS).sum() > (spans > 0).sum():
        return False
    neighbor = ("1" if int(visit) == 0 else str(int(visit) - 1)).zfill(len(visit))
    id_count = 0
    for visits in (batch[VISIT_COLUMN] for table in tables for batch in table.batches):
        if pc.any(pc.equal(visits, neighbor)).as_py():
            return True
        id_count += len(visits) - visits.null_count
    return bool(rows["row_count"].sum() == id_count)
