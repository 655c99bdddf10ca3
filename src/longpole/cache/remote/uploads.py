"""Sends results to the remote in the background. It reads only the local cache, so no task waits for it."""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Final

from longpole.cache.disk import Disk
from longpole.cache.observed.dependencies import essence
from longpole.cache.remote.downloads import Downloads
from longpole.cache.remote.entries import RemoteEntry, blob_name, read_entries, write_entries
from longpole.cache.remote.privacy import Privacy
from longpole.cache.values import is_pickled
from longpole.files.digests import chunks_of, hash_file
from longpole.model.manifest import Manifest
from longpole.secrets.values import SECRETS
from longpole.store.remote.connection import SLOWEST_BYTES_A_SECOND, RemoteConnection, RemoteGone
from longpole.store.remote.objects import STALL_SECONDS
from longpole.store.remote.pool import TransferPool
from longpole.store.results import ADOPTED, Flag, Result
from longpole.store.state import Store

_RESULTS_AT_ONCE: Final = 16
_FILES_AT_ONCE: Final = 8
_SMALL_FILE_BYTES: Final = 64 << 10
_SMALL_FILES_BYTES: Final = 256 << 10  # In one entry.
_LOG_BYTES: Final = 256 << 10
_POLL_SECONDS: Final = 0.1


class Uploads:
    def __init__(
        self, connection: RemoteConnection, store: Store, disk: Disk, privacy: Privacy, downloads: Downloads
    ) -> None:
        self._connection = connection
        self._store = store
        self._disk = disk
        self._privacy = privacy
        self._downloads = downloads
        self._results, self._files = TransferPool(_RESULTS_AT_ONCE), TransferPool(_FILES_AT_ONCE)
        self._pending: deque[Future[None]] = deque()
        self._added: set[bytes] = set()
        self._due = 0.0  # By when the transfers under way should have ended.

    def add(self, manifest: Manifest, result: Result, *, is_new: bool) -> None:
        """A result that this run reused is sent only if the remote lacks it."""
        # Nobody vouches for adopted outputs, and a hit would start no process.
        is_local = result.unobserved == ADOPTED or result.flags & (Flag.NOT_STORED | Flag.LEFT_PROCESSES)
        if not (is_local or result.id in self._downloads.hits or (result.id in self._added and not is_new)):
            self._added.add(result.id)
            self._pending.append(self._results.submit(partial(self._send, manifest, result, is_new)))

    def finish(self, is_hurried: Callable[[], bool]) -> None:
        """Waits for as long as transfers keep ending."""
        try:
            while self._pending and not is_hurried():
                self._expect(0)
                while wait([self._pending[0]], _POLL_SECONDS).not_done:
                    if monotonic() > self._due:
                        self._connection.give_up("is too slow")
                    if self._connection.fault or is_hurried():
                        return
                self._pending.popleft().result()
        finally:
            for future in self._pending:
                future.cancel()
            self._results.close()
            self._files.close()

    def _send(self, manifest: Manifest, result: Result, is_new: bool) -> None:
        """The entry goes last, so a writer that is killed leaves none that lacks its files."""
        connection = self._connection
        with suppress(RemoteGone, OSError):  # The local cache may have lost a file.
            if not connection.may_write or not (sendable := self._entry(manifest, result)):
                return
            name, entry = sendable
            listed = read_entries(connection, name)
            others = [sealed for other, sealed in listed.entries if _identity(other) != _identity(entry)]
            if len(others) < len(listed.entries) and not is_new:
                return
            small_files, large = self._files_of(result)
            self._files.run_all([partial(self._send_file, *each) for each in large.items()])
            entry = entry._replace(small_files=small_files, log=self._log(manifest.name))
            write_entries(connection, name, [connection.sealer.seal(name, entry), *others, *listed.unsigned])

    def _entry(self, manifest: Manifest, result: Result) -> tuple[str, RemoteEntry] | None:
        sealer, observed = self._connection.sealer, self._disk.observed(result)
        if not observed or self._privacy.ancestors_are_private(result):
            return None
        if is_pickled(result.value) and not sealer.has_key:
            return None
        name, secret = (
            self._downloads.name_of(manifest),
            self._privacy.secret_dependencies(manifest, observed),
        )
        if name is None or (secret and not sealer.has_key):
            self._connection.tell(
                f"is not given '{manifest.name}', which depends on a secret;"
                " set LONGPOLE_REMOTE_KEY, or list the variable under `secrets`"
            )
            return None
        shared = {field: getattr(result, field) for field in RemoteEntry._fields if field in Result._fields}
        dependencies = {**observed, **{each: sealer.blinded(observed[each]) for each in secret}}
        return name, RemoteEntry(**shared, dependencies=dependencies, blinded=secret, small_files=(), log=b"")

    def _files_of(self, result: Result) -> tuple[list[bytes], dict[bytes, int]]:
        """The contents of those that go in the entry, and the sizes of the others."""
        small, large, room = [], {}, _SMALL_FILES_BYTES
        for digest, size in result.blobs().items():
            if size > min(room, _SMALL_FILE_BYTES):
                large[digest] = size
            elif (data := self._store.blobs.read(digest)) is None or SECRETS.all.are_in(data):
                raise FileNotFoundError
            else:
                small.append(data)
                room -= size
        return small, large

    def _send_file(self, digest: bytes, size: int) -> None:
        connection, name = self._connection, blob_name(digest)
        self._expect(size)
        if digest in self._downloads.damaged or connection.size(name) != size:
            path = self._store.blobs.path(digest)
            # It may have been stored by a run that did not know the secret for one.
            if hash_file(path) != digest or SECRETS.found_in(chunks_of(path)):
                raise FileNotFoundError
            connection.write(name, Path(path))
            self._downloads.damaged.discard(digest)

    def _log(self, task: str) -> bytes:
        if (path := self._store.logs.find(task)) is None:
            return b""
        with open(path, "rb") as file:
            if (start := os.fstat(file.fileno()).st_size - _LOG_BYTES) > 0:
                file.seek(start)
                file.readline()
            return SECRETS.all.mask_bytes(file.read(_LOG_BYTES))

    def _expect(self, size: int) -> None:
        self._due = max(self._due, monotonic() + STALL_SECONDS) + size / SLOWEST_BYTES_A_SECOND


def _identity(entry: RemoteEntry) -> object:
    return essence(entry.dependencies), entry.ancestors, entry.folder
