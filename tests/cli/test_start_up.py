"""A small run spends most of its time on imports, so it must load only the features that it uses."""

import re
from fnmatch import fnmatchcase

import pytest

NEVER = """
    asyncio concurrent ctypes dataclasses inspect json logging pathlib pickle rich shutil tempfile termios
    traceback yaml longpole.api longpole.cache.calls longpole.cache.outputs.attempt longpole.cache.outputs.restore
    longpole.cache.predict longpole.cache.resume longpole.core.growth longpole.executors.cluster
    longpole.executors.command.observation longpole.executors.python.thread longpole.frontends.python
    longpole.planning.simulation longpole.store.carried longpole.store.migration longpole.*.remote
""".split()  # noqa: SIM905


@pytest.mark.parametrize(
    ("task", "unused"),
    [
        pytest.param({"run": "touch out"}, ["longpole.cache.observed.dependencies"], id="a plain command"),
        pytest.param(
            {"run": "touch out", "inputs": [], "outputs": ["out"]},
            ["subprocess", "longpole.executors.command", "longpole.planning.choice"],
            id="nothing to do",
        ),
    ],
)
def test_a_run_imports_no_feature_that_it_does_not_use(project, task, unused):
    project.tasks({"a": task})
    project.cli("run")
    done = project.cli("run", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = re.findall(r"\| +(\S+)$", done.stderr, re.MULTILINE)
    ours = imported[imported.index("site") + 1 :]
    assert done.returncode == 0 and "longpole.engine.engine" in ours
    assert [
        name for name in ours if any(fnmatchcase(f"{name}.", f"{each}.*") for each in NEVER + unused)
    ] == []


def test_a_python_run_without_a_store_imports_nothing_that_a_store_needs(project):
    done = project.script(
        """
        import sys
        from longpole import run, task
        @task
        def one():
            return 1
        run(one())
        print(*sys.modules)
        """
    )
    imported = set(done.stdout.split())
    assert "longpole.engine.engine" in imported
    assert not imported & {"msgpack", "sqlite3", "subprocess", "longpole.files.tree", "longpole.store"}
