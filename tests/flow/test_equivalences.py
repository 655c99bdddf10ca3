"""Random pipelines end alike whether items are listed or come at run time, and at the root or in a package.

Nothing is run: the scheduler is driven by hand, in a random order. LONGPOLE_TEST_SEEDS sets how many are tried.
"""

import json
import os
import random

import pytest

from longpole.core.growth import grow
from longpole.core.states import PENDING, SUCCEEDED
from longpole.core.topology import reachable
from longpole.frontends.pipeline.compiler import PipelineProgram
from longpole.frontends.pipeline.packages import add_packages
from longpole.frontends.pipeline.parser import parse_pipeline
from longpole.model.program import Request

ITEMS = ["a", "ab", "c"]


def random_tasks(chance):
    """Each task refers only to earlier ones. Returns the tasks, and targets."""
    tasks = {}
    for number in range(chance.randint(5, 7)):
        name, is_family = f"t{number}", chance.random() < 0.75
        task = {"run": "x", "inputs": [], "outputs": [f"{name}/$s.out" if is_family else f"{name}/one.out"]}
        for other in sorted(
            {chance.choice(sorted(tasks)[: chance.choice([2, 7])]) for _ in range(min(number, 2))}
        ):
            forms = [(other, f"{other}/*.out")]
            if "foreach" in tasks[other]:
                forms += [(f"{other}@c", f"{other}/c.*"), (f"{other}@a*", f"{other}/a*")]
                forms += (
                    [(f"{other}@$s", f"{other}/$s.out"), (f"{other}@$s*", f"{other}/$s*")] * is_family * 2
                )
            reference, path = chance.choice(forms)
            key = chance.choice(["needs", "after", "after", "after", "from", "outputs", "inputs"])
            if key in ("from", "outputs"):
                task.setdefault("env", {})[other] = {key: reference}
            else:
                task.setdefault(key, []).append(path if key == "inputs" else reference)
        tasks[name] = task | ({"foreach": {"s": ITEMS}} if is_family else {})
    targets = chance.sample(sorted(tasks)[2:], chance.randint(1, 3))
    return tasks, [name + chance.choice(["", "@c", "@a*"]) * ("foreach" in tasks[name]) for name in targets]


def compiled(folder, tasks, targets, package=""):
    (folder / package).mkdir(parents=True)
    (folder / package / "longpole.yaml").write_text(json.dumps({"tasks": tasks}))
    if package:
        (folder / "longpole.yaml").write_text(f"include: '{package}'")

    def read(path):
        with open(path, "rb") as file:
            return parse_pipeline(file.read(), path)

    add_packages(pipeline := read(str(folder / "longpole.yaml")), str(folder), read)
    named = [f"{package}:{target}" if package else target for target in targets]
    return PipelineProgram(pipeline, str(folder), Request(named), environ={})


def one_run(program, chance, prefix=""):
    """Each command that ran, with all the commands that it had to wait for.

    Also the pairs that could not be ordered, since the fan-out that selected the second waited for the first.
    """
    program.graph = graph = program.graph.growable_copy()
    ended, values = bytearray(len(graph.names)), {f"{prefix}list": "\n".join(ITEMS)}
    commands = {
        name for name, spec in zip(graph.names, program.specs, strict=True) if spec and spec.is_command
    }
    waited, too_late = {}, set()
    while ready := [
        t
        for t, earlier in enumerate(graph.waits_for)
        if not ended[t] and all(map(ended.__getitem__, earlier))
    ]:
        name = graph.names[task := chance.choice(ready)]
        before = {graph.names[other] for other in reachable([task], graph.waits_for.__getitem__)}
        if growth := program.grow(name, "", values):
            grow(graph, growth.addition, [SUCCEEDED if done else PENDING for done in ended], task)
            ended += bytes(len(graph.names) - len(ended))
            commands |= (added := {new for new, spec in growth.specs.items() if spec.is_command})
            too_late.update((early, new) for early in before & waited.keys() for new in added)
        if name in commands:
            waited[name.removeprefix(prefix)] = {other.removeprefix(prefix) for other in before & commands}
        ended[task] = 1
    assert all(ended)
    waited.pop("list", None)
    return waited, too_late


@pytest.mark.parametrize("seed", range(int(os.environ.get("LONGPOLE_TEST_SEEDS", "100"))))
def test_the_same_tasks_run_and_none_too_soon(tmp_path, seed):
    chance = random.Random(seed)
    tasks, targets = random_tasks(chance)
    expected, _ = one_run(compiled(tmp_path / "listed", tasks, targets), chance)
    assert one_run(compiled(tmp_path / "moved", tasks, targets, "@p/q"), chance, "@p/q:")[0] == expected

    late = {"list": {"run": "x"}} | tasks
    for name in (name for name in tasks if "foreach" in tasks[name] and chance.random() < 0.6):
        late[name] = tasks[name] | {"foreach": {"s": {"from": "list"}}}
    got, too_late = one_run(compiled(tmp_path / "late", late, targets), chance)
    assert got.keys() == expected.keys(), (late, targets)
    excused = {first for first, second in too_late if second in expected.get(first, ())}
    assert all(got[name] >= expected[name] or got[name] & excused for name in expected), (late, targets)
