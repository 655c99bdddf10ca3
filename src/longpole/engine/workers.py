"""Threads that are started only when there is work for them."""

from collections.abc import Callable
from queue import SimpleQueue
from threading import Thread
from time import monotonic
from typing import Final

from longpole.engine.tracking import TrackedAttempt

# Idle threads leave at once. This is spent only on one that is stuck in a task.
_JOIN_SECONDS: Final = 0.1


class Workers:
    """`work` may return the thread's next attempt, which saves handing that to another thread.

    The threads are daemons, so that a task that will not stop cannot keep the interpreter from ending.
    """

    def __init__(self, name: str, work: Callable[[TrackedAttempt], TrackedAttempt | None]) -> None:
        self._name = name
        self._work = work
        self._queue: SimpleQueue[TrackedAttempt | None] = SimpleQueue()
        self._threads: list[Thread] = []

    def submit(self, attempt: TrackedAttempt, threads: int) -> None:
        """Queues the attempt, and sees that there are this many threads."""
        self._queue.put(attempt)
        while len(self._threads) < threads:
            thread = Thread(target=self._serve, name=f"{self._name}-{len(self._threads)}", daemon=True)
            try:
                thread.start()
            except RuntimeError:
                if not self._threads:
                    raise
                return  # The system has no more to give, so the attempt waits for one that there is.
            self._threads.append(thread)

    def close(self, *, some_are_stuck: bool) -> None:
        for _ in self._threads:
            self._queue.put(None)
        deadline = monotonic() + _JOIN_SECONDS
        for thread in self._threads:
            thread.join(max(0.0, deadline - monotonic()) if some_are_stuck else None)

    def _serve(self) -> None:
        work = self._work
        while attempt := self._queue.get():
            while attempt := work(attempt):
                pass
