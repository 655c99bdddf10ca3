"""The one decision on whether a task runs. It is pure: it only asks `Evidence`, and changes nothing.

A run, a resumed run and a prediction all come here. Resuming adds a candidate, and a prediction passes evidence
of the files as they will be.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from typing import Final, NamedTuple, Protocol

from longpole.files import paths
from longpole.model.manifest import Manifest
from longpole.model.reasons import Reason, Why, differences, shortened
from longpole.store.results import Flag, Result

_UP_TO_DATE: Final = (Reason(Why.UP_TO_DATE),)


class Action(Enum):
    RUN = "run"
    SET_UP = "set up"  # It runs, but only for the sake of unfinished dependents.
    UNKNOWN = "unknown"  # Only in a prediction: it depends on a task that has yet to run.
    RESTORE = "restore"
    REUSE = "reuse"
    FAIL = "fail"  # It was an allowed failure in the resumed run, and stays one.


HITS: Final = (Action.REUSE, Action.RESTORE, Action.FAIL)


class Decision(NamedTuple):
    action: Action
    reasons: Sequence[Reason]
    # The one to reuse. If the task runs, one that fits in all but its outputs.
    result: Result | None = None


# The cache offers results. A resumed run offers the decision that it would make if no file had changed.
Candidate = Result | Decision


class Evidence(Protocol):
    """What the decision may ask about files."""

    def changes(self, manifest: Manifest, result: Result) -> Sequence[Reason]:
        """What differs now among the things that the result depends on and its task does not declare."""

    def drift(self, manifest: Manifest, result: Result) -> tuple[Sequence[tuple[str, str]], str | None]:
        """Each output that differs from the result's, and how; and why they cannot be restored, if so."""

    def has_dependents(self, manifest: Manifest) -> bool: ...

    def size(self, path: str) -> int | None:
        """None if there is nothing at the path."""

    def listed(self, inputs: Sequence[str], outputs: Sequence[str]) -> Mapping[str, bytes]:
        """The digests of the files that the patterns name."""

    def recorded(self, id: bytes) -> Mapping[str, bytes] | None:
        """A set of digests that a result refers to. None if it is lost."""


def decide(manifest: Manifest, candidates: Iterable[Candidate], files: Evidence) -> Decision:
    """Takes the first candidate that fits. Later ones are not asked for, so they may be dear to find."""
    miss: Decision | None = None
    nearest: Result | None = None
    for candidate in candidates:
        if isinstance(candidate, Decision):
            if miss and miss.result:  # The cache knows that the outputs are wrong.
                break
            decision = _weigh_resumed(manifest, candidate, files)
            if decision.action is not Action.RUN or not (miss or nearest):
                return decision
        elif manifest.key and candidate.key == manifest.key:
            if candidate.flags & Flag.FAILED:
                return Decision(Action.RUN, [Reason(Why.FORCE_FAILED)], candidate)
            decision = _weigh_cached(manifest, candidate, files)
            if decision.action is not Action.RUN:
                return decision
            miss = decision if miss is None or decision.result else miss
        elif nearest is None:
            nearest = candidate
    if miss:
        return miss
    if certain := [reason for reason in manifest.obstacles if reason.kind is not Why.AWAITS]:
        return Decision(Action.RUN, shortened(certain))
    if nearest is None:
        return Decision(Action.RUN, [Reason(Why.NEVER_RAN)])
    changes = [*_changes(manifest, nearest, files), *files.changes(manifest, nearest), *manifest.obstacles]
    if not manifest.obstacles:  # Its key is known, and nothing lies under it.
        changes = [reason for reason in changes if reason.kind is not Why.AWAITS]
    reasons = shortened(dict.fromkeys(changes)) or [Reason(Why.NEVER_RAN)]
    return Decision(Action.UNKNOWN if manifest.obstacles else Action.RUN, reasons)


def _weigh_cached(manifest: Manifest, result: Result, files: Evidence) -> Decision:
    if changes := files.changes(manifest, result):
        return _missed(changes)
    # With no outputs, they are what the task is for.
    if result.flags & Flag.LEFT_PROCESSES and (files.has_dependents(manifest) or not result.outputs):
        return Decision(Action.RUN, [Reason(Why.LEFT_PROCESSES)])
    if result.value is None and manifest.command and manifest.command.captured:
        return Decision(Action.RUN, [Reason(Why.NOT_CAPTURED)])
    drifted, loss = files.drift(manifest, result)
    if not drifted:
        return Decision(Action.REUSE, _UP_TO_DATE, result)
    changes = shortened(Reason(Why.OUTPUT, *change) for change in drifted)
    if loss:
        return Decision(Action.RUN, [*changes, Reason(Why.NOT_RESTORABLE, loss)], result)
    return Decision(Action.RESTORE, [Reason(Why.RESTORED), *changes], result)


def _weigh_resumed(manifest: Manifest, offer: Decision, files: Evidence) -> Decision:
    """Outputs need only be there, so that one which a person mended by hand is kept."""
    if (result := offer.result) is None:
        return offer
    reasons = [*_input_changes(manifest, result, files), *files.changes(manifest, result)]
    for inputs, outputs, id in result.inner:
        changes = differences(files.recorded(id) or {}, files.listed(inputs, outputs))
        reasons += [Reason(Why.INPUT, *change) for change in changes]
    for path, _, size, *_ in result.outputs:
        if (size_now := files.size(path)) is None:
            reasons.append(Reason(Why.OUTPUT, path, "is gone"))
        elif size and not size_now:  # As after a power cut, if the file had not reached the disk.
            reasons.append(Reason(Why.OUTPUT, path, "is empty"))
    is_read = manifest.command and manifest.command.captured and not result.flags & Flag.FAILED
    if is_read and result.value is None and not reasons:
        reasons.append(Reason(Why.NOT_CAPTURED))
    return _missed(reasons) if reasons else offer


def _missed(reasons: Sequence[Reason]) -> Decision:
    certain = [reason for reason in reasons if reason.kind is not Why.AWAITS]
    return Decision(Action.RUN if certain else Action.UNKNOWN, shortened(certain or dict.fromkeys(reasons)))


def _changes(manifest: Manifest, result: Result, files: Evidence) -> Iterator[Reason]:
    """How the task differs from the one that gave this result."""
    for label, how in differences(result.parts or {}, manifest.parts()):
        if label not in manifest.unknown:
            yield Reason(Why.CHANGED, label, how)
    yield from _input_changes(manifest, result, files)


def _input_changes(manifest: Manifest, result: Result, files: Evidence) -> Iterator[Reason]:
    if list(result.inputs) == [listing.digest for listing in manifest.inputs]:
        return
    recorded = [files.recorded(id) for id in result.inputs]
    if None in recorded:
        yield Reason(Why.CHANGED, "its inputs", "changed")
        return
    before = {path: digest for digests in recorded for path, digest in (digests or {}).items()}
    for path, how in differences(before, manifest.input_digests()):
        if not paths.matches(manifest.unsettled, path):
            yield Reason(Why.SCRIPT if path in manifest.scripts else Why.INPUT, path, how)
