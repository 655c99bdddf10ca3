"""Runs a program: starts what the scheduler says, and tells it what happened. `driver` explains the threads."""

import signal
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from contextvars import copy_context
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any, Final, NamedTuple, cast

from longpole.cache.protocol import AttemptHooks, Rebuilder
from longpole.core import events
from longpole.core.decision import States
from longpole.core.errors import TaskError
from longpole.core.events import Listener
from longpole.core.machine import Halt, Machine
from longpole.core.resources import Capacities
from longpole.core.states import CANCELLED
from longpole.engine.attempts import AttemptRunner, RunContext
from longpole.engine.cache_checks import CacheChecks
from longpole.engine.driver import Driver
from longpole.engine.endings import Endings
from longpole.engine.masking import Masking
from longpole.engine.memory_kills import MemoryKills
from longpole.engine.monitor import Gauges, Monitor
from longpole.engine.rates import Rates
from longpole.engine.reporter import Reporter
from longpole.engine.retries import Retries
from longpole.engine.services import Services
from longpole.engine.signals import CaughtSignals
from longpole.engine.sizes import DEFAULT_BUDGET
from longpole.engine.stopping import Stopper
from longpole.engine.tracking import Cancelled, TrackedAttempt
from longpole.engine.workers import Workers
from longpole.executors.protocol import Attempt, Execution, Executor, Grants, Stop
from longpole.model.program import Program
from longpole.model.spec import Values

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from longpole.engine.event_loop import EventLoop
    from longpole.engine.journal import RunJournal

_CHECKS_A_TURN: Final = 128  # Between them, finished tasks and signals are seen to.


class Outcome(NamedTuple):
    status: str  # "succeeded", "failed" or "cancelled".
    states: States
    values: Mapping[str, Any]
    errors: Mapping[str, BaseException]
    first_failure: str | None
    signal: int | None  # The one that stopped the run.
    aborted: str | None  # Why the run could not go on, if that was no task's fault.


class Engine:
    """`executor(name)` is asked once for each kind that the run uses.

    `echo` hears only output and notices, so the other events need not be built for it.
    `estimate` prices added tasks. `before_first_start` is called when it is known what the cache has, so a
    run with nothing to do never calls it. Services among `kept_up` run until the run is stopped.
    """

    def __init__(
        self,
        program: Program,
        machine: Machine,
        executor: Callable[[str], Executor],
        estimate: Callable[[str, float | None], float],
        gauges: Gauges,
        *,
        hooks: AttemptHooks | None = None,
        rebuilder: Rebuilder | None = None,
        journal: "RunJournal | None" = None,
        listeners: Sequence[Listener] = (),
        echo: Listener | None = None,
        before_first_start: Callable[[], None] | None = None,
        kept_up: Sequence[str] = (),
        memory_budget: int = DEFAULT_BUDGET,
        loop: "AbstractEventLoop | None" = None,
    ) -> None:
        self.root = program.root
        self._program = program
        self._machine = machine
        self._make_executor = executor
        self._executors: dict[str, Executor] = {}
        self._rebuilder = rebuilder
        self._journal = journal
        self._before_first_start = before_first_start
        self._callers_loop = loop
        self._callers_context = copy_context()

        self._running: dict[int, TrackedAttempt] = {}
        self._on_threads = 0
        self._attends_all = bool(journal or listeners or machine.slots.pool.rates)
        self._halt_seen: Halt | None = None
        self._stop_with = Stop.TERMINATE
        self._signal: int | None = None
        self._hurried = False
        self._aborted: str | None = None
        self._listener_error: BaseException | None = None

        self._driver = driver = Driver(self._advance, self._hand_to_thread)
        self._workers = Workers("longpole", self._run_on_thread)
        self._loop: EventLoop | None = None
        self._reporter = Reporter(listeners, echo, self._listener_failed)
        masking = Masking(program, self._show)
        self._masking = masking
        run = RunContext(
            program, machine, self, rebuilder or hooks, rebuilder, journal, self._reporter, driver.timers
        )
        self._results = results = Endings(
            run, estimate, memory_budget, lambda ready: self._services.add(ready)
        )
        self._services: Services = Services(run, results, kept_up, driver.post, self._act_on_halt)
        self._rates = Rates(machine, driver.timers)
        self._monitor = Monitor(
            machine, self._running, driver.timers, gauges, lambda name: estimate(name, None)
        )
        self._kills = MemoryKills(gauges)
        self._retries = Retries(run, results, self._rates, self._kills)
        self._checks = CacheChecks(run, results, self._retries, driver.post, lambda: self._signal is not None)
        self._stopper = Stopper(self._running, driver.timers, self._retries.abandon)
        self._runner = AttemptRunner(run, masking, self._stopper.time_out)
        self.values: Values = results.values
        # These are for any thread. `post` has a call made soon, at a moment when the scheduler stands still.
        self.post, self.notice = driver.post, self._reporter.notice

    def run(self, signals: Iterable[int] = ()) -> Outcome:
        """Runs to the end, stopping early on one of `signals`. Raises what a listener raised, if any did."""
        machine, results = self._machine, self._results
        began, status = monotonic(), "failed"
        with CaughtSignals(signals, self.on_signal), ExitStack() as stack:
            if (journal := self._journal) and (rebuilder := self._rebuilder):
                run = journal.open(self._driver.timers)
                stack.callback(lambda: journal.close(status))
                rebuilder.open(run, machine.outcomes, self)
                stack.callback(
                    lambda: rebuilder.close(status == "succeeded", lambda: self._signal is not None)
                )
            self._reporter.send(events.RunStarted(len(machine.graph), machine.jobs))
            self._driver.ask_for_turn()
            try:
                self._driver.run()
            finally:
                self._close()
            states, status = States(machine.outcomes), self._status()
            self._reporter.send(events.RunFinished(status, states, monotonic() - began))
        if self._listener_error:
            raise self._listener_error
        return Outcome(
            status, states, self.values, results.errors, results.first_failure, self._signal, self._aborted
        )

    # For any thread.

    def on_signal(self, number: int) -> None:
        if self._signal is None:
            self._signal = number
            self._stop_with = Stop.INTERRUPT if number == signal.SIGINT else Stop.TERMINATE
            self.cancel()
        elif number == signal.SIGINT:  # Other signals often arrive twice, by way of a process group.
            self.kill()

    def kill(self) -> None:
        """Ends what is running with no grace, and starts nothing, not even clean-ups."""
        self._hurried = True
        self._stop_with = Stop.KILL
        self.post(partial(self._machine.stop, Halt.ABORT))

    def cancel(self) -> None:
        """Stops what is running and starts only clean-ups."""
        self.post(partial(self._machine.stop, Halt.CANCEL))

    def abort(self, reason: str) -> None:
        """Ends the run as a failure that is no task's fault."""
        self._aborted = self._aborted or reason
        self.post(partial(self._machine.stop, Halt.ABORT))

    def resize(self, jobs: int, resources: Capacities) -> None:
        self.post(partial(self._machine.resize, jobs, resources))

    def interrupt(self) -> None:
        self.on_signal(signal.SIGINT)

    def grants(self, attempt: Attempt) -> Grants:
        return self._machine.slots.grants(attempt.task)

    def need_values(self, attempt: Attempt) -> dict[str, Any]:
        graph, values = self._machine.graph, self.values
        needs = graph.visible(need for need, _ in graph.rule(attempt.task).needs)
        return {name: values[name] for need in needs if (name := graph.names[need]) in values}

    def output(self, attempt: Attempt, lines: bytes) -> None:
        self._masking.output(attempt, lines)

    def _show(self, attempt: Attempt, lines: bytes) -> None:
        if self._journal:
            self._journal.output(attempt, lines)
        self._reporter.say(events.TaskOutput(attempt.name, lines))

    def run_deadline(self, attempt: Attempt, is_running: bool) -> None:
        self._runner.run_deadline(cast(TrackedAttempt, attempt), is_running)

    def _listener_failed(self, error: BaseException) -> None:
        self._listener_error = self._listener_error or error
        self.cancel()

    # On worker threads and the event loop.

    def _run_on_thread(self, attempt: TrackedAttempt) -> TrackedAttempt | None:
        is_bare = attempt.is_bare
        try:
            execution = (not is_bare and self._runner.begin(attempt)) or attempt.executor.run(attempt)
        except BaseException as error:
            execution = Execution(error=error)
        if attempt.stopping or not is_bare:
            execution = self._runner.finish(attempt, execution)
        attempt.execution = execution
        del execution  # The turn that follows may be long, and may let go of the value.
        self._driver.finished.append(attempt)
        return self._driver.drive(True)

    async def _run_on_loop(self, attempt: TrackedAttempt) -> None:
        try:
            execution = None if attempt.is_bare else await _off_loop(self._runner.begin, attempt)
            execution = execution or await attempt.executor.run(attempt)
        except BaseException as error:
            execution = Execution(error=error)
        if attempt.stopping or not attempt.is_bare:
            execution = await _off_loop(self._runner.finish, attempt, execution)
        attempt.execution, attempt.coroutine = execution, None
        del execution
        self._driver.finished.append(attempt)
        self._driver.drive()

    # The rest is for the driving thread.

    def _advance(self, claim: bool) -> TrackedAttempt | None:
        machine, results, running = self._machine, self._results, self._running
        finished, calls = self._driver.finished, self._driver.calls
        while finished:
            attempt = finished.popleft()
            if not attempt.executor.awaits:
                self._on_threads -= 1
            if attempt.abandoned:
                self._retries.came_back(attempt)
                continue
            del running[attempt.task]
            if attempt.execution.error is None:
                try:
                    results.accept(attempt)
                    continue
                except TaskError as error:
                    attempt.execution = attempt.execution._replace(value=None, error=error)
            self._retries.attempt_failed(attempt)
        if calls or results.unrecorded or machine.aside or machine.notices or machine.halt:
            self._catch_up()
        if self._before_first_start and machine.has_ready:
            if calls:
                return None
            self._before_first_start()
            self._before_first_start = None

        claimed = None
        while (task := machine.take()) >= 0:
            job = self._program.specs[task]
            assert job
            running[task] = attempt = TrackedAttempt(self, task, machine.graph.names[task], job)
            attempt.executor = executor = self._executors.get(job.executor) or self._executor(job.executor)
            if self._monitor.is_dozing:
                self._monitor.wake()
            if (
                self._attends_all
                or job.timeout is not None
                or job.files is not None
                or job.is_command
                or job.retry.retries
            ):
                self._attend(attempt)
            if executor.awaits:
                (self._loop or self._start_loop()).submit(attempt)
                continue
            self._on_threads += 1
            if claim and not calls:
                claimed, claim = attempt, False
            else:
                self._workers.submit(attempt, self._on_threads + claim)
        if self._services.live:
            self._services.review(hurried=self._hurried)
            if not running and self._services.break_stall():
                self._driver.ask_for_turn()
        elif not running:
            if machine.finished:
                self._driver.end()
            elif self._retries.break_stall():
                self._driver.ask_for_turn()
        return claimed

    def _attend(self, attempt: TrackedAttempt) -> None:
        attempt.number = self._retries.next_numbers.pop(attempt.task, 1)
        if self._machine.slots.spent:
            self._rates.spend(attempt)
        self._runner.dispatched(attempt)

    def _hand_to_thread(self, attempt: TrackedAttempt) -> None:
        self._workers.submit(attempt, self._on_threads + 1)

    def _catch_up(self) -> None:
        """Does all that is not starting or ending an attempt, until it sets off nothing more."""
        machine, results, checks, calls = self._machine, self._results, self._checks, self._driver.calls
        checks_left = _CHECKS_A_TURN
        while True:
            if results.unrecorded:
                results.record()
            if machine.notices:
                results.take_notices()
            if machine.halt is not self._halt_seen:
                self._act_on_halt()
            elif calls:
                calls.popleft()()
            elif machine.aside:
                checks.gather()
            elif checks.waiting and checks_left:
                checks_left -= checks.work(checks_left)
            else:
                break
        if checks.waiting:
            self._driver.ask_for_turn()

    def _act_on_halt(self) -> None:
        self._halt_seen = self._machine.halt
        self._retries.cancel_waits()
        for attempt in list(self._running.values()):
            if self._machine.is_halted(attempt.task):
                self._stopper.stop(attempt, self._stop_with, Cancelled())

    def _executor(self, name: str) -> Executor:
        self._executors[name] = executor = self._callers_context.copy().run(self._make_executor, name)
        if executor.kills:
            self._kills.start()
        return executor

    def _start_loop(self) -> "EventLoop":
        from longpole.engine.event_loop import EventLoop

        self._loop = EventLoop(self._run_on_loop, self._callers_context, self._callers_loop)
        return self._loop

    def _status(self) -> str:
        if (self._signal is not None and not self._services.is_idle) or self._listener_error:
            return "cancelled"
        if self._results.first_failure is not None or self._aborted:
            return "failed"
        return "cancelled" if CANCELLED in self._machine.states else "succeeded"

    def _close(self) -> None:
        self._driver.over = True
        for attempt in list(self._running.values()):  # There are any only after an error in the engine.
            self._hurried = True
            attempt.stopping = Stop.KILL
            attempt.executor.stop(attempt)
        for executor in self._executors.values():
            executor.close(lambda: self._hurried)
        self._workers.close(some_are_stuck=bool(self._retries.stuck or self._running))
        self._masking.close()
        self._checks.close()
        if self._loop:
            self._loop.close()


async def _off_loop(step: Callable[..., Any], attempt: TrackedAttempt, *args: Any) -> Any:
    """Work on files goes to a thread, so that it does not hold up the loop."""
    if attempt.job.files is None:
        return step(attempt, *args)
    from asyncio import to_thread

    return await to_thread(step, attempt, *args)
