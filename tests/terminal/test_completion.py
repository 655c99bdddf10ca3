"""Completion, asked for as bash asks."""

import os
import subprocess
import sys

import pytest

PRESS_TAB = """
eval "$(longpole completion bash)"
COMP_LINE=$1 COMP_POINT=${#1} COMP_TYPE=9
$(complete -p longpole | grep -o '_python_argcomplete[^ ]*') longpole
printf '%s\n' "${COMPREPLY[@]}"
"""


def offered(project, line):
    path = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    done = subprocess.run(
        ["bash", "-c", PRESS_TAB, "bash", line],
        cwd=project.root,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.stderr == ""
    return set(done.stdout.split())


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("longpole r", {"run", "report"}),
        ("longpole run ", {"test", "tidy", "target="}),
        ("longpole run --fa", {"--fail-fast"}),
        ("longpole plan --policy c", {"critical-path", "count"}),
        ("longpole logs t", {"test", "tidy"}),
        ("longpole run -f oth", {"other.yaml"}),
        ("longpole why -f other.yaml e", {"elsewhere"}),
        ("longpole run -f missing.yaml t", set()),
    ],
)
def test_it_knows_commands_options_and_tasks(project, line, expected):
    project.tasks({"test": {"run": "true"}, "tidy": {"run": "true"}}, params={"target": "x"})
    project.write("other.yaml", "tasks: {elsewhere: {}}")
    assert offered(project, line) == expected
    assert not (project / ".longpole").exists()


def test_in_a_package_it_follows_the_way_that_was_typed(project):
    project.yaml("include: [p/*]\ntasks: {setup: {}}")
    for name in "ab":
        project.write(f"p/{name}/longpole.yaml", "tasks: {build: {}}")
    assert offered(project, "longpole why -f p/a/longpole.yaml ../b") == {"../b:build"}


def test_it_does_not_run_a_python_pipeline(project):
    project.write("flow.py", "open('ran', 'w')")
    assert offered(project, "longpole run -f flow.py x") == set() and not (project / "ran").exists()


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_other_shells_get_a_script(project, shell):
    done = project.cli("completion", shell)
    assert done.returncode == 0 and "longpole" in done.stdout
