"""The process that traces a spawner thread of the runner, and all that the thread starts.

It reads the thread's number from standard input, and answers with an errno once it has tried to attach. From then
on it writes a report whenever a command's first process ends. It exits when nothing is left to trace.
"""

import errno
import marshal
import os
import signal
import struct
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Final

from longpole.executors.command.observation import kernel, syscalls
from longpole.executors.command.observation.calls import (
    HANDLERS,
    Handler,
    InnerRequest,
    TracedProgram,
    Unobservable,
)
from longpole.executors.command.observation.log import Log
from longpole.executors.command.observation.waiting import Waiter

# The call that stopped will fail for the same reason, or its thread has been killed.
_HARMLESS: Final = (errno.EFAULT, errno.ESRCH, errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG)
_BIRTHS: Final = (kernel.EVENT_FORK, kernel.EVENT_VFORK, kernel.EVENT_CLONE)


# A thread's program, once for each command that it is part of: more than one if Longpole runs inside a task.
Membership = tuple[TracedProgram, ...]


class Supervisor:
    def __init__(self, spawner: int) -> None:
        architecture = syscalls.ARCHITECTURES[os.uname().machine]
        self._handlers: dict[tuple[int, ...], Handler] = {
            (architecture.audit, number): HANDLERS[name]
            for name, number in syscalls.numbers(architecture).items()
        }
        self._threads: dict[int, Membership] = {spawner: ()}
        self._runners_spawner = spawner
        self._spawners = {spawner}  # Each child of these leads a command.
        # A new thread may stop, or be killed, before its parent says that it has made it.
        self._held: dict[int, int] = {}  # With the signal that it stopped for.
        self._stillborn: set[int] = set()
        self._inner_reports: dict[int, bytes] = {}
        # A thread writes these, since the runner may be unable to read until its spawner has been resumed.
        self._reports: SimpleQueue[bytes] = SimpleQueue()
        threading.Thread(target=self._write_reports, daemon=True).start()

    def run(self) -> None:
        waiter = Waiter()
        while True:
            try:
                thread, status = waiter.wait()
            except ChildProcessError:
                return
            event = status >> 16
            if event == kernel.EVENT_SECCOMP:
                for process in self._threads.get(thread, ()):
                    self._guarded(self._called, process, thread)
                kernel.resume(thread)
            elif not os.WIFSTOPPED(status):
                self._ended(thread, os.WIFSIGNALED(status))
            elif event == kernel.EVENT_EXEC:
                self._loaded(thread)
                kernel.resume(thread)
            elif event in _BIRTHS:
                if child := kernel.other_thread(thread):
                    self._born(child, self._threads.get(thread, ()), leads=thread in self._spawners)
                kernel.resume(thread)
            elif event != kernel.EVENT_STOP:
                kernel.resume(thread, os.WSTOPSIG(status))
            elif thread in self._threads:
                _end_pause(thread, os.WSTOPSIG(status))
            else:
                self._held[thread] = os.WSTOPSIG(status)
                if self._runners_spawner not in self._threads:
                    self._release_orphans(())

    def _guarded(
        self, note: Callable[[TracedProgram, int], None], process: TracedProgram, thread: int
    ) -> None:
        """Whatever goes wrong in noting what a thread does, the thread must carry on."""
        try:
            self._follow_edits(process.log, thread)
            note(process, thread)
        except Unobservable as reason:
            self._give_up(self._threads[thread][0].log, str(reason))
        except OSError as error:
            if error.errno not in _HARMLESS:
                process.lose_sight(f"cannot be inspected ({error.strerror})")
        except Exception as error:
            process.lose_sight(f"cannot be followed ({error!r})")

    def _called(self, process: TracedProgram, thread: int) -> None:
        call = kernel.stopped_call(thread)
        try:
            self._handlers.get(call[:2], _foreign_call)(process, thread, call[2:])
        except InnerRequest as request:
            self._serve(thread, *request.args)

    def _loaded(self, thread: int) -> None:
        former = (
            kernel.other_thread(thread) or thread
        )  # An exec gives the calling thread its process's number.
        before = self._threads.pop(former, ())
        self._threads[thread] = after = tuple(TracedProgram(process.log) for process in before)
        for old, new in zip(before, after, strict=True):
            if not new.log.loaded:
                new.log.loaded = True
                kernel.kill_with_tracer(thread)
            new.program = old.loading.pop(former, b"")
            self._guarded(TracedProgram.note_loading, new, thread)

    def _born(self, child: int, parent: Membership, *, leads: bool) -> None:
        self._threads[child] = membership = (*parent, TracedProgram(Log(child))) if leads else parent
        if child in self._stillborn:
            self._stillborn.remove(child)
            return self._ended(child, was_killed=True)
        if membership and membership[0].log.unobservable:
            _kill(child)
        if child in self._held:
            _end_pause(child, self._held.pop(child))

    def _ended(self, thread: int, was_killed: bool) -> None:
        if (membership := self._threads.pop(thread, None)) is None:
            self._held.pop(thread, None)
            return self._stillborn.add(thread)
        self._spawners.discard(thread)
        for depth, process in enumerate(membership):
            if thread != process.log.leader:
                self._follow_edits(process.log, thread)
            # A child that exits without loading a program could not be started, and nobody asks about it.
            elif process.log.loaded or was_killed:
                process.log.leader = 0
                report = marshal.dumps(process.log.report())
                if depth:
                    self._inner_reports[thread] = report
                else:
                    self._reports.put(struct.pack("II", thread, len(report)) + report)
        self._release_orphans(membership)

    def _release_orphans(self, membership: Membership) -> None:
        """Those whose parent was killed before it could say that it had made them.

        A child of the runner has all the runner's descriptors, so holding it would keep the guardian asleep.
        """
        runner = os.getppid() if self._held and self._runners_spawner in self._threads else None
        for orphan in [child for child in self._held if _maker(child) not in (*self._threads, runner)]:
            self._born(orphan, membership, leads=False)

    def _serve(self, thread: int, request: bytes, pid: bytes = b"0", descriptor: bytes = b"") -> None:
        """For a Longpole inside a command, which cannot trace what is traced already."""
        if request == b"begin":
            self._spawners.add(thread)
        elif request == b"end":
            self._spawners.discard(thread)
        elif report := (b"ready" if request == b"hello" else self._inner_reports.pop(int(pid), b"")):
            with open(b"/proc/%d/fd/%d" % (thread, int(descriptor)), "wb") as file:
                file.write(report)

    def _follow_edits(self, log: Log, thread: int) -> None:
        log.edits.thread = thread
        if log.edits.unfinished:
            log.edits.look(thread, lambda: self._threads_of(log))

    def _threads_of(self, log: Log) -> list[int]:
        return [
            thread for thread, each in self._threads.items() if any(process.log is log for process in each)
        ]

    def _give_up(self, log: Log, reason: str) -> None:
        if log.leader:  # Otherwise the command has ended, and nobody would start it again.
            log.unseen, log.unobservable = reason, True
            # The leader goes first, or a script could see its child die and go on to its next line.
            for thread in (log.leader, *self._threads_of(log)):
                _kill(thread)

    def _write_reports(self) -> None:
        try:
            while unsent := self._reports.get():
                while unsent:
                    unsent = unsent[os.write(1, unsent) :]
        except BrokenPipeError:
            os._exit(0)  # The runner is dead, so its commands are to be killed.


def _foreign_call(process: TracedProgram, thread: int, arguments: tuple[int, ...]) -> None:
    process.lose_sight("is a 32-bit program")


def _end_pause(thread: int, signal_number: int) -> None:
    """For a thread's first stop, a stop by job control, or the end of one."""
    if signal_number == signal.SIGTRAP:
        kernel.resume(thread)
    else:
        kernel.leave_stopped(thread)


def _kill(thread: int) -> None:
    try:
        os.kill(thread, signal.SIGKILL)
    except OSError:
        pass


def _maker(thread: int) -> int:
    """The process that started a thread or a process."""
    try:
        fields = kernel.status_of(thread)
    except OSError:
        return 0
    return int(fields[b"PPid" if int(fields[b"Tgid"]) == thread else b"Tgid"])


def main() -> None:
    for each in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):  # It has to outlive what it traces.
        signal.signal(each, signal.SIG_IGN)
    if not (spawner := int(os.read(0, 32) or 0)):
        return
    number = 0
    try:
        kernel.seize(spawner)
    except OSError as error:
        number = error.errno or errno.EPERM
    try:
        os.write(1, struct.pack("I", number))
    except BrokenPipeError:  # The runner has died.
        return
    if not number:
        Supervisor(spawner).run()
