"""Numbers the calls of one run that would have the same key, so that each keeps a result of its own.

Five equal calls to a model give five answers, and the next run must give each call the answer that it had.
"""

from collections.abc import Callable, Iterator
from itertools import chain, count

from longpole.store.results import Results


class EqualCalls:
    """Any thread may use it."""

    def __init__(self, results: Results) -> None:
        self._results = results
        self._holders: dict[tuple[bytes, int], int] = {}
        self._unused: dict[bytes, Iterator[int]] = {}
        self._given: dict[tuple[bytes, int], int] = {}

    def ordinal(self, task: int, name: str, key_with: Callable[[int], bytes]) -> int:
        """The number that the call had last time, if it is still the same call, and else the lowest free one."""
        key = key_with(0)
        if (key, task) not in self._given:
            latest = self._results.latest(name)
            before = (
                [latest.ordinal]
                if latest and latest.ordinal and latest.key == key_with(latest.ordinal)
                else []
            )
            choices = chain(before, self._unused.setdefault(key, count()))
            free = (each for each in choices if self._holders.setdefault((key, each), task) == task)
            self._given[key, task] = next(free)
        return self._given[key, task]
