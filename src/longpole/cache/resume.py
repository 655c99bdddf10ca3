"""Finds a task's result in the run that is being resumed, and offers it to the decision."""

import threading
from collections.abc import Collection
from typing import TYPE_CHECKING

from longpole.cache.decide import Action, Decision
from longpole.cache.manifests import Manifests
from longpole.cache.needs import Needs
from longpole.core.states import SUCCEEDED
from longpole.core.topology import reachable
from longpole.core.traits import Kind
from longpole.files import paths
from longpole.files.path_index import PathIndex
from longpole.model.manifest import Manifest
from longpole.model.program import Program
from longpole.model.reasons import NoKey, Reason, Why, shortened
from longpole.model.spec import Files, TaskSpec
from longpole.store.facts import ALIASES, ENDED, VOID, Ended
from longpole.store.journal import Journal, Run
from longpole.store.results import Flag, Result

if TYPE_CHECKING:
    from longpole.cache.carried import CarriedOver


class Past:
    """The results of a run and of those that it continues."""

    def __init__(self, journal: Journal, run: Run) -> None:
        self.run = run
        self.by_name: dict[str, list[Result]] = {}
        self.by_identity: dict[object, list[Result]] = {}
        self.ended_at: dict[str, int] = {}
        self.aliases: dict[str, str] = {}
        self.has_set_ups = False
        for position, fact in enumerate(journal.lineage(run)):
            if fact[0] == VOID:
                self.by_name.pop(fact[1], None)
            elif fact[0] == ALIASES:
                self.aliases = fact[1]
            elif fact[0] == ENDED and (fields := Ended(*fact).result):
                result = Result(*fields)
                others = [
                    old for old in self.by_name.get(result.task, ()) if old.execution != result.execution
                ]
                self.by_name[result.task] = [result, *others]
                self.has_set_ups |= bool(result.flags & (Flag.LEFT_PROCESSES | Flag.SETS_UP))
                if not result.flags & Flag.FAILED:
                    self.ended_at[result.task] = position
        for results in self.by_name.values():
            for result in results:
                self.by_identity.setdefault((result.identity, result.follows), []).append(result)


class Resume:
    def __init__(self, program: Program, manifests: Manifests, needs: Needs, past: Past) -> None:
        self.past = past
        # The tasks that have no descendant left to run. None while that is being worked out.
        self.finished_with: Collection[str] | None = None
        self._program = program
        self._manifests = manifests
        self._needs = needs
        self._takers: dict[int, int] = {}  # By execution, since equal calls each get a result of their own.
        self._spare: dict[object, list[Result]] = {}
        self._fan_outs: list[int] = []
        self._cleanups: dict[int, int] = {}
        self._remade: PathIndex[str] = PathIndex()
        self._remade_lock = threading.Lock()
        self.grew(range(len(program.graph.names)))

    @property
    def has_matched(self) -> bool:
        return bool(self._takers)

    def grew(self, added: range) -> None:
        graph = self._program.graph
        for task in added:
            if (rule := graph.rules.get(task)) is None:
                continue
            if rule.undoes is not None:
                self._cleanups[rule.undoes] = task
            elif rule.traits.kind is Kind.STEP and not graph.needs_are_values:
                self._fan_outs.append(task)

    def remakes(self, name: str, files: Files | None) -> None:
        """The task runs or is restored, which undoes what later tasks did to its outputs. For any thread."""
        if files and files.outputs:
            with self._remade_lock:
                self._remade.add(files.outputs, name)

    def carry_over(self, manifest: Manifest, spec: TaskSpec, carried: "CarriedOver") -> None:
        """If the run was recorded in format 1, gives the task's result what it is known by now."""
        task, name, manifests, past = manifest.task, manifest.name, self._manifests, self.past
        for at, old in enumerate(past.by_name.get(name, ()) if spec.is_command else ()):
            if carried.is_finished(manifest, spec, manifests.unfilled(name, spec), old):
                past.by_name[name][at] = result = old._replace(
                    identity=manifests.identity(task, spec),
                    follows=manifests.follows(task),
                    inputs=[listing.digest for listing in manifest.inputs],
                )
                past.by_identity.setdefault((result.identity, result.follows), []).append(result)

    def offer(self, task: int, spec: TaskSpec) -> Decision:
        """What is to be done with the task, unless its files have changed."""
        name = self._program.graph.names[task]
        try:
            identity = self._manifests.identity(task, spec)
        except NoKey as error:
            return Decision(Action.RUN, [Reason(Why.UNRECOGNISED, str(error))])
        result = self._match(task, name, (identity, self._manifests.follows(task)))
        if result is None:
            return self._unmatched(task, name, identity)
        if isinstance(result.value, str):
            return Decision(
                Action.RUN, [Reason(Why.DAMAGED, f"its value could not be stored ({result.value})")]
            )
        if spec.files and (makers := self._remakers(spec.files)):
            return Decision(Action.RUN, shortened(Reason(Why.EDITS_UNDONE, maker) for maker in makers))
        action, why = self._action(task, spec, result)
        return Decision(action, [Reason(why)], result)

    def _match(self, task: int, name: str, key: object) -> Result | None:
        """The task's own result, or in Python one whose own task has gone or has become something else."""
        if key not in self.past.by_identity:
            return None
        for result in self.past.by_name.get(name, ()):
            if (result.identity, result.follows) == key and self._take(result, task):
                return result
        if key not in self._spare:
            self._spare[key] = self.past.by_identity[key][::-1]
        spare = self._spare[key]
        while spare:
            if not self._is_spoken_for(spare[-1]) and self._take(spare[-1], task):
                return spare[-1]
            spare.pop()
        return None

    def _take(self, result: Result, task: int) -> bool:
        return self._takers.setdefault(result.execution, task) == task

    def _is_spoken_for(self, result: Result) -> bool:
        owner = self._program.graph.index.get(result.task)
        if owner is None or (spec := self._program.specs[owner]) is None:
            return False
        try:
            if self._manifests.identity(owner, spec) != result.identity:
                return False
        except NoKey:
            return False
        # What an owner follows is known only once its needs have ended. Until then, they are not this task's.
        states = self._needs.outcomes.states
        is_decided = all(states[need] >= SUCCEEDED for need in self._needs.followed(owner))
        return is_decided and self._manifests.follows(owner) == result.follows

    def _unmatched(self, task: int, name: str, identity: object) -> Decision:
        needs, earlier = self._needs, self.past.by_name.get(name, ())
        if not earlier:
            return Decision(Action.RUN, [Reason(Why.UNFINISHED)])
        alike = [result for result in earlier if result.identity == identity]
        if not alike:
            return Decision(Action.RUN, [Reason(Why.CHANGED, "its definition", "changed")])
        before = set(alike[0].follows)
        again = [need for need in needs.followed(task) if needs.execution(need) not in before]
        if again and needs.undecided.issuperset(again):
            waits = (Reason(Why.AWAITS, f"whether '{needs.shown(need)}' runs again") for need in again)
            return Decision(Action.UNKNOWN, shortened(waits))
        reasons = shortened(Reason(Why.NEED_RUNS, needs.shown(need)) for need in again)
        return Decision(Action.RUN, reasons or [Reason(Why.CHANGED, "its needs", "changed")])

    def _remakers(self, files: Files) -> list[str]:
        with self._remade_lock:
            found = [self._remade.overlapping(*pattern) for pattern in paths.includes(files.edits)]
        return list(dict.fromkeys(name for each in found for entry, _ in each for name in entry.owners))

    def _action(self, task: int, spec: TaskSpec, result: Result) -> tuple[Action, Why]:
        names, ended_at = self._program.graph.names, self.past.ended_at
        cleanup = self._cleanups.get(task)
        if spec.ready is not None and names[task] in self._program.targets:
            return Action.SET_UP, Why.IS_SERVICE
        if cleanup is not None or result.flags & Flag.LEFT_PROCESSES:
            if self.finished_with is not None and names[task] not in self.finished_with:
                return Action.SET_UP, Why.SETS_UP
            if cleanup is not None and ended_at.get(names[cleanup], -1) < ended_at.get(result.task, 0):
                return Action.SET_UP, Why.NOT_CLEANED_UP
        if result.flags & Flag.FAILED:
            is_unread = spec.is_command and not spec.command(names[task], {}).captured
            is_hidden = is_unread and not self._failure_shows(task)
            return Action.REUSE if is_hidden else Action.FAIL, Why.ALLOWED_FAILURE
        return Action.REUSE, Why.FINISHED

    def _failure_shows(self, task: int) -> bool:
        """Whether some task would be decided otherwise if this one counted as cached rather than failed."""
        graph, states = self._program.graph, self._needs.outcomes.states
        if any(states[step] < SUCCEEDED and graph.traits(step).kind is Kind.STEP for step in self._fan_outs):
            return True  # Tasks that are yet to be added may be.
        # A gate stands for the task, as its family.
        names_for_it = reachable([task], lambda earlier: graph.hidden.intersection(graph.dependents[earlier]))
        rules = (graph.rule(later) for earlier in names_for_it for later in graph.dependents[earlier])
        return any(not names_for_it.isdisjoint((*rule.handles, *rule.requires)) for rule in rules)
