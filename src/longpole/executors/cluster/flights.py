"""Errands that are with Dask: which worker gets each, and what is heard of it. It runs on the link's loop.

A worker is normally given only what it can start at once, so that the best ready task takes the next free thread.
But a round trip through the scheduler takes milliseconds. While tasks are briefer than that, each thread gets a
queue, whose length is the *depth*. When tasks grow longer, what is still queued is taken back and placed anew.
"""

import asyncio
import marshal
import re
from bisect import insort
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from enum import Enum
from itertools import count
from time import monotonic
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task, TaskRef
from distributed import KilledWorker

from longpole.core.errors import TaskError
from longpole.core.units import format_duration
from longpole.executors.cluster import messages, session
from longpole.executors.cluster.link import Link, unwatched
from longpole.executors.cluster.members import Membership
from longpole.executors.cluster.messages import Refused, Report, Ticket
from longpole.executors.cluster.roster import Claim, Member
from longpole.executors.cluster.values import Held
from longpole.executors.protocol import GRACE_SECONDS, Attempt, Stop
from longpole.executors.python.process import print_as

if TYPE_CHECKING:
    from longpole.executors.cluster.dispatch import Errand

ROUND_TRIP_SECONDS: Final = 0.02
_DEEPEST: Final = 32
_SHORT_QUEUE: Final = 2  # Tasks a thread.
_MOST_QUEUED: Final = 512  # Each has one of the engine's threads waiting for it.
_NEWEST_SHARE: Final = 0.2  # Of the running mean of durations.
_LULL_SECONDS: Final = 0.2


class Setback(Enum):
    WORKER_LOST = "it may have started"
    TAKEN_BACK = "it did not start"


class Flight:
    """One ticket for one errand."""

    future: Any = None
    last_output: "asyncio.Future[None] | None" = None
    is_being_withdrawn = False

    def __init__(self, errand: "Errand", serial: int, member: Member, claim: Claim) -> None:
        self.errand = errand
        self.serial = serial
        self.member = member
        self.claim = claim
        self.outcome: asyncio.Future[Report | Setback] = asyncio.get_running_loop().create_future()
        self.input_keys = [held.future and held.future.key for held in errand.inputs]

    @property
    def lacks_inputs(self) -> bool:
        """One that has been made again since has a new key, which this flight does not wait for."""
        inputs = zip(self.errand.inputs, self.input_keys, strict=True)
        return any(held.is_missing or held.future.key != key for held, key in inputs)


class _Waiter(NamedTuple):
    rank: int
    errand: "Errand"
    bytes_held: Mapping[Member, int]
    since: float
    boarded: "asyncio.Future[Flight]"


class Flights:
    def __init__(self, link: Link, membership: Membership) -> None:
        self.may_queue = False
        self.on_slots: Callable[[int], None] = lambda _: None
        self._link = link
        self._membership = membership
        self._roster = membership.roster
        self._serials = count()
        self._waiting: list[_Waiter] = []
        self._told_of_wait = self._told_of_others = False
        self._flying: dict[int, Flight] = {}
        self._speakers: dict[int, Attempt] = {}  # Ended attempts whose background processes may yet write.
        self._launch_is_due = False
        self._launch_timer: asyncio.TimerHandle | None = None
        self._depth = 1
        self._mean_seconds = ROUND_TRIP_SECONDS
        self._last_report = monotonic()
        self._chores: set[asyncio.Task[Any]] = set()
        self._printer = ThreadPoolExecutor(1, "longpole-output")  # Passing output on can block.
        membership.on_change = self._roster_changed
        link.client.subscribe_topic(link.topic, self._hear)

    @property
    def slots(self) -> int:
        spare = sum(member.spare for member in self._roster.members.values())
        return (spare or self._roster.total("cpu")) * self._depth

    async def board(self, errand: "Errand") -> Flight:
        """Waits for a worker with room, and sends the errand there."""
        bytes_held: Counter[Member] = Counter()
        for held in errand.inputs:
            if held.holder:
                bytes_held[held.holder] += held.size
        boarded: asyncio.Future[Flight] = self._link.loop.create_future()
        waiter = _Waiter(errand.rank, errand, bytes_held, monotonic(), boarded)
        insort(self._waiting, waiter, key=lambda each: each.rank)
        if errand.grants.get("cpu", 1) not in (0, 1):
            self._set_pace(ROUND_TRIP_SECONDS)
        self._launch_soon()
        return await boarded

    def stop(self, flight: Flight, how: Stop) -> None:
        self._chore(self._withdraw(flight.member, [flight], how))
        if how is Stop.KILL:  # A worker that does not answer must not hold up the end of the run.
            self._link.loop.call_later(GRACE_SECONDS, self._land, flight, Setback.TAKEN_BACK)

    async def review(self) -> None:
        """Looks for what will never be heard of again."""
        if monotonic() - self._last_report > _LULL_SECONDS:
            self._set_pace(max(self._mean_seconds, ROUND_TRIP_SECONDS))
        await self.verify({held for flight in self._flying.values() for held in flight.errand.inputs})
        doubtful: dict[Member, list[Flight]] = {}
        for flight in list(self._flying.values()):
            member = flight.member
            if flight.lacks_inputs:
                doubtful.setdefault(member, []).append(flight)
            elif flight.future.status in ("error", "cancelled"):
                await self._explain(flight)
            elif member.is_paused or self._may_be_queued_in_vain(flight):
                doubtful.setdefault(member, []).append(flight)
        for member, flights in doubtful.items():
            if fresh := [flight for flight in flights if not flight.is_being_withdrawn]:
                self._chore(self._withdraw(member, fresh, None))
        self._review_waiting()

    async def verify(self, values: Iterable[Held]) -> None:
        """Lets go of results that Dask has dropped without a word, and would wait for ever to make again."""
        unsure = {held.future.key: held for held in values if held.future and held.future.status == "pending"}
        if unsure:
            states = await asyncio.wait_for(
                self._link.client.scheduler.get_task_status(keys=list(unsure)), self._membership.patience
            )
            for key, held in unsure.items():
                if states[key] not in ("processing", "memory"):
                    held.disown(key)

    async def drain_output(self) -> None:
        await self._link.loop.run_in_executor(self._printer, int)
        self._speakers.clear()

    def close(self) -> None:
        self._flying.clear()
        self._printer.shutdown(wait=False, cancel_futures=True)

    def _may_be_queued_in_vain(self, flight: Flight) -> bool:
        member, amounts = flight.member, flight.claim.amounts
        if member.used["cpu"] > member.capacity["cpu"] * self._depth:
            return True
        if flight.errand.near or flight.is_being_withdrawn or member.has_idle_thread:
            return False
        others = (each for each in self._roster.members.values() if each.could_fit_beside_others(amounts))
        if "cpu" not in amounts:
            return any(each.has_idle_thread for each in others)
        return member.used["cpu"] > member.spare * self._depth and any(others)

    def _roster_changed(self) -> None:
        for flight in [flight for flight in self._flying.values() if flight.member.gone]:
            self._land(flight, Setback.WORKER_LOST)
            self._set_pace(ROUND_TRIP_SECONDS)
        self.on_slots(self.slots)
        self._launch_soon()

    def _review_waiting(self) -> None:
        patience, members = self._membership.patience, self._roster.members.values()
        if self._flying and not self._told_of_others and not any(member.spare for member in members):
            self._told_of_others = True
            self._membership.notice("other work holds all of the cluster's threads; waiting for it")
        for waiter in self._waiting:
            if monotonic() - waiter.since < patience or waiter.boarded.done() or not members:
                continue
            amounts = self._roster.amounts(waiter.errand.grants)
            if not any(member.could_ever_fit(amounts) for member in members):
                asked = ", ".join(f"{amount} {name}" for name, amount in amounts.items())
                wait = format_duration(patience)
                waiter.boarded.set_exception(TaskError(f"needs {asked}, which no worker has had for {wait}"))
            elif not self._told_of_wait:
                self._told_of_wait = True
                self._membership.notice(
                    f"'{waiter.errand.order.name}' waits for a worker to have room for it"
                )

    def _launch_soon(self) -> None:
        """A submission costs the scheduler more than a task does, so errands gather behind a queue."""
        if not self._waiting or self._launch_is_due:
            return
        loop = self._link.loop
        if self._depth == 1 or len(self._flying) <= _SHORT_QUEUE * self._roster.total("cpu"):
            self._launch_is_due = True
            loop.call_soon(self._launch, context=Context())
        elif not self._launch_timer:
            self._launch_timer = loop.call_later(ROUND_TRIP_SECONDS, self._launch, context=Context())

    def _launch(self) -> None:
        if self._launch_timer:
            self._launch_timer.cancel()
        self._launch_is_due, self._launch_timer = False, None
        waiting, self._waiting = self._waiting, []
        batch: list[Flight] = []
        too_much: set[object] = set()
        for waiter in waiting:
            errand = waiter.errand
            if waiter.boarded.done():
                continue
            amounts = self._roster.amounts(errand.grants)
            near = errand.near if errand.near and not errand.near.gone else None
            demand = (near, *amounts.items())
            among = [near] if near else self._roster.members.values()
            if demand in too_much or not (
                member := self._roster.choose(amounts, waiter.bytes_held, self._depth, among)
            ):
                too_much.add(demand)
                self._waiting.append(waiter)
            elif problem := self._membership.objection(member, errand.needs_folder):
                waiter.boarded.set_exception(TaskError(problem))
            else:
                errand.flight = flight = Flight(errand, next(self._serials), member, member.take(amounts))
                self._flying[flight.serial] = flight
                waiter.boarded.set_result(flight)
                if flight.lacks_inputs:
                    self._land(flight, Setback.TAKEN_BACK)
                else:
                    batch.append(flight)
        if batch:
            self._submit(batch)

    def _submit(self, batch: list[Flight]) -> None:
        tasks, workers, priorities, resources = {}, {}, {}, {}
        for flight in batch:
            errand, member, claim = flight.errand, flight.member, flight.claim
            family = re.sub(r"\W", "_", errand.order.name.partition("@")[0])[:40]
            key = f"{family}-{self._link.run_id}", flight.serial
            ticket = Ticket(
                member.session, flight.serial, member.grants(claim, errand.grants), "cpu" in claim.amounts
            )
            header = messages.pack_header(ticket, errand.order)
            inputs = map(TaskRef, flight.input_keys)
            tasks[key] = Task(key, session.execute, header, errand.body, *inputs)
            workers[key], priorities[key], resources[key] = (
                [member.address],
                -errand.rank if ticket.takes_a_thread else 0,  # The others keep nothing waiting.
                member.dask_resources(claim),
            )
        annotations = {"workers": workers.get, "priority": priorities.get}
        if any(resources.values()):
            annotations["resources"] = resources.get
        graph = HighLevelGraph({"longpole": MaterializedLayer(tasks, annotations)}, {"longpole": set()})
        try:
            futures = self._link.client.get(graph, list(tasks), sync=False)
        except Exception as error:
            for flight in batch:
                self._land(flight, TaskError(f"cannot be sent to the cluster: {error}"))
            return
        for flight, future in zip(batch, futures, strict=True):
            flight.future = future

    def _hear(self, event: tuple[float, bytes]) -> None:
        from_session, serial, kind, detail = marshal.loads(event[1])
        flight = self._flying.get(serial)
        attempt = flight.errand.attempt if flight else self._speakers.get(serial)
        if kind in (messages.OUTPUT, messages.PRINTED):
            shown = self._link.loop.run_in_executor(self._printer, _show, attempt, kind, detail)
            size = len(detail if kind == messages.OUTPUT else detail[1])
            shown.add_done_callback(lambda _: self._acknowledge(from_session, size))
            if flight:
                flight.last_output = shown
        elif kind == messages.TAKEN:
            if member := self._member_in(from_session):
                member.last_heard = monotonic()
                if member.taken != detail:
                    member.taken = detail
                    self._roster_changed()
        elif flight and kind == messages.MISSED:
            for position in detail:
                flight.errand.inputs[position].disown(flight.input_keys[position])
            self._land(flight, Setback.TAKEN_BACK)
        elif flight and kind == messages.ENDED:
            self._ended(flight, Report(*detail))
        elif flight and attempt:
            attempt.host.run_deadline(attempt, True)

    def _ended(self, flight: Flight, report: Report) -> None:
        if attempt := flight.errand.attempt:
            if flight.errand.order.has_deadline:
                attempt.host.run_deadline(attempt, False)
            if report.left_processes:
                self._speakers[flight.serial] = attempt
        self._last_report = monotonic()
        # One long task outweighs any number of brief ones before it.
        mean = self._mean_seconds + _NEWEST_SHARE * (min(report.seconds, 1.0) - self._mean_seconds)
        self._set_pace(mean)
        self._land(flight, report)

    def _set_pace(self, mean_seconds: float) -> None:
        self._mean_seconds = mean_seconds
        deepest = min(_DEEPEST, _MOST_QUEUED // max(self._roster.total("cpu"), 1)) if self.may_queue else 1
        wanted = max(1, min(deepest, int(ROUND_TRIP_SECONDS / max(mean_seconds, 1e-6))))
        depth = 1 << wanted.bit_length() - 1  # Powers of two, so that it seldom changes.
        if depth != self._depth:
            self._depth = depth
            self.on_slots(self.slots)

    def _land(self, flight: Flight, outcome: Report | Setback | TaskError) -> None:
        if not self._flying.pop(flight.serial, None):
            return
        flight.member.give_back(flight.claim)
        self._launch_soon()
        if not isinstance(outcome, Report):
            flight.future = None
        if flight.outcome.done():
            return
        if isinstance(outcome, TaskError):
            flight.outcome.set_exception(outcome)
        else:
            flight.outcome.set_result(outcome)

    async def _explain(self, flight: Flight) -> None:
        """For a Dask task that has failed, which one of Longpole's never does by itself."""
        if flight.future.status == "cancelled":
            self._chore(self._withdraw(flight.member, [flight], None))
            return
        error = await flight.future.exception()
        if isinstance(error, Refused | KilledWorker):
            if not flight.lacks_inputs:  # If there is a worker at its address, that is a new one.
                self._membership.drop(flight.member)
        else:
            self._land(flight, TaskError(f"the cluster could not run it: {type(error).__name__}: {error}"))

    async def _withdraw(self, member: Member, flights: list[Flight], how: Stop | None) -> None:
        """Only the worker can say whether a task has started, and promise that it will not."""
        by_serial = {flight.serial: flight for flight in flights}
        for flight in flights:
            flight.is_being_withdrawn = True
        try:
            unstarted = await self._link.call(
                member.address, session.withdraw, member.session, [*by_serial], how
            )
        except Exception:
            for flight in flights:
                flight.is_being_withdrawn = False
            raise
        for serial in unstarted:
            self._land(by_serial[serial], Setback.TAKEN_BACK)

    def _member_in(self, session: str) -> Member | None:
        return next((member for member in self._roster.members.values() if member.session == session), None)

    def _acknowledge(self, from_session: str, size: int) -> None:
        if member := self._member_in(from_session):
            member.unacknowledged += size
            if member.unacknowledged >= messages.OUTPUT_WINDOW // 2:
                size, member.unacknowledged = member.unacknowledged, 0
                self._chore(self._link.call(member.address, session.acknowledge, member.session, size))

    def _chore(self, work: Coroutine[Any, Any, Any]) -> None:
        """A message to a worker. If it fails, the worker is gone, which the next review finds."""
        chore = unwatched(self._link.loop.create_task(work))
        self._chores.add(chore)
        chore.add_done_callback(self._chores.discard)


def _show(attempt: Attempt | None, kind: int, detail: Any) -> None:
    if attempt is None:
        return
    if kind == messages.OUTPUT:
        attempt.host.output(attempt, detail)
    else:
        Context().run(print_as, attempt, *detail)
