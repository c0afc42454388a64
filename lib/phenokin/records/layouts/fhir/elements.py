"""FHIR's data types: the elements to read from each, and SQL that reduces them to text."""

from collections.abc import Mapping, Sequence

TEXT = "VARCHAR"
REFERENCE = {"reference": TEXT}
PERIOD = {"start": TEXT, "end": TEXT}
CODED_CONCEPT = {"coding": [{"system": TEXT, "code": TEXT, "display": TEXT}]}
CONCEPT = CODED_CONCEPT | {"text": TEXT}

# Regular expressions for a coding's system (a URL or an OID), best first.
_ICD10 = r"icd-?10(-?(cm|gm|ca|am))?$|113883\.6\.(90|3)$"
_ICD9 = r"icd-?9(-?cm)?$|113883\.6\.(103|42|2)$"
_SNOMED = r"snomed\.info/sct|113883\.6\.96$"
DIAGNOSIS_SYSTEMS = {"icd10": _ICD10, "icd9": _ICD9, "snomed": _SNOMED}
PROCEDURE_SYSTEMS = {
    "icd10pcs": r"icd-?10(-?pcs)?$|113883\.6\.4$",
    "icd9": r"icd-?9(-?cm)?$|113883\.6\.104$",
    "cpt": r"/cpt$|113883\.6\.12$",
    "hcpcs": r"hcpcs|113883\.6\.285$",
    "snomed": _SNOMED,
}
LAB_SYSTEMS = {"loinc": r"loinc\.org|113883\.6\.1$"}
_MISSING_SYSTEMS = "data-absent-reason|nullflavor"
IS_PLACEHOLDER_SQL = f"regexp_matches(coalesce(item.system, ''), '{_MISSING_SYSTEMS}', 'i')"


def build_coding_sql(concept: str, systems: Mapping[str, str]) -> str:
    """Return SQL for the first coding of the best of `systems`, else the first with a code."""
    codings = f"{concept}.coding"
    candidates = [
        *(f"regexp_matches(item.system, '{pattern}', 'i')" for pattern in systems.values()),
        f"NOT {IS_PLACEHOLDER_SQL}",
    ]
    choices = ", ".join(
        f"list_filter({codings}, lambda item: item.code != '' AND {candidate})[1]"
        for candidate in candidates
    )
    return f"CASE WHEN len({codings}) > 1 THEN coalesce({choices}) ELSE {codings}[1] END"


def select_codes(rows: object, systems: Mapping[str, str]) -> str:
    """Return SQL that replaces the column `coding` of `rows` with code, system and name.

    A system gets its key in `systems`, if any. A placeholder such as "unknown" is no code.
    """
    cases = " ".join(
        f"WHEN regexp_matches(uri, '{pattern}', 'i') THEN '{name}'"
        for name, pattern in systems.items()
    )
    # The join matches the patterns once for each system, not once for each row.
    return f"""(SELECT coded.* EXCLUDE (coding), coding.display AS name, system,
            if(is_placeholder, NULL, nullif(coding.code, '')) AS code
        FROM {rows} AS coded LEFT JOIN (
            SELECT uri, CASE {cases} ELSE uri END AS system,
                regexp_matches(uri, '{_MISSING_SYSTEMS}', 'i') AS is_placeholder
            FROM (SELECT DISTINCT coding.system AS uri FROM {rows})
        ) ON coding.system = uri)"""


def build_skip_sql(status: str, skipped_values: Sequence[str]) -> str:
    """Return SQL for the reason to drop a resource whose `status` is among `skipped_values`."""
    cases = (f"WHEN '{value}' THEN '{value.replace('-', ' ')}'" for value in skipped_values)
    return f"CASE {status} {' '.join(cases)} END"


def build_time_sql(*date_times: str) -> str:
    """Return SQL for the first of `date_times` that is present, without its time zone."""
    return f"replace(left(coalesce({', '.join(date_times)}), 19), 'T', ' ')"


def build_date_sql(own_date: str, encounter_date: str) -> str:
    """Return SQL for an event's date.

    A partial date (2020 or 2020-03) becomes the encounter's date if that is within it, and
    otherwise its first day. A missing date becomes the encounter's.
    """
    date = f"""CASE WHEN {own_date} IS NULL OR (strlen({own_date}) < 10
        AND prefix({encounter_date}, {own_date})) THEN {encounter_date} ELSE {own_date} END"""
    return f"""CASE WHEN strlen({own_date}) >= 10 THEN {own_date}
        ELSE {date} || CASE WHEN {date} GLOB '[0-9][0-9][0-9][0-9]' THEN '-01-01'
            WHEN {date} GLOB '????-??' THEN '-01' ELSE '' END END"""
