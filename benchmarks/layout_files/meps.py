"""Write synthetic files with MEPS's names and columns, as CSV."""

from pathlib import Path

import duckdb

from phenokin.records.io.database import quote_path
from phenokin.records.terminology import icd

_DRUGS = ["FUROSEMIDE", "ASPIRIN", "METOPROLOL", "LISINOPRIL", "WARFARIN"]


def write_files(directory: Path, row_count: int) -> None:
    """Write 4 conditions, 6 office visits and 10 fills of 5 drugs for each 20 of `row_count`."""
    codes = sorted({code[:3] for code in icd.load_code_names("icd10")})
    person_count = max(row_count // 20, 1)
    person_sql = "2300000000 + person"

    def build_rows_sql(rows_per_person: int) -> str:
        return f"range({person_count}) AS persons(person), range({rows_per_person}) AS rows(i)"

    queries = {
        "h209": f"""SELECT {person_sql} AS DUPERSID, 23 AS PANEL, 1 + person % 2 AS SEX,
            1930 + person % 80 AS DOBYY FROM {build_rows_sql(1)}""",
        "h207": f"""SELECT {person_sql} AS DUPERSID, DUPERSID || '00' || i AS CONDIDX,
            1 + i % 3 AS CONDRN, codes[(1 + hash(person, i) % len(codes))::INTEGER] AS ICD10CDX
            FROM {build_rows_sql(4)}, (SELECT {codes} AS codes)""",
        "h206if1": f"""SELECT {person_sql} AS DUPERSID, DUPERSID || '00' || i % 4 AS CONDIDX,
            DUPERSID * 1000 + i AS EVNTIDX FROM {build_rows_sql(11)}""",
        "h206g": f"""SELECT {person_sql} AS DUPERSID, DUPERSID * 1000 + i AS EVNTIDX,
            2018 AS OBDATEYR, 1 + hash(person, i) % 12 AS OBDATEMM FROM {build_rows_sql(6)}""",
        "h206a": f"""SELECT {person_sql} AS DUPERSID, DUPERSID * 1000 + 6 + i % 5 AS LINKIDX,
            1 + i % 3 AS PURCHRD, {_DRUGS}[1 + i % 5] AS RXDRGNAM FROM {build_rows_sql(10)}""",
    }
    for name, query in queries.items():
        duckdb.execute(f"COPY ({query}) TO {quote_path(directory / f'{name}.csv')}")
