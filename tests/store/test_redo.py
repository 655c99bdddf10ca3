"""What is never a hit, and the ways to overrule the cache: `--force`, `--rerun` and `adopt`."""

import json
import shutil

import pytest


def cached(run, *outputs, **keys):
    return {"run": run, "inputs": [], "outputs": list(outputs), **keys}


def why(project, *words):
    return project.cli("why", *words).stdout


def test_rerun_redoes_a_task_an_instance_or_a_family_and_no_more(project):
    each = {"foreach": {"n": {"from": "list"}}, **cached('echo "$n" > "out$n"', "out$n")}
    project.tasks(
        {"list": cached("seq 2"), "each": each, "sum": cached("cat out? > sum", "sum", needs=["each"])}
    )
    project.run()
    assert project.run("--rerun", "each@2").started == ["each@2"]
    assert sorted(project.run("--rerun", "each", "--rerun", "sum").started) == ["each@1", "each@2", "sum"]
    assert sorted(project.run("--rerun", "e*@*").started) == ["each@1", "each@2"]
    assert "not a task of this run" in project.cli("run", "list", "--rerun", "sum").stderr
    assert "sum will run: --rerun names it" in project.cli("run", "-n", "--rerun", "sum").stdout
    assert "did you mean 'sum'" in project.cli("run", "--rerun", "sun").stderr


def test_a_failed_rerun_is_remembered_until_the_task_succeeds(project):
    project.tasks({"t": cached('test -z "$DOWN"')}, ignore_env=["DOWN"])
    project.run()
    assert project.run("--rerun", "t", env={"DOWN": "1"}).code == 1
    assert "forced attempt failed" in why(project, "t")
    assert [project.run().started for _ in range(2)] == [["t"], []]


def test_a_server_with_outputs_is_started_again_for_its_client(project):
    server = cached("sleep 60 & echo $! > pid", "pid")
    project.tasks({"server": server, "client": {"needs": ["server"], "run": 'kill -0 "$(cat pid)"'}})
    assert [project.run().code for _ in range(2)] == [0, 0]
    assert project.run("server").started == []


def test_only_a_result_that_names_its_folder_is_bound_to_it(project, tmp_path_factory):
    tasks = {"text": cached("pwd > text", "text"), "link": cached('ln -s "$PWD/x" link', "link")}
    project.tasks(tasks | {"plain": cached("echo 1 > plain", "plain")})
    project.run()
    other = type(project)(tmp_path_factory.mktemp("other") / "copy")
    shutil.copytree(project.root, other.root, symlinks=True)
    assert "names the folder" in why(other, "text")
    assert sorted(other.run().started) == ["link", "text"]


def test_reading_an_output_without_an_edge_is_told_and_not_kept_if_they_overlapped(project):
    maker = cached(f"echo 1 > made; echo > up; {project.until('done')}", "made")
    project.tasks(
        {"maker": maker, "reader": cached(f"{project.until('up')}; cat made; touch done")},
        ignore=["up", "done"],
    )
    said = project.run("-j", "2").stderr
    assert "'reader' uses 'made', which 'maker' makes; add `needs: [maker]`" in said
    assert [project.run().started for _ in range(2)] == [["reader"], []]
    assert "add `needs: [maker]`" in project.run().stderr


def test_a_failure_for_want_of_an_edge_says_so(project):
    project.tasks({"reader": cached("cat made"), "maker": cached("touch made", "made")})
    assert "add `needs: [maker]`" in project.run("-j", "1", "--first", "reader").stderr


@pytest.mark.parametrize("edited", ["src/a", "src/b"])
def test_a_persons_edit_during_a_task_that_writes_is_not_taken_for_its_own(project, edited):
    run = f"sed -i s/x/y/ src/a; echo > up; {project.until('go')}"
    project.tasks({"format": {"run": run, "inputs": ["src"], "writes": ["src"]}}, ignore=["up", "go"])
    project.write("src/a", "x")
    project.write("src/b", "y")
    runner = project.start()
    project.wait_for("up")
    project.write(edited, "x, unformatted")
    project.write("go", "")
    assert runner.wait(30) == 0
    assert [project.run().started for _ in range(2)] == [["format"], []]


def test_without_observation_the_key_has_the_outputs_of_every_ancestor(project):
    project.write("in", "1")
    first = {"run": "cp in a", "inputs": ["in"], "outputs": ["a"]}
    last = cached("cat $(echo A | tr A a) > c", "c", needs=["middle"], observe=False)
    project.tasks({"first": first, "middle": cached("touch b", "b", needs=["first"]), "last": last})
    project.run()
    assert "not observed" in why(project, "last")
    project.write("in", "2")
    assert project.run().started == ["first", "middle", "last"] and project.read("c") == "2"
    project.write("in", "1")
    assert "last will not run" in why(project, "last")
    assert project.run().started == [] and project.read("c") == "1"


def test_adopt_takes_a_chain_with_what_it_needs_and_refuses_what_is_missing(project):
    tasks = {
        "a": {"run": "cp in a", "inputs": ["in"], "outputs": ["a"]},
        "b": {"run": "cp a b", "inputs": ["a"], "outputs": ["b"]},
        "c": {"run": "cp b c", "inputs": ["b"], "outputs": ["c"]},
        "test": cached("test -e b", needs=["b"]),
    }
    project.tasks(tasks)
    for path in ("in", "a", "b"):
        project.write(path, f"old {path}")
    assert project.cli("adopt", "b").stdout == "Adopted 2 tasks: 'a', 'b'.\n"
    refused = project.cli("adopt", "c", "test")
    assert refused.returncode == 1 and "an output is missing" in refused.stderr
    assert "not observed (it was adopted)" in why(project, "b")
    assert sorted(project.run().started) == ["c", "test"] and project.read("c") == "old b"
    project.write("in", "new")
    project.run()
    assert project.read("c") == "new"


def test_adopt_keeps_a_result_whose_program_changed_and_goes_on_watching_what_it_used(project):
    project.write("tool", 'cat "$(echo DATA | tr A-Z a-z)"')
    project.write("data", "1")
    project.tasks({"t": cached("sh tool > out", "out")})
    project.run()
    project.write("tool", project.read("tool") + " # upgraded")
    assert project.cli("adopt").returncode == 0 and project.run().started == []
    project.write("data", "2")
    assert project.run().started == ["t"]


def test_why_lists_the_files(project):
    for path in ("declared", "seen"):
        project.write(path, "")
    project.tasks({"t": {"run": "cat seen; test ! -e absent", "inputs": ["declared"]}})
    project.run()
    listed = [line.split() for line in why(project, "t", "--files").splitlines()]
    assert all(row in listed for row in (["input", "declared"], ["file", "seen"], ["absent", "absent"]))
    assert {"kind": "file", "name": "seen"} in json.loads(why(project, "t", "--files", "--json"))["files"]


def test_a_client_is_not_reused_when_its_server_may_have_read_other_code(project):
    serve = f"touch port; ({project.until('ask')}; cat code > half; mv half answer; sleep 60) &"
    client = cached(f"touch ask; {project.until('answer')}; mv answer out; rm ask", "out", needs=["server"])
    project.tasks({"server": cached(serve, "port"), "client": client}, ignore=["ask", "answer"])
    for text in "12":
        project.write("code", text)
        assert project.run().started == ["server", "client"] and project.read("out") == text


def test_turning_observation_on_gives_an_observed_result(project):
    for observe in (False, True):
        project.tasks({"t": cached("true", observe=observe)})
        assert project.run().started == ["t"]
    assert "not observed" not in why(project, "t")


def test_a_prediction_allows_for_a_file_that_a_set_up_makes_again(project):
    db = {"run": "touch port up", "outputs": ["port"], "cleanup": "rm up"}
    project.tasks({"db": db, "t": cached("cat up", needs=["db"])})
    project.run()
    assert why(project, "t").startswith("t may run") and project.run().states["t"] == "cached"
