"""What the views know of a run that is under way."""

from longpole.core.events import (
    BranchChosen,
    Event,
    RunStarted,
    TaskCached,
    TaskCancelled,
    TaskFailed,
    TaskRetrying,
    TasksAdded,
    TaskSkipped,
    TaskStarted,
    TaskSucceeded,
)
from longpole.core.states import State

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
        self.running: dict[str, TaskStarted] = {}
        self.spent: dict[str, float] = {}  # Seconds, over all the attempts that have ended.
        self.branches: dict[str, str] = {}

    def observe(self, event: Event) -> None:
        if type(event) is TaskStarted:
            self.running[event.task] = event
        elif state := _STATE_AFTER.get(type(event)):
            self.counts[state] += 1
            self.ended += 1
            self.allowed += type(event) is TaskFailed and event.allowed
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
        return start


# A task that adds tasks gives up its slot, and ends only after them.
_ENDINGS = (TaskSucceeded, TaskFailed, TaskRetrying, TaskCancelled, TaskCached, TaskSkipped, TasksAdded)
