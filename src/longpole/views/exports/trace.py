"""A recorded run in Chrome's trace event format, which Perfetto opens."""

from typing import Any, Final

from longpole.store.records import RunRecord
from longpole.views.past_run import PastRun

_PROCESS: Final = 1
# Workers are threads 1 and up.
_NOT_RUN: Final = 0


def chrome_trace(record: RunRecord) -> dict[str, Any]:
    """A slice for each task that ran, an arrow from the need it waited for last, and a mark for the rest."""
    run = PastRun(record)
    timeline = run.timeline
    critical = set(run.critical_path)
    events: list[dict[str, Any]] = []
    places: dict[int, dict[str, int]] = {}
    for index, (start, end) in timeline.spans.items():
        task = record.tasks[index]
        places[index] = {"pid": _PROCESS, "tid": timeline.lanes[index][0] + 1, "ts": _microseconds(start)}
        details = {
            "state": task.state,
            "attempts": task.attempts,
            "critical": task.name in critical,
            "expected_seconds": task.estimate or None,
            "reason": task.reason or None,
            "branch": task.branch,
            "resources": dict(task.resources) or None,
        }
        events.append(
            {
                "ph": "X",
                "name": task.name,
                "cat": task.state,
                **places[index],
                # Rounding each end, not the length, keeps neighbours on a worker from overlapping.
                "dur": _microseconds(end) - _microseconds(start),
                "args": {key: value for key, value in details.items() if value is not None},
            }
        )
    for index, wait in timeline.waits.items():
        if wait.need is not None:
            flow = {"name": "needs", "cat": "needs", "id": index}
            events.append({"ph": "s", **flow, **places[wait.need]})
            events.append({"ph": "f", "bp": "e", **flow, **places[index]})
    for index, task in enumerate(record.tasks):
        if not task.hidden and index not in places:
            place = {"pid": _PROCESS, "tid": _NOT_RUN, "ts": _microseconds(timeline.cleared[index][0])}
            details = {"state": task.state, "reason": task.reason}
            events.append(
                {"ph": "i", "s": "t", "name": task.name, "cat": task.state, **place, "args": details}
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
