"""Phrases that the text report, the page and the notebook share."""

from collections.abc import Callable, Mapping
from heapq import nlargest
from itertools import groupby
from typing import TYPE_CHECKING, Final

from longpole.core.states import State
from longpole.core.traits import Kind
from longpole.core.units import format_duration
from longpole.views.terminal_text import counted, printable

if TYPE_CHECKING:
    from longpole.planning.figures import Saving
    from longpole.planning.plan import Plan
    from longpole.store.records import RunRecord

_ABOUT_EQUAL: Final = 1.03
_WORTH_TUNING: Final = 1.1
_NEARLY_FULL: Final = 0.9
_OUTCOMES: Final = {
    "succeeded": "succeeded in",
    "failed": "failed after",
    "cancelled": "was cancelled after",
    "running": "is still going after",
    "died": "died after",
}


def tally(counts: Mapping[str, int], allowed: int = 0) -> str:
    """Such as `7 succeeded, 2 failed (1 allowed)`."""
    parts = {state: f"{counts[state]:,} {state}" for state in State if counts.get(state)}
    if allowed and State.FAILED in parts:
        parts[State.FAILED] += f" ({f'{allowed:,} ' * (allowed < counts[State.FAILED])}allowed)"
    return ", ".join(parts.values())


def gains(retried: int, saved: float) -> list[str]:
    """What retries and the cache did for a run."""
    phrases = [f"{counted(retried, 'task')} passed only after a retry"] if retried else []
    return [*phrases, f"the cache saved {format_duration(saved)}"] if saved else phrases


def titled(name: str, label: str) -> str:
    """A task's name, and the arguments of a Python call."""
    return printable(f"{name} [{label}]" if label else name)


def shown(plan: "Plan", name: str, show: Callable[[str], str]) -> str:
    """As `titled`, with each part passed through `show`."""
    return f"{show(name)} [{show(label)}]" if (label := plan.label(name)) else show(name)


def on_jobs(jobs: int, by_use: bool) -> str:
    return f"on {counted(jobs, 'CPU' if by_use else 'job')}"


def no_log(task: str) -> str:
    return f"'{printable(task)}' has no log: it did not run, printed nothing, or its output became a value"


def cache_hits(plan: "Plan") -> list[str]:
    """A group has nothing to run, but that does not make it a hit."""
    graph = plan.graph
    return [name for name in plan.cached if graph.traits(graph.index[name]).kind is Kind.WORK]


def free_tally(plan: "Plan") -> str:
    return tally({State.CACHED: len(cache_hits(plan)), State.SKIPPED: len(plan.pruned)})


def long_pole(plan: "Plan", most: int = 9) -> list[tuple[str, int]]:
    """The critical path's longest tasks, each as `(name, 0)`, with `("", count)` for those left out between."""
    path = [name for name in plan.critical_path if plan.costs[name]]
    longest = set(nlargest(most, path, key=plan.costs.__getitem__))
    steps: list[tuple[str, int]] = []
    for is_shown, stretch in groupby(path, longest.__contains__):
        names = list(stretch)
        steps += [(name, 0) for name in names] if is_shown or len(names) == 1 else [("", len(names))]
    return steps


def long_pole_steps(plan: "Plan", most: int = 9, show: Callable[[str], str] = printable) -> list[str]:
    """Such as `build 4m`, `(12 more)` and `ship 1m`."""
    return [
        f"({left_out:,} more)"
        if left_out
        else f"{shown(plan, name, show)} {format_duration(plan.costs[name])}"
        for name, left_out in long_pole(plan, most)
    ]


def run_headline(record: "RunRecord") -> str:
    took = f"{_OUTCOMES[record.status]} {format_duration(record.duration)}"
    return f"Run {record.id} {took} {on_jobs(record.jobs, record.by_use)}"


def plan_headline(plan: "Plan") -> str:
    if not len(plan.graph):
        return "There are no tasks to run"
    return f"About {format_duration(plan.wall_time)} {on_jobs(plan.jobs, plan.counts_by_use)}"


def likely_range(plan: "Plan") -> str:
    low, high = (format_duration(end + plan.overhead) for end in plan.range or (0, 0))
    return f"{low} to {high}" if low != high else ""


def limit(plan: "Plan") -> list[str]:
    """What keeps the run from being shorter."""
    if not plan.makespan or plan.is_guesswork:
        return []
    least, scarcest = max(
        ((seconds, name) for name, seconds in plan.resource_bounds.items()), default=(0.0, "")
    )
    if plan.makespan <= 1.02 * plan.critical_cost:
        cause = "The long pole sets the time"
    elif plan.cpus and plan.cpu_cost >= _NEARLY_FULL * plan.cpus * plan.makespan:
        cause = "The CPUs set the time"
    elif least >= _NEARLY_FULL * plan.makespan:
        cause = f"The resource {printable(scarcest)} sets the time"
    elif plan.makespan_on(plan.most_jobs) < 0.98 * plan.makespan or (
        not plan.counts_by_use and plan.total_cost >= _NEARLY_FULL * plan.jobs * plan.makespan
    ):
        cause = "The number of jobs sets the time"
    else:
        cause = "Tasks wait for jobs or resources"
    bound = format_duration(plan.lower_bound + plan.overhead)
    if plan.makespan == plan.lower_bound:
        return [f"{cause}; no order is faster."]
    if bound == format_duration(plan.wall_time):
        return [f"{cause}; no order is noticeably faster."]
    return [f"{cause}; no order can beat {bound}."]


def savings(plan: "Plan", show: Callable[[str], str] = printable) -> list[str]:
    """The three things most worth speeding up."""
    return [
        f"Halving {subject(saving, shown(plan, saving.task, show))} saves {format_duration(saving.seconds)}"
        f" ({saving.seconds / plan.wall_time:.0%})."
        for saving in plan.savings[:3]
    ]


def subject(saving: "Saving", name: str) -> str:
    return name if saving.instances == 1 else f"every {name} {'task' if '*' in name else 'instance'}"


def is_still_falling(plan: "Plan", jobs: int) -> bool:
    """Whether these are the most jobs that were tried, and still leave the run longer than its long pole."""
    return jobs >= plan.most_jobs and plan.makespan_on(jobs) > _ABOUT_EQUAL * plan.critical_cost


def jobs_advice(plan: "Plan") -> str:
    """What another number of jobs would change, if there is work to share out."""
    if not plan.makespan or plan.is_guesswork:
        return ""
    best = plan.recommended_jobs
    if plan.counts_by_use:
        saving = plan.makespan - plan.makespan_on(best)
        is_better = plan.makespan > _WORTH_TUNING * plan.makespan_on(best)
        return (
            f"-j {best} would save about {format_duration(saving)}."
            if is_better
            else "There is no need for -j."
        )
    if best > plan.jobs and (saving := plan.makespan - plan.makespan_on(best)) > 0:
        return f"{counted(best, 'job')} would save about {format_duration(saving)}."
    if best < plan.jobs and plan.makespan_on(best) <= _ABOUT_EQUAL * plan.makespan:
        return f"{counted(best, 'job')} would be about as fast."
    if is_still_falling(plan, plan.jobs):
        return "More jobs may be faster still."
    return "More jobs would gain little."
