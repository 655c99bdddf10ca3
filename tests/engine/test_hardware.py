"""Reading a machine's limits and load, from files laid out as Linux has them."""

import os
import sys

import pytest

from longpole.project import hardware

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these files are Linux's")

VERSIONS = {
    2: {
        "proc/self/cgroup": "0::/job/step",
        "cgroup/job/cpu.max": "150000 100000",
        "cgroup/job/cpu.stat": "usage_usec {used_us}",
        "cgroup/job/memory.max": "1000000",
        "cgroup/job/memory.current": "700000",
        "cgroup/job/memory.stat": "file 500000\ninactive_file 200000",
        "cgroup/job/step/cpu.max": "max 100000",
        "cgroup/job/step/memory.max": "max",
        "cgroup/job/step/memory.events": "oom 5\noom_kill 3",
    },
    1: {
        "proc/self/cgroup": "4:memory:/job\n2:cpu,cpuacct:/job",
        "cgroup/cpu/job/cpu.cfs_quota_us": "150000",
        "cgroup/cpu/job/cpu.cfs_period_us": "100000",
        "cgroup/cpu/job/cpuacct.usage": "{used_us}000",
        "cgroup/memory/memory.limit_in_bytes": "9223372036854771712",
        "cgroup/memory/job/memory.limit_in_bytes": "1000000",
        "cgroup/memory/job/memory.usage_in_bytes": "700000",
        "cgroup/memory/job/memory.stat": "inactive_file 1\ntotal_inactive_file 200000",
        "cgroup/memory/job/memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 3",
    },
}


@pytest.fixture
def at(project, monkeypatch):
    """Sets the time and the counters of a machine whose CPUs 0 to 3 this process may use, but not CPU 4."""
    monkeypatch.setattr(hardware, "_PROC", str(project / "proc"))
    monkeypatch.setattr(hardware, "_CGROUP_ROOT", str(project / "cgroup"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3})
    for name in ("_cpu_quotas", "_memory_limits"):  # They remember what they read.
        monkeypatch.setattr(hardware, name, getattr(hardware, name).__wrapped__)
    project.write("proc/meminfo", "MemTotal: 8000 kB\nMemFree: 10 kB\nMemAvailable: 6000 kB\n")
    project.write("proc/vmstat", "pgfault 9\noom_kill 7\n")

    def set_counters(now, files, idle, used=0):
        monkeypatch.setattr(hardware, "monotonic", lambda: now)
        ticks = [round(seconds * os.sysconf("SC_CLK_TCK")) for seconds in (*[idle] * 4, now)]
        rows = [f"cpu{number} 1 0 1 {count} 0 0 0 0" for number, count in enumerate(ticks)]
        project.write("proc/stat", "\n".join([f"cpu 5 0 5 {sum(ticks)} 0 0 0 0", *rows, "intr 1 2 3"]))
        for path, text in files.items():
            project.write(path, text.format(used_us=round(used * 1e6)) + "\n")

    return set_counters


def test_only_the_cpus_that_may_be_used_count_as_idle(at):
    gauges = hardware.SystemGauges()
    at(10, {}, idle=5)
    gauges.idle_cpus()
    at(12, {}, idle=5.5)
    assert gauges.idle_cpus() == 1
    assert gauges.memory() == [(6000 * 1024, 8000 * 1024)]
    assert gauges.memory_kills() == 7


@pytest.mark.parametrize("version", VERSIONS)
def test_a_cgroup_limits_what_is_usable_and_what_is_free(at, version):
    gauges = hardware.SystemGauges()
    at(10, VERSIONS[version], idle=5, used=3)
    gauges.idle_cpus()
    at(12, VERSIONS[version], idle=6.5, used=5)
    assert gauges.idle_cpus() == 0.5
    assert (hardware.usable_cpus(), hardware.usable_memory()) == (2, 1_000_000)
    assert gauges.memory() == [(6000 * 1024, 8000 * 1024), (500_000, 1_000_000)]
    assert gauges.memory_kills() == 3
