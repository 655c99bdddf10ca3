"""What is done around an executor, on the attempt's own thread: the keeper, the clock and the deadline."""

from collections.abc import Callable
from functools import partial
from time import monotonic

from longpole.cache.protocol import Keeper
from longpole.core import events
from longpole.core.errors import TaskError, some_names
from longpole.core.machine import Machine
from longpole.engine.reporter import Reporter
from longpole.engine.timers import Timers
from longpole.executors.protocol import Attempt
from longpole.model.program import Program


class AttemptRunner:
    def __init__(
        self,
        program: Program,
        machine: Machine,
        keeper: Keeper | None,
        reporter: Reporter,
        timers: Timers,
        on_deadline: Callable[[Attempt], None],
    ) -> None:
        self._program = program
        self._machine = machine
        self._keeper = keeper
        self._reporter = reporter
        self._timers = timers
        self._on_deadline = on_deadline

    def dispatched(self, attempt: Attempt) -> None:
        """Called in the order of dispatch. A task with files may yet turn out not to start."""
        attempt.attended = True
        if attempt.job.files is None:
            self._announce(attempt)

    def before(self, attempt: Attempt) -> bool:
        """Whether the executor is to run."""
        job, keeper = attempt.job, self._keeper
        if keeper and (keeper.records or job.files is not None):
            reused = keeper.begin(attempt)
            attempt.begun = True
            if reused:
                attempt.value, attempt.reused = reused
                attempt.completed = True
                return False
        if job.files is not None:
            self._announce(attempt)
        attempt.started = monotonic()
        if job.timeout is not None:
            self.run_deadline(attempt, True)
        return True

    def run_deadline(self, attempt: Attempt, is_running: bool) -> None:
        if attempt.deadline:
            self._timers.cancel(attempt.deadline)
            attempt.deadline = None
        if is_running and (timeout := attempt.job.timeout) is not None:
            attempt.deadline = self._timers.add(timeout, partial(self._on_deadline, attempt))

    def returned(self, attempt: Attempt) -> None:
        self._stop_clock(attempt)
        if attempt.stopping:
            return
        attempt.completed = True
        if attempt.begun and self._keeper:
            if attempt.task in self._machine.graph.rules and not self._program.adds_tasks(attempt.value):
                self.branch(attempt)  # A bad choice must not reach the cache.
            self._keeper.complete(attempt)

    def finally_(self, attempt: Attempt) -> None:
        if not attempt.duration:
            self._stop_clock(attempt)
        if attempt.begun and self._keeper:
            self._keeper.release(attempt)

    def branch(self, attempt: Attempt) -> str | None:
        """The branch that a decider chose. Raises `TaskError` if it is not one of its own."""
        branches = self._machine.graph.traits(attempt.task).branches
        if not branches:
            return None
        choice = attempt.value
        if attempt.job.executor == "command":
            choice = str(choice).rstrip().rpartition("\n")[2].strip()
        if not isinstance(choice, str) or choice not in branches:
            known = some_names(branches, 10)
            raise TaskError(f"chose {repr(choice)[:200]}, which is not one of its branches ({known})")
        return branches[branches.index(choice)]

    def _announce(self, attempt: Attempt) -> None:
        if self._reporter.is_watched:
            self._reporter.send(events.TaskStarted(attempt.name, attempt.number, attempt.job.interactive))

    def _stop_clock(self, attempt: Attempt) -> None:
        if attempt.started:
            if attempt.execution.seconds is not None:
                attempt.started = monotonic() - attempt.execution.seconds
            attempt.duration = monotonic() - attempt.started
        if attempt.deadline:
            self.run_deadline(attempt, False)
