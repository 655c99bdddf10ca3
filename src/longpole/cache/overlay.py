"""For a prediction: files, needs and values as earlier tasks will have left them when a task is checked."""

import os
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from stat import S_IFDIR, S_ISDIR, S_ISLNK, S_ISREG
from typing import Any, Final, NamedTuple

from longpole.cache.disk import NO_RUN, Disk
from longpole.cache.manifests import Manifests
from longpole.cache.needs import NeedDigest, Needs
from longpole.cache.observed.dependencies import Change
from longpole.core.decision import Outcomes
from longpole.core.states import FAILED
from longpole.files import paths
from longpole.files.digests import Stat
from longpole.files.path_index import Overlap, PathIndex
from longpole.files.tree import Listing, Tree
from longpole.model.manifest import Manifest
from longpole.model.program import Program
from longpole.model.reasons import Reason, Why, awaiting
from longpole.model.spec import Command, Files, TaskSpec
from longpole.store.digest_table import StoredDigests
from longpole.store.ownership import Item
from longpole.store.results import Result
from longpole.store.state import Store

_ANYWHERE: Final = ("**",)
_MOST_PATTERNS: Final = 100  # Matching each input against more would make a wide graph quadratic.


class RestoredTree(Tree):
    """The files as they will be once some outputs have been restored."""

    def __init__(self, root: str, store: Store) -> None:
        super().__init__(root, store.folder, StoredDigests(store.database))
        self.restored: dict[str, Stat | None] = {}  # None for what a restore takes away.
        self.contents: dict[str, bytes] = {}
        self.children: dict[str, set[str]] = {}  # The names that are restored or taken away in each folder.

    def lay_over(self, items: Iterable[Item], changed: Iterable[str]) -> None:
        laid: dict[str, Stat | None] = dict.fromkeys(changed)
        for path, mode, size, content, _ in filter(attrgetter("own"), items):
            laid[path] = Stat(path, mode, size, 0, 0, 0, os.fsdecode(content) if S_ISLNK(mode) else "")
            self.contents[path] = content
        for path, stat in laid.items():
            self.restored[path] = stat
            while path.strip("/") and path != ".":
                folder, name = posixpath.split(path)
                self.children.setdefault(path := folder or ".", set()).add(name)
        self.forget()

    def stat(self, path: str, follow: bool = True) -> Stat | None:
        if path not in self.restored:
            stat = super().stat(path, follow)
            return Stat(path, S_IFDIR, 0, 0, 0, 0) if stat is None and path in self.children else stat
        if (stat := self.restored[path]) and stat.link and follow:
            beyond = posixpath.normpath(posixpath.join(posixpath.dirname(path), stat.link))
            if target := self.stat(beyond, follow=False):
                return target._replace(link=stat.link)
        return stat

    def names(self, folder: str) -> Sequence[str] | None:
        if folder not in self.children:
            return super().names(folder)
        names = self.children[folder].union(super().names(folder) or ())
        return sorted(
            name for name in names if self.restored.get(posixpath.normpath(f"{folder}/{name}"), True)
        )

    def digest(self, stat: Stat) -> bytes:
        return (
            self.contents[stat.path]
            if stat.path in self.contents and S_ISREG(stat.mode)
            else super().digest(stat)
        )


class FileOverlay(Disk):
    """The disk, less what earlier tasks have yet to write, and with the outputs that will be restored."""

    tree: RestoredTree
    needs: "PredictedNeeds"

    def __init__(self, program: Program, store: Store, outcomes: Outcomes) -> None:
        super().__init__(program, store, outcomes, None, store.notice)
        self.tree = RestoredTree(program.root, store)  # `outputs` goes on looking at the real files.
        self.needs = PredictedNeeds(program, outcomes, NO_RUN, self.outputs.digest)
        self._writers: PathIndex[int] = PathIndex()
        self._has_uncached_pending = False

    def will_run(self, manifest: Manifest, spec: TaskSpec) -> None:
        self.needs.pending.add(manifest.task)
        self._has_uncached_pending |= not spec.cacheable
        for patterns in (manifest.files.outputs, manifest.files.edits):
            self._writers.add(patterns, manifest.task)

    def will_restore(self, manifest: Manifest, result: Result) -> None:
        self.needs.restored.add(manifest.task)
        changed = (path for path, _ in self.drift(manifest, result)[0] if not path.endswith("/"))
        self.tree.lay_over(map(Item._make, result.outputs), changed)

    def listing(self, inputs: Sequence[str], outputs: Sequence[str]) -> Listing:
        """A glob or folder is matched on the disk itself, so restored files have to be added."""
        tree, listing = self.tree, super().listing(inputs, outputs)
        folders = [paths.folder_of(pattern) or "." for pattern in inputs if not pattern.startswith("!")]
        if not (
            pending := [folder for folder in folders if folder in tree.children or folder in tree.restored]
        ):
            return listing
        digests = dict(listing.digests)
        for path in pending:
            pending += (posixpath.normpath(f"{path}/{name}") for name in tree.children.get(path, ()))
            stat = tree.stat(path)
            digests.pop(path, None)
            is_input = paths.matches(inputs, path) and not paths.matches(outputs, path)
            if stat and is_input and not (S_ISDIR(stat.mode) and tree.names(path)):
                digests[path] = tree.state(stat)
        return listing.with_digests(digests)

    def _observed_changes(self, manifest: Manifest, result: Result) -> list[Reason]:
        if not self.needs.pending:
            return super()._observed_changes(manifest, result)
        changes, observed = self._differing(manifest, result), self.observed(result)
        writers = {path: self._writer(path) for path in self.dependencies.files(observed)}
        for path in (*self.dependencies.folders(observed), *(each.path for each in changes if each.path)):
            if writers.get(path) is None:
                writers[path] = self._writer_within(path, manifest.task)
        certain = (each for each in changes if writers.get(each.path or "") is None)
        return [
            *map(self._reason, certain),
            *(awaiting(self.needs.shown(writer)) for writer in set(writers.values()) if writer is not None),
        ]

    def _reason(self, change: Change) -> Reason:
        """A task that always runs need not declare its files, and often makes those that its clean-up removed."""
        if self._has_uncached_pending and change.path and self.tree.stat(change.path) is None:
            return Reason(Why.AWAITS, f"whether an earlier task makes {change.subject} again")
        return Reason(Why.CHANGED, change.subject, change.how)

    def _writer(self, path: str) -> int | None:
        """A task that has yet to write the path."""
        found = self._writers.overlapping(paths.escape(path)) if path[0] != "/" else ()
        return next((each.owners[0] for each, overlap in found if overlap is Overlap.WHOLE), None)

    def _writer_within(self, folder: str, task: int) -> int | None:
        """One that has yet to write in the folder, and that the task waits for."""
        found = self._writers.overlapping(paths.escape(folder)) if folder[0] != "/" else ()
        writers = (owner for each, _ in found for owner in each.owners)
        return next((writer for writer in writers if self.dependencies.waits_for(task, writer)), None)


class Writes(NamedTuple):
    """What a predecessor, or all those behind a gate, have yet to do."""

    writer: int | None  # One that will or may run, and write files.
    patterns: Sequence[str] = ()


class PredictedNeeds(Needs):
    def __init__(
        self, program: Program, outcomes: Outcomes, run: int, digest_outputs: Callable[[Files], bytes]
    ) -> None:
        super().__init__(program, outcomes, run, digest_outputs)
        self.pending: set[int] = set()  # They will or may run.
        self.restored: set[int] = set()
        self.unexpanded: set[int] = set()  # Families that may get other instances than those assumed.
        self._behind_gates: dict[int, Writes | None] = {}

    def changes(self, task: int) -> list[Writes]:
        """One for each predecessor that has yet to run or be restored."""
        if not (self.pending or self.restored):
            return []
        return [
            change for earlier in self._program.graph.waits_for[task] if (change := self._change(earlier))
        ]

    def note_gate(self, gate: int) -> None:
        """Sums up what is behind it, once, however many tasks follow."""
        changes = self.changes(gate)
        writer = next((change.writer for change in changes if change.writer is not None), None)
        patterns = [pattern for change in changes for pattern in change.patterns]
        summary = Writes(writer, patterns if len(patterns) <= _MOST_PATTERNS else _ANYWHERE)
        self._behind_gates[gate] = summary if changes else None

    def _change(self, task: int) -> Writes | None:
        if task in self.unexpanded:
            return Writes(task, _ANYWHERE)
        if task in self._behind_gates:
            return self._behind_gates[task]
        if task not in self.pending:
            return Writes(None) if task in self.restored else None
        spec = self._program.specs[task]
        written = (*spec.files.outputs, *spec.files.writes) if spec and spec.files else ()
        patterns = [pattern for pattern in written if not pattern.startswith("!")]
        return Writes(task if patterns else None, patterns)

    def _own_digest(self, need: int, used: bool) -> NeedDigest:
        if need in self.pending:
            # A value that has yet to come matters only to a task that reads it, which `_Values` finds out.
            is_open = self.outcomes.graph.traits(need).branches if used else need in self.undecided
            if is_open or need in self.unexpanded:
                return awaiting(self.shown(need))
        return super()._own_digest(need, used)

    def _made(self, task: int) -> NeedDigest:
        if task in self.pending:
            spec = self._program.specs[task]
            if task in self.unexpanded or (spec and spec.files and spec.files.outputs and not spec.ready):
                return awaiting(self.shown(task))
        return super()._made(task)


class PredictedManifests(Manifests):
    """Takes the key from a manifest that hangs on a task that has yet to run."""

    _needs: PredictedNeeds

    def of(self, task: int, spec: TaskSpec) -> Manifest:
        self._missed: set[int] = set()
        manifest = super().of(task, spec)
        if not (spec.cacheable or manifest.key):
            return manifest
        if self._missed:  # The value may be in any variable, or in the folder.
            texts = [label for label, data in manifest.definition.items() if isinstance(data, str | None)]
            manifest = manifest._replace(unknown={*manifest.unknown, *texts})
        changes = self._needs.changes(task) if manifest.inputs else ()
        if waits := [awaiting(self._needs.shown(each.writer)) for each in changes if each.writer is not None]:
            obstacles = list(dict.fromkeys([*manifest.obstacles, *waits]))
            unsettled = [pattern for change in changes for pattern in change.patterns]
            return manifest._replace(key=None, obstacles=obstacles, unsettled=unsettled)
        return manifest

    def _command(self, task: int, spec: TaskSpec, needs: dict[int, NeedDigest]) -> Command:
        values = _Values(self._values, self._program, self._needs, self._missed)
        command = spec.command(self._program.graph.names[task], values)
        for need in self._missed:
            if not isinstance(needs.get(need), Reason):
                needs[need] = awaiting(self._needs.shown(need))
        return command


class _Values(Mapping[str, Any]):
    """Gives empty text for a value that has yet to come or is pickled, and notes that it was asked for."""

    def __init__(
        self, known: Mapping[str, Any], program: Program, needs: PredictedNeeds, missed: set[int]
    ) -> None:
        self._known, self._program, self._needs, self._missed = known, program, needs, missed

    def __getitem__(self, name: str) -> Any:
        task = self._program.graph.index[name]
        spec = self._program.specs[task] if task in self._needs.restored else None
        # A glob of outputs matches otherwise once they are restored.
        is_unlisted = spec and spec.files and not all(map(paths.is_plain, spec.files.outputs))
        if (name in self._known and not is_unlisted) or self._needs.outcomes.states[task] >= FAILED:
            return self._known[name]
        self._missed.add(task)
        return ""

    def __iter__(self) -> Iterator[str]:
        return iter(self._known)

    def __len__(self) -> int:
        return len(self._known)
