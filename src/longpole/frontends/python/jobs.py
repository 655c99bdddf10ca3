"""How arguments reach the function of a node, and of `run_graph`."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import count
from typing import Any, Final

from longpole.core.errors import TaskError
from longpole.frontends.python.arguments import Shape, fill
from longpole.frontends.python.nodes import Maker, Node
from longpole.frontends.python.tasks import MERGE_TRAITS
from longpole.model.spec import Binder, Command, Invocation, Placeholder, TaskSpec, Template, Values

_NO_KEYWORDS: Final[dict[str, Any]] = {}
_placeholder: Final = lru_cache(maxsize=256)(Placeholder)


class Naming:
    """What a run calls each of its nodes."""

    def __init__(self) -> None:
        self.names: dict[Node[Any], str] = {}
        self.nodes: dict[str, Node[Any]] = {}
        self.captured: set[str] = set()  # Commands whose output something uses.
        self.secret_uses: dict[str, set[str]] = {}  # See `Program.secret_uses`.


class NodeBinder(Binder):
    """Serves every node of one `Task`. An argument with no value, which only `always` lets by, is None."""

    def __init__(self, task: Maker, naming: Naming) -> None:
        settings = task.settings
        self._function = task.fn
        self._naming = naming
        self._is_merge = settings.traits is MERGE_TRAITS
        self._command = settings.command
        self.from_dotenv: dict[str, str] = {}

    def call(self, name: str, values: Values) -> Invocation:
        node = self._naming.nodes[name]
        if not node._inputs:
            return self._function, node._args, node._kwargs
        names, get = self._naming.names, values.get
        if self._is_merge:
            return self._function, [get(names[need]) for need in node._args if names[need] in values], {}
        args = []
        for argument in node._args:
            if type(argument) is Node:
                args.append(get(names[argument]))
            elif type(argument) is Shape:
                args.append(fill(argument, lambda need: get(names[need])))
            else:
                args.append(argument)
        kwargs = node._kwargs and {
            key: fill(value, lambda need: get(names[need])) for key, value in node._kwargs.items()
        }
        return self._function, args, kwargs

    def template(self, name: str) -> Template:
        node = self._naming.nodes[name]
        placeholder = partial(next, map(_placeholder, count()))  # `next` takes the node for a default.
        args = [placeholder(each) if type(each) is Node else fill(each, placeholder) for each in node._args]
        kwargs = node._kwargs and {key: fill(value, placeholder) for key, value in node._kwargs.items()}
        return self._function, args, kwargs, list(map(self._naming.names.__getitem__, node._inputs))

    def command(self, name: str, values: Values) -> Command:
        assert self._command
        as_text, args, _ = self.call(name, values)
        own = as_text(*args)
        shared = self.from_dotenv.keys() - own
        return self._command._replace(
            env=self.from_dotenv | own,
            captured=name in self._naming.captured,
            has_secret_value=name in self._naming.secret_uses,
            shared=shared,
        )


class ResultBinder(Binder):
    """The second half of a task that returned nodes: its result again, with their values in place."""

    def __init__(
        self, result: Any, inputs: Sequence[Node[Any]], naming: Naming, first_half: TaskSpec
    ) -> None:
        self._result = result
        self._naming = naming
        self._needs = [naming.names[need] for need in inputs]
        self._first_half = first_half

    def call(self, name: str, values: Values) -> Invocation:
        for need in self._needs:
            if need not in values:
                raise TaskError(f"returned '{need}', which has no value")
        result, self._result = self._result, None  # It may hold large plain values beside the nodes.
        return fill, (result, lambda need: values[self._naming.names[need]]), _NO_KEYWORDS

    def template(self, name: str) -> Template:
        return self._first_half.template(name)


class NameBinder(Binder):
    """Calls one function with the name of each task."""

    def __init__(self, work: Callable[[Any], Any]) -> None:
        self._work = work

    def call(self, name: str, values: Values) -> Invocation:
        return self._work, (name,), _NO_KEYWORDS

    def template(self, name: str) -> Template:
        return self._work, (name,), _NO_KEYWORDS, ()
