"""SHA-256 digests of files, remembered for as long as a file's stat fingerprint stays the same.

Timestamps move in ticks, so a file that is read in the tick of its last change could change again unseen. As in
git, such a digest is used but not remembered.
"""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from hashlib import sha256
from stat import S_ISREG
from typing import Final, NamedTuple, Protocol

from longpole.files import effort

EMPTY: Final = sha256().digest()

_CHUNK_BYTES: Final = 1 << 18
_LARGE_BYTES: Final = 4 << 20  # Worth saving at once, and a wait for the tick to pass.
_SHARED_BYTES: Final = 1 << 20  # Worth waiting for another thread that is reading it.
_POLL_SECONDS: Final = 0.1
_FINE_TICK_NS: Final = 20_000_000
_COARSE_TICK_NS: Final = 2_000_000_000  # Where timestamps are whole seconds.
_NS_TO_READ_A_BYTE: Final = 5

Fingerprint = tuple[int, int, int, int]
Remembered = dict[str, tuple[Fingerprint, bytes]]  # By name, for the files of one folder.


class Stat(NamedTuple):
    path: str  # From the project's root, or absolute.
    mode: int
    size: int
    mtime: int
    ctime: int
    inode: int
    link: str = ""  # The target, if the path is a link. If that was followed, the rest is of the target.

    @property
    def fingerprint(self) -> Fingerprint:
        """It changes whenever the file does."""
        return self.size, self.mtime, self.ctime, self.inode


def stat_of(path: str, got: os.stat_result, link: str = "") -> Stat:
    # As `Stat._make`, less a call: a run with nothing to do spends its time here.
    return tuple.__new__(
        Stat, (path, got.st_mode, got.st_size, got.st_mtime_ns, got.st_ctime_ns, got.st_ino, link)
    )


def _unsettled_for(stat: Stat) -> int:
    """For how many more nanoseconds the file could change and keep its fingerprint."""
    tick = _FINE_TICK_NS if stat.ctime % 1_000_000_000 else _COARSE_TICK_NS
    return max(stat.ctime + tick - time.time_ns(), 0)


def chunks_of(path: str) -> Iterator[bytes]:
    source = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # It may have become a pipe since it was listed.
    try:
        while chunk := os.read(source, _CHUNK_BYTES):
            effort.spend(len(chunk))
            yield chunk
    finally:
        os.close(source)


def hash_file(path: str, copy_to: int | None = None) -> bytes:
    """Reads the file once, in constant memory."""
    return hash_chunks(chunks_of(path), copy_to)


def hash_chunks(chunks: Iterable[bytes], copy_to: int | None = None) -> bytes:
    hasher = sha256()
    for chunk in chunks:
        hasher.update(chunk)
        if copy_to is not None:
            write_all(copy_to, chunk)
    return hasher.digest()


def write_all(descriptor: int, data: bytes) -> None:
    written = os.write(descriptor, data)
    while written < len(data):
        written += os.write(descriptor, memoryview(data)[written:])


class DigestTable(Protocol):
    """Keeps digests between runs, by absolute folder."""

    def load(self, folder: str) -> Remembered: ...

    def save(self, folders: Mapping[str, Remembered]) -> None: ...


class Digests:
    def __init__(self, root: str, table: DigestTable | None) -> None:
        self._root = root
        self._table = table
        self._folders: dict[str, Remembered] = {}
        self._unsaved: set[str] = set()
        self._reading: dict[str, threading.Lock] = {}

    def known(self, stat: Stat) -> bytes | None:
        """The digest, if the file need not be read for it. What is not a regular file counts as empty."""
        path, mode, size, mtime, ctime, inode, _ = stat
        if not (size and S_ISREG(mode)):
            return EMPTY
        folder, slash, name = path.rpartition("/")
        kept = (self._folders.get(folder + slash) or self._in(folder + slash)).get(name)
        return kept[1] if kept and kept[0] == (size, mtime, ctime, inode) else None

    def read_once(self, stat: Stat) -> bytes:
        """Threads that check tasks side by side tend to want the same large file, such as a compiler."""
        if stat.size < _SHARED_BYTES:
            return self.read(stat)
        effort.slow()
        lock = self._reading.setdefault(stat.path, threading.Lock())
        while not lock.acquire(timeout=_POLL_SECONDS):
            effort.spend(0)
        try:
            return self.known(stat) or self.read(stat)
        finally:
            lock.release()

    def read(self, stat: Stat, reader: Callable[[str], bytes] = hash_file) -> bytes:
        """Reads the file through `reader`, which may also copy it."""
        wait = _unsettled_for(stat)
        if is_large := stat.size >= _LARGE_BYTES:
            effort.slow()
            if wait <= min(_COARSE_TICK_NS, stat.size * _NS_TO_READ_A_BYTE):
                time.sleep(wait / 1e9)
                wait = 0
        digest = reader(os.path.join(self._root, stat.path))
        if not wait:
            folder, slash, name = stat.path.rpartition("/")
            self._in(folder + slash)[name] = stat.fingerprint, digest
            self._unsaved.add(folder + slash)
            if is_large:
                self.save()
        return digest

    def save(self) -> None:
        unsaved, self._unsaved = self._unsaved, set()
        if self._table and unsaved:
            folders = {os.path.join(self._root, name): dict(self._folders[name]) for name in tuple(unsaved)}
            self._table.save(folders)

    def _in(self, folder: str) -> Remembered:
        if (remembered := self._folders.get(folder)) is None:
            loaded = self._table.load(os.path.join(self._root, folder)) if self._table else {}
            remembered = self._folders.setdefault(folder, loaded)
        return remembered
