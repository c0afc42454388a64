"""Drop unusable rows, and count them by reason."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from phenokin.records.ingest.text_table import TextTable, map_values_to_rows
from phenokin.records.io.date_parsing import find_placeholders

# What the patient_id column holds in a total, a footer or a repeated header.
_NON_PATIENT_ID_PATTERN = r"(grand )?totals?:?|sum|\(\d+ rows?( affected)?\)|patient.?id|[-`=]{3,}"


class RowCounts:
    """The number of rows read from each table, and the number dropped for each reason."""

    def __init__(self) -> None:
        self.rows_read: dict[str, int] = {}
        self.dropped_rows: list[tuple[str, str, int]] = []

    def filter_rows(self, table_name: str, table: TextTable, required: Sequence[str]) -> int:
        """Drop the unusable rows, counting each under its first reason. Return how many remain."""
        rules = _list_drop_rules(table.values, required)
        dropped_counts = dict.fromkeys(rules, 0)
        self.rows_read[table_name] = 0

        def find_kept_rows(batch: pa.Table) -> np.ndarray:
            self.rows_read[table_name] += batch.num_rows
            is_kept = np.ones(batch.num_rows, bool)
            for reason, masks in rules.items():
                is_dropped = is_kept.copy()
                for name, mask in masks.items():
                    if is_dropped.any():
                        is_dropped &= map_values_to_rows(batch, name, mask)
                dropped_counts[reason] += int(np.count_nonzero(is_dropped))
                is_kept &= ~is_dropped
            return is_kept

        table.filter_rows(find_kept_rows)
        for reason, row_count in dropped_counts.items():
            self.add_dropped_rows(table_name, reason, row_count)
        return self.rows_read[table_name] - sum(dropped_counts.values())

    def clear_placeholder_dates(self, table_name: str, table: TextTable, column_name: str) -> None:
        """Make placeholder dates missing. Their rows stay, so they count under `table.column`."""
        is_placeholder = find_placeholders(table.values[column_name])
        if is_placeholder.any():
            cell_count = int(table.count_rows_by_value(column_name)[is_placeholder].sum())
            reason = "placeholder date, read as empty"
            self.add_dropped_rows(f"{table_name}.{column_name}", reason, cell_count)
            table.values[column_name] = table.values[column_name].mask(is_placeholder)

    def add_dropped_rows(self, table_name: str, reason: str, row_count: int) -> None:
        if row_count:
            self.dropped_rows.append((table_name, reason, row_count))


def _list_drop_rules(
    values: dict[str, pd.Series], required: Sequence[str]
) -> dict[str, dict[str, pd.Series]]:
    """Return each reason's masks of values, by column. It drops a row that is in all of them."""
    skip = values["skip"]
    rules = {reason: {"skip": skip == reason} for reason in sorted(skip.dropna().unique())}
    is_missing = {name: values[name].isna() for name in required}
    if len(required) > 1:
        rules["empty row"] = is_missing
    if "patient_id" in values:
        is_not_id = values["patient_id"].str.fullmatch(_NON_PATIENT_ID_PATTERN, case=False)
        rules["total, footer or repeated header"] = {"patient_id": is_not_id}
    for name in filter(lambda name: name.endswith("date"), required):
        reason = f"placeholder for the {name.replace('_', ' ')}"
        rules[reason] = {name: find_placeholders(values[name])}
    rules |= {f"no {name.replace('_', ' ')}": {name: is_missing[name]} for name in required}
    return {reason: masks for reason, masks in rules.items() if all(map(np.any, masks.values()))}
