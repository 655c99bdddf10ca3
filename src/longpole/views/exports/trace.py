"""A recorded run in Chrome's trace event format, which Perfetto opens."""

from typing import Any, Final

from longpole.store.records import RunRecord
from longpole.views.past_run import PastRun
from longpole.views.wording import titled

_PROCESS: Final = 1
# Workers are threads 1 and up.
_NOT_RUN: Final = 0


def chrome_trace(record: RunRecord) -> dict[str, Any]:
    """A slice for each attempt, an arrow from the need it waited for last, and a mark for the rest."""
    run = PastRun(record)
    timeline = run.timeline
    critical = set(run.critical_path)
    events: list[dict[str, Any]] = []

    def place(index: int, attempt: int) -> dict[str, int]:
        start, lane = timeline.spans[index][attempt].start, timeline.lanes[index][attempt][0]
        return {"pid": _PROCESS, "tid": lane + 1, "ts": _microseconds(start)}

    for index, spans in timeline.spans.items():
        task = record.tasks[index]
        for number, (attempt, span) in enumerate(zip(task.attempts, spans, strict=True), 1):
            state = task.state if number == len(spans) else attempt.outcome
            details = {
                "state": state,
                "attempt": number,
                "attempts": len(spans),
                "critical": task.name in critical,
                "expected_seconds": task.estimate,
                "cpu_seconds": attempt.cpu_seconds,
                "peak_memory": attempt.peak_memory,
                "reason": attempt.reason or None,
                "error": attempt.error or None,
                "branch": task.branch,
                "resources": dict(span.held) or None,
            }
            events.append(
                {
                    "ph": "X",
                    "name": titled(task.name, task.label),
                    "cat": state,
                    **place(index, number - 1),
                    # Rounding each end, not the length, keeps neighbours on a worker from overlapping.
                    "dur": _microseconds(span.end) - _microseconds(span.start),
                    "args": {key: value for key, value in details.items() if value is not None},
                }
            )
    for index, task in enumerate(record.tasks):
        ready, need = timeline.last_needs[index]
        if index in timeline.spans and need >= 0:
            flow = {"name": "needs", "cat": "needs", "id": index}
            events.append({"ph": "s", **flow, **place(need, -1)})
            events.append({"ph": "f", "bp": "e", **flow, **place(index, 0)})
        elif index not in timeline.spans and not task.hidden:
            mark = {"pid": _PROCESS, "tid": _NOT_RUN, "ts": _microseconds(ready)}
            details = {"state": task.state, "reason": task.error or task.reason}
            events.append(
                {
                    "ph": "i",
                    "s": "t",
                    "name": titled(task.name, task.label),
                    "cat": task.state,
                    **mark,
                    "args": details,
                }
            )

    names = [_name("process_name", _NOT_RUN, f"longpole run {record.id}")]
    names += [
        _name("thread_name", thread, f"worker {thread}" if thread else "not run")
        for thread in sorted({event["tid"] for event in events})
    ]
    return {"traceEvents": names + events, "displayTimeUnit": "ms"}


def _name(kind: str, thread: int, name: str) -> dict[str, Any]:
    return {"ph": "M", "name": kind, "pid": _PROCESS, "tid": thread, "args": {"name": name}}


def _microseconds(seconds: float) -> int:
    return round(seconds * 1_000_000)
