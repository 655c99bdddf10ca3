"""How long each task is expected to take, and how much of the machine it is expected to use."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Final, NamedTuple

from longpole.core.graph import Graph
from longpole.core.ids import Role
from longpole.core.order import TICKS_PER_SECOND
from longpole.core.traits import Kind

DEFAULT_SECONDS: Final = 1.0
_TOO_SHORT_TO_SHARE: Final = 0.005
# Size predicts time if a line explains this much of the variance, and its slope is this far from chance.
_LEAST_R_SQUARED: Final = 0.5
_LEAST_STANDARD_ERRORS: Final = 2


class Timing(NamedTuple):
    """What history knows of a task."""

    median: float  # Seconds.
    spread: float = 0.0  # The standard deviation of the logarithms of its recent durations.
    version: bytes = b""  # Of the task that was timed. Empty stands for any.
    cpu: float | None = None  # How many CPUs it keeps busy, on average.
    memory: int | None = None  # Bytes at its peak.
    size: int | None = None  # Bytes of input.


class Estimates(NamedTuple):
    """All by task index."""

    ticks: Sequence[int]  # Empty if nothing at all is known.
    guessed: Collection[int]  # Tasks with no cost, and no history since they were last edited.
    spreads: Mapping[int, float]
    cpu: Mapping[int, float] = MappingProxyType({})
    memory: Mapping[int, int] = MappingProxyType({})
    sizes: Mapping[int, int] = MappingProxyType({})  # Bytes of input, for tasks that have never been timed.


class TaskFacts:
    """What an estimate needs to know of a task that its graph does not say. These are the defaults."""

    def history_name(self, name: str) -> str:
        return name

    def has_version(self, name: str, version: bytes) -> bool:
        return True

    def input_size(self, name: str) -> int | None:
        return None


class _Family:
    """What the known members of a family suggest about a new one."""

    def __init__(self, members: Sequence[Timing]) -> None:
        self._median = median([member.median for member in members])
        self._line = _fit_line([(each.size, each.median) for each in members if each.size is not None])
        shares = [member.cpu for member in members if member.cpu is not None]
        self.cpu = median(shares) if shares else None
        self.memory = max((member.memory for member in members if member.memory), default=None)

    def seconds(self, size: int | None) -> float:
        if self._line is None or size is None:
            return self._median
        intercept, slope, least = self._line
        return max(intercept + slope * size, least)


class Estimator:
    """A task's history; else its declared cost; else a guess from its family; else from all; else a second."""

    def __init__(
        self, graph: Graph, history: Mapping[str, Timing] | None = None, facts: TaskFacts | None = None
    ) -> None:
        self.history = history or {}
        self._graph = graph
        self.facts = facts or TaskFacts()
        self._knows_sizes = facts is not None

    def estimates(self) -> Estimates:
        graph = self._graph
        if not self.history and graph.costs.count(None) == len(graph.costs):
            return Estimates((), range(len(graph.costs)), {}, sizes=self._sizes(range(len(graph.costs))))
        own, guessed, spreads, cpu, memory = list(graph.costs), set(), {}, {}, {}
        for task, name in enumerate(graph.names) if self.history else ():
            if timing := self._timing(name):
                own[task] = timing.median
                if timing.spread:
                    spreads[task] = timing.spread
                if timing.version and not self.facts.has_version(name, timing.version):
                    guessed.add(task)
            if self._has_usage and (
                like := timing or (graph.traits(task).kind is Kind.WORK and self._family(name))
            ):
                if like.cpu is not None:
                    cpu[task] = like.cpu
                if like.memory:
                    memory[task] = like.memory
        for task, rule in graph.rules.items():
            if rule.traits.kind is not Kind.WORK:
                own[task] = self._work_behind(task) if rule.traits.kind is Kind.STEP else 0.0
                guessed.discard(task)
        unknown = [task for task, seconds in enumerate(own) if seconds is None] if None in own else []
        sizes = self._sizes(unknown)
        ticks = [0 if seconds is None else round(seconds * TICKS_PER_SECOND) for seconds in own]
        for task in unknown:
            ticks[task] = to_ticks(self._guess(graph.names[task], sizes.get(task)))
        return Estimates(ticks, guessed.union(unknown), spreads, cpu, memory, sizes)

    def seconds(self, name: str, declared: float | None) -> float:
        """The estimate for one task, such as one that is added during a run."""
        if timing := self._timing(name):
            return timing.median
        return self._guess(name, self.facts.input_size(name)) if declared is None else declared

    def usage(self, name: str) -> tuple[float | None, int | None]:
        """The CPUs that one task keeps busy and its peak memory, as measured on it or else on its family."""
        like = (self._timing(name) or self._family(name)) if self._has_usage else None
        return (like.cpu, like.memory) if like else (None, None)

    def _timing(self, name: str) -> Timing | None:
        return self.history.get(self.facts.history_name(name)) if self.history else None

    def _guess(self, name: str, size: int | None) -> float:
        return family.seconds(size) if (family := self._family(name)) else self._overall

    def _sizes(self, tasks: Sequence[int]) -> dict[int, int]:
        names, size_of = self._graph.names, self.facts.input_size
        return {task: size for task in tasks if (size := size_of(names[task]))} if self._knows_sizes else {}

    def _work_behind(self, step: int) -> float:
        """A family that has yet to fan out weighs as much as an instance, so that what leads to it goes early."""
        graph = self._graph
        if graph.needs_are_values or step in graph.hidden:
            return 0.0
        return family.seconds(None) if (family := self._family(graph.names[step])) else 0.0

    def _family(self, name: str) -> _Family | None:
        own = self._graph.id_of(name)
        return self._families.get((own.family, own.role))

    @cached_property
    def _has_usage(self) -> bool:
        return any(timing.cpu is not None or timing.memory for timing in self.history.values())

    @cached_property
    def _known(self) -> dict[str, Timing]:
        costs = zip(self._graph.names, self._graph.costs, strict=True)
        return {name: Timing(cost) for name, cost in costs if cost is not None} | dict(self.history)

    @cached_property
    def _families(self) -> dict[tuple[str, Role], _Family]:
        members: dict[tuple[str, Role], list[Timing]] = {}
        for name, timing in self._known.items():
            own = self._graph.id_of(name)
            members.setdefault((own.family, own.role), []).append(timing)
        return {family: _Family(timings) for family, timings in members.items()}

    @cached_property
    def _overall(self) -> float:
        return median([timing.median for timing in self._known.values()] or [DEFAULT_SECONDS])


def _fit_line(points: Sequence[tuple[int, float]]) -> tuple[float, float, float] | None:
    """Seconds against size by least squares, as intercept, slope and a floor. None if size tells little."""
    if (count := len(points)) < 3:
        return None
    mean_size, mean_time = (sum(column) / count for column in zip(*points, strict=True))
    of_sizes = sum((size - mean_size) ** 2 for size, _ in points)
    of_times = sum((time - mean_time) ** 2 for _, time in points)
    together = sum((size - mean_size) * (time - mean_time) for size, time in points)
    r_squared = together**2 / (of_sizes * of_times) if together > 0 else 0.0
    if r_squared < _LEAST_R_SQUARED or r_squared * (count - 2) < _LEAST_STANDARD_ERRORS**2 * (1 - r_squared):
        return None
    slope = together / of_sizes
    return mean_time - slope * mean_size, slope, min(time for _, time in points) / 2


def cpu_share(cpu_seconds: float | None, seconds: float) -> float | None:
    """How many CPUs a task kept busy. None for a very short one, which mostly waits for Longpole itself."""
    return None if cpu_seconds is None or seconds < _TOO_SHORT_TO_SHARE else cpu_seconds / seconds


def median(values: Sequence[float]) -> float:
    """Importing `statistics` for this would take longer than a small run's whole planning."""
    ranked = sorted(values)
    return (ranked[(len(ranked) - 1) // 2] + ranked[len(ranked) // 2]) / 2


def to_ticks(seconds: float) -> int:
    return round(seconds * TICKS_PER_SECOND)


def ticks_or_defaults(graph: Graph, estimates: Estimates) -> Sequence[int]:
    """The estimated durations; or, if nothing is known, the default for each task that does work."""
    if estimates.ticks:
        return estimates.ticks
    ticks = [to_ticks(DEFAULT_SECONDS)] * len(graph.names)
    for task, rule in graph.rules.items():
        if rule.traits.kind is not Kind.WORK:
            ticks[task] = 0
    return ticks
