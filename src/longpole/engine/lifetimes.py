"""Drops each value when its last reader has ended, and turns the order to freeing memory when it must."""

from collections.abc import Iterable
from typing import Any, Final

from longpole.core.machine import Machine
from longpole.core.priority import RankedPriority
from longpole.core.topology import post_order
from longpole.engine.sizes import size_of
from longpole.model.program import Program

# Tracking one of these would take more room than keeping it.
TINY_TYPES: Final = frozenset({type(None), bool, float})
_LARGEST_TINY_INT: Final = 2**64
_WORTH_FREEING: Final = 64 * 2**10


class Lifetimes:
    def __init__(self, program: Program, machine: Machine, values: dict[str, Any], budget: int) -> None:
        self._machine = machine
        self._values = values
        self._kept = () if program.kept is None else program.kept
        self._dropped = program.dropped
        self._budget = budget
        self.readers: dict[int, int] = {}  # For each held value, the dependents that have not ended.
        self._sizes: dict[int, int] = {}
        self._held_bytes = 0
        self._edges_read: dict[int, int] = {}  # For a task that returned tasks, the edges it is done with.
        self._is_freeing = False

    def hold(self, task: int, value: Any, others_running: int) -> None:
        """Starts tracking a task's value, before its dependents are released."""
        graph = self._machine.graph
        if (type(value) is int and abs(value) < _LARGEST_TINY_INT) or graph.names[task] in self._kept:
            return
        if not graph.dependents[task]:
            self._drop(graph.names[task])
            return
        self.readers[task] = len(graph.dependents[task])
        self._sizes[task] = size = size_of(value)
        self._held_bytes += size
        # Tasks that are running now are likely to bring as much again, and it is too late to hold them back.
        if not self._is_freeing and self._held_bytes + size * (others_running + 1) > self._budget:
            self._turn_to_freeing()

    def done_reading(self, task: int) -> None:
        graph, readers = self._machine.graph, self.readers
        for need in graph.waits_for[task][self._edges_read.pop(task, 0) :]:
            if need in readers:
                readers[need] -= 1
                if not readers[need]:
                    del readers[need]
                    self._drop(graph.names[need])
                    self._held_bytes -= self._sizes.pop(need)

    def grew(self, adder: int, edges_before: int, added: Iterable[int]) -> None:
        """The adder now waits for what it added, and no longer needs its own arguments."""
        waits_for = self._machine.graph.waits_for
        gained = waits_for[adder][edges_before:]
        for need in (*gained, *gained, *(need for task in added for need in waits_for[task])):
            if need in self.readers:
                self.readers[need] += 1
        self.done_reading(adder)  # This lets go of the gained needs too, which is why they counted twice.
        self._edges_read[adder] = edges_before

    def _drop(self, name: str) -> None:
        if name not in self._kept:  # A task added since may have asked to keep it.
            del self._values[name]
            self._dropped.add(name)

    def _turn_to_freeing(self) -> None:
        """From here on, readers of large values go first, and the rest go depth first as `dask.order` has it.

        It does not turn back: each turn reorders every ready task.
        """
        graph = self._machine.graph
        sinks = [task for task, dependents in enumerate(graph.dependents) if not dependents]
        order = post_order(sinks, graph.waits_for.__getitem__)
        self._is_freeing = True
        positions = {task: position for position, task in enumerate(order)}

        def rank(task: int) -> int:
            needs = self._machine.graph.waits_for[task]
            frees = any(self._sizes.get(need, 0) >= _WORTH_FREEING for need in needs)
            # Tasks added since then are deeper than any that were there.
            return positions.get(task, task - 2**32) - (2**33 if frees else 0)

        self._machine.reprioritise(RankedPriority(self._machine.priority.order, rank))
