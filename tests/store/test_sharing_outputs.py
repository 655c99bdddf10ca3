"""A person, a small cap, kills and a second run all get at the outputs, at random.

Whatever they do, the outputs equal a clean run's, and every byte that the person wrote is still where it was put
or in `aside/`. LONGPOLE_TEST_SEEDS sets how many histories are tried.
"""

import os
import random
import shutil
from itertools import count

import pytest

ITEMS = "abc"

# Each stops half way if a file tells it to. They append, so an earlier file that is still there shows.
PAUSE = 'test ! -e "$FLAGS/fail-{0}"; test ! -e "$FLAGS/hang-{0}" || {{ echo up > "$FLAGS/up"; sleep 60; }}'
TASKS = {
    "each": {
        "run": f'cat "src/$n" >> "obj/$n.o"; {PAUSE.format("each")}; echo >> "obj/$n.o"',
        "inputs": ["src/$n"],
        "outputs": ["obj/$n.o"],
    },
    "link": {
        "needs": ["each"],
        "run": f'cat obj/*.o >> app; {PAUSE.format("link")}; echo "$v" >> app',
        "inputs": ["obj/*.o"],
        "outputs": ["app"],
    },
    "site": {
        "run": f"mkdir -p site/sub; cat src/a >> site/sub/$(cat src/b).page; {PAUSE.format('site')};"
        " cat src/c >> site/index",
        "inputs": ["src"],
        "outputs": ["site"],
    },
    "parts": {
        "run": f"cat src/b >> parts/$(cat src/c).part; {PAUSE.format('parts')}",
        "inputs": ["src/b", "src/c"],
        "outputs": ["parts/*.part"],
    },
    "stamp": {"needs": ["link"], "run": 'cp app "stamp.$v"', "outputs": ["stamp.$v"]},
}


class World:
    def __init__(self, project, chance):
        self.project, self.chance = project, chance
        self.items = list(ITEMS)
        self.settings = {"observe": chance.random() < 0.6}
        self.isolated = chance.random() < 0.3
        self.env = {"LONGPOLE_CACHE_SIZE": chance.choice(["1B", "6B", "3kB", "1GB"])}
        self.written = {}  # Each text of the person's, and where it was put.
        self.numbers = count()
        for name in ITEMS:
            project.write(f"src/{name}", "x")
        self.save()

    def save(self):
        tasks = {**TASKS, "each": {**TASKS["each"], "foreach": {"n": self.items}}}
        tasks["site"] = {**tasks["site"], "isolated": self.isolated}
        self.project.tasks(
            tasks,
            params={"v": "p"},
            ignore=["flags"],
            env={"FLAGS": str(self.project / "flags")},
            **self.settings,
        )

    def expected(self, v):
        a, b, c = (self.project.read(f"src/{name}") for name in ITEMS)
        objects = {f"obj/{name}.o": self.project.read(f"src/{name}") + "\n" for name in sorted(self.items)}
        app = "".join(objects.values()) + v + "\n"
        made = {f"site/sub/{b}.page": a, "site/index": c, f"parts/{c}.part": b}
        return {**objects, **made, "app": app, f"stamp.{v}": app}

    def outputs(self):
        found = [path for top in ("obj", "site", "parts") for path in (self.project / top).rglob("*")]
        found += [self.project / "app", self.project / "stamp.p"]
        return {
            str(path.relative_to(self.project.root)): path.read_text() for path in found if path.is_file()
        }

    def person_writes(self, path):
        self.written = {text: place for text, place in self.written.items() if not self.is_at(text, path)}
        text = f"by hand {next(self.numbers)}"
        self.project.write(path, text)
        self.written[text] = path

    def is_at(self, text, path):
        return (self.project / path).is_file() and self.project.read(path) == text

    def edit(self):
        project, chance = self.project, self.chance
        kind = chance.choice(["source", "source", "source", "items", "add", "tamper", "lose", "prune"])
        output = chance.choice(sorted(self.expected("p")))
        if kind == "source":
            project.write(f"src/{chance.choice(ITEMS)}", chance.choice("xy"))
        elif kind == "items":
            self.items = chance.sample(ITEMS, chance.randint(1, 3))
            self.save()
        elif kind == "add":
            self.person_writes(
                chance.choice(["site/notes", "site/sub/notes", "obj/notes", "parts/mine.part"])
            )
        elif kind == "tamper" and (project / output).exists():
            self.person_writes(output)
        elif kind == "lose":
            gone = chance.choice([output, output.partition("/")[0]])
            lost = {text for text, path in self.written.items() if f"{path}/".startswith(f"{gone}/")}
            self.written = {t: p for t, p in self.written.items() if not (t in lost and self.is_at(t, p))}
            if (project / gone).is_dir():
                shutil.rmtree(project / gone)
            (project / gone).unlink(missing_ok=True)
        elif kind == "prune":
            assert project.cli("cache", "prune", "--max-size", "0").returncode == 0

    def break_a_run(self):
        project, chance = self.project, self.chance
        how, task = chance.choice(["fail", "hang", "hang"]), chance.choice(["each", "link", "site", "parts"])
        flag = f"flags/{how}-{task}"
        project.write(flag, "")
        runner = project.start("-j", "2", "--force", env=os.environ | self.env)
        assert project.soon(lambda: runner.poll() is not None or (project / "flags/up").exists(), 60)
        runner.send_signal(chance.choice([2, 9, 9]))
        runner.wait()
        (project / flag).unlink()
        (project / "flags/up").unlink(missing_ok=True)

    def run_two_at_once(self):
        runners = [self.project.start(f"v={v}", env=os.environ | self.env, stderr=-1) for v in "pq"]
        for runner, v in zip(runners, "pq", strict=True):
            said = runner.communicate(timeout=60)[1]
            assert runner.returncode == 0, said
            assert self.project.read(f"stamp.{v}") == self.expected(v)[f"stamp.{v}"]

    def check(self):
        run = self.project.run("-j", "2", env=self.env)
        assert run.code == 0, run.stderr
        found = self.outputs()
        assert {path: found.pop(path, None) for path in self.expected("p")} == self.expected("p")
        assert all(text.startswith("by hand") for text in found.values()), "there are leftovers"
        aside = [path.read_text() for path in (self.project / ".longpole/aside").rglob("*") if path.is_file()]
        assert [
            text for text, path in self.written.items() if found.get(path) != text and text not in aside
        ] == []
        assert self.project.run(env=self.env).started == ["stamp"]


@pytest.mark.parametrize("seed", range(int(os.environ.get("LONGPOLE_TEST_SEEDS", "2"))))
def test_outputs_equal_a_clean_runs_and_a_person_loses_nothing(project, seed):
    chance = random.Random(seed)
    world = World(project, chance)
    for _ in range(4):
        for step in chance.choices([world.edit, world.break_a_run, world.run_two_at_once], [6, 2, 1], k=3):
            step()
        world.check()
