"""Times that no order can beat."""

from itertools import accumulate, compress
from math import gcd
from operator import mul

from longpole.core.order import TICKS_PER_SECOND, remaining_paths
from longpole.core.resources import rates, totals
from longpole.core.slots import NEGLIGIBLE_MEMORY
from longpole.core.topology import longest_lead_ups
from longpole.planning.simulation import Scenario


class Bounds:
    """A task's *head* is the longest path that leads to it, and its *tail* the longest that follows it."""

    def __init__(self, scenario: Scenario) -> None:
        graph, ticks = scenario.graph, scenario.ticks
        remaining = remaining_paths(graph, ticks)
        self._scenario = scenario
        self._critical = max(remaining, default=0)
        self._heads = longest_lead_ups(graph.order, graph.dependents, ticks)
        self._tails = [path - own for path, own in zip(remaining, ticks, strict=True)]
        self._grain = gcd(*ticks) or 1  # Every task starts and ends at a multiple of this.
        working = [task for task, own in enumerate(ticks) if own]
        self._by_head = sorted(working, key=self._heads.__getitem__, reverse=True)
        self._by_tail = sorted(working, key=self._tails.__getitem__, reverse=True)
        self._by_length = sorted(working, key=ticks.__getitem__, reverse=True)

    def on(self, jobs: int) -> int:
        return max(self._critical, cpu_bound(self._scenario), *self.by_resource(jobs).values())

    def by_resource(self, jobs: int) -> dict[str, int]:
        """The least time that each resource allows. `cpu` stands for the job slots."""
        scenario, graph, ticks = self._scenario, self._scenario.graph, self._scenario.ticks
        capacities = {**totals(scenario.resources), "cpu": jobs}
        demands = {"cpu": [1] * len(ticks)}
        for task in scenario.cpu if scenario.by_use else ():  # Any number of these may share a CPU.
            demands["cpu"][task] = 0
        if reserved := {
            task: peak
            for task, peak in scenario.memory.items()
            if peak > capacities["memory"] * NEGLIGIBLE_MEMORY
        }:
            demands["memory"] = [
                min(reserved.get(task, 0), capacities["memory"]) for task in range(len(ticks))
            ]
        for task, rule in graph.rules.items():
            for name, amount in rule.traits.resources.items():
                if name not in demands:
                    demands[name] = [0] * len(ticks)
                demands[name][task] = min(amount, capacities[name])
        bounds = {  # The last start under a rate comes a whole number of periods after the first.
            name: (sum(compress(demands.pop(name, ()), ticks)) - 1)
            // rate.amount
            * rate.seconds
            * TICKS_PER_SECOND
            for name, rate in rates(scenario.resources).items()
        }
        for name, amounts in demands.items():
            if capacity := capacities[name]:
                users = [task for task in self._by_length if amounts[task]]
                at_once = capacity // min(map(amounts.__getitem__, users), default=1)
                bound = max(
                    self._by_work(list(map(mul, amounts, ticks)), capacity),
                    self._by_packing(users, at_once),
                )
                bounds[name] = -(-bound // self._grain) * self._grain
        return bounds

    def _by_work(self, work: list[int], capacity: int) -> int:
        """Work with at least some head and some tail must be shared out between the two.

        Trying every pair would be quadratic, so this finds the best head, and then the best tail given that
        head; and the same from the other end.
        """
        bound = 0
        sides = ((self._by_head, self._heads), (self._by_tail, self._tails))
        for (by_near, near), (by_far, far) in (sides, sides[::-1]):
            tasks = [task for task in by_near if work[task]]
            _, least = _best_cut(tasks, near, far, work, capacity)
            tasks = [task for task in by_far if work[task] and near[task] >= least]
            bound = max(bound, _best_cut(tasks, far, near, work, capacity)[0])
        return bound

    def _by_packing(self, longest_first: list[int], slots: int) -> int:
        """Of the k * slots + 1 longest tasks, some slot runs k + 1, one after another."""
        sums = [0, *accumulate(map(self._scenario.ticks.__getitem__, longest_first))]
        heads = list(accumulate(map(self._heads.__getitem__, longest_first), min))
        tails = list(accumulate(map(self._tails.__getitem__, longest_first), min))
        lasts = enumerate(range(0, len(longest_first), slots))
        return max((heads[at] + sums[at + 1] - sums[at - k] + tails[at] for k, at in lasts), default=0)


def cpu_ticks(scenario: Scenario) -> float:
    """The CPU time of the tasks whose use has been measured."""
    return sum(scenario.ticks[task] * share for task, share in scenario.cpu.items())


def cpu_bound(scenario: Scenario) -> int:
    return int(cpu_ticks(scenario) / scenario.cpus) if scenario.cpus else 0


def _best_cut(
    tasks: list[int], near: list[int], far: list[int], work: list[int], capacity: int
) -> tuple[int, int]:
    """The best bound from any leading part of `tasks`, whose `near` falls, and the `near` at which it is cut."""
    amounts = accumulate(map(work.__getitem__, tasks))
    least_far = accumulate(map(far.__getitem__, tasks), min)
    rows = zip(map(near.__getitem__, tasks), amounts, least_far, strict=True)
    return max(((cut - (-amount // capacity) + rest, cut) for cut, amount, rest in rows), default=(0, 0))
