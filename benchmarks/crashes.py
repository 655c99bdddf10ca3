"""Kills runs with SIGKILL at seeded random moments, and checks what the next run makes of it.

    python benchmarks/crashes.py [--kills 500] [--seed 0]

Each trial builds a random pipeline in a new folder, and kills it again and again until a run gets to the end.
After each kill no task may be left alive, and no task that was reported as finished may ever run again. The final
outputs must equal those of a clean run, and nothing may have to be repaired. Cacheable tasks append to their
files and leave scratch files in their folders, so an attempt that does not start clean shows. After each kill a
person puts a note in an output folder, which must end up there or in `aside/`.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LONGPOLE = [sys.executable, "-m", "longpole", "run", "--json", "-j", "3"]
TASKS = 14
MOST_KILLS_A_TRIAL = 4
NOTE = "note-"


def make_project(root: Path, chance: random.Random) -> None:
    """Cacheable and plain tasks that write in two steps, with a value, a branch and a fan-out among them."""
    tasks = {
        "list": {"run": "printf 'a\\nb\\nc\\n'"},
        "pick": {"run": "echo left", "branches": ["left", "right"]},
        "right": {"when": "pick.right", "run": "false"},
        "left": {"when": "pick.left", "run": 'echo "$L" > out/left', "env": {"L": {"from": "list"}}},
        "each": {"foreach": {"x": {"from": "list"}}, "run": 'echo "$x" > "out/$x"', "outputs": ["out/$x"]},
    }
    tasks["left"]["outputs"] = ["out/left"]
    for number in range(TASKS):
        needs = [f"t{earlier}" for earlier in chance.sample(range(number), min(number, chance.randint(0, 2)))]
        sources = " ".join(["source", *(f"out/{need}" for need in needs)])
        out, pause = f"out/t{number}", chance.choice(["true", "sleep 0.01", "sleep 0.03"])
        finish = f"{pause}; cat {sources} | cksum >> {out}"
        task = tasks[f"t{number}"] = {
            "needs": needs,
            "run": f"echo {number} > {out}; {finish}",
            "outputs": [out],
        }
        if chance.random() < 0.6:
            scratch = f"{out}.d/$$"
            task["run"] = (
                f"mkdir -p {out}.d; touch {scratch}; echo {number} >> {out}; {finish}; mv {scratch} {out}.d/done"
            )
            task |= {"inputs": ["source"], "outputs": [out, f"{out}.d"]}
    for task in tasks.values():
        task["run"] = "echo $$ >> pids; " + task["run"]
    root.mkdir()
    (root / "source").write_text("text\n")
    (root / "longpole.yaml").write_text(
        json.dumps({"default": list(tasks), "ignore": ["pids"], "tasks": tasks})
    )


def run(root: Path, words: list[str], kill_after: float | None = None) -> tuple[int, list[dict], str]:
    pipe = subprocess.PIPE
    with subprocess.Popen([*LONGPOLE, *words], cwd=root, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            process.wait(kill_after)
        except subprocess.TimeoutExpired:
            process.kill()
        out, err = process.communicate()
    return process.returncode, [json.loads(line) for line in out.split("\n")[:-1]], err


def survivors(root: Path) -> list[str]:
    """Tasks that are still alive two seconds from now."""
    pids = (root / "pids").read_text().split() if (root / "pids").exists() else []
    (root / "pids").unlink(missing_ok=True)
    give_up = time.monotonic() + 2
    while pids:
        listed = subprocess.run(
            ["ps", "-o", "pid=,stat=", "-p", ",".join(pids)], capture_output=True, text=True
        )
        pids = [pid for pid, state in map(str.split, listed.stdout.splitlines()) if state[0] != "Z"]
        if time.monotonic() > give_up:
            break
    return pids


def outputs(root: Path) -> dict[str, bytes]:
    found = (path for path in root.glob("out/**/*") if path.is_file() and not path.name.startswith(NOTE))
    return {str(path.relative_to(root)): path.read_bytes() for path in found}


def trial(folder: Path, seed: int) -> tuple[int, list[str]]:
    """The number of kills, and what went wrong."""
    clean, crashed = folder / "clean", folder / "crashed"
    for root in (clean, crashed):
        make_project(root, random.Random(seed))
    began = time.monotonic()
    code, _, err = run(clean, [])
    seconds = time.monotonic() - began
    if code:
        return 0, [f"the clean run failed: {err}"]

    chance, kills, faults, finished, words = random.Random(~seed), 0, [], set(), []
    notes = []
    while True:
        moment = chance.uniform(0, seconds) if kills < MOST_KILLS_A_TRIAL else None
        code, events, err = run(crashed, words, moment)
        if again := finished & {event["task"] for event in events if event["event"] == "task_started"}:
            faults.append(f"ran again: {sorted(again)}")
        finished |= {event["task"] for event in events if event["event"] == "task_succeeded"}
        if "damaged" in err or "Traceback" in err or code > 0:
            return kills, [*faults, f"exit status {code}: {err}"]
        if code < 0:
            kills += 1
            if left := survivors(crashed):
                faults.append(f"processes left: {left}")
            if folders := sorted(crashed.glob("out/*.d")):
                notes.append(f"{NOTE}{kills}")
                (chance.choice(folders) / notes[-1]).write_text("by hand")
        if events:  # A run that was killed before it began leaves nothing to resume.
            words = ["--resume"]
        if code == 0:
            break
    if outputs(crashed) != outputs(clean):
        faults.append("the outputs differ from a clean run's")
    kept = {
        path.name for folder in ("out", ".longpole/aside") for path in (crashed / folder).rglob(NOTE + "*")
    }
    if lost := set(notes) - kept:
        faults.append(f"a person's files are lost: {sorted(lost)}")
    return kills, faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    kills, seed = 0, args.seed
    all_faults = []
    while kills < args.kills and not all_faults:
        with tempfile.TemporaryDirectory() as folder:
            killed, faults = trial(Path(folder), seed)
        all_faults += [f"seed {seed}: {fault}" for fault in faults]
        kills, seed = kills + killed, seed + 1
    print(*all_faults, f"{kills} kills in {seed - args.seed} pipelines, {len(all_faults)} faults", sep="\n")
    return 1 if all_faults else 0


if __name__ == "__main__":
    sys.exit(main())
