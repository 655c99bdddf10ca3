"""A run's cluster: the connection, the checks that come before a run, and what the engine is told during one."""

import asyncio
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import islice
from typing import Any, Final, cast

from longpole.core.errors import TaskError, UsageError
from longpole.core.fit_queue import MOST_AMOUNT
from longpole.core.graph import Graph
from longpole.core.machine import Machine
from longpole.core.order import TICKS_PER_SECOND
from longpole.core.resources import Capacities
from longpole.core.states import READY
from longpole.core.units import parse_duration
from longpole.engine.engine import Engine
from longpole.model.program import TERMINAL, Program
from longpole.planning.costs import Estimates
from longpole.project.hardware import usable_cpus, usable_memory

try:
    from longpole.executors.cluster import session
    from longpole.executors.cluster.backlog import DaskBacklog
    from longpole.executors.cluster.connection import Connection
    from longpole.executors.cluster.executor import ClusterExecutor, needs_folder
    from longpole.executors.cluster.local import local_cluster
    from longpole.executors.cluster.placement import GPU
    from longpole.executors.cluster.projects import describe
    from longpole.executors.cluster.submitter import ROUND_TRIP_SECONDS
    from longpole.executors.cluster.values import RemoteValue, localise
    from longpole.executors.cluster.workers import DaskWorkers, Unusable
except ModuleNotFoundError as missing:
    raise UsageError(
        f"a cluster needs Dask, and '{missing.name}' is not installed; "
        'run: pip install "longpole[dask]" (in a checkout of Longpole: pip install ".[dask]")'
    ) from None

# The executors whose tasks go to workers. The others need this machine.
_SHIPPED: Final = ("thread", "async", "process", "command")

_PATIENCE_VARIABLE: Final = "LONGPOLE_CLUSTER_WAIT"
_DEFAULT_PATIENCE: Final = "15s"
_LONGEST_CONNECT: Final = 10.0
_LEAVE_SECONDS: Final = 2.0
_BACKLOG_SECONDS: Final = 0.25
_LONGEST_BACKLOG: Final = 2000  # Tasks.


class Cluster:
    """A number of `jobs` caps the slots. `declared` are the run's own resources."""

    def __init__(self, program: Program, jobs: object, declared: Capacities) -> None:
        self._program = program
        self._most_jobs = jobs if isinstance(jobs, int) else None
        self._declared = declared

    def connect(
        self, target: Any, stack: ExitStack, notice: Callable[[str], None], state_folder: str | None
    ) -> None:
        """The connection lasts until `stack` is closed. Raises `UsageError`."""
        program, patience = self._program, _patience()
        is_local = isinstance(target, str) and target == "local"
        if is_local:
            target = stack.enter_context(local_cluster(self._most_jobs or usable_cpus(), usable_cpus()))
            self._declared = {"memory": usable_memory() or MOST_AMOUNT, **self._declared}  # Workers share it.
        self._connection = connection = Connection()
        self._backlog = DaskBacklog(connection)
        stack.callback(connection.close)
        connection.open(target, _LONGEST_CONNECT if is_local else min(patience, _LONGEST_CONNECT))
        shipped = [spec for spec in set(program.specs) if spec and spec.executor in _SHIPPED]
        project = describe(program.root, not all(spec.is_command for spec in shipped))
        self._workers = DaskWorkers(connection, project, any(map(needs_folder, shipped)), patience, notice)
        self.executor = ClusterExecutor(connection, self._workers, program, state_folder, self._bring_back)
        self._dispatcher = self.executor.dispatcher
        stack.callback(self.executor.copies.close)
        stack.callback(lambda: connection.wait(self._leave()))
        try:
            connection.wait(self._wait_for_workers(can_grow=not is_local))
        except Unusable as error:
            raise UsageError(str(error)) from None

    @property
    def jobs(self) -> int:
        return self._capped(self._workers.total("cpu"))

    @property
    def resources(self) -> Capacities:
        """As the workers are now."""
        workers, declared = self._workers, self._declared
        resources: dict[str, int | Sequence[str]]
        resources = {
            name: workers.total(name.lower()) for worker in workers for name in worker.info.resources
        }
        resources |= {name.lower(): total for name, total in resources.items()}
        for reserved in ("cpu", "memory", "io"):
            resources.pop(reserved, None)
        # A count in the pipeline limits the whole run, but only workers know which GPUs there are.
        resources |= {
            name: amount for name, amount in declared.items() if name != GPU or GPU not in workers.declared
        }
        resources.setdefault("memory", workers.total("memory"))
        return resources

    async def _wait_for_workers(self, *, can_grow: bool) -> None:
        graph = self._program.graph
        if not await self._connection.client.scheduler.ncores():
            first = (task for task, waits in enumerate(graph.wait_counts) if not waits)
            self._backlog.show(_by_family(graph, first, self._most_jobs))
        await self._workers.wait_for_workers(lambda: self._shortfall() if can_grow else None)

    def _shortfall(self) -> str | None:
        """A demand that no worker can meet."""
        workers, graph = self._workers, self._program.graph
        for task, rule in graph.rules.items():
            for name, amount in rule.traits.resources.items():
                if name in ("cpu", "memory", "io", TERMINAL) or not amount:
                    continue
                on_workers = name.lower() in workers.declared or name not in self._declared or name == GPU
                if on_workers and amount > (most := workers.most(name.lower())):
                    has = f"more than {most}" if most else "any"
                    return (
                        f"task '{graph.names[task]}' asks for {amount} of '{name}', but no worker has {has}; "
                        f"start one with `dask worker {self._connection.address} --resources {name}={amount}`"
                    )
        return None

    def runs(self, executor: str) -> bool:
        return executor in _SHIPPED

    def watch(self, engine: Engine, machine: Machine, estimates: Estimates) -> None:
        """Has the engine's slots and resources follow the workers, and aborts it if the cluster is lost."""
        known = [ticks for task, ticks in enumerate(estimates.ticks) if task not in estimates.guessed]
        submitter = self._dispatcher.submitter
        submitter.may_queue = sum(known) <= len(known) * ROUND_TRIP_SECONDS * TICKS_PER_SECOND
        submitter.on_slots = lambda slots: engine.resize(self._capped(slots), self.resources)
        self._workers.notice = engine.notice
        self._dispatcher.on_failure = engine.abort
        self._engine = engine
        submitter.on_slots(submitter.slots)
        asyncio.run_coroutine_threadsafe(self._dispatcher.watch(), self._connection.loop)
        asyncio.run_coroutine_threadsafe(self._show_backlog(engine, machine), self._connection.loop)

    async def _show_backlog(self, engine: Engine, machine: Machine) -> None:
        def count_ready() -> None:
            most = self._most_jobs and max(self._most_jobs - machine.jobs, 0)
            if self._dispatcher.submitter.depth > 1:  # More workers would not speed up such brief tasks.
                most = 0
            ready = _by_family(machine.graph, _ready_tasks(machine.states), most)
            self._connection.loop.call_soon_threadsafe(self._backlog.show, ready)

        while not self._dispatcher.failure:
            await asyncio.sleep(_BACKLOG_SECONDS)
            engine.post(count_ready)

    def _capped(self, slots: int) -> int:
        return max(1, min(slots, self._most_jobs or slots))

    def _bring_back(self) -> None:
        """What was asked for may hold results that are still on workers, as a merge does."""
        values = cast(dict[str, Any], self._engine.values)
        for name in self._program.kept or ():
            if name in values:
                try:
                    values[name] = localise(values[name], RemoteValue.fetch)
                except TaskError as error:
                    del values[name]
                    self._engine.abort(f"cannot fetch the value of '{name}': {error}")
        self._workers.notice = self._dispatcher.on_failure = lambda _: None

    async def _leave(self) -> None:
        self._workers.notice = self._dispatcher.on_failure = lambda _: None
        self._dispatcher.close()
        if self._connection.is_connected:
            calls = [
                self._workers.call(each, session.leftovers, self._program.root, True)
                for each in self._workers
            ]
            await asyncio.wait([asyncio.gather(*calls, return_exceptions=True)], timeout=_LEAVE_SECONDS)


def _ready_tasks(states: bytearray) -> Iterator[int]:
    task = -1
    while (task := states.find(READY, task + 1)) >= 0:
        yield task


def _by_family(graph: Graph, tasks: Iterable[int], most: int | None) -> Counter[str]:
    shown = islice(tasks, _LONGEST_BACKLOG if most is None else min(most, _LONGEST_BACKLOG))
    return Counter(str(graph.id(task).family) for task in shown)


def _patience() -> float:
    text = os.environ.get(_PATIENCE_VARIABLE) or _DEFAULT_PATIENCE
    try:
        return parse_duration(text)
    except (UsageError, ValueError):
        raise UsageError(
            f"{_PATIENCE_VARIABLE} must be a duration, such as 90s or 10m, not {text!r}"
        ) from None
