"""A plan or a past run as one page that needs nothing else. Its template, style and scripts are in `page/`."""

import time
from base64 import b64encode
from collections.abc import Callable, Mapping
from hashlib import sha256
from importlib.resources import files
from types import MappingProxyType
from typing import Final, NamedTuple

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from longpole.core.units import format_duration
from longpole.planning.plan import Plan
from longpole.store.records import RunRecord
from longpole.views.page.data import Fields, plan_data, readable, report_data
from longpole.views.past_run import PastRun, output_of
from longpole.views.terminal_text import counted, printable
from longpole.views.wording import (
    free_tally,
    jobs_advice,
    likely_range,
    limit,
    long_pole,
    plan_headline,
    run_headline,
    savings,
    tally,
    titled,
)

_SCRIPTS: Final = (
    "common",
    "folding",
    "layout",
    "graph",
    "waits",
    "timeline",
    "curve",
    "table",
    "details",
    "main",
)
_NONE: Final[Mapping[str, str]] = MappingProxyType({})
_MOST_PROBLEMS_SHOWN: Final = 5
_MOST_OUTPUTS: Final = 200


class _Figure(NamedTuple):
    label: str
    value: str
    note: str = ""


def plan_page(
    plan: Plan,
    title: str,
    *,
    descriptions: Mapping[str, str] = _NONE,
    reasons: Mapping[str, str] = _NONE,
) -> str:
    """`descriptions` and `reasons` (why a task will run or be reused) are by task name."""
    figures = [_Figure("Tasks", f"{len(plan.graph):,}", free_tally(plan))]
    if likely := likely_range(plan):
        figures.append(_Figure("Four runs in five", likely))
    if not plan.is_guesswork:
        figures += _work_figures(plan.total_cost, plan.makespan)
        figures.append(_Figure("Lower bound", format_duration(plan.lower_bound + plan.overhead)))
        figures.append(_Figure("Recommended", counted(plan.recommended_jobs, "job")))
    labels = {name: plan.label(name) for name in plan.graph}
    assumptions = list(plan.assumptions)
    if plan.guesses:
        assumptions.append(
            f"the cost is a guess for {counted(len(plan.guesses), 'task')} with no history or declared cost"
        )
    return _render(
        plan,
        plan_data(plan, descriptions, reasons, labels),
        labels=labels,
        sections=_advice(plan),
        title=title,
        context=[f"policy {plan.policy}"],
        status="",
        headline=plan_headline(plan),
        advice=jobs_advice(plan),
        figures=figures,
        assumptions=assumptions,
        failures=[],
    )


def report_page(
    record: RunRecord, logs: Callable[[str], str], title: str, *, descriptions: Mapping[str, str] = _NONE
) -> str:
    """`logs` gives the output of a task by name, and is asked only about failures."""
    run = PastRun(record)
    outputs = {task.name: output_of(task, logs) for task in run.failures[:_MOST_OUTPUTS]}
    states = f"all {run.visible[0].state}" if len(run.counts) == 1 else tally(run.counts)
    figures = [_Figure("Tasks", f"{len(run.visible):,}", "; ".join([states, *run.gains]))]
    if run.predicted:
        figures.append(_Figure("Predicted", format_duration(run.predicted.makespan)))
    started = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(record.started))
    return _render(
        run.actual,
        report_data(run, outputs, descriptions),
        title=title,
        context=list(filter(None, [run.request, started])),
        status=record.status,
        headline=run_headline(record),
        advice=run.advice,
        figures=figures + _work_figures(sum(run.durations.values()), record.duration),
        labels={task.name: task.label for task in run.visible},
        sections=_advice(run.actual) if run.is_whole else {},
        assumptions=[],
        failures_title=run.failures_title,
        failures=[
            {
                "name": task.name,
                "error": task.error,
                "reason": task.reason,
                "skipped": run.skipped.get(task.name, ()),
                "output": outputs.get(task.name, ""),
            }
            for task in run.failures
        ],
    )


def _advice(plan: Plan) -> dict[str, list[str]]:
    sections = {"Limit": limit(plan), "Speed up": savings(plan)}
    return {heading: sentences for heading, sentences in sections.items() if sentences}


def _work_figures(work: float, seconds: float) -> list[_Figure]:
    if not (work and seconds):
        return []
    return [
        _Figure("Total work", format_duration(work)),
        _Figure("Speed-up", f"{work / seconds:.1f}\N{MULTIPLICATION SIGN}", "over one task at a time"),
    ]


def _render(plan: Plan, data: Fields, **fields: object) -> str:
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(duration=format_duration, printable=printable, readable=readable)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    script = "\n".join(_read(f"{name}.js") for name in _SCRIPTS)
    return environment.from_string(_read("page.html")).render(
        fields,
        data=data,
        style=Markup(_read("page.css")),
        script=Markup(script),
        # The page's policy lets this script run, and no other.
        script_digest=Markup(b64encode(sha256(script.encode()).digest()).decode()),
        plan=plan,
        titled=titled,
        pole=long_pole(plan),
        most_problems=_MOST_PROBLEMS_SHOWN,
    )


def _read(name: str) -> str:
    return (files("longpole.views") / "page" / name).read_text(encoding="utf-8")
