"""Gives back what attempts took of a rate, and pauses a rate when a server asks for that."""

from functools import partial
from time import monotonic
from typing import Final

from longpole.core.machine import Machine
from longpole.engine.timers import Timers
from longpole.engine.tracking import TrackedAttempt

# A server counts a call when it arrives, which is somewhere between the attempt's start and its end. So a period
# is counted from the end, but from no later than this after the start.
_LONGEST_LAG_SHARE: Final = 0.1  # Of the period.
_LONGEST_LAG: Final = 1.0


class Rates:
    """Every method is for the driving thread."""

    def __init__(self, machine: Machine, timers: Timers) -> None:
        self._machine, self._slots = machine, machine.slots
        self._timers = timers

    def spend(self, attempt: TrackedAttempt) -> None:
        """The scheduler has just started this attempt, and has noted what it took."""
        for name, amount in self._slots.spent:
            self._timers.add(
                self._slots.pool.rates[name].seconds, partial(self._refill, attempt, name, amount)
            )
        self._slots.spent.clear()

    def pause(self, task: int, seconds: float) -> None:
        """Starts nothing that asks for any of this task's rates, for so long."""
        pool = self._slots.pool
        for name, amount in self._machine.graph.traits(task).resources.items():
            if amount and name in pool.rates:
                pool.pause(name, True)
                self._timers.add(seconds, partial(pool.pause, name, False))

    def _refill(self, attempt: TrackedAttempt, name: str, amount: int) -> None:
        period = self._slots.pool.rates[name].seconds
        if attempt.started:
            lag = min(period * _LONGEST_LAG_SHARE, _LONGEST_LAG, attempt.duration or period)
            left = attempt.started + lag + period - monotonic()
        else:  # Its files are still being made ready, or it did not have to run.
            left = 0 if hasattr(attempt, "execution") else period
        if left > 0:
            self._timers.add(left, partial(self._refill, attempt, name, amount))
        else:
            self._slots.pool.refill(name, amount)
