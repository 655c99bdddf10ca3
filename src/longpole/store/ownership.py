"""Which files in a project are Longpole's own, which task made each, and which are held while a task runs."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from stat import S_ISDIR
from typing import Final, NamedTuple

from longpole.files import effort, paths
from longpole.files.digests import Fingerprint
from longpole.files.packing import digest_of, pack, unpack
from longpole.store.database import Database, Row, Statement
from longpole.store.folder import HELD

_ANY_TEXT: Final = "surrogatepass"
_MOST_NAME_BYTES: Final = 100


class Item(NamedTuple):
    """A file, folder or link among a task's outputs."""

    path: str
    mode: int
    size: int  # Zero unless it is a file.
    content: bytes  # The digest of a file, or the target of a link.
    own: bool = (
        True  # Otherwise it is a person's, which the task used or edited. That is checked, never stored.
    )


class Origin(IntEnum):
    MADE = 0
    FAILED = 1  # An attempt made it, and then failed or was killed.
    FAILED_LATE = 2  # The same, after so long that the file may be worth keeping.
    ADOPTED = 3  # No attempt is known to have made it, so it may be a person's only copy.
    IN_GIT = 4  # Only of a held file: a person's, which git has too.
    # It appeared during an attempt that was not seen to write it, so a person may have added it. It is sure to
    # be the task's once the task makes that path again.
    UNSEEN = 5


class Owned(NamedTuple):
    """A file is Longpole's own while it has this fingerprint or these contents."""

    pipeline: str
    task: str
    declaration: bytes  # A digest of the outputs that the task declared.
    origin: int
    mode: int
    fingerprint: Fingerprint | None
    content: bytes  # As in an `Item`. Empty for a file that was not read.
    run: str = ""  # The mark of the run that last wrote it.


class Ownership:
    """Paths are from the project's root. `place` leads there from the folder that holds the state folder, so
    that the records stay true when both move."""

    def __init__(self, database: Database, pipeline: str, place: str) -> None:
        self.pipeline = pipeline
        self.place = place
        self._database = database
        self._unsaved: dict[str, Owned | None] = {}  # What a run must still know when it cannot write.

    def under(self, patterns: Sequence[str]) -> dict[str, Owned]:
        """The records of the paths that the patterns name."""
        found: dict[str, Owned] = {}
        for pattern, excluded in paths.includes(patterns):
            start, is_plain = (
                _key(self.place, paths.plain_start(pattern)),
                paths.is_plain(pattern) and pattern != ".",
            )
            low, high = (start + b"/", start + b"0") if is_plain else (start, start + b"\xff\xff")
            sql = "SELECT data FROM owned WHERE path = ? OR path > ? AND path < ?"
            rows = self._database.read(sql, (start, low, high))
            effort.spend(len(rows) * effort.FILE_COST)
            for (data,) in rows:
                if kept := unpack(data):
                    path = kept[0]
                    if (is_plain and not excluded) or paths.matches(patterns, path):
                        found[path] = Owned._make(kept[1])
        for path, record in list(self._unsaved.items()):
            if record is None:
                found.pop(path, None)
            elif paths.matches(patterns, path):
                found[path] = record
        return found

    def maker(self, path: str) -> str | None:
        """The task that made the file. For a folder that holds any such file, it is the empty string."""
        key = _key(self.place, path)
        sql = "SELECT data FROM owned WHERE path = ? OR path > ? AND path < ? LIMIT 1"
        for (data,) in self._database.read(sql, (key, key + b"/", key + b"0")):
            if kept := unpack(data):
                record = Owned._make(kept[1])
                return record.task if kept[0] == path and not S_ISDIR(record.mode) else ""
        return None

    def tasks(self) -> set[str]:
        """Those of the pipeline that have files."""
        sql = "SELECT DISTINCT CAST(task AS BLOB) FROM owned WHERE pipeline = ?"
        return {task.decode(errors=_ANY_TEXT) for (task,) in self._database.read(sql, (self.pipeline,))}

    def paths_of(self, task: str) -> set[str]:
        sql = "SELECT CAST(path AS BLOB) FROM owned WHERE pipeline = ? AND task = ?"
        rows = self._database.read(sql, (self.pipeline, task.encode(errors=_ANY_TEXT)))
        return {os.fsdecode(key).partition("//")[2] for (key,) in rows}

    def of(self, task: str) -> dict[str, Owned]:
        sql = "SELECT path, data FROM owned WHERE pipeline = ? AND task = ?"
        rows = self._database.read(sql, (self.pipeline, task.encode(errors=_ANY_TEXT)))
        found = ((key, kept) for key, data in rows if (kept := unpack(data)))
        return {path: Owned._make(fields) for key, (path, fields) in found if key == _key(self.place, path)}

    def update(self, records: Mapping[str, Owned | None], *also: Statement) -> bool:
        """None drops a record. Returns whether all of it was written."""
        if not (records or also):
            return True
        is_written = self._database.write([*self.updating(records), *also])
        if not is_written:
            self._unsaved.update(records)
        return is_written

    def updating(self, records: Mapping[str, Owned | None]) -> Iterator[Statement]:
        if dropped := [(_key(self.place, path),) for path, record in records.items() if record is None]:
            yield "DELETE FROM owned WHERE path = ?", dropped
        if rows := [row_of(self.place, path, record) for path, record in records.items() if record]:
            yield "INSERT OR REPLACE INTO owned VALUES (?, ?, ?, ?)", rows

    def held(self, task: str) -> dict[str, Owned]:
        rows = self._database.read("SELECT data FROM held WHERE task = ?", (self._task_key(task),))
        return {kept[0]: Owned._make(kept[1]) for (data,) in rows if (kept := unpack(data))}

    def holding(self, task: str, records: Mapping[str, Owned]) -> Statement:
        key = self._task_key(task)
        rows = [(key, os.fsencode(path), pack((path, record))) for path, record in records.items()]
        return "INSERT OR REPLACE INTO held VALUES (?, ?, ?)", rows

    def releasing(self, task: str, held_paths: Iterable[str]) -> Statement:
        key = self._task_key(task)
        return "DELETE FROM held WHERE task = ? AND path = ?", [
            (key, os.fsencode(path)) for path in held_paths
        ]

    def held_path(self, task: str, path: str) -> str:
        """Where the file is kept meanwhile. Its name ends in its own, for a person who looks for it."""
        name = os.fsdecode(os.fsencode(os.path.basename(path))[-_MOST_NAME_BYTES:])
        return f"{self._database.folder}/{HELD}/{digest_of((self.pipeline, task, path))[:8].hex()}-{name}"

    def _task_key(self, task: str) -> bytes:
        return digest_of((self.pipeline, task))[:8]


def row_of(place: str, path: str, record: Owned) -> Row:
    return _key(place, path), record.pipeline, record.task.encode(errors=_ANY_TEXT), pack((path, record))


def _key(place: str, path: str) -> bytes:
    return os.fsencode(f"{place}//{path}")
