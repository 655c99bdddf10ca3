"""Runs a command as a process tree, on the engine's worker thread.

The thread sleeps on the command's pipe, which in the usual case closes as the command exits. If something in
the background holds the pipe, the exit is noticed by asking now and then. So a command costs one descriptor
and no signal handler, on any POSIX system.
"""

import os
import signal
import threading
import time
from collections.abc import Callable
from resource import struct_rusage
from typing import TYPE_CHECKING, Final

from longpole.core.errors import TaskError
from longpole.executors.command import spawn
from longpole.executors.command.launcher import Launcher
from longpole.executors.command.pipes import Lines, Pipes, Value
from longpole.executors.command.trees import ProcessTree, Trees
from longpole.executors.protocol import Attempt, Execution, Stop, Usage, show_unused_value
from longpole.model.spec import Command

if TYPE_CHECKING:
    from longpole.executors.command.observation.attempts import ObservedAttempts
    from longpole.executors.command.terminal import Terminal

# The pause between asking whether a command has exited is a share of its age, within bounds.
_PAUSE_SHARE: Final = 1 / 16
_SHORTEST_PAUSE: Final = 0.01
_LONGEST_PAUSE: Final = 0.25
# Searching for daemons would slow a briefer command, so that is done only if it says `&`.
_WORTH_A_SEARCH_SECONDS: Final = 0.05


class CommandExecutor:
    kills = True
    awaits = False

    def __init__(self, interactive_stdout: int | None = None) -> None:
        """`interactive_stdout` is a descriptor that interactive commands get in place of standard output."""
        self._trees = Trees()
        self._launcher = Launcher(self._trees, interactive_stdout)
        self._latest_trees: dict[str, ProcessTree] = {}  # Of tasks that may be tried again.
        self._followers: list[threading.Thread] = []
        self._all_ended = False
        self._observing: ObservedAttempts | None = None
        self._setting_up = threading.Lock()
        if (
            signal.getsignal(signal.SIGCHLD) is signal.SIG_IGN
            and threading.current_thread() is threading.main_thread()
        ):
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # Ignoring it makes the system discard exit codes.

    def run(self, attempt: Attempt) -> Execution:
        return self._observed().run(attempt) if attempt.observed else self._run(attempt, spawn.start_here)

    def _observed(self) -> "ObservedAttempts":
        from longpole.executors.command.observation.attempts import ObservedAttempts

        with self._setting_up:
            self._observing = self._observing or ObservedAttempts(self._run)
            return self._observing

    def _run(self, attempt: Attempt, starter: spawn.Starter) -> Execution:
        command = attempt.job.command(attempt.name, attempt.host.values, attempt.root)
        if earlier := self._latest_trees.pop(attempt.name, None):  # It exited with 0, and failed after that.
            self._end(earlier, attempt)
        value = Value() if command.captured else None
        pipes = Pipes()
        terminal = _controlling_terminal() if command.interactive else None
        try:
            tree, pid = self._launcher.start(attempt, command, pipes, value, starter)
            status, usage = self._supervise(attempt, tree, pid, pipes, terminal)
        except BaseException:
            pipes.close()
            raise
        finally:
            self._launcher.ended(attempt)
            if terminal:
                terminal.close()
        left_processes = self._settle(attempt, command, tree, pipes, failed=status != 0)
        if status:
            if value:
                show_unused_value(attempt, value.text(), is_secret=command.has_secret_value)
            error = spawn.failure(status)
            if terminal and error.code == 128 + signal.SIGINT and not attempt.stopping:
                attempt.host.interrupt()
            return Execution(error=error, usage=usage, left_processes=left_processes)
        return Execution(value.text() if value else "", usage=usage, left_processes=left_processes)

    def stop(self, attempt: Attempt) -> None:
        if (tree := attempt.handle) and attempt.stopping:
            self._trees.stop(tree, attempt.stopping)

    def close(self, hurried: Callable[[], bool]) -> None:
        self._launcher.close()
        self._trees.close(hurried)
        if self._observing:
            self._observing.close()
        self._all_ended = True
        while self._followers:
            # One that is stuck behind a slow reader must not keep a hurried run from ending.
            self._followers[-1].join(2 * _LONGEST_PAUSE)
            if hurried() or not self._followers[-1].is_alive():
                self._followers.pop()

    def _supervise(
        self, attempt: Attempt, tree: ProcessTree, pid: int, pipes: Pipes, terminal: "Terminal | None"
    ) -> tuple[int, Usage]:
        """Passes on output until the main process has exited or, once stopped, the whole tree is gone."""
        ending = None
        attempt.handle, attempt.probe = tree, tree.probe
        try:
            self.stop(attempt)
            if terminal:
                terminal.lend(pid)
            pause = _SHORTEST_PAUSE
            while ending is None:
                if pipes.sinks:
                    pipes.read(pause)
                ending = _reap(pid, terminal, block=not pipes.sinks)
                if ending is None:
                    age = time.monotonic() - tree.born
                    pause = min(max(age * _PAUSE_SHARE, _SHORTEST_PAUSE), _LONGEST_PAUSE)
            if attempt.stopping:
                self.stop(attempt)
                while pipes.sinks and not tree.gone:
                    pipes.read(_SHORTEST_PAUSE)
                self._trees.wait(tree)
            if pipes.sinks:
                pipes.drain()
            status, reported = ending
            return status, tree.probe.reaped(reported)
        except BaseException:
            self._trees.end(tree, lambda: True)
            self._trees.release(tree)
            if ending is None:
                _reap(pid, None, block=True)
            raise
        finally:
            attempt.handle = None

    def _settle(
        self, attempt: Attempt, command: Command, tree: ProcessTree, pipes: Pipes, *, failed: bool
    ) -> bool:
        """Deals with what the command left in the background, and says whether any of it lives on."""
        may_retry = attempt.number <= attempt.job.retry.retries
        search = (
            may_retry
            or bool(pipes.sinks)
            or time.monotonic() - tree.born > _WORTH_A_SEARCH_SECONDS
            or "&" in command.script.replace("&&", "").replace(">&", "")
        )
        lives_on = self._trees.release(tree, search=search)
        if pipes.sinks:
            pipes.sinks = {descriptor: Lines(attempt) for descriptor in pipes.sinks}
            follower = threading.Thread(
                target=self._follow, args=(pipes,), name="longpole-output", daemon=True
            )
            follower.start()
            self._followers.append(follower)
        if lives_on and may_retry and failed:
            self._end(tree, attempt)
            return False
        if lives_on and may_retry:
            self._latest_trees[attempt.name] = tree
        return lives_on

    def _end(self, tree: ProcessTree, attempt: Attempt) -> None:
        self._trees.end(tree, lambda: attempt.stopping is Stop.KILL)

    def _follow(self, pipes: Pipes) -> None:
        """Shows what background processes write, until they or the run have ended."""
        try:
            while pipes.sinks and not self._all_ended:
                pipes.read(_LONGEST_PAUSE)
            pipes.drain()
        finally:
            pipes.close()


def _controlling_terminal() -> "Terminal | None":
    from longpole.executors.command.terminal import Terminal

    try:
        return Terminal()
    except OSError:
        return None


def _reap(pid: int, terminal: "Terminal | None", *, block: bool) -> tuple[int, struct_rusage] | None:
    """The wait status and usage, if the process has ended."""
    try:
        changed, status, usage = os.wait4(
            pid, (0 if block else os.WNOHANG) | (os.WUNTRACED if terminal else 0)
        )
    except ChildProcessError:
        raise TaskError(
            "its exit code was lost, because this program ignores SIGCHLD or reaps every child"
        ) from None
    if changed and terminal and os.WIFSTOPPED(status):
        terminal.suspend(pid, os.WSTOPSIG(status))
        return None
    return (status, usage) if changed else None
