"""Sharded fits on a real scheduler, on loopback, with two worker processes."""

import os
import signal

import pandas as pd
import pytest
from dask import delayed
from distributed import Client, LocalCluster

import phenokin as pk
from phenokin.errors import InputError
from phenokin.phenotyping.cluster.coordinator import Coordinator
from phenokin.phenotyping.solvers.search import count_sample_cells
from support.planted import make_planted_tensor
from support.shards import assert_fits_match, label_counts, split_tensor

pytestmark = pytest.mark.slow
RANK = 10


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "processes": True}
    with (
        LocalCluster(host="127.0.0.1", dashboard_address=None, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def tensor():
    return label_counts(make_planted_tensor((16_000, 80, 700), rank=14)[0])


@pytest.fixture(scope="module")
def paths(tensor, tmp_path_factory):
    directory, shards = tmp_path_factory.mktemp("shards"), split_tensor(tensor, [1_000])
    assert shards[0].shape[1:] != shards[1].shape[1:]
    for index, shard in enumerate(shards):
        pd.to_pickle(shard, directory / f"{index}.pickle")
    return sorted(directory.iterdir())


def test_cp_apr_on_delayed_shards_matches_single_process(client, tensor, paths):
    parameters = {"solver": "cp-apr", "max_iter": 2, "tol": 0, "random_state": 0}
    model = pk.Limestone(RANK, **parameters).fit([delayed(pd.read_pickle)(p) for p in paths])
    assert_fits_match(model, pk.Limestone(RANK, **parameters).fit(tensor), rtol=1e-3)


def test_error_in_shard_task_reaches_client(client, tmp_path):
    with pytest.raises(FileNotFoundError):
        pk.Limestone(RANK).fit([delayed(pd.read_pickle)(tmp_path / "missing.pickle")])


def test_search_survives_killed_worker_with_bounded_task_count(client, tensor, paths, monkeypatch):
    assert tensor.nnz > count_sample_cells(RANK)
    pids = client.run(os.getpid)
    futures = [
        client.submit(pd.read_pickle, path, workers=worker, allow_other_workers=True, pure=False)
        for path, worker in zip(paths, pids, strict=True)
    ]
    expected = pk.Limestone(RANK, random_state=0).fit(futures)
    assert_fits_match(expected, pk.Limestone(RANK, random_state=0).fit(tensor), rtol=1e-3)
    holders = [worker for future in futures for worker in client.who_has([future])[future.key]]
    assert sorted(holders) == sorted(pids)  # No shard was copied.

    scattered = client.scatter([tensor[:10]], workers=holders[1])
    exchange, task_counts = Coordinator.exchange, []

    def kill_worker_once(coordinator, *args):
        if len(task_counts) == 45:  # Among the EM steps on all patients.
            os.kill(pids[holders[1]], signal.SIGKILL)
        task_counts.append(len(client.cluster.scheduler.tasks))
        return exchange(coordinator, *args)

    monkeypatch.setattr(Coordinator, "exchange", kill_worker_once)
    assert_fits_match(pk.Limestone(RANK, random_state=0).fit(futures), expected, rtol=0)
    assert holders[1] not in client.nthreads()
    assert max(task_counts) < 20 < 45 < len(task_counts)
    with pytest.raises(InputError, match="Shard 0 was cancelled, or lost with its worker"):
        pk.Limestone(RANK).fit(scattered)
