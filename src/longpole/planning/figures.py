"""The small records in a plan. Times are seconds. Each reads as in the JSON too: `entry["start"]`."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

_Record = TypeVar("_Record", bound=type[tuple[Any, ...]])


def _indexed_by_name(record_type: _Record) -> _Record:
    def look_up(record: Any, key: Any) -> Any:
        return record._asdict()[key] if isinstance(key, str) else tuple.__getitem__(record, key)

    record_type.__getitem__ = look_up  # type: ignore[method-assign]
    return record_type


@_indexed_by_name
class ScheduledTask(NamedTuple):
    task: str
    start: float
    end: float


@_indexed_by_name
class Amdahl(NamedTuple):
    speedup: float  # On `jobs` workers.
    ceiling: float
    jobs: int


@_indexed_by_name
class PolicyTimes(NamedTuple):
    """How one policy does."""

    makespan: float
    time_to_target: float  # When the tasks put first, or else the targets, have ended.


@_indexed_by_name
class Saving(NamedTuple):
    """How much sooner the run would end if a task, or every task of a family, took half as long."""

    task: str
    instances: int
    seconds: float


class ConflictLike(Protocol):
    @property
    def tasks(self) -> Sequence[str]: ...
    @property
    def path(self) -> str: ...
    @property
    def message(self) -> str: ...
