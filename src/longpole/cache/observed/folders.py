"""What a task sees in a folder that it lists: the names, less the outputs of tasks that it does not wait for.

Whether those are there yet is a matter of timing, so a correct task cannot depend on it.
"""

import os
import threading
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from stat import S_ISDIR
from typing import Final, NamedTuple

from longpole.cache.observed.places import Places, join
from longpole.core.topology import reachable
from longpole.files import effort, paths
from longpole.files.packing import digest_of
from longpole.files.path_index import Overlap, PathIndex
from longpole.files.tree import Tree
from longpole.model.program import Program

_MODULE_SUFFIXES: Final = ("", ".py", ".pyc", ".so")
_MOST_BYTES_SPELT: Final = 256  # A short listing is its own digest, so that `why` can name what came or went.
_SPELT: Final = b"/"


class View(NamedTuple):
    """Which names in a folder count."""

    own: Collection[str] = ()  # Scratch files that the task wrote or removed there.
    # If `modules` is given, only names that would be imported as one of them, or that have one of `suffixes`.
    modules: Collection[str] = ()
    suffixes: Collection[str] = ()

    def encoded(self) -> str:
        return "".join("\0" + "".join(f"{name}/" for name in sorted(names)) for names in self).rstrip("\0")

    @classmethod
    def decoded(cls, text: str) -> "View":
        return cls(*(frozenset(names.split("/")[:-1]) for names in text.split("\0")))

    def shows(self, name: str) -> bool:
        if name in self.own:
            return False
        suffix = os.path.splitext(name)[1]
        is_import = suffix in _MODULE_SUFFIXES and name.partition(".")[0] in self.modules
        return not self.modules or is_import or suffix in self.suffixes


class Folders:
    def __init__(
        self, program: Program, places: Places, tree: Tree, owner: Callable[[str], str | None]
    ) -> None:
        """`owner` gives the task that made a file in an earlier run, which need not be part of this one."""
        self._program = program
        self._places = places
        self._tree = tree
        self._owner = owner
        self._declared: PathIndex[int] = PathIndex()
        self._indexed = 0
        self._lock = threading.Lock()
        self._ancestors = lru_cache(maxsize=16)(self._find_ancestors)

    def digest(
        self, task: int, folder: str, names: Iterable[str] | None, shows: Callable[[str], bool]
    ) -> bytes:
        """Of the folder as it is now, or of the `names` that it had."""
        shown = [name for name in self.visible(task, folder, names) if shows(name)]
        # A listing tells `find` which entries are folders or links, so it need not examine them.
        return digest_of_names(
            shown if folder[0] == "/" else [name + self._kind(folder, name) for name in shown]
        )

    def visible(self, task: int, folder: str, names: Iterable[str] | None = None) -> list[str]:
        entries = self._entries_now(folder) if names is None else self._entries(folder, sorted(names))
        effort.spend(len(entries) * 64)
        return [
            name
            for name, is_made in entries.items()
            if not (is_made and self.hides(task, join(folder, name)))
        ]

    def viewpoint(self, task: int, folder: str) -> Hashable:
        """It is equal for tasks that see the same names in the folder."""
        has_outputs = self._tree.once((any, folder), lambda: any(self._entries_now(folder).values()))
        return (len(self._program.specs), *self._program.graph.waits_for[task]) if has_outputs else ()

    def hides(self, task: int, path: str) -> bool:
        """Whether it is an output that the task does not wait for, or a folder with nothing else in it."""
        makers, holds_outputs = self.makers(path)
        if makers:
            return not any(self.waits_for(task, self._program.graph.index.get(maker)) for maker in makers)
        return holds_outputs and not self.visible(task, path)

    def are_ordered(self, name: str, other_name: str) -> bool:
        """Whether two tasks are the same, or one waits for the other."""
        task, other = map(self._program.graph.index.get, (name, other_name))
        return task == other or self.waits_for(task, other) or self.waits_for(other, task)

    def makers(self, path: str) -> tuple[Sequence[str], bool]:
        """The tasks that have the path among their outputs, and whether any has an output inside it."""
        return self._tree.once((PathIndex, path, len(self._program.specs)), lambda: self._find_makers(path))

    def waits_for(self, task: int | None, other: int | None) -> bool:
        if task is None or other is None:
            return False
        graph = self._program.graph
        direct = graph.waits_for[task]
        return bool(direct) and (
            (len(direct) < 16 and other in direct) or other in self._ancestors(task, len(graph.names))
        )

    def _kind(self, folder: str, name: str) -> str:
        stat = self._tree.stat(join(folder, name), follow=False)
        return "" if stat is None else "\0link" if stat.link else "\0folder" if S_ISDIR(stat.mode) else ""

    def _entries_now(self, folder: str) -> Mapping[str, bool]:
        return self._tree.once((Folders, folder), lambda: self._entries(folder, self._tree.names(folder)))

    def _entries(self, folder: str, names: Sequence[str] | None) -> Mapping[str, bool]:
        """Each name that can count, and whether a task has to do with it."""
        inside = ((name, join(folder, name)) for name in names or ())
        may_be_made = folder[0] != "/" or any(self.makers(folder))
        return {
            name: may_be_made and any(self.makers(path))
            for name, path in inside
            if not self._places.never_counts(path)
        }

    def _find_makers(self, path: str) -> tuple[Sequence[str], bool]:
        effort.spend(effort.FILE_COST)
        with self._lock:
            specs = self._program.specs
            for task in range(self._indexed, len(specs)):
                if (spec := specs[task]) and spec.files:
                    self._declared.add(spec.files.outputs, task)
                self._indexed = task + 1
            found = self._declared.overlapping(paths.escape(path))
        names = self._program.graph.names
        makers = [
            names[task] for entry, overlap in found if overlap is Overlap.WHOLE for task in entry.owners
        ]
        holds_outputs = any(overlap is Overlap.PART for _, overlap in found)
        if not makers and path[0] != "/" and (owner := self._owner(path)) is not None:
            return [owner] if owner else [], True
        return makers, holds_outputs

    def _find_ancestors(self, task: int, size_of_graph: int) -> frozenset[int]:
        return frozenset(reachable([task], self._program.graph.waits_for.__getitem__)) - {task}


def digest_of_names(names: Sequence[str]) -> bytes:
    spelt = _SPELT + os.fsencode("/".join(names))
    return spelt if len(spelt) <= _MOST_BYTES_SPELT else b"#" + digest_of(names)


def _worded(entry: str) -> str:
    name, _, kind = entry.partition("\0")
    return f"{kind} {name!r}".lstrip()


def differences(before: bytes, now: bytes) -> str:
    """How a listing has changed, in words."""
    if before[:1] != _SPELT or now[:1] != _SPELT:
        return "has other files in it"
    old, new = (set(os.fsdecode(digest).split("/")) for digest in (before, now))
    changes = [
        f"{verb} {', '.join(map(_worded, sorted(names)))}"
        for verb, names in (("gained", new - old), ("lost", old - new))
        if names
    ]
    return " and ".join(changes)
