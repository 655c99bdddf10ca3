"""The record of an execution, and the tables in which the cache looks one up.

A look-up has two levels. A task's *key* covers what it declares. Under a key lie a few results, which differ in
the files that their executions were seen to use. Sets of digests, such as those files, have a table of their own,
so that results share them.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final, NamedTuple

from longpole.files.packing import digest_of, pack, unpack
from longpole.store.database import Database, Statement
from longpole.store.ownership import Item

ID_BYTES: Final = 32
ADOPTED: Final = "it was adopted"  # As `Result.unobserved`.

_MOST_UNDER_A_KEY: Final = 8
_MOST_USE_ROWS: Final = 32
_TASKS_READ_SINGLY: Final = 16


class Flag:
    """The bits of `Result.flags`."""

    LEFT_PROCESSES: Final = 1  # Something that it started lived on.
    FAILED: Final = 2  # An allowed failure, or in the cache a forced attempt, which voids its key.
    NOT_STORED: Final = 4  # Its outputs can be checked, but not restored.
    SETS_UP: Final = 8  # It has a clean-up.
    MISSING_NEED: Final = 16  # It used the output of a task that it does not wait for.


class Result(NamedTuple):
    """One execution of one task, as plain data. The cache and the journal hold the same record."""

    task: str
    execution: int  # Its id, which stays with the result however often that is reused.
    # A resumed run knows it by what the task does and by the executions of its needs.
    identity: bytes | None = None
    follows: Sequence[int] = ()
    value: Any = None  # As `cache.values` stores it.
    branch: str | None = None
    flags: int = 0
    inputs: Sequence[bytes] = ()  # Ids of digest sets.
    outputs: Sequence[Any] = ()  # The fields of each `Item`.
    # A call that returned tasks is reused whole, so it answers for their files: patterns of inputs and
    # outputs, and the id of the inputs' digests.
    inner: Sequence[tuple[Sequence[str], Sequence[str], bytes]] = ()
    # The rest is only for a cacheable task.
    key: bytes | None = None
    id: bytes = b""  # A digest of all that it depends on.
    observed: bytes = b""  # The id of a digest set.
    outputs_digest: bytes = b""
    value_digest: str | None = None
    seconds: float | None = None
    parts: Mapping[str, bytes] | None = None  # See `Manifest.parts`.
    ordinal: int = 0  # See `Manifest.ordinal`.
    unobserved: str | None = None  # Why it was not observed, if it was not.
    ancestors: bytes = b""  # In that case, a digest of the outputs of all its ancestors.
    folder: bytes = b""  # A digest of the project's absolute path, if its outputs or value contain that.
    secrets: Sequence[bytes] = ()  # A fingerprint of each secret that its outputs hold.

    def blobs(self) -> dict[bytes, int]:
        """The size of each stored file that it needs, by digest."""
        items = () if self.flags & Flag.NOT_STORED else map(Item._make, self.outputs)
        sizes = {item.content: item.size for item in items if item.size and item.own}
        if isinstance(self.value, tuple) and len(self.value) > 2:  # Its kind, digest and size.
            sizes[self.value[1]] = self.value[2]
        return sizes


class Results:
    def __init__(self, database: Database, pipeline: str) -> None:
        self._database = database
        self._pipeline = pipeline
        self._latest: dict[bytes, bytes] | None = None
        self._single_reads = 0
        self._given: dict[str, Result | None] = {}  # What `latest` answered.

    def is_empty(self) -> bool:
        return not self._database.read("SELECT 1 FROM results UNION ALL SELECT 1 FROM carried LIMIT 1")

    def latest(self, task: str) -> Result | None:
        """The one that the task last made or reused, which is usually the one to reuse. It is cheap in bulk."""
        if task in self._given:
            return self._given[task]
        name = task.encode("utf-8", "surrogatepass")
        if (latest := self._latest) is None:
            sql = "SELECT task, data FROM latest JOIN results USING (id) WHERE pipeline = ?"
            self._single_reads += 1
            if self._single_reads <= _TASKS_READ_SINGLY:
                latest = dict(self._database.read(sql + " AND task = ?", (self._pipeline, name)))
            else:
                latest = self._latest = dict(self._database.read(sql, (self._pipeline,)))
        fields = unpack(latest.get(name))
        self._given[task] = result = Result._make(fields) if fields else None
        return result

    def under(self, key: bytes) -> list[Result]:
        """Newest first."""
        rows = self._database.read("SELECT data FROM results WHERE key = ? ORDER BY used DESC", (key,))
        return [Result._make(fields) for (data,) in rows if (fields := unpack(data))]

    def digests(self, id: bytes) -> Mapping[str, bytes] | None:
        """None if the set is lost."""
        rows = self._database.read("SELECT data FROM digest_sets WHERE id = ?", (id,))
        found = unpack(rows[0][0]) if rows else None
        return found[1] if found and found[0] == id else None

    def has_varied(self, task: str) -> bool:
        """Whether the task has had other results than its latest."""
        sql = "SELECT 1 FROM latest WHERE pipeline = ? AND task = ? AND varied"
        return bool(self._database.read(sql, (self._pipeline, task.encode("utf-8", "surrogatepass"))))

    def adding(self, result: Result) -> Iterator[Statement]:
        """A failure has its key for an id. It replaces all under that key, and the next success replaces it."""
        data = pack(result)
        if result.flags & Flag.FAILED:
            yield "DELETE FROM results WHERE key = ?", [(result.key,)]
        row = result.id, result.key, time.time(), len(data) + sum(result.blobs().values()), data
        yield "INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?)", [row]
        yield (
            "DELETE FROM results WHERE key = ?1 AND id != ?2 AND (id = key OR id IN"
            " (SELECT id FROM results WHERE key = ?1 ORDER BY used DESC LIMIT -1 OFFSET ?3))",
            [(result.key, result.id, _MOST_UNDER_A_KEY)],
        )
        yield self._making_latest([result])

    def adding_set(self, id: bytes, digests: Mapping[str, bytes]) -> Statement:
        return "INSERT OR REPLACE INTO digest_sets VALUES (?, ?)", [(id, pack((id, digests)))]

    def using(self, results: Sequence[Result]) -> Iterator[Statement]:
        """A run's hits go into one row, which is folded into the results only when their order matters."""
        yield self._making_latest(
            [result for result in results if result is not self._given.get(result.task)]
        )
        joined = b"".join(sorted([result.id for result in results]))
        yield (
            "INSERT INTO uses VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE SET used = excluded.used",
            [(digest_of(joined), time.time(), joined)],
        )
        if self._database.read("SELECT 1 FROM uses LIMIT 1 OFFSET ?", (_MOST_USE_ROWS,)):
            yield from self.folding_uses()

    def folding_uses(self) -> Iterator[Statement]:
        last_use: dict[bytes, float] = {}
        sql = "SELECT used, ids FROM uses WHERE typeof(ids) = 'blob' ORDER BY used"
        for used, ids in self._database.read(sql):
            last_use.update((ids[at : at + ID_BYTES], used) for at in range(0, len(ids), ID_BYTES))
        yield "UPDATE results SET used = max(used, ?) WHERE id = ?", [(u, id) for id, u in last_use.items()]
        yield "DELETE FROM uses", [()]

    def _making_latest(self, results: Sequence[Result]) -> Statement:
        return (
            "INSERT INTO latest VALUES (?, ?, ?, 0) ON CONFLICT (pipeline, task)"
            " DO UPDATE SET varied = varied OR id != excluded.id, id = excluded.id",
            [(self._pipeline, each.task.encode("utf-8", "surrogatepass"), each.id) for each in results],
        )
