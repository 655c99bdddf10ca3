"""Whether the cache has a task's result, and if not, what changed.

Most checks end at a *glance*: one digest of the definition, the needs and the timestamps of every input and
output, compared with the one noted when the task last ended. Only when that differs are contents looked at.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Final

from longpole.cache.findings import (
    RESTORE,
    REUSE,
    RUN,
    UNKNOWN,
    Finding,
    NoKey,
    differences,
    input_changes,
    shortened,
)
from longpole.cache.ledger import Stamp, Unstamped, awaiting
from longpole.cache.protocol import TooSlow
from longpole.cache.subjects import Subjects
from longpole.cache.values import NOTHING
from longpole.core.ids import Role
from longpole.files import paths
from longpole.files.packing import digest_of
from longpole.model.program import Command, Job
from longpole.store.cache import Cache, Details, Entry
from longpole.store.database import Statement

if TYPE_CHECKING:
    from longpole.cache.ahead import Change

_UP_TO_DATE: Final = ("it is up to date",)
_NEVER_RAN: Final = ("the cache has no earlier result of it",)


class CacheCheck:
    def __init__(self, subjects: Subjects, cache: Cache) -> None:
        self._subjects = subjects
        self._cache = cache
        self._was_empty = cache.is_empty()

    def check(self, task: int, name: str, job: Job, *, quick: bool, look_up: bool = True) -> Finding:
        """Without `look_up`, it only works out the key."""
        subjects, finding = self._subjects, Finding(RUN, _NEVER_RAN)
        command = None
        if job.executor == "command":
            command, stamps = subjects.command(task, name, job, quick)
            traits = subjects.program.graph.traits(task)
            finding.definition = subjects.commands.digest(name, command, job.files, traits, True)
        else:
            try:
                finding.parts, stamps = subjects.call_parts(task, name, job, quick)
            except NoKey as error:
                finding.reasons, finding.unkeyable = [f"it cannot be cached: {error}"], True
                return finding
            finding.definition = digest_of(sorted(finding.parts.items()))
        unstamped: Sequence[Unstamped] = ()
        if stamps:
            unstamped = [stamp for stamp in stamps.values() if isinstance(stamp, Unstamped)]
            if certain := [stamp.reason for stamp in unstamped if stamp.certain]:
                finding.reasons = shortened(iter(certain))
                return finding
            finding.needs = sorted([stamp for stamp in stamps.values() if isinstance(stamp, bytes)])
        is_settled = not (unstamped or (subjects.ahead and subjects.ahead.changes(task)))
        glance = self._cache.glance(name) if look_up and is_settled else None
        # A glance covers the declared paths, so if it matches, they still need no matching.
        if glance and glance[6] and job.files and (named := subjects.files.named(job.files)):
            finding.input_stats, finding.output_stats = named
            if self._glance(finding, glance, command):
                return finding
        subjects.list_inputs(finding, job, command, quick)
        finding.output_stats = subjects.list_outputs(job, quick) if look_up else ()
        if glance and self._glance(finding, glance, command):
            return finding
        return self._examine(finding, task, name, job, command, stamps, quick, look_up)

    def noting(self, name: str, finding: Finding) -> Statement:
        """Notes what a task that is up to date is keyed on. A file too fresh to trust spoils the glance."""
        trusted = not self._subjects.files.bytes_to_read((*finding.input_stats, *finding.output_stats))
        glance = (
            _look(finding) if trusted else None,
            finding.key,
            finding.token,
            finding.outputs_digest,
            finding.value_digest,
            finding.value == NOTHING,
            finding.names_its_files,
        )
        assert finding.key
        details = Details(dict(finding.parts), dict(finding.inputs), finding.has_older)
        return self._cache.noting(name, finding.key, glance, details)

    def _glance(self, finding: Finding, glance: Sequence[Any], command: Command | None) -> bool:
        if glance[0] != _look(finding):
            return False
        if not glance[5]:
            if (entry := self._cache.entry(glance[1])) is None:
                return False
            finding.value, finding.branch = entry.value, entry.branch
        elif command and command.captured:
            return False
        else:
            finding.value = NOTHING
        _, finding.key, finding.token, finding.outputs_digest, finding.value_digest, _, _ = glance
        finding.action, finding.reasons = REUSE, _UP_TO_DATE
        return True

    def _examine(
        self,
        finding: Finding,
        task: int,
        name: str,
        job: Job,
        command: Command | None,
        stamps: Mapping[int, Stamp],
        quick: bool,
        look_up: bool,
    ) -> Finding:
        subjects, graph = self._subjects, self._subjects.program.graph
        details = None if self._was_empty else self._cache.details(name)
        subjects.read_inputs(finding, job, quick)
        parts = subjects.commands.parts(command, job.files, graph.traits(task)) if command else finding.parts
        finding.parts = {
            **parts,
            **{self._label(need): stamp for need, stamp in stamps.items() if isinstance(stamp, bytes)},
        }
        if subjects.ahead and self._foresee(finding, subjects.ahead.changes(task), job, stamps, details):
            return finding
        finding.key = key_of(finding)
        finding.names_its_files = subjects.names_its_files(job, command)
        if details:
            finding.has_older = details.has_older or details[:2] != (finding.parts, finding.inputs)
        entry = self._cache.entry(finding.key) if look_up else None
        if entry and command and command.captured and entry.value == NOTHING:
            finding.reasons = ["its value is used now, and was not captured before"]
        elif entry:
            self._compare_outputs(finding, entry, quick)
        elif details:
            finding.reasons = shortened(_changes(details, finding)) or ["its entry was evicted or is damaged"]
        return finding

    def _compare_outputs(self, finding: Finding, entry: Entry, quick: bool) -> None:
        self._subjects.check_quick(finding.output_stats, quick)
        finding.present = self._subjects.files.items(finding.output_stats)
        finding.token, finding.value, finding.value_digest, finding.branch = entry[:4]
        finding.outputs_digest, finding.outputs = entry.outputs_digest, entry.outputs
        finding.examined = True
        if finding.present == list(entry.outputs):
            finding.action, finding.reasons = REUSE, _UP_TO_DATE
            return
        if quick:
            raise TooSlow
        from longpole.store.restore import first_lost, to_write

        wanted, present = ({item[0]: item for item in items} for items in (entry.outputs, finding.present))
        changes = shortened(f"output '{path}' {how}" for path, how in differences(wanted, present))
        if not entry.restorable:
            finding.reasons, finding.final = [*changes, "its outputs were not stored"], True
        elif lost := first_lost(to_write(finding.present, entry.outputs), self._cache.blobs):
            finding.damage = f"the stored copy of '{lost}' is missing or damaged"
            finding.reasons, finding.final = [*changes, finding.damage], True
        else:
            finding.action, finding.reasons = RESTORE, ["its outputs are restored from the cache", *changes]

    def _foresee(
        self,
        finding: Finding,
        earlier: Sequence["Change"],
        job: Job,
        stamps: Mapping[int, Stamp],
        details: Details | None,
    ) -> bool:
        """When looking ahead: whether the key hangs on tasks that have yet to run."""
        waits = {need: stamp.reason for need, stamp in stamps.items() if isinstance(stamp, Unstamped)}
        reasons = list(waits.values())
        unsettled: list[str] = []
        for writer, patterns in earlier:
            if writer is not None and ((job.files and job.files.inputs) or finding.scripts):
                unsettled += patterns
                reasons.append(awaiting(self._subjects.shown_name(writer)).reason)
        if not reasons:
            return False
        finding.foreseen = True
        if details:
            labels = {self._label(need) for need in waits}
            changes = [
                f"{label} {how}"
                for label, how in differences(details.parts, finding.parts)
                if label not in labels and not (waits and label.startswith(("variable", "its cwd")))
            ]
            changes += [
                f"input '{path}' {how}"
                for path, how in differences(details.inputs, finding.inputs)
                if not paths.matches(unsettled, path)
            ]
            if changes and not details.has_older:
                finding.reasons = shortened(iter(changes))
            else:
                finding.action, finding.reasons = UNKNOWN, shortened(iter(dict.fromkeys(changes + reasons)))
        return True

    def _label(self, need: int) -> str:
        name = self._subjects.shown_name(need)
        return (
            "a group of its needs"
            if self._subjects.program.graph.id_of(name).role is Role.GATE
            else f"need '{name}'"
        )


def key_of(finding: Finding) -> bytes:
    return digest_of((finding.definition, list(finding.needs), sorted(finding.inputs.items())))


def _look(finding: Finding) -> bytes:
    return digest_of((finding.definition, finding.needs, finding.input_stats, finding.output_stats))


def _changes(details: Details, finding: Finding) -> Iterator[str]:
    for label, how in differences(details.parts, finding.parts):
        yield f"{label} {how if label.startswith('need') or 'variable' in label else 'changed'}"
    yield from input_changes(details.inputs, finding.inputs, finding.scripts)
