"""Write synthetic files in the layout of Synthea's CSV export."""

from pathlib import Path

from benchmarks.layout_files._events import write_queries

_QUERIES = {
    "encounters.csv": "SELECT visit AS id, 'ambulatory' AS encounterclass FROM visits",
    "conditions.csv": """SELECT time::DATE AS start, person AS patient, visit AS encounter,
        84000000 + code_index AS code, 'Finding ' || code_index AS description FROM dx""",
    "medications.csv": """SELECT time AS start, person AS patient, visit AS encounter,
        300000 + code_index AS code, drug AS description, 84000000 + code_index AS reasoncode,
        'Finding ' || code_index AS reasondescription FROM rx""",
    "patients.csv": "SELECT person AS id, '1950-01-01' AS birthdate, 'F' AS gender FROM people",
}


def write_files(directory: Path, row_count: int) -> None:
    """Write `row_count` diagnoses and orders, half of each."""
    write_queries(directory, row_count, _QUERIES)
