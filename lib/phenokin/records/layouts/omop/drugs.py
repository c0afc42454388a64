"""OMOP's drug exposures, each named by the most reliable text that the extract has for it."""

import re
from dataclasses import replace
from itertools import groupby
from operator import itemgetter

import pandas as pd

from phenokin._utils.small_counts import MIN_REPORTABLE_COUNT
from phenokin.records.io.table_directory import TableDirectory
from phenokin.records.io.table_reader import TableReader
from phenokin.records.layouts.base import TableMapping
from phenokin.records.schema import TableQuery
from phenokin.records.terminology.drug_words import LOCAL_ROUTES, find_route, split_words
from phenokin.records.terminology.drugs import resolve_drug

_EXPOSURES = TableMapping(
    "drug_exposure",
    {"patient_id": "person_id", "date": "drug_exposure_start_date"},
    optional_columns={"visit_id": "visit_occurrence_id"},
    expressions={"drug": "coalesce(chosen_name, nullif(drug_concept_id, '0'), source_name)"},
    required_inputs="drug_concept_id",
    optional_inputs="drug_source_value drug_source_concept_id",
)
_NDC_PATTERN = re.compile(r"[\d-]{10,13}")


def open_exposures(
    reader: TableReader, directory: TableDirectory, concepts: TableQuery
) -> TableQuery:
    """Return drug_exposure with source_name: the source concept's name, or the source value."""
    exposures = _EXPOSURES.open_source(reader, directory)
    sql = f"""SELECT exposure.*, coalesce(concept_name, drug_source_value) AS source_name
        FROM {exposures} AS exposure LEFT JOIN {concepts} ON concept_id = drug_source_concept_id"""
    return replace(exposures, sql=sql)


def count_source_names(
    reader: TableReader, exposures: TableQuery, concepts: TableQuery
) -> TableQuery:
    """Return concept_id, source_name, patient_count and is_publishable.

    A name may be published if `MIN_REPORTABLE_COUNT` patients, or all with the concept, have it.
    A concept in `concepts` needs no source name, so its patients are not counted.
    """
    sql = f"""SELECT drug_concept_id AS concept_id, source_name,
            count(DISTINCT person_id) AS patient_count,
            patient_count >= least(
                {MIN_REPORTABLE_COUNT}, max(patient_count) OVER (PARTITION BY drug_concept_id)
            ) AS is_publishable
        FROM (
            SELECT DISTINCT drug_concept_id, if(concept_name IS NULL, person_id, NULL) AS person_id,
                if(concept_name IS NULL, source_name, NULL) AS source_name
            FROM {exposures} LEFT JOIN {concepts} ON concept_id = drug_concept_id
            WHERE drug_concept_id <> '0'
        )
        GROUP BY drug_concept_id, ROLLUP (source_name)"""
    return reader.materialize_table(replace(exposures, sql=sql))


def build_medication_query(
    reader: TableReader,
    exposures: TableQuery,
    source_names: TableQuery,
    concepts: TableQuery,
    ancestors: TableQuery,
) -> TableQuery:
    """Name each drug by its ingredients, else by its concept, else by a source name."""
    names = _choose_source_names(reader, source_names)
    names |= _name_concepts(reader, source_names, concepts, ancestors)
    frame = pd.DataFrame(names.items(), columns=["drug_concept_id", "chosen_name"], dtype="string")
    name_table = reader.open_table(frame, "drug_concept_id chosen_name")
    return _EXPOSURES.build_query(exposures, f"LEFT JOIN {name_table} USING (drug_concept_id)")


def _name_concepts(
    reader: TableReader, source_names: TableQuery, concepts: TableQuery, ancestors: TableQuery
) -> dict[str, str]:
    """Return the ingredients' names, or else the concept's own name, by concept id."""
    rows = reader.fetch_rows(
        f"""SELECT used.concept_id, min(concept_name) FILTER (distance = 0),
            string_agg(DISTINCT concept_name, ' / ' ORDER BY concept_name) FILTER (
                concept_class_id = 'Ingredient' AND starts_with(vocabulary_id, 'RxNorm')
            )
        FROM (SELECT DISTINCT concept_id FROM {source_names}) AS used
        JOIN {ancestors} USING (concept_id)
        JOIN {concepts} AS concept ON concept.concept_id = ancestor_id GROUP BY used.concept_id""",
        concepts.origin,
    )
    names = {}
    for concept_id, product, ingredients in rows:
        # The route determines the class: timolol for the eye is not a cardiac drug.
        route = find_route(split_words(product)) if product and ingredients else None
        if name := f"{ingredients} ({route})" if route in LOCAL_ROUTES else ingredients or product:
            names[concept_id] = name
    return names


def _choose_source_names(reader: TableReader, source_names: TableQuery) -> dict[str, str]:
    """Return a source name for each concept that has no name; a known drug if possible.

    An NDC in FDA's directory is no patient's text, so it may be published at any count.
    """
    rows = reader.fetch_rows(
        f"""SELECT concept_id, source_name, is_publishable
        FROM {source_names} WHERE source_name IS NOT NULL
        ORDER BY concept_id, regexp_matches(source_name, '[A-Za-z]') DESC, patient_count DESC,
            source_name""",
        source_names.origin,
    )
    names = {}
    for concept_id, group in groupby(rows, itemgetter(0)):
        candidates = {name: is_publishable for _, name, is_publishable in group}
        publishable = (name for name in candidates if candidates[name])
        known = (
            name
            for name in candidates
            if (candidates[name] or _NDC_PATTERN.fullmatch(name)) and resolve_drug(name)
        )
        if name := next(known, None) or next(publishable, None):
            names[concept_id] = name
    return names
