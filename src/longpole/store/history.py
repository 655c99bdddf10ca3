"""How long tasks took. A ready summary is kept, so loading it takes the same time after any number of runs."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from math import log, sqrt
from typing import TYPE_CHECKING, Final, NamedTuple

from longpole.planning.costs import Timing, median
from longpole.store.database import Statement
from longpole.store.notes import Notes

if TYPE_CHECKING:
    from longpole.store.records import HistoryRow

RECENT: Final = 5  # So the median follows a lasting change in three runs, and ignores two outliers.
MOST_TASKS: Final = 50_000  # Beyond one run's own, those that ran longest ago are forgotten.

_IMPORTED: Final = b""  # A version that matches any task, and that its first execution replaces.
_TOO_SHORT_TO_VARY: Final = 0.001

Execution = tuple[str, bytes, float]  # The task, a digest of its version, and seconds.


class Overhead(NamedTuple):
    """Seconds that recent runs spent outside their tasks."""

    startup: float  # From the start of the process to the start of the run.
    per_command: float  # From the end of one command to the start of the next in its slot.


class History:
    """The topic "timings" maps a task to its median, spread and version, and "durations" to its recent ones."""

    def __init__(self, notes: Notes) -> None:
        self._notes = notes

    def timings(self, version_of: Callable[[str], bytes | None] | None = None) -> dict[str, Timing]:
        summaries = self._notes.get("timings") or {}
        return {
            name: Timing(seconds, spread)
            for name, (seconds, spread, version) in summaries.items()
            if not (version_of and version) or version_of(name) in (version, None)
        }

    def rows(self) -> "list[HistoryRow]":
        from longpole.store.records import HistoryRow

        durations = self._notes.get("durations") or {}
        return [
            HistoryRow(name, seconds, spread, () if version == _IMPORTED else durations.get(name, ()))
            for name, (seconds, spread, version) in sorted((self._notes.get("timings") or {}).items())
        ]

    def adding(self, executions: Iterable[Execution]) -> Iterator[Statement]:
        summaries, durations = self._notes.get("timings") or {}, self._notes.get("durations") or {}
        count = 0
        for name, version, seconds in executions:
            count += 1
            known, recent = summaries.pop(name, None), durations.get(name)
            if known and recent and known[2] == version:
                durations[name] = recent = (*recent[1 - RECENT :], seconds)
                middle = median(recent)
                summaries[name] = middle, _spread(recent) if middle > _TOO_SHORT_TO_VARY else 0.0, version
            else:
                durations[name] = (seconds,)
                summaries[name] = seconds, 0.0, version
        for name in list(islice(summaries, max(len(summaries) - count - MOST_TASKS, 0))):
            del summaries[name]
            durations.pop(name, None)
        if count:
            yield self._notes.put("timings", summaries)
            yield self._notes.put("durations", durations)

    def importing(self, medians: Mapping[str, float]) -> Iterator[Statement]:
        """Replaces what is known of these tasks."""
        summaries = self._notes.get("timings") or {}
        summaries.update((name, (float(seconds), 0.0, _IMPORTED)) for name, seconds in medians.items())
        yield self._notes.put("timings", summaries)

    def overhead(self) -> Overhead:
        recent = self._notes.get("overhead")
        return Overhead(*map(median, zip(*recent, strict=True))) if recent else Overhead(0.0, 0.0)

    def adding_overhead(self, overhead: Overhead) -> Statement:
        recent = self._notes.get("overhead") or []
        return self._notes.put("overhead", [*recent[1 - RECENT :], tuple(overhead)])


def _spread(durations: Sequence[float]) -> float:
    logs = [log(max(seconds, 1e-9)) for seconds in durations]
    mean = sum(logs) / len(logs)
    return sqrt(sum([(value - mean) ** 2 for value in logs]) / (len(logs) - 1))
