"""Write synthetic files in the layout of MEDS."""

from pathlib import Path

from benchmarks.layout_files._events import write_queries

_QUERIES = {
    "data/0.parquet": """SELECT person AS subject_id, time, 'DIAGNOSIS//ICD//10//' || code AS code,
        visit AS hadm_id FROM dx
        UNION ALL SELECT person, time, 'MEDICATION//START//' || drug, visit FROM rx
        UNION ALL SELECT person, NULL, 'GENDER//F', NULL FROM people""",
}


def write_files(directory: Path, row_count: int) -> None:
    """Write `row_count` diagnoses and orders, half of each."""
    write_queries(directory, row_count, _QUERIES)
