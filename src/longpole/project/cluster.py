"""A run's cluster: the connection, the checks that come before a run, and what the engine is told during one."""

import asyncio
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, Final, cast

from longpole.core.errors import TaskError, UsageError
from longpole.core.order import TICKS_PER_SECOND
from longpole.core.resources import Capacities
from longpole.core.units import parse_duration
from longpole.engine.engine import Engine
from longpole.executors.command.executor import CommandExecutor
from longpole.executors.protocol import Attempt, Executor
from longpole.model.program import TERMINAL, Program
from longpole.planning.costs import Estimates
from longpole.project.hardware import usable_cpus

try:
    from longpole.executors.cluster.dispatch import Dispatcher, needs_folder
    from longpole.executors.cluster.executor import ClusterExecutor, Shipper
    from longpole.executors.cluster.flights import ROUND_TRIP_SECONDS
    from longpole.executors.cluster.link import Link
    from longpole.executors.cluster.local import local_cluster
    from longpole.executors.cluster.members import Membership, Unusable
    from longpole.executors.cluster.projects import describe
    from longpole.executors.cluster.roster import GPU
    from longpole.executors.cluster.values import RemoteValue, localise
except ModuleNotFoundError as missing:
    raise UsageError(
        f"a cluster needs Dask, and '{missing.name}' is not installed; "
        'run: pip install "longpole[dask]" (in a checkout of Longpole: pip install ".[dask]")'
    ) from None

_PATIENCE_VARIABLE: Final = "LONGPOLE_CLUSTER_WAIT"
_DEFAULT_PATIENCE: Final = "15s"
_LONGEST_CONNECT: Final = 10.0
_LEAVE_SECONDS: Final = 2.0


@contextmanager
def connect(
    target: Any,
    program: Program,
    notice: Callable[[str], None],
    *,
    jobs: int | None = None,
    resources: Capacities | None = None,
    state_folder: str | None = None,
    interactive_stdout: int | None = None,
) -> Iterator["Cluster"]:
    """`jobs` caps the slots. `resources` are those that the run declares. Raises `UsageError`."""
    patience = _patience()
    is_local = isinstance(target, str) and target == "local"
    with ExitStack() as stack:
        if is_local:
            target = stack.enter_context(local_cluster(jobs or usable_cpus(), usable_cpus()))
        link = Link()
        stack.callback(link.close)
        link.open(target, _LONGEST_CONNECT if is_local else min(patience, _LONGEST_CONNECT))
        shipped = [job for job in set(program.jobs) if job and not job.interactive]
        project = describe(program.root, any(job.executor != "command" for job in shipped))
        membership = Membership(link, project, any(map(needs_folder, shipped)), patience, notice)
        cluster = Cluster(link, membership, program, jobs, state_folder, interactive_stdout)
        stack.callback(cluster.close)
        cluster.declared = declared = resources or {}
        try:
            link.wait(membership.wait_for_workers(lambda: None if is_local else cluster.shortfall(declared)))
        except Unusable as error:
            raise UsageError(str(error)) from None
        yield cluster


class Cluster:
    def __init__(
        self,
        link: Link,
        membership: Membership,
        program: Program,
        most_jobs: int | None,
        state_folder: str | None,
        interactive_stdout: int | None,
    ) -> None:
        self._link = link
        self._membership = membership
        self._roster = membership.roster
        self._program = program
        self._most_jobs = most_jobs
        self._dispatcher = dispatcher = link.wait(_make_dispatcher(link, membership))
        self._shipper = shipper = Shipper(link, dispatcher, self._roster, self._is_needed_here, state_folder)
        self._local_commands = cache(lambda: CommandExecutor(interactive_stdout))
        self.executors: Mapping[str, Executor] = {
            kind: ClusterExecutor(shipper, kind, self._local_commands, self._finish)
            for kind in ("thread", "async", "process", "command")
        }
        self.declared: Capacities = {}  # By the pipeline.
        self._engine: Engine | None = None  # While it runs.

    @property
    def jobs(self) -> int:
        return self._capped(self._roster.total("cpu"))

    @property
    def resources(self) -> Capacities:
        """As the workers are now."""
        roster, declared = self._roster, self.declared
        members = list(roster.members.values())
        resources: dict[str, int | Sequence[str]]
        resources = {
            name: roster.total(name.lower()) for member in members for name in member.profile.resources
        }
        resources |= {name.lower(): total for name, total in resources.items()}
        for reserved in ("cpu", "memory", "io"):
            resources.pop(reserved, None)
        # A count in the pipeline limits the whole run, but only workers know which GPUs there are.
        resources |= {
            name: amount for name, amount in declared.items() if name != GPU or GPU not in roster.declared
        }
        resources.setdefault("memory", roster.total("memory"))
        return resources

    def shortfall(self, declared: Capacities) -> str | None:
        """A demand that no worker can meet."""
        roster, graph = self._roster, self._program.graph
        for task, rule in graph.rules.items():
            for name, amount in rule.traits.resources.items():
                if name in ("cpu", "memory", "io", TERMINAL) or not amount:
                    continue
                on_workers = name.lower() in roster.declared or name not in declared or name == GPU
                if on_workers and amount > (most := roster.most(name.lower())):
                    has = f"more than {most}" if most else "any"
                    return (
                        f"task '{graph.names[task]}' asks for {amount} of '{name}', but no worker has {has}; "
                        f"start one with `dask worker {self._link.address} --resources {name}={amount}`"
                    )
        return None

    def watch(self, engine: Engine, estimates: Estimates) -> None:
        """Has the engine's slots and resources follow the workers, and aborts it if the cluster is lost."""
        known = [ticks for task, ticks in enumerate(estimates.ticks) if task not in estimates.guessed]
        flights = self._dispatcher.flights
        flights.may_queue = sum(known) <= len(known) * ROUND_TRIP_SECONDS * TICKS_PER_SECOND
        flights.on_slots = lambda slots: engine.resize(self._capped(slots), self.resources)
        self._membership.notice = engine.notice
        self._dispatcher.on_failure = engine.abort
        self._engine = engine
        flights.on_slots(flights.slots)
        self._watching = asyncio.run_coroutine_threadsafe(self._dispatcher.watch(), self._link.loop)

    def close(self) -> None:
        self._link.wait(self._leave())
        self._shipper.close()

    def _capped(self, slots: int) -> int:
        return max(1, min(slots, self._most_jobs or slots))

    def _is_needed_here(self, attempt: Attempt) -> bool:
        kept = self._program.kept
        return kept is None or attempt.name in kept or bool(self._program.graph.traits(attempt.task).branches)

    def _finish(self, hurried: Callable[[], bool]) -> None:
        """Each executor calls this as it is closed, before the run's outcome is settled."""
        engine, self._engine = self._engine, None
        if engine:
            self._bring_back(engine)
            self._shipper.stop_leftovers(hurried)
            if self._local_commands.cache_info().currsize:
                self._local_commands().close(hurried)
            self._membership.notice = self._dispatcher.on_failure = lambda _: None

    def _bring_back(self, engine: Engine) -> None:
        """What was asked for may hold results that are still on workers, as a merge does."""
        values = cast(dict[str, Any], engine.values)
        for name in self._program.kept or ():
            if name in values:
                try:
                    values[name] = localise(values[name], RemoteValue.fetch)
                except TaskError as error:
                    del values[name]
                    engine.abort(f"cannot fetch the value of '{name}': {error}")

    async def _leave(self) -> None:
        self._membership.notice = self._dispatcher.on_failure = lambda _: None
        self._dispatcher.close()
        if self._link.is_connected and (members := self._roster.members.values()):
            calls = map(self._membership.leave, members)
            await asyncio.wait([asyncio.gather(*calls, return_exceptions=True)], timeout=_LEAVE_SECONDS)


async def _make_dispatcher(link: Link, membership: Membership) -> Dispatcher:
    return Dispatcher(link, membership)


def _patience() -> float:
    text = os.environ.get(_PATIENCE_VARIABLE) or _DEFAULT_PATIENCE
    try:
        return parse_duration(text)
    except (UsageError, ValueError):
        raise UsageError(
            f"{_PATIENCE_VARIABLE} must be a duration, such as 90s or 10m, not {text!r}"
        ) from None
