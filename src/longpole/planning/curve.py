"""The makespan for each number of jobs, and the number worth having."""

from bisect import bisect_left
from collections.abc import Callable
from typing import Final

from longpole.planning.budget import STEPS_PER_SECOND

_MOST_STEPS: Final = 3 * STEPS_PER_SECOND


class Curve:
    """Simulates a count only when it has to. Makespans are in ticks.

    The curve has plateaus and may even rise, so every count is a candidate. Only on a graph too large for
    that is the curve taken to fall steadily.
    """

    def __init__(
        self, makespan_on: Callable[[int], int], floor_on: Callable[[int], int], cap: int, steps_each: int
    ) -> None:
        self._makespan_on = makespan_on
        self._floor_on = floor_on
        self._cap = cap
        self._affordable = _MOST_STEPS // steps_each
        self._makespans: dict[int, int] = {}

    def recommended(self) -> int:
        """The smallest count within 2% of the best."""
        counts = range(1, self._cap + 1)
        best = self.on(self._cap)

        def is_close(jobs: int) -> bool:
            return 100 * self._floor_on(jobs) <= 102 * best and 100 * self.on(jobs) <= 102 * best

        if self._affordable < self._cap:
            return counts[bisect_left(counts, True, key=is_close)]
        for jobs in reversed(counts):
            if self._floor_on(jobs) < best:
                best = min(best, self.on(jobs))
        return next(filter(is_close, counts))

    def counts(self) -> list[int]:
        """Every count up to the cap; or, on a very large graph, the recommended one and some powers of two."""
        counts = list(range(1, self._cap + 1))
        if self._affordable < self._cap:
            powers = [jobs for jobs in reversed(counts) if jobs.bit_count() == 1]
            counts = sorted({*powers[: self._affordable], self.recommended(), self._cap})
        return counts

    def on(self, jobs: int) -> int:
        if jobs not in self._makespans:
            self._makespans[jobs] = self._makespan_on(jobs)
        return self._makespans[jobs]
