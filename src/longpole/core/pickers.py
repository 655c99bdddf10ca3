"""The two policies that do more than rank: `waves` may hold a task back, and `lookahead` may prefer another."""

from collections.abc import Callable
from typing import Final

from longpole.core.order import TIE_BITS, Order, remaining_paths
from longpole.core.priority import AHEAD_OF_ALL, INDEX_BITS, Priority, RunState
from longpole.core.topology import longest_lead_ups

_CRITICAL_TENTHS: Final = 9

# `lookahead` follows no more of one task's critical dependents, or a wide fan would make dispatch quadratic.
MOST_WATCHED: Final = 128


def priority_of(order: Order, run: RunState) -> Priority:
    return {"waves": Waves, "lookahead": Lookahead}.get(order.policy, Priority)(order, run)


class Waves(Priority):
    picks = True

    def __init__(self, order: Order, run: RunState) -> None:
        super().__init__(order, run)
        self.waves = run.graph.waves()
        self._open_wave = 0
        for task, wave in enumerate(self.waves):
            self._keys[task] += wave * 2 * AHEAD_OF_ALL if order.first else wave << TIE_BITS + INDEX_BITS

    def pick(self, top: int, best_within: Callable[[int], int], free: int, idle: bool) -> int:
        wave = self.waves[top] if top < len(self.waves) else 0  # Added tasks join the wave under way.
        if idle:
            self._open_wave = wave
        return top if wave <= self._open_wave else -1


class Lookahead(Priority):
    """Keeps slots clear for critical tasks that are about to be released, on a clock of estimates."""

    picks = True

    def __init__(self, order: Order, run: RunState) -> None:
        super().__init__(order, run)
        self._graph = graph = run.graph
        remaining = remaining_paths(graph, order.ticks)
        lead_ups = longest_lead_ups(graph.order, graph.dependents, order.ticks)
        threshold = _CRITICAL_TENTHS * max(remaining, default=0)
        self._critical = {
            task for task, lead_up in enumerate(lead_ups) if 10 * (lead_up + remaining[task]) >= threshold
        }
        self._critical_dependents: dict[int, list[int]] = {}
        self._now = 0
        self._ends: dict[int, int] = {}  # Of running tasks that have estimates of their own.

    def pick(self, top: int, best_within: Callable[[int], int], free: int, idle: bool) -> int:
        task = top
        if top not in self._critical and top not in self.order.first:
            crunch = self._first_crunch(top, free)
            if crunch is not None and (short := best_within(crunch - self._now)) >= 0:
                task = short
        if (end := self._end_if_started(task)) is not None:
            self._ends[task] = end
        return task

    def stopped(self, task: int) -> None:
        self._now = max(self._now, self._ends.pop(task, 0))

    def _end_if_started(self, task: int) -> int | None:
        known = task < len(self.order.ticks) and task not in self.order.guessed
        return self._now + self.order.ticks[task] if known else None

    def _first_crunch(self, top: int, free: int) -> int | None:
        """The first time at which a released critical task would find no slot because `top` holds one."""
        top_end = self._end_if_started(top)
        ends = sorted((max(end, self._now), task) for task, end in self._ends.items())
        spare = free - 1
        still_waiting: dict[int, int] = {}
        for position, (end, task) in enumerate(ends):
            if top_end is not None and top_end <= end:
                return None
            spare += 1 - self._released_by(task, still_waiting)
            if spare < 0 and (position + 1 == len(ends) or ends[position + 1][0] > end):
                return end
        return None

    def _released_by(self, task: int, still_waiting: dict[int, int]) -> int:
        """How many critical tasks its end releases, also through gates."""
        graph = self._graph
        released = 0
        ended = [task]
        for earlier in ended:
            if earlier not in self._critical_dependents:
                critical = [later for later in graph.dependents[earlier] if later in self._critical]
                self._critical_dependents[earlier] = critical[:MOST_WATCHED]
            for dependent in self._critical_dependents[earlier]:
                still_waiting[dependent] = left = (
                    still_waiting.get(dependent, self._run.waiting[dependent]) - 1
                )
                if not left and dependent in graph.hidden:
                    ended.append(dependent)
                elif not left:
                    released += 1
        return released
