"""Parse the codes of MEDS events.

The standard fixes no grammar for codes. Two are in use, and are read here: that of the MIMIC-IV
conversion (`DIAGNOSIS//ICD//9//4280`, `MEDICATION//...`), and that of OMOP's (`ICD10CM/I50.9`,
`RxNorm/...`). A code in neither may name one of the second kind as its parent.
"""

import re
from typing import NamedTuple


class ParsedCode(NamedTuple):
    """What a code stands for. `skip` is the reason for dropping its events."""

    kind: str
    value: str | None = None
    system: str | None = None
    unit: str | None = None
    skip: str | None = None


def _compile(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


_BOUNDARY_PATTERN = _compile(r"(.+)//(start|end)")
_ICD_PATTERN = _compile(
    r"(?:(?:DIAGNOSIS|CONDITION)//)?(ICD//9|ICD//10|ICD9(?:CM)?|ICD10(?:CM)?)/+(.+)"
)
_SNOMED_PATTERN = _compile(r"(?:(?:DIAGNOSIS|CONDITION|PROCEDURE)//)?(SNOMED)/+(.+)")
_LOCAL_DIAGNOSIS_PATTERN = _compile(r"(?:DIAGNOSIS|CONDITION)//(.+)")
_DRUG_PATTERN = _compile(r"(RxNorm(?: Extension)?|NDC|ATC)/+(.+)")
_MEDICATION_PATTERN = _compile(r"(?:MEDICATION|DRUG)//(?:(START|STOP)//)?(.+?)(?://(.*))?")
_INFUSION_PATTERN = _compile(r"INFUSION_(START|END)//.+")
_ADMINISTERED_PATTERN = _compile(r"(delayed |partial )?(administered|(re)?started|applied|given)")
_PROCEDURE_PATTERN = _compile(
    r"(?:PROCEDURE//)?(ICD9Proc|ICD10PCS|CPT4?|HCPCS|(?<=//)ICD//(?:9|10))/+([A-Z]?\d[\w.]*|\w{7})"
)
_LOCAL_PROCEDURE_PATTERN = _compile(r"PROCEDURE//(?:(START|END)//)?(.+)")
_LOINC_PATTERN = _compile(r"(?:LAB//)?(LOINC)/+(.+?)(?://.*)?")
_LOCAL_LAB_PATTERN = _compile(r"LAB//(?:(RESULT|SPECIMEN_COLLECTED)//)?(.+?)(?://(.*))?")
_SEX_PATTERN = _compile(r"(?:GENDER|SEX)/+(.+)")
_SYSTEM_PATTERNS = {
    "diagnosis": (_ICD_PATTERN, _SNOMED_PATTERN),
    "procedure": (_PROCEDURE_PATTERN, _SNOMED_PATTERN),
    "lab": (_LOINC_PATTERN, _SNOMED_PATTERN),
}
# The OMOP tables that an event may come from.
_TABLE_PATTERNS = {
    "diagnosis": _compile(r"condition(_occurrence)?"),
    "drug": _compile(r"drug(_exposure)?"),
    "procedure": _compile(r"procedure(_occurrence)?"),
    "lab": _compile(r"measurement"),
    "other": _compile(r"(observation|visit|device|note|specimen|person|death)(_\w+)?"),
}
_DOSE_REASON = "record of a dose given or withheld, not an order"
_END_REASON = "end of an event"


def parse_event_code(
    code: str, table: str | None, parents: list[str], has_orders: bool
) -> ParsedCode | None:
    """Return what `code` stands for, or None for an event that no table uses.

    Parameters
    ----------
    table : str or None
        The source table of the event, where the data states it.
    has_orders : bool
        Whether the data has orders, so that a dose given is not needed as one.

    Examples
    --------
    >>> parse_event_code("SNOMED//80146002//start", "procedure", [], False)[:3]
    ('procedure', '80146002', 'SNOMED')
    """
    if table and table.lower().endswith("_era"):  # An era summarizes events that are also listed.
        return None
    boundary = _BOUNDARY_PATTERN.fullmatch(code)
    code = boundary[1] if boundary else code
    table_kind = next(
        (kind for kind, pattern in _TABLE_PATTERNS.items() if pattern.fullmatch(table or "")), None
    )
    parsed = _parse_medication(code, has_orders) or _parse_patient_event(code)
    parsed = parsed or _parse_clinical_code(code, table_kind, parents)
    infusion = _INFUSION_PATTERN.fullmatch(code)
    if parsed and (
        (boundary and boundary[2].lower() == "end") or (infusion and infusion[1] == "END")
    ):
        return parsed._replace(skip=_END_REASON)
    if parsed and infusion and has_orders:
        return parsed._replace(skip=_DOSE_REASON)
    return parsed


def _parse_medication(code: str, has_orders: bool) -> ParsedCode | None:
    if not (match := _MEDICATION_PATTERN.fullmatch(code)):
        return None
    action, drug, status = match.groups()
    skip = None
    if (action or "").upper() == "STOP":
        skip = "end of an order"
    elif (
        not action
        and status is not None
        and (has_orders or not _ADMINISTERED_PATTERN.match(status))
    ):
        skip = _DOSE_REASON
    return ParsedCode("drug", None if drug == "UNK" else drug, skip=skip)


def _parse_patient_event(code: str) -> ParsedCode | None:
    if match := _SEX_PATTERN.fullmatch(code):
        return ParsedCode("sex", match[1])
    if code in ("MEDS_BIRTH", "MEDS_DEATH"):
        return ParsedCode(code.removeprefix("MEDS_").lower())
    is_stay = code.startswith(("HOSPITAL_ADMISSION", "HOSPITAL_DISCHARGE"))
    return ParsedCode("stay") if is_stay else None


def _parse_clinical_code(
    code: str, table_kind: str | None, parents: list[str]
) -> ParsedCode | None:
    # OMOP files some ICD diagnoses, such as Z codes, in other tables.
    kind = "diagnosis" if _ICD_PATTERN.fullmatch(code) else table_kind or _infer_kind(code, parents)
    if kind is None or kind == "other":
        return None
    if code.upper().endswith("UNK//UNK") and not parents:  # The conversion found no concept.
        return ParsedCode(kind)
    if kind == "drug":
        return ParsedCode(kind, re.sub(r"^NDC/+", "", code))
    if (match := _LOCAL_LAB_PATTERN.fullmatch(code)) and not _LOINC_PATTERN.fullmatch(code):
        event, item, unit = match.groups()
        skip = "collection of a specimen" if event == "SPECIMEN_COLLECTED" else None
        return ParsedCode(kind, item, unit=None if unit == "UNK" else unit, skip=skip)
    for candidate in (code, *parents):
        for pattern in _SYSTEM_PATTERNS[kind]:
            if match := pattern.fullmatch(candidate):
                return ParsedCode(kind, match[2], match[1])
        if match := _LOCAL_PROCEDURE_PATTERN.fullmatch(code):
            return ParsedCode(kind, match[2], skip=_END_REASON if match[1] == "END" else None)
    match = _LOCAL_DIAGNOSIS_PATTERN.fullmatch(code)
    return ParsedCode(kind, match[1] if match else code)


def _infer_kind(code: str, parents: list[str]) -> str | None:
    """Return the kind of event that `code` implies, or else that one of its parents does."""
    own_patterns = {
        _LOCAL_DIAGNOSIS_PATTERN: "diagnosis",
        _LOCAL_PROCEDURE_PATTERN: "procedure",
        _LOCAL_LAB_PATTERN: "lab",
        _SNOMED_PATTERN: "diagnosis",  # As a parent it implies no kind: a test may have one too.
    }
    shared_patterns = {
        _ICD_PATTERN: "diagnosis",
        _DRUG_PATTERN: "drug",
        _PROCEDURE_PATTERN: "procedure",
        _LOINC_PATTERN: "lab",
    }
    for candidate in (code, *parents):
        patterns = own_patterns | shared_patterns if candidate == code else shared_patterns
        for pattern, kind in patterns.items():
            if pattern.fullmatch(candidate):
                return kind
    return None
