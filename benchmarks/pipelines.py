"""How the time to read and compile a pipeline file grows with what is in it."""

import json
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from measure import LONGPOLE, heading, row, side_by_side


def write(path, **keys):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(keys, indent=1))


def packages(root, count):
    write(root / "longpole.yaml", include=["packages/*"], tasks={"test": {"needs": "packages/*:test"}})
    for at in range(count):
        needs = [f"../p{other}:build" for other in {at // 2, at // 3} - {at}]
        tasks = {
            "build": {"run": "make", "needs": needs, "inputs": ["src/**/*.ts"], "outputs": ["dist"]},
            "test": {"run": "make test", "inputs": ["dist", "src"]},
            "lint": {"run": "make lint", "inputs": ["src"], "after": "format"},
            "format": {"run": "make format", "writes": ["src/*.css"]},
            "tidy": {"needs": ["format", "lint"]},
        }
        write(root / f"packages/p{at}/longpole.yaml", tasks=tasks)
        write(root / f"packages/p{at}/src/index.ts")


def deciders(root, count):
    tasks = {}
    for at in range(count):
        before = [f"left{at - 1}", f"right{at - 1}"] if at else []
        tasks[f"pick{at}"] = {"run": "echo left", "branches": ["left", "right"], "needs": before}
        for arm in ("left", "right"):
            tasks[f"{arm}{at}"] = {"run": "touch out", "when": f"pick{at}.{arm}", "outputs": [f"out{at}"]}
    write(root / "longpole.yaml", tasks=tasks)


def deciders_with_one_output(root, count):
    deciders(root, count)
    tasks = json.loads((root / "longpole.yaml").read_text())["tasks"]
    write(
        root / "longpole.yaml",
        tasks={n: t | {"outputs": ["out"]} if "when" in t else t for n, t in tasks.items()},
    )


def nested_deciders(root, count):
    """As `if … elif … elif …`."""
    tasks = {}
    for at in range(count):
        otherwise = [f"pick{at - 1}.no"] if at else []
        tasks[f"pick{at}"] = {"run": "echo no", "branches": ["yes", "no"], "when": otherwise}
        tasks[f"arm{at}"] = {"run": "touch out", "when": f"pick{at}.yes", "outputs": ["out"]}
    write(root / "longpole.yaml", tasks=tasks | {"use": {"run": "cat out", "inputs": ["out"]}})


def glob_outputs(root, count):
    each = {"foreach": {"i": list(range(count))}, "inputs": [], "outputs": ["o/$i.*"]}
    write(root / "longpole.yaml", tasks={"make": each | {"run": "touch o/$i.txt"}})


def chained_globs(root, count):
    for at in range(count):
        write(root / f"d0/{at}.txt")
    tasks = {
        f"stage{at}": {
            "foreach": {"f": {"glob": f"d{at}/*.txt"}},
            "inputs": ["$f"],
            "outputs": [f"d{at + 1}/${{f_stem}}.txt"],
            "run": f"cp $f d{at + 1}/",
        }
        for at in range(3)
    }
    write(root / "longpole.yaml", tasks=tasks, default=list(tasks))


def long_chain_of_globs(root, count):
    write(root / "d0/a.txt")
    stage = {"inputs": ["$f"], "run": "cp $f $to/"}
    tasks = {
        f"stage{at}": stage
        | {
            "foreach": {"f": {"glob": f"d{at}/*.txt"}},
            "env": {"to": f"d{at + 1}"},
            "outputs": ["$to/$f_stem.txt"],
        }
        for at in range(count)
    }
    write(root / "longpole.yaml", tasks=tasks, default=list(tasks))


def patterns(root, count):
    (root / "s.csv").write_text(
        "sample,lane\n" + "".join(f"S{at},L{n}\n" for at in range(count) for n in (1, 2))
    )
    align = {"foreach": {"rows": "s.csv", "by": ["sample", "lane"]}, "outputs": ["l/$sample.$lane"]}
    merge = {"foreach": {"rows": "s.csv", "by": "sample"}, "env": {"L": {"outputs": "align@$sample@*"}}}
    write(root / "longpole.yaml", tasks={"align": align | {"run": "true"}, "merge": merge | {"run": "true"}})


def timed(shape, sizes, command):
    """Median seconds at each size, start-up included. A run is timed once it has nothing left to do."""
    with tempfile.TemporaryDirectory() as folder:
        calls = {}
        for size in sizes:
            (root := Path(folder, str(size))).mkdir()
            shape(root, size)
            calls[size] = partial(
                subprocess.run, [LONGPOLE, command], cwd=root, check=True, capture_output=True
            )
            calls[size]()
        return side_by_side(calls, rounds=3).values()


def compiling(_):
    heading("Large pipeline files")
    for work, shape, size in (
        ("`check` of 200 packages", packages, 200),
        ("`check` of a chain of 500 deciders whose arms share an output", deciders, 500),
        ("The same, with one output for all", deciders_with_one_output, 500),
        ("The same, each decider on a branch of the one before", nested_deciders, 500),
    ):
        row(work, *timed(shape, [size], "check"), "the goal", 1.0, 1, at_most=True)
    for work, shape, size, command, goal in (
        ("`outputs: o/$i.*` for each of 3,000 instances, nothing to do", glob_outputs, 300, "run", 8),
        ("Three chained glob fan-outs of 1,000 files, nothing to do", chained_globs, 100, "run", 8),
        ("A chain of 300 glob fan-outs, nothing to do", long_chain_of_globs, 30, "run", 8),
        ("`check` of 10,000 samples gathered by a pattern", patterns, 1000, "check", 12),
    ):
        small, large = timed(shape, [size, 10 * size], command)
        row(work, large, "a tenth of the size", small, goal, at_most=True)
