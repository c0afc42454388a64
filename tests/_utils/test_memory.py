import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import pytest

import phenokin as pk
from phenokin._utils import memory
from phenokin.errors import InputError

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
# The limit is relative, because the libraries reserve address space for each core.
LIMITED_SCRIPT = """
import resource, numpy as np, pandas as pd, psutil, pytest, phenokin as pk
from phenokin.errors import InputError

def limit_address_space(free_bytes):
    limit = psutil.Process().memory_info().vms + free_bytes
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))

visit = {"patient_id": "a", "date": "2020-01-01"}
names = [f"name{index}" for index in range(15_000)]
records = pk.Records(
    diagnoses=pd.DataFrame(visit | {"code": names, "system": "local"}),
    medications=pd.DataFrame(visit | {"drug": names}),
)
count_tensor = pk.count_tensor
limit_address_space(1_500_000_000)
with pytest.raises(InputError, match=r"225,000,000 pairs.*ulimit -v"):
    count_tensor(records, group_diagnoses=None)
assert pk.read("stray.xlsx").diagnoses["code"].tolist() == ["I10"]
"""


@pytest.fixture
def set_cgroups(tmp_path, monkeypatch):
    def write_files(membership, files):
        for name, text in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: SimpleNamespace(total=10**9))
    return write_files


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"memory.max": 700}, 700),
        ("0::/job/step", {"job/memory.max": 500, "job/step/memory.max": "max"}, 500),
        ("4:memory:/job\n1:cpu:/", {"memory/job/memory.limit_in_bytes": 300}, 300),
        ("0::/job", {"other/memory.max": 100, "job/memory.max": 10**12}, 10**9),
    ],
)
def test_memory_limit_is_lowest_of_machine_and_cgroups(set_cgroups, membership, files, expected):
    set_cgroups(membership, files)
    assert memory.get_memory_limit()[0] == expected
    memory.validate_memory(expected, "The work", "")
    with pytest.raises(InputError, match="The work would take"):
        memory.validate_memory(expected + 1, "The work", "")


def test_limestone_refuses_factors_above_cgroup_limit(set_cgroups):
    set_cgroups("0::/", {"memory.max": 1000})
    with pytest.raises(InputError, match=r"2 phenotypes.*cgroup"):
        pk.Limestone(2).fit(np.ones((3, 3, 3)))


def test_count_tensor_reports_failed_allocation_as_input_error(monkeypatch):
    def fail_allocation(*arguments):
        raise MemoryError

    monkeypatch.setattr(pk.Records, "build_diagnosis_grouping", fail_allocation)
    records = pk.Records(
        medications=pd.DataFrame({"patient_id": ["a"], "date": "2020-01-01", "drug": "aspirin"})
    )
    with pytest.raises(InputError, match="count_tensor ran out of memory"):
        pk.count_tensor(records)


@linux_only
def test_address_space_limit_refuses_pairs_and_reads_stray_cell(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["patient_id", "date", "code"])
    workbook.active.append(["a", "2020-01-01", "I10"])
    workbook.active["BZ1048576"] = "stray"
    workbook.save(tmp_path / "stray.xlsx")
    subprocess.run([sys.executable, "-c", LIMITED_SCRIPT], cwd=tmp_path, check=True, timeout=120)


@pytest.mark.skipif(not hasattr(memory.psutil, "RLIMIT_RSS"), reason="needs Linux")
def test_resident_limit_sets_batch_size():
    process = memory.psutil.Process()
    limits = process.rlimit(memory.psutil.RLIMIT_RSS)
    process.rlimit(memory.psutil.RLIMIT_RSS, (500_000_000, limits[1]))
    try:
        assert memory.get_memory_limit() == (500_000_000, "`ulimit -m`")
        assert memory.get_batch_row_count() == 500_000
    finally:
        process.rlimit(memory.psutil.RLIMIT_RSS, limits)
