"""What defines a command."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final

from longpole.cache.scripts import scripts_in
from longpole.core.traits import Traits
from longpole.files import paths
from longpole.files.packing import digest_of
from longpole.model.program import Command, Files

_WORD_BYTES: Final = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz"
_SPACE_OUT: Final = bytes(byte if byte in _WORD_BYTES else 32 for byte in range(256))
# The shell or Longpole sets these afresh for each command.
_NEVER_INHERITED: Final = (b"_", b"OLDPWD", b"cpu", b"memory", b"LONGPOLE_RUNS", b"LONGPOLE_TREE")


class Placeholders(Mapping[str, str]):
    """Stands for the values of needs, so that a command's definition does not depend on them."""

    def __init__(self, *, named: bool) -> None:
        self._named = named

    def __getitem__(self, name: str) -> str:
        return f"<{name}>" if self._named else "<value>"

    def __iter__(self) -> Iterator[str]:
        return iter(())

    def __len__(self) -> int:
        return 0


class Commands:
    def __init__(self, root: str) -> None:
        self._root = root
        self._environment = {**os.environb, b"PWD": os.fsencode(root)}
        for name in _NEVER_INHERITED:
            self._environment.pop(name, None)
        self._names = frozenset(self._environment)

    def digest(
        self, name: str, command: Command, files: Files | None, traits: Traits, inherits: bool
    ) -> bytes:
        return digest_of((name, self._described(command, files, traits, inherits)))

    def parts(self, command: Command, files: Files | None, traits: Traits) -> dict[str, bytes | str]:
        """The same as `digest`, by label."""
        script, shell, cwd, args, declared, branches, env, inherited = self._described(
            command, files, traits, True
        )
        labelled = {
            "the command": (script, shell),
            "its cwd": cwd,
            "the list of arguments": args,
            "the list of its files": declared,
            "the list of its branches": branches,
            **{f"variable {name}": value for name, value in env},
            **{f"inherited variable {name.decode()}": value for name, value in inherited},
        }
        return {label: digest_of(value) for label, value in labelled.items() if value or "variable" in label}

    def candidates(self, command: Command) -> Sequence[str]:
        """What the command may run, as paths from its folder."""
        named = scripts_in(command.script, lambda name: command.env.get(name, os.environ.get(name)) or "")
        if command.shell:
            named = [*named, *scripts_in(command.shell, lambda name: "")]
        return named

    def scripts(self, command: Command) -> Sequence[str]:
        """The project's files that the command runs, as paths from the root."""
        if not (named := self.candidates(command)):
            return ()
        patterns = (
            paths.from_root(self._root, paths.escape(os.path.join(command.cwd, path))) for path in named
        )
        inside = (path for path in map(paths.literal, patterns) if not path.startswith(("/", "../")))
        return [path for path in dict.fromkeys(inside) if os.path.isfile(os.path.join(self._root, path))]

    def _described(
        self, command: Command, files: Files | None, traits: Traits, inherits: bool
    ) -> tuple[Any, ...]:
        script, cwd, env, args, shell = command[:5]
        return (
            script,
            shell,
            cwd,
            tuple(args),
            files and (files[0] and tuple(files[0]), tuple(files[1]), tuple(files[2]), files[3]),
            tuple(traits.branches),
            sorted(env.items()) if env else (),
            self._inherited(command, traits) if inherits else (),
        )

    def _inherited(self, command: Command, traits: Traits) -> Sequence[tuple[bytes, bytes]]:
        """Any word that names a variable counts, which covers `$X`, `$((X + 1))` and `printenv X` alike."""
        words = command.script.encode("utf-8", "replace").translate(_SPACE_OUT).split()
        if self._names.isdisjoint(words):
            return ()
        own = {*command.env, *traits.resources}
        if "gpu" in traits.resources:
            own.add("CUDA_VISIBLE_DEVICES")
        mentioned = sorted(self._names.intersection(words))
        return [(name, self._environment[name]) for name in mentioned if name.decode() not in own] or ()
