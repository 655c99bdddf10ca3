"""Whether the run that is being resumed has a task's result, and if not, why."""

import os
import threading
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from longpole.cache.findings import (
    ALLOWED_FAILURE,
    FAIL,
    LEFT_PROCESSES,
    REUSE,
    RUN,
    SET_UP,
    UNKNOWN,
    Finding,
    Footprint,
    NoKey,
    input_changes,
    shortened,
)
from longpole.cache.subjects import Subjects
from longpole.cache.values import NOTHING
from longpole.core.states import SUCCEEDED
from longpole.core.topology import reachable
from longpole.core.traits import Kind
from longpole.files import paths
from longpole.files.path_index import PathIndex
from longpole.model.program import Job
from longpole.store.facts import ALIASES, ENDED, VOID, Ended
from longpole.store.journal import Journal, Run


class Result(NamedTuple):
    """A task that ended live, as the journal holds it."""

    name: str
    identity: bytes
    follows: Sequence[int]  # The tokens of its needs.
    token: int
    value: Any  # As `values` stores it, or text that says why it could not be stored.
    branch: str | None = None
    flags: int = 0
    inputs: dict[str, bytes] | None = None
    outputs: Sequence[tuple[str, bool]] = ()  # Each path, and whether it is a file that was not empty.
    # A call that returned tasks is reused whole, so it answers for their files.
    inner: Sequence[Footprint] = ()


class Past:
    """The results of a run and of those that it continues."""

    def __init__(self, journal: Journal, run: Run) -> None:
        self.run = run
        self.by_name: dict[str, list[Result]] = {}
        self.by_identity: dict[object, list[Result]] = {}
        self.ended_at: dict[str, int] = {}
        self.aliases: dict[str, str] = {}
        self.left_processes = False
        for position, fact in enumerate(journal.lineage(run)):
            if fact[0] == VOID:
                self.by_name.pop(fact[1], None)
            elif fact[0] == ALIASES:
                self.aliases = fact[1]
            elif fact[0] == ENDED and (ended := Ended(*fact)).state == "succeeded":
                self.ended_at[ended.name] = position
            if fact[0] == ENDED and fact[-1]:
                result = Result(*fact[-1])
                others = [other for other in self.by_name.get(result.name, ()) if other.token != result.token]
                self.by_name[result.name] = [result, *others]
                self.left_processes |= bool(result.flags & LEFT_PROCESSES)
        for results in self.by_name.values():
            for result in results:
                self.by_identity.setdefault((result.identity, *result.follows), []).append(result)


class ResumeCheck:
    def __init__(self, subjects: Subjects, past: Past) -> None:
        self.past = past
        # The tasks that have no descendant left to run. None while that is being worked out.
        self.finished_with: Collection[str] | None = None
        self._subjects = subjects
        self._takers: dict[int, int] = {}  # Equal calls each get a result of their own.
        self._spare: dict[object, list[Result]] = {}
        self._steps: list[int] = []  # Of a pipeline file: each may add tasks, or give itself more needs.
        self._cleanups: dict[int, int] = {}
        self._remade: PathIndex[str] = PathIndex()
        self._remade_lock = threading.Lock()
        self.grew(range(len(subjects.program.graph.names)))

    def grew(self, added: range) -> None:
        rules = self._subjects.program.graph.rules
        for task in added:
            if (rule := rules.get(task)) is None:
                continue
            if rule.undoes is not None:
                self._cleanups[rule.undoes] = task
            elif rule.traits.kind is Kind.STEP and self._subjects.by_name:
                self._steps.append(task)

    def remakes(self, name: str, job: Job) -> None:
        """The task runs or is restored, which undoes what later tasks did to its outputs. For any thread."""
        if job.files and job.files.outputs:
            with self._remade_lock:
                self._remade.add(job.files.outputs, name)

    @property
    def has_set_ups(self) -> bool:
        """Those of a fan-out that has yet to happen show only in the past."""
        had_cleanups = any(name.endswith(":cleanup") for name in self.past.ended_at)
        return bool(self._cleanups) or had_cleanups or self.past.left_processes

    def check(self, task: int, name: str, job: Job, *, quick: bool) -> Finding:
        subjects = self._subjects
        try:
            identity = subjects.identity(task, name, job)
        except NoKey as error:
            return Finding(RUN, [f"it cannot be recognised: {error}"])
        result = self._match(task, name, (identity, *subjects.tokens(task)))
        if result is None:
            return self._unmatched(task, name, identity)
        finding = Finding(RUN, ())
        values = subjects.ahead.values() if subjects.ahead else subjects.values
        command = job.command(name, values) if job.executor == "command" else None
        subjects.list_inputs(finding, job, command, quick)
        subjects.read_inputs(finding, job, quick)
        if reasons := shortened(self._obstacles(job, finding, result)):
            finding.reasons = reasons
        elif isinstance(result.value, str):
            finding.damage = f"its value could not be stored ({result.value})"
            finding.reasons = [finding.damage]
        elif command and command.captured and result.value == NOTHING and not result.flags & ALLOWED_FAILURE:
            finding.reasons = ["its value is used now, and was not captured before"]
        else:
            finding.token, finding.value, finding.branch = result.token, result.value, result.branch
            finding.inner, finding.failed = result.inner, bool(result.flags & ALLOWED_FAILURE)
            finding.action, reason = self._action(task, result, bool(command and not command.captured))
            finding.reasons = [reason]
        return finding

    def _match(self, task: int, name: str, key: object) -> Result | None:
        """The task's own result, or in Python one whose own task has gone or has become something else."""
        if key not in self.past.by_identity:
            return None
        for result in self.past.by_name.get(name, ()):
            if (result.identity, *result.follows) == key and self._takers.setdefault(
                result.token, task
            ) == task:
                return result
        if key not in self._spare:
            self._spare[key] = self.past.by_identity[key][::-1]
        spare = self._spare[key]
        while spare:
            result = spare[-1]
            if not self._is_spoken_for(result) and self._takers.setdefault(result.token, task) == task:
                return result
            spare.pop()
        return None

    def _is_spoken_for(self, result: Result) -> bool:
        subjects, graph = self._subjects, self._subjects.program.graph
        if (owner := graph.index.get(result.name)) is None or (job := subjects.program.jobs[owner]) is None:
            return False
        try:
            if subjects.identity(owner, result.name, job) != result.identity:
                return False
        except NoKey:
            return False
        # What an owner follows is known only once its needs have ended. Until then, they are not this task's.
        states = subjects.ledger.outcomes.states
        is_decided = all(states[need] >= SUCCEEDED for need in subjects.ledger.followed(owner))
        return is_decided and subjects.tokens(owner) == list(result.follows)

    def _unmatched(self, task: int, name: str, identity: object) -> Finding:
        earlier = self.past.by_name.get(name, ())
        if not earlier:
            return Finding(RUN, ["it did not finish in the run that is resumed"])
        alike = [result for result in earlier if result.identity == identity]
        if not alike:
            return Finding(RUN, ["its definition changed"])
        subjects, ledger, before = self._subjects, self._subjects.ledger, set(alike[0].follows)
        again = [need for need in ledger.followed(task) if ledger.token(need) not in before]
        names = [subjects.shown_name(need) for need in again]
        if again and ledger.undecided.issuperset(again):
            return Finding(UNKNOWN, shortened(f"it depends on whether '{need}' runs again" for need in names))
        return Finding(RUN, shortened(f"need '{need}' runs again" for need in names) or ["its needs changed"])

    def _obstacles(self, job: Job, finding: Finding, result: Result) -> Iterator[str]:
        subjects = self._subjects
        yield from input_changes(result.inputs or {}, finding.inputs, finding.scripts)
        marks = list(result.outputs)
        for inputs, outputs, digests, inner_marks in result.inner:
            yield from input_changes(digests, subjects.contents(subjects.files.inputs(inputs, outputs)), ())
            marks += inner_marks
        for path, had_bytes in marks:
            try:
                # After a power cut, a file that had not reached the disk is there but empty.
                if not os.lstat(subjects.digests.full_path(path)).st_size and had_bytes:
                    yield f"output '{path}' is empty"
            except OSError:
                yield f"output '{path}' is gone"
        if job.files and job.files.edits:
            with self._remade_lock:
                found = [self._remade.overlapping(*pattern) for pattern in paths.includes(job.files.edits)]
            for maker in dict.fromkeys(name for each in found for entry, _ in each for name in entry.owners):
                yield f"the outputs of '{maker}' are made afresh, without its edits"

    def _action(self, task: int, result: Result, unread: bool) -> tuple[int, str]:
        graph, ended_at = self._subjects.program.graph, self.past.ended_at
        cleanup = self._cleanups.get(task)
        if cleanup is not None or result.flags & LEFT_PROCESSES:
            if self.finished_with is not None and graph.names[task] not in self.finished_with:
                return SET_UP, "unfinished tasks need what it sets up"
            if cleanup is not None and ended_at.get(graph.names[cleanup], -1) < ended_at.get(result.name, 0):
                return SET_UP, "its clean-up did not finish"
        if result.flags & ALLOWED_FAILURE:
            action = REUSE if unread and not self._failure_shows(task) else FAIL
            return action, "it failed in the run that is resumed, which is allowed"
        return REUSE, "it finished in the run that is resumed"

    def _failure_shows(self, task: int) -> bool:
        """Whether some task would be decided otherwise if this one counted as cached rather than failed."""
        graph = self._subjects.program.graph
        # A gate stands for the task, as its family.
        names_for_it = reachable([task], lambda earlier: graph.hidden.intersection(graph.dependents[earlier]))
        rules = (graph.rule(later) for earlier in names_for_it for later in graph.dependents[earlier])
        return self._may_grow() or any(
            not (names_for_it.isdisjoint(rule.handles) and names_for_it.isdisjoint(rule.requires))
            for rule in rules
        )

    def _may_grow(self) -> bool:
        graph, states = self._subjects.program.graph, self._subjects.ledger.outcomes.states
        return any(states[step] < SUCCEEDED and graph.traits(step).kind is Kind.STEP for step in self._steps)
