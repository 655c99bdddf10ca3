"""Which files a result depends on: all that it used, and nothing that would rerun it for no reason."""

import json
import os
import shutil
import subprocess
import sys

import pytest

PYTHON = f"{sys.executable} -S"
observed = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has observation")


def task(run, **keys):
    return {"run": run, "inputs": [], "outputs": ["out"], **keys}


def shell(project, script):
    subprocess.run(["bash", "-ec", script], cwd=project.root, check=True, capture_output=True)


def why(project, *tasks, env=None):
    """The reasons of those that will run."""
    answers = map(json.loads, project.cli("why", "--json", *tasks, env=env).stdout.splitlines())
    return {answer["task"]: "; ".join(answer["reasons"]) for answer in answers if answer["will_run"]}


@observed
def test_each_task_reruns_for_what_it_used_and_says_so(project):
    shell(
        project,
        "mkdir -p d v1/sub v2/sub; touch read probed mode v1/sub/a v2/e;"
        "echo 1 > one; cp one two; ln -s one link; ln -s v1 cur",
    )
    scripts = {
        "reads": "cat read",
        "probes": "test -e probed || true",
        "misses": "test -e absent || true",
        "lists": "echo d/*",
        "mode": "test -x mode || true",
        "link": "readlink link",
        "beyond": "cd cur/sub; ls",
        "kinds": "find v2 -type f",
        "bystander": "cat one",
    }
    project.tasks({name: {"run": script, "inputs": []} for name, script in scripts.items()})
    project.run()
    shell(
        project,
        "rm v2/e; mkdir v2/e;"
        "echo > read; rm probed; touch absent d/new one; chmod +x mode; ln -sf two link; ln -sfn v2 cur",
    )
    assert why(project, *scripts) == {
        "reads": "file 'read' changed",
        "probes": "file 'probed' is gone",
        "misses": "file 'absent' is new",
        "lists": "folder 'd' gained 'new'",
        "mode": "file 'mode' changed",
        "link": "file 'link' changed",
        "kinds": "folder 'v2' gained folder 'e' and lost 'e'",
        "beyond": "file 'cur' changed; file 'cur/sub' changed",
    }
    assert len(project.run().started) == len(scripts) - 1
    assert not project.run().started


@observed
def test_its_own_files_and_bookkeeping_rerun_nothing(project):
    shell(
        project,
        "mkdir -p .git src/__pycache__ home/.cache;"
        "touch .git/x src/__pycache__/a.pyc home/.cache/x log other.log",
    )
    script = "ls -R . >/dev/null; cat .git/x src/*/* ~/.cache/x log other.log > scratch;"
    script += "cp scratch out; echo >> runs"
    project.tasks({"t": task(script, inputs=["!other.log"])}, ignore=["log", "home"])
    home = {"HOME": str(project / "home")}
    project.run(env=home)
    shell(
        project,
        "for f in .git/x src/*/* src/__pycache__/b.pyc home/.cache/x log other.log runs;"
        "do echo >> $f; done; rm scratch",
    )
    assert not project.run(env=home).started
    project.tasks({"t": task(script, inputs=["!other.log"])}, ignore=["home"])
    assert "'log' is no longer ignored" in why(project, "t", env=home)["t"]


@observed
def test_folders_that_only_the_terminal_knows_of_do_not_count(project, tmp_path_factory):
    before, temporary = tmp_path_factory.mktemp("before"), tmp_path_factory.mktemp("temporary")
    project.tasks({"t": task("test -d $TMPDIR; touch out")})
    project.run(env={"OLDPWD": str(before), "TMPDIR": str(temporary)})
    before.rmdir()
    temporary.rmdir()
    assert not project.run().started


@observed
def test_a_persons_file_counts_in_an_output_folder_that_the_task_lists(project):
    script = "mkdir -p docs/tmp; echo a > docs/a.md; ls docs/tmp; cat docs/*.md > docs/all; rmdir docs/tmp"
    project.tasks({"t": task(script, outputs=["docs"])})
    project.run()
    shutil.rmtree(project / "docs")
    assert not project.run().started and not project.run().started
    project.write("docs/b.md", "b\n")
    assert project.run().started == ["t"] and project.read("docs/all") == "a\nb\n"
    assert not project.run().started


@observed
def test_outputs_of_other_tasks_count_in_a_listing_only_if_it_waits_for_them(project):
    project.write("n", "1")
    project.tasks(
        {
            "maker": {"run": "mkdir made; touch made/$(cat n)", "inputs": [], "outputs": ["made"]},
            "other": {"run": "touch deep/er/x top", "inputs": [], "outputs": ["deep/er/x", "top"]},
            "apart": {"run": "find . -name '*.c' -size +1", "inputs": []},
            "after": task("ls made > out", needs=["maker"]),
        }
    )
    assert project.run("apart").code == 0
    assert sorted(project.run().started) == ["after", "maker", "other"]
    assert not project.run("apart").started
    project.write("n", "2")
    assert not why(project, "apart", "after").keys() - {"after"}
    assert project.run("after", "other").started == ["maker", "after"] and project.read("out") == "2\n"
    project.write("deep/er/new.c", "")
    assert project.run("apart").started == ["apart"]


@observed
def test_a_file_beside_a_script_counts_if_it_could_be_imported_or_globbed(project):
    project.write("a.csv", "a")
    project.write("LICENSE", "")
    project.write(
        "main.py",
        "import glob, colorsys\ntry: import local_settings\nexcept ImportError: pass\n"
        "open('LICENSE')\n"
        "open('out', 'w').write(''.join(open(name).read() for name in sorted(glob.glob('*.csv'))))\n",
    )
    project.tasks({"t": task(f"{PYTHON} main.py")})
    project.run()
    shell(project, "touch notes.md other.py")
    assert not project.run().started
    for name in ("b.csv", "NOTICE", "local_settings.py", "colorsys.py"):
        project.write(name, "")
        assert why(project, "t") == {"t": f"folder '.' gained '{name}'"}
        project.run()


@observed
@pytest.mark.parametrize("edit", ["echo 2 > data", "rm data", "touch d/new"])
def test_a_change_while_it_ran_is_not_taken_for_seen(project, edit):
    shell(project, "echo 1 > data; mkdir d")
    script = f"(cat data; ls d) > out || true; echo > {project.root}-read; {project.until('flags/go')}"
    project.tasks({"t": task(script)}, ignore=["flags"])
    process = project.start()
    assert project.soon(lambda: os.path.exists(f"{project.root}-read"))
    shell(project, f"{edit}; mkdir flags; touch flags/go")
    assert process.wait() == 0
    assert project.run().started == ["t"]
    assert not project.run().started


@observed
def test_a_result_follows_the_project_and_its_neighbours_to_another_checkout(project):
    shell(project, "mkdir -p a/p a/lib home; echo 1 > a/lib/x; echo 1 > home/.rc")
    project.tasks({"t": task("cat ../lib/x ~/.rc > out")})
    shutil.move(project / "longpole.yaml", project / "a/p")
    shell(project, "cp -r a b; cp -r home house")

    def runs(checkout, home):
        env = {"LONGPOLE_DIR": str(project / "state"), "HOME": str(project / home)}
        return "task_started" in project.cli("run", "--json", cwd=f"{checkout}/p", env=env).stdout

    assert runs("a", "home") and not runs("b", "home") and not runs("b", "house")
    project.write("b/lib/x", "2\n")
    assert runs("b", "home") and project.read("b/p/out") == "2\n1\n"


@pytest.mark.parametrize("observe", [True, False])
def test_git_counts_by_its_refs_and_only_for_commands_that_run_it(project, observe):
    git = "git -c user.name=a -c user.email=a@example.org"
    shell(project, f"git init -q; {git} commit --allow-empty -m one")
    tasks = {
        "stamp": task("git rev-parse HEAD > out"),
        "search": {"run": "grep -rl --exclude=out nothing . || true", "inputs": []},
    }
    project.tasks(tasks, observe=observe)
    project.run()
    shell(project, "git gc; git status")
    assert not project.run().started
    shell(project, f"{git} commit --allow-empty -m two")
    assert project.run().started == ["stamp"]


def test_without_observation_what_is_named_counts(project):
    files = {
        "run.sh": f'. "$(dirname "$0")/lib.sh"; {PYTHON} tools/main.py\n',
        "lib.sh": "",
        "tools/main.py": "from pkg import a\nopen('settings.json')\n",
        "tools/pkg/__init__.py": "",
        "tools/pkg/a.py": "from . import b\n",
        "tools/pkg/b.py": "",
        "settings.json": "",
        "data/1.csv": "",
        "bin/tool": "#!/bin/sh\n",
    }
    for name, text in {**files, "tools/unused.py": ""}.items():
        project.write(name, text)
    (project / "bin/tool").chmod(0o755)
    project.tasks({"t": task("sh run.sh; tool; cat data/*.csv > out; echo >> runs")}, observe=False)
    env = {"PATH": f"{project / 'bin'}:{os.environ['PATH']}"}
    assert project.run(env=env).code == 0
    shell(project, "echo >> tools/unused.py; echo >> runs")
    assert not project.run(env=env).started
    shell(project, f"for f in {' '.join(files)}; do echo >> $f; done; touch data/2.csv")
    reasons = why(project, "t", env=env)["t"]
    assert [name for name in [*files, "2.csv"] if name not in reasons] == []


@observed
def test_a_command_that_cannot_be_observed_is_remembered(project):
    project.write("app.c", "#include <sys/ptrace.h>\nint main(void) { ptrace(PTRACE_PEEKDATA, -1, 0, 0); }\n")
    shell(project, "cc app.c -o app")
    project.tasks({"t": {"run": "echo x >> log; ./app", "inputs": []}})
    first = project.run()
    assert first.code == 1 and "needs ptrace" in first.of("task_failed")[0]["error"]
    assert project.run().states == {"t": "succeeded"} and project.read("log") == "x\nx\n"
    assert "not observed" in project.cli("why", "t").stdout


@observed
def test_a_file_that_it_created_for_want_of_one_counts_once_someone_edits_it(project):
    scripts = {
        "tests": "test -e a || cp example a; cat a",
        "spares": "cp -n example b; cat b",
        "opens": "cat <> c",
        "copies": "cp example d; cat d",
        "redirects": "cat example > e; cat e",
        "lists": "mkdir -p work; cp example work/x; cat work/*",
    }
    project.write("example", "1")
    project.tasks({name: {"run": script, "inputs": []} for name, script in scripts.items()})
    project.run()
    shell(project, "touch a b c d e")
    assert why(project, *scripts) == {}
    shell(project, "for name in a b c d e work/y; do echo edited > $name; done")
    assert why(project, *scripts) == {
        "tests": "file 'a' changed",
        "spares": "file 'b' changed",
        "opens": "file 'c' changed",
        "lists": "folder 'work' gained 'y'",
    }
    shell(project, "rm -r a b c d e work")
    assert why(project, *scripts) == {}


@observed
def test_scratch_that_a_later_attempt_rewrote_does_not_spoil_an_earlier_result(project):
    project.tasks({"t": task("test -e scratch || true; cat in > scratch; cp scratch out")})
    for text, started in (("1", ["t"]), ("2", ["t"]), ("1", [])):
        project.write("in", text)
        assert (project.run().started, project.read("out")) == (started, text)


@observed
def test_a_program_counts_although_the_task_made_it_executable(project):
    project.tasks({"t": {"run": "chmod +x tool; ./tool", "inputs": []}})
    shutil.copyfile(shutil.which("true"), project / "tool")
    assert [project.run().started for _ in range(2)] == [["t"], []]
    shutil.copyfile(shutil.which("false"), project / "tool")
    assert project.run().states == {"t": "failed"}
