"""Retries, timeouts, cancellation and what a run leaves behind."""

import asyncio
import gc
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from types import SimpleNamespace

import pytest

import longpole
from longpole import Graph, RunFailed, context, run, run_graph, task
from longpole.engine import retries as setbacks


def failed(*nodes, **options):
    with pytest.raises(RunFailed) as caught:
        run(*nodes, **options)
    return caught.value.result


@pytest.fixture
def release():
    yield (event := threading.Event())
    event.set()


@pytest.fixture
def short_grace(monkeypatch):
    monkeypatch.setattr(setbacks, "GRACE_SECONDS", 0.2)


def until_cancelled():
    while not context().cancelled:
        time.sleep(0.005)


def test_a_failure_keeps_the_users_frames_and_spares_the_rest():
    def work(name):
        return 1 / (name != "bad")

    with pytest.raises(RunFailed, match="task 'bad' failed: ZeroDivisionError") as caught:
        run_graph(Graph({"bad": [], "after": ["bad"], "fine": []}), work)
    assert traceback.extract_tb(caught.value.__cause__.__traceback__)[-1].name == "work"
    result = caught.value.result
    assert result.states == {"bad": "failed", "after": "skipped", "fine": "succeeded"} and result["fine"] == 1


def test_a_retry_holds_no_slot_and_retry_sets_its_delay():
    log, events = [], []

    def work(name):
        log.append(name)
        if name == "flaky" and context().attempt == 1:
            raise longpole.Retry(after=0.05)

    run_graph(
        Graph({"flaky": [], "other": []}), work, jobs=1, retries=1, retry_delay="1h", on_event=events.append
    )
    assert log == ["flaky", "other", "flaky"]
    assert [event.delay for event in events if event.event == "task_retrying"] == [0.05]


def test_a_thread_that_heeds_its_timeout_is_retried_only_once_it_has_returned():
    log = []

    @task(timeout=0.05, retries=1, retry_delay=0)
    def slow():
        log.append("in")
        if context().attempt == 1:
            until_cancelled()
            time.sleep(0.1)
        log.append("out")

    run(slow())
    assert log == ["in", "out", "in", "out"]


def test_a_stuck_thread_keeps_its_named_resources_but_not_its_slot(release, short_grace):
    stuck = task(release.wait, name="stuck", timeout=0.05, retries=3, resources={"db": 1}, cost=9)()
    waiter, free = task(int, name="waiter", resources={"db": 1}, cost=1)(), task(int, name="free", cost=1)()
    result = failed(stuck, waiter, free, jobs=1, resources={"db": 1})
    assert result.states == {"stuck": "failed", "waiter": "failed", "free": "succeeded"}
    assert isinstance(result.errors["stuck"], TimeoutError) and "held by 'stuck'" in str(
        result.errors["waiter"]
    )


def test_a_stuck_thread_that_returns_in_time_passes_its_resources_on():
    stuck = task(until_cancelled, name="stuck", timeout=0.05, resources={"db": 1}, cost=9)()
    waiter = task(int, name="waiter", resources={"db": 1}, cost=1)()
    assert failed(stuck, waiter, resources={"db": 1}).states == {"stuck": "failed", "waiter": "succeeded"}


def test_fail_fast_cancels_threads_coroutines_and_retries(release):
    up = threading.Barrier(4)

    @task(name="coroutine")
    async def sleeps():
        await asyncio.to_thread(up.wait)
        await asyncio.sleep(60)

    def bad():
        up.wait()
        raise KeyError

    nodes = [
        task(lambda: 1 / 0, name="retrying", retries=1, retry_delay="1h")(),
        task(lambda: (up.wait(), until_cancelled()), name="heeds")(),
        task(lambda: (up.wait(), release.wait()), name="deaf")(),
        task(bad)(),
        sleeps(),
    ]
    states = dict(
        failed(nodes, task(str, name="next")(nodes[1]), jobs=3, fail_fast=True, policy="fifo").states
    )
    assert states.pop("bad@0") == "failed" and set(states.values()) == {"cancelled"}


def test_an_async_timeout_cancels_the_coroutine_and_lets_it_tidy_up():
    log = []

    async def work(name):
        try:
            await asyncio.sleep(60)
        finally:
            await asyncio.sleep(0.01)
            log.append(context().attempt)

    with pytest.raises(RunFailed, match="timed out after 20ms"):
        run_graph(Graph({"a": []}), work, timeout=0.02, retries=1, retry_delay=0)
    assert log == [1, 2]


def test_async_work_is_limited_by_jobs_and_a_hidden_coroutine_is_awaited():
    active, peak = set(), []

    async def work(name):
        active.add(name)
        await asyncio.sleep(0.002)
        peak.append(len(active))
        active.remove(name)
        return name

    graph = Graph({number: [] for number in range(30)})
    assert run_graph(graph, work, jobs=3)[7] == 7 and max(peak) == 3
    assert run_graph(graph, lambda name: work(name), jobs=3)[8] == 8


def test_cancelling_run_async_stops_tasks_runs_cleanups_and_leaves_nothing():
    log = []

    async def main():
        up = asyncio.Event()

        @task(cleanup=lambda: log.append("cleanup"))
        async def serve():
            up.set()
            try:
                await asyncio.sleep(60)
            finally:
                log.append("stopped")

        running = asyncio.create_task(longpole.run_async(serve()))
        await up.wait()
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        assert asyncio.all_tasks() == {asyncio.current_task()}

    before = set(threading.enumerate())
    asyncio.run(main())
    assert log == ["stopped", "cleanup"] and set(threading.enumerate()) <= before


def test_a_listener_that_raises_stops_the_run_and_its_processes(project):
    def listener(event):
        if event.event == "task_output":
            raise LookupError(event.text)

    with pytest.raises(LookupError) as caught:
        run(task(int, needs=longpole.shell("echo $$; exec sleep 60"))(), on_event=listener)
    assert not project.alive(caught.value.args[0])


def test_ctrl_c_raises_keyboard_interrupt_after_cleanups(project):
    project.write(
        "flow.py",
        "import longpole, time\n"
        "def hang(): print('up', flush=True); time.sleep(600)\n"
        "try: longpole.run(longpole.task(hang, cleanup=lambda: print('cleanup'))())\n"
        "except KeyboardInterrupt: print('interrupted')\n",
    )
    process = project.spawn([sys.executable, "flow.py"], stdout=subprocess.PIPE, text=True)
    assert process.stdout.readline() == "up\n"
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=20)[0] == "cleanup\ninterrupted\n"


def test_system_exit_in_a_task_fails_only_that_task():
    async def leave():
        sys.exit(3)

    result = failed(task(sys.exit, name="a")(2), task(leave, name="b")(), task(int, name="c")())
    assert result.states == {"a": "failed", "b": "failed", "c": "succeeded"}


def test_many_threads_release_each_task_once_and_in_order():
    needs = {n: [m for m in {n // 2, n - 5, n - 11} if 0 <= m < n] for n in range(5000)}
    done, interval = set(), sys.getswitchinterval()

    def work(name):
        assert name not in done and done.issuperset(needs[name])
        done.add(name)

    sys.setswitchinterval(1e-6)
    try:
        run_graph(Graph(needs), work, jobs=8)
    finally:
        sys.setswitchinterval(interval)
    assert len(done) == len(needs)


def test_run_graph_follows_the_branch_that_a_call_returns():
    steps = [SimpleNamespace(id="pick", needs=[], branches=["a", "b"])]
    steps += [SimpleNamespace(id=name, needs=[f"pick.{name}"]) for name in "ab"]
    assert run_graph(Graph.of(steps), lambda name: "b").states == {
        "pick": "succeeded",
        "a": "skipped",
        "b": "succeeded",
    }
    with pytest.raises(RunFailed, match="chose None, which is not one of its branches"):
        run_graph(Graph.of(steps), lambda name: None)


def test_bad_options_are_refused_before_anything_runs():
    for options in ({"jobs": 0}, {"policy": "fastest"}, {"resume": True}, {"resources": {"cpu": 2}}):
        with pytest.raises(longpole.UsageError):
            run_graph(Graph({"a": []}), pytest.fail, **options)
    with pytest.raises(longpole.GraphError, match="no tasks"):
        run_graph(Graph({}), pytest.fail)


def test_many_runs_leave_no_threads_descriptors_or_objects(tmp_path):
    async def nothing():
        return [1]

    def usage(runs):
        for _ in range(runs):
            run(task(len, timeout=9)(task(nothing)()), longpole.shell("true"), store=tmp_path)
        gc.collect()
        return set(threading.enumerate()), len(os.listdir("/dev/fd")), len(gc.get_objects())

    before, after = usage(10), usage(100)
    assert after[0] <= before[0] and after[1] <= before[1] and after[2] - before[2] < 100
