"""What every front end compiles to, and what the engine runs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Final, NamedTuple

from longpole.core.graph import Graph
from longpole.core.resources import Capacities
from longpole.model.spec import TaskSpec, Values
from longpole.secrets.variables import SecretVariables

if TYPE_CHECKING:
    from longpole.core.growth import Addition
    from longpole.model.overlaps import DeclaredPaths

# Held by an interactive command. `Program.resources` has one of it if any task asks.
TERMINAL: Final = "(terminal)"


class Request(NamedTuple):
    """What a run was asked to do, which a resumed run asks again."""

    targets: Sequence[str] = ()
    everything: bool = False
    params: Mapping[str, str] = MappingProxyType({})
    args: Sequence[str] = ()
    force: bool = False
    rerun: Sequence[str] = ()  # Tasks and families.
    variant: bytes = b""  # In Python, tells apart graphs whose targets call the same functions.
    neighbours: Sequence[bytes] = ()  # The variants of the same script's earlier runs, which are other work.

    def is_neighbour_of(self, other: "Request") -> bool:
        return self.variant in other.neighbours or other.variant in self.neighbours

    def has_targets_of(self, other: "Request") -> bool:
        same = set(self.targets) == set(other.targets) and self.everything == other.everything
        return same and self.variant == other.variant


class Settings(NamedTuple):
    """What a pipeline file says at its top level about all its tasks."""

    ignore: Sequence[str] = ()  # Patterns, from the root, of paths that no result depends on.
    ignore_env: Sequence[str] = ()
    remote: str | None = None  # As typed.


class LateItem(NamedTuple):
    """An item of an instance that is known only once another task has run, or a glob has been matched."""

    variable: str
    value: str
    source: str | None  # The task whose value lists it. None for a glob.
    table_makers: Sequence[str] = ()  # For a row of a table, the tasks that write the table.


def items_in(value: str) -> list[str]:
    """The items that a task's value lists."""
    lines = value.removeprefix("\ufeff").split("\n")
    return [line.removesuffix("\r") for line in lines if line and not line.isspace()]


class Growth:
    """Tasks that a task adds. If the addition revises that task, it is decided again instead of ending."""

    def __init__(
        self, addition: "Addition", specs: Mapping[str, TaskSpec], rows: Sequence[Mapping[str, str]] | None
    ) -> None:
        self.addition = addition
        self.specs = specs  # For added and revised tasks, groups aside.
        # The `foreach` variables, if this is a fan-out. Unless there are none, the family is then hidden.
        self.rows = rows


class Program:
    """A graph and what its tasks do. It serves one run, since growth changes it."""

    def __init__(
        self,
        graph: Graph,
        specs: list[TaskSpec | None],
        *,
        root: str,
        resources: Capacities | None = None,
        targets: Sequence[str] = (),
        secrets: SecretVariables | None = None,
    ) -> None:
        self.secrets = secrets or SecretVariables()
        self.graph = graph  # The engine replaces it as it grows.
        self.specs = specs  # By task index. Groups have none.
        self.root = root  # The absolute folder that commands run in and paths start from.
        self.resources = resources or {}
        self.targets = targets  # The tasks that were asked for.
        self.dropped: set[str] = set()  # Tasks whose values the engine has let go of.

    settings = Settings()

    # Its pipeline files. Patterns, from the root, for the other files that it was made from or would be if they
    # were there, such as tables. And those of each `glob` that it fans out over, where only names count.
    sources: Sequence[str] = ()
    other_sources: Sequence[Sequence[str]] = ()
    globs: Sequence[Sequence[str]] = ()

    # Tasks whose values outlive their last dependent. None keeps every value.
    kept: Collection[str] | None = None

    # What a program that is only studied takes for granted about fan-outs, as sentences.
    assumptions: Sequence[str] = ()

    # What its source says that is allowed but may be a slip.
    warnings: Sequence[str] = ()

    # Told each task's name and value, once that is recorded. It must not block.
    deliver: Callable[[str, object], None] | None = None

    # Whether `secret_uses` need be asked at all.
    has_secret_values = False

    # Whether `grow` need be asked at all.
    can_grow = False

    # Whether tasks may run at the same time, which makes a conflict among added tasks an error.
    parallel = True

    # What the search for conflicts has learnt, and the resources that it counts on to keep tasks apart.
    declared_paths: "DeclaredPaths | None" = None
    shared_resources: Capacities | None = None

    def secret_uses(self, task: int) -> Collection[str]:
        """The secret variables that the task's value is passed to."""
        return ()

    def learn_value(self, task: int, value: object) -> None:
        if isinstance(value, str):
            self.secrets.learn(dict.fromkeys(self.secret_uses(task), value))

    def label(self, task: int) -> str:
        """What tells a task from the rest of its family when its name does not: a call's short arguments."""
        return ""

    def label_of(self, name: str) -> str:
        task = self.graph.index.get(name)
        return "" if task is None else self.label(task)

    def history_name(self, task: int) -> str:
        """What history files the task under."""
        return str(self.graph.names[task])

    def adds_tasks(self, value: object) -> bool:
        """Whether a call's result holds tasks, and so is not its final value."""
        return False

    def grow(self, name: str, value: object, values: Values) -> Growth | None:
        """The tasks that this result adds, if any. Raising `UsageError` or `TaskError` fails the task.

        Calls never overlap.
        """
        return None

    def late_items(self, name: str) -> Sequence[LateItem]:
        """In a program to study, the items of an instance that are as they were last time."""
        return ()

    def declares(self, name: str) -> bool | None:
        """Whether its source still has a task of an earlier run, selected or not. None if it cannot tell."""
        return None

    def may_conflict(self) -> bool:
        """False if it is plain, with no search, that no two tasks touch the same files."""
        return True

    def as_last_time(self) -> "Program":
        """A program to study, in which the fan-outs to come have happened as they last did."""
        return self

    def explain(self, error: Exception) -> Exception:
        """An error from validating an addition, with its place in the source if that is known."""
        return error
