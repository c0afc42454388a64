"""Write synthetic files in the layout of OMOP."""

from pathlib import Path

from benchmarks.layout_files._events import write_queries

_QUERIES = {
    "concept.csv": """SELECT 10000 + code_index AS concept_id, 'Condition ' || code AS concept_name,
        'ICD10CM' AS vocabulary_id, code AS concept_code FROM codes
        UNION ALL SELECT 20000 + code_index, 'Finding ' || code, 'SNOMED',
            (84000000 + code_index)::VARCHAR FROM codes
        UNION ALL SELECT 30000 + code_index, drug, 'RxNorm', code_index::VARCHAR FROM drugs""",
    "visit_occurrence.csv": """SELECT visit AS visit_occurrence_id,
        9201 + visit % 3 AS visit_concept_id FROM visits""",
    "condition_occurrence.csv": """SELECT person AS person_id, visit AS visit_occurrence_id,
        time::DATE AS condition_start_date, 20000 + code_index AS condition_concept_id,
        10000 + code_index AS condition_source_concept_id, code AS condition_source_value
        FROM dx""",
    "drug_exposure.csv": """SELECT person AS person_id, visit AS visit_occurrence_id,
        time::DATE AS drug_exposure_start_date, 30000 + code_index AS drug_concept_id,
        drug AS drug_source_value FROM rx""",
    "person.csv": """SELECT person AS person_id, 8532 AS gender_concept_id,
        1930 + person % 69 AS year_of_birth FROM people""",
}


def write_files(directory: Path, row_count: int) -> None:
    """Write `row_count` diagnoses and orders, half of each."""
    write_queries(directory, row_count, _QUERIES)
