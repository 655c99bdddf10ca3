"""Turns a run's facts into its record."""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Final

from longpole.core.ids import Role, TaskId
from longpole.core.order import TICKS_PER_SECOND
from longpole.core.states import STATE_OF_CODE, SUCCEEDED, State
from longpole.store.facts import (
    ALIVE,
    ATTEMPTED,
    ENDED,
    GRAPH,
    GREW,
    HARDWARE,
    NAMED,
    PLANNED,
    REUSED,
    STARTED,
    STATES,
    Attempted,
    Ended,
    Fact,
    Started,
)
from longpole.store.journal import Run
from longpole.store.records import AttemptRecord, RunRecord, TaskRecord

_MOST_SINCE_ALIVE: Final = 1.02
_SKIPS: Final = {
    "upstream_failed": "'{cause}' did not succeed",
    "branch_not_taken": "its branch was not taken",
    "upstream_skipped": "what it needs was skipped",
}


def replay(run: Run, status: str, facts: Iterable[Fact]) -> RunRecord:
    names: list[str] = []
    waits_for: dict[int, list[int]] = {}
    hidden: set[int] = set()
    resources: dict[int, Mapping[str, int]] = {}
    policy = ""
    estimates: dict[int, float] = {}
    codes: Sequence[int] = b""
    endings: dict[int, tuple[str, str, str | None]] = {}  # State, reason and cause.
    saved: dict[int, float] = {}
    ids: dict[str, TaskId] = {}
    labels: dict[int, str] = {}
    cpus, counts_by_use = None, False
    attempts: dict[int, list[AttemptRecord]] = {}
    ended_attempts: dict[int, int] = {}  # The position of the latest.
    duration = 0.0
    branches: dict[int, Any] = {}
    for kind, *fact in facts:
        if kind == GRAPH:
            names, hidden, resources = fact[0], set(fact[2]), fact[3]
            for task, dependents in enumerate(fact[1]):
                for dependent in dependents:
                    waits_for.setdefault(dependent, []).append(task)
        elif kind == GREW:
            names += fact[0]
            waits_for.update(fact[1])
            hidden.update(fact[2])
            resources.update(fact[3])
            estimates.update(fact[4])
        elif kind == PLANNED:
            policy, guessed = fact[0], set(fact[2])
            estimates |= {
                task: ticks / TICKS_PER_SECOND for task, ticks in enumerate(fact[1]) if task not in guessed
            }
        elif kind == STARTED:
            _, task, start, reason, held, delay = Started(kind, *fact)
            attempt = AttemptRecord(start, None, State.RUNNING, reason, held or {"cpu": 1}, delay)
            attempts.setdefault(task, []).append(attempt)
        elif kind == ATTEMPTED and (over := Attempted(kind, *fact)).task in attempts:
            # A start is written at once, so it may come before the end of the attempt before.
            tries = attempts[over.task]
            number = ended_attempts[over.task] = min(ended_attempts.get(over.task, -1) + 1, len(tries) - 1)
            tries[number] = tries[number]._replace(
                start=over.start,
                end=over.start + over.duration,
                outcome=over.outcome,
                error=over.error,
                traceback=over.traceback,
                cpu_seconds=over.cpu_seconds,
                peak_memory=over.peak_memory,
                starved_seconds=over.starved_seconds,
            )
        elif kind == REUSED:
            for reason, tasks in fact[0].items():
                endings.update(dict.fromkeys(tasks, (State.CACHED, reason, None)))
            branches.update(fact[1])
            saved.update(*fact[2:])
        elif kind == ENDED:
            _, task, _, state, reason, cause, branches[fact[0]], _ = Ended(kind, *fact)
            reason = (
                _SKIPS[reason].format(cause=cause) if state == State.SKIPPED and reason in _SKIPS else reason
            )
            endings[task] = State(state), reason, cause
        elif kind == NAMED:
            ids.update((own[0], TaskId._make((*own[:-1], Role(own[-1])))) for own in fact[0])
            labels.update(fact[1])
        elif kind == HARDWARE:
            cpus, counts_by_use = fact
        elif kind == ALIVE:
            duration = fact[0]
        elif kind == STATES:
            codes = fact[0]

    def record_of(task: int) -> TaskRecord:
        ended = task < len(codes) and codes[task] >= SUCCEEDED
        tries = attempts.get(task, [])
        is_running = tries and tries[-1].end is None
        unrecorded = STATE_OF_CODE[codes[task]] if ended else State.RUNNING if is_running else State.PENDING
        state, reason, cause = endings.get(task, (unrecorded, "", None))
        error, reason = (reason, "") if state == State.FAILED else ("", reason)
        return TaskRecord(
            names[task],
            state,
            [names[earlier] for earlier in waits_for.get(task, ()) if earlier < len(names)],
            task in hidden,
            estimates.get(task) or None,  # A task that first waited as a step was expected to take no time.
            resources.get(task, {}),
            tries,
            reason or (tries[0].reason if tries else ""),
            error,
            cause,
            branches.get(task),
            saved.get(task, 0.0),
            labels.get(task, ""),
        )

    tasks = list(map(record_of, range(len(names))))
    duration = max([duration, *(tries[-1].end or tries[-1].start for tries in attempts.values())])
    if status == "running":  # The clock may have been set meanwhile, so it only adds the latest moments.
        duration = max(duration, min(time.time() - run.started, duration * _MOST_SINCE_ALIVE + 1))
    targets, params = run.request.targets, run.request.params
    return RunRecord(
        run.id,
        status,
        run.started,
        duration,
        run.jobs,
        policy,
        run.resources,
        targets,
        params,
        tasks,
        ids,
        cpus,
        counts_by_use,
    )
