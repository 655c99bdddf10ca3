"""Keys, restoring, eviction and explanations, through the command."""

import json
import os
import shutil
import stat

import pytest

from longpole.cache.scripts import scripts_in

COPY = {"run": "cp in out", "inputs": ["in"], "outputs": ["out"]}


def verdicts(project, *words, env=None):
    done = project.cli("run", "--dry-run", "--json", *words, env=env)
    assert done.returncode == 0, done.stderr
    return {
        line["task"]: (line["will_run"], *line["reasons"])
        for line in map(json.loads, done.stdout.splitlines())
    }


def stored_bytes(project):
    return [path.read_bytes() for path in (project / ".longpole").rglob("*") if path.is_file()]


def test_each_change_is_named(project):
    task = {
        "run": 'sh make.sh; : "$SECRET" "$size"',
        "inputs": ["src"],
        "outputs": ["out"],
        "env": {"KEY": "x-$SECRET"},
    }
    project.write("make.sh", "touch out")
    for name in ("kept", "edited", "removed"):
        project.write(f"src/{name}", name)
    project.tasks({"t": task}, params={"size": "1"})
    project.run(env={"SECRET": "hunter2"})
    assert verdicts(project, env={"SECRET": "hunter2"}) == {"t": (False, "it is up to date")}

    project.write("make.sh", "touch out # edited")
    project.write("src/edited", "")
    project.write("src/added", "")
    os.remove(project / "src/removed")
    project.tasks({"t": task | {"run": task["run"] + " 2"}}, params={"size": "1"})
    assert verdicts(project, "size=2", env={"SECRET": "other"})["t"] == (
        True,
        "the command changed",
        "variable KEY changed",
        "input 'src/added' is new",
        "input 'src/edited' changed",
        "input 'src/removed' is gone",
        "file 'make.sh' changed",
        "variable SECRET changed",
        "variable size changed",
    )
    assert not any(b"hunter2" in data for data in stored_bytes(project))


@pytest.mark.parametrize(
    ("command", "script"),
    [
        ("./build.sh --fast", "./build.sh"),
        ("python3.12 -W ignore train.py data.csv", "train.py"),
        ("A=1 time uv run python 'my tool.py' > log", "my tool.py"),
        ("cd sub && bash -e make.sh", "sub/make.sh"),
        ("python -m tools.gen", "tools/gen.py"),
        ('x="$(./version.sh)"', "./version.sh"),
        ("if true; then\n . ./env.sh\nfi", "./env.sh"),
        ('"$BIN/tool" now', "bin/tool"),
        ("bash -c './inner.sh'", "./inner.sh"),
        ("timeout 5 node app.js", "app.js"),
    ],
)
def test_scripts_are_found_and_arguments_are_not(command, script):
    found = scripts_in(command, {"BIN": "bin"}.get)
    assert script in found and not {"data.csv", "log"} & set(found)


def test_a_used_value_cuts_off_and_a_group_passes_needs_through(project):
    project.write("version", "1")
    project.write("in", "a")
    project.tasks(
        {
            "version": {"run": "cat version"},
            "copy": COPY,
            "group": {"needs": ["copy"]},
            "use": {"needs": ["group"], "env": {"V": {"from": "version"}}, "run": "true", "inputs": []},
        }
    )
    project.run()
    assert verdicts(project)["use"][0] is None
    assert project.run().started == ["version"]
    project.write("version", "2")
    assert project.run().started == ["version", "use"]
    project.write("in", "b")
    assert sorted(project.run().started) == ["copy", "use", "version"]


def test_instances_of_a_fan_out_are_cached_one_by_one(project):
    each = {
        "foreach": {"x": {"from": "list"}},
        "run": 'echo "$x" > "$x.out"',
        "inputs": [],
        "outputs": ["$x.out"],
    }
    gather = {"needs": ["each"], "run": "cat *.out > all", "inputs": [], "outputs": ["all"]}
    project.tasks({"list": {"run": "cat items"}, "each": each, "gather": gather})
    project.write("items", "a\nb\n")
    project.run()
    assert project.run().started == ["list"]
    project.write("items", "a\nb\nc\n")
    assert project.run().started == ["list", "each@c", "gather"]


def test_a_value_and_a_branch_come_from_the_cache(project):
    project.tasks(
        {
            "pick": {"run": "echo left", "inputs": [], "branches": ["left", "right"]},
            "left": {"when": "pick.left", "env": {"V": {"from": "pick"}}, "run": 'echo "$V" >> seen'},
            "right": {"when": "pick.right", "run": "false"},
        }
    )
    project.run()
    assert verdicts(project)["right"] == (False, "its branch is not taken")
    assert project.run().states == {"pick": "cached", "left": "succeeded", "right": "skipped"}
    assert project.read("seen") == "left\nleft\n"


def test_restoring_keeps_modes_links_and_empty_folders(project):
    make = "mkdir -p d/empty d/ro; echo x > d/ro/f; chmod 750 d/ro/f; chmod 555 d/ro"
    make += "; ln -s ro/f d/link; : > d/zero"
    after = {"run": "cat d/ro/* > out", "inputs": ["d/ro/*"], "outputs": ["out"]}
    project.tasks({"t": {"run": make, "inputs": [], "outputs": ["d"]}, "after": after})

    def tree():
        return {str(path): path.lstat().st_mode for path in (project / "d").rglob("*")}

    project.run()
    before = tree()
    os.chmod(project / "d/ro", 0o755)
    shutil.rmtree(project / "d")
    assert [verdict[0] for verdict in verdicts(project).values()] == [False, False]
    assert project.run().started == []
    assert tree() == before and os.readlink(project / "d/link") == "ro/f"

    os.remove(project / "d/zero")
    project.write("d/zero/mine", "only copy")
    run = project.run()
    assert run.started == [] and tree() == before
    assert "aside" in run.stderr and b"only copy" in stored_bytes(project)
    assert project.cli("cache", "prune", "--max-size", "0").returncode == 0
    assert b"only copy" in stored_bytes(project)
    os.chmod(project / "d/ro", 0o755)


def test_a_damaged_copy_is_a_miss_and_is_replaced(project):
    project.write("in", "content")
    project.tasks({"t": COPY})
    project.run()
    [blob] = (project / ".longpole/blobs").iterdir()
    blob.write_text("garbage")
    os.remove(project / "out")
    run = project.run()
    assert run.started == ["t"] and "damaged" in run.stderr
    os.remove(project / "out")
    assert project.run().started == [] and project.read("out") == "content"


def test_the_least_recently_used_entry_is_evicted(project):
    cap = {"LONGPOLE_CACHE_SIZE": "25KB"}
    project.tasks({"t": COPY})
    started = []
    for letter in "abacab":
        project.write("in", letter * 10_000)
        started.append(bool(project.run(env=cap).started))
        assert project.read("out") == letter * 10_000
    assert started == [True, True, False, True, False, True]
    assert len(os.listdir(project / ".longpole/blobs")) == 2


def test_an_output_too_large_to_store_is_checked(project):
    cap = {"LONGPOLE_CACHE_SIZE": "5KB"}
    project.write("in", "x" * 10_000)
    project.tasks({"t": COPY})
    assert [project.run(env=cap).started for _ in range(2)] == [["t"], []]
    assert not (project / ".longpole/blobs").exists()
    project.write("out", "y" * 10_000)
    assert project.run(env=cap).started == ["t"]


def test_a_task_is_keyed_on_its_writes_as_it_left_them(project):
    project.write("src/a", "lower")
    project.tasks({"fmt": {"run": "echo UPPER > src/a", "inputs": ["src"], "writes": ["src"]}})
    assert [project.run().started for _ in range(2)] == [["fmt"], []]
    project.write("src/a", "lower")
    assert project.run().started == ["fmt"]
    assert project.run("--force").started == ["fmt"]


def test_an_edit_that_was_undone_during_the_task_is_noticed(project):
    project.write("in", "old")
    os.utime(project / "in", (0, 0))
    sly = "test -e once || printf new > in; cp in out; test -e once || printf old > in; touch once"
    project.tasks({"t": COPY | {"run": sly}})
    assert "'in' changed while it ran" in project.run().stderr
    assert project.run().started == ["t"] and project.read("out") == "old"


def test_an_output_that_links_out_of_the_project_is_checked_behind_the_link(project, tmp_path_factory):
    os.symlink(tmp_path_factory.mktemp("scratch"), project / "out")
    project.tasks({"t": COPY | {"run": "cp in out/file"}})
    for text in "aba":
        project.write("in", text)
        project.run()
        assert project.read("out/file") == text


def test_a_hit_keeps_its_log_and_stays_out_of_history(project):
    project.tasks({"t": {"run": 'test -z "$QUIET" && echo said || true', "inputs": []}})
    project.run()
    history = project.cli("history").stdout
    assert project.run().started == []
    assert (project.cli("logs", "t").stdout, project.cli("history").stdout) == ("said\n", history)
    state = project / ".longpole"
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (state, *state.rglob("*")))
    project.run(env={"QUIET": "1"})
    assert project.cli("logs", "t").stdout == ""


def test_restores_are_foreseen(project):
    make = {"run": "touch o/1.o o/2.o; echo text > o/3.o", "inputs": [], "outputs": ["o/*.o"]}
    listed = {"env": {"FILES": {"outputs": "make"}}, "run": "true", "inputs": []}
    readers = {
        f"read-{at}": {"run": "true", "inputs": [path]} for at, path in enumerate(["o", "o/3.o", "o/*"])
    }
    project.tasks({"make": make, "listed": listed, **readers})
    project.write("o/stray.c", "text")
    project.run()
    shutil.rmtree(project / "o")
    project.write("o/stray.c", "text")
    assert [name for name, verdict in verdicts(project).items() if verdict[0] is not False] == ["listed"]
    assert verdicts(project)["listed"][0] is None and project.run().started == []
