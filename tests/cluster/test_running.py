"""Graphs on a healthy cluster."""

import dataclasses
import enum
import os
import signal
import threading
import time

import pytest
from dask_cluster import loopback_environment, until

import longpole
from longpole.core import events


def value_of(node, cluster, **options):
    return longpole.run(node, cluster=cluster, **options)[node]


def test_values_pass_between_workers_and_not_through_the_coordinator(dask, project):
    log = str(project / "loads")

    def revive(maker):
        with open(log, "a") as file:
            print(os.getpid(), file=file)
        return maker

    class Traced:
        def __reduce__(self):
            return revive, (os.environ["WORKER"],)

    read = longpole.task(lambda maker: (maker, os.environ["WORKER"]), resources={"gpu": 1})
    make = longpole.task(lambda: (time.sleep(0.2), Traced())[1])
    pairs = value_of(longpole.merge(read(make()), read(make())), dask.address)
    assert sorted(pairs) == [("left", "right"), ("right", "right")]
    assert str(os.getpid()) not in project.read("loads").split()


def test_a_value_is_released_after_its_last_consumer(dask):
    def blocks(dask_worker):
        return sum(len(value) > 100_000 for value in dask_worker.data.values() if isinstance(value, bytes))

    with dask.client() as client:
        counts = []

        def look(event):
            if isinstance(event, events.TaskStarted) and event.task == "last":
                until(lambda: not any(client.run(blocks).values()), 10)
                counts.append(0)

        size = longpole.task(len)(longpole.task(bytes)(200_000))
        assert value_of(longpole.task(abs, name="last")(size), client, on_event=look) == 200_000
        assert counts == [0]
        until(lambda: not any(client.has_what().values()))
        assert client.submit(abs, -1).result() == 1


def test_branches_merges_and_local_classes(dask):
    class Size(enum.StrEnum):
        LARGE = "large"

    @dataclasses.dataclass
    class Box:
        text: str

    pick = longpole.task(lambda: Size.LARGE, branches=["small", "large"])()
    box, again = longpole.task(lambda text: Box(text * 10_000)), longpole.task(lambda same: same)
    arms = [again(box.options(when=pick.branch(name))(name)) for name in ("small", "large")]
    assert value_of(longpole.merge(*arms), dask.address) == [Box("large" * 10_000)]


def test_many_brief_tasks_then_long_ones_are_spread_evenly(dask):
    brief = [longpole.task(abs)(n) for n in range(300)]
    slow = longpole.task(lambda _: (time.sleep(0.3), os.environ["WORKER"])[1])
    total = longpole.task(sum)(brief)
    block = longpole.task(bytes)(total)
    result = longpole.run(
        total, workers := longpole.merge(*[slow(block) for _ in range(4)]), cluster=dask.address
    )
    assert result[total] == sum(range(300))
    assert sorted(result[workers]) == ["left", "left", "right", "right"]


def test_jobs_caps_the_cluster(dask, project):
    def alone(name):
        os.mkdir(project_lock)
        time.sleep(0.01)
        os.rmdir(project_lock)

    project_lock = str(project / "lock")
    result = longpole.run_graph(
        longpole.Graph({f"t{n}": [] for n in range(8)}), alone, jobs=1, cluster=dask.address
    )
    assert set(result.states.values()) == {"succeeded"}


def test_tasks_go_round_a_worker_that_another_client_holds(dask, project):
    release = str(project / "release")

    def hold():
        open(f"{release}.held", "w").close()
        while not os.path.exists(release):
            time.sleep(0.02)

    def take_left_worker(event):
        if isinstance(event, events.RunStarted):
            held.append(client.submit(hold, workers=["left"]))
            until((project / "release.held").exists)

    held = []
    where = longpole.merge(*[longpole.task(lambda: os.environ["WORKER"])() for _ in range(4)])
    with dask.client() as client:
        try:
            assert value_of(where, client, on_event=take_left_worker) == ["right"] * 4
        finally:
            project.write("release", "")
        held[0].result()


def test_async_tasks_take_no_thread(dask, project):
    folder = str(project.root)

    async def meet(n):
        import asyncio

        open(f"{folder}/{n}", "w").close()
        while len(os.listdir(folder)) < 10:
            await asyncio.sleep(0.01)

    assert len(value_of(longpole.merge(*map(longpole.task(meet, timeout=30), range(10))), dask.address)) == 10


def test_a_result_that_cannot_be_pickled_fails_the_task_that_made_it(dask):
    with pytest.raises(
        longpole.RunFailed, match=r"task 'lock' failed: its result, .*lock.* cannot be pickled"
    ):
        value_of(longpole.task(str)(longpole.task(lambda: threading.Lock(), name="lock")()), dask.address)


def test_output_beyond_the_window_arrives_whole_and_in_order(dask, project):
    chunks = []
    node = longpole.shell("seq 1500000 >&2")
    listen = lambda event: isinstance(event, events.TaskOutput) and chunks.append(event.text)  # noqa: E731
    longpole.run(node, cluster=dask.address, on_event=listen)
    assert "".join(chunks).split() == list(map(str, range(1, 1_500_001)))


def test_stored_calls_are_shared_with_local_runs_and_edits_reach_the_workers(dask, project):
    source = """
        import sys, longpole, helpers
        @longpole.task(cache=True)
        def block(): print("block"); return [helpers.step()] * 5000
        @longpole.task(cache=True)
        def total(numbers): print("total"); return sum(numbers)
        node = total(block())
        print(longpole.run(node, store=".longpole", cluster=sys.argv[1] or None)[node])
    """
    seen = []
    for step, cluster in ((1, dask.address), (1, ""), (20, dask.address)):
        project.write("helpers.py", f"def step(): return {step}")
        done = project.script(source, cluster)
        seen.append(done.stdout.split() + done.stderr.splitlines())
    assert seen == [["block", "total", "5000"], ["5000"], ["block", "total", "100000"]]


def test_ctrl_c_reaches_a_command_and_clean_ups_run(dask, project):
    script = "trap 'echo > interrupted; exit' INT; echo $$ > pid; sleep 600"
    project.tasks({"wait": {"run": script, "cleanup": "echo > cleaned"}})
    runner = project.start("--cluster", dask.address)
    pid = project.wait_for("pid")
    runner.send_signal(signal.SIGINT)
    assert runner.wait(30) == 130
    assert (project / "interrupted").exists() and (project / "cleaned").exists() and not project.alive(pid)


def test_background_processes_last_until_the_run_ends(dask, project):
    project.tasks(
        {
            "serve": {"run": "sleep 600 & echo $! > pid"},
            "use": {"needs": ["serve"], "run": "kill -0 $(cat pid)"},
        }
    )
    assert project.run("--cluster", dask.address).code == 0
    assert not project.alive(project.read("pid"))


def test_a_local_cluster_stays_on_loopback_and_is_stopped(project, tmp_path_factory):
    folder = tmp_path_factory.mktemp("guard")
    done = project.script(
        """
        import os, runpy, sys, longpole
        runpy.run_path(sys.argv[1])
        node = longpole.task(lambda text: f"{text} {os.getpid()}")(longpole.shell("echo hello"))
        print(longpole.run(node, cluster="local", jobs=1)[node])
        """,
        str(folder / "stay_on_loopback.py"),
        env=loopback_environment(folder),
    )
    assert done.stderr == ""
    word, pid = done.stdout.split()
    assert word == "hello" and not project.alive(pid)
    assert set((folder / "addresses").read_text().split()) == {"127.0.0.1"}


def test_an_adaptive_cluster_grows_for_ready_tasks_even_from_nothing(project, tmp_path_factory):
    done = project.script(
        """
        import os, time, longpole
        from distributed import LocalCluster

        def meet(n):
            open(f"worker-{os.getpid()}", "w").close()
            while sum(name.startswith("worker-") for name in os.listdir()) < 2:
                time.sleep(0.02)

        if __name__ == "__main__":
            addresses = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
            with LocalCluster(n_workers=0, threads_per_worker=1, host="127.0.0.1", **addresses) as cluster:
                cluster.adapt(minimum=0, maximum=2, interval="100ms", target_duration="1s")
                first = longpole.task(abs)(1)
                longpole.run(*[longpole.task(meet)(first) for _ in range(20)], cluster=cluster)
        """,
        env=loopback_environment(tmp_path_factory.mktemp("guard")) | {"LONGPOLE_CLUSTER_WAIT": "1m"},
    )
    assert done.returncode == 0, done.stderr


def test_a_task_that_wants_more_memory_than_workers_declare_gets_a_whole_one(own_dask, project):
    own_dask.add_worker("only", "--resources", "MEMORY=1e6")
    project.tasks({"large": {"run": "true", "resources": {"memory": "2MB"}}}, resources={"memory": "1GB"})
    run = project.run("--cluster", own_dask.address)
    assert run.code == 0 and "more memory than any worker has" in run.stderr


def test_a_cached_call_on_a_worker_depends_on_what_it_read(dask, tmp_path):
    @longpole.task(cache=True)
    def read():
        with open("DATA".lower()) as file:
            return [file.read(), bytes(3_000_000)]

    for word, state in (("one", "succeeded"), ("one", "cached"), ("two", "succeeded")):
        (tmp_path / "data").write_text(word)
        result = longpole.run(first := read()[0], cluster=dask.address, store="state")
        assert (result[first], result.states["read@0"]) == (word, state)
    ((_, merged),) = longpole.stream(longpole.merge(read()), cluster=dask.address)
    assert merged[0][0] == "two"
