"""Graphs on a Dask cluster on this machine, side by side with Dask's own `client.get` on the same cluster."""

import json
import logging
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from graphlib import TopologicalSorter
from statistics import geometric_mean

import python_peers as peers
from measure import heading, in_new_process, row, seconds, side_by_side, time_and_memory
from shapes import SHAPES, independent, layered

import longpole

NO_OPS = 2000
REPLAY_THREADS = 16
REPLAY_SECONDS = 3
MANY_THREADS = 256
VALUE_BYTES = 200_000_000
NOTHING = longpole.task(peers.nothing)


@contextmanager
def dask_client(threads):
    """Of two workers that share these threads. They and the scheduler are outside this process."""
    from distributed import Client

    from longpole.executors.cluster.local import local_cluster

    with local_cluster(threads, cpus=2) as address, Client(address, set_as_default=False) as client:
        yield client


def run_nodes(client, needs, call=lambda _, inputs: NOTHING(*inputs), **options):
    """`call(name, inputs)` makes a node. `needs` lists a task after those that it needs."""
    nodes = {}
    for name, names in needs.items():
        nodes[name] = call(name, [nodes[need] for need in names])
    longpole.run(*[nodes[name] for name in peers.sinks(needs)], cluster=client, **options)


def client_get(client, needs, call=lambda _: (peers.nothing,)):
    """Under new keys, since Dask would answer for one that it has not yet forgotten."""
    run = f"task-{time.monotonic_ns()}"
    keys = {name: (run, number) for number, name in enumerate(needs)}
    graph = {keys[name]: (*call(name), *map(keys.get, names)) for name, names in needs.items()}
    client.get(graph, [keys[name] for name in peers.sinks(needs)])


def no_ops(_):
    heading(
        f"{NO_OPS:,} no-op tasks on 2 workers of 2 threads, building and connecting included, time a task"
    )
    with dask_client(4) as client:
        for shape in ("fan", "layered"):
            needs = SHAPES[shape](NO_OPS)
            contenders = {
                "ours": partial(run_nodes, client, needs),
                "dask": partial(client_get, client, needs),
            }
            took = side_by_side(contenders, rounds=3)
            row(shape, took["ours"], "`client.get`", took["dask"], 2, at_most=True, unit="µs", per=NO_OPS)


def pause(length, *_):
    time.sleep(length)


def recorded(data):
    """The smallest instance of each application that has at least four tasks a thread, scaled in time."""
    chosen = {}
    for path in sorted(
        (data / "wfinstances").glob("*.json"), key=lambda path: (path.stat().st_size, path.name)
    ):
        workflow = json.loads(path.read_text())["workflow"]
        parents = {task["id"]: task["parents"] for task in workflow["specification"]["tasks"]}
        if len(parents) >= 4 * REPLAY_THREADS and (application := path.name.split("-")[0]) not in chosen:
            needs = {name: parents[name] for name in TopologicalSorter(parents).static_order()}
            costs = {task["id"]: task["runtimeInSeconds"] for task in workflow["execution"]["tasks"]}
            bound = longpole.plan(longpole.Graph(needs, costs), jobs=REPLAY_THREADS).lower_bound
            chosen[application] = needs, {name: cost * REPLAY_SECONDS / bound for name, cost in costs.items()}
    return dict(sorted(chosen.items()))


def replay(client, needs, sleeps, **options):
    task = longpole.task(pause)
    run_nodes(client, needs, lambda name, inputs: task.options(name=name)(sleeps[name], *inputs), **options)


def replays(data):
    heading(
        f"Recorded workflows as sleeps on {REPLAY_THREADS} threads, scaled to a bound of {REPLAY_SECONDS} s"
    )
    workflows, results = recorded(data), []
    with tempfile.TemporaryDirectory() as folder, dask_client(REPLAY_THREADS) as client:
        with ThreadPoolExecutor(
            len(workflows)
        ) as pool:  # History, from a first run of each on local threads.
            runs = [
                pool.submit(replay, None, needs, sleeps, store=f"{folder}/{name}", jobs=REPLAY_THREADS)
                for name, (needs, sleeps) in workflows.items()
            ]
        for run in runs:
            run.result()
        warm_up(client)
        for name, (needs, sleeps) in workflows.items():
            contenders = {
                "ours": partial(replay, client, needs, sleeps, store=f"{folder}/{name}"),
                "dask": partial(client_get, client, needs, lambda task, sleeps=sleeps: (pause, sleeps[task])),
            }
            results.append(took := side_by_side(contenders, rounds=1))
            row(f"{name}, {len(needs)} tasks", took["ours"], "`client.get`", took["dask"])
    ours, theirs = (geometric_mean(took[name] for took in results) for name in ("ours", "dask"))
    row("Geometric mean", ours, "`client.get`", theirs, 1)


def warm_up(client):
    """So that neither side pays for the workers' imports."""
    needs = independent(4 * REPLAY_THREADS)
    replay(client, needs, dict.fromkeys(needs, 0.01))
    client_get(client, needs)


@longpole.task
def read_slowly(block):
    time.sleep(0.5)  # So that the other reader goes to the other worker.
    return len(block), os.getpid()


def pass_large_value(address, stored):
    with tempfile.TemporaryDirectory() as folder:

        def run(size):
            block = longpole.task(os.urandom)(size)
            reads = longpole.merge(read_slowly(block), read_slowly(block))
            first, second = longpole.run(reads, cluster=address, store=folder if stored else None)[reads]
            assert first[0] == second[0] == size and first[1] != second[1]

        run(1)
        return time_and_memory(partial(run, VALUE_BYTES))


def large_value(_):
    heading("A 200 MB value, read on both of 2 workers: what the coordinator's peak memory grows by")
    with dask_client(2) as client:
        for work, stored in (("No store", False), ("With `store=`", True)):
            _, added = in_new_process("cluster", "pass_large_value", client.scheduler.address, stored)
            row(work, added, "the value", VALUE_BYTES, 0.1, at_most=True, unit="MiB")


def spend_cpu(address, size, length, stored):
    needs = layered(size, width=4 * REPLAY_THREADS)
    with tempfile.TemporaryDirectory() as folder:
        run = partial(replay, address, store=folder if stored else None)
        run({"warm": []}, {"warm": 0})
        start = time.process_time()
        run(needs, dict.fromkeys(needs, length))
        return [(time.process_time() - start) / size]


def coordinator(_):
    heading(f"The coordinator's CPU time a task, layered, on {REPLAY_THREADS} threads")
    with dask_client(REPLAY_THREADS) as client:
        for work, *case in [
            ("No-ops", NO_OPS, 0, False),
            ("Sleeps of 100 ms", 600, 0.1, False),
            ("Sleeps of 100 ms, with `store=`", 600, 0.1, True),
        ]:
            row(work, *in_new_process("cluster", "spend_cpu", client.scheduler.address, *case), unit="µs")


def feeding(_):
    heading(f"Keeping {MANY_THREADS} threads busy: 4 independent sleeps of 1 s a thread")
    needs = independent(4 * MANY_THREADS)
    with dask_client(MANY_THREADS) as client, tempfile.TemporaryDirectory() as folder:
        warm_up(client)
        took = seconds(partial(replay, client, needs, dict.fromkeys(needs, 1), store=folder), rounds=1)
    row("With `store=`", took, "no overhead", 4, at_most=True)


def grow_and_run(ours, minimum):
    """Seconds from a new cluster that has `minimum` workers to the end of the last task."""
    from distributed import Client, LocalCluster

    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with (
        LocalCluster(
            n_workers=minimum, threads_per_worker=1, silence_logs=logging.CRITICAL, **loopback
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        cluster.adapt(minimum=minimum, maximum=6)
        start = time.perf_counter()
        if ours:
            longpole.run(*[longpole.task(time.sleep)(1) for _ in range(18)], cluster=client)
        else:
            client.gather(client.map(time.sleep, [1] * 18, pure=False))
        return [time.perf_counter() - start]


def adaptive(_):
    heading("18 sleeps of 1 s on an adaptive cluster of at most 6 workers, with Dask's defaults")
    for minimum in (1, 0):
        ours, theirs = (
            in_new_process("cluster", "grow_and_run", side, minimum, rounds=3)[0] for side in (True, False)
        )
        row(f"From {minimum} of them", ours, "`client.map`", theirs, 1.3, at_most=True)


BENCHMARKS = [no_ops, replays, large_value, coordinator, feeding, adaptive]
