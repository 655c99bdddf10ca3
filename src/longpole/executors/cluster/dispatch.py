"""Gets errands done on workers, and done again if a worker is lost. All of it runs on the link's loop."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Sequence
from itertools import count
from typing import Any, Final, TypeVar
from weakref import WeakSet

from longpole.core.errors import TaskError
from longpole.executors.cluster.flights import Flight, Flights, Setback
from longpole.executors.cluster.link import Link, unwatched
from longpole.executors.cluster.members import Membership, Unusable
from longpole.executors.cluster.messages import Order, Report
from longpole.executors.cluster.roster import Member
from longpole.executors.cluster.values import Held
from longpole.executors.protocol import Attempt, Grants, Stop
from longpole.executors.python import shipping
from longpole.model.program import Job

_TICK_SECONDS: Final = 0.25
_LOSSES_BEFORE_ISOLATION: Final = 2
_MOST_LOSSES: Final = 4
_MOST_FETCHES: Final = 4

T = TypeVar("T")

_serials = count()


def needs_folder(job: Job) -> bool:
    return job.executor == "command" or (job.files is not None and any(job.files))


class Errand:
    """One attempt's order, until it has been carried out."""

    stop: Stop | None = None
    flight: Flight | None = None
    carrier: "asyncio.Task[Any] | None" = None
    near: Member | None = None  # The worker that must run it, while that one lasts.

    def __init__(
        self, attempt: Attempt | None, order: Order, body: bytes, inputs: Sequence[Held], grants: Grants
    ) -> None:
        self.attempt = attempt
        self.order = order
        self.body = body
        self.inputs = inputs
        self.grants = grants
        self.needs_folder = bool(attempt and needs_folder(attempt.job))
        self.rank = next(_serials)  # The engine starts tasks best first.


class Dispatcher:
    def __init__(self, link: Link, membership: Membership) -> None:
        self.on_failure: Callable[[str], None] = lambda _: None
        self.flights = Flights(link, membership)
        self._link = link
        self._membership = membership
        self.failure: str | None = None
        self.uncopied: WeakSet[Held] = WeakSet()  # Results that only workers have.
        self._carriers: dict[asyncio.Task[Any], Errand | None] = {}

    async def watch(self) -> None:
        """Runs until it is cancelled, or the cluster is lost."""
        departures = 0
        try:
            while True:
                await self._membership.refresh()
                if departures != (departures := self._membership.departures):
                    await self._restore_all()
                await self.flights.review()
                await asyncio.sleep(_TICK_SECONDS)
        except Unusable as error:
            self._fail(str(error))
        except Exception as error:
            self._fail(f"the connection to the cluster failed: {type(error).__name__}: {error}")

    async def attend(self, work: Coroutine[Any, Any, T], errand: Errand | None = None) -> T:
        """Does the work, but raises `TaskError` if the errand is stopped or the cluster lost."""
        carrier = asyncio.current_task()
        assert carrier
        self._carriers[carrier] = errand
        if errand:
            errand.carrier = carrier
        try:
            if self.failure:
                raise TaskError(self.failure)
            return await work
        except asyncio.CancelledError:
            raise TaskError(self.failure or "was stopped") from None
        finally:
            work.close()
            del self._carriers[carrier]
            if errand:
                errand.carrier = errand.flight = None

    def stop(self, errand: Errand, how: Stop) -> None:
        errand.stop = how
        if errand.flight:
            self.flights.stop(errand.flight, how)
        if errand.carrier and not (errand.flight and self._link.is_connected):
            errand.carrier.cancel()

    def close(self) -> None:
        self.failure = self.failure or "the run has ended"
        self.flights.close()
        for carrier in self._carriers:
            carrier.cancel()

    def _fail(self, reason: str) -> None:
        """The engine then stops its attempts, which makes them cancelled rather than failed."""
        self.failure = reason
        self.on_failure(reason)
        for carrier, errand in self._carriers.items():
            if errand is None:
                carrier.cancel()
            elif errand.stop:
                self.stop(errand, errand.stop)

    async def carry_out(self, errand: Errand) -> tuple[Report, Flight]:
        losses = 0
        for held in errand.inputs:
            held.users += 1
        try:
            while not errand.stop:
                if errand.order.name in self._membership.leftovers:
                    await self._membership.wait_for_leftover(errand.order.name)
                await self._restore(errand.inputs)
                flight = await self.flights.board(errand)
                outcome = await flight.outcome
                errand.flight = None
                if flight.last_output:
                    await asyncio.wait([flight.last_output])
                if isinstance(outcome, Report) and not errand.stop:
                    return outcome, flight
                if outcome is Setback.WORKER_LOST and not errand.stop:
                    losses += 1
                    self._after_loss(errand, flight.member, losses)
            raise TaskError("was stopped")
        finally:
            for held in errand.inputs:
                held.let_go()

    def _after_loss(self, errand: Errand, member: Member, losses: int) -> None:
        order = errand.order
        if order.has_deadline and errand.attempt:
            errand.attempt.host.run_deadline(errand.attempt, False)
        self._membership.leftovers.setdefault(order.name, set()).add(member)
        if losses == _MOST_LOSSES:
            raise TaskError(
                f"lost its worker {losses} times, last {member.address}; it may be running out of memory"
            )
        if losses == _LOSSES_BEFORE_ISOLATION and order.executor in ("thread", "async"):
            # It may be what kills them. In a process of its own it takes no neighbour with it.
            errand.order = order._replace(executor="process")

    async def _restore_all(self) -> None:
        """Together, lost values share the ancestors that must run again. One by one, each would repeat them."""
        wanted = [held for held in self.uncopied if held.users]
        await self.flights.verify(wanted)
        for held in wanted:
            if held.users and held.is_missing:
                self._restoring(held)

    async def _restore(self, inputs: Iterable[Held]) -> None:
        while missing := [self._restoring(held) for held in inputs if held.is_missing]:
            for restoring in missing:
                await asyncio.shield(restoring)

    def _restoring(self, held: Held) -> "asyncio.Task[None]":
        if not held.restoring or held.restoring.done():
            held.restoring = unwatched(asyncio.create_task(self._make_again(held)))
        return held.restoring

    async def _make_again(self, held: Held) -> None:
        if held.read_copy:
            errand = Errand(None, Order(held.name), held.read_copy(), (), {})
        else:
            assert held.errand
            self._membership.notice(f"the value of '{held.name}' was lost with a worker, so it runs again")
            first = held.errand
            order = first.order._replace(has_deadline=False, wanted_back=False)
            errand = Errand(first.attempt, order, first.body, first.inputs, first.grants)
        report, flight = await self.carry_out(errand)
        if report.error:
            raise TaskError(
                f"the value of '{held.name}' was lost with a worker, and running it again failed: "
                + shipping.summary_of(report.error)
            )
        if held.users:
            held.future, held.holder = flight.future, flight.member

    async def fetch(self, held: Held) -> bytes:
        for _ in range(_MOST_FETCHES):
            await self._restore([held])
            key = held.future.key
            fetching = unwatched(asyncio.ensure_future(self._link.client.gather(held.future, direct=False)))
            try:
                while not fetching.done() and not held.is_missing:
                    await asyncio.wait([fetching], timeout=_TICK_SECONDS)
                    await self.flights.verify([] if fetching.done() else [held])
                if fetching.done() and not fetching.cancelled() and not fetching.exception():
                    if (data := fetching.result()) is not None:
                        return bytes(data)
                    held.disown(key)
            finally:
                fetching.cancel()
        raise TaskError(f"the value of '{held.name}' could not be fetched from the cluster")
