"""Read the columns of `patients` that the schema does not specify."""

import pandas as pd

from phenokin.records.ingest.number_parsing import parse_numbers
from phenokin.records.ingest.text_table import read_text_table
from phenokin.records.io.database import quote_identifier
from phenokin.records.io.table_reader import TableReader
from phenokin.records.schema import TABLE_SPECS, TableQuery

# Digits that a number would not preserve: a postal code's leading zero, or a long id.
_IDENTIFIER_PATTERN = r"0\d|\d{16}"


def read_extra_columns(
    reader: TableReader, query: TableQuery | None, patient_indices: pd.Series
) -> pd.DataFrame:
    """Return the extra columns that have a value, indexed by patient.

    `patient_indices` maps each patient_id, as `query` writes it, to the patient's index. Where the
    rows of one patient disagree in a column, the value is missing.
    """
    known_names = (*TABLE_SPECS["patients"].columns, "skip")
    names = reader.get_column_names(query) if query else []
    names = [name for name in names if name.lower() not in known_names]
    if query is None or not names:
        return pd.DataFrame()
    expressions = {str(index): quote_identifier(name) for index, name in enumerate(names)}
    table = read_text_table(reader, query, [], expressions | {"id": "patient_id"})
    keys = table.to_frame(["id", "skip"])
    rows = table.to_frame(expressions).set_axis(names, axis=1)
    rows = rows[keys["skip"].isna()].dropna(axis=1, how="all")
    if rows.empty:
        return pd.DataFrame()
    patient_indices = patient_indices[~patient_indices.index.duplicated()]
    by_patient = rows.groupby(keys["id"].map(patient_indices))
    rows = by_patient.first().where(by_patient.nunique() == 1).dropna(axis=1, how="all")
    rows.index = rows.index.astype(int)
    return pd.DataFrame({name: _convert_numeric_column(rows[name]) for name in rows})


def _convert_numeric_column(texts: pd.Series) -> pd.Series:
    """Return integers or floats if every text is a number, and otherwise `texts`."""
    if texts.str.match(_IDENTIFIER_PATTERN).any():
        return texts
    numbers = parse_numbers(texts)
    if numbers.count() < texts.count():
        return texts
    is_integer = (numbers % 1 == 0) & (numbers.abs() < 2**53)
    return numbers.astype("Int64") if is_integer.sum() == numbers.count() else numbers
