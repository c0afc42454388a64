"""Dictionary-encoded text tables, so that cleaning runs on distinct values and not on rows."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from phenokin._utils import memory
from phenokin._utils.spill import SpillList
from phenokin.records.io import size_limits
from phenokin.records.io.table_reader import TableReader, make_read_error
from phenokin.records.io.text_queries import MISSING_VALUES
from phenokin.records.schema import TableQuery

# The column of a batch that has too many distinct values to encode.
VISIT_COLUMN = "visit"


class TextDictionary:
    """The distinct texts of a column, in order of appearance. Index 0 is the missing value."""

    def __init__(self) -> None:
        self.texts = pa.nulls(1, pa.string())

    def encode_texts(self, texts: pa.Array) -> np.ndarray:
        """Return the index of each text, adding those that are new."""
        if texts.null_count == len(texts):
            return np.zeros(len(texts), np.uint8)
        # The known texts come first, so they keep their indices.
        encoded = pa.chunked_array([self.texts, texts]).dictionary_encode(null_encoding="encode")
        self.texts = encoded.chunk(1).dictionary
        return encoded.chunk(1).indices.to_numpy().astype(np.min_scalar_type(len(self.texts)))

    def to_values(self) -> pd.Series:
        """Return the texts without padding, and with each spelling of no value missing."""
        texts = pd.Series(pd.array(self.texts, dtype=pd.StringDtype("pyarrow", np.nan)))
        texts = texts.str.strip("\0").str.strip()
        return texts.mask(texts.isin(MISSING_VALUES))


@dataclass
class TextTable:
    """Text columns as their distinct values, and batches of rows that index those.

    Attributes
    ----------
    values : dict of str to Series
        Each column's values. The first is always missing.
    batches : SpillList of pyarrow.Table
        At least one. It has the indices of each column of `values`, and `VISIT_COLUMN` as text.
    """

    values: dict[str, pd.Series]
    batches: SpillList[pa.Table]

    def update_batches(self, update_batch: Callable[[pa.Table], pa.Table]) -> bool:
        """Replace each batch with the function's result, and return whether any was another."""
        is_changed = False
        for index, batch in enumerate(self.batches):
            if (updated := update_batch(batch)) is not batch:
                self.batches[index], is_changed = updated, True
        return is_changed

    def filter_rows(self, find_kept_rows: Callable[[pa.Table], np.ndarray]) -> None:
        """Keep the rows in each batch's mask. Values that occur only in others become missing."""
        is_used = {name: np.zeros(len(values), bool) for name, values in self.values.items()}

        def filter_batch(batch: pa.Table) -> pa.Table:
            is_kept = find_kept_rows(batch)
            return batch if is_kept.all() else batch.filter(is_kept)

        if not self.update_batches(filter_batch):
            return
        for batch in self.batches:
            for name, mask in is_used.items():
                mask[batch[name].to_numpy()] = True
        self.values = {name: values.where(is_used[name]) for name, values in self.values.items()}

    def count_rows_by_value(self, name: str) -> np.ndarray:
        counts = np.zeros(len(self.values[name]), np.int64)
        for batch in self.batches:
            counts += np.bincount(batch[name].to_numpy(), minlength=len(counts))
        return counts

    def compute_keys(self, batch: pa.Table, names: Iterable[str]) -> np.ndarray:
        """Return one integer for each row, which stands for its values in the columns `names`."""
        keys = np.zeros(batch.num_rows, np.int64)
        for name in names:
            keys *= len(self.values[name])
            keys += batch[name].to_numpy()
        return keys

    def count_distinct_rows(self, names: list[str]) -> pd.DataFrame:
        """Return the distinct rows of the columns `names` and then `rows`, by `compute_keys`."""
        counts = pd.Series([], pd.Index([], np.int64), np.int64)
        for batch in self.batches:
            batch_counts = pd.Series(self.compute_keys(batch, names)).value_counts(sort=False)
            counts = pd.concat([counts, batch_counts]).groupby(level=0).sum()
        sizes = [len(self.values[name]) for name in names]
        indices = zip(names, np.unravel_index(counts.index, sizes), strict=True)
        columns = {name: self.values[name].array[rows] for name, rows in indices}
        return pd.DataFrame(columns | {"rows": counts.to_numpy()}, counts.index)

    def to_frame(self, names: Iterable[str]) -> pd.DataFrame:
        """Return the columns `names` as text, in memory."""
        batches = list(self.batches)
        return pd.DataFrame(
            {
                name: self.values[name].array.take(
                    np.concatenate([batch[name].to_numpy() for batch in batches], dtype=np.intp)
                )
                for name in names
            }
        )


def map_values_to_rows(batch: pa.Table, name: str, per_value: np.ndarray | pd.Series) -> np.ndarray:
    """Expand an array with one entry for each value of the column `name` to the rows of `batch`."""
    return np.asarray(per_value).take(batch[name].to_numpy())


def read_text_table(
    reader: TableReader,
    table: TableQuery,
    input_columns: Iterable[str],
    expressions: dict[str, str],
    visit_expression: str = "NULL::VARCHAR",
) -> TextTable:
    """Run a query once, in batches, so that neither its text nor its rows need fit in memory.

    Parameters
    ----------
    input_columns : iterable of str
        The columns that the expressions use. One that `table` lacks is NULL.
    expressions : dict of str to str
        The SQL of each column to encode. The column `skip` is always added.
    visit_expression : str
        The SQL of `VISIT_COLUMN`.
    """
    expressions = expressions | {"skip": "skip"}
    present_columns = reader.get_column_names(table)
    nulls = "".join(
        f', NULL::VARCHAR AS "{name}"'
        for name in (*input_columns, "skip")
        if name not in present_columns
    )
    outputs = ", ".join(f'{sql} AS "out_{name}"' for name, sql in expressions.items())
    query = f"SELECT {visit_expression}, {outputs} FROM (SELECT *{nulls} FROM {table})"
    dictionaries = {name: TextDictionary() for name in expressions}

    def encode_batch(visits: pa.Array, *columns: pa.Array) -> pa.Table:
        indices = {
            name: dictionary.encode_texts(column)
            for (name, dictionary), column in zip(dictionaries.items(), columns, strict=True)
        }
        value_count = max(len(dictionary.texts) for dictionary in dictionaries.values())
        size_limits.validate_value_memory(value_count, table.origin)
        # A copy, because one column of a batch keeps all of the batch in memory.
        return pa.table(indices | {VISIT_COLUMN: visits.copy_to(pa.default_cpu_memory_manager())})

    batches = SpillList(
        encode_batch(*batch.columns) for batch in _fetch_batches(reader, query, table.origin)
    )
    if not len(batches):
        batches.append(encode_batch(*[pa.array([], pa.string())] * (1 + len(expressions))))
    pa.default_memory_pool().release_unused()
    return TextTable({name: dictionaries[name].to_values() for name in expressions}, batches)


def _fetch_batches(reader: TableReader, query: str, origin: str) -> Iterator[pa.RecordBatch]:
    try:
        yield from reader.connection.sql(query).to_arrow_reader(memory.get_batch_row_count())
    except (duckdb.Error, OSError, pa.ArrowInvalid) as error:
        raise make_read_error(origin, error) from None
