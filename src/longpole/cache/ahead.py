"""When looking ahead: what earlier tasks will have done to files and values by the time a task is checked."""

import posixpath
from collections.abc import Container, Iterator, Mapping, Sequence
from stat import S_ISREG
from typing import Any, Final, NamedTuple

from longpole.cache.findings import Finding
from longpole.cache.ledger import Ledger
from longpole.core.states import FAILED
from longpole.files import paths
from longpole.model.program import Files, Program

_ANYWHERE: Final = ("**",)
_MOST_PATTERNS: Final = 100  # Matching each input against more would make a wide graph quadratic.


class Change(NamedTuple):
    """What a predecessor, or all those behind a gate, have yet to do."""

    writer: int | None  # One that will or may run, and write files.
    patterns: Sequence[str] = ()


class Ahead:
    def __init__(self, program: Program, ledger: Ledger, values: Mapping[str, Any]) -> None:
        self._values = values
        self._program = program
        self._ledger = ledger
        self._restored_files: dict[str, bytes | None] = {}  # None for one that a restore takes away.
        self._restored_folders: set[str] = set()
        self._unlisted: set[int] = set()  # Their outputs are globs, which match otherwise once restored.
        self._behind_gates: dict[int, Change | None] = {}

    def values(self) -> "ValuesSoFar":
        return ValuesSoFar(self._values, self._ledger, self._unlisted)

    def will_restore(self, task: int, finding: Finding) -> None:
        job = self._program.jobs[task]
        if job and job.files and not all(map(paths.is_plain, job.files.outputs)):
            self._unlisted.add(task)
        self._restored_files.update((item[0], None) for item in finding.present if S_ISREG(item[1]))
        for path, mode, _, digest in finding.outputs:
            if S_ISREG(mode):
                self._restored_files[path] = digest
            while (path := posixpath.dirname(path)) not in self._restored_folders:
                self._restored_folders.add(path)

    def restore_into(self, inputs: dict[str, bytes], files: Files) -> None:
        """Changes the digests of a task's inputs to what they will be."""
        restored, patterns = self._restored_files, files.inputs or ()
        if not restored:
            return
        named = [paths.literal(pattern) for pattern in patterns if paths.is_plain(pattern)]
        are_files = len(named) == len(patterns) and self._restored_folders.isdisjoint(named)
        for path in named if are_files and "." not in named else restored:
            if path in restored and paths.matches(patterns, path) and not paths.matches(files.outputs, path):
                if (digest := restored[path]) is None:
                    inputs.pop(path, None)
                else:
                    inputs[path] = digest

    def changes(self, task: int) -> list[Change]:
        """One for each predecessor that has yet to run or be restored."""
        if not (self._ledger.pending or self._ledger.restored):
            return []
        return [change for earlier in self._program.graph.waits_for[task] if (change := self._of(earlier))]

    def note_gate(self, gate: int) -> None:
        """Sums up what is behind it, once, however many tasks follow."""
        changes = self.changes(gate)
        writer = next((change.writer for change in changes if change.writer is not None), None)
        patterns = [pattern for change in changes for pattern in change.patterns]
        summary = Change(writer, patterns if len(patterns) <= _MOST_PATTERNS else _ANYWHERE)
        self._behind_gates[gate] = summary if changes else None

    def _of(self, task: int) -> Change | None:
        ledger = self._ledger
        if task in ledger.guessed:
            return Change(task, _ANYWHERE)
        if task in self._behind_gates:
            return self._behind_gates[task]
        if task not in ledger.pending:
            return Change(None) if task in ledger.restored else None
        job = self._program.jobs[task]
        written = (*job.files.outputs, *job.files.writes) if job and job.files else ()
        patterns = [pattern for pattern in written if not pattern.startswith("!")]
        return Change(task if patterns else None, patterns)


class ValuesSoFar(Mapping[str, Any]):
    """Gives empty text for a value that has yet to come or is pickled, and notes that it was asked for."""

    def __init__(self, known: Mapping[str, Any], ledger: Ledger, unlisted: Container[int]) -> None:
        self._unlisted = unlisted
        self.missed: set[int] = set()
        self._known = known
        self._outcomes = ledger.outcomes

    def __getitem__(self, name: str) -> Any:
        task = self._outcomes.graph.index[name]
        is_known = name in self._known and task not in self._unlisted
        if is_known or self._outcomes.states[task] >= FAILED:
            return self._known[name]
        self.missed.add(task)
        return ""

    def __iter__(self) -> Iterator[str]:
        return iter(self._known)

    def __len__(self) -> int:
        return len(self._known)
