"""Turns a store of format 1 into one of format 2.

The database changes in one transaction. Files get their new names as links before it commits, and lose their old
ones after. So at whatever moment a migration is killed, the folder is a whole store of one format or the other.
"""

import errno
import os
import shutil
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from stat import S_IFREG, S_ISDIR, S_ISLNK, S_ISREG
from typing import Any, Final

from longpole.files.digests import EMPTY, hash_file
from longpole.files.packing import pack
from longpole.files.walk import look_at
from longpole.store import facts, format1
from longpole.store.blobs import Blobs
from longpole.store.carried import Carried
from longpole.store.facts import Attempted, Ended, Fact, Started
from longpole.store.folder import BLOBS, RUNS, remove_file
from longpole.store.history import topics_for
from longpole.store.journal import ID_BITS
from longpole.store.locks import LockFile
from longpole.store.logs import log_path
from longpole.store.ownership import Item, Origin, Owned, row_of
from longpole.store.results import Flag, Result
from longpole.store.schema import TABLES
from longpole.store.spool import framed, pieces

_OLD_TABLES: Final = ("notes", "runs", "journal", "entries", "latest", "uses", "digests")
_OLD_RAN: Final = 3
_OLD_ENDED: Final = 5
_KEPT_TOPICS: Final = ("overhead", "branches", "rows")


def migrate(connection: sqlite3.Connection, folder: str, locks: LockFile | None) -> None:
    """Without `locks` the database is a copy, and no file is touched."""
    running = connection.execute("SELECT mark FROM runs WHERE status = 'running'").fetchall()
    if locks and any(locks.is_held(format1.lock_number(mark)) for (mark,) in running):
        raise OSError(errno.EBUSY, "a run of an older Longpole is using it")
    migration = _Migration(connection, folder, renames_files=locks is not None)
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        migration.run()
    if locks:
        for path in migration.superseded:
            remove_file(path)
        with suppress(sqlite3.Error):  # It needs room, and only makes the file smaller.
            connection.executescript("PRAGMA auto_vacuum = FULL; VACUUM")


class _Migration:
    def __init__(self, connection: sqlite3.Connection, folder: str, *, renames_files: bool) -> None:
        self.superseded: list[str] = []
        self._sql = connection
        self._folder = folder
        self._renames_files = renames_files
        self._blobs = Blobs(folder, BLOBS)
        self._new_digests: dict[str, bytes | None] = {}  # By the path of an old blob.
        self._tasks: set[tuple[str, str]] = set()  # Each with its pipeline.

    def run(self) -> None:
        sql = self._sql
        for table in _OLD_TABLES:
            sql.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
        for statement in TABLES:
            sql.execute(statement)
        # Run numbers are part of the ids of executions, so none may be used again.
        sql.execute(
            "INSERT INTO sqlite_sequence SELECT 'runs', seq FROM sqlite_sequence WHERE name = 'old_runs'"
        )
        self._notes()
        self._runs()
        self._results()
        for pipeline, task in self._tasks:
            self._rename(
                format1.log_path(self._folder, pipeline, task), log_path(self._folder, pipeline, task)
            )
        stored = sum(os.path.getsize(path) for path, digest in self._blobs.files() if digest)
        self._note("", "blob bytes", stored)
        for table in _OLD_TABLES:
            sql.execute(f"DROP TABLE old_{table}")

    def _notes(self) -> None:
        for pipeline, topic, packed in self._sql.execute("SELECT * FROM old_notes").fetchall():
            note = format1.unpack(packed)
            if topic == "salt":
                self._note("", "format 1 salt", packed)
            elif note and topic in _KEPT_TOPICS:
                self._note(pipeline, topic, note[1])
            elif note and topic == "durations":
                for shard, executions in topics_for(note[1]).items():
                    self._note(pipeline, shard, executions)
            elif note and topic == "timings":  # Versions were salted, so from now on these stand for any.
                self._note(pipeline, topic, {task: (*timing[:2], b"") for task, timing in note[1].items()})
                self._tasks.update((pipeline, task) for task in note[1])

    def _note(self, pipeline: str, topic: str, data: Any) -> None:
        self._sql.execute(
            "INSERT OR REPLACE INTO notes VALUES (?, ?, ?)", (pipeline, topic, pack((topic, data)))
        )

    def _runs(self) -> None:
        for number, pipeline, mark, origin, nested, status, touched, packed in self._sql.execute(
            "SELECT * FROM old_runs"
        ).fetchall():
            if not (data := format1.unpack(packed)):
                continue
            # A run that died is known by a new mark, so that its spool is not read again as a new one.
            row = number, pipeline, os.urandom(8).hex(), origin, nested, status, touched, pack(data)
            self._sql.execute("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
            values = Blobs(self._folder, f"{RUNS}/{origin or number}.values")
            converted = list(self._facts(self._old_facts(number, mark), pipeline, values, touched))
            converted.append((facts.ALIVE, max(touched - data[0], 0.0)))
            self._sql.execute("INSERT INTO journal VALUES (?, ?)", (number << ID_BITS, framed(converted)))

    def _old_facts(self, run: int, mark: str) -> Iterator[Fact]:
        sql = "SELECT CAST(facts AS BLOB) FROM old_journal WHERE id >= ? AND id < ? ORDER BY id"
        rows = self._sql.execute(sql, (run << ID_BITS, (run + 1) << ID_BITS))
        self.superseded.append(spool := f"{self._folder}/{RUNS}/{mark}.spool")
        for group in format1.unframed(b"".join(row[0] or b"" for row in rows) or b"".join(pieces(spool))):
            yield from group

    def _facts(self, old: Iterable[Fact], pipeline: str, values: Blobs, touched: float) -> Iterator[Fact]:
        """Format 1 kept only a task's last attempt."""
        names: list[str] = []
        for fact in old:
            if fact[0] == _OLD_RAN:
                _, task, _, _, start, duration, _, why, branch, result = fact
                state, error = "succeeded", ""
            elif fact[0] == _OLD_ENDED:
                _, task, state, start, duration, _, error, result = fact
                why, branch = "", None
            else:
                names += fact[1] if fact[0] in (facts.GRAPH, facts.GREW) else ()
                if fact[0] != facts.ALIASES:
                    yield fact
                continue
            self._tasks.add((pipeline, name := names[task]))
            if start is not None:
                yield Started(facts.STARTED, task, start, why)
                yield Attempted(facts.ATTEMPTED, task, name, b"", start, duration, state, error=error)
            result = result and self._journal_result(result, names, values)
            if result:
                self._own_unread_files(pipeline, result, touched)
            yield Ended(facts.ENDED, task, name, state, error, None, branch, result)

    def _journal_result(self, old: Sequence[Any], names: Sequence[str], values: Blobs) -> Result | None:
        """It keeps its old identity, and has the old digests of its inputs in `parts`."""
        task, identity, follows, execution, value, *rest = old
        branch, flags, inputs, outputs, _ = rest or (None, 0, {}, (), ())
        flags |= Flag.NOT_STORED | Flag.SETS_UP * (f"{task}:cleanup" in names)
        items = [Item(path, S_IFREG, int(has_bytes), b"") for path, has_bytes in outputs]
        value = self._value(value, values, self._blobs)
        return Result(task, execution, identity, follows, value, branch, flags, (), items, parts=dict(inputs))

    def _own_unread_files(self, pipeline: str, result: Result, ended: float) -> None:
        """Of a task that was not cached. A folder may have had a person's files in it, so that is passed over."""
        place = os.path.dirname(pipeline) or "."
        root = os.path.join(os.path.dirname(self._folder), place)
        stats = [look_at(os.path.join(root, item.path), item.path, False) for item in result.outputs]
        origin = (
            Origin.MADE if len(stats) == 1 else Origin.ADOPTED
        )  # A glob may have matched a person's file.
        if all(stat and S_ISREG(stat.mode) and stat.ctime <= ended * 1e9 for stat in stats):
            for stat in filter(None, stats):
                self._own(
                    stat.path, Owned(pipeline, result.task, b"", origin, stat.mode, stat.fingerprint, b"")
                )

    def _results(self) -> None:
        sql = "SELECT pipeline, task, key, glance, details, data FROM old_latest JOIN old_entries USING (key)"
        for pipeline, name, key, *packed in self._sql.execute(sql).fetchall():
            glance, details, entry = map(format1.unpack, packed)
            if not (glance and details and entry and "the command" in details[0]):
                continue  # The key of a Python call covers more now.
            _, inputs, stats, _ = details
            _, execution, value, _, branch, _, outputs, _, _ = entry
            items = [self._item(*item) for item in outputs]
            carried = Carried(key, inputs, execution, self._value(value, self._blobs), branch, items)
            self._sql.execute("INSERT INTO carried VALUES (?, ?, ?)", (pipeline, name, pack(carried)))
            # Format 1 took all that was in a folder or matched a glob for output, a person's files too.
            origin = Origin.MADE if len(items) == 1 or glance[6] else Origin.ADOPTED
            if any(S_ISDIR(item.mode) for item in items):
                origin = Origin.ADOPTED
            fingerprints = {stat[0]: stat[2:] for stat, _ in stats}
            task = name.decode(errors="surrogatepass")
            self._tasks.add((pipeline, task))
            for path, mode, _, content, own in items:
                known = content if S_ISLNK(mode) or len(content) != format1.DIGEST_BYTES else b""
                if own:
                    self._own(path, Owned(pipeline, task, b"", origin, mode, fingerprints.get(path), known))

    def _own(self, path: str, record: Owned) -> None:
        row = row_of(os.path.dirname(record.pipeline) or ".", path, record)
        self._sql.execute("INSERT OR REPLACE INTO owned VALUES (?, ?, ?, ?)", row)

    def _item(self, path: str, mode: int, size: int, content: bytes) -> Item:
        if S_ISDIR(mode):
            content = b""
        elif S_ISREG(mode):
            content = (self._new_digest(content, self._blobs) or content) if size else EMPTY
        return Item(path, mode, size, content, own=bool(mode))

    def _value(self, old: Any, *places: Blobs) -> Any:
        """Text in place of a value says why there is none."""
        if old == format1.NO_VALUE:
            return None
        if isinstance(old, str) or len(old) == 2:
            return (
                old if not isinstance(old[1], int) or old[1].bit_length() < 64 else "it is too large a number"
            )
        digest = next(filter(None, (self._new_digest(old[1], blobs) for blobs in places)), old[1])
        return old[0], digest, old[2]

    def _new_digest(self, old: bytes, blobs: Blobs) -> bytes | None:
        """Gives a stored file its new name. None if it is missing or damaged."""
        path = blobs.path(old)
        if self._renames_files and path not in self._new_digests:
            self._new_digests[path] = None
            if os.path.isfile(path) and format1.hash_file(path) == old:
                self._new_digests[path] = digest = hash_file(path)
                self._rename(path, blobs.path(digest))
        return self._new_digests.get(path)

    def _rename(self, old: str, new: str) -> None:
        if self._renames_files and os.path.isfile(old):
            remove_file(new)  # A migration that was killed may have left half a copy.
            try:
                os.link(old, new)
            except OSError:  # The file system has no hard links.
                shutil.copy2(old, new)
            self.superseded.append(old)
