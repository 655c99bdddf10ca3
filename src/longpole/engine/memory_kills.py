"""Tells which failures the system caused, by killing a process for lack of memory."""

from typing import Final

from longpole.core.errors import CommandFailed, OutOfMemory
from longpole.core.units import format_size
from longpole.engine.monitor import Gauges
from longpole.engine.tracking import TrackedAttempt

_KILLED: Final = 128 + 9  # The exit code that stands for SIGKILL.
_LARGE: Final = 0.1  # Of all memory.


class MemoryKills:
    def __init__(self, gauges: Gauges) -> None:
        self._gauges = gauges
        self._count: int | None = None

    def start(self) -> None:
        """Before the first process of a task does."""
        if self._count is None:
            self._count = self._gauges.memory_kills()

    def explain(self, attempt: TrackedAttempt) -> OutOfMemory | None:
        """The system only counts its kills, so each is put down to the next failure that looks like one."""
        error, usage = attempt.execution.error, attempt.execution.usage
        if not isinstance(error, CommandFailed) or not attempt.probe or self._count is None:
            return None
        peak = usage.peak_memory if usage else attempt.probe.peak_memory
        # A compiler's driver, say, outlives the child that was killed, and exits with a code of its own.
        is_large = any(peak > _LARGE * total for _, total in self._gauges.memory())
        if (error.code != _KILLED and not is_large) or self._gauges.memory_kills() <= self._count:
            return None
        self._count += 1
        using = f", at {format_size(peak)}" if peak else ""
        return OutOfMemory(f"was killed for lack of memory{using}", error.code)
