"""`longpole mcp`, through the SDK's own client and over real pipes."""

import subprocess
import sys

import anyio
import pytest
from mcp import Client, StdioServerParameters

from longpole.mcp.bounds import MOST_CHARACTERS

READ_ONLY = {"plan", "check", "why", "last_run", "logs"}
pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


def connect(project, *words):
    return Client(
        StdioServerParameters(
            command=sys.executable, args=["-m", "longpole", "mcp", *words], cwd=project.root
        )
    )


async def ask(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    assert len(result.content[0].text) < 1.1 * MOST_CHARACTERS
    return result.structured_content


async def refusal(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error
    return result.content[0].text


async def test_by_default_it_only_looks_and_arguments_stay_text(project):
    project.tasks({"a": {"run": "touch ran", "cost": 2}, "b": {"run": "true", "needs": "a", "cost": 3}})
    project.write("json.py", "raise SystemExit('a file in the project was imported')")
    project.write("other.yaml", "tasks: {secret: {run: 'true'}}")
    command = StdioServerParameters(
        command=sys.executable, args=["-P", "-m", "longpole", "mcp"], cwd=project.root
    )
    async with Client(command) as client:
        assert {tool.name for tool in (await client.list_tools()).tools} == READ_ONLY
        plan = await ask(client, "plan", jobs=2)
        assert (plan["critical_path"], plan["makespan"], plan["jobs"]) == (["a", "b"], 5, 2)
        assert (await ask(client, "why", task="a"))["tasks"][0]["will_run"] is True
        assert (await ask(client, "last_run"))["status"] is None
        for target in ("--html=page.html", "-fother.yaml", "--", "name=value", "a\0"):
            await refusal(client, "plan", targets=[target])
        await refusal(client, "plan", params={"--file": "other.yaml"})
        assert "no task" in await refusal(client, "logs", task="../../other.yaml")
        await refusal(client, "run")
        project.yaml("tasks: {a: {needs: [nope]}}")
        checked = await ask(client, "check")
        assert not checked["ok"] and "longpole.yaml:1" in checked["message"]
    assert {path.name for path in project.root.iterdir()} == {"longpole.yaml", "other.yaml", "json.py"}


async def test_it_runs_when_allowed_and_every_answer_is_bounded(project):
    groups = {f"group-{number}-{'x' * 50}": {} for number in range(1000)}
    tasks = {"bad": {"run": 'seq 200000; echo "$note"; exit 3'}, **groups}
    project.tasks(tasks, params={"note": ""})
    async with connect(project, "--allow-run") as client:
        ran = await ask(client, "run", params={"note": "$(touch owned) --force"})
        assert (ran["status"], ran["exit_code"]) == ("failed", 1) and "$(touch owned) --force" in ran[
            "report"
        ]
        last = await ask(client, "last_run")
        assert last["tasks"][0]["task"] == "bad" and last["counts"] == {"failed": 1, "succeeded": 1000}
        assert last["omitted"]["tasks"] + len(last["tasks"]) == 1001
        assert (await ask(client, "logs", task="bad", lines=2))["result"] == "200000\n$(touch owned) --force"
        await ask(client, "logs", task="bad", lines=10**9)
        assert (await ask(client, "plan"))["omitted"]["waves"] > 900
        assert "did you mean 'bad'" in await refusal(client, "run", targets=["bda"])
    assert not (project / "owned").exists()


async def test_a_pipeline_that_prints_and_a_cancelled_run_leave_the_server_sound(project):
    project.write(
        "flow.py",
        "import os, longpole\n"
        "print('loading'); os.write(1, b'raw, and with no newline')\n"
        "def pipeline(): return longpole.shell('echo $$ > pid; sleep 60', name='slow')\n",
    )
    async with connect(project, "--allow-run", "-f", "flow.py") as client:
        assert (await ask(client, "plan"))["critical_path"] == ["slow"]
        async with anyio.create_task_group() as group:
            group.start_soon(client.call_tool, "run", {})
            pid = await anyio.to_thread.run_sync(project.wait_for, "pid")
            group.cancel_scope.cancel()
        assert await anyio.to_thread.run_sync(project.soon, lambda: not project.alive(pid))
        assert (await ask(client, "check"))["ok"]


def test_a_missing_extra_gives_the_line_that_installs_it(project):
    hidden = "import sys; sys.modules['mcp'] = None; from longpole.cli import main; sys.exit(main(['mcp']))"
    done = subprocess.run([sys.executable, "-c", hidden], cwd=project.root, capture_output=True, text=True)
    assert done.returncode == 2 and 'pip install ".[mcp]"' in done.stderr


async def test_an_unknown_argument_is_refused_and_nothing_runs(project):
    project.tasks({"deploy": {"run": "touch ran"}, "lint": {"run": "true"}})
    async with connect(project, "--allow-run") as client:
        assert "no argument 'target'; did you mean 'targets'?" in await refusal(client, "run", target="lint")
        assert "it takes none" in await refusal(client, "last_run", task="lint")
        tools = (await client.list_tools()).tools
        assert {tool.input_schema["additionalProperties"] for tool in tools} == {False}
    assert not (project.root / "ran").exists()


async def test_in_a_package_names_are_those_of_the_command_line(project):
    project.yaml("include: [packages/*]")
    project.write("packages/a/longpole.yaml", "tasks: {build: echo from a}")
    project.write("packages/b/longpole.yaml", "tasks: {build: {needs: ../a:build, run: echo from b}}")
    async with connect(project, "--allow-run", "-f", "packages/b/longpole.yaml") as client:
        assert (await ask(client, "run", targets=["build"]))["status"] == "succeeded"
        assert (await ask(client, "logs", task="build"))["result"] == "from b"
        both = (await ask(client, "logs", task="../*:build"))["result"]
        assert "from a" in both and "from b" in both
