"""OMOP's person and death tables."""

from phenokin.records.io.table_directory import TableDirectory
from phenokin.records.io.table_reader import TableReader
from phenokin.records.layouts.base import open_optional_table
from phenokin.records.schema import TableQuery


def open_persons(reader: TableReader, directory: TableDirectory) -> TableQuery:
    return open_optional_table(
        reader,
        directory,
        "person",
        "person_id gender_concept_id year_of_birth",
        "care_site_id gender_source_value race_concept_id race_source_value "
        "ethnicity_concept_id ethnicity_source_value",
    )


def build_patient_query(
    reader: TableReader,
    directory: TableDirectory,
    persons: TableQuery,
    concepts: TableQuery,
    ancestors: TableQuery,
) -> TableQuery:
    """Return the patients. Sex is that of the nearest ancestor that is male or female."""
    deaths = open_optional_table(reader, directory, "death", "person_id death_date")
    sexes = f"""SELECT link.concept_id AS gender_concept_id, arg_min(sex, (distance, sex)) AS sex
        FROM (
            SELECT link.*, CASE ancestor_id WHEN '8507' THEN 'M' WHEN '8532' THEN 'F'
                ELSE {_build_sex_sql("concept_name")} END AS sex
            FROM {ancestors} AS link LEFT JOIN {concepts} AS concept
                ON concept.concept_id = ancestor_id
            WHERE link.concept_id IN (SELECT gender_concept_id FROM {persons})
        ) AS link WHERE sex IS NOT NULL GROUP BY link.concept_id"""
    concept_joins = " ".join(
        f"LEFT JOIN {concepts} AS {name} ON {name}.concept_id = {name}_concept_id"
        for name in ("gender", "race", "ethnicity")
    )
    return TableQuery(
        f"""SELECT person_id AS patient_id, year_of_birth AS birth_year,
            care_site_id AS clinic, death_date,
            coalesce(
                sex,
                CASE WHEN NOT regexp_matches(gender.concept_name, '(?i)unknown|not |no ')
                    THEN gender.concept_name END,
                {_build_sex_sql("gender_source_value")}
            ) AS sex,
            coalesce(race.concept_name, race_source_value) AS race,
            coalesce(ethnicity.concept_name, ethnicity_source_value) AS ethnicity
        FROM {persons} LEFT JOIN ({sexes}) USING (gender_concept_id) {concept_joins} FULL JOIN (
            SELECT person_id, min(death_date) AS death_date FROM {deaths} GROUP BY person_id
        ) USING (person_id)""",
        " with ".join(table.origin for table in (persons, deaths) if table.present_columns),
    )


def _build_sex_sql(column: str) -> str:
    suffix = "( sex| gender)?( [(]finding[)])?"
    return f"""CASE WHEN regexp_full_match({column}, '(?i)(m|male|man){suffix}') THEN 'M'
        WHEN regexp_full_match({column}, '(?i)(f|female|woman){suffix}') THEN 'F' END"""
