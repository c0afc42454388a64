"""CMS's synthetic Medicare claims, DE-SynPUF: any of its files, from any of its 20 samples."""

import re
from functools import partial

from phenokin.errors import InputError
from phenokin.records.io.query_union import concatenate_queries
from phenokin.records.io.table_directory import TableDirectory
from phenokin.records.io.table_reader import TableReader
from phenokin.records.io.wide_columns import unpivot_columns
from phenokin.records.schema import SourceTables, TableQuery

YEARS = {2008, 2009, 2010}
_FILE_NAME_PATTERN = re.compile(
    r"DE1_0_(?P<year>\d{4})(_to_\d{4})?_"
    r"(?P<kind>Beneficiary|Inpatient|Outpatient|Carrier|Prescription)_\w+?_Sample"
    r"(_(?P<sample>\d+)[AB]?)?",
    re.IGNORECASE,
)
# A carrier claim is a physician's bill, and does not say whether the patient was in hospital.
_SETTINGS_SQL = {"inpatient": "'inpatient'", "outpatient": "'outpatient'", "carrier": "NULL"}
_CLAIM_COLUMNS = ["desynpuf_id", "clm_id", "clm_thru_dt"]
_DIAGNOSIS_COLUMN_PATTERN = r"(line_)?icd9_dgns_cd_\d+"
# ICD9_PRCDR_CD_2 to 6 hold diagnosis codes in CMS's files, so they are not read.
_PROCEDURE_COLUMN_PATTERNS = {"icd9": r"icd9_prcdr_cd_1", "hcpcs": r"hcpcs_cd_\d+"}
_SUMMARY_COLUMNS = "desynpuf_id bene_birth_dt bene_death_dt bene_sex_ident_cd"
_COVERAGE_COLUMNS = "bene_hi_cvrage_tot_mons bene_smi_cvrage_tot_mons"


def _match_files(directory: TableDirectory, *kinds: str) -> list[re.Match[str]]:
    matches = filter(None, map(_FILE_NAME_PATTERN.match, directory.table_names))
    return [match for match in matches if not kinds or match["kind"].lower() in kinds]


def recognises(directory: TableDirectory) -> bool:
    return bool(_match_files(directory))


def extract(reader: TableReader, directory: TableDirectory) -> SourceTables:
    claim_files = _match_files(directory, *_SETTINGS_SQL)
    drug_files = _match_files(directory, "prescription")
    if not claim_files and not drug_files:
        raise InputError(
            f"{directory.path} has no DE-SynPUF file of claims or prescription drug events, such "
            "as DE1_0_2008_to_2010_Inpatient_Claims_Sample_1.csv."
        )
    source = SourceTables("DE-SynPUF", {})
    if claim_files:
        source.tables["diagnoses"] = concatenate_queries(
            [_open_diagnoses(reader, directory, file) for file in claim_files]
        )
        source.deferred_tables["procedures"] = partial(
            _open_procedures, reader, directory, claim_files
        )
    if drug_files:
        source.tables["medications"] = concatenate_queries(
            [_open_fills(reader, directory, file) for file in drug_files]
        )
    if summary_files := _match_files(directory, "beneficiary"):
        # Without every year's summary, claims would fall outside their patient's periods.
        has_coverage = {(file["sample"], int(file["year"])) for file in summary_files} >= {
            (file["sample"], year) for file in claim_files + drug_files for year in YEARS
        }
        summaries = _read_summaries(reader, directory, summary_files, has_coverage)
        source.tables["patients"] = _build_patient_query(summaries)
        if has_coverage:
            source.tables["observation_periods"] = _build_period_query(summaries)
    return source


def _find_columns(
    reader: TableReader, directory: TableDirectory, file: re.Match[str], pattern: str
) -> list[str]:
    header = reader.read_header(directory[file.string], " ".join(_CLAIM_COLUMNS))
    names = (str(name).strip().lower() for name in header)
    return [name for name in names if re.fullmatch(pattern, name)]


def _open_claim_codes(
    reader: TableReader,
    directory: TableDirectory,
    file: re.Match[str],
    code_columns: list[str],
    constants_sql: str,
) -> TableQuery:
    """Return one row for each code of each claim, dated at the claim's end, when it is coded."""
    claims = reader.open_table(directory[file.string], [*_CLAIM_COLUMNS, *code_columns])
    return TableQuery(
        f"""SELECT desynpuf_id AS patient_id, clm_thru_dt AS "date", clm_id AS visit_id, code,
            {constants_sql}
        FROM {unpivot_columns(claims, code_columns)}""",
        claims.origin,
        frozenset({"code"} if claims.numeric_columns & {*code_columns} else ()),
    )


def _open_diagnoses(
    reader: TableReader, directory: TableDirectory, file: re.Match[str]
) -> TableQuery:
    # If the file has no such column, asking for the first gives the error that names it.
    columns = _find_columns(reader, directory, file, _DIAGNOSIS_COLUMN_PATTERN)
    constants_sql = f"'icd9' AS system, {_SETTINGS_SQL[file['kind'].lower()]}::VARCHAR AS setting"
    return _open_claim_codes(reader, directory, file, columns or ["icd9_dgns_cd_1"], constants_sql)


def _open_procedures(
    reader: TableReader, directory: TableDirectory, files: list[re.Match[str]]
) -> TableQuery:
    queries = [
        _open_claim_codes(reader, directory, file, columns, f"'{system}' AS system")
        for file in files
        for system, pattern in _PROCEDURE_COLUMN_PATTERNS.items()
        if (columns := _find_columns(reader, directory, file, pattern))
    ]
    if not queries:
        return TableQuery.make_empty(["patient_id", "date", "code"], str(directory.path))
    # Most claims have no procedure, which is no defect of the row.
    procedures = concatenate_queries(queries)
    return TableQuery(
        f"FROM {procedures} WHERE code IS NOT NULL", procedures.origin, procedures.numeric_columns
    )


def _open_fills(reader: TableReader, directory: TableDirectory, file: re.Match[str]) -> TableQuery:
    fills = reader.open_table(directory[file.string], "desynpuf_id srvc_dt prod_srvc_id")
    # CMS writes every NDC with 11 digits, so zeros that a spreadsheet dropped can be restored.
    return TableQuery(
        f"""SELECT desynpuf_id AS patient_id, srvc_dt AS "date",
            if(regexp_full_match(prod_srvc_id, '[1-9]\\d{{6,9}}'), lpad(prod_srvc_id, 11, '0'),
                prod_srvc_id) AS drug
        FROM {fills}""",
        fills.origin,
    )


def _read_summaries(
    reader: TableReader, directory: TableDirectory, files: list[re.Match[str]], has_coverage: bool
) -> TableQuery:
    """Return one row for each beneficiary and year."""
    required = f"{_SUMMARY_COLUMNS} {_COVERAGE_COLUMNS if has_coverage else ''}"
    queries = []
    for file in files:
        rows = reader.open_table(directory[file.string], required, "bene_race_cd")
        queries.append(
            TableQuery(f"SELECT *, {int(file['year'])} AS year FROM {rows}", rows.origin)
        )
    return reader.materialize_table(concatenate_queries(queries))


def _build_patient_query(summaries: TableQuery) -> TableQuery:
    return TableQuery(
        rf"""SELECT desynpuf_id AS patient_id, min(bene_death_dt) AS death_date,
            regexp_replace(min(bene_birth_dt), '^(\d{{4}})\d{{4}}(\.0)?$', '\1') AS birth_year,
            CASE min(bene_sex_ident_cd::INTEGER) WHEN 1 THEN 'M' WHEN 2 THEN 'F' END AS sex,
            CASE min(bene_race_cd::INTEGER) WHEN 1 THEN 'White' WHEN 2 THEN 'Black'
                WHEN 3 THEN 'Other' WHEN 5 THEN 'Hispanic' END AS race
        FROM {summaries} GROUP BY desynpuf_id""",
        summaries.origin,
    )


def _build_period_query(summaries: TableQuery) -> TableQuery:
    """Return each year with Parts A and B in every month, or in every month until death.

    A summary counts the covered months without naming them, so a partial year gives no period.
    """
    return TableQuery(
        rf"""SELECT desynpuf_id AS patient_id, year || '-01-01' AS start_date,
            year || '-12-31' AS end_date,
            if(bene_hi_cvrage_tot_mons::INTEGER >= month_count
                AND bene_smi_cvrage_tot_mons::INTEGER >= month_count,
                NULL, 'not covered for the whole year') AS skip
        FROM (
            SELECT *, coalesce(TRY_CAST(
                regexp_extract(bene_death_dt, '^\d{{4}}-?(\d\d)-?\d\d', 1) AS INTEGER
            ), 12) AS month_count
            FROM {summaries}
        )""",
        summaries.origin,
    )
