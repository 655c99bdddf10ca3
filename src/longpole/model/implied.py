"""The edges that files imply: an exact input needs its maker, and a glob or folder comes after its makers."""

import os
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import Final, NamedTuple

from longpole.files import paths
from longpole.files.path_index import Overlap, PathIndex
from longpole.files.walk import describe_missing
from longpole.model.builder import Makers
from longpole.model.spec import Files

_QUESTIONS_BEFORE_LISTING: Final = 50


class Implied(NamedTuple):
    requires: list[str]  # The only makers of exact inputs.
    needs: list[str]  # Where several declare one exact input. They may be on different branches.
    reads: list[Makers]
    wanted: list[Makers]  # Those of `reads` that a run must not leave out.
    unmade: list[tuple[str, list[str]]]  # Inputs with no known maker, and the families that may yet get one.


def only_orders(pattern: str, package: str) -> bool:
    """Whether an input is `.`, starts with `**`, or does so in a folder above the package.

    It then matches too much to say what must be made first.
    """
    start = tuple(takewhile(paths.DEEP.__ne__, paths.split(pattern)))
    return paths.split(paths.escape(package))[: len(start)] == start


class Producers:
    """Who declares which paths. A family's name stands for its instances to come for as long as it `is_open`."""

    def __init__(self, root: str, is_open: Callable[[str], bool] = lambda _: False) -> None:
        self._root = root
        self._is_open = is_open
        self._outputs: PathIndex[str] = PathIndex()
        self._edits: PathIndex[str] = PathIndex()
        self._families: dict[str, str] = {}  # Of each task, as opposed to a family.
        self._answers: dict[tuple[str, paths.Tails], tuple[Sequence[str], Sequence[Makers]]] = {}
        self._unrelated: dict[tuple[Makers, str], Makers] = {}
        self._questions: dict[str, int] = {}  # By folder, how often the disk was asked about it.
        self._listed: set[str] = set()

    def add(self, name: str, family: str | None, files: Files) -> None:
        """`family` is None if the name is itself a family's."""
        if family is not None:
            self._families[name] = family
        if files.outputs:
            self._outputs.add(files.outputs, name)
            self._answers.clear()
        if files.writes:
            self._edits.add(files.edits, name)

    def implied(self, name: str, family: str, inputs: Sequence[str], package: str = "") -> Implied:
        found = Implied([], [], [], [], [])
        for pattern, excluded in paths.includes(inputs):
            makers, writers = self.makers(pattern, excluded)
            for group in writers:
                found.reads.append(self._for_reader(group, name, family))
                if group.surely and not only_orders(pattern, package):
                    found.wanted.append(found.reads[-1])
            if not makers:
                found.unmade.append((pattern, []))
            elif not (tasks := [maker for maker in makers if maker in self._families]):
                found.unmade.append((pattern, list(filter(self._is_open, makers))))
            elif name not in tasks:
                (found.requires if len(tasks) == 1 else found.needs).extend(tasks)
        return found

    def makers(self, pattern: str, excluded: paths.Tails = ()) -> tuple[Sequence[str], Sequence[Makers]]:
        """Those that declare this exact path, and those that declare some of what a glob or folder names."""
        if self._answers and (known := self._answers.get((pattern, excluded))):
            return known
        if not (found := self._outputs.overlapping(pattern, excluded)):
            return (), ()
        by_overlap: dict[Overlap, dict[str, None]] = {}
        for entry, overlap in found:
            by_overlap.setdefault(overlap, {}).update(dict.fromkeys(entry.owners))
        exact = by_overlap.pop(Overlap.WHOLE, ()) if paths.is_plain(pattern) else ()
        writers = [Makers(names, overlap is not Overlap.PERHAPS) for overlap, names in by_overlap.items()]
        self._answers[pattern, excluded] = answer = list(exact), writers
        return answer

    def sure_makers(self, pattern: str) -> Iterator[str]:
        makers, writers = self.makers(pattern)
        names = (*makers, *(name for group in writers if group.surely for name in group.names))
        return (name for name in names if name in self._families or self._is_open(name))

    def editors(self, pattern: str) -> list[Makers]:
        found = self._edits.overlapping(pattern)
        return [Makers(entry.owners, overlap is not Overlap.PERHAPS) for entry, overlap in found]

    def are_disjoint(self) -> bool:
        """Whether nothing is edited in place, and each output is a plain path apart from all others."""
        return not self._edits.entries and not self._outputs.unsettled()

    def is_missing(self, pattern: str) -> bool:
        """For an input that `implied` found no maker of: whether it is not there, and no task writes in it."""
        if self.exists(pattern) or self.editors(pattern):
            return False
        return set(self.sure_makers(pattern)).issubset(self.makers(pattern)[0])

    def complaint(self, name: str, pattern: str, *, was_typed: bool = True) -> str:
        return f"task '{name}': {describe_missing(self._root, paths.literal(pattern), was_typed=was_typed)}"

    def exists(self, pattern: str) -> bool:
        """Whether a plain path is there, or the folder of a glob. A much asked-about folder is listed."""
        if pattern in self._listed:
            return True
        path = paths.literal(pattern) if paths.is_plain(pattern) else paths.folder_of(pattern)
        folder = path[: path.rfind("/") + 1]
        self._questions[folder] = self._questions.get(folder, 0) + 1
        if self._questions[folder] == _QUESTIONS_BEFORE_LISTING:
            try:
                self._listed.update(map(folder.__add__, os.listdir(os.path.join(self._root, folder))))
            except OSError:
                pass
        return os.path.lexists(os.path.join(self._root, path))

    def _for_reader(self, writers: Makers, name: str, family: str) -> Makers:
        """Instances that all match each other's outputs can have no order among them."""
        if name not in writers.names and family not in writers.names:
            return writers
        if (writers, family) not in self._unrelated:
            siblings = (other for other in writers.names if self._families.get(other, other) == family)
            self._unrelated[writers, family] = writers.without(siblings)
        return self._unrelated[writers, family]
