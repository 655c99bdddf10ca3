"""Pipeline files through the command, on a cluster at an address and on a local one."""

import os
import signal
import subprocess

import pytest
from dask_cluster import loopback_environment

RELEASE = r"""
    resources: {db: 1}
    default: [announce]
    tasks:
      list: {run: printf 'a\nb\n', inputs: []}
      make:
        foreach: {item: {from: list}}
        run: mkdir lock; echo "made $item for $WHO"; echo "$item" > "$item.txt"; rmdir lock
        inputs: []
        outputs: [$item.txt]
        resources: {db: 1}
      flaky:
        needs: [make]
        run: test -e tried || { touch tried; exit 3; }
        retries: 1
        retry_on: [3]
        retry_delay: 0
      pick: {needs: [flaky], run: echo prod, branches: [staging, prod]}
      staging: {when: pick.staging, run: echo staging >> log}
      prod: {when: pick.prod, run: echo prod >> log}
      announce:
        needs: [staging, prod]
        env: {ITEMS: {from: list}}
        join: any
        run: test -e approved; echo $ITEMS >> log
"""


@pytest.fixture
def on_loopback(monkeypatch, tmp_path_factory):
    for name, value in loopback_environment(tmp_path_factory.mktemp("guard")).items():
        monkeypatch.setenv(name, value)


@pytest.fixture(params=["address", "local"])
def cluster(request, on_loopback):
    return "local" if request.param == "local" else request.getfixturevalue("dask").address


def test_branches_fan_out_retries_logs_history_resume_and_cache(cluster, project, monkeypatch):
    monkeypatch.setenv("WHO", "me")
    project.yaml(RELEASE)
    first = project.run("--cluster", cluster)
    assert (first.code, first.states["announce"], first.skipped) == (
        1,
        "failed",
        {"staging": "branch_not_taken"},
    )
    assert sorted(first.started) == ["announce", "flaky", "flaky", "list", "make@a", "make@b", "pick", "prod"]
    assert project.cli("logs", "make@a").stdout == "made a for me\n"
    assert {"make@b", "prod"} <= set(project.cli("history").stdout.split())

    project.write("approved", "")
    resumed = project.run("--cluster", cluster, "--resume")
    assert (resumed.code, resumed.started) == (0, ["announce"])
    assert project.read("log") == "prod\na b\n"

    (project / "b.txt").unlink()
    assert project.run("make").started == []  # The cache is the same without the cluster.
    assert project.read("b.txt") == "b\n"


def test_a_timeout_ends_the_whole_tree_before_the_retry(dask, project):
    script = """
        if test -e pids; then
            for pid in $(cat pids); do case "$(ps -o stat= -p $pid)" in ""|Z*) ;; *) exit 1;; esac; done
        else
            sleep 600 & child=$!
            setsid sleep 600 & echo $$ $child $! > pids
            wait
        fi
    """
    project.tasks(
        {"slow": {"run": script, "timeout": "2s", "retries": 1, "retry_delay": 0, "retry_on": "timeout"}}
    )
    ran = project.run("--cluster", dask.address)
    assert (ran.code, ran.started) == (0, ["slow", "slow"]), ran.stderr
    assert len(project.read("pids").split()) == 3


def test_gpus_are_the_workers_own_and_a_clean_up_runs_where_its_task_did(dask, project):
    project.yaml("""
        resources: {gpu: [0, 1]}
        tasks:
          train:
            run: echo "$WORKER $CUDA_VISIBLE_DEVICES" > log
            cleanup: echo "$WORKER" >> log
            resources: {gpu: 2}
    """)
    assert project.run("--cluster", dask.address).code == 0
    assert project.read("log") == "right 6,7\nright\n"


def descendants(pid):
    table = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid="], text=True)
    parents = dict(map(int, line.split()) for line in table.splitlines())
    found = [pid]
    for ancestor in found:
        found += [child for child, parent in parents.items() if parent == ancestor]
    return found[1:]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_local_cluster_goes_with_its_coordinator(on_loopback, project, number):
    project.tasks({"slow": {"run": "echo $$ > pid; sleep 600"}})
    runner = project.start("--cluster", "local", "-j1", stderr=subprocess.PIPE, text=True)
    pid = int(project.wait_for("pid"))
    processes = descendants(runner.pid)
    assert pid in processes
    os.kill(runner.pid, number)
    assert "Traceback" not in runner.communicate(timeout=30)[1]
    assert project.soon(lambda: not any(map(project.alive, processes)))


@pytest.mark.parametrize("mine", ["mine", None])
def test_a_result_from_the_cluster_is_what_a_local_run_would_give(own_dask, project, monkeypatch, mine):
    own_dask.add_worker("only", env={"MODE": "workers", "LOGNAME": "worker"})
    if mine:
        monkeypatch.setenv("MODE", mine)
    project.write("read.sh", 'echo "$MODE" > "$1"')
    scripts = {"named": "{ printenv MODE || echo; } > named", "hidden": "sh read.sh hidden"}
    scripts["machine"] = "echo $LOGNAME > machine"
    project.tasks({name: {"run": run, "inputs": [], "outputs": [name]} for name, run in scripts.items()})
    assert project.run("--cluster", own_dask.address).code == 0
    assert project.run().started == ["machine"]
    assert project.read("named") == project.read("hidden") == f"{mine or ''}\n"


def test_a_local_cluster_leaves_threads_hashing_and_memory_as_on_one_machine(
    on_loopback, project, monkeypatch
):
    for name in ("OMP_NUM_THREADS", "PYTHONHASHSEED"):
        monkeypatch.delenv(name, raising=False)
    done = project.script(
        """
        import distributed, longpole
        show = longpole.shell('echo "${OMP_NUM_THREADS-unset} ${PYTHONHASHSEED-unset}"')
        one = longpole.shell('echo "$OMP_NUM_THREADS"', resources={"cpu": 1})
        limit = longpole.task(lambda: distributed.get_worker().memory_manager.memory_limit)()
        result = longpole.run(show, one, limit, cluster="local", jobs=2)
        print(result[show], result[one], result[limit] == distributed.system.MEMORY_LIMIT)
        """
    )
    assert done.stdout == "unset unset 1 True\n", done.stderr


def test_an_observed_command_on_a_worker_depends_on_what_it_read(dask, project):
    project.write("config", "1")
    project.write("build.sh", "cat con$1")
    project.tasks({"build": {"run": "sh build.sh fig > out", "inputs": [], "outputs": "out"}})
    runs = [project.run("--cluster", dask.address).started, project.run().started]
    project.write("config", "2")
    assert [*runs, project.run("--cluster", dask.address).started] == [["build"], [], ["build"]]
