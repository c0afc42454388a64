"""The client's side: combining the shards' contributions, and replaying them after a loss."""

import pickle
from collections.abc import Callable, Sequence
from itertools import accumulate, takewhile
from typing import Any, NamedTuple
from uuid import uuid4

from phenokin.phenotyping.cluster.placement import LOST, ShardPlacement
from phenokin.phenotyping.cluster.sessions import (
    Contribution,
    close_sessions,
    resume_session,
    start_session,
)
from phenokin.phenotyping.collectives import CLIENT_INDEX

MAX_REPLAY_BYTES = 4_000_000  # Of the messages in one task. Dask warns from 10 MB.


class Transfer(NamedTuple):
    """The payload of one collective operation, summed over the shards."""

    name: str
    received_bytes: int
    sent_bytes: int


class Coordinator:
    """The client's ``Communicator``. Shard i runs ``functions[i](shard)`` in a session.

    It logs each message to the shards. A session that is lost starts again wherever Dask puts its
    shard, and reads the log. So the scheduler holds one task per shard, however long the fit is.
    """

    index = CLIENT_INDEX

    def __init__(self, placement: ShardPlacement, functions: Sequence[Callable]) -> None:
        self.transfers: list[Transfer] = []
        self._placement, self._functions = placement, functions
        self._fit_id = uuid4().hex
        self._log: list[bytes] = []
        self._read_counts: dict[int, int] = {}  # By shard that has a session: messages read.

    def exchange(self, name: str, value: Any, combine: Callable[[list], Any], share: bool) -> Any:
        contributions = self._collect_contributions()
        for shard, contribution in enumerate(contributions):
            if contribution.name != name:
                raise RuntimeError(
                    f"Shard {shard} is at the operation {contribution.name!r}, and the client at "
                    f"{name!r}. Install the same version of phenokin on the client and workers."
                )
        payloads = [contribution.payload for contribution in contributions]
        result = combine([value, *map(pickle.loads, payloads)])
        message = pickle.dumps(result if share else None)
        self._log.append(message)
        self.transfers.append(Transfer(name, sum(map(len, payloads)), len(message) * len(payloads)))
        return result

    def close(self) -> None:
        """Free the sessions on all workers."""
        self._placement.client.run(close_sessions, self._fit_id, on_error="ignore")

    def _collect_contributions(self) -> list[Contribution]:
        """Bring every session to the end of the log, and return what each sends next."""
        shards, contributions = range(len(self._placement)), {}
        while behind := [s for s in shards if self._read_counts.get(s) != len(self._log)]:
            calls = {shard: self._create_call(shard) for shard in behind}
            for shard, result in self._placement.run_tasks(calls).items():
                contributions[shard] = result
                if result is LOST or result is None:
                    del self._read_counts[shard]
        self._placement.reset_loss_counts()
        return [contributions[shard] for shard in shards]

    def _create_call(self, shard: int) -> tuple:
        """Return the shard's next task, and count its messages as read."""
        if (read_count := self._read_counts.get(shard)) is None:
            self._read_counts[shard] = 0
            return start_session, self._fit_id, shard + 1, self._functions[shard]
        sizes = accumulate(map(len, self._log[read_count:]))
        batch_size = len(list(takewhile(lambda size: size <= MAX_REPLAY_BYTES, sizes)))
        stop = self._read_counts[shard] = read_count + max(batch_size, 1)
        return resume_session, self._fit_id, shard + 1, self._log[read_count:stop]
