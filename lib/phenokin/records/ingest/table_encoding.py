"""Encode a layout's tables as integers, and decode an event table to a DataFrame."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from phenokin.errors import InputError
from phenokin.records.event_rows import EventRows, assign_patient_batches
from phenokin.records.ingest import cleaning, labs, vocabulary
from phenokin.records.ingest.code_lists import split_code_lists
from phenokin.records.ingest.code_names import normalize_kinds
from phenokin.records.ingest.group_tables import read_group_table
from phenokin.records.ingest.patient_attributes import read_extra_columns
from phenokin.records.ingest.patient_ids import encode_patient_ids
from phenokin.records.ingest.row_counts import RowCounts
from phenokin.records.ingest.text_table import VISIT_COLUMN, map_values_to_rows
from phenokin.records.ingest.visit_ids import clear_placeholder_visits
from phenokin.records.io import date_parsing
from phenokin.records.io.table_reader import TableReader
from phenokin.records.schema import (
    TABLE_SPECS,
    EncodedTables,
    ReadOptions,
    SourceTables,
    TableSpec,
    list_event_specs,
)
from phenokin.records.terminology import codes, icd

_COMMON_EVENT_COLUMNS = ("patient_id", "date", "visit_id", "system")


def encode_tables(reader: TableReader, source: SourceTables, options: ReadOptions) -> EncodedTables:
    """Run the queries of `source`, clean their rows, and index their patients and codes."""
    row_counts, queries = RowCounts(), source.tables
    origins = {name: queries[name].origin if name in queries else name for name in TABLE_SPECS}

    def read_lookup(name: str) -> pd.DataFrame:
        return cleaning.read_lookup_table(reader, queries.get(name), name, row_counts)

    events = [
        cleaning.read_event_table(reader, source, spec, options, row_counts)
        for spec in list_event_specs()
    ]
    if not any(row_counts.rows_read.values()):
        empty_origins = " and ".join(origins[name] for name in row_counts.rows_read)
        raise InputError(f"{empty_origins}: there is no row below the header.")
    for table in events:
        split_code_lists(table, options, source.infer_icd)
    clear_placeholder_visits(events)
    patients = read_lookup("patients")
    code_names = read_lookup("code_names")
    groups = read_group_table(reader, queries.get("groups"), options, row_counts)
    periods = read_lookup("observation_periods")
    for name, (reason, row_count) in source.unused_tables.items():
        row_counts.rows_read[name] = row_count
        row_counts.add_dropped_rows(name, reason, row_count)

    patient_ids, (*event_patients, listed_patients, period_patients) = encode_patient_ids(
        [
            *((table.query.origin, table.values["patient_id"]) for table in events),
            (origins["patients"], patients["patient_id"]),
            (origins["observation_periods"], periods["patient_id"]),
        ],
        options.id_zeros,
    )
    period_days = None
    if len(periods):  # An empty table, as OMOP exports often have, says nothing about observation.
        period_days = cleaning.parse_periods(periods, origins["observation_periods"], options)
        period_days["patient"] = period_patients
    indices_by_id = pd.Series(listed_patients, patients["patient_id"])
    extra_columns = read_extra_columns(reader, queries.get("patients"), indices_by_id)
    patients = patients.assign(patient_id=patient_ids[listed_patients])
    patients = cleaning.convert_patient_columns(patients, origins["patients"], options)
    patients = (
        patients.set_axis(listed_patients).join(extra_columns).reindex(range(len(patient_ids)))
    )

    vocabularies, code_indices = vocabulary.encode_vocabularies(
        events, code_names, options, source.infer_icd
    )
    patient_row_counts = np.zeros(len(patient_ids), np.int64)
    for table, patient_indices in zip(events, event_patients, strict=True):
        np.add.at(patient_row_counts, patient_indices, table.count_rows_by_value("patient_id"))
    patient_batches = assign_patient_batches(patient_row_counts)
    return EncodedTables(
        events={
            table.spec.name: EventRows(
                _encode_events(table, patient_indices, code_indices[table.spec.name]),
                patient_batches,
            )
            for table, patient_indices in zip(events, event_patients, strict=True)
        },
        vocabularies=vocabularies,
        patient_ids=patient_ids,
        patient_batches=patient_batches,
        patients=patients.assign(patient_id=patient_ids),
        observation_periods=period_days,
        groups=groups,
        default_groupings={"diagnosis": source.diagnosis_grouping, "drug": source.drug_grouping},
        code_ancestors=vocabulary.index_code_ancestors(
            vocabularies["diagnosis"], source.code_ancestors
        ),
        icd_proxies=vocabulary.index_icd_proxies(vocabularies["diagnosis"], source.icd_proxies),
        rows_read=row_counts.rows_read,
        dropped_rows=_tabulate_dropped_rows(row_counts),
    )


def encode_deferred_table(
    reader: TableReader, source: SourceTables, name: str, core: EncodedTables, options: ReadOptions
) -> EncodedTables:
    """Return `core` with the table `name` in place of its events, vocabularies and row counts.

    The table adds no patient, which would change the rows of every tensor.
    """
    spec, row_counts = TABLE_SPECS[name], RowCounts()
    if name in source.deferred_tables:
        source = replace(source, tables=source.tables | {name: source.deferred_tables[name]()})
    table = cleaning.read_event_table(reader, source, spec, options, row_counts)
    _, (core_indices, table_indices) = encode_patient_ids(
        [
            ("The rest of the records", core.patient_ids.to_series()),
            (table.query.origin, table.values["patient_id"]),
        ],
        options.id_zeros,
    )
    patient_indices = pd.Index(core_indices).get_indexer(table_indices).astype(np.int32)
    is_known = patient_indices >= 0
    if unknown_count := int(table.count_rows_by_value("patient_id")[~is_known].sum()):
        row_counts.add_dropped_rows(name, "patient is in no other table", unknown_count)
        table.filter_rows(lambda batch: map_values_to_rows(batch, "patient_id", is_known))

    query = source.tables.get("code_names")
    code_names = cleaning.read_lookup_table(reader, query, "code_names", RowCounts())
    vocabularies, code_indices = vocabulary.encode_vocabularies(
        [table], _drop_names_of_core_codes(code_names, core), options, infer_icd=False
    )
    batches = _encode_events(table, patient_indices, code_indices[name])
    return replace(
        core,
        events={name: EventRows(batches, core.patient_batches)},
        vocabularies=vocabularies,
        rows_read=row_counts.rows_read,
        dropped_rows=_tabulate_dropped_rows(row_counts),
    )


def _drop_names_of_core_codes(code_names: pd.DataFrame, core: EncodedTables) -> pd.DataFrame:
    """Drop the rows that state no kind, and whose code is a diagnosis or a drug."""
    core_codes = {*core.vocabularies["diagnosis"]["code"], *core.vocabularies["drug"]["drug"]}
    code_names = normalize_kinds(code_names)

    def is_core_code(text: str, system: str) -> bool:
        system = codes.normalize_system_name(system)
        return system in ("", *icd.VERSIONS) and (
            text in core_codes or bool(icd.find_candidate_versions(text))
        )

    rows = code_names[code_names["kind"].isna()]
    is_core = list(map(is_core_code, rows["code"], rows["system"].fillna(""), strict=True))
    return code_names.drop(rows.index[is_core])


def _tabulate_dropped_rows(row_counts: RowCounts) -> pd.DataFrame:
    types = {"table": str, "reason": str, "rows": int}
    return pd.DataFrame(row_counts.dropped_rows, columns=list(types)).astype(types)


def _list_attribute_columns(spec: TableSpec) -> list[str]:
    """Return the columns of an event table other than its patient, date, visit and codes."""
    excluded = {*_COMMON_EVENT_COLUMNS, *(column.name for column in spec.code_columns)}
    return [name for name in spec.columns if name not in excluded]


def _encode_events(
    table: cleaning.EventTable, patient_indices: np.ndarray, code_indices: dict[str, pd.Series]
) -> Iterator[pa.Table]:
    """Yield each batch with the columns that `EncodedTables.events` describes."""
    clocks = date_parsing.parse_times(table.values["clock"])
    encode_labs = labs.build_lab_encoder(table.values) if table.spec.name == "labs" else None
    for batch in table.batches:
        arrays = {
            "patient": map_values_to_rows(batch, "patient_id", patient_indices),
            "day": map_values_to_rows(batch, "date", table.days),
            "clock": map_values_to_rows(batch, "clock", clocks),
            "visit": batch[VISIT_COLUMN],
        }
        for column in table.spec.code_columns:
            arrays[column.encoded_name] = vocabulary.map_rows_to_codes(
                table, batch, column, code_indices[column.name]
            )
        if encode_labs:
            arrays |= encode_labs(batch)
        for name in _list_attribute_columns(table.spec):
            if name == "setting":
                settings = cleaning.encode_care_settings(table.values[name])
                arrays[name] = map_values_to_rows(batch, name, settings)
            elif name not in arrays:
                arrays[name] = pa.array(table.values[name]).take(batch[name])
        yield pa.table(arrays)


def decode_events(tables: EncodedTables, table_name: str) -> pd.DataFrame:
    """Return an event table in the plain layout, sorted by patient and date.

    A visit_id or attribute column that has no value is omitted.
    """
    spec, rows = TABLE_SPECS[table_name], tables.events[table_name].read_patients()
    rows = rows.sort_by([(name, "ascending") for name in rows.column_names])

    def take_values(values: pd.Series | pd.Index, index_column: str) -> Any:
        return values.array.take(rows[index_column].to_numpy(), allow_fill=True)

    columns = {
        "patient_id": take_values(tables.patient_ids, "patient"),
        "date": date_parsing.to_dates(rows["day"].to_numpy()),
    }
    for column in spec.code_columns:
        entries = tables.vocabularies[column.vocabulary]
        columns[column.name] = take_values(entries[column.encoded_name], column.encoded_name)
        if column.has_system:
            columns["system"] = take_values(entries["system"], column.encoded_name)
    if rows["visit"].null_count < len(rows):
        columns["visit_id"] = rows["visit"].to_pandas()
    derived_names = list(labs.DERIVED_COLUMNS) if table_name == "labs" else []
    for name in _list_attribute_columns(spec) + derived_names:
        if name == "setting":
            values = take_values(pd.Series(cleaning.CARE_SETTINGS), name)
        else:
            values = rows[name].to_pandas()
        if pd.notna(values).any() or name == "result":
            columns[name] = values
    names = [*spec.columns, *derived_names]
    return pd.DataFrame({name: columns[name] for name in names if name in columns})
