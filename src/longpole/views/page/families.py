"""Which tasks fold into one box of the page's graph and one row of its table."""

from collections import Counter
from typing import Final

from longpole.core.graph import Graph
from longpole.planning.families import SMALL_GRAPH, numbered_alike

_MOST_BOXES: Final = 120
_MOST_BANDS: Final = 24


def families(graph: Graph) -> dict[str, list[int]]:
    """Each family of two or more visible tasks, by its label.

    Instances fold by family. In a large graph the tasks of a package fold together, as do names that differ by
    a trailing number. If that leaves too many boxes, the rest fold by wave.
    """
    tasks = [task for task in range(len(graph.names)) if task not in graph.hidden]
    labels: dict[int, str] = {}
    for task, own in zip(tasks, map(graph.id, tasks), strict=True):
        if own.package and len(tasks) > SMALL_GRAPH:
            labels[task] = f"{own.package}:*"
        elif own.items:
            labels[task] = f"{own.family}@*"
    labels |= numbered_alike(graph, [task for task in tasks if task not in labels])
    sizes = Counter(labels.values())
    if len(sizes) + len(tasks) - len(labels) > _MOST_BOXES:
        kept = {label for label, size in sizes.most_common(_MOST_BOXES - _MOST_BANDS) if size > 1}
        labels |= _by_wave(graph, [task for task in tasks if labels.get(task) not in kept])
    members: dict[str, list[int]] = {}
    for task in sorted(labels):
        members.setdefault(labels[task], []).append(task)
    return {label: family for label, family in members.items() if len(family) > 1}


def _by_wave(graph: Graph, tasks: list[int]) -> dict[int, str]:
    waves = graph.waves()
    count = max((waves[task] for task in tasks), default=0) + 1
    band = -(-count // _MOST_BANDS)
    labels: dict[int, str] = {}
    for task in tasks:
        first = waves[task] // band * band + 1
        last = min(first + band - 1, count)
        labels[task] = f"wave {first}" if first == last else f"waves {first} to {last}"
    return labels
