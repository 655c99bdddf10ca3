"""How each task ends: its value, branch, additions or failure. The journal hears before the scheduler."""

from collections.abc import Callable
from typing import Any

from longpole.cache.protocol import Ending
from longpole.core import events
from longpole.core.errors import TaskError, UsageError
from longpole.core.states import CACHED, CANCELLED, FAILED, SUCCEEDED
from longpole.core.traits import Kind
from longpole.engine.attempts import RunContext, chosen_branch
from longpole.engine.lifetimes import TINY_TYPES, Lifetimes
from longpole.engine.tracking import TrackedAttempt
from longpole.executors.protocol import NOTHING, Usage
from longpole.model.program import Growth
from longpole.secrets.values import SECRETS


class Endings:
    """Every method is for the driving thread."""

    def __init__(
        self,
        run: RunContext,
        estimate: Callable[[str, float | None], float],
        budget: int,
        on_ready: Callable[[TrackedAttempt], None],
    ) -> None:
        self._on_ready = on_ready
        self.values: dict[str, Any] = {}
        self.errors: dict[str, BaseException] = {}  # In order of failure, allowed failures included.
        self.first_failure: str | None = None
        self.unrecorded: list[TrackedAttempt] = []
        self._program, self._machine, self._reporter = run.program, run.machine, run.reporter
        self._rebuilder, self._journal = run.rebuilder, run.journal
        self._can_grow = run.program.can_grow
        self._estimate = estimate
        self._lifetimes = None
        if run.program.kept is not None:
            self._lifetimes = Lifetimes(run.program, run.machine, self.values, budget)
        # Ends a task with the attempt's value. Raises `TaskError` if it makes a bad addition or choice.
        has_checks = run.journal or self._can_grow or run.machine.graph.rules
        self.accept = self._check_and_accept if has_checks else self._succeed

    def _check_and_accept(self, attempt: TrackedAttempt) -> None:
        if self._program.has_secret_values:
            self._program.learn_value(attempt.task, attempt.execution.value)
        if self._can_grow and self._grow(attempt):
            return
        is_plain = attempt.task not in self._machine.graph.rules
        if not is_plain and (branch := chosen_branch(self._program, attempt, attempt.execution.value)):
            self._machine.choose(attempt.task, branch)
        if self._journal:
            self.unrecorded.append(attempt)
        else:
            self._succeed(attempt)

    def record(self) -> None:
        """Commits what `accept` has gathered as one group, and only then releases its dependents."""
        attempts, self.unrecorded = self.unrecorded, []
        assert self._journal
        branches, endings = self._machine.outcomes.branches, []
        for attempt in attempts:
            task = attempt.task
            if attempt.reused:
                self._journal.reused(task, attempt.reused, branches.get(task))
            else:
                self._journal.attempted(attempt)
                endings.append(Ending(task, attempt, attempt.execution.value, branches.get(task)))
        if endings:
            self._save(endings)
        for attempt in attempts:
            self._succeed(attempt)

    def fail(self, attempt: TrackedAttempt, error: BaseException) -> None:
        self.note_failure(attempt, error)
        self._end_without_value(attempt.task, FAILED)

    def note_failure(self, attempt: TrackedAttempt, error: BaseException) -> None:
        """Records and reports a failure, and leaves it to the caller to tell the scheduler."""
        task, name = attempt.task, attempt.name
        allowed = self._machine.graph.traits(task).allow_failure
        SECRETS.mask_error(error)
        self.errors[name] = error
        if not allowed and self.first_failure is None:
            self.first_failure = name
        if self._journal:
            self._save([Ending(task, attempt, failed=True, allowed=allowed)], error)
        self.take_notices()
        self._reporter.send(events.TaskFailed(name, attempt.duration, error, allowed))

    def cancel(self, attempt: TrackedAttempt) -> None:
        if self._journal:
            self._journal.passed_over(attempt.task, CANCELLED)
        self.take_notices()
        self._reporter.send(events.TaskCancelled(attempt.name))
        self._end_without_value(attempt.task, CANCELLED)

    def take_notices(self) -> None:
        """Passes on what the scheduler decided by itself."""
        machine, lifetimes = self._machine, self._lifetimes
        for task, pruned in machine.notices:
            if lifetimes and lifetimes.readers and pruned is None:
                lifetimes.done_reading(task)
            if task in machine.graph.hidden:
                continue
            if self._journal and pruned is None:
                self._journal.passed_over(task, machine.states[task])
            if self._reporter.listeners:
                self._reporter.send_decision(machine.outcomes, task, pruned)
        machine.notices.clear()

    def _save(self, endings: list[Ending], error: BaseException | None = None) -> None:
        assert self._rebuilder and self._journal
        for ending, result in zip(endings, self._rebuilder.save(endings), strict=True):
            self._journal.ended(ending, error, result)
        self._journal.commit()

    def _succeed(self, attempt: TrackedAttempt) -> None:
        machine, task = self._machine, attempt.task
        execution, attempt.execution = attempt.execution, NOTHING  # An attempt that lingers holds no value.
        self.values[attempt.name] = value = execution.value
        if deliver := self._program.deliver:
            deliver(attempt.name, value)
        if lifetimes := self._lifetimes:
            if lifetimes.readers:
                lifetimes.done_reading(task)
            if type(value) not in TINY_TYPES:
                lifetimes.hold(task, value, max(machine.slots.taken - 1, 0))
        if self._reporter.listeners and task not in machine.graph.hidden:
            self._report_success(attempt, execution.usage)
        if attempt.job.ready is not None:
            self._on_ready(attempt)
        state = SUCCEEDED
        if attempt.reused:
            state, attempt.reused = CACHED, None
        machine.end(task, state)

    def _end_without_value(self, task: int, state: int) -> None:
        if self._lifetimes and self._lifetimes.readers:
            self._lifetimes.done_reading(task)
        self._machine.end(task, state)

    def _report_success(self, attempt: TrackedAttempt, usage: Usage | None) -> None:
        self.take_notices()
        send, name = self._reporter.send, attempt.name
        if attempt.reused:
            send(events.TaskCached(name, attempt.reused.reason, attempt.reused.seconds))
        elif attempt.job.ready is not None:
            send(events.TaskReady(name, attempt.duration))
        else:
            send(events.TaskSucceeded(name, attempt.duration, usage and usage.cpu_seconds))
        if branch := self._machine.outcomes.branches.get(attempt.task):
            send(events.BranchChosen(name, branch))

    def _grow(self, attempt: TrackedAttempt) -> bool:
        """Adds the tasks that the result holds, if any. Returns whether the task has more to wait for."""
        try:
            growth = self._program.grow(attempt.name, attempt.execution.value, self.values)
            if growth is None:
                return False
            self._add(attempt, growth)
        except UsageError as error:
            raise TaskError(str(self._program.explain(error))) from None
        return attempt.name in growth.addition.revised

    def _add(self, attempt: TrackedAttempt, growth: Growth) -> None:
        program, machine, addition = self._program, self._machine, growth.addition
        self.take_notices()
        program.secrets.learn(*growth.rows or ())
        edges_before = machine.graph.wait_counts[attempt.task]

        def on_added(added: range) -> None:
            program.graph = graph = machine.graph
            program.specs += [None] * len(added)
            for name, spec in growth.specs.items():
                program.specs[graph.index[name]] = spec
            for name in addition.needs:
                if graph.traits(task := graph.index[name]).kind is Kind.WORK:
                    graph.costs[task] = self._estimate(name, addition.costs.get(name))
            if growth.rows:
                graph.hidden.add(attempt.task)
            if self._lifetimes:
                self._lifetimes.grew(attempt.task, edges_before, added)
            if self._rebuilder and self._journal:
                self._rebuilder.grew(attempt.task, added)
                self._journal.grew(attempt.task, growth, added)
            if self._reporter.listeners and (added or growth.rows is not None):
                names = [graph.names[task] for task in added if task not in graph.hidden]
                self._reporter.send(events.TasksAdded(attempt.name, names, bool(growth.rows)))

        machine.add(addition, attempt.task, on_added)
        if attempt.name in addition.revised:
            if self._journal:
                self._journal.attempted(attempt)
            attempt.execution = NOTHING
