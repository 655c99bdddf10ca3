"""A file that only grows, for what a run that is going on records task by task.

A chain of tasks commits once for each. An append survives the death of the process just as a transaction does,
at a tenth of the cost and with no lock.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Final

from longpole.files.digests import write_all
from longpole.files.packing import pack, unpack
from longpole.store.folder import create_private
from longpole.store.masking import masked

_LENGTH_BYTES: Final = 8
_PIECE_BYTES: Final = 1 << 20


class Spool:
    def __init__(self, state_folder: str, path: str) -> None:
        self._descriptor = create_private(state_folder, path, os.O_APPEND)

    def append(self, data: Any) -> None:
        write_all(self._descriptor, framed(data))

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1  # A thread that would not stop may still append.
        os.close(descriptor)


class SpoolReader:
    """Follows a spool that another process appends to."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._offset = 0

    def news(self) -> Iterator[Any]:
        start = self._offset
        with suppress(OSError), open(self._path, "rb") as file:
            file.seek(start)
            for item, end in _frames(file.read()):
                self._offset = start + end
                yield item


def pieces(path: str) -> Iterator[bytes]:
    try:
        with open(path, "rb") as file:
            while piece := file.read(_PIECE_BYTES):
                yield piece
    except FileNotFoundError:
        return


def framed(data: Any) -> bytes:
    packed: bytes = masked(pack(data))
    return len(packed).to_bytes(_LENGTH_BYTES) + packed


def unframed(data: bytes) -> Iterator[Any]:
    """What was appended, up to the first frame that is cut short or damaged."""
    return (item for item, _ in _frames(data))


def _frames(data: bytes) -> Iterator[tuple[Any, int]]:
    end = 0
    while (start := end + _LENGTH_BYTES) < len(data):
        end = start + int.from_bytes(data[end:start])
        if (item := unpack(data[start:end])) is None:
            return
        yield item, end
