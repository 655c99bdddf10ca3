"""Writes one run's journal, and at its end what history learns from it."""

from bisect import bisect_right
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import count
from time import monotonic, process_time, time
from typing import Any, Final

from longpole.core.graph import Graph
from longpole.core.order import Order
from longpole.core.states import State
from longpole.executors.protocol import Attempt
from longpole.model.program import Growth, Job
from longpole.planning.costs import Estimates, median
from longpole.store.database import Statement
from longpole.store.history import Execution, Overhead
from longpole.store.journal import (
    ALIASES,
    ENDED,
    GRAPH,
    GREW,
    PLANNED,
    RAN,
    REUSED,
    STATES,
    VOID,
    Fact,
    OpenRun,
)
from longpole.store.state import Store

_LONGEST_REASON: Final = 500
_COMMANDS_TIMED: Final = 200
# Longer times than these are waits, or the work of a program that calls Longpole, and no overhead.
_LONGEST_GAP: Final = 0.05
_LONGEST_STARTUP: Final = 2.0

_runs_in_process = count()


class Recorder:
    """Facts that nothing depends on wait for the next commit, so a hit costs no write. It is for the driver."""

    def __init__(self, store: Store, run: OpenRun, graph: Graph) -> None:
        self.started = time()
        self._store = store
        self._run = run
        self._began = monotonic()
        self._startup = _startup()
        self._last_job: Job | None = None
        self._last_version = b""
        self._facts: list[Fact] = []
        self._statements: list[Statement] = []
        self._reused: dict[str, list[int]] = {}
        self._reused_branches: dict[int, str] = {}
        self._executions: list[Execution] = []
        self._command_times: list[tuple[float, float]] = []
        self._rows: dict[str, list[dict[str, str]]] = {}  # Of fan-outs since the last commit.
        names = list(map(str, graph.names))
        self._facts.append((GRAPH, names, graph.dependents, graph.hidden, _resources(graph, graph.rules)))

    def planned(self, order: Order, estimates: Estimates) -> None:
        guessed = list(estimates.guessed) if estimates.ticks else []
        self._facts.append((PLANNED, order.policy, list(estimates.ticks), guessed))

    def ran(self, attempt: Attempt, reasons: Sequence[str], branch: str | None, result: Any) -> None:
        name, job, started, duration = str(attempt.name), attempt.job, attempt.started, attempt.duration
        if job is not self._last_job:  # Many tasks share a job.
            self._last_job, self._last_version = job, self._store.version_digest(job.version())
        version, start = self._last_version, started - self._began if started else None
        reason = "; ".join(reasons)
        self._facts.append(
            (RAN, attempt.task, name, version, start, duration, attempt.number, reason, branch, result)
        )
        self._executions.append((name, version, duration))
        if job.executor == "command" and len(self._command_times) < _COMMANDS_TIMED:
            self._command_times.append((started, started + duration))

    def reused(self, task: int, reason: str, branch: str | None) -> None:
        self._reused.setdefault(reason, []).append(task)
        if branch:
            self._reused_branches[task] = branch

    def ended(
        self, task: int, state: State, attempt: Attempt | None, reason: str, result: Any = None
    ) -> None:
        start, duration, attempts = None, 0.0, 0
        if attempt and attempt.started:
            start, attempts = attempt.started - self._began, attempt.number
            duration = attempt.duration or monotonic() - attempt.started
        self._facts.append(
            (ENDED, task, str(state), start, duration, attempts, reason[:_LONGEST_REASON], result)
        )

    def grew(self, graph: Graph, task: int, growth: Growth, added: range) -> None:
        changed = [
            *added,
            *(graph.index[name] for name in (*growth.addition.revised, *growth.addition.before)),
        ]
        waits = {other: list(graph.waits_for[other]) for other in changed}
        hidden = [other for other in (*changed, task) if other in graph.hidden]
        names, declared = graph.names, growth.addition.costs
        known = {
            new: graph.costs[new] for new in changed if names[new] in declared or names[new] in self._timed
        }
        self._facts.append(
            (GREW, [str(names[new]) for new in added], waits, hidden, _resources(graph, added), known)
        )
        if growth.rows is not None:
            self._rows[graph.names[task]] = [dict(row) for row in growth.rows]

    @cached_property
    def _timed(self) -> Container[str]:
        return self._store.timings()

    def also(self, statements: Iterable[Statement]) -> None:
        self._statements += statements

    def aliases(self, aliases: Mapping[str, str]) -> None:
        if aliases:
            self._facts.append((ALIASES, aliases))

    def void(self, name: str) -> None:
        """Any thread may call this one."""
        self._run.commit([(VOID, name)])

    def commit(self) -> None:
        if self._rows:  # At once, since resuming after a crash looks ahead with them.
            self._store.database.write(self._store.notes.adding("rows", self._rows))
            self._rows = {}
        if self._statements:
            self._store.database.write(self._statements)
            self._statements = []
        if self._reused:
            self._facts.append((REUSED, self._reused, self._reused_branches))
            self._reused, self._reused_branches = {}, {}
        facts, self._facts = self._facts, []
        self._run.commit(facts)

    def finish(self, status: str, states: bytes, branches: Mapping[str, str], hits: Sequence[bytes]) -> None:
        store = self._store
        self._facts.append((STATES, states))
        self.commit()

        def finishing() -> Iterator[Statement]:
            if self._executions:
                yield from store.history.adding(self._executions)
            if self._command_times and self._startup is not None:
                yield store.history.adding_overhead(self._overhead(self._startup))
            if hits:
                yield from store.cache.using(hits)
            if branches:
                yield from store.notes.adding("branches", branches)

        store.journal.finish(self._run, status, finishing())

    def _overhead(self, startup: float) -> Overhead:
        starts, ends = map(sorted, zip(*self._command_times, strict=True))
        gaps = [start - ends[at - 1] for start in starts if (at := bisect_right(ends, start))]
        usual_gap = median([gap for gap in gaps if gap < _LONGEST_GAP] or [0.0])
        return Overhead(startup + min(starts[0] - self._began, _LONGEST_GAP), usual_gap)


def _startup() -> float | None:
    """Starting up is nearly all computing, so processor time measures it, and on a busy machine too."""
    is_first = not next(_runs_in_process)
    return seconds if is_first and (seconds := process_time()) < _LONGEST_STARTUP else None


def _resources(graph: Graph, tasks: Iterable[int]) -> dict[int, dict[str, int]]:
    return {task: dict(resources) for task in tasks if (resources := graph.traits(task).resources)}
