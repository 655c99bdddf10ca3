"""Which tasks declare paths that overlap, whatever order they run in."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from longpole.files import paths
from longpole.files.path_index import Entry, PathIndex
from longpole.model.spec import Files, TaskSpec


class Collision(NamedTuple):
    """Each of `changers` against each of `others`."""

    changers: Sequence[str]
    others: Sequence[str]
    path: str
    others_read: bool


class DeclaredPaths:
    """The paths that tasks have declared, to which more can be added as a graph grows."""

    def __init__(self) -> None:
        self._changes: PathIndex[str] = PathIndex()
        self._edits: PathIndex[str] = PathIndex()
        self._reads: PathIndex[str] = PathIndex()
        self._unindexed: list[tuple[str, Files]] = []  # Inputs matter only once some task has `writes`.

    def add(self, specs: Iterable[tuple[str, TaskSpec | None]]) -> list[Collision]:
        """Returns the overlaps that these tasks have a part in."""
        changes: PathIndex[str] = PathIndex() if self._changes.entries else self._changes
        edits: PathIndex[str] = PathIndex()
        added = [(name, spec.files) for name, spec in specs if spec and spec.files]
        for name, files in added:
            for index in (changes,) if changes is self._changes else (changes, self._changes):
                index.add(files.outputs, name)
                index.add(files.edits, name)
            edits.add(files.edits, name)
        asking = changes.unsettled() if changes is self._changes else changes.entries.values()
        collisions = [
            _collision(*pair, False) for pair in _overlaps(asking, self._changes) if _involves_two(*pair)
        ]
        self._unindexed += added
        if edits.entries or self._edits.entries:
            reads: PathIndex[str] = PathIndex()
            for name, files in added if self._edits.entries else ():
                reads.add(files.inputs or (), name)
            for name, files in self._unindexed:
                self._reads.add(files.inputs or (), name)
            self._unindexed.clear()
            collisions += [
                _collision(edit, read, True) for read, edit in _overlaps(reads.entries.values(), self._edits)
            ]
            collisions += [
                _collision(edit, read, True) for edit, read in _overlaps(edits.entries.values(), self._reads)
            ]
            for name, files in added:
                self._edits.add(files.edits, name)
        return collisions


def _overlaps(asking: Iterable[Entry[str]], index: PathIndex[str]) -> Iterator[tuple[Entry[str], Entry[str]]]:
    for entry in asking:
        for other, _ in index.overlapping(entry.pattern, entry.excluded):
            yield entry, other


def _involves_two(one: Entry[str], other: Entry[str]) -> bool:
    return len(one.owners) > 1 or one.owners != other.owners


def _collision(one: Entry[str], other: Entry[str], others_read: bool) -> Collision:
    """Of the two patterns, the narrower one says best where they meet."""
    path = max(
        one.pattern, other.pattern, key=lambda text: (len(paths.split(text)), paths.is_plain(text), text)
    )
    return Collision(one.owners, other.owners, paths.unescape(path), others_read)
