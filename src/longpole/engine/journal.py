"""Writes one run's journal and logs, and at its end what history learns from it."""

from bisect import bisect_right
from collections import deque
from collections.abc import Container, Iterable, Iterator
from functools import cached_property
from itertools import count
from time import monotonic, process_time, time
from typing import Any, Final

from longpole.cache.outputs.locks import enclosing_runs
from longpole.cache.protocol import Ending, Reused
from longpole.core.collector import PausedCollector
from longpole.core.errors import TaskError, users_traceback
from longpole.core.graph import Graph
from longpole.core.ids import Role, TaskId
from longpole.core.machine import Machine
from longpole.core.order import Order
from longpole.core.resources import Capacities
from longpole.core.states import CANCELLED, SKIPPED, STATE_OF_CODE
from longpole.engine.timers import Timers
from longpole.engine.tracking import Cancelled, TrackedAttempt
from longpole.executors.protocol import Attempt
from longpole.model.program import Growth, Program, Request
from longpole.model.spec import TaskSpec
from longpole.planning.costs import Estimates, median
from longpole.store import facts
from longpole.store.database import Statement
from longpole.store.facts import ATTEMPTED, ENDED, STARTED, Attempted, Ended, Fact, Started
from longpole.store.history import Overhead
from longpole.store.journal import OpenRun, Run
from longpole.store.state import Store

_LONGEST_ERROR: Final = 500
_LONGEST_TRACEBACK: Final = 8000
_COMMANDS_TIMED: Final = 200
# Longer times than these are waits, or the work of a program that calls Longpole, and no overhead.
_LONGEST_GAP: Final = 0.05
_LONGEST_STARTUP: Final = 2.0
_PULSE_SECONDS: Final = 0.5
_ALIVE_STEP: Final = 1.01  # The length of a run that died is known to within this factor, or one pulse.

_runs_in_process = count()


class RunJournal:
    """Facts that nothing depends on wait for the next commit or pulse, so a hit costs no write.

    `started` and `output` are for any thread, and the rest for the driving one.
    """

    def __init__(
        self,
        store: Store,
        program: Program,
        machine: Machine,
        request: Request,
        resources: Capacities,
        resumed: Run | None,
        cpus: int | None,
    ) -> None:
        self._store = store
        self._program = program
        self._machine = machine
        self._cpus = cpus
        self._request = request
        self._resources = resources
        self._resumed = resumed
        self._facts: deque[Fact] = deque()
        self._reused: tuple[dict[str, list[int]], dict[int, str], dict[int, float]] = {}, {}, {}
        self._rows: dict[str, list[dict[str, str]]] = {}  # Of fan-outs since the last commit.
        self._delays: dict[int, tuple[str, float]] = {}
        self._attempts: list[Attempted] = []
        self._command_times: list[tuple[float, float]] = []
        self._last_version: tuple[TaskSpec | None, bytes] = None, b""
        self._last_alive = 0.0

    def open(self, timers: Timers) -> OpenRun:
        machine, graph = self._machine, self._machine.graph
        resources = {
            name: size if isinstance(size, int | str) else list(size)
            for name, size in self._resources.items()
        }
        self._run = self._store.journal.start(
            self._request, machine.jobs, resources, self._resumed, enclosing_runs()
        )
        self._opened, self._began, self._startup = time(), monotonic(), _startup()
        names, hidden = list(map(str, graph.names)), sorted(graph.hidden)
        self._facts.append((facts.GRAPH, names, graph.dependents, hidden, _resources(graph, graph.rules)))
        self._facts.append((facts.HARDWARE, self._cpus, machine.by_use))
        self._note_names(graph.ids.values(), range(len(names)))
        self.planned(machine.priority.order, Estimates((), (), {}))
        self.commit()
        self._timers = timers
        timers.add(_PULSE_SECONDS, self._pulse)
        return self._run

    def planned(self, order: Order, estimates: Estimates) -> None:
        guessed = list(estimates.guessed) if estimates.ticks else []
        self._facts.append((facts.PLANNED, order.policy, list(estimates.ticks), guessed))

    def delayed(self, task: int, cause: str) -> None:
        """The task is ready again."""
        self._delays[task] = cause, monotonic() - self._began

    def started(self, attempt: TrackedAttempt) -> None:
        task, start = attempt.task, attempt.started - self._began
        if attempt.number == 1:
            self._store.logs.clear(attempt.name)
        elif self._store.logs.find(attempt.name):
            self._store.logs.append(attempt.name, f"--- attempt {attempt.number} ---\n".encode())
        fact = Started(
            STARTED,
            task,
            start,
            attempt.reason or "",
            self._machine.slots.held(task),
            self._delays.pop(task, None),
        )
        if attempt.executor.kills:
            self._run.commit([fact])  # Beside starting a process, a write of its own costs nothing.
        else:
            self._facts.append(fact)

    def output(self, attempt: Attempt, lines: bytes) -> None:
        self._store.logs.append(attempt.name, lines)

    def attempted(self, attempt: TrackedAttempt) -> None:
        """An attempt is over, however it went."""
        if not attempt.started:  # It was a step, or the executor was never reached.
            return
        spec, error, start = attempt.job, attempt.execution.error, attempt.started - self._began
        if spec is not self._last_version[0]:  # Many tasks share one.
            self._last_version = spec, self._store.version_digest(spec.version())
        outcome = "succeeded" if error is None else "cancelled" if isinstance(error, Cancelled) else "failed"
        name, history_name = str(attempt.name), self._program.history_name(attempt.task)
        manifest, usage = attempt.manifest, attempt.execution.usage
        fact = Attempted(
            ATTEMPTED,
            attempt.task,
            history_name,
            self._last_version[1],
            start,
            attempt.duration,
            outcome,
            usage and usage.cpu_seconds,
            usage and usage.peak_memory,
            usage.starved_seconds if usage else 0.0,
            input_size=manifest.inputs[0].size
            if manifest and manifest.files.inputs and manifest.inputs
            else None,
            called=None if history_name == name else (name, self._program.label(attempt.task)),
        )
        if error is not None and outcome == "failed":
            fact = fact._replace(error=_describe(error), traceback=_traceback(error))
        self._facts.append(fact)
        self._attempts.append(fact)
        if spec.is_command and len(self._command_times) < _COMMANDS_TIMED:
            self._command_times.append((start, start + attempt.duration))

    def ended(self, ending: Ending, error: BaseException | None, result: Any) -> None:
        state, reason = "succeeded", ""
        if error is not None:
            state, reason = "failed", _describe(error) + " (allowed)" * ending.allowed
        name = str(ending.attempt.name)
        self._facts.append(Ended(ENDED, ending.task, name, state, reason, None, ending.branch, result))

    def passed_over(self, task: int, state: int) -> None:
        """The task has ended with no result: it was skipped or cancelled, or had nothing to do."""
        outcomes = self._machine.outcomes
        reason, cause = "the run was stopped" * (state == CANCELLED), None
        if state == SKIPPED:
            reason, cause = outcomes.why_skipped(task)
        name, state_name = str(outcomes.graph.names[task]), str(STATE_OF_CODE[state])
        self._facts.append(Ended(ENDED, task, name, state_name, str(reason), cause and str(cause)))

    def reused(self, task: int, reused: Reused, branch: str | None) -> None:
        by_reason, branches, seconds = self._reused
        by_reason.setdefault(reused.reason, []).append(task)
        if branch:
            branches[task] = branch
        if reused.seconds is not None:
            seconds[task] = reused.seconds

    def grew(self, task: int, growth: Growth, added: range) -> None:
        graph, addition = self._machine.graph, growth.addition
        changed = [*added, *(graph.index[name] for name in (*addition.revised, *addition.before))]
        waits = {other: list(graph.waits_for[other]) for other in changed}
        hidden = [other for other in (*changed, task) if other in graph.hidden]
        names, timed = graph.names, self._timed
        known = {
            new: graph.costs[new]
            for new in changed
            if names[new] in addition.costs or self._program.history_name(new) in timed
        }
        self._facts.append(
            (facts.GREW, [str(names[new]) for new in added], waits, hidden, _resources(graph, added), known)
        )
        self._note_names(addition.ids.values(), added)
        if growth.rows is not None:
            self._rows[names[task]] = [dict(row) for row in growth.rows]

    def commit(self) -> None:
        if self._rows:  # At once, since resuming after a crash looks ahead with them.
            self._store.database.write(self._store.notes.adding("rows", self._rows))
            self._rows = {}
        if self._reused[0]:
            self._facts.append((facts.REUSED, *self._reused))
            self._reused = {}, {}, {}
        if self._facts:
            self._run.commit([self._facts.popleft() for _ in range(len(self._facts))])

    def close(self, status: str) -> None:
        store = self._store
        self._facts += (facts.STATES, bytes(self._machine.states)), (facts.ALIVE, monotonic() - self._began)
        with PausedCollector():
            self.commit()
            store.journal.finish(self._run, status, self._lessons())
        if store.database.writable:
            store.logs.prune(self._run.id, self._opened)
        remote = store.remote(self._program.settings.remote, self._program.root)
        if remote and remote.may_write and status != "cancelled":
            from longpole.store.remote.history import SharedHistory

            SharedHistory(remote, store.pipeline).add(store.history.timings())

    @cached_property
    def _timed(self) -> Container[str]:
        return self._store.history.timings()

    def _note_names(self, ids: Iterable[TaskId], tasks: range) -> None:
        fields = [(*own[:-1], own.role.value) for own in ids if own.package or own.role is not Role.TASK]
        labels = {task: label for task in tasks if (label := self._program.label(task))}
        if fields or labels:
            self._facts.append((facts.NAMED, fields, labels))

    def _pulse(self) -> None:
        if (elapsed := monotonic() - self._began) > self._last_alive * _ALIVE_STEP:
            self._last_alive = elapsed
            self._facts.append((facts.ALIVE, elapsed))
        self.commit()
        self._timers.add(_PULSE_SECONDS, self._pulse)

    def _lessons(self) -> Iterator[Statement]:
        store, outcomes = self._store, self._machine.outcomes
        if self._attempts:
            yield from store.history.adding(self._attempts)
        if self._command_times and self._startup is not None:
            yield store.history.adding_overhead(self._overhead(self._startup))
        if branches := {
            str(outcomes.graph.names[task]): branch for task, branch in outcomes.branches.items()
        }:
            yield from store.notes.adding("branches", branches)

    def _overhead(self, startup: float) -> Overhead:
        starts, ends = map(sorted, zip(*self._command_times, strict=True))
        gaps = [start - ends[at - 1] for start in starts if (at := bisect_right(ends, start))]
        usual_gap = median([gap for gap in gaps if gap < _LONGEST_GAP] or [0.0])
        return Overhead(startup + min(starts[0], _LONGEST_GAP), usual_gap)


def _startup() -> float | None:
    """Starting up is nearly all computing, so processor time measures it, and on a busy machine too."""
    is_first = not next(_runs_in_process)
    return seconds if is_first and (seconds := process_time()) < _LONGEST_STARTUP else None


def _resources(graph: Graph, tasks: Iterable[int]) -> dict[int, dict[str, int]]:
    return {task: dict(resources) for task in tasks if (resources := graph.traits(task).resources)}


def _describe(error: BaseException) -> str:
    return (str(error) if isinstance(error, TaskError) else f"{type(error).__name__}: {error}")[
        :_LONGEST_ERROR
    ]


def _traceback(error: BaseException) -> str:
    return "" if isinstance(error, TaskError) else users_traceback(error)[-_LONGEST_TRACEBACK:]
