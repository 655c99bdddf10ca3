"""The facts of a run that is going on: a file that only grows, and moves into the database when the run ends.

A chain of tasks commits once for each. An append survives the death of the process just as a transaction does,
at a tenth of the cost and with no lock.
"""

import os
from collections.abc import Iterator
from typing import Any, Final

from longpole.files.digests import write_all
from longpole.files.packing import pack, unpack
from longpole.store.folder import create_private

_LENGTH_BYTES: Final = 8
_PIECE_BYTES: Final = 1 << 20


class Spool:
    def __init__(self, path: str) -> None:
        self._descriptor = create_private(path, os.O_APPEND)

    def append(self, data: Any) -> None:
        packed = pack(data)
        write_all(self._descriptor, len(packed).to_bytes(_LENGTH_BYTES) + packed)

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1  # A thread that would not stop may still append.
        os.close(descriptor)


def pieces(path: str) -> Iterator[bytes]:
    try:
        with open(path, "rb") as file:
            while piece := file.read(_PIECE_BYTES):
                yield piece
    except FileNotFoundError:
        return


def unframed(data: bytes) -> Iterator[Any]:
    """What was appended, up to the first frame that is cut short or damaged."""
    end = 0
    while (start := end + _LENGTH_BYTES) < len(data):
        end = start + int.from_bytes(data[end:start])
        if (item := unpack(data[start:end])) is None:
            return
        yield item
