"""One command's use of a remote. The first fault ends it with one notice, so it never stops or stalls a run."""

import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from time import monotonic
from typing import Final

from longpole.store.remote.objects import STALL_SECONDS, Objects, RemoteError, open_objects
from longpole.store.remote.sealing import Sealer

FORMAT_FOLDER: Final = "longpole-2"

# A request may take this long, and a second more for each so many bytes, before it counts as slow.
_USUAL_SECONDS: Final = 0.25
SLOWEST_BYTES_A_SECOND: Final = 1 << 20
_LARGEST_RECORD: Final = 64 << 20


class RemoteGone(Exception):
    """The remote has been given up on, and the user has been told."""


class RemoteConnection:
    """Any thread may use it."""

    def __init__(self, address: str, notice: Callable[[str], object]) -> None:
        self.address = address
        self.may_write = os.environ.get("LONGPOLE_REMOTE_WRITE", "").strip().lower() in ("1", "true", "yes")
        self.sealer = Sealer(os.fsencode(os.environ.get("LONGPOLE_REMOTE_KEY", "").strip()))
        self.fault: str | None = None
        self._notice = notice
        self._objects: Objects | None = None
        self._lock = threading.Lock()
        self._has_told = False
        self._patience = STALL_SECONDS  # How much longer slow requests may hold up the run.
        self._charged_until = 0.0

    def stream(self, name: str, worth_seconds: float = 0.0) -> Iterator[bytes]:
        """Raises `FileNotFoundError` or `RemoteGone`. `worth_seconds` is the time that the object saves."""
        try:
            objects = self._open()
            due = monotonic() + _USUAL_SECONDS + worth_seconds
            try:
                for chunk in objects.read(f"{FORMAT_FOLDER}/{name}"):
                    due += len(chunk) / SLOWEST_BYTES_A_SECOND
                    self._charge(due)
                    yield chunk
            except FileNotFoundError:
                self._charge(due)
                raise
        except RemoteError as error:
            raise self.give_up(str(error)) from None

    def read(self, name: str) -> bytes | None:
        """An object that is not a blob. One that is far too large comes back empty, and so reads as damaged."""
        data = bytearray()
        try:
            for chunk in self.stream(name):
                data += chunk
                if len(data) > _LARGEST_RECORD:
                    return b""
        except FileNotFoundError:
            return None
        return bytes(data)

    def write(self, name: str, source: bytes | Path) -> None:
        if self.may_write:
            try:
                self._open().write(f"{FORMAT_FOLDER}/{name}", source)
                return
            except RemoteError as error:
                self.may_write = False
                self.tell(f"{error}; nothing more is written to it")
        raise RemoteGone

    def size(self, name: str) -> int | None:
        try:
            return self._open().size(f"{FORMAT_FOLDER}/{name}")
        except RemoteError as error:
            raise self.give_up(str(error)) from None

    def credit(self, seconds: float) -> None:
        """A hit has saved this long, so the remote is worth that much more waiting."""
        with self._lock:
            self._patience += seconds

    def give_up(self, fault: str) -> RemoteGone:
        self.fault = self.fault or fault
        self.tell(f"{fault}; going on without it")
        return RemoteGone()

    def tell(self, message: str) -> None:
        with self._lock:
            has_told, self._has_told = self._has_told, True
        if not has_told:
            self._notice(f"the remote cache {self.address} {message}")

    def _open(self) -> Objects:
        with self._lock:
            if self.fault:
                raise RemoteGone
            self._objects = self._objects or open_objects(self.address, create=self.may_write)
            return self._objects

    def _charge(self, due: float) -> None:
        """Time in which several requests are overdue counts once."""
        with self._lock:
            if (now := monotonic()) > due:
                self._patience -= now - max(due, self._charged_until)
                self._charged_until = now
        if self.fault:
            raise RemoteGone
        if self._patience < 0:
            raise RemoteError("is too slow")
