"""Results do not depend on the batch size, nor on whether rows are in memory or on disk."""

import copy
import errno
import os
import pickle
import stat
import tempfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import data_synth
import phenokin as pk
from phenokin._utils import memory, spill
from phenokin.errors import InputError
from phenokin.phenotyping.tensors.indications import batches
from phenokin.records.ingest.text_table import TextDictionary
from phenokin.records.io.table_reader import TableReader
from phenokin.records.schema import ReadOptions, SourceTables


def use_small_batches(monkeypatch, row_count):
    monkeypatch.setattr(memory, "MAX_BATCH_ROWS", row_count)
    monkeypatch.setattr(spill, "MIN_MEMORY_BYTES", 0)
    monkeypatch.setattr(spill, "MEMORY_SHARE", 0)


def assert_same_tensor(actual, expected):
    pd.testing.assert_frame_equal(actual.to_frame(), expected.to_frame(), check_exact=True)
    assert actual.patient_ids.equals(expected.patient_ids)
    for name in "shape", "pairing", "orders_left_out", "orders_unexplained":
        assert getattr(actual, name) == getattr(expected, name)
    for mode, matrix in expected.coupled.items():
        assert_same_tensor(actual.coupled[mode], matrix)


@pytest.fixture(scope="module")
def tables():
    """A simulation in random row order, in which most orders have no link."""
    simulated = data_synth.simulate(300, seed=1, procedures_and_labs=True).tables
    tables = {name: rows.sample(frac=1, random_state=0) for name, rows in simulated.items()}
    orders = tables["medications"]
    tables["medications"] = orders.assign(
        diagnosis=orders["diagnosis"].where(np.arange(len(orders)) % 4 == 0)
    )
    return tables


@pytest.fixture(scope="module")
def whole(tables):
    records = pk.Records(**tables)
    assert records.tables.patient_batches.max() == 0
    return records


@pytest.fixture(scope="module")
def batched(tables):
    """The same records, on disk in several batches, and restored from a pickle."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        use_small_batches(monkeypatch, 12_000)
        records = pickle.loads(pickle.dumps(pk.Records(**tables)))
    assert records.tables.patient_batches.max() >= 2
    return records


@pytest.fixture(scope="module")
def cohort(whole):
    """A cohort with hidden codes, whose rows are shuffled and repeat a patient."""
    ids = pd.Index(np.random.default_rng(0).choice(whole.patient_ids, 250), name="patient_id")
    date = whole.diagnoses["date"].quantile(0.7).normalize()
    labels = pd.Series(np.arange(len(ids)) % 2, ids)
    return pk.Cohort(labels, pd.Series(date, ids), codes=("250", "E11"))


def test_batched_records_equal_whole_ones(whole, batched):
    for name in "diagnoses", "medications", "procedures", "labs", "codes", "drugs", "patients":
        pd.testing.assert_frame_equal(getattr(batched, name), getattr(whole, name))
    pd.testing.assert_frame_equal(batched.coverage(), whole.coverage())


@pytest.mark.parametrize("row_count", [1, 7])
def test_cleaning_in_batches_equals_cleaning_at_once(monkeypatch, row_count):
    rng, size = np.random.default_rng(row_count), 60
    rows = pd.DataFrame(
        {
            "patient_id": rng.choice([*"abcdefghijklmnop", " a", "Total", None], size),
            "date": rng.choice(["3/1/2020", "25/12/2020 08:00", "4/5/2021", "1/1/1900"], size),
            "code": rng.choice(["I10", "I10", "I10", "E11.9, J45.909", "NULL"], size),
            "visit_id": rng.choice(["0", "unknown", "17", "18"], size),
        }
    )

    def read_tables():
        records = pk.Records(rows)
        return records.diagnoses, records.codes, records.left_out, records.summary()

    expected = read_tables()
    assert set(expected[0]["visit_id"].dropna()) == {"17", "18"}
    assert set(expected[0]["code"]) == {"I10", "E119", "J45909"}
    use_small_batches(monkeypatch, row_count)
    for actual_table, expected_table in zip(read_tables(), expected, strict=True):
        pd.testing.assert_frame_equal(actual_table, expected_table)


@pytest.mark.parametrize(("patient_count", "expected"), [(10, None), (11, "Common")])
def test_row_name_counts_patients_across_batches(monkeypatch, patient_count, expected):
    use_small_batches(monkeypatch, 4)
    ids = [f"p{index}" for index in range(patient_count)] * 2
    rows = pd.DataFrame({"patient_id": [*ids, "q"], "date": "2020-01-01", "code": "x"})
    rows["name"] = ["Common"] * len(ids) + ["Rare"]
    with TableReader() as reader:
        source = SourceTables("plain", {"diagnoses": reader.open_table(rows, list(rows))})
        names = pk.Records.from_source_tables(reader, source, ReadOptions()).codes["name"]
    assert names.dropna().tolist() == ([expected] if expected else [])


def test_text_dictionary_keeps_indices_across_batches():
    rng, dictionary = np.random.default_rng(0), TextDictionary()
    parts = [rng.choice([*map(str, range(400)), None], size).tolist() for size in (5, 0, 900, 30)]
    indices = [dictionary.encode_texts(pa.array(part, pa.string())) for part in parts]
    assert [dictionary.texts.take(part).to_pylist() for part in indices] == parts
    assert len(dictionary.texts) == len({None}.union(*parts))


@pytest.mark.parametrize(
    "build_cohort",
    [
        lambda records: pk.case_control(records, ["250"], n_controls=1, age_band=50),
        lambda records: pk.disease_cohorts(records, sampling="paper"),
        lambda records: pk.select_cohort(records, ["401"]),
    ],
)
def test_batched_cohort_equals_whole_one(whole, batched, build_cohort):
    actual, expected = build_cohort(batched), build_cohort(whole)
    pd.testing.assert_series_equal(actual.labels, expected.labels)
    pd.testing.assert_series_equal(actual.index_dates, expected.index_dates)
    pd.testing.assert_frame_equal(actual.attrition, expected.attrition)
    pd.testing.assert_frame_equal(
        pk.describe_cohort(batched, actual), pk.describe_cohort(whole, expected)
    )


@pytest.mark.parametrize(
    "options",
    [
        {"pairing": "linked", "coupled": ["diagnoses", "procedures", "labs"]},
        {"pairing": "same-visit"},
        {"pairing": "auto"},
    ],
)
def test_batched_tensor_equals_whole_one(monkeypatch, whole, batched, cohort, options):
    expected = pk.count_tensor(whole, cohort, **options)
    use_small_batches(monkeypatch, 12_000)
    assert_same_tensor(pk.count_tensor(batched, cohort, **options), expected)


def test_indication_sample_is_independent_of_batches(monkeypatch, whole, batched, cohort):
    complete = pk.count_tensor(whole, cohort, window_days=None)
    monkeypatch.setattr(batches, "MAX_FIT_ROWS", complete.evidence.row_counts.sum() // 2)
    expected = pk.count_tensor(whole, cohort, window_days=None)
    order_counts = [t.indications.ingredients_["order_count"].sum() for t in (expected, complete)]
    assert 0.3 < order_counts[0] / order_counts[1] < 0.7
    assert expected.matrix.sum() > 0.8 * complete.matrix.sum()  # It counts all patients.
    use_small_batches(monkeypatch, 12_000)
    actual = pickle.loads(pickle.dumps(pk.count_tensor(batched, cohort, window_days=None)))
    assert_same_tensor(actual, expected)
    pd.testing.assert_frame_equal(actual.indications.pairs_, expected.indications.pairs_)
    rows = np.arange(40, 240)
    assert_same_tensor(actual.refit_indications(rows), expected.refit_indications(rows))


def test_batched_visit_sequences_equal_whole_ones(whole, batched, cohort):
    actual, expected = pk.visit_sequences(batched, cohort), pk.visit_sequences(whole, cohort)
    for name in "codes", "visit_starts", "patient_starts":
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))


def test_batched_scores_equal_transform_and_warn_once(monkeypatch, whole, batched):
    tensor = pk.count_tensor(whole)
    model = pk.Limestone(3, solver="cp-apr", max_iter=3, tol=1e3, random_state=0)
    model.fit(tensor[:100].occupied()[0])
    with pytest.warns(UserWarning, match="has not seen") as expected_warnings:
        expected = model.transform(tensor)
    use_small_batches(monkeypatch, 2_000)
    with pytest.warns(UserWarning, match="has not seen") as warnings:
        scores = pk.score_patients(model, batched)
    assert [str(w.message) for w in warnings] == [str(w.message) for w in expected_warnings]
    np.testing.assert_allclose(scores.drop(columns="has_records"), expected, rtol=1e-4, atol=1e-4)


def test_spill_list_survives_pickling_and_copying(monkeypatch):
    use_small_batches(monkeypatch, 1)
    rng = np.random.default_rng(0)
    arrays = [
        np.zeros(70_000, np.uint8),
        rng.random(20_000),
        np.zeros(0),
        np.full(9, 255, np.uint8),
    ]
    items = spill.SpillList(arrays)
    for restored in items, pickle.loads(pickle.dumps(items)), copy.deepcopy(items):
        for actual, expected in zip(restored, arrays, strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)


def test_spill_file_is_private_unnamed_and_closed_with_its_list(monkeypatch, tmp_path):
    use_small_batches(monkeypatch, 1)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    items = spill.SpillList([np.arange(100)])
    file = items._file._file
    status = os.fstat(file.fileno())
    assert (stat.S_IMODE(status.st_mode), status.st_nlink) == (0o600, 0)
    assert status.st_size > 800
    assert not list(tmp_path.iterdir())
    del items
    assert file.closed


def test_full_disk_gives_input_error(monkeypatch):
    def raise_no_space(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    use_small_batches(monkeypatch, 10)
    monkeypatch.setattr(os, "pwrite", raise_no_space)
    with pytest.raises(InputError, match=r"cannot be written to .*No space left.*TMPDIR"):
        pk.Records(pd.DataFrame({"patient_id": ["a"], "date": "2020-01-01", "code": "I10"}))


def test_decoding_more_rows_than_memory_gives_input_error(monkeypatch, batched):
    monkeypatch.setattr(memory, "get_memory_limit", lambda: (100_000, "the test"))
    with pytest.raises(InputError, match=r"The rows of 300 patients would take"):
        copy.copy(batched).order_rows.read_patients()
