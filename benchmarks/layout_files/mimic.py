"""Write synthetic files in the layout of MIMIC-IV."""

from pathlib import Path

from benchmarks.layout_files._events import write_queries

_QUERIES = {
    "admissions.csv": """SELECT person AS subject_id, visit AS hadm_id, time AS admittime,
        time + INTERVAL 3 DAY AS dischtime FROM visits""",
    "diagnoses_icd.csv": """SELECT person AS subject_id, visit AS hadm_id, code AS icd_code,
        10 AS icd_version FROM dx""",
    "prescriptions.csv": """SELECT person AS subject_id, visit AS hadm_id, time AS starttime,
        'MAIN' AS drug_type, drug FROM rx""",
    "patients.csv": """SELECT person AS subject_id, 'F' AS gender, 20 + person % 69 AS anchor_age,
        2015 AS anchor_year FROM people""",
}


def write_files(directory: Path, row_count: int) -> None:
    """Write `row_count` diagnoses and orders, half of each."""
    write_queries(directory, row_count, _QUERIES)
