"""The edges that files imply: an exact input needs its producer, and a glob or folder comes after it."""

import os
from collections.abc import Callable, Sequence
from typing import Final, NamedTuple

from longpole.core.errors import GraphError
from longpole.core.traits import PLAIN
from longpole.files import paths
from longpole.files.path_index import Overlap, PathIndex
from longpole.files.walk import describe_missing
from longpole.model.declared import Declarations, Writers
from longpole.model.program import Files
from longpole.planning.costs import family_of

_QUESTIONS_BEFORE_LISTING: Final = 50


class Reading(NamedTuple):
    makers: Sequence[str]  # Of an exact path.
    writers: Sequence[Writers]


class Producers:
    def __init__(self) -> None:
        self._outputs: PathIndex[str] = PathIndex()
        self._edits: PathIndex[str] = PathIndex()
        self._readings: dict[tuple[str, paths.Tails], Reading] = {}

    def add(self, name: str, files: Files) -> None:
        if files.outputs:
            self._outputs.add(files.outputs, name)
            self._readings.clear()
        if files.writes:
            self._edits.add(files.edits, name)

    def reading(self, pattern: str, excluded: paths.Tails = ()) -> Reading:
        """Who makes what an input names."""
        if self._readings and (known := self._readings.get((pattern, excluded))):
            return known
        if not (found := self._outputs.overlapping(pattern, excluded)):
            return _NOBODY
        by_overlap: dict[Overlap, list[str]] = {}
        for entry, overlap in found:
            by_overlap.setdefault(overlap, []).extend(entry.owners)
        makers = by_overlap.pop(Overlap.WHOLE, []) if paths.is_plain(pattern) else []
        writers = [
            Writers(tuple(dict.fromkeys(names)), overlap is not Overlap.PERHAPS)
            for overlap, names in by_overlap.items()
        ]
        self._readings[pattern, excluded] = reading = Reading(list(dict.fromkeys(makers)), writers)
        return reading

    def are_disjoint(self) -> bool:
        """Whether nothing is edited in place, and each output is a plain path apart from all others."""
        return not self._edits.entries and not self._outputs.unsettled()

    def editors(self, pattern: str, excluded: paths.Tails = ()) -> list[Writers]:
        return [
            Writers(tuple(entry.owners), overlap is not Overlap.PERHAPS)
            for entry, overlap in self._edits.overlapping(pattern, excluded)
        ]


_NOBODY = Reading((), ())


def without_siblings(writers: Writers, reader: str, family_of: Callable[[str], str]) -> Writers:
    """Instances that all match each other's outputs can have no order among them."""
    family = family_of(reader)
    return writers._replace(names=tuple(name for name in writers.names if family_of(name) != family))


class Disk:
    """Whether inputs are there. A folder that is asked about again and again is listed once instead."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._questions: dict[str, int] = {}
        self._listed: set[str] = set()

    def lacks(self, pattern: str) -> bool:
        """Whether there is nothing at a plain path, or no folder for a glob to look in."""
        if pattern in self._listed:
            return False
        path = paths.literal(pattern) if paths.is_plain(pattern) else paths.folder_of(pattern)
        folder = path[: path.rfind("/") + 1]
        self._questions[folder] = self._questions.get(folder, 0) + 1
        if self._questions[folder] == _QUESTIONS_BEFORE_LISTING:
            try:
                self._listed.update(map(folder.__add__, os.listdir(os.path.join(self.root, folder))))
            except OSError:
                pass
        return not os.path.lexists(os.path.join(self.root, path))


class FileEdges:
    """For Python nodes, which are all selected and have no variables."""

    def __init__(self, root: str) -> None:
        self._disk = Disk(root)
        self._producers = Producers()

    def imply(self, declared: Declarations) -> None:
        files = {name: job.files for name, job in declared.jobs.items() if job.files}
        for name, own in files.items():
            self._producers.add(name, own)
        for name, own in files.items():
            for pattern, excluded in paths.includes(own.inputs or ()):
                self._imply(declared, name, pattern, self._producers.reading(pattern, excluded))

    def _imply(self, declared: Declarations, name: str, pattern: str, reading: Reading) -> None:
        makers, writers = reading
        for group in writers:
            others = without_siblings(group, name, family_of) if name in group.names else group
            declared.reads.setdefault(name, []).append(others)
        if makers and name not in makers:
            traits = declared.traits.get(name, PLAIN)
            values = declared.needs[name] if traits.requires is None else traits.requires
            declared.traits[name] = traits._replace(
                requires=[*values, *makers] if len(makers) == 1 else values
            )
            declared.needs[name] = [*declared.needs[name], *makers]
        elif not (makers or writers) and self._is_lacking(pattern):
            raise GraphError(
                f"task '{name}': {describe_missing(self._disk.root, paths.literal(pattern))}", name
            )

    def _is_lacking(self, pattern: str) -> bool:
        return paths.is_plain(pattern) and self._disk.lacks(pattern) and not self._producers.editors(pattern)
