"""Each folder of `formats` has a store that one version wrote. Never write them again: add one for a new version.

`state` is the state folder, less its `.gitignore` and lock, and from format 2 less the rows that only save work:
digests of files, the memo and the parsed pipeline. In a folder that is named by a number alone, it is as
`longpole run last greeting=hi` left it, which fails. In `1-killed` all the default targets ran, `edited` changed,
`stale` ran alone, `edited` changed again, and then `longpole run killed` was killed.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from longpole.store import format1
from longpole.store.locks import LockFile
from longpole.store.schema import FORMAT_VERSION
from longpole.store.state import Store

KILL_AT = """
import os, runpy, sys
left = int(sys.argv.pop(1))
def count(event, _):
    global left
    if event in ("os.link", "os.remove") and (left := left - 1) < 0:
        os.kill(os.getpid(), 9)
sys.addaudithook(count)
runpy.run_module("longpole", run_name="__main__")
"""


def unpack(project, name):
    shutil.copytree(Path(__file__).parent / "formats" / name, project.root, dirs_exist_ok=True)
    (project / "state").rename(project / ".longpole")


def on_disk(project):
    return {path: path.read_bytes() for path in project.root.rglob("*") if path.is_file()}


def assert_all_is_carried_over(project):
    assert project.cli("logs", "install").stdout == "installing\n"
    run = project.run()
    assert (run.code, run.started) == (0, ["stale", "after-stale"]) and "aside" not in run.stderr
    assert project.read("report.txt") == "hello a plain\nhello b plain\n1.0\n"
    assert os.readlink(project / "site/link") == "page" and (project / "site/empty").is_dir()


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_store_of_every_version_gives_its_history_logs_cache_and_run(project, monkeypatch, version):
    for name in [name for name in os.environ if name == "TZ" or name.startswith("LC_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("LANG", "C.UTF-8")  # As when the store was made, since these are in every key.
    unpack(project, str(version))
    assert "each@a" in json.dumps(json.loads(project.cli("history", "export").stdout))
    with Store(project / ".longpole", "longpole.yaml", read_only=True) as store:
        assert store.history.durations().keys() == store.history.timings().keys() >= {"each@a"}
    assert project.cli("logs", "each@b").stdout == "hi b\n"
    assert "last" in project.cli("report").stdout
    project.write("ok", "")
    run = project.run("--resume")
    assert (run.code, run.started) == (0, ["last"]) and "longpole:" not in run.stderr
    assert (project.read("out/a"), project.read("seen")) == ("hi a\n", "a\nb\n")


def test_looking_at_an_old_store_changes_nothing_and_a_killed_run_resumes(project):
    unpack(project, "1-killed")
    before = on_disk(project)
    assert "died" in project.cli("report").stdout and "report" in project.cli("history").stdout
    assert "adopted" in project.cli("why", "install").stdout
    assert project.cli("plan").returncode == 0 and on_disk(project) == before
    project.write("ok", "")
    assert project.run("--resume").started == ["killed"]
    assert_all_is_carried_over(project)


def test_what_was_stale_or_has_changed_since_is_not_adopted(project):
    unpack(project, "1-killed")
    project.write("make.sh", "echo other > scripted.txt\n")
    project.write("src/new", "")
    run = project.run(env={"FLAVOUR": "sweet"})
    assert {name for name, state in run.states.items() if state == "cached"} == {
        "install",
        "version",
        "pick",
        "left",
    }


@pytest.mark.parametrize("steps", [5, 27], ids=["before the commit", "after it"])
def test_a_migration_that_is_killed_loses_nothing(project, steps):
    unpack(project, "1-killed")
    assert project.spawn([sys.executable, "-c", KILL_AT, str(steps), "run"]).wait() == -9
    assert any(len(name) == 32 for name in os.listdir(project / ".longpole/blobs"))
    assert_all_is_carried_over(project)


def test_a_store_that_an_older_run_is_using_is_left_to_it(project):
    unpack(project, "1-killed")
    (spool,) = (project / ".longpole/runs").iterdir()
    locks = LockFile.open(str(project / ".longpole/state.lock"), create=True)
    locks.take(format1.lock_number(spool.stem))
    run = project.run("install")
    locks.close()
    assert (run.code, run.started) == (0, []) and "an older Longpole is using it" in run.stderr
    assert spool.exists()
