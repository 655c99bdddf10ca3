"""Which tasks are worth making faster.

Being on the critical path proves little: a second path may be as long, or the jobs may be the limit. So each
likely task is halved, and the run simulated again.
"""

from collections.abc import Callable, Container, Sequence
from heapq import nlargest
from typing import Final

from longpole.core.order import TICKS_PER_SECOND
from longpole.planning.budget import STEPS_PER_SECOND
from longpole.planning.families import numbered_alike
from longpole.planning.figures import Saving
from longpole.planning.simulation import Scenario

MOST_CANDIDATES: Final = 12
_MOST_STEPS: Final = STEPS_PER_SECOND
_LEAST_PERCENT: Final = 1


def savings(
    scenario: Scenario,
    path: Sequence[int],
    guessed: Container[int],
    makespan: int,
    steps_each: int,
    makespan_if_halved: Callable[[list[int]], int],
) -> list[Saving]:
    """The largest first. `path` is the critical path. What a guess would save is not worth saying."""
    affordable = _MOST_STEPS // steps_each
    if not affordable:
        return []
    found = []
    candidates = [
        one for one in _candidates(scenario, path, makespan) if not all(task in guessed for task in one[1])
    ]
    for name, tasks in candidates[: min(MOST_CANDIDATES, affordable)]:
        saved = makespan - makespan_if_halved(tasks)
        if saved > 0 and 100 * saved >= _LEAST_PERCENT * makespan:
            found.append(Saving(name, len(tasks), saved / TICKS_PER_SECOND))
    return sorted(found, key=lambda saving: -saving.seconds)


def _candidates(scenario: Scenario, path: Sequence[int], makespan: int) -> list[tuple[str, list[int]]]:
    """In turn the longest on the path, the heaviest families, and the longest of all."""
    graph, ticks = scenario.graph, scenario.ticks
    working = [task for task, own in enumerate(ticks) if own and task not in graph.hidden]
    families: dict[str, list[int]] = {}
    for task in working:
        if (own := graph.id(task)).is_instance:
            families.setdefault(own.family, []).append(task)
    for task, pattern in numbered_alike(
        graph, [task for task in working if not graph.id(task).items]
    ).items():
        families.setdefault(pattern, []).append(task)

    def work(candidate: tuple[str, list[int]]) -> int:
        return sum(map(ticks.__getitem__, candidate[1]))

    kinds = (
        [(graph.names[task], [task]) for task in path],
        [(name, tasks) for name, tasks in families.items() if len(tasks) > 1],
        [(graph.names[task], [task]) for task in working],
    )
    ranked = [pair for kind in kinds for pair in enumerate(nlargest(MOST_CANDIDATES, kind, key=work))]
    ranked.sort(key=lambda pair: pair[0])
    large_enough = [one for _, one in ranked if work(one) and 100 * work(one) >= _LEAST_PERCENT * makespan]
    return list(dict(large_enough).items())
