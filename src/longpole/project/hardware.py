"""The processors and memory that this process may use, and how much of them is free."""

import os
from collections.abc import Iterator
from functools import cache
from math import ceil
from time import monotonic
from typing import Final, NamedTuple

_PROC: Final = "/proc"
_CGROUP_ROOT: Final = "/sys/fs/cgroup"


class _MemoryFiles(NamedTuple):
    """What one version of cgroups calls things."""

    controller: str
    limit: str
    usage: str
    reclaimable: str  # A line of memory.stat.
    events: str


_MEMORY_FILES: Final = (
    _MemoryFiles("", "memory.max", "memory.current", "inactive_file", "memory.events"),
    _MemoryFiles(
        "memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        "total_inactive_file",
        "memory.oom_control",
    ),
)


def usable_cpus() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([count, *(ceil(quota) for quota, _ in _cpu_quotas())])


def usable_memory() -> int | None:
    """Bytes, if the system says."""
    if not hasattr(os, "sysconf"):
        return None
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *(limit for limit, _, _ in _memory_limits())])


class SystemGauges:
    """Reads Linux's counters, those of the cgroups that limit this process included."""

    def __init__(self) -> None:
        self._last: tuple[float, list[float]] | None = None

    def idle_cpus(self) -> float:
        if not (lines := _text(_PROC, "stat").partition("\nintr")[0].splitlines()):
            return max((os.cpu_count() or 1) - os.getloadavg()[0], 0)
        now, ours = monotonic(), {f"cpu{number}" for number in os.sched_getaffinity(0)}
        rows = [row for row in map(str.split, lines) if row[0] in ours] or [lines[0].split()]
        # Each total grows by the CPU time that goes unused: idle, waiting for a disk, or within a quota.
        unused = [sum([int(row[4]) + int(row[5]) for row in rows]) / os.sysconf("SC_CLK_TCK")]
        unused += [quota * now - _cpu_used(folder) for quota, folder in _cpu_quotas()]
        (then, before), self._last = self._last or (0.0, unused), (now, unused)
        return max(min(new - old for old, new in zip(before, unused, strict=True)) / (now - then), 0)

    def memory(self) -> list[tuple[int, int]]:
        info = _text(_PROC, "meminfo")
        total = _number_after(info, "MemTotal:") * 1024
        limits = [(_number_after(info, "MemAvailable:") * 1024, total)] if "MemAvailable:" in info else []
        for limit, folder, files in _memory_limits():
            if limit < total:
                reclaimable = _number_after(_text(folder, "memory.stat"), files.reclaimable)
                limits.append((limit - int(_text(folder, files.usage) or 0) + reclaimable, limit))
        return limits

    def memory_kills(self) -> int:
        """In this process's cgroup if that keeps count, or else on the whole machine."""
        counts = [
            _text(folder, files.events)
            for files in _MEMORY_FILES
            for folder in [*_cgroups(files.controller)][-1:]
        ]
        return _number_after(
            next((text for text in counts if "oom_kill " in text), None) or _text(_PROC, "vmstat"), "oom_kill"
        )


@cache
def _cpu_quotas() -> list[tuple[float, str]]:
    """In CPUs, each with its cgroup's folder."""
    return [
        (int(words[0]) / int(words[1]), folder)
        for controller, files in (("", ["cpu.max"]), ("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]))
        for folder in _cgroups(controller)
        if len(words := " ".join(_text(folder, file) for file in files).split()) == 2 and words[0].isdigit()
    ]


def _cpu_used(folder: str) -> float:
    return (
        _number_after(_text(folder, "cpu.stat"), "usage_usec") / 1e6
        or int(_text(folder, "cpuacct.usage") or 0) / 1e9
    )


@cache
def _memory_limits() -> list[tuple[int, str, _MemoryFiles]]:
    return [
        (int(limit), folder, files)
        for files in _MEMORY_FILES
        for folder in _cgroups(files.controller)
        if (limit := _text(folder, files.limit).strip()).isdigit()
    ]


def _cgroups(controller: str) -> Iterator[str]:
    """The folders of the cgroups that this process is in, outermost first. Version 2 has the controller ""."""
    for line in _text(_PROC, "self/cgroup").splitlines():
        _, controllers, path = [*line.split(":", 2), "", ""][:3]
        if path and controller in controllers.split(","):
            parts = path.strip("/").split("/") if path != "/" else []
            for depth in range(len(parts) + 1):
                if os.path.isdir(folder := os.path.join(_CGROUP_ROOT, controller, *parts[:depth])):
                    yield folder


def _number_after(text: str, label: str) -> int:
    words = text.split()
    return int(words[words.index(label) + 1]) if label in words else 0


def _text(folder: str, file: str) -> str:
    try:
        with open(os.path.join(folder, file), "rb") as opened:
            return os.fsdecode(opened.read())
    except OSError:
        return ""
