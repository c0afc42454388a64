"""Map MedicationRequest, or its substitute, to orders with their drugs and reasons."""

from phenokin.records.layouts.fhir import clinical, elements
from phenokin.records.layouts.fhir.elements import CODED_CONCEPT, CONCEPT, PERIOD, REFERENCE, TEXT
from phenokin.records.layouts.fhir.resource_store import ResourceStore
from phenokin.records.schema import TableQuery

# For each resource type, best first: its dates, best first, and the statuses of no treatment.
_DATES_AND_SKIPPED_STATUSES = {
    "MedicationRequest": (
        ["authoredOn", "dispenseRequest.validityPeriod.start"],
        ["cancelled", "draft"],
    ),
    "MedicationStatement": (
        ["effectiveDateTime", "effectivePeriod.start", "dateAsserted"],
        ["not-taken", "intended"],
    ),
    "MedicationDispense": (
        ["whenHandedOver", "whenPrepared"],
        ["cancelled", "declined", "preparation"],
    ),
}
TYPES = tuple(_DATES_AND_SKIPPED_STATUSES)

_NAMED_REFERENCE = REFERENCE | {"display": TEXT}
_ORDER_ELEMENTS = (
    clinical.EVENT_ELEMENTS
    | dict.fromkeys(["status", "intent", "doNotPerform", "basedOn"], TEXT)
    | dict.fromkeys(["authoredOn", "effectiveDateTime", "dateAsserted"], TEXT)
    | dict.fromkeys(["whenHandedOver", "whenPrepared"], TEXT)
    | {"dispenseRequest": {"validityPeriod": PERIOD}, "effectivePeriod": PERIOD}
    | {"medicationCodeableConcept": CONCEPT, "medicationReference": _NAMED_REFERENCE}
    | {"reasonCode": [CODED_CONCEPT], "reasonReference": [REFERENCE], "context": REFERENCE}
)
_REQUEST_SKIP_SQL = """CASE WHEN doNotPerform = 'true' THEN 'order not to give the drug'
    WHEN intent IN ('proposal', 'option') THEN 'proposal or option'
    WHEN intent IN ('filler-order', 'instance-order') AND basedOn IS NOT NULL
        THEN 'part of another order' END"""
_MEDICATION_ELEMENTS = {
    "status": TEXT,
    "code": CONCEPT,
    "identifier": [{"system": TEXT, "value": TEXT}],
    "ingredient": [
        {"itemCodeableConcept": CONCEPT, "itemReference": _NAMED_REFERENCE, "isActive": TEXT}
    ],
}
_RXNORM = r"rxnorm|113883\.6\.88$"
_DRUG_SYSTEMS = {"ndc": r"ndc$|113883\.6\.69$", "rxnorm": _RXNORM}
_MIMIC_NAME_SYSTEM = "mimic-medication-name"  # its codes and identifiers are drug names


def build_medications(
    store: ResourceStore, resource_type: str, encounters: TableQuery, conditions: TableQuery
) -> TableQuery:
    """Return one row for each drug and each distinct reason of each `resource_type` resource."""
    orders = _load_orders(store, resource_type)
    drugs = _select_drugs(store, orders)
    reasons = _select_reasons(store, orders, conditions)
    rows = f"""(SELECT * EXCLUDE (skip, code), code AS diagnosis,
            coalesce(concept_name, drug_name, reference_name, drug_code, concept_code) AS drug,
            coalesce(skip, drug_skip, CASE WHEN drug IS NULL AND medication_id IS NOT NULL
                AND drug_id IS NULL THEN 'Medication not in the export' END) AS skip
        FROM {orders} AS orders
        LEFT JOIN {drugs} ON medication_id = drug_id
        LEFT JOIN {reasons} ON reason_key = linked_key AND skip IS NULL)"""
    return clinical.select_events(rows, encounters, "drug, diagnosis, system, name", orders.origin)


def _load_orders(store: ResourceStore, resource_type: str) -> TableQuery:
    date_times, statuses = _DATES_AND_SKIPPED_STATUSES[resource_type]
    encounter = "encounter" if resource_type == "MedicationRequest" else "context"
    status_skip = elements.build_skip_sql("status", ["entered-in-error", *statuses])
    reason_coding = elements.build_coding_sql("reason", elements.DIAGNOSIS_SYSTEMS)
    return store.load_resources(
        resource_type,
        _ORDER_ELEMENTS,
        clinical.build_event_columns(store, *date_times, encounter=encounter)
        | {
            "concept_name": _build_name_sql("medicationCodeableConcept"),
            "concept_code": _build_code_sql("medicationCodeableConcept"),
            "medication_id": store.build_id_sql("medicationReference.reference", "Medication"),
            "reference_name": "medicationReference.display",
            "reason_codings": f"list_transform(reasonCode, lambda reason: {reason_coding})",
            "reason_references": "reasonReference",
            # Orders with equal reasons share a key, so that each reason is resolved once.
            "reason_key": """CASE WHEN reasonCode IS NOT NULL OR reasonReference IS NOT NULL
                THEN hash(reasonCode, reasonReference, contained) END""",
            "skip": f"coalesce({status_skip}, {_REQUEST_SKIP_SQL})",
        },
    )


def _select_drugs(store: ResourceStore, orders: TableQuery) -> str:
    """Return SQL for each Medication: one row, or one for each active ingredient if unnamed."""
    columns = {
        "drug_name": f"""coalesce({_build_name_sql("code")}, list_filter(identifier,
            lambda item: suffix(item.system, '{_MIMIC_NAME_SYSTEM}'))[1].value)""",
        "drug_code": _build_code_sql("code"),
        "ingredients": """list_filter(ingredient,
            lambda item: item.isActive IS DISTINCT FROM 'false')""",
        "drug_skip": elements.build_skip_sql("status", ["entered-in-error"]),
        "skip": "NULL::VARCHAR",
    }
    listed = store.load_resources("Medication", _MEDICATION_ELEMENTS, columns)
    contained = [
        store.select_contained(owner, "Medication", _MEDICATION_ELEMENTS, columns)
        for owner in (orders, listed)
    ]
    item_concept = "ingredient.itemCodeableConcept"
    return f"""(
        WITH medications AS (
            SELECT * EXCLUDE (version) FROM {listed} WHERE skip IS NULL
            UNION {" UNION ".join(contained)}
        ), items AS (
            SELECT id AS mix_id, {_build_name_sql(item_concept)} AS item_name,
                {_build_code_sql(item_concept)} AS item_code,
                ingredient.itemReference.display AS item_display,
                {store.build_id_sql("ingredient.itemReference.reference", "Medication")} AS item_id
            FROM (SELECT id, contained, unnest(ingredients) AS ingredient
                FROM medications WHERE drug_name IS NULL)
        )
        SELECT DISTINCT mix.id AS drug_id, mix.drug_skip,
            coalesce(mix.drug_name, item_name, item.drug_name, item_display) AS drug_name,
            coalesce(mix.drug_code, item_code, item.drug_code) AS drug_code
        FROM medications AS mix
        LEFT JOIN items ON mix.id = mix_id
        LEFT JOIN medications AS item ON item_id = item.id
    )"""


def _select_reasons(store: ResourceStore, orders: TableQuery, conditions: TableQuery) -> str:
    """Return SQL for the distinct diagnoses of each `reason_key`, which it calls linked_key."""
    contained = store.select_contained(
        orders, "Condition", clinical.CONDITION_ELEMENTS, clinical.CONDITION_COLUMNS
    )
    return f"""(
        WITH reason_lists AS (
            SELECT DISTINCT ON (reason_key) reason_key, reason_codings, reason_references, contained
            FROM {orders} WHERE reason_key IS NOT NULL
        ), links AS (
            SELECT reason_key, unnest(reason_codings) AS coding FROM reason_lists
            UNION ALL
            SELECT reason_key, coding FROM (
                SELECT reason_key, {store.build_id_sql("reason.reference", "Condition")} AS id
                FROM (SELECT *, unnest(reason_references) AS reason FROM reason_lists)
            ) JOIN (
                SELECT id, coding, skip FROM {conditions}
                UNION ALL SELECT id, coding, skip FROM ({contained})
            ) USING (id) WHERE skip IS NULL
        )
        SELECT reason_key AS linked_key, code, system, min(name) AS name
        FROM {elements.select_codes("links", elements.DIAGNOSIS_SYSTEMS)}
        WHERE code IS NOT NULL GROUP BY ALL
    )"""


def _build_name_sql(concept: str) -> str:
    """Return SQL for a drug's name: RxNorm's, else the concept's text, else any other."""

    def build_search_sql(condition: str) -> str:
        return f"list_filter({concept}.coding, lambda item: {condition})[1]"

    has_name = "item.display != ''"
    return f"""coalesce(
        {build_search_sql(f"{has_name} AND regexp_matches(item.system, '{_RXNORM}')")}.display,
        nullif({concept}.text, ''),
        {build_search_sql(f"{has_name} AND NOT {elements.IS_PLACEHOLDER_SQL}")}.display,
        {build_search_sql(f"suffix(item.system, '{_MIMIC_NAME_SYSTEM}')")}.code)"""


def _build_code_sql(concept: str) -> str:
    coding = elements.build_coding_sql(concept, _DRUG_SYSTEMS)
    return f"list_filter([{coding}], lambda item: NOT {elements.IS_PLACEHOLDER_SQL})[1].code"
