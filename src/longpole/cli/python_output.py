"""Treats what a Python task prints as that task's output, labelled and logged like a command's."""

import io
import os
import sys
from typing import Any, Final, Self, TextIO

from longpole.core.events import Event, TaskCancelled, TaskFailed, TaskRetrying, TasksAdded, TaskSucceeded
from longpole.executors.command.pipes import Lines
from longpole.executors.protocol import Attempt
from longpole.executors.python.context import CURRENT_ATTEMPT

_ENDINGS: Final = (TaskSucceeded, TaskFailed, TaskRetrying, TaskCancelled, TasksAdded)


class PythonOutput:
    """Enter it, make the view, and then call `begin`, so that the view writes to the real streams.

    It must listen ahead of the view, to pass on a last line that has no newline.
    """

    def __init__(self, *, keep_stdout_clean: bool) -> None:
        self._keep_stdout_clean = keep_stdout_clean
        self._streams = sys.stdout, sys.stderr
        self._lines: dict[str, Lines] = {}

    def __enter__(self) -> Self:
        if self._keep_stdout_clean:  # C code and child processes write to the descriptor itself.
            sys.stdout.flush()
            sys.stdout = open(os.dup(1), "w", encoding="utf-8")
            os.dup2(2, 1)
        return self

    def begin(self) -> None:
        sys.stdout, sys.stderr = (_Routed(self, stream) for stream in self._streams)

    def __exit__(self, *_: object) -> None:
        sys.stdout, sys.stderr = self._streams

    def __call__(self, event: Event) -> None:
        if isinstance(event, _ENDINGS) and (lines := self._lines.pop(event.task, None)):
            lines.flush()

    def write(self, attempt: Attempt, data: bytes) -> None:
        self._lines.setdefault(attempt.name, Lines(attempt)).write(data)


class _RoutedBytes(io.RawIOBase):
    name = "<task output>"

    def __init__(self, output: PythonOutput, real: TextIO) -> None:
        self._output = output
        self._real = real

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._real.fileno()

    def write(self, data: Any) -> int:
        if (attempt := CURRENT_ATTEMPT.get(None)) and not attempt.abandoned:
            self._output.write(attempt, bytes(data))
        else:
            self._real.buffer.write(data)
            self._real.flush()
        return len(data)


class _Routed(io.TextIOWrapper):
    def __init__(self, output: PythonOutput, real: TextIO) -> None:
        super().__init__(_RoutedBytes(output, real), "utf-8", "backslashreplace", write_through=True)

    def write(self, text: str) -> int:
        """Skips the wrapper's own buffer, in which the text of two threads could mix."""
        self.buffer.write(text.encode(errors="backslashreplace"))
        return len(text)
