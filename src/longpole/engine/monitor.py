"""Tells the scheduler what running tasks use and whether the machine has room, for a run with no job count."""

from collections.abc import Callable, Mapping, Sequence
from time import monotonic, process_time
from typing import TYPE_CHECKING, Final, Protocol

from longpole.core.errors import CommandFailed, OutOfMemory
from longpole.core.machine import Machine
from longpole.core.units import format_size
from longpole.engine.timers import Timer, Timers
from longpole.engine.tracking import TrackedAttempt

if TYPE_CHECKING:
    from longpole.executors.meter import Meter, Probe

# It looks often while an attempt is young, since that is when its estimate is worst.
_AGE_SHARE: Final = 1 / 2
_SHORTEST_PAUSE: Final = 0.01
_RESTFUL_PAUSE: Final = 0.05  # While no task waits to start.
_LONGEST_PAUSE: Final = 0.25
_SAMPLE_WEIGHT: Final = 0.7  # Against all earlier samples.

_SHORTEST_WINDOW: Final = 0.04  # The system counts idle time in hundredths of a second.
_NEARLY_NONE: Final = 0.25  # CPUs.
_OTHERS_SHARE: Final = 0.25  # Of the CPUs. Other programs that use less are not what keeps them busy.
_SPARE_MEMORY: Final = 0.1  # Of the total.
# Threads that wait for the interpreter's lock look idle, so all count in full while it is busy this much.
_INTERPRETER_BUSY: Final = 0.5
# A task that has used this many times the CPU time that history gave it, and this many seconds, has changed.
_OUTGROWN: Final = 2
_OUTGROWN_SECONDS: Final = 0.05
_KILLED: Final = 128 + 9  # The exit code that stands for SIGKILL.


class Gauges(Protocol):
    """The machine as a whole."""

    def idle_cpus(self) -> float:
        """On average since the last call. The first answer means nothing."""

    def memory(self) -> Sequence[tuple[int, int]]:
        """The bytes that are free and that exist, under each limit that the system sets."""

    def memory_kills(self) -> int:
        """How many processes the system has killed for lack of memory."""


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
        self.is_dozing = (
            machine.by_use
        )  # The next look is far off, so `wake` must be called if a task starts.
        self._machine = machine
        self._running = running
        self._timers = timers
        self._gauges = gauges
        self._seconds = seconds
        self._timer: Timer | None = None
        self._first_seen: dict[TrackedAttempt, float] = {}
        self._meters: set[Meter] = set()
        self._window: tuple[float, float, float] | None = None  # Its start, and two CPU times then.
        self._others: float | None = None  # The CPUs that other programs keep busy.
        self._own = 1.0  # Those that this process does.
        self._is_busy = True
        if machine.by_use:
            machine.measured({}, is_crowded=True)  # Until it is known to be otherwise.

    def wake(self) -> None:
        if self._timer:
            self._timers.cancel(self._timer)
        self._look_in(_SHORTEST_PAUSE)

    def _look_in(self, pause: float) -> None:
        def when_due() -> None:
            if self._timer is timer:
                self._look()

        self._timer = timer = self._timers.add(pause, when_due)
        self.is_dozing = pause > _SHORTEST_PAUSE

    def _look(self) -> None:
        now, attempts, known = monotonic(), list(self._running.values()), self._first_seen
        self._first_seen = {attempt: known.get(attempt, now) for attempt in attempts}
        self._meters.update(attempt.probe.meter for attempt in attempts if attempt.probe)
        is_fresh = all([meter.sample() for meter in self._meters])  # noqa: C419
        if not self._window or now - self._window[0] >= _SHORTEST_WINDOW:
            self._is_busy = self._others_fill_the_cpus(now)
        uses = {}
        for attempt in attempts if is_fresh else ():
            if (wanted := self._cpus_wanted(attempt, attempt in known)) is not None:
                before = self._machine.charge_of(attempt.task)
                uses[attempt.task] = before + _SAMPLE_WEIGHT * (wanted - before)
        self._machine.measured(uses, is_crowded=self._is_busy or self._is_short_of_memory(attempts))
        age = now - max(self._first_seen.values(), default=0.0)
        shortest = _SHORTEST_PAUSE if self._machine.has_ready or self._others is None else _RESTFUL_PAUSE
        self._look_in(min(max(age * _AGE_SHARE, shortest), _LONGEST_PAUSE))

    def _cpus_wanted(self, attempt: TrackedAttempt, was_seen: bool) -> float | None:
        """Just now. None leaves the attempt counted as it is."""
        if "cpu" in self._machine.graph.traits(attempt.task).resources or attempt.duration:
            return None
        if not attempt.executor.kills:  # It runs in this process.
            return (
                None
                if not was_seen
                else 1
                if self._own > _INTERPRETER_BUSY
                else self._own / len(self._running)
            )
        probe: Probe | None = attempt.probe
        if probe is None:
            return None
        # An average over a task's whole life says more than a sample, for as long as it holds.
        if (learnt := self._machine.expected(attempt.task)[0]) is not None:
            used = probe.ran / 1e9
            if used < _OUTGROWN_SECONDS or used < _OUTGROWN * learnt * self._seconds(attempt.name):
                return None
        return probe.runnable

    def _others_fill_the_cpus(self, now: float) -> bool:
        cpus, idle = self._machine.jobs, self._gauges.idle_cpus()
        window, self._window = (
            self._window,
            (now, process_time(), sum([each.cpu_seconds() for each in self._meters])),
        )
        if window is None:
            return True
        seconds, own, tasks = (after - before for before, after in zip(window, self._window, strict=True))
        self._own = own / seconds
        others = cpus - idle - (own + tasks) / seconds
        self._others = others if self._others is None else (self._others + others) / 2
        return idle < _NEARLY_NONE and self._others > _OTHERS_SHARE * cpus

    def _is_short_of_memory(self, attempts: list[TrackedAttempt]) -> bool:
        """Whether too little would be left if one more task were as large as the largest that has no history."""
        held = {attempt.task: attempt.probe.memory for attempt in attempts if attempt.probe}
        largest = max([size for task, size in held.items() if not self._machine.expected(task)[1]], default=0)
        allowed = self._machine.memory
        limits = [(allowed - sum(held.values()), allowed), *self._gauges.memory()]
        return any(free - largest < _SPARE_MEMORY * total for free, total in limits)


class MemoryKills:
    """Tells which failures the system caused, by killing a process for lack of memory."""

    def __init__(self, gauges: Gauges) -> None:
        self._gauges = gauges
        self._count: int | None = None

    def start(self) -> None:
        """Before the first process of a task does."""
        if self._count is None:
            self._count = self._gauges.memory_kills()

    def explain(self, attempt: TrackedAttempt) -> OutOfMemory | None:
        """The system only counts its kills, so each is put down to the next failure that looks like one."""
        error, usage = attempt.execution.error, attempt.execution.usage
        if not isinstance(error, CommandFailed) or not attempt.probe or self._count is None:
            return None
        peak = usage.peak_memory if usage else attempt.probe.peak_memory
        # A compiler's driver, say, outlives the child that was killed, and exits with a code of its own.
        is_large = any(peak > _SPARE_MEMORY * total for _, total in self._gauges.memory())
        if (error.code != _KILLED and not is_large) or self._gauges.memory_kills() <= self._count:
            return None
        self._count += 1
        using = f", at {format_size(peak)}" if peak else ""
        return OutOfMemory(f"was killed for lack of memory{using}", error.code)
