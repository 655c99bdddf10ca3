"""Which tasks could run at the same time."""

from collections.abc import Iterator, Sequence

from longpole.core.graph import Graph
from longpole.core.resources import Capacities, rates, totals
from longpole.core.topology import reachable
from longpole.core.traits import FAILED_BRANCH, Traits

Demand = tuple[tuple[str, int], ...]


class Locks:
    """The declared resources. How much `cpu` and `memory` there is differs from machine to machine."""

    def __init__(self, resources: Capacities) -> None:
        held = resources.keys() - rates(resources)
        self._totals = {name: total for name, total in totals(resources).items() if name in held}

    def demand(self, traits: Traits) -> Demand:
        return tuple(item for item in traits.resources.items() if item[0] in self._totals)

    def keep_apart(self, one: Demand, other: Demand) -> bool:
        return any(name == also and a + b > self._totals[name] for name, a in one for also, b in other)


class ConcurrentPairs:
    """Among some tasks of a graph. A set of them is an integer, with bits in topological order."""

    def __init__(self, graph: Graph, tasks: set[int], locks: Locks) -> None:
        self._graph = graph
        self._locks = locks
        self._tasks = [task for task in graph.order if task in tasks]
        self._bits = {task: bit for bit, task in enumerate(self._tasks)}
        self._ancestors: dict[int, int] = {}
        self._masks: dict[int, int] = {}
        self._doomed: dict[int, set[int]] = {}
        passed_on: dict[int, int] = {}
        for task in graph.order:
            mask = passed_on.pop(task, 0)
            if task in tasks:
                self._ancestors[task] = mask
                mask |= 1 << self._bits[task]
            for later in graph.dependents[task] if mask else ():
                passed_on[later] = passed_on[later] | mask if later in passed_on else mask
        self._kinds: dict[object, int] = {}  # Tasks of a kind are kept apart from the same others.
        for task in self._tasks:
            self._kinds[self._kind(task)] = self._kinds.get(self._kind(task), 0) | 1 << self._bits[task]

    def pairs(self, ones: Sequence[int], others: Sequence[int]) -> Iterator[tuple[int, int]]:
        for side, opposite in [(ones, others)] if ones is others else [(ones, others), (others, ones)]:
            if id(opposite) not in self._masks:
                self._masks[id(opposite)] = sum(1 << self._bits[task] for task in set(opposite))
            for task in side:
                rest = self._masks[id(opposite)] & (1 << self._bits[task]) - 1 & ~self._ancestors[task]
                while rest:
                    other = self._tasks[rest.bit_length() - 1]
                    if self._are_apart(task, other):
                        rest &= ~self._kinds[self._kind(other)]
                        continue
                    rest ^= 1 << self._bits[other]
                    if not (self._rules_out(task, other) or self._rules_out(other, task)):
                        yield (task, other) if side is ones else (other, task)

    def _kind(self, task: int) -> object:
        conditions = self._graph.conditions
        return conditions and conditions.of(task), self._locks.demand(self._graph.traits(task))

    def _are_apart(self, one: int, other: int) -> bool:
        demands = (self._locks.demand(self._graph.traits(task)) for task in (one, other))
        return self._locks.keep_apart(*demands) or self._graph.exclusive(one, other)

    def _rules_out(self, handler: int, other: int) -> bool:
        """Whether the failure that one task runs for skips the other."""
        graph = self._graph
        if handler not in graph.rules or graph.traits(other).always or graph.traits(other).undoes is not None:
            return False
        failed = (task for task, branches in graph.rules[handler].when.items() if branches == {FAILED_BRANCH})
        return any(other in self._skipped_by(task) for task in failed)

    def _skipped_by(self, failed: int) -> set[int]:
        graph = self._graph
        if failed not in self._doomed:
            is_fatal = not any(graph.traits(task).allow_failure for task in graph.visible([failed]))
            direct = [
                task
                for task in graph.dependents[failed]
                if is_fatal and failed not in graph.rule(task).handles
            ]
            self._doomed[failed] = reachable(direct, graph.dependents.__getitem__)
        return self._doomed[failed]
