"""What an attempt was seen to do. An executor reports it, and the cache decides which of it matters."""

import os
from collections.abc import Mapping, Sequence, Set
from stat import S_ISDIR
from typing import Any, NamedTuple

Fingerprint = tuple[int, int, int]


def fingerprint(status: os.stat_result) -> Fingerprint:
    """It changes with a file's contents, but not when the file gains a hard link or a folder gains a file."""
    return (0, 0, 0) if S_ISDIR(status.st_mode) else (status.st_mtime_ns, status.st_size, status.st_ino)


class Accesses(NamedTuple):
    """Paths are absolute and spelt as the task spelt them, so a link on the way is not resolved."""

    read: Set[str] = frozenset()  # Opened for reading before any write, whether or not they exist.
    examined: Set[str] = frozenset()  # Only asked about, as by `stat`, whether or not they exist.
    executed: Set[str] = frozenset()  # Programs, and their interpreters.
    listed: Set[str] = frozenset()  # Folders.
    replaced: Set[str] = frozenset()  # Created, truncated or renamed onto.
    edited: Set[str] = frozenset()  # Opened for writing in a way that keeps what was there.
    removed: Set[str] = frozenset()
    # What a Python call read from the environment. None stands for a variable that was not set.
    variables: Mapping[str, str | None] = {}
    connected: bool = False  # It opened a connection, so running it twice may not be harmless.
    unseen: str | None = None  # Why the above may be incomplete.
    unobservable: bool = False  # The command cannot run observed, for the reason in `unseen`.
    listed_variables: bool = False  # A Python call went through the whole environment.
    script_folders: Set[str] = frozenset()  # Listed by a Python whose script is there, and by nothing else.
    # As they were when first used, where that is known. None stands for a path that did not exist.
    found: Mapping[str, Fingerprint | None] = {}
    names: Mapping[str, Sequence[str]] = {}  # In listed folders.
    # Files that it edited, as they were once it had closed them. Not every one is caught in time.
    left: Mapping[str, Fingerprint] = {}
    outdated: Set[str] = frozenset()  # Modules that changed after a Python call's process had loaded them.

    @property
    def written(self) -> Set[str]:
        return {*self.replaced, *self.edited, *self.removed}

    @property
    def created(self) -> Set[str]:
        return {path for path in self.replaced if self.found.get(path, ()) is None}

    def moved(self, root: str, new_root: str) -> "Accesses":
        """As they would be spelt where the project is in another folder, as it may be on a worker."""

        def spelt(path: str) -> str:
            return new_root + path[len(root) :] if (path + "/").startswith(root + "/") else path

        sets: dict[str, Any] = {
            field: set(map(spelt, paths)) for field, paths in self._asdict().items() if isinstance(paths, Set)
        }
        by_path: dict[str, Any] = {
            field: {spelt(path): value for path, value in getattr(self, field).items()}
            for field in ("found", "names", "left")
        }
        return self._replace(**sets, **by_path)
