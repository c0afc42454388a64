"""Restricted machines and other projects' configuration."""

import json
import os
import shutil
import subprocess
import sys

import nbformat
import numba
import pytest

from phenokin.phenotyping.backends.numba_cpu.compilation import compile_kernel
from phenokin.runs.paths import PACKAGE_DIRECTORY, SOURCE_DIRECTORY

FIT_NETWORK = """
import os, phenokin as pk
patients = [[["a"], ["b"]], [["c"], ["d"]]] * 4
network = pk.TripletCNN(max_epochs=1, patience=None).fit(patients, [0, 1] * 4)
assert network.transform(patients).dtype == "float32"
assert "KERAS_BACKEND" not in os.environ
"""


def add_one(value):
    return value + 1


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_kernel_is_recompiled_after_cache_truncation(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def count_cache_hits():
        kernel = compile_kernel(add_one)
        assert kernel(1) == 2
        return sum(kernel.stats.cache_hits.values())

    assert [count_cache_hits(), count_cache_hits()] == [0, 1]
    [file] = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[:30])
    assert [count_cache_hits(), count_cache_hits()] == [0, 1]
    monkeypatch.setattr(
        "phenokin.phenotyping.backends.numba_cpu.compilation._SIMD_SOURCE_DIGEST", "edited"
    )
    assert count_cache_hits() == 0


@pytest.mark.slow
def test_sweep_runs_with_read_only_install_no_home_and_long_tmpdir(toy, tmp_path, monkeypatch):
    install, home = tmp_path / "install", tmp_path / "home"
    shutil.copytree(
        PACKAGE_DIRECTORY, install / "phenokin", ignore=shutil.ignore_patterns("__pycache__")
    )
    # A regular file blocks mkdir even for root, which permissions do not.
    home.touch()
    (install / "phenokin" / "phenotyping" / "__pycache__").touch()
    (temporary_directory := tmp_path / ("t" * 91)).mkdir()
    for name in list(os.environ):
        if name.startswith(("XDG_", "NUMBA_CACHE", "MPLCONFIG", "IPYTHON", "JUPYTER")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("TMPDIR", str(temporary_directory))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(install), str(SOURCE_DIRECTORY)]))
    toy.use_library()
    with toy.script.open("a") as script:
        script.write("from phenokin.phenotyping.backends.numba_cpu import kernels\n")
        script.write(f"assert kernels.__file__.startswith({str(install)!r})\n")
    process = toy.run_module("phenokin", "sweep", "toy", "--out", "out")
    assert process.returncode == 0, process.stderr
    [path] = (toy.directory / "out").rglob("*.ipynb")
    assert not any(cell.get("outputs") for cell in nbformat.read(path, 4).cells)


@pytest.mark.slow
def test_network_ignores_keras_json(tmp_path, monkeypatch):
    configuration = {"backend": "torch", "floatx": "float16", "image_data_format": "channels_first"}
    (tmp_path / "keras.json").write_text(json.dumps(configuration))
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    monkeypatch.delenv("KERAS_BACKEND", raising=False)
    subprocess.run([sys.executable, "-c", FIT_NETWORK], check=True, timeout=300)
    assert json.loads((tmp_path / "keras.json").read_text()) == configuration
