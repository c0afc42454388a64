"""From records to timelines, in their own vocabulary or in that of a fitted index."""

import numpy as np
import pandas as pd
import pyarrow as pa

from phenokin.records import Cohort, Records
from phenokin.records.code_encodings import convert_codes, validate_diagnosis_encoding
from phenokin.records.cohorts.observation_periods import find_ages
from phenokin.records.event_queries import VISIT_KEY_SQL
from phenokin.records.features.observation_window import build_observation_window
from phenokin.records.features.source_rows import SourceRows
from phenokin.records.grouping import DiagnosisGrouping, DrugGrouping
from phenokin.records.io.date_parsing import MISSING_DAY
from phenokin.similarity.index.timelines import NOMINAL_DAY, Timelines
from phenokin.similarity.validation import warn_of_ignored_codes

_KINDS = {"procedures": "procedure", "labs": "lab"}


def build_timelines(
    records: Records,
    cohort: Cohort | None,
    *,
    group_diagnoses: DiagnosisGrouping,
    group_drugs: DrugGrouping,
) -> Timelines:
    """Return the diagnoses, drugs, procedures and abnormal labs in each member's window."""
    diagnoses = records.build_diagnosis_grouping(group_diagnoses, "PatientIndex: group_diagnoses")
    drugs = records.build_drug_grouping(group_drugs, "PatientIndex: group_drugs")
    window = build_observation_window(
        records, cohort, None, diagnoses.group_indices, "PatientIndex"
    )
    patient_ids = window.patient_ids
    axes: dict[str, pd.Series] = {}
    with window.connect() as connection:
        connection.execute("CREATE TEMP TABLE events (patient_index INT, code INT, day INT)")

        def insert_events(kind: str, axis: pd.Series, rows_sql: str) -> None:
            connection.execute(
                f"""INSERT INTO events
                SELECT patient_index, group_index + {sum(map(len, axes.values()))}, day FROM (
                    SELECT DISTINCT patient_index, group_index, day, {VISIT_KEY_SQL} FROM {rows_sql}
                )"""
            )
            axes[kind] = axis

        insert_events("diagnosis", diagnoses.axis, "past_diagnoses")
        drug_groups = {"drug": np.arange(len(records.drugs)), "group_index": drugs.group_indices}
        connection.register("drug_groups", pa.table(drug_groups))
        orders_sql = "(SELECT patient_index, day, visit, drug FROM past_orders)"
        insert_events("medication", drugs.axis, f"{orders_sql} JOIN drug_groups USING (drug)")
        for table in records.deferred_tables.names:
            source_rows = SourceRows(records, table)
            source_rows.create_views(connection)
            insert_events(_KINDS[table], source_rows.grouping.axis, "past_source_rows")
        events = connection.execute("FROM events ORDER BY ALL").fetchnumpy()
        members = connection.execute(
            "SELECT patient, stop FROM members ORDER BY patient_index"
        ).fetchnumpy()

    vocabulary = pd.concat(axes, names=["kind", "code"]).rename("name").reset_index().astype(str)
    sexes = records.patients.get("sex", pd.Series(np.nan, records.patients.index))
    timelines = Timelines(
        codes=events["code"],
        days=events["day"] if records.has_dates else np.full_like(events["day"], NOMINAL_DAY),
        event_starts=np.searchsorted(events["patient_index"], np.arange(len(patient_ids) + 1)),
        vocabulary=vocabulary,
        patient_ids=pd.Index(patient_ids.astype(str), name="patient_id"),
        stop_days=np.where(members["stop"] < 2**31, members["stop"], MISSING_DAY).astype(np.int32),
        birth_years=np.empty(0),
        sexes=sexes.map({"F": 1, "M": 0}).to_numpy(np.float32)[members["patient"]],
        has_dates=bool(records.has_dates),
    )
    # An age that the patients table states is taken as that on the first day of the record.
    first_days = timelines.day_range[0]
    first_years = first_days.astype("datetime64[D]").astype("datetime64[Y]").astype(int) + 1970
    ages = find_ages(records, members["patient"], first_days)
    timelines.birth_years = (first_years - ages).astype(np.float32)
    return timelines


def align_timelines(timelines: Timelines, vocabulary: pd.DataFrame) -> Timelines:
    """Return `timelines` in `vocabulary`. Reject other encodings; warn if many events drop."""
    kinds, codes = timelines.vocabulary["kind"], timelines.vocabulary["code"].copy()
    is_diagnosis = (kinds == "diagnosis").to_numpy()
    known_diagnoses = pd.Index(vocabulary["code"][vocabulary["kind"] == "diagnosis"])
    diagnoses = convert_codes(pd.Index(codes[is_diagnosis]), known_diagnoses)
    codes[is_diagnosis] = diagnoses.to_numpy(object)
    known_keys = pd.MultiIndex.from_frame(vocabulary[["kind", "code"]])
    code_indices = known_keys.get_indexer(pd.MultiIndex.from_arrays([kinds, codes]))
    if len(known_diagnoses):
        counts = np.bincount(timelines.codes, minlength=len(codes))[is_diagnosis]
        is_unknown = code_indices[is_diagnosis] < 0
        validate_diagnosis_encoding(diagnoses, counts, is_unknown, known_diagnoses)
    aligned = timelines.recode(vocabulary, code_indices)
    warn_of_ignored_codes(np.diff(timelines.event_starts), np.diff(aligned.event_starts))
    return aligned
