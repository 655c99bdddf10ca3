"""The SQLite file, and all that can go wrong with it.

No method raises for a fault. It is told to the user once; after that reads find nothing or writes do nothing,
and the run goes on. Every write, checkpoint included, is made under a file lock, because SQLite before 3.51.3
can corrupt a write-ahead log that two processes write at the same instant.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from typing import Any, Final

from longpole.secrets.values import SECRETS
from longpole.store.folder import DATABASE, LOCKS, create_private, network_type, prepare_folder
from longpole.store.locks import LockFile
from longpole.store.masking import masked
from longpole.store.schema import FORMAT_VERSION, TABLES

_BUSY_SECONDS: Final = 10.0
_PAGE_BYTES: Final = 2048  # A commit writes whole pages, and most commits are a few hundred bytes.
_PAGES_A_CHECKPOINT: Final = 2000
# SQLITE_ERROR, for these fixed statements, means that a table or column is missing.
_DAMAGE_CODES: Final = (
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_NOTADB,
    sqlite3.SQLITE_ERROR,
    sqlite3.SQLITE_CONSTRAINT,
)

Row = Sequence[Any]
Statement = tuple[str, Iterable[Row]]  # It is executed once for each row.


class _Newer(Exception):
    pass


# SQLite quotes a damaged schema in its message, which then may not be text.
_FAULTS: Final = (sqlite3.Error, OSError, UnicodeDecodeError, _Newer)


class Database:
    """Any thread may use it. `migrate` brings a database of an older format up to date. It is given the locks if
    that is the real one, and None if it is a copy in memory."""

    def __init__(
        self,
        folder: str,
        *,
        read_only: bool,
        notice: Callable[[str], object],
        migrate: Callable[[sqlite3.Connection, LockFile | None], object],
    ) -> None:
        self.is_old = False  # What is on disk is of an older format, and only a copy is up to date.
        self._migrate = migrate
        self.folder = folder
        self.writable = False
        self.locks: LockFile | None = None
        self._path = os.path.join(folder, DATABASE)
        self._notice = notice
        self._mutex = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._inode = 0
        self._looks_only = read_only
        self._seen: object = None  # The files, as they were when a connection that only looks was made.
        self._has_complained = False
        if not read_only:
            self._open_to_write()
        if self._looks_only and not self.locks:
            with suppress(OSError):  # Then nobody is writing, or the database cannot be read either.
                self.locks = LockFile.open(os.path.join(folder, LOCKS), create=False)

    def read(self, sql: str, row: Row = ()) -> list[Any]:
        with self._mutex:
            try:
                if self._looks_only:
                    return self._look(sql, row)
                return self._connection.execute(sql, row).fetchall() if self._connection else []
            except _FAULTS as error:
                self._fault(error, reading=True)
                return []

    def write_one(self, sql: str, row: Row) -> int | None:
        """Returns the id of the row that it inserts, or None if nothing was written."""
        with self._mutex:
            return self.read("SELECT last_insert_rowid()")[0][0] if self.write([(sql, [row])]) else None

    def write(self, statements: Iterable[Statement]) -> bool:
        """Commits them all or none. A generator may `read`, and sees no other run's writes meanwhile."""
        with self._mutex:
            if not (self.writable and (connection := self._connection)):
                return False
            try:
                with self._locked(), connection:
                    connection.execute("BEGIN IMMEDIATE")
                    for sql, rows in statements:
                        safe = ([*map(masked, row)] for row in rows) if SECRETS.long.each else rows
                        connection.executemany(sql, safe)
            except _FAULTS as error:
                self._fault(error)
                return False
            return True

    def give_up(self, error: OSError) -> None:
        """A write to another file of the folder failed."""
        with self._mutex:
            self._fault(error)

    def close(self) -> None:
        with self._mutex:
            self._disconnect()
            self._looks_only = False
            if self.locks:
                self.locks.close()
                self.locks = None

    def _open_to_write(self) -> None:
        try:
            prepare_folder(self.folder)
            self.locks = LockFile.open(os.path.join(self.folder, LOCKS), create=True)
            try:
                self._connect_to_write()
            except _FAULTS as error:
                if not _is_damage(error):
                    raise
                self._set_aside(error)
                self._connect_to_write()
        except _FAULTS as error:
            self._fault(error)
            self._disconnect()
            self._looks_only = not isinstance(error, _Newer)

    def _connect_to_write(self) -> None:
        with self._locked():
            if not os.path.exists(self._path):
                os.close(create_private(self.folder, self._path, os.O_EXCL))
            elif not os.access(self._path, os.W_OK) or not os.access(self.folder, os.W_OK):
                raise PermissionError(13, "it is read-only")
            self._inode = os.stat(self._path).st_ino
            connection = self._connect("mode=rw")
            version = _version(connection)
            if not version:
                connection.execute(f"PRAGMA page_size = {_PAGE_BYTES}")
                connection.execute("PRAGMA auto_vacuum = FULL")  # So that eviction gives room back.
                connection.execute("PRAGMA synchronous = OFF")  # An empty database has nothing to lose.
            network = network_type(self.folder)
            mode = "DELETE" if network else "WAL"
            if connection.execute(f"PRAGMA journal_mode = {mode}").fetchone()[0] != "wal":
                self._notice(
                    f"{self.folder} is on a network file system{f' ({network})' if network else ''}, where"
                    " recording is slower and relies on the server's locks; set LONGPOLE_DIR to a local folder"
                )
            connection.execute(f"PRAGMA wal_autocheckpoint = {_PAGES_A_CHECKPOINT}")
            connection.execute("PRAGMA secure_delete = FAST")
            if not version:
                connection.executescript(f"BEGIN IMMEDIATE; {';'.join(TABLES)}; COMMIT")
            elif version < FORMAT_VERSION:
                self._migrate(connection, self.locks)
            connection.execute("PRAGMA synchronous = NORMAL")
            # Finds most damage before the run does.
            connection.execute("SELECT max(id) FROM runs").fetchall()
            self.writable = True

    def _connect(self, options: str) -> sqlite3.Connection:
        escaped = self._path.replace("%", "%25").replace("?", "%3F").replace("#", "%23")
        self._connection = sqlite3.connect(
            f"file://{escaped}?{options}",
            uri=True,
            timeout=_BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        return self._connection

    def _look(self, sql: str, row: Row) -> list[Any]:
        """Reads without making or changing a file, which an ordinary read-only connection would do."""
        with self._locked():
            try:
                status = os.stat(self._path)
            except (FileNotFoundError, NotADirectoryError):
                return []
            has_log = os.path.exists(self._path + "-shm") and os.path.exists(self._path + "-wal")
            seen = (status.st_ino, status.st_mtime_ns, status.st_size, has_log)
            if seen != self._seen or not self._connection:
                if self._connection:
                    self._connection.close()
                self._seen = seen
                unsettled = has_log or os.path.exists(self._path + "-journal")
                connection = self._connect("mode=ro&readonly_shm=1" if unsettled else "immutable=1")
                if not (version := _version(connection)):
                    self._seen = None
                    return []
                self.is_old = version < FORMAT_VERSION
                if self.is_old:
                    self._connection = sqlite3.connect(
                        ":memory:", isolation_level=None, check_same_thread=False
                    )
                    with closing(connection):
                        connection.backup(self._connection)
                    self._migrate(self._connection, None)
            assert self._connection
            return self._connection.execute(sql, row).fetchall()

    def _fault(self, error: Exception, *, reading: bool = False) -> None:
        if reading and self.writable and self._connection and self._connection.in_transaction:
            raise error  # `write` rolls back and comes here again.
        was_writable, self.writable = self.writable, False
        if was_writable and _is_damage(error):
            with suppress(OSError):
                return self._set_aside(error)
        if reading:
            self._disconnect()
            self._looks_only = False
        if self._has_complained:
            return
        self._has_complained = True
        cause = getattr(error, "strerror", None) or error
        if isinstance(error, _Newer):
            message = f"{self._path} {error}; leaving it alone and going on without history, cache or resume."
            message += " Upgrade Longpole, or set LONGPOLE_DIR to another folder"
        elif reading:
            message = f"cannot read {self._path} ({cause}); going on without history, cache or resume"
        else:
            message = f"cannot write to {self.folder} ({cause}); going on, but nothing more is recorded."
            message += " Make room, fix its permissions, or set LONGPOLE_DIR to another folder"
        self._notice(message)

    def _set_aside(self, error: Exception) -> None:
        kept = f"{self._path}.damaged-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        with self._locked():
            if os.stat(self._path).st_ino == self._inode:  # Otherwise another run has seen to it.
                for suffix in ("-wal", "-shm", "-journal", ""):
                    if os.path.exists(self._path + suffix):
                        os.rename(self._path + suffix, kept + suffix)
                self._notice(
                    f"{self._path} is damaged ({error}); moved it to {kept}."
                    " History, cache and resume start afresh"
                )
        self._disconnect()

    def _disconnect(self) -> None:
        connection, self._connection, self.writable = self._connection, None, False
        if connection:  # If the file system has no locks, nothing was written.
            with closing(connection), suppress(OSError), self._locked():
                connection.close()

    def _locked(self) -> AbstractContextManager[None]:
        return self.locks.database(shared=self._looks_only) if self.locks else nullcontext()


def _version(connection: sqlite3.Connection) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT_VERSION:
        raise _Newer(f"was written by a newer Longpole (format {version}; this one reads {FORMAT_VERSION})")
    return version


def _is_damage(error: Exception) -> bool:
    if code := getattr(error, "sqlite_errorcode", 0):
        return code & 0xFF in _DAMAGE_CODES
    return isinstance(error, UnicodeDecodeError | sqlite3.OperationalError)  # Both are of garbled text.
