"""The digest that each kind of dependency has now. Recording a result and checking one both ask here."""

import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from stat import S_ISDIR
from typing import Any, Final

from longpole.cache.observed import git, search_path
from longpole.cache.observed.created import Overwritten
from longpole.cache.observed.folders import Folders, View, digest_of_names
from longpole.cache.observed.places import Places, join, parents, split
from longpole.cache.observed.search_path import SearchPath
from longpole.cache.observed.variables import Environment, Variables
from longpole.files import effort, paths
from longpole.files.tree import Tree
from longpole.model.manifest import Manifest
from longpole.model.program import Program
from longpole.model.spec import Command
from longpole.store.state import Store

ABSENT: Final = b""
UNSTABLE: Final = b"?"  # Recorded for a file that changed while the attempt ran. No file ever has it.


class Present:
    def __init__(self, program: Program, tree: Tree, store: Store) -> None:
        self.tree = tree
        self.places = places = Places(program.root, store.folder)
        self.variables = Variables(
            places, tree, store.memo("names"), program.settings.ignore_env, program.secrets.unkeyed
        )
        self._ownership = store.ownership(program.root)
        self.folders = Folders(program, places, tree, self._ownership.maker)
        self.overwritten = Overwritten(tree, store.memo("overwritten"))
        self.ignored: Sequence[str] = program.settings.ignore
        # Tasks have most of their paths in common.
        self.local, self.portable = cache(places.local), cache(places.portable)
        self.from_portable, self.never_counts = cache(places.from_portable), cache(places.never_counts)
        self.as_found: dict[
            Hashable, Any
        ] = {}  # What is known of a file, for as long as it has a fingerprint.
        self._search_path = cache(lambda text, cwd: SearchPath(text, cwd, places, tree))
        self._last_setting: tuple[Command, tuple[Environment, SearchPath]] | None = None
        self._indexes = store.memo("git index")
        self._ignored_here = [self._pattern(pattern) for pattern in self.ignored]

    def file(self, path: str) -> bytes:
        effort.spend(effort.FILE_COST)
        if (stat := self.tree.stat(path)) is None:
            return ABSENT
        if S_ISDIR(stat.mode):
            return b"/" + os.fsencode(self.detour(path))
        return self.tree.state(
            stat._replace(link=self.places.portable_text(stat.link)) if stat.link else stat
        )

    def detour(self, folder: str) -> str:
        """Where a path leads, if there is a link on the way. What is used inside is then noted by that path."""
        if not any(
            (stat := self.tree.stat(each, follow=False)) and stat.link for each in (folder, *parents(folder))
        ):
            return ""
        return self.portable(self.local(os.path.realpath(self.tree.full_path(folder))))

    def listing(
        self, manifest: Manifest, folder: str, view: View, names: Iterable[str] | None = None
    ) -> bytes:
        def digest() -> bytes:
            is_excluded = self.exclusions(manifest)
            return self.folders.digest(
                manifest.task,
                folder,
                names,
                lambda name: view.shows(name) and not is_excluded(join(folder, name)),
            )

        if names is not None:
            return digest()
        # Many tasks may list one large folder, and most of them see the same in it.
        inputs = manifest.files.inputs or ()
        excluding = tuple(inputs) if self.ignored or any(pattern[0] == "!" for pattern in inputs) else ()
        viewpoint = self.folders.viewpoint(manifest.task, folder)
        return self.tree.once((View, folder, view.encoded(), excluding, viewpoint), digest)

    def strangers(self, manifest: Manifest, folder: str, names: Iterable[str] | None = None) -> bytes:
        """Of the names in one of the task's output folders that no task has made, such as a person's notes."""
        outputs, is_excluded = manifest.files.outputs, self.exclusions(manifest)

        def made() -> set[str]:
            return {each for path in self._ownership.under(outputs) for each in (path, *parents(path))}

        inside = [join(folder, name) for name in (self.tree.names(folder) or () if names is None else names)]
        unknown = set(inside) - self.tree.once((self, *outputs), made)
        return digest_of_names(
            sorted(split(path)[1] for path in unknown if not (self.never_counts(path) or is_excluded(path)))
        )

    def setting(self, command: Command | None) -> tuple[Environment, SearchPath | None]:
        """Its variables and PATH. Most commands have the very same mapping as the one before."""
        if command is None:
            return self.variables.environment(None), None
        if self._last_setting:
            last, setting = self._last_setting
            if last.env is command.env and last.shared is command.shared and last.cwd == command.cwd:
                return setting
        setting = self.variables.environment(command), self.search_path(command)
        self._last_setting = command, setting
        return setting

    def search_path(self, command: Command) -> SearchPath:
        return self._search_path(search_path.text_of(command, self.variables.inherited), command.cwd)

    def repository(self, kind: str, top: str) -> bytes:
        folder = self.places.absolute(top)
        if kind == "git":
            return git.refs_digest(folder)
        if (stat := self.tree.stat(git.index_path(folder))) is None:
            return ABSENT
        key = self.tree.state(stat) + os.fsencode(folder)
        if (digest := self._indexes.get(key)) is None:
            self._indexes.put(key, digest := git.index_digest(folder))
        return bytes(digest)

    def exclusions(self, manifest: Manifest) -> Callable[[str], bool]:
        """Tests whether the pipeline's `ignore`, or a `!` among the task's inputs, leaves a path out."""
        inputs, ignored = manifest.files.inputs or (), self._ignored_here
        excluded = [self._pattern(pattern[1:]) for pattern in inputs if pattern[:1] == "!"]
        if not (ignored or excluded):
            return lambda path: False
        return lambda path: (
            (paths.matches(ignored, path) or paths.matches(excluded, path))
            and not paths.matches(inputs, path)
        )

    def _pattern(self, pattern: str) -> str:
        """Spelt as local paths are."""
        if pattern[:1] == "!":
            return "!" + self._pattern(pattern[1:])
        full = os.path.normpath(os.path.join(paths.escape(self.places.root), os.path.expanduser(pattern)))
        return paths.from_root(self.places.root, full)
