"""The data that a page embeds, and its script draws. A task's id is its index. Unset fields are left out."""

from collections.abc import Callable, Container, Mapping
from typing import Any, Final

from longpole.core.resources import rates, totals
from longpole.core.traits import Kind
from longpole.core.units import format_size
from longpole.planning.amdahl import amdahl
from longpole.planning.families import SMALL_GRAPH
from longpole.planning.plan import Plan
from longpole.views.outline import Edge, outline, path_edges
from longpole.views.page.families import families
from longpole.views.past_run import PastRun, usage_of
from longpole.views.terminal_text import printable, visible_lines
from longpole.views.timeline import Timeline
from longpole.views.wording import cache_hits

Fields = dict[str, Any]

_MOST_LINES: Final = 200
_MOST_CHARACTERS: Final = 12_000


def plan_data(
    plan: Plan, descriptions: Mapping[str, str], reasons: Mapping[str, str], labels: Mapping[str, str]
) -> Fields:
    graph = plan.graph
    states = dict.fromkeys(cache_hits(plan), "cached") | dict.fromkeys(plan.pruned, "skipped")
    guesses = set(plan.guesses)
    own = {
        task: {
            "state": states.get(name, "runs" if graph.traits(task).kind is Kind.WORK else "group"),
            "decider": bool(graph.traits(task).branches) or None,
            "branch": plan.branches.get(name),
            "guessed": name in guesses or None,
            "arguments": labels.get(name),
            "reason": reasons.get(name),
            "description": descriptions.get(name),
        }
        for task, name in enumerate(graph.names)
    }
    data = _page_data("plan", plan, Timeline.of_plan(plan), own)
    data["curve"] = None if plan.is_guesswork else _curve(plan, plan.makespan)
    return data


def report_data(run: PastRun, outputs: Mapping[str, str], descriptions: Mapping[str, str]) -> Fields:
    own: dict[int, Fields] = {
        index: {
            "state": task.state,
            "decider": task.branch is not None or None,
            "branch": task.branch,
            "expected": task.estimate if task.name in run.durations else None,
            "arguments": task.label,
            "reason": task.reason,
            "error": task.error,
            "cause": None if task.cause is None else run.graph.index.get(task.cause),
            **dict(zip(("cpu", "memory"), usage_of(task), strict=True)),
            "output": outputs.get(task.name),
            "description": descriptions.get(task.name),
        }
        for index, task in enumerate(run.record.tasks)
    }
    if run.predicted:
        predicted = Timeline.of_plan(run.predicted)
        for task in predicted.spans:
            own[task]["predicted"] = _bars(predicted, task)
        for name in run.predicted.critical_path:
            own[run.graph.index[name]]["expectedCritical"] = True
    data = _page_data("report", run.actual, run.timeline, own)
    data["curve"] = _curve(run.actual, run.record.duration) if run.is_whole else None
    for item in data["tasks"]:
        for fields, attempt in zip(
            item.get("attempts", ()), run.record.tasks[item["id"]].attempts, strict=False
        ):
            if attempt.delay:
                fields["cause"], fields["queued"] = attempt.delay[0], _rounded(attempt.delay[1])
            fields |= _tidy({"error": attempt.error})
    return data


def readable(text: str) -> str:
    """The end of some output as a terminal would leave it, without colours."""
    lines = visible_lines(text[-4 * _MOST_CHARACTERS :])
    whole = "\n".join(lines[-_MOST_LINES:])
    is_cut = len(lines) > _MOST_LINES or len(whole) > _MOST_CHARACTERS or len(text) > 4 * _MOST_CHARACTERS
    return "…\n" * is_cut + whole[-_MOST_CHARACTERS:]


def _page_data(kind: str, plan: Plan, timeline: Timeline, own: Mapping[int, Fields]) -> Fields:
    graph = plan.graph
    path = [graph.index[name] for name in plan.critical_path]
    started = [position for position, task in enumerate(path) if task in timeline.spans]
    path = path[started[0] : started[-1] + 1] if started else []
    edges = outline(graph, path, knows_kinds=kind == "plan")
    skipped = {task for task in path if own[task]["state"] == "skipped"}
    critical = timeline.spans.keys() & path
    steps = {step for step in path_edges(graph, edges, path) if skipped.isdisjoint(step)}
    rated = rates(plan.resources)
    tasks: list[Fields] = []
    junctions: list[Fields] = []
    for task, incoming in edges.items():
        item = {"id": task, "edges": [_edge(edge, (edge.source, task) in steps) for edge in incoming]}
        if task in graph.hidden:
            junctions.append(item)
            continue
        fields = {**own[task], "critical": task in critical or None, "folder": graph.id(task).package}
        if task in timeline.spans:
            fields |= _timing(timeline, task, rated) | {"slack": plan.slack[graph.names[task]]}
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
        "capacities": {name: total for name, total in totals(plan.resources).items() if name not in rated}
        | {"cpu": plan.jobs},
        "rates": list(rated),
        "countsByUse": plan.by_use if kind == "report" else plan.counts_by_use,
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


def _bars(timeline: Timeline, task: int) -> list[Fields]:
    attempts = zip(timeline.spans[task], timeline.lanes[task], strict=True)
    return [
        {"start": _rounded(span.start), "end": _rounded(span.end), "lanes": lanes} for span, lanes in attempts
    ]


def _timing(timeline: Timeline, task: int, rated: Container[str]) -> Fields:
    ready, need = timeline.last_needs[task]
    asked = timeline.graph.traits(task).resources
    attempts, queued = _bars(timeline, task), ready
    for fields, span in zip(attempts, timeline.spans[task], strict=True):
        fields["queued"], queued = _rounded(queued), span.end
        if (held := {**span.held, **{name: asked[name] for name in asked if name in rated}}) != {"cpu": 1}:
            fields["held"] = held
    resources = [
        f"{name} {format_size(amount) if name == 'memory' else amount}"
        for name, amount in sorted(asked.items())
    ]
    return {
        "attempts": attempts,
        "resources": ", ".join(resources),
        "ready": ready,
        "need": need if need >= 0 else None,
    }


def _curve(plan: Plan, seconds: float) -> Fields:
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
        "now": seconds,
        "jobs": None if plan.counts_by_use else plan.jobs,
        "recommended": plan.recommended_jobs,
        "floor": plan.critical_cost,
    }
