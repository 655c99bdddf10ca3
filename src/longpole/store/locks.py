"""Locks between runs, as bytes of one empty file.

The kernel drops a process's record locks when it dies, children do not inherit them, and any number take one
descriptor. But they belong to the whole process, and closing any descriptor of the file drops them all. So a
process shares one `LockFile` for each file, which also keeps its own runs apart.
"""

import errno
import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from longpole.files.packing import digest_of

_DATABASE_BYTE: Final = 0
_HELD_ELSEWHERE: Final = (errno.EACCES, errno.EAGAIN)

_open_files: dict[tuple[int, int, int], "LockFile"] = {}
_registry_lock = threading.Lock()


def lock_number(*subject: str) -> int:
    return (int.from_bytes(digest_of(subject)[:8]) >> 2) + 1


class LockFile:
    def __init__(self, descriptor: int, identity: tuple[int, int, int]) -> None:
        self._descriptor = descriptor
        self._identity = identity
        self._users = 0
        self._held: set[int] = set()
        self._mutex = threading.Lock()
        self._database_mutex = threading.Lock()

    @staticmethod
    def open(path: str, *, create: bool) -> "LockFile":
        with _registry_lock:
            try:
                shared = _open_files.get(_identity(os.stat(path)))
            except FileNotFoundError:
                shared = None
            if shared is None:
                may_write = create or os.access(path, os.W_OK)
                flags = (os.O_RDWR if may_write else os.O_RDONLY) | (os.O_CREAT if create else 0)
                descriptor = os.open(path, flags, 0o600)
                identity = _identity(os.fstat(descriptor))
                shared = _open_files[identity] = LockFile(descriptor, identity)
            shared._users += 1
            return shared

    def close(self) -> None:
        with _registry_lock:
            self._users -= 1
            if not self._users:
                del _open_files[self._identity]
                os.close(self._descriptor)

    @contextmanager
    def database(self, *, shared: bool = False) -> Iterator[None]:
        """Waits for the database, which others hold for one transaction at a time."""
        with self._database_mutex:
            fcntl.lockf(self._descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX, 1, _DATABASE_BYTE)
            try:
                yield
            finally:
                fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, _DATABASE_BYTE)

    def take(self, number: int) -> bool:
        """Takes the lock if it is free."""
        with self._mutex:
            if number in self._held:
                return False
            try:
                fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, number)
            except OSError as error:
                if error.errno in _HELD_ELSEWHERE:
                    return False
                raise
            self._held.add(number)
            return True

    def release(self, number: int) -> None:
        with self._mutex:
            if number in self._held:
                self._held.remove(number)
                fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, number)

    def is_held(self, number: int) -> bool:
        """By anyone, this process included."""
        with self._mutex:
            if number in self._held:
                return True
            try:
                fcntl.lockf(self._descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, number)
            except OSError as error:
                return error.errno in _HELD_ELSEWHERE
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, number)
            return False


def _identity(status: os.stat_result) -> tuple[int, int, int]:
    return os.getpid(), status.st_dev, status.st_ino  # A forked child holds none of its parent's locks.
