"""MIMIC-III and MIMIC-IV: billed diagnoses and procedures, prescriptions and lab results."""

from dataclasses import replace

import pandas as pd

from phenokin.errors import InputError
from phenokin.records.io.table_directory import TableDirectory
from phenokin.records.io.table_reader import TableReader
from phenokin.records.layouts.base import (
    TableMapping,
    defer_tables,
    map_tables,
    open_optional_table,
    select_lab_value,
)
from phenokin.records.schema import SourceTables, TableQuery
from phenokin.records.terminology.drugs import resolve_drugs, spell_drug

# MIMIC-III records ages over 89 as about 300. This age replaces them.
TOP_CODED_AGE = 90

_YEAR_SQL = r"TRY_CAST(regexp_extract({}, '\d{{4}}') AS INTEGER)"
_BIRTH_YEAR_SQL = _YEAR_SQL.format("dob")
_ADMISSION_COLUMNS = {"patient_id": "subject_id", "visit_id": "hadm_id"}
_DIAGNOSIS_EXPRESSIONS = {
    "date": "dischtime",  # Coders read the notes after discharge.
    "skip": """CASE WHEN source.hadm_id IS NOT NULL AND admission.hadm_id IS NULL
        THEN 'admission not in the admissions table' END""",
}
_LAB_MAPPING = TableMapping(
    "labevents",
    _ADMISSION_COLUMNS | {"date": "charttime", "code": "itemid"},
    optional_columns={
        "unit": "valueuom",
        "low": "ref_range_lower",
        "high": "ref_range_upper",
        "flag": "flag",
    },
    expressions={"value": select_lab_value("valuenum", "source.value"), "name": "item_name"},
    optional_inputs="value valuenum",
)


def _build_mappings(
    code_columns: dict[str, str],
    code_constants: dict[str, str],
    order_date: str,
    birth_year_sql: str,
    birth_year_inputs: str,
) -> dict[str, TableMapping]:
    """Return a release's mappings, given the columns in which the releases differ."""
    return {
        "diagnoses": TableMapping(
            "diagnoses_icd",
            _ADMISSION_COLUMNS | code_columns,
            constants={"setting": "inpatient"} | code_constants,
            expressions=_DIAGNOSIS_EXPRESSIONS,
            is_required=True,
        ),
        "medications": TableMapping(
            "prescriptions",
            _ADMISSION_COLUMNS,
            expressions={
                "drug": "spelling.text",
                "date": f"coalesce({order_date}, dischtime)",
                "skip": "CASE WHEN upper(drug_type) = 'BASE' THEN 'diluent' END",
            },
            required_inputs=f"{order_date} drug drug_type",
            optional_inputs="ndc route",
        ),
        "patients": TableMapping(
            "patients",
            {"patient_id": "subject_id", "sex": "gender"},
            optional_columns={"death_date": "dod", "anchor_year_group": "anchor_year_group"},
            expressions={"birth_year": f"({birth_year_sql})::VARCHAR"},
            required_inputs=birth_year_inputs,
        ),
        "code_names": TableMapping(
            "d_icd_diagnoses",
            code_columns | {"name": "long_title"},
            constants=code_constants | {"kind": "diagnosis"},
        ),
        "procedures": TableMapping(
            "procedures_icd",
            _ADMISSION_COLUMNS | code_columns,
            constants=code_constants,
            expressions={"date": "coalesce(chartdate, dischtime)", "name": "long_title"},
            optional_inputs="chartdate",
        ),
        "labs": _LAB_MAPPING,
    }


_MAPPINGS = {
    "MIMIC-III": _build_mappings(
        code_columns={"code": "icd9_code"},
        code_constants={"system": "9"},
        order_date="startdate",
        birth_year_sql=f"""if(first_year - {_BIRTH_YEAR_SQL} > 200,
            first_year - {TOP_CODED_AGE}, {_BIRTH_YEAR_SQL})""",
        birth_year_inputs="dob",
    ),
    "MIMIC-IV": _build_mappings(
        code_columns={"code": "icd_code", "system": "icd_version"},
        code_constants={},
        order_date="starttime",
        birth_year_sql="anchor_year::INTEGER - anchor_age::INTEGER",
        birth_year_inputs="anchor_age anchor_year",
    ),
}


def recognises(directory: TableDirectory) -> bool:
    return "diagnoses_icd" in directory or (
        "admissions" in directory and "prescriptions" in directory
    )


def extract(reader: TableReader, directory: TableDirectory) -> SourceTables:
    release = _detect_release(reader, directory)
    admissions = reader.materialize_table(
        reader.open_table(directory["admissions"], "subject_id hadm_id admittime dischtime"),
        unique_key="hadm_id",
    )
    admission_join = f"LEFT JOIN {admissions} AS admission ON source.hadm_id = admission.hadm_id"
    first_year_join = f"""LEFT JOIN (
        SELECT subject_id, min({_YEAR_SQL.format("admittime")}) AS first_year
        FROM {admissions} GROUP BY subject_id
    ) USING (subject_id)"""
    mappings = dict(_MAPPINGS[release])
    deferred_mappings = {name: mappings.pop(name) for name in ("procedures", "labs")}

    def build_deferred_joins(table_name: str) -> str:
        if table_name == "labs":
            return _build_lab_name_join(reader, directory)
        columns = deferred_mappings[table_name].columns
        keys = [columns[name] for name in ("code", "system") if name in columns]
        return f"{_build_procedure_name_join(reader, directory, keys)} {admission_join}"

    joins = {"diagnoses": admission_join, "patients": first_year_join}
    if "prescriptions" in directory:
        orders = mappings["medications"].open_source(reader, directory)
        joins["medications"] = f"{admission_join} {_build_drug_join(reader, orders)}"
    tables = map_tables(reader, directory, mappings, joins)
    origin = f"{tables['diagnoses'].origin} (dated by {admissions.origin})"
    tables["diagnoses"] = replace(tables["diagnoses"], origin=origin)
    deferred_tables = defer_tables(reader, directory, deferred_mappings, build_deferred_joins)
    return SourceTables(release, tables, drug_grouping="class", deferred_tables=deferred_tables)


def _build_drug_join(reader: TableReader, orders: TableQuery) -> str:
    """Join each order's `spelling.text`: its name, amended where its NDC or its route says more."""
    rows = reader.fetch_rows(f"SELECT DISTINCT drug, ndc, route FROM {orders}", orders.origin)
    spellings = pd.DataFrame(rows, columns=["name", "code", "recorded_route"], dtype="string")
    drugs = resolve_drugs(spellings, ["name", "code"], route_column="recorded_route")
    recorded = spellings["name"].fillna(spellings["code"].replace("0", None))
    texts = [
        spell_drug(name, drug) if drug else text
        for name, text, drug in zip(spellings["name"].fillna(""), recorded, drugs, strict=True)
    ]
    reader.connection.register("mimic_spellings", spellings.assign(text=pd.array(texts, "string")))
    return """LEFT JOIN mimic_spellings AS spelling ON spelling.name IS NOT DISTINCT FROM drug
        AND spelling.code IS NOT DISTINCT FROM ndc
        AND spelling.recorded_route IS NOT DISTINCT FROM route"""


def _build_procedure_name_join(
    reader: TableReader, directory: TableDirectory, key_columns: list[str]
) -> str:
    columns = " ".join([*key_columns, "long_title"])
    titles = open_optional_table(reader, directory, "d_icd_procedures", columns)
    keys = ", ".join(key_columns)
    return f"""LEFT JOIN (
        SELECT {keys}, min(long_title) AS long_title FROM {titles} GROUP BY {keys}
    ) USING ({keys})"""


def _build_lab_name_join(reader: TableReader, directory: TableDirectory) -> str:
    # A label alone is ambiguous: glucose is measured in blood, urine and other fluids.
    items = open_optional_table(reader, directory, "d_labitems", "itemid label", "fluid")
    return f"""LEFT JOIN (
        SELECT itemid, min(label || coalesce(' (' || lower(fluid) || ')', '')) AS item_name
        FROM {items} GROUP BY itemid
    ) USING (itemid)"""


def _detect_release(reader: TableReader, directory: TableDirectory) -> str:
    table = reader.open_table(
        directory["diagnoses_icd"], "subject_id hadm_id", "icd_code icd9_code"
    )
    if not table.present_columns & {"icd_code", "icd9_code"}:
        raise InputError(f"{table.origin} has no column 'icd_code' (in MIMIC-III, 'icd9_code').")
    return "MIMIC-III" if "icd9_code" in table.present_columns else "MIMIC-IV"
