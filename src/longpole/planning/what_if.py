"""Estimates with some costs replaced."""

from collections.abc import Mapping

from longpole.core.errors import GraphError, UsageError, suggest
from longpole.core.graph import Graph
from longpole.core.linking import checked_cost
from longpole.core.traits import Kind
from longpole.planning.costs import Estimates, ticks_or_defaults, to_ticks


def with_costs(graph: Graph, estimates: Estimates, costs: Mapping[str, float]) -> Estimates:
    """`costs` are seconds by task or family. A task's own entry wins over its family's."""
    if not costs:
        return estimates
    changes: dict[int, int] = {}
    for name in sorted(costs, key=lambda name: len(graph.id_of(name).items)):
        changes.update(dict.fromkeys(_tasks_named(graph, name), to_ticks(checked_cost(costs[name], name))))
    ticks = list(ticks_or_defaults(graph, estimates))
    for task, changed in changes.items():
        ticks[task] = changed
    guessed = {task for task in estimates.guessed if task not in changes}
    return estimates._replace(ticks=ticks, guessed=guessed)


def _tasks_named(graph: Graph, name: str) -> list[int]:
    try:
        tasks = graph.named([name])
    except GraphError:
        known = dict.fromkeys([*(graph.id_of(task).family for task in graph), *graph])
        raise UsageError(f"what-if: unknown task '{name}'{suggest(name, known)}") from None
    if work := [task for task in tasks if graph.traits(task).kind is Kind.WORK]:
        return work
    raise UsageError(f"what-if: task '{name}' runs nothing, so it has no cost; name one of its needs")
