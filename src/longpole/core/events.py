"""What happens during a run. `event` names the kind, and `time` is in Unix seconds.

These are no dataclasses, because importing that module would add a fifth to start-up.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, dataclass_transform

from longpole.core.states import SkipReason, State


@dataclass_transform(eq_default=False)
class _Record:
    """Takes the fields that its class and bases annotate, in order or by name."""

    _fields: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        cls._fields += tuple(name for name in cls.__annotations__ if name != "event")

    def __init__(self, *values: object, **named: object) -> None:
        self.__dict__.update(zip(self._fields, values), **named)  # noqa: B905  A keyword makes `zip` slow.


class Event(_Record):
    event: ClassVar[str]
    time = 0.0  # Set as it is sent.

    def as_dict(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in ("event", "time", *self._fields)}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in vars(self).items())})"


class TaskEvent(Event):
    task: str


Listener = Callable[[Event], object]


class RunStarted(Event):
    event = "run_started"
    tasks: int
    jobs: int


class TaskStarted(TaskEvent):
    event = "task_started"
    attempt: int
    interactive: bool = False  # The task has the terminal until it ends or retries.


class TaskOutput(TaskEvent):
    """One or more lines, as the command wrote them. Each ends in a newline."""

    event = "task_output"
    data: bytes

    @property
    def text(self) -> str:
        return self.data.decode(errors="replace")


class TaskReady(TaskEvent):
    """A service is live. It succeeds when it is stopped, or fails if it exits before that."""

    event = "task_ready"

    def __init__(self, task: str, duration: float) -> None:
        self.task = task
        self.duration = duration


class TaskRetrying(TaskEvent):
    event = "task_retrying"
    attempt: int  # The one that failed, out of `attempts`.
    attempts: int
    delay: float
    error: BaseException


class TaskSucceeded(TaskEvent):
    event = "task_succeeded"
    duration: float
    cpu_seconds: float | None = None  # Of the last attempt's whole process tree, where that is measured.


class TaskCached(TaskEvent):
    event = "task_cached"
    reason: str
    saved: float | None = None  # The seconds that it took when it ran.


class TaskFailed(TaskEvent):
    event = "task_failed"
    duration: float
    error: BaseException
    allowed: bool


class TaskSkipped(TaskEvent):
    event = "task_skipped"
    reason: SkipReason
    cause: str | None  # The root failure, for `upstream_failed`.


class TaskCancelled(TaskEvent):
    event = "task_cancelled"


class BranchChosen(TaskEvent):
    event = "branch_chosen"
    branch: str


class BranchesJoined(TaskEvent):
    """The task runs although some of its needs were pruned."""

    event = "branches_joined"
    live: Sequence[str]
    pruned: Sequence[str]


class TasksAdded(TaskEvent):
    event = "tasks_added"
    tasks: Sequence[str]
    replaced: bool  # The task was a family, which its instances now stand for.


class Notice(Event):
    """Something that the user should know, such as a wait for another run. It goes to standard error."""

    event = "notice"
    message: str


class RunFinished(Event):
    event = "run_finished"
    status: str  # "succeeded", "failed" or "cancelled".
    states: Mapping[str, State]
    duration: float
