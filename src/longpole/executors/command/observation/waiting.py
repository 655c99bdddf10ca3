"""Waits for the next traced thread to stop.

Waking a sleeping process on an idle CPU is half of what a stop costs, and calls come in bursts. So while there is
a CPU to spare, the supervisor polls for a moment before it sleeps. On busy CPUs that would only take their time.
"""

import os
from time import monotonic
from typing import Final

_THREADS_TOO: Final = 0x40000000  # __WALL
_POLL_SECONDS: Final = 0.0003
_LOAD_HOLDS_SECONDS: Final = 0.005


class Waiter:
    def __init__(self) -> None:
        self._cpus = len(os.sched_getaffinity(0))
        self._has_spare_cpu = False
        self._load_holds_until = 0.0

    def wait(self) -> tuple[int, int]:
        """The thread and its status. Raises `ChildProcessError` if none is left."""
        now = monotonic()
        if now > self._load_holds_until:
            self._has_spare_cpu = _runnable() <= self._cpus
            self._load_holds_until = now + _LOAD_HOLDS_SECONDS
        while self._has_spare_cpu and monotonic() < now + _POLL_SECONDS:
            if (event := os.waitpid(-1, _THREADS_TOO | os.WNOHANG))[0]:
                return event
        return os.waitpid(-1, _THREADS_TOO)


def _runnable() -> float:
    """How many threads of the whole machine want a CPU at this instant, this one included."""
    try:
        with open("/proc/loadavg", "rb", buffering=0) as file:
            return int(file.read(128).split()[3].partition(b"/")[0]) or float("inf")
    except OSError:
        return float("inf")
