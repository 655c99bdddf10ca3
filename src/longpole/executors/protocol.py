"""What the engine and an executor know of each other."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Final, NamedTuple, Protocol

from longpole.model.accesses import Accesses
from longpole.model.spec import TaskSpec, Values
from longpole.secrets.output import ADD_MASK
from longpole.secrets.values import SHORTEST

if TYPE_CHECKING:
    from longpole.model.manifest import Manifest

GRACE_SECONDS: Final = 5.0

Grants = Mapping[str, int | tuple[str, ...]]


class Stop(IntEnum):
    """How hard an attempt is asked to stop. A request only ever gets harder."""

    TERMINATE = 1
    INTERRUPT = 2  # Ctrl-C.
    KILL = 3


class Host(Protocol):
    """The run, as an attempt sees it. Any thread may use it."""

    values: Values
    root: str

    def grants(self, attempt: "Attempt") -> Grants:
        """`cpu`, and each other resource that the attempt holds: an amount, or the names of its units."""

    def need_values(self, attempt: "Attempt") -> dict[str, Any]:
        """The values of the task's live needs, by name."""

    def output(self, attempt: "Attempt", lines: bytes) -> None:
        """Passes on whole lines, each ending in a newline. It blocks while a reader is behind."""

    def notice(self, message: str) -> None: ...

    def interrupt(self) -> None:
        """Acts as Ctrl-C does, for a Ctrl-C that only an interactive task received."""

    def run_deadline(self, attempt: "Attempt", is_running: bool) -> None:
        """Drops the attempt's deadline, or sets it afresh, so that waiting for a remote worker does not count."""


class Remote(ABC):
    """Stands for a value that is on another machine. It pickles as that value, unless that is too large."""

    @abstractmethod
    def fetch(self) -> Any:
        """The value itself."""

    @abstractmethod
    def identity(self) -> object:
        """What to key the value by: the value itself, or a digest of it."""


class LiveService(Protocol):
    """What a service's attempt leaves in its `handle`. Any thread may use it, and no method blocks."""

    may_be_kept: bool

    def keep(self, cleanup: TaskSpec | None) -> None:
        """Has it stay up after the run, and run this clean-up itself when it does end."""

    def stop(self, how: Stop) -> None:
        """It is killed if it is still there after the grace period."""

    def on_exit(self, call: Callable[[], object] | None) -> None:
        """Has the call made, at least once, when all its processes are gone."""

    def failure(self) -> BaseException | None:
        """How it ended, if it did so without being asked to."""


class Usage(NamedTuple):
    """What an attempt's whole process tree used."""

    cpu_seconds: float
    peak_memory: int  # Bytes. It is 0 if the attempt was too small and brief to measure.
    starved_seconds: float = 0.0  # How much longer it took for having to wait for a CPU.


class Execution(NamedTuple):
    """All that came of an attempt, whether or not it succeeded."""

    value: Any = None
    error: BaseException | None = None
    usage: Usage | None = None  # None if it had no process of its own.
    accesses: Accesses | None = None  # None if it was not observed.
    left_processes: bool = False  # Something that it started lives on in the background.
    seconds: float | None = None  # How long the work itself took, if it first waited for a remote worker.


NOTHING: Final = Execution()  # It succeeded, and has no value and nothing else to report.


class Attempt:
    """One try at one task. It is never revived: a retry is a new attempt.

    Defaults that most attempts never read are on the class, so that making one stays cheap.
    """

    number = 1
    duration = 0.0  # Set as soon as the executor has returned.
    root: str | None = None  # An isolated task's private copy of the project, in place of `host.root`.
    env: Mapping[str, str | None] | None = None  # More variables for a command, which are no part of its job.
    manifest: "Manifest | None" = None  # For a task that has files or is cacheable, in a run with a store.
    executor: "Executor"  # The one that is asked to stop it.
    handle: Any = None  # That executor's own.
    probe: Any = None  # A `meter.Probe`, while it runs as a process tree on this machine.

    def __init__(self, host: Host, task: int, name: str, job: TaskSpec) -> None:
        self.host = host
        self.task = task
        self.name = name
        self.job = job
        self.stopping: Stop | None = None  # Set before `Executor.stop` is called.
        self.observed = False  # Whether the executor is to report its accesses.
        self.abandoned = False  # It would not stop, and the run has gone on without it.


class Executor(Protocol):
    # Whether `Stop.KILL` is sure to make `run` return. The engine abandons attempts that it cannot kill.
    kills: bool
    # Whether `run` is a coroutine function, for the run's event loop. If not, it gets a thread to block.
    awaits: bool

    def run(self, attempt: Attempt) -> Any:
        """Does the job and returns an `Execution`. Raising is short for one that holds only the error.

        Once stopped, it returns or raises only when all that the attempt started is gone.
        """

    def stop(self, attempt: Attempt) -> None:
        """Acts on `attempt.stopping`, without blocking. The engine follows up with KILL after the grace period.

        It may be called from any thread, before `run` has begun or after it has ended. So `run` must look at
        `attempt.stopping` once the attempt can be reached from here.
        """

    def close(self, hurried: Callable[[], bool]) -> None:
        """Stops what is left when the run ends, with no grace once `hurried()` is true."""


def show_unused_value(attempt: Attempt, value: str, *, is_secret: bool = False) -> None:
    """Passes on what a failed command printed as its value, since that often says what went wrong."""
    lines = os.fsencode(value).split(b"\n") if value else []
    if is_secret:
        lines = [ADD_MASK + line if len(line) >= SHORTEST else line for line in lines]
    if lines:
        attempt.host.output(attempt, b"\n".join(lines) + b"\n")
