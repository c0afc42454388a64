"""Sharded fits with the real sessions and coordinator, and direct calls in place of Dask."""

import pickle
import subprocess
import sys
import threading
from contextlib import closing
from copy import copy
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from dask import delayed
from distributed import Future

import phenokin as pk
from phenokin.errors import InputError
from phenokin.phenotyping.cluster import coordinator, fitting, sessions
from phenokin.phenotyping.cluster.placement import LOST, ShardPlacement
from phenokin.phenotyping.collectives import max_over_shards, sum_over_shards, use_communicator
from phenokin.phenotyping.review import hold
from phenokin.phenotyping.solvers import search
from phenokin.phenotyping.tensors.count_tensor import CountTensor
from support.planted import make_planted_tensor
from support.shards import assert_fits_match, label_counts, split_tensor

CP_APR = {"solver": "cp-apr", "max_iter": 3, "tol": 0}
SAMPLE_CELL_COUNT = 2_000


class DirectPlacement(ShardPlacement):
    """Runs tasks in this process. ``lose_task(task_number)`` decides which of them are lost."""

    def __init__(self, shards):
        self.client, self._futures, self._task_count = self, shards, 0

    def lose_task(self, task_number):
        return False

    def run(self, function, *args, on_error):
        function(*args)

    def run_tasks(self, calls):
        results = {}
        for index, (function, *args) in calls.items():
            self._task_count += 1
            is_lost = self.lose_task(self._task_count)
            results[index] = LOST if is_lost else function(self._futures[index], *args)
        return results


@pytest.fixture(autouse=True)
def use_direct_placement(monkeypatch):
    monkeypatch.setattr(fitting, "ShardPlacement", DirectPlacement)
    monkeypatch.setattr(search, "MIN_SAMPLE_CELLS", SAMPLE_CELL_COUNT)
    monkeypatch.setattr(search, "CELLS_PER_PHENOTYPE", 1)
    yield
    assert not sessions._sessions
    for thread in threading.enumerate():
        if thread.name == "shard-fit":
            thread.join(20)
            assert not thread.is_alive()


@pytest.fixture(scope="module")
def tensor():
    return label_counts(make_planted_tensor((1_500, 25, 40), rank=8)[0])


def create_model(**parameters):
    return pk.Limestone(**{"n_phenotypes": 5, "random_state": 0, "dtype": "float64"} | parameters)


def assert_shards_match_whole(tensor, bounds, **parameters):
    model = create_model(**parameters).fit(split_tensor(tensor, bounds))
    assert_fits_match(model, create_model(**parameters).fit(tensor), rtol=1e-8)
    return model


@pytest.mark.parametrize("parameters", [{}, CP_APR], ids=["search", "cp-apr"])
@pytest.mark.parametrize("bounds", [[], [700], [3, 3, 4, 901]], ids=["one", "two", "uneven"])
def test_sharded_fit_matches_concatenation(tensor, bounds, parameters):
    assert tensor.nnz > 3 * SAMPLE_CELL_COUNT
    assert_shards_match_whole(tensor, bounds, **parameters)


def test_comparison_detects_missing_patients(tensor):
    model = create_model(**CP_APR).fit(split_tensor(tensor, [1_490])[:1])
    with pytest.raises(AssertionError):
        assert_fits_match(model, create_model(**CP_APR).fit(tensor), rtol=1e-4)


@pytest.mark.parametrize("parameters", [{}, CP_APR], ids=["search", "cp-apr"])
def test_coupled_shards_match_concatenation(tensor, parameters):
    labs = label_counts(3 * make_planted_tensor((1_500, 30), rank=8)[0])
    model = assert_shards_match_whole(tensor.with_coupled({"lab": labs}), [9, 800], **parameters)
    assert model.coupled_scales_["lab"] < 1


def test_diagnosis_only_shards_match_concatenation():
    assert_shards_match_whole(label_counts(make_planted_tensor((1_500, 30), rank=8)[0]), [9, 800])


@pytest.mark.parametrize("seed", range(2))
def test_shards_with_tail_and_few_orders_match_concatenation(seed):
    counts = make_planted_tensor((6_000, 60, 90), rank=14, noise=0.2, seed=seed)[0]
    counts.data = np.random.default_rng(seed).binomial(counts.data, 0.12)
    model = assert_shards_match_whole(label_counts(counts), [40, 2_500])
    assert set(model.extras_.summary_["part"]) == {"background", "tail"}


def test_held_phenotypes_on_shards_match_concatenation(tensor):
    held = hold(create_model().fit(tensor[:500]), [0, 2])
    assert_shards_match_whole(tensor, [9, 800], held=held)


def test_shards_within_sample_size_match_concatenation(tensor):
    assert_shards_match_whole(split_tensor(tensor, [200])[0], [9, 80])


def test_common_codes_count_patients_of_all_shards():
    counts = np.zeros((22, 1, 3), int)
    counts[:, 0, 0], counts[5:16, 0, 1], counts[6:16, 0, 2] = 1, 1, 1
    shards = split_tensor(label_counts(counts), [11])
    model = create_model(n_phenotypes=1, **CP_APR).fit(shards)
    assert model.common_codes_["medication"].tolist() == [True, True, False]


def test_sharded_model_saves_and_masks_like_ordinary_model(tensor, tmp_path):
    loaded = []
    for name, data in {"sharded": split_tensor(tensor, [700]), "whole": tensor}.items():
        model = create_model().fit(data)
        pk.save(model, tmp_path / name)
        assert np.array_equal(pk.load(tmp_path / name).transform(tensor), model.transform(tensor))
        (tmp_path / f"{name}.private").unlink()
        with pytest.warns(UserWarning):
            loaded.append(pk.load(tmp_path / name))
    assert loaded[0].is_masked_
    assert_fits_match(*loaded, rtol=1e-8)


@pytest.mark.parametrize("seed", range(3))
def test_replay_after_random_losses_is_bit_identical(tensor, monkeypatch, seed):
    shards = split_tensor(tensor, [400, 900])
    expected = create_model().fit(shards)
    lost_tasks = {2, *np.random.default_rng(seed).integers(5, 200, 4)}
    monkeypatch.setattr(DirectPlacement, "lose_task", lambda _, number: number in lost_tasks)
    monkeypatch.setattr(coordinator, "MAX_REPLAY_BYTES", 30_000)
    assert_fits_match(create_model().fit(shards), expected, rtol=0)


def test_session_that_timed_out_is_replayed(tensor, monkeypatch):
    shards = split_tensor(tensor, [700])
    expected = create_model(**CP_APR).fit(shards)

    def end_sessions(placement, task_number):
        if task_number == 41:
            for session in sessions._sessions.values():
                session.close()

    monkeypatch.setattr(DirectPlacement, "lose_task", end_sessions)
    assert_fits_match(create_model(**CP_APR).fit(shards), expected, rtol=0)


def test_shard_that_changes_when_recomputed_is_rejected(tensor, monkeypatch):
    def replace_shard(placement, task_number):
        if task_number == 41:
            placement._futures[0] = tensor[:699]
            return True

    monkeypatch.setattr(DirectPlacement, "lose_task", replace_shard)
    model = create_model(**CP_APR)
    with pytest.raises(InputError, match="A shard changed when Dask recomputed it"):
        model.fit(split_tensor(tensor, [700]))
    assert vars(model) == vars(create_model(**CP_APR))


def test_messages_have_no_patient_id_and_only_sample_has_rows(tensor, monkeypatch):
    results, run_tasks = [], DirectPlacement.run_tasks

    def record_results(placement, calls):
        by_shard = run_tasks(placement, calls)
        results.extend(by_shard.values())
        return by_shard

    monkeypatch.setattr(DirectPlacement, "run_tasks", record_results)
    create_model().fit(split_tensor(tensor, [700]))
    assert b"patient-" in pickle.dumps(tensor)
    assert b"patient-" not in pickle.dumps(results)
    samples = [pickle.loads(r.payload)[0] for r in results if getattr(r, "name", "") == "sample"]
    excess_cell_count = sum(sample.nnz for sample in samples) - SAMPLE_CELL_COUNT
    assert 0 <= excess_cell_count < np.diff(tensor.matrix.indptr).max()


def test_cp_apr_bytes_do_not_grow_with_patients(tensor):
    largest_sizes = []
    for patient_count in (300, 1_500):
        transfers = fitting.fit_shards(
            create_model(**CP_APR), [tensor[:100], tensor[100:patient_count]]
        )
        largest_sizes.append(max(t.received_bytes for t in transfers if t.name != "combinations"))
    assert largest_sizes[0] == largest_sizes[1]


def test_shards_from_records_keep_feature_settings():
    rng = np.random.default_rng(0)
    orders = pd.DataFrame(
        {
            "patient_id": np.repeat(np.arange(10, 70), 3).astype(str),
            "drug": rng.choice(["lisinopril", "metformin", "albuterol"], 180),
            "diagnosis": [*rng.choice(["I10", "J45.909"], 90), *rng.choice(["E11.9", "I10"], 90)],
        }
    )
    parts = [pk.Records(medications=orders[:90]), pk.Records(medications=orders[90:])]
    records = pk.Records(medications=orders)
    model = create_model(n_phenotypes=2, **CP_APR).fit([pk.count_tensor(part) for part in parts])
    expected = create_model(n_phenotypes=2, **CP_APR).fit(pk.count_tensor(records))
    pd.testing.assert_frame_equal(*(pk.score_patients(m, records) for m in (model, expected)))
    with pytest.raises(InputError, match=r"Shards 0 and 1 .* values of 'group_diagnoses'"):
        model.fit([pk.count_tensor(parts[0]), pk.count_tensor(parts[1], group_diagnoses=None)])


@pytest.mark.parametrize(
    "parameters",
    [{"n_phenotypes": "auto"}, {"extra_components": False}, {"init": [np.ones((2, 5))] * 3}],
)
def test_unsupported_option_is_rejected_by_name(tensor, parameters):
    with pytest.raises(InputError, match=f"shards does not support {next(iter(parameters))}"):
        create_model(**parameters).fit([tensor])


def test_invalid_shards_are_rejected(tensor):
    with pytest.raises(InputError, match="Shard 2 is a copy of shard 0"):
        create_model().fit([tensor[:50], tensor[50:], copy(tensor[:50])])
    with pytest.raises(InputError, match="Shard 1 has the modes diagnosis, and shard 0 has"):
        create_model().fit([tensor, CountTensor(np.ones((3, 4)))])
    for parameters in ({}, CP_APR):
        with pytest.raises(InputError, match="no counts"):
            create_model(**parameters).fit([tensor[:0], tensor[:0]])


def test_placement_rejects_local_tensors_and_missing_client(tensor):
    with pytest.raises(InputError, match=r"Shard 1 must be a Dask future .* not CountTensor"):
        ShardPlacement([delayed(tensor), tensor])
    with pytest.raises(InputError, match="need a Dask cluster"):
        ShardPlacement([delayed(tensor)])


def test_placement_stops_retrying_shard_that_keeps_losing_its_worker():
    client = Mock(**{"nthreads.return_value": {}, "who_has.return_value": {"key": ["worker"]}})
    client.submit.return_value.result.side_effect = TimeoutError
    shard = Mock(Future, client=client, key="key")
    client.compute.return_value = [shard]
    with pytest.raises(InputError, match="The worker of shard 0 was lost 4 times"):
        ShardPlacement([shard]).map_shards(len)
    assert client.submit.call_count == 4


def test_coordinator_rejects_shard_at_another_operation():
    client = coordinator.Coordinator(DirectPlacement([1]), [max_over_shards])
    with closing(client), use_communicator(client), pytest.raises(RuntimeError, match="version"):
        sum_over_shards(1)


@pytest.mark.parametrize("method", ["transform", "score", "fit_transform", "recurrence"])
def test_other_methods_reject_shards(tensor, method):
    with pytest.raises(InputError, match=r"Only Limestone\.fit takes a list of shards"):
        getattr(create_model(**CP_APR).fit(tensor), method)([delayed(tensor)])


@pytest.mark.slow
def test_ordinary_fit_does_not_import_dask():
    script = (
        "import sys, phenokin as pk; pk.Limestone(1).fit([[[1, 2]], [[3, 4]]]);"
        "assert not {'dask', 'distributed'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
