"""The OMOP common data model, 5.3 and 5.4, which agree on every column read here."""

from dataclasses import replace

from phenokin.errors import InputError
from phenokin.records.io.table_directory import TableDirectory
from phenokin.records.io.table_reader import TableReader
from phenokin.records.layouts.base import (
    TableMapping,
    defer_tables,
    map_tables,
    open_optional_table,
)
from phenokin.records.layouts.omop import concepts as vocabulary
from phenokin.records.layouts.omop import drugs, persons
from phenokin.records.schema import SourceTables, TableQuery

# Standard visit concepts, which stand for their descendants too.
# Outpatient: visit, office, clinic, hospital outpatient, telehealth (two), urgent care.
_OUTPATIENT_CONCEPTS_SQL = "('9202', '581477', '38004207', '8756', '5083', '722455', '8782')"
# Inpatient: visit, emergency room and inpatient, inpatient hospital, intensive care, observation.
_INPATIENT_CONCEPTS_SQL = "('9201', '262', '8717', '32037', '581385')"


def _map_events(
    table: str, date: str, vocabularies: str, expressions: dict[str, str], inputs: str = ""
) -> TableMapping:
    """Return the mapping of an event table. `vocabularies` is as in `build_code_expressions`."""
    domain = table.removesuffix("_occurrence")
    date_sql = f"CASE WHEN starts_with({date}time, {date}) THEN {date}time ELSE {date} END"
    code_expressions = vocabulary.build_code_expressions(domain, vocabularies)
    return TableMapping(
        table,
        {"patient_id": "person_id"},
        optional_columns={"visit_id": "visit_occurrence_id"},
        expressions={"date": date_sql} | code_expressions | expressions,
        required_inputs=f"{domain}_concept_id {date}",
        optional_inputs=f"{date}time {domain}_source_value {domain}_source_concept_id {inputs}",
    )


_CONDITIONS = _map_events(
    "condition_occurrence",
    "condition_start_date",
    "ICD9CM ICD10CM ICD10 ICD10GM",
    {"setting": "setting"},
)
_DEFERRED_MAPPINGS = {
    "procedures": _map_events(
        "procedure_occurrence", "procedure_date", "ICD9Proc ICD10PCS CPT4 HCPCS", {}
    ),
    "labs": _map_events(
        "measurement",
        "measurement_date",
        "LOINC",
        {
            "value": """coalesce(
                CASE operator_concept_id WHEN '4171756' THEN '<' WHEN '4171754' THEN '<='
                    WHEN '4172704' THEN '>' WHEN '4171755' THEN '>=' ELSE '' END || value_as_number,
                value_concept.concept_name, value_source_value)""",
            "unit": "coalesce(unit_concept.concept_code, unit_source_value)",
            "low": "range_low",
            "high": "range_high",
            "flag": """CASE value_as_concept_id WHEN '4267416' THEN 'low' WHEN '4328749' THEN 'high'
                WHEN '4069590' THEN 'normal' ELSE regexp_extract(value_concept.concept_name,
                    '(?i)^(low|high|(ab)?normal|(above|below|within) reference range)$') END""",
        },
        "operator_concept_id value_as_number value_as_concept_id value_source_value "
        "unit_concept_id unit_source_value range_low range_high",
    ),
}
_UNJOINED_MAPPINGS = {
    "observation_periods": TableMapping(
        "observation_period",
        {
            "patient_id": "person_id",
            "start_date": "observation_period_start_date",
            "end_date": "observation_period_end_date",
        },
    ),
}


def recognises(directory: TableDirectory) -> bool:
    return "condition_occurrence" in directory or "drug_exposure" in directory


def extract(reader: TableReader, directory: TableDirectory) -> SourceTables:
    if not recognises(directory):
        raise InputError(f"{directory.path} has neither condition_occurrence nor drug_exposure.")
    concepts = vocabulary.read_concepts(reader, directory)
    person_table = persons.open_persons(reader, directory)
    concept_id_queries = [f"SELECT gender_concept_id FROM {person_table}"]
    if has_conditions := "condition_occurrence" in directory:
        conditions = _CONDITIONS.open_source(reader, directory)
        used_codes = _list_condition_codes(reader, conditions, concepts)
        visits = open_optional_table(
            reader, directory, "visit_occurrence", "visit_occurrence_id visit_concept_id"
        )
        visits = reader.materialize_table(visits, unique_key="visit_occurrence_id")
        concept_id_queries += [
            f"SELECT concept_id FROM {used_codes}",
            f"SELECT visit_concept_id FROM {visits}",
        ]
    if has_drugs := "drug_exposure" in directory:
        exposures = drugs.open_exposures(reader, directory, concepts)
        drug_names = drugs.count_source_names(reader, exposures, concepts)
        concept_id_queries.append(f"SELECT concept_id FROM {drug_names}")
    ancestors = vocabulary.read_ancestors(reader, directory, concept_id_queries)

    source = SourceTables(
        "OMOP",
        map_tables(reader, directory, _UNJOINED_MAPPINGS),
        infer_icd=False,
        deferred_tables=defer_tables(
            reader, directory, _DEFERRED_MAPPINGS, lambda name: _build_joins(name, concepts)
        ),
    )
    if has_conditions:
        concept_joins = vocabulary.build_concept_joins(concepts, "condition")
        source.tables["diagnoses"] = _CONDITIONS.build_query(
            conditions, f"{concept_joins} {_build_setting_join(visits, ancestors)}"
        )
        queries = used_codes, concepts, ancestors
        source.code_ancestors = vocabulary.fetch_snomed_ancestors(reader, *queries)
        source.icd_proxies = vocabulary.fetch_icd_proxies(reader, directory, *queries)
    if has_drugs:
        source.tables["medications"] = drugs.build_medication_query(
            reader, exposures, drug_names, concepts, ancestors
        )
    if "person" in directory or "death" in directory:
        source.tables["patients"] = persons.build_patient_query(
            reader, directory, person_table, concepts, ancestors
        )
    return source


def _list_condition_codes(
    reader: TableReader, conditions: TableQuery, concepts: TableQuery
) -> TableQuery:
    """Return the distinct system, code and concept_id (the standard concept) of the conditions."""
    expressions = _CONDITIONS.expressions
    sql = f"""SELECT DISTINCT {expressions["system"]} AS system, {expressions["code"]} AS code,
            condition_concept_id AS concept_id
        FROM (
            SELECT DISTINCT condition_concept_id, condition_source_concept_id,
                NULL::VARCHAR AS condition_source_value
            FROM {conditions}
        ) {vocabulary.build_concept_joins(concepts, "condition")}"""
    return reader.materialize_table(replace(conditions, sql=sql))


def _build_setting_join(visits: TableQuery, ancestors: TableQuery) -> str:
    return f"""LEFT JOIN (
        SELECT visit_occurrence_id AS visit_key, setting FROM {visits} JOIN (
            SELECT concept_id, CASE
                WHEN bool_or(ancestor_id IN {_INPATIENT_CONCEPTS_SQL}) THEN 'inpatient'
                WHEN bool_or(ancestor_id IN {_OUTPATIENT_CONCEPTS_SQL}) THEN 'outpatient'
                WHEN concept_id <> '0' THEN 'other' END AS setting
            FROM {ancestors} GROUP BY concept_id
        ) ON concept_id = visit_concept_id
    ) ON visit_key = source.visit_occurrence_id"""


def _build_joins(table_name: str, concepts: TableQuery) -> str:
    """Return the joins of the mapping `_DEFERRED_MAPPINGS[table_name]`."""
    if table_name == "procedures":
        return vocabulary.build_concept_joins(concepts, "procedure")
    return f"""{vocabulary.build_concept_joins(concepts, "measurement")}
        LEFT JOIN {concepts} AS value_concept ON value_concept.concept_id = value_as_concept_id
        LEFT JOIN {concepts} AS unit_concept ON unit_concept.concept_id = unit_concept_id"""
