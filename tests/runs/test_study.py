import pytest

from phenokin.errors import InputError
from phenokin.runs.paths import SOURCE_DIRECTORY
from phenokin.runs.study import read_study


@pytest.fixture
def load_study(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "study.yml").write_text(text, encoding=encoding)
        return read_study(tmp_path / "study.yml")

    return load


def test_study_keeps_codes_as_text_and_converts_settings(load_study):
    study = load_study(
        "case_control: {codes: [250.00, 011, 1E5], washout_days: 30, outpatient_only: no}\n"
        "count_tensor: {group_diagnoses: null, group_drugs: {no: off}}\n"
    )
    assert study["case_control"] == {
        "codes": ["250.00", "011", "1E5"],
        "washout_days": 30,
        "outpatient_only": False,
    }
    assert study["count_tensor"] == {"group_diagnoses": None, "group_drugs": {"no": "off"}}


def test_study_accepts_single_code_without_brackets(load_study):
    study = load_study("case_control: {codes: 428}\ndisease_cohorts: {cohorts: {a: 250, b: [491]}}")
    assert study["case_control"] == {"codes": ["428"]}
    assert study["disease_cohorts"] == {"cohorts": {"a": ["250"], "b": ["491"]}}


def test_study_resolves_path_relative_to_its_file(load_study, tmp_path):
    (tmp_path / "classes.csv").touch()
    study = load_study("count_tensor: {group_drugs: classes.csv, group_diagnoses: ccs}")
    assert study["count_tensor"] == {
        "group_drugs": tmp_path / "classes.csv",
        "group_diagnoses": "ccs",
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_study_reads_unicode_encodings(load_study, encoding):
    study = load_study("disease_cohorts:\r\n  cohorts: {Ménière: [386.0]}\r\n", encoding)
    assert study["disease_cohorts"] == {"cohorts": {"Ménière": ["386.0"]}}


def test_study_in_another_encoding_asks_for_utf8(load_study):
    with pytest.raises(InputError, match=r"study\.yml.*Save it as UTF-8"):
        load_study("disease_cohorts: {cohorts: {Ménière: [386.0]}}", "cp1252")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("case_contrl: {}", "Did you mean 'case_control'"),
        ("count_tensor: {window: 30}", "Did you mean 'window_days'"),
        ("count_tensor: {records: x}", "no count_tensor setting 'records'"),
        ("count_tensor: {window_days: two}", "window_days` must be an integer.*'two'"),
        ("count_tensor: {group_drugs: missing.csv}", "group_drugs` must be.*'missing.csv'"),
        ("count_tensor: {group_diagnoses: cs}", "group_diagnoses` must be.*'ccs'"),
        ("case_control: {codes: {a: b}}", "codes` must be a list"),
        ("count_tensor: {indications: x}", "no count_tensor setting 'indications'"),
        ("report: {n_phenotypes: 0}", "n_phenotypes` must be an integer from 1"),
        ("report: {test_set: site}", "test_set` must be one of"),
        ("count_tensor: 730", "indented lines"),
        ("- 1", "name: value"),
        ("case_control: {codes: [428}", "cannot be read"),
        ("case_control: {}\ncase_control: {}", r"twice \(line 2\)"),
    ],
)
def test_study_error_names_file_and_cause(load_study, text, message):
    with pytest.raises(InputError, match=f"study.yml.*{message}"):
        load_study(text)


def test_example_studies_are_valid():
    studies = {
        path.stem: read_study(path) for path in (SOURCE_DIRECTORY / "book/studies").glob("*.yml")
    }
    assert studies["meps"]["disease_cohorts"]["cohorts"]["obesity"] == ["278", "E66"]
