"""What one task does and how it is run. Both front ends produce this, and nothing later asks which did."""

from collections.abc import Callable, Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Final, NamedTuple

from longpole.core.retry import NO_RETRY, RetryPolicy
from longpole.core.traits import PLAIN, Traits
from longpole.files.paths import escape, from_root, holds_root, split
from longpole.model.functions import version_of

# The value of each task that has one, by name. A command's value is a `str`.
Values = Mapping[str, Any]
# A function with its arguments and keywords.
Invocation = tuple[Callable[..., Any], Sequence[Any], Mapping[str, Any]]
# The same with a `Placeholder` for each value of another task, and then the names of those tasks.
Template = tuple[Callable[..., Any], Sequence[Any], Mapping[str, Any], Sequence[str]]

_SECONDS_TO_GET_READY: Final = 60.0


class Command(NamedTuple):
    script: str
    cwd: str = ""  # Relative to the program's root, or absolute.
    # Laid over the inherited environment: params, `foreach` variables, `env` and values. None unsets.
    env: Mapping[str, str | None] = MappingProxyType({})
    args: Sequence[str] = ()  # "$@"
    shell: str | None = None  # As the user typed it, such as "zsh" or "python3 -c". None is bash.
    captured: bool = False  # Standard output is the value, and is not shown.
    interactive: bool = False
    # The names in `env` that come from the top level of the file. The others are the task's own.
    shared: Collection[str] = ()
    has_secret_value: bool = False


class Call(NamedTuple):
    function: Callable[..., Any]
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = MappingProxyType({})
    executor: str = "thread"  # Or "async" or "process".
    ignore: frozenset[str] = frozenset()  # Variables and parameters that are no part of its key.


class Files(NamedTuple):
    """Patterns relative to the program's root, with variables filled in. `files.paths` reads them."""

    inputs: Sequence[str] | None = None  # None if they were not declared, which differs from empty.
    outputs: Sequence[str] = ()
    writes: Sequence[str] = ()
    isolated: bool = False

    @property
    def edits(self) -> Sequence[str]:
        """What the task writes in the project itself. An isolated one writes only to its copy."""
        return () if self.isolated else self.writes

    def fault(self, root: str, package: str = "") -> tuple[str, str] | None:
        """The key at fault, and the rest of a sentence about the task."""
        if self.isolated and self.writes and not self.outputs:
            return "isolated", "is isolated and has no outputs, so what it writes would be lost"
        for output in self.outputs:
            if holds_root(root, output):
                return "outputs", f"has the output '{output}', which covers the whole project folder"
            if package and split(output) in (own := split(escape(package)), (*own, "*")):
                return "outputs", f"has the output '{output}', which covers the whole folder of its package"
        return None

    def tidied(self, root: str) -> "Files":
        """With one spelling for each path."""

        def tidy(patterns: Sequence[str]) -> list[str]:
            return [
                f"!{from_root(root, text[1:])}" if text[:1] == "!" else from_root(root, text)
                for text in patterns
            ]

        return Files(self.inputs and tidy(self.inputs), tidy(self.outputs), tidy(self.writes), self.isolated)


class Placeholder(NamedTuple):
    """Stands in a template for the value of its `position`th need."""

    position: int


class Binder:
    """Completes an action with what only the run can tell, such as the values of other tasks."""

    def command(self, name: str, values: Values) -> Command:
        """A value that is not in `values` leaves its variable unset."""
        raise NotImplementedError

    def command_in(self, name: str, values: Values, copy: str) -> Command:
        """For an isolated task, whose variables must name its copy of the project where they name the root."""
        return self.command(name, values)

    def call(self, name: str, values: Values) -> Invocation:
        raise NotImplementedError

    def template(self, name: str) -> Template:
        return str, (), {}, ()  # It takes no values as arguments.


class TaskSpec:
    """It never changes. Tasks that differ only in their arguments share one, so it is given a task's name.

    With a `binder`, `action` holds only what is known beforehand: the script and shell, or the function.
    """

    def __init__(
        self,
        action: Command | Call,
        binder: Binder | None = None,
        *,
        files: Files | None = None,
        traits: Traits = PLAIN,
        retry: RetryPolicy = NO_RETRY,
        timeout: float | None = None,
        cache: bool | None = None,
        observe: bool = True,
        incremental: bool = False,
        ready: str | None = None,
        dotenv: Sequence[str] = (),
        cleanup: "str | TaskSpec | None" = None,
    ) -> None:
        if cache and isinstance(action, Command) and not (files and files.inputs):
            files = (files or Files())._replace(inputs=[])  # Two ways to say the same.
        self.action: Final = action
        self.binder: Final = binder
        self.files: Final = files
        self.traits: Final = traits  # Without its edges, which only the graph has.
        self.retry: Final = retry
        self.timeout: Final = _SECONDS_TO_GET_READY if ready is not None and timeout is None else timeout
        self.cache: Final = cache  # As the user said it. `cacheable` is what follows.
        self.observe: Final = observe
        self.incremental: Final = incremental
        self.ready: Final = ready  # The command that tells when a service is live.
        self.dotenv: Final = dotenv  # Files, from the program's root. A later one wins.
        self.cleanup: Final = cleanup
        self.is_command: Final = isinstance(action, Command)
        self.interactive: Final = isinstance(action, Command) and action.interactive
        # The name of the executor that runs it.
        self.executor: Final = (
            action.executor if isinstance(action, Call) else _command_executor(action, ready)
        )
        wants_cache = files is not None and files.inputs is not None if cache is None else cache
        self.cacheable: Final = wants_cache and cleanup is None and ready is None

    def command(self, name: str, values: Values, copy: str | None = None) -> Command:
        """`copy` is the root folder of an isolated attempt."""
        assert isinstance(self.action, Command)
        if copy and self.binder:
            return self.binder.command_in(name, values, copy)
        return self.binder.command(name, values) if self.binder else self.action

    def call(self, name: str, values: Values) -> Invocation:
        if self.binder:
            return self.binder.call(name, values)
        assert isinstance(self.action, Call)
        return self.action.function, self.action.args, self.action.kwargs

    def template(self, name: str) -> Template:
        if isinstance(self.action, Call) and not self.binder:
            return (*self.call(name, {}), ())
        return (self.binder or Binder()).template(name)

    def version(self) -> str:
        """Text that changes when the task is edited. It is cheap."""
        return self.action.script if isinstance(self.action, Command) else version_of(self.action.function)

    def cleanup_spec(self, name: str) -> "TaskSpec":
        """The clean-up of the task `name`. A command's runs in its folder, with its variables and shell."""
        assert self.cleanup is not None
        if isinstance(self.cleanup, TaskSpec):
            return self.cleanup
        binder = _CleanupBinder(self, name, self.cleanup) if self.is_command else None
        return TaskSpec(Command(self.cleanup), binder, traits=Traits(undoes=name), dotenv=self.dotenv)


def _command_executor(command: Command, ready: str | None) -> str:
    return "service" if ready is not None else "terminal" if command.interactive else "command"


class _CleanupBinder(Binder):
    def __init__(self, owner: TaskSpec, name: str, script: str) -> None:
        self._owner, self._name, self._script = owner, name, script

    def command(self, name: str, values: Values) -> Command:
        owners = self._owner.command(self._name, values)
        return owners._replace(script=self._script, args=(), captured=False, interactive=False)
