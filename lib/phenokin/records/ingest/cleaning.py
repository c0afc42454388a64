"""Read the source tables, drop their unusable rows, and parse dates and patient attributes."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from phenokin.errors import InputError
from phenokin.records.ingest.labels import normalize_labels
from phenokin.records.ingest.row_counts import RowCounts
from phenokin.records.ingest.text_table import TextTable, read_text_table
from phenokin.records.io import date_parsing, size_limits
from phenokin.records.io.header_detection import normalize_name
from phenokin.records.io.table_reader import TableReader
from phenokin.records.schema import TABLE_SPECS, ReadOptions, SourceTables, TableQuery, TableSpec

CARE_SETTINGS = [None, "outpatient", "inpatient", "other"]
OUTPATIENT, INPATIENT, OTHER_SETTING = 1, 2, 3
_CARE_SETTING_PATTERNS = {
    OUTPATIENT: "outp.*|op?|opd|amb(ulatory.*)?|av|office.*|clinic|wellness|urgentcare|virtual",
    INPATIENT: "inp.*|ip?|ipd|imp|hospital|admission|admitted",
}
_SEX_CODES = {"M": "M", "MALE": "M", "MAN": "M", "F": "F", "FEMALE": "F", "WOMAN": "F"}


@dataclass
class EventTable(TextTable):
    """The kept rows of one event table, before its patients and codes are encoded.

    `values` has `clock` and the columns of `spec` but visit_id. `days` has the day of each date.
    """

    spec: TableSpec
    query: TableQuery
    days: np.ndarray

    def describe_column(self, name: str) -> str:
        return f"{self.query.origin}, column {name}"


def read_event_table(
    reader: TableReader,
    source: SourceTables,
    spec: TableSpec,
    options: ReadOptions,
    row_counts: RowCounts,
) -> EventTable:
    """Read the event table that `spec` describes. An absent table is empty, and is not counted."""
    query = source.tables.get(spec.name)
    if query is None:
        query, row_counts = TableQuery.make_empty(["skip"], spec.name), RowCounts()
    name_columns = {column.name_column for column in spec.code_columns}
    name_columns.intersection_update(reader.get_column_names(query))
    expressions = {name: f'"{name}"' for name in (*spec.columns, *sorted(name_columns))}
    visit_expression = expressions.pop("visit_id", "NULL::VARCHAR")
    expressions["date"] = date_parsing.build_date_sql("date")
    expressions["clock"] = date_parsing.build_time_sql("date")
    table = read_text_table(reader, query, spec.columns, expressions, visit_expression)

    required = [name for name in spec.required if source.has_dates or name != "date"]
    kept_count = row_counts.filter_rows(spec.name, table, required)
    if row_counts.rows_read[spec.name] and not kept_count and not spec.is_deferred:
        reasons = ", ".join(
            f"{row_count:,} with {reason!r}"
            for table_name, reason, row_count in row_counts.dropped_rows
            if table_name == spec.name
        )
        raise InputError(f"{query.origin}: every row of {spec.name} is left out, {reasons}.")
    for column in spec.code_columns:
        size_limits.validate_vocabulary_size(
            table.values[column.name].count(), f"{query.origin}, column {column.name}"
        )
    location = f"{query.origin}, column date"
    days = date_parsing.parse_days(table.values["date"], options.date_format, location)
    return EventTable(table.values, table.batches, spec, query, days)


def read_lookup_table(
    reader: TableReader, query: TableQuery | None, table_name: str, row_counts: RowCounts
) -> pd.DataFrame:
    """Read a table that is not an event table as text, without incomplete or duplicate rows."""
    if query is None:
        query, row_counts = TableQuery.make_empty(["skip"], table_name), RowCounts()
    spec = TABLE_SPECS[table_name]
    expressions = {
        name: date_parsing.build_date_sql(name) if name.endswith("_date") else f'"{name}"'
        for name in spec.columns
    }
    table = read_text_table(reader, query, spec.columns, expressions)
    row_counts.filter_rows(table_name, table, spec.required)
    for name in spec.columns:
        if name.endswith("_date") or name == "birth_year":
            row_counts.clear_placeholder_dates(table_name, table, name)
    rows = table.to_frame(spec.columns)
    distinct_rows = rows.drop_duplicates(ignore_index=True)
    row_counts.add_dropped_rows(table_name, "repeats another row", len(rows) - len(distinct_rows))
    return distinct_rows


def encode_care_settings(texts: pd.Series) -> np.ndarray:
    """Return each text's index in `CARE_SETTINGS`."""

    def encode_setting(text: str) -> int:
        for index, pattern in _CARE_SETTING_PATTERNS.items():
            if re.fullmatch(pattern, normalize_name(text)):
                return index
        return OTHER_SETTING

    return np.array([0 if pd.isna(text) else encode_setting(text) for text in texts], np.int8)


def convert_patient_columns(
    patients: pd.DataFrame, origin: str, options: ReadOptions
) -> pd.DataFrame:
    """Convert the patients' columns from text to their types, and drop the empty columns."""
    duplicate_ids = patients["patient_id"][patients["patient_id"].duplicated()]
    if len(duplicate_ids):
        raise InputError(
            f"{origin} has rows that disagree for patient {duplicate_ids.min()!r}. "
            "Keep one row for each patient."
        )
    births = patients["birth_year"]
    years = births.str.replace(r"^(\d)[,. ](\d{3})$", r"\1\2", regex=True).str.extract(
        r"(?:^|\D)((?:1[89]|2[0-2])\d\d)(?:\D|$)", expand=False
    )
    if len(invalid := births[births.notna() & years.isna()]):
        raise InputError(
            f"{origin}, column birth_year: {invalid.min()!r} is not a year such as 1954."
        )
    sexes = patients["sex"].str.upper()
    converted = patients.assign(
        sex=sexes.map(_SEX_CODES).astype(sexes.dtype).fillna(sexes),
        birth_year=years.astype(float).astype("Int64"),
        label=normalize_labels(patients["label"].str.replace(r"^(-?\d+)[.,]0$", r"\1", regex=True)),
        **{
            name: date_parsing.to_dates(_parse_day_column(patients[name], origin, options))
            for name in ("index_date", "death_date")
        },
    )
    return converted[
        [name for name in converted if name == "patient_id" or converted[name].notna().any()]
    ]


def parse_periods(periods: pd.DataFrame, origin: str, options: ReadOptions) -> pd.DataFrame:
    """Return each observation period's start and end day. An open end is `MISSING_DAY`."""
    # One format serves both columns, so either can determine the order of day and month.
    texts = pd.concat([periods["start_date"], periods["end_date"]]).rename("start_date or end_date")
    starts, ends = np.split(_parse_day_column(texts, origin, options), 2)
    if len(inverted := periods[(ends < starts) & (ends != date_parsing.MISSING_DAY)]):
        row = inverted.iloc[0]
        raise InputError(
            f"{origin}: patient {row['patient_id']!r} has an end_date, {row['end_date']!r}, "
            f"before its start_date, {row['start_date']!r}."
        )
    return pd.DataFrame({"start": starts, "end": ends})


def _parse_day_column(column: pd.Series, origin: str, options: ReadOptions) -> np.ndarray:
    indices, texts = pd.factorize(column, use_na_sentinel=False)
    location = f"{origin}, column {column.name}"
    return date_parsing.parse_days(pd.Series(texts), options.date_format, location)[indices]
