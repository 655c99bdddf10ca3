"""Results by key, what each task was last keyed on, and the size cap.

A hit writes nothing of its own. A run's hits go into one row of `uses`, which is folded into the entries only
when their order matters.
"""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Final, NamedTuple

from longpole.core.errors import UsageError
from longpole.core.units import parse_size
from longpole.files.packing import digest_of, pack, unpack
from longpole.store.blobs import Blobs
from longpole.store.database import Database, Statement
from longpole.store.folder import BLOBS, remove_file

CAP_VARIABLE: Final = "LONGPOLE_CACHE_SIZE"
DEFAULT_CAP: Final = 10 << 30
LARGEST_STORED: Final = 1 << 30
KEY_BYTES: Final = 32

_MOST_USE_ROWS: Final = 32
_TASKS_READ_SINGLY: Final = 16

# A file, folder or link: its path, mode and size, and the digest of a file or the target of a link.
Item = tuple[str, int, int, bytes]


class Entry(NamedTuple):
    token: int  # Names the execution that made it.
    value: Any  # As `engine.reuse.values` stores it.
    value_digest: str | None
    branch: str | None
    outputs_digest: bytes | None
    outputs: Sequence[Item] = ()
    blobs: Sequence[tuple[bytes, int]] = ()  # The digest and size of each stored file that it needs.
    restorable: bool = True


class Details(NamedTuple):
    """What a task was last keyed on, to name a change and to save reading files again."""

    parts: dict[str, bytes | str]
    inputs: dict[str, bytes]
    has_older: bool  # Whether it was ever keyed on anything else.


class Cache:
    def __init__(self, database: Database, pipeline: str) -> None:
        self.blobs = Blobs(os.path.join(database.folder, BLOBS))
        self.cap = _cap()
        self.largest = min(LARGEST_STORED, self.cap)
        self._database = database
        self._pipeline = pipeline
        self._glances: dict[bytes, bytes] | None = None
        self._single_reads = 0

    @property
    def is_writable(self) -> bool:
        return self._database.writable

    def is_empty(self) -> bool:
        return not self._database.read("SELECT 1 FROM entries LIMIT 1")

    def entry(self, key: bytes) -> Entry | None:
        rows = self._database.read("SELECT data FROM entries WHERE key = ?", (key,))
        data = unpack(rows[0][0]) if rows else None
        return Entry(*data[1:]) if data and data[0] == key else None

    def glance(self, task: str) -> Any:
        """The little that a hit needs when nothing was touched. Past a few, all are read at once."""
        name = task.encode("utf-8", "surrogatepass")
        if self._glances is None:
            self._single_reads += 1
            if self._single_reads <= _TASKS_READ_SINGLY:
                return self._latest("glance", name)
            sql = "SELECT task, glance FROM latest WHERE pipeline = ?"
            self._glances = dict(self._database.read(sql, (self._pipeline,)))
        return unpack(self._glances.get(name))

    def details(self, task: str) -> Details | None:
        data = self._latest("details", task.encode(errors="surrogatepass"))
        return Details(*data) if data else None

    def adding(self, key: bytes, entry: Entry) -> Statement:
        data = pack((key, *entry))
        size = len(data) + sum(size for _, size in entry.blobs)
        return "INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?)", [(key, time.time(), size, data)]

    def noting(self, task: str, key: bytes, glance: Any, details: Details) -> Statement:
        row = (self._pipeline, task.encode(errors="surrogatepass"), key, pack(glance), pack(tuple(details)))
        return "INSERT OR REPLACE INTO latest VALUES (?, ?, ?, ?, ?)", [row]

    def using(self, keys: Sequence[bytes]) -> Iterator[Statement]:
        joined = b"".join(sorted(keys))
        yield (
            "INSERT INTO uses VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE SET used = excluded.used",
            [(digest_of(joined), time.time(), joined)],
        )
        if self._database.read("SELECT 1 FROM uses LIMIT 1 OFFSET ?", (_MOST_USE_ROWS,)):
            yield from self._folding_uses()

    def may_be_over_cap(self) -> bool:
        """Files that entries share are counted more than once."""
        rows = self._database.read("SELECT total(size) FROM entries")
        return bool(rows and rows[0][0] > self.cap)

    def measure(self) -> tuple[int, int]:
        """How many entries there are, and the bytes that they take."""
        sizes = [size for _, _, size, _ in self._newest_first()]
        return len(sizes), sum(sizes)

    def prune(self, most_bytes: int, unused_since: float, is_alone: Callable[[], bool]) -> tuple[int, int]:
        """Evicts the least recently used entries, and removes the files that no entry needs.

        Returns how many entries went, and their bytes.
        """
        kept: set[bytes] = set()
        freed: set[bytes] = set()
        evicted: list[tuple[bytes]] = []
        evicted_size = 0

        def evicting() -> Iterator[Statement]:
            nonlocal evicted_size
            yield from self._folding_uses()
            total = 0
            for key, used, size, blobs in self._newest_first():
                total += size
                if blobs is None or total > most_bytes or used < unused_since:
                    evicted.append((key,))
                    evicted_size += size
                    freed.update(blobs or ())
                else:
                    kept.update(blobs)
            yield "DELETE FROM entries WHERE key = ?", evicted
            yield "DELETE FROM latest WHERE key NOT IN (SELECT key FROM entries)", [()]

        files = list(self.blobs.files())
        alone = is_alone()  # Another run's files may not have their entry yet.
        if not self._database.write(evicting()):
            return 0, 0
        for path, digest in files:
            if digest not in kept and (alone or digest in freed):
                remove_file(path)
        return len(evicted), evicted_size

    def _newest_first(self) -> Iterator[tuple[bytes, float, int, list[bytes] | None]]:
        """Each entry's key, last use, size apart from files that a newer one shares, and files."""
        seen: set[bytes] = set()
        sql = "SELECT key, coalesce(used + 0, 0), coalesce(size + 0, 0) FROM entries ORDER BY used DESC"
        for key, used, size in self._database.read(sql):
            entry = self.entry(key)
            for digest, blob_size in entry.blobs if entry else ():
                size -= blob_size if digest in seen else 0
                seen.add(digest)
            yield key, used, size, [digest for digest, _ in entry.blobs] if entry else None

    def _folding_uses(self) -> Iterator[Statement]:
        last_use: dict[bytes, float] = {}
        for used, keys in self._database.read(
            "SELECT used, keys FROM uses WHERE typeof(keys) = 'blob' ORDER BY used"
        ):
            last_use.update((keys[at : at + KEY_BYTES], used) for at in range(0, len(keys), KEY_BYTES))
        yield (
            "UPDATE entries SET used = max(used, ?) WHERE key = ?",
            [(u, key) for key, u in last_use.items()],
        )
        yield "DELETE FROM uses", [()]

    def _latest(self, column: str, task: bytes) -> Any:
        sql = f"SELECT {column} FROM latest WHERE pipeline = ? AND task = ?"
        rows = self._database.read(sql, (self._pipeline, task))
        return unpack(rows[0][0]) if rows else None


def _cap() -> int:
    try:
        return parse_size(typed) if (typed := os.environ.get(CAP_VARIABLE)) else DEFAULT_CAP
    except ValueError as error:
        raise UsageError(f"{CAP_VARIABLE}: {error}") from None
