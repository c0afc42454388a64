"""Write a FHIR bulk export: Condition and MedicationRequest, with encounters and patients."""

from pathlib import Path

import duckdb

_ROWS_PER_PATIENT, _ROWS_PER_ENCOUNTER, _DRUG_COUNT = 20, 4, 2000


def write_files(directory: Path, row_count: int) -> None:
    """Write `row_count` events as NDJSON, half of them diagnoses and half orders."""
    condition_count = row_count // 2
    references = f"""{{reference: 'Patient/p' || i // {_ROWS_PER_PATIENT // 2}}} AS subject,
        {{reference: 'Encounter/e' || i // {_ROWS_PER_ENCOUNTER // 2}}} AS encounter"""
    date = "(DATE '2015-01-01' + (hash({}) % 3000)::INTEGER) || 'T09:30:00-05:00'"
    event_date = date.format(f"i // {_ROWS_PER_ENCOUNTER // 2}")
    diagnosis = """printf('%s%02d.%d', 'EFIJKM'[(hash(i) % 6)::INTEGER + 1], hash(i, 1) % 90,
        hash(i, 2) % 10)"""
    queries = {
        "Patient": (
            row_count // _ROWS_PER_PATIENT,
            "if(i % 2, 'male', 'female') AS gender, (1930 + i % 70) || '-06-15' AS birthDate",
        ),
        "Encounter": (
            row_count // _ROWS_PER_ENCOUNTER,
            f"""'finished' AS status, {{code: 'AMB'}} AS class,
            {{start: {date.format("i")}}} AS period""",
        ),
        "Condition": (
            condition_count,
            f"""{references}, {event_date} AS recordedDate,
            {{coding: [{{system: 'http://hl7.org/fhir/sid/icd-10-cm', code: {diagnosis}}}]}}
                AS code""",
        ),
        "MedicationRequest": (
            row_count - condition_count,
            f"""{references}, {event_date} AS authoredOn, 'completed' AS status, 'order' AS intent,
            {{reference: 'Medication/m' || hash(i) % {_DRUG_COUNT}}} AS medicationReference""",
        ),
        "Medication": (
            _DRUG_COUNT,
            """{text: ['lisinopril', 'metformin', 'furosemide', 'atorvastatin'][i % 4 + 1]
                || ' ' || i // 4 + 1 || ' MG Oral Tablet'} AS code""",
        ),
    }
    with duckdb.connect() as connection:
        for resource_type, (resource_count, columns) in queries.items():
            connection.execute(
                f"""COPY (SELECT '{resource_type}' AS resourceType,
                    '{resource_type[0].lower()}' || i AS id, {columns}
                FROM range({resource_count}) AS numbers(i)) TO ? (FORMAT json)""",
                [str(directory / f"{resource_type}.ndjson")],
            )
