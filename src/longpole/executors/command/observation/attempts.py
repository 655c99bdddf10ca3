"""Runs an attempt observed, or again without observation if that would have changed what it does."""

import os
import re
from collections.abc import Callable
from typing import Final

from longpole.core.errors import TaskError
from longpole.executors.command import spawn
from longpole.executors.command.observation.observer import (
    SUPERVISOR_LOST,
    EnclosingTracer,
    Observer,
    Tracer,
    Unavailable,
)
from longpole.executors.protocol import Attempt, Execution
from longpole.files import paths
from longpole.files.tree import TOOL_CACHES
from longpole.model.accesses import Accesses
from longpole.model.spec import Command

Run = Callable[[Attempt, spawn.Starter], Execution]

_KILLED: Final = 128 + 9
_COMPILER: Final = r"(?:[\w./-]*[/-])?(?:cc|gcc|[cg]\+\+|gfortran)(?:-[\d.]+)?"
_AROUND_A_COMPILER: Final = ("mkdir", "cd", "rm", "mv", "echo", "ar", "ranlib", "strip")


class ObservedAttempts:
    def __init__(self, run: Run) -> None:
        """`run` takes a command from its start to its end, and has its process started by the given function."""
        self._run = run
        self._observer = Observer()

    def run(self, attempt: Attempt) -> Execution:
        try:
            tracer = self._observer.acquire(
                _only_compiles(attempt.job.command(attempt.name, attempt.host.values))
            )
        except Unavailable as reason:
            return self._run_unobserved(attempt, Accesses(unseen=str(reason)))
        try:
            execution = self._run_observed(attempt, tracer)
        finally:
            self._observer.release(tracer)
        if execution is None:
            return self._run_unobserved(attempt, Accesses(unseen=SUPERVISOR_LOST))
        accesses = execution.accesses
        if accesses is None or attempt.stopping or execution.error is None:
            return execution
        if accesses.unobservable:
            return self._start_again(attempt, execution, accesses)
        if accesses.unseen == SUPERVISOR_LOST and getattr(execution.error, "code", None) == _KILLED:
            return execution._replace(error=TaskError(f"was stopped, because {SUPERVISOR_LOST}"))
        return execution

    def close(self) -> None:
        self._observer.close()

    def _run_observed(self, attempt: Attempt, tracer: Tracer | EnclosingTracer) -> Execution | None:
        """None if the supervisor died before the command could start."""
        started: list[int] = []

        def start(function: Callable[[], int]) -> int:
            started.append(tracer.call(function))
            return started[0]

        try:
            execution = self._run(attempt, start)
        except Exception as error:
            if not started and not tracer.is_alive():
                return None
            execution = Execution(error=error)
        return execution._replace(accesses=tracer.accesses(started[0])) if started else execution

    def _run_unobserved(self, attempt: Attempt, accesses: Accesses) -> Execution:
        try:
            return self._run(attempt, spawn.start_here)._replace(accesses=accesses)
        except TaskError as error:
            return Execution(error=error, accesses=accesses)

    def _start_again(self, attempt: Attempt, killed: Execution, accesses: Accesses) -> Execution:
        if effect := _lasting_effect(attempt, accesses):
            message = (
                f"was stopped, because it cannot run while it is observed: {accesses.unseen}. It was not started"
                f" again, since it had {effect}. From now on it runs without observation"
            )
            return killed._replace(error=TaskError(message))
        attempt.host.notice(f"'{attempt.name}' starts again without observation: {accesses.unseen}")
        for path in sorted(accesses.created, reverse=True):  # What is in a folder comes before the folder.
            try:
                os.rmdir(path) if os.path.isdir(path) and not os.path.islink(path) else os.unlink(path)
            except OSError:
                pass
        return self._run_unobserved(attempt, Accesses(unseen=accesses.unseen, unobservable=True))


def _only_compiles(command: Command) -> bool:
    """Whether calls from `realpath` need not be seen. They are seven in ten of gcc's, and slow it by a sixth.

    gcc makes them to tidy the names of system headers, whose folders it examines anyway. For another program they
    may be the only sign of a link that it followed.
    """
    script = command.script
    if command.shell or "`" in script or "(" in script:
        return False
    programs = [
        words[0] for line in re.split(r"[;&|\n]", script.replace("\\\n", "")) if (words := line.split())
    ]
    others = [program for program in programs if program not in _AROUND_A_COMPILER]
    return bool(others) and all(re.fullmatch(_COMPILER, program) for program in others)


def _lasting_effect(attempt: Attempt, accesses: Accesses) -> str | None:
    """Something that the command has done which it may not be harmless to do twice."""
    if accesses.connected:
        return "opened a connection"
    root = os.path.realpath(attempt.root or attempt.host.root)
    outputs, created = attempt.job.files.outputs if attempt.job.files else (), accesses.created
    temporary = (os.path.join(os.environ.get("TMPDIR") or "/tmp", ""), "/tmp/", "/var/tmp/", "/dev/shm/")
    for full in sorted(accesses.written):
        path = full.removeprefix(root + "/").removeprefix(os.path.join(attempt.host.root, ""))
        if not TOOL_CACHES.isdisjoint(path.split("/")) or full.startswith(os.path.expanduser("~/.cache/")):
            continue
        if paths.matches(outputs, path):
            is_harmless = full not in accesses.edited or attempt.job.incremental
        else:
            is_scratch = full in accesses.removed or path.startswith(temporary) or os.path.isdir(full)
            is_harmless = full in created and is_scratch
        if not is_harmless:
            return f"changed '{path}'"
    return None
