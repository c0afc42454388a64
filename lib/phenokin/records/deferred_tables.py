"""Procedures and labs, which are read on first use: they are large, and no cohort needs them."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

import pandas as pd

from phenokin.errors import InputError
from phenokin.records.ingest.table_encoding import encode_deferred_table
from phenokin.records.io.database import translate_memory_errors
from phenokin.records.io.table_directory import TableDirectory
from phenokin.records.io.table_reader import TableReader
from phenokin.records.schema import TABLE_SPECS, EncodedTables, ReadOptions, SourceTables

# Runs a layout's `extract` again. It is pickled with the records.
type SourceOpener = Callable[
    [TableReader], AbstractContextManager[tuple[SourceTables, TableDirectory]]
]


class DeferredTables:
    """The deferred tables of one source. Each is read once, and shares the patients of `core`.

    Without `reopen`, they are read from `source` at once.

    Attributes
    ----------
    names : list of str
        The deferred tables that the source has.
    """

    def __init__(
        self,
        reader: TableReader,
        source: SourceTables,
        core: EncodedTables,
        options: ReadOptions,
        reopen: SourceOpener | None,
    ) -> None:
        self.names = [
            name
            for name, spec in TABLE_SPECS.items()
            if spec.is_deferred and (name in source.tables or name in source.deferred_tables)
        ]
        self._core, self._options, self._reopen = core, options, reopen
        self._loaded: dict[str, EncodedTables] = {}
        if reopen is None:
            for name in self.names:
                self._loaded[name] = encode_deferred_table(reader, source, name, core, options)

    def load_table(self, name: str) -> EncodedTables:
        """Return tables whose only event table is `name`. It is empty if the source has none."""
        if name in self._loaded:
            return self._loaded[name]
        if self._reopen is None or name not in self.names:
            with TableReader() as reader:
                empty = SourceTables("plain", {})
                return encode_deferred_table(reader, empty, name, self._core, self._options)
        with (
            TableReader() as reader,
            self._reopen(reader) as (source, _),
            translate_memory_errors(f"Reading {name}"),
        ):
            if name not in source.tables | source.deferred_tables:
                raise InputError(f"The table of {name} was removed after the records were read.")
            tables = encode_deferred_table(reader, source, name, self._core, self._options)
        self._loaded[name] = tables
        return tables

    def load_readable_tables(self) -> dict[str, EncodedTables]:
        """Return each table of `names` that can be read."""
        for name in self.names:
            with suppress(InputError):
                self.load_table(name)
        return {name: self._loaded[name] for name in self.names if name in self._loaded}

    def list_unused(self) -> pd.DataFrame:
        """Return `Records.unused`, once the deferred tables have marked their columns as used."""
        assert self._reopen is not None
        with TableReader() as reader, self._reopen(reader) as (source, directory):
            for open_table in source.deferred_tables.values():
                with suppress(InputError):
                    open_table()
            return directory.list_unused(reader.usage)
