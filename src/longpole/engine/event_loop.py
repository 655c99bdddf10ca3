"""The event loop that a run's async tasks share: the caller's, or one on a thread of its own."""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import Context
from threading import Thread, get_ident
from typing import Any, Final

from longpole.engine.tracking import TrackedAttempt

_CLOSE_SECONDS: Final = 1.0


class EventLoop:
    def __init__(
        self,
        work: Callable[[TrackedAttempt], Coroutine[Any, Any, None]],
        context: Context,
        callers_loop: asyncio.AbstractEventLoop | None,
    ) -> None:
        self._work = work
        self._context = context
        self._loop = callers_loop or asyncio.new_event_loop()
        self._loop_thread: int | None = None
        self._thread: Thread | None = None
        if callers_loop is None:
            self._thread = Thread(target=self._serve, name="longpole-loop", daemon=True)
            self._thread.start()

    def submit(self, attempt: TrackedAttempt) -> None:
        if get_ident() == self._loop_thread:
            attempt.handle = attempt.coroutine = asyncio.Task(
                self._work(attempt), loop=self._loop, name=attempt.name, context=self._context.copy()
            )
        else:
            self._loop.call_soon_threadsafe(self._submit_on_loop, attempt)

    def _submit_on_loop(self, attempt: TrackedAttempt) -> None:
        self._loop_thread = get_ident()
        self.submit(attempt)

    def close(self) -> None:
        if self._thread:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join(_CLOSE_SECONDS)

    def _serve(self) -> None:
        # Leaving the runner cancels what tasks left behind, and closes async generators and the loop.
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.get_loop().run_forever()
