"""What running tasks hold, and what a ready task needs before it may start.

Needs and what is free are amounts packed as `fit_queue` has them. With a job count, a task needs one slot for
each `cpu`. By use, how many slots are free depends on what is known of the task that asks, so there is a field
for each of `admission.Limits`, and a task's need is in one of them.
"""

from collections.abc import Callable, Mapping
from typing import Final

from longpole.core.admission import MOSTLY_WAITS, Admission, Limits
from longpole.core.fit_queue import MOST_AMOUNT
from longpole.core.resources import KNOWN_SHIFT, MEMORY_SHIFT, WAITING_SHIFT, Capacities, Pool

NEGLIGIBLE_MEMORY: Final = 1 / 1000  # Of the total. Reserving less would only slow the scheduler.

_ALONE: Final = MOST_AMOUNT << KNOWN_SHIFT  # This many slots are free only while none is held.
_UNKNOWN: Final = (None, None)

# The CPUs that a task keeps busy and its peak memory in bytes, each if history knows it.
Expected = Callable[[int], tuple[float | None, int | None]]
Asked = Mapping[str, int]


class Slots:
    """A task whose demand is 1 need not be passed to `start`: taking one from `free` is all that it would do."""

    def __init__(self, jobs: int, resources: Capacities, expected: Expected | None, by_use: bool) -> None:
        self.jobs = self.free = jobs = min(jobs, MOST_AMOUNT - 1)  # `free` is for tasks of unknown use.
        self.pool = Pool(resources)
        self.expected: Expected = expected or (lambda _: _UNKNOWN)
        self.admission = Admission(jobs) if by_use else None
        # What starting tasks took of a rate. The driver must refill the pool with each, one period later.
        self.spent: list[tuple[str, int]] = []
        self.started: dict[int, tuple[int, Asked]] = {}  # With the slots that each holds.
        self._limits = self.admission.limits() if self.admission else Limits(jobs, jobs, jobs)
        self._alone: set[int] = set()
        self._last_demand: tuple[Asked | None, int] = None, 0

    @property
    def taken(self) -> int:
        return self._limits.new - self.free

    @property
    def memory(self) -> int:
        return self.pool.totals["memory"]

    def demand(self, task: int, asked: Asked) -> int:
        if (expected := self.expected(task)) != _UNKNOWN or task in self._alone:
            return self._pack(asked, *expected, is_alone=task in self._alone)
        if not asked:
            return 1
        if asked is not self._last_demand[0]:  # Tasks that share their resources come in runs.
            self._last_demand = asked, self._pack(asked, None, None, is_alone=False)
        return self._last_demand[1]

    def room(self, any_fits: Callable[[int], bool]) -> int:
        """What is free. `any_fits(room)` says whether some ready task would fit in that much."""
        room = self.pool.free() + max(self.free, 0)
        if not self.admission:
            return room
        taken = self.taken
        room += max(self._limits.known - taken, 0) << KNOWN_SHIFT if taken else _ALONE
        to_wait = max(self._limits.waiting - taken, 0)
        # The last slots go to tasks that compute, or a stream of those that wait would leave the CPUs idle.
        is_scarce = 0 < to_wait <= self.jobs < self._limits.waiting
        return room if is_scarce and any_fits(room) else room + (to_wait << WAITING_SHIFT)

    def start(self, task: int, asked: Asked, demand: int) -> None:
        slots = demand & MOST_AMOUNT
        if self.admission and (known := (demand >> KNOWN_SHIFT | demand >> WAITING_SHIFT) & MOST_AMOUNT):
            slots = min(known, self.jobs)
            cpus = None if "cpu" in asked else self.expected(task)[0]
            self.admission.start(task, slots, cpus, alone=known == MOST_AMOUNT)
            self.follow_admission()
        self.started[task] = slots, asked
        self.free -= slots
        self.pool.take(task, demand)
        if self.pool.rates:
            self.spent += [(name, asked[name]) for name in self.pool.rates if asked.get(name)]

    def stop(self, task: int, *, keep_named: bool) -> None:
        if task in self.started:
            self.free += self.started.pop(task)[0]
            self.pool.give_back(task, keep_named=keep_named)
        else:
            self.free += 1
        if self.admission and self.admission.stop(task):
            self.follow_admission()

    def follow_admission(self) -> None:
        assert self.admission
        self._set_limits(self.admission.limits())

    def resize(self, jobs: int, resources: Capacities) -> None:
        self.pool.grow(resources)
        self.jobs, self._last_demand = jobs, (None, 0)
        self._set_limits(Limits(jobs, jobs, jobs))

    def run_alone(self, task: int) -> bool:
        """Has the task's later attempts run with nothing beside them. Says whether that is a change."""
        is_new = task not in self._alone
        self._alone.add(task)
        return is_new

    def held(self, task: int) -> dict[str, float] | None:
        """The amounts that a running task is counted as using. None stands for one `cpu` alone."""
        if (started := self.started.get(task)) is None:
            return None
        pooled = self.pool.grants(task)
        amounts = {name: len(got) if isinstance(got, tuple) else got for name, got in pooled.items()}
        return {
            "cpu": self.admission.charge_of(task) if self.admission and started[0] else started[0],
            **amounts,
        }

    def grants(self, task: int) -> dict[str, int | tuple[str, ...]]:
        """What a running task was given of what it asked for: an amount, or the names of its units."""
        if (started := self.started.get(task)) is None:
            return {"cpu": 1}
        slots, asked = started
        wanted = self.jobs if asked.get("memory", 0) > self.memory else asked.get("cpu", 1)
        grants = {"cpu": min(wanted, slots), **self.pool.grants(task)}
        grants.pop("memory", None)  # What is reserved may differ.
        return grants | {name: asked[name] for name in ("memory", *self.pool.rates) if asked.get(name)}

    def _pack(self, asked: Asked, cpus: float | None, peak: int | None, *, is_alone: bool) -> int:
        """A task that is too large for the machine takes all of it, and so runs alone."""
        slots, total = asked.get("cpu", 1), self.memory
        memory = asked.get("memory", peak if peak and peak > total * NEGLIGIBLE_MEMORY else 0)
        if slots > self.jobs or memory > total or is_alone:
            slots, memory = _ALONE if self.admission else max(self.jobs, 1), total
        elif self.admission and "cpu" in asked:
            slots <<= KNOWN_SHIFT
        elif self.admission and cpus is not None:
            # One slot, however many CPUs it uses. If it waited for them all, smaller tasks would keep passing it.
            slots <<= WAITING_SHIFT if cpus < MOSTLY_WAITS else KNOWN_SHIFT
        return slots + (memory << MEMORY_SHIFT) + (self.pool.pack(asked) if asked else 0)

    def _set_limits(self, limits: Limits) -> None:
        self.free += limits.new - self._limits.new
        self._limits = limits
