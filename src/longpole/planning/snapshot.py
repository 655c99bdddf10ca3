"""A run at one moment, for other threads to read at leisure."""

from collections.abc import Mapping
from typing import NamedTuple, Self

from longpole.core.graph import Graph
from longpole.core.machine import Machine
from longpole.core.order import Order
from longpole.core.resources import Capacities
from longpole.planning.costs import Estimates


class Snapshot(NamedTuple):
    graph: Graph  # It may have grown since `estimates` and `order` were made.
    estimates: Estimates
    order: Order
    jobs: int
    resources: Capacities
    states: bytes
    branches: Mapping[int, str]
    by_use: bool

    @classmethod
    def of(cls, machine: Machine, estimates: Estimates, resources: Capacities) -> Self:
        """Only for the thread that drives the machine."""
        states, branches = bytes(machine.states), dict(machine.outcomes.branches)
        graph, order = machine.frozen_graph(), machine.priority.order
        return cls(graph, estimates, order, machine.jobs, resources, states, branches, machine.by_use)
