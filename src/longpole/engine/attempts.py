"""What is done on an attempt's own thread, before and after its executor."""

from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any, Final

from longpole.cache.protocol import AttemptHooks, Rebuilder, Reused
from longpole.core import events
from longpole.core.errors import TaskError, some_names
from longpole.core.machine import Machine
from longpole.engine.masking import Masking
from longpole.engine.reporter import Reporter
from longpole.engine.timers import Timers
from longpole.engine.tracking import TrackedAttempt
from longpole.executors.protocol import Attempt, Execution, Host, show_unused_value
from longpole.files.effort import Until
from longpole.model.program import Program

if TYPE_CHECKING:
    from longpole.engine.journal import RunJournal

# A run that is stopping still waits this long for the outputs of finished work to be stored.
_COLLECTING_SECONDS: Final = 1.0


class RunContext:
    """What the parts of the engine share. A run has both a rebuilder and a journal, or neither."""

    def __init__(
        self,
        program: Program,
        machine: Machine,
        host: Host,
        hooks: AttemptHooks | None,
        rebuilder: Rebuilder | None,
        journal: "RunJournal | None",
        reporter: Reporter,
        timers: Timers,
    ) -> None:
        self.program, self.machine, self.host = program, machine, host
        self.hooks = hooks  # The rebuilder, if there is one.
        self.rebuilder, self.journal = rebuilder, journal
        self.reporter, self.timers = reporter, timers

    def new_attempt(self, task: int) -> TrackedAttempt:
        spec = self.program.specs[task]
        assert spec
        return TrackedAttempt(self.host, task, self.machine.graph.names[task], spec)


class AttemptRunner:
    def __init__(
        self, run: RunContext, masking: Masking, on_deadline: Callable[[TrackedAttempt], None]
    ) -> None:
        self._run = run
        self._masking = masking
        self._hooks, self._journal = run.hooks, run.journal
        self._on_deadline = on_deadline

    def dispatched(self, attempt: TrackedAttempt) -> None:
        """Called in the order of dispatch. A task with files may yet turn out not to start."""
        attempt.is_bare = False
        if attempt.job.files is None:
            self._announce(attempt)

    def begin(self, attempt: TrackedAttempt) -> Execution | None:
        """What stands in for running the executor, if the task can be reused."""
        job = attempt.job
        if job.is_command or self._run.program.has_secret_values:
            self._masking.begin(attempt)
        if self._hooks and (self._journal or job.files is not None):
            with Until(lambda: attempt.stopping):
                answer = self._hooks.begin(attempt)
            if isinstance(answer, Reused):
                attempt.reused = answer
                return Execution(answer.value)
            attempt.reason = answer
        if job.files is not None:
            self._announce(attempt)
        attempt.started = monotonic()
        if self._journal:
            self._journal.started(attempt)
        if job.timeout is not None:
            self.run_deadline(attempt, True)
        return None

    def finish(self, attempt: TrackedAttempt, execution: Execution) -> Execution:
        """What the attempt ends with, once it has been checked and its outputs have been collected."""
        if attempt.started:
            now = monotonic()
            if execution.seconds is not None:
                attempt.started = now - execution.seconds
            attempt.duration = now - attempt.started
        if attempt.deadline:
            self.run_deadline(attempt, False)
        self._masking.finish(attempt, execution)
        if attempt.stop_error and not attempt.reused:
            execution = execution._replace(value=None, error=attempt.stop_error)
        if attempt.reason is None or not self._hooks:
            return execution
        if execution.error is None and attempt.task in self._run.program.graph.rules:
            execution = self._with_choice_checked(attempt, execution)
        give_up = monotonic() + _COLLECTING_SECONDS
        try:
            with Until(lambda: attempt.stopping and monotonic() > give_up):
                self._hooks.finish(attempt, execution)
        except BaseException as error:
            return execution._replace(value=None, error=attempt.stop_error or error)
        return execution

    def run_deadline(self, attempt: TrackedAttempt, is_running: bool) -> None:
        if attempt.deadline:
            self._run.timers.cancel(attempt.deadline)
            attempt.deadline = None
        if is_running and (timeout := attempt.job.timeout) is not None:
            attempt.deadline = self._run.timers.add(timeout, partial(self._on_deadline, attempt))

    def _with_choice_checked(self, attempt: TrackedAttempt, execution: Execution) -> Execution:
        """A decider's bad choice must not reach the cache."""
        try:
            if not self._run.program.adds_tasks(execution.value):
                chosen_branch(self._run.program, attempt, execution.value)
        except TaskError as error:
            return execution._replace(value=None, error=error)
        return execution

    def _announce(self, attempt: TrackedAttempt) -> None:
        if self._run.reporter.listeners:
            self._run.reporter.send(events.TaskStarted(attempt.name, attempt.number, attempt.job.interactive))


def chosen_branch(program: Program, attempt: Attempt, value: Any) -> str | None:
    """The branch that a decider's value names. Raises `TaskError` if it is not one of its own."""
    branches = program.graph.traits(attempt.task).branches
    if not branches:
        return None
    printed = str(value) if attempt.job.is_command else ""
    if attempt.job.is_command:
        value = printed.rstrip().rpartition("\n")[2].strip()
    if not isinstance(value, str) or value not in branches:
        show_unused_value(attempt, printed)
        known = some_names(branches, 10)
        raise TaskError(f"chose {repr(value)[:200]}, which is not one of its branches ({known})")
    return branches[branches.index(value)]
