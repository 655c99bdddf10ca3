"""The engine's view of everything that outlasts an attempt: files, locks, journal and cache.

Only one thread at a time *drives* the engine. Methods marked "driving" are called by that thread, and hold up
the whole run while they last. The others are called on worker threads, several at once.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from longpole.core.events import Event
from longpole.core.machine import Machine
from longpole.core.order import Order
from longpole.executors.protocol import Attempt, Host
from longpole.model.program import Growth
from longpole.planning.costs import Estimates


class Reused(NamedTuple):
    """The task need not run. Its outputs are in place."""

    value: Any
    reason: str


class TooSlow(Exception):
    """A quick check would have to hash or restore too much, or to wait."""


class Busy(Exception):
    """Another run is doing this task. The message says so to the user."""

    def __init__(self, message: str, is_free: Callable[[], bool]) -> None:
        super().__init__(message)
        self.is_free = is_free  # Polled while the task waits without a slot. It must not block.


class Keeper(Protocol):
    # If false, only tasks whose job has `files` are passed to `begin`, `complete` and `release`, and
    # `checks`, `check`, `record`, `grew` and `observe` are never called.
    records: bool

    def open(self, machine: Machine, host: Host) -> None:
        """Before any task starts. `machine.graph` and `program.jobs` grow during the run."""

    def replan(self, order: Order, estimates: Estimates) -> None:
        """Driving: the order that the run began with was provisional, and this one replaces it."""

    def checks(self, task: int) -> bool:
        """Driving, or before `open`: whether this task, just decided, might be reused."""

    def check(self, task: int, *, quick: bool) -> Reused | None:
        """Whether the task can be reused, restoring its outputs if so. It takes no slot.

        With `quick` it is driving, and raises `TooSlow` to be called again on a thread of the restore lane.
        `Busy` makes the task wait and be checked again. `TaskError` fails it.
        """

    def begin(self, attempt: Attempt) -> Reused | None:
        """Before the executor: locks, folders, isolation. It may raise `Busy` or `TaskError`."""

    def complete(self, attempt: Attempt) -> None:
        """After the executor returned `attempt.value` unstopped: checks, places and stores its outputs.

        The value may yet turn out to add tasks. `TaskError` fails the attempt.
        """

    def release(self, attempt: Attempt) -> None:
        """After every `begin` that returned, whatever followed."""

    def record(self, attempts: Sequence[Attempt]) -> None:
        """Driving: makes these live results durable, before the scheduler hears of them.

        They include hits (`attempt.reused` is set) and steps, which were never passed to `begin`. A task that
        returned tasks comes here once, as a step, with its final value. It must not raise for a failed write.
        """

    def grew(self, task: int, growth: Growth, added: range) -> None:
        """Driving: the task added others. None of them has been decided yet."""

    def observe(self, event: Event) -> None:
        """Every event, output included, one at a time and before any other listener."""

    def close(self) -> None:
        """After `RunFinished`, or after an error in the engine."""
