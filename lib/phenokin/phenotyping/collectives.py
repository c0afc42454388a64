"""Collective operations over shards of patients. In an ordinary fit each is the identity.

A sharded fit runs the same ``Limestone.fit`` once per shard, and once on the client with no
patients. All of them must call these functions in the same order, so any value that decides a
branch must come from one of them. Code that reduces over patients has to call them too.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, reduce
from typing import Any, Protocol

import numpy as np

CLIENT_INDEX = 0


class Communicator(Protocol):
    """One participant's connection to the others. ``index`` is 0 on the client, then by shard."""

    index: int

    def exchange(self, name: str, value: Any, combine: Callable[[list], Any], share: bool) -> Any:
        """Return ``combine`` of all participants' values; on a shard, None unless ``share``."""


_communicator: ContextVar[Communicator | None] = ContextVar("communicator", default=None)


@contextmanager
def use_communicator(communicator: Communicator | None) -> Iterator[None]:
    """Route this thread's collective operations through ``communicator``."""
    with _communicator.set(communicator):
        yield


def is_sharded() -> bool:
    """Return whether this thread takes part in a sharded fit."""
    return _communicator.get() is not None


def is_worker() -> bool:
    """Return whether this thread fits one shard for a client."""
    communicator = _communicator.get()
    return communicator is not None and communicator.index != CLIENT_INDEX


def combine_over_shards(
    name: str, value: Any, combine: Callable[[list], Any], *, share: bool = True
) -> Any:
    """Call ``combine`` on the client, with every participant's ``value`` in order of index.

    Shards receive the result only if ``share``. ``name`` must be equal on all participants.
    """
    if (communicator := _communicator.get()) is None:
        return combine([value])
    with use_communicator(None):
        return communicator.exchange(name, value, combine, share)


def sum_over_shards[T](value: T, name: str = "sum") -> T:
    """Return the elementwise sum. The order of addition is fixed, so a result is reproducible."""
    return combine_over_shards(name, value, _add_values)


def max_over_shards[T](value: T) -> T:
    """Return the elementwise maximum."""
    return combine_over_shards("max", value, partial(reduce, np.maximum))


def union_over_shards(indices: np.ndarray) -> np.ndarray:
    """Return the union of sorted, distinct ``indices``."""
    return combine_over_shards("union", indices, partial(reduce, np.union1d))


def mean_over_patients(values: np.ndarray) -> Any:
    """Return the mean of one value per patient."""
    if not is_sharded():
        return values.mean()
    total, count = sum_over_shards(np.array([values.sum(dtype=np.float64), len(values)]))
    return total / count


def run_on_client[T](function: Callable[[], T]) -> T:
    """Call ``function`` once, as in an ordinary fit, and send its result to the shards."""
    return combine_over_shards("broadcast", None, lambda _: function())


def locate_shard(row_count: int) -> tuple[int, int]:
    """Return this shard's first row in the concatenation of all shards, and their row count."""
    row_counts = combine_over_shards("row_counts", row_count, list)
    index = communicator.index if (communicator := _communicator.get()) else CLIENT_INDEX
    return sum(row_counts[:index]), sum(row_counts)


def _add_values(values: list) -> Any:
    return sum(values[1:], start=values[0])
