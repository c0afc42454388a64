import pandas as pd
import pytest

import data_synth
import phenokin as pk
from data_synth import csv_writer


@pytest.fixture(scope="module")
def small_system():
    return data_synth.simulate(150)


@pytest.mark.parametrize("relative_path", ["new/nested", "."])
def test_write_round_trips_every_table(small_system, tmp_path, relative_path):
    output_directory = tmp_path / relative_path
    small_system.write(str(output_directory))
    tables = small_system.tables | {
        f"truth/{name}": table for name, table in small_system.truth.items()
    }
    assert set(output_directory.rglob("*")) == {
        output_directory / "truth",
        *(output_directory / f"{name}.csv" for name in tables),
    }
    for name, table in tables.items():
        written = pd.read_csv(
            output_directory / f"{name}.csv",
            dtype=table.dtypes.to_dict() | map_date_columns_to_str(table),
        )
        assert written.equals(table.astype(map_date_columns_to_str(table))), name


def test_written_directory_loads_without_dropped_rows(small_system, tmp_path):
    small_system.write(tmp_path)
    records = pk.read(tmp_path)
    assert records.left_out.empty
    assert records.n_diagnoses == len(small_system.tables["diagnoses"])
    tensor = pk.count_tensor(records)
    assert tensor.counts.sum() == len(small_system.tables["medications"])
    axis_labels = {code for axis in tensor.axes.values() for code in axis.index}
    assert axis_labels <= set(small_system.tables["groups"]["group"])


def map_date_columns_to_str(table):
    return dict.fromkeys(table.select_dtypes("datetime"), "str")


@pytest.mark.parametrize("target", [".", "diagnoses.csv"])
def test_write_never_overwrites_existing_files(small_system, tmp_path, target):
    (tmp_path / "diagnoses.csv").write_text("existing")
    with pytest.raises(FileExistsError, match=tmp_path.name):
        small_system.write(tmp_path / target)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["existing"]


@pytest.mark.parametrize("target", [".", "new"])
def test_failed_write_leaves_no_files(small_system, tmp_path, monkeypatch, target):
    def fail_on_medications(table, path, options):
        path.write_text("partial")
        if path.name == "medications.csv":
            raise OSError("No space left on device")

    monkeypatch.setattr(csv_writer.csv, "write_csv", fail_on_medications)
    with pytest.raises(OSError, match="No space"):
        small_system.write(tmp_path / target)
    assert not list(tmp_path.iterdir())
