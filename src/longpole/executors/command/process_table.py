"""Finds and signals the processes of a tree.

A tree is whatever is in its leader's session or group, whatever has its mark in the environment, and the
descendants of those. Each clue covers for the others: a daemon leaves its session and loses its parent, and
`env -i` drops the mark. Only Linux shows marks.

The guardian runs this file as a script, so it imports nothing from the package.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Collection, Iterable
from typing import Final, NamedTuple

# Holds a mark for each enclosing run, outermost first, joined by colons. A mark is `RUN.TREE`.
MARK_VARIABLE: Final = b"LONGPOLE_TREE"
HAS_PROC: Final = sys.platform == "linux"


class Process(NamedTuple):
    pid: int
    parent: int
    group: int
    session: int
    born: int  # With `pid`, it tells a process from a later one that was given the same number.
    marks: tuple[bytes, ...] = ()


class ProcessTable:
    """The processes that are alive at one moment. Zombies are not."""

    def __init__(self) -> None:
        self._led_by: dict[int, list[Process]] = {}
        self._children: dict[int, list[Process]] = {}
        self._marked: dict[bytes, list[Process]] = {}
        self._by_pid = {process.pid: process for process in (_from_proc() if HAS_PROC else _from_ps())}
        for process in self._by_pid.values():
            self._children.setdefault(process.parent, []).append(process)
            for leader in (process.group, process.session):
                self._led_by.setdefault(leader, []).append(process)
            for name in _names(process.marks):
                self._marked.setdefault(name, []).append(process)

    def tree(self, mark: bytes, leaders: Iterable[int], known: Iterable[Process] = ()) -> list[Process]:
        """`mark` is that of one tree or of a whole run. `known` are members from an earlier table."""
        pending = [*self._marked.get(mark, ())]
        for leader in leaders:
            pending += self._led_by.get(leader, ())
        pending += (now for old in known if (now := self._by_pid.get(old.pid)) and now.born == old.born)
        members: dict[int, Process] = {}
        while pending:
            process = pending.pop()
            if process.pid not in members:
                members[process.pid] = process
                pending += self._children.get(process.pid, ())
        return list(members.values())


def send(number: int, members: Iterable[Process], leaders: Collection[int]) -> bool:
    """Signals each member once, and says whether any could be signalled.

    A leader's group is signalled as a whole, which also reaches a child forked since the table was read.
    """
    reached = False
    # Groups go first, or a script could see its child end and go on to its next line.
    for target in sorted({-member.group if member.group in leaders else member.pid for member in members}):
        try:
            os.kill(target, number)
            reached = True
            os.kill(target, signal.SIGCONT)  # A stopped process would not act on the signal.
        except (ProcessLookupError, PermissionError):
            pass
    return reached


def stray_marks(sessions: Collection[int], recent_pid: int | None) -> set[bytes]:
    """The marks of processes outside these sessions. It is far cheaper than a table.

    `recent_pid` is older than any such process, but too young for pids to have come full circle since.
    """
    marks: set[bytes] = set()
    if not HAS_PROC:
        return marks
    lowest = 0
    if recent_pid is not None:
        latest = int(_read("/proc/loadavg").rpartition(b" ")[2] or 0)
        if latest == recent_pid:
            return marks
        if latest > recent_pid:
            lowest = recent_pid
    kernels = 0 if os.getsid(0) else None  # In a container, session 0 may be our own.
    for pid in _pids():
        try:
            if pid > lowest and (session := os.getsid(pid)) != kernels and session not in sessions:
                marks.update(_names(_marks(pid)))
        except (ProcessLookupError, PermissionError):
            pass
    return marks


def _names(marks: Iterable[bytes]) -> list[bytes]:
    """A process answers to each of its marks, and to the run of each."""
    return [name for mark in marks for name in (mark, mark.partition(b".")[0])]


def _read(path: str) -> bytes:
    """Nothing, for a process that has ended or is another user's."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""


def _pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def _marks(pid: int) -> tuple[bytes, ...]:
    value = (b"\0" + _read(f"/proc/{pid}/environ")).partition(b"\0" + MARK_VARIABLE + b"=")[2]
    return tuple(value.partition(b"\0")[0].split(b":")) if value else ()


def _status(pid: int) -> list[bytes]:
    """The fields of proc_pid_stat(5) from the third on."""
    return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def _from_proc() -> Iterable[Process]:
    own_birth = int(_status(os.getpid())[19])
    for pid in _pids():
        if fields := _status(pid):
            state, threads, born = fields[0], int(fields[17]), int(fields[19])
            # A process shows as a zombie once its first thread has ended, though others may still run.
            if born >= own_birth and (state not in b"ZX" or threads > 1):
                yield Process(pid, int(fields[1]), int(fields[2]), int(fields[3]), born, _marks(pid))


def _from_ps() -> Iterable[Process]:
    listing = subprocess.check_output(["/bin/ps", "-Ao", "pid=,ppid=,pgid=,stat=,lstart="])
    for line in listing.splitlines():
        pid, parent, group, state, started = line.split(None, 4)
        try:
            if not state.startswith(b"Z"):
                yield Process(int(pid), int(parent), int(group), os.getsid(int(pid)), hash(started))
        except (ProcessLookupError, PermissionError):
            pass


def _kill_run(mark: bytes, leaders: Collection[int]) -> None:
    members: list[Process] = []
    quiet_rounds = 0
    # One empty table proves nothing: a program that is being loaded shows no environment yet.
    while quiet_rounds < 3:
        members = ProcessTable().tree(mark, leaders, members)
        quiet_rounds = 0 if send(signal.SIGKILL, members, leaders) else quiet_rounds + 1
        time.sleep(0.05)


if __name__ == "__main__":
    _kill_run(sys.argv[1].encode(), set(map(int, sys.stdin.buffer.read().replace(b"\0", b" ").split())))
