"""A recorded run, put back into a graph so that the planner can analyse it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Final

from longpole.core.graph import Graph
from longpole.core.states import State
from longpole.core.traits import GATE, Kind, Traits
from longpole.planning.costs import Estimator, Timing, cpu_share
from longpole.planning.plan import Plan
from longpole.store.records import AttemptRecord, RunRecord, TaskRecord
from longpole.views.timeline import Span, Timeline
from longpole.views.wording import gains, jobs_advice

# A prediction is shown if the run had estimates for this share of its work.
_MOSTLY_KNOWN: Final = 0.75


class PastRun:
    """Task indexes are positions in `record.tasks`. A task that did not run takes no time and no slot."""

    def __init__(self, record: RunRecord) -> None:
        self.record = record
        self.visible = [task for task in record.tasks if not task.hidden]
        spans = {
            # An attempt that is running, or was when the run died, has no end.
            index: [
                Span(each.start, record.duration if each.end is None else each.end, each.held)
                for each in task.attempts
            ]
            for index, task in enumerate(record.tasks)
            if task.attempts and not task.hidden and task.state != State.CACHED
        }
        self.graph = Graph(
            {task.name: task.waits_for for task in record.tasks},
            traits={
                task.name: traits
                for index, task in enumerate(record.tasks)
                if (traits := _traits(task, ran=index in spans))
            },
            ids=record.ids,
        )
        self.timeline = Timeline(self.graph, spans)
        # Over all attempts.
        self.durations = {
            record.tasks[index].name: sum(span.end - span.start for span in own)
            for index, own in spans.items()
        }

    @cached_property
    def actual(self) -> Plan:
        """The plan for the times that the run really had: its critical path, slack and curve.

        The delays between a task's attempts count, since what follows it has to wait for those too.
        """
        return self._plan(
            {
                task.name: self.durations[task.name] + _retry_delays(task.attempts)
                for task in self.visible
                if task.name in self.durations
            }
        )

    @cached_property
    def predicted(self) -> Plan | None:
        """The plan for the tasks that ran, from what was expected of them. None if too little was."""
        expected = {
            task.name: task.estimate for task in self.visible if task.estimate and task.name in self.durations
        }
        known = sum(map(self.durations.__getitem__, expected))
        is_fair = expected and known >= _MOSTLY_KNOWN * sum(self.durations.values())
        return self._plan(expected, from_history=True) if is_fair else None

    @cached_property
    def critical_path(self) -> list[str]:
        return [name for name in self.actual.critical_path if name in self.durations]

    @cached_property
    def failures(self) -> list[TaskRecord]:
        """Those that held others up come first. Then the earliest, since later ones are often its echoes."""
        failed = [task for task in self.visible if task.state == State.FAILED]
        return sorted(
            failed,
            key=lambda task: (
                task.name not in self.skipped,
                (task.attempts and task.attempts[-1].end) or 0.0,
            ),
        )

    @cached_property
    def skipped(self) -> dict[str, list[str]]:
        """The tasks that each failure made skip."""
        skipped: dict[str, list[str]] = {}
        for task in self.visible:
            if task.cause is not None:
                skipped.setdefault(task.cause, []).append(task.name)
        return skipped

    @property
    def failures_title(self) -> str:
        return "Allowed failures" if self.record.status == "succeeded" else "Failures"

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(task.state for task in self.visible)

    @property
    def gains(self) -> list[str]:
        """What retries and the cache did for the run."""
        retried = sum(task.state == State.SUCCEEDED and len(task.attempts) > 1 for task in self.visible)
        return gains(retried, sum(task.saved for task in self.visible))

    @property
    def is_whole(self) -> bool:
        """Only a run that succeeded says what a change would do."""
        return self.record.status == "succeeded"

    @property
    def request(self) -> str:
        """The targets and params, as on a command line."""
        params = (f"{name}={value}" for name, value in self.record.params.items())
        return " ".join([*self.record.targets, *params])

    @property
    def advice(self) -> str:
        return jobs_advice(self.actual) if self.is_whole else ""

    def _plan(self, seconds: Mapping[str, float], *, from_history: bool = False) -> Plan:
        """Durations from history leave out waiting for a CPU, so the share of a CPU must too."""
        record = self.record
        history = {}
        for task in self.visible:
            if task.name in seconds:
                cpu, memory = usage_of(task)
                starved = sum(each.starved_seconds for each in task.attempts) if from_history else 0.0
                history[task.name] = Timing(
                    seconds[task.name], cpu=cpu_share(cpu, self.durations[task.name] - starved), memory=memory
                )
        estimates = Estimator(self.graph, history).estimates()
        policy = record.policy or "auto"  # A run that started no task recorded none.
        return Plan(
            self.graph,
            estimates,
            jobs=record.jobs,
            policy=policy,
            resources=record.resources,
            cpus=record.cpus,
            by_use=record.by_use,
        )


def output_of(task: TaskRecord, logs: Callable[[str], str]) -> str:
    """What a task printed, and the traceback of a Python error."""
    if not task.attempts:  # Its log would be of an earlier run.
        return ""
    return "\n".join(filter(None, (logs(task.name).rstrip(), task.attempts[-1].traceback)))


def usage_of(task: TaskRecord) -> tuple[float | None, int | None]:
    """CPU seconds over all attempts, and the highest peak of memory, where they were measured."""
    times = [attempt.cpu_seconds for attempt in task.attempts if attempt.cpu_seconds is not None]
    peaks = [attempt.peak_memory for attempt in task.attempts if attempt.peak_memory]
    return sum(times) if times else None, max(peaks, default=None)


def _retry_delays(attempts: Sequence[AttemptRecord]) -> float:
    return sum(
        max(later.delay[1] - (earlier.end or 0.0), 0.0)
        for earlier, later in pairwise(attempts)
        if later.delay
    )


def _traits(task: TaskRecord, ran: bool) -> Traits | None:
    if task.hidden:
        return GATE
    if not ran:
        return Traits(kind=Kind.GROUP)
    return Traits(resources=task.resources) if task.resources else None
