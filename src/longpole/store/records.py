"""What the store gives to those who look into it."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from longpole.core.ids import TaskId


class CacheSummary(NamedTuple):
    entries: int
    size: int  # In bytes, like the rest.
    cap: int
    parts: Mapping[str, int]  # All that the state folder holds, by the name of the file or folder.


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
    starved_seconds: float = 0.0  # How much longer it took for having to wait for a CPU.


class TaskRecord(NamedTuple):
    name: str
    state: str  # A `State`. In a run that died or is still going, also "pending" and "running".
    waits_for: Sequence[str] = ()  # Predecessors of every kind, which may be hidden.
    hidden: bool = False  # A gate. It is kept so that edges through it stay few.
    estimate: float | None = None  # The seconds that the run expected, or None if it had only a guess.
    resources: Mapping[str, int] = MappingProxyType({})  # As declared.
    attempts: Sequence[AttemptRecord] = ()
    reason: str = ""  # Why it ran, or was reused, skipped or cancelled.
    error: str = ""  # Why it failed.
    cause: str | None = None  # The task whose failure made it skip.
    branch: str | None = None
    saved: float = 0.0  # For a cache hit, the seconds that it took when it ran.
    label: str = ""  # A Python call's short arguments.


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
    ids: Mapping[str, TaskId] = MappingProxyType({})  # As in `Graph`.
    cpus: int | None = None  # That the run could use, if it ran on one machine.
    by_use: bool = False  # No job count was given, so tasks were counted by the CPU that they use.
