"""Follows workers as they come and go, and the scheduler for as long as it answers."""

import asyncio
import os
import time
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, Final

from longpole.core.units import format_duration
from longpole.executors.cluster import session
from longpole.executors.cluster.connection import Connection, unwatched
from longpole.executors.cluster.environment import portable_variables
from longpole.executors.cluster.messages import HEARTBEAT_SECONDS, RunInfo, WorkerInfo
from longpole.executors.cluster.placement import Amounts, DaskWorker
from longpole.executors.cluster.projects import Clash, ProjectInfo
from longpole.executors.protocol import Grants

_POLL_SECONDS: Final = 0.25
_LONGEST_SILENCE: Final = 30.0
_MOST_FAILED_JOINS: Final = 3
# A dead worker's guardian has killed its processes by then.
_ORPHAN_SECONDS: Final = 2.0


class Unusable(Exception):
    """The run cannot use this cluster, or can no longer. The message says why."""


class DaskWorkers:
    """Kept up to date on the connection's loop. `needs_folder` if the run has commands or files."""

    def __init__(
        self,
        connection: Connection,
        project: ProjectInfo,
        needs_folder: bool,
        patience: float,
        notice: Callable[[str], None],
    ) -> None:
        self.by_address: dict[str, DaskWorker] = {}
        self.by_session: dict[str, DaskWorker] = {}
        self.declared: set[str] = set()  # Resources that some worker has had.
        self.departures = 0
        self._project = project
        self.patience = patience
        self.notice = notice
        self.on_change: Callable[[], None] = lambda: None
        self.leftovers: dict[str, set[DaskWorker]] = {}  # Where an earlier try at a task may still run.
        self._connection = connection
        self.address = connection.address  # The scheduler's.
        self._needs_folder = needs_folder
        self._sessions = count()
        self._joining: dict[str, asyncio.Task[None]] = {}
        self._told: set[str] = set()
        self._failed_joins: dict[str, int] = {}
        self._empty_since: float | None = None

    def __iter__(self) -> Iterator[DaskWorker]:
        return iter(list(self.by_address.values()))

    def total(self, resource: str) -> int:
        return sum(worker.capacity[resource] for worker in self)

    def most(self, resource: str) -> int:
        return max((worker.capacity[resource] for worker in self), default=0)

    def amounts(self, grants: Grants) -> Amounts:
        """What a task takes of its worker. More `cpu` or `memory` than any worker has means a whole one."""
        amounts = {}
        for name, grant in grants.items():
            amount = len(grant) if isinstance(grant, tuple) else grant
            if name in ("cpu", "memory"):
                amounts[name] = amount if amount <= 1 else min(amount, self.most(name))
            elif name.lower() in self.declared:
                amounts[name.lower()] = amount
        return {name: amount for name, amount in amounts.items() if amount}

    def notice_once(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            self.notice(message)

    async def call(self, worker: DaskWorker, function: Callable[..., Any], *args: object) -> Any:
        """Calls a function of `session`, which takes the session's name first."""
        return await self._connection.call(worker.address, function, worker.session, *args)

    async def wait_for_workers(self, shortfall: Callable[[], str | None]) -> None:
        """Also waits, for a time, while `shortfall` names something that the workers so far lack."""
        try:  # It unpickles each task, and so imports the function that carries it out.
            await asyncio.wait_for(
                self._connection.client.run_on_scheduler(session.versions), _LONGEST_SILENCE
            )
        except Exception as error:
            raise Unusable(
                f"the scheduler at {self.address} cannot load Longpole: {error!r}; install it there too"
            ) from None
        give_up = None
        while not self.by_address or (lacking := shortfall()):
            if self.by_address and give_up is None:
                give_up = time.monotonic() + self.patience
                self.notice(f"{lacking} (waiting up to {format_duration(self.patience)})")
            elif self.by_address and give_up and time.monotonic() > give_up:
                raise Unusable(lacking)
            await self.refresh()
            if self._joining:
                await asyncio.wait(self._joining.values(), timeout=self.patience)
                self._collect_joins()
            else:
                await asyncio.sleep(_POLL_SECONDS)

    async def refresh(self, *, are_needed: bool = True) -> None:
        """Raises `Unusable`. An adaptive cluster may have no workers while none are needed."""
        self._collect_joins()
        present, running = await self._ask_scheduler()
        for worker in self:
            if worker.address not in present:
                self.drop(worker)
            elif worker.is_paused == (self._is_heard(worker) and worker.address in running):
                worker.is_paused = not worker.is_paused
                self.on_change()
        for address in present - self.by_address.keys() - self._joining.keys():
            self._joining[address] = unwatched(asyncio.create_task(self._join(address)))
        self._check_for_workers(are_needed, bool(present))

    def objection(self, worker: DaskWorker, needs_folder: bool) -> str | None:
        """Why a worker cannot run a task."""
        if needs_folder and not worker.info.sees_root:
            return (
                f"worker {worker.address} does not have the project folder {self._project.root}; commands, and "
                "tasks with inputs or outputs, need it at the same path on every worker, on a shared file system"
            )
        if worker.info.versions != session.versions():
            return (
                f"worker {worker.address} runs {worker.info.versions}, and this is {session.versions()}; "
                "they must be the same"
            )
        return None

    def drop(self, worker: DaskWorker) -> None:
        if not worker.gone:
            worker.gone = True
            self.departures += 1
            del self.by_address[worker.address], self.by_session[worker.session]
            self.on_change()

    async def wait_for_leftover(self, name: str) -> None:
        """A thread cannot be killed, so an ended run or a departed worker may still be at this task."""
        for worker in list(self.leftovers.get(name, ())):
            while name in await self._leftovers_on(worker):
                self.notice_once(f"'{name}' waits for an earlier try at it to end, on {worker.address}")
                await asyncio.sleep(_POLL_SECONDS)
        self.leftovers.pop(name, None)

    async def _leftovers_on(self, worker: DaskWorker) -> list[str]:
        """A departed worker that is shutting down still answers. One that does not is taken to be dead."""
        while True:
            give_up, is_gone = time.monotonic() + _ORPHAN_SECONDS, worker.gone
            asking = self.call(worker, session.leftovers, self._project.root, is_gone)
            try:
                return list(await asyncio.wait_for(asking, _ORPHAN_SECONDS))
            except Exception:
                await asyncio.sleep(give_up - time.monotonic() if is_gone else _POLL_SECONDS)
                if is_gone:
                    return []

    async def _ask_scheduler(self) -> tuple[set[str], set[str]]:
        client, seconds = self._connection.client, min(2 * self.patience, _LONGEST_SILENCE)
        lost = f"lost the Dask scheduler at {self.address}"
        if not self._connection.is_connected:
            raise Unusable(lost)
        question = asyncio.gather(client.scheduler.ncores(), client.scheduler.ncores_running())
        deadline = time.monotonic() + seconds
        try:
            # A scheduler that has died is seen on the client's own connection long before this times out.
            while not (await asyncio.wait([question], timeout=_POLL_SECONDS))[0]:
                if not self._connection.is_connected:
                    raise Unusable(lost)
                if time.monotonic() > deadline:
                    raise Unusable(f"{lost}: it has not answered for {format_duration(seconds)}")
            present, running = question.result()
        except (OSError, RuntimeError):
            raise Unusable(lost) from None
        finally:
            unwatched(question).cancel()
        return set(present), set(running)

    def _is_heard(self, worker: DaskWorker) -> bool:
        """A silent worker is not given up, since one whose task holds the interpreter is silent too."""
        seconds = min(self.patience, _LONGEST_SILENCE) + HEARTBEAT_SECONDS
        was_silent, worker.is_silent = worker.is_silent, time.monotonic() - worker.last_heard > seconds
        if worker.is_silent and not was_silent:
            self.notice(
                f"worker {worker.address} has been silent for {format_duration(seconds)}; its tasks wait for it, "
                "or for the scheduler to drop it (distributed.scheduler.worker-ttl, by default 5 minutes)"
            )
        return not worker.is_silent

    def _check_for_workers(self, are_needed: bool, some_are_present: bool) -> None:
        wait = format_duration(self.patience)
        if self.by_address or not are_needed:
            self._empty_since = None
        elif self._empty_since is None:
            self._empty_since = time.monotonic()
            if not some_are_present:
                self.notice(f"the cluster has no workers; waiting up to {wait} for one")
        elif time.monotonic() - self._empty_since > self.patience:
            raise Unusable(
                f"the cluster at {self.address} has had no workers{' that answer' * some_are_present} "
                f"for {wait}; start one with `dask worker {self.address}`, "
                "or set LONGPOLE_CLUSTER_WAIT to wait longer"
            )

    def _collect_joins(self) -> None:
        for address in [address for address, joining in self._joining.items() if joining.done()]:
            self._joining.pop(address).result()

    async def _join(self, address: str) -> None:
        name = f"{self._connection.run_id}-{next(self._sessions)}"
        run = RunInfo(
            name,
            self._connection.topic,
            self._connection.lifeline,
            self._project,
            os.path.realpath(self._project.root),
            portable_variables(),
        )
        try:
            info: WorkerInfo = await self._connection.call(address, session.join, run)
        except (OSError, KeyError) as error:  # It may just have left.
            self._failed_joins[address] = failures = self._failed_joins.get(address, 0) + 1
            if failures == _MOST_FAILED_JOINS:
                raise Unusable(f"worker {address} cannot be reached: {error}") from None
            return
        except Clash as clash:
            raise Unusable(
                f"worker {address} is serving a run that has another module '{clash}', or another version of it; "
                "wait for that run to end, or use other workers"
            ) from None
        except Exception as error:
            raise Unusable(
                f"worker {address} cannot load Longpole: {error}; install the same version on every worker"
            ) from None
        worker = DaskWorker(address, name, info)
        if problem := self.objection(worker, self._needs_folder):
            raise Unusable(problem)
        for leftover in info.leftovers:
            self.leftovers.setdefault(leftover, set()).add(worker)
        self.by_address[address] = self.by_session[name] = worker
        self.declared.update(worker.spellings)
        self.on_change()
