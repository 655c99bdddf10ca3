"""Lets one thread at a time act on the scheduler, and never makes another wait for its turn.

Handing work between threads is most of a runner's overhead. So there is no coordinator thread: a thread that has
something to report leaves it in an inbox and, if nobody is *driving*, drives until the inbox is empty. A worker
that drives usually keeps the next task for itself. One that finds the lock taken goes idle, and the driver
sees to its report. No thread blocks on the lock, so none wakes only to wait for the interpreter's.

The thread that called `run` waits for timers and signals, and drives when they fall due.
"""

from collections import deque
from collections.abc import Callable
from queue import Empty, SimpleQueue
from threading import Lock
from typing import Final

from longpole.engine.timers import Timers
from longpole.engine.tracking import TrackedAttempt

# A signal that the system gives to another thread is acted on only when the main thread wakes.
_LONGEST_SLEEP: Final = 0.25


class Driver:
    """`advance(claim)` does a turn's work. If `claim` is true it may return an attempt for this thread."""

    def __init__(
        self, advance: Callable[[bool], TrackedAttempt | None], unclaim: Callable[[TrackedAttempt], None]
    ) -> None:
        self.finished: deque[TrackedAttempt] = deque()
        self.calls: deque[Callable[[], object]] = deque()
        self._advance = advance
        self._unclaim = unclaim
        self._lock = Lock()
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self.timers = Timers(self.wake)
        self.over = False
        self._crash: BaseException | None = None

    def drive(self, claim: bool = False) -> TrackedAttempt | None:
        claimed = None
        lock = self._lock
        while (self.finished or self.calls) and not self.over and lock.acquire(False):
            try:
                if claimed:
                    self._unclaim(claimed)  # There is more to see to, and the task must not wait for that.
                claimed = self._advance(claim)
            except BaseException as error:
                self._crash = error
                self.end()
            finally:
                lock.release()
        return claimed

    def post(self, call: Callable[[], object]) -> None:
        """Has the driver make this call. It is safe from any thread, and from a signal handler."""
        self.calls.append(call)
        self.wake()

    def ask_for_turn(self) -> None:
        """For the driving thread: has it drive again, though nothing is in the inbox."""
        self.calls.append(lambda: None)

    def wake(self) -> None:
        self._wakeups.put(None)

    def end(self) -> None:
        self.over = True
        self.wake()

    def run(self) -> None:
        """Returns after `end`."""
        while not self.over:
            self.calls += self.timers.take_due()
            self.drive()
            try:
                self._wakeups.get(timeout=self.timers.seconds_to_next(_LONGEST_SLEEP))
            except Empty:
                pass
        if self._crash:
            raise self._crash
