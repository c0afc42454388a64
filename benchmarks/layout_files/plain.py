"""Write synthetic files in the plain layout, against which the other layouts are timed."""

from pathlib import Path

from benchmarks.layout_files._events import write_queries

_EVENT_COLUMNS = "person AS patient_id, visit AS visit_id, time AS date"
_QUERIES = {
    "diagnoses.csv": f"SELECT {_EVENT_COLUMNS}, code, 'icd10' AS system FROM dx",
    "medications.csv": f"SELECT {_EVENT_COLUMNS}, drug FROM rx",
    "patients.csv": """SELECT person AS patient_id, 'F' AS sex, 1930 + person % 69 AS birth_year
        FROM people""",
}


def write_files(directory: Path, row_count: int) -> None:
    """Write `row_count` diagnoses and orders, half of each."""
    write_queries(directory, row_count, _QUERIES)
