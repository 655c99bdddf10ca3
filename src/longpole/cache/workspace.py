"""An attempt's files: folders for its outputs, the check that it made them, and its private copy."""

import os
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING

from longpole.core.errors import TaskError, some_names
from longpole.core.events import Event
from longpole.core.machine import Machine
from longpole.executors.protocol import Attempt, Host
from longpole.files import paths
from longpole.files.walk import walk
from longpole.model.program import Growth, Program

if TYPE_CHECKING:
    from longpole.executors.command.isolation import PrivateCopy


class Workspace:
    """Several threads may use it at once, each for its own attempt."""

    def __init__(self, root: str, state_folder: str | None, has_copy: Callable[[str], bool] | None) -> None:
        """`has_copy` says whether the bytes of a file, by its relative path, are stored, and so may be lost."""
        self._root = root
        self._state_folder = state_folder
        self._has_copy = has_copy
        self._copies: dict[Attempt, PrivateCopy] = {}

    def prepare(self, attempt: Attempt) -> None:
        """If this raises, there is nothing to discard."""
        if (files := attempt.job.files) is None:
            return
        try:
            if files.isolated:
                from longpole.executors.command.isolation import PrivateCopy

                self._copies[attempt] = copy = PrivateCopy(self._root, self._state_folder, files)
                attempt.root = copy.root
                copy.fill(self._cwd(attempt))
            for pattern in files.outputs:
                if not pattern.startswith("!") and (parent := _parent(pattern)):
                    folder = os.path.join(attempt.root or self._root, parent)
                    if not os.path.isdir(folder):
                        os.makedirs(folder, exist_ok=True)
        except OSError as error:
            self.discard(attempt)
            what = "its private copy" if files.isolated else "the folder for its output"
            raise TaskError(f"cannot make {what}: {_describe(error)}") from None

    def collect(self, attempt: Attempt) -> None:
        """After success: checks that each output exists, and brings those of an isolated task into place."""
        if (files := attempt.job.files) is None:
            return
        root = attempt.root or self._root
        try:
            if missing := [pattern for pattern in files.outputs if not _exists(root, pattern)]:
                plural = "s" if len(missing) > 1 else ""
                raise TaskError(f"ended without making its declared output{plural} {some_names(missing)}")
            if copy := self._copies.get(attempt):
                from longpole.cache.placement import place_outputs

                place_outputs(attempt, copy, self._has_copy)
        except OSError as error:
            raise TaskError(f"cannot collect its outputs: {_describe(error)}") from None

    def discard(self, attempt: Attempt) -> None:
        if copy := self._copies.pop(attempt, None):
            attempt.root = None
            copy.remove()

    def _cwd(self, attempt: Attempt) -> str:
        if attempt.job.executor != "command":
            return ""
        return attempt.job.command(attempt.name, attempt.host.values).cwd


class FileKeeper:
    """The keeper of a run that has no store."""

    records = False

    def __init__(self, program: Program) -> None:
        self._workspace = Workspace(program.root, None, None)

    def begin(self, attempt: Attempt) -> None:
        self._workspace.prepare(attempt)

    def complete(self, attempt: Attempt) -> None:
        self._workspace.collect(attempt)

    def release(self, attempt: Attempt) -> None:
        self._workspace.discard(attempt)

    def checks(self, task: int) -> bool:
        return False

    # The rest concerns what is remembered between runs, which is nothing.

    def open(self, machine: Machine, host: Host) -> None: ...

    def replan(self, order: object, estimates: object) -> None: ...

    def check(self, task: int, *, quick: bool) -> None: ...

    def record(self, attempts: Sequence[Attempt]) -> None: ...

    def grew(self, task: int, growth: Growth, added: range) -> None: ...

    def observe(self, event: Event) -> None: ...

    def close(self) -> None: ...


def _parent(pattern: str) -> str:
    """The folder that a plain path is in, or the deepest one that all of a glob's matches are in."""
    if "/" not in pattern:
        return ""
    if paths.is_plain(pattern):
        return os.path.dirname(paths.literal(pattern))
    return paths.literal("/".join(takewhile(paths.is_plain, pattern.split("/"))))


def _exists(root: str, pattern: str) -> bool:
    if pattern.startswith("!"):
        return True
    if paths.is_plain(pattern):
        return os.path.lexists(os.path.join(root, paths.literal(pattern)))
    return any(walk(root, [pattern]))


def _describe(error: OSError) -> str:
    if isinstance(error, FileExistsError | NotADirectoryError):
        return f"a file is in the way of '{error.filename}'"
    return (
        f"{error.strerror.lower()}: '{error.filename}'" if error.strerror and error.filename else str(error)
    )
