"""What the views know of a run that is under way."""

from collections import Counter

from longpole.core.events import (
    BranchChosen,
    Event,
    RunFinished,
    RunStarted,
    TaskCached,
    TaskCancelled,
    TaskFailed,
    TaskReady,
    TaskRetrying,
    TasksAdded,
    TaskSkipped,
    TaskStarted,
    TaskSucceeded,
)
from longpole.core.states import State
from longpole.core.units import format_duration
from longpole.views.wording import gains, tally

_STATE_AFTER: dict[type[Event], State] = {
    TaskSucceeded: State.SUCCEEDED,
    TaskCached: State.CACHED,
    TaskFailed: State.FAILED,
    TaskSkipped: State.SKIPPED,
    TaskCancelled: State.CANCELLED,
}


class Progress:
    """Counts and times, from events."""

    def __init__(self) -> None:
        self.started = 0.0
        self.total = 0
        self.ended = 0
        self.counts: dict[str, int] = dict.fromkeys(_STATE_AFTER.values(), 0)
        self.allowed = 0  # Of the failures.
        self.retried = 0  # Of the successes.
        self.saved = 0.0  # The seconds that cache hits took when they ran.
        self.running: dict[str, TaskStarted] = {}
        self.spent: dict[
            str, float
        ] = {}  # Seconds, over all the attempts that have ended, and the delays between.
        self.cpu_seconds: dict[str, float] = {}
        self.branches: dict[str, str] = {}

    def observe(self, event: Event) -> None:
        if type(event) is TaskStarted:
            self.running[event.task] = event
        elif state := _STATE_AFTER.get(type(event)):
            self.counts[state] += 1
            self.ended += 1
            self.allowed += type(event) is TaskFailed and event.allowed
            if type(event) is TaskCached:
                self.saved += event.saved or 0.0
        elif type(event) is RunStarted:
            self.started, self.total = event.time, event.tasks
        elif type(event) is TasksAdded:
            self.total += len(event.tasks) - event.replaced
        elif type(event) is BranchChosen:
            self.branches[event.task] = event.branch

    def end_attempt(self, event: Event) -> TaskStarted | None:
        """The start of the attempt that this event ends, if it ends one."""
        if not isinstance(event, _ENDINGS) or (start := self.running.pop(event.task, None)) is None:
            return None
        self.spent[event.task] = self.spent.get(event.task, 0.0) + max(event.time - start.time, 0.0)
        if type(event) is TaskSucceeded:
            self.retried += start.attempt > 1
            if event.cpu_seconds is not None:
                self.cpu_seconds[event.task] = event.cpu_seconds
        elif type(event) is TaskRetrying:
            self.spent[event.task] += event.delay
        return start

    def outcome(self, finished: RunFinished) -> tuple[str, str]:
        """Such as `Done in 3s`, and `4 succeeded, 2 cached; the cache saved 1m`."""
        verdict = "Done in" if finished.status == "succeeded" else f"Run {finished.status} after"
        counts = tally(Counter(finished.states.values()), self.allowed) or "0 tasks"
        return f"{verdict} {format_duration(finished.duration)}", "; ".join(
            [counts, *gains(self.retried, self.saved)]
        )


# A task that adds tasks gives up its slot, and ends only after them. So does a service that is ready.
_ENDINGS = (
    TaskSucceeded,
    TaskFailed,
    TaskRetrying,
    TaskCancelled,
    TaskCached,
    TaskSkipped,
    TasksAdded,
    TaskReady,
)
