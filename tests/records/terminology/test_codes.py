import pandas as pd
import pytest

from phenokin.errors import InputError
from phenokin.records import Records
from phenokin.records.cohorts.outcomes import resolve_outcome
from phenokin.records.terminology import icd
from phenokin.records.terminology.codes import CodePattern, find_matching_codes, normalize_code


def make_records(codes, system=None, **options):
    rows = {"patient_id": range(len(codes)), "date": "2020-01-01", "code": codes, "system": system}
    return Records(pd.DataFrame(rows), **options)


def list_systems_and_codes(records):
    return (records.diagnoses["system"] + " " + records.diagnoses["code"]).tolist()


def get_groups(records, grouping):
    groups = records.build_diagnosis_grouping(grouping, "group_diagnoses")
    return dict(zip(records.codes["key"], groups.axis.index[groups.group_indices], strict=True))


def test_normalization_merges_spellings_of_one_code():
    records = make_records(["428.0", "4280", " 4280 ", "i50.9"], ["ICD-9-CM", "9", None, "ICD10CM"])
    assert list_systems_and_codes(records) == ["icd9 4280"] * 3 + ["icd10 I509"]
    assert records.codes["rows"].tolist() == [1, 3]


def test_codes_in_both_versions_have_distinct_keys():
    records = make_records(["E860", "E860", "V49", "V49", "E119"], ["9", "10", "9", "10", "10"])
    assert records.codes["key"].is_unique
    assert get_groups(records, "ccs")["E860"] != get_groups(records, "ccs")["icd9:E860"]

    def match_keys(code):
        return records.codes["key"][find_matching_codes(records.codes, [code])[0]].tolist()

    assert match_keys("E86") == match_keys("E86.0") == ["E860"]
    assert match_keys("icd9:V49") == ["V49"]
    with pytest.raises(InputError, match="'icd9:V49' or 'icd10:V49'"):
        match_keys("V49")


def test_version_is_inferred_only_when_unambiguous():
    assert list_systems_and_codes(make_records(["4280", "V49"])) == ["icd9 4280", "icd9 V49"]
    mixed = make_records(["4280", "I10", "V49", "E850.0", "E85.0"])
    assert list_systems_and_codes(mixed) == [
        "icd9 4280",
        "icd10 I10",
        "local V49",
        "icd9 E8500",
        "icd10 E850",
    ]
    assert len(mixed.notes) == 2
    assert list_systems_and_codes(make_records(["4280", "I10"], code_system="local")) == [
        "local 4280",
        "local I10",
    ]
    assert list_systems_and_codes(make_records(["1", "1.10", "htn", "428"])) == [
        f"local {code}" for code in ["1", "1.10", "htn", "428"]
    ]


def test_snomed_codes_match_exactly():
    codes = make_records(["428251008", "84114007"], "SNOMED-CT").codes
    assert find_matching_codes(codes, ["428", "84114007"])[1] == ["428"]


@pytest.mark.parametrize(
    ("codes", "restored"),
    [
        ([250.0, 401.9, 428.0], ["25000", "4019", "4280"]),
        (["38.9", "401.9"], ["0389", "4019"]),
        ([389, 4280], ["0389", "4280"]),
        (["42", "428"], ["042", "428"]),
        (
            ["250", "272", "428", "278", "414", "401.9"],
            ["25000", "2720", "4280", "27800", "41400", "4019"],
        ),
    ],
)
def test_numeric_codes_with_lost_zeros_are_refused_or_restored(codes, restored):
    with pytest.raises(InputError, match=r"column code.*`read: numeric_codes`"):
        make_records(codes)
    assert make_records(codes, numeric_codes="restore").diagnoses["code"].tolist() == restored


def test_numeric_codes_without_lost_zeros_are_accepted():
    assert list_systems_and_codes(make_records([25000, 42731])) == ["icd9 25000", "icd9 42731"]
    assert list_systems_and_codes(make_records([84114007], "snomed")) == ["snomed 84114007"]
    assert list_systems_and_codes(make_records([1, 2])) == ["local 1", "local 2"]
    assert list_systems_and_codes(make_records([428], "9", numeric_codes="keep")) == ["icd9 428"]


@pytest.mark.parametrize("system", ["ICD-10", None])
def test_normalization_removes_annotation_marks_and_padding(system):
    texts = ["E11.2†", "E11.2*", "E11.2+", "E11.2", "I10X", "I10-", "I10.-", "I10", "T36.0X5A"]
    expected = ["icd10 E112"] * 4 + ["icd10 I10"] * 4 + ["icd10 T360X5A"]
    assert list_systems_and_codes(make_records(texts, system)) == expected


def test_normalization_keeps_local_codes_with_marks_distinct():
    assert len(make_records(["A10", "A10X", "A10+", "A10-"], "local").codes) == 4


@pytest.mark.parametrize("version", icd.VERSIONS)
def test_normalization_changes_no_billable_code(version):
    codes = list(icd.load_code_names(version))
    assert [normalize_code(version, code) for code in codes] == codes


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("E10-E14", "E109 E119 E149"),
        ("e10 \N{EN DASH} e11", "E109 E119"),
        ("390-459", "390 4254 4599"),
        ("icd9:425.4-425.9", "4254"),
        ("E800-E999", "E8600"),
        ("E11.-", "E119"),
    ],
)
def test_range_matches_codes_between_its_ends(pattern, expected):
    icd9_codes = ["389.9", "390", "425.4", "459.9", "460", "E860.0"]
    icd10_codes = ["E09.9", "E10.9", "E11.9", "E14.9", "E15", "E86.0"]
    codes = make_records(icd9_codes + icd10_codes, ["9"] * 6 + ["10"] * 6).codes
    assert codes["code"][find_matching_codes(codes, [pattern])[0]].tolist() == expected.split()


def test_range_belongs_to_its_own_version():
    pattern = CodePattern("E10-E12")
    assert [pattern.belongs_to(system) for system in ("icd9", "icd10", "snomed")] == [0, 1, 0]
    assert pattern.get_prefixes("icd10") == ("E10", "E11", "E12")


@pytest.mark.parametrize(
    "pattern",
    ["E14-E10", "E10-14", "250-E11", "800-V09", "E10-E11-E14", "E10-E14$", "icd9:I10-I15"],
)
def test_malformed_range_is_refused(pattern):
    with pytest.raises(InputError, match="not a valid range"):
        find_matching_codes(make_records(["I10"]).codes, [pattern])


def test_local_code_with_hyphen_is_matched_literally():
    codes = make_records(["100-200", "150", "428-1"], "local").codes
    assert find_matching_codes(codes, ["100-200", "428-1"])[0].tolist() == [True, False, True]


def test_groupings_keep_and_count_unknown_codes(tmp_path):
    records = make_records(
        ["428.0", "428.22", "E850.0", "D1", "D10x1"], ["9", "9", "9", "mine", "mine"]
    )
    assert get_groups(records, "category") == {
        "4280": "428",
        "42822": "428",
        "icd9:E8500": "icd9:E850",
        "mine:D1": "mine:D1",
        "mine:D10X1": "mine:D10X1",
    }
    mapping = {"428": "Failure", "428.2": "Systolic", "D1": "Own"}
    expected = ["Failure", "Systolic", "icd9:E8500", "Own", "mine:D10X1"]
    table = pd.DataFrame(mapping.items(), columns=["Code", "Group"])
    table.to_csv(tmp_path / "groups.csv", sep=";", index=False)
    for grouping in (mapping, table, tmp_path / "groups.csv"):
        assert list(get_groups(records, grouping).values()) == expected
    coverage = records.coverage(mapping).set_index("system")
    assert coverage.loc["icd9"].tolist() == [3, 3, 3, 3, 2, 0]
    assert coverage.loc["local"].tolist() == [2, 2, 2, 0, 1, 0]


@pytest.mark.parametrize(
    ("grouping", "message"),
    [
        ("css", "'css', which is not"),
        ({428: "a"}, "in quotes"),
        ({"428.0": "a", "4280": "b"}, "both"),
    ],
)
def test_invalid_groupings_are_refused(grouping, message):
    with pytest.raises(InputError, match=message):
        get_groups(make_records(["428.0"]), grouping)


def test_user_code_names_override_builtin_names():
    names = pd.DataFrame({"code": ["428.0"], "name": ["<b>$HF$</b>"]})
    records = make_records(["4280", "4019"], code_names=names)
    assert records.codes["name"].tolist() == ["Unspecified essential hypertension", "<b>$HF$</b>"]


@pytest.mark.parametrize(("outcome", "expected"), [("414", "I2510"), ("491", "J441")])
def test_icd9_outcome_hides_its_icd10_counterpart(outcome, expected):
    records = make_records(["I25.10", "J44.1", "I10"])
    assert records.codes["code"][resolve_outcome(records, [outcome]).revealing].tolist() == [
        expected
    ]
