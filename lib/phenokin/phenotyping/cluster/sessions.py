"""The worker's side: one shard's fit, in a thread that is suspended at each collective operation.

Its state depends only on the shard and on the messages so far, so any worker can rebuild it.
"""

import pickle
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any, NamedTuple

from phenokin.phenotyping.collectives import use_communicator

IDLE_TIMEOUT_SECONDS = 3_600  # Frees the memory of a fit whose client has died.


class Contribution(NamedTuple):
    """A shard's pickled argument to the collective operation ``name``."""

    name: str
    payload: bytes


class SessionClosedError(Exception):
    """Unwinds the thread of a session that will receive no more messages."""


class Session:
    """A ``Communicator`` that runs ``function`` in its own thread, one exchange at a time."""

    def __init__(self, index: int, function: Callable[[], Any]) -> None:
        self.index = index
        self._inbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._outbox: SimpleQueue[Contribution | Exception | None] = SimpleQueue()
        self._thread = Thread(target=self._run, args=[function], name="shard-fit", daemon=True)

    def exchange(self, name: str, value: Any, combine: Callable[[list], Any], share: bool) -> Any:
        self._outbox.put(Contribution(name, pickle.dumps(value)))
        with suppress(Empty):
            if message := self._inbox.get(timeout=IDLE_TIMEOUT_SECONDS):
                return pickle.loads(message)
        raise SessionClosedError

    def start(self) -> Contribution | None:
        """Run until the first exchange."""
        self._thread.start()
        return self._receive_contribution()

    def resume(self, message: bytes) -> Contribution | None:
        """Run until the next exchange. Return None if the session has timed out."""
        self._inbox.put(message)
        return self._receive_contribution()

    def close(self) -> None:
        """End the thread at its current or next exchange."""
        self._inbox.put(None)

    def _receive_contribution(self) -> Contribution | None:
        if isinstance(result := self._outbox.get(), Exception):
            raise result
        return result

    def _run(self, function: Callable[[], Any]) -> None:
        try:
            with use_communicator(self):
                function()
            raise RuntimeError(f"The fit of shard {self.index - 1} ended before the client's.")
        except SessionClosedError:
            self._outbox.put(None)
        except Exception as error:  # The Dask task raises it.
            self._outbox.put(error)


# By fit and participant index. They are outside Dask's memory, which it may spill or move.
_sessions: dict[tuple[str, int], Session] = {}


def start_session(
    shard: Any, fit_id: str, index: int, function: Callable[[Any], Any]
) -> Contribution | None:
    """Start ``function(shard)`` on this worker, and return its first contribution."""
    if previous := _sessions.get((fit_id, index)):
        previous.close()
    session = _sessions[fit_id, index] = Session(index, lambda: function(shard))
    return session.start()


def resume_session(
    shard: Any, fit_id: str, index: int, messages: list[bytes]
) -> Contribution | None:
    """Return the contribution that follows ``messages``, or None if there is no live session."""
    contribution = None
    if session := _sessions.get((fit_id, index)):
        for message in messages:
            if not (contribution := session.resume(message)):
                break
    return contribution


def close_sessions(fit_id: str) -> None:
    """Free this worker's state of one fit."""
    for key in list(_sessions):
        if key[0] == fit_id and (session := _sessions.pop(key, None)):
            session.close()
