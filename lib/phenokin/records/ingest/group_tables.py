"""Read a user's own diagnosis groups and drug classes."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path

import pandas as pd

from phenokin.errors import InputError
from phenokin.records.ingest.cleaning import read_lookup_table
from phenokin.records.ingest.row_counts import RowCounts
from phenokin.records.ingest.vocabulary import clean_code_columns
from phenokin.records.io.table_reader import TableReader
from phenokin.records.schema import ReadOptions, TableQuery

_BUILT_IN_GROUPINGS = {
    "diagnosis": ("auto", "ccs", "ccsr", "category"),
    "drug": ("auto", "class", "ingredient"),
}
_KIND_ALIASES = {
    **dict.fromkeys(["diagnosis", "diagnoses"], "diagnosis"),
    **dict.fromkeys(["drug", "drugs", "medication", "medications"], "drug"),
}


def read_group_table(
    reader: TableReader, query: TableQuery | None, options: ReadOptions, row_counts: RowCounts
) -> pd.DataFrame:
    """Read the table `groups`, with columns kind, code, group and system (empty if unstated)."""
    groups = read_lookup_table(reader, query, "groups", row_counts)
    if query is None:
        return groups
    kinds = groups["kind"].str.lower().map(_KIND_ALIASES)
    if len(unknown := groups["kind"][kinds.isna()]):
        raise InputError(
            f"{query.origin}, column kind: write diagnosis or drug, not {unknown.min()!r}."
        )
    groups["kind"] = kinds
    is_numeric, location = "code" in query.numeric_columns, f"{query.origin}, column code"
    diagnoses = clean_code_columns(groups[kinds == "diagnosis"], is_numeric, options, location)
    groups = pd.concat([diagnoses, groups[kinds == "drug"].assign(system="")])
    return groups.sort_values(list(groups), ignore_index=True)


def load_groups(value: object, kind: str, parameter_name: str) -> pd.DataFrame | str | None:
    """Resolve the argument `group_diagnoses` or `group_drugs`, reading any file that it names.

    Parameters
    ----------
    value : str, mapping, DataFrame, path or None
    kind : {"diagnosis", "drug"}
    parameter_name : str
        What an error message calls the argument.

    Returns
    -------
    DataFrame, str or None
        A table with columns code, group and system; or `value` if it is None or a built-in name.
    """
    if value is None or (isinstance(value, str) and value in _BUILT_IN_GROUPINGS[kind]):
        return value
    if isinstance(value, pd.Series):
        value = value.to_dict()
    if isinstance(value, Mapping):
        for code, group in value.items():
            if not isinstance(code, str) or not isinstance(group, str | int):
                raise InputError(
                    f"`{parameter_name}` maps {code!r} to {group!r}. Map each code, in quotes, to "
                    "the name of its group, such as {'428': 'Heart failure'}."
                )
        return pd.DataFrame({"code": list(value), "group": map(str, value.values()), "system": ""})
    if isinstance(value, str | PathLike) and Path(value).is_file():
        value = Path(value)
    elif not isinstance(value, pd.DataFrame):
        choices = ", ".join(map(repr, _BUILT_IN_GROUPINGS[kind]))
        raise InputError(
            f"`{parameter_name}` is {str(value)!r}, which is not {choices}, None, "
            "a mapping or the path of a file."
        )
    with TableReader() as reader:
        query = reader.open_table(value, "code group", "kind system", table_name=parameter_name)
        sql = f"SELECT * REPLACE (coalesce(kind, '{kind}') AS kind) FROM {query}"
        groups = read_group_table(reader, replace(query, sql=sql), ReadOptions(), RowCounts())
    return groups[groups["kind"] == kind]
