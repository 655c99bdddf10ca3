"""Gives a command its folder, environment and pipes, and starts it once there is room."""

import errno
import os
import threading
import time
from contextlib import nullcontext
from resource import RLIM_INFINITY, RLIMIT_NOFILE, getrlimit, setrlimit
from subprocess import DEVNULL
from typing import Final, cast

from longpole.core.errors import TaskError
from longpole.executors.command import spawn
from longpole.executors.command.pipes import Lines, Pipes, Value
from longpole.executors.command.process_table import MARK_VARIABLE
from longpole.executors.command.trees import ProcessTree, Trees
from longpole.executors.protocol import Attempt
from longpole.model.program import TERMINAL
from longpole.model.spec import Command

# Left free for the rest of the runner: the store, logs, imports.
_SPARE_DESCRIPTORS: Final = 4
_PAUSE: Final = 0.005
# Numerical libraries start a thread for each CPU unless these say otherwise.
_THREAD_COUNTS: Final = (
    b"OMP_NUM_THREADS",
    b"OPENBLAS_NUM_THREADS",
    b"MKL_NUM_THREADS",
    b"BLIS_NUM_THREADS",
    b"VECLIB_MAXIMUM_THREADS",
    b"NUMEXPR_NUM_THREADS",
)


def threads_for(attempt: Attempt) -> int | None:
    """The CPUs that an attempt was given, if its task declares `cpu`."""
    if not attempt.job.traits.resources.get("cpu"):
        return None
    return cast(int, attempt.host.grants(attempt)["cpu"])


def thread_counts(threads: int | None) -> dict[bytes, bytes]:
    return dict.fromkeys(_THREAD_COUNTS, b"%d" % threads) if threads else {}


class Launcher:
    def __init__(self, trees: Trees, interactive_stdout: int | None) -> None:
        self._trees = trees
        self._interactive_stdout = interactive_stdout
        self._inherited = dict(os.environb)
        self._descriptor_limit = os.sysconf("SC_OPEN_MAX")
        self._starting: set[Attempt] = set()
        self._active: set[Attempt] = set()  # Starting or running.
        self._queue = threading.Lock()  # Of those that wait for room, only the first keeps trying.
        # Observed commands queue for a few threads to start them, and would hold descriptors meanwhile.
        self._turns = threading.Semaphore(os.cpu_count() or 1)
        self._closed = False

    def start(
        self, attempt: Attempt, command: Command, pipes: Pipes, value: Value | None, starter: spawn.Starter
    ) -> tuple[ProcessTree, int]:
        """Waits, rather than fails, while other commands hold all the descriptors or processes allowed."""
        with self._turns if attempt.observed else nullcontext():
            if started := self._try(attempt, command, pipes, value, starter):
                return started
        with self._queue:
            while not (started := self._try(attempt, command, pipes, value, starter)):
                if not self._raise_descriptor_limit():
                    time.sleep(_PAUSE)
        return started

    def ended(self, attempt: Attempt) -> None:
        self._active.discard(attempt)

    def close(self) -> None:
        """Nothing starts after this."""
        self._closed = True
        while self._starting:
            time.sleep(_PAUSE)

    def _try(
        self, attempt: Attempt, command: Command, pipes: Pipes, value: Value | None, starter: spawn.Starter
    ) -> tuple[ProcessTree, int] | None:
        folder = _folder(attempt, command.cwd)
        environment = self._environment(attempt, command, folder)
        writing: list[int] = []
        alone = not self._active
        self._active.add(attempt)
        self._starting.add(attempt)
        try:
            if attempt.stopping or self._closed:
                raise TaskError("was stopped before it started")
            tree = self._trees.new()
            environment[MARK_VARIABLE] = tree.marks
            if value:
                writing.append(pipes.add(value, self._open_pipe()))
            if command.interactive:
                streams: spawn.Streams = (None, writing[0] if value else self._interactive_stdout, None)
            else:
                writing.append(pipes.add(Lines(attempt), self._open_pipe()))
                streams = (DEVNULL, writing[0], writing[-1])
            pid = spawn.start(command, attempt.name, spawn.Setting(folder, environment, streams, starter))
            self._trees.adopt(tree, pid)
            return tree, pid
        except OSError as error:
            pipes.close()
            self._active.discard(attempt)
            if error.errno in spawn.SHORTAGES and (
                not alone or self._active or self._raise_descriptor_limit()
            ):
                return None
            raise TaskError(f"cannot start the command: {error.strerror}") from None
        finally:
            for descriptor in writing:
                os.close(descriptor)
            self._starting.discard(attempt)

    def _environment(self, attempt: Attempt, command: Command, folder: str) -> dict[bytes, bytes]:
        variables: dict[str, str | None] = {"PWD": folder, "LONGPOLE_ROOT": attempt.root or attempt.host.root}
        if attempt.root:  # The copy may lie inside the project's repository, which git would find and change.
            variables["GIT_CEILING_DIRECTORIES"] = os.path.dirname(attempt.root)
        if command.env:
            variables.update(command.env)
        if attempt.env:
            variables.update(attempt.env)
        for resource, grant in attempt.host.grants(attempt).items():
            if isinstance(grant, tuple):
                variables[resource] = ",".join(grant)
                if resource == "gpu":
                    variables["CUDA_VISIBLE_DEVICES"] = variables[resource]
            elif resource != TERMINAL:
                variables[resource] = str(grant)
        environment = self._inherited.copy()
        for name, text in variables.items():
            try:
                if text is None:
                    environment.pop(os.fsencode(name), None)
                else:
                    environment[os.fsencode(name)] = os.fsencode(text)
            except UnicodeEncodeError as error:
                raise TaskError(f"variable '{name}' cannot be passed to a program: {error}") from None
        return thread_counts(threads) | environment if (threads := threads_for(attempt)) else environment

    def _open_pipe(self) -> tuple[int, int]:
        """Fails as the system would, but while a few descriptors are left."""
        reading, writing = os.pipe()
        # The lowest free numbers are handed out, so a high one means that few are left.
        if 0 < self._descriptor_limit <= writing + _SPARE_DESCRIPTORS:
            os.close(reading)
            os.close(writing)
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        return reading, writing

    def _raise_descriptor_limit(self) -> bool:
        """Only in a shortage, since commands inherit the limit."""
        try:
            soft, hard = getrlimit(RLIMIT_NOFILE)
            wanted = soft * 2 if hard == RLIM_INFINITY else min(soft * 2, hard)
            setrlimit(RLIMIT_NOFILE, (wanted, hard))
        except (OSError, OverflowError, ValueError):
            return False
        self._descriptor_limit = wanted
        return wanted > soft


def _folder(attempt: Attempt, cwd: str) -> str:
    root = attempt.root or attempt.host.root
    if not cwd:
        return root
    folder = os.path.normpath(os.path.join(attempt.host.root, cwd))
    # An absolute path into the project must not lead an isolated task out of its copy.
    if attempt.root and os.path.commonpath([folder, attempt.host.root]) == attempt.host.root:
        return os.path.normpath(os.path.join(root, os.path.relpath(folder, attempt.host.root)))
    return folder
