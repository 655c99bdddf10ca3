"""What follows when an attempt does not simply succeed: a retry, a wait for another run, or giving up on it."""

from collections.abc import Callable
from functools import partial
from os import urandom
from time import monotonic
from typing import Final

from longpole.cache.protocol import Busy
from longpole.core import events
from longpole.core.errors import OutOfMemory, TaskError, TaskTimeout, some_names
from longpole.core.retry import Retry
from longpole.core.states import ASIDE
from longpole.engine.attempts import RunContext
from longpole.engine.endings import Endings
from longpole.engine.memory_kills import MemoryKills
from longpole.engine.rates import Rates
from longpole.engine.tracking import Cancelled, TrackedAttempt
from longpole.executors.protocol import GRACE_SECONDS, Execution

_LOCK_POLL_SECONDS: Final = 0.05


class Retries:
    """Every method is for the driving thread. A task that waits here holds no slot."""

    def __init__(self, run: RunContext, results: Endings, rates: Rates, kills: MemoryKills) -> None:
        self.next_numbers: dict[int, int] = {}  # For each task that has been tried, its next attempt's.
        self.stuck: dict[int, float] = {}  # Abandoned and still running, with the end of its grace.
        self._run = run
        self._machine, self._journal, self._timers = run.machine, run.journal, run.timers
        self._results = results
        self._rates = rates
        self._kills = kills
        self._delayed: dict[int, Callable[[], None]] = {}
        self._told_of_wait: set[int] = set()

    def attempt_failed(self, attempt: TrackedAttempt) -> None:
        error = attempt.execution.error
        if isinstance(error, Retry) and error.after:
            self._rates.pause(attempt.task, error.after)
        elif killed := self._kills.explain(attempt):
            attempt.execution = attempt.execution._replace(error=killed)
        if self._journal:
            self._journal.attempted(attempt)
        self._retry_or_end(attempt)

    def wait_for_other_run(self, task: int, busy: Busy) -> None:
        if task not in self._told_of_wait:
            self._told_of_wait.add(task)
            self._run.reporter.notice(str(busy))

        def look_again() -> None:
            if busy.is_free():
                self._queue_again(task, "another run")
            else:
                self.wait_for_other_run(task, busy)

        self._delay(task, _LOCK_POLL_SECONDS, look_again)

    def abandon(self, attempt: TrackedAttempt) -> None:
        """Goes on without an attempt that cannot be killed. A retry waits for it, for the grace period."""
        task, error = attempt.task, attempt.stop_error
        assert error
        attempt.abandoned, attempt.execution = True, Execution(error=error)
        attempt.duration = monotonic() - attempt.started if attempt.started else 0.0
        self._machine.set_aside(task, keep_named=True)
        self.stuck[task] = monotonic() + GRACE_SECONDS
        self._timers.add(GRACE_SECONDS, lambda: None)  # A turn in which to look for a stall again.
        if self._journal:
            self._journal.attempted(attempt)
        if self._retry_delay(attempt, error) is None:
            self._retry_or_end(attempt)
        else:
            error = TaskTimeout(f"{error} and is still running, so it cannot be retried")
            self._delay(task, GRACE_SECONDS, partial(self._results.fail, attempt, error))

    def came_back(self, attempt: TrackedAttempt) -> None:
        """An abandoned attempt has ended after all."""
        del self.stuck[attempt.task]
        self._machine.slots.pool.give_back(attempt.task)
        if self._delayed.pop(attempt.task, None):
            self._retry_or_end(attempt)

    def cancel_waits(self) -> None:
        for task in [task for task in self._delayed if self._machine.is_halted(task)]:
            del self._delayed[task]
            self._machine.admit(task)

    def break_stall(self) -> bool:
        """With nothing running: fails the tasks that can never fit. Says whether there were any."""
        machine = self._machine
        is_in_grace = max(self.stuck.values(), default=0) > monotonic()
        if machine.aside_count or machine.slots.pool.awaits_refill() or not machine.jobs or is_in_grace:
            return False
        names = machine.graph.names
        if not (blocked := machine.evict_ready()):
            left = [names[task] for task, state in enumerate(machine.states) if state <= ASIDE]
            raise RuntimeError(f"the run stalled with nothing to start; still pending: {some_names(left)}")
        holders = some_names([names[task] for task in self.stuck])
        for task in blocked:
            error = TaskError(f"needs resources that are held by {holders}, which would not stop")
            self._results.fail(self._run.new_attempt(task), error)
        return True

    def _retry_or_end(self, attempt: TrackedAttempt) -> None:
        task, error = attempt.task, attempt.stop_error if attempt.abandoned else attempt.execution.error
        assert error is not None
        if isinstance(error, Cancelled):
            self._results.cancel(attempt)
        elif isinstance(error, Busy):
            self._set_aside(task, attempt.number)
            self.wait_for_other_run(task, error)
        elif (delay := self._retry_delay(attempt, error)) is None:
            self._results.fail(attempt, error)
        else:
            self._set_aside(task, attempt.number + 1)
            attempts = max(attempt.job.retry.retries, attempt.number) + 1
            self._run.reporter.send(events.TaskRetrying(attempt.name, attempt.number, attempts, delay, error))
            self._delay(task, delay, partial(self._queue_again, task, "retry"))

    def _queue_again(self, task: int, waited_for: str) -> None:
        if self._journal:
            self._journal.delayed(task, waited_for)
        self._machine.admit(task, check=waited_for == "another run")

    def _set_aside(self, task: int, next_number: int) -> None:
        self.next_numbers[task] = next_number
        if self._machine.states[task] != ASIDE:
            self._machine.set_aside(task)

    def _retry_delay(self, attempt: TrackedAttempt, error: BaseException) -> float | None:
        if self._machine.is_halted(attempt.task):
            return None
        # Alone it may fit. Running it again is safe if it is cacheable, or if the user allows retries.
        may_repeat = attempt.job.cacheable or attempt.number <= attempt.job.retry.retries
        if isinstance(error, OutOfMemory) and may_repeat and self._machine.slots.run_alone(attempt.task):
            return 0.0
        return attempt.job.retry.next_delay(error, attempt.number, chance=urandom(1)[0] / 255)

    def _delay(self, task: int, seconds: float, then: Callable[[], None]) -> None:
        def when_due() -> None:
            if self._delayed.get(task) is when_due:
                del self._delayed[task]
                then()

        if self._machine.is_halted(task):
            self._machine.admit(task)
        else:
            self._delayed[task] = when_due
            self._timers.add(seconds, when_due)
