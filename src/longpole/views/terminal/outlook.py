"""What a run's estimates say about its present moment: what is critical, and how long is left."""

import time
from queue import Empty, SimpleQueue
from typing import Final, NamedTuple

from longpole.core.order import TICKS_PER_SECOND, remaining_paths
from longpole.core.states import SUCCEEDED
from longpole.core.traits import Kind
from longpole.planning.snapshot import Snapshot
from longpole.project.launch import Launch
from longpole.views.terminal.progress import Progress
from longpole.views.wording import titled

# A running task is critical if the path ahead of it is at least this share of the longest such path.
_CRITICAL_SHARE: Final = 0.95
# Forecasts take the interpreter away from the run, so they get this share of its time at most.
_FORECAST_SHARE: Final = 0.02
_FORECAST_SECONDS: Final = 1.0
_PATIENCE_SECONDS: Final = 0.05  # A snapshot that takes longer is used for a later frame.


class Running(NamedTuple):
    title: str
    attempt: int
    elapsed: float
    expected: float | None  # None if the task has no history or cost of its own.
    critical: bool


class Outlook:
    """Reads snapshots of the run, on a thread of its own. With no estimates it foretells nothing."""

    def __init__(self, run: Launch, progress: Progress) -> None:
        self.will_grow = False  # A fan-out is still to come, and the time left does not count it.
        self._run = run
        self._progress = progress
        self._arriving: SimpleQueue[Snapshot] = SimpleQueue()
        self._is_awaited = False
        self._snapshot: Snapshot | None = None
        self._ticks: list[int] = []
        self._paths: list[int] = []
        self._expected_end: float | None = None
        self._next_forecast = 0.0

    def running(self, now: float) -> list[Running]:
        """Critical tasks first, then the oldest."""
        if now >= self._next_forecast:
            self._refresh(now)
        tasks, ahead = [], []
        for start in list(self._progress.running.values()):
            elapsed, expected, path = now - start.time, None, 0.0
            if (snapshot := self._snapshot) and (task := snapshot.graph.index.get(start.task)) is not None:
                ticks, guessed = snapshot.estimates.ticks, snapshot.estimates.guessed
                known = task < len(ticks) and ticks[task] and task not in guessed
                expected = ticks[task] / TICKS_PER_SECOND if known else snapshot.graph.costs[task]
                if task < len(self._paths):
                    path = self._paths[task] - min(elapsed * TICKS_PER_SECOND, self._ticks[task] - 1)
            title = titled(start.task, self._run.program.label_of(start.task))
            tasks.append(Running(title, start.attempt, elapsed, expected, False))
            ahead.append(path)
        threshold = _CRITICAL_SHARE * max(ahead, default=0)
        marked = [
            task._replace(critical=0 < path >= threshold) for task, path in zip(tasks, ahead, strict=True)
        ]
        return sorted(marked, key=lambda task: not task.critical)

    def time_left(self, now: float) -> float | None:
        """None also for a run that is stopping, since a forecast counts work that will not be done."""
        return None if self._expected_end is None or self._run.is_stopping else self._expected_end - now

    def _refresh(self, now: float) -> None:
        if not self._is_awaited:
            self._is_awaited = True
            self._run.request_snapshot(self._arriving.put)
        try:
            self._snapshot = snapshot = self._arriving.get(timeout=_PATIENCE_SECONDS)
        except Empty:
            return
        self._is_awaited, began = False, time.thread_time()
        if snapshot.estimates.ticks:
            self._forecast(snapshot, now)
        self._next_forecast = now + max(_FORECAST_SECONDS, (time.thread_time() - began) / _FORECAST_SHARE)

    def _forecast(self, snapshot: Snapshot, now: float) -> None:
        from longpole.planning.forecast import ticks_with_added, time_left

        graph, states = snapshot.graph, snapshot.states
        if len(self._paths) != len(states):
            self._ticks = ticks_with_added(graph, snapshot.estimates)
            self._paths = remaining_paths(graph, self._ticks)
        starts = [start for start in list(self._progress.running.values()) if start.task in graph.index]
        self._expected_end = now + time_left(
            snapshot, {graph.index[each.task]: now - each.time for each in starts}
        )
        self.will_grow = not graph.needs_are_values and any(
            rule.traits.kind is Kind.STEP and states[task] < SUCCEEDED for task, rule in graph.rules.items()
        )
