"""What the engine asks of the cache: whether a task must run, and to keep what came of it.

Only one thread at a time *drives* the engine. Methods marked "driving" are called by that thread, and hold up
the whole run while they last. The others are called on worker threads, several at once.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from longpole.core.decision import Outcomes
from longpole.executors.protocol import Attempt, Execution, Host

if TYPE_CHECKING:
    from longpole.store.journal import OpenRun


class Reused(NamedTuple):
    """The task need not run. Its outputs are in place."""

    value: Any
    reason: str
    seconds: float | None = None  # How long it took when it ran.


class Ending(NamedTuple):
    """A task has succeeded or failed for good, and was not reused."""

    task: int
    attempt: Attempt
    value: Any = None
    branch: str | None = None
    failed: bool = False
    allowed: bool = False  # Its dependents run although it failed.


class Busy(Exception):
    """Another run is doing this task. The message says so to the user."""

    def __init__(self, message: str, is_free: Callable[[], bool]) -> None:
        super().__init__(message)
        self.is_free = is_free  # Polled while the task waits without a slot. It must not block.


class AttemptHooks(Protocol):
    """All that a run with no store needs, and then only for tasks that have files."""

    def begin(self, attempt: Attempt) -> Reused | str:
        """Makes ready for the executor, and says why the task runs. It may raise `Busy` or `TaskError`."""

    def finish(self, attempt: Attempt, execution: Execution) -> None:
        """Follows each `begin` that gave a reason to run. An attempt that was stopped has an error too.

        The value may yet turn out to add tasks. Raising `TaskError` fails the attempt.
        """


class Rebuilder(AttemptHooks, Protocol):
    checks_at_once: int  # How many slow checks may be under way.

    def open(self, run: "OpenRun", outcomes: Outcomes, host: Host) -> None:
        """Before any task starts. The program grows during the run."""

    def may_reuse(self, task: int) -> bool:
        """Driving, or before `open`: whether this task, just decided, is worth a `check`."""

    def check(self, task: int) -> Reused | None:
        """Whether the task can be reused, restoring its outputs if so. It takes no slot.

        It is first called while driving, under `effort.Quickly`, and after `TooSlow` again on a thread.
        `Busy` makes the task wait and be checked again. `TaskError` fails it.
        """

    def save(self, endings: Sequence[Ending]) -> Sequence[Any]:
        """Driving: makes results durable, before any dependent starts. It must not raise for a failed write.

        Returns for each task the plain data that the journal keeps for a resumed run, or None.
        A task that returned tasks comes here once they have ended, with its final value and a new attempt.
        """

    def grew(self, task: int, added: range) -> None:
        """Driving: the task added others. None of them has been decided yet."""

    def close(self, succeeded: bool, is_interrupted: Callable[[], bool]) -> None:
        """After the last task, or after an error in the engine. The journal is still open."""
