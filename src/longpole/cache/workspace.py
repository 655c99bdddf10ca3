"""An attempt's files: folders for its outputs, the check that it made them, and its private copy."""

import os
from collections.abc import Callable
from itertools import takewhile
from typing import TYPE_CHECKING

from longpole.core.errors import TaskError, some_names
from longpole.executors.protocol import Attempt, Execution
from longpole.files import paths
from longpole.files.walk import walk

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


class FileHooks:
    """Sees to the files of attempts in a run that has no store."""

    def __init__(self, root: str) -> None:
        self._workspace = Workspace(root, None, None)

    def begin(self, attempt: Attempt) -> str:
        self._workspace.prepare(attempt)
        return "there is no store"

    def finish(self, attempt: Attempt, execution: Execution) -> None:
        try:
            if execution.error is None:
                self._workspace.collect(attempt)
        finally:
            self._workspace.discard(attempt)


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
