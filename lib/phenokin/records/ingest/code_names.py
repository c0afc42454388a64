"""Select the names that apply to one kind of code: diagnosis, drug, procedure or lab."""

import numpy as np
import pandas as pd

from phenokin._utils.small_counts import MIN_REPORTABLE_COUNT
from phenokin.records.ingest.cleaning import EventTable
from phenokin.records.schema import CodeColumn
from phenokin.records.terminology import codes, icd

_KIND_PATTERNS = {
    "diagnosis": r"diag.*|dx|condition.*",
    "drug": r"drug.*|med(ication)?s?|rx",
    "procedure": r"proc.*|px",
    "lab": r"lab.*|measurement.*",
}
_SYSTEM_KINDS = {
    **dict.fromkeys([*icd.VERSIONS, codes.SNOMED], "diagnosis"),
    **dict.fromkeys(["rxnorm", "ndc", "atc"], "drug"),
}


def normalize_kinds(code_names: pd.DataFrame) -> pd.DataFrame:
    """Return `code_names` with each `kind` canonical, or missing if it names no kind of code."""
    texts = code_names["kind"].str.lower()
    kinds = pd.Series(None, texts.index, dtype=str)
    for kind, pattern in _KIND_PATTERNS.items():
        kinds = kinds.mask(texts.str.fullmatch(pattern), kind)
    return code_names.assign(kind=kinds)


def infer_kinds_from_systems(code_names: pd.DataFrame) -> pd.DataFrame:
    """Fill in the missing kinds that a system implies, among diagnoses and drugs."""
    systems = code_names["system"].map(codes.normalize_system_name, na_action="ignore")
    return code_names.assign(kind=code_names["kind"].fillna(systems.map(_SYSTEM_KINDS).astype(str)))


def select_names(code_names: pd.DataFrame, kind: str) -> pd.DataFrame:
    """Return the rows of this kind, and those with none."""
    return code_names[code_names["kind"].fillna(kind) == kind]


def extract_row_names(table: EventTable, column: CodeColumn) -> pd.DataFrame:
    """Return the most frequent name in each code's rows: code, name, system and kind.

    A name stands for all patients with the code, and may be published. So it must be in all of
    the code's rows, or in those of `MIN_REPORTABLE_COUNT` patients.
    """
    key_columns = [column.name, column.name_column, "system"]
    names = table.count_distinct_rows(key_columns)
    names = names.set_axis(["code", "name", "system", "rows"], axis=1)
    is_partial = names.duplicated(["code", "system"], keep=False)
    is_common = _find_common_keys(table, key_columns, names.index[is_partial])
    is_common = is_common.reindex(names.index, fill_value=False)
    names = names[is_common | ~is_partial].dropna(subset=["code", "name"])
    names = names.sort_values(["rows", "name"], ascending=[False, True])
    names = names.drop_duplicates(["code", "system"]).drop(columns="rows")
    names = names if column.has_system else names.assign(system=column.vocabulary)
    return names.assign(kind=column.vocabulary)


def _find_common_keys(table: EventTable, key_columns: list[str], keys: pd.Index) -> pd.Series:
    """Return whether the rows of each of `keys` are those of `MIN_REPORTABLE_COUNT` patients."""
    pairs = pd.DataFrame({"key": [], "patient": []}, dtype=np.int64)
    for batch in table.batches if len(keys) else ():
        rows = pd.DataFrame(
            {
                "key": table.compute_keys(batch, key_columns),
                "patient": batch["patient_id"].to_numpy(),
            }
        )
        pairs = pd.concat([pairs, rows[rows["key"].isin(keys)]]).drop_duplicates()
        pairs = pairs.groupby("key").head(MIN_REPORTABLE_COUNT)
    return pairs["key"].value_counts() >= MIN_REPORTABLE_COUNT
