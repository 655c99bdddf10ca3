"""Which files a watched run depends on, and which changes to them were the run's own doing."""

import os
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from stat import S_ISDIR, S_ISREG
from typing import Final, NamedTuple

from longpole.cache.manifests import scripts_of
from longpole.cache.usage import UsedFiles
from longpole.core.events import Event, TaskStarted
from longpole.files import paths
from longpole.files.tree import Tree
from longpole.files.walk import glob, walk
from longpole.model.program import Program
from longpole.model.spec import Files
from longpole.project.project import Project
from longpole.views.terminal.progress import Progress

# File times come from a clock that may lag the real one by a tick.
CLOCK_LAG_SECONDS: Final = 0.02

_LITTER: Final = ("**/.git", "**/__pycache__", "**/.*.sw?", "**/*~", "**/.#*", "**/.DS_Store")
_TOOL_FOLDERS: Final = ("**/.venv", "**/node_modules", "**/.*_cache", "**/.tox", "**/.hypothesis")


class Stamp(NamedTuple):
    changed: float
    size: int
    identity: int


Snapshot = dict[str, Stamp]
_LISTED: Final = Stamp(0, 0, 0)  # For a path whose name matters, and not its content.


class WatchedFiles:
    """The pipeline file, and its tasks' inputs, scripts and `foreach` globs, and what they were seen to use.

    If no task declares inputs, or there is no program because of a mistake, the whole project is watched.
    """

    def __init__(self, project: Project, program: Program | None, code: Iterable[str] = ()) -> None:
        self._root = project.root
        self._skipped = (*_LITTER, paths.from_root(project.root, paths.escape(project.state_folder)))
        specs = [spec for spec in dict.fromkeys(program.specs if program else ()) if spec]
        files = [spec.files for spec in specs if spec.files]
        self._outputs = list(dict.fromkeys(tuple(each.outputs) for each in files if each.outputs))
        # A service writes at any time, so its `writes` cannot be told from edits by when they happen.
        self._outputs += dict.fromkeys(
            tuple(spec.files.writes) for spec in specs if spec.ready and spec.files
        )
        self._globs = list(map(tuple, program.globs)) if program else []
        self.whole_project = not self._globs and all(each.inputs is None for each in files)
        sources = (project.path, *code, *(program.sources if program else ()))
        named = [
            *(os.path.relpath(path, self._root) for path in sources),
            *(_scripts(program) if program else ()),
        ]
        self._named = list(dict.fromkeys(named))
        self._inputs = list(dict.fromkeys(tuple(each.inputs) for each in files if each.inputs))
        self._inputs += map(tuple, program.other_sources if program else ())
        self._used, self._listed = set[str](), set[str]()
        self._first_seen: dict[str, Stamp] = {}
        if program and any(spec.cacheable for spec in specs):
            self.whole_project = False
            with project.open_store(read_only=True) as store:
                self._used, self._listed = UsedFiles(program, store).paths()

    def snapshot(self) -> Snapshot:
        found = {path: _LISTED for listed in self._globs for path in glob(self._root, listed, self._skipped)}
        found.update(self._observed())
        for patterns in self._inputs:
            found.update(self._walk(patterns))
        for path in self._named:
            if os.path.isfile(os.path.join(self._root, path)):
                found.update(self._walk([f"./{paths.escape(path)}"]))
        if self.whole_project:
            found.update(self._walk(["."], self._ignored()))
        # As in `longpole run --watch > log`.
        own_streams = {got.st_ino for got in map(os.fstat, (1, 2)) if S_ISREG(got.st_mode)}
        return {path: each for path, each in found.items() if each.identity not in own_streams}

    def changes(self, before: Snapshot, now: Snapshot) -> list[str]:
        """What was added, edited or removed, outputs aside."""
        changed = {path for path, _ in before.items() ^ now.items()}
        if changed:
            changed.difference_update(path for outputs in self._outputs for path, _ in self._walk(outputs))
        # The walk cannot find a folder, or what has been removed.
        unseen = {path for path in changed if now.get(path, _LISTED) is _LISTED}
        changed -= {path for path in unseen if any(paths.matches(each, path) for each in self._outputs)}
        return sorted(changed)

    def comparable(self, before: Snapshot, now: Snapshot) -> Snapshot:
        """`before` was taken when fan-outs had no instances, so it may only list a file, or have too many."""
        return {
            path: each
            for path, each in before.items()
            if (
                (each is _LISTED) == (now[path] is _LISTED)
                if path in now
                else not os.path.lexists(os.path.join(self._root, path))
            )
        }

    def _observed(self) -> Iterator[tuple[str, Stamp]]:
        tree = Tree(self._root)
        for folder in self._listed:
            for path in (os.path.normpath(os.path.join(folder, name)) for name in tree.names(folder) or ()):
                if not paths.matches(self._skipped, path) and (stat := tree.stat(path, follow=False)):
                    # Only its coming and going matters.
                    yield path, self._first_seen.setdefault(path, Stamp(stat.ctime / 1e9, 0, stat.inode))
        for path in self._used:
            if stat := tree.stat(path):
                stamp = Stamp(stat.ctime / 1e9, stat.size, stat.inode)
                yield (
                    path,
                    self._first_seen.setdefault(path, stamp._replace(size=0))
                    if S_ISDIR(stat.mode)
                    else stamp,
                )

    def _walk(self, patterns: Iterable[str], skipped: Iterable[str] = ()) -> Iterator[tuple[str, Stamp]]:
        for stat in walk(self._root, list(patterns), (*self._skipped, *skipped)):
            yield stat.path, Stamp(stat.ctime / 1e9, stat.size, stat.inode)

    def _ignored(self) -> list[str]:
        ask = ("git", "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        try:
            listing = subprocess.run(
                ask, cwd=self._root, stdin=subprocess.DEVNULL, capture_output=True
            ).stdout
        except FileNotFoundError:
            listing = b""
        ignored = [path for path in os.fsdecode(listing).split("\0") if path not in ("", "./")]
        return [*_TOOL_FOLDERS, *(f"./{paths.escape(path)}" for path in ignored)]


class Writers:
    """Listens for when tasks with `writes` ran. An edit to those paths at any other time is the user's."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._progress = Progress()
        self._spans: list[tuple[float, float, Files]] = []

    def __call__(self, event: Event) -> None:
        if type(event) is TaskStarted:
            self._progress.observe(event)
        elif start := self._progress.end_attempt(event):
            spec = self._program.specs[self._program.graph.index[start.task]]
            if spec and spec.files and spec.files.edits:
                self._spans.append((start.time - CLOCK_LAG_SECONDS, event.time, spec.files))

    def wrote(self, path: str, now: Mapping[str, Stamp]) -> bool:
        each = now.get(path, _LISTED)
        return any(
            (each is _LISTED or start <= each.changed <= end) and paths.matches(files.writes, path)
            for start, end, files in self._spans
        )


def _scripts(program: Program) -> Iterator[str]:
    for name, spec in zip(program.graph.names, program.specs, strict=True):
        if spec and spec.is_command:
            yield from scripts_of(spec.command(name, {}), program.root)
