"""Report how many codes have a system, a name and a group, without any id, value or path."""

from collections import Counter

import pandas as pd
import pyarrow as pa

from phenokin.records.grouping import Grouping
from phenokin.records.io.database import open_connection
from phenokin.records.schema import EncodedTables
from phenokin.records.terminology import codes, icd
from phenokin.records.terminology.drugs import resolve_drug

_CORE_TABLES = ("diagnoses", "medications")


def compute_coverage(
    tables: EncodedTables, diagnosis_grouping: Grouping, drug_grouping: Grouping
) -> pd.DataFrame:
    """Return the table that `Records.coverage` describes."""
    diagnoses = tables.vocabularies["diagnosis"]
    is_standard = diagnoses["system"].isin([*icd.VERSIONS, codes.SNOMED, codes.PREVENTION])
    diagnoses = diagnoses.assign(
        system=diagnoses["system"].where(is_standard, codes.LOCAL),
        grouped=diagnosis_grouping.is_grouped,
    )
    drugs = tables.vocabularies["drug"].assign(
        system="drug", inferred=False, grouped=drug_grouping.is_grouped
    )
    systems = pa.table({"code": diagnoses.index, "system": diagnoses["system"].astype("string")})
    patient_counts = Counter[str]()
    for rows in zip(*(tables.events[name].iterate_batches() for name in _CORE_TABLES), strict=True):
        views = dict(zip(_CORE_TABLES, rows, strict=True))
        with open_connection(systems=systems, **views) as connection:
            counts = connection.execute(
                """SELECT system, count(DISTINCT patient) FROM systems JOIN (
                    SELECT patient, code FROM diagnoses
                    UNION ALL SELECT patient, code FROM medications
                ) USING (code) GROUP BY system
                UNION ALL SELECT 'drug', count(DISTINCT patient) FROM medications"""
            ).fetchall()
        patient_counts.update(dict(counts))
    table = (
        pd.concat([diagnoses, drugs])
        .groupby("system", sort=False)
        .agg(
            codes=("rows", "size"),
            rows=("rows", "sum"),
            named=("name", "count"),
            grouped=("grouped", "sum"),
            inferred=("inferred", "sum"),
        )
    )
    table.insert(2, "patients", table.index.map(dict(patient_counts)))
    return table.astype(int).reset_index()


def compute_deferred_coverage(tables: EncodedTables) -> pd.DataFrame:
    """Return the rows of `Records.coverage` for a deferred table: one, or two for labs."""
    (events,) = tables.events.values()
    ((kind, vocabulary),) = tables.vocabularies.items()
    names = pa.table({"code": vocabulary.index, "is_named": vocabulary["name"].notna()})
    label = "if(result = 'unknown', 'lab, unknown result', 'lab')" if kind == "lab" else f"'{kind}'"
    parts = []
    for rows in events.iterate_batches():
        with open_connection(events=rows) as connection:
            parts.append(
                connection.sql(
                    f"""SELECT {label} AS system, list(DISTINCT code) AS codes, count(*) AS rows,
                        count(DISTINCT patient) AS patients
                    FROM events GROUP BY 1"""
                ).to_arrow_table()
            )
    with open_connection(parts=pa.concat_tables(parts), names=names) as connection:
        return connection.execute(
            """SELECT system, codes, rows, patients, named, 0 AS grouped, 0 AS inferred
            FROM (
                SELECT system, sum(rows)::BIGINT AS rows, sum(patients)::BIGINT AS patients
                FROM parts GROUP BY 1
            ) JOIN (
                SELECT system, count(*) AS codes, count(*) FILTER (is_named) AS named
                FROM (SELECT DISTINCT system, unnest(codes) AS code FROM parts)
                JOIN names USING (code) GROUP BY 1
            ) USING (system) ORDER BY 1"""
        ).df()


def list_coverage_notes(tables: EncodedTables) -> list[str]:
    """Return a sentence for each assumption about the codes."""
    notes = []
    if tables.vocabularies["diagnosis"]["inferred"].any():
        notes.append(
            "Some codes have no stated system and are in the ICD tables, so they are read as "
            "ICD. If they are the site's own, set `read: code_system` to 'local'."
        )
    if (tables.vocabularies["diagnosis"]["system"] == codes.LOCAL).any():
        notes.append(
            "The data does not say what some codes are, so they are kept as local codes. "
            "If they are ICD or SNOMED, set `read: code_system`."
        )
    drugs = tables.vocabularies["drug"]
    if not all(map(resolve_drug, drugs["drug"][drugs["name"].isna()])):
        notes.append("Some drugs are numbers that the data gives no name for.")
    return notes
