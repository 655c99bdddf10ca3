"""Keeps two runs from writing the same outputs at once, and a run from waiting on the one that it is inside."""

import os
from collections.abc import Mapping, Sequence
from typing import Final

from longpole.cache.protocol import Busy
from longpole.core.errors import TaskError
from longpole.executors.python.context import CURRENT_ATTEMPT
from longpole.files import paths
from longpole.store.locks import LockFile, lock_number

RUNS_VARIABLE: Final = "LONGPOLE_RUNS"


def enclosing_runs() -> list[str]:
    """The marks of the runs that started this process, or whose task is calling."""
    attempt = CURRENT_ATTEMPT.get(None)
    environment: Mapping[str, str | None] = attempt.env if attempt and attempt.env else os.environ
    return (environment.get(RUNS_VARIABLE) or "").split()


class OutputLocks:
    """Each output has a lock, and a second one that tells which run holds the first."""

    def __init__(self, locks: LockFile | None, root: str, mark: str) -> None:
        self._locks = locks
        self._root = os.path.realpath(root)
        self._mark = mark
        self._enclosing = enclosing_runs()
        self._held: dict[str, list[int]] = {}

    def take(self, task: str, outputs: Sequence[str]) -> None:
        """Takes them all, or none and raises `Busy`."""
        if (locks := self._locks) is None or task in self._held:
            return
        held = self._held[task] = []
        for path in sorted(
            {paths.from_root(self._root, path) for path in outputs if not path.startswith("!")}
        ):
            number = lock_number(self._root, path)
            if not locks.take(number):
                self.release(task)
                raise self._refusal(locks, task, path, number)
            held.append(number)
            if locks.take(holder := lock_number(self._root, path, self._mark)):
                held.append(holder)

    def release(self, task: str) -> None:
        if self._locks:
            for number in reversed(self._held.pop(task, ())):
                self._locks.release(number)

    def release_all(self) -> None:
        for task in list(self._held):
            self.release(task)

    def _refusal(self, locks: LockFile, name: str, path: str, number: int) -> Exception:
        if any(locks.is_held(lock_number(self._root, path, mark)) for mark in self._enclosing):
            return TaskError(
                f"cannot wait for '{path}': the enclosing run, which started this one, is making it."
                " Make the task a need of the enclosing task instead"
            )
        return Busy(
            f"'{name}' is waiting for another run, which is making '{path}'",
            lambda: not locks.is_held(number),
        )
