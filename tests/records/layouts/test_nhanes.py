import gzip
import hashlib

import pytest

from phenokin.errors import InputError
from phenokin.phenotyping.tensors.builder import count_tensor
from phenokin.records import EmptyCohortError, case_control, disease_cohorts, read
from phenokin.records.layouts import nhanes


@pytest.fixture
def local_server(serve_downloads):
    return serve_downloads(nhanes)


def test_nhanes_download_rejects_and_discards_moved_file(local_server, tmp_path):
    with pytest.raises(InputError, match=r"DEMO_H\.xpt is not the expected file"):
        read("nhanes")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_nhanes_downloads_once_and_gives_reference_tensor(get_public_data, local_server):
    years = {"_H": 2013, "_I": 2015, "UG": 1988}
    for path in get_public_data("nhanes").glob("*.xpt.gz"):
        name = path.name.removesuffix(".xpt.gz")
        url = f"/Nchs/Data/Nhanes/Public/{years.get(name[-2:], 2017)}/DataFiles/{name}.xpt"
        local_server[url] = gzip.decompress(path.read_bytes())
        assert hashlib.sha256(local_server[url]).hexdigest() == nhanes.SHA256[name]
    nhanes.download()
    local_server.clear()
    records = read("nhanes")

    tensor = count_tensor(records)
    assert (tensor.shape, tensor.nnz) == ((14_539, 387, 135), 49_941)
    assert tensor.axes["diagnosis"]["prevention:I21"] == "Prevention: Acute myocardial infarction"
    classes = records.tables.groups.set_index("code")["group"]
    assert classes[["BUPROPION", "DOXYCYCLINE", "DILTIAZEM"]].tolist() == [
        "Antidepressants",
        "Tetracyclines",
        "Calcium channel blocking agents",
    ]
    cohort = case_control(records)
    assert cohort.labels.sum() == 705
    assert "I50" in tensor.axes["diagnosis"]
    assert "I50" not in count_tensor(records, cohort).axes["diagnosis"]
    assert case_control(records, ["I50"]).labels.equals(cohort.labels)
    for select_cohort in (lambda: case_control(records, ["E11"]), lambda: disease_cohorts(records)):
        with pytest.raises(EmptyCohortError, match="no dates"):
            select_cohort()
