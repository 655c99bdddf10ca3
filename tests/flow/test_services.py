"""Tasks with `ready`, as real servers where that matters."""

import glob
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile

import pytest

import longpole


def service(name, **keys):
    run = f"trap 'echo {name} stopped >> log; exit' TERM; echo $$ > {name}.pid; sleep 600 & wait"
    return {"run": run, "ready": f"test -s {name}.pid"} | keys


def using(name, **keys):
    return {"needs": name, "run": f'kill -0 "$(cat {name}.pid)"; echo "$0" >> log'} | keys


def test_a_web_server_answers_its_dependent_from_one_slot_and_is_then_gone(project):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    fetch = f"{sys.executable} -c \"import http.client as h; c = h.HTTPConnection('127.0.0.1', {port}); "
    fetch += "c.request('GET', '/page'); print(c.getresponse().read().decode())\""
    project.write("page", "hello")
    web = {"run": f"{sys.executable} -m http.server -b 127.0.0.1 {port}", "ready": fetch}
    project.tasks({"web": web, "test": {"needs": "web", "run": f"{fetch} > got"}}, default=["test"])
    run = project.run("-j1")
    told = [(event["event"], event["task"]) for event in run.events[1:-1] if event["event"] != "task_output"]
    assert told == [
        ("task_started", "web"),
        ("task_ready", "web"),
        ("task_started", "test"),
        ("task_succeeded", "test"),
        ("task_succeeded", "web"),
    ]
    assert (run.code, project.read("got")) == (0, "hello\n")
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


def test_postgres_serves_a_migration_and_what_needs_that_and_shuts_down_cleanly(project):
    programs = glob.glob("/usr/lib/postgresql/*/bin")
    if not (programs or shutil.which("initdb")):
        pytest.skip("PostgreSQL is not installed")
    user = "setpriv --reuid=nobody --regid=nogroup --clear-groups" if os.getuid() == 0 else ""
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        os.chmod(folder, 0o777)
        server = f"cd {folder}; {user} initdb -N -U test data; exec {user} postgres -D data -h '' -k {folder}"
        tasks = {
            "db": {"run": server, "ready": "pg_isready"},
            "migrate": {"needs": "db", "run": "psql -c 'create table t as select 42'"},
            "test": {"needs": "migrate", "run": "psql -Atc 'table t' > got"},
        }
        project.tasks(
            tasks, default=["test"], env={"PGHOST": folder, "PGUSER": "test", "PGDATABASE": "postgres"}
        )
        run = project.run(env={"PATH": os.pathsep.join([*programs, os.environ["PATH"]])})
        assert run.code == 0, run.stderr
        assert project.read("got") == "42\n" and not os.path.exists(f"{folder}/data/postmaster.pid")


def test_services_and_clean_ups_end_in_reverse_order(project):
    tasks = {
        "folder": {"run": "true", "cleanup": "echo folder cleaned >> log"},
        "db": service("db", needs="folder", cleanup="echo db cleaned >> log"),
        "web": service("web", needs="db"),
        "test": using("web"),
    }
    project.tasks(tasks, default=["test"])
    assert project.run().code == 0
    assert project.read("log").splitlines() == [
        "test",
        "web stopped",
        "db stopped",
        "db cleaned",
        "folder cleaned",
    ]


def test_it_lasts_for_instances_that_are_found_during_the_run(project):
    each = using("db", foreach={"n": {"from": "list"}})
    project.tasks({"db": service("db"), "list": {"run": "sleep 0.2; seq 2"}, "each": each}, default=["each"])
    assert project.run("-j1").code == 0
    assert sorted(project.read("log").splitlines()) == ["db stopped", "each@1", "each@2"]


def test_it_holds_its_named_resources_until_it_is_stopped(project):
    port = {"port": 1}
    tasks = {name: service(name, resources=port) for name in "ab"} | {
        f"use-{name}": using(name) for name in "ab"
    }
    project.tasks(tasks, default=["use-a", "use-b"], resources=port)
    assert project.run("-j4").code == 0
    assert project.read("log").splitlines() == ["use-a", "a stopped", "use-b", "b stopped"]

    project.tasks(
        {"c": service("c", resources=port), "use": using("c", resources=port)}, resources=port, default="use"
    )
    run = project.run()
    assert run.code == 1 and "resources that a service holds" in run.stderr


def test_an_early_exit_stops_its_users_and_nothing_else(project):
    tasks = {
        "db": {"run": f"touch up; {project.until('began')}; echo disk full; exit 3", "ready": "test -e up"},
        "migrate": {"needs": "db", "run": "true"},
        "test": {"needs": "migrate", "run": "touch began; sleep 600", "cleanup": "touch cleaned"},
        "later": {"needs": "test", "run": "true"},
        "other": {"run": project.until("cleaned")},
    }
    project.tasks(tasks, default=["later", "other"])
    run = project.run("-j2")
    assert (run.code, run.skipped) == (1, {"later": "upstream_failed"})
    assert [run.states[name] for name in ("db", "test", "other")] == ["failed", "cancelled", "succeeded"]
    assert "exited with code 3 while it was still needed" in run.stderr and "disk full" in run.stderr
    assert "disk full" in project.cli("logs", "db").stdout
    assert "1 failed" in project.cli("report").stdout


def test_one_that_is_never_ready_fails_with_the_output_of_both_commands(project):
    web = {"run": "echo $$ > pid; echo bad $((1 + 1)); sleep 600", "ready": "echo refused $((2 + 2)); exit 7"}
    project.tasks({"web": web | {"timeout": "2s"}, "test": using("web")}, default=["test"])
    run = project.run()
    assert (run.code, run.started) == (1, ["web"]) and not project.alive(project.read("pid"))
    for words in ("not ready after 2", "bad 2", "refused 4", "exited with code 7"):
        assert words in run.stderr


def test_one_that_goes_into_the_background_is_told_not_to(project):
    project.tasks({"web": {"run": "sleep 600 & echo $! > pid", "ready": "false"}})
    run = project.run()
    assert run.code == 1 and "must stay in the foreground" in run.stderr
    assert not project.alive(project.read("pid"))


def test_a_failed_start_is_retried(project):
    web = service("web", retries=1, retry_delay=0)
    web["run"] = f"test -e tried || {{ touch tried; exit 1; }}; {web['run']}"
    project.tasks({"web": web, "test": using("web")}, default=["test"])
    run = project.run()
    assert (run.code, run.started) == (0, ["web", "web", "test"])


@pytest.mark.parametrize("target", ["web", "dev"])
def test_a_target_runs_until_ctrl_c_which_leaves_nothing_to_resume(project, target):
    project.tasks({"db": service("db"), "web": service("web", needs="db"), "dev": {"needs": ["web"]}})
    runner = project.start(target, stderr=subprocess.PIPE, text=True)
    assert any("Ctrl-C ends the run" in line for line in runner.stderr)
    assert project.alive(project.read("db.pid")) and project.alive(project.read("web.pid"))
    runner.send_signal(signal.SIGINT)
    assert runner.wait(20) == 130 and project.read("log") == "web stopped\ndb stopped\n"
    assert "nothing to resume" in project.cli("run", "--resume").stderr
    assert project.run("--all").code == 0


def test_a_killed_run_leaves_no_service_and_resuming_starts_it_again(project):
    test = {
        "needs": "migrate",
        "run": 'test -e began || { echo > began; sleep 600; }; kill -0 "$(cat db.pid)"',
    }
    db = service("db", ready='kill -0 "$(cat db.pid)"')
    project.tasks({"db": db, "migrate": using("db"), "test": test}, default=["test"])
    runner = project.start()
    project.wait_for("began")
    runner.kill()
    assert project.soon(lambda: not project.alive(project.read("db.pid")))
    (project / "db.pid").unlink()
    run = project.run("--resume")
    assert run.code == 0 and {"db", "test"} <= set(run.started)


def test_in_python(project, monkeypatch):
    monkeypatch.chdir(project.root)
    web = longpole.shell("echo $$ > pid; sleep 600", ready="test -s pid")
    alive = longpole.task(lambda: project.alive(project.read("pid")), needs=[web])()
    assert longpole.run(alive, jobs=1)[alive] and not project.alive(project.read("pid"))


def test_dependents_are_keyed_on_its_inputs_and_always_run_if_it_has_none(project):
    def started(**keys):
        (project / "web.pid").unlink(missing_ok=True)
        test = {"needs": "web", "run": "true", "inputs": []}
        project.tasks({"web": service("web", **keys), "test": test}, default=["test"])
        return "test" in project.run().started

    project.write("page", "1")
    assert [started(inputs="page"), started(inputs="page")] == [True, False]
    project.write("page", "2")
    assert [started(inputs="page"), started(), started()] == [True, True, True]
