"""Errors that are the user's to fix. Any other exception from Longpole is a bug in it."""

import os
import re
from collections.abc import Iterable, Sequence
from itertools import islice

_MOST_SUGGESTION_CANDIDATES = 20_000
_MOST_WRONG_LETTERS = 3


class UsageError(Exception):
    """Bad input, found before anything ran. The message names the place, the cause and a fix."""


class GraphError(UsageError, ValueError):
    """A graph that cannot run. `task` is the one at fault, where there is one."""

    def __init__(self, message: str, task: str | None = None) -> None:
        super().__init__(message)
        self.task = task


class CycleError(GraphError):
    """Tasks wait for each other. In `cycle` each comes before the next, and the first is repeated last."""

    def __init__(self, cycle: Sequence[str], message: str | None = None) -> None:
        shown = [*cycle[:10], f"({len(cycle) - 20} more)", *cycle[-10:]] if len(cycle) > 100 else cycle
        super().__init__(message or "dependency cycle: " + " -> ".join(map(str, shown)), cycle[0])
        self.cycle = list(cycle)

    def __reduce__(self) -> tuple[type["CycleError"], tuple[list[str], str]]:
        return type(self), (self.cycle, str(self))


class TaskError(Exception):
    """A task failed for a reason that the message gives in full, so no traceback is shown."""


class CommandFailed(TaskError):
    """A command exited with `code`; 128 + n stands for signal n."""

    def __init__(self, message: str, code: int = 1) -> None:
        super().__init__(message)
        self.code = code


class OutOfMemory(CommandFailed):
    """The system killed the task, or a part of it, for lack of memory."""


class TaskTimeout(TaskError, TimeoutError):
    """An attempt ran past its `timeout`."""


def users_traceback(error: BaseException) -> str:
    """As Python would print it, less the frames that are Longpole's own."""
    from traceback import TracebackException

    own_code = os.path.dirname(os.path.dirname(__file__)) + os.sep
    parts = [report := TracebackException.from_exception(error)]
    for part in parts:
        part.stack[:] = [frame for frame in part.stack if not frame.filename.startswith(own_code)]
        parts += filter(None, (part.__cause__, part.__context__, *(part.exceptions or ())))
    return "".join(report.format())


def suggest(typed: object, known: Iterable[object]) -> str:
    """The tail of an error message that offers the word that was likely meant, or nothing."""
    from difflib import get_close_matches

    word = str(typed).lower()
    words = {str(other).lower(): other for other in islice(known, _MOST_SUGGESTION_CANDIDATES)}
    for near in get_close_matches(word, words, n=10, cutoff=0.5):
        if _is_slip_for(word, near):
            return f"; did you mean '{words[near]}'?"
    return ""


def _is_slip_for(typed: str, meant: str) -> bool:
    """Whether one is the start or end of the other, or about a quarter of the letters are wrong at most.

    The folders, family or package that they share do not count, or any two long names would be alike.
    """
    from difflib import SequenceMatcher

    parts = [re.split("[/:@]", name) for name in (typed, meant)]
    own = ("".join(part for part in one if part not in other) for one, other in (parts, parts[::-1]))
    short, long = sorted(own, key=len)
    if not short:
        return True
    if len(short) >= 3 and (long.startswith(short) or long.endswith(short)):
        return True
    wrong = len(long) - sum(block.size for block in SequenceMatcher(None, short, long).get_matching_blocks())
    if len(short) == len(long) and sorted(short) == sorted(long):
        wrong -= 1  # Swapped letters.
    return wrong <= min((len(long) + 1) // 4, _MOST_WRONG_LETTERS)


def unknown_branch(decider: str, branch: str, known: Sequence[str]) -> str:
    hint = suggest(branch, known) or f"; it has {some_names(known, 10)}"
    return f"unknown branch '{branch}' of '{decider}'{hint}"


def some_names(names: Sequence[object], most: int = 5) -> str:
    """Quoted names for a message, cut short if there are many."""
    listed = ", ".join(f"'{name}'" for name in names[:most])
    return listed if len(names) <= most else f"{listed} and {len(names) - most:,} more"


def describe_os_error(error: OSError) -> str:
    if isinstance(error, FileExistsError | NotADirectoryError):
        return f"a file is in the way of '{error.filename}'"
    return (
        f"{error.strerror.lower()}: '{error.filename}'" if error.strerror and error.filename else str(error)
    )
