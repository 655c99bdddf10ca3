"""Packs an attempt for the cluster, on the engine's worker thread, and unpacks what comes of it."""

import asyncio
import pickle
from collections import ChainMap
from collections.abc import Callable, MutableMapping
from copy import copy
from time import monotonic
from typing import Any, Final, cast

from longpole.core.retry import RetryPolicy
from longpole.core.traits import Traits
from longpole.executors.cluster import session
from longpole.executors.cluster.connection import Connection
from longpole.executors.cluster.dispatcher import Dispatcher
from longpole.executors.cluster.messages import Header, Report, input_token
from longpole.executors.cluster.placement import DaskWorker
from longpole.executors.cluster.requests import DaskValue, WorkRequest
from longpole.executors.cluster.values import Copies, RemoteValue, localise
from longpole.executors.cluster.workers import DaskWorkers
from longpole.executors.protocol import GRACE_SECONDS, Attempt, Execution
from longpole.executors.python import shipping
from longpole.model.program import Program
from longpole.model.spec import TaskSpec

# A larger value comes back to be stored only if its task says `cache=True`.
LARGEST_COPIED_VALUE: Final = 32 << 20
_CLOSE_POLL_SECONDS: Final = 0.05


def needs_folder(spec: TaskSpec) -> bool:
    return spec.is_command or (spec.files is not None and any(spec.files))


class ClusterExecutor:
    """`on_close` is called before the run's outcome is settled."""

    kills = awaits = False

    def __init__(
        self,
        connection: Connection,
        workers: DaskWorkers,
        program: Program,
        state_folder: str | None,
        on_close: Callable[[], None],
    ) -> None:
        self.dispatcher = Dispatcher(connection, workers)
        self._on_close = on_close
        self._connection = connection
        self._workers = workers
        self._program = program
        self._stores = state_folder is not None
        self.copies = Copies(state_folder)
        self._definitions = shipping.Definitions()
        self._ran_on: dict[str | None, DaskWorker] = {}  # A command's clean-up runs where it did.
        self._is_closed = False
        self._killer = copy(self)  # Stands in for this one in the attempts that have a process to kill.
        self._killer.kills = True

    def run(self, attempt: Attempt) -> Execution:
        executor = attempt.job.executor
        if attempt.job.timeout is not None:
            attempt.host.run_deadline(attempt, False)
            if executor == "thread":  # Past its deadline it would keep a shared worker's thread.
                executor = "process"
        if executor in ("process", "command"):
            attempt.executor = self._killer
        needed_here = self._is_needed_here(attempt)
        copied = not needed_here and self._must_not_run_again(attempt)
        attempt.handle = request = self._pack(attempt, executor, needed_here or copied)
        try:
            request.stop = attempt.stopping
            work = self._see_through(request, needed_here, copied)
            report, held, data = self._connection.wait(self.dispatcher.stoppable(work, request))
        finally:
            attempt.handle = None
        value = error = None
        if report.error:
            error = shipping.load_error(report.error, self._definitions.by_token)
        else:
            value = RemoteValue(held, self._fetch, self._connection.loop) if held else self._load(data)
        usage, accesses = pickle.loads(report.measured) if report.measured else (None, None)
        return Execution(value, error, usage, accesses, report.left_processes, report.seconds)

    def stop(self, attempt: Attempt) -> None:
        if (request := attempt.handle) and attempt.stopping:
            self._connection.loop.call_soon_threadsafe(self.dispatcher.stop, request, attempt.stopping)

    def close(self, hurried: Callable[[], bool]) -> None:
        """Ends what tasks left running on the workers. The engine calls it for each kind of task."""
        if not self._is_closed:
            self._is_closed = True
            self._on_close()
            if not self.dispatcher.failure:
                self._connection.wait(self._stop_leftovers(hurried))

    def _is_needed_here(self, attempt: Attempt) -> bool:
        """Whether the coordinator reads the value itself."""
        kept, decides = self._program.kept, self._program.graph.traits(attempt.task).branches
        return attempt.job.is_command or kept is None or attempt.name in kept or bool(decides)

    def _must_not_run_again(self, attempt: Attempt) -> bool:
        """A second run, to replace a lost value, would be outside the engine's locks and counts."""
        counted_here = attempt.host.grants(attempt).keys() - {"cpu", "memory", "io"}
        return (
            self._stores
            or attempt.job.files is not None
            or not self._workers.declared.issuperset(map(str.lower, counted_here))
        )

    def _pack(self, attempt: Attempt, executor: str, wanted_back: bool) -> WorkRequest:
        job, host, name = attempt.job, attempt.host, str(attempt.name)
        definitions: dict[int, bytes] = {}
        inputs: dict[DaskValue, int] = {}
        if job.is_command:
            command = job.command(
                attempt.name, _Localised(cast(MutableMapping[str, Any], host.values)), attempt.root
            )
            spec = TaskSpec(
                command._replace(env=dict(command.env), args=tuple(command.args), shared=()),
                files=job.files,
                traits=Traits(resources=dict(job.traits.resources)),
                retry=RetryPolicy(job.retry.retries),
                cache=job.cacheable,
                incremental=job.incremental,
            )
            body = pickle.dumps((spec, {}))
        else:
            body = self._pack_call(attempt, definitions, inputs)
        header = Header(
            name,
            dict(host.grants(attempt)),
            str(self._program.graph.id(attempt.task).family),
            attempt.number,
            executor,
            list(definitions.values()),
            attempt.root,
            dict(attempt.env) if attempt.env else None,
            attempt.observed,
            job.timeout is not None,
            wanted_back,
        )
        request = WorkRequest(attempt, header, body, list(inputs))
        request.needs_folder, request.pinned_to = needs_folder(job), self._ran_on.get(job.traits.undoes)
        return request

    def _pack_call(
        self, attempt: Attempt, definitions: dict[int, bytes], inputs: dict[DaskValue, int]
    ) -> bytes:
        function, args, kwargs = attempt.job.call(attempt.name, attempt.host.values)
        needs = attempt.host.need_values(attempt)

        def define(definition: object) -> int:
            definitions[id(definition)] = self._definitions.pickled(definition)
            return id(definition)

        def token_of(value: Any) -> int | None:
            if isinstance(value, RemoteValue):
                for token in value.held.tokens:
                    define(self._definitions.by_token[token])
                return inputs.setdefault(value.held, input_token(len(inputs)))
            return define(value) if shipping.is_copied_class(value) else None

        try:
            call = shipping.Token(define(function)), args, dict(kwargs)
            return shipping.dump((call, needs), token_of)
        except Exception as error:
            parts = shipping.call_parts(function, *localise((args, dict(kwargs)), lambda _: None))
            raise shipping.unpicklable(parts, error) from None

    async def _see_through(
        self, request: WorkRequest, needed_here: bool, copied: bool
    ) -> tuple[Report, DaskValue | None, bytes]:
        """The report, and the result either as it is held on a worker or as its pickle."""
        report, submission = await self.dispatcher.carry_out(request)
        assert request.attempt
        if request.attempt.job.is_command:
            self._ran_on[request.header.name] = submission.worker
        needed_here |= report.is_local
        if report.error or (needed_here and report.data):
            return report, None, report.data or b""
        held = DaskValue(submission, report)
        if needed_here:
            try:
                return report, None, await self.dispatcher.fetch(held)
            finally:
                held.release()
        if copied and (report.size <= LARGEST_COPIED_VALUE or request.attempt.job.cacheable):
            held.read_copy = self.copies.keep(report.data or await self.dispatcher.fetch(held))
            held.request = None
        else:
            self.dispatcher.uncopied.add(held)
        return report, held, b""

    def _fetch(self, held: DaskValue) -> Any:
        if held.read_copy:
            return self._load(held.read_copy())
        return self._load(self._connection.wait(self.dispatcher.stoppable(self.dispatcher.fetch(held))))

    def _load(self, data: bytes) -> Any:
        try:
            return shipping.load(data, self._definitions.by_token)
        except Exception as error:
            raise shipping.unloadable("its result", error) from None

    async def _stop_leftovers(self, hurried: Callable[[], bool]) -> None:
        def ask(now: bool) -> "asyncio.Future[Any]":
            calls = [self._workers.call(worker, session.stop_leftovers, now) for worker in self._workers]
            return asyncio.gather(*calls, return_exceptions=True)

        deadline = monotonic() + GRACE_SECONDS + 1
        asked = ask(False)
        while not asked.done() and not hurried() and monotonic() < deadline:
            await asyncio.wait([asked], timeout=_CLOSE_POLL_SECONDS)
        if not asked.done():
            await asyncio.wait([ask(True)], timeout=1)
        await self.dispatcher.submitter.drain_output()


class _Localised(ChainMap[str, Any]):
    """Values for a command's environment, which are fetched if it reads them."""

    def __getitem__(self, name: str) -> Any:
        return localise(super().__getitem__(name), RemoteValue.fetch)
