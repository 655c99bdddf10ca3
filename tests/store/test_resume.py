"""Resuming, and runs that overlap, through the command."""

import shlex
import subprocess
import sys

import pytest

from longpole.store.state import Store

LONGPOLE = f"{shlex.quote(sys.executable)} -m longpole"


def gate(name, **more):
    return {"run": f"test -e {name}", **more}


def test_a_resumed_run_that_dies_can_be_resumed_again(project):
    hang = "test -e go || { echo up > up; sleep 60; }"
    project.tasks(
        {
            "list": {"run": "echo a; echo b; echo $$"},
            "each": {"foreach": {"x": {"from": "list"}}, "run": "true"},
            "second": gate("ok", needs=["each"]),
            "third": {"needs": ["second"], "run": hang},
        }
    )
    assert project.run().code == 1
    project.write("ok", "")
    runner = project.start("--resume")
    project.wait_for("up")
    assert "nothing to resume" in project.cli("run", "--resume").stderr
    runner.kill()
    runner.wait()
    with Store(project / ".longpole", "longpole.yaml", read_only=True) as store:
        record = store.last_run()
    states = {task.name: task.state for task in record.tasks}
    assert record.status == "died"
    assert [states[name] for name in ("list", "each@a", "second", "third")] == [
        "cached",
        "cached",
        "succeeded",
        "running",
    ]
    project.write("go", "")
    assert project.run("--resume").started == ["third"]
    assert "second" in project.cli("history", "export").stdout
    assert list((project / ".longpole/runs").iterdir()) == []


def test_a_task_follows_its_need_even_when_that_ran_again_in_an_earlier_resume(project):
    tasks = {"a": {"run": "echo 1"}, "stop": {"needs": ["a"], "run": "true"}}
    tasks |= {"b": {"needs": ["a"], "after": ["stop"], "run": "true"}, "end": gate("ok", needs=["b"])}
    project.tasks(tasks)
    project.run()
    project.tasks(tasks | {"a": {"run": "echo 2"}, "stop": gate("ok", needs=["a"])})
    assert project.run("--resume").started == ["a", "stop"]
    project.write("ok", "")
    assert "need 'a' runs again" in project.cli("run", "--resume", "--dry-run").stdout
    assert project.run("--resume").started == ["stop", "b", "end"]


def test_lost_and_half_written_outputs_are_made_again(project):
    make = {"run": "echo whole > out", "outputs": ["out"]}
    project.tasks({"make": make, "end": gate("ok", needs=["make"])})
    project.run()
    (project / "out").unlink()
    assert project.run("--resume").started == ["make", "end"]
    project.tasks({"make": make | {"run": "echo half > out; false"}, "end": gate("ok", needs=["make"])})
    project.run("--resume")
    project.tasks({"make": make, "end": gate("ok", needs=["make"])})
    project.run("--resume")
    assert project.read("out") == "whole\n"


def test_set_ups_run_again_only_for_unfinished_dependents(project):
    project.tasks(
        {
            "db": {"run": "echo $$", "cleanup": "true"},
            "server": {"run": "sleep 60 &"},
            "done": {"needs": ["server"], "env": {"PORT": {"from": "db"}}, "run": "true"},
            "late": gate("one", needs=["done"]),
            "other": gate("two"),
        }
    )
    project.run()
    project.write("one", "")
    assert sorted(project.run("--resume").started) == ["db", "db:cleanup", "late", "other", "server"]
    project.write("two", "")
    run = project.run("--resume")
    assert (run.code, run.started) == (0, ["other"])


def test_allowed_failures_are_kept_and_handlers_follow_each_failure(project):
    project.tasks(
        {
            "lint": {"run": "false", "allow_failure": True},
            "probe": {"run": "false", "allow_failure": True},
            "use": {"env": {"V": {"from": "probe"}}, "run": "true"},
            "deploy": gate("ok", needs=["lint"]),
            "undo": {"when": "deploy.failed", "run": "true"},
        }
    )
    project.run()
    run = project.run("--resume")
    assert run.started == ["deploy", "undo"]
    assert [run.states[name] for name in ("lint", "probe", "use")] == ["cached", "failed", "skipped"]


def test_a_second_run_waits_without_a_slot_and_a_dead_run_leaves_no_lock(project):
    slow = {"run": "test -e go || { echo up > up; sleep 60; }; touch out", "inputs": [], "outputs": ["out"]}
    project.tasks({"slow": slow | {"cost": 100}, "quick": {"run": "echo done > quick", "cost": 1}})
    first = project.start("slow")
    project.wait_for("up")
    second = project.start("-j", "1", stderr=subprocess.PIPE)
    project.wait_for("quick")
    project.write("go", "")
    first.kill()
    assert b"waiting for another run" in second.communicate(timeout=30)[1]
    assert second.returncode == 0 and (project / "out").exists()


def test_a_run_inside_a_run(project):
    project.tasks(
        {
            "inner": {"run": "touch inner", "outputs": ["inner"]},
            "outer": {"run": f"{LONGPOLE} run inner; test -e ok"},
            "loop": {"run": f"{LONGPOLE} run loop", "outputs": ["never"]},
        }
    )
    assert project.run("outer").code == 1 and (project / "inner").exists()
    project.write("ok", "")
    assert project.run("--resume").states == {"outer": "succeeded"}
    done = project.cli("run", "loop")
    assert done.returncode == 1 and "enclosing run" in done.stdout + done.stderr


def test_edits_in_place_are_made_again_when_an_earlier_task_undoes_them(project):
    project.tasks(
        {
            "make": {"run": "echo a > text", "inputs": [], "outputs": ["text"]},
            "between": {"needs": ["make"], "run": "true"},
            "edit": {"needs": ["between"], "run": "echo b >> text", "writes": ["text"]},
            "end": gate("ok", needs=["edit"]),
        }
    )
    project.run()
    assert "without its edits" in project.cli("run", "--resume", "--dry-run").stdout
    project.run("--resume")
    assert project.read("text") == "a\nb\n"


def test_projects_that_share_a_state_folder_do_not_resume_each_others_work(project):
    project.tasks({"make": {"run": "touch made"}, "end": gate("ok", needs=["make"])})
    project.write("other/longpole.yaml", project.read("longpole.yaml"))
    shared = {"LONGPOLE_DIR": str(project / "state")}
    project.run(env=shared)
    assert "nothing to resume" in project.cli("run", "--resume", env=shared, cwd="other").stderr
    project.cli("run", env=shared, cwd="other")
    assert (project / "other/made").exists() and project.run("--resume", env=shared).started == ["end"]


def test_a_result_is_not_cached_if_another_run_replaced_what_it_needed(project):
    """Any other run would wait, but one that the task itself starts may do so."""
    use = f"test -e again || {sys.executable} -m longpole run make n=2; cp made used"
    tasks = {
        "make": {"run": 'echo "$n" > made', "inputs": [], "outputs": ["made"]},
        "use": {"needs": ["make"], "run": use, "inputs": [], "outputs": ["used"]},
    }
    project.tasks(tasks, params={"n": 1}, ignore=["again"], observe=False)
    assert "the outputs of 'make' changed" in project.run().stderr and project.read("used") == "2\n"
    project.write("again", "")
    project.run()
    assert project.read("used") == "1\n"


def test_only_a_run_with_the_same_targets_erases_an_unfinished_one(project):
    project.tasks(
        {"a": {"run": "true"}, "b": {"needs": ["a"], "run": "test -e ok"}, "other": {"run": "test -e ok"}}
    )
    assert project.run("b").code == 1
    assert "afresh" not in project.run("other").stderr
    project.write("ok", "")
    assert "the last run failed" in project.run("other").stderr
    assert project.run("--resume").started == ["b"]
    assert "nothing to resume" in project.cli("run", "--resume").stderr


def test_resume_picks_the_run_that_has_the_targets(project):
    project.tasks({name: {"run": "test -e ok"} for name in "ab"})
    assert [project.run(name).code for name in "ab"] == [1, 1]
    project.write("ok", "")
    assert [project.run("--resume", *words).started for words in (["a"], [])] == [["a"], ["b"]]


@pytest.mark.parametrize("committed", [True, False])
def test_resume_stops_for_tracked_files_that_were_edited_after_a_finished_command(project, committed):
    ship = {"needs": ["test"], "run": "sh ship.sh", "writes": ["notes"]}
    project.tasks({"test": {"run": "true"}, "unrelated": {"run": "true"}, "ship": ship})
    for path, text in {"code": "1", "notes": "", "ship.sh": "false"}.items():
        project.write(path, text)
    commit = "git -c user.name=a -c user.email=a@localhost commit -qm a" if committed else "true"
    subprocess.run(f"git init -q; git add .; {commit}", shell=True, check=True, cwd=project.root)
    assert project.run("-j", "1").code == 1

    for path, text in {"code": "1", "notes": "edited", "ship.sh": "exit 1", "untracked": ""}.items():
        project.write(path, text)
    project.write("longpole.yaml", project.read("longpole.yaml") + "\n")
    assert project.run("--resume").started == ["ship"]

    (project / "code").unlink()
    refused = project.run("--resume")
    assert (refused.code, refused.started) == (2, [])
    assert refused.stderr.startswith("'code' changed after 'test' finished")
    assert project.run("--resume", "--rerun", "unrelated").code == 2
    assert project.run("--resume", "--keep").started == ["ship"]
    assert project.run("--resume").started == ["ship"]
