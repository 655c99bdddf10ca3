"""Picks the dependencies among what one attempt did."""

import os
import re
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from functools import cached_property
from stat import S_ISDIR, S_ISLNK, S_ISREG
from typing import Final, TypeVar

from longpole.cache.observed import imports, vocabulary
from longpole.cache.observed.folders import View
from longpole.cache.observed.places import SHELLS, is_system_library, join, parents, split
from longpole.cache.observed.present import UNSTABLE, Present
from longpole.cache.observed.variables import Environment, digest_of_variable
from longpole.files import paths
from longpole.files.digests import Stat
from longpole.model.accesses import Accesses
from longpole.model.manifest import Manifest

T = TypeVar("T")

_CLOCK_TICK_NS: Final = 10_000_000  # Files are stamped from a clock that lags by up to this much.
_LARGEST_PLAIN_SCRIPT: Final = 8 << 10


class Selection:
    def __init__(
        self, present: Present, manifest: Manifest, accesses: Accesses, started: int, copy: str | None = None
    ) -> None:
        """`started` is when the attempt began, in nanoseconds. `copy` is the folder of an isolated task."""
        self._present = present
        self._places, self._tree = present.places, present.tree
        self._manifest = manifest
        self._accesses = accesses
        self._started = started
        self._copy = copy and os.path.join(os.path.realpath(copy), "")
        self._declared = manifest.input_digests()
        self._is_excluded = present.exclusions(manifest)
        self._own = (*manifest.files.outputs, *manifest.files.edits)
        self._read, self._examined = self._local(accesses.read), self._local(accesses.examined)
        self._executed, self._written = self._local(accesses.executed), self._local(accesses.written)
        self._created, self._outdated = self._local(accesses.created), self._local(accesses.outdated)
        self._replaced = self._local(accesses.replaced)
        self._found = {self._to_local(path): found for path, found in accesses.found.items()}
        self._left = {self._to_local(path): left for path, left in accesses.left.items()}

    def dependencies(self, programs: Collection[str] | None = None) -> dict[str, bytes]:
        """`programs` are the names that were looked up on PATH, if that is not to be told from the accesses."""
        present, command = self._present, self._manifest.command
        found: dict[str, bytes] = {}
        used = self._read | self._examined | self._executed
        if command:
            search = present.search_path(command)
            for name in self._looked_up() if programs is None else programs:
                if name not in SHELLS:
                    found[f"program:{name}"] = search.digest(name)
                tries = used.intersection([join(folder, name) for folder in search.folders])
                used -= {path for path in tries if not self._existed(path)}
        counted = {path for path in used if self._counts(path)}
        code = {path for path in used if self._may_be_code(path, path in counted)}
        named = {path: self._remembered(self._named_by, path, self._environment) for path in code}
        code = {path for path in code if named[path] is not None}
        files: dict[str, bytes | None] = {}
        for path in self._informative(counted):
            files[path] = self._remembered(self._digest, path)
        for path in code:
            files.setdefault(path, None)
        for path, digest in files.items():
            kind = "names" if digest is None else "code" if path in code else "file"
            found[self._name(kind, path)] = digest or b""
        found.update(self._created_files())
        found.update(self._listings(counted))
        found.update(self._variables(named))
        found.update(self._repositories(used))
        found.update((f"ignore:{pattern}", b"") for pattern in present.ignored)
        return dict(sorted(found.items()))

    # Files

    def _counts(self, path: str) -> bool:
        if self._present.never_counts(path) or path in self._created or self._is_excluded(path):
            return False
        if path in self._written and not self._used_earlier_contents(path):
            return False
        return path in self._declared or not self._is_own(path)

    def _used_earlier_contents(self, path: str) -> bool:
        """For a file that it also wrote, if only by `chmod +x`."""
        if path in self._executed and path not in self._replaced:
            return True
        return path in self._read and not self._places.is_tool_state(path)

    def _is_left_behind(self, path: str) -> bool:
        """Whether something that the attempt wrote is still in the project, and is no output."""
        return not (
            self._copy
            or path[0] == "/"
            or self._present.never_counts(path)
            or self._is_own(path)
            or self._is_excluded(path)
            or self._tree.stat(path) is None
        )

    def _created_files(self) -> Iterator[tuple[str, bytes]]:
        """What is in a folder that the attempt also created is taken for scratch."""
        replaced = set(filter(self._is_left_behind, self._replaced))
        blindly = (path for path in replaced if not (path in self._read and self._existed(path)))
        self._present.overwritten.note(self._manifest.name, blindly)
        for path in replaced & self._created & (self._read | self._examined):
            stat = self._tree.stat(path)
            if stat and S_ISREG(stat.mode) and split(path)[0] not in self._created:
                yield self._name("created", path), self._present.file(path)

    def _is_own(self, path: str) -> bool:
        return (
            bool(self._own) and (path[0] != "/" or self._has_own_outside) and paths.matches(self._own, path)
        )

    @cached_property
    def _has_own_outside(self) -> bool:
        return any(pattern[0] == "/" for pattern in self._own)

    def _informative(self, counted: Collection[str]) -> Iterator[str]:
        """Less declared inputs, folders that go without saying, and outputs that it merely came across."""
        inner = {path.rpartition("/")[0] for path in counted if self._existed(path)}
        implied = {folder for path in (*self._own, *inner) for folder in parents(path)}
        implied |= inner | self._places.enclosing
        command, incidental = self._manifest.command, self._places.incidental
        incidental |= self._present.search_path(command).outside if command else set()
        listed, task = self._local(self._accesses.listed), self._manifest.task
        for path in counted:
            if path in self._declared or (self._copy and path[0] != "/"):  # A copy has only what is declared.
                continue
            if path in incidental and path not in listed:
                continue
            if path in implied and not self._remembered(self._present.detour, path):
                continue
            is_in_passing = (
                listed and not (path in self._read or path in self._executed) and split(path)[0] in listed
            )
            if not (is_in_passing and self._present.folders.hides(task, path)):
                yield path

    def _existed(self, path: str) -> bool:
        return bool(self._found[path] if path in self._found else self._tree.stat(path))

    def _remembered(self, question: Callable[..., T], path: str, *more: Hashable) -> T:
        """Tasks find the same compilers and libraries again and again, so each is looked into once.

        Only outside the project, where a file is not likely to change twice within one tick of the clock.
        """
        if path[0] != "/" or path in self._written or path in self._outdated:
            return question(path, *more)
        found = self._found[path] if path in self._found else self._tree.stat(path)
        answers, key = self._present.as_found, (question.__name__, path, found, *more)
        if key not in answers:
            answers[key] = question(path, *more)
        answer: T = answers[key]
        return answer

    def _digest(self, path: str) -> bytes:
        """As it is now, unless that is not how the attempt found it."""
        digest = self._present.file(path)  # First, so that a change while it is being read is noticed too.
        if path in self._outdated:
            return UNSTABLE
        if path in self._written:
            left, stat = self._left.get(path), self._tree.stat(path)
            if left and stat and left[:2] != (stat.mtime, stat.size):
                return UNSTABLE
        elif self._has_changed(path):
            real = os.path.realpath(self._places.absolute(path))
            if real not in self._really_written:
                return UNSTABLE
        return digest

    def _has_changed(self, path: str) -> bool:
        stat = self._tree.stat(path)
        if stat is None or S_ISLNK(stat.mode):
            if not self._found.get(path):
                return False
            # On a cluster, a worker may have files that were never here.
            above = next(filter(None, map(self._tree.stat, [*parents(path), "/" if path[0] == "/" else "."])))
            return self._is_recent(above)
        if path not in self._found:
            return S_ISREG(stat.mode) and stat.ctime >= self._started
        now = (0, 0, 0) if S_ISDIR(stat.mode) else (stat.mtime, stat.size, stat.inode)
        return (
            self._found[path] != now and self._is_recent(stat) and (S_ISREG(stat.mode) or S_ISDIR(stat.mode))
        )

    def _is_recent(self, stat: Stat) -> bool:
        return stat.ctime >= self._started - _CLOCK_TICK_NS

    @cached_property
    def _really_written(self) -> set[str]:
        """It may have read a file by one path, and written it by another."""
        return set(map(os.path.realpath, self._accesses.written))

    # Programs and variables

    def _looked_up(self) -> Iterator[str]:
        """A search tries each folder in turn. A try in the first alone may be a path that was given."""
        command = self._manifest.command
        assert command
        search = self._present.search_path(command)
        tried = self._examined | self._executed
        folders = set(search.folders)
        words = re.split(r"[\s;&|()`'\"]+", f"{command.script} {command.shell or ''}")
        words += [value for value in command.env.values() if value]
        for name in {name for folder, name in map(split, tried) if folder in folders}:
            program = search.find(name)
            if program in self._executed and name in words:  # Longpole may have done the search for it.
                yield name
                continue
            route = [folder for folder in search.folders if self._tree.stat(folder)]
            route = route[: route.index(split(program)[0]) + 1] if program else route
            if all(join(folder, name) in tried for folder in route):
                is_given = any(word.endswith("/" + name) for word in words)
                if len(route) > 1 or (program in self._executed and not is_given):
                    yield name

    def _may_be_code(self, path: str, counts: bool) -> bool:
        if path in self._executed:
            return True
        # With its bytecode at hand, Python only examines a module.
        if not (
            self._manifest.command and (path in self._read or path.endswith(".py")) and self._existed(path)
        ):
            return False
        if not (counts or is_system_library(path) or self._is_own(path)):
            return False
        return not self._remembered(self._is_inert, path)

    def _is_inert(self, path: str) -> bool:
        """A program that was read but not run, as by `cp`, or the object files that a linker reads."""
        if vocabulary.is_code(path) or vocabulary.is_library(path):
            return False
        if path.endswith((".o", ".a", ".rlib")) or (stat := self._tree.stat(path)) is None:
            return True
        return stat.mode & 0o111 > 0 and stat.size > _LARGEST_PLAIN_SCRIPT

    def _named_by(self, path: str, environment: Environment) -> Collection[str] | None:
        return self._present.variables.named_by_file(environment, path)

    @cached_property
    def _environment(self) -> Environment:
        return self._present.variables.environment(self._manifest.command)

    def _variables(self, named: Mapping[str, Collection[str] | None]) -> Iterator[tuple[str, bytes]]:
        variables, environment, accesses = self._present.variables, self._environment, self._accesses
        counted = variables.counted(environment, self._manifest.command, ())
        counted.update(name for names in named.values() for name in names or ())
        # Nothing is known of a program that it built, ran and deleted.
        built = self._executed & self._created
        if accesses.listed_variables or not all(map(self._tree.stat, built)):
            counted = set(environment.values)
            yield "others:all", b""
        else:
            yield (
                "others:",
                b"".join(tag for name, tag in environment.names.tags.items() if name not in counted),
            )
        yield from ((f"env:{name}", environment.digest(name)) for name in counted)
        for name, value in accesses.variables.items():
            if not variables.ignores(name):
                yield f"env:{name}", digest_of_variable(name, variables.keyed(name, value), self._places)

    def _repositories(self, used: Collection[str]) -> Iterator[tuple[str, bytes]]:
        if self._copy or not any(split(path)[1] == "git" for path in self._executed):
            return
        command = self._manifest.command
        tops = {split(path)[0] for path in used if split(path)[1] == ".git" and self._existed(path)}
        tops |= {split(path[:-5])[0] for path in used if path.endswith(".git/HEAD") and self._existed(path)}
        uses_index = not self._found or any(path.endswith("/index") and ".git" in path for path in self._read)
        cwd = self._to_local(
            os.path.normpath(os.path.join(self._places.root, command.cwd if command else ""))
        )
        for top in tops or {cwd}:
            if not (
                self._present.never_counts(top) or join(top, ".git") in self._created or self._is_own(top)
            ):
                for kind in ("git", "index") if uses_index else ("git",):
                    yield self._name(kind, top), self._present.repository(kind, top)

    # Folders

    def _listings(self, counted: Collection[str]) -> Iterator[tuple[str, bytes]]:
        accesses, inputs = self._accesses, self._manifest.files.inputs or ()
        if not (accesses.listed or accesses.script_folders):
            return
        own: dict[str, list[str]] = {}
        for folder, name in map(split, self._replaced | self._local(accesses.removed)):
            if not self._is_own(path := join(folder, name)) and not self._present.never_counts(path):
                own.setdefault(folder, []).append(name)
        for spelt in {*accesses.listed, *accesses.script_folders}:
            folder = self._to_local(spelt)
            if self._is_in_output_folder(folder):
                seen, now = set(accesses.names.get(spelt, ())), self._tree.names(folder) or ()
                had = [name for name in now if name in seen or join(folder, name) in self._written]
                yield self._name("strangers", folder), self._present.strangers(self._manifest, folder, had)
            is_scratch = folder in self._created and self._is_left_behind(folder)  # Others may add to it.
            if not (is_scratch or self._counts(folder)) or self._places.is_crowded(folder):
                continue
            if folder[0] != "/" and (self._copy or paths.matches(inputs, folder)):
                continue
            view = View() if spelt in accesses.listed else self._script_view(folder, counted)
            view = view._replace(own=own.get(folder, ()))
            stat = self._tree.stat(folder)
            names = accesses.names.get(spelt) if stat is None or self._is_recent(stat) else None
            yield (
                self._name("list", folder) + view.encoded(),
                self._present.listing(self._manifest, folder, view, names),
            )

    def _is_in_output_folder(self, folder: str) -> bool:
        if (
            self._copy
            or not self._accesses.names
            or not self._is_own(folder)
            or self._present.never_counts(folder)
        ):
            return False
        return paths.matches(self._manifest.files.outputs, folder) and self._tree.stat(folder) is not None

    def _script_view(self, folder: str, counted: Collection[str]) -> View:
        files = {
            path for path in counted if self._existed(path) and (path in self._read or path.endswith(".py"))
        }
        sources = [self._manifest.command.script] if self._manifest.command else []
        for path in files:
            is_beside = split(path)[0] == folder
            is_project = path[0] != "/" and "site-packages/" not in path
            if (path.endswith(".py") and (is_project or is_beside)) or (is_beside and path in self._executed):
                sources.append(imports.source_of(self._tree.full_path(path)))
        files -= {path for path in self._executed if not path.endswith(".py")}
        listed = self._local(self._accesses.listed)
        listed_others = any(path[0] != "/" and join(path, "__init__.py") not in files for path in listed)
        return imports.script_view(folder, files, sources, listed_others)

    # Spelling

    def _name(self, kind: str, path: str) -> str:
        return f"{kind}:{self._present.portable(path)}"

    def _local(self, absolute: Collection[str]) -> set[str]:
        return set(map(self._to_local, absolute))

    @cached_property
    def _to_local(self) -> Callable[[str], str]:
        local, copy = self._present.local, self._copy
        if not copy:
            return local
        return lambda path: (path[len(copy) :] or ".") if (path + "/").startswith(copy) else local(path)
