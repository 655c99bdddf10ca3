"""Where PATH leads for a command."""

import os
from collections.abc import Mapping, Sequence
from functools import cache

from longpole.cache.observed.places import Places, join, split
from longpole.files.tree import Tree
from longpole.model.spec import Command


class SearchPath:
    def __init__(self, text: str, cwd: str, places: Places, tree: Tree) -> None:
        start = os.path.join(places.root, cwd)
        folders = (
            os.path.normpath(os.path.join(start, os.path.expanduser(each))) for each in text.split(":")
        )
        self.folders: Sequence[str] = list(dict.fromkeys(map(places.local, folders)))
        self.outside = {folder for folder in self.folders if folder[0] == "/"}
        self._prefixes = [os.path.join(places.absolute(folder), "") for folder in self.folders]
        self._tree = tree
        # Links are resolved, since /bin is often /usr/bin.
        self._place = cache(
            lambda folder: places.portable(places.local(os.path.realpath(places.absolute(folder))))
        )

    def find(self, name: str) -> str | None:
        return self._tree.once((self, name), lambda: self._search(name))

    def digest(self, name: str) -> bytes:
        """The program's place. That matters even to equal programs, such as the Pythons of two environments."""
        path = self.find(name)
        return os.fsencode(join(self._place(split(path)[0]), name)) if path else b""

    def _search(self, name: str) -> str | None:
        for folder, prefix in zip(self.folders, self._prefixes, strict=True):
            if os.access(prefix + name, os.X_OK) and os.path.isfile(prefix + name):
                return join(folder, name)
        return None


def text_of(command: Command, inherited: Mapping[str, str]) -> str:
    return command.env.get("PATH", inherited.get("PATH")) or os.defpath
