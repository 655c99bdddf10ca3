"""Which ready task goes first. The scheduler asks a `Priority`, and knows nothing of policies.

A ready task is one integer, its *key*: lowest first, with the task's index in the low bits.
"""

from collections.abc import Callable, Sequence
from typing import Final, Protocol

from longpole.core.graph import Graph
from longpole.core.order import TICKS_PER_SECOND, TIE_BITS, Order

INDEX_BITS: Final = 32
INDEX_MASK: Final = (1 << INDEX_BITS) - 1
AHEAD_OF_ALL: Final = 1 << 1200  # More than any sum of finite costs.


class RunState(Protocol):
    """What a policy may read of the scheduler."""

    graph: Graph
    waiting: list[int]  # For each task, the predecessors that have not ended.
    ended: int
    instant: int | None


class Priority:
    """Starts the heaviest task of an order first. `key(task)` is asked when the task becomes ready."""

    picks = False  # Whether `pick` and `stopped` are to be called.
    input_size: Callable[[str], int | None] | None = None  # The bytes of input of an added task, by name.

    def __init__(self, order: Order, run: RunState) -> None:
        self.order = order
        self._run = run
        self._keys = keys = [task - (weight << INDEX_BITS) for task, weight in enumerate(order.weights)]
        self.key: Callable[[int], int] = self._key_by_release if order.policy == "fifo" else keys.__getitem__
        for task in order.first:
            keys[task] -= AHEAD_OF_ALL

    def pick(self, top: int, best_within: Callable[[int], int], free: int, idle: bool) -> int:
        """The task to start in place of `top`, which has the lowest key, or -1. It counts as started.

        `best_within(ticks)` is the best ready task that fits and takes no longer, or -1.
        `idle` says that nothing is running or about to become ready by itself.
        """
        return top

    def stopped(self, task: int) -> None:
        """A task that was picked is no longer running."""

    def add(self, tasks: Sequence[int]) -> None:
        """Takes in added tasks, given in topological order.

        Each weighs as much as its heaviest dependent, plus its own cost and one descendant. Of those that
        cost the same, the one with the larger input goes first.
        """
        keys, graph = self._keys, self._run.graph
        keys += range(len(keys), len(graph.names))
        if self.order.policy in ("fifo", "waves"):
            return
        sizes = {task: self.input_size(graph.names[task]) or 0 for task in tasks} if self.input_size else {}
        ranks = {size: rank for rank, size in enumerate(sorted(set(sizes.values())))}
        for task in reversed(tasks):
            ticks = round((graph.costs[task] or 0) * TICKS_PER_SECOND) if self.order.ticks else 0
            heaviest = min(((keys[later] >> INDEX_BITS) - 1 for later in graph.dependents[task]), default=0)
            keys[task] += heaviest - (ticks << TIE_BITS) - ranks.get(sizes.get(task, -1), 0) << INDEX_BITS

    def _key_by_release(self, task: int) -> int:
        run = self._run
        return self._keys[task] + ((run.ended if run.instant is None else run.instant) << INDEX_BITS)


class RankedPriority(Priority):
    """The lowest `rank(task)` goes first, after the tasks that `order` puts ahead of all."""

    def __init__(self, order: Order, rank: Callable[[int], int]) -> None:
        self.order = order
        self.key = lambda task: (rank(task) << INDEX_BITS | task) - AHEAD_OF_ALL * (task in order.first)

    def add(self, tasks: Sequence[int]) -> None:
        """A rank is worked out when it is asked for."""
