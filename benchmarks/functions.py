"""Python functions: overhead against peers, growth with size, and memory."""

import os
import shutil
import sys
import tempfile
import time
from functools import partial
from random import Random
from types import SimpleNamespace

import python_peers as peers
from measure import call, heading, in_new_process, memory, row, seconds, side_by_side, time_and_memory
from shapes import SHAPES, UNTUNED_SHAPES, layered, skewed_costs

import longpole

JOBS = 4


def run_graph(needs, work=peers.nothing, **options):
    longpole.run_graph(longpole.Graph(needs), work, jobs=JOBS, **options)


def run_nodes(needs, wanted, work=peers.nothing, **options):
    task, nodes = work if isinstance(work, longpole.Task) else longpole.task(work), {}
    for name, names in needs.items():
        nodes[name] = task(*[nodes[need] for need in names])
    longpole.run(*[nodes[name] for name in wanted], jobs=JOBS, **options)


def drive(graph, branch=None, **options):
    scheduler = longpole.Scheduler(graph, JOBS, **options)
    running = []
    while not scheduler.finished:
        running += scheduler.start()
        scheduler.succeed(running.pop(0), branch)


def threads(_):
    import dask.threaded

    heading("No-op functions on 4 threads: 10,000 tasks, building the graph included, time a task")
    for shape, make in SHAPES.items():
        needs = make(10_000)
        wanted = peers.sinks(needs)
        took = side_by_side(
            {
                "graph": partial(run_graph, needs),
                "nodes": partial(run_nodes, needs, wanted),
                "graphlib": partial(peers.graphlib_threads, needs, JOBS),
                "dask": partial(peers.dask_get, dask.threaded.get, needs, wanted, JOBS),
            },
            rounds=7,
        )
        show = partial(row, unit="µs", per=len(needs))
        show(f"`run_graph`, {shape}", took["graph"], "graphlib and a pool", took["graphlib"], 2)
        show(f"`run_graph`, {shape}", took["graph"], "`dask.threaded`", took["dask"], 10)
        show(f"Decorated, {shape}", took["nodes"], "`dask.threaded`", took["dask"], 5)


def untuned(_):
    heading("Other shapes, on 4 threads, time a task")
    for shape, make in UNTUNED_SHAPES.items():
        for size in (100, 30_000):
            needs = make(size)
            took = side_by_side(
                {
                    "graph": partial(run_graph, needs),
                    "nodes": partial(run_nodes, needs, peers.sinks(needs)),
                    "hand": lambda needs=needs: drive(longpole.Graph(needs)),
                    "graphlib": partial(peers.graphlib_threads, needs, JOBS),
                },
                rounds=3 if size > 100 else 21,
            )
            each = {name: f"{spent / len(needs) * 1e6:.1f} µs" for name, spent in took.items()}
            work = f"`run_graph`, {shape}, {size:,} (`Scheduler` {each['hand']}, decorated {each['nodes']})"
            row(work, took["graph"], "graphlib and a pool", took["graphlib"], unit="µs", per=len(needs))


def coroutines(_):
    heading("No-op coroutines, time a task")
    for shape, make in SHAPES.items():
        needs = make(10_000)
        ours = partial(run_graph, needs, peers.nothing_async)
        took = side_by_side({"ours": ours, "hand": partial(peers.graphlib_asyncio, needs, JOBS)}, rounds=7)
        row(
            f"`run_graph`, {shape}, 10,000",
            took["ours"],
            "graphlib and asyncio",
            took["hand"],
            1,
            unit="µs",
            per=10_000,
        )
        needs = make(1000)
        ours = partial(run_nodes, needs, peers.sinks(needs), peers.nothing_async)
        took = side_by_side({"ours": ours, "langgraph": peers.langgraph_app(needs)}, rounds=3)
        row(
            f"Decorated, {shape}, 1,000",
            took["ours"],
            "LangGraph",
            took["langgraph"],
            10,
            unit="µs",
            per=1000,
        )


def spin(_):
    return sum(number * number for number in range(4_000_000))


def processes(_):
    import dask.multiprocessing

    heading("Processes, starting them included")
    for shape, make in SHAPES.items():
        needs = make(10_000)
        wanted = peers.sinks(needs)
        contenders = {"ours": partial(run_nodes, needs, wanted, executor_task(peers.nothing))}
        if shape != "chain":  # Dask's optimiser runs out of stack on it.
            contenders["dask"] = partial(peers.dask_get, dask.multiprocessing.get, needs, wanted, JOBS)
        took = side_by_side(contenders, rounds=7)
        work = f"No-op, {shape}, 10,000, a task"
        row(work, took["ours"], "`dask.multiprocessing`", took.get("dask"), 2, unit="µs", per=10_000)
    nodes = [executor_task(spin)(number) for number in range(16)]
    took = side_by_side({jobs: partial(longpole.run, nodes, jobs=jobs) for jobs in (1, 2)}, rounds=3)
    row("CPU-bound, 2 jobs", took[2], "1 job", took[1], 1.8)


def executor_task(work):
    return longpole.task(work, executor="process")


def stored(_):
    heading("No-op functions with `store=`: 1,000 tasks, time a task")
    for shape, make in SHAPES.items():
        needs = make(1000)
        with tempfile.TemporaryDirectory() as folder:
            took = side_by_side(
                {
                    "ours": partial(run_nodes, needs, peers.sinks(needs), store=f"{folder}/state"),
                    "doit": partial(peers.doit_threads, needs, JOBS, folder),
                },
                rounds=7,
                before=lambda _, folder=folder: (shutil.rmtree(folder), os.mkdir(folder)),
            )
        row(f"Decorated, {shape}", took["ours"], "doit", took["doit"], 4, unit="µs", per=1000)


def cached_calls(_):
    heading("Cached calls that share one large argument, building the graph included")
    size = longpole.task(lambda rows, number: len(rows), cache=True)

    def sweep(rows, count):
        with tempfile.TemporaryDirectory() as folder:
            longpole.run([size(rows, number) for number in range(count)], jobs=JOBS, store=folder)

    for name, rows in (
        ("1,000,000 numbers", [*range(10**6)]),
        ("50,000 dicts", [{"n": n} for n in range(50_000)]),
    ):
        took = side_by_side({count: partial(sweep, rows, count) for count in (1, 50)})
        row(f"50 calls on {name}", took[50], "one call", took[1], at_most=True, unit="ms")
    row("1,000 calls on a number, each", seconds(partial(sweep, "", 1000)), unit="µs", per=1000)


def sized_run(shape, size):
    needs = SHAPES[shape](size)
    run_graph({"warm": []})
    return time_and_memory(partial(run_graph, needs))


def pruned_chain(size):
    steps = [
        SimpleNamespace(id="pick", needs=[], branches=["a", "b"]),
        SimpleNamespace(id="t0", needs=["pick.b"]),
    ]
    steps += [SimpleNamespace(id=f"t{number}", needs=[f"t{number - 1}"]) for number in range(1, size)]
    return lambda: drive(longpole.Graph.of(steps), "a")


def fan_out(size):
    item = longpole.task(peers.nothing)
    return lambda: longpole.run(longpole.task(lambda: [item(number) for number in range(size)])(), jobs=JOBS)


def waiting(size, *, distinct):
    amounts = Random(0).sample(range(10**6, 2 * 10**6), size) if distinct else [10**6] * size
    steps = [
        SimpleNamespace(id=f"t{n}", needs=[], resources={"disk": amount}) for n, amount in enumerate(amounts)
    ]
    return lambda: drive(longpole.Graph.of(steps), resources={"disk": 3 * 10**6 - 1})


def scale(_):
    heading("Growth with size, time a task")
    for shape in SHAPES:
        small, _ = in_new_process("functions", "sized_run", shape, 10_000, rounds=5)
        large, added = in_new_process("functions", "sized_run", shape, 1_000_000, rounds=3)
        row(
            f"`run_graph`, {shape}, 1,000,000",
            large / 1e6,
            "at 10,000",
            small / 1e4,
            2,
            at_most=True,
            unit="µs",
        )
        row("Memory added a task, the same", added / 1e6, "limit", 500, 1, at_most=True, unit="B")
    for work, make, size in [
        ("Pruned chain", pruned_chain, 1_000_000),
        ("Tasks returned by a task", fan_out, 100_000),
        ("Waiting on one resource, equal demands", partial(waiting, distinct=False), 100_000),
        ("Waiting on one resource, distinct demands", partial(waiting, distinct=True), 100_000),
    ]:
        small, large = (seconds(make(count)) / count for count in (size // 10, size))
        row(f"{work}, {size:,}", large, "at a tenth", small, 2, at_most=True, unit="µs")


def longpole_structure(needs, costs):
    plan = longpole.plan(longpole.Graph(needs, costs), jobs=JOBS)
    return plan.waves, plan.critical_path


def one_structure(name):
    needs = layered(1_000_000)
    costs = skewed_costs(needs)
    function = longpole_structure if name == "longpole" else getattr(peers, f"{name}_structure")
    function({"warm": []}, {"warm": 1.0})
    return time_and_memory(partial(function, needs, costs))


def structure(_):
    heading("Build, waves and critical path of 1,000,000 layered tasks")
    ours = in_new_process("functions", "one_structure", "longpole", rounds=3)
    for peer, goal, rounds in (("rustworkx", 1, 3), ("networkx", 5, 1)):
        theirs = in_new_process("functions", "one_structure", peer, rounds=rounds)
        row("Time", ours[0], peer, theirs[0], goal)
        row("Memory added", ours[1], peer, theirs[1], 1, at_most=True, unit="MiB")


def load_block(number):
    import numpy

    return numpy.full(30_000_000, number, "u1")


def measure_block(block):
    time.sleep(0.005)
    return int(block.max())


def map_reduce(name):
    if name == "dask":
        from dask import delayed as task
    else:
        task = longpole.task
    total = task(sum)([task(measure_block)(task(load_block)(number)) for number in range(100)])
    answer = total.compute(num_workers=JOBS) if name == "dask" else longpole.run(total, jobs=JOBS)[total]
    assert answer == 4950
    return [memory()]


def footprint(_):
    heading("Memory and import")
    (ours,), (theirs,) = (
        in_new_process("functions", "map_reduce", name, rounds=5) for name in ("ours", "dask")
    )
    row("Map-reduce over 100 blocks of 30 MB, peak", ours, "Dask", theirs, 2, at_most=True, unit="MiB")
    statements = ["pass", "import longpole", "from longpole import run, task", "import dask.threaded"]
    took = side_by_side({code: call(sys.executable, "-c", code, cwd="/") for code in statements}, rounds=21)
    for code, goal in zip(statements[1:3], (3, None), strict=True):
        ours, theirs = (max(took[each] - took["pass"], 1e-4) for each in (code, statements[3]))
        row(f"`{code}`", ours, "`import dask.threaded`", theirs, goal, unit="ms")


BENCHMARKS = [threads, coroutines, processes, stored, cached_calls, footprint, scale, structure, untuned]
