"""How each task ends: its value, branch, additions or failure. The journal hears before the scheduler."""

from collections.abc import Callable
from typing import Any

from longpole.cache.protocol import Keeper
from longpole.core import events
from longpole.core.errors import TaskError, UsageError
from longpole.core.machine import Machine
from longpole.core.states import CACHED, CANCELLED, FAILED, SUCCEEDED
from longpole.core.traits import Kind
from longpole.engine.lifetimes import TINY_TYPES, Lifetimes
from longpole.engine.reporter import Reporter
from longpole.executors.protocol import Attempt
from longpole.model.program import Growth, Program


class Results:
    """Every method is for the driving thread."""

    def __init__(
        self,
        program: Program,
        machine: Machine,
        keeper: Keeper | None,
        reporter: Reporter,
        branch_of: Callable[[Attempt], str | None],
        estimate: Callable[[str, float | None], float] | None,
        memory_budget: int,
    ) -> None:
        self.values: dict[str, Any] = {}
        self.errors: dict[str, BaseException] = {}  # In order of failure, allowed failures included.
        self.first_failure: str | None = None
        self.unrecorded: list[Attempt] = []
        self._program = program
        self._can_grow = program.can_grow
        self._machine = machine
        self._journal = keeper if keeper and keeper.records else None
        self._reporter = reporter
        self._branch_of = branch_of
        self._estimate = estimate
        self._lifetimes = None
        if program.kept is not None:
            self._lifetimes = Lifetimes(program, machine, self.values, memory_budget)

    def accept(self, attempt: Attempt, *, recorded: bool = False) -> None:
        """Ends a task with the attempt's value. Raises `TaskError` if it makes a bad addition or choice."""
        machine, task, value = self._machine, attempt.task, attempt.value
        if not recorded:
            if self._can_grow and self._grow(attempt):
                return
            if task in machine.graph.rules and (branch := self._branch_of(attempt)):
                machine.choose(task, branch)
            if self._journal:
                self.unrecorded.append(attempt)
                return
        self.values[attempt.name] = value
        attempt.value, attempt.execution = None, attempt.execution._replace(value=None)
        if lifetimes := self._lifetimes:
            if lifetimes.readers:
                lifetimes.done_reading(task)
            if type(value) not in TINY_TYPES:
                lifetimes.hold(task, value, max(machine.jobs - machine.free - 1, 0))
        if self._reporter.is_watched and task not in machine.graph.hidden:
            self._report_success(attempt)
        machine.end(task, SUCCEEDED if attempt.reused is None else CACHED)

    def record(self) -> None:
        """Commits what `accept` has gathered as one group, and only then releases its dependents."""
        attempts, self.unrecorded = self.unrecorded, []
        assert self._journal
        self._journal.record(attempts)
        for attempt in attempts:
            self.accept(attempt, recorded=True)

    def fail(self, task: int, error: BaseException, duration: float = 0.0) -> None:
        graph = self._machine.graph
        name, allowed = graph.names[task], graph.traits(task).allow_failure
        self.errors[name] = error
        if not allowed and self.first_failure is None:
            self.first_failure = name
        self._end_without_value(task, FAILED, events.TaskFailed(name, duration, error, allowed))

    def cancel(self, task: int) -> None:
        self._end_without_value(task, CANCELLED, events.TaskCancelled(self._machine.graph.names[task]))

    def take_notices(self) -> None:
        machine, lifetimes = self._machine, self._lifetimes
        if self._reporter.listeners or (lifetimes and lifetimes.readers):
            for task, pruned in machine.notices:
                if lifetimes and pruned is None:
                    lifetimes.done_reading(task)
                if self._reporter.listeners:
                    self._reporter.send_decision(machine, task, pruned)
        machine.notices.clear()

    def _end_without_value(self, task: int, state: int, event: events.Event) -> None:
        self.take_notices()
        if self._lifetimes and self._lifetimes.readers:
            self._lifetimes.done_reading(task)
        self._reporter.send(event)
        self._machine.end(task, state)

    def _report_success(self, attempt: Attempt) -> None:
        self.take_notices()
        send, name = self._reporter.send, attempt.name
        if attempt.reused is None:
            send(events.TaskSucceeded(name, attempt.duration))
        else:
            send(events.TaskCached(name, attempt.reused))
        if branch := self._machine.outcomes.branches.get(attempt.task):
            send(events.BranchChosen(name, branch))

    def _grow(self, attempt: Attempt) -> bool:
        """Adds the tasks that the result holds, if any. Returns whether the task has more to wait for."""
        try:
            growth = self._program.grow(attempt.name, attempt.value, self.values)
            if growth is None:
                return False
            self._add(attempt, growth)
        except UsageError as error:
            raise TaskError(str(self._program.explain(error))) from None
        return attempt.name in growth.addition.revised

    def _add(self, attempt: Attempt, growth: Growth) -> None:
        program, machine, addition = self._program, self._machine, growth.addition
        if estimate := self._estimate:
            traits = addition.traits
            work = (name for name in addition.needs if name not in traits or traits[name].kind is Kind.WORK)
            costs = {name: estimate(name, addition.costs.get(name)) for name in work}
            addition = addition._replace(costs=costs)
        self.take_notices()
        edges_before = machine.graph.wait_counts[attempt.task]

        def on_added(added: range) -> None:
            program.graph = graph = machine.graph
            program.jobs += [None] * len(added)
            for name, job in growth.jobs.items():
                program.jobs[graph.index[name]] = job
            if growth.rows:
                graph.hidden.add(attempt.task)
            if self._lifetimes:
                self._lifetimes.grew(attempt.task, edges_before, added)
            if self._journal:
                self._journal.grew(attempt.task, growth, added)
            if self._reporter.listeners and (added or growth.rows is not None):
                names = [graph.names[task] for task in added if task not in graph.hidden]
                self._reporter.send(events.TasksAdded(attempt.name, names, bool(growth.rows)))

        machine.add(addition, attempt.task, on_added)
        if attempt.name in addition.revised:
            attempt.value = None
