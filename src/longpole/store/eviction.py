"""Keeps the cache under its size cap."""

import os
from collections.abc import Callable, Iterator
from typing import Final

from longpole.core.errors import UsageError
from longpole.core.units import parse_size
from longpole.files.packing import unpack
from longpole.store.blobs import Blobs
from longpole.store.database import Database, Statement
from longpole.store.folder import remove_file
from longpole.store.results import Result, Results

CAP_VARIABLE: Final = "LONGPOLE_CACHE_SIZE"
DEFAULT_CAP: Final = 10 << 30
LARGEST_STORED: Final = 1 << 30


class Eviction:
    def __init__(self, database: Database, results: Results, blobs: Blobs) -> None:
        self.cap = _cap()
        self.largest = min(LARGEST_STORED, self.cap)
        self._database = database
        self._results = results
        self._blobs = blobs

    def may_be_over_cap(self) -> bool:
        """Files that results share are counted more than once."""
        rows = self._database.read("SELECT total(size) FROM results")
        return bool(rows and rows[0][0] > self.cap)

    def measure(self) -> tuple[int, int]:
        """How many results there are, and the bytes that they take."""
        sizes = [size for _, _, size, _ in self._newest_first()]
        return len(sizes), sum(sizes)

    def prune(self, most_bytes: int, unused_since: float, is_alone: Callable[[], bool]) -> tuple[int, int]:
        """Evicts the least recently used results, and removes the files that no result needs.

        Returns how many results went, and their bytes.
        """
        kept: set[bytes] = set()
        freed: set[bytes] = set()
        evicted: list[tuple[bytes]] = []
        evicted_size = 0

        def evicting() -> Iterator[Statement]:
            nonlocal evicted_size
            yield from self._results.folding_uses()
            total = 0
            for id, used, size, result in self._newest_first():
                total += size
                if result is None or total > most_bytes or used < unused_since:
                    evicted.append((id,))
                    evicted_size += size
                    freed.update(result.blobs() if result else ())
                else:
                    kept.update(result.blobs(), result.inputs, [result.observed])
            yield "DELETE FROM results WHERE id = ?", evicted
            yield "DELETE FROM latest WHERE id NOT IN (SELECT id FROM results)", [()]
            sets = self._database.read("SELECT id FROM digest_sets")
            yield "DELETE FROM digest_sets WHERE id = ?", [row for row in sets if row[0] not in kept]

        files = list(self._blobs.files())
        alone = is_alone()  # Another run's files may not have their result yet.
        if not self._database.write(evicting()):
            return 0, 0
        for path, digest in files:
            if digest not in kept and (alone or digest in freed):
                remove_file(path)
        return len(evicted), evicted_size

    def _newest_first(self) -> Iterator[tuple[bytes, float, int, Result | None]]:
        """Each result's id, last use, and size apart from files that a newer one shares."""
        seen: set[bytes] = set()
        sql = "SELECT id, coalesce(used + 0, 0), coalesce(size + 0, 0), data FROM results ORDER BY used DESC"
        for id, used, size, data in self._database.read(sql):
            result = Result._make(fields) if (fields := unpack(data)) else None
            for digest, blob_size in result.blobs().items() if result else ():
                size -= blob_size if digest in seen else 0
                seen.add(digest)
            yield id, used, size, result


def _cap() -> int:
    try:
        return parse_size(typed) if (typed := os.environ.get(CAP_VARIABLE)) else DEFAULT_CAP
    except ValueError as error:
        raise UsageError(f"{CAP_VARIABLE}: {error}") from None
