"""What defines a Python call, apart from the values of its needs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, Final

from longpole.cache.python.call_key import CallKeys, Seen
from longpole.files import effort
from longpole.files.packing import digest_of
from longpole.model.program import Program
from longpole.model.reasons import NoKey
from longpole.model.spec import Call, Files, Placeholder, TaskSpec
from longpole.secrets.values import SECRETS

_SMALL_TYPES: Final = frozenset({type(None), bool, int, float, str, Placeholder})


class Calls:
    def __init__(self, program: Program, aliases: Mapping[str, str]) -> None:
        self.identities: dict[int, bytes | NoKey] = {}
        self.arguments: dict[int, Sequence[int]] = {}  # In order, for calls that take several values.
        self._program = program
        self._keys = _keys_by_ignored(program.root)
        self._aliases = aliases
        self._functions: dict[tuple[int, frozenset[str]], tuple[Callable[..., Any], str]] = {}
        self._seen: Seen = {}
        # The calls that run for their effects, and the tasks that follow them. They may change an argument.
        self._effectful: set[int] = set()
        self._seen_after: dict[tuple[int, ...], Seen] = {}

    def prepare(self, tasks: Iterable[int]) -> None:
        """Keys calls before any task can change the variables and arguments that they share."""
        specs, graph, functions = self._program.specs, self._program.graph, self._functions
        self._seen, self._seen_after = {}, {}  # The task that added these may have changed what was seen.
        for task in tasks:
            if (spec := specs[task]) is None:
                continue
            function, args, kwargs, needs = spec.template(graph.names[task])
            if len(needs) > 1:
                self.arguments[task] = list(map(graph.index.__getitem__, needs))
            if not (spec.cacheable or spec.is_command) or self._effectful_needs(task):
                self._effectful.add(task)
            if not isinstance(call := spec.action, Call):
                continue
            if (known := functions.get((id(function), call.ignore))) is None:
                digest = self._keys(call.ignore).reach(function).digest
                known = functions[id(function), call.ignore] = function, self._aliases.get(digest, digest)
            try:
                arguments = self._arguments(call, function, args, kwargs)
                self.identities[task] = digest_of((known[1], arguments, spec.files and _declared(spec.files)))
            except NoKey as error:
                self.identities[task] = error

    def aliases(self) -> dict[str, str]:
        """For each function whose variables the run changed: its digest now, and the one that it is known by.

        A counter or a memo that tasks fill is no edit, so a run resumed in this process still knows them.
        """
        keys, known_as = _keys_by_ignored(self._program.root), dict[str, set[str]]()
        for (_, ignored), (function, digest) in self._functions.items():
            known_as.setdefault(keys(ignored).reach(function).digest, set()).add(digest)
        at_start = {digest for _, digest in self._functions.values()}
        return {now: then.pop() for now, then in known_as.items() if len(then) == 1 and now not in at_start}

    def parts(self, name: str, spec: TaskSpec) -> tuple[Mapping[str, str], Sequence[str]]:
        """The parts of a cached call's key, and the needs whose values it takes. Raises `NoKey`."""
        assert isinstance(spec.action, Call)
        function, args, kwargs, needs = spec.template(name)
        seen = self._seen
        if not _SMALL_TYPES.issuperset(map(type, (*args, *kwargs.values()))):
            effort.slow()
            if earlier := self._effectful_needs(self._program.graph.index[name]):
                seen = self._seen_after.setdefault(earlier, {})
        parts = self._keys(spec.action.ignore).parts(function, args, kwargs, seen)
        if spec.files:
            parts["the list of its files"] = digest_of(_declared(spec.files)).hex()
        return parts, needs

    def value_digest(self, value: object, label: str) -> str:
        return self._keys(frozenset()).of_value(value, label).digest

    def _arguments(
        self, call: Call, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> object:
        if not (kwargs or call.ignore) and _SMALL_TYPES.issuperset(map(type, args)):
            return SECRETS.listed.mask_data(args) if SECRETS.listed.each else args
        keys = self._keys(call.ignore)
        labelled = keys.arguments(function, args, kwargs)
        return {label: keys.of_argument(value, label, self._seen).digest for label, value in labelled}

    def _effectful_needs(self, task: int) -> tuple[int, ...]:
        # A need that stands later in the graph has not been looked at yet.
        needs = self._program.graph.waits_for[task]
        return tuple([need for need in needs if need in self._effectful or need > task])


def _keys_by_ignored(root: str) -> Callable[[frozenset[str]], CallKeys]:
    return cache(lambda ignored: CallKeys(root, ignored))


def _declared(files: Files) -> tuple[object, ...]:
    return tuple(files.inputs or ()), tuple(files.outputs), tuple(files.writes), files.isolated
