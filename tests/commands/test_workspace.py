import os
import subprocess
from pathlib import Path

import pytest
from commands.harness import program

import longpole
from longpole.cache.outputs import Outputs
from longpole.core.errors import CommandFailed, TaskError
from longpole.model.spec import Files
from longpole.store.aside import move_aside
from longpole.store.state import Store

LIST = "find . -type f | sort"


@pytest.fixture
def work(runner):
    def work(script, *, state=".longpole", cwd="", incremental=False, **files):
        files = Files(**files)
        with Store(os.path.join(runner.root, state), "p") as store:
            outputs = Outputs(store.tree(runner.root), store, None, runner.notice)
            attempt = runner.attempt(script, files=files, captured=True, cwd=cwd)
            attempt.root = outputs.begin("task", files, cwd=cwd, incremental=incremental)
            try:
                value = runner.finish(attempt)
                outputs.collect("task")
                return value
            finally:
                outputs.end("task")
                outputs.close()

    return work


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_text() for path in Path(folder).rglob("*") if path.is_file()
    }


@pytest.mark.parametrize("isolated", [False, True])
def test_parent_folders_are_made(work, isolated):
    work(
        "echo 1 > a/b/c; echo 2 > g/x.txt; mkdir d/e", outputs=["a/b/c", "g/*.txt", "d/e"], isolated=isolated
    )
    assert (contents("a"), contents("g"), os.listdir("d/e")) == ({"b/c": "1\n"}, {"x.txt": "2\n"}, [])


@pytest.mark.parametrize("isolated", [False, True])
@pytest.mark.parametrize("output", ["absent", "out/*.txt"])
def test_a_missing_output_is_named(work, output, isolated):
    with pytest.raises(TaskError) as caught:
        work("touch made", outputs=["made", output], isolated=isolated)
    assert f"'{output}'" in str(caught.value)
    assert os.path.exists("made") != isolated


def test_a_file_in_place_of_a_parent_folder_is_named(work):
    write({"build": ""})
    with pytest.raises(TaskError, match=r"a file is in the way of '.*build'"):
        work("true", outputs=["build/app"])


def test_only_outputs_come_back_and_only_on_success(work):
    write({"notes": "base\n"})
    script = "echo more >> notes; cp notes out; touch stray"
    with pytest.raises(CommandFailed):
        work(script + "; false", outputs=["out", "deep/er"], isolated=True)
    assert sorted(os.listdir()) == [".longpole", "notes"]
    work(script, outputs=["out"], isolated=True)
    assert sorted(os.listdir()) == [".longpole", "notes", "out"] and os.listdir(".longpole/isolated") == []
    assert (Path("notes").read_text(), Path("out").read_text()) == ("base\n", "base\nmore\n")


def test_declared_inputs_are_all_that_is_copied(work):
    write({"src/a.c": "", "src/b.h": "", "other": "", "sub/x": ""})
    assert work(LIST, inputs=["src", "!src/*.h"], isolated=True) == "./src/a.c"
    assert work(LIST, inputs=[], isolated=True, cwd="sub") == ""


@pytest.mark.parametrize("repository", [False, True])
def test_what_git_ignores_is_not_copied(work, repository):
    write({".gitignore": "*.o\nbuild/\n", "a.c": "", "a.o": "", "build/x": "", "new/b.c": "", "new/b.o": ""})
    write({"state/secret": "", "vendor/.gitignore": "junk\n", "vendor/junk": ""})
    os.mkdir("empty")
    subprocess.run(["git", "init", "-q", "vendor"], check=True)
    if repository:
        subprocess.run("git init -q && git add -f a.o", shell=True, check=True)
    copied = work(f"test -d empty; {LIST}", isolated=True, state="state").split()
    assert set(copied) == {
        "./.gitignore",
        "./a.c",
        "./new/b.c",
        "./vendor/.gitignore",
        *["./a.o"] * repository,
    }


@pytest.mark.parametrize("folder", ["ignored", "ignored/below"])
def test_a_project_in_an_ignored_folder_is_still_copied(runner, work, folder):
    write({".gitignore": "ignored\n", f"{folder}/a": "", f"{folder}/b": "", f"{folder}/.gitignore": "b\n"})
    subprocess.run(["git", "init", "-q"], check=True)
    runner.root = os.path.abspath(folder)
    assert work(LIST, isolated=True).split() == ["./.gitignore", "./a"]


def test_git_in_the_copy_does_not_find_the_projects_repository(work):
    subprocess.run(["git", "init", "-q"], check=True)
    assert work("git rev-parse --git-dir || echo none", isolated=True) == "none"


@pytest.mark.parametrize("inputs", [None, ["absolute", "relative", "folder", "outside", "round"]])
def test_no_edit_leaks_through_a_link(work, tmp_path, tmp_path_factory, inputs):
    elsewhere = tmp_path_factory.mktemp("elsewhere") / "file"
    write({"a": "a\n", "d/b": "b\n", elsewhere: "c\n"})
    links = {"absolute": tmp_path / "a", "relative": "a", "folder": tmp_path / "d", "outside": elsewhere}
    for name, target in {**links, "round": f"../{tmp_path.name}/a", "loop": "loop", "top": tmp_path}.items():
        os.symlink(target, name)
    script = "for f in absolute relative folder/b outside round; do head -1 $f; echo edit >> $f; done"
    assert work(script, inputs=inputs, isolated=True).split() == list("aabca")
    assert [Path(name).read_text() for name in ("a", "d/b", elsewhere)] == ["a\n", "b\n", "c\n"]


def test_an_output_goes_through_a_linked_folder_only_on_success(work, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    os.symlink(elsewhere, "out")
    with pytest.raises(CommandFailed):
        work("echo bad > out/x; false", outputs=["out/x"], isolated=True)
    assert contents(elsewhere) == {}
    work("echo good > out/x", outputs=["out/x"], isolated=True)
    assert contents(elsewhere) == {"x": "good\n"}


def test_paths_above_the_project_and_an_absolute_cwd_stay_in_the_copy(runner, work):
    write({"project/sub/x": "", "common/in": "in\n"})
    runner.root = os.path.abspath("project")
    script = "cp ../../common/in ../../common/out; touch ../../common/stray stray"
    work(script, inputs=["../common/in"], outputs=["../common/out"], isolated=True, cwd=runner.root + "/sub")
    assert (contents("common"), contents("project/sub")) == ({"in": "in\n", "out": "in\n"}, {"x": ""})


def test_only_the_files_that_it_replaces_go_aside(runner, work):
    write({"site/mine": "only copy", "site/changed": "old", "site/same": "same\n"})
    work(
        "mkdir site; echo new > site/changed; echo same > site/same",
        inputs=[],
        outputs=["site"],
        isolated=True,
    )
    assert contents("site") == {"changed": "new\n", "same": "same\n", "mine": "only copy"}
    (notice,) = runner.notices
    assert Path(notice.rpartition("; see ")[2]).read_text() == "old"


def test_without_a_store_what_is_replaced_goes_to_a_temporary_folder(tmp_path_factory, runner, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(temporary := tmp_path_factory.mktemp("temporary")))
    write({"out": "only copy"})
    longpole.run(longpole.shell("echo new > out", outputs=["out"], isolated=True))
    assert Path("out").read_text() == "new\n" and "only copy" in contents(temporary).values()


@pytest.mark.parametrize("incremental", [False, True])
def test_earlier_outputs_are_in_the_copy_only_if_asked_for(work, incremental):
    for name in "ab":
        work(f"touch o/{name}.o", outputs=["o/*.o"], isolated=True, incremental=incremental)
    assert sorted(os.listdir("o")) == ["a.o", "b.o"][not incremental :]


def test_a_file_and_a_folder_can_replace_each_other(work):
    write({"a": "file", "b/x": "in folder"})
    work("mkdir a; touch a/x b", inputs=[], outputs=["a", "b"], isolated=True)
    assert os.path.isfile("a/x") and os.path.isfile("b")
    assert sorted(contents(".longpole/aside").values()) == ["file", "in folder"]


def test_what_is_excluded_from_an_output_stays_as_it_is(work):
    write({"out/keep": "mine"})
    work("echo 1 | tee out/keep out/new", outputs=["out", "!out/keep"], isolated=True)
    assert contents("out") == {"keep": "mine", "new": "1\n"}


def test_a_dead_runs_copy_is_cleared_and_a_live_ones_is_not(runner, work):
    source = """
        from longpole.executors.command.isolation import PrivateCopy
        from longpole.model.spec import Files
        PrivateCopy(runner.root, ".longpole", Files(isolated=True)).fill("")
        print(flush=True)
        sys.stdin.read()
    """
    with subprocess.Popen(program(source), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        work("true", isolated=True)
        assert len(os.listdir(".longpole/isolated")) == 1
    write({".longpole/isolated/longpole-projects/notes": "", ".longpole/isolated/mine": ""})
    work("mkdir -p locked/in; chmod 500 locked", isolated=True)
    assert sorted(os.listdir(".longpole/isolated")) == ["longpole-projects", "mine"]


def test_nothing_put_aside_is_overwritten_or_leaves_the_state_folder(runner):
    places = []
    for number, path in enumerate(["a", "a", "a/b", "../outside"]):
        write({os.path.normpath(f"project/{path}"): str(number)})
        places.append(move_aside("state", f"project/{path}", path))
    assert [Path(place).read_text() for place in places] == list("0123")
    assert len(contents("state/aside")) == 4
