"""The `longpole` command, as a whole process, against make, ninja and doit."""

import asyncio
import json
import os
import pty
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import yaml
from measure import DOIT, LONGPOLE, call, heading, memory, row, seconds, side_by_side
from shapes import layered

import longpole

ARGV = {
    "longpole": [LONGPOLE, "run", "-j4", "--all"],
    "make": ["make", "-r", "-s", "-j4"],
    "ninja": ["ninja", "-j4"],
    "doit": [DOIT, "-n", "4", "-P", "thread", "-r", "zero"],
}
DODO = """\
def task_all():
    for name, task in {tasks!r}.items():
        files = {{"file_dep": task.get("inputs", []), "targets": task.get("outputs", [])}}
        yield {{"basename": name, "actions": [task["run"]], "task_dep": task.get("needs", []), **files}}
"""


@contextmanager
def scratch(tasks):
    with tempfile.TemporaryDirectory() as folder:
        write_pipeline(Path(folder), tasks)
        yield Path(folder)


def write_pipeline(folder, tasks):
    text = yaml.dump({"tasks": json.loads(json.dumps(tasks))}, Dumper=yaml.CSafeDumper, sort_keys=False)
    (folder / "longpole.yaml").write_text(text)


@contextmanager
def for_every_runner(tasks):
    """A folder for each runner, with the same tasks and their inputs. Gives the folder and the calls."""
    goals = {name: task.get("outputs", [name])[0] for name, task in tasks.items()}
    needs = {name: " ".join(task.get("inputs", []) + task.get("needs", [])) for name, task in tasks.items()}
    with tempfile.TemporaryDirectory() as top:
        root = Path(top)
        for runner in ARGV:
            for folder in ("in", "out"):
                (root / runner / folder).mkdir(parents=True)
            for task in tasks.values():
                for path in task.get("inputs", []):
                    (root / runner / path).write_text(path)
        write_pipeline(root / "longpole", tasks)
        rules = "".join(f"{goals[name]}: {needs[name]}\n\t{task['run']}\n" for name, task in tasks.items())
        (root / "make/Makefile").write_text(f"all: {' '.join(goals.values())}\n{rules}")
        builds = "".join(
            f"build {goals[name]}: run {needs[name]}\n  line = {task['run']}\n"
            for name, task in tasks.items()
        )
        (root / "ninja/build.ninja").write_text(f"rule run\n  command = $line\n{builds}")
        (root / "doit/dodo.py").write_text(DODO.format(tasks=tasks))
        yield root, {runner: call(*argv, cwd=root / runner) for runner, argv in ARGV.items()}


def touches(count):
    return {
        f"t{n}": {"run": f"touch out/{n}", "inputs": [f"in/{n}"], "outputs": [f"out/{n}"]}
        for n in range(count)
    }


def forget(folder):
    for path in [*folder.glob(".[dln]*"), *folder.glob("out/*")]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def settle(calls):
    """Builds, and lets the files grow old enough for their digests to be trusted."""
    for pause in (2.5, 0):
        for each in calls.values():
            each()
        time.sleep(pause)


def commands(_):
    heading("Commands at `-j4`, whole process")
    with for_every_runner({f"t{n}": {"run": f"touch out/{n}"} for n in range(2000)}) as (root, calls):
        took = side_by_side(calls, rounds=7)
        for peer, goal in (("ninja", 1.2), ("make", None), ("doit", 2)):
            row("2,000 trivial commands", took["longpole"], peer, took[peer], goal)
        del calls["make"], calls["doit"]
        took = side_by_side(calls, before=lambda runner: forget(root / runner))
        row("The same, first run", took["longpole"], "ninja", took["ninja"])
    with for_every_runner({"t": {"run": "touch out/t"}}) as (root, calls):
        took = side_by_side(calls, rounds=31)
        row("One task", took["longpole"], "doit", took["doit"], 2, unit="ms")
        took = side_by_side(calls, rounds=11, before=lambda runner: forget(root / runner))
        row("The same, first run", took["longpole"], "doit", took["doit"], unit="ms")
    with for_every_runner(touches(2000)) as (root, calls):
        time.sleep(2.5)
        took = side_by_side(calls, before=lambda runner: forget(root / runner))
        for peer, goal in (("doit", 2), ("ninja", None)):
            row("2,000 cacheable commands, cold", took["longpole"], peer, took[peer], goal)


def edit_an_input(root, runner):
    (root / runner / "in/1").write_text(os.urandom(4).hex())


def nothing_to_do(_):
    heading("Nothing to do, whole process")
    for count, goal, rounds in ((10, 2, 31), (10_000, 3, 7)):
        with for_every_runner(touches(count)) as (root, calls):
            del calls["make"]
            settle(calls)
            took = side_by_side(calls, rounds)
            del calls["doit"]
            edited = side_by_side(calls, 7, partial(edit_an_input, root))
        row(f"{count:,} tasks", took["longpole"], "doit", took["doit"], goal, unit="ms")
        for work, times, most in ((f"{count:,} tasks", took, 3), ("The same, one input edited", edited, 4)):
            row(
                work, times["longpole"], "ninja", times["ninja"], most * (count > 10), at_most=True, unit="ms"
            )
    walk = "import os\nfor d in os.scandir('in'):\n for f in os.scandir(d.path): f.stat()"
    with scratch({"t": {"run": "true", "inputs": ["in"]}}) as folder:
        for number in range(100_000):
            if number < 200:
                (folder / f"in/{number}").mkdir(parents=True)
            (folder / f"in/{number % 200}/{number}").write_text(str(number))
        calls = {
            "ours": call(LONGPOLE, "run", cwd=folder),
            "walk": call(sys.executable, "-c", walk, cwd=folder),
        }
        settle(calls)
        took = side_by_side(calls, rounds=7)
    row(
        "One task, 100,000 inputs",
        took["ours"],
        "`scandir` and `stat`",
        took["walk"],
        2,
        at_most=True,
        unit="ms",
    )


def shared_folder(_):
    heading("Nothing to do for n tasks that read one folder of 10n files")
    kinds = {
        "Declared": {"run": "true", "inputs": ["data"]},
        "Declared, with a file of its own": {"run": "true", "inputs": ["data", "data/$i"]},
        "Observed": {"run": "echo data/* > out/$i", "inputs": [], "outputs": ["out/$i"]},
    }
    for kind, task in kinds.items():
        took = {}
        for count in (30, 300):
            with scratch({"t": {"foreach": {"i": list(range(count))}, **task}}) as folder:
                (folder / "data").mkdir()
                for number in range(10 * count):
                    (folder / f"data/{number}").write_text(str(number))
                run = call(LONGPOLE, "run", cwd=folder)
                run()
                took[count] = seconds(run, rounds=5)
        row(f"{kind}, 300 tasks", took[300], "30 tasks", took[30], 8, at_most=True, unit="ms")


def on_terminal(argv, folder):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm-256color", "CI": "", "COLUMNS": "100", "LINES": "40"}
    with subprocess.Popen(
        argv, cwd=folder, stdin=theirs, stdout=theirs, stderr=theirs, env=environment
    ) as process:
        os.close(theirs)
        try:
            while os.read(ours, 65536):
                pass
        except OSError:  # How Linux reports the end of a terminal's output.
            pass
    os.close(ours)
    assert process.returncode == 0


def terminal(_):
    heading("On a terminal")
    with scratch({f"t{n}": {"run": f"touch {n}"} for n in range(2000)}) as folder:
        calls = {
            "live": partial(on_terminal, ARGV["longpole"], folder),
            "piped": call(*ARGV["longpole"], cwd=folder),
        }
        took = side_by_side(calls, rounds=9)
    row("2,000 trivial commands, live view", took["live"], "piped", took["piped"], 1.1, at_most=True)
    with for_every_runner(touches(10)) as (root, _):
        calls = {runner: partial(on_terminal, ARGV[runner], root / runner) for runner in ("longpole", "doit")}
        settle(calls)
        took = side_by_side(calls, rounds=21)
    row("Nothing to do, 10 tasks", took["longpole"], "doit", took["doit"], 1, unit="ms")


def recorded_sleeps(path, length):
    """A recorded workflow as `sleep` commands, scaled so that four jobs need at least `length` seconds."""
    workflow = json.loads(path.read_text())["workflow"]
    costs = {task["id"]: task["runtimeInSeconds"] for task in workflow["execution"]["tasks"]}
    needs = {task["id"]: task["parents"] for task in workflow["specification"]["tasks"]}
    factor = length / longpole.plan(longpole.Graph(needs, costs), jobs=4).lower_bound
    names = {name: f"t{number}" for number, name in enumerate(needs)}
    return {
        names[name]: {"run": f"sleep {costs[name] * factor:.4f}", "needs": [names[need] for need in parents]}
        for name, parents in needs.items()
    }


def replays(data):
    heading("Recorded workflows as `sleep` commands, second run, 4 jobs: the smallest instance of each")
    smallest = {}
    for path in sorted(
        (data / "wfinstances").glob("*.json"), key=lambda path: (path.stat().st_size, path.name)
    ):
        smallest.setdefault(path.name.split("-")[0], path)
    results, errors = [], []
    for name, path in sorted(smallest.items()):
        with for_every_runner(recorded_sleeps(path, 3)) as (root, calls):
            del calls["doit"]
            calls["longpole"]()
            plan = subprocess.check_output(
                [LONGPOLE, "plan", "-j4", "--all", "--json"], cwd=root / "longpole"
            )
            results.append(took := side_by_side(calls, rounds=1))
        errors.append(json.loads(plan)["wall_time"] / took["longpole"] - 1)
        best = min(("make", "ninja"), key=took.get)
        row(f"{name} (predicted {errors[-1]:+.1%})", took["longpole"], best, took[best], 1)
    means = {runner: geometric_mean(took[runner] for took in results) for runner in results[0]}
    for peer in ("make", "ninja"):
        row(
            f"Geometric mean (worst prediction {max(errors, key=abs):+.1%})",
            means["longpole"],
            peer,
            means[peer],
            1,
        )


def peak_memory(argv, folder):
    peak = 0
    with subprocess.Popen(argv, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            try:
                peak = memory(pid=process.pid)
            except (OSError, StopIteration):  # It has just ended.
                break
            time.sleep(0.005)
    assert process.returncode == 0
    return peak


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def load(_):
    heading("Load")
    for work, command, keys in [
        ("1 GB of output, peak memory", "sh -c 'yes a line of some forty characters or so | head -c {}'", {}),
        ("A 2 GB output, peak memory", "truncate -s $(({} * 2)) big", {"inputs": [], "outputs": ["big"]}),
    ]:
        peaks = []
        for size in (10**8, 10**9):
            with scratch({"t": {"run": command.format(size), **keys}}) as folder:
                before = bytes_read()
                peaks.append(peak_memory([LONGPOLE, "run"], folder))
                if keys and size == 10**9:
                    settle({"": call(LONGPOLE, "run", cwd=folder)})
                    row(
                        "The same, read in three runs",
                        bytes_read() - before,
                        "its size",
                        2 * size,
                        at_most=True,
                        unit="MiB",
                    )
        row(work, peaks[1], "at a tenth", peaks[0], 1.2, at_most=True, unit="MiB")
    with scratch({f"t{n}": {"run": "sleep 3"} for n in range(1000)}) as folder:
        limited = call("sh", "-c", f'ulimit -n 1024 && exec "{LONGPOLE}" run --all -j 1000', cwd=folder)
        row("1,000 of `sleep 3` at once, with 1,024 open files", seconds(limited, rounds=1))


def instances(count):
    each = {"foreach": {"n": list(map(str, range(count // 2)))}, "run": "true"}
    return {
        "first": {**each, "inputs": ["longpole.yaml"], "outputs": ["a/$n"]},
        "second": {**each, "inputs": ["a/$n"], "outputs": ["b/$n"]},
    }


def fan_out(count):
    """The instances are groups, so that starting processes does not hide the cost of adding them."""
    return {"list": {"run": f"seq {count}"}, "each": {"foreach": {"n": {"from": "list"}}}}


def history_load(runs):
    from longpole.store.state import Store

    graph = longpole.Graph({f"t{number}": [] for number in range(2000)})
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(runs):
            longpole.run_graph(graph, str, store=folder)

        def load_it():
            with Store(folder, Path(sys.argv[0]).name, read_only=True) as store:
                assert len(store.history.timings()) == 2000

        return seconds(load_it, rounds=21)


def compiling(_):
    heading("Large pipelines")
    for work, make, words, size, per, goal in [
        ("`check`, 20,000 instances with inputs and outputs", instances, ["check"], 20_000, False, 10),
        ("Fan-out to 100,000 during a run, time a task", fan_out, ["run"], 100_000, True, 2),
    ]:
        took = []
        for count in (size // 10, size):
            with scratch(make(count)) as folder:
                took.append(seconds(call(LONGPOLE, *words, cwd=folder)) / (count if per else 1))
        row(work, took[1], "at a tenth", took[0], goal, at_most=True, unit="µs" if per else "s")
    once, often = history_load(1), history_load(30)
    row("History of 2,000 tasks after 30 runs", often, "after one", once, 3, at_most=True, unit="ms")


async def mcp_seconds(folder):
    from mcp import Client, StdioServerParameters

    async with Client(StdioServerParameters(command=LONGPOLE, args=["mcp"], cwd=folder)) as client:
        took = {}
        for tool in ("plan", "check", "last_run") * 3:
            start = time.perf_counter()
            assert not (await client.call_tool(tool, {})).is_error
            took.setdefault(f"MCP `{tool}`", []).append(time.perf_counter() - start)
    return {tool: median(times) for tool, times in took.items()}


def looking(_):
    heading("Looking at a layered pipeline of 5,000 tasks that has run, whole process")
    took = []
    for size in (50, 5000):
        with scratch(
            {name: {"run": "true", "needs": needs, "inputs": []} for name, needs in layered(size).items()}
        ) as folder:
            call(*ARGV["longpole"], cwd=folder)()
            lines = ["check", "list", "plan", "plan --html page", "why t49", "run --all --dry-run", "graph"]
            lines += ["report", "report --html page", "report --trace page", "history"]
            times = {f"`{line}`": seconds(call(LONGPOLE, *line.split(), cwd=folder)) for line in lines}
            took.append(times | asyncio.run(mcp_seconds(folder)))
    for work, large in took[1].items():
        row(work, large, "with 50 tasks", took[0][work], at_most=True, unit="ms")


BENCHMARKS = [commands, nothing_to_do, shared_folder, terminal, replays, compiling, load, looking]
