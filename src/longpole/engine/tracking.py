"""An attempt as the engine follows it."""

from typing import Any

from longpole.cache.protocol import Reused
from longpole.engine.timers import Timer
from longpole.executors.protocol import Attempt, Execution


class Cancelled(Exception):
    """The error of an attempt that was stopped because the run was."""


class TrackedAttempt(Attempt):
    """Defaults are on the class, so that making one stays cheap."""

    execution: Execution  # Set once it is over.
    reused: Reused | None = None  # It did not have to run after all.
    reason: str | None = None  # Why it runs. It is set by the hooks' `begin`, so `finish` is then owed.
    started = 0.0  # On the `time.monotonic` clock, and only if someone needs to know.
    deadline: Timer | None = None
    stop_error: BaseException | None = None  # What it ends with once it is asked to stop, whatever it does.
    is_bare = True  # It has no deadline, files, journal or listener to see to.
    coroutine: Any = None  # The `asyncio.Task` that it runs in, which the loop holds only weakly.
