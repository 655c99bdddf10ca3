"""Which tasks fold into one box of the page's graph and one row of its table."""

import re
from collections import Counter
from typing import Final

from longpole.core.graph import Graph

# A graph of up to this many tasks can be read as it is.
SMALL_GRAPH: Final = 24
_MOST_BOXES: Final = 120
_MOST_BANDS: Final = 24
# Matched against the reversed name, since a pattern anchored at the end would take quadratic time.
_NUMBERS_BACKWARDS: Final = re.compile(r"(?:[0-9]+(?:DI)?[-_. ])+|[0-9]+")


def families(graph: Graph) -> dict[str, list[int]]:
    """Each family of two or more visible tasks, by its label.

    Instances fold by family. In a large graph so do names that differ by a trailing number, and
    if that leaves too many boxes, the rest fold by wave.
    """
    tasks = [task for task in range(len(graph.names)) if task not in graph.hidden]
    labels = {task: f"{own.family}@*" for task in tasks if (own := graph.id(task)).items}
    if len(tasks) > SMALL_GRAPH:
        labels |= _by_stem(graph, [task for task in tasks if task not in labels])
    sizes = Counter(labels.values())
    if len(sizes) + len(tasks) - len(labels) > _MOST_BOXES:
        kept = {label for label, size in sizes.most_common(_MOST_BOXES - _MOST_BANDS) if size > 1}
        labels |= _by_wave(graph, [task for task in tasks if labels.get(task) not in kept])
    members: dict[str, list[int]] = {}
    for task in sorted(labels):
        members.setdefault(labels[task], []).append(task)
    return {label: family for label, family in members.items() if len(family) > 1}


def _by_stem(graph: Graph, tasks: list[int]) -> dict[int, str]:
    labels: dict[int, str] = {}
    for task in tasks:
        name = str(graph.names[task])
        if number := _NUMBERS_BACKWARDS.match(name[::-1]):
            labels[task] = f"{name[: -number.end()]}*"
    # Steps numbered along a graph, like t1 to t900, are no family: one box would hide the whole shape.
    sizes = Counter(labels.values())
    chained = Counter(
        label
        for task, label in labels.items()
        if any(labels.get(earlier) == label for earlier in graph.waits_for[task])
    )
    return {task: label for task, label in labels.items() if 2 * chained[label] < sizes[label]}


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
