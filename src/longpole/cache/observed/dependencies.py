"""Records what a result depends on beyond its declared key, and tells what of that has changed since."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Final, NamedTuple

from longpole.cache.observed import folders
from longpole.cache.observed.folders import View
from longpole.cache.observed.present import ABSENT, UNSTABLE, Present
from longpole.cache.observed.variables import Environment
from longpole.files.tree import Tree
from longpole.model.accesses import Accesses
from longpole.model.manifest import Manifest
from longpole.model.program import Program
from longpole.model.spec import Command
from longpole.secrets.values import SECRETS
from longpole.store.state import Store

if TYPE_CHECKING:
    from longpole.cache.observed.wider import Guess

Observed = Mapping[str, bytes]

_FILES: Final = ("file:", "code:", "created:")
_BY_TASK: Final = ("list:", "strangers:", "created:")  # Tasks that share these may not agree on them.
_CODE: Final = ("code:", "names:")


class Change(NamedTuple):
    subject: str  # Such as "file 'a.h'".
    how: str  # Such as "is gone".
    path: str | None = None  # From the root, or absolute.


class Dependencies:
    """One serves a run, on any thread. What it finds on the disk holds until the tree forgets."""

    def __init__(self, program: Program, tree: Tree, store: Store) -> None:
        self._present = Present(program, tree, store)
        self._tree = tree
        self._declares = program.declares

    def of(
        self, accesses: Accesses, manifest: Manifest, started: int, copy: str | None = None
    ) -> dict[str, bytes]:
        """For an attempt that began at `started`, in nanoseconds, in the folder `copy` if it was isolated.

        A file that changed while the attempt ran is given a digest that nothing will match.
        """
        from longpole.cache.observed.selection import Selection

        return Selection(self._present, manifest, accesses, started, copy).dependencies()

    def wider(self, manifest: Manifest, started: int) -> dict[str, bytes]:
        """For a task that was not observed."""
        from longpole.cache.observed.selection import Selection

        if manifest.command is None:
            return self.of(Accesses(), manifest, started)
        guess = self._guess(manifest.command)
        accesses = guess.accesses(manifest.files.outputs, started)
        return Selection(self._present, manifest, accesses, started).dependencies(guess.programs)

    def globbed(self, command: Command) -> set[str]:
        """The files that a command is likely to find by a glob, going by its text and that of its scripts."""
        guess = self._guess(command)
        guess.accesses((), 0)
        return guess.globbed

    def changes(self, id: bytes, load: Callable[[], Observed], manifest: Manifest) -> Sequence[Change]:
        """What differs now. Many tasks share a set, so it goes by an `id`, and is loaded only if need be."""
        present, command, once = self._present, manifest.command, self._tree.once
        setting = present.setting(command)
        more = once((id, setting), self._check_setting, id, load, manifest)
        changes = more.changes
        if more.new_variables and command:
            named = setting[0].names.named_by_text(f"{command.script} {command.shell or ''}")
            changes = [*changes, *(_newly_set(name) for name in more.new_variables.intersection(named))]
        if more.by_task:
            changes = [*changes, *self._check_for_task(more.by_task, manifest)]
        if not changes:
            return ()
        is_excluded = present.exclusions(manifest)  # The pipeline may have come to ignore it since.
        return [change for change in changes if not (change.path and is_excluded(change.path))]

    def files(self, observed: Observed) -> dict[str, bool]:
        """Each path, from the root or absolute, and whether anything was there."""
        local = self._present.from_portable
        return {
            local(name.partition(":")[2]): digest != ABSENT
            for name, digest in observed.items()
            if name.startswith(_FILES)
        }

    def folders(self, observed: Observed) -> list[str]:
        """Those that were listed, other than by Python for its imports."""
        listings = (name[5:].split("\0") for name in observed if name.startswith("list:"))
        return [self._present.from_portable(parts[0]) for parts in listings if len(parts) < 3]

    def described(self, observed: Observed) -> Iterator[tuple[str, str]]:
        """What each dependency is and what it names, for a person to read."""
        for name, digest in observed.items():
            kind, _, subject = name.partition("\0")[0].partition(":")
            if kind in ("file", "code", "created"):
                yield "absent" if digest == ABSENT else "folder" if digest[:1] == b"/" else "file", subject
            elif word := {"list": "listing", "env": "variable", "program": "program", "git": "git"}.get(kind):
                yield word, subject

    def unordered_makers(
        self, observed: Observed, manifest: Manifest, *, absent: bool = False
    ) -> dict[str, str]:
        """Each file that the task used with no order between it and the task that makes it, and that task's name.

        With `absent`, files that it looked for in vain are included.
        """
        known, found = self._present.folders, {}
        for path, existed in self.files(observed).items():
            makers = known.makers(path)[0] if path[0] != "/" and (existed or absent) else ()
            makers = [
                maker for maker in makers if self._declares(maker) is not False
            ]  # An earlier one may be gone.
            if makers and not any(known.are_ordered(manifest.name, maker) for maker in makers):
                found[path] = makers[0]
        return found

    def waits_for(self, task: int, other: int) -> bool:
        """If not, the other's outputs are no part of the task's listings."""
        return self._present.folders.waits_for(task, other)

    def on_secrets(self, observed: Observed, manifest: Manifest, files: Sequence[str]) -> list[str]:
        """The dependencies on a variable that holds a secret, or on one of these files."""
        values = self._present.variables.environment(manifest.command).values
        names = [
            *(
                f"env:{name}"
                for name, value in values.items()
                if SECRETS.all.are_in(SECRETS.listed.mask(value))
            ),
            *(kind + path for path in files for kind in _FILES),
        ]
        return [name for name in names if observed.get(name)]

    def digest(self, name: str, manifest: Manifest) -> bytes:
        """What a dependency on a variable or a file has now."""
        kind, _, subject = name.partition(":")
        if kind == "env":
            return self._present.variables.environment(manifest.command).digest(subject)
        return self._present.file(self._present.from_portable(subject))

    def named_variables(self, command: Command, scripts: Sequence[str]) -> dict[str, bytes]:
        """The digests of the variables and params that a command or these files name."""
        variables = self._present.variables
        environment = variables.environment(command)
        return {
            name: environment.digest(name)
            for name in sorted(variables.counted(environment, command, scripts) - variables.unkeyed)
        }

    def _guess(self, command: Command) -> "Guess":
        from longpole.cache.observed.wider import Guess

        present = self._present

        def variable(name: str) -> str:
            return command.env.get(name, present.variables.inherited.get(name)) or ""

        return Guess(command, variable, present.search_path(command), present.places, self._tree)

    def _check_files(self, observed: Observed) -> tuple[list[Change], Observed]:
        """Checks what is the same for every task. Also returns the rest."""
        present = self._present
        known: dict[str, bytes] = self._tree.once(Dependencies, dict)
        changes, rest = [], {}
        for name, before in [item for item in observed.items() if known.get(item[0]) != item[1]]:
            kind, _, subject = name.partition(":")
            if kind in ("file", "code"):
                path = present.from_portable(subject)
                now = known[name] = known[name] if name in known else present.file(path)
                if now != before:
                    changes.append(Change(f"file '{subject}'", _how(before, now), path))
            elif kind in ("git", "index"):
                if name not in known:
                    known[name] = present.repository(kind, present.from_portable(subject))
                if known[name] != before:
                    what = "HEAD or a ref" if kind == "git" else "what is staged"
                    changes.append(Change(f"{what} of the git repository at '{subject}'", "changed"))
            elif kind == "names" or (kind == "ignore" and subject in present.ignored):
                known[name] = before
            elif kind == "ignore":
                changes.append(Change(f"'{subject}'", "is no longer ignored"))
            else:
                rest[name] = before
        return changes, rest

    def _check_setting(self, id: bytes, load: Callable[[], Observed], manifest: Manifest) -> "_Setting":
        """Checks what is the same for tasks that have the same variables and PATH."""
        present, command = self._present, manifest.command
        environment = present.variables.environment(command)
        observed = load()
        of_files, rest = self._tree.once((Dependencies, id), self._check_files, observed)
        changes, counted = list(of_files), set()
        for name, before in rest.items():
            kind, _, subject = name.partition(":")
            if kind == "env" and not present.variables.ignores(subject):
                counted.add(subject)
                now = environment.digest(subject)
                if now != before and (now or subject not in present.variables.unkeyed):
                    how = "changed" if before and now else "is set now" if now else "is no longer set"
                    changes.append(Change(f"variable {subject}", how))
            elif (
                kind == "program"
                and command
                and (now := present.search_path(command).digest(subject)) != before
            ):
                how = f"is now '{os.fsdecode(now)}'" if now else "is no longer on PATH"
                changes.append(Change(f"program '{subject}'", how))
        new = environment.names.new_since(observed.get("others:", b""), counted)
        named = self._named_by_code(observed, environment, new) if new else []
        by_task = {name: before for name, before in rest.items() if name.startswith(_BY_TASK)}
        return _Setting([*changes, *map(_newly_set, named)], set(new).difference(named), by_task)

    def _named_by_code(
        self, observed: Observed, environment: Environment, names: Sequence[str]
    ) -> Sequence[str]:
        """Only now is the code looked at, so a run in the same environment pays nothing for that."""
        present = self._present
        code = [present.from_portable(name.partition(":")[2]) for name in observed if name.startswith(_CODE)]
        if "others:all" in observed or not all(
            map(self._tree.stat, code)
        ):  # What is gone may have named any.
            return names
        counted = present.variables.counted(environment, None, code)
        return [name for name in names if name in counted]

    def _check_for_task(self, observed: Observed, manifest: Manifest) -> Iterator[Change]:
        present = self._present
        for name, before in observed.items():
            kind, _, detail = name.partition(":")
            subject, _, view = detail.partition("\0")
            path = present.from_portable(subject)
            if kind == "created":
                is_own = present.overwritten.is_as_left(manifest.name, path)
                if not is_own and present.file(path) not in (before, ABSENT):
                    yield Change(f"file '{subject}'", "changed", path)
                continue
            if kind == "list":
                now = present.listing(manifest, path, View.decoded(view))
            else:
                now = present.strangers(manifest, path)
            if now != before:
                yield Change(f"folder '{subject}'", folders.differences(before, now), path)


def essence(observed: Observed) -> dict[str, bytes]:
    """What tells one result from another, without what only serves to check it in a new environment."""
    incidental = ("others:", "names:", "created:")
    return {name: digest for name, digest in observed.items() if not name.startswith(incidental)}


class _Setting(NamedTuple):
    changes: Sequence[Change]
    new_variables: set[str]  # They were not set before, and count if the command names them.
    by_task: Observed


def _newly_set(name: str) -> Change:
    return Change(f"variable {name}", "is set now")


def _how(before: bytes, now: bytes) -> str:
    if before == UNSTABLE:
        return "changed while the task was running"
    return "is new" if before == ABSENT else "is gone" if now == ABSENT else "changed"
