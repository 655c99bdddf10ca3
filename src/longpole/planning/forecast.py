"""How much longer a run that is under way will take."""

from collections.abc import Mapping

from longpole.core.graph import Graph
from longpole.core.order import TICKS_PER_SECOND, order_by
from longpole.core.states import RUNNING, SUCCEEDED
from longpole.planning.assumptions import assumed_branches
from longpole.planning.costs import Estimates, ticks_or_defaults, to_ticks
from longpole.planning.simulation import Scenario, simulate
from longpole.planning.snapshot import Snapshot


def ticks_with_added(graph: Graph, estimates: Estimates) -> list[int]:
    """The estimates, followed by the costs that the run gave to tasks that it has added since."""
    ticks = list(ticks_or_defaults(graph, estimates))
    return ticks + [to_ticks(cost or 0.0) for cost in graph.costs[len(ticks) :]]


def time_left(snapshot: Snapshot, elapsed: Mapping[int, float]) -> float:
    """Seconds, from one simulation. `elapsed` is how long each running task has run.

    An overdue task is taken to end now.
    """
    graph, estimates, order, jobs, resources, states, branches, by_use = snapshot
    ticks = ticks_with_added(graph, estimates)
    if len(order.weights) < len(ticks):
        order = order_by(graph, order.policy, ticks, order.guessed)._replace(first=order.first)

    running = [task for task, state in enumerate(states) if state == RUNNING]
    weights = list(order.weights)
    heaviest = max(weights, default=0) + 1
    for task in running:  # They must be the first to get their slots back.
        ticks[task] = max(ticks[task] - to_ticks(elapsed.get(task, 0.0)), 0)
        weights[task] = heaviest
    order = order._replace(weights=weights, first={*order.first, *running})

    ended = {task: state for task, state in enumerate(states) if state >= SUCCEEDED}
    to_choose = {task: name for task, name in assumed_branches(graph, ticks, {}).items() if task not in ended}
    scenario = Scenario.of(graph, estimates, resources, jobs if by_use else None, by_use)
    scenario = scenario._replace(ticks=ticks, branches={**to_choose, **branches}, settled=ended)
    return simulate(scenario, order, jobs).makespan / TICKS_PER_SECOND
