"""Turns a run's facts into its record."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Final

from longpole.core.order import TICKS_PER_SECOND
from longpole.core.states import STATE_OF_CODE, SUCCEEDED, State
from longpole.store.facts import (
    ALIVE,
    ATTEMPTED,
    ENDED,
    GRAPH,
    GREW,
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
    endings: dict[int, tuple[str, str]] = {}
    attempts: dict[int, list[AttemptRecord]] = {}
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
            attempts[over.task][-1] = attempts[over.task][-1]._replace(
                start=over.start,
                end=over.start + over.duration,
                outcome=over.outcome,
                error=over.error,
                traceback=over.traceback,
                cpu_seconds=over.cpu_seconds,
                peak_memory=over.peak_memory,
            )
        elif kind == REUSED:
            for reason, tasks in fact[0].items():
                endings.update(dict.fromkeys(tasks, (State.CACHED, reason)))
            branches.update(fact[1])
        elif kind == ENDED:
            _, task, _, state, reason, cause, branches[fact[0]], _ = Ended(kind, *fact)
            reason = (
                _SKIPS[reason].format(cause=cause) if state == State.SKIPPED and reason in _SKIPS else reason
            )
            endings[task] = State(state), reason
        elif kind == ALIVE:
            duration = fact[0]
        elif kind == STATES:
            codes = fact[0]

    def record_of(task: int) -> TaskRecord:
        ended = task < len(codes) and codes[task] >= SUCCEEDED
        tries = attempts.get(task, [])
        is_running = tries and tries[-1].end is None
        unrecorded = STATE_OF_CODE[codes[task]] if ended else State.RUNNING if is_running else State.PENDING
        state, reason = endings.get(task, (unrecorded, ""))
        return TaskRecord(
            names[task],
            state,
            [names[earlier] for earlier in waits_for.get(task, ()) if earlier < len(names)],
            task in hidden,
            estimates.get(task),
            {"cpu": 1, **resources.get(task, {})},
            tries[-1].start if tries else None,
            tries[-1].end if tries else None,
            len(tries),
            reason or (tries[-1].reason if tries else ""),
            branches.get(task),
            tries,
        )

    tasks = list(map(record_of, range(len(names))))
    duration = max([duration, *(task.end or task.start or 0.0 for task in tasks)])
    targets, _, params, _ = run.request
    return RunRecord(
        run.id, status, run.started, duration, run.jobs, policy, run.resources, targets, params, tasks
    )
