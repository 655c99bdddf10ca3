"""The decision table: whether a task runs, once everything that it waits for has ended.

A predecessor is *broken* if it has a root cause, *pruned* if it was skipped without one, and else *live*.
"""

from collections.abc import Collection, Iterator, Mapping

from longpole.core.graph import Graph
from longpole.core.states import FAILED, SKIPPED, STATE_OF_CODE, SkipReason, State
from longpole.core.traits import FAILED_BRANCH, Kind, Rule


class Outcomes:
    """How tasks ended, as far as it matters to those that follow. All but `states` are sparse."""

    def __init__(self, graph: Graph, states: bytearray) -> None:
        self.graph = graph
        self.states = states
        self.causes: dict[int, int] = {}  # For each broken task, the one that failed or was cancelled.
        self.branches: dict[int, str] = {}
        self.reasons: dict[int, SkipReason] = {}
        self._partly_pruned_gates: set[int] = set()

    def decide(self, task: int, rule: Rule) -> tuple[SkipReason | None, list[int]]:
        """The reason to skip the task, if any, and its pruned needs. Notes whether the task is broken."""
        traits = rule.traits
        if self.causes and self._inherit_cause(task, rule) and not traits.always:
            return SkipReason.UPSTREAM_FAILED, []
        for decider, branches in rule.when.items():
            if not self._took(decider, branches):
                return SkipReason.BRANCH_NOT_TAKEN, []
        pruned = [need for need, branch in rule.needs if self._is_pruned(need, branch)]
        if pruned and len(pruned) == len(rule.needs):
            return SkipReason.UPSTREAM_SKIPPED, pruned
        partly = bool(pruned) or any(need in self._partly_pruned_gates for need, _ in rule.needs)
        if partly and traits.join == "all":
            return SkipReason.UPSTREAM_SKIPPED, pruned
        if traits.join != "any":
            for need in rule.requires:
                if self.states[need] in (SKIPPED, FAILED) and need not in self.causes:
                    return SkipReason.UPSTREAM_SKIPPED, pruned
        if partly and traits.hidden:
            self._partly_pruned_gates.add(task)
        return None, pruned

    def why_skipped(self, task: int) -> tuple[SkipReason, str | None]:
        """The reason, and the name of the task that failed if that is the reason."""
        reason = self.reasons[task]
        return reason, self.graph.names[self.causes[task]] if reason is SkipReason.UPSTREAM_FAILED else None

    def failed_itself(self, task: int) -> bool:
        """A gate stands for a family, which has failed if one of its instances has."""
        if self.states[task] == FAILED:
            return True
        traits = self.graph.traits(task)
        is_gate = traits.hidden and traits.kind is Kind.GROUP
        return is_gate and any(self.states[need] == FAILED for need, _ in self.graph.rules[task].needs)

    def _inherit_cause(self, task: int, rule: Rule) -> bool:
        causes = [
            self.causes[earlier]
            for earlier in self.graph.waits_for[task]
            if earlier in self.causes and not (earlier in rule.handles and self.failed_itself(earlier))
        ]
        if causes:
            # A failure explains more than a cancellation. The index makes the choice the same in any order.
            self.causes[task] = min(causes, key=lambda cause: (self.states[cause] != FAILED, cause))
        return bool(causes)

    def _took(self, task: int, branches: Collection[str]) -> bool:
        return self.branches.get(task) in branches or (FAILED_BRANCH in branches and self.failed_itself(task))

    def _is_pruned(self, need: int, branch: str | None) -> bool:
        if need in self.causes:
            return False
        return self.states[need] == SKIPPED if branch is None else not self._took(need, (branch,))


class States(Mapping[str, State]):
    """A live view of every visible task's state, by name."""

    def __init__(self, outcomes: Outcomes) -> None:
        self._outcomes = outcomes

    def __getitem__(self, name: str) -> State:
        graph = self._outcomes.graph
        if (task := graph.index[name]) in graph.hidden:
            raise KeyError(name)
        return STATE_OF_CODE[self._outcomes.states[task]]

    def __iter__(self) -> Iterator[str]:
        return iter(self._outcomes.graph)

    def __len__(self) -> int:
        return len(self._outcomes.graph)

    def __repr__(self) -> str:
        return repr(dict(self))
