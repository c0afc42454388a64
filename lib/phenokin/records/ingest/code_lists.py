"""Give each code of a cell such as `414.00, 428.0` its own row."""

import numpy as np
import pandas as pd
import pyarrow as pa

from phenokin.records.ingest.cleaning import EventTable
from phenokin.records.ingest.text_table import TextDictionary
from phenokin.records.schema import CodeColumn, ReadOptions
from phenokin.records.terminology import codes, icd
from phenokin.records.terminology.code_cells import split_code_cell

_SEPARATOR_PATTERN = r"[,;|/\s]"


def split_code_lists(table: EventTable, options: ReadOptions, infer_icd: bool) -> None:
    """Give `table` one row for each diagnosis, or for each that an order is linked to."""
    column = next((c for c in table.spec.code_columns if c.vocabulary == "diagnosis"), None)
    if column is None or not table.values[column.name].str.contains(_SEPARATOR_PATTERN).any():
        return
    default_system = options.code_system or ("" if infer_icd else codes.LOCAL)
    default_system = "" if default_system == "icd" else default_system
    entries = table.count_distinct_rows(["system", column.name])
    parts = [_split_entry(system, text, default_system) for system, text, _ in entries.to_numpy()]
    if any(is_split for entry in parts for *_, is_split in entry):
        _repeat_rows(table, column, parts, entries.index)


def _split_entry(system: str, text: str, default_system: str) -> list[tuple[str | None, str, bool]]:
    """Return the system, the code and whether it was split, for each code in `text`."""
    stated_system = default_system if pd.isna(system) else system
    if pd.isna(text) or (texts := split_code_cell(text, stated_system)) == [text]:
        return [(system, text, False)]
    version = codes.normalize_system_name(stated_system)
    entries: list[tuple[str | None, str, bool]] = []
    for part in texts:
        # The stated version may be that of only some of the codes.
        versions = icd.find_candidate_versions(codes.clean_icd_text(part))
        entries.append(
            (system if not version or version in versions else min(versions), part, True)
        )
    return entries


def _repeat_rows(table: EventTable, column: CodeColumn, parts: list[list], keys: pd.Index) -> None:
    """Replace each row with the `parts` of its entry, which has the row's key in `keys`."""
    part_counts = np.array([len(entry) for entry in parts])
    systems, texts, is_split = zip(*(part for entry in parts for part in entry), strict=True)
    is_part_split = np.array(is_split)
    dictionaries = {"system": TextDictionary(), column.name: TextDictionary()}
    value_indices = {
        name: dictionaries[name].encode_texts(pa.array(values, pa.string(), from_pandas=True))
        for name, values in zip(dictionaries, (systems, texts), strict=True)
    }

    def repeat_batch(batch: pa.Table) -> pa.Table:
        entry_indices = keys.get_indexer(table.compute_keys(batch, dictionaries))
        repeats = part_counts[entry_indices]
        rows = np.repeat(np.arange(len(repeats)), repeats)
        offsets = np.arange(len(rows)) - np.repeat(np.cumsum(repeats) - repeats, repeats)
        part_indices = (np.cumsum(part_counts) - part_counts)[entry_indices[rows]] + offsets
        columns = {name: batch[name].take(rows) for name in batch.column_names}
        columns |= {name: indices[part_indices] for name, indices in value_indices.items()}
        if (name := column.name_column) in columns:  # The name of a list is that of no one code.
            columns[name] = np.where(is_part_split[part_indices], 0, columns[name].to_numpy())
        return pa.table(columns)

    table.update_batches(repeat_batch)
    table.values |= {name: dictionary.to_values() for name, dictionary in dictionaries.items()}
