"""What every front door compiles to, and what the engine runs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from longpole.core.graph import Graph
from longpole.core.resources import Capacities
from longpole.core.retry import NO_RETRY, RetryPolicy

if TYPE_CHECKING:
    from longpole.core.growth import Addition
    from longpole.model.conflicts import Claims

# The value of each task that has one, by name. A command's value is a `str`.
Values = Mapping[str, Any]

Call = tuple[Callable[..., Any], Sequence[Any], Mapping[str, Any]]

# Held by an interactive command. `Program.resources` has one of it if any task asks.
TERMINAL: Final = "(terminal)"


class Request(NamedTuple):
    """What a run was asked to do, which a resumed run asks again."""

    targets: Sequence[str] = ()
    everything: bool = False
    params: Mapping[str, str] = MappingProxyType({})
    args: Sequence[str] = ()


class Command(NamedTuple):
    script: str
    cwd: str = ""  # Relative to the program's root, or absolute.
    # Laid over the inherited environment: params, `foreach` variables, `env` and values. None unsets.
    env: Mapping[str, str | None] = MappingProxyType({})
    args: Sequence[str] = ()  # "$@"
    shell: str | None = None  # As the user typed it, such as "zsh" or "python3 -c". None is bash.
    captured: bool = False  # Standard output is the value, and is not shown.
    interactive: bool = False


class Files(NamedTuple):
    """Patterns relative to the program's root, with variables filled in. `spec.paths` reads them."""

    inputs: Sequence[str] | None = None  # None if they were not declared, which differs from empty.
    outputs: Sequence[str] = ()
    writes: Sequence[str] = ()
    isolated: bool = False

    @property
    def edits(self) -> Sequence[str]:
        """What the task writes in the project itself. An isolated one writes only to its copy."""
        return () if self.isolated else self.writes

    def tidied(self, root: str) -> "Files":
        """With one spelling for each path."""
        from longpole.files.paths import from_root

        def tidy(patterns: Sequence[str]) -> list[str]:
            return [
                f"!{from_root(root, text[1:])}" if text[:1] == "!" else from_root(root, text)
                for text in patterns
            ]

        return Files(self.inputs and tidy(self.inputs), tidy(self.outputs), tidy(self.writes), self.isolated)


class Placeholder(NamedTuple):
    """Stands in a template for the value of its `position`th need."""

    position: int


class Job:
    """What a task does. Many tasks may share one job, so its methods are given the task's name."""

    executor = "thread"  # Or "async" or "process", for a call; or "command".
    retry: RetryPolicy = NO_RETRY
    timeout: float | None = None
    files: Files | None = None
    cacheable = False  # It declares `inputs` or says `cache=True`, and has no clean-up.
    interactive = False

    def call(self, name: str, values: Values) -> Call:
        """The function and its arguments, values filled in. A `Kind.STEP` task has one too."""
        raise NotImplementedError

    def template(
        self, name: str
    ) -> tuple[Callable[..., Any], Sequence[Any], Mapping[str, Any], Sequence[str]]:
        """The call with a placeholder for each value, and the tasks whose values those are, in order."""
        return (*self.call(name, {}), ())

    def command(self, name: str, values: Values) -> Command:
        """The command, values filled in. A value that is not in `values` leaves its variable unset."""
        raise NotImplementedError

    def version(self) -> str:
        """Text that changes when the task is edited, so that its old durations can be dropped. It is cheap."""
        return ""


class Growth:
    """Tasks that a task adds. If the addition revises that task, it is decided again instead of ending."""

    def __init__(
        self, addition: "Addition", jobs: Mapping[str, Job], rows: Sequence[Mapping[str, str]] | None = None
    ) -> None:
        self.addition = addition
        self.jobs = jobs  # For added and revised tasks, groups aside.
        # The `foreach` variables, if this is a fan-out. Unless there are none, the family is then hidden.
        self.rows = rows


class Program:
    """A graph and its jobs. It serves one run, since growth changes it."""

    def __init__(
        self,
        graph: Graph,
        jobs: list[Job | None],
        *,
        root: str,
        resources: Capacities | None = None,
        targets: Sequence[str] = (),
    ) -> None:
        self.graph = graph  # The engine replaces it as it grows.
        self.jobs = jobs  # By task index. Groups have none.
        self.root = root  # The absolute folder that commands run in and paths start from.
        self.resources = resources or {}
        self.targets = targets  # The tasks that were asked for.
        self.dropped: set[str] = set()  # Tasks whose values the engine has let go of.

    # Tasks whose values outlive their last dependent. None keeps every value.
    kept: Collection[str] | None = None

    # What a program that is only studied takes for granted about fan-outs, as sentences.
    assumptions: Sequence[str] = ()

    # What its source says that is allowed but may be a slip.
    doubts: Sequence[str] = ()

    # Whether `grow` need be asked at all.
    can_grow = False

    # Whether tasks may run at the same time, which makes a conflict among added tasks an error.
    parallel = True

    # What the search for conflicts has learnt, and the resources that it counts on to keep tasks apart.
    claims: "Claims | None" = None
    shared_resources: Capacities | None = None

    def adds_tasks(self, value: object) -> bool:
        """Whether a call's result holds tasks, and so is not its final value."""
        return False

    def grow(self, name: str, value: object, values: Values) -> Growth | None:
        """The tasks that this result adds, if any. Raising `UsageError` or `TaskError` fails the task.

        Calls never overlap.
        """
        return None

    def may_conflict(self) -> bool:
        """False if it is plain, with no search, that no two tasks touch the same files."""
        return True

    def as_last_time(self) -> "Program":
        """A program to study, in which the fan-outs to come have happened as they last did."""
        return self

    def without_conflicts(self, growth: Growth) -> Growth:
        """Raises `GraphError` if added tasks could be at work on the same files as others."""
        if self.parallel and any(job.files for job in growth.jobs.values()):
            from longpole.model.conflicts import check_growth

            check_growth(self, growth)
        return growth

    def explain(self, error: Exception) -> Exception:
        """An error from validating an addition, with its place in the source if that is known."""
        return error
