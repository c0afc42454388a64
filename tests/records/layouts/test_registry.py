"""A layout is a module in the registry, and an event table is an entry in the schema."""

import pkgutil
from types import SimpleNamespace

import pandas as pd
import pytest

from phenokin.errors import InputError
from phenokin.records import layouts, read
from phenokin.records.ingest.table_encoding import decode_events
from phenokin.records.layouts.base import Layout, TableMapping, map_tables
from phenokin.records.layouts.registry import LAYOUTS
from phenokin.records.schema import TABLE_SPECS, CodeColumn, SourceTables, TableSpec


def test_registry_lists_every_layout_module():
    modules = {module.name for module in pkgutil.iter_modules(layouts.__path__)}
    assert LAYOUTS.keys() == modules - {"base", "registry"}
    assert all(isinstance(layout, Layout) for layout in LAYOUTS.values())


def test_read_rejects_unknown_layout(tmp_path):
    with pytest.raises(InputError, match=r"`read: layout` must be one of .*'omop'.*not 'omp'"):
        read(tmp_path, layout="omp")


def test_table_mapping_defines_a_layout(monkeypatch, write_tables, format_rows):
    mappings = {
        "diagnoses": TableMapping(
            "claims",
            {"patient_id": "member", "date": "from", "code": "dx"},
            optional_columns={"visit_id": "claim"},
            constants={"system": "icd9"},
            expressions={"skip": "CASE status WHEN 'denied' THEN 'denied claim' END"},
            required_inputs="status",
        ),
        "patients": TableMapping("members", {"patient_id": "member"}),
    }
    layout = SimpleNamespace(
        recognises=lambda directory: "claims" in directory,
        extract=lambda *arguments: SourceTables("Example", map_tables(*arguments, mappings)),
    )
    monkeypatch.setitem(LAYOUTS, "example", layout)
    directory = write_tables(
        claims="""MEMBER,FROM,DX,STATUS
            a,2020-01-30,250.00,paid
            a,2020-01-31,401.9,paid
            b,2020-01-31,401.9,denied"""
    )
    records = read(directory)
    assert format_rows(records.diagnoses) == ["a,2020-01-30,25000,icd9", "a,2020-01-31,4019,icd9"]
    assert format_rows(records.left_out) == ["diagnoses,denied claim,1"]

    pd.read_csv(directory / "claims.csv").to_parquet(directory / "claims.parquet")
    (directory / "claims.csv").unlink()
    with pytest.raises(InputError, match="turned into numbers"):
        read(directory)


def test_table_spec_defines_an_event_table(monkeypatch, write_tables, format_rows):
    spec = TableSpec(
        "vaccinations",
        required=("patient_id", "date", "code"),
        optional=("system", "dose", "visit_id"),
        code_columns=(CodeColumn("code", "vaccine"),),
    )
    monkeypatch.setitem(TABLE_SPECS, spec.name, spec)
    directory = write_tables(
        diagnoses="patient_id,date,code\na,2020-01-01,I10", code_names="code,name\n03,MMR"
    )
    assert decode_events(read(directory).tables, spec.name).empty

    write_tables(
        vaccinations="patient_id,date,code,dose\nb,2020-03-01,03,2\nb,2020-01-01,88,\nb,,03,1"
    )
    records = read(directory)
    rows = format_rows(decode_events(records.tables, spec.name))
    assert rows == ["b,2020-01-01,88,local,", "b,2020-03-01,03,local,2"]
    assert format_rows(records.tables.vocabularies["vaccine"]) == ["local,03,1,MMR", "local,88,1,"]
    assert format_rows(records.left_out) == ["vaccinations,no date,1"]
    assert records.patient_ids.tolist() == ["a", "b"]
    assert records.codes["code"].tolist() == ["I10"]
