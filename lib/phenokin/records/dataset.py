"""Records: the plain tables, whatever layout they came from."""

from functools import cached_property
from os import PathLike
from typing import Any

import pandas as pd

from phenokin.records import coverage, grouping
from phenokin.records.deferred_tables import DeferredTables, SourceOpener
from phenokin.records.ingest.group_tables import load_groups
from phenokin.records.ingest.table_encoding import decode_events, encode_tables
from phenokin.records.io.table_reader import TableReader
from phenokin.records.layouts import plain
from phenokin.records.schema import (
    TABLE_SPECS,
    CodeSystem,
    ColumnMapping,
    EncodedTables,
    IdZeros,
    NumericCodes,
    ReadOptions,
    SourceTables,
)

type TableLike = pd.DataFrame | str | PathLike


class Records:
    """Health records in the plain layout, from DataFrames or files. `read` also returns them.

    Rows are stored as integers, and decoded to DataFrames on first access. Editing those frames
    does not change the records.

    Parameters
    ----------
    diagnoses : DataFrame or path, optional
        Columns patient_id, date, code, and optionally system, visit_id, setting.
    medications : DataFrame or path, optional
        Columns patient_id, date, drug, and optionally diagnosis, system, visit_id.
        One of these two tables is enough.
    patients : DataFrame or path, optional
        Column patient_id, and optionally sex, birth_year, clinic, label, index_date, death_date.
        Other columns are kept.
    code_names : DataFrame or path, optional
        Columns code, name, and optionally system and kind (diagnosis, drug, procedure or lab).
    groups : DataFrame or path, optional
        Columns kind (diagnosis or drug), code, group, and optionally system.
    procedures : DataFrame or path, optional
        Columns patient_id, date, code, and optionally system, visit_id.
    labs : DataFrame or path, optional
        Columns patient_id, date, code, and optionally system, value, unit, low, high, flag,
        visit_id.
    observation_periods : DataFrame or path, optional
        Columns patient_id, start_date, end_date. An empty end_date means still observed.
    columns, date_format, code_system, numeric_codes, id_zeros
        As in `read`.

    Attributes
    ----------
    patients : DataFrame
        One row for each patient, in the order of a tensor without a cohort. A patient who is only
        in procedures or labs is left out.
    codes : DataFrame
        Each distinct diagnosis code: system, code, rows, inferred, key (on an axis), name.
    drugs : DataFrame
        Each distinct drug: drug, rows, name.
    layout : str
        The name of the layout that was read.
    has_dates : bool
        False for a survey, which has no windows or visits.

    Examples
    --------
    >>> diagnoses = pd.DataFrame(
    ...     {"patient_id": "007", "date": ["2020-01-15", "2020-03-01", None],
    ...      "code": ["428.0", " 4280 ", "I10"]}
    ... )
    >>> records = Records(diagnoses=diagnoses)
    >>> records.diagnoses
      patient_id       date  code system
    0        007 2020-01-15  4280   icd9
    1        007 2020-03-01  4280   icd9
    >>> records.left_out
           table   reason  rows
    0  diagnoses  no date     1
    """

    def __init__(
        self,
        diagnoses: TableLike | None = None,
        medications: TableLike | None = None,
        patients: TableLike | None = None,
        code_names: TableLike | None = None,
        groups: TableLike | None = None,
        *,
        procedures: TableLike | None = None,
        labs: TableLike | None = None,
        observation_periods: TableLike | None = None,
        columns: ColumnMapping | None = None,
        date_format: str | None = None,
        code_system: CodeSystem | None = None,
        numeric_codes: NumericCodes = "refuse",
        id_zeros: IdZeros = "refuse",
    ) -> None:
        options = ReadOptions(date_format, code_system, numeric_codes, id_zeros)
        arguments = {
            "diagnoses": diagnoses,
            "medications": medications,
            "procedures": procedures,
            "labs": labs,
            "patients": patients,
            "code_names": code_names,
            "groups": groups,
            "observation_periods": observation_periods,
        }
        sources = {name: table for name, table in arguments.items() if table is not None}
        with TableReader() as reader:
            self._load_tables(reader, plain.open_sources(reader, sources, columns), options)

    @classmethod
    def from_source_tables(
        cls,
        reader: TableReader,
        source: SourceTables,
        options: ReadOptions,
        reopen: SourceOpener | None = None,
    ) -> Records:
        """Create records from the result of a layout's `extract`.

        With `reopen`, procedures and labs are read from it on their first use.
        """
        records = cls.__new__(cls)
        records._load_tables(reader, source, options, reopen)
        return records

    def _load_tables(
        self,
        reader: TableReader,
        source: SourceTables,
        options: ReadOptions,
        reopen: SourceOpener | None = None,
    ) -> None:
        self.tables = tables = encode_tables(reader, source, options)
        self.layout, self.has_dates = source.layout, source.has_dates
        self.label_codes = source.label_codes
        self.patient_ids, self.patients = tables.patient_ids, tables.patients
        self.codes, self.drugs = tables.vocabularies["diagnosis"], tables.vocabularies["drug"]
        self.diagnosis_rows = tables.events["diagnoses"]
        self.order_rows = tables.events["medications"]
        self.period_rows = tables.observation_periods
        self.code_ancestors = tables.code_ancestors
        self.deferred_tables = DeferredTables(reader, source, tables, options, reopen)
        if reopen is None:
            self.unused = reader.usage.list_unused()

    @property
    def n_patients(self) -> int:
        return len(self.patient_ids)

    @property
    def n_diagnoses(self) -> int:
        return self.diagnosis_rows.num_rows

    @property
    def n_medications(self) -> int:
        return self.order_rows.num_rows

    @cached_property
    def diagnoses(self) -> pd.DataFrame:
        """The diagnoses by patient and date: patient_id, date, code, system, visit_id, setting."""
        return decode_events(self.tables, "diagnoses")

    @cached_property
    def medications(self) -> pd.DataFrame:
        """The orders by patient and date: patient_id, date, drug, diagnosis, system, visit_id."""
        return decode_events(self.tables, "medications")

    @cached_property
    def procedures(self) -> pd.DataFrame:
        """The procedures by patient and date: patient_id, date, code, system, visit_id."""
        return decode_events(self.deferred_tables.load_table("procedures"), "procedures")

    @cached_property
    def labs(self) -> pd.DataFrame:
        """The lab results by patient and date, in the columns of the plain table and two more.

        `result` is low, normal, high or unknown. `value` is a float, and `value_text` holds any
        value that is not an exact number, such as `<5`.
        """
        return decode_events(self.deferred_tables.load_table("labs"), "labs")

    @property
    def procedure_codes(self) -> pd.DataFrame:
        """Each distinct procedure code: system, code, rows, name."""
        return self.deferred_tables.load_table("procedures").vocabularies["procedure"]

    @property
    def lab_codes(self) -> pd.DataFrame:
        """Each distinct lab code: system, code, rows, name."""
        return self.deferred_tables.load_table("labs").vocabularies["lab"]

    @property
    def left_out(self) -> pd.DataFrame:
        """The rows that were not kept: table, reason, rows."""
        frames = [tables.dropped_rows for tables in self._load_all_tables()]
        return pd.concat(frames, ignore_index=True)

    @cached_property
    def unused(self) -> pd.DataFrame:
        """What was not read: file, sheet, column. With no column, the whole file or sheet."""
        return self.deferred_tables.list_unused()

    def _load_all_tables(self) -> list[EncodedTables]:
        return [self.tables, *self.deferred_tables.load_readable_tables().values()]

    def summary(self) -> pd.DataFrame:
        """Return each table's rows_read and rows_kept; `left_out` accounts for the difference."""
        dropped_counts = self.left_out.groupby("table")["rows"].sum()
        rows = [
            (name, row_count, row_count - dropped_counts.get(name, 0))
            for tables in self._load_all_tables()
            for name, row_count in tables.rows_read.items()
        ]
        return pd.DataFrame(rows, columns=["table", "rows_read", "rows_kept"])

    def coverage(self, group_diagnoses: Any = "auto", group_drugs: Any = "auto") -> pd.DataFrame:
        """Count the codes, rows and patients of each code system, and of the drugs.

        `named` and `grouped` count the codes with a name and with a group, under the groupings
        given as in `count_tensor`. `inferred` counts those whose ICD version was inferred from
        the code itself. Systems other than ICD and SNOMED are counted together, as local.
        Procedures and labs follow, with the labs whose result is unknown in a row of their own.
        """
        core_rows = coverage.compute_coverage(
            self.tables,
            self.build_diagnosis_grouping(group_diagnoses, "group_diagnoses"),
            self.build_drug_grouping(group_drugs, "group_drugs"),
        )
        deferred = self.deferred_tables.load_readable_tables().values()
        deferred_rows = map(coverage.compute_deferred_coverage, deferred)
        return pd.concat([core_rows, *deferred_rows], ignore_index=True)

    @property
    def notes(self) -> list[str]:
        """What was assumed or is unknown about the codes, in sentences with no patient data."""
        readable = self.deferred_tables.load_readable_tables()
        return coverage.list_coverage_notes(self.tables) + [
            f"The table of {name} cannot be read. `records.{name}` gives the reason."
            for name in self.deferred_tables.names
            if name not in readable
        ]

    def build_diagnosis_grouping(self, value: object, parameter_name: str) -> grouping.Grouping:
        """Group `codes` by a `group_diagnoses` value, which errors call `parameter_name`."""
        return grouping.group_codes(self.tables, load_groups(value, "diagnosis", parameter_name))

    def build_drug_grouping(self, value: object, parameter_name: str) -> grouping.Grouping:
        """Group `drugs` by a `group_drugs` value, which errors call `parameter_name`."""
        return grouping.group_drugs(self.tables, load_groups(value, "drug", parameter_name))

    def __getstate__(self) -> dict[str, Any]:
        # The decoded event tables are cached under their own names, and can be decoded again.
        cached_names = {name for name, spec in TABLE_SPECS.items() if spec.code_columns}
        return {name: value for name, value in vars(self).items() if name not in cached_names}

    def __repr__(self) -> str:
        deferred_names = "".join(f", {name}" for name in self.deferred_tables.names)
        return (
            f"<Records ({self.layout}): {self.n_patients:,} patients, "
            f"{self.n_diagnoses:,} diagnoses, {self.n_medications:,} medications{deferred_names}>"
        )
