"""`plan`, for Python programs."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal, cast

from longpole.api.sources import (
    Folder,
    Nodes,
    Resources,
    capacities_of,
    flatten,
    names_of,
    open_store,
    secrets_of,
)
from longpole.core.errors import UsageError
from longpole.core.graph import Graph
from longpole.frontends.python.compiler import NodeProgram
from longpole.frontends.python.options import Duration, seconds
from longpole.model.program import Program
from longpole.planning import plan as planning
from longpole.project.choices import Choices
from longpole.project.planner import make_plan


class Plan(planning.Plan):
    """What a run will do. It has the attributes of `longpole plan --json`, and prints as `longpole plan` does."""

    def __str__(self) -> str:
        from longpole.views.terminal.plan_text import render_plan

        return render_plan(self)

    def _repr_html_(self) -> str:
        from longpole.views.notebook import plan_html

        return plan_html(self)

    def html(self, title: str = "Plan") -> str:
        """The page that `longpole plan --html` writes."""
        from longpole.views.page.html import plan_page

        return plan_page(self, title)


def plan(
    *nodes: Graph | Nodes,
    jobs: int | Literal["auto"] | None = None,
    policy: str = "auto",
    first: Any = None,
    resources: Resources | None = None,
    store: Folder | None = None,
    what_if: Mapping[str, Duration] | None = None,
    secrets: str | Iterable[str] = (),
    min_gain: float = 0.05,
    cap: int = planning.DEFAULT_CAP,
) -> Plan:
    """Predicts a run of these nodes, or of one `Graph`. It runs nothing and changes nothing."""
    names: Mapping[Any, str] = {}
    if len(nodes) == 1 and isinstance(graph := nodes[0], Graph):
        program = Program(graph, [None] * len(graph.names), root=os.getcwd())
    else:
        program = node_program = NodeProgram(flatten(nodes), os.getcwd(), secrets=secrets_of(secrets))
        names = node_program.naming.names
    choices = Choices(jobs, policy, names_of(first, names), capacities_of(resources))
    try:
        costs = {name: seconds(cost) for name, cost in (what_if or {}).items()}
    except ValueError as error:
        raise UsageError(f"what_if: a cost {error}") from None
    opened = open_store(store, read_only=True)
    try:
        made = make_plan(program, choices, opened, kind=Plan, what_if=costs, min_gain=min_gain, cap=cap)
        return cast(Plan, made)
    finally:
        if opened:
            opened.close()
