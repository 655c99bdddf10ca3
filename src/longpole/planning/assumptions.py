"""What a plan takes for granted: which branches are chosen, and so which tasks cost nothing."""

from collections.abc import Collection, Mapping, Sequence

from longpole.core.graph import Graph
from longpole.core.order import order_by, remaining_paths
from longpole.core.states import CACHED
from longpole.planning.simulation import NEVER, Scenario, simulate


def assume(scenario: Scenario, hits: Collection[int], last_branches: Mapping[str, str]) -> Scenario:
    """The scenario as a run in which nothing fails. Pruned tasks and hits take no time in it."""
    graph, ticks = scenario.graph, scenario.ticks
    branches = assumed_branches(graph, ticks, last_branches)
    scenario = scenario._replace(branches=branches, settled=dict.fromkeys(hits, CACHED))
    pruned: set[int] = set()
    has_cleanups = any(rule.undoes is not None for rule in graph.rules.values())  # A hit needs none.
    if graph.conditions is not None or has_cleanups:  # What is pruned is the same in any order.
        ends = simulate(scenario, order_by(graph, "fifo"), 1).ends
        pruned = {task for task, end in enumerate(ends) if end == NEVER}
    if pruned or hits:
        ticks = list(ticks)
        for task in (*pruned, *hits):
            ticks[task] = 0
    reached = {task: branch for task, branch in branches.items() if task not in pruned}
    return scenario._replace(ticks=ticks, branches=reached, pruned=frozenset(pruned))


def assumed_branches(graph: Graph, ticks: Sequence[int], last_branches: Mapping[str, str]) -> dict[int, str]:
    """Each decider's last branch; else the one that leads to the longest path, or the first such."""
    deciders = {task: rule.traits.branches for task, rule in graph.rules.items() if rule.traits.branches}
    if not deciders:
        return {}
    remaining = remaining_paths(graph, ticks)
    longest: dict[tuple[int, str | None], int] = {}
    for task, rule in graph.rules.items():
        conditions = [(decider, branch) for decider, branches in rule.when.items() for branch in branches]
        for port in (*rule.needs, *conditions):
            if port[1] is not None:
                longest[port] = max(longest.get(port, 0), remaining[task])
    assumed = {}
    for task, branches in sorted(deciders.items()):
        last = last_branches.get(graph.names[task], "")
        lengths = [longest.get((task, branch), 0) for branch in branches]
        assumed[task] = last if last in branches else branches[lengths.index(max(lengths))]
    return assumed
