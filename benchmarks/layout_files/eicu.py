"""Write synthetic files in eICU's layout."""

from pathlib import Path

import duckdb

from phenokin.records.io.database import quote_path
from phenokin.records.terminology import icd

_DRUGS = ["FUROSEMIDE", "ASPIRIN EC", "METOPROLOL TARTRATE", "LISINOPRIL", "WARFARIN SODIUM"]


def write_files(directory: Path, row_count: int) -> None:
    """Write `row_count` diagnoses and orders, half of each, for stays of 20 rows."""
    codes = [f"{code[:3]}.{code[3:]}" for code in icd.load_code_names("icd9") if code[0].isdigit()]
    stay_count = max(row_count // 20, 1)
    queries = {
        "patient": f"""SELECT i AS patientunitstayid, i AS patienthealthsystemstayid,
            '002-' || (i * 4 // 5) AS uniquepid, 'Female' AS gender, 20 + i % 69 AS age,
            2014 + i % 2 AS hospitaldischargeyear, -(i % 900) AS hospitaladmitoffset,
            9000 AS hospitaldischargeoffset, '08:00:00' AS hospitaladmittime24,
            'Alive' AS hospitaldischargestatus, i % 200 AS hospitalid
            FROM range({stay_count}) AS rows(i)""",
        "diagnosis": f"""SELECT i // 10 % {stay_count} AS patientunitstayid,
            hash(i) % 5000 AS diagnosisoffset, codes[(1 + hash(i, 1) % 3000)::INTEGER] AS icd9code
            FROM range({row_count // 2}) AS rows(i), (SELECT {codes[::4]} AS codes)""",
        "medication": f"""SELECT i // 10 % {stay_count} AS patientunitstayid,
            hash(i) % 5000 AS drugorderoffset, 'No' AS drugordercancelled,
            if(i % 7 < 3, NULL, {_DRUGS}[1 + i % 5] || ' ' || (1 + hash(i) % 300) || ' MG')
                AS drugname,
            1000 + i % 5 AS drughiclseqno, 'PO' AS routeadmin
            FROM range({row_count - row_count // 2}) AS rows(i)""",
    }
    for name, query in queries.items():
        duckdb.execute(f"COPY ({query}) TO {quote_path(directory / f'{name}.csv')}")
