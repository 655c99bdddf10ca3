"""A recorded run, put back into a graph so that the planner can analyse it."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import Final

from longpole.core.graph import Graph
from longpole.core.states import State
from longpole.core.traits import GATE, Kind, Traits
from longpole.planning.costs import Estimator, Timing
from longpole.planning.plan import Plan
from longpole.store.records import RunRecord, TaskRecord
from longpole.views.timeline import Span, Timeline
from longpole.views.wording import jobs_advice

# A prediction is shown if the run had estimates for this share of its work.
_MOSTLY_KNOWN: Final = 0.75


class PastRun:
    """Task indexes are positions in `record.tasks`. A task that did not run takes no time and no slot."""

    def __init__(self, record: RunRecord) -> None:
        self.record = record
        self.visible = [task for task in record.tasks if not task.hidden]
        spans = {
            # A task that a dead run left unfinished has no end.
            index: Span(task.start, max(task.start, record.duration if task.end is None else task.end))
            for index, task in enumerate(record.tasks)
            if task.start is not None and not task.hidden and task.state != State.CACHED
        }
        self.graph = Graph(
            {task.name: task.waits_for for task in record.tasks},
            traits={
                task.name: traits
                for index, task in enumerate(record.tasks)
                if (traits := _traits(task, ran=index in spans))
            },
        )
        self.timeline = Timeline(self.graph, spans, record.jobs, record.resources)
        self.durations = {record.tasks[index].name: end - start for index, (start, end) in spans.items()}

    @cached_property
    def actual(self) -> Plan:
        """The plan for the durations that the run really had: its critical path, slack and curve."""
        return self._plan(self.durations)

    @cached_property
    def predicted(self) -> Plan | None:
        """The plan for the tasks that ran, from what was expected of them. None if too little was."""
        expected = {
            task.name: task.estimate for task in self.visible if task.estimate and task.name in self.durations
        }
        known = sum(map(self.durations.__getitem__, expected))
        is_fair = expected and known >= _MOSTLY_KNOWN * sum(self.durations.values())
        return self._plan(expected) if is_fair else None

    @cached_property
    def critical_path(self) -> list[str]:
        return [name for name in self.actual.critical_path if name in self.durations]

    @cached_property
    def failures(self) -> list[TaskRecord]:
        """Those that held others up come first. Then the earliest, since later ones are often its echoes."""
        failed = [task for task in self.visible if task.state == State.FAILED]
        skips = {task.reason for task in self.visible if task.state == State.SKIPPED}
        return sorted(
            failed, key=lambda task: (f"'{task.name}' did not succeed" not in skips, task.end or 0.0)
        )

    @property
    def failures_title(self) -> str:
        return "Allowed failures" if self.record.status == "succeeded" else "Failures"

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(task.state for task in self.visible)

    @property
    def request(self) -> str:
        """The targets and params, as on a command line."""
        params = (f"{name}={value}" for name, value in self.record.params.items())
        return " ".join([*self.record.targets, *params])

    @property
    def advice(self) -> str:
        """Only a whole run says what more jobs would do."""
        return jobs_advice(self.actual) if self.record.status == "succeeded" else ""

    def _plan(self, seconds: Mapping[str, float]) -> Plan:
        record = self.record
        history = {name: Timing(value) for name, value in seconds.items()}
        estimates = Estimator(self.graph, history).estimates()
        policy = record.policy or "auto"  # A run that started no task recorded none.
        return Plan(self.graph, estimates, jobs=record.jobs, policy=policy, resources=record.resources)


def _traits(task: TaskRecord, ran: bool) -> Traits | None:
    if task.hidden:
        return GATE
    if not ran:
        return Traits(kind=Kind.GROUP)
    asked = {name: amount for name, amount in task.resources.items() if (name, amount) != ("cpu", 1)}
    return Traits(resources=asked) if asked else None
