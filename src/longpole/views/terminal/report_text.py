"""A past run as text."""

import time
from collections.abc import Callable, Iterator, Sequence
from math import inf
from typing import Final

from longpole.core.errors import some_names
from longpole.core.units import format_duration, format_size
from longpole.model.reasons import ALWAYS_RUNS
from longpole.store.records import RunRecord, TaskRecord
from longpole.views.past_run import PastRun, output_of, usage_of
from longpole.views.terminal.tables import table
from longpole.views.terminal_text import counted, printable, visible_lines
from longpole.views.wording import run_headline, tally, titled

_MOST_ROWS: Final = 30
_MOST_FAILURES: Final = 10
_MOST_LINES: Final = 20
_IF_MEASURED: Final = ("CPU", "memory")


def render_report(record: RunRecord, logs: Callable[[str], str]) -> str:
    """The outcome, the failures, the critical path and the other tasks, without a final newline.

    `logs` gives the output of a task by name.
    """
    run = PastRun(record)
    critical = [run.record.tasks[run.graph.index[name]] for name in run.critical_path]
    on_path = set(run.critical_path)
    others = [task for task in run.visible if task.name not in on_path]
    others.sort(key=lambda task: task.attempts[0].start if task.name in run.durations else inf)
    path_title = f"Critical path: {format_duration(run.actual.critical_cost)}"
    sections = [
        _summary(run),
        _failures(run, logs),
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
    yield counted(len(run.visible), "task") + (
        f": {'; '.join([tally(run.counts), *run.gains])}." if run.visible else "."
    )
    if run.advice:
        yield run.advice


def _failures(run: PastRun, logs: Callable[[str], str]) -> Iterator[str]:
    if run.failures:
        yield run.failures_title
    for task in run.failures[:_MOST_FAILURES]:
        yield f"  {titled(task.name, task.label)}: {_first_line(task.error) or 'failed'}"
        if skipped := run.skipped.get(task.name):
            yield printable(f"    skipped because of it: {some_names(skipped)}")
        yield from (f"    | {line}" for line in visible_lines(output_of(task, logs))[-_MOST_LINES:])
    if len(run.failures) > _MOST_FAILURES:
        yield f"  and {len(run.failures) - _MOST_FAILURES:,} more"


def _table(run: PastRun, title: str, tasks: Sequence[TaskRecord]) -> Iterator[str]:
    """The tasks in the order given; only the longest if there are many."""
    if not tasks:
        return
    longest = sorted(tasks, key=lambda task: -run.durations.get(task.name, -1.0))[:_MOST_ROWS]
    shown = {task.name for task in longest}
    rows = [_row(run, task) for task in tasks if task.name in shown]
    columns = [name for name in rows[0] if name not in _IF_MEASURED or any(row[name] != "-" for row in rows)]
    yield title
    cells = [columns, *([row[name] for name in columns] for row in rows)]
    yield table([["", *row] for row in cells], numbers=range(3, len(columns)))
    if len(tasks) > len(shown):
        yield f"  and {len(tasks) - len(shown):,} more, none longer; report --html FILE shows them all"


def _row(run: PastRun, task: TaskRecord) -> dict[str, str]:
    """By heading."""
    ran, (cpu, memory) = task.name in run.durations, usage_of(task)
    notes = [
        f"{len(task.attempts)} attempts" if len(task.attempts) > 1 else "",
        f"chose {task.branch}" if task.branch else "",
        _first_line(task.error)
        or ("" if task.reason in (why.value for why in ALWAYS_RUNS) else _first_line(task.reason)),
    ]
    return {
        "task": titled(task.name, task.label),
        "state": task.state,
        "start": format_duration(task.attempts[0].start) if ran else "-",
        "took": format_duration(run.durations[task.name]) if ran else "-",
        "expected": format_duration(task.estimate) if ran and task.estimate else "-",
        "slack": format_duration(run.actual.slack[task.name]) if ran else "-",
        "CPU": "-" if cpu is None else format_duration(cpu),
        "memory": "-" if memory is None else format_size(memory),
        "": "; ".join(filter(None, notes)),
    }


def _first_line(text: str) -> str:
    return printable(text.strip().partition("\n")[0])
