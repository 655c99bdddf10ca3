"""The tasks and edges of a graph, by index. `Graph` adds the checks and the questions that users ask."""

from collections.abc import Sequence
from functools import cached_property

from longpole.core.collector import PausedCollector
from longpole.core.ids import Role, TaskId
from longpole.core.topology import invert, topological_order
from longpole.core.traits import GATE, PLAIN, Rule, Traits


class Edges:
    names: list[str]  # In order of declaration.
    index: dict[str, int]
    ids: dict[str, TaskId]  # Only where a name does not say it all.
    dependents: list[list[int]]
    wait_counts: list[int]
    costs: list[float | None]
    rules: dict[int, Rule]  # Only for tasks with traits, or with a need on a branch.
    hidden: set[int]
    cleanup_gates: set[int]
    needs_are_values: (
        bool  # If true, a task is pruned when any of its needs has no value, as a Python call is.
    )

    @cached_property
    def order(self) -> Sequence[int]:
        """Every task, after all that it waits for."""
        return topological_order(self.dependents, self.wait_counts)

    @cached_property
    def waits_for(self) -> list[list[int]]:
        """Each task's predecessors of every kind. A plain run never needs them."""
        with PausedCollector():
            return invert(self.dependents)

    def traits(self, task: int) -> Traits:
        rule = self.rules.get(task)
        return rule.traits if rule else PLAIN

    def rule(self, task: int) -> Rule:
        """A task's rule, made up on the spot for a plain task."""
        if rule := self.rules.get(task):
            return rule
        earlier = self.waits_for[task]
        return Rule(PLAIN, [(need, None) for need in earlier], earlier if self.needs_are_values else ())

    def add_task(self, name: str) -> int:
        task = self.index[name] = len(self.names)
        self.waits_for.append([])
        self.names.append(name)
        self.dependents.append([])
        self.wait_counts.append(0)
        self.costs.append(None)
        return task

    def add_gate(self) -> int:
        gate = self.add_task(name := f"(gate {len(self.names)} before a clean-up)")
        self.ids[name] = TaskId(name, name, role=Role.GATE)
        self.cleanup_gates.add(gate)
        self.rules[gate] = Rule(GATE, [])
        self.hidden.add(gate)
        return gate

    def add_edge(self, earlier: int, later: int) -> None:
        self.waits_for[later].append(earlier)
        self.wait_counts[later] += 1
        dependents = self.dependents[earlier]
        dependents.append(later)
        if later < dependents[0]:  # `topological_order` looks for the lowest in front.
            dependents[0], dependents[-1] = later, dependents[0]
        self.__dict__.pop("order", None)
