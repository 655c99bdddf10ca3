"""The output of each task's latest execution, a file for each task that had any."""

import os
from collections.abc import Callable
from functools import partial
from typing import Final

from longpole.files.digests import write_all
from longpole.files.packing import digest_of
from longpole.store.folder import LOGS, create_private, names_in, remove_file

MOST_BYTES: Final = 1 << 30

_SUFFIX: Final = ".task.log"
_RUNS_BETWEEN_PRUNINGS: Final = 20


class Logs:
    def __init__(
        self, state_folder: str, pipeline: str, may_write: bool, notice: Callable[[str], object]
    ) -> None:
        self._state_folder = state_folder
        self._folder = f"{state_folder}/{LOGS}"
        self._path = partial(log_path, state_folder, pipeline)
        self._notice = notice
        self._earlier: set[str] | None = None
        self._written = 0
        self._may_write = may_write

    def find(self, task: str) -> str | None:
        path = self._path(task)
        return path if os.path.isfile(path) else None

    def clear(self, task: str) -> None:
        """The task is starting again."""
        if self._earlier is None:
            self._earlier = set(names_in(self._folder) if self._may_write else ())
        if self._earlier and os.path.basename(path := self._path(task)) in self._earlier:
            remove_file(path)

    def append(self, task: str, data: bytes) -> None:
        """Opens the file each time, since descriptors are scarce when many commands run."""
        if not self._may_write:
            return
        try:
            descriptor = create_private(self._state_folder, self._path(task), os.O_APPEND)
            try:
                write_all(descriptor, data)
            finally:
                os.close(descriptor)
            self._written += len(data)
        except OSError as error:
            self._may_write = False
            self._notice(f"cannot write logs to {self._folder} ({error.strerror}); going on without them")

    def prune(self, run: int, started: float) -> None:
        """Removes the oldest logs beyond the cap, but none of this run's. Most runs need not look."""
        if run % _RUNS_BETWEEN_PRUNINGS and self._written < MOST_BYTES // _RUNS_BETWEEN_PRUNINGS:
            return
        logs = []
        for name in names_in(self._folder):
            try:
                if name.endswith(_SUFFIX):
                    status = os.stat(path := f"{self._folder}/{name}")
                    logs.append((status.st_mtime, status.st_size, path))
            except OSError:
                continue
        total = 0
        for written, size, path in sorted(logs, reverse=True):
            total += size
            if total > MOST_BYTES and written < started - 1:
                remove_file(path)


def log_path(state_folder: str, pipeline: str, task: str) -> str:
    """By a digest, so that no name can lead out of the folder, be too long, or differ only in case."""
    return f"{state_folder}/{LOGS}/{digest_of((pipeline, str(task)))[:16].hex()}{_SUFFIX}"
