"""Whose files are whose: Longpole takes away only its own, and loses none of a person's."""

import os
import shutil
import subprocess
import time

import pytest

from longpole.cache.outputs import attempt
from tests.conftest import COMMAND, Ran

COPY = {"run": "mkdir -p dist; cp src/* dist/", "inputs": ["src"], "outputs": ["dist"]}
ONE = {"run": "cp in out", "inputs": ["in"], "outputs": ["out"]}


def tree(project, folder):
    """The text of each file, by its path from the folder."""
    found = (path for path in (project / folder).rglob("*") if path.is_file())
    return {str(path.relative_to(project / folder)): path.read_text() for path in found}


def aside(project):
    return sorted(tree(project, ".longpole/aside").values())


def git(project, *words, cwd="."):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    return subprocess.run(
        ["git", *identity, *words], cwd=project / cwd, check=True, capture_output=True
    ).stdout


def run_with(project, path, text, *words, **options):
    project.write(path, text)
    return project.run(*words, **options)


@pytest.mark.parametrize("observe", [True, False])
def test_a_folder_has_no_leftovers_and_keeps_what_a_person_adds(project, observe):
    project.tasks({"t": COPY}, observe=observe)
    run_with(project, "src/a", "1")
    project.write("dist/notes.md", "mine")
    project.write("dist/deep/__init__.py", "")
    mine = {"notes.md": "mine", "deep/__init__.py": ""}
    assert run_with(project, "src/b", "2").started == ["t"]
    (project / "src/b").unlink()
    run = project.run()
    assert (run.states, tree(project, "dist")) == ({"t": "cached"}, {"a": "1", **mine})
    assert ("aside" in run.stderr) is not observe, "unobserved, a leftover may be a file that a person added"


def test_an_attempt_starts_without_its_files_and_folders(project):
    script = "mkdir out out/empty; mkfifo out/pipe; cat in >> out/log; chmod 555 out"
    project.tasks({"t": {"run": script, "inputs": ["in"], "outputs": ["out"]}})
    assert [run_with(project, "in", text).code for text in "121"] == [0, 0, 0]
    assert tree(project, "out") == {"log": "1"} and (project / "out/empty").is_dir()
    assert (project / "out").stat().st_mode & 0o777 == 0o555 and not tree(project, ".longpole/held")


def test_a_failure_puts_back_what_it_did_not_rewrite_and_its_files_are_no_leftovers(project):
    script = "mkdir -p o; cp in o/first; cp in o/$(cat in); grep -q good in; cp in o/last"
    project.tasks({"t": {"run": script, "inputs": ["in"], "outputs": ["o"], "retries": 1, "retry_delay": 0}})
    no_copies = {"LONGPOLE_CACHE_SIZE": "1B"}
    run_with(project, "in", "good", env=no_copies)
    assert run_with(project, "in", "bad", env=no_copies).code == 1
    assert tree(project, "o") == {"first": "bad", "bad": "bad", "good": "good", "last": "good"}
    assert "held" in project.cli("cache").stdout
    run = run_with(project, "in", "good", env=no_copies)
    assert (run.started, tree(project, "o")) == ([], dict.fromkeys(["first", "good", "last"], "good"))
    assert not aside(project) and not tree(project, ".longpole/held")


def test_a_killed_attempts_files_are_its_own_and_later_ones_are_not(project):
    script = (
        "mkdir -p o; test -e ok || { echo half > o/half; sleep 0.3; echo up > up; sleep 60; }; cp in o/whole"
    )
    project.tasks({"t": {"run": script, "inputs": ["in"], "outputs": ["o"]}})
    project.write("in", "text")
    runner = project.start()
    project.wait_for("up")
    (claims,) = (project / ".longpole/claims").iterdir()
    assert project.soon(lambda: claims.stat().st_mtime_ns > (project / "o/half").stat().st_ctime_ns)
    runner.kill()
    runner.wait()
    project.write("o/unsure", "at once")
    time.sleep(max(claims.stat().st_mtime + 1.1 - time.time(), 0))
    project.write("o/later", "mine")
    assert run_with(project, "ok", "").code == 0
    left = tree(project, "o")
    assert [*aside(project), *filter(None, [left.pop("unsure", None)])] == ["at once"]
    assert left == {"whole": "text", "later": "mine"}


@pytest.mark.parametrize("ending", ["true", "false"])
def test_a_file_that_a_person_adds_during_an_attempt_stays_theirs(project, ending):
    script = (
        f"mkdir -p o t; cp in t/moved; mv t o; echo up > up; {project.until('go')}; test -e again || {ending}"
    )
    project.tasks({"t": {"run": script, "inputs": ["in"], "outputs": ["o"]}}, ignore=["up", "go"])
    project.write("in", "1")
    runner = project.start()
    project.wait_for("up")
    project.write("o/notes", "mine")
    project.write("go", "")
    runner.wait(30)
    project.write("again", "")
    assert run_with(project, "in", "2").code == 0
    assert (tree(project, "o"), aside(project)) == ({"t/moved": "2", "notes": "mine"}, [])


def test_taking_away_a_long_attempts_files_names_the_remedy(project, monkeypatch, capfd):
    import longpole

    monkeypatch.chdir(project.root)
    monkeypatch.setattr(attempt, "LONG_SECONDS", 0)
    job = longpole.shell("touch checkpoint; test -e ok || ! touch ok", inputs=[], outputs=["checkpoint"])
    with pytest.raises(longpole.RunFailed):
        longpole.run(job, store=".longpole")
    longpole.run(job, store=".longpole")
    assert "`incremental: true`" in capfd.readouterr().err


def test_an_output_with_a_secret_in_it_is_not_held_after_a_failure(project):
    project.tasks({"t": {**ONE, "run": 'echo "$API_TOKEN" > out; grep -q good in'}})
    for text in ("good", "bad"):
        run_with(project, "in", text, env={"API_TOKEN": "not-a-real-token"})
    assert tree(project, ".longpole/held") == {} and project.read("out") == "not-a-real-token\n"


def test_an_incremental_result_has_the_earlier_files(project):
    task = {
        "run": "mkdir -p db; cp in db/$(cat in)",
        "inputs": ["in"],
        "outputs": ["db"],
        "incremental": True,
    }
    project.tasks({"t": task})
    assert [run_with(project, "in", text).started for text in "12"] == [["t"]] * 2
    shutil.rmtree(project / "db")
    assert (project.run().started, tree(project, "db")) == ([], {"1": "1", "2": "2"})


@pytest.mark.parametrize("cacheable", [True, False])
def test_unknown_and_edited_outputs_go_aside_once(project, cacheable):
    project.tasks({"t": ONE if cacheable else {"run": "cp in out", "outputs": ["out"]}})
    project.write("out", "unknown")
    assert "aside" in run_with(project, "in", "1").stderr
    assert "aside" not in run_with(project, "in", "2").stderr
    for text in ("2", "3"):  # A restore, and then an attempt.
        project.write("out", f"edited before {text}")
        run_with(project, "in", text)
        assert project.read("out") == text
    project.cli("cache", "prune", "--max-size", "0")
    assert aside(project) == ["edited before 2", "edited before 3", "unknown"]


def test_what_a_service_writes_while_it_is_up_is_its_own(project):
    serve = f"echo up > log; {project.until('asked')}; rm asked; echo answered >> log; sleep 60"
    ask = "touch asked; until grep -q answered log; do sleep 0.01; done"
    project.tasks(
        {
            "server": {"run": serve, "ready": "test $(cat log | wc -l) = 1", "outputs": ["log"]},
            "ask": {"needs": ["server"], "run": ask},
        }
    )
    assert [project.run("ask").code for _ in range(2)] == [0, 0] and not aside(project)


def test_what_git_holds_needs_no_copy_unless_git_only_thinks_so(project):
    project.tasks({"t": {**ONE, "run": "grep -q good in; cp in out; cp in two", "outputs": ["out", "two"]}})
    project.write("out", "committed")
    project.write("two", "committed")
    for words in (
        ["init"],
        ["add", "out", "two"],
        ["commit", "-m", "m"],
        ["update-index", "--assume-unchanged", "two"],
    ):
        git(project, *words)
    project.write("two", "edited")
    assert run_with(project, "in", "bad").code == 1 and project.read("out") == "committed"
    assert run_with(project, "in", "good").code == 0 and aside(project) == ["edited"]


def test_a_persons_file_that_the_task_uses_is_an_input(project):
    script = "cat docs/*.md > docs/all"
    project.tasks({"t": {"run": script, "inputs": [], "outputs": ["docs"]}})
    assert run_with(project, "docs/a.md", "a").started == ["t"]
    assert project.run().started == []
    run_with(project, "docs/a.md", "A")
    run_with(project, "docs/b.md", "b")
    assert tree(project, "docs") == {"a.md": "A", "b.md": "b", "all": "Ab"}


@pytest.mark.parametrize("observe", [True, False])
def test_a_file_that_the_task_edits_stays_a_persons(project, observe):
    script = "sed -i s/$/$(cat in)/ data/notes; cat in >> data/log"
    project.tasks({"t": {"run": script, "inputs": ["in"], "outputs": ["data"]}}, observe=observe)
    project.write("data/notes", "mine")
    project.write("data/log", "mine")
    assert [run_with(project, "in", text).started for text in "1221"] == [["t"], ["t"], [], ["t"]]
    assert tree(project, "data") == {"notes": "mine121", "log": "mine121"}


def test_a_folder_that_is_input_and_output_is_edited_in_place(project):
    project.tasks({"t": {"run": "sed -i s/a/b/ src/*", "inputs": ["src"], "outputs": ["src"]}})
    assert [run_with(project, f"src/{name}", "a").started for name in "xy"] == [["t"]] * 2
    assert (project.run().started, tree(project, "src")) == ([], {"x": "b", "y": "b"})


def test_a_repository_among_the_outputs_is_never_rewound(project):
    script = "git init -q made; cp in made/file; mkdir -p site; cp in site/page"
    project.tasks({"t": {"run": script, "inputs": ["in"], "outputs": ["made", "site"]}})
    run_with(project, "in", "1")
    git(project, "init", cwd="site")
    for folder in ("made", "site"):
        git(project, "commit", "--allow-empty", "-m", "mine", cwd=folder)
    assert project.run().started == [] and b"mine" in git(project, "log", cwd="made")
    assert [run_with(project, "in", text).started for text in "21"] == [["t"], []]
    assert b"mine" in git(project, "log", cwd="site")
    (kept,) = (project / ".longpole/aside").glob("*/made")
    assert b"mine" in git(project, "log", cwd=kept)


def test_tool_caches_among_the_outputs_cause_no_rerun_and_no_notice(project):
    script = "mkdir env env/lib env/lib/__pycache__; cp in env/lib/m.py; touch env/lib/__pycache__/old.pyc"
    project.tasks({"t": {"run": script, "inputs": ["in"], "outputs": ["env"]}})
    run_with(project, "in", "1")
    project.write("env/lib/__pycache__/old.pyc", "rewritten")
    project.write("env/__pycache__/new.pyc", "new")
    assert (
        project.run().states == {"t": "cached"} and project.read("env/lib/__pycache__/old.pyc") == "rewritten"
    )
    assert run_with(project, "in", "2").code == 0 and not aside(project)


@pytest.mark.parametrize("outputs", [["out"], ["out", "!out/skipped", "other/*.txt"]])
def test_what_is_behind_a_link_that_the_task_makes_is_checked(project, outputs):
    script = "mkdir -p real other; cp in real/file; touch other/a.txt; ln -s real out"
    project.tasks({"t": {"run": script, "inputs": ["in"], "outputs": outputs}})
    for text in "ABA":
        assert run_with(project, "in", text).code == 0 and project.read("out/file") == text
    (project / "out").unlink()
    assert (project.run().started, project.read("out/file")) == ([], "A")


def test_a_persons_link_to_a_folder_is_followed(project, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("scratch")
    (project / "dist").symlink_to(scratch)
    project.tasks({"t": COPY})
    run_with(project, "src/a", "1")
    run_with(project, "src/b", "2")
    (project / "src/b").unlink()
    assert project.run().started == []
    assert (project / "dist").is_symlink() and os.listdir(scratch) == ["a"]


def test_folders_and_modes_are_restored_beside_a_glob(project):
    script = "mkdir -p d/empty; chmod 750 d/empty; touch g/a.o"
    project.tasks({"t": {"run": script, "inputs": [], "outputs": ["d", "g/*.o"]}})
    project.run()
    shutil.rmtree(project / "d")
    assert project.run().started == [] and (project / "d/empty").stat().st_mode & 0o777 == 0o750


def test_a_later_task_may_add_to_or_edit_an_earlier_ones_outputs(project):
    project.tasks(
        {
            "make": {"run": "mkdir -p dist; cp in dist/a", "inputs": ["in"], "outputs": ["dist"]},
            "add": {"needs": ["make"], "run": "cp dist/a dist/b", "inputs": [], "outputs": ["dist"]},
            "edit": {"needs": ["add"], "run": "printf + >> dist/a", "writes": ["dist/a"]},
        }
    )
    for text in "1121":
        assert run_with(project, "in", text).code == 0
        assert tree(project, "dist") == {"a": text + "+", "b": text}
    assert not aside(project)


def test_a_renamed_task_and_an_alternative_one_take_over_the_files(project):
    def task(name):
        return {"run": f"mkdir build; touch build/{name}", "inputs": [], "outputs": ["build"]}

    project.tasks({"old": task("old")})
    project.run()
    project.tasks({"debug": task("debug"), "release": task("release")})
    for name in ("debug", "release", "debug"):
        assert project.run(name).code == 0 and os.listdir(project / "build") == [name]
    assert not aside(project)


@pytest.mark.parametrize("inputs", [["obj"], []], ids=["declared", "observed"])
def test_orphans_go_and_come_back(project, inputs):
    def run(*items):
        each = {
            "foreach": {"n": items},
            "run": 'echo "$n" > "obj/$n/o"',
            "inputs": [],
            "outputs": ["obj/$n/o"],
        }
        link = {"needs": ["cc"], "run": "find obj | sort > app", "inputs": inputs, "outputs": ["app"]}
        project.tasks({"cc": each, "link": link})
        return project.run().started, project.read("app").split()

    project.write("obj/mine", "")
    run("a", "b")
    assert run("a") == (["link"], ["obj", "obj/a", "obj/a/o", "obj/mine"])
    assert run("a", "b") == ([], ["obj", "obj/a", "obj/a/o", "obj/b", "obj/b/o", "obj/mine"])


def test_a_new_task_does_not_find_orphans_by_a_glob_in_its_command(project):
    def objects(*items):
        return {"foreach": {"n": items}, "run": "echo $n > obj/$n.o", "inputs": [], "outputs": ["obj/$n.o"]}

    project.tasks({"cc": objects("a", "b")})
    project.run()
    link = {"needs": ["cc"], "run": "cat obj/*.o > app", "inputs": [], "outputs": ["app"]}
    project.tasks({"cc": objects("a"), "link": link})
    assert (project.run().started, project.read("app")) == (["link"], "a\n")
    assert project.run().started == []


def test_the_outputs_of_a_pruned_task_are_orphans_and_go_aside_if_they_have_no_copy(project):
    arms = {
        arm: {"when": f"pick.{arm}", "run": f"echo {arm} > o/{arm}", "outputs": [f"o/{arm}"]} for arm in "ab"
    }
    join = {"needs": ["a", "b"], "join": "any", "run": "cat o/* > all", "inputs": ["o/*"], "outputs": ["all"]}
    project.tasks({"pick": {"run": "cat choice", "branches": ["a", "b"]}, **arms, "join": join})
    for arm in "ab":
        assert run_with(project, "choice", arm).code == 0 and project.read("all") == f"{arm}\n"
    assert aside(project) == ["a\n"]


def test_eviction_drops_copies_and_lists_but_not_hits(project):
    for number in range(300):
        project.write(f"src/a-file-with-quite-a-long-name-{number}", "")
    project.tasks({"t": {"run": "head -c 30000 /dev/urandom > out", "inputs": ["src"], "outputs": ["out"]}})
    capped = {"LONGPOLE_CACHE_SIZE": "100kB"}
    for number in range(4):
        run_with(project, "src/version", str(number), "--force", env=capped)
    assert 0 < len(os.listdir(project / ".longpole/blobs")) < 3
    project.cli("cache", "prune", "--max-size", "0")
    assert os.listdir(project / ".longpole/blobs") == [] and project.run().started == []
    assert (project / ".longpole/state.db").stat().st_size < 80_000
    (project / "out").unlink()
    run = project.run()
    assert run.started == ["t"] and "longpole:" not in run.stderr


def test_pruning_frees_room_on_a_full_disk(project):
    import resource

    project.tasks({"t": ONE})
    run_with(project, "in", "text")

    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    assert project.spawn([*COMMAND, "cache", "prune", "--max-size", "0"], preexec_fn=no_room).wait() == 0
    assert os.listdir(project / ".longpole/blobs") == []


def test_a_state_folder_that_is_deleted_during_a_run_comes_back_private_and_ignored(project):
    project.tasks({"clean": {"run": "rm -r .longpole; echo said"}, "t": {**ONE, "needs": ["clean"]}})
    assert run_with(project, "in", "text").code == 0
    state = project / ".longpole"
    assert (state.stat().st_mode & 0o077, project.read(".longpole/.gitignore")) == (0, "*\n")


@pytest.mark.skipif(os.getuid() == 0 and not shutil.which("setpriv"), reason="root may write anywhere")
def test_an_isolated_task_may_make_a_read_only_folder_and_an_unreadable_file(project):
    script = "mkdir -p out/deep; cp in out/deep/file; cp in out/closed; chmod 0 out/closed; chmod -R a-w out"
    project.tasks({"t": {"run": script, "inputs": ["in"], "outputs": ["out"], "isolated": True}})
    as_a_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.getuid() == 0)
    for text in "121":
        project.write("in", text)
        argv = [*as_a_user, *COMMAND, "run", "--json"]
        assert Ran(subprocess.run(argv, cwd=project.root, capture_output=True, text=True)).code == 0
        assert (project.read("out/deep/file"), (project / "out").stat().st_mode & 0o222) == (text, 0)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"outputs": ["out/*"]}, {"outputs": ["out/part1"]}),
        ({"outputs": ["alias/part1"]}, {"outputs": ["out"]}),
        ({"inputs": ["out/part1"]}, {"writes": ["out/*"]}),
    ],
)
def test_runs_wait_for_each_other_however_they_spell_a_file(project, first, second):
    project.write("out/part1", "")
    (project / "alias").symlink_to("out")
    hold = f"echo up > up; {project.until('go')}; echo first >> order"
    touch = "; touch out/part1" * ("outputs" in first)
    project.tasks({"t": {"run": hold + touch, **first}})
    (project / "longpole.yaml").rename(project / "first.yaml")
    project.tasks({"t": {"run": "echo second >> order; touch out/part1", **second}})
    holder = project.start("-f", "first.yaml")
    project.wait_for("up")
    waiter = project.start(stderr=subprocess.PIPE)
    assert b"waiting for another run" in waiter.stderr.readline()
    project.write("go", "")
    assert (holder.wait(30), waiter.wait(30), project.read("order")) == (0, 0, "first\nsecond\n")


def test_a_hit_after_waiting_lets_go_of_its_lock(project):
    make = {"run": f"echo up > up; {project.until('go')}; touch out", "inputs": [], "outputs": ["out"]}
    linger = {"after": ["make"], "run": f"echo up > lingers; {project.until('end')}"}
    project.tasks({"make": make, "linger": linger}, ignore=["up", "go"])
    first = project.start("make")
    project.wait_for("up")
    second = project.start(stderr=subprocess.PIPE)
    assert b"waiting for another run" in second.stderr.readline()
    project.write("go", "")
    project.wait_for("lingers")
    third = project.run("make", "--force")
    project.write("end", "")
    assert (first.wait(30), third.code, second.wait(30)) == (0, 0, 0) and "waiting" not in third.stderr


@pytest.mark.parametrize("cacheable", [True, False])
def test_a_task_gets_the_intermediate_file_that_its_own_run_made(project, cacheable):
    keys = {"inputs": []} if cacheable else {}
    project.tasks(
        {
            "mid": {"run": 'echo "$v" > mid', "outputs": ["mid"], **keys},
            "pause": {
                "needs": ["mid"],
                "run": f'test "$v" = b || {{ echo up > up; {project.until("go")}; }}',
            },
            "out": {
                "needs": ["mid"],
                "after": ["pause"],
                "run": 'cp mid "out.$v"',
                "outputs": ["out.$v"],
                **keys,
            },
        },
        params={"v": ""},
    )
    first = project.start("v=a")
    project.wait_for("up")
    second = project.start("v=b", stderr=subprocess.PIPE)
    assert any(b"waiting for another run" in line or b"Done" in line for line in second.stderr)
    project.write("go", "")
    assert (first.wait(30), second.wait(30)) == (0, 0)
    assert (project.read("out.a"), project.read("out.b")) == ("a\n", "b\n")


def test_a_file_that_a_person_adds_during_an_unobserved_attempt_is_not_lost(project):
    run = f"mkdir -p site; cp in site/page; echo up > up; {project.until('go')}"
    project.tasks({"t": {"run": run, "inputs": ["in"], "outputs": ["site"], "observe": False}})
    project.write("in", "1")
    runner = project.start()
    project.wait_for("up")
    project.write("site/notes", "my only copy")
    project.write("go", "")
    assert runner.wait(30) == 0
    project.write("in", "2")
    assert project.run().code == 0
    project.cli("cache", "prune", "--max-size", "0")
    kept = [file.read_text() for file in (project / ".longpole/aside").rglob("*") if file.is_file()]
    assert kept == ["my only copy"] and project.read("site/page") == "2"
