"""OMOP's vocabulary tables: concepts, their hierarchy, and the ICD codes that map to them."""

from dataclasses import replace

from phenokin.records.io.table_directory import TableDirectory
from phenokin.records.io.table_reader import TableReader
from phenokin.records.layouts.base import open_optional_table
from phenokin.records.schema import TableQuery


def read_concepts(reader: TableReader, directory: TableDirectory) -> TableQuery:
    # The vocabulary is distributed with tabs and no quoting, and some names contain a quote.
    columns = "concept_id concept_name vocabulary_id concept_code"
    concepts = open_optional_table(
        reader, directory, "concept", columns, "concept_class_id", unquoted_tsv=True
    )
    # Concept 0 means "no matching concept".
    concepts = replace(concepts, sql=f"FROM {concepts} WHERE concept_id <> '0'")
    return reader.materialize_table(concepts, unique_key="concept_id")


def read_ancestors(
    reader: TableReader, directory: TableDirectory, concept_id_queries: list[str]
) -> TableQuery:
    """Return concept_id, ancestor_id and distance for the concepts that the queries select.

    Each concept is its own ancestor, at distance 0. The full table has tens of millions of rows,
    so it is scanned once.
    """
    hierarchy = open_optional_table(
        reader,
        directory,
        "concept_ancestor",
        "ancestor_concept_id descendant_concept_id",
        "min_levels_of_separation",
    )
    used_ids = " UNION ALL ".join(concept_id_queries)
    sql = f"""WITH used(concept_id) AS (SELECT DISTINCT * FROM ({used_ids}))
        SELECT concept_id, concept_id AS ancestor_id, 0 AS distance FROM used
        UNION SELECT concept_id, ancestor_concept_id,
            greatest(TRY_CAST(min_levels_of_separation AS INTEGER), 1)
        FROM {hierarchy} JOIN used ON descendant_concept_id = concept_id
        WHERE ancestor_concept_id <> concept_id"""
    return reader.materialize_table(replace(hierarchy, sql=sql))


def build_concept_joins(concepts: TableQuery, domain: str) -> str:
    """Return SQL that joins source_concept and standard_concept to a table such as `condition`."""
    return f"""LEFT JOIN {concepts} AS source_concept
            ON source_concept.concept_id = {domain}_source_concept_id
        LEFT JOIN {concepts} AS standard_concept
            ON standard_concept.concept_id = {domain}_concept_id"""


def build_code_expressions(domain: str, preferred_vocabularies: str) -> dict[str, str]:
    """Return SQL for code, system and name, on the result of `build_concept_joins`.

    They are the source concept's if its vocabulary is one of the space-separated
    `preferred_vocabularies`, and otherwise the standard concept's.
    """
    code, system, name = (
        f"""CASE WHEN source_concept.vocabulary_id IN {tuple(preferred_vocabularies.split())}
            OR standard_concept.concept_id IS NULL
            THEN source_concept.{column} ELSE standard_concept.{column} END"""
        for column in ("concept_code", "vocabulary_id", "concept_name")
    )
    fallbacks = f"{domain}_source_value, 'concept ' || nullif({domain}_concept_id, '0')"
    return {"code": f"coalesce({code}, {fallbacks})", "system": system, "name": name}


def fetch_snomed_ancestors(
    reader: TableReader, used_codes: TableQuery, concepts: TableQuery, ancestors: TableQuery
) -> list[tuple]:
    """Link each code in use to its standard SNOMED concept, and to that concept's ancestors.

    `used_codes` has the columns system, code and concept_id (the standard concept).
    """
    return reader.fetch_rows(
        f"""SELECT system, code, concept_code, distance = 0
        FROM {used_codes} JOIN {ancestors} USING (concept_id)
        JOIN {concepts} AS concept ON concept.concept_id = ancestor_id
        WHERE vocabulary_id = 'SNOMED' AND system IS NOT NULL AND code IS NOT NULL""",
        ancestors.origin,
    )


def fetch_icd_proxies(
    reader: TableReader,
    directory: TableDirectory,
    used_codes: TableQuery,
    concepts: TableQuery,
    ancestors: TableQuery,
) -> list[tuple]:
    """Return the ICD codes that map to each SNOMED code in use, or to its nearest such ancestor.

    A combination code, which maps to several concepts, counts only where no other code does.
    """
    relationships = open_optional_table(
        reader,
        directory,
        "concept_relationship",
        "concept_id_1 concept_id_2 relationship_id",
        "invalid_reason",
    )
    return reader.fetch_rows(
        f"""WITH mappings AS (
            SELECT concept_id_2 AS ancestor_id, vocabulary_id, concept_code,
                count(DISTINCT concept_id_2) OVER (PARTITION BY concept_id_1) > 1 AS is_combination
            FROM {relationships} JOIN {concepts} ON concept_id = concept_id_1
            WHERE relationship_id = 'Maps to' AND invalid_reason IS NULL
                AND vocabulary_id IN ('ICD10CM', 'ICD9CM', 'ICD10') AND concept_code IS NOT NULL
        )
        SELECT code, vocabulary_id, concept_code
        FROM {used_codes} JOIN {ancestors} USING (concept_id) JOIN mappings USING (ancestor_id)
        WHERE system = 'SNOMED'
        QUALIFY rank() OVER (PARTITION BY code ORDER BY distance, is_combination) = 1""",
        relationships.origin,
    )
