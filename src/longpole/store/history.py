"""How long tasks took, and what they used.

A ready summary is kept, so loading it takes the same time after any number of runs.
"""

from binascii import crc32
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from math import log, sqrt
from struct import Struct
from typing import Final, NamedTuple

from longpole.core.collector import PausedCollector
from longpole.planning.costs import Timing, cpu_share, median
from longpole.store.database import Statement
from longpole.store.facts import Attempted
from longpole.store.notes import Notes

RECENT: Final = 5  # So the median follows a lasting change in three runs, and ignores two outliers.
MOST_TASKS: Final = 50_000  # Beyond one run's own, those that ran longest ago are forgotten.

_IMPORTED: Final = b""  # A version that matches any task. Its first execution replaces an imported median.
# Recent executions are spread over several topics, so that a run of a few tasks rewrites few of them.
_TOPICS: Final = [f"executions {shard}" for shard in range(16)]
# Seconds, CPU seconds and peak memory. As bytes, the tasks that did not run cost little to load and save.
_USE: Final = Struct("<ffQ")
_TOO_SHORT_TO_VARY: Final = 0.001

# A task's durations, oldest first; its `_USE` records; and its name and label, if it is filed under another name.
Executions = tuple[Sequence[float], bytes, tuple[str, str] | None]
_NO_EXECUTIONS: Final[Executions] = (), b"", None


class HistoryRow(NamedTuple):
    name: str
    task: str  # The name that it last ran under.
    label: str
    median: float
    recent: Sequence[float]  # Oldest first. Empty if the median was imported.
    cpu_seconds: float | None
    peak_memory: int | None


class Overhead(NamedTuple):
    """Seconds that recent runs spent outside their tasks."""

    startup: float  # From the start of the process to the start of the run.
    per_command: float  # From the end of one command to the start of the next in its slot.


class _Shards(dict[str, dict[str, Executions]]):
    """Recent executions by topic and task. A topic is read when it is first asked for."""

    def __init__(self, notes: Notes) -> None:
        self._notes = notes

    def __missing__(self, topic: str) -> dict[str, Executions]:
        return self.setdefault(topic, self._notes.get(topic) or {})

    def saving(self) -> Iterator[Statement]:
        return map(self._notes.put, self, self.values())


class History:
    """The topic "timings" has each task's summary, and the shards have its recent executions."""

    def __init__(self, notes: Notes) -> None:
        self._notes = notes

    def timings(self) -> dict[str, Timing]:
        with PausedCollector():
            return {name: Timing(*summary) for name, summary in (self._notes.get("timings") or {}).items()}

    def durations(self) -> Mapping[str, Sequence[float]]:
        """Oldest first."""
        return {name: recent for name, (recent, _, _) in self._executions().items()}

    def rows(self) -> list[HistoryRow]:
        executions, rows = self._executions(), []
        for name, timing in sorted(self.timings().items()):
            recent, used, called = executions.get(name, _NO_EXECUTIONS)
            cpu = median([cpu_seconds for _, cpu_seconds, _ in _USE.iter_unpack(used)]) if used else None
            task, label = called or (name, "")
            rows.append(HistoryRow(name, task, label, timing.median, recent, cpu, timing.memory))
        return rows

    def adding(self, attempts: Iterable[Attempted]) -> Iterator[Statement]:
        """Learns from those that succeeded. An edited task's old durations go only now that it has a new one."""
        summaries, shards = self._notes.get("timings") or {}, _Shards(self._notes)
        count = 0
        for attempt in attempts:
            if attempt.outcome != "succeeded" or not attempt.duration:  # A service that was up takes no time.
                continue
            count += 1
            name, version = attempt.name, attempt.version
            # A plan works out by itself how tasks slow each other down, so that must not be learnt as well.
            seconds = max(attempt.duration - attempt.starved_seconds, 0.0)
            known, shard = summaries.pop(name, None), shards[_topic_of(name)]
            is_same = known and known[2] in (version, _IMPORTED)
            earlier, used, _ = shard.get(name, _NO_EXECUTIONS) if is_same else _NO_EXECUTIONS
            recent = (*earlier[1 - RECENT :], seconds)
            if attempt.cpu_seconds is not None:
                used = used[(1 - RECENT) * _USE.size :] + _USE.pack(
                    seconds, attempt.cpu_seconds, attempt.peak_memory or 0
                )
            shard[name] = recent, used, attempt.called
            summaries[name] = timing_of(recent, version, used, attempt.input_size)
        for name in list(islice(summaries, max(len(summaries) - count - MOST_TASKS, 0))):
            del summaries[name]
            shards[_topic_of(name)].pop(name, None)
        if count:
            yield self._notes.put("timings", summaries)
            yield from shards.saving()

    def importing(self, medians: Mapping[str, float]) -> Iterator[Statement]:
        """What tasks use depends on the machine, so that is kept."""
        timings, shards = self.timings(), _Shards(self._notes)
        for name, seconds in medians.items():
            timings[name] = timings.get(name, Timing(0))._replace(
                median=float(seconds), spread=0.0, version=_IMPORTED
            )
            if executions := (shard := shards[_topic_of(name)]).get(name):
                _, used, called = executions
                shard[name] = (), used, called
        yield self._notes.put("timings", timings)
        yield from shards.saving()

    def overhead(self) -> Overhead:
        recent = self._notes.get("overhead")
        return Overhead(*map(median, zip(*recent, strict=True))) if recent else Overhead(0.0, 0.0)

    def adding_overhead(self, overhead: Overhead) -> Statement:
        recent = self._notes.get("overhead") or []
        return self._notes.put("overhead", [*recent[1 - RECENT :], tuple(overhead)])

    def _executions(self) -> dict[str, Executions]:
        return {name: own for topic in _TOPICS for name, own in (self._notes.get(topic) or {}).items()}


def topics_for(durations: Mapping[str, Sequence[float]]) -> dict[str, dict[str, Executions]]:
    """The notes that hold these durations and nothing else."""
    topics: dict[str, dict[str, Executions]] = {}
    for name, recent in durations.items():
        topics.setdefault(_topic_of(name), {})[name] = recent, b"", None
    return topics


def _topic_of(name: str) -> str:
    return _TOPICS[crc32(name.encode(errors="replace")) % len(_TOPICS)]


def timing_of(
    durations: Sequence[float],
    version: bytes = _IMPORTED,
    used: bytes = b"",
    size: int | None = None,
) -> Timing:
    """Use is taken at its recent highest, since expecting too little overloads the machine."""
    middle = median(durations) if len(durations) > 1 else durations[0]
    spread = _spread(durations) if len(durations) > 1 and middle > _TOO_SHORT_TO_VARY else 0.0
    if not used:
        return Timing(middle, spread, version, None, None, size)
    samples = list(_USE.iter_unpack(used))
    seconds, cpu_seconds, _ = max(samples, key=lambda sample: sample[1] / (sample[0] or 1))
    cpu = cpu_share(cpu_seconds, seconds)
    return Timing(middle, spread, version, cpu, max([peak for _, _, peak in samples]) or None, size)


def _spread(durations: Sequence[float]) -> float:
    logs = [log(max(seconds, 1e-9)) for seconds in durations]
    mean = sum(logs) / len(logs)
    return sqrt(sum([(value - mean) ** 2 for value in logs]) / (len(logs) - 1))
