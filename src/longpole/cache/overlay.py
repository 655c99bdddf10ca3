"""For a prediction: files, needs and values as earlier tasks will have left them when a task is checked."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from stat import S_ISDIR, S_ISLNK
from typing import Any, Final, NamedTuple

from longpole.cache.disk import Disk
from longpole.cache.manifests import Manifests
from longpole.cache.needs import NeedDigest, Needs
from longpole.core.decision import Outcomes
from longpole.core.states import FAILED
from longpole.files import paths
from longpole.files.tree import Listing, state_of
from longpole.model.manifest import Manifest
from longpole.model.program import Program
from longpole.model.reasons import Reason, awaiting
from longpole.model.spec import Command, TaskSpec
from longpole.store.results import Result
from longpole.store.state import Store

_NO_RUN: Final = -1  # Its executions equal none that were recorded.
_ANYWHERE: Final = ("**",)
_MOST_PATTERNS: Final = 100  # Matching each input against more would make a wide graph quadratic.


class FileOverlay(Disk):
    """The disk, with the outputs that will be restored laid over it."""

    def __init__(self, root: str, store: Store) -> None:
        super().__init__(root, store, None, store.notice)
        self._restored: dict[str, bytes | None] = {}  # None for one that a restore takes away.
        self._folders: set[str] = set()

    def will_restore(self, manifest: Manifest, result: Result) -> None:
        self._restored.update((path, None) for path, _ in self.drift(manifest, result)[0])
        for path, mode, _, content, *_ in result.outputs:
            if S_ISDIR(mode) or S_ISLNK(mode):
                self._restored.pop(path, None)
            else:
                self._restored[path] = state_of(mode, content)
            while (path := posixpath.dirname(path)) not in self._folders:
                self._folders.add(path)

    def listing(self, inputs: Sequence[str], outputs: Sequence[str]) -> Listing:
        listing, restored = super().listing(inputs, outputs), self._restored
        if not restored:
            return listing
        named = [paths.literal(pattern) for pattern in inputs if paths.is_plain(pattern)]
        are_files = len(named) == len(inputs) and self._folders.isdisjoint(named) and "." not in named
        laid_over = {
            path: restored[path]
            for path in (named if are_files else restored)
            if path in restored and paths.matches(inputs, path) and not paths.matches(outputs, path)
        }
        # A folder that is empty now will not be.
        kept = {path: digest for path, digest in listing.digests.items() if path not in self._folders}
        return listing.with_digests({path: digest for path, digest in (kept | laid_over).items() if digest})


class Change(NamedTuple):
    """What a predecessor, or all those behind a gate, have yet to do."""

    writer: int | None  # One that will or may run, and write files.
    patterns: Sequence[str] = ()


class PredictedNeeds(Needs):
    def __init__(self, program: Program, outcomes: Outcomes, disk: Disk) -> None:
        super().__init__(program, outcomes, _NO_RUN, disk.outputs.digest)
        self.pending: set[int] = set()  # They will or may run.
        self.restored: set[int] = set()
        self.unexpanded: set[int] = set()  # Families that may get other instances than those assumed.
        self._behind_gates: dict[int, Change | None] = {}

    def changes(self, task: int) -> list[Change]:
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
        summary = Change(writer, patterns if len(patterns) <= _MOST_PATTERNS else _ANYWHERE)
        self._behind_gates[gate] = summary if changes else None

    def _change(self, task: int) -> Change | None:
        if task in self.unexpanded:
            return Change(task, _ANYWHERE)
        if task in self._behind_gates:
            return self._behind_gates[task]
        if task not in self.pending:
            return Change(None) if task in self.restored else None
        spec = self._program.specs[task]
        written = (*spec.files.outputs, *spec.files.writes) if spec and spec.files else ()
        patterns = [pattern for pattern in written if not pattern.startswith("!")]
        return Change(task if patterns else None, patterns)

    def _own_digest(self, need: int, used: bool) -> NeedDigest:
        if need in self.pending:
            spec = self._program.specs[need]
            # A value that has yet to come matters only to a task that reads it, which `_Values` finds out.
            is_open = self.outcomes.graph.traits(need).branches if used else need in self.undecided
            if is_open or need in self.unexpanded or (spec and spec.files and spec.files.outputs):
                return awaiting(self.shown(need))
        return super()._own_digest(need, used)


class PredictedManifests(Manifests):
    """Takes the key from a manifest that hangs on a task that has yet to run."""

    _needs: PredictedNeeds

    def of(self, task: int, spec: TaskSpec) -> Manifest:
        self._missed: set[int] = set()
        manifest = super().of(task, spec)
        if not spec.cacheable:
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
