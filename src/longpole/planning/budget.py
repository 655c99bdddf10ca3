"""What planning may spend.

Work is counted in *steps*, each about a microsecond on a modest machine, and never read from a clock, so the
same inputs always give the same plan.
"""

from typing import Final

from longpole.core.graph import Graph
from longpole.core.order import TICKS_PER_SECOND
from longpole.planning.costs import Estimates

STEPS_PER_SECOND: Final = 1_000_000
_PARTS_OF_MAKESPAN: Final = 125
_STEPS_TO_LOAD_SEARCH: Final = 4_000


def steps_in(ticks: int) -> int:
    return ticks * STEPS_PER_SECOND // TICKS_PER_SECOND


def search_steps(makespan: int) -> int:
    """What a search may spend on a run of so many ticks: under 1% of it, and a second at most."""
    return min(steps_in(makespan) // _PARTS_OF_MAKESPAN, STEPS_PER_SECOND) - _STEPS_TO_LOAD_SEARCH


def slowdown(estimates: Estimates) -> int:
    """How many times as much a simulation costs when it has measured use to count and share out."""
    return 6 if estimates.cpu or estimates.memory else 1


def simulation_steps(graph: Graph) -> int:
    """What it costs to make an order and simulate it."""
    return 30 + 7 * len(graph.names) // 4 + sum(graph.wait_counts) // 12 + 6 * len(graph.rules)


def lookahead_steps(graph: Graph, jobs: int) -> int:
    """The same for `lookahead`, which looks over the running tasks and their dependents at each start."""
    from longpole.core.pickers import MOST_WATCHED

    size, widest = len(graph.names), max(map(len, graph.dependents))
    return 4 * simulation_steps(graph) + size * (min(jobs, size) * 2 // 3 + min(widest, MOST_WATCHED) // 8)
