"""The data that a page embeds, and its script draws. A task's id is its index. Unset fields are left out."""

from collections.abc import Callable, Mapping
from typing import Any, Final

from longpole.core.traits import Kind
from longpole.core.units import format_size
from longpole.planning.amdahl import amdahl
from longpole.planning.plan import Plan
from longpole.views.outline import Edge, outline, path_edges
from longpole.views.page.families import SMALL_GRAPH, families
from longpole.views.past_run import PastRun
from longpole.views.terminal_text import printable, visible_lines
from longpole.views.timeline import Timeline
from longpole.views.wording import cache_hits

Fields = dict[str, Any]

_MOST_LINES: Final = 60
_MOST_CHARACTERS: Final = 6_000


def plan_data(plan: Plan, descriptions: Mapping[str, str], reasons: Mapping[str, str]) -> Fields:
    graph = plan.graph
    states = dict.fromkeys(cache_hits(plan), "cached") | dict.fromkeys(plan.pruned, "skipped")
    guesses = set(plan.guesses)
    own = {
        task: {
            "state": states.get(name, "runs" if graph.traits(task).kind is Kind.WORK else "group"),
            "decider": bool(graph.traits(task).branches) or None,
            "branch": plan.branches.get(name),
            "guessed": name in guesses or None,
            "reason": reasons.get(name),
            "description": descriptions.get(name),
        }
        for task, name in enumerate(graph.names)
    }
    return _page_data("plan", plan, Timeline.of_plan(plan), own)


def report_data(run: PastRun, outputs: Mapping[str, str], descriptions: Mapping[str, str]) -> Fields:
    own: dict[int, Fields] = {
        index: {
            "state": task.state,
            "decider": task.branch is not None or None,
            "branch": task.branch,
            "expected": task.estimate if task.estimate and task.name in run.durations else None,
            "attempts": task.attempts or None,
            "reason": task.reason,
            "output": outputs.get(task.name),
            "description": descriptions.get(task.name),
        }
        for index, task in enumerate(run.record.tasks)
    }
    if run.predicted:
        predicted = Timeline.of_plan(run.predicted)
        for task in predicted.spans:
            own[task]["predicted"] = _bar(predicted, task)
        for name in run.predicted.critical_path:
            own[run.graph.index[name]]["expectedCritical"] = True
    data = _page_data("report", run.actual, run.timeline, own)
    data["curve"]["measured"] = run.record.duration
    return data


def readable(text: str) -> str:
    """The end of some output as a terminal would leave it, without colours."""
    lines = visible_lines(text[-4 * _MOST_CHARACTERS :])
    whole = "\n".join(lines[-_MOST_LINES:])
    is_cut = len(lines) > _MOST_LINES or len(whole) > _MOST_CHARACTERS or len(text) > 4 * _MOST_CHARACTERS
    return "…\n" * is_cut + whole[-_MOST_CHARACTERS:]


def _page_data(kind: str, plan: Plan, timeline: Timeline, own: Mapping[int, Fields]) -> Fields:
    graph = plan.graph
    path = timeline.trimmed([graph.index[name] for name in plan.critical_path])
    edges = outline(graph, path, knows_kinds=kind == "plan")
    critical, steps = set(path), path_edges(graph, edges, path)
    tasks: list[Fields] = []
    junctions: list[Fields] = []
    for task, incoming in edges.items():
        item = {"id": task, "edges": [_edge(edge, (edge.source, task) in steps) for edge in incoming]}
        if task in graph.hidden:
            junctions.append(item)
            continue
        fields = {**own[task], "critical": task in critical or None}
        if task in timeline.spans:
            fields |= _timing(timeline, task) | {"slack": plan.slack[graph.names[task]]}
        tasks.append(item | {"name": printable(graph.names[task])} | _tidy(fields))
    return {
        "kind": kind,
        "small": len(tasks) <= SMALL_GRAPH,
        "tasks": tasks,
        "junctions": junctions,
        "families": [(printable(label), members) for label, members in families(graph).items()],
        "conflicts": [
            {"tasks": [graph.index[name] for name in conflict.tasks], "path": printable(conflict.path)}
            for conflict in plan.conflicts
        ],
        "curve": _curve(plan),
    }


def _tidy(fields: Fields) -> Fields:
    tidiers: dict[type, Callable[[Any], Any]] = {str: readable, float: _rounded}
    return {
        key: tidy(value) if (tidy := tidiers.get(type(value))) else value
        for key, value in fields.items()
        if value is not None and value != ""
    }


def _rounded(seconds: float) -> float:
    return round(seconds, 6)


def _edge(edge: Edge, is_critical: bool) -> object:
    """Most edges are plain, and take only their source's id."""
    if edge.branch or edge.only_orders or is_critical:
        return edge.source, printable(edge.branch), edge.only_orders, is_critical
    return edge.source


def _bar(timeline: Timeline, task: int) -> tuple[float, float, list[int]]:
    start, end = timeline.spans[task]
    return _rounded(start), _rounded(end), timeline.lanes[task]


def _timing(timeline: Timeline, task: int) -> Fields:
    start, end = timeline.spans[task]
    resources = [
        f"{name} {format_size(amount) if name == 'memory' else amount}"
        for name, amount in sorted(timeline.graph.traits(task).resources.items())
    ]
    return {
        "start": start,
        "seconds": end - start,
        "span": _bar(timeline, task),
        "resources": ", ".join(resources),
        **timeline.waits[task]._asdict(),
    }


def _curve(plan: Plan) -> Fields:
    points = [
        {
            "jobs": jobs,
            "simulated": makespan,
            "amdahl": plan.total_cost / amdahl(plan.parallel_fraction, jobs),
        }
        for jobs, makespan in plan.curve.items()
    ]
    return {
        "points": points,
        "jobs": plan.jobs,
        "recommended": plan.recommended_jobs,
        "floor": plan.critical_cost,
    }
