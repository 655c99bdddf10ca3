"""Runs, and the facts that each records as it goes.

A run appends its facts to a spool. When it ends, or the next run finds it dead, they move to rows of `journal`.
A resumed run shares its *origin* with the runs that it continues, and can reuse what any of them did.
"""

import os
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, Final, NamedTuple

from longpole.files.packing import pack, unpack
from longpole.model.program import Request
from longpole.store.blobs import Blobs
from longpole.store.database import Database, Statement
from longpole.store.facts import ATTEMPTED, Attempted, Fact
from longpole.store.folder import RUNS, names_in, remove_file
from longpole.store.history import History
from longpole.store.locks import lock_number
from longpole.store.spool import Spool, pieces, unframed

ID_BITS: Final = 32

# The columns of a run that its seal does not cover.
_IS_SOUND: Final = (
    "status IN ('running', 'succeeded', 'failed', 'cancelled', 'died') AND typeof(touched) = 'real'"
    " AND typeof(mark) = 'text' AND mark NOT GLOB '*[^0-9a-f]*' AND length(CAST(mark AS BLOB)) = length(mark)"
    " AND coalesce(origin, id) BETWEEN 1 AND id AND id < 1 << 31"
)

_MOST_UNFINISHED: Final = 100
_SPOOL_SUFFIX: Final = ".spool"
_VALUES_SUFFIX: Final = ".values"


class Run(NamedTuple):
    id: int
    mark: str  # Random. It names the run's lock, and the run to commands inside it.
    origin: int
    status: str  # "running" until it ends, or until a later run finds that it died.
    touched: float
    started: float
    request: Request
    jobs: int
    resources: dict[str, Any]


class Journal:
    def __init__(self, database: Database, pipeline: str, history: History) -> None:
        self._database = database
        self._pipeline = pipeline
        self._history = history

    def latest(self) -> Run | None:
        """The run that started or ended last. One inside another run of the same pipeline does not count."""
        return next(
            iter(self._runs("pipeline = ? AND NOT nested ORDER BY touched DESC", self._pipeline)), None
        )

    def unfinished(self) -> list[Run]:
        """The runs that can be resumed, latest first. Each is the last of its lineage."""
        last: dict[int, Run] = {}
        for run in self._runs("pipeline = ? AND NOT nested ORDER BY touched DESC", self._pipeline):
            last.setdefault(run.origin, run)
        return [run for run in last.values() if run.status != "succeeded" and not self.is_alive(run)]

    def is_alive(self, run: Run) -> bool:
        locks = self._database.locks
        return run.status == "running" and locks is not None and locks.is_held(lock_number(run.mark))

    def others_are_alive(self, mark: str | None) -> bool:
        return any(run.mark != mark and self.is_alive(run) for run in self._runs("status = ?", "running"))

    def has_had_company(self, run: "OpenRun") -> bool:
        """Whether any other run has been alive at the same time as this one."""
        if not run.has_had_company:
            later = self._database.read("SELECT 1 FROM sqlite_sequence WHERE seq > ?", (run.id,))
            run.has_had_company = bool(later)
        return run.has_had_company

    def facts(self, run: Run) -> Iterator[Fact]:
        try:  # The spool comes first, since the run may end at any moment.
            data = b"".join(pieces(self._spool_path(run.mark)))
        except OSError:
            data = b""
        sql = "SELECT CAST(facts AS BLOB) FROM journal WHERE id >= ? AND id < ? ORDER BY id"
        rows = self._database.read(sql, _id_range(run.id))
        for facts in unframed(b"".join(row[0] or b"" for row in rows) or data):
            yield from facts

    def lineage(self, run: Run) -> Iterator[Fact]:
        """The facts of this run and of those that it continues, oldest first."""
        for earlier in self._runs("coalesce(origin, id) = ? ORDER BY id", run.origin):
            yield from self.facts(earlier)

    def values(self, origin: int) -> Blobs:
        """Where a lineage keeps values that are too large for a row."""
        return Blobs(self._database.folder, f"{RUNS}/{origin}{_VALUES_SUFFIX}")

    def start(
        self,
        request: Request,
        jobs: int,
        resources: dict[str, Any],
        continues: Run | None,
        enclosing: Collection[str],
    ) -> "OpenRun":
        database, mark, now = self._database, os.urandom(8).hex(), time.time()
        if database.writable and database.locks:
            database.locks.take(lock_number(mark))
        running = self._runs("pipeline = ? AND status = 'running'", self._pipeline)
        if dead := [run for run in running if not self.is_alive(run)]:
            database.write(self._burying(dead))
        nested = any(run.mark in enclosing for run in running)
        asked = request._replace(params=dict(request.params))
        if continues:
            force, rerun = continues.request.force, continues.request.rerun
            asked = asked._replace(force=request.force or force, rerun=sorted({*request.rerun, *rerun}))
        number = database.write_one(
            # A clock that was set back must not make an older run the latest.
            "INSERT INTO runs SELECT NULL, ?, ?, ?, ?, 'running', max(?, coalesce(max(touched), 0) + 1e-6), ?"
            " FROM runs",
            (
                self._pipeline,
                mark,
                continues and continues.origin,
                nested,
                now,
                pack((now, asked, jobs, resources)),
            ),
        )
        if number is None:
            number = continues.id + 1 if continues else 0
        origin = continues.origin if continues else number
        opened = OpenRun(database, number, mark, origin, nested, self._spool_path(mark))
        opened.request = request
        opened.has_had_company = self.others_are_alive(mark)
        return opened

    def finish(self, run: "OpenRun", status: str, statements: Iterable[Statement]) -> None:
        """Ends the run, and forgets the earlier ones, apart from unfinished ones that have other targets."""
        database = self._database
        run.close()

        def finishing() -> Iterator[Statement]:
            yield self._taking_spool(run.id, run.mark)
            yield from statements
            yield (
                "UPDATE runs SET status = ?, touched = max(?, (SELECT max(touched) FROM runs) + 1e-6)"
                " WHERE id = ?",
                [(status, time.time(), run.id)],
            )
            if status == "succeeded" and not run.has_reused:  # Then it did not finish the other run's work.
                yield "UPDATE runs SET origin = NULL WHERE id = ?", [(run.id,)]
            runs = self._runs("pipeline = ?", self._pipeline)
            others = [other for other in self.unfinished() if not other.request.has_targets_of(run.request)]
            needed = {other.origin for other in runs if other.status == "running"}
            needed.update(other.origin for other in others[:_MOST_UNFINISHED])
            if status != "succeeded":
                needed.add(run.origin)
            if run.nested:
                old = [run.id]
            else:
                old = [other.id for other in runs if other.origin not in needed and other.id != run.id]
            yield "DELETE FROM journal WHERE id >= ? AND id < ?", map(_id_range, old)
            yield "DELETE FROM runs WHERE id = ?", [(number,) for number in old]

        if database.write(finishing()):
            self._remove_unneeded_files()
        if database.locks:
            database.locks.release(lock_number(run.mark))

    def _burying(self, dead: Sequence[Run]) -> Iterator[Statement]:
        """Learns from the tasks that finished in runs that died."""
        for run in dead:
            if self._runs("id = ? AND status = 'running'", run.id):
                attempts = (Attempted(*fact) for fact in self.facts(run) if fact[0] == ATTEMPTED)
                yield from self._history.adding(attempts)
                yield self._taking_spool(run.id, run.mark)
                yield "UPDATE runs SET status = 'died' WHERE id = ?", [(run.id,)]

    def _taking_spool(self, run: int, mark: str) -> Statement:
        rows = enumerate(pieces(self._spool_path(mark)), run << ID_BITS)
        return "INSERT OR REPLACE INTO journal VALUES (?, ?)", rows

    def _spool_path(self, mark: str) -> str:
        return os.path.join(self._database.folder, RUNS, mark + _SPOOL_SUFFIX)

    def _remove_unneeded_files(self) -> None:
        """A run's row is made before its files, so listing them first spares those of a run that is starting."""
        names = names_in(os.path.join(self._database.folder, RUNS))
        runs = self._runs("status != ?", "succeeded")
        for name in names:
            mark = name.removesuffix(_SPOOL_SUFFIX)
            origin = name.removesuffix(_VALUES_SUFFIX)
            if mark != name and not any(run.mark == mark and run.status == "running" for run in runs):
                remove_file(self._spool_path(mark))
            elif origin != name and origin.isdecimal() and not any(run.origin == int(origin) for run in runs):
                self.values(int(origin)).remove_all()

    def _runs(self, condition: str, argument: object) -> list[Run]:
        sql = (
            "SELECT id, mark, coalesce(origin, id), status, touched, data FROM runs"
            f" WHERE {_IS_SOUND} AND {condition}"
        )
        return [
            Run(number, mark, origin, status, touched, data[0], Request(*data[1]), data[2], data[3])
            for number, mark, origin, status, touched, packed in self._database.read(sql, (argument,))
            if (data := unpack(packed))
        ]


class OpenRun:
    def __init__(
        self, database: Database, number: int, mark: str, origin: int, nested: bool, path: str
    ) -> None:
        self.id = number
        self.mark = mark
        self.origin = origin
        self.nested = nested
        self.has_had_company = False
        self.request = Request()
        self.has_reused = False  # Anything from the run that it resumes.
        self._database = database
        self._spool: Spool | None = None
        try:
            if database.writable:
                self._spool = Spool(database.folder, path)
        except OSError as error:
            database.give_up(error)

    def commit(self, facts: Sequence[Fact]) -> None:
        """Any thread may call it."""
        if (spool := self._spool) and self._database.writable:
            try:
                spool.append(facts)
            except OSError as error:
                self._database.give_up(error)

    def close(self) -> None:
        spool, self._spool = self._spool, None
        if spool:
            spool.close()


def _id_range(run: int) -> tuple[int, int]:
    return run << ID_BITS, (run + 1) << ID_BITS
