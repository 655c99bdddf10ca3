"""One run's presence on one worker. The coordinator calls the functions here through Dask."""

import asyncio
import marshal
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from typing import Any, Final, cast

from distributed import WorkerPlugin, secede
from distributed.system import MEMORY_LIMIT
from xxhash import xxh3_128_digest

from longpole.core.errors import TaskError
from longpole.executors.cluster import messages
from longpole.executors.cluster.connection import start_loop
from longpole.executors.cluster.environment import changes_on_worker, with_machine_variables
from longpole.executors.cluster.messages import Header, Refused, Report, RunInfo, WorkerInfo
from longpole.executors.cluster.projects import Imports, WorkingFolder
from longpole.executors.cluster.worker_attempt import WorkerAttempt, route_prints
from longpole.executors.command.executor import CommandExecutor
from longpole.executors.protocol import Execution, Executor, Stop
from longpole.executors.python import shipping
from longpole.executors.python.coroutine import CoroutineExecutor
from longpole.executors.python.process import ProcessExecutor
from longpole.executors.python.thread import ThreadExecutor

_WATCH_SECONDS: Final = 0.5
_POLL_SECONDS: Final = 0.1
# Shorter than the 30 seconds in which Dask notices a broken connection, and has the work done elsewhere.
_CUT_OFF_SECONDS: Final = 20.0
_ENDED: Final = "Longpole's session on this worker has ended"
_LARGEST_SCALAR: Final = 1 << 10
_LARGEST_REPORTED_VALUE: Final = 16 << 10

# A session that has ended stays for as long as its tasks run.
_sessions: dict[str, "_WorkerSession"] = {}
_imports = Imports()
_folder = WorkingFolder()


def versions() -> str:
    version = sys.modules["longpole"].__version__  # Importing it here would point up the layers.
    return f"Python {sys.version_info.major}.{sys.version_info.minor} with Longpole {version}"


async def join(run: RunInfo, dask_worker: Any) -> WorkerInfo:
    for other in list(_sessions.values()):  # A run that has just died must not be in this one's way.
        if not other.ended:
            await other.check_coordinator()
    _imports.add(run.project)
    _sessions[run.session] = session = _WorkerSession(run, dask_worker)
    _settle_folder()
    route_prints(True)
    await dask_worker.plugin_add(session, session.name, catch_errors=False)
    return WorkerInfo(
        threads=dask_worker.state.nthreads,
        taken=session.taken,
        memory=dask_worker.memory_manager.memory_limit or MEMORY_LIMIT,
        resources={name: int(amount) for name, amount in dask_worker.state.total_resources.items()},
        gpus=[unit for unit in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if unit],
        sees_root=run.project.is_here,
        versions=versions(),
        leftovers=await leftovers(run.session, run.project.root, False),
    )


async def leftovers(session: str, root: str, end: bool) -> list[str]:
    """The project's tasks that go on although their session has ended. With `end`, this one ends first."""
    if end and session in _sessions:
        await _sessions[session].end()
    ended = [each for each in _sessions.values() if each.ended and each.run.project.root == root]
    return [attempt.name for each in ended for attempt in list(each.running.values())]


def withdraw(session: str, serials: Iterable[int], how: Stop | None) -> list[int]:
    """Voids and returns the submissions that have not started. With `how`, it stops the others."""
    return _sessions[session].withdraw(serials, how) if session in _sessions else list(serials)


def acknowledge(session: str, size: int) -> None:
    if session in _sessions:
        _sessions[session].acknowledge(size)


async def stop_leftovers(session: str, hurried: bool) -> None:
    """Ends what commands left in the background, and idle worker processes."""
    if session in _sessions:
        await _sessions[session].close_executors(hurried)


def execute(header: bytes, body: bytes, *inputs: bytes | None) -> bytes | None:
    """The Dask task. Its value is the pickled result, or void (None).

    A repeat is void, not an error, since Dask would blame the error on every result made from this one.
    """
    name, serial, *fields = marshal.loads(header)
    if (session := _sessions.get(name)) is None:
        raise Refused(_ENDED)
    return session.execute(serial, Header(*fields), body, inputs)


def _settle_folder() -> None:
    active = [session for session in _sessions.values() if session.running or not session.ended]
    _folder.settle([session.folder for session in active if session.run.project.has_functions])


class _WorkerSession(WorkerPlugin):
    def __init__(self, run: RunInfo, worker: Any) -> None:
        self.run = run
        self.name = f"longpole-{run.session}"
        self.running: dict[int, WorkerAttempt] = {}
        self.ended = False
        self.folder = run.project.root if run.project.is_here else None
        self._worker = worker
        self._changed = threading.Condition()
        self._spent: set[int] = set()
        self._unacknowledged = 0
        self._hurried = False
        self._executors: dict[str, Executor] = {}
        self._closing: asyncio.Future[Any] | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._load_definition = lru_cache(maxsize=256)(shipping.load_definition)
        self._variables = {each: changes_on_worker(run.variables, cacheable=each) for each in (False, True)}
        self._others = self._others_executing()
        self.taken = len(self._others)
        self._last_heard = self._last_heartbeat = time.monotonic()
        self._watcher = asyncio.create_task(self._watch())

    # On the worker's event loop.

    def withdraw(self, serials: Iterable[int], how: Stop | None) -> list[int]:
        unstarted = []
        with self._changed:
            for serial in serials:
                if serial not in self._spent:
                    self._spent.add(serial)
                    unstarted.append(serial)
                elif how and (attempt := self.running.get(serial)):
                    attempt.stopping = how
                    attempt.executor.stop(attempt)
        return unstarted

    def acknowledge(self, size: int) -> None:
        with self._changed:
            self._unacknowledged -= size
            self._changed.notify_all()

    async def close_executors(self, hurried: bool) -> None:
        self._hurried |= hurried
        if self._closing is None:
            closers = [partial(each.close, lambda: self._hurried) for each in self._executors.values()]
            self._closing = asyncio.gather(*map(asyncio.to_thread, closers))
        await asyncio.shield(self._closing)

    async def end(self) -> None:
        with self._changed:
            if self.ended:
                return
            self.ended = True
            self.withdraw(list(self.running), Stop.KILL)
            self._changed.notify_all()
        _imports.remove(self.run.project)
        _settle_folder()
        await self.close_executors(hurried=True)

    async def teardown(self, worker: Any) -> None:
        """A closing worker answers until this returns, so its tasks do not yet start elsewhere."""
        await self.end()
        while self.running:
            await asyncio.sleep(_POLL_SECONDS)

    async def check_coordinator(self) -> None:
        """Ends the session if its coordinator has gone, or this worker has lost the scheduler."""
        key = self.run.lifeline
        try:
            states = await asyncio.wait_for(
                self._worker.scheduler.get_task_status(keys=[key]), _CUT_OFF_SECONDS
            )
            self._last_heard = time.monotonic()
            is_over = states[key] is None
        except (OSError, RuntimeError):
            is_over = time.monotonic() - self._last_heard >= _CUT_OFF_SECONDS
        if is_over:
            await self.end()

    async def _watch(self) -> None:
        try:
            while not self.ended:
                await asyncio.sleep(_WATCH_SECONDS)
                self._report_taken_threads()
                await self.check_coordinator()
        finally:  # Also when a signal has cancelled everything on the worker's loop.
            await self.teardown(self._worker)
            self._worker.plugins.pop(self.name, None)
            del _sessions[self.run.session]
            _settle_folder()
            route_prints(bool(_sessions))
            if self._loop:
                self._loop.call_soon_threadsafe(self._loop.stop)

    def _others_executing(self) -> set[Any]:
        run_id = self.run.session.partition("-")[0]
        return {task.key for task in self._worker.state.executing if run_id not in str(task.key)}

    def _report_taken_threads(self) -> None:
        """Only tasks that last count. Waiting behind a brief one costs little."""
        before, self._others = self._others, self._others_executing()
        taken, now = len(before & self._others), time.monotonic()
        if not self.ended and (
            taken != self.taken or now > self._last_heartbeat + messages.HEARTBEAT_SECONDS
        ):
            self.taken, self._last_heartbeat = taken, now
            self._send(-1, messages.HEARTBEAT, taken)

    # On Dask's threads.

    def execute(self, serial: int, header: Header, body: bytes, inputs: Sequence[Any]) -> bytes | None:
        if header.executor in ("thread", "async") and self.folder != _folder.current:  # Another run has it.
            header = header._replace(executor="process")
        if header.executor == "process":
            header = header._replace(root=header.root or self.folder or _folder.home)
        attempt = WorkerAttempt(header, serial, self.run.project.root, partial(self._send_output, serial))
        with self._changed:
            if self.ended:
                raise Refused(_ENDED)
            if serial in self._spent:
                return None
            self._spent.add(serial)
            if void := [position for position, data in enumerate(inputs) if data is None]:
                self._send(serial, messages.MISSED, void)
                return None
            attempt.executor = self._executor(header.executor)
            self.running[serial] = attempt
        try:
            if not header.grants.get("cpu"):
                secede()
            if header.executor == messages.LITERAL:
                report, data = Report(), body
            else:
                report, data = self._carry_out(attempt, header, body, inputs)
        finally:
            attempt.unload()
            del self.running[serial]
        if self.ended:
            raise Refused(_ENDED)
        attempt.flush()
        self._send(serial, messages.ENDED, tuple(report))
        return data

    def _carry_out(
        self, attempt: WorkerAttempt, header: Header, body: bytes, inputs: Iterable[bytes]
    ) -> tuple[Report, Any]:
        known = shipping.Known()
        try:
            for definition in header.definitions:
                known.learn(self._load_definition(definition))
            for position, data in enumerate(inputs):
                known[messages.input_token(position)] = shipping.load(data, known)
            attempt.load(shipping.load(body, known), self._variables)
        except Exception as error:
            failure = shipping.unloadable(f"on worker {self._worker.address}, the call", error)
            if isinstance(error, ImportError):
                failure = TaskError(
                    f"{failure}; workers need the same packages, and the project's modules at the same path"
                )
            return Report(error=shipping.dump_error(failure)), None
        if header.has_deadline:
            self._send(attempt.task, messages.STARTED, None)
        began = time.monotonic()
        execution = Execution()
        result: bytes | None = None
        try:
            execution = self._run(attempt)
            if execution.error is not None:
                raise execution.error
            report, result = _report(
                execution.value, time.monotonic() - began, known.token_of, header.wanted_back
            )
        except BaseException as error:
            report = Report(time.monotonic() - began, shipping.dump_error(error, known.token_of))
        if execution.usage or execution.accesses:
            here = os.path.realpath(self.run.project.root)
            if accesses := execution.accesses:
                accesses = with_machine_variables(accesses.moved(here, self.run.real_root), attempt.job)
            report = report._replace(measured=pickle.dumps((execution.usage, accesses)))
        return report._replace(left_processes=execution.left_processes), result

    def _run(self, attempt: WorkerAttempt) -> Execution:
        if attempt.stopping:
            raise TaskError("was stopped before it started")
        if not attempt.executor.awaits:
            return cast(Execution, attempt.executor.run(attempt))
        assert self._loop

        async def outcome() -> Execution:
            try:
                return cast(Execution, await attempt.executor.run(attempt))
            except BaseException as error:  # SystemExit would stop the loop for every task.
                return Execution(error=error)

        return asyncio.run_coroutine_threadsafe(outcome(), self._loop).result()

    def _executor(self, name: str) -> Executor:
        if name in ("command", "process"):
            if name not in self._executors:
                self._executors[name] = CommandExecutor() if name == "command" else ProcessExecutor()
            return self._executors[name]
        if name != "async":
            return ThreadExecutor()  # Made here, so that the task sees the context variables that Dask sets.
        if self._loop is None:  # Not the worker's own, which a task could block.
            self._loop, _ = start_loop("longpole-loop")
        return CoroutineExecutor()

    def _send_output(self, serial: int, kind: int, detail: object, size: int) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._unacknowledged < messages.OUTPUT_WINDOW or self.ended)
            self._unacknowledged += size
        if not self.ended:
            self._send(serial, kind, detail)

    def _send(self, serial: int, kind: int, detail: Any) -> None:
        event = marshal.dumps((self.run.session, serial, kind, detail))
        self._worker.log_event(self.run.topic, event)


def _report(
    value: object, seconds: float, token_of: Callable[[Any], int | None], wanted_back: bool
) -> tuple[Report, bytes]:
    tokens: set[int] = set()
    holds_tasks = False

    def note(definition: Any) -> int | None:
        nonlocal holds_tasks
        holds_tasks |= definition.__module__ == "longpole.frontends.python.nodes"
        if (token := token_of(definition)) is not None:
            tokens.add(token)
        return token

    data = shipping.dump_result(value, note)
    is_local = holds_tasks or (type(value) in shipping.PLAIN_TYPES and len(data) <= _LARGEST_SCALAR)
    comes_along = (is_local or wanted_back) and len(data) <= _LARGEST_REPORTED_VALUE
    along = data if comes_along else None
    return Report(seconds, None, along, len(data), xxh3_128_digest(data), list(tokens), is_local), data
