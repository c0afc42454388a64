"""`.ci/setup`, with shell scripts in the role of Python and uv, so that nothing is downloaded."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Supports the three calls that the script makes: the version probe, venv and pip.
FAKE_PYTHON = """#!/bin/sh
case "$1 $2" in
  "-c "*"'{version}.'"*) echo "$0" ;;
  "-m venv") rm -rf "$4"; mkdir -p "$4/bin"; cp "$0" "$4/bin/python"; cp {uv} "$4/bin/uv" ;;
  "-m pip") echo "{version} $5" >> {log} ;;
  *) exit 1 ;;
esac
"""
# Finds Python only after it has downloaded it, which needs the file `mirror`.
FAKE_UV = """#!/bin/sh
case $2 in
  find) ls {root}/managed/python ;;
  install) mkdir {root}/managed && cp {root}/mirror {root}/managed/python ;;
esac
"""


def write_executable(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def write_python(root, name, version):
    write_executable(
        root / name, FAKE_PYTHON.format(version=version, uv=root / "uv", log=root / "pip.log")
    )


def run_setup(root):
    environment = {"PATH": str(root / "bin")}
    return subprocess.run([root / ".ci/setup"], env=environment, capture_output=True, text=True)


def read_pip_calls(root):
    return (root / "pip.log").read_text().splitlines()


@pytest.fixture
def checkout(tmp_path):
    write_executable(tmp_path / ".ci/setup", (ROOT / ".ci/setup").read_text())
    for name in "pyproject.toml", "constraints.txt":
        (tmp_path / name).touch()
    (tmp_path / ".python-version").write_text("3.14\n")
    write_executable(tmp_path / "uv", FAKE_UV.format(root=tmp_path))
    write_python(tmp_path, "bin/python3", "3.15")
    for command in "cat", "cksum", "cp", "dirname", "ls", "mkdir", "rm":
        (tmp_path / "bin" / command).symlink_to(shutil.which(command))
    return tmp_path


def test_setup_uses_required_release_on_path_and_installs_once(checkout):
    write_python(checkout, "bin/python3.14", "3.14")
    assert [run_setup(checkout).returncode for _ in range(2)] == [0, 0]
    assert read_pip_calls(checkout) == ["3.14 --constraint"]
    (checkout / "constraints.txt").write_text("numpy==9\n")
    run_setup(checkout)
    assert read_pip_calls(checkout) == ["3.14 --constraint"] * 2


def test_setup_downloads_required_release_with_uv(checkout):
    write_python(checkout, "mirror", "3.14")
    assert run_setup(checkout).returncode == 0
    assert read_pip_calls(checkout) == ["3.15 uv", "3.14 --constraint"]


def test_setup_rebuilds_venv_of_another_release(checkout):
    write_python(checkout, "bin/python3.14", "3.14")
    write_python(checkout, ".venv/bin/python", "3.11")
    (checkout / ".venv/stale").touch()
    assert run_setup(checkout).returncode == 0
    assert not (checkout / ".venv/stale").exists()
    assert read_pip_calls(checkout) == ["3.14 --constraint"]


def test_setup_without_required_release_prints_one_message_and_keeps_venv(checkout):
    write_python(checkout, ".venv/bin/python", "3.11")
    result = run_setup(checkout)
    [message] = result.stderr.splitlines()
    assert result.returncode == 1
    assert "needs Python 3.14" in message
    assert (checkout / ".venv/bin/python").exists()
