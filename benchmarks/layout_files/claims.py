"""Write synthetic files in DE-SynPUF's layout."""

from pathlib import Path

import duckdb

from phenokin.records.io.database import quote_path
from phenokin.records.terminology import icd


def write_files(directory: Path, row_count: int) -> None:
    """Write `row_count` diagnoses and fills, half of each, with five diagnoses to a claim."""
    codes = list(icd.load_code_names("icd9"))[::4]
    patient_count = max(row_count // 20, 1)
    patient_sql = f"printf('%016X', hash(i % {patient_count}))"
    date_sql = "strftime(DATE '2008-01-01' + (hash(i) % 1095)::INTEGER, '%Y%m%d')"
    code_columns = ", ".join(
        f"{f'codes[(1 + hash(i, {number}) % 3000)::INTEGER]' if number <= 5 else 'NULL'} "
        f"AS ICD9_DGNS_CD_{number}"
        for number in range(1, 11)
    )
    queries = {
        "2008_to_2010_Outpatient_Claims": f"""SELECT {patient_sql} AS DESYNPUF_ID, i AS CLM_ID,
            {date_sql} AS CLM_THRU_DT, {code_columns}
            FROM range({row_count // 10}) AS rows(i), (SELECT {codes} AS codes)""",
        "2008_to_2010_Prescription_Drug_Events": f"""SELECT {patient_sql} AS DESYNPUF_ID,
            {date_sql} AS SRVC_DT, printf('00093%04d01', hash(i, 1) % 3000) AS PROD_SRVC_ID
            FROM range({row_count // 2}) AS rows(i)""",
        "2008_Beneficiary_Summary_File": f"""SELECT {patient_sql} AS DESYNPUF_ID,
            19400101 AS BENE_BIRTH_DT, NULL AS BENE_DEATH_DT, 1 + i % 2 AS BENE_SEX_IDENT_CD
            FROM range({patient_count}) AS rows(i)""",
    }
    for name, query in queries.items():
        duckdb.execute(f"COPY ({query}) TO {quote_path(directory / f'DE1_0_{name}_Sample_1.csv')}")
