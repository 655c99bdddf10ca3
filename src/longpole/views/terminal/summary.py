"""What a long run's measured durations say: its critical path, and what would shorten it."""

from collections.abc import Iterator
from functools import partial
from typing import Final

from longpole.core.events import RunFinished
from longpole.core.order import TICKS_PER_SECOND
from longpole.core.units import format_duration
from longpole.planning.costs import Estimates
from longpole.planning.plan import Plan
from longpole.project.launch import Launch
from longpole.views.terminal.progress import Progress
from longpole.views.terminal_text import printable
from longpole.views.wording import long_pole_steps

_MOST_STEPS_SHOWN: Final = 8
_MOST_TASKS_SIMULATED: Final = 5_000
_NEARLY_ALL: Final = 0.9
# Advice is worth reading if it saves this share of the run.
_LEAST_GAIN: Final = 0.15


def hindsight(run: Launch, progress: Progress, finished: RunFinished) -> list[str]:
    graph, spent = run.program.graph, progress.spent
    ticks = [round(spent.get(name, 0.0) * TICKS_PER_SECOND) for name in graph.names]

    estimates = Estimates(ticks, (), {})
    plan = partial(
        Plan, graph, estimates, policy="critical-path", resources=run.resources, branches=progress.branches
    )
    actual = plan(jobs=run.jobs)
    if not (steps := long_pole_steps(actual, _MOST_STEPS_SHOWN)):
        return []
    lines = [f"Critical path, {format_duration(actual.critical_cost)}: {' -> '.join(steps)}"]
    if finished.status != "succeeded" or len(ticks) > _MOST_TASKS_SIMULATED:
        return lines
    saved, change = max(_changes(actual, plan(jobs=None)), default=(0.0, ""))
    if saved >= _LEAST_GAIN * finished.duration:
        lines.append(f"Advice: {change} would save about {format_duration(saved)}.")
    return lines


def _changes(actual: Plan, widened: Plan) -> Iterator[tuple[float, str]]:
    """Things that the user could do, each with the seconds that it would save."""
    if widened.jobs > actual.jobs:
        yield actual.makespan - widened.makespan, f"{widened.jobs} jobs, on a machine with room for them,"
    # Halving the only thing that takes any time is no insight.
    for saving in actual.savings if max(actual.costs.values()) < _NEARLY_ALL * actual.total_cost else ():
        subject = f"{'every instance of ' * (saving.instances > 1)}'{printable(saving.task)}'"
        yield saving.seconds, f"making {subject} twice as fast"
