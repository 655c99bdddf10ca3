"""Gathers each task's `Manifest`. This is the one place that knows what goes into a key."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from stat import S_ISDIR
from typing import TYPE_CHECKING, Any, Final

from longpole.cache.disk import Disk
from longpole.cache.equal_calls import EqualCalls
from longpole.cache.needs import NeedDigest, accumulated
from longpole.cache.observed.places import Places
from longpole.cache.outputs.declared import in_place
from longpole.cache.scripts import scripts_in
from longpole.core.states import FAILED
from longpole.core.traits import Kind
from longpole.files import effort, paths
from longpole.files.packing import digest_of
from longpole.files.tree import Listing
from longpole.model.manifest import Manifest
from longpole.model.program import Program
from longpole.model.reasons import NoKey, Reason, Why
from longpole.model.spec import Command, Files, TaskSpec, Values
from longpole.secrets.values import SECRETS
from longpole.secrets.variables import SecretVariables

if TYPE_CHECKING:
    from longpole.cache.calls import Calls

_NO_FILES: Final = Files()
_NO_SCRIPTS: Final[Sequence[str]] = ()


class Manifests:
    def __init__(self, program: Program, disk: Disk, values: Values, aliases: Mapping[str, str]) -> None:
        self._program = program
        self._disk = disk
        self._needs = disk.needs
        self._values = values
        self._aliases = aliases
        self._value_digests: dict[int, str] = {}
        self._referred_to: dict[int, NeedDigest] = {}
        self._equal_calls = EqualCalls(disk.results)
        # In Python a task is known by what it does, since its name may shift from run to run.
        self._by_name = not program.graph.needs_are_values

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
        # A service always runs, but its dependents are keyed on it.
        is_keyed = spec.cacheable or (spec.ready is not None and files.inputs is not None)
        needs: dict[int, NeedDigest] = {}
        definition: dict[str, Any] = {}
        command, scripts = None, _NO_SCRIPTS
        try:
            if (is_keyed or spec.ready) and graph.wait_counts[task]:
                needs = self._needs.digests(task)
            if spec.is_command:
                command = self._command(task, spec, needs)
                if command.env:
                    self._program.secrets.learn(command.env)
                scripts = scripts if spec.cacheable else self._scripts(command)
                if is_keyed or spec.ready:
                    definition = _definition(name, command, spec, self._program.secrets, self._disk.places)
                if spec.ready:
                    named = self._disk.dependencies.named_variables(command, scripts)
                    definition |= {f"inherited variable {each}": named[each] for each in sorted(named)}
            elif is_keyed:
                definition = self._call_definition(name, spec, needs)
            inputs = self._inputs(spec, scripts)
        except NoKey as error:
            return Manifest(task, name, files, obstacles=[Reason(Why.UNKEYABLE, str(error))])
        except OSError as error:
            return Manifest(task, name, files, command, obstacles=[Reason(Why.UNREADABLE, str(error))])
        digests: dict[str, bytes] = {}
        unknown: dict[str, Reason] = {}
        for need, digest in needs.items():
            label = f"need '{self._needs.shown(need)}'"
            if isinstance(digest, Reason):
                unknown[label] = digest
            else:  # A family and its gate go by one name.
                digests[label] = digests.get(label, b"") + digest
        key = _key(definition, digests, inputs, 0) if is_keyed and not unknown else None
        obstacles = [*unknown.values()] if spec.cacheable else [why_never_cached(spec)]
        manifest = Manifest(
            task, name, files, command, definition, digests, inputs, scripts, key, obstacles, unknown
        )
        if key and not command:
            ordinal = self._equal_calls.ordinal(task, name, partial(_key, definition, digests, inputs))
            return manifest._replace(key=_key(definition, digests, inputs, ordinal), ordinal=ordinal)
        return manifest

    def after(self, before: Manifest, spec: TaskSpec) -> Manifest:
        """With the inputs as an attempt has left them. Raises `OSError`."""
        scripts = self._scripts(before.command) if before.command and not spec.cacheable else ()
        inputs = self._inputs(spec, scripts)
        key = before.key and _key(before.definition, before.needs, inputs, before.ordinal)
        return before._replace(inputs=inputs, scripts=scripts, key=key)

    def identity(self, task: int, spec: TaskSpec) -> bytes:
        """What a resumed run knows the task by: its definition without the values of needs. Raises `NoKey`."""
        if not spec.is_command:
            identity = self.calls.identities.get(task, b"")
            if isinstance(identity, NoKey):
                raise NoKey(*identity.args)
            return identity
        name = self._program.graph.names[task]
        return digest_of(
            (
                self._disk.place,
                _definition(
                    name * self._by_name,
                    self.unfilled(name, spec),
                    spec,
                    self._program.secrets,
                    self._disk.places,
                ),
            )
        )

    def unfilled(self, name: str, spec: TaskSpec) -> Command:
        """The command with a placeholder for the value of each need."""
        return spec.command(name, _Placeholders(named=self._by_name))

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

    def _call_definition(self, name: str, spec: TaskSpec, needs: dict[int, NeedDigest]) -> dict[str, Any]:
        """Also adds the value of each argument to the digest of the need that gives it."""
        parts, arguments = self.calls.parts(name, spec)
        for number, need in enumerate(map(self._program.graph.index.__getitem__, arguments)):
            if isinstance(digest := needs.get(need, b""), bytes):
                value = self._value_digest(need)
                if isinstance(value, str):
                    needs[need] = digest_of((number, digest, value, self._inputs_behind(need)))
                else:
                    needs[need] = value
        return dict(sorted(parts.items()))

    def _inputs_behind(self, need: int) -> NeedDigest:
        """The inputs of a call and of those whose values it took, since a value may only refer to them."""
        graph, specs = self._program.graph, self._program.specs

        def calls_before(task: int) -> list[int]:
            earlier = (other for other, _ in graph.rule(task).needs)
            return [other for other in earlier if not ((spec := specs[other]) and spec.is_command)]

        def inputs(task: int) -> bytes:
            spec = specs[task]
            if spec and not spec.is_command and spec.files and spec.files.inputs:
                return self._disk.listing(spec.files.inputs, spec.files.outputs).digest
            return b""

        return accumulated(need, self._referred_to, calls_before, inputs)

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
        listing, outputs, patterns = self._disk.listing, files.outputs, files.inputs or ()
        if len(patterns) > 1:
            listings = [listing(group, outputs) for group in self._by_folder(patterns)]
        else:
            listings = [listing(patterns, outputs)] if patterns else []
        if scripts:
            listings.append(listing([*map(paths.escape, scripts)], outputs))
        if spec.cacheable and files.writes and files.edits:
            listings.append(listing(files.edits, outputs))
        if spec.cacheable and (edited := in_place(files)):
            listings.append(listing(edited, ()))
        return listings

    def _by_folder(self, patterns: Sequence[str]) -> Iterable[Sequence[str]]:
        """Tasks that read one folder, and each a file of its own, can then share the listing of the folder."""
        groups: dict[str | None, list[str]] = {}
        exclusions: list[str] = []
        for pattern in patterns:
            if pattern[0] == "!":
                for group in (exclusions, *groups.values()):
                    group.append(pattern)
                continue
            is_file = paths.is_bare(pattern) and not (
                (stat := self._disk.tree.stat(pattern)) and S_ISDIR(stat.mode)
            )
            folder = None if is_file else paths.folder_of(pattern)
            if folder not in groups:
                groups[folder] = exclusions.copy()
            groups[folder].append(pattern)
        return groups.values()


def why_never_cached(spec: TaskSpec) -> Reason:
    if spec.traits.undoes is not None:
        return Reason(Why.IS_CLEANUP)
    if spec.ready is not None:
        return Reason(Why.IS_SERVICE)
    if not spec.is_command or spec.cache is False:
        return Reason(Why.NOT_CACHED)
    has_asked = spec.cache or (spec.files and spec.files.inputs is not None)
    return Reason(Why.HAS_CLEANUP if has_asked else Why.NO_INPUTS)


def scripts_of(command: Command, root: str) -> Sequence[str]:
    """The paths in the project that the command may run as programs. They need not exist."""
    named = scripts_in(command.script, lambda name: command.env.get(name, os.environ.get(name)) or "")
    if command.shell:
        named = [*named, *scripts_in(command.shell, lambda name: "")]
    if not named:
        return ()
    patterns = (paths.from_root(root, paths.escape(os.path.join(command.cwd, path))) for path in named)
    return [path for path in dict.fromkeys(map(paths.literal, patterns)) if not path.startswith(("/", "../"))]


def _definition(
    name: str, command: Command, spec: TaskSpec, secrets: SecretVariables, places: Places
) -> dict[str, Any]:
    definition: dict[str, Any] = {"the command": (name, command.script, command.shell)}
    if spec.files:
        definition["the list of its files"] = spec.files
    if command.cwd:
        definition["its cwd"] = command.cwd
    if command.args:
        definition["the list of arguments"] = command.args
    if spec.traits.branches:
        definition["the list of its branches"] = spec.traits.branches
    if not spec.observe:  # So that turning it on gives a result that was observed.
        definition["the setting `observe`"] = False
    if spec.incremental:
        definition["the setting `incremental`"] = True
    if command.env and not (spec.cacheable and command.env is command.shared):
        # Params and the top-level `env` count for a cacheable task if its code names them, like inherited ones.
        own = command.env.keys() - command.shared if spec.cacheable else command.env
        keyed = (
            variable for variable in sorted(own) if not secrets.is_unkeyed(variable, command.env[variable])
        )
        for variable in keyed:
            value = command.env[variable]
            if variable == "PATH" and value and spec.cacheable and (inherited := os.environ.get("PATH")):
                value = value.replace(
                    inherited, "$PATH"
                )  # That part counts through the programs it leads to.
            definition[f"variable {variable}"] = value and places.portable_text(value)
    if SECRETS.listed.each:  # One may be part of another variable, or of an argument.
        definition = {
            label: SECRETS.listed.mask_data(data) if label != "the command" else data
            for label, data in definition.items()
        }
    return definition


def _key(
    definition: Mapping[str, object], needs: Mapping[str, bytes], inputs: Sequence[Listing], ordinal: int
) -> bytes:
    return digest_of((definition, sorted(needs.values()), [listing.digest for listing in inputs], ordinal))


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
