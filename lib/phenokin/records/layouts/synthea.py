"""Synthea's CSV export: conditions, medications with their reasons, procedures and observations."""

from phenokin.records.io.table_directory import TableDirectory
from phenokin.records.io.table_reader import TableReader
from phenokin.records.layouts.base import (
    TableMapping,
    defer_tables,
    map_tables,
    open_optional_table,
)
from phenokin.records.schema import SourceTables
from phenokin.records.terminology.code_sets import SOCIAL_FINDING_CODES

_EVENT_COLUMNS = {"patient_id": "patient", "date": "start", "visit_id": "encounter"}
# The other columns identify a person: names, numbers of documents, and places smaller than a state.
_PATIENT_ATTRIBUTES = "marital race ethnicity state income healthcare_expenses healthcare_coverage"
_MAPPINGS = {
    "diagnoses": TableMapping(
        "conditions",
        _EVENT_COLUMNS | {"code": "code", "name": "description"},
        expressions={
            "system": "coalesce(source.system, 'snomed')",
            "setting": "encounterclass",
            "skip": f"""CASE WHEN code IN {SOCIAL_FINDING_CODES}
                THEN 'social or administrative finding' END""",
        },
        optional_inputs="system",
        is_required=True,
    ),
    "medications": TableMapping(
        "medications",
        _EVENT_COLUMNS
        | {"drug": "code", "drug_name": "description"}
        | {"diagnosis": "reasoncode", "name": "reasondescription"},
        constants={"system": "snomed"},
    ),
    "patients": TableMapping(
        "patients",
        {"patient_id": "id", "birth_year": "birthdate", "sex": "gender"},
        optional_columns={"death_date": "deathdate"}
        | {name: name for name in _PATIENT_ATTRIBUTES.split()},
    ),
}
_DEFERRED_MAPPINGS = {
    "procedures": TableMapping(
        "procedures",
        {"patient_id": "patient", "visit_id": "encounter", "code": "code", "name": "description"},
        expressions={
            "date": "coalesce(start, source.date)",  # Older releases have the second.
            "system": "coalesce(source.system, 'snomed')",
        },
        optional_inputs="start date system",
    ),
    "labs": TableMapping(
        "observations",
        _EVENT_COLUMNS | {"date": "date", "code": "code", "name": "description", "value": "value"},
        optional_columns={"unit": "units"},
        expressions={
            "system": r"CASE WHEN regexp_full_match(code, '\d+-\d') THEN 'loinc' END",
            # Survey answers include the patient's address. Older releases have no category.
            "skip": """CASE WHEN NOT coalesce(
                category IN ('laboratory', 'vital-signs'),
                type = 'numeric' AND encounter IS NOT NULL,
                true
            ) THEN 'not a lab result or vital sign' END""",
        },
        optional_inputs="category type",
    ),
}


def recognises(directory: TableDirectory) -> bool:
    return "conditions" in directory and "diagnoses" not in directory


def extract(reader: TableReader, directory: TableDirectory) -> SourceTables:
    encounters = open_optional_table(reader, directory, "encounters", "id encounterclass")
    encounters = reader.materialize_table(encounters, unique_key="id")
    join_clauses = {"diagnoses": f"LEFT JOIN {encounters} ON encounter = id"}
    return SourceTables(
        "Synthea",
        map_tables(reader, directory, _MAPPINGS, join_clauses),
        deferred_tables=defer_tables(reader, directory, _DEFERRED_MAPPINGS),
    )
