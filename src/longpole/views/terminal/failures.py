"""What went wrong in a run, in words."""

import os
from typing import Final, NamedTuple

from longpole.core.errors import CommandFailed, TaskError, TaskTimeout, UsageError, some_names
from longpole.core.events import (
    Event,
    TaskCached,
    TaskCancelled,
    TaskFailed,
    TaskOutput,
    TaskSkipped,
    TaskStarted,
    TaskSucceeded,
)
from longpole.views.terminal_text import BOLD, DIM, RED, Paint, counted, printable, visible_lines

_MOST_SHOWN: Final = 10
_TAIL_BYTES: Final = 4096
_TAIL_LINES: Final = 20
_MOST_TRACEBACK_LINES: Final = 60
_LONGEST_LINE: Final = 1000
_OWN_CODE: Final = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep


def error_text(error: BaseException) -> str:
    """The message, after the exception's name unless Longpole wrote it."""
    if isinstance(error, TaskError | UsageError):
        return str(error)
    from traceback import format_exception_only

    return "".join(format_exception_only(error)).rstrip()


def what_happened(task: str, error: BaseException) -> str:
    """One line, such as "task 'train' timed out after 30s"."""
    subject = f"task '{task}'"
    message = error_text(error).partition("\n")[0][:_LONGEST_LINE]
    if message.startswith(subject):
        return printable(message)
    is_predicate = isinstance(error, CommandFailed | TaskTimeout) and message.startswith(
        ("exited ", "timed out", "was ")
    )
    return printable(f"{subject} {message}" if is_predicate else f"{subject} failed: {message}")


def error_details(error: BaseException) -> list[str]:
    """The lines that `what_happened` leaves out: for a Python error, a traceback of the user's frames."""
    if isinstance(error, TaskError | UsageError):
        lines = str(error).splitlines()[1:]
    else:
        from traceback import TracebackException

        report = TracebackException.from_exception(error)
        parts = [report]
        for part in parts:
            part.stack[:] = [frame for frame in part.stack if not frame.filename.startswith(_OWN_CODE)]
            parts += filter(None, (part.__cause__, part.__context__, *(part.exceptions or ())))
        lines = "".join(report.format()).splitlines()
    return [printable(line[:_LONGEST_LINE].expandtabs()) for line in lines[-_MOST_TRACEBACK_LINES:]]


class _Failure(NamedTuple):
    task: str
    error: BaseException
    tail: bytes


class Failures:
    """Follows a run, and keeps a bounded amount about each task that fails by itself."""

    def __init__(self, resume_command: str | None) -> None:
        self._resume_command = resume_command
        self._tails: dict[str, bytes] = {}  # Of the attempts that are running.
        self._shown: list[_Failure] = []
        self._others: list[str] = []
        self._skipped: dict[str | None, list[str]] = {}  # By root cause.

    def observe(self, event: Event) -> None:
        if type(event) is TaskStarted:
            self._tails[event.task] = b""
        elif type(event) is TaskOutput:
            if (tail := self._tails.get(event.task)) is not None:
                self._tails[event.task] = (tail + event.data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        elif isinstance(event, (TaskSucceeded, TaskCached, TaskCancelled)):
            self._tails.pop(event.task, None)
        elif type(event) is TaskFailed:
            tail = self._tails.pop(event.task, b"")
            if event.allowed:
                return
            if len(self._shown) < _MOST_SHOWN:
                self._shown.append(_Failure(event.task, event.error, tail))
            else:
                self._others.append(event.task)
        elif type(event) is TaskSkipped and event.cause is not None:
            self._skipped.setdefault(event.cause, []).append(event.task)

    def report(self, paint: Paint) -> list[str]:
        """How a run that did not succeed ends. The first failure comes last, where the eye lands."""
        lines: list[str] = []
        if self._others:
            more = f"{counted(len(self._others), 'more task')} failed: {some_names(self._others, 20)}"
            lines += ["", paint(printable(more), RED)]
        margin = paint("  |", DIM)
        for task, error, tail in reversed(self._shown):
            lines += ["", paint(what_happened(task, error), f"{BOLD};{RED}")]
            if skipped := self._skipped.get(task):
                lines.append(paint(printable(f"  skipped because of it: {some_names(skipped)}"), DIM))
            output = visible_lines(tail.decode(errors="replace"))
            if output and len(tail) == _TAIL_BYTES:
                output[0] = "..." + output[0]
            lines += [f"{margin} {line}" for line in (*output[-_TAIL_LINES:], *error_details(error))]
        if self._resume_command:
            lines += ["", f"To continue: {paint(printable(self._resume_command), BOLD)}"]
        return lines
