"""Query the resources of an export by type, whichever files and bundles contain them."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from phenokin.errors import InputError
from phenokin.records.io.database import quote_literal, quote_path
from phenokin.records.io.table_directory import TableDirectory
from phenokin.records.io.table_reader import TableReader
from phenokin.records.layouts.fhir import files
from phenokin.records.layouts.fhir.files import ResourceFile
from phenokin.records.schema import TableQuery

# The elements to read, in the form of DuckDB's json_transform: a type name, [item] or {name: item}.
type Structure = Mapping[str, Any]

_MAX_LINE_BYTES = 16 << 20
MAX_DOCUMENT_BYTES = 200 << 20  # DuckDB parses a bundle whole, in several times its size
_COMMON_ELEMENTS = {
    "resourceType": "VARCHAR",
    "id": "VARCHAR",
    "meta": {"lastUpdated": "VARCHAR", "versionId": "VARCHAR"},
    "contained": "JSON",
}
_BUNDLE_STRUCTURE = {
    "resourceType": "VARCHAR",
    "entry": [{"fullUrl": "VARCHAR", "resource": "JSON"}],
}
_VERSION_SQL = """coalesce(epoch_us(TRY_CAST(meta.lastUpdated AS TIMESTAMPTZ)),
    TRY_CAST(meta.versionId AS BIGINT))"""


class ResourceStore:
    """The resources in the JSON files of `directory`.

    NDJSON files are scanned in place. Bundles and other documents are flattened into a temporary
    table, which keeps the content of `readable_types` only.

    Attributes
    ----------
    resource_counts : Counter of str
        The number of resources of each type.
    types_by_path : dict of Path to set of str
        The resource types in each file.
    """

    def __init__(
        self, reader: TableReader, directory: TableDirectory, readable_types: Sequence[str]
    ) -> None:
        self.resource_counts: Counter[str] = Counter()
        self.types_by_path: dict[Path, set[str]] = defaultdict(set)
        self._reader = reader
        self._origin = str(directory.path)
        self._table_names = (f"fhir_{number}" for number in count())
        self._ndjson_files: dict[str, list[ResourceFile]] = defaultdict(list)
        resource_files = [
            file
            for path in directory.list_files(*files.SUFFIXES)
            if (file := files.open_resource_file(reader, path))
        ]
        documents = [
            file for file in resource_files if not (file.is_ndjson and self._index_ndjson(file))
        ]
        self._flatten_documents(documents, readable_types)

    def __contains__(self, resource_type: str) -> bool:
        return resource_type in self.resource_counts

    def load_resources(
        self, resource_type: str, structure: Structure, columns: Mapping[str, str]
    ) -> TableQuery:
        """Read one resource type into a temporary table.

        Parameters
        ----------
        resource_type : str
        structure : mapping
            The elements that `columns` uses.
        columns : mapping of str to str
            SQL for each column. One must be `skip`; outdated versions and copies get a reason
            there. The columns id, version and contained (JSON) are added.
        """
        structure = _COMMON_ELEMENTS | dict(structure)
        condition = f"resourceType = '{resource_type}'"
        scans = [
            f"""SELECT * REPLACE (coalesce(id, url_id) AS id) FROM (
                SELECT unnest({_build_transform_sql("resource", structure)}), url_id
                FROM fhir_entries WHERE {condition})"""
        ]
        if ndjson_files := self._ndjson_files.get(resource_type):
            scans.append(f"FROM {_build_ndjson_scan(ndjson_files, structure)} WHERE {condition}")
        paths = [path for path, types in self.types_by_path.items() if resource_type in types]
        origin = f"{paths[0] if len(paths) == 1 else self._origin} ({resource_type} resources)"
        select_list = _build_select_list({"id": "id", "version": _VERSION_SQL, **columns})
        sql = " UNION ALL ".join(f"SELECT {select_list}, contained FROM ({scan})" for scan in scans)
        name = next(self._table_names)
        self._reader.fetch_rows(f"CREATE TEMP TABLE {name} AS {sql}", origin)
        self._skip_duplicates(name, origin)
        return TableQuery(f"FROM {name}", origin)

    def select_contained(
        self,
        owner: TableQuery,
        resource_type: str,
        structure: Structure,
        columns: Mapping[str, str],
    ) -> str:
        """Return SQL for the resources inside those of `owner`, with `load_resources`'s columns."""
        structure = {"resourceType": "VARCHAR", "id": "VARCHAR", **structure}
        select_list = _build_select_list({"id": "hash(contained) || '#' || id", **columns})
        items = _build_transform_sql("contained", [structure])
        return f"""SELECT {select_list}, contained FROM (
            SELECT unnest({items}, max_depth := 2), contained
            FROM (SELECT DISTINCT contained FROM {owner} WHERE contained IS NOT NULL)
        ) WHERE resourceType = '{resource_type}'"""

    def build_id_sql(self, reference: str, resource_type: str) -> str:
        """Return SQL for the id that `reference` points to; NULL if it points to another type.

        A reference to a contained resource is resolved with the row's `contained` column.
        """
        pattern = f"^(?:.*/)?{resource_type}/([^/?]+)(?:/_history/[^/]*)?$"
        urn_id = f"split_part({reference}, ':', 3)"
        if self._has_aliases:
            urn_id = f"""coalesce(
                (SELECT min(target_id) FROM fhir_aliases WHERE url_id = {urn_id}), {urn_id})"""
        return f"""CASE
            WHEN prefix({reference}, '{resource_type}/') AND NOT contains({reference}, '/_history')
                THEN substr({reference}, {len(resource_type) + 2})
            WHEN prefix({reference}, 'urn:') THEN {urn_id}
            WHEN prefix({reference}, '#') THEN hash(contained) || {reference}
            ELSE nullif(regexp_extract({reference}, '{pattern}', 1), '') END"""

    def _index_ndjson(self, file: ResourceFile) -> bool:
        """Count the resources of an NDJSON file. Return False if it has a bundle to flatten."""
        scan = _build_ndjson_scan([file], {"resourceType": "VARCHAR"})
        sql = f"SELECT resourceType, count(*) FROM {scan} GROUP BY 1"
        counts = dict(self._reader.fetch_rows(sql, str(file.path)))
        if None in counts:
            raise files.make_line_error(file)
        if "Bundle" in counts:
            return False
        self.resource_counts.update(counts)
        self.types_by_path[file.path].update(counts)
        for resource_type in counts:
            self._ndjson_files[resource_type].append(file)
        return True

    def _flatten_documents(self, documents: list[ResourceFile], types: Sequence[str]) -> None:
        """Fill the tables fhir_entries, with a row for each resource, and fhir_aliases."""
        self._execute(
            """CREATE TEMP TABLE fhir_entries (file_number INTEGER, url_id VARCHAR,
                resourceType VARCHAR, target_id VARCHAR, resource JSON)"""
        )
        # Small files share one scan. A large one needs a buffer of its own size.
        sizes = {file: file.scan_path.stat().st_size for file in documents}
        small_files = [file for file in documents if sizes[file] < _MAX_LINE_BYTES]
        large_files = [file for file in documents if sizes[file] >= _MAX_LINE_BYTES]
        documents = small_files + large_files
        if small_files:
            self._insert_documents(small_files, 0, _MAX_LINE_BYTES, types)
        for number, file in enumerate(large_files, len(small_files)):
            self._insert_documents([file], number, min(sizes[file], MAX_DOCUMENT_BYTES), types)
        bundles = "FROM fhir_entries WHERE resourceType = 'Bundle'"
        while self._execute(f"SELECT 1 {bundles} LIMIT 1"):
            self._execute(
                f"""CREATE OR REPLACE TEMP TABLE fhir_bundles AS {bundles}; DELETE {bundles};
                {_build_entry_insert("fhir_bundles", types)}"""
            )
        sql = "SELECT file_number, resourceType, count(*) FROM fhir_entries GROUP BY ALL"
        for number, resource_type, resource_count in self._execute(sql):
            path = documents[number].path
            if resource_type is None:
                raise InputError(f"{path} has a value or a bundle entry with no resourceType.")
            self.resource_counts[resource_type] += resource_count
            self.types_by_path[path].add(resource_type)
        self._execute(
            """CREATE TEMP TABLE fhir_aliases AS
            SELECT DISTINCT url_id, target_id FROM fhir_entries WHERE url_id != target_id"""
        )
        self._has_aliases = bool(self._execute("FROM fhir_aliases LIMIT 1"))

    def _insert_documents(
        self, documents: list[ResourceFile], first_number: int, size: int, types: Sequence[str]
    ) -> None:
        paths = ", ".join(quote_path(file.scan_path) for file in documents)
        scan = f"""(SELECT {first_number} + file_index AS file_number, json AS resource
            FROM read_json_objects([{paths}], format = 'auto', maximum_object_size = {size},
                hive_partitioning = false))"""
        try:
            self._execute(_build_entry_insert(scan, types))
        except InputError as error:
            message = str(error)
            if "maximum_object_size" in message and len(documents) == 1:
                message = (
                    f"{documents[0].path} has a bundle above the limit of "
                    f"{MAX_DOCUMENT_BYTES >> 20} MB. Export NDJSON, or a bundle for each patient."
                )
            for file in documents:
                message = message.replace(f'"{file.scan_path}"', f'"{file.path}"')
            raise InputError(message) from None

    def _skip_duplicates(self, table: str, origin: str) -> None:
        """Keep the latest version of each id, once. Raise InputError if that is ambiguous."""
        repeated_ids = f"""SELECT hash(id) FROM {table} WHERE id IS NOT NULL
            GROUP BY 1 HAVING count(*) > 1"""
        if not self._execute(f"{repeated_ids} LIMIT 1"):
            return
        window = "OVER (PARTITION BY id ORDER BY version DESC NULLS LAST)"
        versions = f"""(SELECT rowid AS row_id, id, hash(resource) AS content,
                rank() {window} AS version_rank, row_number() {window} AS row_number
            FROM {table} AS resource WHERE hash(id) IN ({repeated_ids}))"""
        for (resource_id,) in self._execute(
            f"""SELECT id FROM {versions} WHERE version_rank = 1
            GROUP BY id HAVING min(content) != max(content) ORDER BY id LIMIT 1"""
        ):
            raise InputError(
                f"{origin}: different resources have the id {resource_id!r}, and neither "
                "meta.lastUpdated nor meta.versionId says which is the latest."
            )
        self._execute(
            f"""UPDATE {table} SET skip = 'copy or earlier version of a resource'
            WHERE rowid IN (SELECT row_id FROM {versions} WHERE row_number > 1)"""
        )

    def _execute(self, sql: str) -> list[tuple]:
        return self._reader.fetch_rows(sql, self._origin)


def _build_select_list(columns: Mapping[str, str]) -> str:
    return ", ".join(f'{sql} AS "{name}"' for name, sql in columns.items())


def _build_transform_sql(text: str, structure: Any) -> str:
    return f"json_transform({text}, {quote_literal(json.dumps(structure))})"


def _build_type_sql(structure: Any) -> str:
    match structure:
        case [item]:
            return f"{_build_type_sql(item)}[]"
        case {**elements}:
            fields = (f'"{name}" {_build_type_sql(item)}' for name, item in elements.items())
            return f"STRUCT({', '.join(fields)})"
    return structure


def _build_ndjson_scan(ndjson_files: list[ResourceFile], structure: Structure) -> str:
    paths = ", ".join(quote_path(file.scan_path) for file in ndjson_files)
    columns = ", ".join(f"'{name}': '{_build_type_sql(item)}'" for name, item in structure.items())
    # Element names have other types in other resources of a file, hence ignore_errors. With it, a
    # malformed line is a row of NULLs, which `_index_ndjson` rejects.
    return f"""read_json([{paths}], format = 'newline_delimited', columns = {{{columns}}},
        records = true, ignore_errors = true, maximum_object_size = {_MAX_LINE_BYTES},
        hive_partitioning = false)"""


def _build_entry_insert(documents: str, readable_types: Sequence[str]) -> str:
    """Return SQL that adds each bundle's entries, and each other document, to fhir_entries.

    target_id is the resource's id. url_id is the id in its URN, or in its URL if it has no id.
    """
    return f"""INSERT INTO fhir_entries
        SELECT file_number, if(prefix(fullUrl, 'urn:'), split_part(fullUrl, ':', 3),
                if(header[2] IS NULL, split_part(fullUrl, '/', -1), NULL)),
            header[1], header[2], if(header[1] IN {("Bundle", *readable_types)}, resource, NULL)
        FROM (
            SELECT *, json_extract_string(resource, ['resourceType', 'id']) AS header FROM (
                SELECT file_number, unnest(
                    if(document.resourceType = 'Bundle', document.entry,
                        [{{fullUrl: NULL, resource: resource}}]),
                    max_depth := 2)
                FROM (SELECT *, {_build_transform_sql("resource", _BUNDLE_STRUCTURE)} AS document
                    FROM {documents})
            ) WHERE resource IS NOT NULL
        )"""
