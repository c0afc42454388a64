"""The eICU Collaborative Research Database, whose times are minutes from unit admission.

A patient is a `uniquepid` and a visit is a unit stay. Dates are constructed: see `_STAYS_SQL`.
"""

from functools import partial

import pandas as pd

from phenokin._utils.small_counts import MIN_REPORTABLE_COUNT
from phenokin.errors import InputError
from phenokin.records.io.table_directory import TableDirectory
from phenokin.records.io.table_reader import TableReader, TableSource
from phenokin.records.schema import SourceTables, TableQuery
from phenokin.records.terminology.drugs import resolve_drugs, spell_drug

TOP_CODED_AGE = 90  # replaces "> 89"
# Over 30 days, so that no constructed gap looks like an early readmission.
ADMISSION_GAP_DAYS = 60

# Under a name that ends in _id, 12.0 is read as 12, so a table saved with floats still joins.
_SOURCE_NAMES = {
    "stay_id": "patientunitstayid",
    "hospital_id": "hospitalid",
    "hicl_id": "drughiclseqno",
}
_STAY_COLUMNS = """stay_id patienthealthsystemstayid uniquepid gender age
    hospitaldischargeyear hospitaladmitoffset hospitaldischargeoffset"""
_OPTIONAL_STAY_COLUMNS = "hospitaladmittime24 hospitaldischargestatus hospital_id ethnicity"
_ORDER_COLUMNS = "stay_id drugorderoffset drugname"
_OPTIONAL_ORDER_COLUMNS = "drugstartoffset drugordercancelled hicl_id routeadmin"

# Only the discharge year, death and age order a person's admissions. Admissions that tie on all
# three start on the same day, so that neither becomes the other's history. Each rank starts on
# 1 January of its year, or ADMISSION_GAP_DAYS after the previous rank ends if that is later.
_STAYS_SQL = f"""WITH stays AS (
    SELECT *, hospitaladmitoffset::INTEGER AS admit_offset,
        hospitaldischargeoffset::INTEGER AS discharge_offset,
        coalesce(epoch(hospitaladmittime24::TIME)::INTEGER // 60, 0) AS admit_minute,
        if(starts_with(age, '>'), '{TOP_CODED_AGE}', age)::INTEGER AS age_years
    FROM {{stays}}
), admissions AS (
    SELECT uniquepid, patienthealthsystemstayid, max(hospitaldischargeyear::INTEGER) AS year,
        coalesce(bool_or(lower(hospitaldischargestatus) = 'expired'), false) AS is_fatal,
        min(age_years) AS admit_age,
        greatest(max(admit_minute::BIGINT + discharge_offset - admit_offset) // 1440, 0)
            AS duration_days
    FROM stays GROUP BY uniquepid, patienthealthsystemstayid
), ranked_admissions AS (
    SELECT *, dense_rank() OVER (
        PARTITION BY uniquepid ORDER BY year, is_fatal, if(has_ages, admit_age, 0)
    ) AS admission_rank
    FROM (
        SELECT *, bool_and(admit_age IS NOT NULL) OVER (PARTITION BY uniquepid) AS has_ages
        FROM admissions
    )
), ranks AS (
    SELECT uniquepid, admission_rank, make_date(min(year), 1, 1) AS year_start,
        coalesce(sum(max(duration_days) + {ADMISSION_GAP_DAYS}) OVER (
            PARTITION BY uniquepid ORDER BY admission_rank
            ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ), 0)::INTEGER AS elapsed_days
    FROM ranked_admissions GROUP BY uniquepid, admission_rank
), rank_starts AS (
    SELECT uniquepid, admission_rank, elapsed_days + max(year_start - elapsed_days) OVER (
        PARTITION BY uniquepid ORDER BY admission_rank
    ) AS start_date
    FROM ranks WHERE year_start IS NOT NULL
)
SELECT stay_id, uniquepid, admission_rank, is_fatal,
    gender, ethnicity, hospital_id, year - admit_age AS birth_year,
    start_date, start_date + duration_days::INTEGER AS end_date,
    start_date + to_minutes(admit_minute::BIGINT - admit_offset) AS unit_admit_time
FROM stays JOIN ranked_admissions USING (uniquepid, patienthealthsystemstayid)
LEFT JOIN rank_starts USING (uniquepid, admission_rank)"""


def recognises(directory: TableDirectory) -> bool:
    has_events = "diagnosis" in directory or "medication" in directory
    if not has_events or "patient" not in directory:
        return False
    # A site's own export may use the same table names.
    with TableReader() as reader:
        try:
            reader.read_header(directory["patient"], _SOURCE_NAMES["stay_id"])
        except InputError:
            return False
    return True


def extract(reader: TableReader, directory: TableDirectory) -> SourceTables:
    if "diagnosis" not in directory and "medication" not in directory:
        raise InputError(f"{directory.path} has neither of eICU's tables diagnosis and medication.")
    stays = _open_table(reader, directory["patient"], _STAY_COLUMNS, _OPTIONAL_STAY_COLUMNS)
    stays = reader.materialize_table(stays, unique_key="stay_id")
    stays = reader.materialize_table(TableQuery(_STAYS_SQL.format(stays=stays), stays.origin))
    tables = {
        "patients": _build_patient_query(stays),
        # One period for each admission, so that a constructed gap never counts as observation.
        "observation_periods": TableQuery(
            f"""SELECT DISTINCT uniquepid AS patient_id, start_date::VARCHAR AS start_date,
                end_date::VARCHAR AS end_date
            FROM {stays}""",
            stays.origin,
        ),
    }
    if "diagnosis" in directory:
        tables["diagnoses"] = _build_diagnosis_query(reader, directory, stays)
    if "medication" in directory:
        tables["medications"] = _build_medication_query(reader, directory, stays)
    source = SourceTables("eICU", tables, drug_grouping="class")
    if "lab" in directory:
        source.deferred_tables["labs"] = partial(_build_lab_query, reader, directory, stays)
    return source


def _open_table(
    reader: TableReader, source: TableSource, required: str, optional: str = ""
) -> TableQuery:
    columns = f"{required} {optional}".split()
    source_names = {name: _SOURCE_NAMES[name] for name in columns if name in _SOURCE_NAMES}
    return reader.open_table(source, required, optional, source_names=source_names)


def _join_stays(
    events: TableQuery, stays: TableQuery, offset_sql: str, columns_sql: str, skip_cases: str = ""
) -> TableQuery:
    """Return `columns_sql` of `events`, with each row's patient, date, visit and skip reason."""
    return TableQuery(
        f"""SELECT uniquepid AS patient_id, stay_id AS visit_id, {columns_sql},
            (unit_admit_time + to_minutes({offset_sql}::INTEGER))::VARCHAR AS "date",
            CASE WHEN stay_id IS NOT NULL AND uniquepid IS NULL
                THEN 'stay not in the patient table' {skip_cases} END AS skip
        FROM {events} LEFT JOIN {stays} USING (stay_id)""",
        events.origin,
        frozenset({"code"} if "icd9code" in events.numeric_columns else ()),
    )


def _build_patient_query(stays: TableQuery) -> TableQuery:
    earliest = "ORDER BY admission_rank, stay_id"
    return TableQuery(
        f"""SELECT uniquepid AS patient_id, max(birth_year)::VARCHAR AS birth_year,
            any_value(if(lower(gender) = 'unknown', NULL, gender) {earliest}) AS sex,
            any_value(hospital_id {earliest}) AS clinic,
            any_value(ethnicity {earliest}) AS ethnicity,
            (max(end_date) FILTER (is_fatal))::VARCHAR AS death_date
        FROM {stays} GROUP BY uniquepid""",
        stays.origin,
    )


def _build_diagnosis_query(
    reader: TableReader, directory: TableDirectory, stays: TableQuery
) -> TableQuery:
    """Keep the first entry of each code cell in a stay: the problem list is saved repeatedly."""
    entries = _open_table(reader, directory["diagnosis"], "stay_id diagnosisoffset icd9code")
    # Faster than numbering the entries with a window function, which sorts them.
    numbered_entries = TableQuery(
        f"""SELECT *, unnest(generate_series(1, entry_count)) AS entry_number FROM (
            SELECT stay_id, icd9code, min(diagnosisoffset::INTEGER) AS first_offset,
                count(*) AS entry_count
            FROM {entries} GROUP BY ALL
        )""",
        entries.origin,
        entries.numeric_columns,
    )
    return _join_stays(
        numbered_entries,
        stays,
        "first_offset",
        "icd9code AS code, 'inpatient' AS setting",
        # Two digits before the dot make an ICD-9 procedure code, such as 31.1 for tracheostomy.
        """WHEN icd9code LIKE '__.%' AND NOT contains(icd9code, ',') THEN 'procedure code'
        WHEN entry_number > 1 AND icd9code IS NOT NULL THEN 'entered again in the same stay'""",
    )


def _build_medication_query(
    reader: TableReader, directory: TableDirectory, stays: TableQuery
) -> TableQuery:
    orders = _open_table(reader, directory["medication"], _ORDER_COLUMNS, _OPTIONAL_ORDER_COLUMNS)
    orders = reader.materialize_table(orders)
    spellings = pd.DataFrame(
        reader.fetch_rows(
            f"""SELECT drugname, hicl_id, routeadmin, count(DISTINCT uniquepid)
            FROM {orders} LEFT JOIN {stays} USING (stay_id) GROUP BY ALL ORDER BY ALL""",
            orders.origin,
        ),
        columns=["name", "number", "route", "patient_count"],
    ).astype({"name": "string", "number": "string", "route": "string"})
    reader.connection.register("eicu_spellings", spellings.assign(drug=_name_drugs(spellings)))
    named_orders = TableQuery(
        f"""FROM {orders} LEFT JOIN eicu_spellings ON name IS NOT DISTINCT FROM drugname
        AND number IS NOT DISTINCT FROM hicl_id AND route IS NOT DISTINCT FROM routeadmin""",
        orders.origin,
    )
    return _join_stays(
        named_orders,
        stays,
        "coalesce(drugorderoffset, drugstartoffset)",
        "drug",
        "WHEN lower(drugordercancelled) IN ('yes', 'true') THEN 'cancelled order'",
    )


def _name_drugs(spellings: pd.DataFrame) -> pd.Series:
    """Return the text of the drug of each distinct name, HICL number and route.

    A name that is absent or unknown is replaced by the ingredients that the other names of its
    number agree on. Failing that, an absent name is borrowed, and failing that it is the number.
    A borrowed name may be published, so `MIN_REPORTABLE_COUNT` patients must have it.
    """
    common = spellings[spellings["patient_count"] >= MIN_REPORTABLE_COUNT].dropna(
        subset=["name", "number"]
    )
    common_names = common.sort_values("patient_count", kind="stable").groupby("number")["name"]
    borrowed_names = spellings["number"].map(common_names.last()).astype("string")
    texts = spellings["name"].fillna(borrowed_names).fillna("HICL " + spellings["number"])
    drugs = resolve_drugs(spellings, ["name"], route_column="route", code_column="number")
    rows = zip(spellings["name"].fillna(""), texts, drugs, strict=True)
    return pd.Series(
        [spell_drug(name, drug) if drug else text for name, text, drug in rows], dtype="string"
    )


def _build_lab_query(
    reader: TableReader, directory: TableDirectory, stays: TableQuery
) -> TableQuery:
    results = _open_table(
        reader,
        directory["lab"],
        "stay_id labresultoffset labname labresult",
        "labresulttext labmeasurenamesystem",
    )
    return _join_stays(
        results,
        stays,
        "labresultoffset",
        """labname AS code, labname AS name, coalesce(labresult, labresulttext) AS value,
            labmeasurenamesystem AS unit""",
    )
