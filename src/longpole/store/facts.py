"""What a run writes in its journal. A fact is a tuple that starts with its kind.

Tasks are indexes, and times are seconds into the run on a clock that is never set.
"""

from collections.abc import Mapping
from typing import Any, Final, NamedTuple

Fact = tuple[Any, ...]

GRAPH: Final = 0  # names, dependents, hidden tasks, {task: resources}
GREW: Final = (
    1  # added names, {task: all that it waits for}, hidden tasks, {task: resources}, {task: seconds}
)
PLANNED: Final = 2  # policy, ticks, guessed tasks
REUSED: Final = 4  # {reason: tasks}, {task: branch}, {task: the seconds that it took when it ran}
VOID: Final = 6  # name: the task started again, so its outputs are no longer those of its results.
STATES: Final = 7  # a state code for each task
ALIASES: Final = 8  # {digest of a function as the run left it: its digest in results}
ALIVE: Final = 9  # time: the run lasted at least this long.
STARTED: Final = 10
ATTEMPTED: Final = 11
ENDED: Final = 12
NAMED: Final = 13  # the fields of each `TaskId` that its name does not tell, {task: label}
HARDWARE: Final = 14  # CPUs or None, whether tasks were counted by the CPU that they use
TRACKED: Final = 15  # What an unfinished run left of the files that git tracks: see `cache.tracked_files`.


class Started(NamedTuple):
    """An attempt has begun."""

    kind: int
    task: int
    start: float
    reason: str  # Why it runs.
    held: Mapping[str, float] | None = None  # The resources that it is counted as using. None is one `cpu`.
    # What kept it from being ready besides its needs ("retry" or "another run"), and until when.
    delay: tuple[str, float] | None = None


class Attempted(NamedTuple):
    """The task's latest attempt is over."""

    kind: int
    task: int
    name: str  # What history files it under.
    version: bytes  # A digest that changes when the task is edited.
    start: float  # Later than in `Started`, if it first waited for a remote worker.
    duration: float
    outcome: str  # "succeeded", "failed" or "cancelled".
    cpu_seconds: float | None = None
    peak_memory: int | None = None
    starved_seconds: float = 0.0  # How much longer it took for having to wait for a CPU.
    error: str = ""
    traceback: str = ""
    input_size: int | None = None
    called: tuple[str, str] | None = None  # Its name and label, if history files it under another.


class Ended(NamedTuple):
    """A task has reached its last state, other than by being reused."""

    kind: int
    task: int
    name: str
    state: str
    reason: str = ""  # Why it failed or was cancelled, or a `SkipReason`.
    cause: str | None = None  # The task whose failure made it skip.
    branch: str | None = None
    result: Any = None  # What the cache needs to reuse it in a resumed run.
