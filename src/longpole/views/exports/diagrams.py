"""A graph as Mermaid or DOT source."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Final

from longpole.core.graph import Graph
from longpole.views.outline import Edge, outline, path_edges
from longpole.views.terminal_text import printable

_CRITICAL_COLOUR: Final = "#d9480f"
_PLAIN_NAME: Final = re.compile(r"[^\W_]+(?:[-_.@:/][^\W_]+)*")
# Mermaid reads these as a link or an icon, even between quotes.
_MERMAID_MAGIC: Final = re.compile(r"@[^@]*\.|www\.|:fa-", re.IGNORECASE)


def mermaid(graph: Graph, critical: Sequence[str] = ()) -> str:
    """A flowchart. `critical` names the tasks of a path to highlight, in order."""
    boxes, arrows, path = _drawing(graph, critical)
    lines = ["flowchart LR"]
    for task in boxes:
        if task in graph.hidden:
            lines.append(f'  n{task}((" "))')
        else:
            opening, closing = ("{{", "}}") if graph.traits(task).branches else "[]"
            lines.append(f'  n{task}{opening}"{_mermaid_text(graph.names[task])}"{closing}')
    for edge, task, is_critical in arrows:
        arrow = "==>" if is_critical else "-.->" if edge.only_orders else "-->"
        label = f'|"{_mermaid_text(edge.branch)}"|' if edge.branch else ""
        lines.append(f"  n{edge.source} {arrow}{label} n{task}")
    if path:
        lines.append(f"  classDef critical stroke:{_CRITICAL_COLOUR},stroke-width:3px")
        lines.append(f"  class {','.join(f'n{task}' for task in sorted(path))} critical")
    return "\n".join(lines) + "\n"


def dot(graph: Graph, critical: Sequence[str] = ()) -> str:
    """A Graphviz digraph. `critical` names the tasks of a path to highlight, in order."""
    boxes, arrows, path = _drawing(graph, critical)
    highlight = [f'color="{_CRITICAL_COLOUR}"', "penwidth=2.5"]
    # No escape in JSON is `\j`, so a junction cannot take a task's identifier.
    ids = {
        task: f'"\\j{task}"' if task in graph.hidden else json.dumps(str(graph.names[task])) for task in boxes
    }
    lines = [
        "digraph longpole {",
        "  rankdir=LR;",
        '  node [shape=box, style=rounded, fontname="Helvetica"];',
        '  edge [fontname="Helvetica", fontsize=11];',
    ]
    for task in boxes:
        if task in graph.hidden:
            looks = ['label=""', "shape=point"]
        else:
            looks = [_dot_label(graph.names[task])]
            looks += ["shape=hexagon", "style=solid"] if graph.traits(task).branches else []
        lines.append(_dot_statement(ids[task], looks + (highlight if task in path else [])))
    for edge, task, is_critical in arrows:
        looks = [_dot_label(edge.branch)] if edge.branch else []
        looks += ["style=dashed"] if edge.only_orders else []
        looks += highlight if is_critical else []
        lines.append(_dot_statement(f"{ids[edge.source]} -> {ids[task]}", looks))
    return "\n".join([*lines, "}"]) + "\n"


def _drawing(
    graph: Graph, critical: Sequence[str]
) -> tuple[list[int], list[tuple[Edge, int, bool]], set[int]]:
    """The boxes; each arrow with the box that it leads to and whether it is critical; and the critical boxes."""
    path = [graph.find(name) for name in critical]
    edges = outline(graph, path)
    steps = path_edges(graph, edges, path)
    arrows = [(edge, task, (edge.source, task) in steps) for task in edges for edge in edges[task]]
    return list(edges), arrows, set(path)


def _mermaid_text(name: object) -> str:
    text = printable(name)
    if _PLAIN_NAME.fullmatch(text) and not _MERMAID_MAGIC.search(text):
        return text
    return "".join(char if char.isalnum() else f"#{ord(char)};" for char in text) or " "


def _dot_label(name: object) -> str:
    text = printable(name).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
    return f'label="{text}"'


def _dot_statement(subject: str, attributes: Iterable[str]) -> str:
    listed = ", ".join(attributes)
    return f"  {subject} [{listed}];" if listed else f"  {subject};"
