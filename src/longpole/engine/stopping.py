"""Stops running attempts, harder and harder, and gives up on those that cannot be killed."""

from collections.abc import Callable
from functools import partial
from typing import Final

from longpole.core.errors import TaskTimeout
from longpole.core.units import format_duration
from longpole.engine.timers import Timers
from longpole.engine.tracking import TrackedAttempt
from longpole.executors.protocol import GRACE_SECONDS, Stop

# How long a cancelled thread has to notice. Most never look, so waiting out the grace period would be in vain.
_THREAD_PATIENCE: Final = 0.5


class Stopper:
    """Every method is for the driving thread."""

    def __init__(
        self, running: dict[int, TrackedAttempt], timers: Timers, abandon: Callable[[TrackedAttempt], None]
    ) -> None:
        self._running = running
        self._timers = timers
        self._abandon = abandon

    def time_out(self, attempt: TrackedAttempt) -> None:
        if attempt.deadline:
            what = "timed out" if attempt.job.ready is None else "timed out: it was not ready"
            error = TaskTimeout(f"{what} after {format_duration(attempt.job.timeout or 0)}")
            self.stop(attempt, Stop.TERMINATE, error)

    def stop(self, attempt: TrackedAttempt, how: Stop, error: BaseException) -> None:
        """The attempt ends with the error of the first request.

        A request that follows another is passed on only if it is to kill, so a signal arrives once.
        """
        if not self._is_running(attempt) or (attempt.stopping and how is not Stop.KILL):
            return
        executor = attempt.executor
        attempt.stop_error = attempt.stop_error or error
        attempt.stopping = how
        executor.stop(attempt)
        if executor.kills:
            if how is not Stop.KILL:
                self._timers.add(GRACE_SECONDS, partial(self.stop, attempt, Stop.KILL, error))
        elif how is Stop.KILL or (isinstance(error, TaskTimeout) and not executor.awaits):
            self._give_up(attempt)
        else:
            patience = GRACE_SECONDS if executor.awaits else _THREAD_PATIENCE
            self._timers.add(patience, partial(self._give_up, attempt))

    def _give_up(self, attempt: TrackedAttempt) -> None:
        if self._is_running(attempt) and not attempt.duration:  # One that has returned is soon over.
            del self._running[attempt.task]
            self._abandon(attempt)

    def _is_running(self, attempt: TrackedAttempt) -> bool:
        return self._running.get(attempt.task) is attempt
