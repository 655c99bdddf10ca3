"""A past run as text."""

import time
from collections.abc import Iterator, Sequence
from typing import Final

from longpole.core.units import format_duration
from longpole.model.reasons import ALWAYS_RUNS
from longpole.store.records import RunRecord, TaskRecord
from longpole.views.past_run import PastRun
from longpole.views.terminal.tables import table
from longpole.views.terminal_text import counted, printable
from longpole.views.wording import run_headline, tally

_MOST_ROWS: Final = 30
_MOST_FAILURES: Final = 10


def render_report(record: RunRecord) -> str:
    """The outcome, the failures, the critical path and the other tasks, without a final newline."""
    run = PastRun(record)
    critical = [run.record.tasks[run.graph.index[name]] for name in run.critical_path]
    on_path = set(run.critical_path)
    others = [task for task in run.visible if task.name not in on_path]
    others.sort(key=lambda task: (task.name not in run.durations, task.start or 0.0))
    path_title = f"Critical path: {format_duration(run.actual.critical_cost)}"
    sections = [
        _summary(run),
        _failures(run),
        _table(run, path_title, critical),
        _table(run, "Other tasks" if critical else "Tasks", others),
    ]
    return "\n\n".join(filter(None, map("\n".join, sections)))


def _summary(run: PastRun) -> Iterator[str]:
    record = run.record
    predicted = f" (predicted {format_duration(run.predicted.makespan)})" if run.predicted else ""
    yield f"{run_headline(record)}{predicted}."
    started = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(record.started))
    yield f"Started {started}" + (f", for {printable(run.request)}." if run.request else ".")
    yield counted(len(run.visible), "task") + (f": {tally(run.counts)}." if run.visible else ".")
    if run.advice:
        yield run.advice


def _failures(run: PastRun) -> Iterator[str]:
    if run.failures:
        yield run.failures_title
    for task in run.failures[:_MOST_FAILURES]:
        yield f"  {printable(task.name)}: {_first_line(task.reason) or 'failed'}"
    if len(run.failures) > _MOST_FAILURES:
        yield f"  and {len(run.failures) - _MOST_FAILURES:,} more"


def _table(run: PastRun, title: str, tasks: Sequence[TaskRecord]) -> Iterator[str]:
    """The tasks in the order given; only the longest if there are many."""
    if not tasks:
        return
    longest = sorted(tasks, key=lambda task: -run.durations.get(task.name, -1.0))[:_MOST_ROWS]
    shown = {task.name for task in longest}
    rows = [("task", "state", "start", "took", "expected", "slack", "")]
    rows += [_row(run, task) for task in tasks if task.name in shown]
    yield title
    yield table([("", *row) for row in rows], numbers=range(3, 7))
    if len(tasks) > len(shown):
        yield f"  and {len(tasks) - len(shown):,} more, none longer; report --html FILE shows them all"


def _row(run: PastRun, task: TaskRecord) -> tuple[str, str, str, str, str, str, str]:
    start = took = expected = slack = "-"
    if task.name in run.durations:
        start = format_duration(task.start or 0.0)
        took = format_duration(run.durations[task.name])
        expected = format_duration(task.estimate) if task.estimate else "-"
        slack = format_duration(run.actual.slack[task.name])
    notes = [
        f"{task.attempts} attempts" if task.attempts > 1 else "",
        f"chose {printable(task.branch)}" if task.branch else "",
        "" if task.reason in (why.value for why in ALWAYS_RUNS) else _first_line(task.reason),
    ]
    return task.name, task.state, start, took, expected, slack, "; ".join(filter(None, notes))


def _first_line(text: str) -> str:
    return printable(text.strip().partition("\n")[0])
