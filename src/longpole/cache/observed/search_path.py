"""Where PATH leads for a command."""

import os
from collections.abc import Mapping, Sequence
from stat import S_ISREG

from longpole.cache.observed.places import Places, join
from longpole.files.tree import Tree
from longpole.model.spec import Command


class SearchPath:
    def __init__(self, text: str, cwd: str, places: Places, tree: Tree) -> None:
        start = os.path.join(places.root, cwd)
        folders = (
            os.path.normpath(os.path.join(start, os.path.expanduser(each))) for each in text.split(":")
        )
        self.folders: Sequence[str] = list(dict.fromkeys(map(places.local, folders)))
        self._places = places
        self._tree = tree

    def find(self, name: str) -> str | None:
        return self._tree.once((self, name), lambda: self._search(name))

    def digest(self, name: str) -> bytes:
        """The program's place. That matters even to equal programs, such as the Pythons of two environments."""
        if (path := self.find(name)) is None:
            return b""
        folder = os.path.dirname(self._places.absolute(path))
        real = self._tree.once(
            (os.path.realpath, folder), lambda: os.path.realpath(folder)
        )  # As /bin is /usr/bin.
        return os.fsencode(self._places.portable(self._places.local(os.path.join(real, name))))

    def _search(self, name: str) -> str | None:
        for folder in self.folders:
            path = join(folder, name)
            if (stat := self._tree.stat(path)) and S_ISREG(stat.mode) and stat.mode & 0o111:
                return path
        return None


def text_of(command: Command, inherited: Mapping[str, str]) -> str:
    return command.env.get("PATH", inherited.get("PATH")) or os.defpath
