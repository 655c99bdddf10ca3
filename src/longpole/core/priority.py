"""Which ready task goes first. The scheduler asks a `Priority`, and knows nothing of policies.

A ready task is one integer, its *key*: lowest first, with the task's index in the low bits.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Final, Protocol

from longpole.core.graph import Graph
from longpole.core.order import TICKS_PER_SECOND, TIE_BITS, Order

if TYPE_CHECKING:
    from longpole.core.pickers import Picker

INDEX_BITS: Final = 32
INDEX_MASK: Final = (1 << INDEX_BITS) - 1
_AHEAD_OF_ALL: Final = 1 << 1200  # More than any sum of finite costs.


class RunState(Protocol):
    """What a policy may read of the scheduler."""

    graph: Graph
    waiting: list[int]  # For each task, the predecessors that have not ended.
    ended: int
    instant: int | None


class Priority:
    """Follows an order. `key(task)` is asked when the task becomes ready."""

    def __init__(self, order: Order, run: RunState) -> None:
        self.order = order
        self.picker: Picker | None = (
            None  # It may start another task than the one with the lowest key, or none.
        )
        self._run = run
        self._keys = keys = [task - (weight << INDEX_BITS) for task, weight in enumerate(order.weights)]
        self.key: Callable[[int], int] = keys.__getitem__
        for task in order.first:
            keys[task] -= _AHEAD_OF_ALL
        if order.policy == "fifo":
            self.key = self._key_by_release
        elif order.policy == "waves":
            from longpole.core.pickers import Waves

            self.picker = waves = Waves(run.graph)
            for task, wave in enumerate(waves.waves):
                keys[task] += wave * 2 * _AHEAD_OF_ALL if order.first else wave << TIE_BITS + INDEX_BITS
        elif order.policy == "lookahead":
            from longpole.core.pickers import Lookahead

            self.picker = Lookahead(run.graph, order, run.waiting)

    def add(self, tasks: Sequence[int]) -> None:
        """Takes in added tasks, given in topological order.

        Each weighs as much as its heaviest dependent, plus its own cost and one descendant.
        """
        keys, graph = self._keys, self._run.graph
        keys += range(len(keys), len(graph.names))
        if self.order.policy in ("fifo", "waves"):
            return
        for task in reversed(tasks):
            ticks = round((graph.costs[task] or 0) * TICKS_PER_SECOND) if self.order.ticks else 0
            heaviest = min(((keys[later] >> INDEX_BITS) - 1 for later in graph.dependents[task]), default=0)
            keys[task] += heaviest - (ticks << TIE_BITS) << INDEX_BITS

    def _key_by_release(self, task: int) -> int:
        run = self._run
        return self._keys[task] + ((run.ended if run.instant is None else run.instant) << INDEX_BITS)


class RankedPriority(Priority):
    """The lowest `rank(task)` goes first, after the tasks that `order` puts ahead of all."""

    def __init__(self, order: Order, rank: Callable[[int], int]) -> None:
        self.order, self.picker = order, None
        self.key = lambda task: (rank(task) << INDEX_BITS | task) - _AHEAD_OF_ALL * (task in order.first)

    def add(self, tasks: Sequence[int]) -> None:
        """A rank is worked out when it is asked for."""
