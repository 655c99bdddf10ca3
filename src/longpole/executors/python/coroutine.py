"""Runs an `async def` function on the run's event loop."""

import asyncio
from collections.abc import Callable

from longpole.executors.protocol import Attempt, Execution
from longpole.executors.python.context import CURRENT_ATTEMPT


class CoroutineExecutor:
    def __init__(self) -> None:
        self.kills = False  # A coroutine can block the loop, or swallow its cancellation.
        self.awaits = True

    async def run(self, attempt: Attempt) -> Execution:
        attempt.handle = attempt.handle or asyncio.current_task()  # Asking is slow, so the engine says.
        try:
            if attempt.stopping:
                raise asyncio.CancelledError
            function, args, kwargs = attempt.job.call(attempt.name, attempt.host.values)
            CURRENT_ATTEMPT.set(attempt)
            if not attempt.observed:
                return Execution(await function(*args, **kwargs))
            from longpole.executors.python.observation import observing

            with observing(function, args, kwargs, attempt.host.root) as recorder:
                value = await function(*args, **kwargs)
            return Execution(value, accesses=recorder.accesses())
        finally:
            attempt.handle = None

    def stop(self, attempt: Attempt) -> None:
        if (task := attempt.handle) and not task.get_loop().is_closed():
            task.get_loop().call_soon_threadsafe(lambda: attempt.handle and task.cancel())

    def close(self, hurried: Callable[[], bool]) -> None:
        """The loop is the engine's, or the caller's."""
