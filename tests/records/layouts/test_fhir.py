"""The FHIR R4 layout: packaging, references, statuses, codings and dates."""

import gzip
import json
import random
import shutil
from collections import Counter
from contextlib import suppress

import pandas as pd
import pytest

from phenokin.errors import InputError
from phenokin.records import read
from phenokin.records.layouts.fhir import resource_store

ICD10, SNOMED = "http://hl7.org/fhir/sid/icd-10-cm", "http://snomed.info/sct"
NDC, RXNORM = "http://hl7.org/fhir/sid/ndc", "http://www.nlm.nih.gov/research/umls/rxnorm"


def make_concept(*codings):
    keys = ("system", "code", "display")
    return {"coding": [dict(zip(keys, coding, strict=False)) for coding in codings]}


def make_resource(resource_type, resource_id, **elements):
    return {"resourceType": resource_type, "id": resource_id, **elements}


def make_event(resource_type, resource_id, encounter=None, **elements):
    elements.setdefault("subject", {"reference": "Patient/p1"})
    if encounter:
        elements["encounter"] = {"reference": f"Encounter/{encounter}"}
    return make_resource(resource_type, resource_id, **elements)


def make_condition(resource_id, icd_code="I10", **elements):
    defaults = {"code": make_concept((ICD10, icd_code)), "recordedDate": "2020-01-01"}
    return make_event("Condition", resource_id, **defaults | elements)


def make_order(resource_id, drug=None, **elements):
    defaults = {"status": "active", "intent": "order", "authoredOn": "2020-01-01"}
    if drug:
        defaults["medicationCodeableConcept"] = {"text": drug}
    return make_event("MedicationRequest", resource_id, **defaults | elements)


def make_encounter(resource_id, class_code, start, end=None, **elements):
    elements |= {"class": {"code": class_code}, "period": {"start": start, "end": end}}
    return make_resource("Encounter", resource_id, **elements)


def make_bundle(resources):
    return {"resourceType": "Bundle", "entry": [{"resource": resource} for resource in resources]}


def format_ndjson(resources):
    return "".join(json.dumps(resource, ensure_ascii=False) + "\n" for resource in resources)


@pytest.fixture
def read_resources(tmp_path):
    def write_and_read(*resources):
        (tmp_path / "export.ndjson").write_text(format_ndjson(resources))
        return read(tmp_path)

    return write_and_read


RESOURCES = [
    make_resource("Patient", "p1", gender="female", birthDate="1950", deceasedDateTime="2024-02"),
    make_encounter("e1", "AMB", "2020-03-01T23:30:00-05:00"),
    make_condition("c1", "I50.9", encounter="e1", recordedDate=None),
    make_resource("Medication", "m1", code={"text": "Théophylline"}),
    make_order(
        "o1",
        encounter="e1",
        medicationReference={"reference": "Medication/m1"},
        reasonReference=[{"reference": "Condition/c1"}],
    ),
    # `code` and `subject` are arrays in this type.
    make_resource("Questionnaire", "q1", code=[{"code": "x"}], subject=[{"reference": "a"}]),
]


def write_shards(directory):
    (directory / "part").mkdir()
    for index, resource in enumerate(RESOURCES):
        suffix = ".ndjson.gz" if index % 2 else ".NDJSON.GZ"
        content = gzip.compress(format_ndjson([resource]).encode())
        (directory / "part" / f"[{index}]'s{suffix}").write_bytes(content)
    (directory / "manifest.json").write_text(json.dumps({"output": []}, indent=1))
    (directory / "log.ndjson").write_text('{"event": {"resourceType": "Patient"}}\n')
    (directory / "empty.ndjson").touch()


def format_transaction():
    """Return a bundle of urn:uuid references, in which an id differs from its URN or is absent."""
    entries = [
        {"fullUrl": f"urn:uuid:{'u-p1' if item['id'] == 'p1' else item['id']}", "resource": item}
        for item in RESOURCES
    ]
    text = json.dumps({"resourceType": "Bundle", "entry": [*entries, {"request": {}}]})
    for resource_type in ("Encounter", "Medication", "Condition"):
        text = text.replace(f"{resource_type}/", "urn:uuid:")
    return text.replace("Patient/", "urn:uuid:u-").replace('"id": "m1", ', "")


PACKAGINGS = {
    "ndjson": format_ndjson(RESOURCES).encode(),
    "crlf_bom_blank_lines": format_ndjson(RESOURCES).replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "utf_16": format_ndjson(RESOURCES).encode("utf-16"),
    "absolute_versioned": format_ndjson(RESOURCES)
    .replace("Patient/p1", "https://example.org/fhir/Patient/p1/_history/3")
    .replace("Encounter/e1", "Encounter/e1/_history/1")
    .replace("Medication/m1", "https://example.org/fhir/Medication/m1")
    .encode(),
    "indented_bundle": json.dumps(make_bundle(RESOURCES), indent=2).encode("utf-8-sig"),
    "nested_bundle": json.dumps(make_bundle([make_bundle(RESOURCES[1:]), RESOURCES[0]])).encode(),
    "bundle_in_ndjson": format_ndjson([RESOURCES[0], make_bundle(RESOURCES[1:])]).encode(),
    "array": json.dumps(RESOURCES).encode(),
    "transaction": format_transaction().encode(),
}


@pytest.mark.parametrize("packaging", [*PACKAGINGS, "shards", "zip", "bundle_files", "one_file"])
def test_fhir_packagings_give_equal_records(packaging, tmp_path, format_rows):
    source = tmp_path / "export"
    source.mkdir()
    if packaging in PACKAGINGS:
        (source / "data.json").write_bytes(PACKAGINGS[packaging])
    elif packaging == "bundle_files":
        for index, resource in enumerate(RESOURCES):
            (source / f"{index}.json").write_text(json.dumps(make_bundle([resource])))
    elif packaging == "one_file":
        source = source / "bundle.json.gz"
        source.write_bytes(gzip.compress(PACKAGINGS["transaction"]))
    else:
        write_shards(source)
    if packaging == "zip":
        source = shutil.make_archive(source, "zip", tmp_path, "export")
    records = read(source)
    assert format_rows(records.diagnoses) == ["p1,2020-03-01,I509,icd10,e1,outpatient"]
    assert format_rows(records.medications) == ["p1,2020-01-01,Théophylline,I509,icd10,e1"]
    assert format_rows(records.patients) == ["p1,F,1950,2024-02-29"]
    assert format_rows(records.left_out) == ["Questionnaire,unused resource type,1"]


def test_fhir_condition_dates(read_resources):
    billed = [make_concept(("condition-category", "encounter-diagnosis"))]
    records = read_resources(
        make_encounter("stay", "IMP", "2020-03-05", "2020-03-09T10:00:00Z"),
        make_encounter("open", "IMP", "2020-04-05"),
        make_encounter("visit", "EMER", "2020-05-05", "2020-05-06"),
        make_encounter("error", "IMP", "2020-06-05", status="entered-in-error"),
        make_condition("1", "A01", encounter="stay", category=billed),
        make_condition("2", "A02", encounter="stay", onsetDateTime="1999-01-01"),
        make_condition("3", "A03", encounter="open", category=billed, recordedDate=None),
        make_condition("4", "A04", encounter="visit", recordedDate="2020-05"),
        make_condition("5", "A05", encounter="visit", recordedDate="2019-05"),
        make_condition("6", "A06", recordedDate=None, onsetPeriod={"start": "2018"}),
        make_condition("7", "A07", encounter="error", recordedDate=None),
    )
    diagnoses = records.diagnoses.set_index("code")
    assert diagnoses["date"].astype(str).to_dict() == {
        "A01": "2020-03-09",
        "A02": "2020-01-01",
        "A03": "2020-04-05",
        "A04": "2020-05-05",
        "A05": "2019-05-01",
        "A06": "2018-01-01",
    }
    assert diagnoses["setting"][["A01", "A04"]].tolist() == ["inpatient", "other"]


def test_fhir_diagnosis_prefers_icd_then_snomed(read_resources, format_rows):
    local, snomed = ("urn:oid:1.2.3", "77"), (SNOMED, "84114007")
    unknown = ("http://terminology.hl7.org/CodeSystem/data-absent-reason", "unknown")
    concepts = [
        make_concept(local, snomed, ("urn:oid:2.16.840.1.113883.6.103", "428.0"), (ICD10, "I50.9")),
        make_concept(snomed, ("urn:oid:2.16.840.1.113883.6.103", "428.0"), (ICD10, "")),
        make_concept(local, snomed),
        make_concept(unknown, local),
        make_concept(unknown),
        {"text": "free text"},
    ]
    records = read_resources(
        *(make_condition(str(index), code=concept) for index, concept in enumerate(concepts))
    )
    assert sorted(format_rows(records.diagnoses[["system", "code"]])) == [
        "icd10,I509",
        "icd9,4280",
        "snomed,84114007",
        "urn:oid:1.2.3,77",
    ]
    assert format_rows(records.left_out) == ["diagnoses,no code,2"]


def test_fhir_invalid_resources_are_counted(read_resources, format_rows):
    records = read_resources(
        *(
            make_condition(status, verificationStatus=make_concept(("verification", status)))
            for status in ("confirmed", "unconfirmed", "refuted", "entered-in-error")
        ),
        make_condition("group", subject={"reference": "Group/1"}),
        *(
            make_order(status, "aspirin", status=status)
            for status in ("stopped", "cancelled", "entered-in-error")
        ),
        make_order("prohibition", "aspirin", doNotPerform=True),
        make_order("proposal", "aspirin", intent="proposal"),
        make_order("dangling", medicationReference={"reference": "Medication/absent"}),
        make_event("MedicationDispense", "d", medicationCodeableConcept={"text": "aspirin"}),
    )
    assert (len(records.diagnoses), len(records.medications)) == (2, 1)
    assert sorted(format_rows(records.left_out)) == [
        "MedicationDispense,MedicationRequest is read instead,1",
        "diagnoses,entered in error,1",
        "diagnoses,no patient id,1",
        "diagnoses,refuted,1",
        "medications,Medication not in the export,1",
        "medications,cancelled,1",
        "medications,entered in error,1",
        "medications,order not to give the drug,1",
        "medications,proposal or option,1",
    ]


@pytest.mark.parametrize(
    ("resource_type", "date_element", "status"),
    [
        ("MedicationStatement", "effectiveDateTime", "not-taken"),
        ("MedicationDispense", "whenHandedOver", "declined"),
    ],
)
def test_fhir_substitute_for_requests(
    resource_type, date_element, status, read_resources, format_rows
):
    elements = {
        "medicationCodeableConcept": {"text": "aspirin"},
        "context": {"reference": "Encounter/e1"},
        date_element: "2021-02-03",
    }
    records = read_resources(
        make_event(resource_type, "1", **elements),
        make_event(resource_type, "2", status=status, **elements),
    )
    rows = format_rows(records.medications[["date", "drug", "visit_id"]])
    assert rows == ["2021-02-03,aspirin,e1"]


def test_fhir_drug_references(read_resources):
    def make_contained_order(resource_id, drug):
        mix = make_resource("Medication", "a", ingredient=[{"itemReference": {"reference": "#b"}}])
        return make_order(
            resource_id,
            medicationReference={"reference": "#a"},
            contained=[mix, make_resource("Medication", "b", code={"text": drug})],
        )

    ingredients = [
        {"itemReference": {"reference": "Medication/named"}},
        {"itemCodeableConcept": {"text": "lidocaine"}},
        {"itemCodeableConcept": {"text": "water"}, "isActive": False},
    ]
    named = make_concept(("local", "1", "CEF"), (RXNORM, "2193", "ceftriaxone")) | {"text": "x"}
    records = read_resources(
        make_resource("Medication", "named", code=named, ingredient=ingredients[1:]),
        make_resource("Medication", "mix", ingredient=ingredients),
        make_resource("Medication", "ndc", code=make_concept(("local", "1"), (NDC, "00054429731"))),
        *(
            make_order(name, medicationReference={"reference": f"Medication/{name}"})
            for name in ("named", "mix", "ndc")
        ),
        make_order("4", medicationReference={"reference": "Medication/x", "display": "warfarin"}),
        make_contained_order("5", "heparin"),
        make_contained_order("6", "insulin"),
    )
    assert Counter(records.medications["drug"]) == Counter(
        ["ceftriaxone", "ceftriaxone", "lidocaine", "00054429731", "warfarin", "heparin", "insulin"]
    )


def test_fhir_reasons_are_links(read_resources, format_rows):
    def make_references(*targets):
        return [{"reference": target} for target in targets]

    reasons = [make_concept((SNOMED, "38341003"), (ICD10, "I10")), make_concept((ICD10, "E11.9"))]
    records = read_resources(
        make_condition("valid"),
        make_condition("error", "J45", verificationStatus=make_concept(("", "entered-in-error"))),
        make_order(
            "1", "a", reasonCode=reasons, reasonReference=make_references("Condition/valid")
        ),
        make_order(
            "2", "b", reasonReference=make_references("Condition/error", "Observation/valid")
        ),
        make_order(
            "3", "c", reasonReference=make_references("#x"), contained=[make_condition("x", "K21")]
        ),
    )
    rows = format_rows(records.medications[["drug", "diagnosis"]])
    assert sorted(rows) == ["a,E119", "a,I10", "b,", "c,K21"]


def test_fhir_latest_version_is_read_once(read_resources, format_rows):
    latest = make_condition("1", "I11", meta={"versionId": "10"})
    records = read_resources(
        *[make_encounter("e1", "AMB", "2020-01-01"), latest] * 2,
        make_condition("1", "I10", meta={"versionId": "9"}),
        make_condition("2", "E10", encounter="e1", meta={"lastUpdated": "2020-01-01T09:00:00Z"}),
        make_condition("2", "E11", meta={"lastUpdated": "2020-01-01T10:00:00+02:00"}),
    )
    assert sorted(records.diagnoses["code"]) == ["E10", "I11"]
    assert format_rows(records.left_out) == ["diagnoses,copy or earlier version of a resource,3"]
    with pytest.raises(InputError, match=r"export\.ndjson.*different resources have the id '1'"):
        read_resources(make_condition("1", "I10"), make_condition("1", "I11"))


def test_fhir_procedures_and_labs(read_resources, format_rows):
    def make_lab(code, value, category="laboratory", **elements):
        return make_event(
            "Observation",
            code,
            encounter="e1",
            code=make_concept(("local", "x"), ("http://loinc.org", code)),
            category=[make_concept(("observation-category", category))],
            valueQuantity={"value": value},
            **elements,
        )

    normal_range = {"low": {"value": 3.5}, "high": {"value": 5}}
    other_range = {"high": {"value": 1}, "type": make_concept(("meaning", "therapeutic"))}
    flag = make_concept(
        ("http://terminology.hl7.org/CodeSystem/v3-ObservationInterpretation", "HH")
    )
    procedure = make_concept((SNOMED, "80146002"), ("http://www.ama-assn.org/go/cpt", "44950"))
    records = read_resources(
        *RESOURCES[:3],
        make_event("Procedure", "1", "e1", code=procedure, performedPeriod={"start": "2020-03-02"}),
        make_event("Procedure", "2", "e1", code=procedure, status="not-done"),
        make_lab("1-1", 2.9, referenceRange=[normal_range]),
        make_lab("2-2", 4, referenceRange=[other_range, normal_range]),
        make_lab("3-3", 9, interpretation=[flag]),
        make_lab("4-4", 9, status="entered-in-error"),
        make_lab("5-5", 80, "vital-signs"),
    )
    assert format_rows(records.procedures[["date", "code"]]) == ["2020-03-02,44950"]
    assert format_rows(records.labs[["code", "result"]]) == ["1-1,low", "2-2,normal", "3-3,high"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("bad.ndjson", PACKAGINGS["ndjson"][:-9], r"bad\.ndjson, line 6: malformed JSON"),
        ("bad.ndjson", PACKAGINGS["ndjson"] + b"[1]\n", r"bad\.ndjson, line 7"),
        ("bad.ndjson", format_ndjson(RESOURCES).encode("cp1252"), r"bad\.ndjson, line 4"),
        ("bad.ndjson", b"<html>Not found</html>", r"Malformed JSON.*bad\.ndjson"),
        ("bad.ndjson.gz", gzip.compress(PACKAGINGS["ndjson"])[:-20], r"bad\.ndjson\.gz"),
        ("bad.json", PACKAGINGS["indented_bundle"][:-40], r"Malformed JSON.*bad\.json"),
        ("bad.json", json.dumps(make_bundle([{"id": "1"}])).encode(), r"bad\.json.*resourceType"),
        ("bad.json", json.dumps(make_bundle(["text"])).encode(), r"bad\.json.*resourceType"),
    ],
    ids=range(8),
)
def test_fhir_malformed_file_is_named(name, content, message, tmp_path):
    (tmp_path / "valid.json").write_bytes(PACKAGINGS["transaction"])
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path)


def test_fhir_large_bundle_is_read_up_to_limit(tmp_path, monkeypatch):
    padding = make_resource("Binary", "b", data="x" * 40_000_000)
    (tmp_path / "large.json").write_text(json.dumps(make_bundle([make_condition("1"), padding])))
    assert len(read(tmp_path).diagnoses) == 1
    monkeypatch.setattr(resource_store, "MAX_DOCUMENT_BYTES", 16 << 20)
    with pytest.raises(InputError, match=r"large\.json has a bundle above the limit of 16 MB"):
        read(tmp_path)


def test_fhir_export_without_events_is_rejected(read_resources):
    with pytest.raises(InputError, match=r"no Condition or MedicationRequest.*are: Patient"):
        read_resources(RESOURCES[0])


@pytest.mark.parametrize("seed", range(6))
def test_fhir_mutated_export_gives_records_or_input_error(seed, tmp_path):
    generator = random.Random(seed)
    values = [None, "", 0, 1e400, True, [], {}, [[]], [None], "#", "2020-13", "'\0", "urn:"]

    def mutate(value):
        if generator.random() < 0.04:
            return generator.choice(values)
        if isinstance(value, dict):
            return {key: mutate(item) for key, item in value.items()}
        return list(map(mutate, value)) if isinstance(value, list) else value

    resources = list(map(mutate, RESOURCES))
    content = bytearray(format_ndjson([make_bundle(resources)] if seed % 2 else resources).encode())
    if seed % 3 == 2:
        content[generator.randrange(len(content))] = generator.randrange(256)
    (tmp_path / "export.ndjson").write_bytes(content)
    with suppress(InputError):
        records = read(tmp_path)
        assert len(records.diagnoses) + len(records.medications) in (1, 2)


def test_fhir_demo_equals_raw_demo(get_public_data, mimic_iv, format_rows):
    directory = get_public_data("mimic-iv-demo-fhir")
    records = read(directory)

    def read_identifiers(resource_type):
        frame = pd.read_json(directory / f"Mimic{resource_type}.ndjson.gz", lines=True)
        return frame.set_index("id")["identifier"].map(lambda items: items[0]["value"])

    def format_with_raw_ids(frame):
        columns = {"patient_id": "Patient", "visit_id": "Encounter"}
        for column in columns.keys() & frame.columns:
            frame = frame.assign(**{column: frame[column].map(read_identifiers(columns[column]))})
        return sorted(format_rows(frame))

    assert len(records.diagnoses) == 4506
    assert format_with_raw_ids(records.diagnoses) == sorted(format_rows(mimic_iv.diagnoses))
    assert format_with_raw_ids(records.procedures) == sorted(format_rows(mimic_iv.procedures))
