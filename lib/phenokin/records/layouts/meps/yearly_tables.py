"""Map one year's files to the plain tables.

An event is dated at the end of the month or interview round in which it happened, so that it
never appears in a history too early.
"""

from dataclasses import replace

from phenokin.records.io.query_union import concatenate_queries
from phenokin.records.io.table_directory import TableDirectory
from phenokin.records.io.table_reader import TableReader
from phenokin.records.layouts.meps.files import (
    FILE_NAMES,
    FILL_SUFFIX,
    LINK_SUFFIX,
    VISIT_FILES,
    open_file,
)
from phenokin.records.schema import TableQuery

# A year has three rounds. Their columns end in these, as in ENDRFM42 for round 4 or round 2.
_ROUND_SUFFIXES = ("31", "42", "53")
_ROUND_COLUMNS = [
    f"{boundary}RF{unit}{suffix}"
    for suffix in _ROUND_SUFFIXES
    for boundary in ("BEG", "END")
    for unit in "MY"
]
_PANEL_ZERO_YEAR = 1995  # Panel 23 began in 2018.


def _build_month_sql(year_column: str, month_column: str) -> str:
    return f"make_date({year_column}::INTEGER, {month_column}::INTEGER, 1)"


def _build_round_end_sql(year: int, round_column: str) -> str:
    """Return SQL for the last day of a person's round, or of `year` if that is unknown.

    A panel's rounds are 1 to 3 in its first year, 3 to 5 in its second, and so on. A round of an
    earlier year gives 1 January.
    """
    position = f"{round_column}::INTEGER - 2 * ({year - _PANEL_ZERO_YEAR} - panel::BIGINT)"
    return f"""CASE WHEN {position} < 1 THEN DATE '{year}-01-01'
        ELSE coalesce(round_ends[{position}], DATE '{year}-12-31') END"""


def _read_persons(reader: TableReader, directory: TableDirectory, year: int) -> TableQuery:
    name = FILE_NAMES[year].persons
    persons = open_file(reader, directory, year, name, ["RACETHX", *_ROUND_COLUMNS])
    persons = reader.materialize_table(persons, unique_key="DUPERSID")
    starts = [_build_month_sql(f"BEGRFY{end}", f"BEGRFM{end}") for end in _ROUND_SUFFIXES]
    ends = [_build_month_sql(f"ENDRFY{end}", f"ENDRFM{end}") for end in _ROUND_SUFFIXES]
    first_day, last_day = f"DATE '{year}-01-01'", f"DATE '{year}-12-31'"
    clipped_ends = [
        f"if({end} IS NULL, NULL, greatest(least(last_day({end}), {last_day}), {first_day}))"
        for end in ends
    ]
    return reader.materialize_table(
        TableQuery(
            f"""SELECT DUPERSID, PANEL::INTEGER AS panel, DOBYY AS birth_year,
                CASE SEX::INTEGER WHEN 1 THEN 'M' WHEN 2 THEN 'F' END AS sex,
                CASE RACETHX::INTEGER WHEN 1 THEN 'Hispanic' WHEN 2 THEN 'White' WHEN 3 THEN 'Black'
                    WHEN 4 THEN 'Asian' WHEN 5 THEN 'Other or multiple' END AS race,
                [{", ".join(clipped_ends)}] AS round_ends,
                greatest(least({", ".join(starts)}), {first_day}) AS start_date
            FROM {persons}""",
            persons.origin,
        )
    )


def extract_year(
    reader: TableReader, directory: TableDirectory, year: int
) -> dict[str, TableQuery]:
    names = FILE_NAMES[year]
    persons = _read_persons(reader, directory, year)
    conditions = open_file(reader, directory, year, names.conditions, [])
    conditions = reader.materialize_table(conditions)
    has_fills = names.events + FILL_SUFFIX in directory
    visit_suffixes = [suffix for suffix in VISIT_FILES if names.events + suffix in directory]
    event_codes = TableQuery.make_empty(["DUPERSID", "EVNTIDX", "ICD10CDX"], conditions.origin)
    if has_fills or visit_suffixes:
        links = open_file(reader, directory, year, names.events + LINK_SUFFIX, [])
        # Two conditions may share a code, as the codes are cut to three characters.
        sql = f"""SELECT DISTINCT DUPERSID, EVNTIDX, ICD10CDX
            FROM {links} JOIN {conditions} USING (DUPERSID, CONDIDX) WHERE ICD10CDX IS NOT NULL"""
        event_codes = reader.materialize_table(TableQuery(sql, links.origin))
    visits = [
        _open_visits(reader, directory, year, suffix, event_codes) for suffix in visit_suffixes
    ]
    tables = {
        "diagnoses": _build_diagnosis_query(reader, year, conditions, visits, persons),
        "patients": TableQuery(
            f"SELECT DUPERSID AS patient_id, sex, birth_year, race FROM {persons}", persons.origin
        ),
        "observation_periods": TableQuery(
            f"""SELECT DUPERSID AS patient_id, start_date::VARCHAR AS start_date,
                greatest(coalesce(list_max(round_ends), DATE '{year}-12-31'), start_date)::VARCHAR
                    AS end_date
            FROM {persons}""",
            persons.origin,
        ),
    }
    if has_fills:
        fills = open_file(reader, directory, year, names.events + FILL_SUFFIX, ["RXNAME", "RXNDC"])
        # Two steps: one query with both joins exceeds DuckDB's memory at millions of fills.
        dated_sql = f"""SELECT DUPERSID, LINKIDX AS EVNTIDX,
                coalesce(RXDRGNAM, RXNAME, RXNDC) AS drug,
                {_build_round_end_sql(year, "PURCHRD")} AS day
            FROM {fills} LEFT JOIN {persons} USING (DUPERSID)"""
        fills = reader.materialize_table(TableQuery(dated_sql, fills.origin))
        tables["medications"] = TableQuery(
            f"""SELECT DUPERSID AS patient_id, drug, day::VARCHAR AS "date",
                ICD10CDX AS diagnosis, 'icd10' AS system
            FROM {fills} LEFT JOIN {event_codes} USING (DUPERSID, EVNTIDX)""",
            fills.origin,
        )
    return tables


def _open_visits(
    reader: TableReader, directory: TableDirectory, year: int, suffix: str, event_codes: TableQuery
) -> TableQuery:
    """Return one row for each visit and linked code, or with no code if the visit has none."""
    setting, month_column, year_column = VISIT_FILES[suffix]
    visits = open_file(reader, directory, year, FILE_NAMES[year].events + suffix, [])
    return TableQuery(
        f"""SELECT DUPERSID, ICD10CDX, EVNTIDX AS visit_id, '{setting}' AS setting,
            last_day({_build_month_sql(year_column, month_column)}) AS day
        FROM {visits} LEFT JOIN {event_codes} USING (DUPERSID, EVNTIDX)""",
        visits.origin,
    )


def _build_diagnosis_query(
    reader: TableReader,
    year: int,
    conditions: TableQuery,
    visits: list[TableQuery],
    persons: TableQuery,
) -> TableQuery:
    """Return the visits' codes, and each condition's first report unless a visit precedes it."""
    rows = TableQuery(
        f"""SELECT DUPERSID, ICD10CDX, {_build_round_end_sql(year, "CONDRN")} AS day,
            NULL::VARCHAR AS visit_id, NULL::VARCHAR AS setting, NULL::VARCHAR AS skip
        FROM {conditions} LEFT JOIN {persons} USING (DUPERSID)""",
        conditions.origin,
    )
    if visits:
        visit_rows = concatenate_queries([reader.materialize_table(rows) for rows in visits])
        reports = f"""SELECT * EXCLUDE (first_visit_day) REPLACE (
                if(first_visit_day <= day, 'condition already coded at a visit', NULL) AS skip
            ) FROM {rows} LEFT JOIN (
                SELECT DUPERSID, ICD10CDX, min(day) AS first_visit_day
                FROM {visit_rows} GROUP BY ALL
            ) USING (DUPERSID, ICD10CDX)"""
        rows = concatenate_queries([replace(rows, sql=reports), visit_rows])
    return TableQuery(
        f"""SELECT DUPERSID AS patient_id, day::VARCHAR AS "date", ICD10CDX AS code,
            'icd10' AS system, visit_id, setting, skip
        FROM {rows}""",
        rows.origin,
    )
