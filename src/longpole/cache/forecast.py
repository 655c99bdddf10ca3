"""Walks a whole graph with the judge, to say what a run would do. It changes nothing and unpickles nothing."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from longpole.cache.ahead import Ahead
from longpole.cache.findings import FAIL, RESTORE, RUN, SET_UP, UNKNOWN, Finding
from longpole.cache.judge import IS_CLEANUP, Judge
from longpole.cache.resumed import Past
from longpole.cache.values import Unstorable, is_pickled, load_value
from longpole.core.decision import Outcomes
from longpole.core.errors import UsageError
from longpole.core.states import CACHED, FAILED, SKIPPED, SUCCEEDED, SkipReason
from longpole.core.traits import Kind, Rule
from longpole.model.program import Job, Program
from longpole.store.state import Store

_NO_RUN = -1  # Its tokens equal none that were recorded.


class Verdict(NamedTuple):
    will_run: bool | None  # None if it depends on what another task gives.
    reasons: list[str]
    skipped: bool = False  # It will not run because of a branch, rather than because it is reused.


class Forecast:
    """Tasks that run are assumed to succeed."""

    def __init__(
        self,
        program: Program,
        store: Store,
        *,
        force: bool,
        past: Past | None,
        finished_with: set[str] | None,
    ) -> None:
        graph = self._graph = program.graph
        self._program = program
        self._outcomes = Outcomes(graph, bytearray(len(graph.names)))
        self._values: dict[str, Any] = {}
        self._judge = Judge(program, store, self._outcomes, self._values, run=_NO_RUN, force=force, past=past)
        if self._judge.resumed:
            self._judge.resumed.finished_with = finished_with
        self._judge.subjects.prepare(range(len(graph.names) if past else 0))
        ledger = self._judge.ledger
        self._ahead = self._judge.subjects.ahead = Ahead(program, ledger, self._values)
        self._guesses = None
        if program.assumptions:
            from longpole.cache.guesses import Guesses

            self._guesses = Guesses(program, ledger, self._ahead, self._values)
        self._incomplete: set[int] = set()  # Instances whose family may get others.
        self._doubts: dict[int, str] = {}  # Why a task might be skipped.
        self.verdicts: dict[int, Verdict] = {}
        for task in graph.order:
            self.verdicts[task] = self._walk(task, graph.rules.get(task))
            if task in graph.hidden:
                self._ahead.note_gate(task)

    @property
    def has_set_ups(self) -> bool:
        return self._judge.resumed is not None and self._judge.resumed.has_set_ups

    def finished_with(self) -> set[str]:
        """The tasks that have no descendant left to run, clean-ups aside."""
        graph, busy = self._graph, set(self._incomplete)
        if busy:  # An instance that is not known yet may name any other.
            busy.update(task for task, name in enumerate(graph.names) if "@" in name)
        for task in reversed(graph.order):
            later = (other for other in graph.dependents[task] if graph.traits(other).undoes is None)
            if any(other in busy or self.verdicts[other].will_run is not False for other in later):
                busy.add(task)
        return {name for task, name in enumerate(graph.names) if task not in busy}

    def _walk(self, task: int, rule: Rule | None) -> Verdict:
        outcomes, ledger = self._outcomes, self._judge.ledger
        if rule and rule.undoes is not None:
            outcomes.states[task] = SUCCEEDED
            owner_runs = self.verdicts[rule.undoes].will_run
            return Verdict(owner_runs, ["its task does not run"] if owner_runs is False else [*IS_CLEANUP])
        guess = self._guesses.about(task) if self._guesses else None
        if guess and guess.has_unknown_siblings:
            self._incomplete.add(task)
        if doubt := self._doubt(task, rule):
            self._doubts[task] = doubt
        elif skip := self._skip(task, rule):
            outcomes.states[task], outcomes.reasons[task] = SKIPPED, skip
            taken = skip is SkipReason.BRANCH_NOT_TAKEN
            return Verdict(False, ["its branch is not taken" if taken else "what it needs is skipped"], True)
        outcomes.states[task] = SUCCEEDED
        job, kind = self._program.jobs[task], rule.traits.kind if rule else Kind.WORK
        if job is None or kind is Kind.GROUP or (kind is Kind.STEP and self._graph.needs_are_values):
            if not (rule and self._may_get_instances(task, rule)):
                return Verdict(False, ["it only gathers its needs"])
            kind = Kind.STEP
        if job is None or kind is Kind.STEP:
            for tasks in (ledger.pending, ledger.undecided, ledger.guessed):
                tasks.add(task)
            return Verdict(None, ["its instances are known only during the run"])
        if guess and guess.doubt and guess.is_gone:
            return Verdict(False, [guess.doubt], True)
        finding = self._judge.decide(task, self._graph.names[task], job, quick=False)
        if job.cacheable and (need := self._doubtful_need(task, rule)) is not None:
            finding = Finding(UNKNOWN, [f"it depends on whether '{self._graph.names[need]}' is skipped"])
        will_run = self._settle(task, job, finding)
        if will_run is not False and (doubt := doubt or (guess.doubt if guess else None)):
            return Verdict(None, [doubt, *finding.reasons])
        return Verdict(will_run, list(finding.reasons))

    def _may_get_instances(self, task: int, rule: Rule) -> bool:
        """For a family's gate, or the group that stands for a family that was empty."""
        if task in self._graph.hidden:
            return any(need in self._incomplete for need, _ in rule.needs)
        if self._guesses and any(self._guesses.may_list_items(need) for need in rule.requires):
            self._incomplete.add(task)
        return task in self._incomplete

    def _doubtful_need(self, task: int, rule: Rule | None) -> int | None:
        """A need without which the task would still run, and then have another key."""
        if not self._doubts:
            return None
        rule = rule or self._graph.rule(task)
        optional = [need for need, _ in rule.needs if rule.traits.join == "any" or need not in rule.requires]
        if rule.traits.join == "all" or len(rule.needs) < 2:
            return None
        return next((need for need in optional if need in self._doubts), None)

    def _doubt(self, task: int, rule: Rule | None) -> str | None:
        pending, names = self._judge.ledger.pending, self._graph.names
        deciders: Sequence[int] = (
            [*rule.when, *(need for need, branch in rule.needs if branch)] if rule else ()
        )
        for decider in deciders:
            if (
                rule
                and decider in rule.handles
                and not pending.isdisjoint([decider, *self._graph.visible([decider])])
            ):
                return f"it runs only if '{names[decider]}' fails"
            if decider in pending or decider in self._doubts:
                return f"it depends on the branch that '{names[decider]}' chooses"
        if not self._doubts:
            return None
        rule = rule or self._graph.rule(task)
        live = [need for need, _ in rule.needs if self._outcomes.states[need] != SKIPPED]
        doubts = [self._doubts[need] for need in live if need in self._doubts]
        conditions = self._graph.conditions
        can_be_skipped = conditions is not None and conditions.can_skip(task)
        return doubts[0] if doubts and can_be_skipped else None

    def _skip(self, task: int, rule: Rule | None) -> SkipReason | None:
        if rule is None and not self._outcomes.reasons and not self._graph.needs_are_values:
            return None
        return self._outcomes.decide(task, rule or self._graph.rule(task))[0]

    def _settle(self, task: int, job: Job, finding: Finding) -> bool | None:
        """Leaves the ledger as the run would. Returns whether the task runs."""
        ledger, outcomes = self._judge.ledger, self._outcomes
        if finding.action >= RESTORE or finding.action == SET_UP:
            self._take_value(task, finding)
        if self._judge.resumed and finding.action in (RUN, RESTORE):
            self._judge.resumed.remakes(self._graph.names[task], job)
        if finding.action >= RESTORE:
            ledger.reuse(task, finding)
            outcomes.states[task] = FAILED if finding.action == FAIL else CACHED
            if finding.branch:
                outcomes.branches[task] = finding.branch
            if finding.action == RESTORE:
                ledger.restored.add(task)
                self._ahead.will_restore(task, finding)
            return False
        ledger.pending.add(task)
        if finding.action == SET_UP:
            ledger.tokens[task] = finding.token
        elif (
            finding.action == UNKNOWN or finding.foreseen or (finding.key and job.files and job.files.writes)
        ):
            ledger.undecided.add(task)
        elif finding.key:
            ledger.keys[task] = finding.key
        return None if finding.action == UNKNOWN else True

    def _take_value(self, task: int, finding: Finding) -> None:
        if not is_pickled(finding.value):
            try:
                self._values[self._graph.names[task]] = load_value(finding.value, self._judge.value_files)
            except Unstorable as error:
                finding.action, finding.reasons = RUN, [f"its stored value cannot be read: {error}"]


def forecast(program: Program, store: Store, *, force: bool, past: Past | None) -> Forecast:
    """Whether a set-up runs again depends on its descendants, so a resumed run with one takes two walks."""
    walk = Forecast(program, store, force=force, past=past, finished_with=None)
    if walk.has_set_ups:
        return Forecast(program, store, force=force, past=past, finished_with=walk.finished_with())
    return walk


def finished_set_ups(program: Program, store: Store, past: Past) -> set[str]:
    """For a run, whose own graph lacks the instances of fan-outs that have yet to happen."""
    try:
        program = program.as_last_time()
    except UsageError:  # The old items no longer fit, so nothing counts as finished.
        return set()
    return Forecast(program, store, force=False, past=past, finished_with=None).finished_with()
