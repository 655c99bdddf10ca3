"""Small static HTML for a notebook's output. Styles are inline, and colours follow the notebook's theme."""

from collections import Counter
from collections.abc import Iterable, Mapping
from heapq import nlargest, nsmallest
from html import escape
from typing import Final

from longpole.core.states import State
from longpole.core.units import format_duration
from longpole.planning.plan import Plan
from longpole.views.terminal_text import counted, printable
from longpole.views.wording import jobs_advice, long_pole_steps, plan_headline, tally

_MOST_ROWS: Final = 12
_LONGEST_TEXT: Final = 200
_CRITICAL: Final = "#e8791e"
_ORDINARY: Final = "#6f9bdc"
_FAILED: Final = "#dc4455"


def plan_html(plan: Plan) -> str:
    """The prediction, the critical path, and the longest tasks on a time axis."""
    lines = [f"<b>{plan_headline(plan)}.</b> {jobs_advice(plan)}"]
    if steps := long_pole_steps(plan, show=_text):
        lines.append(f"Critical path, {format_duration(plan.critical_cost)}: {' &rarr; '.join(steps)}")
    critical = set(plan.critical_path)
    working = [entry for entry in plan.schedule if entry.end > entry.start]
    longest = nlargest(_MOST_ROWS, working, key=lambda entry: plan.costs[entry.task])
    rows = []
    for entry in sorted(longest, key=lambda entry: entry.start):
        colour = _CRITICAL if entry.task in critical else _ORDINARY
        bar = _bar(entry.start / plan.makespan, entry.end / plan.makespan, colour)
        rows.append([_text(entry.task), format_duration(plan.costs[entry.task]), bar])
    return _card(lines, rows, len(working))


def result_html(
    states: Mapping[str, str], errors: Mapping[str, BaseException], durations: Mapping[str, float]
) -> str:
    """The counts, then the failures and the longest tasks."""
    counts = f": {tally(Counter(states.values()))}" if states else ""
    shown = nsmallest(_MOST_ROWS, states, key=lambda name: (name not in errors, -durations.get(name, -1.0)))
    longest = max((durations.get(name, 0.0) for name in shown), default=0.0)
    rows = []
    for name in shown:
        seconds = durations.get(name)
        if name in errors:
            last = _text(f"{type(errors[name]).__name__}: {errors[name]}")
        else:
            last = _bar(0, seconds / longest, _ORDINARY) if seconds else ""
        state = _text(states[name])
        if states[name] == State.FAILED:
            state = f'<b style="color:{_FAILED}">{state}</b>'
        rows.append([_text(name), state, "" if seconds is None else format_duration(seconds), last])
    return _card([f"<b>{counted(len(states), 'task')}{counts}.</b>"], rows, len(states))


def _text(value: object) -> str:
    text = str(value)
    shown = printable(text[:_LONGEST_TEXT]) + "…" * (len(text) > _LONGEST_TEXT)
    # Notebooks typeset what lies between two dollar signs in one run of text.
    return escape(shown).replace("$", "<span>$</span>")


def _bar(start: float, end: float, colour: str) -> str:
    place = f"margin-left:{start:.1%};width:{end - start:.1%};min-width:1px"
    return f'<div style="width:20em"><div style="{place};height:0.9em;background:{colour}"></div></div>'


def _card(lines: Iterable[str], rows: list[list[str]], total: int) -> str:
    parts = [f"<div>{line}</div>" for line in lines]
    if rows:
        cell = '<td style="text-align:left;padding:2px 12px 2px 0">{}</td>'
        body = "".join(f"<tr>{''.join(map(cell.format, row))}</tr>" for row in rows)
        parts.append(f'<table style="margin:6px 0;border-collapse:collapse">{body}</table>')
    if total > len(rows):
        parts.append(f'<div style="opacity:0.7">and {total - len(rows):,} more</div>')
    return f'<div style="line-height:1.5">{"".join(parts)}</div>'
