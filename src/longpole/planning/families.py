"""Which tasks are alike, so that advice and pages can treat them as one."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Final

from longpole.core.graph import Graph

# A graph of up to this many tasks can be read as it is.
SMALL_GRAPH: Final = 24
# Matched against the reversed name, since a pattern anchored at the end would take quadratic time.
_NUMBERS_BACKWARDS: Final = re.compile(r"(?:[0-9]+(?:DI)?[-_. ])+|[0-9]+")


def numbered_alike(graph: Graph, tasks: Sequence[int]) -> dict[int, str]:
    """A pattern such as `mProject*` for each task whose name ends in a number, unless the graph is small.

    Other workflow systems name their tasks so, and say nothing of families.
    """
    labels: dict[int, str] = {}
    for task in tasks if len(graph) > SMALL_GRAPH else ():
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
