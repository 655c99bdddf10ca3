"""Tells the scheduler what running tasks use and whether the machine has room, for a run with no job count."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import sub
from time import monotonic, process_time
from typing import TYPE_CHECKING, Final, NamedTuple, Protocol

from longpole.core.admission import NEW_TASKS_A_CPU
from longpole.core.machine import Machine
from longpole.engine.timers import Timer, Timers
from longpole.engine.tracking import TrackedAttempt

if TYPE_CHECKING:
    from longpole.executors.meter import Meter, Probe

# It looks often while an attempt is young, since that is when its estimate is worst.
_AGE_SHARE: Final = 1 / 2
_SHORTEST_PAUSE: Final = 0.01
_RESTFUL_PAUSE: Final = 0.05  # While no task waits to start, or a closer look would not start one.
_LONGEST_PAUSE: Final = 0.25
_SAMPLE_WEIGHT: Final = 0.7  # Against all earlier samples.

_SHORTEST_WINDOW: Final = 0.04  # The system counts idle time in hundredths of a second.
_NEARLY_NONE: Final = 0.25  # CPUs.
_OTHERS_SHARE: Final = 0.25  # Of the CPUs. Other programs that use less are not what keeps them busy.
_BRIEF_SECONDS: Final = 0.06
_SPARE_MEMORY: Final = 0.1  # Of the total.
# Threads that wait for the interpreter's lock look idle, so all count in full while it is busy this much.
_INTERPRETER_BUSY: Final = 0.5
# A task that has used this many times the CPU time that history gave it, and this many seconds, has changed.
_OUTGROWN: Final = 2
_OUTGROWN_SECONDS: Final = 0.05


class Gauges(Protocol):
    """The machine as a whole."""

    def idle_cpus(self) -> float:
        """On average since the last call. The first answer means nothing."""

    def memory(self) -> Sequence[tuple[int, int]]:
        """The bytes that are free and that exist, under each limit that the system sets."""

    def memory_kills(self) -> int:
        """How many processes the system has killed for lack of memory."""


class _Totals(NamedTuple):
    """Each only grows, so the difference of two describes the time between them."""

    seconds: float
    own_cpu: float  # The CPU time of this process.
    tasks_cpu: float
    ended: float  # Tasks.


class _Load:
    """The machine as a whole, over a window of time that moves on every few hundredths of a second."""

    def __init__(self, machine: Machine, gauges: Gauges) -> None:
        self.is_known = False
        self.is_busy = True  # Other programs leave no CPU idle.
        self.is_worth_sampling = True  # A CPU is idle, and tasks last long enough to show why.
        self.own = 1.0  # The CPUs that this process keeps busy.
        self.spare = 0  # Slots to add for tasks that end before a sample can show that they wait.
        self.memory: Sequence[tuple[int, int]] = ()
        self._machine = machine
        self._gauges = gauges
        self._totals: _Totals | None = None
        self._others = 0.0  # The CPUs that other programs keep busy.

    def update(self, now: float, meters: Iterable["Meter"]) -> None:
        machine, before = self._machine, self._totals
        if before and now - before.seconds < _SHORTEST_WINDOW:
            return
        idle, cpus = self._gauges.idle_cpus(), machine.jobs
        self._totals = _Totals(
            now, process_time(), sum([each.cpu_seconds() for each in meters]), machine.ended
        )
        if before is None:
            return
        window = _Totals._make(map(sub, self._totals, before))
        self.own, self.memory = window.own_cpu / window.seconds, self._gauges.memory()
        others = cpus - idle - self.own - window.tasks_cpu / window.seconds
        self._others, self.is_known = (self._others + others) / 2 if self.is_known else others, True
        is_full = idle < _NEARLY_NONE
        self.is_busy = is_full and self._others > _OTHERS_SHARE * cpus
        are_brief = window.ended * _BRIEF_SECONDS >= window.seconds * max(machine.slots.taken, 1)
        self.is_worth_sampling = not (is_full or are_brief)
        if not are_brief or is_full or self.own > _INTERPRETER_BUSY:
            self.spare //= 2
        elif machine.has_ready and idle > 2 * _NEARLY_NONE:
            self.spare = min(self.spare + round(idle), NEW_TASKS_A_CPU * cpus)


class Monitor:
    """Every method is for the driving thread. `seconds(name)` is how long a task is expected to take."""

    def __init__(
        self,
        machine: Machine,
        running: Mapping[int, TrackedAttempt],
        timers: Timers,
        gauges: Gauges,
        seconds: Callable[[str], float],
    ) -> None:
        # Whether the next look is far off, so that `wake` must be called when a task starts.
        self.is_dozing = machine.by_use
        self._machine = machine
        self._running = running
        self._timers = timers
        self._seconds = seconds
        self._load = _Load(machine, gauges)
        self._timer: Timer | None = None
        self._first_seen: dict[TrackedAttempt, float] = {}
        self._meters: set[Meter] = set()
        if machine.by_use:
            machine.measured({}, is_crowded=True)  # Until it is known to be otherwise.

    def wake(self) -> None:
        if self._timer:
            self._timers.cancel(self._timer)
        self._look_in(0)

    def _look_in(self, pause: float) -> None:
        def when_due() -> None:
            if self._timer is timer:
                self._look()

        shortest = _SHORTEST_PAUSE if self._load.is_worth_sampling else _RESTFUL_PAUSE
        self._timer = timer = self._timers.add(max(pause, shortest), when_due)
        self.is_dozing = pause > shortest

    def _look(self) -> None:
        machine, load, now = self._machine, self._load, monotonic()
        admission = machine.slots.admission
        assert admission
        attempts, seen = list(self._running.values()), self._first_seen
        self._first_seen = {attempt: seen.get(attempt, now) for attempt in attempts}
        self._meters.update(attempt.probe.meter for attempt in attempts if attempt.probe)
        sampled = [meter for meter in self._meters if meter.sample()]
        load.update(now, self._meters)
        uses = {}
        for attempt in attempts:
            is_fresh = attempt.probe.meter in sampled if attempt.probe else attempt in seen
            if is_fresh and (wanted := self._cpus_wanted(attempt)) is not None:
                before = admission.charge_of(attempt.task)
                uses[attempt.task] = before + _SAMPLE_WEIGHT * (wanted - before)
        machine.measured(
            uses, is_crowded=load.is_busy or self._is_short_of_memory(attempts), spare=load.spare
        )
        age = now - max(self._first_seen.values(), default=0.0)
        shortest = 0 if machine.has_ready or not load.is_known else _RESTFUL_PAUSE
        self._look_in(min(max(age * _AGE_SHARE, shortest), _LONGEST_PAUSE))

    def _cpus_wanted(self, attempt: TrackedAttempt) -> float | None:
        """Just now. None leaves the attempt counted as it is."""
        if "cpu" in self._machine.graph.traits(attempt.task).resources or attempt.duration:
            return None
        if not attempt.executor.kills:  # It runs in this process.
            return 1 if self._load.own > _INTERPRETER_BUSY else self._load.own / len(self._running)
        probe: Probe | None = attempt.probe
        if probe is None:
            return None
        # An average over a task's whole life says more than a sample, for as long as it holds.
        if (learnt := self._machine.slots.expected(attempt.task)[0]) is not None:
            used = probe.ran / 1e9
            if used < _OUTGROWN_SECONDS or used < _OUTGROWN * learnt * self._seconds(attempt.name):
                return None
        return probe.runnable

    def _is_short_of_memory(self, attempts: list[TrackedAttempt]) -> bool:
        """Whether too little would be left if one more task were as large as the largest that has no history."""
        held = {attempt.task: attempt.probe.memory for attempt in attempts if attempt.probe}
        largest = max(
            [size for task, size in held.items() if not self._machine.slots.expected(task)[1]], default=0
        )
        allowed = self._machine.slots.memory
        limits = [(allowed - sum(held.values()), allowed), *self._load.memory]
        return any(free - largest < _SPARE_MEMORY * total for free, total in limits)
