"""The place that an attempt writes its outputs to: the project, or for an isolated task a private copy."""

import os
from collections.abc import Callable, Iterable, Sequence
from stat import S_IMODE, S_IRWXU, S_ISDIR
from typing import TYPE_CHECKING

from longpole.cache.outputs.items import is_same_file, scan
from longpole.core.errors import TaskError, describe_os_error, some_names
from longpole.files import paths
from longpole.files.tree import Tree
from longpole.files.walk import walk
from longpole.model.spec import Files
from longpole.store.folder import move, prepare_folder

if TYPE_CHECKING:
    from longpole.executors.command.isolation import PrivateCopy


class Workspace:
    def __init__(self, project: Tree, state_folder: str | None, files: Files) -> None:
        self.private_root: str | None = None
        self._project = project
        self._state_folder = state_folder
        self._files = files
        self._copy: PrivateCopy | None = None

    def open(self, cwd: str, earlier: Iterable[str] = ()) -> None:
        """Makes the folders that the outputs are in. A private copy also gets the task's `earlier` files."""
        root = self._project.root
        try:
            if self._files.isolated:
                from longpole.executors.command.isolation import PrivateCopy

                if self._state_folder:
                    prepare_folder(self._state_folder)
                self._copy = PrivateCopy(root, self._state_folder, self._files)
                self.private_root = root = self._copy.root
                self._copy.fill(cwd, earlier)
            for parent in filter(None, map(_parent, self._files.outputs)):
                if not os.path.isdir(folder := os.path.join(root, parent)):
                    os.makedirs(folder, exist_ok=True)
        except BaseException as error:
            self.close()
            if not isinstance(error, OSError):
                raise
            what = "its private copy" if self._files.isolated else "the folder for its output"
            raise TaskError(f"cannot make {what}: {describe_os_error(error)}") from None

    def missing(self) -> list[str]:
        root = self.private_root or self._project.root
        return [pattern for pattern in self._files.outputs if not _exists(root, pattern)]

    def collect(self, make_room: Callable[[Sequence[str]], object]) -> None:
        """After success: checks that each output exists, and brings those of a private copy into the project.

        Before that, `make_room` is given the paths that are to come.
        """
        if missing := self.missing():
            plural = "s" if len(missing) > 1 else ""
            raise TaskError(f"ended without making its declared output{plural} {some_names(missing)}")
        if self.private_root:
            self._bring_back(Tree(self.private_root), make_room)

    def close(self) -> None:
        if self._copy:
            self._copy.remove()

    def _bring_back(self, copy: Tree, make_room: Callable[[Sequence[str]], object]) -> None:
        old, new = self._project.full_path, copy.full_path
        # An absolute path was written in place.
        made = sorted(stat for stat in scan(copy, self._files.outputs).values() if stat.path[0] != "/")
        folders = {stat.path: stat.mode for stat in made if S_ISDIR(stat.mode)}
        for path, mode in folders.items():  # Nothing can be moved out of a read-only folder.
            os.chmod(new(path), mode | S_IRWXU)
        files = [stat.path for stat in made if stat.path not in folders]
        make_room(
            [path for path in folders if not os.path.isdir(old(path))]
            + [path for path in files if not is_same_file(new(path), old(path))]
        )
        new_folders = [path for path in folders if not os.path.isdir(old(path))]
        for path in new_folders:
            os.makedirs(old(path), exist_ok=True)
        for path in files:
            if not is_same_file(new(path), old(path)):
                _move(new(path), old(path))
        for path in reversed(new_folders):
            os.chmod(old(path), S_IMODE(folders[path]))


def _parent(pattern: str) -> str:
    """The folder that a plain path is in, or the deepest one that all of a glob's matches are in."""
    if "/" not in pattern or pattern.startswith("!"):
        return ""
    return os.path.dirname(paths.literal(pattern)) if paths.is_plain(pattern) else paths.folder_of(pattern)


def _exists(root: str, pattern: str) -> bool:
    if paths.is_plain(pattern):
        return os.path.lexists(os.path.join(root, paths.literal(pattern)))
    return pattern.startswith("!") or any(walk(root, [pattern]))


def _move(new: str, place: str) -> None:
    """No reader sees half a file, even if the copy is on another file system."""
    os.makedirs(folder := os.path.dirname(place), exist_ok=True)
    move(new, staged := f"{folder}/.longpole-{os.urandom(8).hex()}")
    os.replace(staged, place)
