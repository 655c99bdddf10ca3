"""A plan as text: the answer first, and one screen whatever the size of the graph."""

from collections.abc import Callable, Iterator, Sequence
from heapq import nlargest
from math import isfinite
from textwrap import wrap
from typing import Final

from longpole.core.units import format_duration
from longpole.planning.plan import Plan
from longpole.views.terminal_text import counted, printable
from longpole.views.wording import (
    free_tally,
    is_still_falling,
    jobs_advice,
    likely_range,
    limit,
    long_pole_steps,
    plan_headline,
    savings,
)

_LABEL_WIDTH: Final = 13
_NARROWEST: Final = 50
_LONGEST_NAME: Final = 40
_MOST_ROWS: Final = 3
_MOST_PATH_TASKS: Final = 6
_MOST_ASSUMPTIONS: Final = 4
_GAP: Final = "\0"  # A space at which a line is not broken. No printable text holds it.


def render_plan(plan: Plan, *, compare: bool = False, width: int = 100) -> str:
    if not len(plan.graph):
        return "Nothing to run: 0 tasks, 0s."
    room = max(width, _NARROWEST) - _LABEL_WIDTH
    sections = {
        "Guesses": _guesses(plan),
        "Long pole": _long_pole(plan),
        "Limit": limit(plan),
        "Jobs": _jobs(plan, room),
        "Speed up": savings(plan, _name),
        "Most slack": () if plan.is_guesswork else _slack(plan),
        "Shape": _shape(plan, room),
        "Assumes": _some(plan.assumptions, _MOST_ASSUMPTIONS, printable),
        "Conflicts": _conflicts(plan),
        "Policies": _policies(plan) if compare else (),
    }
    lines = [*wrap(_answer(plan), room + _LABEL_WIDTH), ""]
    for label, paragraphs in sections.items():
        wrapped = [line for text in paragraphs for line in wrap(text, room, break_on_hyphens=False)]
        for position, line in enumerate(wrapped):
            lines.append(f"{'' if position else label:{_LABEL_WIDTH}}{line}".replace(_GAP, " "))
    return "\n".join(lines)


def _answer(plan: Plan) -> str:
    tasks = counted(len(plan.graph), "task")
    if free := free_tally(plan):
        tasks += f" ({free})"
    return f"{plan_headline(plan)} for {tasks}." + (
        f" Four runs in five take {likely}." if (likely := likely_range(plan)) else ""
    )


def _guesses(plan: Plan) -> Iterator[str]:
    guesses = plan.guesses
    if plan.is_guesswork:
        yield "Every cost is a guess. Run once, or give tasks a cost."
    elif guesses:
        names = ", ".join(_some(guesses, _MOST_ROWS, _name)).replace(", and ", " and ")
        yield f"The cost is a guess for {names}. Run once, or give a cost."


def _long_pole(plan: Plan) -> Iterator[str]:
    if items := [step.replace(" ", _GAP) for step in long_pole_steps(plan, _MOST_PATH_TASKS, _name)]:
        yield f"{format_duration(plan.critical_cost)} critical path: " + f"{_GAP}-> ".join(items)


def _jobs(plan: Plan, room: int) -> Iterator[str]:
    if not plan.makespan or plan.is_guesswork:
        return
    recommended = plan.recommended_jobs
    beyond = " More may be faster still; try --cap." * is_still_falling(plan, recommended)
    is_unmeasured = not plan.cpu_cost and 1 < (plan.cpus or 1) < recommended
    caveat = f", if tasks mostly wait: there are {plan.cpus} CPUs" * is_unmeasured
    if plan.counts_by_use:
        yield f"{jobs_advice(plan)} The best fixed number (-j auto) is {recommended}.{beyond}"
    else:
        yield f"{recommended} recommended (-j auto){caveat}.{beyond}"
    usual = [jobs for jobs in (1, 2, 4, 8, 16, plan.most_jobs) if jobs in plan.curve_counts]
    counts = dict.fromkeys([recommended, plan.jobs, *usual])
    points = {jobs: f"-j{jobs} {format_duration(plan.makespan_on(jobs) + plan.overhead)}" for jobs in counts}
    while len("   ".join(points.values())) > room:
        points.popitem()
    yield "   ".join(points[jobs] for jobs in sorted(points))


def _slack(plan: Plan) -> Iterator[str]:
    slack, costs = plan.slack, plan.costs
    if names := nlargest(
        _MOST_ROWS, (name for name in slack if slack[name] and costs[name]), key=slack.__getitem__
    ):
        yield ", ".join(f"{_name(name)}{_GAP}{format_duration(slack[name])}" for name in names)


def _shape(plan: Plan, room: int) -> Iterator[str]:
    waves, amdahl = plan.waves, plan.amdahl
    work = f"{format_duration(plan.total_cost)} of work in {counted(len(waves), 'wave')}"
    if (
        len(plan.graph) < room
        and len(listed := " | ".join(" ".join(map(_name, wave)) for wave in waves)) <= room
    ):
        yield f"{work}: {listed}"
    else:
        yield f"{work}, the widest of {counted(max(map(len, waves)), 'task')}."
    if plan.total_cost and not plan.is_guesswork:
        ceiling = f", {amdahl.ceiling:,.2f}x at most" if isfinite(amdahl.ceiling) else ""
        speedup = f"{amdahl.speedup:.2f}x on {counted(amdahl.jobs, 'job')}{ceiling}"
        yield f"{plan.parallel_fraction:.0%} parallel; Amdahl's pessimistic speed-up is {speedup}."


def _conflicts(plan: Plan) -> Iterator[str]:
    yield from (printable(conflict.message) for conflict in plan.conflicts[:_MOST_ROWS])
    if (more := len(plan.conflicts) - _MOST_ROWS) > 0:
        yield f"{more:,} more; 'longpole check' lists them."


def _policies(plan: Plan) -> Iterator[str]:
    awaited = _name(plan.awaited[0]) if len(plan.awaited) == 1 else "targets"
    yield f"{'':15}{'makespan':10}time to {awaited}"
    for policy, (makespan, reached) in plan.compare.items():
        yield f"{policy:15}{format_duration(makespan):10}{format_duration(reached)}"


def _some(items: Sequence[str], most: int, show: Callable[[str], str]) -> list[str]:
    shown = [show(item) for item in items[:most]]
    return shown if len(items) <= most else [*shown, f"and {len(items) - most:,} more"]


def _name(name: str) -> str:
    """Cut in the middle, since the names in a family differ at the end."""
    text = printable(name)
    half = _LONGEST_NAME // 2 - 1
    return text if len(text) <= _LONGEST_NAME else f"{text[:half]}..{text[-half:]}"
