"""Map Patient, Encounter, Condition, Procedure and Observation to the plain tables."""

from phenokin.records.layouts.fhir import elements
from phenokin.records.layouts.fhir.elements import CODED_CONCEPT, CONCEPT, PERIOD, REFERENCE, TEXT
from phenokin.records.layouts.fhir.resource_store import ResourceStore
from phenokin.records.schema import TableQuery
from phenokin.records.terminology.code_sets import SOCIAL_FINDING_CODES

EVENT_ELEMENTS = {"subject": REFERENCE, "encounter": REFERENCE}
# A concept that is read as TEXT is its JSON, in which a code can be found at little cost.
CONDITION_ELEMENTS = {"code": CODED_CONCEPT, "verificationStatus": TEXT}
CONDITION_COLUMNS = {
    "coding": elements.build_coding_sql("code", elements.DIAGNOSIS_SYSTEMS),
    "skip": f"""CASE WHEN contains(verificationStatus, 'entered-in-error') THEN 'entered in error'
        WHEN contains(verificationStatus, 'refuted') THEN 'refuted'
        WHEN contains(verificationStatus, 'differential') THEN 'differential diagnosis'
        WHEN code.coding[1].code IN {SOCIAL_FINDING_CODES}
            THEN 'social or administrative finding' END""",
}
# MIMIC gives each hospital admission the class of its origin, such as EMER or AMB.
_SETTING_SQL = """CASE WHEN class.code IN ('IMP', 'ACUTE', 'NONAC', 'OBSENC', 'SS')
        OR suffix(identifier[1].system, 'mimic/identifier/encounter-hosp') THEN 'inpatient'
    WHEN class.code IN ('AMB', 'VR') THEN 'outpatient'
    WHEN class.code != 'UNK' THEN class.code END"""
_QUANTITY = {"value": TEXT, "comparator": TEXT, "unit": TEXT, "code": TEXT}


def build_event_columns(
    store: ResourceStore, *date_times: str, encounter: str = "encounter"
) -> dict[str, str]:
    """Return SQL for the columns that `select_events` needs. `date_times` are best first."""
    return {
        "patient_id": store.build_id_sql("subject.reference", "Patient"),
        "visit_id": store.build_id_sql(f"{encounter}.reference", "Encounter"),
        "own_date": elements.build_time_sql(*date_times),
    }


def select_events(
    rows: object, encounters: TableQuery, columns: str, origin: str, own_date: str = "own_date"
) -> TableQuery:
    """Return patient_id, date, visit_id, skip and `columns` from `rows` and their encounters."""
    return TableQuery(
        f"""SELECT patient_id, {elements.build_date_sql("event_date", "start_date")} AS date,
            visit_id, skip, {columns}
        FROM (SELECT *, {own_date} AS event_date FROM {rows} AS event
            LEFT JOIN {encounters} AS encounter ON visit_id = encounter_id)""",
        origin,
    )


def load_encounters(store: ResourceStore) -> TableQuery:
    """Return the valid encounters: encounter_id, start_date, discharge_date and setting."""
    encounters = store.load_resources(
        "Encounter",
        {
            "status": TEXT,
            "class": {"code": TEXT},
            "period": PERIOD,
            "identifier": [{"system": TEXT}],
        },
        {
            "start_date": elements.build_time_sql("period.start", "period.end"),
            "end_date": elements.build_time_sql("period.end"),
            "setting": _SETTING_SQL,
            "skip": elements.build_skip_sql("status", ["entered-in-error"]),
        },
    )
    sql = f"""SELECT id AS encounter_id, start_date, setting,
            if(setting = 'inpatient', end_date, NULL) AS discharge_date
        FROM {encounters} WHERE skip IS NULL"""
    return TableQuery(sql, encounters.origin)


def load_conditions(store: ResourceStore) -> TableQuery:
    return store.load_resources(
        "Condition",
        EVENT_ELEMENTS
        | CONDITION_ELEMENTS
        | {"category": TEXT, "recordedDate": TEXT, "onsetDateTime": TEXT, "onsetPeriod": PERIOD},
        build_event_columns(store, "recordedDate", "onsetDateTime", "onsetPeriod.start")
        | CONDITION_COLUMNS
        | {"is_billed": "contains(category, 'encounter-diagnosis')"},
    )


def build_diagnoses(conditions: TableQuery, encounters: TableQuery) -> TableQuery:
    return select_events(
        elements.select_codes(conditions, elements.DIAGNOSIS_SYSTEMS),
        encounters,
        "code, system, name, setting",
        conditions.origin,
        # Coders read the notes after discharge.
        own_date="""if(is_billed, coalesce(discharge_date, own_date),
            coalesce(own_date, discharge_date))""",
    )


def build_procedures(store: ResourceStore, encounters: TableQuery) -> TableQuery:
    procedures = store.load_resources(
        "Procedure",
        EVENT_ELEMENTS
        | {"status": TEXT, "code": CODED_CONCEPT}
        | {"performedDateTime": TEXT, "performedPeriod": PERIOD},
        build_event_columns(
            store, "performedDateTime", "performedPeriod.start", "performedPeriod.end"
        )
        | {
            "coding": elements.build_coding_sql("code", elements.PROCEDURE_SYSTEMS),
            "skip": elements.build_skip_sql(
                "status", ["entered-in-error", "not-done", "preparation"]
            ),
        },
    )
    rows = elements.select_codes(procedures, elements.PROCEDURE_SYSTEMS)
    return select_events(rows, encounters, "code, system, name", procedures.origin)


def build_labs(store: ResourceStore, encounters: TableQuery) -> TableQuery:
    # A range with another type is, for example, therapeutic. Of several, none is known to apply.
    ranges = """list_filter(referenceRange,
        lambda item: item.type IS NULL OR contains(lower(item.type), '"normal'))"""
    flags = """list_filter(flatten(list_transform(interpretation, lambda item: item.coding)),
        lambda item: contains(item.system, 'hl7.org'))"""
    status_skip = elements.build_skip_sql("status", ["entered-in-error", "cancelled", "registered"])
    result_columns = {
        "value": """coalesce(coalesce(valueQuantity.comparator, '') || valueQuantity.value,
            valueInteger, valueString, valueCodeableConcept.coding[1].display,
            valueCodeableConcept.text)""",
        "unit": "coalesce(valueQuantity.unit, valueQuantity.code)",
        "low": f"if(len({ranges}) = 1, {ranges}[1].low.value, NULL)",
        "high": f"if(len({ranges}) = 1, {ranges}[1].high.value, NULL)",
        "flag": f"""coalesce({flags}[1].code, interpretation[1].coding[1].code,
            interpretation[1].text)""",
    }
    observations = store.load_resources(
        "Observation",
        EVENT_ELEMENTS
        | {"status": TEXT, "category": TEXT, "code": CODED_CONCEPT, "issued": TEXT}
        | {"effectiveDateTime": TEXT, "effectiveInstant": TEXT, "effectivePeriod": PERIOD}
        | {"valueQuantity": _QUANTITY, "valueCodeableConcept": CONCEPT}
        | {"valueInteger": TEXT, "valueString": TEXT, "interpretation": [CONCEPT]}
        | {"referenceRange": [{"low": {"value": TEXT}, "high": {"value": TEXT}, "type": TEXT}]},
        build_event_columns(
            store, "effectiveDateTime", "effectiveInstant", "effectivePeriod.start", "issued"
        )
        | result_columns
        | {
            "coding": elements.build_coding_sql("code", elements.LAB_SYSTEMS),
            "skip": f"""coalesce({status_skip}, CASE
                WHEN NOT coalesce(contains(lower(category), '"lab'),
                    interpretation IS NOT NULL OR referenceRange IS NOT NULL)
                THEN 'not a laboratory result' END)""",
        },
    )
    rows = elements.select_codes(observations, elements.LAB_SYSTEMS)
    columns = ", ".join(["code", "system", "name", *result_columns])
    return select_events(rows, encounters, columns, observations.origin)


def build_patients(store: ResourceStore) -> TableQuery:
    patients = store.load_resources(
        "Patient",
        {"gender": TEXT, "birthDate": TEXT, "deceasedDateTime": TEXT},
        {
            "sex": "nullif(gender, 'unknown')",
            "birth_year": "left(birthDate, 4)",
            # A partial date becomes its last day, so that no event follows the death.
            "death_date": """CASE strlen(deceasedDateTime)
                WHEN 4 THEN deceasedDateTime || '-12-31'
                WHEN 7 THEN coalesce(last_day(TRY_CAST(deceasedDateTime || '-01' AS DATE))::VARCHAR,
                    deceasedDateTime)
                ELSE left(deceasedDateTime, 10) END""",
            "skip": "NULL::VARCHAR",
        },
    )
    sql = f"SELECT id AS patient_id, sex, birth_year, death_date, skip FROM {patients}"
    return TableQuery(sql, patients.origin)
