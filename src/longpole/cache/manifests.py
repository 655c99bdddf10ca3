"""Gathers each task's `Manifest`. This is the one place that knows what goes into a key."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Final

from longpole.cache.disk import Disk
from longpole.cache.needs import NeedDigest, Needs
from longpole.cache.scripts import scripts_in
from longpole.core.states import FAILED
from longpole.core.traits import Kind, Traits
from longpole.files import effort, paths
from longpole.files.packing import digest_of
from longpole.files.tree import Listing
from longpole.model.manifest import Manifest
from longpole.model.program import Program
from longpole.model.reasons import NoKey, Reason, Why
from longpole.model.spec import Command, Files, TaskSpec, Values

if TYPE_CHECKING:
    from longpole.cache.calls import Calls

_NO_FILES: Final = Files()
_WORD_BYTES: Final = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz"
_SPACE_OUT: Final = bytes(byte if byte in _WORD_BYTES else 32 for byte in range(256))
# The shell or Longpole sets these afresh for each command.
_NEVER_INHERITED: Final = (b"_", b"OLDPWD", b"cpu", b"memory", b"LONGPOLE_RUNS", b"LONGPOLE_TREE")


class Manifests:
    def __init__(
        self, program: Program, disk: Disk, needs: Needs, values: Values, aliases: Mapping[str, str]
    ) -> None:
        self._program = program
        self._disk = disk
        self._needs = needs
        self._values = values
        self._aliases = aliases
        self._value_digests: dict[int, str] = {}
        # In Python a task is known by what it does, since its name may shift from run to run.
        self._by_name = not program.graph.needs_are_values
        self._environment = {**os.environb, b"PWD": os.fsencode(program.root)}
        for name in _NEVER_INHERITED:
            self._environment.pop(name, None)
        self._inherited = frozenset(self._environment)

    @cached_property
    def calls(self) -> "Calls":
        from longpole.cache.calls import Calls

        return Calls(self._program, self._aliases)

    def prepare(self, tasks: range) -> None:
        """Identifies calls before any task can change the variables and arguments that they share."""
        specs, graph = self._program.specs, self._program.graph
        if not self._by_name:
            self.calls.prepare(tasks)
        elif any(spec and not spec.is_command for spec in set(specs[tasks.start : tasks.stop])):
            work = (task for task in tasks if graph.traits(task).kind is Kind.WORK)
            if calls := [task for task in work if (spec := specs[task]) and not spec.is_command]:
                self.calls.prepare(calls)

    def aliases(self) -> Mapping[str, str]:
        return self.calls.aliases() if "calls" in vars(self) else {}

    def of(self, task: int, spec: TaskSpec) -> Manifest:
        """For a task whose needs have ended."""
        graph = self._program.graph
        name, files = graph.names[task], spec.files or _NO_FILES
        needs: dict[int, NeedDigest] = {}
        command, definition = None, dict[str, Any]()
        try:
            if spec.cacheable and graph.wait_counts[task]:
                needs = self._needs.digests(task)
            if spec.is_command:
                command = self._command(task, spec, needs)
                if spec.cacheable:
                    definition = self._definition(name, command, spec, graph.traits(task))
            elif spec.cacheable:
                definition = self._call_definition(name, spec, needs)
            scripts = self._scripts(command) if command else ()
            inputs = self._inputs(spec, scripts)
        except NoKey as error:
            return Manifest(task, name, files, obstacles=[Reason(Why.UNKEYABLE, str(error))])
        except OSError as error:
            return Manifest(task, name, files, command, obstacles=[Reason(Why.UNREADABLE, str(error))])
        if not spec.cacheable:
            obstacles = [why_never_cached(spec)]
            return Manifest(task, name, files, command, {}, {}, inputs, scripts, None, obstacles)
        digests: dict[str, bytes] = {}
        unknown: dict[str, Reason] = {}
        for need, digest in needs.items():
            label = f"need '{self._needs.shown(need)}'"
            if isinstance(digest, Reason):
                unknown[label] = digest
            else:  # A family and its gate go by one name.
                digests[label] = digests.get(label, b"") + digest
        key, obstacles = None if unknown else _key(definition, digests, inputs), [*unknown.values()]
        return Manifest(
            task, name, files, command, definition, digests, inputs, scripts, key, obstacles, unknown
        )

    def after(self, before: Manifest, spec: TaskSpec) -> Manifest:
        """With the inputs as an attempt has left them. Raises `OSError`."""
        scripts = self._scripts(before.command) if before.command else ()
        inputs = self._inputs(spec, scripts)
        key = before.key and _key(before.definition, before.needs, inputs)
        return before._replace(inputs=inputs, scripts=scripts, key=key)

    def identity(self, task: int, spec: TaskSpec) -> bytes:
        """What a resumed run knows the task by: its definition without the values of needs. Raises `NoKey`."""
        if not spec.is_command:
            identity = self.calls.identities.get(task, b"")
            if isinstance(identity, NoKey):
                raise NoKey(*identity.args)
            return identity
        name, traits = self._program.graph.names[task], self._program.graph.traits(task)
        command = spec.command(name, _Placeholders(named=self._by_name))
        return digest_of((self._disk.place, self._definition(name * self._by_name, command, spec, traits)))

    def follows(self, task: int) -> tuple[int, ...]:
        """The executions that the task comes after."""
        executions = self._needs.executions(self._needs.followed(task))
        if len(executions) > 1:
            executions.sort()
            if not self._by_name:
                executions += self._needs.executions(self.calls.arguments.get(task, ()))
        return tuple(executions)

    def _command(self, task: int, spec: TaskSpec, needs: dict[int, NeedDigest]) -> Command:
        return spec.command(self._program.graph.names[task], self._values)

    def _definition(self, name: str, command: Command, spec: TaskSpec, traits: Traits) -> dict[str, Any]:
        definition: dict[str, Any] = {"the command": (name, command.script, command.shell)}
        if spec.files:
            definition["the list of its files"] = spec.files
        if command.cwd:
            definition["its cwd"] = command.cwd
        if command.args:
            definition["the list of arguments"] = command.args
        if traits.branches:
            definition["the list of its branches"] = traits.branches
        if command.env:
            definition |= {f"variable {variable}": value for variable, value in sorted(command.env.items())}
        if spec.cacheable:
            # Any word that names a variable counts, which covers `$X`, `$((X + 1))` and `printenv X` alike.
            words = command.script.encode("utf-8", "replace").translate(_SPACE_OUT).split()
            for word in sorted(self._inherited.intersection(words)):
                variable = word.decode()
                is_granted = variable in traits.resources or (
                    variable == "CUDA_VISIBLE_DEVICES" and "gpu" in traits.resources
                )
                if not (is_granted or variable in command.env):
                    definition[f"inherited variable {variable}"] = self._environment[word]
        return definition

    def _call_definition(self, name: str, spec: TaskSpec, needs: dict[int, NeedDigest]) -> dict[str, Any]:
        """Also adds the value of each argument to the digest of the need that gives it."""
        parts, arguments = self.calls.parts(name, spec)
        for number, need in enumerate(map(self._program.graph.index.__getitem__, arguments)):
            if isinstance(digest := needs.get(need, b""), bytes):
                value = self._value_digest(need)
                needs[need] = digest_of((number, digest, value)) if isinstance(value, str) else value
        return dict(sorted(parts.items()))

    def _value_digest(self, need: int) -> str | Reason:
        name, result = self._program.graph.names[need], self._needs.results.get(need)
        if result and result.value_digest:
            return result.value_digest
        if need not in self._value_digests:
            if name not in self._values:
                is_pruned = self._needs.outcomes.states[need] >= FAILED
                return "" if is_pruned else Reason(Why.AWAITS, f"the value of '{name}'")
            if not isinstance(self._values[name], int | float | str | None):
                effort.slow()
            self._value_digests[need] = self.calls.value_digest(self._values[name], f"the value of '{name}'")
        return self._value_digests[need]

    def _scripts(self, command: Command) -> Sequence[str]:
        named = scripts_of(command, self._program.root)
        return named and [path for path in named if os.path.isfile(os.path.join(self._program.root, path))]

    def _inputs(self, spec: TaskSpec, scripts: Sequence[str]) -> list[Listing]:
        """Each list is matched by itself, so that its exclusions do not apply to the others."""
        files = spec.files or _NO_FILES
        lists = files.inputs, spec.cacheable and files.edits, scripts and [*map(paths.escape, scripts)]
        return [self._disk.listing(patterns, files.outputs) for patterns in lists if patterns]


def why_never_cached(spec: TaskSpec) -> Reason:
    if spec.traits.undoes is not None:
        return Reason(Why.IS_CLEANUP)
    if not spec.is_command:
        return Reason(Why.NOT_CACHED)
    return Reason(Why.HAS_CLEANUP if spec.files and spec.files.inputs is not None else Why.NO_INPUTS)


def scripts_of(command: Command, root: str) -> Sequence[str]:
    """The paths in the project that the command may run as programs. They need not exist."""
    named = scripts_in(command.script, lambda name: command.env.get(name, os.environ.get(name)) or "")
    if command.shell:
        named = [*named, *scripts_in(command.shell, lambda name: "")]
    if not named:
        return ()
    patterns = (paths.from_root(root, paths.escape(os.path.join(command.cwd, path))) for path in named)
    return [path for path in dict.fromkeys(map(paths.literal, patterns)) if not path.startswith(("/", "../"))]


def _key(definition: Mapping[str, object], needs: Mapping[str, bytes], inputs: Sequence[Listing]) -> bytes:
    return digest_of((definition, sorted(needs.values()), [listing.digest for listing in inputs]))


class _Placeholders(Mapping[str, str]):
    """Stands for the values of needs, so that a command's identity does not depend on them."""

    def __init__(self, *, named: bool) -> None:
        self._named = named

    def __getitem__(self, name: str) -> str:
        return f"<{name}>" if self._named else "<value>"

    def __iter__(self) -> Iterator[str]:
        return iter(())

    def __len__(self) -> int:
        return 0
