"""Gives requests to workers, and hears what becomes of them. It runs on the connection's loop.

A worker is normally given only what it can start at once, so that the best ready task takes the next free thread.
But a round trip through the scheduler takes milliseconds. While tasks are briefer than that, each thread is given
several, the *depth*. When tasks grow longer, those that have not started are taken back and placed anew.
"""

import asyncio
import marshal
from collections import Counter, defaultdict
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from itertools import count
from time import monotonic
from typing import Any, Final

from dask.task_spec import Task, TaskRef
from distributed import KilledWorker

from longpole.core.errors import TaskError
from longpole.core.units import format_duration
from longpole.executors.cluster import messages, session
from longpole.executors.cluster.connection import Connection, unwatched
from longpole.executors.cluster.messages import Refused, Report
from longpole.executors.cluster.placement import DaskWorker, choose_worker
from longpole.executors.cluster.requests import DaskValue, Interruption, Submission, WorkRequest
from longpole.executors.cluster.workers import DaskWorkers
from longpole.executors.protocol import GRACE_SECONDS, Attempt, Stop
from longpole.executors.python.process import print_as

ROUND_TRIP_SECONDS: Final = 0.02
_DEEPEST: Final = 32
_SHORT_QUEUE: Final = 2  # Tasks a thread.
_MOST_QUEUED: Final = 512  # Each has one of the engine's threads waiting for it.
_NEWEST_SHARE: Final = 0.2  # Of the running mean of durations.
_LULL_SECONDS: Final = 0.2


class Submitter:
    def __init__(self, connection: Connection, workers: DaskWorkers) -> None:
        self.may_queue = False
        self.on_slots: Callable[[int], None] = lambda _: None
        self._connection = connection
        self._workers = workers
        self._serials = count()
        # Requests that want the same take turns, so only the first of them keeps looking for room.
        self._turns: defaultdict[object, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._room_changed = asyncio.Event()
        self._active: dict[int, Submission] = {}
        self._unsent: list[Submission] = []
        self._background: dict[int, Attempt] = {}  # Ended attempts whose processes may yet write.
        self.depth = 1
        self._mean_seconds = ROUND_TRIP_SECONDS
        self._last_report = monotonic()
        self._calls: set[asyncio.Task[Any]] = set()
        self._printer = ThreadPoolExecutor(1, "longpole-output")  # Passing output on can block.
        workers.on_change = self._workers_changed
        connection.loop.call_soon_threadsafe(connection.client.subscribe_topic, connection.topic, self._hear)

    @property
    def slots(self) -> int:
        return (sum(worker.spare for worker in self._workers) or self._workers.total("cpu")) * self.depth

    async def submit(self, request: WorkRequest) -> Submission:
        """Waits, if it must, until one worker has all that the request needs."""
        grants, since = request.header.grants, monotonic()
        if "memory" in grants and grants["memory"] != self._workers.amounts(grants).get(
            "memory", grants["memory"]
        ):
            self._workers.notice_once(
                f"'{request.header.family}' wants more memory than any worker has, so it gets a whole one"
            )
        if grants.get("cpu", 1) not in (0, 1):
            self._set_depth(ROUND_TRIP_SECONDS)
        async with self._turns[request.pinned_to, *self._workers.amounts(grants).items()]:
            while not (submission := self._place(request)):
                if monotonic() - since > self._workers.patience:
                    self._explain_wait(request)
                self._room_changed.clear()
                await self._room_changed.wait()
        request.submission = self._active[submission.serial] = submission
        self._unsent.append(submission)
        # A message costs the scheduler more than a task does, so they gather while workers have plenty.
        if self.depth == 1 or len(self._active) - len(self._unsent) <= _SHORT_QUEUE * self._workers.total(
            "cpu"
        ):
            self._connection.loop.call_soon(self._send, context=Context())
        elif len(self._unsent) == 1:
            self._connection.loop.call_later(ROUND_TRIP_SECONDS, self._send, context=Context())
        return submission

    def stop(self, submission: Submission, how: Stop) -> None:
        self._in_background(self._withdraw(submission.worker, [submission], how))
        if how is Stop.KILL:  # A worker that does not answer must not hold up the end of the run.
            self._connection.loop.call_later(GRACE_SECONDS, self._end, submission, Interruption.TAKEN_BACK)

    async def review(self) -> None:
        """Looks for what will never be heard of again, and takes back what waits in vain."""
        if monotonic() - self._last_report > _LULL_SECONDS:
            self._set_depth(max(self._mean_seconds, ROUND_TRIP_SECONDS))
        await self.verify({value for each in self._active.values() for value in each.request.inputs})
        stuck: defaultdict[DaskWorker, list[Submission]] = defaultdict(list)
        for submission in [each for each in self._active.values() if each.future]:
            status = submission.future and submission.future.status
            if status == "error" and not submission.lacks_inputs:
                await self._explain_error(submission)
            elif not submission.is_being_withdrawn and (status == "cancelled" or self._is_stuck(submission)):
                stuck[submission.worker].append(submission)
        for worker, submissions in stuck.items():
            self._in_background(self._withdraw(worker, submissions, None))
        if self._active and not any(worker.spare for worker in self._workers):
            self._workers.notice_once("other work holds all of the cluster's threads; waiting for it")
        self._room_changed.set()

    async def verify(self, values: Iterable[DaskValue]) -> None:
        """Lets go of results that Dask has dropped without a word, and would wait for ever to make again."""
        unsure = {each.future.key: each for each in values if each.future and each.future.status == "pending"}
        if unsure:
            asking = self._connection.client.scheduler.get_task_status(keys=list(unsure))
            states = await asyncio.wait_for(asking, self._workers.patience)
            for key, value in unsure.items():
                if states[key] not in ("processing", "memory"):
                    value.disown(key)

    async def drain_output(self) -> None:
        await self._connection.loop.run_in_executor(self._printer, int)
        self._background.clear()

    def close(self) -> None:
        self._active.clear()
        self._printer.shutdown(wait=False, cancel_futures=True)

    def _place(self, request: WorkRequest) -> Submission | None:
        input_bytes: Counter[DaskWorker] = Counter()
        for value in request.inputs:
            input_bytes[value.holder] += value.size
        amounts, pinned = self._workers.amounts(request.header.grants), request.pinned_to
        among = [pinned] if pinned and not pinned.gone else list(self._workers)
        if not (worker := choose_worker(among, amounts, input_bytes, self.depth)):
            return None
        if problem := self._workers.objection(worker, request.needs_folder):
            raise TaskError(problem)
        return Submission(request, next(self._serials), worker, worker.reserve(amounts))

    def _explain_wait(self, request: WorkRequest) -> None:
        amounts = self._workers.amounts(request.header.grants)
        if any(worker.could_ever_fit(amounts) for worker in self._workers):
            self._workers.notice_once("a task waits for one worker to have room for all that it needs")
        elif self._workers.by_address:
            asked = ", ".join(f"{amount} {name}" for name, amount in amounts.items())
            wait = format_duration(self._workers.patience)
            raise TaskError(f"needs {asked}, which no worker has had for {wait}")

    def _is_stuck(self, submission: Submission) -> bool:
        """Whether, if it has not started, it would start sooner if it were placed again."""
        worker, amounts = submission.worker, submission.reserved.amounts
        load = worker.used["cpu"] / self.depth
        if submission.lacks_inputs or worker.is_paused or load > worker.capacity["cpu"]:
            return True
        if submission.request.pinned_to or worker.has_idle_thread:
            return False
        others = (each for each in self._workers if each.could_fit_beside_others(amounts))
        if "cpu" not in amounts:
            return any(each.has_idle_thread for each in others)
        return load > worker.spare and any(others)

    def _workers_changed(self) -> None:
        for submission in [each for each in self._active.values() if each.worker.gone]:
            self._workers.notice_once(f"worker {submission.worker.address} has left the cluster")
            self._end(submission, Interruption.WORKER_LOST)
            self._set_depth(ROUND_TRIP_SECONDS)
        self.on_slots(self.slots)
        self._room_changed.set()

    def _send(self) -> None:
        for submission in self._unsent:
            if submission.lacks_inputs:
                self._end(submission, Interruption.TAKEN_BACK)
        batch, self._unsent = [each for each in self._unsent if each.serial in self._active], []
        if not batch:
            return
        tasks, workers, priorities, resources = {}, {}, {}, {}
        for each in batch:
            request, worker, amounts = each.request, each.worker, each.reserved.amounts
            fields: Any = request.header._replace(grants=worker.grants(each.reserved, request.header.grants))
            header = marshal.dumps(
                (worker.session, each.serial, *fields)
            )  # The scheduler does not look inside.
            key = self._connection.key(request.header.family, each.serial)
            tasks[key] = Task(key, session.execute, header, request.body, *map(TaskRef, each.input_keys))
            workers[key], resources[key] = [worker.address], worker.dask_resources(amounts)
            # The engine starts tasks best first. One that takes no thread keeps nothing waiting.
            priorities[key] = -each.serial if "cpu" in amounts else 0
        annotations = {"workers": workers.get, "priority": priorities.get}
        if any(resources.values()):
            annotations["resources"] = resources.get
        try:
            futures = self._connection.submit(tasks, annotations)
            for submission, future in zip(batch, futures, strict=True):
                submission.future = future
        except Exception as error:
            for submission in batch:
                self._end(submission, TaskError(f"cannot be sent to the cluster: {error}"))

    def _hear(self, event: tuple[float, bytes]) -> None:
        from_session, serial, kind, detail = marshal.loads(event[1])
        worker = self._workers.by_session.get(from_session)
        submission = self._active.get(serial)
        attempt = submission.request.attempt if submission else self._background.get(serial)
        if kind in (messages.OUTPUT, messages.PRINTED):
            shown = self._connection.loop.run_in_executor(self._printer, _show, attempt, kind, detail)
            size = len(detail if kind == messages.OUTPUT else detail[1])
            shown.add_done_callback(lambda _: self._acknowledge(worker, size))
            if submission:
                submission.last_output = shown
        elif kind == messages.NOTICE:
            self._workers.notice(detail)
        elif worker and kind == messages.HEARTBEAT:
            worker.last_heard = monotonic()
            if worker.taken != detail:
                worker.taken = detail
                self._workers_changed()
        elif submission and kind == messages.MISSED:
            for position in detail:
                submission.request.inputs[position].disown(submission.input_keys[position])
            self._end(submission, Interruption.TAKEN_BACK)
        elif submission and kind == messages.ENDED:
            report = Report(*detail)
            if attempt and report.left_processes:
                self._background[serial] = attempt
            self._last_report = monotonic()
            # One long task outweighs any number of brief ones before it.
            mean = self._mean_seconds
            self._set_depth(mean + _NEWEST_SHARE * (min(report.seconds, 1.0) - mean))
            self._end(submission, report)
        elif submission and attempt:
            attempt.host.run_deadline(attempt, True)

    def _set_depth(self, mean_seconds: float) -> None:
        self._mean_seconds = mean_seconds
        deepest = min(_DEEPEST, _MOST_QUEUED // max(self._workers.total("cpu"), 1)) if self.may_queue else 1
        wanted = max(1, min(deepest, int(ROUND_TRIP_SECONDS / max(mean_seconds, 1e-6))))
        depth = 1 << wanted.bit_length() - 1  # Powers of two, so that it seldom changes.
        if depth != self.depth:
            self.depth = depth
            self.on_slots(self.slots)

    def _end(self, submission: Submission, outcome: Report | Interruption | TaskError) -> None:
        if not self._active.pop(submission.serial, None):
            return
        submission.worker.release(submission.reserved)
        self._room_changed.set()
        if (attempt := submission.request.attempt) and submission.request.header.has_deadline:
            attempt.host.run_deadline(attempt, False)
        if not isinstance(outcome, Report):
            submission.future = None
        if submission.outcome.done():
            return
        if isinstance(outcome, TaskError):
            submission.outcome.set_exception(outcome)
        else:
            submission.outcome.set_result(outcome)

    async def _explain_error(self, submission: Submission) -> None:
        """For a Dask task that has failed, which one of Longpole's never does by itself."""
        error = await submission.future.exception()
        if not isinstance(error, Refused | KilledWorker):
            self._end(submission, TaskError(f"the cluster could not run it: {type(error).__name__}: {error}"))
        elif not submission.lacks_inputs:  # If there is a worker at its address, that is a new one.
            self._workers.drop(submission.worker)

    async def _withdraw(self, worker: DaskWorker, submissions: list[Submission], how: Stop | None) -> None:
        """Only the worker can say whether a task has started, and promise that it will not."""
        by_serial = {submission.serial: submission for submission in submissions}
        for submission in submissions:
            submission.is_being_withdrawn = True
        try:
            unstarted = await self._workers.call(worker, session.withdraw, [*by_serial], how)
        except Exception:
            for submission in submissions:
                submission.is_being_withdrawn = False
            raise
        for serial in unstarted:
            self._end(by_serial[serial], Interruption.TAKEN_BACK)

    def _acknowledge(self, worker: DaskWorker | None, size: int) -> None:
        if worker:
            worker.unacknowledged += size
            if worker.unacknowledged >= messages.OUTPUT_WINDOW // 2:
                size, worker.unacknowledged = worker.unacknowledged, 0
                self._in_background(self._workers.call(worker, session.acknowledge, size))

    def _in_background(self, message: Coroutine[Any, Any, Any]) -> None:
        """If a message to a worker fails, the worker is gone, which the next review finds."""
        call = unwatched(self._connection.loop.create_task(message))
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)


def _show(attempt: Attempt | None, kind: int, detail: Any) -> None:
    if attempt and kind == messages.OUTPUT:
        attempt.host.output(attempt, detail)
    elif attempt:
        Context().run(print_as, attempt, *detail)
