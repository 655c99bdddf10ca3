"""Looks for a task's result in the remote, once the local cache has none."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Final

from longpole.cache.audit import result_id
from longpole.cache.decide import HITS, Action, Decision, decide
from longpole.cache.disk import Disk, OfferedSet
from longpole.cache.remote.entries import (
    Listed,
    RemoteEntry,
    blob_name,
    object_name,
    read_entries,
    stray_path,
)
from longpole.cache.remote.privacy import Privacy
from longpole.cache.values import is_pickled
from longpole.files import effort
from longpole.files.packing import digest_of
from longpole.model.manifest import Manifest
from longpole.model.reasons import Reason, Why
from longpole.store.remote.connection import RemoteConnection, RemoteGone
from longpole.store.remote.pool import TransferPool
from longpole.store.remote.sealing import Damaged
from longpole.store.results import Result
from longpole.store.state import Store

REQUESTS_AT_ONCE: Final = 32


class Downloads:
    """Any thread may use it. For a prediction, which does not `copy`, it only looks."""

    def __init__(
        self, connection: RemoteConnection, store: Store, disk: Disk, privacy: Privacy, *, copy: bool
    ) -> None:
        self.damaged: set[bytes] = set()  # Blobs, which an upload should replace.
        self.hits: set[bytes] = set()  # Ids of results.
        self._connection = connection
        self._store = store
        self._disk = disk
        self._privacy = privacy
        self._copy = copy
        self._pool = TransferPool(REQUESTS_AT_ONCE)
        self._asked: dict[str, Future[Listed]] = {}
        self._misses: dict[
            bytes | None, Reason
        ] = {}  # By key. A task is checked again just before it starts.

    def prefetch(self, manifest: Manifest) -> None:
        if manifest.key and not self._store.results.under(manifest.key) and (name := self.name_of(manifest)):
            self._asked[name] = self._pool.submit(partial(read_entries, self._connection, name))

    def name_of(self, manifest: Manifest) -> str | None:
        """None if the key must not leave this machine."""
        assert manifest.key
        if not self._privacy.key_is_private(manifest):
            return object_name(manifest.key)
        sealer = self._connection.sealer
        return object_name(sealer.blinded(manifest.key)) if sealer.has_key else None

    def decide(self, manifest: Manifest, miss: Decision) -> Decision:
        """A hit, or the local cache's miss with the reason why the remote has no match either."""
        if manifest.key not in self._misses:
            effort.slow()
            try:
                found = self._find(manifest)
            except RemoteGone:
                found = self._connection.fault or "is not available"
            if isinstance(found, Decision):
                return found
            self._misses[manifest.key] = Reason(Why.NOT_IN_REMOTE, found)
        return miss._replace(reasons=[*miss.reasons, self._misses[manifest.key]])

    def close(self) -> None:
        self._pool.close()

    def _find(self, manifest: Manifest) -> Decision | str:
        if (name := self.name_of(manifest)) is None:
            return "is not asked, since a secret is in its key and LONGPOLE_REMOTE_KEY is not set"
        asked = self._asked.pop(name, None)
        listed = asked.result() if asked else read_entries(self._connection, name)
        obstacles = []
        for entry, _ in listed.entries:
            if isinstance(found := self._try(manifest, entry), Decision):
                return found
            obstacles.append(found)
        if obstacles:
            return f"has a result, but {obstacles[0]}"
        if listed.unsigned:
            return "has only results that are not signed with LONGPOLE_REMOTE_KEY"
        return (
            "has a damaged entry" if listed.is_damaged else "has no result for this command, inputs and needs"
        )

    def _try(self, manifest: Manifest, entry: RemoteEntry) -> Decision | str:
        has_key = self._connection.sealer.has_key
        if is_pickled(entry.value) and not has_key:
            return "its value is pickled, and LONGPOLE_REMOTE_KEY is not set"
        if stray := stray_path(entry, manifest.files.outputs, is_signed=has_key):
            return f"'{stray}' in it leads outside the declared outputs"
        observed = self._unblinded(manifest, entry)
        result = self._result(manifest, entry, observed)
        observed = self._disk.offered.setdefault(result.observed, OfferedSet(observed))
        decision = decide(manifest, [result], _Fetchable(self._disk))
        if decision.action not in HITS:
            return str(decision.reasons[0])
        if self._copy:
            try:
                self._copy_here(manifest, entry, result, observed, decision.action is Action.RESTORE)
            except (Damaged, FileNotFoundError):
                self._connection.tell("has missing or damaged files, which are ignored")
                return "a file of it is missing or damaged"
            self._connection.credit(result.seconds or 0.0)
            self.hits.add(result.id)
        return decision._replace(reasons=[Reason(Why.IN_REMOTE)])

    def _unblinded(self, manifest: Manifest, entry: RemoteEntry) -> Mapping[str, bytes]:
        """A blinded digest that does not stand for today's stays as it is, and so counts as a change."""
        observed = dict(entry.dependencies)
        for name in entry.blinded:
            now = self._disk.dependencies.digest(name, manifest)
            if observed.get(name) == self._connection.sealer.blinded(now):
                observed[name] = now
        return observed

    def _result(self, manifest: Manifest, entry: RemoteEntry, observed: Mapping[str, bytes]) -> Result:
        return Result(
            manifest.name,
            self._disk.needs.execution(manifest.task),
            value=entry.value,
            branch=entry.branch,
            inputs=[listing.digest for listing in manifest.inputs],
            outputs=entry.outputs,
            key=manifest.key,
            id=result_id(manifest.key, observed, entry.ancestors, entry.folder),
            observed=digest_of(observed),
            outputs_digest=entry.outputs_digest,
            value_digest=entry.value_digest,
            seconds=entry.seconds,
            parts=manifest.parts(),
            ordinal=manifest.ordinal,
            unobserved=entry.unobserved,
            ancestors=entry.ancestors,
            folder=entry.folder,
        )

    def _copy_here(
        self,
        manifest: Manifest,
        entry: RemoteEntry,
        result: Result,
        observed: Mapping[str, bytes],
        restores: bool,
    ) -> None:
        store = self._store
        for data in entry.small_files:
            store.blobs.add([data])
        wanted = (result if restores else result._replace(outputs=())).blobs()
        fetches: list[Callable[[], None]] = [
            partial(self._fetch, digest, size, result.seconds or 0.0)
            for digest, size in wanted.items()
            if not store.blobs.exists(digest)
        ]
        self._pool.run_all(fetches)
        sets = {listing.digest: listing.digests for listing in manifest.inputs} | {result.observed: observed}
        store.database.write(
            [*map(store.results.adding_set, sets, sets.values()), *store.results.adding(result)]
        )
        store.logs.clear(manifest.name)
        if entry.log:
            store.logs.append(manifest.name, entry.log)

    def _fetch(self, digest: bytes, size: int, worth_seconds: float) -> None:
        chunks = self._connection.stream(blob_name(digest), worth_seconds)
        self.damaged.add(digest)
        if (found := self._store.blobs.add(_at_most(size, chunks))) != digest:
            self._store.blobs.remove(found)
            raise Damaged
        self.damaged.discard(digest)


class _Fetchable:
    """The evidence on disk, for a result whose files are not here yet but can be had."""

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self.changes, self.has_dependents, self.size = disk.changes, disk.has_dependents, disk.size
        self.listed, self.recorded = disk.listed, disk.recorded

    def drift(self, manifest: Manifest, result: Result) -> tuple[Sequence[tuple[str, str]], str | None]:
        return self._disk.outputs.drift(manifest.name, manifest.files, result.outputs, has_copies=True)


def _at_most(size: int, chunks: Iterable[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        if (size := size - len(chunk)) < 0:
            raise Damaged
        yield chunk
