"""Drives the scheduler on a virtual clock of whole ticks."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from heapq import heappop, heappush
from math import ceil, inf
from types import MappingProxyType
from typing import Final, NamedTuple, Self

from longpole.core.graph import Graph
from longpole.core.machine import Machine
from longpole.core.order import TICKS_PER_SECOND, Order
from longpole.core.resources import Capacities, Pool
from longpole.core.slots import NEGLIGIBLE_MEMORY
from longpole.core.states import SKIPPED, SUCCEEDED
from longpole.planning.costs import Estimates, ticks_or_defaults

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
    cpu: Mapping[int, float] = MappingProxyType({})  # The CPUs that each task was measured to keep busy.
    memory: Mapping[int, int] = MappingProxyType({})  # Its measured peak.
    cpus: int | None = None  # That exist.
    by_use: bool = False  # Tasks are counted by the CPU that they use, and the job count is the CPUs.

    @classmethod
    def of(
        cls, graph: Graph, estimates: Estimates, resources: Capacities, cpus: int | None, by_use: bool
    ) -> Self:
        """Everything goes as estimated."""
        ticks = ticks_or_defaults(graph, estimates)
        return cls(
            graph, ticks, resources, cpu=estimates.cpu, memory=estimates.memory, cpus=cpus, by_use=by_use
        )

    @property
    def use_matters(self) -> bool:
        """Whether what tasks were measured to use has any say in when they start."""
        negligible = Pool(self.resources).totals["memory"] * NEGLIGIBLE_MEMORY
        return bool(self.cpu and self.by_use) or max(self.memory.values(), default=0) > negligible

    def expected(self, task: int) -> tuple[float | None, int | None]:
        return self.cpu.get(task), self.memory.get(task)


class Schedule(NamedTuple):
    makespan: int
    ends: list[int]  # By task. NEVER for one that was skipped.
    started: list[int]  # The tasks that took a slot, in order.
    slowed: Mapping[int, int]  # When each task started that took longer than its ticks, for want of a CPU.

    def start_of(self, task: int, ticks: Sequence[int]) -> int:
        return self.slowed.get(task, self.ends[task] - ticks[task])

    def end_of(self, tasks: Iterable[int]) -> int:
        """When the last of these tasks ends."""
        return max([0, *map(self.ends.__getitem__, tasks)])


def simulate(
    scenario: Scenario, order: Order, jobs: int, on_start: Callable[[Machine, int], object] | None = None
) -> Schedule:
    """Tasks that end at the same instant all end before any starts."""
    ticks, branches, settled, cpus = scenario.ticks, scenario.branches, scenario.settled, scenario.cpus
    machine = Machine(
        scenario.graph,
        order,
        jobs,
        scenario.resources,
        checks=settled.__contains__ if settled else None,
        expected=scenario.expected if scenario.use_matters else None,
        by_use=scenario.by_use,
    )
    take, end, aside, notices = machine.take, machine.end, machine.aside, machine.notices
    ends = [NEVER] * len(ticks)
    started: list[int] = []
    running: list[int] = []  # A heap of end times, each with its task in the low bits.
    sharing = _CpuSharing(scenario, cpus, ends) if scenario.cpu and cpus else None
    refills: list[tuple[int, str, int]] = []  # A heap of the times at which what was taken of a rate is back.
    machine.instant = now = 0
    while True:
        if aside or notices:
            _pass_through(machine, scenario, ends, now)
        while (task := take()) >= 0:
            started.append(task)
            ends[task] = finish = now + ticks[task]
            heappush(running, finish << _TASK_BITS | task)
            if on_start:
                on_start(machine, task)
        while machine.slots.spent:
            name, amount = machine.slots.spent.pop()
            heappush(refills, (now + machine.slots.pool.rates[name].seconds * TICKS_PER_SECOND, name, amount))
        if not (running or (refills and machine.has_ready)):
            return Schedule(now, ends, started, sharing.slowed if sharing else {})
        if sharing:
            sharing.share_out(running, now)
        now = running[0] >> _TASK_BITS if running else refills[0][0]
        while refills and refills[0][0] <= now:
            now, name, amount = heappop(refills)
            machine.slots.pool.refill(name, amount)
        machine.instant = now
        last_of_instant = now << _TASK_BITS | _TASK_MASK
        while running and running[0] <= last_of_instant:
            task = heappop(running) & _TASK_MASK
            if branches and task in branches:
                machine.choose(task, branches[task])
            end(task)


class _CpuSharing:
    """Slows tasks while together they would use more CPUs than exist.

    As in an operating system, a task that wants less than an equal part gets all that it wants, and the others
    share the rest equally.
    """

    def __init__(self, scenario: Scenario, cpus: int, ends: list[int]) -> None:
        self.slowed: dict[int, int] = {}
        self._ticks = scenario.ticks
        self._wants = [scenario.cpu.get(task, 0.0) for task in range(len(ends))]
        self._cpus = cpus
        self._ends = ends
        self._speeds: dict[int, float] = {}  # Of the tasks that are being held back.

    def share_out(self, running: list[int], now: int) -> None:
        """Moves the ends of the running tasks to where they fall if nothing else starts or ends."""
        tasks = [key & _TASK_MASK for key in running]
        wants = list(map(self._wants.__getitem__, tasks))
        if not self._speeds and sum(wants) <= self._cpus:
            return
        most = self._fair_part(wants)
        before, ends = self._speeds, self._ends
        self._speeds = speeds = {
            task: most / want for task, want in zip(tasks, wants, strict=True) if want > most
        }
        for task in tasks:
            if (change := before.get(task, 1.0) / speeds.get(task, 1.0)) != 1:
                if task not in self.slowed:
                    self.slowed[task] = ends[task] - self._ticks[task]
                ends[task] = now + ceil((ends[task] - now) * change)
        running[:] = sorted([ends[task] << _TASK_BITS | task for task in tasks])

    def _fair_part(self, wants: list[float]) -> float:
        left, others = float(self._cpus), len(wants)
        for want in sorted(wants):
            if want * others > left:
                return left / others
            left, others = left - want, others - 1
        return inf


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
