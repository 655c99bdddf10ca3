"""The scheduler by name, for programs that have their own event loop."""

from collections.abc import Iterable, Mapping
from typing import Any

from longpole.api.sources import Resources, capacities_of, names_of
from longpole.core.decision import States
from longpole.core.errors import GraphError, UsageError, some_names
from longpole.core.graph import Graph, read_steps
from longpole.core.growth import Addition
from longpole.core.linking import Needs, as_names
from longpole.core.machine import Halt, Machine
from longpole.core.resources import rates
from longpole.core.states import ASIDE, CANCELLED, FAILED, RUNNING, STATE_OF_CODE, SkipReason, State
from longpole.executors.protocol import Grants
from longpole.planning.choice import choose_order
from longpole.planning.costs import Estimator
from longpole.project.choices import Choices
from longpole.project.hardware import usable_cpus, usable_memory


class Scheduler:
    """Says which tasks to start, and is told how each ended. It runs nothing, and is for one thread at a time."""

    def __init__(
        self,
        graph: Graph,
        jobs: int | None = None,
        policy: str = "auto",
        *,
        resources: Resources | None = None,
        fail_fast: bool = False,
        first: str | list[str] | None = None,
    ) -> None:
        Choices(jobs, policy).check()
        if isinstance(jobs, str):
            raise UsageError(
                "a Scheduler takes a number of jobs; longpole.plan(graph).recommended_jobs is one"
            )
        graph = graph if isinstance(graph, Graph) else Graph(graph)
        jobs = jobs or usable_cpus()
        capacities = capacities_of(resources)
        for name in rates(capacities):
            raise UsageError(
                f"'{name}' is a rate, which needs a clock; a Scheduler has none, but run_graph does"
            )
        if "memory" not in capacities and (memory := usable_memory()):
            capacities["memory"] = memory
        self._estimator = Estimator(graph)
        ahead = [graph.find(name) for name in names_of(first, {})]
        order = choose_order(graph, self._estimator.estimates(), policy, jobs, capacities, ahead)
        self._machine = Machine(graph, order, jobs, capacities, fail_fast=fail_fast)
        self.states: Mapping[str, State] = States(self._machine.outcomes)

    @property
    def finished(self) -> bool:
        return self._machine.finished

    @property
    def stopping(self) -> bool:
        """Whether the run was cancelled or, with `fail_fast`, a task failed. Stop what is running."""
        return self._machine.halt is not None

    @property
    def skip_reasons(self) -> dict[str, SkipReason]:
        graph, reasons = self._machine.graph, self._machine.outcomes.reasons
        return {graph.names[task]: reason for task, reason in reasons.items() if task not in graph.hidden}

    def start(self) -> list[str]:
        """The tasks to start now, best first. Each is `running` until it is reported."""
        machine, started = self._machine, []
        while (task := machine.take()) >= 0:
            started.append(machine.graph.names[task])
        machine.notices.clear()
        return started

    def succeed(self, name: str, branch: str | None = None) -> None:
        """A decider gives its `branch`. One that it did not declare fails it."""
        machine, task = self._machine, self._running(name)
        branches = machine.graph.traits(task).branches
        if (branch is None) == bool(branches):
            problem = (
                f"must choose one of {some_names(branches)}" if branches else "has no branches to choose"
            )
            raise UsageError(f"task '{name}' {problem}")
        if branch is None:
            machine.end(task)
        elif branch in branches:
            machine.choose(task, branch)
            machine.end(task)
        else:
            machine.end(task, FAILED)

    def fail(self, name: str) -> None:
        self._machine.end(self._running(name), FAILED)

    def postpone(self, name: str) -> None:
        """Frees a running task's slot and resources until `retry`, as for a back-off."""
        self._machine.set_aside(self._running(name))

    def retry(self, name: str) -> None:
        """Makes a running or postponed task ready again."""
        task = self._machine.graph.find(name)
        if self._machine.states[task] != ASIDE:
            self.postpone(name)
        self._machine.admit(task)

    def cancel(self, name: str | None = None) -> None:
        """With no name, starts nothing more. With one, reports that this running task was stopped.

        Running tasks keep their slots until they are reported, in any way.
        """
        if name is not None:
            self._machine.end(self._running(name), CANCELLED)
            return
        self._machine.stop(Halt.CANCEL)
        for task in [task for task, state in enumerate(self._machine.states) if state == ASIDE]:
            self._machine.admit(task)

    def add(
        self,
        tasks: Needs | Iterable[Any],
        costs: Mapping[str, float] | None = None,
        *,
        before: str | Iterable[str] = (),
    ) -> None:
        """Adds tasks, given as for `Graph` or `Graph.of`. The pending tasks in `before` then need them all.

        Needs may be any tasks, also ones that have ended. A bad addition raises `GraphError` and changes nothing.
        """
        if isinstance(tasks, str):
            raise GraphError(f"add takes a map from each new task to its needs, such as {{'{tasks}': []}}")
        needs, declared, traits = (tasks, {}, {}) if isinstance(tasks, Mapping) else read_steps(tasks)
        guesses = {name: self._estimator.seconds(name, None) for name in needs}
        all_costs = {**guesses, **declared, **(costs or {})}
        self._machine.add(Addition(needs, all_costs, traits, before=as_names(before, "add", "before")))

    def resources(self, name: str) -> Grants:
        """What a running task holds: an amount of each resource, or the names of its units."""
        return self._machine.slots.grants(self._running(name))

    def _running(self, name: str) -> int:
        task = self._machine.graph.find(name)
        if self._machine.states[task] != RUNNING:
            raise UsageError(f"task '{name}' is {STATE_OF_CODE[self._machine.states[task]]}, not running")
        return task
