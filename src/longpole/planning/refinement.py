"""Improves a schedule by simulating it backward and forward.

Run the reversed graph, with the task that ended last going first, and everything packs against the end. A
task's end time in that run says how long before the end it must start: its remaining path, with the waits for
slots and resources counted. Run forward on those priorities and gaps close. When that stops helping, seeded
perturbations give it new places to start from.
"""

from collections.abc import Callable, Collection, Sequence
from operator import attrgetter
from random import Random
from typing import Final

from longpole.core.graph import Graph
from longpole.core.order import Order
from longpole.core.topology import reachable
from longpole.core.traits import Kind, Traits
from longpole.planning.simulation import Scenario, Schedule, simulate

_FINE: Final = 1 << 16  # Random fractions are whole numbers below this, so that no float meets a duration.
_PATIENCE: Final = 12  # Fruitless tries for each task.
_makespan = attrgetter("makespan")


class Refiner:
    """`first` go ahead of all others, and `working` are the tasks that take a slot."""

    def __init__(self, scenario: Scenario, jobs: int, first: Collection[int], working: Sequence[int]) -> None:
        self._scenario = scenario
        self._mirror = scenario._replace(
            graph=_mirrored(scenario.graph, set(working)), branches={}, settled={}
        )
        self._jobs = jobs
        self._first = first
        self._working = working
        self._mean_ticks = sum(scenario.ticks) // len(working)
        self._random = Random(0)
        self._simulations_left = 0

    def improve(
        self, seeds: Sequence[Schedule], simulations: int, goal: int, is_allowed: Callable[[Schedule], bool]
    ) -> list[Schedule]:
        """The best schedule found without perturbation, which is the less brittle, and the best of all."""
        self._simulations_left = simulations
        packed: list[Schedule] = []
        for seed in seeds:
            if self._simulations_left >= 2 and not any(schedule.makespan <= goal for schedule in packed):
                packed += filter(is_allowed, [self._pack_repeatedly(seed)])
        if not packed:
            return []
        plain = best = current = min(packed, key=_makespan)
        moves = (self._shake, self._lift, self._shake, self._swap)
        tries = fruitless = 0
        patience = _PATIENCE * len(self._working)
        while self._simulations_left >= 3 and best.makespan > goal and fruitless < patience:
            schedule = moves[tries % len(moves)](current)
            tries += 1
            fruitless += 1
            # Taking a slightly worse one now and then leads out of a dead end.
            tolerance = self._part_of(min(self._mean_ticks, best.makespan - goal) // 3)
            longest = min(current.makespan + tolerance, best.makespan + 3 * tolerance)
            if schedule.makespan <= longest and is_allowed(schedule):
                current = schedule
                if schedule.makespan < best.makespan:
                    best, fruitless = schedule, 0
        return [plain] if best is plain else [plain, best]

    def _shake(self, schedule: Schedule) -> Schedule:
        """Moves every task a little."""
        reach = (self._mean_ticks << self._random.randrange(5) >> 2) // _FINE + 1
        bits = self._random.getrandbits
        return self._pack([end + reach * bits(16) for end in schedule.ends])

    def _lift(self, schedule: Schedule) -> Schedule:
        """Moves a task, most likely a join, together with all that it waits for."""
        graph = self._scenario.graph
        task = self._random.choice(self._working)
        if graph.dependents[task]:
            task = self._random.choice(graph.dependents[task])
        shift = self._part_of(self._part_of(schedule.makespan)) * self._random.choice((1, 1, -1))
        priorities = self._priorities(schedule)
        for earlier in reachable([task], graph.waits_for.__getitem__):
            priorities[earlier] += shift
        moved = self._forward(priorities)
        return min(self._pack(moved.ends), moved, key=_makespan)

    def _swap(self, schedule: Schedule) -> Schedule:
        """Exchanges a task that holds up the end for one that is a little shorter."""
        ticks, ends = self._scenario.ticks, schedule.ends
        ending_at = {ends[task]: task for task in self._working if ticks[task]}
        chain, time = [], schedule.makespan
        while time:
            chain.append(task := ending_at[time])
            time = schedule.start_of(task, ticks)
        late = self._random.choice(chain)
        others = self._random.choices(self._working, k=6)
        other = max(others, key=lambda task: ticks[task] if ticks[task] < ticks[late] else -1)
        priorities = self._priorities(schedule)
        priorities[late], priorities[other] = priorities[other], priorities[late]
        return self._forward(priorities)

    def _pack_repeatedly(self, seed: Schedule) -> Schedule:
        best = self._pack(seed.ends)
        while self._simulations_left >= 2 and (schedule := self._pack(best.ends)).makespan < best.makespan:
            best = schedule
        if best.makespan > seed.makespan:  # The seed itself may idle, as `waves` does, so it is replayed.
            return min(best, self._forward(self._priorities(seed)), key=_makespan)
        return best

    def _pack(self, ends: Sequence[int]) -> Schedule:
        self._simulations_left -= 1
        return self._forward(simulate(self._mirror, Order("critical-path", ends), self._jobs).ends)

    def _forward(self, priorities: Sequence[int]) -> Schedule:
        self._simulations_left -= 1
        return simulate(self._scenario, Order("critical-path", priorities, first=self._first), self._jobs)

    def _priorities(self, schedule: Schedule) -> list[int]:
        """Earliest start first."""
        return [own - end for own, end in zip(self._scenario.ticks, schedule.ends, strict=True)]

    def _part_of(self, amount: int) -> int:
        return amount * self._random.randrange(_FINE) // _FINE


def _mirrored(graph: Graph, working: Collection[int]) -> Graph:
    """Every edge turned round. Conditions are gone: a task that took no slot is a group."""
    names = graph.names
    traits = {name: Traits(kind=Kind.GROUP) for task, name in enumerate(names) if task not in working}
    for task, rule in graph.rules.items():
        if rule.traits.resources and task in working:
            traits[names[task]] = Traits(resources=rule.traits.resources)
    needs = {name: [names[later] for later in graph.dependents[task]] for task, name in enumerate(names)}
    return Graph(needs, traits=traits)
