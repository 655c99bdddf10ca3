"""`include`: one project made of the files of several folders."""

import json

import pytest

from tests.conftest import Project

OK = {"run": "true"}


def package(project, folder, tasks, **top_level):
    project.write(f"{folder}/longpole.yaml", json.dumps({"tasks": tasks} | top_level, indent=1))


@pytest.fixture
def repo(project):
    project.yaml("include: [packages/*]\nparams: {mode: dev}\ntasks: {setup: 'true'}")
    build = {"run": "cp src lib", "inputs": "src", "outputs": "lib", "needs": "../..:setup"}
    package(project, "packages/core", {"build": build, "test": OK})
    app = {"run": "cp ../core/lib app", "inputs": "../core/lib", "outputs": "app"}
    package(project, "packages/app", {"build": app, "test": {"needs": "build", "run": "test -s app"}})
    project.write("packages/core/src", "1\n")
    project.write("packages/empty/readme", "")
    return project


def started(project, *words, cwd="."):
    done = project.cli("run", "--json", "--force", "-j1", *words, cwd=cwd)
    assert done.returncode == 0, done.stderr
    return [
        event["task"]
        for event in map(json.loads, done.stdout.splitlines())
        if event["event"] == "task_started"
    ]


APP_TEST = ["setup", "packages/core:build", "packages/app:build", "packages/app:test"]


def test_names_paths_and_commands_start_in_the_package(repo):
    assert started(repo, "packages/app:test") == APP_TEST
    assert repo.read("packages/app/app") == "1\n"
    assert started(repo, "packages/core/lib") == APP_TEST[:2]
    assert set(started(repo, "packages/*:test")) == {*APP_TEST, "packages/core:test"}


@pytest.mark.parametrize(
    ("words", "tasks"),
    [
        (["test"], APP_TEST),
        (["mode=prod"], APP_TEST),
        (["app"], APP_TEST[:3]),
        (["../core:build", "--first", "../core:build"], APP_TEST[:2]),
        (["packages/core:test"], ["packages/core:test"]),
        (["packages/c*:test"], ["packages/core:test"]),
        (["../..:setup"], ["setup"]),
    ],
)
def test_in_a_package_bare_names_are_its_own(repo, words, tasks):
    assert started(repo, *words, cwd="packages/app") == tasks
    assert (repo / ".longpole").exists() and not (repo / "packages/app/.longpole").exists()


def test_in_a_package_a_task_of_the_root_is_not_run_by_accident(repo):
    done = repo.cli("run", "setup", cwd="packages/app")
    assert done.returncode == 2 and "unknown task 'packages/app:setup'" in done.stderr


def test_a_bare_name_at_the_root_is_told_which_packages_have_it(repo):
    done = repo.cli("run", "test")
    assert (
        done.returncode == 2
        and "'packages/app:test'" in done.stderr
        and "'packages/core:test'" in done.stderr
    )


def test_other_commands_follow_from_a_package(repo):
    package(repo, "packages/say", {"hi": "echo hello"})
    repo.write("packages/say/sub/keep", "")
    assert repo.cli("run", cwd="packages/say/sub").returncode == 0
    assert repo.cli("logs", "hi", cwd="packages/say").stdout == "hello\n"
    assert "packages/say:hi" in repo.cli("why", "hi", cwd="packages/say").stdout
    assert "packages/core:build" in repo.cli("list", cwd="packages/say").stdout
    assert "6 tasks, no problems" in repo.cli("check", cwd="packages/say").stdout


def test_a_folder_that_is_not_included_is_a_project_of_its_own(repo):
    package(repo, "tools", {"t": OK})
    repo.write("packages/app/longpole.yaml", "tasks: [broken]")
    assert started(repo, cwd="tools") == ["t"]
    assert "../app/longpole.yaml" not in repo.cli("run", cwd="tools").stderr
    assert repo.cli("run", "test", cwd="packages/core").returncode == 2


def test_the_nearest_file_wins(project):
    project.yaml("""
        include: [a, a/b]
        shell: python3
        dotenv: .env
        env: {WHO: root, KEPT: root, TRAIL: r, HERE: $PWD, BIN: $LONGPOLE_ROOT/bin}
    """)
    project.write(".env", "D1=root\nD2=root\nSET=file\n")
    project.write("a/.env", "D2=a\n")
    project.write("a/b/sub/own.env", "D3=own\n")
    package(project, "a", {}, env={"WHO": "a", "TRAIL": "$TRAIL-a"}, dotenv=".env")
    script = "import json, os; json.dump(dict(os.environ), open('root-own', 'w'))"
    task = {"run": script, "cwd": "sub", "dotenv": "sub/own.env", "outputs": "$PWD/$D1-$D3"}
    package(project, "a/b", {"t": task}, env={"TRAIL": "$TRAIL-b"})
    assert project.run(env={"SET": "inherited"}).code == 0
    root, seen = str(project.root), json.loads(project.read("a/b/sub/root-own"))
    expected = {"WHO": "a", "KEPT": "root", "TRAIL": "r-a-b", "D1": "root", "D2": "a", "SET": "inherited"}
    expected |= {
        "HERE": f"{root}/a/b/sub",
        "PWD": f"{root}/a/b/sub",
        "BIN": f"{root}/bin",
        "LONGPOLE_ROOT": root,
    }
    assert {name: seen[name] for name in expected} == expected


@pytest.mark.parametrize("folder", ["packages/plain", "packages/@scope/[odd]"])
def test_fan_out_and_values_within_a_package(project, folder):
    project.yaml("include: ['packages/**']\ntasks: {version: echo 7}")
    up = "/".join([".."] * len(folder.split("/")))
    copy = {"foreach": {"f": {"glob": "in/*.txt"}}, "inputs": "$f", "outputs": "out/$f_stem"}
    twice = {"foreach": {"f": {"from": "list:files"}, "n": [1]}, "env": {"O": {"outputs": "copy@$f"}}}
    tasks = {
        "list:files": "ls in/*",
        "copy": copy | {"run": 'cp "$f" "out/$f_stem"'},
        "twice": twice | {"run": 'cat "$O" "$O"'},
        "all": {
            "env": {"V": {"from": f"{up}:version"}, "T": {"from": "twice@*@1"}},
            "run": "echo $V $T > all",
        },
    }
    package(project, folder, tasks)
    project.write(f"{folder}/in/a.txt", "a\n")
    assert f"{folder}:twice@in/a.txt@1" in started(project, cwd=folder)
    assert project.read(f"{folder}/all") == "7 a a\n"


def test_an_item_can_name_a_package(project):
    each = {"foreach": {"p": {"from": "changed"}}, "needs": "packages/$p:test"}
    project.tasks({"changed": {"run": "echo b"}, "test": each}, include="packages/*")
    for name in "ab":
        package(project, f"packages/{name}", {"test": OK})
    assert started(project, "test") == ["changed", "packages/b:test"]


def test_phases_are_shared_with_the_root_or_else_the_packages_own(project):
    project.tasks({"first": {"phase": "one", **OK}}, include="p", phases={"one": []})
    tasks = {"last": {"phase": "three", **OK}, "next": {"phase": "two", **OK}}
    package(project, "p", tasks, phases={"two": ["one"], "three": ["two"]})
    assert project.plan("--all")["waves"] == [["first"], ["p:next"], ["p:last"]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("tasks:\n  t:\n    neds: x\n    needs: ../core:build", "3:5: task 't': neds: unknown key"),
        (
            "tasks:\n  t:\n    needs: ../core:biuld",
            "3:12: task 'packages/bad:t' needs unknown task 'packages/core:biuld'; did",
        ),
        (
            "tasks:\n  t:\n    needs: setup",
            "3:12: task 'packages/bad:t' needs unknown task 'packages/bad:setup'",
        ),
        ("tasks:\n  t: {needs: u}\n  u: {needs: t}", "2:14: dependency cycle"),
        (
            "tasks:\n  t: {run: x, inputs: nope}",
            "2:23: task 'packages/bad:t': input 'packages/bad/nope' does not",
        ),
        ("tasks:\n  t: {run: x, outputs: .}", "2:15: task 'packages/bad:t' has the output 'packages/bad'"),
        ("params: {mode: x, own: 1}", "1:19: params are those of the root; declare 'own' in longpole.yaml"),
        (
            "include: ../..",
            "1:10: include cycle: longpole.yaml -> packages/bad/longpole.yaml -> longpole.yaml",
        ),
        ("include: ../empty", "1:10: include: '../empty' has no longpole.yaml"),
        ("include: libs/*", "1:10: include: 'libs' is not a folder"),
    ],
)
def test_a_mistake_names_the_included_file(repo, text, words):
    repo.write("packages/bad/longpole.yaml", text)
    done = repo.cli("check")
    assert done.returncode == 2 and done.stderr.startswith(f"packages/bad/longpole.yaml:{words}")
    assert len(done.stderr.splitlines()) == 1


def test_an_edit_to_an_included_file_is_seen(repo):
    started(repo, "packages/core:test")
    package(repo, "packages/core", {"build": OK, "test": {"needs": "build", **OK}})
    assert started(repo, "packages/core:test") == ["packages/core:build", "packages/core:test"]


def test_an_isolated_task_is_given_the_folders_of_its_copy(project):
    project.yaml("include: p\nenv: {NOTES: $LONGPOLE_ROOT/notes}")
    project.write("notes", "mine\n")
    task = {"isolated": True, "cwd": "$LONGPOLE_ROOT/p", "env": {"OUT": "$PWD/out"}, "outputs": "out"}
    package(project, "p", {"t": task | {"run": 'echo more >> "$NOTES"; cp "$NOTES" "$OUT"; touch stray'}})
    assert project.run().code == 0
    assert (project.read("notes"), project.read("p/out")) == ("mine\n", "mine\nmore\n")
    assert not (project / "p/stray").exists()


def test_a_project_that_moves_keeps_its_results_although_variables_name_its_folder(project):
    first = Project(project / "first")
    first.yaml("include: p\nenv: {BIN: $LONGPOLE_ROOT/bin}")
    task = {"run": 'test "$BIN" != "$HERE"', "cwd": "$LONGPOLE_ROOT", "env": {"HERE": "$PWD"}, "inputs": []}
    package(first, "p", {"t": task})
    assert first.run().started == ["p:t"]
    assert Project(first.root.rename(project / "second")).run().states == {"p:t": "cached"}


@pytest.mark.parametrize(
    ("pattern", "selects"),
    [("../core", True), ("../*/lib*", True), (".", False), ("../..", False), ("../**/lib", False)],
)
def test_an_input_selects_the_tasks_of_other_packages_unless_it_covers_its_own(repo, pattern, selects):
    package(repo, "packages/use", {"t": {"inputs": pattern, **OK}})
    assert ("packages/core:build" in started(repo, "packages/use:t")) is selects
