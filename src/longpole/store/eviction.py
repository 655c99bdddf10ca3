"""Keeps the cache under its size cap, by dropping copies and not knowledge.

*Copies* are stored outputs and values, and the lists of inputs by which `why` names a change. *Knowledge* is the
record that lets a task whose outputs are still in place be a hit. That outlasts the copies.
"""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Final, NamedTuple

from longpole.core.errors import UsageError
from longpole.core.units import parse_size
from longpole.files.packing import unpack
from longpole.store.blobs import Blobs
from longpole.store.database import Database, Statement
from longpole.store.digest_table import StoredDigests
from longpole.store.notes import Notes
from longpole.store.ownership import Item
from longpole.store.results import Result, Results

CAP_VARIABLE: Final = "LONGPOLE_CACHE_SIZE"
DEFAULT_CAP: Final = 10 << 30
LARGEST_STORED: Final = 1 << 30

# Past so many bytes of knowledge, only each task's latest result is kept, and only while it is in use.
_MOST_KNOWLEDGE: Final = 64 << 20
_IN_USE_SECONDS: Final = 365 * 86400

_NOT_YET_REUSED: Final = "SELECT data FROM carried LEFT JOIN latest USING (pipeline, task) WHERE id IS NULL"


class _Plan(NamedTuple):
    kept: set[bytes]  # Blobs and digest sets.
    evicted_blobs: set[bytes]
    forgotten: list[bytes]  # Results.
    touched: int  # The results that lose a copy or are forgotten.


class Eviction:
    def __init__(self, database: Database, results: Results, blobs: Blobs) -> None:
        self.cap = _cap()
        self.largest = min(LARGEST_STORED, self.cap)
        self._database = database
        self._results = results
        self._blobs = blobs
        self._notes = Notes(database, "")

    def is_due(self, has_company: Callable[[], bool]) -> bool:
        """After a run that stored something. It keeps a running total of the blobs, so as not to list them."""
        blob_bytes = (self._notes.get("blob bytes") or 0) + sum(self._blobs.added)
        self._blobs.added.clear()
        self._database.write([self._notes.put("blob bytes", blob_bytes)])
        pages = self._database.read("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
        excess = blob_bytes + (pages[0][0] if pages else 0) - self.cap
        # Another run may yet need any copy, but it may also go on for weeks.
        return bool(excess > LARGEST_STORED or (excess > 0 and not has_company()))

    def measure(self) -> tuple[int, int]:
        """How many results there are, and the bytes that count against the cap."""
        sql = "SELECT count(*), total(length(data)) + (SELECT total(length(data)) FROM digest_sets) FROM results"
        count, row_bytes = next(iter(self._database.read(sql)), (0, 0))
        count += len(self._database.read(_NOT_YET_REUSED))
        return count, int(row_bytes) + sum(_size(path) for path, _ in self._blobs.files())

    def prune(self, most_bytes: int, unused_since: float, is_alone: Callable[[], bool]) -> tuple[int, int]:
        """Evicts the copies that were used longest ago, and removes the files that no result needs.

        Returns how many results lost something, and the bytes that were freed. Files go first, and whether or not
        the database can be written, so that this makes room on a full disk.
        """
        if not self._database.read("SELECT count(*) FROM results") or self._database.is_old:
            return 0, 0
        before = self.measure()[1]
        self._database.write(self._results.folding_uses())
        files = [(path, digest, _size(path)) for path, digest in self._blobs.files()]
        sets = dict(self._database.read("SELECT id, length(data) FROM digest_sets"))
        alone = is_alone()  # Another run's files may not have their result yet.
        plan = self._plan(
            {digest: size for _, digest, size in files if digest} | sets, most_bytes, unused_since
        )
        blob_bytes = 0
        for path, digest, size in files:
            if digest not in plan.kept and (alone or digest in plan.evicted_blobs):
                with suppress(OSError):
                    os.unlink(path)
            else:
                blob_bytes += size
        statements: list[Statement] = [
            ("DELETE FROM results WHERE id = ?", [(id,) for id in plan.forgotten]),
            ("DELETE FROM latest WHERE id NOT IN (SELECT id FROM results)", [()]),
            ("DELETE FROM digest_sets WHERE id = ?", [(id,) for id in sets.keys() - plan.kept]),
            self._notes.put("blob bytes", blob_bytes),
            *StoredDigests(self._database).pruning(),
        ]
        self._database.write(statements)
        return plan.touched, max(before - self.measure()[1], 0)

    def _plan(self, sizes: dict[bytes, int], most_bytes: int, unused_since: float) -> _Plan:
        """Goes from the newest result to the oldest. What several share counts once, for the newest."""
        latest = {id for (id,) in self._database.read("SELECT id FROM latest")}
        kept: set[bytes] = set()
        evicted: set[bytes] = set()
        forgotten, touched, total, knowledge = [], 0, 0, 0
        in_use_since = time.time() - _IN_USE_SECONDS
        sql = "SELECT id, coalesce(used + 0, 0), data FROM results ORDER BY used DESC"
        for id, used, data in self._database.read(sql):
            if not (fields := unpack(data)):
                forgotten.append(id)
                continue
            result = Result._make(fields)
            copies = (sizes.keys() & {*result.blobs(), *result.inputs}) - kept
            record_size = len(data) + (0 if result.observed in kept else sizes.get(result.observed, 0))
            total += record_size + sum(sizes[copy] for copy in copies)
            knowledge += record_size
            has_room = total <= most_bytes and used >= unused_since
            is_needed = id in latest and used >= in_use_since
            is_spare = used >= unused_since and knowledge <= min(most_bytes, _MOST_KNOWLEDGE)
            # A result that is nothing but a value is itself a copy.
            is_kept = has_room or ((is_needed or is_spare) and (result.outputs or result.value is None))
            (kept if has_room else evicted).update(copies)
            if is_kept:
                kept.add(result.observed)
            else:
                forgotten.append(id)
            touched += not has_room and (bool(copies) or not is_kept)
        for (data,) in self._database.read(_NOT_YET_REUSED):
            from longpole.store.carried import Carried

            for item in map(Item._make, Carried._make(fields).outputs if (fields := unpack(data)) else ()):
                if item.content in sizes and item.content not in kept:
                    total += sizes[item.content]
                    (kept if total <= most_bytes and not unused_since else evicted).add(item.content)
        return _Plan(kept, evicted, forgotten, touched)


def _size(path: str) -> int:
    try:
        return os.lstat(path).st_size
    except OSError:
        return 0


def _cap() -> int:
    try:
        return parse_size(typed) if (typed := os.environ.get(CAP_VARIABLE)) else DEFAULT_CAP
    except ValueError as error:
        raise UsageError(f"{CAP_VARIABLE}: {error}") from None
