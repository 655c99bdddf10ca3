"""Tasks declare only their edges and outputs. After any edit, a run gives what a clean one would."""

import os
import random
import shutil
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has observation")

FILES = [f"src/{folder}/{name}" for folder in "ab" for name in "xyz"]
VARIABLES = ["COLOUR", "SHAPE"]
# Each prints something that depends on {file}, its {folder}, or a {variable}.
USES = [
    "cat {file}",
    "test -e {file} && echo there",
    "test -x {file} && echo executable",
    "readlink {file}",
    "ls {folder}",
    "cat {folder}/*",
    "(cd {folder} && wc -c x)",
    "find src -name x | sort",
    "cat src/current/x",
    "ls src/current",
    'cat "$(cat {file} | tail -1)"',
    "t=$(mktemp) && cp {file} $t && cat $t; rm $t",
    "sh src/script",
    "tool",
    "echo ${variable}",
]


def random_pipeline(chance):
    tasks = {}
    for number in range(6):
        needs = chance.sample(sorted(tasks), min(len(tasks), chance.randrange(3)))
        # It may read the output of any task that it waits for, however far away.
        ancestors = set(needs).union(*(tasks[need][1] for need in needs))
        lines = [f"cat out/{name}" for name in sorted(ancestors) if chance.random() < 0.6]
        for use in chance.sample(USES, 3):
            file = chance.choice(FILES)
            lines.append(
                use.format(file=file, folder=os.path.dirname(file), variable=chance.choice(VARIABLES))
            )
        script = "set +e; {\n" + "\n".join(lines) + f"\n}} > out/t{number} 2>/dev/null; true"
        tasks[f"t{number}"] = script, ancestors, needs
    return {
        name: {"run": script, "needs": needs, "inputs": [], "outputs": [f"out/{name}"]}
        for name, (script, _, needs) in tasks.items()
    }


def edit(chance, project, monkeypatch):
    path = project / chance.choice(FILES)
    kind = chance.choice(
        ["write", "write", "remove", "mode", "link", "current", "script", "tool", "variable"]
    )
    if kind in ("write", "remove", "link"):
        path.unlink(missing_ok=True)
    if kind == "write":
        path.write_text(f"{chance.randrange(2)}\n{chance.choice(FILES)}\n")
    elif kind == "link":
        path.symlink_to(os.path.relpath(project / chance.choice(FILES), path.parent))
    elif kind == "mode" and path.exists():
        path.chmod(path.stat().st_mode ^ 0o111)
    elif kind == "current":
        (project / "src/current").unlink(missing_ok=True)
        (project / "src/current").symlink_to(chance.choice("ab"))
    elif kind == "script":
        project.write("src/script", f"echo ${chance.choice(VARIABLES)}; cat {chance.choice(FILES)}")
    elif kind == "tool":
        tool = f"bin{chance.randrange(2)}/tool"
        project.write(tool, f"#!/bin/sh\necho {chance.randrange(3)}")
        (project / tool).chmod(chance.choice([0o755, 0o755, 0o644]))
    elif kind == "variable":
        monkeypatch.setenv(name := chance.choice(VARIABLES), str(chance.randrange(2)))
        if chance.random() < 0.3:
            monkeypatch.delenv(name)


@pytest.mark.parametrize("seed", range(int(os.environ.get("LONGPOLE_TEST_SEEDS", 2))))
def test_incremental_equals_clean_and_a_second_run_starts_nothing(
    project, tmp_path_factory, monkeypatch, seed
):
    chance = random.Random(seed)
    tasks = random_pipeline(chance)
    project.tasks(tasks)
    monkeypatch.setenv("PATH", f"bin0:bin1:{os.environ['PATH']}")
    for name in FILES:
        project.write(name, f"{chance.choice(FILES)}\n")

    for _ in range(8):
        for _ in range(chance.randint(1, 4)):
            edit(chance, project, monkeypatch)
        assert project.run().code == 0
        assert not project.run().started
        clean = tmp_path_factory.mktemp("clean") / "project"
        shutil.copytree(project.root, clean, symlinks=True, ignore=shutil.ignore_patterns("out", ".longpole"))
        (clean / "out").mkdir()
        for name, task in tasks.items():
            subprocess.run(["bash", "-o", "pipefail", "-c", task["run"]], cwd=clean, stdin=subprocess.DEVNULL)
            assert project.read(f"out/{name}") == (clean / "out" / name).read_text(), task["run"]
