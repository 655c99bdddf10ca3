"""Runs a function in a worker process, while the engine's worker thread waits for it.

A worker makes one call at a time, so a crash or a timeout costs one task. Workers are started when none is idle,
as fresh interpreters: a fork of a runner that has threads could inherit a held lock.
"""

import os
import pickle
import select
import signal
import socket
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextvars import copy_context
from typing import Any, Final

from longpole.core.errors import CommandFailed, TaskError
from longpole.executors.command import spawn
from longpole.executors.command.launcher import thread_counts, threads_for
from longpole.executors.command.process_table import MARK_VARIABLE
from longpole.executors.command.trees import ProcessTree, Trees
from longpole.executors.protocol import Attempt, Execution, Stop
from longpole.executors.python import process_channel as message, shipping
from longpole.executors.python.context import CURRENT_ATTEMPT
from longpole.executors.python.process_channel import Channel

_PROGRAM: Final = (
    "import sys; sys.path[:] = sys.argv[1:]; import longpole.executors.python.process_worker as w; w.main()"
)
_EXIT_SECONDS: Final = 1.0
_EXIT_PAUSE_MILLISECONDS: Final = 50


class _Worker:
    """The runner's end of one worker process."""

    def __init__(self, trees: Trees, definitions: shipping.Definitions, threads: int | None) -> None:
        self.threads = threads
        self._definitions = definitions
        self._sent: set[int] = set()
        self._sent_bytes = 0
        self._unsent: dict[int, bytes] = {}
        self.tree: ProcessTree = trees.new()
        ours, theirs = socket.socketpair()
        with ours, theirs:
            for end in (ours, theirs):
                end.setblocking(True)  # Whatever the program's default timeout.
            # The worker inherits this mask, and lifts it when it is ready for Ctrl-C.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            try:
                self.pid = spawn.start_helper(
                    [sys.executable, *_interpreter_options(), "-c", _PROGRAM, *map(str, sys.path)],
                    {**thread_counts(threads), **os.environb, MARK_VARIABLE: self.tree.marks},
                    (theirs.fileno(), None, None),
                )
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            self.channel = Channel(ours.detach())
        trees.adopt(self.tree, self.pid)
        relayed = sys.stdout is not sys.__stdout__, sys.stderr is not sys.__stderr__
        self.channel.send(message.SETUP, head=(list(map(str, sys.argv)), relayed))

    def pack_call(self, attempt: Attempt) -> tuple[bytes, object]:
        function, args, kwargs = attempt.job.call(attempt.name, attempt.host.values)
        try:
            if self._sent_bytes > shipping.KEPT_BYTES and id(function) not in self._sent:
                self.forget()
            afresh = not self._sent
            self._define(function)
            if not kwargs and shipping.PLAIN_TYPES.issuperset(map(type, args)):
                body = pickle.dumps((args, {}), pickle.HIGHEST_PROTOCOL)
            else:
                body = shipping.dump((args, dict(kwargs)), self._token_of)
        except Exception as error:
            self._unsent.clear()
            raise shipping.unpicklable(shipping.call_parts(function, args, kwargs), error) from None
        folders = attempt.root, attempt.host.root if attempt.observed else None
        head = str(attempt.name), attempt.number, *folders, id(function), afresh, self._take_unsent()
        return body, head

    def answer(self, values: dict[str, Any]) -> None:
        try:
            body = shipping.dump(values, self._token_of)
        except Exception as error:
            self._unsent.clear()
            labelled = ((f"the value of '{name}'", value) for name, value in values.items())
            self.channel.send(message.ANSWER, head=shipping.dump_error(shipping.unpicklable(labelled, error)))
        else:
            self.channel.send(message.ANSWER, body, self._take_unsent())

    def forget(self) -> None:
        self._sent, self._sent_bytes = set(), 0

    def _token_of(self, definition: object) -> int | None:
        if shipping.is_copied_class(definition):
            self._define(definition)
            return id(definition)
        return None

    def _define(self, definition: object) -> None:
        if id(definition) not in self._sent:
            self._unsent[id(definition)] = self._definitions.pickled(definition)

    def _take_unsent(self) -> list[bytes]:
        unsent, self._unsent = self._unsent, {}
        self._sent.update(unsent)
        self._sent_bytes += sum(map(len, unsent.values()))
        return list(unsent.values())


class ProcessExecutor:
    kills = True
    awaits = False

    def __init__(self) -> None:
        self._trees = Trees()
        self._definitions = shipping.Definitions()
        # By the `cpu` that their tasks declare, since libraries read that once, when they are imported.
        self._idle: defaultdict[int | None, list[_Worker]] = defaultdict(list)
        self._starting = threading.Lock()
        self._closed = False

    def run(self, attempt: Attempt) -> Execution:
        kind, body, (accesses, measured) = self._hand_over(attempt)
        usage = attempt.probe.usage(*measured)
        if kind != message.RETURNED:
            return Execution(None, shipping.load_error(body, self._definitions.by_token), usage)
        try:
            return Execution(shipping.load(body, self._definitions.by_token), None, usage, accesses)
        except Exception as error:
            raise shipping.unloadable("its result", error) from None

    def stop(self, attempt: Attempt) -> None:
        if (worker := attempt.handle) and attempt.stopping:
            self._trees.stop(worker.tree, attempt.stopping)

    def close(self, hurried: Callable[[], bool]) -> None:
        with self._starting:
            self._closed = True
        idle = [worker for workers in list(self._idle.values()) for worker in workers]
        self._idle.clear()
        for worker in idle:
            try:
                worker.channel.send(message.QUIT)
            except ConnectionError:
                pass
        # A worker that exits by itself flushes its files. One that a task's thread holds up is stopped.
        deadline = time.monotonic() + _EXIT_SECONDS
        for worker in idle:
            while not _readable(worker.channel, _EXIT_PAUSE_MILLISECONDS):
                if hurried() or time.monotonic() > deadline:
                    self._trees.end(worker.tree, lambda: True)
                    break
            self._reap(worker)
        self._trees.close(hurried)

    def _hand_over(self, attempt: Attempt) -> tuple[int, bytes, Any]:
        """Has a worker make the call, and returns the message that ended it."""
        worker = self._take_worker(attempt)
        try:
            call = worker.pack_call(attempt)
        except BaseException:
            self._idle[worker.threads].append(worker)
            raise
        outcome = None
        attempt.handle, attempt.probe = worker, worker.tree.probe
        attempt.probe.restart()
        try:
            if not attempt.stopping:
                _flush_own_output()
                worker.channel.send(message.CALL, *call)
                del call
                outcome = self._listen(worker, attempt)
        except message.GONE:
            pass
        except BaseException:
            self._trees.stop(worker.tree, Stop.KILL)
            self._retire(worker, attempt)
            raise
        finally:
            attempt.handle = None
        # `stopping` is read after the handle is gone, so a worker that may be signalled is never used again.
        if outcome and not attempt.stopping:
            self._idle[worker.threads].append(worker)
            return outcome
        status = self._retire(worker, attempt)
        if attempt.stopping:
            raise TaskError("was stopped")
        if not status:
            raise TaskError("its worker process exited with code 0")
        failure = spawn.failure(status)
        raise CommandFailed(f"its worker process {failure}", failure.code)

    def _take_worker(self, attempt: Attempt) -> _Worker:
        threads = threads_for(attempt)
        while True:
            try:
                worker = self._idle[threads].pop()
            except IndexError:
                break
            if not _readable(worker.channel, 0):  # An idle worker has nothing to say unless it has gone.
                return worker
            self._retire(worker, attempt)
        with self._starting:
            if self._closed or attempt.stopping:
                raise TaskError("was stopped before it started")
            try:
                return _Worker(self._trees, self._definitions, threads)
            except OSError as error:
                raise TaskError(f"cannot start a worker process: {error.strerror}") from None

    def _listen(self, worker: _Worker, attempt: Attempt) -> tuple[int, bytes, Any]:
        while True:
            kind, body, head = worker.channel.receive()
            if kind >= message.RETURNED:
                if kind == message.NOT_LOADED:
                    worker.forget()
                return kind, body, head
            if kind == message.ASK_GRANTS:
                worker.answer(dict(attempt.host.grants(attempt)))
            elif kind == message.ASK_NEEDS:
                worker.answer(attempt.host.need_values(attempt))
            else:
                copy_context().run(print_as, attempt, kind == message.STDERR, body.decode(errors="replace"))

    def _retire(self, worker: _Worker, attempt: Attempt) -> int:
        """Ends the worker's whole tree, and returns the worker's wait status."""
        if attempt.stopping:  # So that Ctrl-C is not overtaken by the SIGTERM below.
            self._trees.stop(worker.tree, attempt.stopping)
        self._trees.end(worker.tree, lambda: attempt.stopping is Stop.KILL)
        return self._reap(worker)

    def _reap(self, worker: _Worker) -> int:
        try:
            status = os.waitpid(worker.pid, 0)[1]
        except ChildProcessError:  # The host program reaps every child.
            status = 0
        os.close(worker.channel.descriptor)
        self._trees.release(worker.tree)
        return status


def _readable(channel: Channel, milliseconds: int) -> bool:
    poll = select.poll()
    poll.register(channel.descriptor, select.POLLIN)
    return bool(poll.poll(milliseconds))


def _interpreter_options() -> list[str]:
    flags = sys.flags
    switches = {"-B": flags.dont_write_bytecode, "-E": flags.ignore_environment, "-s": flags.no_user_site}
    return [
        *(switch for switch, is_on in switches.items() if is_on),
        *["-O"] * flags.optimize,
        *(f"-W{option}" for option in sys.warnoptions),
        f"-Xutf8={flags.utf8_mode}",
    ]


def _flush_own_output() -> None:
    """What the runner has printed so far should stand before what the task prints."""
    try:
        if sys.__stdout__:
            sys.__stdout__.flush()
    except (OSError, ValueError):
        pass


def print_as(attempt: Attempt, is_error: bool, text: str) -> None:
    """Prints as the task would have on a thread. Call it in a context of its own."""
    CURRENT_ATTEMPT.set(attempt)
    if stream := sys.stderr if is_error else sys.stdout:
        stream.write(text)
        stream.flush()
