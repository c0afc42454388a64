"""Synthetic events, which several modules of this package write in their layouts."""

from pathlib import Path

import duckdb

from phenokin.records.io.database import quote_path
from phenokin.records.terminology import icd

CODE_COUNT = 3000
_DRUGS = ["furosemide", "aspirin", "metoprolol", "lisinopril", "warfarin"]


def write_queries(directory: Path, row_count: int, queries: dict[str, str]) -> None:
    """Write each query to the file that its key names.

    A query may use the views `dx` and `rx`, which have `row_count` rows between them, and
    `visits` (4 for each patient), `people`, `codes` and `drugs`.
    """
    codes = list(icd.load_code_names("icd10"))[::20][:CODE_COUNT]
    visit_count = max(row_count // 5, 1)
    with duckdb.connect() as connection:
        connection.execute(
            f"""CREATE TABLE codes AS SELECT i AS code_index, codes[i + 1] AS code
                FROM range({len(codes)}) AS rows(i), (SELECT {codes} AS codes);
            CREATE TABLE drugs AS SELECT i AS code_index,
                {_DRUGS}[1 + i % 5] || ' ' || (1 + i // 5) || ' MG' AS drug
                FROM range({len(codes)}) AS rows(i);
            CREATE VIEW visits AS SELECT i + 1 AS visit, i // 4 + 1 AS person,
                TIMESTAMP '2015-01-01' + to_hours((hash(i) % 50000)::INTEGER) AS time
                FROM range({visit_count}) AS rows(i);
            CREATE VIEW people AS SELECT DISTINCT person FROM visits;
            CREATE VIEW events AS SELECT i, visit, person, time,
                hash(i) % {len(codes)} AS code_index
                FROM range({row_count}) AS rows(i)
                JOIN visits ON visit = i // 5 % {visit_count} + 1;
            CREATE VIEW dx AS FROM events JOIN codes USING (code_index) WHERE i % 2 = 0;
            CREATE VIEW rx AS FROM events JOIN drugs USING (code_index) WHERE i % 2 = 1"""
        )
        for name, query in queries.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            connection.execute(f"COPY ({query}) TO {quote_path(directory / name)}")
