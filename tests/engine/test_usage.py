"""What real commands and worker processes are measured to use, and what follows from it."""

import os
import signal
import sys
import threading

import pytest

import longpole
from longpole.project.hardware import SystemGauges
from longpole.store.state import Store
from longpole.views.past_run import PastRun

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a tree be sampled")

MB = 10**6
PYTHON = f"{sys.executable} -S -c"
HOLD = """
import os, sys, time
block = b"x" * 60_000_000
while time.process_time() < 0.15:
    pass
open(sys.argv[1], "w")
while not (os.path.exists("a") and os.path.exists("b")):
    time.sleep(0.01)
time.sleep(0.8)
"""


def test_a_tree_is_measured_whole(project):
    project.write("hold.py", HOLD)
    both = f"{sys.executable} -S hold.py a & setsid {sys.executable} -S hold.py b; wait"
    brief = f"{PYTHON} \"b'x' * 150_000_000\""
    project.tasks({"both": both, "brief": brief, "small": "sleep 0.01"})
    assert project.run().code == 0
    with Store(project / ".longpole", "longpole.yaml") as store:
        timings = store.history.timings()
        [both] = next(task for task in store.last_run().tasks if task.name == "both").attempts
    assert 0.3 <= both.cpu_seconds < 0.9 and 120 * MB < both.peak_memory < 170 * MB
    assert 150 * MB < timings["brief"].memory < 180 * MB
    assert (timings["small"].memory or 0) < 10 * MB, "the runner's own memory is not the command's"


def test_each_call_in_a_worker_process_is_measured_by_itself(project):
    ran = project.script("""
        import time, longpole
        from longpole.store.state import Store

        @longpole.task(executor="process")
        def work(_, megabytes, seconds):
            until = time.process_time() + seconds
            size = len(b"x" * (megabytes * 10**6))
            while time.process_time() < until:
                pass
            return size

        if __name__ == "__main__":
            longpole.run(work(work(work(0, 200, 0.3), 0, 0.05), 100, 0.05), jobs=1, store="state")
            with Store("state", "flow.py") as store:
                for task in store.last_run().tasks:
                    print(task.attempts[0].peak_memory // 10**6, task.attempts[0].cpu_seconds)
    """)
    peak, cpu = zip(*sorted(tuple(map(float, line.split())) for line in ran.stdout.splitlines()), strict=True)
    assert peak[0] < 50 and 100 < peak[1] < 150 and 200 < peak[2] < 250, ran.stderr
    assert 0.05 <= cpu[0] < 0.2 and cpu[2] >= 0.3


def test_tasks_that_starve_each_other_are_still_known_to_compute(project):
    on_one_cpu = f"taskset -c {min(os.sched_getaffinity(0))}"
    burn = f"{on_one_cpu} {PYTHON} 'import time\nwhile time.process_time() < 0.1: pass'"
    project.tasks({"t": {"foreach": {"i": [*range(6)]}, "run": burn}})
    assert project.run("-j", "6").code == 0
    with Store(project / ".longpole", "longpole.yaml") as store:
        shares = sorted(timing.cpu for timing in store.history.timings().values())
    assert shares[2] > 0.55, "each got a sixth of a CPU"
    assert project.run("-j", "6").code == 0
    with Store(project / ".longpole", "longpole.yaml") as store:
        past = PastRun(store.last_run()._replace(cpus=1))
    assert past.predicted.makespan > 0.35, "six tenths of a second of computing have to share that CPU"


def test_learnt_memory_is_reserved_but_is_not_what_the_task_asked_for(project):
    run = f'{PYTHON} "b\'x\' * 80_000_000"; echo "${{memory-unset}}" >> seen'
    project.tasks({"t": {"foreach": {"i": [1, 2, 3]}, "run": run}}, resources={"memory": "150MB"})
    assert project.run("-j", "3").code == 0
    kinds = [event["event"] for event in project.run("-j", "3").events if event.get("task")]
    assert kinds == ["task_started", "task_succeeded"] * 3
    assert project.read("seen") == "unset\n" * 6


@pytest.fixture
def kills(tmp_path, monkeypatch):
    """A file with a line for each process that the system is to have killed for lack of memory."""
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "kills").write_text("earlier\n")
    monkeypatch.setattr(SystemGauges, "memory_kills", lambda _: len(path.read_text().splitlines()))


KILLED_ONCE = "test -e again || { touch again; echo >> kills; kill -9 $$; }"


@pytest.mark.parametrize("options", [{"retries": 1, "retry_on": 3, "retry_delay": 60}, {"inputs": []}])
def test_a_task_killed_for_lack_of_memory_runs_again_alone(kills, options):
    events = []
    hungry = longpole.shell(KILLED_ONCE, name="hungry", **options)
    other = longpole.shell("until test -e again; do sleep 0.01; done; sleep 0.2", name="other")
    longpole.run(hungry, other, jobs=2, on_event=events.append)
    [retry] = [event for event in events if event.event == "task_retrying"]
    assert str(retry.error).startswith("was killed for lack of memory") and retry.attempts == 2
    assert [(event.event, event.task) for event in events[-4:-1]] == [
        ("task_succeeded", "other"),
        ("task_started", "hungry"),
        ("task_succeeded", "hungry"),
    ]


@pytest.mark.parametrize(
    ("script", "options", "message", "attempts"),
    [
        (KILLED_ONCE, {}, "was killed for lack of memory", 1),
        ("echo >> kills; kill -9 $$", {"inputs": []}, "was killed for lack of memory", 2),
        ("kill -9 $$", {"inputs": []}, "was killed by SIGKILL", 1),
        ("echo >> kills; exit 1", {"inputs": []}, "exited with code 1", 1),
    ],
)
def test_only_a_kill_that_the_system_counted_is_put_down_to_memory(kills, script, options, message, attempts):
    events = []
    with pytest.raises(longpole.RunFailed, match=message):
        longpole.run(longpole.shell(script, name="t", **options), on_event=events.append)
    assert sum(event.event == "task_started" for event in events) == attempts


def die_of_hunger():
    with open("kills", "a") as file:
        file.write("\n")
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_worker_process_killed_for_lack_of_memory_is_named_as_such(kills):
    with pytest.raises(longpole.RunFailed, match="was killed for lack of memory"):
        longpole.run(longpole.task(executor="process")(die_of_hunger)())


def test_functions_that_wait_run_side_by_side_with_no_job_count(monkeypatch):
    monkeypatch.setattr(SystemGauges, "idle_cpus", lambda _: 1.0)
    count = 2 * len(os.sched_getaffinity(0)) + 1
    together = threading.Barrier(count)
    longpole.run_graph(longpole.Graph({f"t{n}": [] for n in range(count)}), lambda _: together.wait(20))


def thread_count():
    return os.environ.get("OMP_NUM_THREADS"), os.environ.get("MKL_NUM_THREADS")


def test_a_declared_cpu_limits_the_threads_of_a_worker_process(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("MKL_NUM_THREADS", "7")
    asked = [{}, {"cpu": 2}, {"cpu": 9}, {}]
    nodes = [longpole.task(executor="process", resources=each)(thread_count)() for each in asked]
    result = longpole.run(nodes, jobs=3)
    assert [result[node] for node in nodes] == [(None, "7"), ("2", "7"), ("3", "7"), (None, "7")]
