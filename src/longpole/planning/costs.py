"""How long each task is expected to take."""

from collections.abc import Collection, Mapping, Sequence
from typing import Final, NamedTuple

from longpole.core.graph import Graph
from longpole.core.order import TICKS_PER_SECOND
from longpole.core.traits import Kind

DEFAULT_SECONDS: Final = 1.0


class Timing(NamedTuple):
    """What history knows of a task."""

    median: float  # Seconds.
    spread: float = 0.0  # The standard deviation of the logarithms of its recent durations.


class Estimates(NamedTuple):
    ticks: Sequence[int]  # By task index. Empty if nothing at all is known.
    guessed: Collection[int]  # Tasks with no history or cost of their own.
    spreads: Mapping[int, float]


class Estimator:
    """A task's history; else its declared cost; else the median of its family; else of all; else a second."""

    def __init__(self, graph: Graph, history: Mapping[str, Timing] | None = None) -> None:
        self._graph = graph
        self._history = history or {}
        self._fallbacks: tuple[dict[str, float], float] | None = None

    def estimates(self) -> Estimates:
        graph, history = self._graph, self._history
        own = graph.costs
        if not history and own.count(None) == len(own):
            return Estimates((), range(len(own)), {})
        spreads: dict[int, float] = {}
        if history or graph.rules:
            own = list(own)
            for task, name in enumerate(graph.names):
                if timing := history.get(name):
                    own[task] = timing.median
                    if timing.spread:
                        spreads[task] = timing.spread
            for task, rule in graph.rules.items():
                if rule.traits.kind is not Kind.WORK:
                    own[task] = self._work_behind(task) if rule.traits.kind is Kind.STEP else 0.0
        guessed = {task for task, seconds in enumerate(own) if seconds is None} if None in own else set()
        ticks = [0 if seconds is None else round(seconds * TICKS_PER_SECOND) for seconds in own]
        for task in guessed:
            ticks[task] = to_ticks(self.guess(graph.names[task]))
        return Estimates(ticks, guessed, spreads)

    def seconds(self, name: str, declared: float | None) -> float:
        """The estimate for one task, such as one that is added during a run."""
        if timing := self._history.get(name):
            return timing.median
        return self.guess(name) if declared is None else declared

    def guess(self, name: str) -> float:
        by_family, overall = self._medians()
        return by_family.get(self._graph.id_of(name).family, overall)

    def _work_behind(self, step: int) -> float:
        """A family that has yet to fan out weighs as much as an instance, so that what leads to it goes early."""
        graph = self._graph
        if graph.needs_are_values or step in graph.hidden:
            return 0.0
        return self._medians()[0].get(graph.id(step).family, 0.0)

    def _medians(self) -> tuple[dict[str, float], float]:
        """Of each family, and of all tasks."""
        if self._fallbacks is None:
            graph = self._graph
            known = {
                name: cost for name, cost in zip(graph.names, graph.costs, strict=True) if cost is not None
            }
            known.update((name, timing.median) for name, timing in self._history.items())
            families: dict[str, list[float]] = {}
            for member, seconds in known.items():
                families.setdefault(graph.id_of(member).family, []).append(seconds)
            overall = median(list(known.values())) if known else DEFAULT_SECONDS
            self._fallbacks = {family: median(members) for family, members in families.items()}, overall
        return self._fallbacks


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
