"""The plain tables: their columns, the options for reading them, and the forms that they take.

A layout maps files to `SourceTables`, and `ingest` turns those into `EncodedTables`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np
import pandas as pd

from phenokin._utils.constraints import TEXT, one_of, validate_arguments
from phenokin.records.event_rows import EventRows

CodeSystem = Literal["icd", "icd9", "icd10", "snomed", "local"]
NumericCodes = Literal["refuse", "restore", "keep"]
IdZeros = Literal["refuse", "ignore", "keep"]
ColumnMapping = dict[str, str | dict[str, str]]
MAX_OPTION_VALUE = 10**6  # of days, years or visits; dates stay within 32 bits


@dataclass(frozen=True)
class CodeColumn:
    """A column of an event table whose values are stored as indices into a vocabulary.

    Attributes
    ----------
    name : str
        The column in the plain table.
    vocabulary : str
        A key of `EncodedTables.vocabularies`. Columns with the same key share their indices.
    encoded_name : str
        The column of indices in the encoded table, and the column of values in the vocabulary.
    name_column : str
        A column that a layout may add, with each code's display name.
    has_system : bool
        Whether the table's `system` column applies to this one.
    """

    name: str
    vocabulary: str
    encoded_name: str = "code"
    name_column: str = "name"
    has_system: bool = True


@dataclass(frozen=True)
class TableSpec:
    """The columns of one plain table.

    Attributes
    ----------
    name : str
    required : tuple of str
        Columns that must exist. A row with no value in one is dropped and counted.
    optional : tuple of str
        Columns that may be absent.
    nullable : tuple of str
        Columns that must exist, but whose cells may be empty.
    code_columns : tuple of CodeColumn
        A table with code columns is an event table, and has patient_id and date.
    is_deferred : bool
        Whether `read` leaves the table until its first use. No cohort or tensor depends on it.
    """

    name: str
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    nullable: tuple[str, ...] = ()
    code_columns: tuple[CodeColumn, ...] = ()
    is_deferred: bool = False

    @property
    def columns(self) -> tuple[str, ...]:
        return self.required + self.nullable + self.optional


TABLE_SPECS = {
    spec.name: spec
    for spec in (
        TableSpec(
            "diagnoses",
            required=("patient_id", "date", "code"),
            optional=("system", "visit_id", "setting"),
            code_columns=(CodeColumn("code", "diagnosis"),),
        ),
        TableSpec(
            "medications",
            required=("patient_id", "date", "drug"),
            optional=("diagnosis", "system", "visit_id"),
            code_columns=(
                CodeColumn("diagnosis", "diagnosis"),
                CodeColumn("drug", "drug", "drug", name_column="drug_name", has_system=False),
            ),
        ),
        TableSpec(
            "procedures",
            required=("patient_id", "date", "code"),
            optional=("system", "visit_id"),
            code_columns=(CodeColumn("code", "procedure"),),
            is_deferred=True,
        ),
        TableSpec(
            "labs",
            required=("patient_id", "date", "code"),
            optional=("system", "value", "unit", "low", "high", "flag", "visit_id"),
            code_columns=(CodeColumn("code", "lab"),),
            is_deferred=True,
        ),
        TableSpec(
            "patients",
            required=("patient_id",),
            optional=("sex", "birth_year", "clinic", "label", "index_date", "death_date"),
        ),
        TableSpec("observation_periods", ("patient_id", "start_date"), nullable=("end_date",)),
        TableSpec("code_names", required=("code", "name"), optional=("system", "kind")),
        TableSpec("groups", required=("kind", "code", "group"), optional=("system",)),
    )
}


def list_event_specs() -> list[TableSpec]:
    """Return the event tables that `read` encodes at once."""
    return [spec for spec in TABLE_SPECS.values() if spec.code_columns and not spec.is_deferred]


_READ_OPTION_CONSTRAINTS = {
    "date_format": TEXT | None,
    "code_system": one_of(*get_args(CodeSystem)) | None,
    "numeric_codes": one_of(*get_args(NumericCodes)),
    "id_zeros": one_of(*get_args(IdZeros)),
}


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `read` that every layout shares."""

    date_format: str | None = None
    code_system: CodeSystem | None = None
    numeric_codes: NumericCodes = "refuse"
    id_zeros: IdZeros = "refuse"

    def __post_init__(self) -> None:
        validate_arguments(vars(self), _READ_OPTION_CONSTRAINTS, "read")


@dataclass(frozen=True)
class TableQuery:
    """A SQL query whose columns are text. In an f-string it is a subquery.

    Attributes
    ----------
    sql : str
    origin : str
        What an error message calls the table, usually a path.
    numeric_columns : frozenset of str
        The columns that the source stores as numbers, which have lost any leading zeros.
    present_columns : frozenset of str
        The requested columns that the source has. The others are NULL.
    """

    sql: str
    origin: str
    numeric_columns: frozenset[str] = frozenset()
    present_columns: frozenset[str] = frozenset()

    @classmethod
    def make_empty(cls, columns: Iterable[str], origin: str) -> TableQuery:
        nulls = ", ".join(f'NULL::VARCHAR AS "{column}"' for column in columns)
        return cls(f"SELECT {nulls} WHERE false", origin)

    def __str__(self) -> str:
        return f"({self.sql})"


@dataclass
class SourceTables:
    """The result of a layout: the plain tables as queries that have not run yet.

    Attributes
    ----------
    layout : str
        The layout's display name.
    tables : dict of str to TableQuery
        By key of `TABLE_SPECS`. A query may lack optional columns. It may add `skip`, the reason
        for dropping its row, and the `name_column` of each `CodeColumn`. Any further column of
        `patients` is kept under its name.
    deferred_tables : dict of str to callable
        For a table with `TableSpec.is_deferred`, a function that opens it. It is called on the
        table's first use, so a large or malformed file costs `read` nothing.
    has_dates : bool
    infer_icd : bool
        Whether codes with no stated system may be read as ICD.
    diagnosis_grouping, drug_grouping : str
        What "auto" means where there is no groups table.
    label_codes : tuple of str
        The diagnosis that the patients' `label` column stands for.
    code_ancestors : list of tuple
        Rows of system, code, ancestor (a SNOMED code) and is_standard.
    icd_proxies : list of tuple
        Rows of a SNOMED code, and the system and code of an ICD code that maps to it.
    unused_tables : dict of str to (str, int)
        The reason and the row count of each table that maps to no plain table.
    """

    layout: str
    tables: dict[str, TableQuery]
    has_dates: bool = True
    infer_icd: bool = True
    diagnosis_grouping: str = "ccs"
    drug_grouping: str = "ingredient"
    label_codes: tuple[str, ...] = ()
    code_ancestors: list[tuple[str, str, str, bool]] = field(default_factory=list)
    unused_tables: dict[str, tuple[str, int]] = field(default_factory=dict)
    deferred_tables: dict[str, Callable[[], TableQuery]] = field(default_factory=dict)
    icd_proxies: list[tuple[str, str, str]] = field(default_factory=list)


@dataclass(frozen=True)
class EncodedTables:
    """The cleaned tables, with patients and codes as integer indices.

    Attributes
    ----------
    events : dict of str to EventRows
        Every event table, in no row order: patient (an index into `patient_ids`), day (since
        1970), clock (seconds), visit, the `encoded_name` of each code column (-1 where missing),
        and the table's other columns.
    vocabularies : dict of str to DataFrame
        The distinct values of the code columns, by `CodeColumn.vocabulary`.
    patient_ids : Index of shape (n_patients,)
    patient_batches : ndarray of shape (n_patients,)
        The batch of `events` that has each patient's rows.
    patients : DataFrame with n_patients rows
    observation_periods : DataFrame or None
        Columns start, end and patient.
    groups : DataFrame
        Columns kind, code, group and system.
    default_groupings : dict of str to str or None
        For each kind that has no row in `groups`, the built-in grouping that "auto" means.
    code_ancestors : DataFrame
        Columns code (an index into the diagnosis vocabulary), ancestor and is_standard.
    icd_proxies : DataFrame
        The ICD system and code that a SNOMED code is grouped by, indexed as the vocabulary is.
    rows_read : dict of str to int
    dropped_rows : DataFrame
        Columns table, reason and rows.
    """

    events: dict[str, EventRows]
    vocabularies: dict[str, pd.DataFrame]
    patient_ids: pd.Index
    patient_batches: np.ndarray
    patients: pd.DataFrame
    observation_periods: pd.DataFrame | None
    groups: pd.DataFrame
    default_groupings: dict[str, str | None]
    code_ancestors: pd.DataFrame
    icd_proxies: pd.DataFrame
    rows_read: dict[str, int]
    dropped_rows: pd.DataFrame
