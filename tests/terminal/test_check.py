"""`check` with no target covers the whole file, and reports the conflicts that some one run would meet."""

from argparse import Namespace

import pytest

from longpole.cli.check import check
from longpole.project.project import Project

FORMAT = {"run": "true", "writes": "src"}
LINT = {"run": "true", "inputs": "src"}


def checked(project, tasks, *words, default="build", **top_level):
    project.write("src/a.c", "")
    project.tasks({"build": {"run": "true"}, **tasks}, default=default, **top_level)
    process = project.cli("check", *words)
    return process.returncode, process.stdout + process.stderr


def test_a_mistake_outside_the_default_is_found(project):
    tasks = {
        "pick": {"run": "echo a", "branches": ["a", "b"]},
        "on-a": {"run": "true", "when": "pick.a"},
        "both": {"run": "true", "needs": ["build", "on-a"]},
    }
    code, said = checked(project, tasks)
    assert code == 2 and "task 'both' needs 'on-a'" in said
    assert checked(project, tasks, "build") == (0, "longpole.yaml: 1 task, no problems\n")


def test_a_default_that_names_nothing_is_found(project):
    code, said = checked(project, {}, default="biuld")
    assert code == 2 and "biuld" in said


def test_tasks_that_no_target_takes_together_conflict_only_under_all(project):
    tasks = {"format": FORMAT, "lint": LINT}
    assert checked(project, tasks) == (0, "longpole.yaml: 3 tasks, no problems\n")
    assert checked(project, tasks, "--all")[0] == 2
    assert checked(project, tasks, "format", "lint")[0] == 2


@pytest.mark.parametrize(
    ("tasks", "default", "command"),
    [
        ({}, ["format", "lint"], "longpole run"),
        ({"ci": {"needs": ["format", "lint"]}, "top": {"needs": "ci"}}, "build", "longpole run ci"),
        ({"format": FORMAT | {"foreach": {"part": ["a", "b"]}}}, "build", "longpole run format"),
        (
            {"deploy": {"run": "true"}, "alert": {"when": "deploy.failed", "needs": ["format", "lint"]}},
            "build",
            "longpole run deploy",
        ),
        (
            {
                "between": {"run": "true", "after": "format"},
                "lint": LINT | {"after": "between"},
                "ci": {"needs": ["format", "lint"]},
                "top": {"needs": ["ci", "between"]},
            },
            "top",
            "longpole run ci",
        ),
    ],
    ids=["default", "group", "family", "handler", "ordered only by a task that is left out"],
)
def test_a_conflict_is_reported_once_with_a_run_that_meets_it(project, tasks, default, command):
    code, said = checked(project, {"format": FORMAT, "lint": LINT} | tasks, default=default)
    assert code == 2 and said.count("conflict:") == 1 and f"`{command}` takes both" in said
    assert "conflict:" in project.cli(*command.split()[1:], "-j2").stderr


def test_phases_and_after_settle_a_conflict(project):
    both = {"ci": {"needs": ["format", "lint"]}}
    assert checked(project, {"format": FORMAT, "lint": LINT | {"after": "format"}} | both)[0] == 0
    phased = {"format": FORMAT | {"phase": "a"}, "lint": LINT | {"phase": "b"}}
    assert checked(project, phased | both, phases={"a": [], "b": ["a"]})[0] == 0


def test_pairs_that_a_branch_or_an_edge_keeps_apart_cost_no_compile_each(project, monkeypatch):
    tasks = {}
    for n in range(5):
        tasks[f"pick{n}"] = {"run": "x", "branches": ["a", "b"]}
        tasks |= {f"{arm}{n}": {"run": "x", "when": f"pick{n}.{arm}", "outputs": f"out{n}"} for arm in "ab"}
        tasks[f"fix{n}"] = {"run": "x", "writes": f"src{n}"}
        tasks[f"lint{n}"] = {"run": "x", "inputs": f"src{n}", "after": f"fix{n}"}
        tasks[f"join{n}"] = {"needs": [f"a{n}", f"b{n}"]}
        tasks[f"tidy{n}"] = {"needs": [f"fix{n}", f"lint{n}"]}
    project.tasks(tasks, default=[])
    requests, study = [], Project.program_to_study
    monkeypatch.setattr(Project, "program_to_study", lambda *args: requests.append(args[1]) or study(*args))
    assert check(Namespace(file=str(project / "longpole.yaml"), words=[], args=[])) == 0
    assert len(requests) == 1
