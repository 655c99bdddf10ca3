"""Lets functions on a worker find what they would on the coordinator: its modules and its working folder.

Both belong to the whole worker process, which outlives runs and may serve several at once.
"""

import importlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.machinery import PathFinder
from typing import NamedTuple


class Clash(Exception):
    """Two runs need different modules of one name, which is the argument."""


class ProjectInfo(NamedTuple):
    root: str
    landmark: str | None  # A name in the folder, which tells it from an empty one at the same path.
    has_functions: bool = False
    import_folders: Sequence[str] = ()  # Those of `sys.path` that hold no installed packages.
    modules: Mapping[str, tuple[str, int]] = {}  # Imported from there: each one's file, and when it changed.

    @property
    def is_here(self) -> bool:
        return os.path.isdir(self.root) and os.path.lexists(os.path.join(self.root, self.landmark or ""))

    def check_against(self, other: "ProjectInfo") -> None:
        for name, (file, changed) in self.modules.items():
            theirs = None if "." in name else PathFinder.find_spec(name, other.import_folders)
            is_shadowed = theirs and theirs.origin and theirs.origin != file
            if is_shadowed or other.modules.get(name, (file, changed)) != (file, changed):
                raise Clash(name)


def describe(root: str, has_functions: bool) -> ProjectInfo:
    """On the coordinator."""
    if not has_functions:
        return ProjectInfo(root, _landmark(root))
    folders = [folder for folder in map(os.path.abspath, sys.path) if not _is_installed(folder)]
    modules = {
        name: (file, os.stat(file).st_mtime_ns) for name, file in _files(folders) if os.path.exists(file)
    }
    return ProjectInfo(root, _landmark(root), True, folders, modules)


class Imports:
    """On a worker: the projects whose modules can be imported."""

    def __init__(self) -> None:
        self._projects: list[ProjectInfo] = []
        self._modules_before: set[str] = set()
        self._added_folders: set[str] = set()

    def add(self, project: ProjectInfo) -> None:
        """Raises `Clash`."""
        importlib.invalidate_caches()
        for other in self._projects:
            project.check_against(other)
            other.check_against(project)
        if not self._projects:
            self._modules_before = set(sys.modules)
        self._projects.append(project)
        added = [folder for folder in project.import_folders if folder not in sys.path]
        sys.path[:0] = added
        self._added_folders.update(added)

    def remove(self, project: ProjectInfo) -> None:
        """The next run must see its modules as they are by then."""
        self._projects.remove(project)
        kept = self._modules_before.union(*(other.modules for other in self._projects))
        loaded = dict(_files(project.import_folders))
        # A package with an extension cannot be imported twice.
        compiled = {name.partition(".")[0] for name, file in loaded.items() if not file.endswith(".py")}
        for name in loaded.keys() - kept:
            if name.partition(".")[0] not in compiled:
                sys.modules.pop(name, None)
        unused = self._added_folders.difference(*(other.import_folders for other in self._projects))
        sys.path[:] = [folder for folder in sys.path if folder not in unused]
        self._added_folders -= unused


class WorkingFolder:
    """On a worker. None stands for the folder that it was started in."""

    current: str | None = None
    home = os.sep

    def settle(self, wanted: Sequence[str | None]) -> None:
        """Moves to the first of these, unless a run still wants the present one."""
        folder = self.current if self.current in wanted else next(iter(wanted), None)
        try:
            if self.current is None:
                self.home = os.getcwd()
            if folder != self.current:
                os.chdir(folder or self.home)
        except OSError:  # It has been removed, so tasks that want it fail in a process of their own.
            return
        self.current = folder


def _files(folders: Iterable[str]) -> Iterator[tuple[str, str]]:
    """The name and file of each module that has been imported from these folders."""
    prefixes = tuple(os.path.join(folder, "") for folder in folders)
    for name, module in sys.modules.copy().items():
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        is_ours = name.partition(".")[0] == "longpole" or name.startswith("__")
        if file.startswith(prefixes) and not is_ours and not _is_installed(file):
            yield name, file


def _is_installed(path: str) -> bool:
    return (
        "/site-packages" in path
        or "/dist-packages" in path
        or path.startswith(os.path.join(sys.base_prefix, "lib"))
    )


def _landmark(root: str) -> str | None:
    """The file in the folder that has gone longest unchanged, and so is least likely to go away now."""
    try:
        return min(os.scandir(root), key=lambda entry: entry.stat(follow_symlinks=False).st_ctime_ns).name
    except (OSError, ValueError):
        return None
