"""Keeps runs that share a state folder off each other's files.

Each run appends what its tasks lock and unlock to a file of its own in `claims/`, and reads the others' files
before it locks anything. Patterns are compared only then, so a run that is alone pays for little but the append.
The file also says which attempts are under way, which tells the next run whose files a killed one left.
"""

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Final, NamedTuple

from longpole.cache.protocol import Busy
from longpole.core.errors import TaskError
from longpole.executors.python.context import CURRENT_ATTEMPT
from longpole.files import paths
from longpole.files.path_index import Overlap, PathIndex
from longpole.store.database import Database
from longpole.store.folder import CLAIMS, names_in, remove_file
from longpole.store.locks import LockFile, lock_number
from longpole.store.spool import Spool, SpoolReader

RUNS_VARIABLE: Final = "LONGPOLE_RUNS"

_HEARTBEAT_SECONDS: Final = 0.1

# An entry is one of these, a task or other key, and what is now so for it, or None if nothing is any longer.
_CLAIM: Final = 0
_ATTEMPT: Final = 1


def enclosing_runs() -> list[str]:
    """The marks of the runs that started this process, or whose task is calling."""
    attempt = CURRENT_ATTEMPT.get(None)
    environment: Mapping[str, str | None] = attempt.env if attempt and attempt.env else os.environ
    return (environment.get(RUNS_VARIABLE) or "").split()


class Claim(NamedTuple):
    root: str
    outputs: Sequence[str]
    edits: Sequence[str]
    reads: Sequence[str]

    def resolved(self) -> "Claim":
        """With one spelling for each file: absolute, and with the links on the way followed."""
        return Claim("/", *([_resolved(self.root, pattern) for pattern in group] for group in self[1:]))


class _OtherRun:
    def __init__(self, path: str) -> None:
        self.claims: dict[str, Claim] = {}
        self.attempts: dict[str, Any] = {}
        self._reader = SpoolReader(path)

    def catch_up(self) -> None:
        for kind, task, now in self._reader.news():
            table = self.claims if kind == _CLAIM else self.attempts
            if now is None:
                table.pop(task, None)
            else:
                table[task] = Claim._make(now).resolved() if kind == _CLAIM else now


class OutputLocks:
    """`settle` is given each attempt that a dead run left, as it was noted, and the run's last sign of life."""

    def __init__(
        self, database: Database, locks: LockFile, mark: str, settle: Callable[[Any, int], object]
    ) -> None:
        self._database = database
        self._locks = locks
        self._mark = mark
        self._settle = settle
        self._enclosing = enclosing_runs()
        self._folder = f"{database.folder}/{CLAIMS}"
        self._spool: Spool | None = None
        self._heart: threading.Thread | None = None
        self._closed = threading.Event()
        self._claimed: set[str | bytes] = set()
        self._others: dict[str, _OtherRun] = {}
        self._mutex = threading.RLock()

    def take(self, key: str | bytes, task: str, claim: Claim) -> None:
        """Takes all of it or nothing, so runs cannot deadlock."""
        with self._mutex:
            # Each run announces before it looks, so of two that come together at least one sees the other.
            self._claimed.add(key)
            self._append(_CLAIM, key, claim)
            self.settle_dead_runs()
            if refusal := self._refusal(task, claim):
                self.release(key)
                raise refusal

    def release(self, key: str | bytes) -> None:
        if key in self._claimed:
            with self._mutex:
                self._claimed.discard(key)
                self._append(_CLAIM, key, None)

    def note_attempt(self, task: str, attempt: object) -> None:
        """None says that it has ended."""
        with self._mutex:
            self._append(_ATTEMPT, task, attempt)
            if self._spool and not self._heart:
                self._heart = threading.Thread(target=self._beat, name="longpole-heartbeat", daemon=True)
                self._heart.start()

    def settle_dead_runs(self) -> None:
        """A run is alive while it holds its lock. Whoever can take that lock instead sees to what it left."""
        marks = [mark for mark in names_in(self._folder) if _is_mark(mark) and mark != self._mark]
        self._others = {mark: self._others.get(mark) or _OtherRun(f"{self._folder}/{mark}") for mark in marks}
        for mark in marks:
            if self._locks.take(number := lock_number(CLAIMS, mark)):
                try:
                    self._bury(f"{self._folder}/{mark}", self._others.pop(mark))
                finally:
                    self._locks.release(number)

    def close(self, *, all_ended: bool) -> None:
        self._closed.set()
        if self._heart:
            self._heart.join()
        with self._mutex:
            if spool := self._spool:
                spool.close()
                if all_ended:
                    remove_file(f"{self._folder}/{self._mark}")
                self._locks.release(lock_number(CLAIMS, self._mark))

    def _beat(self) -> None:
        while not self._closed.wait(_HEARTBEAT_SECONDS):
            with suppress(OSError):
                os.utime(f"{self._folder}/{self._mark}")

    def _bury(self, path: str, run: _OtherRun) -> None:
        try:
            last_alive = os.stat(path).st_mtime_ns
        except OSError:  # Another run has just done so.
            return
        run.catch_up()
        for attempt in run.attempts.values():
            self._settle(attempt, last_alive)
        remove_file(path)

    def _append(self, kind: int, key: str | bytes, now: object) -> None:
        if self._closed.is_set():  # The thread of an attempt that would not stop has come back.
            return
        try:
            if self._spool is None:
                self._locks.take(lock_number(CLAIMS, self._mark))
                self._spool = Spool(self._database.folder, f"{self._folder}/{self._mark}")
            self._spool.append((kind, key, now))
        except OSError as error:
            self._database.give_up(error)

    def _refusal(self, task: str, claim: Claim) -> Exception | None:
        if not self._others:
            return None
        ours = claim.resolved()
        for mark, theirs in self._claims_of_others():
            if mark in self._enclosing:  # It waits for this run, which does on its behalf what it declared.
                if path := _shared(ours.outputs, theirs.outputs, claim.outputs):
                    return TaskError(
                        f"cannot wait for '{path}': the enclosing run, which started this one, is making it."
                        " Make the task a need of the enclosing task instead"
                    )
            elif clash := _clash(claim, ours, theirs):
                return Busy(
                    f"'{task}' is waiting for another run, which is {clash}", lambda: self._is_free(claim)
                )
        return None

    def _claims_of_others(self) -> Iterator[tuple[str, Claim]]:
        for mark, run in self._others.items():
            run.catch_up()
            yield from ((mark, claim) for claim in run.claims.values())

    def _is_free(self, claim: Claim) -> bool:
        if not self._mutex.acquire(blocking=False):
            return False
        try:
            has_died = not all(self._locks.is_held(lock_number(CLAIMS, mark)) for mark in self._others)
            return has_died or not isinstance(self._refusal("", claim), Busy)
        finally:
            self._mutex.release()


def _is_mark(name: str) -> bool:
    """The state folder may be one that has other things in it."""
    return len(name) == 16 and not name.strip("0123456789abcdef")


def _clash(claim: Claim, ours: Claim, theirs: Claim) -> str | None:
    written, spelt = (*ours.outputs, *ours.edits), (*claim.outputs, *claim.edits)
    for verb, others in (("making", theirs.outputs), ("editing", theirs.edits)):
        if path := _shared(written, others, spelt) or _shared(ours.reads, others, claim.reads):
            return f"{verb} '{path}'"
    return f"reading '{path}'" if (path := _shared(written, theirs.reads, spelt)) else None


def _shared(ours: Sequence[str], theirs: Sequence[str], as_spelt: Sequence[str]) -> str | None:
    """One of our patterns that may name a file that theirs do, as the task spells it."""
    if not (ours and theirs):
        return None
    index: PathIndex[None] = PathIndex()
    index.add(theirs, None)
    for pattern, excluded in paths.includes(ours):
        if any(overlap > Overlap.PERHAPS for _, overlap in index.overlapping(pattern, excluded)):
            return as_spelt[ours.index(pattern)]
    return None


def _resolved(root: str, pattern: str) -> str:
    if pattern.startswith("!"):
        return "!" + _resolved(root, pattern[1:])
    names = paths.split(pattern)
    base = paths.base_of(names)
    real = os.path.realpath(os.path.join(root, "/".join(base)))
    return "/".join((paths.escape(real).lstrip("/") or ".", *names[len(base) :]))
