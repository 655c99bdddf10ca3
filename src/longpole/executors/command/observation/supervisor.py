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
from queue import SimpleQueue
from typing import Final

from longpole.executors.command.observation import kernel, syscalls
from longpole.executors.command.observation.calls import HANDLERS, Handler, Process, Unobservable
from longpole.executors.command.observation.log import Log

# The call that stopped will fail for the same reason, or its thread has been killed.
_HARMLESS: Final = (errno.EFAULT, errno.ESRCH, errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG)
_BIRTHS: Final = (kernel.EVENT_FORK, kernel.EVENT_VFORK, kernel.EVENT_CLONE)


class Supervisor:
    def __init__(self, spawner: int) -> None:
        architecture = syscalls.ARCHITECTURES[os.uname().machine]
        self._handlers: dict[tuple[int, ...], Handler] = {
            (architecture.audit, number): HANDLERS[name]
            for name, number in syscalls.numbers(architecture).items()
        }
        self._spawner = spawner
        self._runner = os.getppid()
        self._processes: dict[int, Process] = {}  # By thread.
        self._early: set[int] = (
            set()
        )  # Threads that were heard of before their parent said that it made them.
        # A thread writes them, since the runner may be unable to read until its spawner has been resumed.
        self._reports: SimpleQueue[bytes] = SimpleQueue()
        threading.Thread(target=self._write_reports, daemon=True).start()

    def run(self) -> None:
        while True:
            try:
                thread, status = os.waitpid(-1, kernel.WAIT_FOR_THREADS_TOO)
            except ChildProcessError:
                return
            event = status >> 16
            if event in (kernel.EVENT_SECCOMP, kernel.EVENT_EXEC):
                if process := self._processes.get(thread):
                    self._note(process, thread, event)
                kernel.resume(thread)
            elif not os.WIFSTOPPED(status):
                self._ended(thread, status)
            elif event in _BIRTHS:
                self._born(kernel.other_thread(thread), thread)
                kernel.resume(thread)
            elif event == kernel.EVENT_STOP:
                self._paused(thread, os.WSTOPSIG(status))
            else:
                kernel.resume(thread, os.WSTOPSIG(status))

    def _note(self, process: Process, thread: int, event: int) -> None:
        try:
            self._follow_edits(process.log, thread)
            if event == kernel.EVENT_EXEC:
                self._loaded(process, thread)
            elif handler := self._handlers.get((call := kernel.stopped_call(thread))[:2]):
                handler(process, thread, call[2:])
            else:
                process.lose_sight("is a 32-bit program")
        except Unobservable as reason:
            self._give_up(process.log, str(reason))
        except OSError as error:
            if error.errno not in _HARMLESS:
                process.lose_sight(f"cannot be inspected ({error.strerror})")
        except Exception as error:  # Whatever goes wrong here, the command must carry on.
            process.lose_sight(f"cannot be followed ({error!r})")

    def _follow_edits(self, log: Log, thread: int) -> None:
        log.edits.thread = thread
        if log.edits.unfinished:
            log.edits.look(thread, lambda: self._threads_of(log))

    def _threads_of(self, log: Log) -> list[int]:
        return [thread for thread, process in self._processes.items() if process.log is log]

    def _loaded(self, process: Process, thread: int) -> None:
        former = kernel.other_thread(thread)
        if former != thread:  # An exec gives the calling thread the number of its process.
            self._processes.pop(former, None)
        if not process.log.loaded:
            process.log.loaded = True
            kernel.kill_with_tracer(thread)
        self._processes[thread] = process.loaded(thread, former)

    def _born(self, child: int, parent: int) -> None:
        if child in self._early:
            self._early.remove(child)
        elif child:
            self._adopt(child, parent)

    def _adopt(self, child: int, parent: int) -> None:
        process = self._processes.get(parent)
        if process is None:
            process = Process(Log(child if parent in (self._spawner, self._runner) else 0))
        self._processes[child] = process
        if process.log.unobservable:
            _kill(child)

    def _paused(self, thread: int, signal_number: int) -> None:
        """A thread's first stop, a stop by job control, or the end of one."""
        if thread not in self._processes and thread != self._spawner:
            self._early.add(thread)
            self._adopt(thread, _maker(thread))
        if signal_number == signal.SIGTRAP:
            kernel.resume(thread)
        else:
            kernel.leave_stopped(thread)

    def _ended(self, thread: int, status: int) -> None:
        process = self._processes.pop(thread, None)
        if process is None:
            if os.WIFSIGNALED(status):  # Killed at birth. The runner may be waiting to hear of it.
                self._early.add(thread)
                self._report(Log(thread))
        # A child that exits without loading a program could not be started, and nobody asks about it.
        elif thread == process.log.leader and (process.log.loaded or os.WIFSIGNALED(status)):
            self._report(process.log)
        else:
            self._follow_edits(process.log, thread)

    def _give_up(self, log: Log, reason: str) -> None:
        log.unseen, log.unobservable = reason, True
        if log.leader:  # Otherwise the command has ended, and nobody would start it again.
            # The leader goes first, or a script could see its child die and go on to its next line.
            for thread in (log.leader, *self._threads_of(log)):
                _kill(thread)

    def _report(self, log: Log) -> None:
        report = marshal.dumps(log.report())
        self._reports.put(struct.pack("II", log.leader, len(report)) + report)
        log.leader = 0

    def _write_reports(self) -> None:
        with open(1, "wb", closefd=False) as runner:
            try:
                while runner.write(self._reports.get()):
                    runner.flush()
            except BrokenPipeError:
                os._exit(0)  # The runner is dead, so its commands are to be killed.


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
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):  # It has to outlive what it traces.
        signal.signal(number, signal.SIG_IGN)
    if not (spawner := int(os.read(0, 32) or 0)):
        return
    try:
        kernel.seize(spawner)
    except OSError as error:
        os.write(1, struct.pack("I", error.errno))
        return
    os.write(1, struct.pack("I", 0))
    Supervisor(spawner).run()
