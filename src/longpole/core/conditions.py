"""Under which choices of branch each task runs, and the refusal of ambiguous joins.

A condition is a node of a reduced decision diagram: equal conditions are the same node, so "no branch can
skip this" is a comparison with ALWAYS. A variable is a decider's choice, or whether a task failed. Later
variables sit nearer the root, which makes nesting and joining cost one step each in ordinary graphs.
"""

from collections.abc import Collection, Iterable, Sequence
from copy import copy
from typing import Final, Self

from longpole.core.edges import Edges
from longpole.core.errors import GraphError, some_names
from longpole.core.traits import FAILED_BRANCH, Rule

NEVER: Final = 0
ALWAYS: Final = 1
_MOST_STEPS: Final = 400


class _TooTangled(Exception):
    pass


class Conditions:
    def __init__(self) -> None:
        self._of_task: dict[int, int] = {}  # Tasks that always run are left out.
        self._nodes: list[tuple[int, tuple[int, ...]]] = [(-1, ()), (-1, ())]
        self._oldest_variable = [-1, -1]
        self._node_ids: dict[tuple[int, tuple[int, ...]], int] = {}
        self._variables: dict[object, int] = {}
        self._combined: dict[tuple[int, int, int], int] = {}
        self._steps_left = 0

    def copy(self) -> Self:
        twin = copy(self)
        twin.__dict__.update({key: copy(value) for key, value in vars(self).items()})
        return twin

    def exclusive(self, one: int, other: int) -> bool:
        return self._all([self.of(one), self.of(other)]) == NEVER

    def of(self, task: int) -> int:
        """Tasks that run under the same choices have the same number."""
        return self._of_task.get(task, ALWAYS)

    def can_skip(self, task: int) -> bool:
        return task in self._of_task

    def add(self, graph: Edges, tasks: Iterable[int]) -> None:
        """Works out the conditions of `tasks`, which are in topological order."""
        known, rules, waits_for = self._of_task, graph.rules, graph.waits_for
        for task in tasks:
            if task in rules or len(waits_for[task]) > 1:
                condition = self._condition(graph, task, graph.rule(task))
            else:
                condition = known.get(waits_for[task][0], ALWAYS) if waits_for[task] else ALWAYS
            if condition == ALWAYS:
                known.pop(task, None)
            else:
                known[task] = condition

    def _condition(self, graph: Edges, task: int, rule: Rule) -> int:
        join = rule.traits.join
        gates = [self._chose(graph, decider, branches) for decider, branches in rule.when.items()]
        if join != "any":
            gates += [self._of_task.get(need, ALWAYS) for need in rule.requires]
        gate = self._all(gates)
        needs = [self._chose(graph, need, (branch,) if branch else None) for need, branch in rule.needs]
        if not needs:
            return gate
        if join is None and len(set(needs)) > 1:
            self._refuse_ambiguity(graph, task, rule, needs, gate)
        return self._all([gate, self._all(needs) if join == "all" else self._any(needs)])

    def _refuse_ambiguity(self, graph: Edges, task: int, rule: Rule, needs: list[int], gate: int) -> None:
        # Needs that descend from one decider are judged together, since they may cover its branches.
        groups: dict[int, list[int]] = {}
        for need in set(needs):
            groups.setdefault(self._oldest_variable[need], []).append(need)
        covers = {variable: self._any(group) for variable, group in groups.items()}
        if ALWAYS not in covers.values():
            return
        # A need that is live whenever the task's own `when` holds leaves nothing to ask.
        doubtful = {variable for variable, cover in covers.items() if self._all([gate, cover]) != gate}
        if not doubtful:
            return
        skippable: list[str] = []
        certain: list[str] = []
        for (need, branch), condition in zip(rule.needs, needs, strict=True):
            name = f"{graph.names[need]}.{branch}" if branch else graph.names[need]
            (skippable if self._oldest_variable[condition] in doubtful else certain).append(name)
        raise GraphError(
            f"task '{graph.names[task]}' needs {some_names(skippable)}, which a branch can skip, and "
            f"{some_names(certain)}, which none can; say 'join: any' to run without what was skipped, "
            "or 'join: all' to be skipped with it",
            graph.names[task],
        )

    def _chose(self, graph: Edges, task: int, branches: Collection[str] | None) -> int:
        """The condition that `task` ran and, if branches are given, took one of them."""
        ran = self._of_task.get(task, ALWAYS)
        if branches is None:
            return ran
        ways = []
        if FAILED_BRANCH in branches:
            ways.append(self._node(self._variable((task, FAILED_BRANCH)), (NEVER, ALWAYS)))
        if declared := graph.traits(task).branches:
            taken = tuple(ALWAYS if branch in branches else NEVER for branch in declared)
            ways.append(self._node(self._variable((task, tuple(declared))), taken))
        return self._all([ran, self._any(ways)])

    def _variable(self, key: object) -> int:
        return self._variables.setdefault(key, len(self._variables))

    def _node(self, variable: int, children: tuple[int, ...]) -> int:
        if children.count(children[0]) == len(children):
            return children[0]
        node = self._node_ids.setdefault((variable, children), len(self._nodes))
        if node == len(self._nodes):
            self._nodes.append((variable, children))
            older = [self._oldest_variable[child] for child in children if child > ALWAYS]
            self._oldest_variable.append(min(older, default=variable))
        return node

    def _all(self, conditions: Sequence[int]) -> int:
        return self._fold(NEVER, conditions)

    def _any(self, conditions: Sequence[int]) -> int:
        return self._fold(ALWAYS, conditions)

    def _fold(self, absorbing: int, conditions: Sequence[int]) -> int:
        result = ALWAYS - absorbing
        for condition in sorted(set(conditions), key=self._nodes.__getitem__):
            self._steps_left = _MOST_STEPS
            try:
                result = self._combine(absorbing, result, condition)
            except _TooTangled:
                # Diagrams can grow exponentially. A fresh variable says only "a branch may skip this".
                result = self._node(self._variable((absorbing, result, condition)), (NEVER, ALWAYS))
        return result

    def _combine(self, absorbing: int, one: int, other: int) -> int:
        if one > other:
            one, other = other, one
        if one == other or one <= ALWAYS:
            return absorbing if one == absorbing else other
        if (known := self._combined.get((absorbing, one, other))) is not None:
            return known
        self._steps_left -= 1
        if self._steps_left < 0:
            raise _TooTangled
        variable, widest = max(self._nodes[one], self._nodes[other])
        left, right = (
            self._nodes[node][1] if self._nodes[node][0] == variable else (node,) * len(widest)
            for node in (one, other)
        )
        children = tuple(map(self._combine, (absorbing,) * len(widest), left, right))
        self._combined[absorbing, one, other] = result = self._node(variable, children)
        return result
