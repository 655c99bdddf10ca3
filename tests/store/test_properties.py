"""Random edits, failures and interruptions never make a run differ from a clean one.

LONGPOLE_TEST_SEEDS sets how many histories are tried.
"""

import json
import os
import random
import shutil

import pytest

TASKS = 7
SOURCES = ["src/a", "src/b", "src/c"]

# A task leaves half an output, and then fails or hangs, if a file tells it to.
SCRIPT = """
echo half > out/{name}
test ! -e fail-{name}
test ! -e hang-{name} || {{ echo up > up; sleep 60; }}
printf %s "{salt}:$V:$(cat /dev/null {files})" | cut -c 1-{width} > out/{name}
cat out/{name}
"""


class Model:
    """A random pipeline, and what a clean run of it makes."""

    def __init__(self, project, chance):
        self.project, self.chance = project, chance
        self.tasks = {}
        for number in range(TASKS):
            needs = chance.sample(list(self.tasks), min(number, chance.randint(0, 2)))
            self.tasks[f"t{number}"] = {
                "salt": 0,
                "width": chance.choice([3, 4, 5, 500]),  # A narrow output hides changes, so they are cut off.
                "sources": chance.sample(SOURCES, chance.randint(0, 2)),
                "needs": needs[1:] if (value := needs and chance.random() < 0.4) else needs,
                "value": needs[0] if value else None,
                "cacheable": chance.random() < 0.7,
            }
            if not self.tasks[f"t{number}"]["cacheable"]:
                self.tasks[f"t{number}"]["sources"] = []
        for source in SOURCES:
            project.write(source, "x")
        self.save()

    def files(self, task):
        return [*task["sources"], *(f"out/{need}" for need in task["needs"])]

    def save(self):
        tasks = {}
        for name, task in self.tasks.items():
            script = SCRIPT.format(name=name, files=" ".join(self.files(task)), **task)
            tasks[name] = {"run": script, "needs": task["needs"], "outputs": [f"out/{name}"]}
            tasks[name]["env"] = {"V": {"from": task["value"]} if task["value"] else ""}
            if task["cacheable"]:
                tasks[name]["inputs"] = task["sources"]
        self.project.tasks(tasks)

    def expected(self):
        made = {source: self.project.read(source) for source in SOURCES}
        for name, task in self.tasks.items():
            value = made[f"out/{task['value']}"][:-1] if task["value"] else ""
            text = f"{task['salt']}:{value}:" + "".join(made[file] for file in self.files(task)).rstrip("\n")
            made[f"out/{name}"] = "".join(line[: task["width"]] + "\n" for line in text.split("\n"))
        return made

    def edit(self):
        project, chance = self.project, self.chance
        name = chance.choice(list(self.tasks))
        kind = chance.choice(["source", "source", "command", "lose", "lose all", "tamper"])
        if kind == "source":  # The size and mtime stay as they were.
            source = chance.choice(SOURCES)
            before = os.stat(project / source)
            project.write(source, chance.choice("xyz"))
            os.utime(project / source, ns=(before.st_atime_ns, before.st_mtime_ns))
        elif kind == "command":
            self.tasks[name]["salt"] ^= 1
            self.save()
        elif kind == "lose":
            (project / f"out/{name}").unlink(missing_ok=True)
        elif kind == "lose all":
            shutil.rmtree(project / "out", ignore_errors=True)
        elif self.tasks[name]["cacheable"]:
            project.write(f"out/{name}", "tampered\n")

    def break_a_run(self, words):
        """Returns whether the run was left unfinished, which it is not if the victim is reused."""
        project = self.project
        flag = f"{self.chance.choice(['fail', 'hang'])}-{self.chance.choice(list(self.tasks))}"
        project.write(flag, "")
        runner = project.start("-j", "2", *words)
        assert project.soon(lambda: runner.poll() is not None or (project / "up").exists(), 60)
        runner.send_signal(self.chance.choice([2, 9, 15]))
        runner.wait()
        (project / flag).unlink()
        (project / "up").unlink(missing_ok=True)
        return runner.returncode != 0


@pytest.mark.parametrize("seed", range(int(os.environ.get("LONGPOLE_TEST_SEEDS", "6"))))
def test_an_incremental_or_resumed_run_equals_a_clean_one(project, seed):
    chance = random.Random(seed)
    model = Model(project, chance)
    for _ in range(4):
        words = []
        model.edit()
        while chance.random() < 0.6:
            unfinished = model.break_a_run(words)
            words = ["--resume"] if unfinished and chance.random() < 0.8 else []
            if chance.random() < 0.6:
                model.edit()
        foreseen = [
            json.loads(line) for line in project.cli("run", "--dry-run", "--json", *words).stdout.splitlines()
        ]
        run = project.run("-j", "2", *words)
        assert run.code == 0, run.stderr
        assert {path: project.read(path) for path in model.expected()} == model.expected()
        assert len(foreseen) == TASKS
        assert all(task["will_run"] in (None, task["task"] in run.started) for task in foreseen), foreseen
        assert [name for name in project.run().started if model.tasks[name]["cacheable"]] == []
