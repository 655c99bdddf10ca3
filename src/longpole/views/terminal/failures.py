"""What went wrong in a run, in words."""

from collections.abc import Callable, Iterator
from typing import Final, NamedTuple

from longpole.core.errors import (
    CommandFailed,
    TaskError,
    TaskTimeout,
    UsageError,
    some_names,
    users_traceback,
)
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


def error_text(error: BaseException) -> str:
    """The message, after the exception's name unless Longpole wrote it."""
    if isinstance(error, TaskError | UsageError):
        return str(error)
    from traceback import format_exception_only

    return "".join(format_exception_only(error)).rstrip()


def what_happened(task: str, error: BaseException, label: str = "") -> str:
    """One line, such as "task 'train' timed out after 30s"."""
    subject = f"task '{task}'"
    message = error_text(error).partition("\n")[0][:_LONGEST_LINE]
    titled = f"{subject} [{label}]" if label else subject
    if message.startswith(subject):
        return printable(titled + message.removeprefix(subject))
    is_predicate = isinstance(error, CommandFailed | TaskTimeout) and message.startswith(
        ("exited ", "timed out", "was ")
    )
    return printable(f"{titled} {message}" if is_predicate else f"{titled} failed: {message}")


def error_details(error: BaseException) -> list[str]:
    """The lines that `what_happened` leaves out: for a Python error, a traceback of the user's frames."""
    if isinstance(error, TaskError | UsageError):
        lines = str(error).splitlines()[1:]
    else:
        lines = users_traceback(error).splitlines()
    return [printable(line[:_LONGEST_LINE].expandtabs()) for line in lines[-_MOST_TRACEBACK_LINES:]]


class _Failure(NamedTuple):
    task: str
    error: BaseException
    tail: bytes


class Failures:
    """Follows a run, and keeps a bounded amount about each task that fails by itself."""

    def __init__(self, resume_command: str | None, label: Callable[[str], str]) -> None:
        self._label = label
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

    def accounts(self) -> Iterator[tuple[str, str, list[str]]]:
        """For each of the first failures: what happened, what it made skip, and its last lines."""
        for task, error, tail in self._shown:
            skipped = self._skipped.get(task)
            output = visible_lines(tail.decode(errors="replace"))
            if output and len(tail) == _TAIL_BYTES:
                output[0] = "..." + output[0]
            yield (
                what_happened(task, error, self._label(task)),
                printable(f"skipped because of it: {some_names(skipped)}") if skipped else "",
                [*output[-_TAIL_LINES:], *error_details(error)],
            )

    def others(self) -> str:
        more = f"{counted(len(self._others), 'more task')} failed: {some_names(self._others, 20)}"
        return printable(more) if self._others else ""

    def report(self, paint: Paint) -> list[str]:
        """How a run that did not succeed ends. The first failure comes last, where the eye lands."""
        lines = ["", paint(others, RED)] if (others := self.others()) else []
        for headline, skipped, output in reversed(list(self.accounts())):
            lines += ["", paint(headline, f"{BOLD};{RED}")]
            lines += [paint(f"  {skipped}", DIM)] if skipped else []
            lines += [f"{paint('  |', DIM)} {line}" for line in output]
        if self._resume_command:
            lines += ["", f"To continue: {paint(printable(self._resume_command), BOLD)}"]
        return lines
