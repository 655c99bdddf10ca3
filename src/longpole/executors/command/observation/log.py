"""The paths that one command has used so far.

A call stops before it is carried out, so whether it will find or create a file is learnt by looking first.
"""

import os
from stat import S_ISDIR
from typing import Any

from longpole.executors.command.observation.edits import Edits
from longpole.model.accesses import Accesses, Fingerprint, fingerprint


class Log:
    def __init__(self, leader: int) -> None:
        self.leader = leader
        self.loaded = False  # The leader has got as far as running a program.
        self.read: set[bytes] = set()
        self.examined: set[bytes] = set()
        self.executed: set[bytes] = set()
        self.listed: set[bytes] = set()
        self.script_folders: set[bytes] = set()
        self.replaced: set[bytes] = set()
        self.edited: set[bytes] = set()
        self.removed: set[bytes] = set()
        self.found: dict[bytes, Fingerprint | None] = {}
        self.names: dict[bytes, list[bytes]] = {}
        self.links: set[bytes] = set()  # Symbolic links that it made.
        self.edits = Edits()
        self.connected = False
        self.unseen: str | None = None
        self.unobservable = False

    def use(self, path: bytes, how: set[bytes]) -> None:
        """`how` is `read`, `examined` or `executed`. Reading what it made itself tells a command nothing."""
        if path in self.links:
            path = os.path.realpath(path)
        if path not in how and (path not in self.replaced or how is self.executed):
            how.add(path)
            if path not in self.found:
                self.found[path] = _look(path)

    def list_folder(self, folder: bytes, how: set[bytes]) -> None:
        how.add(folder)
        if folder not in self.names:
            self.names[folder] = os.listdir(folder)

    def write(self, path: bytes, *, creates: bool, truncates: bool) -> None:
        if path in self.read and self.found[path]:
            self.edits.begin(path)
        if path in self.replaced:
            self.removed.discard(path)
            return
        now = _look(path)
        self.found.setdefault(path, now)
        if now is None and not creates:
            self.examined.add(path)
        elif now is None or truncates:
            self.replaced.add(path)
            self.removed.discard(path)
        else:
            self.edited.add(path)
            self.edits.begin(path)

    def create(self, path: bytes) -> bool:
        """For a call that fails if the path exists. Says whether it does not."""
        if is_new := not os.path.lexists(path):
            self.write(path, creates=True, truncates=True)
        return is_new

    def remove(self, path: bytes) -> None:
        if os.path.lexists(path):
            if path not in self.found:
                self.found[path] = _look(path)
            self.removed.add(path)
            self.links.discard(path)

    def move(self, source: bytes, target: bytes) -> None:
        try:
            is_folder = S_ISDIR(os.lstat(source).st_mode)
        except OSError:
            return self.use(source, self.examined)
        ends = [b""]
        for folder, folders, files in os.walk(source) if is_folder else ():
            ends += [folder[len(source) :] + b"/" + name for name in folders + files]
        for end in ends:
            if source + end in self.links:
                self.links.add(target + end)
            else:
                self.use(source + end, self.read)
            self.remove(source + end)
            self.write(target + end, creates=True, truncates=True)

    def through_own_links(self, path: bytes) -> bytes:
        """The path without any link to a folder that the command made, which may be gone by the end."""
        folder, _, name = path.rpartition(b"/")
        above = folder
        while above and above not in self.links:
            above = above.rpartition(b"/")[0]
        return os.path.join(os.path.realpath(folder), name) if above else path

    def report(self) -> dict[str, Any]:
        """The fields of `Accesses`, with paths as bytes."""
        return {name: value for name, value in vars(self).items() if name in Accesses._fields} | {
            "left": self.edits.left
        }


def _look(path: bytes) -> Fingerprint | None:
    try:
        return fingerprint(os.stat(path))
    except OSError:
        return None
