"""The scheduler: a pure state machine over task indexes.

The engine, the simulator and the public `Scheduler` all drive this one class. A driver calls `take` for tasks
to start and `end` as they finish, and empties three lists as it goes:

- `aside`: tasks handed to the driver without a slot. It must `end` or `admit` each.
- `notices`: what the machine decided by itself.
- `slots.spent`: what starting tasks took of a rate.

A task counts the predecessors that have not ended, and is decided when the count reaches zero. Most tasks
are plain: they follow live needs, take one `cpu`, and go straight on a heap. The rest are marked *special*,
from the start or when a predecessor does not simply succeed, and go through the decision table. Ending a task
therefore costs its out-degree and a heap operation, whatever features other tasks use.
"""

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from heapq import heappop, heappush
from typing import TYPE_CHECKING, Final

from longpole.core.decision import Outcomes
from longpole.core.fit_queue import MOST_AMOUNT, FitQueue
from longpole.core.graph import Graph
from longpole.core.order import Order
from longpole.core.pickers import priority_of
from longpole.core.priority import INDEX_MASK, Priority
from longpole.core.resources import (
    DURATION_SHIFT,
    Capacities,
    check_demand,
)
from longpole.core.slots import Expected, Slots
from longpole.core.states import (
    ASIDE,
    CACHED,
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
    """`checks(task)` says whether a task that is to run goes `aside` first, for the driver to try its cache.

    With `by_use`, `jobs` is the number of CPUs, and `admission` says how many tasks may share them.
    """

    def __init__(
        self,
        graph: Graph,
        order: Order,
        jobs: int,
        resources: Capacities | None = None,
        *,
        fail_fast: bool = False,
        checks: Callable[[int], bool] | None = None,
        expected: Expected | None = None,
        by_use: bool = False,
    ) -> None:
        size = len(graph.names)
        self.graph = graph
        self.slots = Slots(jobs, resources or {}, expected, by_use)
        self.by_use = by_use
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
        self._doomed: set[int] = set()  # Tasks that were under way when a service that they use failed.
        self._heap: list[int] = []  # Tasks that ask for one `cpu` and nothing else.
        self._fitting = FitQueue(self.slots.pool.fields)  # The others.
        self._special = bytearray(size)
        self._all_special = False
        if checks or expected:
            self._make_all_special()
        self.reprioritise(priority_of(order, self))
        checked = None
        for task, rule in graph.rules.items():
            if (asked := rule.traits.resources) is not checked:  # Tasks often share theirs.
                check_demand(graph.names[task], checked := asked, self.slots.pool.totals)
            self._mark_special(task, rule)
        self._release([task for task, count in enumerate(self.waiting) if not count])

    @property
    def jobs(self) -> int:
        return self.slots.jobs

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
        if self._heap and self.slots.free > 0:
            self.slots.free -= 1
            task = heappop(self._heap) & INDEX_MASK
            self.states[task] = RUNNING
            return task
        return -1

    def end(self, task: int, state: int = SUCCEEDED) -> None:
        """Ends a task that is running or aside, and decides all that waited only for it."""
        states, special, waiting = self.states, self._special, self.waiting
        while True:
            if state == SUCCEEDED and not special[task]:
                self.slots.free += 1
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

        A thread that would not stop keeps its named resources until they are given back to the pool.
        """
        self._leave(task, keep_named)
        self._special[task] = 1
        self.states[task] = ASIDE
        self.aside_count += 1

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
        """Whether this task is to stop, as most are when the run does."""
        if task in self._doomed:
            return True
        rule = self.graph.rules.get(task)
        if self.halt is None or rule is None or self.halt is Halt.ABORT:
            return self.halt is not None
        handles_failure = self.halt is Halt.FAILURE and any(map(self.outcomes.failed_itself, rule.handles))
        return not handles_failure and rule.undoes is None

    def block(self, tasks: Iterable[int]) -> None:
        """Keeps pending tasks pending, until `unblock`."""
        for task in tasks:
            self.waiting[task] += 1

    def unblock(self, tasks: Sequence[int]) -> None:
        for task in tasks:
            self.waiting[task] -= 1
        self._release([task for task in tasks if not self.waiting[task]])

    def skip_cleanup(self, task: int) -> None:
        """Sets a running task aside as if it had never started, so that its clean-up does not run."""
        self.set_aside(task, keep_named=True)
        self._started.discard(task)

    def fail_after_end(self, task: int, users: Iterable[int]) -> None:
        """A service that had succeeded has died. Of its `users`, those under way are halted."""
        states, causes = self.states, self.outcomes.causes
        self._make_all_special()
        self._account_for(task, FAILED)
        for user in users if task in causes else ():
            if states[user] in (RUNNING, ASIDE):
                self._doomed.add(user)
            if states[user] in (RUNNING, ASIDE, SUCCEEDED, CACHED):
                causes.setdefault(user, task)
        for ready in self._drain():
            if any(earlier in causes for earlier in self.graph.waits_for[ready]):
                states[ready] = PENDING
                self._undecided.append(ready)
            else:
                self._enqueue(ready)
        self._settle()

    def evict_ready(self) -> list[int]:
        """Sets every ready task aside, for a driver that finds that none of them will ever fit."""
        tasks = self._drain()
        for task in tasks:
            self._special[task] = 1
            self.states[task] = ASIDE
        self.aside_count += len(tasks)
        return tasks

    def resize(self, jobs: int, resources: Capacities | None = None) -> None:
        self.slots.resize(jobs, resources or {})
        for key in self._fitting.drain():  # What is oversize has changed.
            self._enqueue(key & INDEX_MASK, key)

    def measured(self, cpus: Mapping[int, float], *, is_crowded: bool, spare: int = 0) -> None:
        """With `by_use`: takes in what running tasks use now, and the rest of what `Admission` goes by."""
        admission = self.slots.admission
        assert admission
        for task, used in cpus.items():
            self._special[task] = 1
            admission.charge(task, used)
        admission.is_crowded, admission.spare = is_crowded, spare
        self.slots.follow_admission()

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

    def add(
        self, addition: "Addition", adder: int | None = None, on_added: Callable[[range], None] | None = None
    ) -> None:
        """Grows the graph, or raises `GraphError` and changes nothing.

        If the addition revises `adder`, which is running or aside, that task is pending again.
        `on_added` is given the new tasks before any of them is ranked or decided.
        """
        from longpole.core.growth import grow

        for name, traits in addition.traits.items():
            check_demand(name, traits.resources, self.slots.pool.totals)
        if not self._owns_graph:
            self.graph = self.outcomes.graph = self.graph.growable_copy()
            self._dependents, self._owns_graph = self.graph.dependents, True
        graph, states = self.graph, self.states
        order, edges = grow(graph, addition, states, adder)
        new = range(len(states), len(graph.names))
        states += bytes(len(new))
        self._special += (b"\1" if self._all_special else b"\0") * len(new)
        self.waiting += [0] * len(new)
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
        self.priority.add(order)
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
        demand = self.slots.demand(task, self.graph.traits(task).resources)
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
        room = self.slots.room(self._any_fits)
        key = self._fitting.best(room + _ANY_DURATION)
        if key is None or (self._heap and self.slots.free > 0 and self._heap[0] < key):
            return -1
        if self._picker is not None and (key := self._pick(self._picker, key, room)) is None:
            return -1
        task = key & INDEX_MASK
        self.slots.start(task, self.graph.traits(task).resources, self._fitting.remove(key))
        self.states[task] = RUNNING
        return task

    def _any_fits(self, room: int) -> bool:
        return (
            bool(self._heap and self.slots.free > 0) or self._fitting.best(room + _ANY_DURATION) is not None
        )

    def _pick(self, picker: Priority, top: int, free: int) -> int | None:
        keys = {top & INDEX_MASK: top}

        def best_within(ticks: int) -> int:
            key = self._fitting.best(free + (min(ticks, MOST_AMOUNT - 1) << DURATION_SHIFT))
            if key is None:
                return -1
            keys[key & INDEX_MASK] = key
            return key & INDEX_MASK

        idle = not self.slots.started and not self.aside_count
        return keys.get(picker.pick(top & INDEX_MASK, best_within, self.slots.free, idle))

    def _leave(self, task: int, keep_named: bool = False) -> None:
        """Undoes the bookkeeping of a task's present state."""
        if self.states[task] == ASIDE:
            self.aside_count -= 1
        elif self.states[task] == RUNNING:
            self._started.add(task)
            self.slots.stop(task, keep_named=keep_named)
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
