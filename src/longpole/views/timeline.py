"""A schedule, simulated or recorded, laid out on workers.

This reads times that are already fixed. It decides nothing about order.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from heapq import heappop, heappush
from typing import NamedTuple, Self

from longpole.core.graph import Graph
from longpole.core.traits import Kind
from longpole.planning.plan import Plan


class Span(NamedTuple):
    """One attempt."""

    start: float
    end: float
    held: Mapping[str, float]


class Timeline:
    """`spans` has the attempts of each task that was started."""

    def __init__(self, graph: Graph, spans: Mapping[int, Sequence[Span]]) -> None:
        self.graph = graph
        self.spans = spans

    @classmethod
    def of_plan(cls, plan: Plan) -> Self:
        graph, cached, spans = plan.graph, set(plan.cached), {}
        for name, start, end in plan.schedule:
            if name not in cached and graph.traits(task := graph.index[name]).kind is Kind.WORK:
                spans[task] = [Span(start, end, plan.held[task])]
        return cls(graph, spans)

    @cached_property
    def lanes(self) -> dict[int, list[list[int]]]:
        """The workers that each attempt took, from 0: one for each `cpu`, and at least one."""
        lanes: dict[int, list[list[int]]] = {task: [] for task in self.spans}
        busy: list[tuple[float, int]] = []
        free: list[int] = []
        attempts = (
            (start, end, task, held.get("cpu", 0))
            for task, own in self.spans.items()
            for start, end, held in own
        )
        for start, end, task, cpu in sorted(attempts):
            while busy and busy[0][0] <= start:
                heappush(free, heappop(busy)[1])
            lanes[task].append(taken := [])
            for _ in range(max(round(cpu), 1)):
                taken.append(heappop(free) if free else len(busy))
                heappush(busy, (end, taken[-1]))
        return lanes

    @cached_property
    def last_needs(self) -> list[tuple[float, int]]:
        """When each task's predecessors had all ended, and the started task (or -1) that ended then."""
        last_needs = [(0.0, -1)] * len(self.graph.names)
        for task in self.graph.order:
            cleared = (self.spans[task][-1].end, task) if task in self.spans else last_needs[task]
            for later in self.graph.dependents[task]:
                last_needs[later] = max(last_needs[later], cleared)
        return last_needs
