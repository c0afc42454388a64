import re
import subprocess
import sys

import pytest

from phenokin.cli import main


def get_imported_packages(code):
    listing = "import sys; print(*{name.split('.')[0] for name in sys.modules})"
    output = subprocess.check_output([sys.executable, "-c", f"{code}\n{listing}"], text=True)
    return set(output.splitlines()[-1].split())


@pytest.fixture(scope="module")
def extract(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data") / "extract"
    assert main(["synth", str(directory), "--patients", "2000"]) == 0
    return directory


def test_cli_import_loads_no_heavy_package():
    assert not get_imported_packages("import phenokin.cli") & {
        "numpy",
        "pandas",
        "tensorflow",
        "IPython",
    }


def test_check_loads_no_tensorflow(extract):
    modules = get_imported_packages(
        f"from phenokin.cli import main; assert not main(['check', r'{extract}'])"
    )
    assert "duckdb" in modules
    assert not modules & {"tensorflow", "keras"}


def test_check_reports_rows_cohorts_and_chapters(extract, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = (extract / "diagnoses.csv").read_text().splitlines()
    (tmp_path / "diagnoses.csv").write_text("\n".join([*lines, "," + lines[1].split(",", 1)[1]]))
    assert main(["check", str(tmp_path)]) == 0
    report = " ".join(capsys.readouterr().out.split())
    assert f"diagnoses {len(lines):,} {len(lines) - 1:,}" in report
    assert "diagnoses no patient id 1" in report
    assert "can run study, data, phenotypes" in report
    assert re.search(r"can run [^:]*representation", report)
    assert [path.name for path in tmp_path.iterdir()] == ["diagnoses.csv"]


@pytest.mark.parametrize("command", [["check"], ["book", "--data"]], ids=["check", "book"])
@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("notes.csv", "a\n1", ["notes.csv", "diagnoses.csv"]),
        ("diagnoses.csv", "patient_id,date\n1,2020-01-01", ["diagnoses.csv", "code"]),
        ("diagnoses.csv", "patient_id,date,code\n1,soon,I10", ["diagnoses.csv", "soon"]),
        ("diagnoses.csv", "patient_id,date,code\n1,03/04/2020,I10", ["date_format"]),
        ("diagnoses.csv", "patient_id,date,code\n1,2020-01-01,I10", ["neither method"]),
    ],
)
def test_invalid_data_prints_one_message(
    command, name, content, expected, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / name).write_text(content)
    assert main([*command, "data"]) == 1
    message = capsys.readouterr().err
    assert message.count("phenokin: ") == 1
    assert all(part in message for part in expected), message
    assert not (tmp_path / "_build" / "html").exists()


def test_check_rejects_empty_cohort_of_study(extract, tmp_path, capsys):
    (tmp_path / "study.yml").write_text("case_control: {codes: [Q99.8]}")
    assert main(["check", str(extract), "--study", str(tmp_path / "study.yml")]) == 1
    assert "case_control: No patient has the outcome's codes" in capsys.readouterr().err


def test_commands_never_overwrite_user_files(extract, tmp_path):
    (tmp_path / "html").mkdir()
    (tmp_path / "html" / "index.html").write_text("mine")
    before = (extract / "patients.csv").read_bytes()
    assert main(["book", "--stored", "--out", str(tmp_path)]) == 1
    assert main(["synth", str(extract), "--patients", "2000", "--seed", "1"]) == 1
    assert (tmp_path / "html" / "index.html").read_text() == "mine"
    assert (extract / "patients.csv").read_bytes() == before
