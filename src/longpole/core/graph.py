"""A validated graph of tasks."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Final, Self

from longpole.core.collector import PausedCollector
from longpole.core.edges import Edges
from longpole.core.errors import CycleError, GraphError, suggest
from longpole.core.ids import TaskId
from longpole.core.linking import LARGEST_COST, Linker, Needs, as_names, checked_cost, listed_needs
from longpole.core.topology import find_cycle, invert, longest_lead_ups
from longpole.core.traits import Kind, Rule, Traits

if TYPE_CHECKING:
    from longpole.core.conditions import Conditions

MOST_TASKS: Final = 5_000_000


class Graph(Edges):
    """Tasks and what each waits for, checked for unknown names, cycles and ambiguous joins.

    `needs` maps each task to its needs, as `graphlib` takes them. `costs` are expected seconds.
    A graph is a value: running it changes nothing in it.
    """

    def __init__(
        self,
        needs: Needs,
        costs: Mapping[str, float] | None = None,
        *,
        traits: Mapping[str, Traits] | None = None,
        needs_are_values: bool = False,
        ids: Mapping[str, TaskId] | None = None,
    ) -> None:
        if not isinstance(needs, Mapping):
            raise GraphError("Graph takes a map from each task to its needs; for objects use Graph.of")
        if len(needs) > MOST_TASKS:
            raise GraphError(f"the graph has {len(needs):,} tasks, past the limit of {MOST_TASKS:,}")
        self.needs_are_values = needs_are_values
        self.conditions: Conditions | None = None
        self.ids = dict(ids or {})
        self.cleanup_gates = set()
        with PausedCollector():
            self.names = list(needs)
            tasks = list(range(len(self.names)))
            self.index = dict(zip(self.names, tasks, strict=True))
            self.dependents = [[] for _ in tasks]
            linker = Linker(self.index, traits or {}, {}, needs_are_values)
            self.wait_counts, self.rules = linker.link(
                tasks, self.names, listed_needs(needs), self.dependents
            )
            self.costs = self._declared_costs(costs or {})
            self.hidden = {task for task, rule in self.rules.items() if rule.traits.hidden}
            if len(self.order) < len(tasks):
                raise self.cycle_error(find_cycle(self.waits_for, self.order))
            self.check_joins(self.order, self.rules)
            self.order_cleanups(self.rules)

    @classmethod
    def of(cls, steps: Iterable[Any]) -> Self:
        """A graph of any objects that have `id` and `needs`.

        `cost`, `branches`, `when`, `after`, `join`, `always`, `allow_failure` and `resources` are read where
        present.
        """
        needs, costs, traits = read_steps(steps)
        return cls(needs, costs, traits=traits)

    def __len__(self) -> int:
        return len(self.names) - len(self.hidden)

    def __iter__(self) -> Iterator[str]:
        return (name for task, name in enumerate(self.names) if task not in self.hidden)

    def __contains__(self, name: str) -> bool:
        return name in self.index and self.index[name] not in self.hidden

    def __repr__(self) -> str:
        return f"<Graph of {len(self):,} tasks>"

    def waves(self) -> list[int]:
        """Each task's Kahn level, from 0. Hidden tasks take up no level."""
        heights = [1] * len(self.names)
        for task in self.hidden:
            heights[task] = 0
        return longest_lead_ups(self.order, self.dependents, heights)

    def find(self, name: str) -> int:
        """The index of a task that a user named."""
        if name not in self.index:
            raise GraphError(f"unknown task '{name}'{suggest(name, self)}")
        return self.index[name]

    def named(self, names: Collection[str]) -> list[int]:
        """The tasks that a user named. A family's name stands for its instances, as `a@x` does for `a@x@y`."""
        families: dict[str, list[int]] = {name: [] for name in names if name not in self}
        for task in range(len(self.names)) if families else ():
            if (own := self.id(task)).is_instance:
                for prefix in families.keys() & own.prefixes():
                    families[prefix].append(task)
        return [task for name in names for task in families.get(name) or [self.find(self._or_step(name))]]

    def _or_step(self, name: str) -> str:
        """A family that has yet to fan out stands for its instances."""
        step = self.index.get(self.id_of(name).family)
        is_step = name not in self.index and step is not None and self.traits(step).kind is Kind.STEP
        return self.id_of(name).family if is_step else name

    def id(self, task: int) -> TaskId:
        return self.id_of(self.names[task])

    def id_of(self, name: str) -> TaskId:
        """Also for a name that is not in the graph, as in history."""
        return self.ids.get(name) or TaskId.parse(name)

    def visible(self, tasks: Iterable[int]) -> list[int]:
        """These tasks, with each hidden one replaced by the visible tasks that it waits for."""
        found: dict[int, None] = {}
        stack = list(tasks)[::-1]
        while stack:
            task = stack.pop()
            if task not in found:
                found[task] = None
                if task in self.hidden:
                    stack += reversed(self.waits_for[task])
        return [task for task in found if task not in self.hidden]

    def exclusive(self, one: int, other: int) -> bool:
        """Whether no choice of branches runs both tasks."""
        return self.conditions is not None and self.conditions.exclusive(one, other)

    # What follows is for building and growing a graph, which only the core does.

    def cycle_error(self, cycle: Sequence[int]) -> CycleError:
        loop = [task for task in cycle[:-1] if task not in self.hidden] or cycle[:-1]
        return CycleError([self.names[task] for task in (*loop, loop[0])])

    def check_joins(self, tasks: Iterable[int], new_rules: Mapping[int, Rule]) -> None:
        """Refuses an ambiguous join among `tasks`, which are in topological order."""
        if self.conditions is None:
            branches = (branch for rule in new_rules.values() for _, branch in rule.needs if branch)
            if not any(rule.when for rule in new_rules.values()) and not any(branches):
                return
            from longpole.core.conditions import Conditions

            self.conditions = Conditions()
        self.conditions.add(self, tasks)

    def order_cleanups(self, new_rules: Mapping[int, Rule]) -> list[tuple[int, int]]:
        """Puts each new clean-up after its task's descendants. Returns the edges added."""
        cleanups = [task for task, rule in new_rules.items() if rule.undoes is not None]
        if not cleanups:
            return []
        from longpole.core.cleanup import order_cleanups

        return order_cleanups(self, cleanups)

    def growable_copy(self) -> Self:
        from copy import copy

        twin = copy(self)
        with PausedCollector():
            twin.waits_for = invert(self.dependents)
            twin.dependents = [list(later) for later in self.dependents]
            twin.rules = {task: rule._replace(needs=list(rule.needs)) for task, rule in self.rules.items()}
        twin.names, twin.index, twin.hidden = list(self.names), dict(self.index), set(self.hidden)
        twin.ids, twin.cleanup_gates = dict(self.ids), set(self.cleanup_gates)
        twin.costs, twin.wait_counts = list(self.costs), list(self.wait_counts)
        twin.conditions = self.conditions and self.conditions.copy()
        return twin

    def _declared_costs(self, costs: Mapping[str, float]) -> list[float | None]:
        if not costs:
            return [None] * len(self.names)
        same_order = len(costs) == len(self.names) and list(costs) == self.names
        declared: list[Any] = list(costs.values() if same_order else map(costs.get, self.names))
        if not same_order and len(declared) - declared.count(None) != len(costs):
            for name in costs:
                if name not in self.index:
                    raise GraphError(f"costs names unknown task '{name}'{suggest(name, self.index)}")
        are_numbers = {float, int}.issuperset(map(type, declared))
        if are_numbers and min(declared) >= 0 and sum(declared) <= LARGEST_COST:
            return declared
        return [
            checked_cost(cost, name) if name in costs else None
            for name, cost in zip(self.names, declared, strict=True)
        ]


def read_steps(steps: Iterable[Any]) -> tuple[dict[str, Iterable[str]], dict[str, float], dict[str, Traits]]:
    """The needs, costs and traits of foreign objects."""
    needs: dict[str, Iterable[str]] = {}
    costs: dict[str, float] = {}
    traits: dict[str, Traits] = {}
    for step in steps:
        if not (hasattr(step, "id") and hasattr(step, "needs")):
            raise GraphError(f"each step must have .id and .needs, and {step!r} does not")
        name = step.id
        if name in needs:
            raise GraphError(f"two tasks are named '{name}'", name)
        needs[name] = step.needs
        if (cost := getattr(step, "cost", None)) is not None:
            costs[name] = cost
        said = {key: value for key in _STEP_TRAITS if (value := getattr(step, key, None))}
        if said:
            for key in said.keys() & {"after", "when", "branches"}:
                said[key] = as_names(said[key], name, key)
            traits[name] = Traits(**said)
    return needs, costs, traits


_STEP_TRAITS = ("after", "when", "branches", "join", "always", "allow_failure", "resources")
