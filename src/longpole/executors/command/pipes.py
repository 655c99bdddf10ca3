"""Reads a command's pipes, in bounded memory, into whole lines or a value."""

import os
import select
from typing import Final

from longpole.core.errors import TaskError
from longpole.core.units import format_size
from longpole.executors.protocol import Attempt

LONGEST_LINE: Final = 8 << 20
LARGEST_VALUE: Final = 64 << 20
# A progress bar redraws itself after a carriage return, and may never end its line.
_LONGEST_REDRAWN_LINE: Final = 64 << 10
_READ_BYTES: Final = 64 << 10
_LARGEST_PIPE: Final = 1 << 20


class Lines:
    """Passes whole lines to the run. Only a line past the limit is broken."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._unfinished = bytearray()

    def write(self, chunk: bytes) -> None:
        held = self._unfinished
        if end := chunk.rfind(b"\n") + 1:
            lines = b"".join((held, chunk[:end])) if held else chunk[:end]
            held[:] = chunk[end:]
            self._attempt.host.output(self._attempt, lines)
            return
        held += chunk
        if len(held) > LONGEST_LINE:
            end = LONGEST_LINE
            while end > LONGEST_LINE - 3 and held[end] & 0xC0 == 0x80:  # Inside a UTF-8 character.
                end -= 1
            self._break(end)
        elif len(held) > _LONGEST_REDRAWN_LINE and b"\r" in chunk[:-1]:
            self._break(held.rindex(b"\r", 0, -1))

    def flush(self) -> None:
        if self._unfinished:
            self._break(len(self._unfinished))

    def _break(self, end: int) -> None:
        line = b"".join((memoryview(self._unfinished)[:end], b"\n"))
        del self._unfinished[:end]
        self._attempt.host.output(self._attempt, line)


class Value:
    """Collects standard output."""

    def __init__(self) -> None:
        self._collected = bytearray()

    def write(self, chunk: bytes) -> None:
        self._collected += chunk
        if len(self._collected) > LARGEST_VALUE:
            self._collected.clear()
            raise TaskError(
                f"its value (standard output) is over the limit of {format_size(LARGEST_VALUE)};"
                " write it to a file instead"
            )

    def flush(self) -> None:
        """A value has no lines to finish."""

    def text(self) -> str:
        return os.fsdecode(bytes(self._collected).removesuffix(b"\n"))


class Pipes:
    """The reading ends of one command's pipes. Each is closed when it runs dry."""

    def __init__(self) -> None:
        self.sinks: dict[int, Lines | Value] = {}
        self._poll = select.poll()

    def add(self, sink: Lines | Value, pipe: tuple[int, int]) -> int:
        """Takes over the reading end, and returns the writing end."""
        reading, writing = pipe
        self.sinks[reading] = sink
        self._poll.register(reading, select.POLLIN)
        return writing

    def read(self, timeout: float, size: int = _READ_BYTES) -> None:
        """Reads once from each pipe that is ready within the time."""
        for descriptor, events in self._poll.poll(timeout * 1000):
            chunk = b"" if events == select.POLLHUP else os.read(descriptor, size)
            if chunk:
                self.sinks[descriptor].write(chunk)
            else:
                self._poll.unregister(descriptor)
                os.close(descriptor)
                self.sinks.pop(descriptor).flush()

    def drain(self) -> None:
        """Takes all that has been written so far, without chasing a writer that goes on."""
        self.read(0, _LARGEST_PIPE)
        self.read(0)
        for sink in self.sinks.values():
            sink.flush()

    def close(self) -> None:
        while self.sinks:
            descriptor = self.sinks.popitem()[0]
            self._poll.unregister(descriptor)
            os.close(descriptor)
