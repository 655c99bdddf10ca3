"""What observing a command costs. `c_project.py` has the cost for a compiler."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from measure import LONGPOLE, call, heading, row, side_by_side

TEST_FILE = """
import decimal, email.message, json, sqlite3, pytest

@pytest.mark.parametrize("size", range(20))
def test_round_trip(size, tmp_path):
    rows = [{"key": str(number), "value": number / 7} for number in range(6000 + size)]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    assert json.loads((tmp_path / "rows.json").read_text()) == rows
"""


def compare(work, folder, task, goal=None, rounds=3, *, fresh=False, **shown):
    """The same task, forced to run, with and without observation. With `fresh`, the state folder starts empty."""

    def contender(observe):
        name = f"{observe}.yaml"
        (folder / name).write_text(json.dumps({"observe": observe, "tasks": {"t": task}}))
        return call(LONGPOLE, "run", "-f", name, "--force", "t", cwd=folder)

    contenders = {observe: contender(observe) for observe in (True, False)}
    contenders[True]()  # So that tools' own caches are warm.
    forget = (lambda _: shutil.rmtree(folder / ".longpole")) if fresh else None
    times = side_by_side(contenders, rounds, forget)
    row(work, times[True], "not observed", times[False], goal, at_most=True, **shown)


def observation(data):
    heading("Observation")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "tests").mkdir()
        for number in range(20):
            (folder / f"tests/test_{number}.py").write_text(TEST_FILE)
        suite = {"run": f"{sys.executable} -m pytest -q --basetemp={folder}/tmp tests", "inputs": []}
        compare("A suite of 400 tests that write files", folder, suite, 1.05)
        script = {"run": f"{sys.executable} -c 'import json; sum(i * i for i in range(10**8))'", "inputs": []}
        compare("A script that computes, in a new project", folder, script, 1.05, fresh=True)
        trivial = {
            "foreach": {"i": list(range(500))},
            "run": "touch out/$i",
            "inputs": [],
            "outputs": ["out/$i"],
        }
        compare("`touch`, for each of 500 tasks", folder, trivial, unit="ms", per=500)
        walk = {
            "run": f"find {Path(json.__file__).parent.parent} -name site-packages -prune -o -size +99M",
            "inputs": [],
        }
        compare("`find -size` over Python's library", folder, walk)
