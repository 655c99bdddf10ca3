"""Gets requests done on workers, and done again if a worker is lost. It runs on the connection's loop."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, Final, TypeVar
from weakref import WeakSet

from longpole.core.errors import TaskError
from longpole.executors.cluster.connection import Connection, unwatched
from longpole.executors.cluster.messages import Header, Report
from longpole.executors.cluster.requests import DaskValue, Interruption, Submission, WorkRequest
from longpole.executors.cluster.submitter import Submitter
from longpole.executors.cluster.workers import DaskWorkers, Unusable
from longpole.executors.protocol import Stop
from longpole.executors.python import shipping

_TICK_SECONDS: Final = 0.25
_LOSSES_BEFORE_ISOLATION: Final = 2
_MOST_LOSSES: Final = 4
_MOST_FETCHES: Final = 4

T = TypeVar("T")


class Dispatcher:
    def __init__(self, connection: Connection, workers: DaskWorkers) -> None:
        self.on_failure: Callable[[str], None] = lambda _: None
        self.submitter = Submitter(connection, workers)
        self.failure: str | None = None
        self.uncopied: WeakSet[DaskValue] = WeakSet()  # Results that only workers have.
        self._connection = connection
        self._workers = workers
        self._in_progress: dict[object, asyncio.Task[Any]] = {}  # By request, if there is one.

    async def watch(self) -> None:
        """Runs until it is cancelled, or the cluster is lost."""
        departures = 0
        try:
            while True:
                await self._workers.refresh(are_needed=bool(self._in_progress))
                if departures != (departures := self._workers.departures):
                    await self._restore_all()
                await self.submitter.review()
                await asyncio.sleep(_TICK_SECONDS)
        except Unusable as error:
            self.failure = str(error)
        except Exception as error:
            self.failure = f"the connection to the cluster failed: {type(error).__name__}: {error}"
        self.on_failure(
            self.failure
        )  # The engine stops its attempts, which makes them cancelled, not failed.
        for subject, task in self._in_progress.items():
            if not isinstance(subject, WorkRequest):
                task.cancel()
            elif subject.stop:
                self.stop(subject, subject.stop)

    async def stoppable(self, work: Coroutine[Any, Any, T], request: WorkRequest | None = None) -> T:
        """Does the work, but raises `TaskError` if the request is stopped or the cluster lost."""
        task = asyncio.current_task()
        assert task
        self._in_progress[request or task] = task
        try:
            if self.failure:
                raise TaskError(self.failure)
            return await work
        except asyncio.CancelledError:
            raise TaskError(self.failure or "was stopped") from None
        finally:
            work.close()
            del self._in_progress[request or task]

    def stop(self, request: WorkRequest, how: Stop) -> None:
        request.stop = how
        if request.submission:
            self.submitter.stop(request.submission, how)
        if request in self._in_progress and not (request.submission and self._connection.is_connected):
            self._in_progress[request].cancel()

    def close(self) -> None:
        self.failure = self.failure or "the run has ended"
        self.submitter.close()
        for task in self._in_progress.values():
            task.cancel()

    async def carry_out(self, request: WorkRequest) -> tuple[Report, Submission]:
        losses, name = 0, request.header.name
        for value in request.inputs:
            value.users += 1
        try:
            while not request.stop:
                await self._workers.wait_for_leftover(name)
                await self._restore(request.inputs)
                submission = await self.submitter.submit(request)
                outcome = await submission.outcome
                request.submission = None
                if submission.last_output:
                    await asyncio.wait([submission.last_output])
                if isinstance(outcome, Report) and not request.stop:
                    return outcome, submission
                if outcome is Interruption.WORKER_LOST and not request.stop:
                    self._workers.leftovers.setdefault(name, set()).add(submission.worker)
                    _after_loss(submission, losses := losses + 1)
            raise TaskError("was stopped")
        finally:
            request.submission = None
            for value in request.inputs:
                value.release()

    async def fetch(self, value: DaskValue) -> bytes:
        for _ in range(_MOST_FETCHES):
            await self._restore([value])
            key, client = value.future.key, self._connection.client
            fetching = unwatched(asyncio.ensure_future(client.gather(value.future, direct=False)))
            try:
                while not fetching.done() and not value.is_missing:
                    await asyncio.wait([fetching], timeout=_TICK_SECONDS)
                    await self.submitter.verify([] if fetching.done() else [value])
                if fetching.done() and not fetching.cancelled() and not fetching.exception():
                    if (data := fetching.result()) is not None:
                        return bytes(data)
                    value.disown(key)
            finally:
                fetching.cancel()
        raise TaskError(f"the value of '{value.name}' could not be fetched from the cluster")

    async def _restore_all(self) -> None:
        """Together, lost values share the ancestors that must run again. One by one, each would repeat them."""
        wanted = [value for value in self.uncopied if value.users]
        await self.submitter.verify(wanted)
        for value in wanted:
            if value.users and value.is_missing:
                self._restoring(value)

    async def _restore(self, inputs: Sequence[DaskValue]) -> None:
        while missing := [self._restoring(value) for value in inputs if value.is_missing]:
            for restoring in missing:
                await asyncio.shield(restoring)

    def _restoring(self, value: DaskValue) -> "asyncio.Task[None]":
        if not value.restoring or value.restoring.done():
            value.restoring = unwatched(asyncio.create_task(self._make_again(value)))
        return value.restoring

    async def _make_again(self, value: DaskValue) -> None:
        lost = f"the value of '{value.name}' was lost with a worker"
        if first := value.request:
            self._workers.notice(f"{lost}, so it runs again")
            header = first.header._replace(has_deadline=False, wanted_back=False)
            request = WorkRequest(first.attempt, header, first.body, first.inputs)
        else:
            assert value.read_copy
            request = WorkRequest(None, Header(value.name, {}), value.read_copy())
        report, submission = await self.carry_out(request)
        if report.error:
            raise TaskError(f"{lost}, and running it again failed: {shipping.summary_of(report.error)}")
        if value.users:
            value.future, value.holder = submission.future, submission.worker


def _after_loss(submission: Submission, losses: int) -> None:
    request, address = submission.request, submission.worker.address
    if losses == _MOST_LOSSES:
        raise TaskError(f"lost its worker {losses} times, last {address}; it may be running out of memory")
    if losses == _LOSSES_BEFORE_ISOLATION and request.header.executor in ("thread", "async"):
        # It may be what kills them. In a process of its own it takes no neighbour with it.
        request.header = request.header._replace(executor="process")
