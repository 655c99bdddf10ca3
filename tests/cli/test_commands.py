"""The subcommands, their arguments and their exit statuses."""

import json
import subprocess
import sys

import pytest

from longpole.cli.parser import SUBCOMMANDS

PIPELINE = """
    params: {name: world}
    tasks:
      greet: {run: 'echo "hello $name" | tee out', inputs: [], outputs: [out], description: Says hello}
      test: {needs: greet, foreach: {n: [1, 2]}, run: 'echo "suite $n" "$@"'}
"""


def files(project):
    return {path: path.stat().st_mtime_ns for path in project.root.rglob("*")}


def test_init_writes_a_pipeline_that_plans_and_runs_and_never_overwrites(project):
    assert [project.cli(command).returncode for command in ("init", "check", "plan")] == [0, 0, 0]
    assert "hello, world" in project.cli("run").stdout
    project.write("longpole.yaml", "mine")
    assert project.cli("init").returncode == 2 and project.read("longpole.yaml") == "mine"


@pytest.mark.parametrize("command", SUBCOMMANDS)
def test_help_has_examples(project, command):
    assert f"examples:\n  longpole {command}" in project.cli(command, "--help").stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "usage: longpole"),
        ("rnu", "did you mean 'run'"),
        ("greet", "longpole run greet"),
        ("run --fail-fats", "did you mean '--fail-fast'"),
        ("run -j 0", "1 or more"),
        ("run --policy critcal-path", "did you mean 'critical-path'"),
        ("run gret", "did you mean 'greet'"),
        ("run nmae=x", "did you mean 'name'"),
        ("run name=a name=b", "given twice"),
        ("run greet --all", "--all takes every task"),
        ("run --first nothing", "unknown task 'nothing'"),
        ("run -f longpole.yam", "no such file; did you mean 'longpole.yaml'"),
        ("run -f .", "is a folder"),
        ("run --resume --force", "choose one"),
        ("plan --what-if greet", "TASK=DURATION"),
        ("plan --what-if greet=-1", "not a duration"),
        ("plan --what-if gret=1", "gret"),
        ("plan --html nowhere/plan.html", "cannot be written"),
        ("logs gret", "did you mean 'greet'"),
        ("history import", "name the file"),
        ("cache prune --max-size lots", "not a size"),
    ],
)
def test_bad_usage_exits_2_with_the_cause_and_runs_nothing(project, line, message):
    project.yaml(PIPELINE)
    done = project.cli(*line.split())
    assert (done.returncode, done.stdout) == (2, "") and message in done.stderr, done.stderr
    assert not (project / "out").exists()


def test_the_file_is_found_upward_and_flags_may_come_between_targets(project):
    project.yaml(PIPELINE)
    project.write("deep/er/file", "")
    done = project.cli("run", "greet", "-j2", "test@2", "name=you", "--", "-x", cwd="deep/er")
    assert "suite 2 -x" in done.stdout and "suite 1" not in done.stdout
    assert project.read("out") == "hello you\n"


def test_an_edited_file_is_read_again(project):
    for word in ("one", "two"):
        project.tasks({"t": {"run": f"echo {word}"}})
        assert word in project.cli("run").stdout


def test_looking_changes_nothing_before_or_after_a_run(project):
    project.yaml(PIPELINE)
    looks = ["plan", "check", "list", "why greet", "graph", "run --dry-run", "history", "cache", "logs greet"]
    for _ in range(2):
        before = files(project)
        assert [project.cli(*line.split()).returncode for line in looks] == [0] * len(looks)
        project.cli("report")
        assert files(project) == before
        project.run()


def test_list_logs_why_and_report(project):
    project.yaml(PIPELINE)
    assert project.cli("list").stdout == "greet  Says hello\ntest\n"
    assert "no run" in project.cli("report").stderr
    project.run()
    assert project.cli("logs", "greet").stdout == "hello world\n"
    assert project.cli("logs", "test").stdout == "==> test@1 <==\nsuite 1\n==> test@2 <==\nsuite 2\n"
    assert "greet will not run" in project.cli("why", "greet").stdout
    assert "name" in project.cli("why", "greet", "name=you").stdout
    verdicts = map(json.loads, project.cli("run", "--dry-run", "--json").stdout.splitlines())
    assert {v["task"]: v["will_run"] for v in verdicts} == {"greet": False, "test@1": True, "test@2": True}
    assert "test@2" in project.cli("report").stdout
    assert "from 1 result" in project.cli("cache", "prune", "--max-size", "0").stdout


def test_resume_is_mentioned_and_keeps_its_own_request(project):
    project.tasks({"a": {"run": "true"}, "b": {"run": "test -e ok"}})
    assert "nothing to resume" in project.run("--resume").stderr
    project.run("b")
    assert "--resume" in project.run("b").stderr
    assert "longpole run b" in project.run("--resume", "a").stderr


def test_a_closed_pipe_stops_the_run_quietly(project):
    project.tasks({"t": {"run": "echo $$ > pid; exec yes"}})
    runner = project.start(stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    runner.stdout.readline()
    runner.stdout.close()
    assert runner.wait(20) == 141 and b"Traceback" not in runner.stderr.read()
    assert not project.alive(project.read("pid"))


def test_a_plain_run_loads_nothing_heavy(project):
    project.tasks({"t": {"run": "true", "inputs": []}, "u": {"run": "true"}})
    project.run()
    argv = [sys.executable, "-X", "importtime", "-m", "longpole", "run"]
    lines = subprocess.run(argv, cwd=project.root, capture_output=True, text=True).stderr.splitlines()
    loaded = {line.rpartition("|")[2].strip() for line in lines}
    assert "sqlite3" in loaded or "_sqlite3" in loaded
    assert not loaded & {
        "yaml",
        "rich",
        "asyncio",
        "dataclasses",
        "inspect",
        "logging",
        "jinja2",
        "cloudpickle",
    }
