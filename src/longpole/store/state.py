"""The state folder, as the rest of Longpole sees it."""

import os
import sys
import time
from collections.abc import Callable
from sqlite3 import Connection
from typing import TYPE_CHECKING, Self

from longpole.core.errors import UsageError
from longpole.files.packing import digest_of
from longpole.files.tree import Tree
from longpole.secrets.values import SECRETS
from longpole.store.blobs import Blobs
from longpole.store.database import Database
from longpole.store.digest_table import StoredDigests
from longpole.store.eviction import Eviction
from longpole.store.folder import BLOBS, sizes_in
from longpole.store.history import History
from longpole.store.journal import Journal
from longpole.store.locks import LockFile
from longpole.store.logs import Logs
from longpole.store.memo import Memo
from longpole.store.notes import Notes
from longpole.store.ownership import Ownership
from longpole.store.results import Results

if TYPE_CHECKING:
    from longpole.store.records import CacheSummary, RunRecord
    from longpole.store.remote.connection import RemoteConnection


def _to_stderr(message: str) -> None:
    print(f"longpole: {message}", file=sys.stderr)


class Store:
    """History, runs, cache and logs. `pipeline` keeps apart the files or scripts that share a folder.

    A folder that cannot be used is reported through `notice`, and then seems empty. With `read_only`, nothing on
    disk changes.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        pipeline: str,
        *,
        read_only: bool = False,
        notice: Callable[[str], object] = _to_stderr,
    ) -> None:
        self.folder = os.path.abspath(folder)
        self.notice = notice
        self.pipeline = pipeline = pipeline.encode(errors="backslashreplace").decode()
        self.database = database = Database(
            self.folder, read_only=read_only, notice=self._say, migrate=self._migrate
        )
        self.blobs = Blobs(self.folder, BLOBS)
        self.results = Results(database, pipeline)
        try:
            self.eviction = Eviction(database, self.results, self.blobs)
        except UsageError:
            database.close()
            raise
        self.notes = Notes(database, pipeline)
        self.history = History(self.notes)
        self.journal = Journal(database, pipeline, self.history)
        self.logs = Logs(self.folder, pipeline, database.writable, self._say)
        self._last_version = ("", b"")
        self._remote: RemoteConnection | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.database.close()

    def tree(self, root: str) -> Tree:
        return Tree(root, self.folder, StoredDigests(self.database))

    def ownership(self, root: str) -> Ownership:
        return Ownership(self.database, self.pipeline, os.path.relpath(root, os.path.dirname(self.folder)))

    def remote(self, declared: str | None, root: str) -> "RemoteConnection | None":
        """The one that the environment names, or else the pipeline. An empty variable turns it off."""
        address = os.environ.get("LONGPOLE_REMOTE", declared or "").strip()
        if address and self._remote is None:
            from longpole.store.remote import connection

            if "://" not in address:
                start = "" if "LONGPOLE_REMOTE" in os.environ else root
                address = os.path.abspath(os.path.join(start, os.path.expanduser(address)))
            self._remote = connection.RemoteConnection(address, self._say)
        return self._remote

    def memo(self, topic: str) -> Memo:
        return Memo(self.database, topic)

    def version_digest(self, version: str) -> bytes:
        last = self._last_version  # Tasks that share a version tend to come together.
        if last[0] != version or not last[1]:
            self._last_version = last = version, digest_of(version)[:8]
        return last[1]

    def last_run(self) -> "RunRecord | None":
        from longpole.store.replay import replay

        if (run := self.journal.latest()) is None:
            return None
        died = run.status == "running" and not self.journal.is_alive(run)
        return replay(run, "died" if died else run.status, self.journal.facts(run))

    def last_branches(self) -> dict[str, str]:
        """The branch that each decider chose last."""
        return self.notes.get("branches") or {}

    def last_rows(self) -> dict[str, list[dict[str, str]]]:
        """The rows that each family fanned out over last."""
        return self.notes.get("rows") or {}

    def log(self, task: str) -> str | None:
        """The file that holds the output of the task's latest execution, if it had any."""
        if (path := self.logs.find(task)) or not self.is_old():
            return path
        from longpole.store.format1 import log_path

        return path if os.path.isfile(path := log_path(self.folder, self.pipeline, task)) else None

    def old_salt(self) -> bytes | None:
        """That of format 1, if the store was migrated from it."""
        salt: bytes | None = Notes(self.database, "").get("format 1 salt")
        return salt

    def is_old(self) -> bool:
        """Whether the folder is of an older format still, because nothing has been run since the upgrade."""
        return bool(self.database.read("SELECT 1")) and self.database.is_old

    def cache_summary(self) -> "CacheSummary":
        from longpole.store.records import CacheSummary

        return CacheSummary(*self.eviction.measure(), self.eviction.cap, sizes_in(self.folder))

    def prune_cache(
        self, max_size: int | None = None, older_than: float | None = None, mark: str | None = None
    ) -> tuple[int, int]:
        """Evicts down to `max_size` bytes (by default the cap), and all not used for `older_than` seconds.

        `mark` is that of the run that asks, if one does.
        """
        return self.eviction.prune(
            self.eviction.cap if max_size is None else max_size,
            0.0 if older_than is None else time.time() - older_than,
            lambda: not self.journal.others_are_alive(mark),
        )

    def recall(self, key: str | bytes) -> bytes | None:
        """What was last remembered for this pipeline, if it was under this key."""
        kept = self.notes.get("parsed")
        return kept[1] if kept and kept[0] == key else None

    def remember(self, key: str | bytes, data: bytes) -> None:
        if not SECRETS.long.are_in(data):  # Masking would damage it.
            self.database.write([self.notes.put("parsed", (key, data))])

    def _migrate(self, connection: Connection, locks: LockFile | None) -> None:
        from longpole.store.migration import migrate

        migrate(connection, self.folder, locks)

    def _say(self, message: str) -> None:
        self.notice(message)
