"""The scheduler: a pure state machine over task indexes.

The engine, the simulator and the public `Scheduler` all drive this one class. A driver calls `take` for tasks
to start and `end` as they finish, and empties two lists as it goes:

- `aside`: tasks handed to the driver without a slot. It must `end` or `admit` each.
- `notices`: what the machine decided by itself.

A task counts the predecessors that have not ended, and is decided when the count reaches zero. Most tasks
are plain: they follow live needs, take one `cpu`, and go straight on a heap. The rest are marked *special*,
from the start or when a predecessor does not simply succeed, and go through the decision table. Ending a task
therefore costs its out-degree and a heap operation, whatever features other tasks use.
"""

from collections import deque
from collections.abc import Callable, Iterable
from enum import Enum
from heapq import heappop, heappush
from typing import TYPE_CHECKING, Final

from longpole.core.decision import Outcomes
from longpole.core.fit_queue import MOST_AMOUNT, FitQueue
from longpole.core.graph import Graph
from longpole.core.order import Order
from longpole.core.pickers import priority_of
from longpole.core.priority import INDEX_MASK, Priority
from longpole.core.resources import DURATION_SHIFT, Capacities, Pool, check_demand
from longpole.core.states import (
    ASIDE,
    CANCELLED,
    FAILED,
    PENDING,
    READY,
    RUNNING,
    SKIPPED,
    SUCCEEDED,
    SkipReason,
)
from longpole.core.traits import Kind, Rule

if TYPE_CHECKING:
    from longpole.core.growth import Addition

_ANY_DURATION: Final = MOST_AMOUNT << DURATION_SHIFT
_GROUP: Final = Kind.GROUP  # Reading a member off an enum is slow.
_STEP: Final = Kind.STEP


class Halt(Enum):
    FAILURE = "failure"  # Failure handlers and clean-ups still run.
    CANCEL = "cancel"  # Clean-ups still run.
    ABORT = "abort"  # Nothing runs.


class Machine:
    """`checks(task)` says whether a task that is to run goes `aside` first, for the driver to try its cache."""

    def __init__(
        self,
        graph: Graph,
        order: Order,
        jobs: int,
        resources: Capacities | None = None,
        *,
        fail_fast: bool = False,
        checks: Callable[[int], bool] | None = None,
    ) -> None:
        size = len(graph.names)
        self.graph = graph
        self.jobs = self.free = min(jobs, MOST_AMOUNT)
        self.states = bytearray(size)
        self.outcomes = Outcomes(graph, self.states)
        self.ended = 0
        self.halt: Halt | None = None
        self.aside: list[int] = []
        self.aside_count = 0  # Also of those that the driver has taken off the list.
        # A task that ended without the driver, with no list; or one that runs although these needs were pruned.
        self.notices: list[tuple[int, list[int] | None]] = []
        # For `fifo`: a driver with a clock sets this, so that tasks released at one instant tie.
        self.instant: int | None = None

        self._fail_fast = fail_fast
        self._checks = checks
        self._owns_graph = False
        self._dependents = graph.dependents
        self.waiting = list(graph.wait_counts)
        self._undecided: deque[int] = deque()
        self._failure_allowed = False  # Whether some task has failed and stayed live.
        self._started: set[int] = set()  # Of special tasks, which include all that have a clean-up.
        self._pool = Pool(resources or {})
        self._heap: list[int] = []  # Tasks that ask for one `cpu` and nothing else.
        self._fitting = FitQueue(self._pool.fields)  # The others.
        self._fitted_cpu: dict[int, int] = {}  # Of running tasks that came from there.
        self._special = bytearray(size)
        self._all_special = False
        if checks:
            self._make_all_special()
        self.reprioritise(priority_of(order, self))
        checked = None
        for task, rule in graph.rules.items():
            if (asked := rule.traits.resources) is not checked:  # Tasks often share theirs.
                check_demand(graph.names[task], checked := asked, self._pool.totals)
            self._mark_special(task, rule)
        self._release([task for task, count in enumerate(self.waiting) if not count])

    @property
    def finished(self) -> bool:
        return self.ended == len(self.states)

    @property
    def has_ready(self) -> bool:
        return bool(self._heap or self._fitting.size)

    def take(self) -> int:
        """Starts the best ready task that fits and returns it, or -1."""
        if self._fitting.size and (task := self._take_fitting()) >= 0:
            return task
        if self._heap and self.free > 0:
            self.free -= 1
            task = heappop(self._heap) & INDEX_MASK
            self.states[task] = RUNNING
            return task
        return -1

    def end(self, task: int, state: int = SUCCEEDED) -> None:
        """Ends a task that is running or aside, and decides all that waited only for it."""
        states, special, waiting = self.states, self._special, self.waiting
        while True:
            if state == SUCCEEDED and not special[task]:
                self.free += 1
            else:
                self._account_for(task, state)
            states[task] = state
            self.ended += 1
            for dependent in self._dependents[task]:
                waiting[dependent] = left = waiting[dependent] - 1
                if not left:
                    if special[dependent]:
                        self._undecided.append(dependent)
                    else:
                        states[dependent] = READY
                        heappush(self._heap, self._key(dependent))
            if not self._undecided or (ending := self._decide_until_one_ends()) is None:
                return
            task, state = ending

    def choose(self, task: int, branch: str) -> None:
        """Notes a decider's choice, before it ends."""
        self.outcomes.branches[task] = branch

    def set_aside(self, task: int, *, keep_named: bool = False) -> None:
        """Frees what a running task holds while it waits for a retry or a lock.

        A thread that would not stop keeps its named resources until `give_back`.
        """
        self._leave(task, keep_named)
        self._special[task] = 1
        self.states[task] = ASIDE
        self.aside_count += 1

    def give_back(self, task: int) -> None:
        self._pool.give_back(task)

    def admit(self, task: int, *, check: bool = False) -> None:
        """Queues a task that was aside. With `check`, it goes by way of the driver's cache again."""
        if self.is_halted(task):
            self.notices.append((task, None))
            self.end(task, CANCELLED)
        elif check and self._checks and self._checks(task):
            self.aside.append(task)
        else:
            self.aside_count -= 1
            self._enqueue(task)

    def stop(self, halt: Halt) -> None:
        """Starts nothing more that `is_halted`. Running tasks hold their slots until they `end`."""
        if self.halt is not Halt.ABORT:
            self._halt(halt)
            self._settle()

    def is_halted(self, task: int) -> bool:
        """Whether the run is stopping, and this task with it."""
        rule = self.graph.rules.get(task)
        if self.halt is None or rule is None or self.halt is Halt.ABORT:
            return self.halt is not None
        handles_failure = self.halt is Halt.FAILURE and any(map(self.outcomes.failed_itself, rule.handles))
        return not handles_failure and rule.undoes is None

    def evict_ready(self) -> list[int]:
        """Sets every ready task aside, for a driver that finds that none of them will ever fit."""
        tasks = self._drain()
        for task in tasks:
            self._special[task] = 1
            self.states[task] = ASIDE
        self.aside_count += len(tasks)
        return tasks

    def resize(self, jobs: int, resources: Capacities | None = None) -> None:
        self._pool.grow(resources or {})
        self.free += jobs - self.jobs
        self.jobs = jobs
        for key in self._fitting.drain():  # What is oversize has changed.
            self._enqueue(key & INDEX_MASK, key)

    def reprioritise(self, priority: Priority) -> None:
        """From now on tasks start in this order, those that are ready included."""
        self.priority, self._key, self._picker = priority, priority.key, priority if priority.picks else None
        if priority.picks:
            self._make_all_special()
        for task in self._drain():
            self._enqueue(task)

    def frozen_graph(self) -> Graph:
        """The graph as it is now, which later additions leave alone."""
        return self.graph.growable_copy() if self._owns_graph else self.graph

    def held(self, task: int) -> dict[str, float] | None:
        """The amounts that a running task is counted as using. None stands for one `cpu` alone."""
        if task not in self._fitted_cpu:
            return None
        return {name: len(got) if isinstance(got, tuple) else got for name, got in self.grants(task).items()}

    def grants(self, task: int) -> dict[str, int | tuple[str, ...]]:
        """What a running task holds: an amount, or the names of its units."""
        return {"cpu": self._fitted_cpu.get(task, 1), **self._pool.grants(task)}

    def add(
        self, addition: "Addition", adder: int | None = None, on_added: Callable[[range], None] | None = None
    ) -> None:
        """Grows the graph, or raises `GraphError` and changes nothing.

        If the addition revises `adder`, which is running or aside, that task is pending again.
        `on_added` is given the new tasks before any of them is decided.
        """
        from longpole.core.growth import grow

        for name, traits in addition.traits.items():
            check_demand(name, traits.resources, self._pool.totals)
        if not self._owns_graph:
            self.graph = self.outcomes.graph = self.graph.growable_copy()
            self._dependents, self._owns_graph = self.graph.dependents, True
        graph, states = self.graph, self.states
        order, edges = grow(graph, addition, states, adder)
        new = range(len(states), len(graph.names))
        states += bytes(len(new))
        self._special += (b"\1" if self._all_special else b"\0") * len(new)
        self.waiting += [0] * len(new)
        self.priority.add(order)
        revised = [graph.index[name] for name in addition.revised]
        for task in (*new, *revised):
            if rule := graph.rules.get(task):
                self._mark_special(task, rule)
        if adder is not None and adder in revised:
            self._leave(adder)
            states[adder] = PENDING
            self.outcomes.causes.pop(adder, None)
        for earlier, later in edges:
            if states[earlier] < SUCCEEDED:
                self.waiting[later] += 1
            elif states[earlier] != SUCCEEDED or earlier in self.outcomes.causes:
                self._special[later] = 1
        if on_added:
            on_added(new)
        self._release([task for task in (*new, *revised) if not self.waiting[task]])

    def _make_all_special(self) -> None:
        self._all_special = True
        self._special[:] = b"\1" * len(self._special)

    def _mark_special(self, task: int, rule: Rule) -> None:
        self._special[task] = 1
        if rule.undoes is not None:
            self._special[rule.undoes] = 1

    def _release(self, tasks: Iterable[int]) -> None:
        for task in tasks:
            if self._special[task]:
                self._undecided.append(task)
            else:
                self.states[task] = READY
                heappush(self._heap, self._key(task))
        self._settle()

    def _settle(self) -> None:
        if ending := self._decide_until_one_ends():
            self.end(*ending)

    def _decide_until_one_ends(self) -> tuple[int, int] | None:
        while self._undecided:
            task = self._undecided.popleft()
            if state := self._decide(task):
                self.notices.append((task, None))
                return task, state
        return None

    def _decide(self, task: int) -> int:
        """The state in which the task ends without running; or PENDING, having passed it on to run."""
        outcomes = self.outcomes
        rule = self.graph.rules.get(task)
        reason: SkipReason | None = None
        pruned: list[int] = []
        if rule and rule.undoes is not None:
            if rule.undoes not in self._started:
                outcomes.reasons[task] = SkipReason.UPSTREAM_SKIPPED
                return SKIPPED
        elif outcomes.causes or outcomes.reasons or (rule and self.graph.conditions) or self._failure_allowed:
            reason, pruned = outcomes.decide(task, rule or self.graph.rule(task))
        if (
            self.halt
            and reason is SkipReason.UPSTREAM_FAILED
            and self.states[outcomes.causes[task]] != FAILED
        ):
            return CANCELLED
        if reason:
            outcomes.reasons[task] = reason
            return SKIPPED
        kind = rule.traits.kind if rule else None
        if self.halt and self.is_halted(task) and not (kind is _GROUP and task in self.graph.hidden):
            return CANCELLED
        if pruned:
            self.notices.append((task, pruned))
        if kind is _GROUP:
            return SUCCEEDED
        if kind is _STEP or (self._checks and self._checks(task)):
            self.states[task] = ASIDE
            self.aside_count += 1
            self.aside.append(task)
        else:
            self._enqueue(task)
        return PENDING

    def _enqueue(self, task: int, key: int | None = None) -> None:
        self.states[task] = READY
        if key is None:
            key = self._key(task)
        rule = self.graph.rules.get(task)
        demand = self._pool.demand(rule.traits.resources, self.jobs) if rule and rule.traits.resources else 1
        if self._picker is not None:
            order = self.priority.order
            known = task < len(order.ticks) and task not in order.guessed
            demand += min(order.ticks[task] if known else MOST_AMOUNT, MOST_AMOUNT) << DURATION_SHIFT
        if demand == 1:
            heappush(self._heap, key)
        else:
            self._fitting.push(key, demand)

    def _take_fitting(self) -> int:
        """Starts the best of the fit queue, unless the heap has a better task."""
        free = self._pool.free + self.free if self.free > 0 else self._pool.free
        key = self._fitting.best(free + _ANY_DURATION)
        if key is None or (self._heap and self.free > 0 and self._heap[0] < key):
            return -1
        if self._picker is not None and (key := self._pick(self._picker, key, free)) is None:
            return -1
        task = key & INDEX_MASK
        demand = self._fitting.remove(key)
        self._fitted_cpu[task] = cpu = demand & MOST_AMOUNT
        self.free -= cpu
        self._pool.take(task, demand)
        self.states[task] = RUNNING
        return task

    def _pick(self, picker: Priority, top: int, free: int) -> int | None:
        keys = {top & INDEX_MASK: top}

        def best_within(ticks: int) -> int:
            key = self._fitting.best(free + (min(ticks, MOST_AMOUNT - 1) << DURATION_SHIFT))
            if key is None:
                return -1
            keys[key & INDEX_MASK] = key
            return key & INDEX_MASK

        idle = not self._fitted_cpu and not self.aside_count
        return keys.get(picker.pick(top & INDEX_MASK, best_within, self.free, idle))

    def _leave(self, task: int, keep_named: bool = False) -> None:
        """Undoes the bookkeeping of a task's present state."""
        if self.states[task] == ASIDE:
            self.aside_count -= 1
        elif self.states[task] == RUNNING:
            self._started.add(task)
            if task in self._fitted_cpu:
                self.free += self._fitted_cpu.pop(task)
                self._pool.give_back(task, keep_named=keep_named)
            else:
                self.free += 1
            if self._picker is not None:
                self._picker.stopped(task)

    def _account_for(self, task: int, state: int) -> None:
        self._leave(task)
        self.states[task] = state
        causes = self.outcomes.causes
        if state == FAILED and self.graph.traits(task).allow_failure:
            self._failure_allowed = True
        elif state == FAILED:
            causes[task] = task
            if self._fail_fast and not self.halt:
                self._halt(Halt.FAILURE)
        elif state == CANCELLED:
            causes.setdefault(task, task)
        if state >= FAILED or task in causes:
            for dependent in self._dependents[task]:
                self._special[dependent] = 1

    def _halt(self, halt: Halt) -> None:
        self.halt = halt
        self._make_all_special()
        for task in self._drain():
            self.states[task] = PENDING
            self._undecided.append(task)

    def _drain(self) -> list[int]:
        keys = sorted([*self._heap, *self._fitting.drain()])
        self._heap.clear()
        return [key & INDEX_MASK for key in keys]
