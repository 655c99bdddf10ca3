"""Adds tasks to a graph that is running. The work done is in proportion to the addition."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from longpole.core.errors import GraphError
from longpole.core.graph import MOST_TASKS, Graph
from longpole.core.ids import TaskId
from longpole.core.linking import Linker, Needs, checked_cost, listed_needs
from longpole.core.states import PENDING, SUCCEEDED
from longpole.core.topology import find_cycle, invert, reachable, topological_order
from longpole.core.traits import PLAIN, Rule, Traits


class Addition(NamedTuple):
    needs: Needs
    costs: Mapping[str, float] = MappingProxyType({})
    traits: Mapping[str, Traits] = MappingProxyType({})
    # Tasks in `needs` that exist already and are declared afresh. Their earlier edges remain, but only order.
    revised: Collection[str] = ()
    # Pending tasks that gain every new task as a need.
    before: Collection[str] = ()
    ids: Mapping[str, TaskId] = MappingProxyType({})


class Grown(NamedTuple):
    order: list[int]  # The new tasks, in topological order.
    edges: list[tuple[int, int]]


def grow(graph: Graph, addition: Addition, states: Sequence[int], adder: int | None) -> Grown:
    """Applies the addition, or raises `GraphError` and leaves the graph as it was.

    Only pending tasks, and the `adder` that makes the addition, can be given more to wait for.
    """
    for name in (*addition.revised, *addition.before):
        if states[task := graph.find(name)] != PENDING and task != adder:
            raise GraphError(f"task '{name}' is no longer pending, so it cannot wait for more", name)
    fresh = [name for name in addition.needs if name not in addition.revised]
    for name in fresh:
        if name in graph.index:
            raise GraphError(f"two tasks are named '{name}'", name)
    if len(graph.names) + len(fresh) > MOST_TASKS:
        raise GraphError(f"the graph would grow past the limit of {MOST_TASKS:,} tasks")
    costs = {name: checked_cost(cost, name) for name, cost in addition.costs.items()}

    first = len(graph.names)
    for name in fresh:
        graph.add_task(name)
    old_rules = {task: graph.rules.get(task) for task in map(graph.index.__getitem__, addition.revised)}
    try:
        for name in costs:
            graph.find(name)
        order, edges, rules = _link(graph, addition, states, first)
    except GraphError:
        _undo(graph, first, old_rules)
        raise

    for task in range(first, len(graph.names)):
        graph.waits_for[task] = []
    for earlier, later in edges:
        graph.add_edge(earlier, later)
    for name in addition.before:
        if rule := graph.rules.get(graph.index[name]):
            rule.needs.extend((task, None) for task in order)
    for name, cost in costs.items():
        graph.costs[graph.index[name]] = cost
    graph.ids.update(addition.ids)
    graph.hidden.update(task for task, rule in rules.items() if rule.traits.hidden)
    graph.__dict__.pop("order", None)
    declared = len(graph.names)
    edges += graph.order_cleanups(rules)
    return Grown([*order, *range(declared, len(graph.names))], edges)


def _link(
    graph: Graph, addition: Addition, states: Sequence[int], first: int
) -> tuple[list[int], list[tuple[int, int]], dict[int, Rule]]:
    """Validates the addition. Of the graph it changes only the rules, and the new tasks' own entries."""
    names = list(addition.needs)
    traits = {**dict.fromkeys(addition.revised, PLAIN), **addition.traits}
    dependents: defaultdict[int, list[int]] = defaultdict(list)
    linker = Linker(graph.index, traits, graph.rules, graph.needs_are_values)
    _, rules = linker.link(
        map(graph.index.__getitem__, names), names, listed_needs(addition.needs), dependents
    )
    new_tasks = range(first, len(graph.names))
    edges = [(earlier, task) for earlier, later in dependents.items() for task in later]
    edges += [(task, graph.index[name]) for name in addition.before for task in new_tasks]
    gained: defaultdict[int, list[int]] = defaultdict(list)
    for earlier, task in edges:
        gained[task].append(earlier)

    def open_waits(task: int) -> list[int]:
        earlier = (*graph.waits_for[task], *gained.get(task, ()))
        return [other for other in earlier if other >= first or states[other] < SUCCEEDED]

    # A cycle must use a new edge, and so lies upstream of where one starts, among tasks that have not ended.
    starts = [*new_tasks, *(task for task in dependents if task < first and states[task] < SUCCEEDED)]
    closes_loops = addition.revised or addition.before
    region = sorted(reachable(starts, open_waits) if closes_loops else new_tasks)
    local = {task: position for position, task in enumerate(region)}
    waits_for = [[local[other] for other in open_waits(task) if other in local] for task in region]
    local_order = topological_order(invert(waits_for), list(map(len, waits_for)))
    if len(local_order) < len(region):
        raise graph.cycle_error([region[position] for position in find_cycle(waits_for, local_order)])
    order = [task for position in local_order if (task := region[position]) >= first]

    graph.rules.update(rules)
    for task in new_tasks:
        graph.waits_for[task] = gained.get(task, [])
    graph.check_joins([*order, *map(graph.index.__getitem__, addition.revised)], rules)
    return order, edges, rules


def _undo(graph: Graph, first: int, old_rules: Mapping[int, Rule | None]) -> None:
    for task in range(first, len(graph.names)):
        del graph.index[graph.names[task]]
        graph.rules.pop(task, None)
    for column in (graph.names, graph.dependents, graph.waits_for, graph.wait_counts, graph.costs):
        del column[first:]
    for task, rule in old_rules.items():
        if rule is None:
            graph.rules.pop(task, None)
        else:
            graph.rules[task] = rule
