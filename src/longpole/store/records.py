"""What the store gives to those who look into it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class HistoryRow(NamedTuple):
    name: str
    median: float
    spread: float
    recent: Sequence[float]  # Oldest first. Empty if the median was imported.


class CacheSummary(NamedTuple):
    entries: int
    size: int  # In bytes, like the rest.
    cap: int
    aside_size: int  # What was moved aside, which is never evicted.
    aside_folder: str


class AttemptRecord(NamedTuple):
    start: float  # In seconds since the run started.
    end: float | None  # None if it is running, or was when the run died.
    outcome: str  # "succeeded", "failed", "cancelled" or "running".
    reason: str  # Why it ran.
    held: Mapping[str, float]  # The resources that it was counted as using.
    delay: tuple[str, float] | None  # As in `facts.Started`.
    error: str = ""  # One line.
    traceback: str = ""
    cpu_seconds: float | None = None
    peak_memory: int | None = None


class TaskRecord(NamedTuple):
    name: str
    state: str  # A `State`. In a run that died, also "pending".
    waits_for: Sequence[str]  # Predecessors of every kind, which may be hidden.
    hidden: bool  # A gate. It is kept so that edges through it stay few.
    estimate: float | None  # The seconds that the run expected, or None if it had only a guess.
    resources: Mapping[str, int]
    start: float | None  # Of the last attempt, in seconds since the run started. None if it never ran.
    end: float | None
    attempts: int
    reason: str  # Why it ran, was reused, was skipped or failed.
    branch: str | None
    tries: Sequence[AttemptRecord] = ()


class RunRecord(NamedTuple):
    id: int
    status: str  # "succeeded", "failed", "cancelled", "running", or "died".
    started: float  # Unix seconds.
    duration: float
    jobs: int
    policy: str
    resources: Mapping[str, int | Sequence[str]]
    targets: Sequence[str]
    params: Mapping[str, str]
    tasks: Sequence[TaskRecord]  # In order of declaration.
