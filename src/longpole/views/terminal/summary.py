"""What a long run's measured durations say: its critical path, and what would shorten it."""

from collections.abc import Iterator
from typing import Final

from longpole.core.events import RunFinished
from longpole.core.units import format_duration
from longpole.planning.costs import Estimates, cpu_share, to_ticks
from longpole.planning.plan import Plan
from longpole.project.launch import Launch
from longpole.views.terminal.progress import Progress
from longpole.views.terminal_text import printable
from longpole.views.wording import long_pole_steps, subject

_MOST_STEPS_SHOWN: Final = 8
_MOST_TASKS_SIMULATED: Final = 5_000
_NEARLY_ALL: Final = 0.9
# Advice is worth reading if it saves this share of the run.
_LEAST_GAIN: Final = 0.15


def critical_path(run: Launch, progress: Progress) -> list[str]:
    """One line, or none if nothing ran."""
    actual = _measured(run, progress)
    steps = long_pole_steps(actual, _MOST_STEPS_SHOWN)
    return [f"Critical path, {format_duration(actual.critical_cost)}: {' -> '.join(steps)}"] if steps else []


def advice(run: Launch, progress: Progress, finished: RunFinished) -> list[str]:
    """The one change that would save most, if that is much."""
    if finished.status != "succeeded" or len(run.program.graph.names) > _MOST_TASKS_SIMULATED:
        return []
    saved, change = max(_changes(_measured(run, progress)), default=(0.0, ""))
    return (
        [f"Advice: {change} would save about {format_duration(saved)}."]
        if saved >= _LEAST_GAIN * finished.duration
        else []
    )


def _measured(run: Launch, progress: Progress) -> Plan:
    graph, spent = run.program.graph, progress.spent
    ticks = [to_ticks(spent.get(name, 0.0)) for name in graph.names]
    shares = {name: cpu_share(used, spent[name]) for name, used in progress.cpu_seconds.items()}
    cpu = {graph.index[name]: share for name, share in shares.items() if share is not None}
    return Plan(
        graph,
        Estimates(ticks, (), {}, cpu),
        jobs=run.jobs,
        policy="critical-path",
        resources=run.resources,
        branches=progress.branches,
        cpus=run.cpus,
        by_use=run.by_use,
        label=run.program.label_of,
    )


def _changes(actual: Plan) -> Iterator[tuple[float, str]]:
    """Things that the user could do, each with the seconds that it would save."""
    if (jobs := actual.recommended_jobs) > actual.jobs:
        room = "" if actual.cpu_cost else ", on a machine with room for them,"
        yield actual.makespan - actual.makespan_on(jobs), f"{jobs} jobs{room}"
    # Halving the only thing that takes any time is no insight.
    for saving in actual.savings if max(actual.costs.values()) < _NEARLY_ALL * actual.total_cost else ():
        name = f"'{printable(saving.task)}'"
        yield saving.seconds, f"making {subject(saving, name)} twice as fast"
