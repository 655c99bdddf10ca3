"""What an observed attempt did to the paths under its outputs, however it spelt them."""

import os
from collections.abc import Iterable
from functools import cache, cached_property

from longpole.files.digests import Stat
from longpole.model.accesses import Accesses


class Touched:
    def __init__(self, accesses: Accesses, root: str) -> None:
        self._accesses = accesses
        self._root = root
        self._real_folder = cache(os.path.realpath)

    def read(self, path: str) -> bool:
        return self._real(path) in self._read

    def used(self, path: str) -> bool:
        return self.read(path) or self._real(path) in self._examined

    def listed(self, folder: str) -> bool:
        return self._real_folder(os.path.join(self._root, folder)) in self._listed

    def replaced_whole(self, path: str) -> bool:
        """Without a look at what was there."""
        return self._real(path) in self._replaced and not self.read(path)

    def wrote(self, stat: Stat, started: int) -> bool:
        """A file that came with a renamed folder was written under another path, or before the attempt."""
        path = self._real(stat.path)
        if path in self._written:
            return True
        if stat.ctime >= started and os.path.basename(path) not in self._written_names:
            return False
        while path != (path := os.path.dirname(path)):
            if path in self._written:
                return True
        return False

    @cached_property
    def _read(self) -> set[str]:
        return self._resolved(self._accesses.read, self._accesses.executed)

    @cached_property
    def _examined(self) -> set[str]:
        return self._resolved(self._accesses.examined)

    @cached_property
    def _listed(self) -> set[str]:
        return set(map(self._real_folder, self._accesses.listed))

    @cached_property
    def _replaced(self) -> set[str]:
        accesses = self._accesses
        only_edited = self._resolved(accesses.edited - accesses.replaced - accesses.removed)
        return self._resolved(accesses.replaced, accesses.removed) - only_edited

    @cached_property
    def _written(self) -> set[str]:
        return self._resolved(self._accesses.replaced, self._accesses.edited)

    @cached_property
    def _written_names(self) -> set[str]:
        return set(map(os.path.basename, self._written))

    def _resolved(self, *groups: Iterable[str]) -> set[str]:
        return {self._real(path.rstrip("/")) for group in groups for path in group}

    def _real(self, path: str) -> str:
        """With the links on the way followed, but not one at its end."""
        folder, name = os.path.split(os.path.join(self._root, path))
        return os.path.join(self._real_folder(folder), name)
