"""The range that a run's makespan is likely to fall in.

The durations of one run move together: a slow disk or a busy network slows them all. Sampling each task by
itself would average that out and give too narrow a range. So each recent run is simulated whole, and the range
is Student's prediction interval on the logarithms of those makespans.
"""

from collections.abc import Callable, Mapping, Sequence
from math import exp, log, sqrt
from typing import Final

from longpole.planning.costs import median

# By number of runs, the 90th percentile of Student's t. That leaves one run in ten outside on either side.
_T_90: Final = {2: 3.078, 3: 1.886, 4: 1.638, 5: 1.533}
# A past run counts if the tasks that were timed so often do this share of the work.
_LEAST_SHARE: Final = 0.75


def makespan_range(
    ticks: Sequence[int], recent: Mapping[int, Sequence[float]], makespan_with: Callable[[list[int]], int]
) -> tuple[int, int] | None:
    """It holds four runs in five. None unless most of the work has been timed twice.

    `recent` has tasks' latest durations, oldest first. They scale `ticks`, so a replaced cost varies as the
    task did.
    """
    factors = {
        task: [seconds / middle for seconds in reversed(durations)]
        for task, durations in recent.items()
        if ticks[task] and durations and (middle := median(durations))
    }

    def is_known(runs: int) -> bool:
        work = sum(ticks[task] for task, own in factors.items() if len(own) >= runs)
        return work > 0 and work >= _LEAST_SHARE * sum(ticks)

    if not (runs := max(filter(is_known, _T_90), default=0)):
        return None
    logs = []
    for age in range(runs):
        past = list(ticks)
        for task, own in factors.items():
            past[task] = round(ticks[task] * own[age % len(own)])
        logs.append(log(makespan_with(past) or 1))
    mean = sum(logs) / runs
    deviation = sqrt(sum((each - mean) ** 2 for each in logs) / (runs - 1))
    reach = _T_90[runs] * deviation * sqrt(1 + 1 / runs)
    return round(exp(mean - reach)), round(exp(mean + reach))
