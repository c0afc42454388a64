"""A list whose items go to an anonymous temporary file once they would take too much memory."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Buffer, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from phenokin._utils.memory import get_memory_limit
from phenokin.errors import InputError

# A list holds this many bytes in memory, or this share of the memory limit if that is more.
MIN_MEMORY_BYTES, MEMORY_SHARE = 10_000_000, 0.03
_PICKLE_BLOCK_BYTES = 1 << 16


class SpillList[Item]:
    """A list of Arrow tables, arrays, or containers of them. Each access may return a new copy.

    Examples
    --------
    >>> tables = SpillList([pa.table({"day": [1, 2]})])
    >>> [table.num_rows for table in tables]
    [2]
    """

    def __init__(self, items: Iterable[Item] = ()) -> None:
        self._entries: list[Item | _SpilledItem] = []
        self._memory_bytes = 0
        self._file: _SpillFile | None = None
        for item in items:
            self.append(item)

    def append(self, item: Item) -> None:
        self._entries.append(self._store_item(item))

    def __setitem__(self, index: int, item: Item) -> None:
        if not isinstance(entry := self._entries[index], _SpilledItem):
            self._memory_bytes -= sum(map(len, _serialize_item(entry)))
        self._entries[index] = self._store_item(item)

    def __getitem__(self, index: int) -> Item:
        if not isinstance(entry := self._entries[index], _SpilledItem):
            return entry
        assert self._file is not None
        header, *buffers = (self._file.read(*extent) for extent in entry.extents)
        return pickle.loads(header, buffers=buffers)

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Item]:
        return map(self.__getitem__, range(len(self)))

    def _store_item(self, item: Item) -> Item | _SpilledItem:
        buffers = _serialize_item(item)
        byte_count = self._memory_bytes + sum(map(len, buffers))
        if byte_count <= MIN_MEMORY_BYTES or byte_count <= MEMORY_SHARE * get_memory_limit()[0]:
            self._memory_bytes = byte_count
            return item
        self._file = self._file or _SpillFile()
        return _SpilledItem([self._file.write(buffer) for buffer in buffers])


def _serialize_item(item: object) -> list[memoryview]:
    """Return the pickle of `item`, and then its buffers, which are not copied."""
    buffers: list[pickle.PickleBuffer] = []
    header = pickle.dumps(item, protocol=5, buffer_callback=buffers.append)
    return [memoryview(header), *(buffer.raw() for buffer in buffers)]


@dataclass(frozen=True)
class _SpilledItem:
    extents: list[tuple[int, int]]  # the offset and size of each result of `_serialize_item`


class _SpillFile:
    """A file with mode 600 and no name, so that it ends with the process, even after SIGKILL."""

    def __init__(self) -> None:
        self._size = 0
        try:
            self._file = tempfile.TemporaryFile(buffering=0, prefix="phenokin-")  # noqa: SIM115
        except OSError as error:
            raise _make_write_error(error) from None
        weakref.finalize(self, self._file.close)

    def write(self, data: Buffer) -> tuple[int, int]:
        """Append `data`, and return its offset and size."""
        offset, view = self._size, memoryview(data)
        try:
            while view:
                byte_count = os.pwrite(self._file.fileno(), view, self._size)
                self._size, view = self._size + byte_count, view[byte_count:]
        except OSError as error:
            raise _make_write_error(error) from None
        return offset, self._size - offset

    def read(self, offset: int, size: int) -> pa.Buffer:
        buffer = pa.allocate_buffer(size)
        view = memoryview(buffer)
        while view:
            byte_count = os.preadv(self._file.fileno(), [view], offset + size - len(view))
            if not byte_count:
                raise EOFError(f"The temporary file ends before byte {offset + size:,}.")
            view = view[byte_count:]
        return buffer

    def __reduce__(self) -> tuple[Any, ...]:
        # Blocks are pickled as integers, because pickle's memo keeps every bytes object in memory.
        blocks = (
            self.read(offset, min(_PICKLE_BLOCK_BYTES, self._size - offset)).to_pybytes()
            for offset in range(0, self._size, _PICKLE_BLOCK_BYTES)
        )
        return _SpillFile, (), None, (int.from_bytes(b"\1" + block) for block in blocks)

    def append(self, block: int) -> None:
        """Write one block of `__reduce__`; pickle calls this."""
        self.write(block.to_bytes(block.bit_length() // 8 + 1)[1:])


def _make_write_error(error: OSError) -> InputError:
    return InputError(
        f"The rows do not fit in memory, and cannot be written to {tempfile.gettempdir()}: "
        f"{error.strerror}. Free some space there, or set TMPDIR to a directory on a larger disk."
    )
