"""Drives the scheduler on a virtual clock of whole ticks."""

from collections.abc import Iterable, Mapping, Sequence
from heapq import heappop, heappush
from types import MappingProxyType
from typing import Final, NamedTuple

from longpole.core.graph import Graph
from longpole.core.machine import Machine
from longpole.core.order import Order
from longpole.core.resources import Capacities
from longpole.core.states import SKIPPED, SUCCEEDED

NEVER: Final = -1
_TASK_BITS: Final = 32
_TASK_MASK: Final = (1 << _TASK_BITS) - 1


class Scenario(NamedTuple):
    """What happens to tasks. The scheduler is not told: it knows only the estimates in its `Order`."""

    graph: Graph
    ticks: Sequence[int]
    resources: Capacities = MappingProxyType({})
    branches: Mapping[int, str] = MappingProxyType({})  # What each decider chooses.
    settled: Mapping[int, int] = MappingProxyType({})  # Tasks that end at once and in no slot, in this state.
    pruned: frozenset[int] = frozenset()  # The tasks that those choices are known to skip.


class Schedule(NamedTuple):
    makespan: int
    ends: list[int]  # By task. NEVER for one that was skipped.
    started: list[int]  # The tasks that took a slot, in order.

    def end_of(self, tasks: Iterable[int]) -> int:
        """When the last of these tasks ends."""
        return max([0, *map(self.ends.__getitem__, tasks)])


def simulate(scenario: Scenario, order: Order, jobs: int) -> Schedule:
    """Tasks that end at the same instant all end before any starts."""
    graph, ticks, resources, branches, settled, _ = scenario
    machine = Machine(graph, order, jobs, resources, checks=settled.__contains__ if settled else None)
    take, end, aside, notices = machine.take, machine.end, machine.aside, machine.notices
    ends = [NEVER] * len(ticks)
    started: list[int] = []
    running: list[int] = []  # A heap of end times, each with its task in the low bits.
    machine.instant = now = 0
    while True:
        if aside or notices:
            _pass_through(machine, scenario, ends, now)
        while (task := take()) >= 0:
            started.append(task)
            ends[task] = finish = now + ticks[task]
            heappush(running, finish << _TASK_BITS | task)
        if not running:
            return Schedule(now, ends, started)
        machine.instant = now = running[0] >> _TASK_BITS
        last_of_instant = running[0] | _TASK_MASK
        while running and running[0] <= last_of_instant:
            task = heappop(running) & _TASK_MASK
            if branches and task in branches:
                machine.choose(task, branches[task])
            end(task)


def _pass_through(machine: Machine, scenario: Scenario, ends: list[int], now: int) -> None:
    """Ends what takes no slot, and notes what the machine ended by itself."""
    for task in machine.aside:  # The list grows as tasks end.
        if task in scenario.branches:
            machine.choose(task, scenario.branches[task])
        ends[task] = now
        machine.end(task, scenario.settled.get(task, SUCCEEDED))
    for task, pruned_needs in machine.notices:
        if pruned_needs is None and machine.states[task] != SKIPPED:
            ends[task] = now
    machine.aside.clear()
    machine.notices.clear()
