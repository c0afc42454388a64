"""MEDS: one stream of events, each a subject, a time and a code."""

from dataclasses import replace
from functools import partial

import pandas as pd

from phenokin.errors import InputError
from phenokin.records.io.table_directory import TableDirectory
from phenokin.records.io.table_reader import READ_ERRORS, TableReader, make_read_error
from phenokin.records.layouts.base import select_lab_value
from phenokin.records.layouts.meds.event_codes import ParsedCode, parse_event_code
from phenokin.records.schema import SourceTables, TableQuery

_VISIT_COLUMNS = ("hadm_id", "visit_id", "visit_occurrence_id", "encounter_id")
_TABLE_SQL = """coalesce("table", table_name, '')"""
_CODE_COLUMNS = ["code", "source_table", "row_count", "name", *ParsedCode._fields]
_DEFERRED_KINDS = {"procedures": "procedure", "labs": "lab"}


def recognises(directory: TableDirectory) -> bool:
    return any((directory.path / "data").rglob("*.parquet"))


def _read_code_metadata(reader: TableReader, directory: TableDirectory) -> pd.DataFrame:
    path = directory.path / "metadata" / "codes.parquet"
    try:
        metadata = pd.read_parquet(path) if path.exists() else pd.DataFrame()
    except READ_ERRORS as error:
        raise make_read_error(path, error) from None
    used_columns = ["code", "description", "parent_codes"]
    if path.exists():
        reader.usage.add(path, metadata.columns, used_columns)
    metadata = metadata.reindex(columns=used_columns)
    return metadata.sort_values("description").drop_duplicates("code").set_index("code")


def _open_events(reader: TableReader, directory: TableDirectory, columns: str = "") -> TableQuery:
    optional = f"{' '.join(_VISIT_COLUMNS)} table table_name {columns}"
    return reader.open_table(directory.path / "data", "subject_id time code", optional)


def _parse_codes(
    reader: TableReader, directory: TableDirectory, stream: TableQuery
) -> pd.DataFrame:
    """Return `_CODE_COLUMNS` for each distinct code and table. An unused one has no kind."""
    rows = reader.fetch_rows(
        f"SELECT code, {_TABLE_SQL}, count(*) FROM {stream} GROUP BY ALL", stream.origin
    )
    metadata = _read_code_metadata(reader, directory)
    names, parent_lists = (metadata[name].dropna().to_dict() for name in metadata)
    has_orders = any(code.upper().startswith("MEDICATION//START//") for code, *_ in rows if code)
    parsed_rows = []
    for code, table, row_count in rows:
        parents = list(filter(None, parent_lists.get(code, [])))
        parsed = parse_event_code(code, table, parents, has_orders) if code else None
        name = names.get(code)
        if parsed and parsed.kind == "drug":
            name = name or next(filter(None, map(names.get, parents)), None)
        parsed_rows.append((code, table, row_count, name, *(parsed or ParsedCode(""))))
    return pd.DataFrame(parsed_rows, columns=_CODE_COLUMNS)


def _join_codes(reader: TableReader, stream: TableQuery, parsed_codes: pd.DataFrame) -> str:
    """Return a FROM clause of the events (alias `event`) that have one of `parsed_codes`."""
    codes = reader.open_table(parsed_codes.astype("string"), " ".join(_CODE_COLUMNS))
    return f"""FROM {stream} AS event JOIN {codes} AS parsed
        ON event.code = parsed.code AND {_TABLE_SQL} = coalesce(source_table, '')"""


def _open_deferred_table(
    reader: TableReader, directory: TableDirectory, parsed_codes: pd.DataFrame
) -> TableQuery:
    stream = _open_events(reader, directory, "numeric_value text_value unit range_low range_high")
    sql = f"""SELECT subject_id AS patient_id, time AS date, parsed.value AS code, system, name,
            skip, coalesce({", ".join(_VISIT_COLUMNS)}) AS visit_id,
            {select_lab_value("numeric_value", "text_value")} AS value,
            coalesce(event.unit, parsed.unit) AS unit, range_low AS low, range_high AS high
        {_join_codes(reader, stream, parsed_codes)}"""
    return TableQuery(sql, stream.origin)


def extract(reader: TableReader, directory: TableDirectory) -> SourceTables:
    stream = _open_events(reader, directory)
    parsed_codes = _parse_codes(reader, directory, stream)
    kinds = parsed_codes["kind"]
    if not kinds.isin(["diagnosis", "drug"]).any():
        raise InputError(
            f"{stream.origin} has no code that names a diagnosis or a drug, such as "
            "'DIAGNOSIS//ICD//10//I509', 'ICD10CM/I50.9' or 'MEDICATION//START//Aspirin'."
        )
    core_codes = parsed_codes[~kinds.isin(["", *_DEFERRED_KINDS.values()])]
    events = reader.materialize_table(
        replace(
            stream,
            sql=f"""SELECT subject_id AS patient_id, time AS date, kind, value, system, name, skip,
                coalesce({", ".join(_VISIT_COLUMNS)}) AS visit_id
            {_join_codes(reader, stream, core_codes)}""",
        )
    )
    stays = f"""(SELECT patient_id, visit_id AS stay_id,
            min(date) AS admitted, max(date) AS discharged
        FROM {events} WHERE kind = 'stay' AND visit_id IS NOT NULL GROUP BY patient_id, visit_id
        QUALIFY stay_id = min(stay_id) OVER (PARTITION BY patient_id, admitted))"""
    queries = {
        "diagnoses": f"""SELECT event.patient_id, date, value AS code, system, name, skip,
                visit_id,
                CASE WHEN stay_id IS NOT NULL THEN 'inpatient' END AS setting
            FROM {events} AS event
            LEFT JOIN {stays} AS stay
                ON event.patient_id = stay.patient_id AND visit_id = stay_id
            WHERE kind = 'diagnosis'""",
        # An order with no visit id belongs to the stay in whose days it falls.
        "medications": f"""SELECT event.patient_id, date, value AS drug, name AS drug_name,
                skip,
                coalesce(visit_id, CASE WHEN left(date, 10) <= discharged THEN stay_id END)
                    AS visit_id
            FROM (FROM {events} WHERE kind = 'drug') AS event ASOF LEFT JOIN {stays} AS stay
                ON event.patient_id = stay.patient_id AND date >= admitted""",
        "patients": f"""SELECT patient_id, min(value) FILTER (kind = 'sex') AS sex,
                min(date) FILTER (kind = 'birth') AS birth_year,
                min(date) FILTER (kind = 'death') AS death_date
            FROM {events} WHERE kind IN ('sex', 'birth', 'death') GROUP BY patient_id""",
    }
    is_unused = ~kinds.isin(["diagnosis", "drug", *_DEFERRED_KINDS.values()])
    unused_row_count = int(parsed_codes["row_count"][is_unused].sum())
    return SourceTables(
        "MEDS",
        {name: TableQuery(sql, stream.origin) for name, sql in queries.items()},
        infer_icd=False,
        drug_grouping="class",
        unused_tables={
            "other events": ("not a diagnosis, drug, procedure or lab", unused_row_count)
        },
        deferred_tables={
            name: partial(_open_deferred_table, reader, directory, parsed_codes[kinds == kind])
            for name, kind in _DEFERRED_KINDS.items()
            if (kinds == kind).any()
        },
    )
