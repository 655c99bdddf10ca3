"""Runs with no `-j`, against make, ninja and fixed job counts. They need Linux, `cc`, `curl` and `flock`."""

import json
import os
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import accumulate
from statistics import geometric_mean
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from commands import for_every_runner, forget, scratch
from measure import HERE, LONGPOLE, call, heading, row, seconds, side_by_side

import longpole

CPUS = len(os.sched_getaffinity(0))
DEFAULT = [LONGPOLE, "run", "--all"]
FIXED = [*DEFAULT, f"-j{CPUS}"]
FETCH = "curl --silent --fail --noproxy '*' --output /dev/null"

_built = tempfile.TemporaryDirectory()


@cache
def work():
    """The path of the program that stands in for a task."""
    path = os.path.join(_built.name, "work")
    subprocess.run(["cc", "-O1", "-o", path, HERE / "work.c", "-lm", "-pthread"], check=True)
    return path


def replayed(data, family, total):
    """The family's instance of middling size, scaled so that its tasks take `total` seconds one after another."""
    paths = sorted(
        (data / "wfinstances").glob(f"{family}-*"), key=lambda path: (path.stat().st_size, path.name)
    )
    workflow = json.loads(paths[(len(paths) - 1) // 2].read_text())["workflow"]
    recorded = {task["id"]: task for task in workflow["execution"]["tasks"]}
    factor = total / sum(task["runtimeInSeconds"] for task in recorded.values())
    names = {name: f"t{number}" for number, name in enumerate(recorded)}
    return {
        names[task["id"]]: {
            "run": "{} {:.4f} {:.3f}".format(
                work(),
                recorded[task["id"]]["runtimeInSeconds"] * factor,
                recorded[task["id"]]["avgCPU"] / 100,
            ),
            "needs": [names[need] for need in task["parents"]],
        }
        for task in workflow["specification"]["tasks"]
    }


def waiting(data, families=("bwa", "cycles", "srasearch", "fetchngs")):
    heading(f"Recorded workflows that mostly wait, every tool at its defaults, make with `-j{CPUS}`")
    results = []
    for family in families:
        with for_every_runner(tasks := replayed(data, family, 12 * CPUS)) as (root, _):
            ours = call(*DEFAULT, cwd=root / "longpole")
            contenders = {
                "first": ours,
                "second": ours,
                "ninja": call("ninja", cwd=root / "ninja"),
                "make": call("make", "-r", "-s", f"-j{CPUS}", cwd=root / "make"),
            }
            results.append(took := side_by_side(contenders, rounds=1))
        row(f"{family}, {len(tasks):,} tasks", took["second"], "ninja", took["ninja"])
        row(f"{family}, first run", took["first"], "ninja", took["ninja"])
    means = {runner: geometric_mean(took[runner] for took in results) for runner in results[0]}
    for peer in ("ninja", "make"):
        row("Geometric mean", means["second"], peer, means[peer], 2)
        row("Geometric mean, first run", means["first"], peer, means[peer], 1.5)


def against_fixed(name, tasks, goal, rounds=3):
    """The first run and later ones, with no `-j` and with one job a CPU."""
    with scratch(tasks) as free, scratch(tasks) as fixed:
        folders = {"free": free, "fixed": fixed}
        contenders = {"free": call(*DEFAULT, cwd=free), "fixed": call(*FIXED, cwd=fixed)}
        first = side_by_side(contenders, rounds, before=lambda which: forget(folders[which]))
        later = side_by_side(contenders, rounds)
    for label, took in ((name, later), (f"{name}, first run", first)):
        row(label, took["free"], f"`-j{CPUS}`", took["fixed"], goal, at_most=True)


def computing(data):
    heading("Work that leaves no CPU idle")
    for family in ("blast", "montage"):
        against_fixed(family, replayed(data, family, 2 * CPUS), 1.03)
    against_fixed("2,000 trivial commands", {f"t{n}": {"run": f"touch {n}"} for n in range(2000)}, 1.05, 5)


@contextmanager
def server(respond):
    """Gives its address. `respond()` takes as long as it likes, and returns the status."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(respond())
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as serving:
        threading.Thread(target=serving.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{serving.server_port}/"
        finally:
            serving.shutdown()


def mixed(_):
    link, limit = 300, 300 * CPUS + 150
    heading(f"Downloads, compiles and links of {link} MB, under a limit of {limit} MB")

    def peak_of(argv, folder):
        (folder / "memory.log").write_text("")
        took = seconds(call(*argv, cwd=folder), rounds=1)
        return took, max(accumulate(map(int, (folder / "memory.log").read_text().split())))

    with server(lambda: time.sleep(0.4) or 200) as address:
        sources = range(10 * CPUS)
        tasks = {f"fetch{n}": {"run": f"{FETCH} {address}"} for n in sources}
        tasks |= {f"compile{n}": {"run": f"{work()} 0.1 1", "needs": [f"fetch{n}"]} for n in sources}
        compiles = [f"compile{n}" for n in sources]
        tasks |= {f"link{n}": {"run": f"{work()} 0.3 0.3 {link}", "needs": compiles} for n in range(3 * CPUS)}
        with scratch(tasks) as folder:
            peak_of(DEFAULT, folder)
            # With no limit declared, a number of jobs is all that holds the links back.
            fixed = {jobs: peak_of([*DEFAULT, f"-j{jobs}"], folder) for jobs in (CPUS, CPUS + 1, 2 * CPUS)}
            with (folder / "longpole.yaml").open("a") as file:
                file.write(f"resources: {{memory: {limit}MB}}\n")
            ours = sorted(peak_of(DEFAULT, folder) for _ in range(3))
    took, jobs = min((took, jobs) for jobs, (took, peak) in fixed.items() if peak <= limit)
    row("Time", ours[1][0], f"the best fixed count under the limit, `-j{jobs}`,", took, 1.5)
    peak = max(peak for _, peak in ours)
    row("Most memory held by links", peak * 1e6, "the limit", limit * 1e6, 1, at_most=True, unit="MiB")


def most_at_once(folder):
    lines = subprocess.check_output([*DEFAULT, "--json"], cwd=folder).splitlines()
    steps = {"task_started": 1, "task_succeeded": -1}
    return max(accumulate(steps.get(json.loads(line)["event"], 0) for line in lines))


def contended(_):
    heading("Where more tasks at once cannot help")
    count = 8 * CPUS
    against_fixed("One lock", {f"t{n}": {"run": f"flock lock {work()} 0.08 0.2"} for n in range(count)}, 1.03)
    line = threading.Lock()

    def trickle():
        for _ in range(8):
            with line:
                time.sleep(0.01)
        return 200

    with server(trickle) as address:
        against_fixed(
            "One throttled server", {f"t{n}": {"run": f"{FETCH} {address}"} for n in range(count)}, 1.03
        )
    hogs = [subprocess.Popen([work(), "600", "1"]) for _ in range(CPUS)]
    try:
        tasks = {f"t{n}": {"run": f"{work()} 0.1 {n % 2}"} for n in range(count)}
        against_fixed("CPUs busy with other programs", tasks, 1.03, rounds=7)
        with scratch(tasks) as folder:
            most = max(most_at_once(folder) for _ in range(2))
        print(f"| The same, most tasks at once | {most} | CPUs {CPUS} | | {'**missed**' * (most > CPUS)} |")
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()


def rate(_):
    heading("100 calls to a server that refuses more than ten in any second")
    arrivals, refused, counting = [], [], threading.Lock()

    def respond():
        with counting:
            now = time.monotonic()
            is_over = len(arrivals) >= 10 and now - arrivals[-10] < 1
            (refused if is_over else arrivals).append(now)
        return 429 if is_over else 200

    @longpole.task(resources={"api": 1}, retries=3)
    def get(address, _):
        try:
            build_opener(ProxyHandler({})).open(address).close()
        except HTTPError:
            raise longpole.Retry(after=1) from None

    with server(respond) as address:
        calls = [get(address, number) for number in range(100)]
        took = seconds(lambda: longpole.run(calls, resources={"api": "10/s"}), rounds=1)
    row(f"{len(arrivals)} answered, {len(refused)} refused", took, "the rate's own", 10, 1.05, at_most=True)


BENCHMARKS = [waiting, computing, mixed, contended, rate]
