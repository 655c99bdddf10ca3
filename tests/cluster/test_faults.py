"""Lost workers, lost coordinators, lost schedulers, and clusters that cannot do the job."""

import itertools
import os
import signal
import socket
import subprocess
import time
import zlib
from random import Random

import pytest
from dask_cluster import DaskCluster

import longpole
from longpole.core import events

WITHOUT_LONGPOLE = "--preload", "import sys; sys.modules['longpole'] = None"


def test_commands_survive_a_killed_worker_and_slots_follow_workers(own_dask, project):
    first = own_dask.add_worker("first")
    slow = """
        if test "$WORKER" = first; then echo $$ > pid; sleep 600; fi
        case "$(ps -o stat= -p $(cat pid))" in ""|Z*) ;; *) exit 1;; esac
    """
    project.tasks(
        {
            "early": {"run": "echo early >> log"},
            "slow": {"needs": ["early"], "run": slow},
            "beside": {"needs": ["early"], "run": "echo > beside"},
            "late": {"needs": ["slow"], "run": "echo late >> log"},
        }
    )
    runner = project.start("--cluster", own_dask.address, env=os.environ | {"LONGPOLE_CLUSTER_WAIT": "1m"})
    project.wait_for("pid")
    own_dask.add_worker("second")
    project.wait_for("beside")
    own_dask.kill(first)
    assert runner.wait(60) == 0
    assert project.read("log") == "early\nlate\n"


@pytest.mark.parametrize(("store", "runs"), [(None, "a b a b c"), (".longpole", "a b c")])
def test_lost_values_are_made_again_unless_they_were_stored(own_dask, project, store, runs):
    own_dask.add_worker("first")
    own_dask.wait_for_workers(1)
    log = str(project / "log")

    def step(name, before):
        if name == "c" and os.environ["WORKER"] == "first":
            os.kill(os.getpid(), signal.SIGKILL)
        with open(log, "a") as file:
            print(name, end=" ", file=file)
        return before + [name] * 10_000

    def replace_worker(event):
        if isinstance(event, events.TaskStarted) and event.task == "c":
            own_dask.add_worker("second")

    node = []
    for name in "abc":
        node = longpole.task(step, name=name)(name, node)
    result = longpole.run(node, cluster=own_dask.address, store=store, on_event=replace_worker)
    assert result[node] == sorted("abc" * 10_000)
    assert project.read("log").strip() == runs


def test_a_worker_killed_amid_a_layered_graph_changes_no_result(own_dask, project):
    def mix(name, *inputs):
        with open("log", "a") as log:
            print(name, file=log)
        time.sleep(0.01)
        return [zlib.crc32(repr((name, inputs)).encode())]

    def kill_one(event):
        if isinstance(event, events.TaskStarted) and next(starts) == 90:
            own_dask.kill(workers[0])

    workers = [own_dask.add_worker(name, threads=2) for name in "abc"]
    starts, random, layer = itertools.count(), Random(0), []
    for depth in range(10):
        layer = [
            longpole.task(mix)(f"{depth}.{n}", *random.sample(layer, 3 * bool(layer))) for n in range(12)
        ]
    last = longpole.merge(*layer)
    own_dask.wait_for_workers(3)
    result = longpole.run(last, cluster=own_dask.address, on_event=kill_one)[last]
    # Some ancestors may run a third time, for a task that missed its input before the worker itself was missed.
    assert len(project.read("log").split()) < 120 + 2 * 90
    assert result == longpole.run(last)[last]


def test_tasks_on_a_worker_that_shuts_down_end_before_they_start_elsewhere(own_dask, project):
    first = own_dask.add_worker("first", threads=2)
    project.write(
        "pipeline.py",
        """import os, time, longpole
@longpole.task
def function():
    os.mkdir("lock")
    if os.environ["WORKER"] == "first":
        while not longpole.context().cancelled: time.sleep(0.02)
        time.sleep(1)
    os.rmdir("lock")
def pipeline():
    script = 'if test $WORKER = first; then echo $$ > pid; sleep 600; fi; ! kill -0 $(cat pid)'
    return function(), longpole.shell(script)
""",
    )
    own_dask.wait_for_workers(1)
    runner = project.start("-f", "pipeline.py", "--cluster", own_dask.address, stderr=None)
    project.wait_for("pid")
    assert project.soon((project / "lock").exists)
    own_dask.add_worker("second")
    own_dask.wait_for_workers(2)
    first.terminate()
    assert runner.wait(30) == 0
    first.wait(30)


def test_a_task_that_kills_workers_fails_alone(own_dask):
    for name in "abc":
        own_dask.add_worker(name)
    own_dask.wait_for_workers(3)
    crash = longpole.task(os._exit, name="crash", allow_failure=True)(7)
    after = longpole.task(abs, after=[crash])(-1)
    result = longpole.run(crash, after, cluster=own_dask.address)
    assert (str(result.errors["crash"]), result[after]) == ("its worker process exited with code 7", 1)


def test_a_killed_coordinator_leaves_no_orphan_and_resumes(dask, project):
    project.tasks(
        {
            "early": {"run": "echo early >> log"},
            "slow": {
                "needs": ["early"],
                "run": "test -e pid || { echo $$ > pid; sleep 600; }; echo slow >> log",
            },
        }
    )
    runner = project.start("--cluster", dask.address)
    pid = project.wait_for("pid")
    runner.kill()
    assert project.soon(lambda: not project.alive(pid))
    assert project.run("--cluster", dask.address, "--resume").states == {
        "early": "cached",
        "slow": "succeeded",
    }
    assert project.read("log") == "early\nslow\n"


def test_a_thread_that_a_dead_run_left_is_waited_for(dask, project):
    project.write(
        "pipeline.py",
        f"""import os, time, longpole
@longpole.task
def slow():
    os.mkdir({str(project / "lock")!r})
    while not os.path.exists({str(project / "go")!r}): time.sleep(0.02)
    os.rmdir({str(project / "lock")!r})
def pipeline(): return slow()
""",
    )
    words = "-f", "pipeline.py", "--cluster", dask.address
    killed = project.start(*words)
    assert project.soon((project / "lock").exists, 60)
    killed.kill()
    killed.wait()
    resumed = project.start(*words, "--resume", stderr=subprocess.PIPE, text=True)
    assert any("waits for an earlier try" in line for line in resumed.stderr)
    project.write("go", "")
    assert resumed.wait(30) == 0


def test_a_lost_scheduler_ends_the_run_which_can_be_resumed(own_dask, project):
    own_dask.add_worker("only")
    own_dask.wait_for_workers(1)
    project.tasks(
        {
            "early": {"run": "true"},
            "slow": {"needs": ["early"], "run": "test -e pid || { echo $$ > pid; sleep 600; }"},
        }
    )
    runner = project.start("--cluster", own_dask.address, stderr=subprocess.PIPE, text=True)
    pid = project.wait_for("pid")
    own_dask.kill(own_dask.scheduler)
    errors = runner.communicate(timeout=30)[1]
    assert runner.returncode == 1 and "lost the Dask scheduler" in errors and "Traceback" not in errors, (
        errors
    )
    assert project.soon(lambda: not project.alive(pid))
    assert project.run("--resume").states == {"early": "cached", "slow": "succeeded"}


def test_a_silent_worker_is_named_and_losing_the_last_ends_the_run(own_dask, project):
    worker = own_dask.add_worker("only")
    own_dask.wait_for_workers(1)
    slow = {"needs": ["early"], "run": "test -e pid || { echo $$ > pid; sleep 600; }"}
    project.tasks({"early": {"run": "true"}, "slow": slow})
    patience = os.environ | {"LONGPOLE_CLUSTER_WAIT": "2s"}
    runner = project.start("--cluster", own_dask.address, env=patience, stderr=subprocess.PIPE, text=True)
    pid = project.wait_for("pid")
    worker.send_signal(signal.SIGSTOP)
    assert any("has been silent" in line for line in runner.stderr)
    own_dask.kill(worker)
    assert any("has had no workers for 2" in line for line in runner.stderr)
    assert runner.wait(30) == 1
    assert not project.alive(pid)
    assert project.run("--resume").states == {"early": "cached", "slow": "succeeded"}


def test_a_run_waits_for_the_worker_that_has_its_resource(own_dask, project):
    own_dask.add_worker("plain")
    own_dask.wait_for_workers(1)
    project.tasks({"train": {"run": "echo $WORKER > log", "resources": {"gpu": 1}}}, resources={"gpu": 1})
    patience = os.environ | {"LONGPOLE_CLUSTER_WAIT": "1m"}
    runner = project.start("--cluster", own_dask.address, env=patience, stderr=subprocess.PIPE, text=True)
    assert any("no worker has any" in line for line in runner.stderr)
    own_dask.add_worker("late", "--resources", "GPU=1")
    assert runner.wait(60) == 0
    assert project.read("log") == "late\n"


def refusal(cluster, node=None):
    with pytest.raises(longpole.UsageError) as caught:
        longpole.run(longpole.shell("true") if node is None else node, cluster=cluster)
    return str(caught.value)


def test_bad_addresses(monkeypatch):
    monkeypatch.setenv("LONGPOLE_CLUSTER_WAIT", "200ms")
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as silent:
        closed.bind(("127.0.0.1", 0))
        for port in (closed.getsockname()[1], silent.getsockname()[1]):
            assert f"no Dask scheduler answered at 127.0.0.1:{port}" in refusal(f"127.0.0.1:{port}")
    assert "no Dask scheduler answered at missing.json" in refusal("missing.json")
    assert "an address looks like" in refusal("pigeon://127.0.0.1:1")
    assert "an address looks like" in refusal("127.0.0.1")
    assert "a cluster is an address" in refusal(8786)
    monkeypatch.setenv("LONGPOLE_CLUSTER_WAIT", "soon")
    assert "must be a duration" in refusal("local")


def test_no_workers_and_then_a_worker_without_longpole(own_dask, monkeypatch, project):
    own_dask.wait_for_workers(0)
    monkeypatch.setenv("LONGPOLE_CLUSTER_WAIT", "1s")
    assert "has had no workers for 1" in refusal(own_dask.address)
    own_dask.add_worker("bare", *WITHOUT_LONGPOLE)
    own_dask.wait_for_workers(1)
    monkeypatch.delenv("LONGPOLE_CLUSTER_WAIT")
    assert "cannot load Longpole" in refusal(own_dask.address)


def test_a_scheduler_without_longpole(tmp_path):
    with DaskCluster(tmp_path, *WITHOUT_LONGPOLE) as bare:
        assert f"the scheduler at {bare.address} cannot load Longpole" in refusal(bare.address)


def test_a_worker_without_the_project_folder(dask, project):
    command, function = longpole.shell("true"), longpole.task(abs)(-1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "getcwd", lambda: str(project / "elsewhere"))
        assert f"does not have the project folder {project / 'elsewhere'}" in refusal(dask.address, command)
        assert longpole.run(function, cluster=dask.address)[function] == 1


def test_a_refusal_by_every_worker_is_one_line(dask, project):
    done = project.script(
        """
        import os, sys, longpole
        os.getcwd = lambda: os.path.join(os.path.dirname(__file__), "elsewhere")
        try: longpole.run(longpole.shell("true"), cluster=sys.argv[1])
        except longpole.UsageError as error: sys.exit(str(error))
        """,
        dask.address,
    )
    assert len(done.stderr.splitlines()) == 1 and "does not have the project folder" in done.stderr


def test_a_resource_that_no_worker_has(dask, monkeypatch):
    monkeypatch.setenv("LONGPOLE_CLUSTER_WAIT", "1s")
    assert "asks for 1 of 'tpu', but no worker has any" in refusal(
        dask.address, longpole.shell("true", resources={"tpu": 1})
    )
    assert "no worker has more than 2" in refusal(dask.address, longpole.shell("true", resources={"gpu": 3}))


def test_the_missing_extra_is_named(project):
    project.tasks({"a": {"run": "true"}})
    project.write("hidden/distributed.py", "raise ModuleNotFoundError(name='distributed')")
    done = project.cli("run", "--cluster", "local", env={"PYTHONPATH": str(project / "hidden")})
    assert done.returncode == 2 and 'pip install "longpole[dask]"' in done.stderr


def test_a_late_workers_resources_are_used(own_dask, project):
    own_dask.add_worker("first", "--resources", "GPU=1")
    meet = f'echo > "$n"; {project.until("1")}; {project.until("2")}'
    project.tasks(
        {"t": {"foreach": {"n": [1, 2]}, "run": meet, "resources": {"gpu": 1}}}, resources={"gpu": 1}
    )
    runner = project.start("--cluster", own_dask.address, env=os.environ | {"LONGPOLE_CLUSTER_WAIT": "1m"})
    project.wait_for("1")
    own_dask.add_worker("second", "--resources", "GPU=1")
    assert runner.wait(60) == 0


def test_a_scheduler_that_fails_and_has_another_version_is_blamed_on_that(tmp_path, monkeypatch):
    older = """
def dask_setup(scheduler):
    versions = scheduler.versions()
    versions["packages"]["distributed"] = "2020.1.0"
    scheduler.handlers["versions"] = lambda: versions
    scheduler.stream_handlers["update-graph"] = lambda **_: None
"""
    (tmp_path / "older.py").write_text(older)
    monkeypatch.setenv("LONGPOLE_CLUSTER_WAIT", "1s")
    with DaskCluster(tmp_path, "--preload", str(tmp_path / "older.py")) as cluster:
        assert "with distributed 2020.1.0, and this is" in refusal(cluster.address)
