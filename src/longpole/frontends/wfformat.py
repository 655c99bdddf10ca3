"""Reads a WfFormat instance: the record of a real run of a scientific workflow."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import Any, Final, TypeVar

from longpole.core.collector import PausedCollector
from longpole.core.errors import CycleError, UsageError, suggest
from longpole.core.graph import Graph
from longpole.frontends.json_text import check_size, described, load_json, seconds

T = TypeVar("T")

LARGEST_FILE: Final = 128 * 2**20
VERSIONS: Final = ("1.5", "1.6")
_UNPRINTABLE: Final = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_KINDS: Final[dict[type, str]] = {dict: "an object", list: "a list", str: "text"}


def parse_wfformat(data: bytes, path: str) -> Graph | None:
    """None if the file is something else. Each task takes one cpu, and costs its recorded runtime."""
    check_size(data, path, LARGEST_FILE)
    with PausedCollector():
        try:
            document = load_json(data, path)
        except UsageError:
            if data.lstrip(BOM_UTF8).lstrip().startswith(b"{") and b'"schemaVersion"' in data:
                raise
            return None
        if not isinstance(document, dict) or "tasks" in document:
            return None
        if "schemaVersion" not in document and "workflow" not in document:
            return None
        try:
            return _graph(document)
        except CycleError as error:
            raise CycleError(error.cycle, f"{path}: {error}") from None
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from None


def _graph(document: dict[str, Any]) -> Graph:
    if str(version := document.get("schemaVersion")) not in VERSIONS:
        raise UsageError(f"schemaVersion must be {' or '.join(VERSIONS)}, but is {described(version)}")
    workflow = _checked(document.get("workflow"), dict, "workflow")
    tasks = {name: (field, task) for name, field, task in _tasks(workflow, "specification")}
    # An edge is recorded at both ends. One end is enough.
    needs: dict[str, dict[str, None]] = {name: {} for name in tasks}
    for name, (field, task) in tasks.items():
        for side in ("parents", "children"):
            for other in _checked(task.get(side, []), list, f"{field}.{side}"):
                if type(other) is not str or other not in tasks:
                    raise _unknown(other, f"{field}.{side}", needs)
                later, earlier = (name, other) if side == "parents" else (other, name)
                needs[later][earlier] = None
    costs = {}
    for name, field, task in _tasks(workflow, "execution"):
        if name not in tasks:
            raise _unknown(name, f"{field}.id", needs)
        costs[name] = seconds(task.get("runtimeInSeconds"), f"{field}.runtimeInSeconds")
    for name in tasks:
        if name not in costs:
            raise UsageError(f"workflow.execution.tasks has no runtimeInSeconds for task {name!r}")
    return Graph({name: list(earlier) for name, earlier in needs.items()}, costs)


def _tasks(workflow: dict[str, Any], part: str) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """The id, field path and object of each task in one part of the workflow."""
    section = _checked(workflow.get(part), dict, f"workflow.{part}")
    seen = set()
    for number, task in enumerate(_checked(section.get("tasks"), list, f"workflow.{part}.tasks")):
        field = f"workflow.{part}.tasks[{number}]"
        name = _checked(_checked(task, dict, field).get("id"), str, f"{field}.id")
        if not name or _UNPRINTABLE.search(name):
            raise UsageError(f"{field}.id must be a printable name, but is {described(name)}")
        if name in seen:
            raise UsageError(f"{field}.id repeats {name!r}")
        seen.add(name)
        yield name, field, task


def _checked(value: object, kind: type[T], field: str) -> T:
    if not isinstance(value, kind):
        raise UsageError(f"{field} must be {_KINDS[kind]}, but is {described(value)}")
    return value


def _unknown(name: object, field: str, known: dict[str, Any]) -> UsageError:
    near = suggest(name, known) if isinstance(name, str) else ""
    return UsageError(f"{field} holds {described(name)}, which is not the id of a task{near}")
