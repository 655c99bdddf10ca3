"""Measures the CPU time and memory of process trees.

When a process is reaped, the system reports the CPU time of it and its descendants, and the peak memory of the
largest among them. The rest takes sampling, which only Linux allows: the memory that a tree holds in all, whether
it wants a CPU just now, and how long it has waited for one.
"""

import os
import resource
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from time import monotonic, thread_time
from typing import Final

from longpole.executors.protocol import Usage

_CAN_SAMPLE: Final = sys.platform == "linux"
_MAXRSS_UNIT: Final = 1 if sys.platform == "darwin" else 1024
_PEAK_SLACK: Final = 1 << 20  # The system counts pages only roughly.
_PAGE: Final = os.sysconf("SC_PAGE_SIZE")
_CLOCK_TICK: Final = 1 / os.sysconf("SC_CLK_TCK")

# Unless someone asks sooner, samples come at a share of the youngest tree's age, within bounds.
_AGE_SHARE: Final = 1 / 4
_SHORTEST_PAUSE: Final = 0.05
_LONGEST_PAUSE: Final = 0.5
_MOST_OVERHEAD: Final = 0.03  # Of one CPU.
_TOO_YOUNG: Final = 0.005  # A process that is still being loaded says nothing about its work.
_TOO_LITTLE_TO_JUDGE: Final = 2_000_000  # Nanoseconds on a CPU.
_WANTS_CPU: Final = (b"R", b"t")  # Runnable, or held for an instant by the tracer that observes it.


class Probe:
    """What samples have shown of one tree since `born`."""

    def __init__(self, meter: "Meter", leader: int) -> None:
        self.meter = meter
        self.leader = leader
        self.members = {leader}
        self.cpu_seconds = 0.0  # Of the tree's whole life.
        self.clocks: dict[
            int, tuple[int, int]
        ] = {}  # For each thread, nanoseconds on a CPU and waiting for one.
        self.restart()

    def restart(self) -> None:
        """For a tree that serves one attempt after another."""
        self.born = monotonic()
        self.runnable: int | None = None  # Threads, at the latest sample.
        self.memory = self.peak_memory = self.ran = self.waited = 0

    def usage(self, cpu_seconds: float, peak_memory: int) -> Usage:
        """Completes what the system reported of the attempt."""
        starved = 0.0
        if self.ran > _TOO_LITTLE_TO_JUDGE:
            # One thread loses all the time that it waits. Threads that wait side by side lose it only once.
            in_all = cpu_seconds * self.waited / self.ran
            starved = min(in_all, (monotonic() - self.born) * self.waited / (self.waited + self.ran))
        return Usage(cpu_seconds, max(peak_memory, self.peak_memory), starved)

    def reaped(self, reported: resource.struct_rusage) -> Usage:
        """The usage of a tree whose leader has ended."""
        self.cpu_seconds = max(self.cpu_seconds, reported.ru_utime + reported.ru_stime)
        peak = reported.ru_maxrss * _MAXRSS_UNIT
        return self.usage(self.cpu_seconds, peak if self.meter.is_above_own_peak(peak) else 0)


class Meter:
    """Any thread may use it. Its own thread runs from the first `watch` until `close`."""

    def __init__(self) -> None:
        self._probes: dict[int, Probe] = {}
        self._cpu_of_ended = 0.0
        self._own_peak = 0
        self._lock = threading.Lock()
        self._sampling = threading.Lock()
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None
        self._sampled = self._rests_until = 0.0
        self._pids = _pids()
        self._strays: dict[int, list[int]] = {}  # Processes born since, of no known tree, with their kin.

    def watch(self, leader: int) -> Probe:
        with self._lock:
            self._probes[leader] = probe = Probe(self, leader)
            if _CAN_SAMPLE and self._thread is None:
                self._thread = threading.Thread(
                    target=self._keep_sampling, name="longpole-meter", daemon=True
                )
                with suppress(RuntimeError):  # The system has no thread to spare.
                    self._thread.start()
        return probe

    def forget(self, probe: Probe) -> None:
        with self._lock:
            if self._probes.pop(probe.leader, None):
                self._cpu_of_ended += probe.cpu_seconds

    def is_above_own_peak(self, size: int) -> bool:
        """A child's peak starts at that of its parent, so one that is no higher says nothing."""
        if size > self._own_peak:
            self._own_peak = _own_peak() + _PEAK_SLACK
        return size > self._own_peak

    def cpu_seconds(self) -> float:
        """Of every tree so far."""
        with self._lock:
            return self._cpu_of_ended + sum([probe.cpu_seconds for probe in self._probes.values()])

    def sample(self) -> bool:
        """Brings the probes up to date, unless that would take too much of the machine's time."""
        with self._sampling:
            now, began = monotonic(), thread_time()
            if not _CAN_SAMPLE or now < self._rests_until:
                return False
            self._sampled = now
            if probes := [each for each in list(self._probes.values()) if now - each.born > _TOO_YOUNG]:
                with suppress(OSError):  # Out of descriptors.
                    self._find_members()
                    for probe in probes:
                        _sample(probe)
            self._rests_until = now + (thread_time() - began) / _MOST_OVERHEAD
        return True

    def close(self) -> None:
        self._closed.set()
        if self._thread and self._thread.is_alive():
            self._thread.join()

    def _keep_sampling(self) -> None:
        while not self._closed.wait(_SHORTEST_PAUSE):
            now = monotonic()
            if births := [probe.born for probe in list(self._probes.values())]:
                pause = min(max((now - max(births)) * _AGE_SHARE, _SHORTEST_PAUSE), _LONGEST_PAUSE)
                if now - self._sampled >= pause:
                    self.sample()

    def _find_members(self) -> None:
        """A process belongs to the tree of its parent, its group's leader or its session's."""
        pids, probes = _pids(), list(self._probes.values())
        for pid in sorted(pids - self._pids):
            self._strays[pid] = [int(field) for field in _status(f"/proc/{pid}")[1:4]]
        self._pids = pids
        owners = {pid: probe for probe in probes for pid in (*probe.members, probe.leader)}
        for pid, kin in list(self._strays.items()):
            if owner := next((owners[each] for each in (pid, *kin) if each in owners), None):
                owners[pid] = owner
                owner.members.add(pid)
            if owner or pid not in pids:
                del self._strays[pid]


class OwnMeter:
    """Measures this process and its children, one stretch of work after another."""

    def __init__(self) -> None:
        self._cpu_seconds = 0.0
        self._children_peak = 0

    def lap(self) -> tuple[float, int]:
        """CPU seconds and peak memory since the last call. The peak is 0 after work too brief to raise it."""
        own, children = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        before = self._cpu_seconds
        self._cpu_seconds = own.ru_utime + own.ru_stime + children.ru_utime + children.ru_stime
        if (spent := self._cpu_seconds - before) < _TOO_YOUNG:
            return spent, 0
        peak = _own_peak()
        with suppress(OSError), open("/proc/self/clear_refs", "wb", buffering=0) as file:
            file.write(b"5")  # Resets that peak.
        if children.ru_maxrss > self._children_peak:
            self._children_peak = children.ru_maxrss
            peak = max(peak, children.ru_maxrss * _MAXRSS_UNIT)
        return spent, peak


def _own_peak() -> int:
    """Linux's other figure for it would include the peak of this process's own parent."""
    with suppress(OSError, IndexError):
        return int(_read("/proc/self/status").partition(b"VmHWM:")[2].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _MAXRSS_UNIT


def _sample(probe: Probe) -> None:
    ticks = pages = runnable = 0
    clocks = {}
    for pid in list(probe.members):
        if not (fields := _status(f"/proc/{pid}")):
            probe.members.remove(pid)
            continue
        ticks += sum(map(int, fields[11:15]))  # Its own, and that of the children that it has reaped.
        pages += int(fields[21])
        for thread, state in _threads(pid) if int(fields[17]) > 1 else [(pid, fields[0])]:
            runnable += state in _WANTS_CPU
            if times := _read(f"/proc/{pid}/task/{thread}/schedstat").split():
                clocks[thread] = ran, waited = int(times[0]), int(times[1])
                ran_before, waited_before = probe.clocks.get(thread, (0, 0))
                probe.ran += ran - ran_before
                probe.waited += waited - waited_before
    probe.clocks, probe.runnable, probe.memory = clocks, runnable, pages * _PAGE
    probe.cpu_seconds = max(probe.cpu_seconds, ticks * _CLOCK_TICK)
    probe.peak_memory = max(probe.peak_memory, probe.memory)


def _threads(pid: int) -> Iterator[tuple[int, bytes]]:
    """Each with its state."""
    with suppress(FileNotFoundError, ProcessLookupError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            if fields := _status(f"/proc/{pid}/task/{thread}"):
                yield int(thread), fields[0]


def _pids() -> set[int]:
    with suppress(OSError):
        return {int(name) for name in (os.listdir("/proc") if _CAN_SAMPLE else ()) if name.isdigit()}
    return set()


def _status(folder: str) -> list[bytes]:
    """The fields of proc_pid_stat(5) from the third on."""
    return _read(f"{folder}/stat").rpartition(b")")[2].split(maxsplit=22)


def _read(path: str) -> bytes:
    """Nothing, for a process that has ended or is another user's."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, 4096)
        finally:
            os.close(descriptor)
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""
