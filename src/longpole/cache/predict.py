"""What a run would do with each task, and why. It changes nothing on disk and unpickles nothing.

It walks the graph in order and shares the scheduler's decision table, but does not drive the scheduler. That
knows two fates for a task, and a prediction needs a third: it may run, if a branch yet to be chosen falls so.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Final, NamedTuple

from longpole.cache.decide import HITS, Action, Decision
from longpole.cache.guesses import Guesses, InstanceGuess
from longpole.cache.lookup import Lookup
from longpole.cache.orphans import Orphans
from longpole.cache.overlay import FileOverlay, PredictedManifests
from longpole.cache.resume import Past, Resume
from longpole.cache.values import Unstorable, is_pickled, load_value, value_files
from longpole.core.collector import PausedCollector
from longpole.core.decision import Outcomes
from longpole.core.errors import UsageError
from longpole.core.states import CACHED, FAILED, SKIPPED, SUCCEEDED, SkipReason
from longpole.core.traits import Kind, Rule
from longpole.model.manifest import Manifest
from longpole.model.program import Program, Request
from longpole.model.reasons import Reason, Why
from longpole.model.spec import TaskSpec
from longpole.store.journal import Run
from longpole.store.results import Result
from longpole.store.state import Store

_CHANGES: Final = (Why.NEVER_RAN, Why.CHANGED, Why.INPUT, Why.ANCESTORS)


_PREFETCHED: Final = 256


class Verdict(NamedTuple):
    will_run: bool | None  # None if it depends on what another task gives.
    reasons: Sequence[Reason]
    skipped: bool = False  # It will not run because of a branch, rather than because it is reused.
    manifest: Manifest | None = None
    result: Result | None = None  # The one that it would reuse, or else its latest.


def predict(program: Program, store: Store, request: Request, resumed: Run | None) -> Mapping[str, Verdict]:
    """A verdict for each visible task, in an order in which they could run."""
    past = Past(store.journal, resumed) if resumed and not request.force else None
    with PausedCollector():
        # Whether a set-up runs again depends on its descendants, so that takes a walk of its own.
        finished_with = finished_set_ups(program, store, request, past) if past else None
        return Walk(program, store, request, past, finished_with).visible()


def finished_set_ups(program: Program, store: Store, request: Request, past: Past) -> Collection[str]:
    """The tasks that have no descendant left to run, if the resumed run set anything up."""
    try:
        return Walk(program.as_last_time(), store, request, past, None).idle() if past.has_set_ups else ()
    except UsageError:  # The old items of a fan-out no longer fit, so nothing counts as finished.
        return ()


class Walk:
    """Tasks that run are assumed to succeed."""

    def __init__(
        self,
        program: Program,
        store: Store,
        request: Request,
        past: Past | None = None,
        finished_with: Collection[str] | None = None,
    ) -> None:
        graph = self._graph = program.graph
        self._program = program
        self._store = store
        self._outcomes = Outcomes(graph, bytearray(len(graph.names)))
        self._values: dict[str, Any] = {}
        self._value_files = value_files(store, past.run if past else None)
        self._files = files = FileOverlay(program, store, self._outcomes)
        self._needs = needs = files.needs
        self._orphans = Orphans(program, self._outcomes, files)
        self._manifests = PredictedManifests(program, files, self._values, past.aliases if past else {})
        self._resume = Resume(program, self._manifests, needs, past) if past else None
        if self._resume:
            self._resume.finished_with = finished_with
            self._manifests.prepare(range(len(graph.names)))
        self._lookup = Lookup(program, store, files, request, self._resume)
        self._guesses = Guesses(program, needs, self._values) if program.assumptions else None
        self._incomplete: set[int] = set()  # Instances whose family may get others.
        self._doubts: dict[int, Reason] = {}  # Why a task might be skipped.
        self.verdicts: dict[int, Verdict] = {}
        self._prefetched: set[int] = set()
        for position, task in enumerate(graph.order):
            if self._lookup.remote and task not in self._prefetched:
                self._prefetch(graph.order[position : position + _PREFETCHED])
            self.verdicts[task] = self._visit(task, graph.rules.get(task))
            if task in graph.hidden:
                needs.note_gate(task)

        if self._lookup.remote:
            self._lookup.remote.close()

    def visible(self) -> dict[str, Verdict]:
        graph = self._graph
        return {graph.names[task]: each for task, each in self.verdicts.items() if task not in graph.hidden}

    def idle(self) -> set[str]:
        """The tasks that have no descendant left to run, clean-ups aside."""
        graph, busy = self._graph, set(self._incomplete)
        if busy:  # An instance that is not known yet may name any other.
            busy.update(task for task in graph.order if graph.id(task).items)
        for task in reversed(graph.order):
            later = (other for other in graph.dependents[task] if graph.traits(other).undoes is None)
            if any(other in busy or self.verdicts[other].will_run is not False for other in later):
                busy.add(task)
        return {name for task, name in enumerate(graph.names) if task not in busy}

    def _prefetch(self, tasks: Sequence[int]) -> None:
        """Asks the remote for several at once, since each answer takes a round trip."""
        assert self._lookup.remote
        for task in tasks:
            if task not in self._prefetched and all(
                map(self.verdicts.__contains__, self._graph.waits_for[task])
            ):
                self._prefetched.add(task)
                if (
                    (spec := self._program.specs[task])
                    and spec.cacheable
                    and not self._lookup.why_forced(task)
                ):
                    self._lookup.remote.downloads.prefetch(self._manifests.of(task, spec))

    def _visit(self, task: int, rule: Rule | None) -> Verdict:
        outcomes, needs = self._outcomes, self._needs
        if rule and rule.undoes is not None:
            outcomes.states[task] = SUCCEEDED
            owner_runs = self.verdicts[rule.undoes].will_run
            return Verdict(owner_runs, [Reason(Why.OWNER_IDLE if owner_runs is False else Why.IS_CLEANUP)])
        guess = self._guesses.about(task) if self._guesses else InstanceGuess()
        if guess.has_unknown_siblings:
            self._incomplete.add(task)
        if doubt := self._doubt(task, rule):
            self._doubts[task] = doubt
        elif skip := self._skip(task, rule):
            outcomes.states[task], outcomes.reasons[task] = SKIPPED, skip
            why = Why.BRANCH_NOT_TAKEN if skip is SkipReason.BRANCH_NOT_TAKEN else Why.NEED_SKIPPED
            return Verdict(False, [Reason(why)], True)
        outcomes.states[task] = SUCCEEDED
        spec, kind = self._program.specs[task], rule.traits.kind if rule else Kind.WORK
        if spec is None or kind is not Kind.WORK:
            is_fan_out = spec and kind is Kind.STEP and not self._graph.needs_are_values
            if not (is_fan_out or (rule and self._may_get_instances(task, rule))):
                return Verdict(False, [Reason(Why.GROUP)])
            for tasks in (needs.pending, needs.undecided, needs.unexpanded):
                tasks.add(task)
            return Verdict(None, [Reason(Why.UNEXPANDED)])
        if guess.doubt and guess.is_gone:
            return Verdict(False, [guess.doubt], True)
        if orphans := self._orphans.seen_by(task, spec)[0]:
            self._files.tree.lay_over((), orphans)
            self._orphans.forget(orphans)
        manifest = self._manifests.of(task, spec)
        decision = self._take_value(manifest, self._decide(manifest, spec, rule))
        if guess.doubt and guess.may_differ and decision.action in HITS:
            decision = Decision(Action.UNKNOWN, [guess.doubt])
        will_run = self._settle(manifest, spec, decision)
        result = decision.result or (self._store.results.latest(manifest.name) if spec.cacheable else None)
        if will_run is not False and (doubt := doubt or guess.doubt):
            reasons = list(dict.fromkeys([doubt, *decision.reasons]))
            return Verdict(None, reasons, False, manifest, result)
        return Verdict(will_run, decision.reasons, False, manifest, result)

    def _decide(self, manifest: Manifest, spec: TaskSpec, rule: Rule | None) -> Decision:
        if spec.cacheable and (need := self._doubtful_need(manifest.task, rule)) is not None:
            skipped = f"whether '{self._graph.names[need]}' is skipped"
            return Decision(Action.UNKNOWN, [Reason(Why.AWAITS, skipped)])
        decision = self._lookup.decide(manifest, spec)
        if decision.action is Action.UNKNOWN:
            # What is known differs from its latest result, so only an older one could fit.
            changes = [reason for reason in decision.reasons if reason.kind is not Why.AWAITS]
            is_changed = changes and changes[0].kind is not Why.MORE
            if is_changed and not self._store.results.has_varied(manifest.name):
                return Decision(Action.RUN, changes)
        return decision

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

    def _doubt(self, task: int, rule: Rule | None) -> Reason | None:
        """Why the task may yet be skipped."""
        graph, pending = self._graph, self._needs.pending
        for decider in [*rule.when, *(need for need, branch in rule.needs if branch)] if rule else ():
            if (
                rule
                and decider in rule.handles
                and not pending.isdisjoint([decider, *graph.visible([decider])])
            ):
                return Reason(Why.HANDLER, graph.names[decider])
            if decider in pending or decider in self._doubts:
                return Reason(Why.AWAITS, f"the branch that '{graph.names[decider]}' chooses")
        if not (self._doubts and graph.conditions and graph.conditions.can_skip(task)):
            return None
        live = (need for need, _ in graph.rule(task).needs if self._outcomes.states[need] != SKIPPED)
        return next((self._doubts[need] for need in live if need in self._doubts), None)

    def _skip(self, task: int, rule: Rule | None) -> SkipReason | None:
        if rule is None and not self._outcomes.reasons and not self._graph.needs_are_values:
            return None
        return self._outcomes.decide(task, rule or self._graph.rule(task))[0]

    def _take_value(self, manifest: Manifest, decision: Decision) -> Decision:
        result = decision.result
        if result and decision.action is not Action.RUN and not is_pickled(result.value):
            try:
                self._values[manifest.name] = load_value(result.value, self._value_files)
            except Unstorable as error:
                return Decision(
                    Action.RUN, [Reason(Why.DAMAGED, f"its stored value cannot be read: {error}")]
                )
        return decision

    def _settle(self, manifest: Manifest, spec: TaskSpec, decision: Decision) -> bool | None:
        """Leaves things as the run would. Returns whether the task runs."""
        task, needs, (action, _, result) = manifest.task, self._needs, decision
        if self._resume and action in (Action.RUN, Action.RESTORE):
            self._resume.remakes(manifest.name, manifest.files)
        if result and action in HITS:
            needs.results[task] = result
            self._outcomes.states[task] = FAILED if action is Action.FAIL else CACHED
            if result.branch:
                self._outcomes.branches[task] = result.branch
            if action is Action.RESTORE:
                self._files.will_restore(manifest, result)
            return False
        self._files.will_run(manifest, spec)
        awaits = any(reason.kind is Why.AWAITS for reason in manifest.obstacles)
        # Unless something that it depends on has changed, it may give those that need it what it gave before.
        may_repeat = spec.cacheable and (manifest.files.writes or decision.reasons[0].kind not in _CHANGES)
        if result and action is Action.SET_UP:
            needs.results[task] = Result(manifest.name, result.execution, id=manifest.key or b"")
        elif action is Action.UNKNOWN or awaits or (may_repeat and manifest.key):
            needs.undecided.add(task)
        elif manifest.key:  # A service's id is its key. That of any other is new, as its key will seem.
            needs.results[task] = Result(manifest.name, needs.execution(task), id=manifest.key)
        return None if action is Action.UNKNOWN else True
