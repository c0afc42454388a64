"""The papers' diseases in ICD-9, ICD-10 and SNOMED CT, and the orders that treat no disease.

The lists are model-written and not clinically validated.
"""

from typing import NamedTuple

from phenokin.records.io.header_detection import normalize_name


class Disease(NamedTuple):
    """A disease's own codes, and the combination codes that name it with another condition."""

    codes: tuple[str, ...]
    combinations: tuple[str, ...]


def _make_code_set(**codes_by_system: str) -> tuple[str, ...]:
    return tuple(
        f"{system}:{code}" for system, codes in codes_by_system.items() for code in codes.split()
    )


# In each SNOMED list, the first code is the general concept.
KNOWN_DISEASES = {
    "heart failure": Disease(
        _make_code_set(icd9="428", icd10="I50", snomed="84114007 88805009 42343007"),
        _make_code_set(
            icd9="398.91 402.01 402.11 402.91 404.01 404.03 404.11 404.13 404.91 404.93",
            icd10="I09.81 I11.0 I13.0 I13.2 I97.13",
        ),
    ),
    "diabetes": Disease(
        _make_code_set(
            icd9="250",
            icd10="E10 E11 E12 E13 E14",  # E12 and E14 are WHO-only.
            # Diabetes and its two types, then the complications that ICD classifies under them.
            snomed="73211009 44054006 46635009 368581000119106 422034002 1551000119108 "
            "1501000119109 97331000119101 90781000119102 157141000119108 127013003",
        ),
        _make_code_set(
            icd9="249 357.2 362.0 366.41 648.0", icd10="E08 E09 O24.0 O24.1 O24.3 O24.8"
        ),
    ),
    "obesity": Disease(
        # 278.02 and E66.3 are overweight, so their parents match only exactly.
        _make_code_set(
            icd9="278.0$ 278.00 278.01 278.03",
            icd10="E66$ E66.0 E66.1 E66.2 E66.8 E66.9",
            snomed="414916001 162864005 408512008",
        ),
        _make_code_set(icd9="649.1 V85.3 V85.4", icd10="O99.21 Z68.3 Z68.4"),
    ),
    "copd": Disease(
        _make_code_set(
            icd9="491 492 496", icd10="J41 J42 J43 J44", snomed="13645005 185086009 87433001"
        ),
        _make_code_set(icd9="493.2"),
    ),
    "chronic kidney disease": Disease(
        _make_code_set(
            icd9="585",
            icd10="N18",
            snomed="709044004 431855005 431856006 433144002 431857002 46177005",
        ),
        _make_code_set(
            icd9="285.21 403 404", icd10="D63.1 E08.22 E09.22 E10.22 E11.22 E13.22 I12 I13"
        ),
    ),
    "hypertension": Disease(
        _make_code_set(icd9="401", icd10="I10", snomed="38341003 59621000"),
        _make_code_set(icd9="402 403 404 405", icd10="I11 I12 I13 I15 I16"),
    ),
}
HEART_FAILURE_CODES = KNOWN_DISEASES["heart failure"].codes
DISEASE_CODES = {name: KNOWN_DISEASES[name].codes for name in ("diabetes", "obesity", "copd")}
_ABBREVIATIONS = {"hf": "heartfailure", "chf": "heartfailure", "ckd": "chronickidneydisease"}


def get_label_codes(labels: list[str]) -> list[str]:
    """Return the codes of each of `labels` that names a disease in `KNOWN_DISEASES`."""
    codes_by_name = {
        normalize_name(name): disease.codes for name, disease in KNOWN_DISEASES.items()
    }
    names = (_ABBREVIATIONS.get(normalize_name(label), normalize_name(label)) for label in labels)
    return [code for name in names for code in codes_by_name.get(name, ())]


# Status, history and external causes: coded at discharge, and treated by no drug.
NON_DISEASE_CODE_PREFIXES = {"icd9": ("E", "V"), "icd10": ("V", "W", "X", "Y", "Z")}

# Synthea's yearly questionnaire files its answers as conditions, and they outnumber diseases.
# Clinical findings, such as fever or obesity, stay.
_SOCIAL_FINDINGS = {
    "work": "160903007 160904001 741062008 73438004 224355006 1187604002",
    "schooling": "224295006 224299000 5251000175109 473461003",
    "contact and stress": "423315002 422650009 73595000",
    "violence and risk": "706893006 424393004 160968000 266948004",
    "housing and transport": "32911000 105531004 446654005 713458007 266934004",
    "medication review due": "314529007",
}
SOCIAL_FINDING_CODES = tuple(" ".join(_SOCIAL_FINDINGS.values()).split())
