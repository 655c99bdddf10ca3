"""The private copy of the project that an isolated task runs in."""

import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from stat import S_ISDIR, S_ISREG
from typing import Final

from longpole.files import paths
from longpole.files.git import git
from longpole.files.walk import walk
from longpole.model.spec import Files

_COPIES_FOLDER: Final = "isolated"
_LIST_IGNORED: Final = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")


class PrivateCopy:
    def __init__(self, project: str, state_folder: str | None, files: Files) -> None:
        self.project = project
        self.state_folder = state_folder
        self.files = files
        self._real_project = os.path.realpath(project)
        self._lock: int | None = None
        copies = None
        if state_folder is not None:
            copies = os.path.join(state_folder, _COPIES_FOLDER)
            self._lock = _claim(copies)
        try:
            # Holds the copy, and whatever else is to be deleted with it.
            self.holder = os.path.abspath(tempfile.mkdtemp(prefix="longpole-", dir=copies))
        except OSError:
            self._unlock()
            raise
        self._off_limits = [os.path.realpath(folder) for folder in (self.holder, state_folder) if folder]
        # The copy lies deep enough for declared paths that climb out of the project to stay in the holder.
        patterns = [*(files.inputs or ()), *files.outputs, *files.writes]
        climb = max((pattern.split("/").count(os.pardir) for pattern in patterns), default=0)
        self.root = os.path.join(self.holder, "copy", *project.strip(os.sep).split(os.sep)[-climb - 1 :])

    def fill(self, cwd: str, also: Iterable[str] = ()) -> None:
        os.makedirs(self.root)
        self._copy(also)
        if self.files.inputs is None:
            self._copy(self._unignored())
        else:
            skip = [paths.escape(os.path.relpath(folder, self._real_project)) for folder in self._off_limits]
            skip.append("**/.git")
            plain = [paths.literal(pattern) for pattern in self.files.inputs if paths.is_plain(pattern)]
            folders = [path for path in plain if os.path.isdir(os.path.join(self.project, path))]
            self._copy([*(stat.path for stat in walk(self.project, self.files.inputs, skip)), *folders])
        folder = os.path.normpath(os.path.join(self.project, cwd))
        if _is_within(folder, self.project) and os.path.isdir(folder):
            os.makedirs(os.path.join(self.root, os.path.relpath(folder, self.project)), exist_ok=True)

    def remove(self) -> None:
        _delete(self.holder)
        self._unlock()

    def _unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)

    def _copy(self, relative_paths: Iterable[str]) -> None:
        """Copies files, and makes folders. Links come last, so that nothing is ever written through one."""
        pending = [relative_paths]
        links: dict[str, str] = {}
        seen: set[str] = set()
        while pending:
            for path in map(os.path.normpath, pending.pop()):
                if path in seen or os.path.isabs(path):  # An absolute path means the same from the copy.
                    continue
                seen.add(path)
                source, destination = os.path.join(self.project, path), os.path.join(self.root, path)
                if not os.path.islink(source):
                    _copy_entry(source, destination)
                    continue
                target = os.path.realpath(source)
                if self._is_off_limits(target):
                    continue
                if _is_within(target, self._real_project):
                    inside = os.path.relpath(target, self._real_project)
                    links[destination] = os.path.relpath(
                        os.path.join(self.root, inside), os.path.dirname(destination)
                    )
                    if inside != os.curdir:
                        pending.append(self._entries(inside))
                elif not os.path.isdir(target):
                    _copy_entry(target, destination)
                elif _is_within(self._real_project, target):
                    continue  # It leads back to the project.
                elif self._is_written(path):
                    _copy_entry(target, destination)
                    pending.append(self._entries(path))
                else:
                    links[destination] = target  # Such a folder may hold any amount of data.
        for destination, target in sorted(links.items(), reverse=True):
            if not os.path.lexists(destination):
                os.makedirs(os.path.dirname(destination), exist_ok=True)
                os.symlink(target, destination)

    def _is_off_limits(self, real_path: str) -> bool:
        return any(_is_within(real_path, folder) for folder in self._off_limits)

    def _is_written(self, folder: str) -> bool:
        written = [*self.files.outputs, *self.files.writes]
        return paths.matches(written, folder) or any(
            paths.unescape(pattern).startswith(folder + "/") for pattern in written
        )

    def _unignored(self) -> Iterator[str]:
        return self._entries("", set(self._ignored(self.project)))

    def _entries(self, top: str, ignored: set[str] | None = None) -> Iterator[str]:
        """The path and all under it, less what git ignores if `ignored` starts that off. No link is followed."""
        yield top
        folders = [top] if os.path.isdir(os.path.join(self.project, top)) else []
        while folders:
            folder = folders.pop()
            with os.scandir(os.path.join(self.project, folder)) as listing:
                entries = {entry.name: entry for entry in listing}
            if entries.pop(".git", None) and folder and ignored is not None:  # A repository of its own.
                ignored.update(
                    f"{folder}/{path}" for path in self._ignored(os.path.join(self.project, folder))
                )
            for name, entry in entries.items():
                path = os.path.join(folder, name)
                is_folder = entry.is_dir(follow_symlinks=False)
                if (ignored and path in ignored) or (
                    is_folder and self._is_off_limits(os.path.realpath(entry))
                ):
                    continue
                yield path
                if is_folder:
                    folders.append(path)

    def _ignored(self, folder: str) -> list[str]:
        listing = git(folder, *_LIST_IGNORED)
        # Outside a repository, or in a part that one ignores, the folder's own .gitignore files decide.
        if listing is None or listing == "./\0":
            scratch = os.path.join(self.holder, "git")
            git(self.holder, "init", "--quiet", "--bare", "--template=", scratch)
            listing = git(folder, f"--git-dir={scratch}", "--work-tree=.", *_LIST_IGNORED)
        return [path.rstrip("/") for path in (listing or "").split("\0") if path]


def _copy_entry(source: str, destination: str) -> None:
    """Sockets, devices and whatever has just been deleted are left out."""
    try:
        mode = os.stat(source).st_mode
        if S_ISDIR(mode):
            os.makedirs(destination, exist_ok=True)
        elif S_ISREG(mode):
            os.makedirs(os.path.dirname(destination), exist_ok=True)
            shutil.copy2(source, destination)
    except FileNotFoundError:
        pass


def _is_within(path: str, folder: str) -> bool:
    return os.path.commonpath([path, folder]) == folder


def _claim(copies: str) -> int:
    """Every live copy shares a lock on this folder. So whoever can have it alone may clear what is there."""
    os.makedirs(copies, mode=0o700, exist_ok=True)
    lock = os.open(copies + ".lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        pass
    else:
        for name in os.listdir(copies):  # The state folder may be one that has other things in it.
            if re.fullmatch(r"longpole-\w{8}", name) and {*os.listdir(f"{copies}/{name}")} <= {"copy", "git"}:
                _delete(os.path.join(copies, name))
    fcntl.flock(lock, fcntl.LOCK_SH)
    return lock


def _delete(folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    for parent, folders, _ in os.walk(folder):  # What is left is read-only, as some build tools make it.
        for path in (os.path.join(parent, name) for name in folders):
            if not os.path.islink(path) and os.lstat(path).st_uid == os.getuid():
                os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)
