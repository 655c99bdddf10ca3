"""What defines a Python call, apart from the values of its needs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Final

from longpole.cache.python.call_key import CallKeys
from longpole.files import effort
from longpole.files.packing import digest_of
from longpole.model.program import Program
from longpole.model.reasons import NoKey
from longpole.model.spec import Files, Placeholder, TaskSpec

_SMALL_TYPES: Final = frozenset({type(None), bool, int, float, str, Placeholder})


class Calls:
    def __init__(self, program: Program, aliases: Mapping[str, str]) -> None:
        self.identities: dict[int, bytes | NoKey] = {}
        self.arguments: dict[int, Sequence[int]] = {}  # In order, for calls that take several values.
        self._program = program
        self._keys = CallKeys(program.root)
        self._aliases = aliases
        self._functions: dict[int, tuple[Callable[..., Any], str]] = {}

    def prepare(self, tasks: Iterable[int]) -> None:
        """Keys calls before any task can change the variables and arguments that they share."""
        specs, names, identities = self._program.specs, self._program.graph.names, self.identities
        shared: dict[int, tuple[object, object]] = {}  # Each holds its object, so no other can take its id.
        functions, index_of = self._functions, self._program.graph.index.__getitem__

        def plain(value: Any) -> object:
            if type(value) in _SMALL_TYPES or (type(value) is list and {*map(type, value)} == {Placeholder}):
                return value
            if id(value) not in shared:
                shared[id(value)] = value, ("digest", self.value_digest(value, "an argument"))
            return shared[id(value)][1]

        for task in tasks:
            if (spec := specs[task]) is None:
                continue
            function, args, kwargs, needs = spec.template(names[task])
            if len(needs) > 1:
                self.arguments[task] = list(map(index_of, needs))
            if spec.is_command:
                continue
            if id(function) not in functions:
                digest = self._keys.reach(function).digest
                functions[id(function)] = function, self._aliases.get(digest, digest)
            try:
                identities[task] = digest_of(
                    (
                        functions[id(function)][1],
                        list(map(plain, args)),
                        [(name, plain(value)) for name, value in kwargs.items()] if kwargs else None,
                        spec.files and _declared(spec.files),
                    )
                )
            except NoKey as error:
                identities[task] = error

    def aliases(self) -> dict[str, str]:
        """For each function whose variables the run changed: its digest now, and the one that it is known by.

        A counter or a memo that tasks fill is no edit, so a run resumed in this process still knows them.
        """
        keys, known_as = CallKeys(self._program.root), dict[str, set[str]]()
        for function, digest in self._functions.values():
            known_as.setdefault(keys.reach(function).digest, set()).add(digest)
        at_start = {digest for _, digest in self._functions.values()}
        return {now: then.pop() for now, then in known_as.items() if len(then) == 1 and now not in at_start}

    def parts(self, name: str, spec: TaskSpec) -> tuple[Mapping[str, str], Sequence[str]]:
        """The parts of a cached call's key, and the needs whose values it takes. Raises `NoKey`."""
        function, args, kwargs, needs = spec.template(name)
        if not _SMALL_TYPES.issuperset(map(type, (*args, *kwargs.values()))):
            effort.slow()
        parts = self._keys.parts(function, args, kwargs)
        if spec.files:
            parts["the list of its files"] = digest_of(_declared(spec.files)).hex()
        return parts, needs

    def value_digest(self, value: object, label: str) -> str:
        return self._keys.of_value(value, label)


def _declared(files: Files) -> tuple[object, ...]:
    return tuple(files.inputs or ()), tuple(files.outputs), tuple(files.writes), files.isolated
