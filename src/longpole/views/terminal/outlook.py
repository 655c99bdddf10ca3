"""What a run's estimates say about its present moment: what is critical, and how long is left."""

import time
from copy import copy
from typing import Final, NamedTuple

from longpole.core.order import TICKS_PER_SECOND, remaining_paths
from longpole.core.states import SUCCEEDED
from longpole.core.traits import Kind
from longpole.views.terminal.progress import Progress, Run

# A running task is critical if the path ahead of it is at least this share of the longest such path.
_CRITICAL_SHARE: Final = 0.95
# Forecasts take the interpreter away from the run, so they get this share of its time at most.
_FORECAST_SHARE: Final = 0.02
_FORECAST_SECONDS: Final = 1.0


class Running(NamedTuple):
    name: str
    attempt: int
    elapsed: float
    expected: float | None  # None if the task has no history or cost of its own.
    critical: bool


class Outlook:
    """Reads the run from another thread, without stopping it. With no estimates it foretells nothing."""

    def __init__(self, run: Run, progress: Progress) -> None:
        self.will_grow = False  # A fan-out is still to come, and the time left does not count it.
        self._run = run
        self._progress = progress
        self._ticks: list[int] = []
        self._paths: list[int] = []
        self._expected_end: float | None = None
        self._next_forecast = 0.0

    def running(self, now: float) -> list[Running]:
        """Critical tasks first, then the oldest."""
        try:
            self._refresh(now)
        except Exception:  # A graph that grows meanwhile is torn in any number of ways.
            if not self._run.program.can_grow:
                raise
            self._next_forecast = now + _FORECAST_SECONDS
        graph, (ticks, guessed, _) = self._run.program.graph, self._run.estimates
        tasks, ahead = [], []
        for start in list(self._progress.running.values()):
            task, elapsed = graph.index[start.task], now - start.time
            known = task < len(ticks) and ticks[task] and task not in guessed
            expected = ticks[task] / TICKS_PER_SECOND if known else graph.costs[task]
            tasks.append(Running(start.task, start.attempt, elapsed, expected, False))
            if task < len(self._paths):
                ahead.append(self._paths[task] - min(elapsed * TICKS_PER_SECOND, self._ticks[task] - 1))
            else:
                ahead.append(0)
        threshold = _CRITICAL_SHARE * max(ahead, default=0)
        marked = [
            task._replace(critical=0 < path >= threshold) for task, path in zip(tasks, ahead, strict=True)
        ]
        return sorted(marked, key=lambda task: not task.critical)

    def time_left(self, now: float) -> float | None:
        """None also for a run that is stopping, since the last forecast counts work that will not be done."""
        machine = self._run.machine
        return None if self._expected_end is None or (machine and machine.halt) else self._expected_end - now

    def _refresh(self, now: float) -> None:
        run = self._run
        if now < self._next_forecast or not run.estimates.ticks or (machine := run.machine) is None:
            return
        from longpole.planning.forecast import ticks_with_added, time_left

        began = time.thread_time()
        graph = copy(machine.graph)  # What is worked out from a torn graph must not be cached on the run's.
        elapsed = {
            graph.index[start.task]: now - start.time for start in list(self._progress.running.values())
        }
        states, branches = bytes(machine.states), dict(machine.outcomes.branches)
        if len(self._paths) != len(states):
            self._ticks = ticks_with_added(graph, run.estimates)
            self._paths = remaining_paths(graph, self._ticks)
        left = time_left(
            graph, run.estimates, run.order, machine.jobs, run.resources, states, elapsed, branches
        )
        self.will_grow = not graph.needs_are_values and any(
            rule.traits.kind is Kind.STEP and states[task] < SUCCEEDED for task, rule in graph.rules.items()
        )
        self._expected_end = now + left
        self._next_forecast = now + max(_FORECAST_SECONDS, (time.thread_time() - began) / _FORECAST_SHARE)
