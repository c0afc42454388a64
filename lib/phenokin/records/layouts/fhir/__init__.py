"""FHIR R4 in JSON: bulk NDJSON files and bundles, under any file names."""

from functools import partial

from phenokin.errors import InputError
from phenokin.records.io.table_directory import TableDirectory
from phenokin.records.io.table_reader import TableReader
from phenokin.records.layouts.fhir import clinical, files, medications
from phenokin.records.layouts.fhir.resource_store import ResourceStore
from phenokin.records.schema import SourceTables

_CLINICAL_TYPES = ("Patient", "Encounter", "Condition", "Procedure", "Observation")


def recognises(directory: TableDirectory) -> bool:
    return any(map(files.has_resources, directory.list_files(*files.SUFFIXES)))


def extract(reader: TableReader, directory: TableDirectory) -> SourceTables:
    store = ResourceStore(reader, directory, [*_CLINICAL_TYPES, "Medication", *medications.TYPES])
    order_types = [name for name in medications.TYPES if name in store]
    if "Condition" not in store and not order_types:
        raise InputError(
            f"{directory.path} has no Condition or {medications.TYPES[0]} resource; its resource "
            f"types are: {', '.join(sorted(store.resource_counts)) or 'none'}."
        )
    source = SourceTables("FHIR R4", {})
    encounters = clinical.load_encounters(store)
    conditions = clinical.load_conditions(store)
    used_types = set(_CLINICAL_TYPES)
    if "Condition" in store:
        source.tables["diagnoses"] = clinical.build_diagnoses(conditions, encounters)
    if order_types:
        # The types describe one treatment at different stages, so a second would count it twice.
        source.tables["medications"] = medications.build_medications(
            store, order_types[0], encounters, conditions
        )
        used_types |= {order_types[0], "Medication"}
    if "Patient" in store:
        source.tables["patients"] = clinical.build_patients(store)
    if "Procedure" in store:
        source.deferred_tables["procedures"] = partial(clinical.build_procedures, store, encounters)
    if "Observation" in store:
        source.deferred_tables["labs"] = partial(clinical.build_labs, store, encounters)
    for name in sorted(store.resource_counts.keys() - used_types):
        reason = (
            f"{order_types[0]} is read instead" if name in order_types else "unused resource type"
        )
        source.unused_tables[name] = (reason, store.resource_counts[name])
    for path, resource_types in store.types_by_path.items():
        if resource_types & used_types:
            reader.usage.add(path, sorted(resource_types), sorted(resource_types & used_types))
    return source
