"""Running tasks on the workers that hold the shards, and finding a shard after a worker's loss."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from typing import Any

from dask.delayed import Delayed
from distributed import Client, Future, get_client

from phenokin.errors import InputError

MAX_LOSS_COUNT = 3  # Of one shard's worker, within one step: the shard itself may be the cause.
FIRST_TIMEOUT_SECONDS = 1.0
POLL_SECONDS = 0.1
LOST = object()  # The result of a task whose worker has left the cluster.


class ShardPlacement:
    """Shards as futures. Each task is restricted to its shard's worker, so Dask moves no shard."""

    def __init__(self, shards: Sequence[Any]) -> None:
        for index, shard in enumerate(shards):
            if not isinstance(shard, Future | Delayed):
                raise InputError(
                    f"Shard {index} must be a Dask future or delayed object, not "
                    f"{type(shard).__name__}. client.scatter(tensors) returns futures."
                )
        self.client = _find_client(shards)
        self._futures: list[Future] = self.client.compute(list(shards))
        self._workers: dict[int, str] = {}
        self._loss_counts = [0] * len(shards)

    def __len__(self) -> int:
        return len(self._futures)

    def map_shards(self, function: Callable[[Any], Any]) -> list[Any]:
        """Return ``function(shard)`` for every shard, and retry after the loss of a worker."""
        results = dict.fromkeys(range(len(self)), LOST)
        while calls := {index: (function,) for index, r in results.items() if r is LOST}:
            results |= self.run_tasks(calls)
        self.reset_loss_counts()
        return list(results.values())

    def run_tasks(self, calls: Mapping[int, tuple]) -> dict[int, Any]:
        """Run ``(function, *args)`` as ``function(shard, *args)``, by shard. One may be LOST."""
        tasks = {index: self._submit_task(index, *call) for index, call in calls.items()}
        return {index: self._wait_for_result(index, task) for index, task in tasks.items()}

    def reset_loss_counts(self) -> None:
        """Record that all shards have completed a step."""
        self._loss_counts = [0] * len(self)

    def _submit_task(self, index: int, function: Callable, *args: Any) -> Future:
        shard = self._futures[index]
        try:
            if index not in self._workers:
                self._workers[index] = self._wait_for_shard(shard)
            workers = [self._workers[index]]
            return self.client.submit(function, shard, *args, workers=workers, pure=False)
        except CancelledError as error:
            raise InputError(
                f"Shard {index} was cancelled, or lost with its worker, and Dask cannot recompute "
                "it. Create shards with client.submit or dask.delayed, not client.scatter."
            ) from error

    def _wait_for_shard(self, shard: Future) -> str:
        """Return the address of a worker that has ``shard``, once Dask has computed it."""
        while not (workers := self.client.who_has([shard]).get(shard.key)):
            if shard.status == "error":
                shard.result()  # Raises the error of the user's task.
            time.sleep(POLL_SECONDS)
        return min(workers)

    def _wait_for_result(self, index: int, task: Future) -> Any:
        # Dask would keep a task that is restricted to a dead worker waiting forever.
        worker, timeout = self._workers[index], FIRST_TIMEOUT_SECONDS
        while True:
            try:
                return task.result(timeout)
            except CancelledError:
                break
            except TimeoutError:
                if task.status == "error":  # The TimeoutError may be the task's own.
                    return task.result()
                if worker not in self.client.nthreads():
                    break
                timeout *= 2  # A timeout also interrupts the transfer of a large result.
        del self._workers[index]
        self._loss_counts[index] += 1
        if self._loss_counts[index] > MAX_LOSS_COUNT:
            raise InputError(
                f"The worker of shard {index} was lost {self._loss_counts[index]} times in one "
                "step, perhaps for lack of memory. Use smaller shards or larger workers."
            )
        return LOST


def _find_client(shards: Sequence[Any]) -> Client:
    for shard in shards:
        if isinstance(shard, Future):
            return shard.client
    try:
        return get_client()
    except ValueError as error:
        raise InputError(
            "Delayed shards need a Dask cluster. Create a distributed.Client before the fit."
        ) from error
